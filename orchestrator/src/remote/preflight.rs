//! Making sure that workers can do a run's work, before anything starts.

use std::collections::HashSet;
use std::path::Path;

use deepcode_config::plan::TaskName;
use deepcode_config::settings::{AgentName, Settings};
use deepcode_merge::Repo;
use deepcode_remote::{Kind, Needs, Presence, Server};
use deepcode_run::{Progress, RunState, TrustState};
use deepcode_secrets::matches;
use deepcode_types::{RunsOn, ServerUrl};
use itertools::Itertools;

use super::native::{self, Role};
use super::protocol::VERSION;
use super::{RemoteError, connect};
use crate::{Health, Result, agents};

/// Checks the server and its workers against what is on its way in `state`.
pub(crate) fn validate(repo: &Repo, state: &RunState) -> Result<()> {
    let settings = &state.settings;
    let Some(url) = &settings.machines.remote else { return refuse_labels(state) };
    let (mut wanted, mut seen) = (Vec::new(), HashSet::new());
    for task in state.tasks().iter().filter(|it| it.is_on_its_way() && !it.landing.undoing) {
        let (place, progress) = (task.runs_on(settings), task.thread.progress);
        let agent = task.agent.as_ref().filter(|_| progress < Progress::Worked);
        let (model, preset) = (task.model(settings), task.spec.preset.as_deref());
        let own = agent.map(|agent| Role { agent, model, preset });
        let reviewer = task.reviewer(settings).map(|it| Role::reviewer(it, settings));
        let agents = Vec::from_iter(own.into_iter().chain(reviewer));
        let is_wanted = place != RunsOn::Local && progress < Progress::Offered;
        if is_wanted && seen.insert((place.clone(), agents.clone())) {
            let checkout = (state.spec.checkout.as_deref(), &state.spec.standing);
            refuse_trusted_hooks(task.name(), &agents, checkout)?;
            let needs = needs(Kind::Attempt, &place, &agents, settings);
            wanted.push((format!("`{}`", task.name()), needs));
        }
    }
    let place = settings.machines.of_check();
    if settings.checks.check.is_some() && place != RunsOn::Local {
        wanted.push(("the check".into(), needs(Kind::Check, &place, &[], settings)));
    }
    if wanted.is_empty() {
        return Ok(());
    } else if let Some(cause) = repo.not_portable(state.spec.base)? {
        return Err(RemoteError::NotPortable(cause).into());
    }

    let unserved = |workers: &[Presence]| {
        wanted.iter().find_map(|(what, needs)| require_worker(url, what, needs, workers).err())
    };
    let workers = tried(url, settings)?.workers(&|workers| unserved(workers).is_none())?;
    unserved(&workers).map_or(Ok(()), |error| Err(error.into()))
}

/// A server that has been found to allow the agents of `settings`, and a check beside them.
fn tried(url: &ServerUrl, settings: &Settings) -> Result<Server> {
    let server = connect(url)?;
    server.try_out(settings.limits.max_agents + 1)?;
    Ok(server)
}

/// A label that is passed over in silence could let work pass on the wrong kind of machine.
fn refuse_labels(state: &RunState) -> Result<()> {
    let machines = &state.settings.machines;
    let tasks = state.tasks().iter().filter(|task| task.is_on_its_way());
    let own = tasks.filter_map(|it| Some((format!("`{}`", it.name()), it.spec.runs_on.as_ref()?)));
    let check = machines.check_runs_on.iter().map(|place| ("the check".into(), place));
    for (what, place) in own.chain(check).chain([("the work".into(), &machines.runs_on)]) {
        if let (RunsOn::Label(label), false) = (place, machines.runs_on == RunsOn::Local) {
            return Err(RemoteError::LabelWithoutServer { what, label: label.clone() }.into());
        }
    }
    Ok(())
}

/// Trusted hooks may be guards, which no task may go without.
pub(super) fn refuse_trusted_hooks(
    task: &TaskName,
    agents: &[Role],
    (checkout, standing): (Option<&Path>, &TrustState),
) -> Result<()> {
    for Role { agent, .. } in agents {
        if agents::has_trusted_hooks(checkout, standing, agent)? {
            return Err(RemoteError::TrustedHooks(task.clone()).into());
        }
    }
    Ok(())
}

pub(super) fn needs(kind: Kind, place: &RunsOn, agents: &[Role], settings: &Settings) -> Needs {
    Needs {
        kind,
        version: VERSION.into(),
        label: if let RunsOn::Label(label) = place { Some(label.clone()) } else { None },
        agents: agents.iter().map(|it| it.agent.to_string()).sorted_unstable().dedup().collect(),
        for_native: native::needed(agents, settings),
        variables: passed_variables(settings),
        avoids: Vec::new(),
    }
}

/// The secret variables that tasks get on this machine. Tests might skip without one.
pub(super) fn passed_variables(settings: &Settings) -> Vec<String> {
    let (slots, set) = (&settings.slots, std::env::vars_os().filter(|(_, it)| !it.is_empty()));
    let names = set.filter_map(|(name, _)| name.into_string().ok());
    names.filter(|it| matches(&slots.pass_env, it)).sorted_unstable().collect()
}

pub(super) fn require_worker(
    url: &ServerUrl,
    what: &str,
    needs: &Needs,
    workers: &[Presence],
) -> Result<(), RemoteError> {
    let lack = |it: &Presence| Some(format!("{} {}", it.profile.name, it.profile.lacks(needs)?));
    match workers.iter().map(lack).collect::<Option<Vec<_>>>() {
        None => Ok(()),
        Some(lacks) if lacks.is_empty() => Err(RemoteError::NoWorkers(url.clone())),
        Some(lacks) => {
            Err(RemoteError::NoFitWorker { what: what.into(), lacks: deepcode_text::list(lacks) })
        }
    }
}

/// The default agent, for a machine that has no agent CLI and leaves its tasks to workers.
pub(crate) fn usual_agent(settings: &Settings) -> Option<AgentName> {
    let (place, url) = (settings.machines.place(None), settings.machines.remote.as_ref()?);
    let fit = needs(Kind::Attempt, &place, &[], settings);
    let first = |workers: &[Presence]| {
        let fit = workers.iter().map(|it| &it.profile).filter(|it| it.lacks(&fit).is_none());
        let all: Vec<_> = fit.flat_map(|it| &it.agents).collect();
        (!all.is_empty(), agents::first_of_usual(|name| all.iter().any(|it| *it == name)))
    };
    let server = (place != RunsOn::Local).then(|| connect(url).ok())??;
    first(&server.workers(&|workers| first(workers).0).ok()?).1
}

/// Tries the server at `url`, as `doctor` does.
pub(crate) fn health(url: &ServerUrl, settings: &Settings) -> Result<Health> {
    let server = tried(url, settings)?;
    let (version, workers) = (server.version(), server.workers(&|_| false)?);
    let any = needs(Kind::Attempt, &RunsOn::Any, &[], &Settings::default());
    Ok(match require_worker(url, "anything", &any, &workers) {
        Ok(()) => {
            let names = deepcode_text::list(workers.iter().map(|it| &it.profile.name));
            Health::Good(format!("{url}, NATS {version}, with {names}"))
        }
        Err(error) => Health::Doubtful(error.into()),
    })
}
