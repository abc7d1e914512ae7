//! Moving a branch, and the checkout that has it, so that a crash at any point can be finished.
//!
//! Under the base lock: journal the intent, take the checkout's `index.lock`, try the update on a
//! copy of its index, swap the ref, update the files, and publish the index. Each step is on disk
//! before the next begins. While we hold `index.lock` the user cannot commit an index that is behind
//! the branch, which would silently revert the work.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::checkout::Checkout;
use crate::flush::flush;
use crate::git::{Git, LOCK_TIMEOUT, fields};
use crate::held_index::HeldIndex;
use crate::{Branch, Change, Entry, Error, Lock, Obstacle, Oid, Repo, RepoPath, Result};
use crate::{crash_point, disk};

/// What came of moving a branch.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Advance {
    Moved,
    /// The branch was not where the caller thought.
    Raced,
    Blocked(Obstacle),
}

#[derive(Serialize, Deserialize)]
struct Intent {
    branch: Branch,
    from: Option<Oid>,
    to: Oid,
    checkout: Option<Checkout>,
}

impl Repo {
    /// Moves `branch` from exactly `from` (`None` creates it) to `to`, with its checkout.
    ///
    /// Unless this is a `fast_forward`, a branch that is checked out is left alone.
    pub fn advance(
        &self,
        branch: &Branch,
        from: Option<Oid>,
        to: Oid,
        fast_forward: bool,
    ) -> Result<Advance> {
        let lock = self.base_lock()?;
        self.finish_intent(&lock)?;
        if let Some(obstacle) = self.operation_away_from(branch) {
            return Ok(Advance::Blocked(obstacle));
        }
        let mut checkouts = self.checkouts_of(branch)?;
        // `master` may be only another name for a `main` that is checked out.
        if checkouts.is_empty()
            && let Some(real) = self.git.call("symbolic-ref -q").args([branch.to_ref()]).ask()?
        {
            drop(lock);
            let real = Branch::new(String::from_utf8_lossy(&real).trim_end())?;
            return self.advance(&real, from, to, fast_forward);
        }
        let checkout = match checkouts.pop().transpose() {
            Ok(checkout) => checkout,
            Err(place) => {
                let cause = format!(
                    "{branch} is checked out in a worktree that is not at {}; run \
                     `git worktree repair` in it, or `git worktree prune` if it is gone",
                    place.display()
                );
                return Ok(Advance::Blocked(Obstacle::Refused { cause }));
            }
        };
        if let Some(Checkout { root, .. }) = &checkout
            && !(fast_forward && checkouts.is_empty())
        {
            let also = if fast_forward { " and elsewhere" } else { "" };
            let cause = format!("{branch} is checked out in {}{also}", root.display());
            return Ok(Advance::Blocked(Obstacle::Refused { cause }));
        }
        let intent = Intent { branch: branch.clone(), from, to, checkout };
        disk::write_json(&self.intent_file(), &intent)?;
        crash_point();
        let outcome = match &intent.checkout {
            Some(checkout) => self.advance_with(checkout, &intent, &lock),
            None => self.swap(&intent, &lock),
        };
        if outcome.is_err() && self.tip(branch)? == Some(to) {
            return self.finish_intent(&lock).map(|()| Advance::Moved);
        }
        crash_point();
        disk::remove_all(&self.intent_file())?;
        outcome
    }

    /// Whether any work tree is on `branch`, or in the middle of rebasing it.
    pub fn is_checked_out(&self, branch: &Branch) -> Result<bool> {
        Ok(self.operation_away_from(branch).is_some() || !self.checkouts_of(branch)?.is_empty())
    }

    /// Deletes `branch` if it is at `tip` and nobody is using it. The caller has made sure that
    /// another branch holds its work.
    pub fn delete_branch(&self, branch: &Branch, tip: Oid) -> Result<bool> {
        let lock = self.base_lock()?;
        if self.is_checked_out(branch)? {
            return Ok(false);
        }
        // Journalled so that the locks of a git that is cut off can be told from anyone else's.
        self.finish_intent(&lock)?;
        let intent = Intent { branch: branch.clone(), from: Some(tip), to: tip, checkout: None };
        disk::write_json(&self.intent_file(), &intent)?;
        let mut delete =
            self.git.call("update-ref -d").args([branch.to_ref()]).args([tip]).holding(&lock);
        let deleted = delete.output()?.status.success();
        self.flush_ref(&branch.to_ref())?;
        disk::remove_all(&self.intent_file()).map(|()| deleted)
    }

    /// Completes a landing whose process was killed.
    pub(crate) fn finish_cut_landing(&self) -> Result<()> {
        if self.intent_file().exists() { self.finish_intent(&self.base_lock()?) } else { Ok(()) }
    }

    fn intent_file(&self) -> PathBuf {
        self.state_dir().join("landing.json")
    }

    fn changes_of(&self, intent: &Intent) -> Result<Vec<Change>> {
        self.changes(intent.from.unwrap_or(self.empty_tree()), intent.to)
    }

    fn swap(&self, Intent { branch, from, to, .. }: &Intent, lock: &Lock) -> Result<Advance> {
        let old = from.map(|id| id.to_string()).unwrap_or_default();
        let call = self.git.call("update-ref -m").arg("deepcode: land").args([branch.to_ref()]);
        match call.args([to]).arg(old).holding(lock).run() {
            Ok(_) => {
                self.flush_ref(&branch.to_ref())?;
                let mut flushed = self.flushed.lock();
                if from.is_some_and(|from| flushed.contains(&from)) {
                    flushed.insert(*to);
                }
                Ok(Advance::Moved)
            }
            Err(_) if self.tip(branch)? != *from => Ok(Advance::Raced),
            Err(Error::Git { cause, .. }) => Ok(Advance::Blocked(Obstacle::Refused { cause })),
            Err(error) => Err(error),
        }
    }

    fn advance_with(&self, checkout: &Checkout, intent: &Intent, lock: &Lock) -> Result<Advance> {
        let index = match HeldIndex::take(self, checkout)? {
            Ok(index) => index,
            Err(obstacle) => return Ok(Advance::Blocked(obstacle)),
        };
        crash_point();
        if !checkout.is_on(self, &intent.branch)? {
            return Ok(Advance::Raced);
        }
        if let Some(obstacle) = checkout.operation(self)? {
            return Ok(Advance::Blocked(obstacle));
        }
        let trees = [intent.from.unwrap_or(self.empty_tree()), intent.to];
        if let Some(obstacle) = self.dry_run_update(checkout, &index.git, trees)? {
            // Against a branch that has moved, the user's new commit looks like local edits.
            let raced = self.tip(&intent.branch)? != intent.from;
            return Ok(if raced { Advance::Raced } else { Advance::Blocked(obstacle) });
        }
        let swapped = self.swap(intent, lock)?;
        if swapped == Advance::Moved {
            index.git.call("read-tree -m -u").args(trees).holding(lock).run()?;
            self.flush_checkout(checkout, intent)?;
            index.publish()?;
        }
        Ok(swapped)
    }

    /// Once the index says that these files are current, an empty one would pass for an edit.
    fn flush_checkout(&self, checkout: &Checkout, intent: &Intent) -> Result<()> {
        let mut paths = checkout.to_flush(&self.changes_of(intent)?);
        paths.push(self.common_dir.join("logs").join(intent.branch.to_ref().as_str()));
        paths.push(checkout.git_dir.join("logs/HEAD"));
        flush(&paths)
    }

    /// Finds what would keep the checkout from following, and changes none of its files.
    fn dry_run_update(
        &self,
        checkout: &Checkout,
        git: &Git,
        trees: [Oid; 2],
    ) -> Result<Option<Obstacle>> {
        let changes = self.changes(trees[0], trees[1])?;
        let local = |paths| Some(Obstacle::LocalFiles { checkout: checkout.root.clone(), paths });
        let replaced = checkout.silently_replaced(git, &changes)?;
        if !replaced.is_empty() {
            return Ok(local(replaced));
        }
        if let Some(folder) = checkout.closed_folder(&changes) {
            let cause = format!("{} is not writable", folder.display());
            return Ok(Some(Obstacle::Refused { cause }));
        }
        let dry_run = || git.call("read-tree -m -u -n").args(trees).run();
        // A file that was only touched counts as edited until the index is refreshed.
        let outcome = dry_run().or_else(|_| {
            git.call("update-index -q --refresh").output()?;
            dry_run()
        });
        let Err(refusal) = outcome else { return Ok(None) };
        let status = git.call("status --porcelain -z --untracked-files=no --no-renames").run()?;
        let edited: HashSet<_> = fields(&status).filter_map(|line| line.get(3..)).collect();
        let paths = changes.into_iter().map(|change| change.path);
        let paths: Vec<_> = paths.filter(|path| edited.contains(path.as_bytes())).collect();
        let cause = refusal.to_string();
        Ok(if paths.is_empty() { Some(Obstacle::Refused { cause }) } else { local(paths) })
    }

    /// With the base lock held, a journalled intent is that of a landing that was cut short.
    fn finish_intent(&self, lock: &Lock) -> Result<()> {
        let Some(mut intent) = disk::read_json::<Intent>(&self.intent_file())? else {
            return Ok(());
        };
        // The repository may have been moved or copied since.
        if intent.checkout.as_ref().is_some_and(|it| !it.git_dir.starts_with(&self.common_dir)) {
            intent.checkout = self.checkouts_of(&intent.branch)?.into_iter().flatten().next();
        }
        self.clear_ref_locks(&intent);
        self.flush_ref(&intent.branch.to_ref())?;
        if let Some(checkout) = intent.checkout.as_ref().filter(|checkout| checkout.root.is_dir()) {
            HeldIndex::release_stale(checkout)?;
            if self.tip(&intent.branch)? == Some(intent.to)
                && checkout.is_on(self, &intent.branch)?
            {
                let index = HeldIndex::take(self, checkout)?.map_err(|obstacle| Error::Git {
                    command: "read-tree".into(),
                    cause: obstacle.to_string(),
                })?;
                self.follow_path_by_path(checkout, &index.git, &intent, lock)?;
                self.flush_checkout(checkout, &intent)?;
                index.publish()?;
            }
        }
        disk::remove_all(&self.intent_file())
    }

    /// Removes the ref locks of a git that was killed with us.
    ///
    /// Such a lock was made just after the intent, names no id but ours, and does not go away.
    fn clear_ref_locks(&self, intent: &Intent) {
        const SOON: Duration = Duration::from_secs(60);
        let written = disk::modified;
        let is_ours = |lock: &Path| {
            let after = written(lock).zip(written(&self.intent_file()));
            after
                .is_some_and(|(lock, intent)| lock.duration_since(intent).is_ok_and(|by| by < SOON))
                && fs::read(lock).is_ok_and(|id| Oid::from_hex(id).is_none_or(|id| id == intent.to))
        };
        let mut locks = vec![
            self.common_dir.join(format!("{}.lock", intent.branch.to_ref())),
            self.common_dir.join("reftable/tables.list.lock"),
            self.common_dir.join("packed-refs.lock"),
            self.git_dir.join("HEAD.lock"),
        ];
        locks.extend(intent.checkout.iter().map(|checkout| checkout.git_dir.join("HEAD.lock")));
        locks.retain(|lock| is_ours(lock));
        if !locks.is_empty() {
            let before: Vec<_> = locks.iter().map(|lock| written(lock)).collect();
            thread::sleep(LOCK_TIMEOUT / 2);
            for (lock, before) in locks.iter().zip(before) {
                if written(lock) == before {
                    fs::remove_file(lock).ok();
                }
            }
        }
    }

    /// Brings along each path that is still behind, keeping whatever the user has written since.
    fn follow_path_by_path(
        &self,
        checkout: &Checkout,
        git: &Git,
        intent: &Intent,
        lock: &Lock,
    ) -> Result<()> {
        let staged: HashMap<_, _> = git.index_entries()?.into_iter().collect();
        let mut behind = self.changes_of(intent)?;
        behind.retain(|change| staged.get(&change.path) == change.before.as_ref());
        git.call("update-index -q --refresh").output()?;
        let edited = HashSet::<_>::from_iter(git.call("diff-files -z --name-only").path_list()?);
        let edits = behind.iter().map(|change| (change.path.clone(), change.after)).collect_vec();
        let whole = self.scratch_dir()?;
        let written = edits.iter().filter(|(path, entry)| {
            entry.is_some_and(Entry::is_file) && checkout.stat(path.as_bytes()).is_some()
        });
        self.write_files(&written.cloned().collect::<Vec<_>>(), whole.path())?;
        for change in &behind {
            let Some(metadata) = checkout.stat(change.path.as_bytes()) else { continue };
            let untouched = change.before.is_some() && !edited.contains(&change.path);
            let file = checkout.root.join(&change.path);
            let is_half_written =
                || metadata.is_file() && is_part_of(&file, &whole.path().join(&change.path));
            if !metadata.is_dir() && (untouched || is_half_written()) {
                disk::remove_all(&file)?;
                let emptied = file.ancestors().skip(1).take_while(|dir| *dir != checkout.root);
                emptied.map(fs::remove_dir).take_while(Result::is_ok).for_each(drop);
            }
        }
        git.call("update-index --replace -z --index-info").input(self.index_info(&edits)).run()?;
        let absent: Vec<&RepoPath> = edits
            .iter()
            .filter(|(path, entry)| entry.is_some() && checkout.stat(path.as_bytes()).is_none())
            .map(|(path, _)| path)
            .filter(|path| checkout.file_above(path).is_none())
            .collect();
        // Without `--force`, git replaces nothing that is there.
        git.call("checkout-index -q -u -z --stdin").paths(absent).run()?;
        git.call("update-index -q --refresh").holding(lock).output().map(drop)
    }
}

/// Whether `found` is what a cut-off write of `whole` could leave: its start, with zeroes for any
/// blocks that never reached the disk.
fn is_part_of(found: &Path, whole: &Path) -> bool {
    let compare = || {
        let mut found = BufReader::new(File::open(found)?);
        let mut whole = BufReader::new(File::open(whole)?);
        loop {
            let (part, expected) = (found.fill_buf()?, whole.fill_buf()?);
            let length = part.len().min(expected.len());
            if length == 0 || part.iter().zip(expected).any(|(&is, &was)| is != was && is != 0) {
                return std::io::Result::Ok(part.is_empty());
            }
            found.consume(length);
            whole.consume(length);
        }
    };
    compare().unwrap_or(false)
}
