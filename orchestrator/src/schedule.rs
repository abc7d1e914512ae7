//! The scheduler: which task starts next, and which must stop. Plain functions of the state.

use std::time::Duration;

use deepcode_worker::Usage;

use crate::event::{Event, Millis, RunEvent, TaskEvent};
use crate::settings::AgentName;
use crate::state::{Phase, Progress, RunState, Task, TaskId};

/// How far down the queue to look for a task that clashes with nothing in flight.
const LOOKAHEAD: usize = 256;

/// The task to start now, if the run has room for one.
pub(crate) fn next(state: &RunState, now: Millis) -> Option<TaskId> {
    if state.running.len() >= state.settings.jobs {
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
    fronts.min().map(|&(.., id)| id)
}

/// Tasks whose `paths` name the same file take turns, and so do two repairs of the same file.
fn would_clash(state: &RunState, task: &Task) -> bool {
    let (claims, repairs) = (&task.spec.claims, task.repairing());
    let are_rivals =
        |other: &Task| task.racing_for.is_some() && other.racing_for == task.racing_for;
    !(claims.is_empty() && repairs.is_empty())
        && in_flight(state).filter(|other| !are_rivals(other)).any(|other| {
            other.spec.claims.iter().any(|file| claims.contains(file))
                || other
                    .repairing()
                    .iter()
                    .any(|theirs| repairs.iter().any(|own| own.path == theirs.path))
        })
}

fn in_flight(state: &RunState) -> impl Iterator<Item = &Task> {
    state.running().chain(state.offered())
}

/// What becomes of queued tasks whose agent cannot work: they are handed over, or stop.
pub(crate) fn divert(state: &RunState) -> Vec<Event> {
    let spent = run_over_budget(state);
    let mut events = Vec::new();
    for (agent, lane) in &state.queued {
        let Some(agent) = agent else { continue };
        let bar = state.barred.get(agent);
        let Some(reason) = spent.as_ref().or(bar.map(|bar| &bar.reason)) else { continue };
        for task in lane.iter().map(|&(.., id)| state.task(id)) {
            let may_move = spent.is_none() && bar.is_some_and(|bar| bar.out_of_quota);
            match fallback(state, task).filter(|_| may_move) {
                Some(agent) => {
                    events.push(task.event(TaskEvent::HandedOver { agent: agent.clone() }))
                }
                // Checking work that is finished spends nothing.
                None if bar.is_none() && task.progress >= Progress::Worked => {}
                None => events.push(task.stopped(reason, true)),
            }
        }
    }
    events
}

fn fallback<'a>(state: &'a RunState, task: &'a Task) -> Option<&'a AgentName> {
    task.fallbacks(&state.settings).find(|agent| !state.barred.contains_key(agent))
}

/// Why a running task must stop, and whether `resume` could change that.
pub(crate) fn must_stop(state: &RunState, task: &Task) -> Option<(String, bool)> {
    state.race_is_over(task).map(|reason| (reason, false)).or_else(|| over_budget(state, task))
}

/// Why a running task's agent may spend no more. That ends its turn, and not its checks.
pub(crate) fn over_budget(state: &RunState, task: &Task) -> Option<(String, bool)> {
    if task.agent.is_none() || task.progress >= Progress::Worked {
        return None;
    }
    let own = exceeded(task.usage_this_go, task.spec.max_cost, task.spec.max_tokens);
    let own = own.map(|limit| (format!("it reached its {limit}"), false));
    own.or_else(|| Some((run_over_budget(state)?, true)))
}

/// The setting whose limit the run has reached.
pub(crate) fn spent_limit(state: &RunState) -> Option<&'static str> {
    let cost = exceeded(state.usage, state.settings.max_cost, None).map(|_| "max_cost");
    cost.or(exceeded(state.usage, None, state.settings.max_tokens).map(|_| "max_tokens"))
}

fn run_over_budget(state: &RunState) -> Option<String> {
    let limit = exceeded(state.usage, state.settings.max_cost, state.settings.max_tokens)?;
    Some(format!("the run reached its {limit}"))
}

fn exceeded(usage: Usage, max_cost: Option<f64>, max_tokens: Option<u64>) -> Option<String> {
    let cost = max_cost.filter(|&limit| usage.cost_usd.is_some_and(|cost| cost >= limit));
    let tokens = max_tokens.filter(|&limit| usage.input_tokens + usage.output_tokens >= limit);
    cost.map(|limit| format!("cost limit of ${limit} (max_cost)"))
        .or(tokens.map(|limit| format!("limit of {limit} tokens (max_tokens)")))
}

/// The dollars that a task's next turn may spend.
pub(crate) fn cost_left(state: &RunState, task: &Task) -> Option<f64> {
    let left = |limit: Option<f64>, usage: Usage| Some(limit? - usage.cost_usd.unwrap_or(0.0));
    let limits =
        [left(task.spec.max_cost, task.usage_this_go), left(state.settings.max_cost, state.usage)];
    limits.into_iter().flatten().reduce(f64::min)
}

/// A provider's refusal to serve an agent for now.
pub(crate) struct Throttle {
    pub retry_after: Option<Duration>,
    pub out_of_quota: bool,
    pub reason: String,
}

/// Pauses the agent of a running `task` for every task, or gives it up for the rest of the run.
pub(crate) fn throttled(
    state: &RunState,
    task: &Task,
    throttle: Throttle,
    now: Millis,
) -> Vec<Event> {
    /// Longer than the five-hour window of a subscription.
    const LONGEST_WAIT: Duration = Duration::from_hours(6);
    const WAIT_BEFORE_FALLBACK: Duration = Duration::from_mins(5);

    let (Some(agent), Phase::Running) = (task.agent.clone(), &task.phase) else {
        return Vec::new();
    };
    let backoff = Duration::from_secs(2u64.saturating_pow(task.strikes + 1).min(300));
    let wait = throttle.retry_after.or((!throttle.out_of_quota).then_some(backoff));
    let worth_waiting = |wait: &Duration| match fallback(state, task) {
        Some(_) => !throttle.out_of_quota && *wait <= WAIT_BEFORE_FALLBACK && task.strikes < 3,
        None => *wait <= LONGEST_WAIT && task.strikes < 12,
    };
    let decision = match wait.filter(worth_waiting) {
        Some(wait) => RunEvent::Paused { agent, until: now + wait.as_millis() as Millis },
        None => RunEvent::Barred { agent, reason: throttle.reason, out_of_quota: true },
    };
    vec![decision.into(), task.event(TaskEvent::Deferred)]
}
