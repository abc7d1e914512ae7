//! What waits for a person in a run right now. [`notice`](crate::notice) has all that ever did.

use std::hash::{DefaultHasher, Hash, Hasher};

use deepcode_orchestrator::notify::APPROVAL_REQUEST;
use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::planner::Planner;
use deepcode_orchestrator::report::{RunStatus, Status, TaskReport};
use deepcode_orchestrator::settings::Allowed;
use deepcode_orchestrator::{Denial, Error};
use deepcode_run::FailureKind;
use deepcode_run::mail::{LONGEST, MailId};
use itertools::Itertools;

use crate::page::{Concern, Page};
use crate::summary::{figures, has_failed, ready_for_review};
use crate::text::count;

/// Of held tasks, and of refusals.
const MOST_LISTED: usize = 8;

/// One thing to do.
#[derive(Clone)]
pub struct Item {
    /// The same for as long as it is the same thing. It is what a person dismisses.
    pub key: String,
    pub kind: Kind,
    pub task: Option<TaskName>,
    /// What follows the task's name, or else the whole heading.
    pub title: String,
    /// Backticks mark code.
    pub words: String,
    pub output: String,
}

#[derive(Clone)]
pub enum Kind {
    Approval(MailId),
    Question(MailId),
    /// The agent has ended its turn, as it cannot go on without an answer.
    Blocked,
    Plan,
    /// The first of the held tasks, and how many there are.
    Held(Vec<Held>, usize),
    UndoHeld,
    Refused(Denial),
    /// All the tasks that failed for this one cause.
    Failed(Vec<TaskName>),
    Withheld,
    Stopped,
    Undelivered,
}

#[derive(Clone)]
pub struct Held {
    pub task: TaskName,
    pub reason: String,
    pub size: String,
}

impl Kind {
    /// Lower comes first: an agent that is waiting, then finished work, then what went wrong.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Approval(_) | Self::Question(_) => 0,
            Self::Blocked | Self::Plan | Self::Held(..) | Self::UndoHeld => 1,
            _ => 2,
        }
    }
}

impl Item {
    fn new(key: String, kind: Kind, task: Option<&TaskName>, title: impl Into<String>) -> Self {
        let (words, output) = Default::default();
        Self { key, kind, task: task.cloned(), title: title.into(), words, output }
    }
}

/// Without what has been answered, `allowed` or dismissed.
pub fn items(page: &Page, allowed: &Allowed) -> Result<Vec<Item>, Error> {
    let dismissed = page.view.dismissed()?;
    let refusals = refusals(page, allowed).filter(|item| !dismissed.contains(&item.key));
    let mut items: Vec<_> = questions(page)
        .chain(plan(page)?)
        .chain(held(page))
        .chain(refusals.take(MOST_LISTED))
        .chain(page.concerns(1500).0.into_iter().filter_map(|it| concern(page, it)))
        .chain(of_whole_run(page))
        .filter(|item| !dismissed.contains(&item.key))
        .collect();
    items.sort_by_cached_key(|item| item.kind.rank());
    Ok(items)
}

fn questions<'a>(page: &'a Page) -> impl Iterator<Item = Item> + 'a {
    page.state.questions().map(|mail| {
        let (key, task) = (format!("mail {}", mail.id.0), Some(&mail.from));
        // A call is approved as it stands, so all of it is shown.
        let text = crate::text::block(deepcode_text::head(&mail.text, LONGEST));
        match text.split_once('\n').filter(|_| text.starts_with(APPROVAL_REQUEST)) {
            Some((request, call)) => Item {
                words: request.split(" Send me ").next().unwrap_or(request).into(),
                output: call.into(),
                ..Item::new(key, Kind::Approval(mail.id), task, "asks for approval")
            },
            None => Item { words: text, ..Item::new(key, Kind::Question(mail.id), task, "asks") },
        }
    })
}

fn plan(page: &Page) -> Result<Option<Item>, Error> {
    let is_ready = Planner::is_planning(&page.state)
        && page.report.tasks.iter().all(|task| task.state.is_success())
        && page.view.is_awaited()?;
    Ok(is_ready.then(|| Item::new("plan".into(), Kind::Plan, None, "A plan is ready to read")))
}

/// Differs between one time that a task comes to rest and the next.
fn round(page: &Page, task: &TaskName) -> u32 {
    page.task(task).map_or(0, |task| task.thread.session.number)
}

fn held(page: &Page) -> Vec<Item> {
    let tasks = || page.report.tasks.iter();
    let reason = |task: &TaskReport| page.line(task.reason.as_deref().unwrap_or_default());
    let undos = tasks().filter(|task| task.undo_held).take(MOST_LISTED).map(|task| Item {
        words: reason(task),
        ..Item::new(
            format!("undo {}", task.name),
            Kind::UndoHeld,
            Some(&task.name),
            "is not undone yet",
        )
    });
    let all = tasks().filter(|task| task.state == Status::Held).collect_vec();
    let listed = all.iter().take(MOST_LISTED).map(|task| {
        let [size, ..] = figures(task);
        Held { task: task.name.clone(), reason: reason(task), size }
    });
    let state = match ready_for_review(&page.report) == all.len() {
        true => "ready for review",
        false => "held",
    };
    let title = format!("{} {state}", count(all.len(), "task"));
    let mut key = DefaultHasher::new();
    all.iter().for_each(|task| (&task.name, task.change, &task.reason).hash(&mut key));
    let (key, kind) = (format!("held {:x}", key.finish()), Kind::Held(listed.collect(), all.len()));
    (!all.is_empty()).then(|| Item::new(key, kind, None, title)).into_iter().chain(undos).collect()
}

fn refusals<'a>(page: &'a Page, allowed: &'a Allowed) -> impl Iterator<Item = Item> + 'a {
    let is_open = |denial: &Denial| {
        let is_in = |list: &[std::path::PathBuf], path: &str| list.iter().any(|it| it == path);
        match denial {
            Denial::Host(host) => !allowed.network.iter().any(|it| it.covers(host)),
            Denial::Read(path) => {
                !is_in(&allowed.readable, path) && !is_in(&allowed.writable, path)
            }
            Denial::Write(path) | Denial::Socket(path) => !is_in(&allowed.writable, path),
            Denial::Protected(_)
            | Denial::Offline(_)
            | Denial::Reserved(_)
            | Denial::OnWorker { .. } => false,
        }
    };
    let open = page.state.denials.iter().filter(move |(_, denial)| is_open(denial));
    open.unique_by(|(_, denial)| denial).map(|(by, denial)| {
        let whom = if by.is_some() { "was" } else { "The check was" };
        let title = page.line(format!("{whom} refused {denial}"));
        Item::new(format!("refused {denial}"), Kind::Refused(denial.clone()), by.as_ref(), title)
    })
}

fn concern(page: &Page, Concern { task, others, cause, output, .. }: Concern) -> Option<Item> {
    let more =
        if others.is_empty() { String::new() } else { format!("and {} more ", others.len()) };
    let (kind, title) = match (task.state, task.cause) {
        (Status::Failed, Some(FailureKind::Blocked)) if others.is_empty() => {
            (Kind::Blocked, "cannot go on without you".into())
        }
        (state, _) if has_failed(state) => {
            let verb = match state {
                Status::Conflict => "did not merge",
                Status::Rejected => "did not pass",
                _ => "failed",
            };
            let tasks = [&task.name].into_iter().chain(others).cloned().collect();
            (Kind::Failed(tasks), format!("{more}{verb}"))
        }
        _ if !task.withheld.is_empty() => (Kind::Withheld, format!("{more}wrote a secret file")),
        // The user has stopped it, or it follows another's failure.
        _ => return None,
    };
    let key = format!("{} {} {}", task.state, round(page, &task.name), task.name);
    Some(Item { words: cause, output, ..Item::new(key, kind, Some(&task.name), title) })
}

fn of_whole_run(page: &Page) -> Vec<Item> {
    let (report, mut items) = (&page.report, Vec::new());
    if report.state == RunStatus::Stopped {
        let stopped = report.tasks.iter().filter(|task| task.resumable).collect_vec();
        let reason = stopped.iter().find_map(|task| task.reason.as_deref()).unwrap_or_default();
        let (words, output) = reason.trim().split_once('\n').unwrap_or((reason, ""));
        let title = format!("The run has stopped, with {} to go", count(stopped.len(), "task"));
        let key = format!("stopped {}", crate::notice::end_key(&page.state));
        let (words, output) = (page.line(words), page.block(output, 1500));
        items.push(Item { words, output, ..Item::new(key, Kind::Stopped, None, title) });
    }
    if report.is_undelivered() {
        let key = format!("undelivered {}", report.tip);
        let words = page.block(&crate::delivery_notes(report).join("\n"), 3000);
        items.push(Item {
            words,
            ..Item::new(key, Kind::Undelivered, None, "The work was not delivered")
        });
    }
    items
}
