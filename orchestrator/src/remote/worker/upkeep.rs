//! What a worker does beside its jobs: handing in the work of those that it lost, and tidying.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deepcode_merge::{Oid, RefName, Repo, remove_all};
use deepcode_types::{Label, RunId};
use deepcode_worker::Stop;

use super::job::with_parent;
use super::mirror::Mirror;
use super::{News, Tell, Worker};
use crate::Result;
use crate::executor::{ExecEnvs, Executor, pool, salvage};
use crate::layout::Layout;
use crate::poll::pause;
use crate::remote::lease;
use crate::remote::protocol::{Question, Up};

/// A mirror that holds no work goes when no run has used it for this long.
const UNUSED: Duration = Duration::from_hours(14 * 24);

/// A mirror, and its work that no coordinator has.
type Work = (Arc<Repo>, Vec<(RefName, Oid)>);
pub(super) type Kept = BTreeMap<Label, Work>;

impl Worker {
    /// Returns at `stop`, with the work that it still has.
    pub(super) fn keep_up(&self, stop: &Stop, tell: Tell) -> Kept {
        let found = fs::read_dir(&self.root).into_iter().flatten().flatten();
        for name in found.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            self.mirror(&name);
        }
        let (mut kept, mut was_connected, mut swept) = (Kept::new(), true, None::<Instant>);
        loop {
            if std::mem::replace(&mut was_connected, self.server.is_connected()) != was_connected {
                tell(News::Connected(was_connected));
            }
            self.find_kept_work(&mut kept, lease(), tell);
            self.hand_in(&mut kept, stop, tell);
            if swept.is_none_or(|at| at.elapsed() > 20 * lease()) {
                swept = Some(Instant::now());
                self.server.sweep();
                self.remove_unused();
                // Its user may have deleted some of that.
                kept.iter()
                    .filter(|(_, it)| !it.1.is_empty())
                    .for_each(|(name, _)| self.mirror(name).note_abandoned());
            }
            if !pause(lease() / 10, stop) {
                return kept;
            }
        }
    }

    /// Also closes the sites that have been `idle` for so long.
    pub(super) fn find_kept_work(&self, kept: &mut Kept, idle: Duration, tell: Tell) {
        let mirrors = self.mirrors.lock().clone();
        for (name, mirror) in mirrors {
            let mut look = || {
                if mirror.dir.join(".git/HEAD").exists() && mirror.take_abandoned() {
                    let (repo, refs) = self.saved_work(&mirror)?;
                    let known = kept.remove(&name).map(|it| it.1).unwrap_or_default();
                    let new = refs.iter().filter(|it| !known.contains(it));
                    new.for_each(|(name, _)| tell(News::Kept(name, &mirror.dir)));
                    kept.insert(name.clone(), (repo, refs));
                }
                mirror.close_idle(idle)
            };
            if let Err(error) = look() {
                tracing::warn!(%error, mirror = %mirror.dir.display(), "cannot look after a mirror");
            }
        }
    }

    /// Saves what abandoned slots hold, and lists all saved work but that of the jobs under way.
    fn saved_work(&self, mirror: &Mirror) -> Result<Work> {
        let is_under_way =
            |name: &RefName| self.load.lock().attempts.iter().any(|(_, own)| name.belongs_to(own));
        let repo = Arc::new(Repo::open_mirror(&mirror.dir)?);
        let owners = repo.occupied_slots().into_iter().map(|(owner, _)| owner);
        let runs: BTreeSet<_> =
            owners.filter(|it| !is_under_way(&it.saved)).map(|it| it.run).collect();
        for run in runs.iter().filter_map(|run| run.parse::<RunId>().ok()) {
            let (program, none) = (self.program.clone(), repo.empty_tree());
            let executor =
                Executor::new(Arc::clone(&repo), program, &run, &self.settings, None, none)?;
            // A slot stays locked until its last process has ended.
            if !executor.save_slots_of(run.as_str(), &mut Vec::new())? {
                mirror.note_abandoned();
            }
        }
        let mut refs = repo.refs_under(&RefName::saved(&[]))?;
        refs.retain(|(name, _)| !is_under_way(name));
        Ok((repo, refs))
    }

    fn hand_in(&self, kept: &mut Kept, stop: &Stop, tell: Tell) {
        let mut unreachable = BTreeSet::new();
        for (repo, refs) in kept.values_mut() {
            refs.retain(|(name, commit)| {
                let run = name.as_str().split('/').nth(2).and_then(|it| it.parse::<RunId>().ok());
                let Some(run) = run.filter(|run| !unreachable.contains(run)) else { return true };
                let is_given = self.give(repo, &run, (name, *commit), stop).unwrap_or(false);
                match is_given {
                    true => tell(News::HandedIn(name)),
                    false => drop(unreachable.insert(run)),
                }
                !is_given
            });
        }
        let names = kept.values().flat_map(|(repo, refs)| {
            refs.iter().map(|(name, _)| format!("{name} in {}", repo.common_dir().display()))
        });
        self.load.lock().kept = names.take(100).collect();
    }

    /// Says whether the run has a coordinator, and that now has the work.
    fn give(&self, repo: &Repo, run: &RunId, work: (&RefName, Oid), stop: &Stop) -> Result<bool> {
        let ((name, commit), Some(link)) = (work, self.server.call(run)) else { return Ok(false) };
        with_parent(&link, stop, |parent, _| {
            parent.send(Up::Hello(self.profile.name.clone()), None);
            let made_on = repo.parent_of(commit)?;
            parent.send(Up::Objects, Some(repo.pack(&[commit], made_on, &[made_on])?));
            parent.ask(Question::Late(name.clone(), commit), stop)?;
            repo.delete_refs(&[(name.clone(), commit)])?;
            Ok(true)
        })
    }

    fn remove_unused(&self) {
        let mirrors = self.mirrors.lock().clone();
        for mirror in mirrors.values() {
            if let Err(error) = mirror.if_unused(UNUSED, || self.remove(mirror)) {
                tracing::warn!(%error, mirror = %mirror.dir.display(), "cannot remove a mirror");
            }
        }
    }

    /// Removes a mirror's slots, and then the mirror, unless any of them holds work.
    fn remove(&self, mirror: &Mirror) -> Result<()> {
        let repo = Arc::new(Repo::open_mirror(&mirror.dir)?);
        let slots = pool(&repo, &self.settings, None)?;
        let envs = ExecEnvs::new(&repo, self.program.clone(), &self.settings, None)?;
        for listed in slots.list() {
            if let Some(mut slot) = slots.try_lease(listed.id, &listed.dir)? {
                salvage(&envs, &mut slot)?;
                slot.remove()?;
            }
        }
        let runs = fs::read_dir(Layout::new(&repo.state_dir()).runs());
        let has_withheld =
            runs.into_iter().flatten().flatten().any(|it| it.path().join("withheld").exists());
        if slots.list().is_empty()
            && !has_withheld
            && repo.refs_under(&RefName::saved(&[]))?.is_empty()
        {
            remove_all(&mirror.dir)?;
        }
        Ok(())
    }
}
