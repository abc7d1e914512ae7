//! Adding tasks to a run that has started.

use std::collections::HashSet;

use deepcode_config::plan::TaskSpec;

use super::mail::give_up;
use super::refusal::{Refusal, RequestContext, find};
use crate::event::{Event, RunEvent, TaskEvent};
use crate::state::{RunState, Task};
use crate::status::Status;

/// Adds `specs`. One with the name of a task that did not land starts that task afresh.
pub(super) fn spawn(
    state: &RunState,
    specs: &[TaskSpec],
    now: RequestContext,
) -> Result<Vec<Event>, Refusal> {
    let batch: HashSet<_> = specs.iter().map(|spec| spec.name.folded()).collect();
    let (mut added, mut events) = (Vec::new(), Vec::new());
    for spec in specs {
        let known =
            spec.needs.iter().filter(|it| specs.len() == 1 || !batch.contains(&it.folded()));
        let needs = known.map(|need| find(state, need)).collect::<Result<Vec<_>, _>>()?;
        let names = spec.entrants().map(|(name, _)| name).chain([spec.name.clone()]);
        let Some(old) = names.filter_map(|name| state.find(&name)).last() else {
            added.push(spec.clone());
            continue;
        };
        let status = state.status(old, now.busy);
        // A race's entrants are tasks too, and keep their names.
        let has_race = !spec.race.is_empty() || old.is_racing() || old.race.racing_for.is_some();
        if !status.is_at_rest() || status == Status::Held || old.can_be_undone() || has_race {
            return Err(Refusal::NameTaken { task: old.name().clone(), state: status });
        } else if let Some(need) = needs.into_iter().find(|need| waits_for(state, need, old)) {
            return Err(Refusal::Cycle { task: old.name().clone(), need: need.name().clone() });
        }
        events.extend(give_up(old, |_| true, &format!("{} was spawned again", old.name())));
        let spec = Some(Box::new(TaskSpec { name: old.name().clone(), ..spec.clone() }));
        events.push(old.event(TaskEvent::Retried { agent: None, extra: None, spec }));
    }
    events.extend((!added.is_empty()).then(|| RunEvent::TasksAdded { tasks: added }.into()));
    Ok(events)
}

fn waits_for(state: &RunState, task: &Task, other: &Task) -> bool {
    let (mut pending, mut seen) = (vec![task.id], HashSet::new());
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            pending.extend(&state.task(id).needs);
        }
    }
    seen.contains(&other.id)
}
