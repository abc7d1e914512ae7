//! Which of a run's settings travel, and how a worker's own config bounds them.

use deepcode_config::settings::{Machines, NativeSettings, Settings, Slots};
use deepcode_types::NetworkMode;

use super::preflight::passed_variables;

/// `settings` without what describes the user's machine, and so may hold a secret.
pub(super) fn for_worker(settings: &Settings) -> Settings {
    let mut sent = with_machine_of(settings.clone(), &Settings::default());
    sent.machines = Machines::default();
    sent
}

/// The settings of a `job`, within what the worker's `own` allow. The built-in agent's permissions
/// stay the job's, as each of its calls is judged by the worker's too.
pub(super) fn bounded(job: &Settings, own: &Settings) -> Settings {
    let mut settings = with_machine_of(job.clone(), own);
    let Settings { slots, native, limits, checks, machines, .. } = &mut settings;
    slots.sandbox = slots.sandbox.min(own.slots.sandbox);
    slots.pass_env = passed_variables(own);
    slots.pass_env.retain(|name| deepcode_secrets::matches(&job.slots.pass_env, name));
    slots.withhold_env.extend(own.slots.withhold_env.iter().cloned());
    // A job that lists no host asks for the usual ones, which only the worker can name.
    if slots.network != NetworkMode::Off && own.slots.network != NetworkMode::Open {
        slots.network = own.slots.network.clone();
    }
    native.native_model = native.native_model.take().or(own.native.native_model.clone());
    (limits.max_agents, checks.check_jobs) = (own.limits.max_agents, own.checks.check_jobs);
    *machines = own.machines.clone();
    settings
}

/// `settings`, with every program, endpoint and path as `machine` has it.
fn with_machine_of(mut settings: Settings, machine: &Settings) -> Settings {
    // Every field is named, so that a new one has to be put on one side or the other.
    let Slots {
        readable,
        writable,
        pass_env: _,
        worktree_root,
        warm: _,
        sandbox: _,
        network: _,
        withhold_env: _,
    } = machine.slots.clone();
    let NativeSettings {
        providers,
        presets,
        plugins,
        mcp_servers,
        native_model: _,
        permission_mode: _,
        rules: _,
        context: _,
        max_steps: _,
        preset: _,
    } = machine.native.clone();
    settings.slots = Slots { readable, writable, worktree_root, ..settings.slots };
    settings.native =
        NativeSettings { providers, presets, plugins, mcp_servers, ..settings.native };
    settings.workers.agents = machine.workers.agents.clone();
    settings.job = Default::default();
    settings
}
