//! Which messages are accepted, and what they do to a task at rest.

use super::refusal::{Refusal, RequestContext};
use crate::event::{Ending, Event, RunEvent, TaskEvent};
use crate::mail::{LONGEST, MOST_WAITING, Mail, Mode, Sender};
use crate::state::{Phase, RunState, Task};

/// Two agents that keep waking each other must come to an end.
const MOST_TO_SIBLINGS: usize = 64;

/// The events that send `text` to a task, or with no `to`, to the parent.
pub(crate) fn send(
    state: &RunState,
    from: &Sender,
    to: Option<&Task>,
    (mode, text): (Mode, &str),
    now: RequestContext,
) -> Result<Vec<Event>, Refusal> {
    if text.len() > LONGEST {
        return Err(Refusal::TooLong { bytes: text.len() });
    } else if text.trim().is_empty() {
        return Err(Refusal::EmptyMessage);
    }
    let task = match (from, to) {
        // Counted for each sender, so that one talkative task cannot silence the rest.
        (Sender::Task(from), None) => {
            let unread = state.notes_after(now.read_up_to).iter().filter(|it| it.from == *from);
            if unread.count() >= MOST_WAITING {
                return Err(Refusal::MailboxFull { owner: "the parent".into() });
            }
            let (id, from) = (state.next_mail(0), from.clone());
            let (text, informs) = (text.into(), mode == Mode::Inject);
            return Ok(vec![RunEvent::ParentMailed { id, from, text, informs }.into()]);
        }
        (_, None) => return Err(Refusal::ToItself),
        (Sender::Task(from), Some(to)) if from == to.name() => return Err(Refusal::ToItself),
        (Sender::Task(from), _)
            if state.find(from).is_some_and(|from| from.mailbox.sent >= MOST_TO_SIBLINGS) =>
        {
            return Err(Refusal::TooTalkative { most: MOST_TO_SIBLINGS });
        }
        (_, Some(task)) => task,
    };
    let mut readers: Vec<_> = state
        .entrants(task)
        .filter(|entrant| task.is_racing() && entrant.is_on_its_way())
        .collect();
    if readers.is_empty() {
        readers.push(task);
    }
    let mut events = Vec::new();
    for reader in readers {
        let is_stopped = matches!(reader.phase, Phase::Ended(Ending::Stopped { .. }));
        let is_closed = reader.phase == Phase::Skipped
            || reader.landing.undoing
            || ((reader.race.racing_for.is_some() || reader.is_racing()) && !reader.is_on_its_way())
            // What the user stopped or took back, only the user starts again.
            || (*from != Sender::Parent && mode != Mode::Inject && (is_stopped || reader.phase == Phase::Undone));
        if !reader.takes_mail(&state.settings) {
            let backend = reader.agent.as_ref().map_or("a command".into(), ToString::to_string);
            return Err(Refusal::TakesNoMail { task: reader.name().clone(), backend });
        } else if is_closed {
            return Err(now.wrong_state(state, reader, "send to"));
        } else if reader.waiting_mail().filter(|mail| mail.from != Sender::Deepcode).count()
            >= MOST_WAITING
        {
            return Err(Refusal::MailboxFull { owner: reader.name().to_string() });
        }
        let mail =
            Mail { id: state.next_mail(events.len()), from: from.clone(), mode, text: text.into() };
        // Under settings that were changed for one command, that is left to the next coordinator.
        let wakes = mail.wakes()
            && !state.is_amended()
            && !reader.is_on_its_way()
            && !matches!(reader.phase, Phase::Accepted(_));
        events.push(reader.event(TaskEvent::Mailed { mail }));
        events.extend(wakes.then(|| reader.event(TaskEvent::Woken)));
    }
    Ok(events)
}

/// Wakes the tasks that came to rest with mail waiting, and gives up on mail that cannot arrive.
///
/// Waking a held task rebuilds the run branch without it, which only `may_unwind` allows.
pub fn settle_mail(state: &RunState, may_unwind: bool) -> Vec<Event> {
    let mut events = Vec::new();
    for task in state.with_mail().filter(|task| !task.is_on_its_way() && !task.is_resumable()) {
        if matches!(task.phase, Phase::Accepted(_)) {
            if may_unwind && state.hold.is_some() && task.will_wake() {
                let resume = RunEvent::Resumed { finished_only: true };
                return vec![RunEvent::Unwound.into(), task.event(TaskEvent::Woken), resume.into()];
            }
        } else if task.will_wake() && task.queueing.unmet.1 == 0 {
            events.push(task.event(TaskEvent::Woken));
        } else {
            let why = state.reason(task).map(|reason| format!(": {reason}")).unwrap_or_default();
            let cause = format!("{} is {}{why}", task.name(), state.status(task, true));
            let is_lost = |mail: &Mail| mail.wakes() || mail.from == Sender::Deepcode;
            events.extend(give_up(task, is_lost, &cause));
        }
    }
    events
}

/// Gives up on waking held tasks, once the user has made the run branch their own.
pub fn refuse_mail_to_held(state: &RunState) -> Vec<Event> {
    let cause = Refusal::BranchEdited { branch: state.spec.branch.to_string() }.to_string();
    state.accepted().flat_map(|(task, _)| give_up(task, Mail::wakes, &cause)).collect()
}

/// The events that give up on those of a task's waiting messages that are lost.
pub(super) fn give_up(task: &Task, is_lost: fn(&Mail) -> bool, cause: &str) -> Vec<Event> {
    let lost = task.waiting_mail().filter(|mail| is_lost(mail));
    lost.map(|it| task.event(TaskEvent::Undeliverable { id: it.id, cause: cause.into() })).collect()
}
