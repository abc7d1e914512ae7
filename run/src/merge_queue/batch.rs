//! Which offers are in the line, and in what order.

use std::collections::HashSet;

use super::{Action, Decision};
use crate::approval::Unapproved;
use crate::repairs;
use crate::state::{Fact, Line, Offer, RunState, Task, TaskId};

const LONGEST_LINE: usize = 1024;
/// It bounds the merges that each further failure makes us do again.
const LONGEST_AFTER_FAILURE: usize = 64;

/// Work that is free to land goes before all that waits for approval, and is checked without it.
fn takes_part(state: &RunState) -> impl Fn(&Task) -> bool {
    let unapproved = Unapproved::of(state);
    let has_free = state.offered().any(|task| !unapproved.has(task));
    move |task| !has_free || !unapproved.has(task)
}

/// Takes out of the line what events have overtaken.
pub(super) fn trim(state: &RunState, line: &Line) -> Decision<()> {
    let takes_part = takes_part(state);
    let stays = |offer: Offer| offer.stands(state) && takes_part(state.task(offer.task));
    let count = state.merged().iter().take_while(|entry| stays(entry.offer)).count();
    if line.base != state.tip {
        Err(vec![Action::Learn(Fact::Merged(Line::on(state.tip)))])
    } else if count < line.entries.len() || !line.passed_over.iter().all(|it| stays(it.offer)) {
        let mut rest = line.up_to(count);
        rest.passed_over.retain(|it| stays(it.offer));
        Err(vec![Action::Learn(Fact::Merged(rest))])
    } else {
        Ok(())
    }
}

/// The offers that are not in the line and could be, in order. Repairs go before new work.
pub(crate) fn waiting(state: &RunState) -> Vec<&Task> {
    let (round, takes_part) = (&state.round, takes_part(state));
    let merged: HashSet<_> = state.merged().iter().map(|entry| entry.offer.task).collect();
    let aside = round.line.iter().flat_map(|line| &line.passed_over).map(|it| it.offer.task);
    let aside: HashSet<_> = aside.collect();
    let (is_merged, is_aside) = (|id| merged.contains(&id), |id| aside.contains(&id));
    let is_outside = |task: &&Task| !is_aside(task.id) && !is_merged(task.id);
    let mut offers: Vec<_> = state.offers().filter(is_outside).collect();
    offers.retain(|task| {
        takes_part(task)
            && !repairs::holds_up(state, task)
            && state.unmet_needs(task).all(|id| is_merged(id) && !state.task(id).landing.undoing)
            // Without what it was built on, it would only conflict.
            && !task.speculation.on.iter().copied().any(is_aside)
    });
    offers.sort_by_cached_key(|task| {
        let place = round.order.get(&Offer::of(task)).copied().unwrap_or(usize::MAX);
        (place, !repairs::is_contested(task), task.queueing.ticket)
    });
    offers
}

/// Merges what is waiting, as far as there is room.
pub(super) fn extend(state: &RunState, line: &Line) -> Decision<()> {
    let round = &state.round;
    if state.running().any(repairs::is_contested) {
        let saved = state.offered().filter_map(|task| Some(&task.thread.work.as_ref()?.saved));
        let mut cut = saved.filter(|it| it.is_cut() && !round.files.contains_key(&it.commit));
        cut.next().map_or(Ok(()), |saved| Err(vec![Action::ListFiles(saved.commit)]))?;
    }
    let longest = if round.has_failure { LONGEST_AFTER_FAILURE } else { LONGEST_LINE };
    let room = longest.saturating_sub(line.entries.len());
    if room == 0 {
        return Ok(());
    }
    let offers = waiting(state).into_iter().map(Offer::of);
    // The round has to end for another run to get its turn.
    let offers = offers.filter(|offer| !round.is_awaited || round.order.contains_key(offer));
    let mut offers: Vec<_> = offers.take(room).collect();
    // A dependent can follow only once its need is known to merge, and must keep its place.
    let place = |id: TaskId| round.order.get(&Offer::of(state.task(id))).copied();
    let follows = |offer: &Offer| {
        let dependents = state.task(offer.task).queueing.dependents.iter();
        dependents.filter_map(|&id| place(id)).min()
    };
    if let Some(first) = offers.iter().filter_map(follows).min() {
        let before = offers.iter().take_while(|it| place(it.task).is_some_and(|at| at < first));
        offers.truncate(before.count().max(1));
    }
    match offers.is_empty() {
        true => Ok(()),
        false if round.is_caught_up => Err(vec![Action::Merge(line.clone(), offers)]),
        false => Err(vec![Action::CatchUp]),
    }
}

/// Whether any work is yet to join the line.
pub(super) fn is_more_to_come(state: &RunState, line: &Line) -> bool {
    let aside = line.passed_over.iter().map(|it| it.offer.task);
    let inside: HashSet<_> = line.entries.iter().map(|it| it.offer.task).chain(aside).collect();
    let is_outside = |task: &Task| task.is_on_its_way() && !inside.contains(&task.id);
    let mut tasks = line.entries.iter().map(|entry| state.task(entry.offer.task));
    state.is_working()
        || state.offered().any(is_outside)
        || tasks.any(|task| task.queueing.dependents.iter().any(|&id| is_outside(state.task(id))))
}
