//! The control API: everything that a command, a script or another agent can ask of deepcode.

mod allow;
mod comparison;
mod conversations;
mod default_check;
mod doctor;
mod further;
mod gc;
mod open;
mod overview;
mod reply;
mod spawn;
mod start;
mod tick;
pub(crate) mod trials;
mod wait;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use deepcode_config::plan::TaskName;
use deepcode_config::settings::{AgentName, Layer};
use deepcode_mailbox::{PendingRequest, RunId, Store};
use deepcode_merge::Repo;
use deepcode_run::RunState;
use deepcode_run::mail::Receipt;
use deepcode_run::request::Reply;

use itertools::Itertools;

pub use self::comparison::{Cause, Comparison, Trial};
pub(crate) use self::conversations::reason_to_keep;
pub(crate) use self::doctor::examine;
pub use self::doctor::{Finding, Health, doctor};
pub use self::gc::{Garbage, GcOptions, Sweep};
pub use self::open::{Leaving, Left};
pub use self::overview::Overview;
pub use self::reply::LineComment;
pub use self::spawn::Spawned;
pub use self::start::Prepared;
pub(crate) use self::start::remote_for;
pub use self::wait::{Wait, Waited};
use crate::agents::{self, Machine};
use crate::layout::Layout;
use crate::{Coordinator, Error, Request, Result, RunView, Stop, uncommitted, view};

/// A repository, and the runs on it.
#[derive(Clone)]
pub struct Workspace {
    pub(crate) repo: Arc<Repo>,
    /// The `deepcode` binary, which supervises every process that a task starts.
    pub(crate) program: PathBuf,
}

/// Who is acting on a request.
#[must_use]
pub enum Handled {
    /// The run had no coordinator, so the caller now is one, and must drive it.
    Here(Box<Coordinator>),
    /// The run's own coordinator has accepted the request.
    Elsewhere,
}

impl Workspace {
    /// Finds the repository that `dir` is in. `program` is the `deepcode` binary. Creates nothing.
    pub fn open(dir: &Path, program: PathBuf) -> Result<Self> {
        Ok(Self { repo: Arc::new(Repo::discover(dir)?), program })
    }

    /// The repository, for git operations of the caller's own.
    pub fn repo(&self) -> &Repo {
        &self.repo
    }

    /// The `deepcode` binary.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Up to `limit` runs, newest first.
    pub fn runs(&self, limit: usize) -> Result<Vec<RunId>> {
        let store = Store::open_existing(&self.repo.state_dir())?;
        Ok(store.map(|store| store.runs(limit)).transpose()?.unwrap_or_default())
    }

    /// The run called `name`, or the newest.
    pub fn find_run(&self, name: Option<&str>) -> Result<RunId> {
        let Some(name) = name else { return self.runs(1)?.pop().ok_or(Error::NoRuns) };
        match name.parse() {
            Ok(run) if self.store()?.has_run(&run)? => Ok(run),
            _ => Err(Error::UnknownRun { name: name.into() }),
        }
    }

    /// The task that `name` or `RUN/name` means: without a run, the newest of that name.
    pub fn find_task(&self, spelled: &str) -> Result<(RunId, TaskName)> {
        let (run, name) = match spelled.split_once('/') {
            Some((run, name)) => (Some(self.find_run(Some(run))?), name),
            None => (None, spelled),
        };
        let (store, parsed) = (self.store()?, name.parse::<TaskName>().ok());
        let holder = match (run, &parsed) {
            (None, Some(name)) => store.newest_with_thread(&name.folded())?,
            (run, _) => run,
        };
        let (state, _) = view::load(&store, &holder.map_or_else(|| self.find_run(None), Ok)?)?;
        if let Some(task) = parsed.and_then(|name| state.find(&name)) {
            return Ok((state.id.clone(), task.name().clone()));
        }
        let names = state.tasks().iter().map(|task| task.name().as_str());
        let nearest = deepcode_text::nearest(name, names).map(String::from);
        Err(Error::UnknownTask { name: spelled.into(), nearest })
    }

    /// What a `RUN|TASK` argument means; with none, the newest run.
    pub fn find(&self, spelled: Option<&str>) -> Result<(RunId, Option<TaskName>)> {
        match (self.find_run(spelled), spelled) {
            (Err(Error::UnknownRun { .. }), Some(spelled)) => {
                self.find_task(spelled).map(|(run, task)| (run, Some(task)))
            }
            (run, _) => Ok((run?, None)),
        }
    }

    /// Reads `run`, whether or not it is going on.
    pub fn view(&self, run: &RunId) -> Result<RunView> {
        RunView::open(Arc::clone(&self.repo), self.store()?, run)
    }

    /// Puts `request` to the run's coordinator, or makes the caller that coordinator if there is none.
    pub fn request(&self, run: &RunId, request: &Request) -> Result<Handled> {
        Ok(self.put(run, request, &Stop::new())?.0)
    }

    fn put(
        &self,
        run: &RunId,
        request: &Request,
        stop: &Stop,
    ) -> Result<(Handled, Option<Receipt>)> {
        self.refuse_nesting()?;
        let store = self.store()?;
        if let (Request::Retry { agent: Some(agent), .. }, Some(spec)) =
            (request, view::spec(&store, run)?)
        {
            agents::backend_on(Machine::usual(&spec.settings), agent, &spec.settings)?;
        }
        if view::spec(&store, run)?.is_some_and(|spec| spec.settings.branches.uncommitted) {
            let (state, _) = view::load(&store, run)?;
            uncommitted::refresh_for(
                &self.repo_of(&state),
                &state,
                request,
                store.is_leased(run)?,
            )?;
        }
        let mut posted: Option<PendingRequest> = None;
        let lease = loop {
            // Tried before looking for the reply, since a coordinator may answer just before it ends.
            let lease = store.try_lease(run)?;
            if let Some(posted) = &posted
                && let Some(reply) = posted.reply::<Reply>()?
            {
                return Ok((Handled::Elsewhere, reply?));
            }
            match (lease, &posted) {
                (Some(lease), _) => break lease,
                (None, None) => {
                    posted = Some(store.post(run, request)?);
                    crate::ipc::ring(&Layout::new(&self.repo.state_dir()).run(run));
                }
                (None, Some(_)) if stop.is_requested() => return Err(Error::Stopped),
                (None, Some(_)) => thread::sleep(Duration::from_millis(2)),
            }
        };
        drop(posted);
        let (state, _) = view::load(&store, run)?;
        let repo = self.repo_of(&state);
        let request = &uncommitted::adjusted(&state, request);
        let mut coordinator =
            Coordinator::new(Arc::clone(&repo), self.program.clone(), store, lease, state)?
                .take_over()?;
        let receipt = coordinator.accept(request, |state| self.validate_to_go_on(&repo, state))?;
        Ok((Handled::Here(Box::new(coordinator)), receipt))
    }

    /// The agents that a run could use here, the default one first.
    pub fn agents(&self) -> Result<Vec<AgentName>> {
        let settings = crate::layout::settings(Layer::default(), self.repo.checkout())?;
        let default = settings.workers.agent.clone().or_else(agents::first_installed);
        let all = default.into_iter().chain(agents::known(&settings)).unique();
        let machine = Machine::usual(&settings);
        Ok(all.filter(|agent| agents::backend_on(machine, agent, &settings).is_ok()).collect())
    }

    /// The repository as seen from the checkout that the run was started in, if that is still there.
    pub(crate) fn repo_of(&self, state: &RunState) -> Arc<Repo> {
        let elsewhere =
            state.spec.checkout.as_deref().filter(|&dir| self.repo.checkout() != Some(dir));
        let found = elsewhere.and_then(|dir| Repo::discover(dir).ok());
        found
            .filter(|repo| repo.common_dir() == self.repo.common_dir())
            .map_or_else(|| Arc::clone(&self.repo), Arc::new)
    }

    fn store(&self) -> Result<Store> {
        Store::open_existing(&self.repo.state_dir())?.ok_or(Error::NoRuns)
    }

    /// Fails inside one of this repository's tasks, which cannot hide its supervisor by changing its
    /// environment.
    pub fn refuse_nesting(&self) -> Result<()> {
        let is_ours = |scope: &PathBuf| scope.starts_with(self.repo.state_dir());
        let scopes = deepcode_worker::enclosing_scopes();
        if scopes.iter().any(is_ours) || self.repo.is_slot() { Err(Error::Nested) } else { Ok(()) }
    }
}
