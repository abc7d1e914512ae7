//! The page in real Chromium: how soon it shows things, and what it costs while nothing happens.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::thread;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::Goal::AtMost;
use crate::browser::Browser;
use crate::latency::processor_time;
use crate::processes::with_descendants;
use crate::project::{DEEPCODE, Project};
use crate::{Figure, median, timed};

/// Resolves once the browser has drawn what it has.
const PAINTED: &str =
    "new Promise((done) => requestAnimationFrame(() => setTimeout(done, 0, true)))";

struct Server {
    process: Child,
    url: String,
}

impl Server {
    fn start(project: &Project) -> Self {
        let mut command = project.command(DEEPCODE, &project.repo);
        let mut process =
            command.args(["web", "--no-open", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self {
            process,
            url: serde_json::from_str::<Value>(&line).unwrap()["url"].as_str().unwrap().into(),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// The newest run's screen at `address`, from a server that has just started.
fn open(project: &Project, browser: &Browser, address: &str, selector: &str) -> (Server, Duration) {
    let status = project.deepcode(&["status", "--json"]);
    let (run, server) =
        (serde_json::from_str::<Value>(&status).unwrap()["run"].take(), Server::start(project));
    browser.go("about:blank");
    browser.until("location.href == 'about:blank'");
    let took = timed(|| {
        browser.go(&format!("{}&run={}&{address}", server.url, run.as_str().unwrap()));
        browser.until(&format!("document.querySelector({selector:?}) && {PAINTED}"));
    });
    (server, took)
}

fn first_screen(work: &str, project: &Project, address: &str, selector: &str) -> Figure {
    let browser = Browser::start();
    let times = (0..5).map(|_| open(project, &browser, address, selector).1).collect_vec();
    let basis = format!("median of 5; slowest {:.2} s", times.iter().max().unwrap().as_secs_f64());
    Figure {
        work: format!("First screen of {work}"),
        value: median(times),
        unit: " s",
        goal: AtMost(1.0),
        basis,
    }
}

pub fn first_screens() -> Vec<Figure> {
    let project = Project::with_files(1000);
    let tasks =
        (0..1000).map(|n| json!({"name": format!("t{n}"), "command": format!("echo {n} >{n}")}));
    project.swarm(&json!({"check": "true", "tasks": Vec::from_iter(tasks)}), 1000);
    let mut figures = vec![first_screen("a run of 1,000 tasks", &project, "", "#tasks-19 a")];

    // This project's own Rust, of which every line changes.
    let source =
        format!("cat {}/*/src/*.rs | grep . | head -n 10000 >one.rs", env!("CARGO_MANIFEST_DIR"));
    project.sh(&format!(
        "{source}; split -l 50 --additional-suffix=.rs one.rs part; git add .; git commit -qm rust"
    ));
    for (files, work) in [("one.rs", "one file"), ("part*.rs", "200 files")] {
        let task = json!({"name": "a", "command": format!("sed -i 's,$, // edited,' {files}")});
        let report = project.swarm(&json!({"review": true, "tasks": [task]}), 0);
        assert_eq!(report["tasks"][0]["lines_added"], 10_000);
        figures.push(first_screen(
            &format!("a diff of 20,000 lines in {work}"),
            &project,
            "task=a&view=review",
            ".line",
        ));
    }

    // Only the start and the end of a long attempt are kept, so this takes six.
    let command = "seq -f 'line %g of what a long test run prints' 45000; false";
    project.swarm(&json!([{"name": "a", "command": command}]), 0);
    for _ in 0..5 {
        project.sh(&format!("! '{DEEPCODE}' retry a"));
    }
    assert!(project.deepcode(&["logs", "a"]).len() > 10_000_000);
    figures.push(first_screen("a transcript of 10 MB", &project, "task=a", ".stream"));
    figures
}

/// Notes in `window.seen` when each text that `selector` finds was first drawn.
fn note_times(browser: &Browser, selector: &str) {
    browser.eval(&format!(
        "window.seen = {{}};
        document.getElementById('screen').addEventListener('changed', async () => {{
            const texts = [...document.querySelectorAll({selector:?})].flatMap((it) => it.textContent.trim().split('\\n'));
            await {PAINTED};
            texts.forEach((text) => (seen[text] ??= Date.now()));
        }})"
    ));
}

fn delay(work: &str, delays: Vec<i64>) -> Figure {
    let times = delays.iter().map(|&it| Duration::from_millis(it.unsigned_abs())).collect_vec();
    let basis =
        format!("slowest of {}; median {:.0} ms", times.len(), median(times.clone()) * 1000.0);
    let value = times.iter().max().unwrap().as_secs_f64() * 1000.0;
    Figure { work: work.into(), value, unit: " ms", goal: AtMost(200.0), basis }
}

pub fn events() -> Vec<Figure> {
    let (project, browser) = (Project::with_files(1000), Browser::start());
    let command = "sleep 4; for n in $(seq 21); do date +%s%3N; sleep 0.37; done";
    let swarm = project.start(&json!([{"name": "a", "command": command}]));
    thread::sleep(Duration::from_secs(1));
    let server = open(&project, &browser, "task=a", ".tool");
    note_times(&browser, ".stream");
    project.finish(swarm, 0);
    let seen = browser.until(
        "Object.keys(seen).length == 21 && Object.entries(seen).map(([at, drawn]) => drawn - at)",
    );
    let output = delay("From a task's output to the screen", serde_json::from_value(seen).unwrap());
    drop(server);

    let task = |n| json!({"name": format!("t{n}"), "command": format!("sleep {}; touch {n}", if n == 0 { 4.0 } else { 0.37 })});
    let swarm = project.start(&json!({"jobs": 1, "tasks": Vec::from_iter((0..21).map(task))}));
    thread::sleep(Duration::from_secs(1));
    let _server = open(&project, &browser, "", ".task-row");
    note_times(&browser, ".task-row:has(.badge.busy) b");
    project.finish(swarm, 21);
    let (seen, log) = (browser.eval("seen"), project.deepcode(&["events"]));
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let starts = events.filter(|event| event["event"] == "started").skip(1);
    let delays = starts.map(|it| {
        seen[it["task"].as_str().unwrap()].as_i64().unwrap() - it["at"].as_i64().unwrap()
    });
    vec![output, delay("From a task's start to the run's screen", delays.collect())]
}

pub fn idle() -> Vec<Figure> {
    const WINDOW: Duration = Duration::from_secs(60);
    let (project, browser) = (Project::with_files(5000), Browser::start());
    let mut swarm = project.start(&json!(Vec::from_iter(
        (0..5).map(|n| json!({"name": format!("t{n}"), "command": "touch a; sleep 900"}))
    )));
    thread::sleep(Duration::from_secs(10));
    let measure = |(work, address, selector): (&str, &str, &str)| {
        let (server, _) = open(&project, &browser, address, selector);
        thread::sleep(Duration::from_secs(15));
        let times = || {
            [server.process.id(), browser.id()]
                .map(|id| with_descendants(id).into_iter().map(processor_time).sum::<f64>())
        };
        let before = times();
        thread::sleep(WINDOW);
        let [ours, chromium] = [0, 1].map(|at| times()[at] - before[at]);
        Figure {
            work: format!("An idle page of {work}, with five tasks asleep"),
            value: (ours + chromium) / WINDOW.as_secs_f64() * 100.0,
            unit: "% of a core",
            goal: AtMost(1.0),
            basis: format!(
                "in 60 s, {ours:.2} s for the server and {chromium:.2} s for all of Chromium"
            ),
        }
    };
    let figures = [("a run", "", ".task-row"), ("a task", "task=t0", ".file")].map(measure);
    project.deepcode(&["stop"]);
    swarm.wait().unwrap();
    figures.into()
}
