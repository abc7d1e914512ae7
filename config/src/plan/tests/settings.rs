//! Layers, from files and flags to settings or an error.

use std::path::{Path, PathBuf};
use std::time::Duration;

use deepcode_types::SandboxMode;

use crate::plan::{self, PlanContext, PlanRequest, PlanSource, Work};
use crate::settings::*;

/// The error is `file:line: cause; hint`, with the folder left out.
fn layered(user: &str, checkout: &str, plan: &str, flags: Layer) -> Result<Settings, String> {
    let folder = tempfile::tempdir().unwrap();
    let [user, _, plan] = [("config.toml", user), ("deepcode.toml", checkout), ("plan.toml", plan)]
        .map(|(name, text)| {
            std::fs::write(folder.path().join(name), text).unwrap();
            folder.path().join(name)
        });
    let request = PlanRequest {
        source: Some(PlanSource::File(plan)),
        inline: vec![Work::Prompt("a".into())],
        foreach: None,
        flags,
    };
    let around = PlanContext {
        checkout: Some(folder.path()),
        user_config: Some(&user),
        prefix: Path::new(""),
        tracked: &|_| Vec::new(),
    };
    plan::load(request, &around).map(|plan| plan.settings).map_err(|error| {
        format!("{error}; {}", error.hint().unwrap_or_default())
            .replace(&format!("{}/", folder.path().display()), "")
    })
}

fn files(user: &str, checkout: &str, plan: &str) -> Result<Settings, String> {
    layered(user, checkout, plan, Layer::default())
}

#[track_caller]
fn assert_refused(result: Result<Settings, String>, start: &str) {
    let error = result.expect_err(start);
    assert!(error.starts_with(start), "{error}");
}

#[test]
fn only_the_users_own_config_defines_agents() {
    let text = "[agents.x]\ncommand = ['x', '{{prompt}}']\nprotocol = 'acp'\nenv.N = 1\n\
                pass_env = 'X_KEY'\nwritable = '/x'\n";
    let settings = files(text, "", "").unwrap();
    let expected = CustomAgent {
        network: Vec::new(),
        command: vec!["x".into(), "{{prompt}}".into()],
        protocol: Some(Protocol::Acp),
        env: [("N".into(), "1".into())].into(),
        pass_env: vec!["X_KEY".into()],
        writable: vec!["/x".into()],
    };
    assert_eq!(settings.workers.agents, [("x".parse().unwrap(), expected)].into());
    let stored = serde_json::to_string(&settings).unwrap();
    assert_eq!(serde_json::from_str::<Settings>(&stored).unwrap(), as_stored(settings));
    assert_refused(files("", text, ""), "deepcode.toml:1: `agents` defines programs");
    assert_refused(files("", "", text), "plan.toml:1: `agents` defines programs");
}

#[test]
fn a_badly_defined_agent_is_refused() {
    for (text, cause) in [
        ("agents.x.command = 'x --yes'", "expected a list of arguments"),
        ("agents.x.protocol = 'acp'", "needs a `command`"),
        ("agents.x = { command = 'x', protocol = 'mcp' }", "expected `acp`"),
        ("agents.x = { comand = 'x' }", "did you mean `command`?"),
        ("agents.codex.command = 'x'", "built-in"),
        ("agents.x = { command = 'x', env.X_API_KEY = 'k' }", "pass_env = [\"X_API_KEY\"]"),
    ] {
        let error = files(text, "", "").unwrap_err();
        assert!(error.contains(cause), "expected {cause} in: {error}");
    }
}

#[test]
fn missing_files_and_missing_stored_fields_give_the_defaults() {
    let empty = tempfile::tempdir().unwrap();
    let settings =
        resolve(Layer::default(), Some(empty.path()), Some(&empty.path().join("config.toml")))
            .unwrap();
    assert_eq!(
        (settings.limits.jobs, settings.limits.max_agents, settings.limits.repairs),
        (5, 5, 2)
    );
    assert_eq!(
        (settings.limits.timeout, settings.slots.sandbox),
        (Duration::from_hours(1), SandboxMode::WorkspaceWrite)
    );
    assert_eq!(serde_json::from_str::<Settings>("{}").unwrap(), as_stored(settings));
}

/// A run has found what was unset by the time that it stores its settings.
fn as_stored(settings: Settings) -> Settings {
    Settings { unset: Default::default(), ..settings }
}

#[test]
fn the_sample_config() {
    let settings = files(include_str!("../../../../fixtures/plans/config.toml"), "", "").unwrap();
    assert_eq!(
        (settings.limits.jobs, settings.limits.max_agents, settings.limits.max_cost),
        (8, 8, Some(20.0))
    );
    assert_eq!(settings.limits.idle_timeout, Duration::from_mins(10));
    assert_eq!(
        settings.workers.prices["codex"],
        Price { input: 1.25, cached_input: Some(0.125), output: 10.0 }
    );
    let warm = |path| settings.slots.warm.matches(Path::new(path));
    assert!(
        warm("target")
            && warm("web/node_modules/")
            && warm("web/.next/cache")
            && warm(".cache/bazel")
    );
    assert!(!warm("vendor") && !warm("dist") && !warm("web/.next"));
    assert_eq!(
        serde_json::from_str::<Settings>(&serde_json::to_string(&settings).unwrap()).unwrap(),
        as_stored(settings)
    );
}

#[test]
fn higher_layers_win() {
    let user = "model = 'user'\nbase = 'user'\ninto = 'user'\nsetup = 'user'\ncheck = 'user'\nprotect = 'a'";
    let checkout = "model = 'checkout'\nbase = 'checkout'\ninto = 'checkout'\nprotect = ['b', 'c']";
    let plan = "model = 'plan'\nbase = 'plan'\ncheck = ''\nprotect = '!b'";
    let settings =
        layered(user, checkout, plan, Layer { model: Some("flag".into()), ..Layer::default() })
            .unwrap();
    let chosen = [
        &settings.workers.model,
        &settings.branches.base,
        &settings.branches.into,
        &settings.checks.setup,
        &settings.checks.check,
    ];
    assert_eq!(
        chosen.map(Option::as_deref),
        [Some("flag"), Some("plan"), Some("checkout"), Some("user"), None]
    );
    assert_eq!(
        ["a", "b", "c"].map(|path| settings.checks.protect.matches(Path::new(path))),
        [true, false, true]
    );
}

#[test]
fn a_checkout_cannot_widen_the_sandbox() {
    for wider in [
        "sandbox = 'danger-full-access'",
        "writable = '/x'",
        "pass_env = 'KEY'",
        "worktree_root = '/x'",
    ] {
        let key = wider.split(' ').next().unwrap();
        let error = files("", &format!("\n{wider}"), "").unwrap_err();
        assert!(error.starts_with(&format!("deepcode.toml:2: `{key}` would widen")), "{error}");
        assert!(error.ends_with("in a plan, or in config.toml"), "{error}");
        // What the user has granted, the checkout may repeat.
        assert_ne!(as_stored(files(wider, wider, "").unwrap()), Settings::default());
        assert_ne!(as_stored(files("", wider, wider).unwrap()), Settings::default());
    }
    assert_refused(
        files("sandbox = 'read-only'", "sandbox = 'workspace-write'", ""),
        "deepcode.toml:1: `sandbox`",
    );

    let narrower = "sandbox = 'read-only'\npass_env = 'A'\nallow_secrets = 'tests/keys'";
    let settings = files("pass_env = ['A', 'B']", narrower, "").unwrap();
    assert_eq!(
        (settings.slots.sandbox, settings.slots.pass_env),
        (SandboxMode::ReadOnly, vec!["A".to_owned()])
    );
    assert!(settings.checks.allow_secrets.matches(Path::new("tests/keys/id_rsa")));
}

#[test]
fn only_the_users_config_raises_max_agents() {
    let places = |user, checkout, plan| {
        files(user, checkout, plan).map(|it| (it.limits.jobs, it.limits.max_agents))
    };
    assert_eq!(places("max_agents = 8", "", "jobs = 7"), Ok((7, 8)));
    assert_eq!(places("max_agents = 8", "max_agents = 6", ""), Ok((6, 6)));
    assert_eq!(places("max_agents = 2", "max_agents = 4", ""), Ok((2, 2)));
    assert_eq!(places("", "", "max_agents = 2"), Ok((2, 2)));
    assert_refused(files("", "max_agents = 6", ""), "deepcode.toml:1: `max_agents` is 6");
    assert_refused(files("max_agents = 8", "", "max_agents = 9"), "plan.toml:1: `max_agents` is 9");
    assert_refused(
        layered("", "", "", Layer { max_agents: Some(6), ..Layer::default() }),
        "`max_agents` is 6",
    );
    assert_refused(files("", "", "\njobs = 6"), "plan.toml:2: `jobs` is 6");
    assert_refused(
        layered("", "", "jobs = 2", Layer { jobs: Some(6), ..Layer::default() }),
        "`jobs` is 6",
    );
}

#[test]
fn bad_values_are_refused_in_files() {
    for line in [
        "jobs = 0",
        "jobs = -1",
        "jobs = 2.5",
        "max_agents = 100000",
        "repairs = -1",
        "timeout = 0",
        "idle_timeout = -5",
        "max_cost = nan",
        "max_cost = inf",
        "max_tokens = 0",
        "sandbox = 'none'",
        "no_verify = 2",
        "into = ''",
        "agent = 'claude code'",
        "writable = 'relative'",
        "pass_env = 'A=b'",
        "prices = { a = { input = 1 } }",
        "prices = { a = { input = -1, output = 1 } }",
    ] {
        let key = line.split(' ').next().unwrap();
        assert_refused(files(line, "", ""), &format!("config.toml:1: `{key}`: "));
    }
    assert_refused(
        files("", "max-cost = 1", ""),
        "deepcode.toml:1: unknown key `max-cost`; did you mean `max_cost`?",
    );
    assert_refused(files("", "[[tasks]]", ""), "deepcode.toml:1: a config file cannot hold tasks");
    assert!(files("[prices.gpt-5.1]\ninput = 1", "", "").unwrap_err().contains("holds a dot"));
}

#[test]
fn bad_values_are_refused_in_flags() {
    let none = Layer::default;
    for (flags, start) in [
        (Layer { jobs: Some(0), ..none() }, "`--jobs`"),
        (Layer { timeout: Some(Duration::ZERO), ..none() }, "`--timeout`"),
        (Layer { max_cost: Some(f64::NAN), ..none() }, "`--max-cost`"),
        (Layer { max_tokens: Some(0), ..none() }, "`--max-tokens`"),
        (Layer { into: Some(String::new()), ..none() }, "`--into`"),
        (Layer { check: Some("pytest {{item}}".into()), ..none() }, "`--check`"),
    ] {
        assert_refused(layered("", "", "", flags), start);
    }
}

#[test]
fn folders_become_absolute() {
    let flags = Layer { writable: Some(vec![PathBuf::from("out")]), ..Layer::default() };
    let settings = layered("worktree_root = '~/slots/'", "", "", flags).unwrap();
    assert_eq!(settings.slots.writable, [std::env::current_dir().unwrap().join("out")]);
    assert_eq!(settings.slots.worktree_root, Some(std::env::home_dir().unwrap().join("slots")));
}

#[test]
fn the_manual_lists_every_setting() {
    let manual = include_str!("../../../../docs/settings.md");
    for key in KEYS {
        assert!(manual.contains(&format!("\n| `{key}` |")), "{key}");
    }
    for pattern in Settings::default().slots.warm.patterns() {
        assert!(manual.contains(&format!("`{pattern}`")), "{pattern}");
    }
}
