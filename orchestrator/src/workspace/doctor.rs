//! Checking everything that a run needs, without spending anything.

use std::path::{Path, PathBuf};

use deepcode_config::settings::{AgentName, Layer, Settings};
use deepcode_mailbox::Store;
use deepcode_merge::Repo;
use deepcode_types::ServerUrl;
use deepcode_worker::{Machine, Restriction, probe_sandbox};

use super::start::LEAST_SPACE;
use super::trials;
use crate::error::AgentError;
use crate::{Error, Result, agents, layout, remote};

/// One line of `deepcode doctor`.
pub struct Finding {
    /// Such as "git", or an agent's name.
    pub subject: String,
    /// What was found.
    pub health: Health,
}

/// How fit something is for work.
pub enum Health {
    /// It works, as described.
    Good(String),
    /// Runs work, but not every kind.
    Doubtful(Error),
    /// No run can work.
    Bad(Error),
}

/// Looks at git, the repository around `dir`, the settings, the sandbox, the disk and each agent.
/// `remote` replaces the server that the settings name.
pub fn doctor(dir: &Path, remote: Option<ServerUrl>, program: PathBuf) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut note = |subject: &str, outcome: Result<String>| {
        let health = outcome.map_or_else(Health::Bad, Health::Good);
        findings.push(Finding { subject: subject.into(), health });
    };
    let git = deepcode_merge::git_version();
    let repo = git.is_ok().then(|| Repo::discover(dir));
    note("git", git.map(|(major, minor)| format!("{major}.{minor}")).map_err(Error::from));
    let repo =
        repo.and_then(|found| found.map_err(|error| note("repository", Err(error.into()))).ok());
    if let Some(repo) = &repo {
        note("repository", describe(repo));
        note("identity", repo.identity().map_err(Error::from));
    }
    let checkout = repo.as_ref().and_then(Repo::checkout);
    let settings = layout::settings(Layer { remote, ..Layer::default() }, checkout);
    let settings = settings.map_err(|error| note("settings", Err(error))).unwrap_or_default();
    let level = |machine: Option<&Machine>| match machine {
        Some(machine @ Machine { to_unlock: Some(step), .. }) => format!("{machine}; {step}"),
        Some(machine) => machine.to_string(),
        None => "none".into(),
    };
    let sandbox = probe_sandbox(settings.slots.sandbox).map_err(Error::from).and_then(|machine| {
        machine.map(|_| trials::sandbox(repo.as_ref(), &program, &settings)).transpose()?;
        Ok(level(machine))
    });
    note("sandbox", sandbox);
    note("disk", room(&settings, repo.as_ref()));

    if let Some(url) = &settings.machines.remote {
        let health = remote::health(url, &settings).unwrap_or_else(Health::Bad);
        findings.push(Finding { subject: "server".into(), health });
    }
    for agent in agents::known(&settings) {
        let workers = &settings.workers;
        let is_needed = workers.agent.as_ref() == Some(&agent) || workers.fallback.contains(&agent);
        let is_needed = is_needed && agents::Machine::usual(&settings) == agents::Machine::This;
        let unfit = if is_needed { Health::Bad } else { Health::Doubtful };
        let health = examine(&agent, &settings, &program).unwrap_or_else(unfit);
        findings.push(Finding { subject: agent.to_string(), health });
    }
    findings
}

fn describe(repo: &Repo) -> Result<String> {
    repo.resolve("HEAD")?;
    Store::open_existing(&repo.state_dir())?;
    Ok(repo.checkout().unwrap_or(repo.common_dir()).display().to_string())
}

fn room(settings: &Settings, repo: Option<&Repo>) -> Result<String> {
    let root = layout::slot_root(settings)?;
    for path in [root.clone()].into_iter().chain(repo.map(Repo::state_dir)) {
        super::start::validate_disk(path, 16 * LEAST_SPACE)?;
    }
    let free = layout::free_space(&root).unwrap_or_default();
    Ok(format!("{:.1} GB free for slots in {}", free as f64 / 1e9, root.display()))
}

/// Asks an agent for its version, its login and a company's policy.
pub(crate) fn examine(agent: &AgentName, settings: &Settings, program: &Path) -> Result<Health> {
    let backend = agents::backend(Some(agent), settings)?;
    let (health, restriction) = trials::in_scratch(program, settings, async |env| {
        Ok(tokio::join!(backend.health(env), backend.restriction(env)))
    })?;
    if let Some(cli) = backend.cli() {
        agents::validate_version(agent, &cli, health.version.as_deref())?;
    }
    let version = health.version.unwrap_or_else(|| "unknown version".into());
    let restricted = |cause| Error::from(AgentError::Restricted(format!("{version}, but {cause}")));
    match (health.login, restriction) {
        (_, Some(Restriction::Forbids(cause))) => Err(restricted(cause)),
        (Err(cause), _) => Err(AgentError::NotLoggedIn { version, cause }.into()),
        (Ok(_), Some(Restriction::Limits(cause))) => Ok(Health::Doubtful(restricted(cause))),
        (Ok(login), None) => Ok(Health::Good(format!("{version}, {login}"))),
    }
}
