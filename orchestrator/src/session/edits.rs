//! The checkout's files before and after each of the agent's writes, and taking a turn's writes back.
//!
//! They are commits on one ref. Saving around each write, and not each turn, keeps apart what the
//! user edits and what tasks land while the agent is at work.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use deepcode_config::settings::Settings;
use deepcode_harness::{Equipment, Moment, Observer, Snapshots};
use deepcode_merge::{
    Advance, Branch, Commit, Oid, RefName, Repo, RepoPath, Snapshot, Uncommitted,
};
use deepcode_worker::{BoxFuture, ExecEnv, Stop};
use parking_lot::Mutex;

use super::error::{Result, SessionError};
use crate::clock::now;
use crate::uncommitted::filter;

/// The trailers that name a turn: on the commit before its first write, on each write, and on its undo.
const BEGAN: &str = "Deepcode-Began";
const WROTE: &str = "Deepcode-Turn";
const UNDID: &str = "Deepcode-Undid";
/// With `BEGAN`, the branch that was checked out, or else the commit.
const BRANCH: &str = "Deepcode-Branch";
const HEAD: &str = "Deepcode-Head";
/// Files are stamped by a clock that lags.
const LAG: Duration = Duration::from_millis(20);

const FILES: &str = "The files in the checkout";

/// What an undo has done.
pub struct Undone {
    /// None, if that turn changed no file that is saved.
    pub paths: Vec<RepoPath>,
    /// The commit that has the files as they were before it.
    pub before: Oid,
}

/// The ref of the conversation in `dir`.
pub(crate) fn ref_of(dir: &Path) -> RefName {
    RefName::saved(&["conversations", &dir.file_name().unwrap_or_default().to_string_lossy()])
}

#[derive(Clone)]
pub(super) struct Edits {
    repo: Arc<Repo>,
    settings: Settings,
    pub name: RefName,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    turn: i64,
    has_begun: bool,
    before: Option<Before>,
}

/// How things stood before the write that is under way.
struct Before {
    head: Oid,
    files: Oid,
    time: SystemTime,
}

impl Edits {
    pub fn new(repo: Arc<Repo>, settings: Settings, dir: &Path) -> Self {
        Self { repo, settings, name: ref_of(dir), state: Arc::default() }
    }

    pub fn begin_turn(&self) {
        let mut state = self.state.lock();
        (state.turn, state.has_begun) = (now().max(state.turn + 1), false);
    }

    pub fn tip(&self) -> Result<Option<Oid>> {
        Ok(self.repo.refs_under(&self.name)?.pop().map(|(_, id)| id))
    }

    fn snapshot(&self, earlier: Option<Oid>) -> Result<Snapshot> {
        Ok(self.repo.snapshot(&filter(&self.settings), earlier)?)
    }

    fn append(&self, tip: Option<Oid>, tree: Oid, message: &str) -> Result<Oid> {
        let commit = self.repo.write_commit(tree, tip.as_slice(), message)?;
        self.repo.save_ref(&self.name, commit)?;
        Ok(commit)
    }

    /// A commit with `tree` on top of `tip`, unless `tip` has that tree.
    fn add(&self, tip: Oid, tree: Oid, message: &str) -> Result<Oid> {
        if self.repo.tree_of(tip)? == tree {
            Ok(tip)
        } else {
            self.append(Some(tip), tree, message)
        }
    }

    fn before_write(&self, state: &mut State) -> Result<()> {
        let (tip, time) = (self.tip()?, SystemTime::now() - LAG);
        let Snapshot { head, tree, .. } = self.snapshot(tip)?;
        let files = match tip.filter(|_| state.has_begun) {
            Some(tip) => self.add(tip, tree, FILES)?,
            None => {
                let branch = self
                    .repo
                    .current_branch()?
                    .map(|it| format!("\n{BRANCH}: {it}"))
                    .unwrap_or_default();
                self.append(
                    tip,
                    tree,
                    &format!("{FILES}\n\n{BEGAN}: {}\n{HEAD}: {head}{branch}", state.turn),
                )?
            }
        };
        (state.has_begun, state.before) = (true, Some(Before { head, files, time }));
        Ok(())
    }

    fn after_write(&self, Before { head, mut files, time }: Before, turn: i64) -> Result<()> {
        let (repo, after) = (&*self.repo, self.snapshot(Some(files))?);
        if after.head != head {
            let landed = repo.merge(head, files, after.head)?;
            // In a conflict, nothing tells who wrote what.
            let tree = if landed.conflicts.is_empty() { landed.tree } else { after.tree };
            files = self.add(files, tree, "What was committed meanwhile")?;
        }
        // An ignored file that was renamed, or is ignored no longer, is not the agent's to have deleted.
        let changes = repo.changes(files, after.tree)?;
        let removed: HashSet<_> = changes.iter().filter_map(|it| Some(it.before?.id)).collect();
        let is_new = |path| {
            let file = repo.checkout().and_then(|root| root.join(path).symlink_metadata().ok());
            file.and_then(|it| it.created().ok()).is_some_and(|created| created >= time)
        };
        let added = changes.iter().filter(|it| {
            it.before.is_none() && it.after.is_some_and(|it| !removed.contains(&it.id))
        });
        let older: Vec<_> =
            added.filter(|it| !is_new(&it.path)).map(|it| (it.path.clone(), it.after)).collect();
        if !older.is_empty() {
            files = self.add(
                files,
                repo.edit_tree(files, &older)?,
                "Files that were left out until now",
            )?;
        }
        self.add(files, after.tree, &format!("An edit by the agent\n\n{WROTE}: {turn}")).map(drop)
    }

    /// Newest first.
    fn commits(&self) -> Result<Vec<(Oid, Commit)>> {
        let (mut all, mut next) = (Vec::new(), self.tip()?);
        while let Some(id) = next {
            let commit = self.repo.commit(id)?;
            next = commit.parents.first().copied();
            all.push((id, commit));
        }
        Ok(all)
    }

    /// Takes back the last turn that has called a tool that writes.
    pub fn undo(&self) -> Result<Undone> {
        let (repo, commits) = (&*self.repo, self.commits()?);
        let undone: HashSet<_> = commits.iter().filter_map(|(_, it)| it.trailer(UNDID)).collect();
        let mut turns = commits.iter().filter_map(|(_, it)| Some((it.trailer(BEGAN)?, it)));
        let (turn, start) =
            turns.find(|(turn, _)| !undone.contains(turn)).ok_or(SessionError::NoEdits)?;
        let tip = commits[0].0;
        let now = self.add(tip, self.snapshot(Some(tip))?.tree, FILES)?;
        let conflict = |paths: Vec<_>| SessionError::EditedSince {
            paths: deepcode_text::list(paths),
            saved: self.name.clone(),
        };
        let mut without = now;
        for &(write, _) in commits.iter().filter(|(_, it)| it.trailer(WROTE) == Some(turn)) {
            let merged = repo.merge(write, without, repo.parent_of(write)?)?;
            if !merged.conflicts.is_empty() {
                return Err(conflict(merged.conflicts.into_iter().map(|it| it.path).collect()));
            }
            without = repo.write_commit(merged.tree, &[now], FILES)?;
        }
        let paths: Vec<_> = repo.changes(now, without)?.into_iter().map(|it| it.path).collect();
        if !paths.is_empty() {
            let branch = start.trailer(BRANCH).map(Branch::new).transpose()?;
            let head = repo.resolve(start.trailer(HEAD).unwrap_or("HEAD"))?;
            let run = format!("undo-{turn}");
            let files = Uncommitted {
                repo,
                run: &run,
                filter: filter(&self.settings),
                branch: branch.as_ref(),
                head,
            };
            files.create(now)?;
            let written = files.advance(now, without);
            repo.delete_refs(&repo.refs_under(&files.refs())?)?;
            match written?.map_err(conflict)? {
                Advance::Moved => {}
                Advance::Raced => {
                    return Err(SessionError::CannotUndo(
                        "a file was saved just now; try again".into(),
                    ));
                }
                Advance::Blocked(obstacle) => {
                    return Err(SessionError::CannotUndo(obstacle.to_string()));
                }
            }
        }
        self.append(Some(now), repo.tree_of(without)?, &format!("Undo a turn\n\n{UNDID}: {turn}"))?;
        Ok(Undone { paths, before: now })
    }

    /// What the agent has to know of the newest undo that changed a file.
    fn news(&self) -> Result<Option<String>> {
        for (id, _) in self.commits()?.into_iter().filter(|(_, it)| it.trailer(UNDID).is_some()) {
            let changes = self.repo.changes(self.repo.parent_of(id)?, id)?;
            if !changes.is_empty() {
                let (id, paths) =
                    (id.short(), deepcode_text::list(changes.iter().map(|it| &it.path)));
                return Ok(Some(format!(
                    "The user has undone a turn of your edits ({id}), in {paths}. Read those files again."
                )));
            }
        }
        Ok(None)
    }

    /// How the checkout's files differ from HEAD, as `git diff` would print it with the new files.
    pub fn uncommitted(&self) -> Result<Vec<u8>> {
        let Snapshot { head, tree, .. } = self.snapshot(None)?;
        Ok(self.repo.patch(head, tree, false)?)
    }
}

impl Snapshots for Edits {
    fn take(&self, moment: Moment) -> Result<(), String> {
        let mut state = self.state.lock();
        let saved = match (moment, state.before.take()) {
            (Moment::BeforeWrite, _) => self.before_write(&mut state),
            (Moment::AfterWrite, before) => {
                before.map_or(Ok(()), |it| self.after_write(it, state.turn))
            }
        };
        saved.map_err(|error| error.to_string())
    }
}

impl Observer for Edits {
    fn equip<'a>(
        &'a self,
        _: &'a ExecEnv,
        _: &'a Stop,
    ) -> BoxFuture<'a, Result<Equipment, String>> {
        let this = self.clone();
        Box::pin(async move {
            let news = deepcode_worker::spawn_blocking(move || this.news().ok().flatten())
                .await
                .ok()
                .flatten();
            Ok(Equipment {
                context: Vec::from_iter(news.map(|it| ("undone".into(), it))),
                ..Equipment::default()
            })
        })
    }
}
