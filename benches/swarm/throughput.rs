//! How long whole swarms take.

use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::Goal::{AtLeast, AtMost};
use crate::project::Project;
use crate::{Figure, baseline, median, timed};

/// Commands that each add a line to a different one of `files`.
fn edits(count: usize, files: usize) -> Vec<String> {
    (0..count)
        .map(|number| format!("echo edit >>{}", Project::path(number * files / count)))
        .collect()
}

fn tasks(commands: &[String]) -> Vec<Value> {
    commands
        .iter()
        .enumerate()
        .map(|(number, command)| json!({"name": format!("t{number}"), "command": command}))
        .collect()
}

fn speedup(work: String, ours: Vec<Duration>, plain: Vec<Duration>, goal: f64) -> Figure {
    let (rounds, ours, plain) = (ours.len(), median(ours), median(plain));
    let basis = format!("{ours:.2} s against {plain:.1} s, median of {rounds}");
    Figure { work, value: plain / ours, unit: "× faster", goal: AtLeast(goal), basis }
}

/// Alternates the baseline, a first run and a run on the pool that it left.
fn against_baseline(files: usize, rounds: usize) -> [Vec<Duration>; 3] {
    let (project, commands) = (Project::with_files(files), edits(20, files));
    let plan = json!(tasks(&commands));
    let [mut plain, mut first, mut warm] = [(); 3].map(|()| Vec::new());
    // Nobody pays for the writes that the one before left in the page cache.
    let settled = |work: &dyn Fn()| {
        project.sh("sync; sleep 1");
        timed(work)
    };
    for _ in 0..rounds {
        plain.push(settled(&|| baseline::run(&project, &commands)));
        first.push(settled(&|| drop(project.swarm(&plan, 20))));
        warm.push(settled(&|| drop(project.swarm(&plan, 20))));
        project.deepcode(&["gc"]);
    }
    assert_eq!(project.sh("git status -s; git grep -h ^edit | wc -l"), (60 * rounds).to_string());
    [plain, first, warm]
}

pub fn large_repository() -> Vec<Figure> {
    let [plain, first, warm] = against_baseline(50_000, 2);
    vec![
        speedup("20 one-file tasks, 50,000 files, warm pool".into(), warm, plain.clone(), 15.0),
        speedup("The same, first run".into(), first, plain, 3.0),
    ]
}

pub fn small_repository() -> Vec<Figure> {
    let [plain, _, warm] = against_baseline(5000, 5);
    vec![speedup("20 one-file tasks, 5,000 files, warm pool".into(), warm, plain, 6.0)]
}

pub fn check_runs() -> Vec<Figure> {
    let count = |work: &str, bad: Option<usize>, most| {
        let mut commands = edits(20, 100);
        bad.into_iter().for_each(|number| commands[number] = "touch bad".into());
        let plan =
            json!({"check": "sleep 1; test ! -e bad", "repairs": 0, "tasks": tasks(&commands)});
        let landed = 20 - usize::from(bad.is_some());
        let report = Project::with_files(100).swarm(&plan, landed);
        let basis = format!("{landed} landed in {:.1} s", report["seconds"].as_f64().unwrap());
        Figure {
            work: work.into(),
            value: report["check_runs"].as_f64().unwrap(),
            unit: " check runs",
            goal: AtMost(most),
            basis,
        }
    };
    let with_bad = [0, 7, 19].map(|bad| {
        count(
            "The same with one bad task and `repairs = 0`, worst of three places",
            Some(bad),
            14.0,
        )
    });
    let worst = with_bad.into_iter().max_by(|a, b| a.value.total_cmp(&b.value)).unwrap();
    vec![count("20 instant tasks, a 1 s check", None, 5.0), worst]
}

pub fn sleeping_tasks() -> Vec<Figure> {
    let commands: Vec<_> = edits(25, 100).iter().map(|edit| format!("sleep 2; {edit}")).collect();
    let project = Project::with_files(100);
    let took = timed(|| drop(project.swarm(&json!(tasks(&commands)), 25))).as_secs_f64();
    let work = "25 tasks that sleep 2 s, no check".into();
    vec![Figure {
        work,
        value: took / 10.0,
        unit: "× the ideal",
        goal: AtMost(1.1),
        basis: format!("{took:.2} s, first run"),
    }]
}

pub fn many_tasks() -> Vec<Figure> {
    let measure = |count| {
        let project = Project::with_files(1000);
        let mut peak = 0.0;
        let took = timed(|| {
            let mut swarm = project.start(&json!(tasks(&edits(count, 1000))));
            while swarm.try_wait().unwrap().is_none() {
                let status =
                    fs::read_to_string(format!("/proc/{}/status", swarm.id())).unwrap_or_default();
                let high = status.lines().find_map(|line| {
                    line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok()
                });
                peak = high.unwrap_or(peak);
                thread::sleep(Duration::from_millis(10));
            }
            project.finish(swarm, count);
        });
        (took.as_secs_f64(), peak / 1000.0)
    };
    let ((hundred, _), (thousand, peak)) = (measure(100), measure(1000));
    let basis = format!("{thousand:.1} s against {hundred:.2} s");
    vec![
        Figure {
            work: "1,000 tasks against 100".into(),
            value: thousand / hundred,
            unit: "× the time",
            goal: AtMost(12.0),
            basis,
        },
        Figure {
            work: "The coordinator of those 1,000".into(),
            value: peak,
            unit: " MB",
            goal: AtMost(50.0),
            basis: "peak resident set".into(),
        },
    ]
}

/// Each task adds a test to this project's `deepcode-mailbox` and runs that crate's tests.
pub fn warm_builds() -> Vec<Figure> {
    const TEST: &str = "cargo test --offline -q -p deepcode-mailbox";
    let project = Project::empty();
    project.sh(&format!("git clone -q '{}' .; git checkout -qB bench", env!("CARGO_MANIFEST_DIR")));
    let commands = |round: &str| -> Vec<_> {
        let test =
            "#[test] fn parses() { assert!(\"a\".parse::<deepcode_mailbox::RunId>().is_ok()); }";
        (0..5)
            .map(|number| format!("echo '{test}' >mailbox/tests/{round}_{number}.rs; {TEST}"))
            .collect()
    };
    // Unlike the baseline, deepcode also tests the merged tree.
    let swarm =
        |round| drop(project.swarm(&json!({"check": TEST, "tasks": tasks(&commands(round))}), 5));
    let plain = timed(|| baseline::run(&project, &commands("plain")));
    project.sh("git rm -q mailbox/tests/plain_*; git commit -qm 'Start level'");
    swarm("first");
    let second = timed(|| swarm("second"));
    vec![speedup(
        "Five tasks with `cargo test` on a real crate, second run".into(),
        vec![second],
        vec![plain],
        5.0,
    )]
}
