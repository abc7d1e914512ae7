//! Stacking the layers, and what each of them may set.

use std::path::Path;

use deepcode_types::Mode;

use super::flags::validate_flags;
use super::table::DEFAULT_MAX_AGENTS;
use super::{KEYS, Layer, Settings, Unset, allowed, first_given, read, servers};
use crate::document::{Entry, Fault, InputError, Source, Syntax};

/// How far a layer's author is trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    /// The user's own config.
    Owner,
    /// Flags, and a plan that the user named.
    Chosen,
    /// Written by others, and read without the user asking for it.
    Untrusted,
}

/// The settings in one file, with the offset of each key.
#[derive(Default)]
pub(crate) struct Written {
    layer: Layer,
    keys: Vec<Entry>,
}

impl Written {
    /// Returns whether the entry belongs with the settings.
    pub(crate) fn read(&mut self, entry: &Entry) -> Result<bool, Fault> {
        // Editors add `$schema`, and YAML anchors are customarily kept under `x-` keys.
        if &*entry.key == "$schema" || entry.key.starts_with("x-") {
            return Ok(true);
        }
        self.keys.push(entry.clone());
        self.layer.read(entry)
    }
}

struct Level<'a> {
    trust: Trust,
    /// `None` for flags.
    source: Option<&'a Source>,
    written: Written,
}

impl Level<'_> {
    fn blame(&self, key: &str, fault: Fault) -> InputError {
        let Some(source) = self.source else { return fault.into() };
        let entry = self.written.keys.iter().find(|entry| &*entry.key == key);
        source.blame(fault.at(entry.map(|entry| entry.at)))
    }
}

/// The settings of a run that has no plan file. `checkout` holds `deepcode.toml`; neither file has to exist.
pub fn resolve(
    flags: Layer,
    checkout: Option<&Path>,
    user_config: Option<&Path>,
) -> Result<Settings, InputError> {
    resolve_with_plan(flags, None, checkout, user_config)
}

pub(crate) fn resolve_with_plan(
    mut flags: Layer,
    plan: Option<(&Source, Written)>,
    checkout: Option<&Path>,
    user_config: Option<&Path>,
) -> Result<Settings, InputError> {
    validate_flags(&mut flags)?;
    let open = |path: Option<&Path>| path.map_or(Ok(None), Source::open_if_present);
    let configs = [
        (Trust::Owner, open(user_config)?),
        (Trust::Untrusted, open(checkout.map(|root| root.join("deepcode.toml")).as_deref())?),
    ];
    let mut levels = Vec::new();
    for (trust, source) in &configs {
        let Some(source) = source else { continue };
        let written = read_config(&source.text, *trust).map_err(|fault| source.blame(fault))?;
        levels.push(Level { trust: *trust, source: Some(source), written });
    }
    if let Some((source, written)) = plan {
        levels.push(Level { trust: Trust::Chosen, source: Some(source), written });
    }
    let written = Written { layer: flags, keys: Vec::new() };
    levels.push(Level { trust: Trust::Chosen, source: None, written });
    let own_config = user_config
        .map_or("your own deepcode/config.toml".into(), |path| path.display().to_string());
    stack(&levels, &own_config)
}

fn read_config(text: &str, trust: Trust) -> Result<Written, Fault> {
    let mut written = Written::default();
    for entry in Syntax::Toml.parse(text, 0)?.entries("settings")? {
        if &*entry.key == "tasks" {
            let fault = Fault::new("a config file cannot hold tasks").at(entry.at);
            return Err(fault.hint("move them to a plan file, and run `deepcode swarm plan.toml`"));
        }
        if &*entry.key == allowed::KEY && trust == Trust::Owner {
            entry.read(allowed::repositories)?;
        } else if &*entry.key == servers::KEY && trust == Trust::Owner {
            entry.read(servers::logins)?;
        } else if !written.read(entry)? {
            return Err(read::unknown_key(&entry.key, KEYS).at(entry.at));
        }
    }
    Ok(written)
}

/// Lays `levels` over the defaults, lowest first.
fn stack(levels: &[Level], own_config: &str) -> Result<Settings, InputError> {
    let mut granted = Settings::default();
    for level in levels.iter().filter(|level| level.trust != Trust::Untrusted) {
        granted.lay(&level.written.layer);
    }
    let mut settings = Settings::default();
    let mut most_agents = DEFAULT_MAX_AGENTS;
    for level in levels {
        let layer = &level.written.layer;
        if level.trust == Trust::Untrusted
            && let Some(key) = widened(layer, [&settings, &granted])
        {
            let fault =
                Fault::new(format!("`{key}` would widen the sandbox, which this file cannot do"));
            let hint =
                format!("set it with --{}, in a plan, or in {own_config}", key.replace('_', "-"));
            return Err(level.blame(key, fault.hint(hint)));
        }
        if level.trust == Trust::Untrusted && layer.notify.is_some() {
            let fault = Fault::new("`notify` runs outside the sandbox, so this file cannot set it");
            let hint = format!("set it with --notify, in a plan, or in {own_config}");
            return Err(level.blame("notify", fault.hint(hint)));
        }
        if let Some(key) = sends_away(layer).filter(|_| level.trust == Trust::Untrusted) {
            let fault = format!("`{key}` sends your files elsewhere, so this file cannot set it");
            let hint = format!("set it with --{}, or in {own_config}", key.replace('_', "-"));
            return Err(level.blame(key, Fault::new(fault).hint(hint)));
        }
        if let Some(key) = asked_for(layer).filter(|_| level.trust != Trust::Chosen) {
            let fault = Fault::new(format!("`{key}` is asked for one run or job at a time"));
            let hint = format!("set it with --{}, or in a plan", key.replace('_', "-"));
            return Err(level.blame(key, fault.hint(hint)));
        }
        let allowed = match level.trust {
            Trust::Owner => Ok(()),
            Trust::Chosen => refuse_owners_keys(layer),
            Trust::Untrusted => {
                refuse_owners_keys(layer).and_then(|()| validate_untrusted(layer, &granted))
            }
        };
        if let Err((key, fault)) = allowed {
            return Err(level.blame(key, fault.hint(format!("move it to {own_config}"))));
        }
        match layer.max_agents {
            Some(agents) if level.trust == Trust::Owner => most_agents = most_agents.max(agents),
            Some(agents) if agents > most_agents => {
                let fault = format!(
                    "`max_agents` is {agents}, but only your own config can raise it above {most_agents}"
                );
                let fault = Fault::new(fault).hint(format!("set it in {own_config}"));
                return Err(level.blame("max_agents", fault));
            }
            _ => {}
        }
        let agents_beneath = settings.limits.max_agents;
        settings.lay(layer);
        if level.trust == Trust::Untrusted {
            settings.limits.max_agents = settings.limits.max_agents.min(agents_beneath);
        }
    }
    for level in levels {
        let layer = &level.written.layer;
        for (key, names) in [
            ("agent", layer.agent.as_slice()),
            ("reviewer", layer.reviewer.as_slice()),
            ("fallback", layer.fallback.as_deref().unwrap_or_default()),
        ] {
            settings.validate_agents(names).map_err(|fault| level.blame(key, fault))?;
        }
    }
    let layers = || levels.iter().map(|level| &level.written.layer);
    settings.unset = Unset {
        check: layers().all(|layer| layer.check.is_none()),
        setup: layers().all(|layer| layer.setup.is_none()),
    };
    let (jobs, agents) = (settings.limits.jobs, settings.limits.max_agents);
    match levels.iter().rfind(|level| level.written.layer.jobs.is_some()) {
        None => settings.limits.jobs = agents,
        Some(level) if jobs > agents => {
            let fault = Fault::new(format!(
                "`jobs` is {jobs}, but `max_agents` allows {agents} on a repository"
            ));
            let hint =
                format!("use `--jobs {agents}` or fewer, or raise `max_agents` in {own_config}");
            return Err(level.blame("jobs", fault.hint(hint)));
        }
        Some(_) => {}
    }
    Ok(settings)
}

/// The first key by which `layer` gives another machine more of the user's files.
fn sends_away(layer: &Layer) -> Option<&'static str> {
    first_given([
        ("remote", layer.remote.is_some()),
        ("send_included", layer.send_included == Some(true)),
    ])
}

/// The first key by which `layer` publishes work, or shapes a scheduled job.
fn asked_for(layer: &Layer) -> Option<&'static str> {
    first_given([
        ("push", layer.push == Some(true)),
        ("pr", layer.pr == Some(true)),
        ("pr_per_task", layer.pr_per_task == Some(true)),
        ("uncommitted", layer.uncommitted == Some(true)),
        ("tick", layer.tick == Some(true)),
        ("fetch", layer.fetch == Some(true)),
        ("time_limit", layer.time_limit.is_some()),
        ("tasks_from", layer.tasks_from.is_some()),
    ])
}

/// The first key by which `layer` allows more than either of `allowed` does.
fn widened(layer: &Layer, allowed: [&Settings; 2]) -> Option<&'static str> {
    let beyond = |within: &dyn Fn(&Settings) -> bool| !allowed.into_iter().any(within);
    let mut folders = layer.writable.iter().flatten();
    let mut variables = layer.pass_env.iter().flatten();
    let root = &layer.worktree_root;
    first_given([
        ("sandbox", layer.sandbox.is_some_and(|mode| beyond(&|it| mode <= it.slots.sandbox))),
        ("writable", folders.any(|folder| beyond(&|it| it.slots.writable.contains(folder)))),
        (
            "readable",
            layer
                .readable
                .iter()
                .flatten()
                .any(|path| beyond(&|it| it.slots.readable.contains(path))),
        ),
        (
            "network",
            layer
                .network
                .as_ref()
                .is_some_and(|mode| beyond(&|it| mode.is_within(&it.slots.network))),
        ),
        ("pass_env", variables.any(|name| beyond(&|it| it.slots.pass_env.contains(name)))),
        ("worktree_root", root.is_some() && beyond(&|it| it.slots.worktree_root == *root)),
    ])
}

/// Refuses the first key in `layer` that could start a program, reach an endpoint or shed a hook.
fn refuse_owners_keys(layer: &Layer) -> Result<(), (&'static str, Fault)> {
    let given = first_given([
        ("agents", layer.agents.is_some()),
        ("presets", layer.presets.is_some()),
        ("plugins", layer.plugins.is_some()),
        ("mcp_servers", layer.mcp_servers.is_some()),
        ("providers", layer.providers.is_some()),
    ]);
    let Some(key) = given else { return Ok(()) };
    let cause = match key {
        "agents" => "`agents` defines programs to run, which only your own config can do",
        "providers" => "`providers` names endpoints, which only your own config can do",
        _ => &format!("only your own config can define `{key}`"),
    };
    Err((key, Fault::new(cause)))
}

/// What a checkout's file may not say, because it would allow the agent more than `granted` does.
fn validate_untrusted(layer: &Layer, granted: &Settings) -> Result<(), (&'static str, Fault)> {
    // The last rule wins, so even an `ask` could undo the user's own `deny`.
    if layer.rules.iter().flatten().any(|rule| !rule.denies()) {
        Err(("rules", Fault::new("this file can only add `deny` rules")))
    } else if layer.permission_mode > Some(granted.native.permission_mode.unwrap_or(Mode::Default))
    {
        Err(("permission_mode", Fault::new("this file can only narrow `permission_mode`")))
    } else {
        Ok(())
    }
}
