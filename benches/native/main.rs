//! The built-in agent's own time for a step, and the memory of five at once.
//!
//! Run it with `cargo bench --bench native`, on Linux. The model is a loopback server that answers
//! at once, so all the time between its answer and the next request is the agent's.

#![allow(clippy::print_stdout, clippy::unwrap_used, reason = "a benchmark reports, or panics")]

#[path = "../../tests/common/http.rs"]
mod http;

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

const STEPS: usize = 500;
/// The steps at the end, where the conversation is longest, whose times are reported.
const LAST: usize = 50;

const STEP_GOAL: Duration = Duration::from_millis(5);
const MEGABYTES_GOAL: u64 = 100;

struct Model {
    /// For each agent, the time that it took over each step, and the size of its last request.
    agents: Mutex<HashMap<u8, (Vec<Duration>, usize)>>,
    /// Holds all agents before and after their last steps, while the parent is measured.
    pause: Barrier,
}

fn main() {
    println!("{STEPS} steps, each reading a file of 40 lines, every fifth writing one instead");
    let mut is_met = true;
    for (api, agents) in [("openai", 1), ("anthropic", 1), ("openai", 5)] {
        let model = Arc::new(Model { agents: Mutex::default(), pause: Barrier::new(agents + 1) });
        let (cpu, peak) = run(api, agents, &model);
        let seen = model.agents.lock().unwrap();
        assert!(seen.len() == agents && seen.values().all(|(times, _)| times.len() == STEPS));
        let mut times: Vec<_> =
            seen.values().flat_map(|(times, _)| &times[STEPS - LAST..]).collect();
        times.sort();
        println!(
            "{api}, {agents} at once: last {LAST} steps {:.2?} median, {:.2?} at the 90th \
             percentile; {:.2?} of CPU a step; last request {} KB; peak memory {} MB",
            times[times.len() / 2],
            times[times.len() * 9 / 10],
            cpu / (agents * LAST) as u32,
            seen.values().map(|(_, size)| size).max().unwrap() >> 10,
            peak >> 10,
        );
        // Agents that share the cores wait for each other, which is not their own time.
        let own = if agents == 1 { *times[times.len() / 2] } else { cpu / (agents * LAST) as u32 };
        is_met &= own < STEP_GOAL && peak >> 10 < MEGABYTES_GOAL;
    }
    assert!(is_met, "the goals are {STEP_GOAL:?} a step and {MEGABYTES_GOAL} MB");
}

/// Runs a swarm. Returns its parent's CPU time for the last steps, and its peak resident KB.
fn run(api: &'static str, agents: usize, model: &Arc<Model>) -> (Duration, u64) {
    let serving = Arc::clone(model);
    let server = http::Server::start(move |request| answer(&request.body, api, &serving));
    let url = server.url();
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let repo = home.path().join("repo");
    let command = |program: &str| {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home.path());
        command
            .env(format!("{}_BASE_URL", api.to_uppercase()), &url)
            .current_dir(&repo)
            .stdout(Stdio::null());
        command
    };
    fs::create_dir(&repo).unwrap();
    for step in 0..STEPS {
        fs::write(repo.join(step.to_string()), source(step)).unwrap();
    }
    fs::write(home.path().join(".gitconfig"), "[user]\nname = B\nemail = b@example.com\n").unwrap();
    assert!(
        command("sh")
            .args(["-c", "git init -qb main && git add . && git commit -qm first"])
            .status()
            .unwrap()
            .success()
    );

    let mut swarm = command(env!("CARGO_BIN_EXE_deepcode"));
    // The window is so large that nothing is compacted, which would make requests smaller.
    swarm.args([
        "swarm",
        "-a",
        "native",
        "-m",
        &format!("{api}/m"),
        "--context",
        "1m",
        "--max-steps",
        "999",
    ]);
    for agent in 0..agents {
        swarm.args(["-p", &format!("agent#{agent}")]);
    }
    let mut parent = swarm.stderr(Stdio::null()).spawn().unwrap();
    let [(before, _), (after, peak)] = [(); 2].map(|()| {
        model.pause.wait();
        let measured = measure(Path::new(&format!("/proc/{}", parent.id())));
        model.pause.wait();
        measured
    });
    assert!(parent.wait().unwrap().success());
    (after - before, peak)
}

fn source(step: usize) -> String {
    (0..40).map(|line| format!("    let v{line} = f(\"{step}\");\n")).collect()
}

fn measure(process: &Path) -> (Duration, u64) {
    let [stat, status] =
        ["stat", "status"].map(|file| fs::read_to_string(process.join(file)).unwrap());
    let ticks: u64 =
        stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    (Duration::from_millis(ticks * 10), peak.trim_end_matches("kB").trim().parse().unwrap())
}

/// Each agent keeps its connection open.
fn answer(body: &str, api: &str, model: &Model) -> http::Response {
    static ANSWERED: Mutex<[Option<Instant>; 10]> = Mutex::new([None; 10]);
    let arrived = Instant::now();
    let agent = body.split_once("agent#").unwrap().1.as_bytes()[0] - b'0';
    let step = {
        let mut agents = model.agents.lock().unwrap();
        let answered =
            ANSWERED.lock().unwrap()[agent as usize].filter(|_| agents.contains_key(&agent));
        let (times, size) = agents.entry(agent).or_default();
        times.extend(answered.map(|at| arrived - at));
        *size = body.len();
        times.len()
    };
    if step == STEPS - LAST || step == STEPS {
        model.pause.wait();
        model.pause.wait();
    }
    let events = http::frames(reply(api, agent, step));
    let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{events}", events.len());
    ANSWERED.lock().unwrap()[agent as usize] = Some(Instant::now());
    http::Response::KeepAlive(response)
}

fn reply(api: &str, agent: u8, step: usize) -> Vec<serde_json::Value> {
    let (name, arguments) = match step % 5 {
        4 => (
            "write_file",
            json!({ "file_path": format!("new/{agent}-{step}"), "content": source(step) }),
        ),
        _ => ("read_file", json!({ "file_path": step.to_string() })),
    };
    let (id, arguments, text) = (format!("call_{step}"), arguments.to_string(), "Next.");
    if api == "openai" {
        let call =
            json!({ "index": 0, "id": id, "function": { "name": name, "arguments": arguments } });
        let delta = json!({ "content": text, "tool_calls": (step < STEPS).then_some([call]) });
        let usage = json!({ "prompt_tokens": 1, "completion_tokens": 1 });
        let choice = json!({ "delta": delta, "finish_reason": "stop" });
        return vec![json!({ "choices": [choice], "usage": usage }), "[DONE]".into()];
    }
    let block = json!({ "type": "tool_use", "id": id, "name": name });
    let call = [
        json!({ "type": "content_block_start", "content_block": block }),
        json!({ "type": "content_block_delta", "delta": { "partial_json": arguments } }),
        json!({ "type": "content_block_stop" }),
    ];
    let said = json!({ "type": "content_block_delta", "delta": { "text": text } });
    let call = call.into_iter().filter(|_| step < STEPS);
    [said].into_iter().chain(call).chain([json!({ "type": "message_stop" })]).collect()
}
