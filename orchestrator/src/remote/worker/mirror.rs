//! A worker's copy of one repository, and the executor that each run has there.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use deepcode_config::settings::Settings;
use deepcode_harness::SKILL_FOLDERS;
use deepcode_merge::{Branch, Oid, Repo, RepoPath, remove_all};
use deepcode_types::{NetworkMode, RunId};
use parking_lot::Mutex;

use super::Worker;
use super::parent::Parent;
use crate::executor::Executor;
use crate::layout::Layout;
use crate::remote::bundle::Bundle;
use crate::remote::error::unexpected;
use crate::remote::protocol::{Edition, Project, Question, Reply};
use crate::{Error, Result};

/// In the git folder: the files that came with each run, apart from all that agents obey.
const SENT: &str = "sent";
/// In the git folder. It is as old as the last run.
const USED: &str = "used";

pub(super) struct Mirror {
    pub dir: PathBuf,
    /// Held during a fetch, so that no two jobs ask for the same objects.
    state: Mutex<State>,
    /// Whether its slots and refs may hold work that no coordinator has.
    may_have_work: AtomicBool,
}

#[derive(Default)]
struct State {
    sites: HashMap<RunId, (Arc<Site>, Instant)>,
    /// The objects that are here with all that they reach. A fetch that was cut short leaves others.
    whole: HashSet<Oid>,
    /// The commits among them to tell a coordinator of, oldest first.
    tips: Vec<Oid>,
}

/// Where one run's jobs are done.
pub(super) struct Site {
    pub repo: Arc<Repo>,
    pub layout: Layout,
    pub executor: Executor,
    /// The trees of the large changes that were last made here, which come back once they have landed.
    pub made: Mutex<Vec<Oid>>,
    base: Oid,
    edition: Mutex<Edition>,
}

/// A project, once the mirror has all of it.
struct Taken {
    repo: Repo,
    target: Branch,
    base: Oid,
    /// Their folder, and their paths from it.
    included: (PathBuf, Vec<RepoPath>),
}

impl Site {
    fn new(
        (run, edition): (&RunId, Edition),
        Taken { repo, target, base, included }: Taken,
        (settings, worker): (&Settings, &Worker),
    ) -> Result<Self> {
        let (repo, program) = (Arc::new(repo), worker.program.clone());
        let mut executor =
            Executor::new(Arc::clone(&repo), program, run, settings, Some(&target), base)?;
        executor.include(included.0, included.1);
        if worker.settings.slots.network != NetworkMode::Open {
            executor.distrust_base(settings);
        }
        executor.listen(|| {}).map_err(Error::io("listen in", repo.state_dir()))?;
        let layout = Layout::new(&repo.state_dir());
        Ok(Self { repo, layout, executor, made: Mutex::default(), base, edition: edition.into() })
    }
}

impl Mirror {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, state: Mutex::default(), may_have_work: true.into() }
    }

    /// The site of `run`, with all of `wants` fetched.
    pub fn open(
        &self,
        (run, edition): (&RunId, Edition),
        (settings, worker): (&Settings, &Worker),
        wants: &[Oid],
        parent: &Parent,
    ) -> Result<Arc<Site>> {
        let mut state = self.state.lock();
        let site = match state.sites.get(run).map(|(site, _)| Arc::clone(site)) {
            Some(site) if site.edition.lock().coordinator == edition.coordinator => {
                if site.edition.lock().files != edition.files {
                    self.take_project(&mut state, run, parent)?;
                    *site.edition.lock() = edition;
                }
                site
            }
            earlier => {
                let project = self.take_project(&mut state, run, parent)?;
                earlier.map_or(Ok(()), |site| site.executor.remove_included())?;
                Arc::new(Site::new((run, edition), project, (settings, worker))?)
            }
        };
        state.sites.insert(run.clone(), (Arc::clone(&site), Instant::now()));
        let made = site.made.lock().clone();
        state.fetch(&site.repo, wants, &made, parent).map(|()| site)
    }

    /// Brings the mirror, and the files that come with `run`, up to date.
    fn take_project(&self, state: &mut State, run: &RunId, parent: &Parent) -> Result<Taken> {
        let (Reply::Project(project), files) = parent.ask(Question::Project, &parent.stop)? else {
            return Err(unexpected("no project"));
        };
        let Project { likeness, target, base, refs } = *project;
        let (files, sent) =
            (Bundle::from_file(files)?, self.own(SENT).join(run.as_str()).join("included"));
        files.replace(&sent)?;
        let repo = Repo::mirror(&self.dir, &likeness)?;
        File::create(self.own(USED)).map_err(Error::io("write to", &self.dir))?;
        repo.recover()?;

        for (name, id) in repo.mirrored_refs()? {
            if state.whole.insert(id) && name.as_str().starts_with("refs/heads/") {
                state.tips.push(id);
            }
        }
        let wants = Vec::from_iter([base].into_iter().chain(refs.iter().map(|(_, id)| *id)));
        state.fetch(&repo, &wants, &[], parent)?;
        repo.take_refs((&target, base), &refs, state.sites.keys().any(|other| other != run))?;
        Ok(Taken { repo, target, base, included: (sent, files.paths().collect()) })
    }

    /// A folder that stands in for the user's checkout, with the skills of the run's base.
    pub fn checkout_for(&self, run: &RunId, site: &Site) -> Result<PathBuf> {
        let (_turn, dir) = (self.state.lock(), self.own(SENT).join(run.as_str()).join("checkout"));
        if !dir.exists() {
            let draft = dir.with_extension("next");
            site.repo.export(site.base, &SKILL_FOLDERS, &draft)?;
            fs::rename(&draft, &dir).map_err(Error::io("write", &dir))?;
        }
        Ok(dir)
    }

    pub fn note_abandoned(&self) {
        self.may_have_work.store(true, Ordering::Relaxed);
    }

    /// Whether a job has been abandoned here since this was last asked.
    pub fn take_abandoned(&self) -> bool {
        self.may_have_work.swap(false, Ordering::Relaxed)
    }

    /// Closes the sites that have been idle for `time`. After the last, it tidies the mirror.
    pub fn close_idle(&self, time: Duration) -> Result<()> {
        let Some(mut state) = self.state.try_lock() else { return Ok(()) };
        for (site, used) in state.sites.values_mut() {
            if Arc::strong_count(site) > 1 {
                *used = Instant::now();
            }
        }
        let is_idle = |_: &RunId, (site, used): &mut (Arc<Site>, Instant)| {
            Arc::strong_count(site) == 1 && used.elapsed() >= time
        };
        let closed: Vec<_> = state.sites.extract_if(is_idle).collect();
        for (run, (site, _)) in &closed {
            site.executor.stop_listening();
            site.executor.remove_included()?;
            self.forget(run, &site.layout)?;
        }
        if let Some((_, (site, _))) = closed.first().filter(|_| state.sites.is_empty()) {
            *state = State::default();
            // What a worker that was killed has left, too.
            let left = fs::read_dir(site.layout.runs()).into_iter().flatten().flatten();
            for run in left.filter_map(|it| it.file_name().to_str()?.parse().ok()) {
                self.forget(&run, &site.layout)?;
            }
            remove_all(&self.own(SENT))?;
            if !time.is_zero() {
                site.repo.compact()?;
            }
        }
        Ok(())
    }

    /// Removes all that a run has here, but for withheld files that it was not given.
    fn forget(&self, run: &RunId, layout: &Layout) -> Result<()> {
        let own = layout.run(run);
        let caches = [layout.threads(run), layout.programs(run), own.join("salvaged")];
        caches
            .iter()
            .chain([&self.own(SENT).join(run.as_str())])
            .try_for_each(|it| remove_all(it))?;
        for emptied in [own.join("withheld"), own] {
            fs::remove_dir(emptied).ok();
        }
        Ok(())
    }

    /// Has `remove` run if no run has been here for `time`.
    pub fn if_unused(&self, time: Duration, remove: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some(state) = self.state.try_lock() else { return Ok(()) };
        let age = self
            .own(USED)
            .metadata()
            .and_then(|it| it.modified())
            .ok()
            .and_then(|it| it.elapsed().ok());
        if state.sites.is_empty() && age.is_some_and(|age| age > time) { remove() } else { Ok(()) }
    }

    fn own(&self, name: &str) -> PathBuf {
        self.dir.join(".git").join(name)
    }
}

impl State {
    /// The first of `wants` is a commit.
    fn fetch(&mut self, repo: &Repo, wants: &[Oid], made: &[Oid], parent: &Parent) -> Result<()> {
        /// Besides the branch, which is the first.
        const NEWEST: usize = 16;
        let lacking: Vec<_> = wants.iter().copied().filter(|id| !self.whole.contains(id)).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let newest = self.tips.iter().rev().take(NEWEST);
        let haves = self
            .tips
            .first()
            .into_iter()
            .chain(newest)
            .chain(made.iter().rev().take(2))
            .copied()
            .collect();
        let question = Question::Fetch { wants: lacking.clone(), haves };
        let pack = parent.ask(question, &parent.stop)?.1.ok_or_else(|| unexpected("no pack"))?;
        repo.unpack_history(pack)?;
        self.tips.extend(lacking.first().filter(|&id| Some(id) == wants.first()));
        self.whole.extend(lacking);
        Ok(())
    }
}
