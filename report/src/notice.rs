//! What in a run needs a person, and the words for that and for its end.

use deepcode_orchestrator::notify::{APPROVAL_REQUEST, Notice, Reason};
use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::{Outcome, Report, Status};
use deepcode_orchestrator::{Denial, Host, RunId};
use deepcode_run::{Ending, FailureKind, Phase, RunState, Task};
use deepcode_text::list;
use itertools::Itertools;

use crate::summary::tally;
use crate::text::{self, quoted};

/// The columns of a message.
const WIDTH: usize = 300;

/// One thing that needs a person.
#[derive(Clone)]
pub struct Need {
    /// The same for as long as it is the same thing, in any process.
    pub key: String,
    reason: Reason,
    task: Option<TaskName>,
    words: String,
    next: Option<String>,
}

impl Need {
    /// A host that the sandbox has refused to `task`, or that the user is being asked about.
    pub fn host(host: &Host, task: Option<&TaskName>) -> Self {
        Self {
            key: format!("host {host}"),
            reason: Reason::Refused,
            task: task.cloned(),
            words: format!("the sandbox does not allow {host}"),
            next: Denial::Host(host.clone()).remedy(),
        }
    }

    fn of(state: &RunState, task: &Task) -> Option<Self> {
        let (name, run) = (task.name(), &state.id);
        let word = quoted(format!("{run}/{name}"));
        let (key, reason, next) = match &task.phase {
            Phase::Ended(Ending::Failed { cause: Some(FailureKind::Blocked), .. }) => {
                let verb = match task.takes_mail(&state.settings) {
                    true => format!("send {word}"),
                    false => format!("retry {word} -p"),
                };
                let key = format!("blocked {} {name}", task.thread.session.number);
                (key, Reason::Question, format!("deepcode {verb} \"YOUR ANSWER\""))
            }
            _ if state.status(task, true) == Status::Held => {
                let key = format!("held {} {name}", task.change()?);
                (key, Reason::Held, format!("deepcode status {run}"))
            }
            _ => return None,
        };
        let words = state.reason(task).unwrap_or_default();
        Some(Self { key, reason, task: Some(name.clone()), words, next: Some(next) })
    }

    /// Whether the end of the run says as much, because it is only the state of a task.
    pub fn is_in_summary(&self) -> bool {
        self.reason == Reason::Held || self.key.starts_with("blocked ")
    }
}

/// All that has needed a person in the run, or still does.
pub fn needs(state: &RunState) -> Vec<Need> {
    let mail = state.notes_after(None).iter().filter(|mail| !mail.informs).map(|mail| {
        let (reason, reply) = match mail.text.starts_with(APPROVAL_REQUEST) {
            true => (Reason::Approval, "allow"),
            false => (Reason::Question, "\"YOUR ANSWER\""),
        };
        let word = quoted(format!("{}/{}", state.id, mail.from));
        Need {
            key: format!("mail {}", mail.id.0),
            reason,
            task: Some(mail.from.clone()),
            words: mail.text.to_string(),
            next: Some(format!("deepcode send {word} {reply}")),
        }
    });
    let hosts = state.denials.iter().filter_map(|(by, denial)| match denial {
        Denial::Host(host) => Some(Need::host(host, by.as_ref())),
        _ => None,
    });
    mail.chain(hosts).chain(state.planned().filter_map(|task| Need::of(state, task))).collect()
}

/// A notice for each of `needs`, but one for all the held work. `censor` takes secrets out.
pub fn notices(run: &RunId, needs: Vec<Need>, censor: impl Fn(&str) -> String) -> Vec<Notice> {
    let (held, others): (Vec<_>, Vec<_>) =
        needs.into_iter().partition(|need| need.reason == Reason::Held);
    let notice = |needs: Vec<Need>| {
        let tasks: Vec<_> = needs.iter().filter_map(|need| need.task.clone()).collect();
        let words = censor(&needs.iter().map(|need| &need.words).unique().join("; "));
        let Need { reason, next, .. } = needs.into_iter().next()?;
        let whom = match (reason, tasks.len()) {
            (_, 0) => String::new(),
            (Reason::Held, 1) => format!("{} is held: ", list(&tasks)),
            (Reason::Held, _) => format!("{} are held: ", list(&tasks)),
            _ => format!("{}: ", list(&tasks)),
        };
        Some(Notice {
            reason,
            tasks,
            message: one_line(&format!("Run {run}: {whom}{words}")),
            next,
        })
    };
    others.into_iter().map(|need| vec![need]).chain([held]).filter_map(notice).collect()
}

/// The notice for a run that has come to rest.
pub fn ended(report: &Report) -> Notice {
    let (Report { run, state, .. }, target) = (report, report.destination());
    let delivery = if report.is_undelivered() { "; its delivery failed" } else { "" };
    Notice {
        reason: Reason::Ended,
        tasks: Vec::new(),
        message: one_line(&format!("Run {run} on {target}, {state}: {}{delivery}", tally(report))),
        next: (report.outcome() != Outcome::Success).then(|| format!("deepcode status {run}")),
    }
}

/// Differs between one end of a run and the next if tasks were added, worked or were resumed in
/// between. So `land`, `drop` and `undo` alone make no new end.
pub fn end_key(state: &RunState) -> String {
    let tasks = state.tasks();
    let sessions: u64 = tasks.iter().map(|task| u64::from(task.thread.session.number)).sum();
    let resumable = tasks.iter().any(Task::is_resumable);
    format!("ended {} {sessions} {resumable}", tasks.len())
}

fn one_line(text: &str) -> String {
    text::short_line(console::strip_ansi_codes(text).split_whitespace().join(" "), WIDTH)
}
