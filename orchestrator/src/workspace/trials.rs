//! The checks before a run that have to start a program. A pass is remembered until what it
//! depends on changes, and a failure never is.

use std::collections::HashSet;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use deepcode_config::settings::{AgentName, Settings};
use deepcode_merge::Repo;
use deepcode_run::{Progress, RunState};
use deepcode_worker::{ExecEnv, Proof, Restriction, SandboxMode, probe_sandbox};

use crate::error::AgentError;
use crate::{Error, Result, agents, layout};

/// Tries the sandbox and the agents that the run's tasks are about to use.
pub(super) fn before_tasks(repo: &Repo, program: &Path, state: &RunState) -> Result<()> {
    if !state.is_busy() && !state.holds_work() {
        return Ok(());
    }
    let settings = &state.settings;
    let tasks = || state.tasks().iter().filter(|task| task.is_on_its_way());
    // A task that is given the checkout itself is confined, whatever the run's mode.
    let sees_checkout = tasks().any(|task| !task.spec.isolate);
    let mode = if sees_checkout { SandboxMode::ReadOnly } else { settings.slots.sandbox };
    sandbox_once(repo, program, settings, mode)?;
    let mut needed = Vec::new();
    let is_here = |task| agents::Machine::of(task, settings) == agents::Machine::This;
    for task in tasks().filter(|task| !task.landing.undoing && is_here(task)) {
        if task.agent.is_some() && task.thread.progress < Progress::Worked {
            needed.extend(task.agent.iter().chain(task.fallbacks(settings)));
        }
        needed.extend(task.reviewer(settings));
    }
    let mut seen = HashSet::new();
    needed.retain(|agent| seen.insert(*agent));
    needed.into_iter().try_for_each(|agent| agent_once(agent, program, settings))
}

/// Like [`sandbox`], unless this deepcode has passed that on this kernel and these disks.
pub(crate) fn sandbox_once(
    repo: &Repo,
    program: &Path,
    settings: &Settings,
    mode: SandboxMode,
) -> Result<()> {
    let Some(machine) = probe_sandbox(mode)? else { return Ok(()) };
    let slots = layout::slot_root(settings)?;
    let places = [Some(layout::nearest_existing(&slots)), Some(repo.common_dir()), repo.checkout()];
    let disks = places.map(|place| place?.metadata().ok().map(|found| found.dev()));
    let facts = (identity(program), Proof::kernel());
    once(("sandbox", machine.to_string(), disks), facts, || {
        sandbox(Some(repo), program, settings).map(|()| true)
    })
}

/// Tries the sandbox on the slots' folder and the repository.
pub(crate) fn sandbox(repo: Option<&Repo>, program: &Path, settings: &Settings) -> Result<()> {
    let slots = layout::slot_root(settings)?;
    let proof = Proof {
        supervisor: program,
        slots: layout::nearest_existing(&slots),
        repository: repo.map(|repo| (repo.common_dir(), repo.checkout())),
    };
    Ok(proof.run()?)
}

fn agent_once(agent: &AgentName, program: &Path, settings: &Settings) -> Result<()> {
    let backend = agents::backend(Some(agent), settings)?;
    let Some(cli) = backend.cli() else { return Ok(()) };
    let policies = Vec::from_iter(cli.policy_files.iter().map(|file| identity(file.as_ref())));
    once(("agent", &cli.program), (identity(&cli.program), cli.oldest, &policies), || {
        in_scratch(program, settings, async |env| {
            let version = cli.version(env).await;
            agents::validate_version(agent, &cli, version.as_deref())?;
            if policies.iter().any(Option::is_some)
                && let Some(Restriction::Forbids(cause)) = backend.restriction(env).await
            {
                return Err(AgentError::Restricted(cause).into());
            }
            Ok(version.is_some())
        })
    })
}

/// Gives `ask` the sandbox that a task would have, in an empty folder.
pub(super) fn in_scratch<T>(
    program: &Path,
    settings: &Settings,
    ask: impl AsyncFnOnce(&ExecEnv) -> Result<T>,
) -> Result<T> {
    let scratch =
        tempfile::tempdir().map_err(Error::io("create a folder in", std::env::temp_dir()))?;
    let env = ExecEnv {
        mode: settings.slots.sandbox,
        pass_env: settings.slots.pass_env.clone(),
        readable: settings.slots.readable.clone(),
        ..ExecEnv::new(program, scratch.path(), scratch.path(), scratch.path())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Error::io("start", program))?.block_on(ask(&env))
}

/// Differs once a file is replaced or edited. Package managers fix the time of modification, and
/// cannot fix that of the last change.
fn identity(file: &Path) -> Option<impl Hash + use<>> {
    let found = file.metadata().ok()?;
    Some((found.dev(), found.ino(), found.len(), found.ctime(), found.ctime_nsec()))
}

/// Runs `trial` unless it has passed for `subject` with the same `facts`. It says whether its pass is
/// worth remembering.
fn once(subject: impl Hash, facts: impl Hash, trial: impl FnOnce() -> Result<bool>) -> Result<()> {
    let Ok(folder) = layout::data_dir().map(|data| data.join("passed")) else {
        return trial().map(drop);
    };
    let (file, facts) = (folder.join(digest(subject)), digest(facts));
    if !fs::read(&file).is_ok_and(|passed| passed == facts.as_bytes()) && trial()? {
        // Without it, the trial is only run again.
        fs::create_dir_all(&folder).and_then(|()| fs::write(file, facts)).ok();
    }
    Ok(())
}

fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
