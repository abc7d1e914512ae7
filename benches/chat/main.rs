//! How soon `deepcode chat` takes input, and in how much memory, beside real Claude Code and Codex.
//!
//! It runs on Linux, with no network but loopback. docs/chat.md has the command.

#![allow(clippy::print_stdout, clippy::unwrap_used, reason = "a benchmark reports, or panics")]
#![allow(dead_code, unused_imports, reason = "the tests use the rest of their modules")]

#[path = "../../tests/agents/model/mod.rs"]
mod model;
#[path = "../common/processes.rs"]
mod processes;
#[path = "../../tests/e2e/support/mod.rs"]
mod support;
#[path = "../../tests/agents/user.rs"]
mod user;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::termios::{LocalModes, tcgetattr};
use serde_json::json;

use self::support::{Terminal, World};
use self::user::{Agent, KEY, User, write};

const ROUNDS: usize = 7;
const READY_GOAL: Duration = Duration::from_millis(100);

fn main() {
    let (user, world) = (User::offline(), World::new());
    world.commit("for n in $(seq 1000); do echo $n >$n.txt; done");
    let repo = world.repo.to_str().unwrap();
    let profile = json!({
        "hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": [KEY]},
        "projects": {repo: {"hasTrustDialogAccepted": true}},
    });
    write(&user.home.join(".claude.json"), profile);
    user.configure_codex(
        &format!("projects.'{repo}'.trust_level = 'trusted'"),
        "env_key = 'SCRIPTED_API_KEY'",
    );
    let programs = [
        (
            "deepcode chat",
            env!("CARGO_BIN_EXE_deepcode").into(),
            &["chat", "-m", "anthropic/m"][..],
        ),
        ("Claude Code", Agent::Claude.program(), &[]),
        ("Codex", Agent::Codex.program(), &[]),
    ];
    println!("| Program | Ready for input | First start | Memory |\n|---|---|---|---|");
    let [ours, others @ ..] = programs.map(|(name, program, args)| {
        let rounds = (0..ROUNDS).map(|_| {
            let mut command = Command::new(&program);
            command.args(args).env_clear().envs(&user.env).env("TERM", "xterm-256color");
            measure(command.current_dir(&world.repo))
        });
        let (mut times, mut sizes): (Vec<_>, Vec<_>) = rounds.unzip();
        let first = times[0];
        times.sort();
        sizes.sort();
        let (time, size) = (times[ROUNDS / 2], sizes[ROUNDS / 2]);
        println!(
            "| {name} | {} ms | {} ms | {} MB |",
            time.as_millis(),
            first.as_millis(),
            size >> 10
        );
        (time, size)
    });
    assert!(ours.0 < READY_GOAL, "the goal is {READY_GOAL:?}");
    assert!(
        others.iter().all(|other| ours.1 * 4 < other.1),
        "the goal is a quarter of their memory"
    );
}

/// The time until it shows what is typed, and the resident KB of all its processes two seconds later.
fn measure(command: &mut Command) -> (Duration, u64) {
    let began = Instant::now();
    let terminal = Terminal::of(command);
    let mut typed: Option<Instant> = None;
    while !terminal.screen().contents().contains("zq") {
        assert!(began.elapsed() < Duration::from_secs(60), "{}", terminal.screen().contents());
        // Until then, the terminal itself would show it.
        let is_raw = !tcgetattr(&terminal.keyboard).unwrap().local_modes.contains(LocalModes::ECHO);
        if is_raw && typed.is_none_or(|at| at.elapsed() > Duration::from_millis(50)) {
            terminal.press("zq");
            typed = Some(Instant::now());
        }
        thread::sleep(Duration::from_millis(1));
    }
    let took = began.elapsed();
    thread::sleep(Duration::from_secs(2));
    let all = processes::with_descendants(terminal.child.id());
    let resident = |id: &u32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<u64>().ok()
    };
    let size = all.iter().filter_map(resident).sum();
    for id in all.into_iter().filter_map(|id| rustix::process::Pid::from_raw(id as i32)) {
        rustix::process::kill_process(id, rustix::process::Signal::KILL).ok();
    }
    (took, size)
}
