//! Trial merges of what running tasks have written so far, to warn of conflicts while they are cheap.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use deepcode_merge::slot::{SlotReader, SlotScan};
use deepcode_merge::{Conflict, Merged, Oid, Repo, RepoPath};
use deepcode_run::mail::{Mail, Mode, Sender};
use deepcode_run::{Task, TaskEvent, TaskId};
use deepcode_text::list;

use super::Context;
use crate::Result;

const FIRST_LOOK: Duration = Duration::from_secs(1);
/// The pause after a look, as a multiple of its cost: while files change, and once they have stopped.
const BUSY_PAUSE: u32 = 35;
const IDLE_PAUSE: u32 = 250;

/// A task's slot session.
type Session = (TaskId, u32);

/// Where to see what it has written.
enum Source {
    Slot(SlotReader),
    /// The last that its worker has sent, on this parent.
    Checkpoint {
        parent: Oid,
        commit: Oid,
    },
}

impl Source {
    fn parent(&self) -> Oid {
        match self {
            Self::Slot(reader) => reader.parent(),
            Self::Checkpoint { parent, .. } => *parent,
        }
    }

    fn scan(&self, repo: &Repo) -> Result<SlotScan> {
        Ok(match self {
            Self::Slot(reader) => reader.scan(repo)?,
            Self::Checkpoint { commit, .. } => SlotScan::of_commit(repo, *commit)?,
        })
    }

    fn snapshot(&self, repo: &Repo, scan: &SlotScan) -> Result<Oid> {
        Ok(match self {
            Self::Slot(reader) => reader.snapshot(repo, scan)?,
            Self::Checkpoint { commit, .. } => *commit,
        })
    }
}

impl Context {
    /// Looks for overlaps until `ended` is closed.
    pub(super) fn detect_overlaps(&self, ended: &Receiver<()>) {
        let (mut detector, mut pause) = (OverlapDetector::default(), FIRST_LOOK);
        while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            // Files come and go under a look, so one that fails is only tried again.
            let changed = detector
                .look(self)
                .inspect_err(|error| tracing::info!(%error, "a trial merge failed"));
            let cost = detector.scan_cost.unwrap_or_default() * detector.seen.len() as u32;
            pause = match changed {
                Ok(false) if !detector.seen.is_empty() => {
                    (pause * 2).min((cost * IDLE_PAUSE).max(3 * FIRST_LOOK))
                }
                _ => ((cost + detector.merge_cost) * BUSY_PAUSE).clamp(FIRST_LOOK, 60 * FIRST_LOOK),
            };
        }
    }
}

#[derive(Default)]
struct OverlapDetector {
    seen: BTreeMap<Session, SlotScan>,
    tip: Option<Oid>,
    /// The quickest scan of a slot so far. Slower ones mostly measure how busy the machine is.
    scan_cost: Option<Duration>,
    merge_cost: Duration,
}

impl OverlapDetector {
    /// Returns whether anything had changed since the last look.
    fn look(&mut self, cx: &Context) -> Result<bool> {
        let slots = cx.executor.readers().into_iter().map(|(id, it)| (id, Source::Slot(it)));
        let mut readers = BTreeMap::from_iter(slots);
        for (id, commit) in cx.remote.checkpoints() {
            readers.insert(id, Source::Checkpoint { parent: cx.repo.parent_of(commit)?, commit });
        }
        if readers.is_empty() {
            self.seen.clear();
            return Ok(false);
        }
        let tip = cx.start_point(None)?;
        let mut seen = BTreeMap::new();
        // A lone task on the newest commit has nothing to clash with.
        for (id, reader) in
            readers.iter().filter(|(_, reader)| readers.len() > 1 || reader.parent() != tip)
        {
            let started = Instant::now();
            seen.insert(*id, reader.scan(&cx.repo)?);
            self.scan_cost = self.scan_cost.into_iter().chain([started.elapsed()]).min();
        }
        if seen == self.seen && self.tip == Some(tip) {
            return Ok(false);
        }
        let started = Instant::now();
        Trial { cx, readers: &readers, seen: &seen, tip, snapshots: HashMap::new() }.run()?;
        (self.seen, self.tip, self.merge_cost) = (seen, Some(tip), started.elapsed());
        Ok(true)
    }
}

/// Only changes that share a path are merged, so most looks write nothing.
struct Trial<'a> {
    cx: &'a Context,
    readers: &'a BTreeMap<Session, Source>,
    seen: &'a BTreeMap<Session, SlotScan>,
    tip: Oid,
    /// Each change as a commit, and merged onto the tip.
    snapshots: HashMap<Session, (Oid, Merged)>,
}

impl Trial<'_> {
    fn run(&mut self) -> Result<()> {
        let (cx, repo) = (self.cx, &self.cx.repo);
        for (&id, scan) in self.seen {
            let parent = self.readers[&id].parent();
            let landed: BTreeSet<_> =
                repo.changes(parent, self.tip)?.into_iter().map(|change| change.path).collect();
            if cx.is_news(id.0, None, landed.iter().filter(|path| scan.touches(path))) {
                cx.warn(id, None, self.snapshot(id)?.1.conflicts)?;
            }
            for (&other, theirs) in self.seen.iter().filter(|(other, _)| other.0 != id.0) {
                let shared = || theirs.paths().filter(|path| scan.touches(path));
                if cx.is_news(id.0, Some(other.0), shared()) {
                    let ((own, alone), (_, onto)) = (self.snapshot(id)?, self.snapshot(other)?);
                    let first = repo.write_commit(onto.tree, &[self.tip], "trial")?;
                    let mut conflicts = self.merge(parent, first, own)?.conflicts;
                    // A conflict of either with what has landed is none of the other's making.
                    let stale = [alone.conflicts, onto.conflicts].concat();
                    conflicts
                        .retain(|conflict| stale.iter().all(|other| other.path != conflict.path));
                    cx.warn(id, Some(other.0), conflicts)?;
                }
            }
        }
        Ok(())
    }

    fn snapshot(&mut self, id: Session) -> Result<(Oid, Merged)> {
        if !self.snapshots.contains_key(&id) {
            let (repo, reader) = (&self.cx.repo, &self.readers[&id]);
            let commit = reader.snapshot(repo, &self.seen[&id])?;
            self.snapshots.insert(id, (commit, self.merge(reader.parent(), self.tip, commit)?));
        }
        Ok(self.snapshots[&id].clone())
    }

    /// Nobody is warned of what the merge queue will settle by itself.
    fn merge(&self, base: Oid, ours: Oid, theirs: Oid) -> Result<Merged> {
        let mut merged = self.cx.repo.merge(base, ours, theirs)?;
        if self.cx.journal.read(|state| state.settings.checks.check.is_some()) {
            self.cx.repo.join_lists(base, &mut merged)?;
        }
        Ok(merged)
    }
}

impl Context {
    /// Whether any of `paths` is one that the task has not been warned of, and should be.
    fn is_news<'p>(
        &self,
        task: TaskId,
        with: Option<TaskId>,
        mut paths: impl Iterator<Item = &'p RepoPath>,
    ) -> bool {
        self.journal.read(|state| {
            let (task, other) = (state.task(task), with.map(|other| state.task(other)));
            !other.is_some_and(|other| other.is_rival_of(task))
                && paths.any(|path| !task.was_warned(other.map(Task::name), path))
        })
    }

    fn warn(
        &self,
        (id, session): Session,
        with: Option<TaskId>,
        mut conflicts: Vec<Conflict>,
    ) -> Result<()> {
        let with = self.journal.read(|state| {
            let with = with.map(|other| state.task(other).name());
            conflicts.retain(|conflict| !state.task(id).was_warned(with, &conflict.path));
            with.cloned()
        });
        if conflicts.is_empty() {
            return Ok(());
        }
        let files: Vec<_> = conflicts.iter().map(|conflict| conflict.path.clone()).collect();
        let other = with
            .as_ref()
            .map_or("work that has landed".into(), |name| format!("those of the task \"{name}\""));
        let text = format!(
            "A warning from deepcode: your changes so far conflict with {other}, in {}. Keep out of those \
             lines if you can. Otherwise go on: you will be asked to resolve it if it still conflicts.{}",
            list(&files),
            self.repo.describe_hunks(&conflicts)?
        );
        self.journal.decide(|state| {
            let task = state.task(id);
            if !task.is_in_turn() || task.thread.session.number != session {
                return Vec::new();
            }
            let (id, from) = (state.next_mail(0), Sender::Deepcode);
            let mail = Mail { id, from, mode: Mode::Inject, text: text.into() };
            let mail = task.takes_mail(&state.settings).then_some(TaskEvent::Mailed { mail });
            let events = [TaskEvent::Overlapped { with, files }].into_iter().chain(mail);
            events.map(|event| task.event(event)).collect()
        })
    }
}
