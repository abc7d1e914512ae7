//! The scheduler: which task starts next, and which must stop. Plain functions of the state.

use std::time::Duration;

use deepcode_config::settings::AgentName;
use deepcode_merge::Oid;

use crate::budget::{Budget, Limit};
use crate::event::{Event, Millis, RunEvent, StopReason, TaskEvent};
use crate::state::{Phase, Progress, RunState, Task, TaskId};
use crate::{repairs, speculation};

/// How far down the queue to look for a task that clashes with nothing in flight.
const LOOKAHEAD: usize = 256;

/// The task to start now, if the run has room for one.
pub fn next(state: &RunState, now: Millis) -> Option<TaskId> {
    if state.running.len() >= state.settings.limits.jobs {
        return None;
    }
    let is_open = |agent: &AgentName| {
        !state.barred.contains_key(agent)
            && state.paused.get(agent).is_none_or(|&until| until <= now)
    };
    let lanes = state.queued.iter().filter(|(agent, _)| agent.as_ref().is_none_or(is_open));
    let fronts = lanes.filter_map(|(_, lane)| {
        lane.iter().take(LOOKAHEAD).find(|(.., id)| !would_clash(state, state.task(*id)))
    });
    let has_budget = run_limit(state).is_none();
    let can_work = |task: &&Task| task.agent.as_ref().is_none_or(|it| has_budget && is_open(it));
    let ahead = speculation::startable(state).filter(can_work);
    let ahead = ahead.filter(|task| !would_clash(state, task)).map(Task::priority);
    fronts.copied().chain(ahead).min().map(|(.., id)| id)
}

/// The events that start a task, and the commits of the merge queue that it must start from.
pub fn start(state: &RunState, id: TaskId) -> (Vec<Event>, Vec<Oid>) {
    let task = state.task(id);
    let (on, commits): (Vec<_>, Vec<_>) = speculation::builds_on(state, task).into_iter().unzip();
    let on: Vec<_> = on.into_iter().map(|id| state.task(id).name().clone()).collect();
    let speculated = (!on.is_empty()).then_some(TaskEvent::Speculated { on });
    ([TaskEvent::Started].into_iter().chain(speculated).map(|it| task.event(it)).collect(), commits)
}

/// Tasks whose `paths` name the same file take turns, unless one starts from the other's work.
fn would_clash(state: &RunState, task: &Task) -> bool {
    let claims = &task.spec.claims;
    let mut in_flight = state.running().chain(state.offered()).filter(|it| !it.is_rival_of(task));
    let shares_claim = |other: &Task| {
        other.spec.claims.iter().any(|file| claims.contains(file))
            && speculation::builds_on(state, task).iter().all(|(id, _)| *id != other.id)
    };
    !claims.is_empty() && in_flight.any(shares_claim) || repairs::must_wait(state, task)
}

/// What becomes of queued tasks whose agent cannot work: they are handed over, or stop.
pub fn divert(state: &RunState) -> Vec<Event> {
    let spent = run_limit(state).map(StopReason::RunLimit);
    let mut events = Vec::new();
    for (agent, lane) in &state.queued {
        let Some(agent) = agent else { continue };
        let bar = state.barred.get(agent);
        let Some(reason) = spent.clone().or(bar.map(|bar| StopReason::Trouble(bar.reason.clone())))
        else {
            continue;
        };
        for task in lane.iter().map(|&(.., id)| state.task(id)) {
            let may_move = spent.is_none() && bar.is_some_and(|bar| bar.out_of_quota);
            match fallback(state, task).filter(|_| may_move) {
                Some(agent) => {
                    events.push(task.event(TaskEvent::HandedOver { agent: agent.clone() }))
                }
                // Checking work that is finished spends nothing.
                None if bar.is_none() && task.thread.progress >= Progress::Worked => {}
                None => events.push(task.stopped(reason.clone(), true)),
            }
        }
    }
    events
}

fn fallback<'a>(state: &'a RunState, task: &'a Task) -> Option<&'a AgentName> {
    task.fallbacks(&state.settings).find(|agent| !state.barred.contains_key(agent))
}

/// Why a running task must stop, and whether `resume` could change that. A spent budget ends an
/// agent's turn, and not the checks of its work.
pub fn must_stop(state: &RunState, task: &Task) -> Option<(StopReason, bool)> {
    let is_spending = task.agent.is_some() && task.thread.progress < Progress::Worked;
    let own = Budget::of_task(&task.spec).reached(task.spending.since_retry);
    let own = own.map(|limit| (StopReason::TaskLimit(limit), false));
    let spent = own.or(run_limit(state).map(|limit| (StopReason::RunLimit(limit), true)));
    state.race_is_over(task).map(|reason| (reason, false)).or(spent.filter(|_| is_spending))
}

/// The limit that the run has reached.
pub fn run_limit(state: &RunState) -> Option<Limit> {
    Budget::of_run(&state.settings).reached(state.usage)
}

/// The dollars that a task's next turn may spend.
pub(crate) fn cost_left(state: &RunState, task: &Task) -> Option<f64> {
    let own = Budget::of_task(&task.spec).cost_left(task.spending.since_retry);
    own.into_iter().chain(Budget::of_run(&state.settings).cost_left(state.usage)).reduce(f64::min)
}

/// A provider's refusal to serve an agent for now.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Throttle {
    pub retry_after: Option<Duration>,
    pub out_of_quota: bool,
    pub reason: String,
}

/// Pauses the agent of a running `task` for every task, or gives it up for the rest of the run.
pub fn throttled(state: &RunState, task: &Task, throttle: Throttle, now: Millis) -> Vec<Event> {
    /// Longer than the five-hour window of a subscription.
    const LONGEST_WAIT: Duration = Duration::from_hours(6);
    const WAIT_BEFORE_FALLBACK: Duration = Duration::from_mins(5);

    let (Some(agent), Phase::Running) = (task.agent.clone(), &task.phase) else {
        return Vec::new();
    };
    let backoff = Duration::from_secs(2u64.saturating_pow(task.spending.strikes + 1).min(300));
    let wait = throttle.retry_after.or((!throttle.out_of_quota).then_some(backoff));
    let worth_waiting = |wait: &Duration| match fallback(state, task) {
        Some(_) => {
            !throttle.out_of_quota && *wait <= WAIT_BEFORE_FALLBACK && task.spending.strikes < 3
        }
        None => *wait <= LONGEST_WAIT && task.spending.strikes < 12,
    };
    let decision = match wait.filter(worth_waiting) {
        Some(wait) => RunEvent::Paused { agent, until: now + wait.as_millis() as Millis },
        None => RunEvent::Barred { agent, reason: throttle.reason, out_of_quota: true },
    };
    vec![decision.into(), task.event(TaskEvent::Deferred)]
}
