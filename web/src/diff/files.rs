//! Following a task's change, and laying its files out.

use std::time::{Duration, Instant};

use deepcode_orchestrator::{Change, ChangedFile, Commits, Oid};
use deepcode_report::text::{count, line};
use deepcode_run::{Task, TestChange};
use itertools::Itertools;
use maud::{Markup, html};

use super::rows::RowsRequest;
use crate::address::Layout;
use crate::error::Result;
use crate::live::Followed;
use crate::screens::id_of;

const MOST_FILES: usize = 3000;
/// About as many rows come with the screen itself.
const FIRST_ROWS: usize = 120;
/// The pause between looks at a slot starts here, and doubles while nothing changes.
const FIRST_PAUSE: Duration = Duration::from_millis(300);
/// It stops growing within these bounds, where looking takes a quarter of a percent of a core.
const LAST_PAUSE: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(10)];

/// Finds out when a task's change differs.
pub struct Pane {
    change: Option<Change>,
    pub commits: Commits,
    looked: Instant,
    pause: Duration,
    /// In a huge repository, looking must not compete with the agents.
    least_pause: Duration,
}

impl Pane {
    pub fn new() -> Self {
        let (change, commits, pause, least_pause) = Default::default();
        Self { change, commits, looked: Instant::now(), pause, least_pause }
    }

    /// The agent has done something, and so may have written a file.
    pub fn look_soon(&mut self) {
        self.pause = self.least_pause;
    }

    /// Says whether `commits` may differ. `is_new` says so of the task's state.
    pub fn update(&mut self, run: &Followed, task: &Task, is_new: bool) -> Result<bool> {
        let has_moved = is_new && {
            let change = run.view.change(task);
            self.change.replace(change.clone()) != Some(change)
        };
        let is_due = |change: &&Change| {
            has_moved
                || (change.is_live() && run.view.is_live() && self.looked.elapsed() > self.pause)
        };
        let Some(change) = self.change.as_ref().filter(is_due) else { return Ok(false) };
        let began = Instant::now();
        let may_differ = change.find(&mut self.commits)?;
        let took = began.elapsed();
        (self.looked, self.least_pause) = (Instant::now(), FIRST_PAUSE.max(took * 10));
        let last_pause = (took * 400).clamp(LAST_PAUSE[0], LAST_PAUSE[1]);
        self.pause = if may_differ { FIRST_PAUSE } else { (self.pause * 2).min(last_pause) }
            .max(self.least_pause);
        Ok(may_differ || has_moved)
    }
}

/// The files of a change.
pub struct Shown {
    files: Vec<ChangedFile>,
    /// Those in the slot that are too large to show yet.
    large: Vec<String>,
}

impl Shown {
    /// With `since`, only what differs from that tree.
    pub fn of(run: &Followed, commits: &[Oid], since: Option<Oid>) -> Result<Self> {
        let files = commits.iter().map(|&id| run.view.changed_files(id, since));
        Ok(Self { files: files.flatten_ok().try_collect()?, large: Vec::new() })
    }

    pub fn and_large(self, commits: &Commits) -> Self {
        Self { large: commits.large.iter().take(20).map(line).collect(), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.large.is_empty()
    }

    /// Such as "3 files +10 −2".
    pub fn size(&self) -> Markup {
        let counts = self.files.iter().filter_map(|file| file.counts);
        let sum = counts.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        html! { (count(self.files.len(), "file")) " " (figures(Some(sum))) }
    }

    /// Each with an id. A task that has landed twice may have changed a path twice.
    fn listed(&self) -> impl Iterator<Item = (String, &ChangedFile)> {
        let mut seen = std::collections::HashSet::new();
        self.files.iter().take(MOST_FILES).enumerate().map(move |(at, file)| {
            let again = (!seen.insert(&file.path)).then_some(at);
            (id_of("file", (&file.path, again)), file)
        })
    }

    pub fn tree(&self, tests: &[TestChange]) -> Markup {
        let mut open: Vec<String> = Vec::new();
        html! { @for (id, file) in self.listed() {
            @let path = line(&file.path);
            @let (folders, name) = path.rsplit_once('/').unwrap_or(("", &path));
            @let folders = Vec::from_iter(folders.split('/').filter(|it| !it.is_empty()).map(String::from));
            @let shared = std::mem::replace(&mut open, folders.clone()).iter().zip(&folders).take_while(|(a, b)| a == b).count();
            @for (depth, folder) in folders.iter().enumerate().skip(shared) {
                div.folder data-style={ "--depth:" (depth) } { (folder) }
            }
            button data-jump=(id) title=(path) data-style={ "--depth:" (folders.len()) } {
                @let (class, letter) = match (file.before, file.after, &file.moved_from) {
                    (None, ..) => ("good", "A"),
                    (_, None, _) => ("bad", "D"),
                    (.., Some(_)) => ("busy", "R"),
                    _ => ("warn", "M"),
                };
                b class=(class) { (letter) } span { (name) }
                @if tests.iter().any(|it| it.file == file.path) { em.badge.warn { "test" } }
            }
        } }
    }

    pub fn files(&self, run: &Followed, layout: Layout, tests: &[TestChange]) -> Result<Markup> {
        let (mut room, mut sections) = (FIRST_ROWS, Vec::new());
        for (id, file) in self.listed() {
            let request = RowsRequest::whole_file(&run.view.state().id, file, layout);
            let rows = file.counts.map_or(1, |(added, removed)| (added + removed) as usize + 7);
            let name = String::from_utf8_lossy(file.path.file_name());
            let is_lock = name.ends_with(".lock") || name.contains("-lock.") || name == "go.sum";
            let is_open = rows < 100 || !(is_lock || file.after.is_none());
            let body = if room > 0 && is_open {
                room = room.saturating_sub(rows);
                request.render(&run.workspace)?
            } else {
                request.placeholder(rows)
            };
            let key =
                id_of("rows", (file.before.map(|it| it.id), file.after.map(|it| it.id), layout));
            sections.push(html! { details.file id=(id) open[is_open] data-path=(file.path) {
                summary {
                    code { @if let Some(old) = &file.moved_from { (line(old)) " → " } (line(&file.path)) }
                    @for remark in remarks(file) { span.badge.plain { (remark) } }
                    span.figures { (figures(file.counts)) }
                }
                div { @for test in tests.iter().filter(|it| it.file == file.path) {
                    p.flag.warn { "Test: " (deepcode_report::markup::prose(&line(test))) }
                } }
                div.rows data-key=(key) { (body) }
            } });
        }
        Ok(html! {
            @for path in &self.large { p.soft { code { (path) } " is too large to show until it is saved." } }
            @for section in sections { (section) }
            @if let Some(more @ 1..) = self.files.len().checked_sub(MOST_FILES) {
                p.card.edge.warn { "Not shown: " (count(more, "more file")) ". " code { "deepcode diff" } " has them all." }
            }
        })
    }
}

fn figures(counts: Option<(u64, u64)>) -> Markup {
    html! { @if let Some((added, removed)) = counts { ins { "+" (added) } " " del { "−" (removed) } } }
}

/// What the rows do not show.
fn remarks(file: &ChangedFile) -> Vec<&'static str> {
    let kind = |mode| match mode {
        0o100_755 => "executable",
        0o120_000 => "symbolic link",
        0o160_000 => "submodule",
        _ => "plain file",
    };
    match (file.before.map(|it| kind(it.mode)), file.after.map(|it| kind(it.mode))) {
        (None, Some("plain file")) => vec!["new"],
        (None, Some(kind)) => vec!["new", kind],
        (_, None) => vec!["deleted"],
        (Some(old), Some(new)) if old != new => vec!["mode changed", new],
        (_, Some("plain file" | "executable")) => Vec::new(),
        (_, Some(kind)) => vec![kind],
    }
}
