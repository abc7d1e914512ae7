//! Hooks, skills, MCP servers, code mode, memory, `web_fetch`, presets, plugins and trust.

mod code;
#[cfg(target_os = "linux")]
mod guard_needs;
mod hooks;
mod login;
mod mcp;
mod memory;
mod personas;
mod presets;
mod skills;
mod trust;
mod web;

use std::fs;

use deepcode_harness::{Extensions, Home, Memory, Preset, PresetInputs};
use serde_json::{Value, json};

use crate::rig::{KEY, Rig};
use crate::server::{Answer, Server};
use crate::support::{Ran, World};
use crate::tasks::MODEL;

/// Has the next run talk to a new model, which gives these answers.
fn script(world: &mut World, answers: impl IntoIterator<Item = Answer>) -> Server {
    let server = Server::playing(answers);
    world.set("OPENAI_BASE_URL", server.url());
    world.set("OPENAI_API_KEY", KEY);
    server
}

/// Writes a file, by its path from the checkout.
fn put(world: &World, path: &str, content: impl ToString) {
    let path = world.repo.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content.to_string()).unwrap();
}

/// Runs one task of the built-in agent, named `a`, with these keys too.
fn work(world: &World, mut task: Value) -> Ran {
    (task["name"], task["prompt"]) = ("a".into(), "do the work".into());
    world.swarm(json!({ "agent": "native", "model": MODEL, "tasks": [task] }))
}

fn log(world: &World) -> String {
    world.run(&["logs", "a"]).exits(0).stdout
}

fn on(matcher: &str, commands: &[&str]) -> Value {
    let hooks: Vec<_> =
        commands.iter().map(|it| json!({ "type": "command", "command": it })).collect();
    json!({ "matcher": matcher, "hooks": hooks })
}

/// Composes the rig's agent from what is in its home folder, with these hooks in the settings.
fn compose(rig: &mut Rig, preset: &str, hooks: Value) {
    rig.write("../../home/.claude/settings.json", json!({ "hooks": hooks }).to_string());
    let (dir, servers, plugins) =
        (rig.path("../../home"), &Default::default(), &Default::default());
    let home =
        Home { dir, claude_dir: None, plugin_data: rig.path("../plugins"), servers, plugins };
    let mut setup = home.gather(None, Extensions::default()).unwrap();
    home.add_claude_servers(&mut setup, None);
    let (preset, memory) =
        (Preset::built_in(preset).unwrap(), Memory::new(rig.path("../memory")).link());
    let logins = deepcode_harness::Logins(rig.path("../../home/logins"));
    let inputs = PresetInputs {
        setup: setup.select(&preset),
        memory,
        logins,
        keeps_servers: false,
        only: None,
    };
    rig.agent.composition = deepcode_harness::Composition::of(&preset, inputs, None);
}

fn notices(rig: &Rig) -> String {
    use deepcode_worker::{Activity, TurnEvent};
    let texts = rig.events.iter().filter_map(|event| match event {
        TurnEvent::Activity(Activity::Notice { text }) => Some(format!("{text}\n")),
        _ => None,
    });
    texts.collect()
}

/// A stdio MCP server, which lists one tool a page.
const SERVER: &str = include_str!("server.py");
