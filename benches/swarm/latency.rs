//! How quickly single commands answer, and what a waiting parent costs.

use std::process::Stdio;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::Goal::AtMost;
use crate::project::{DEEPCODE, Project};
use crate::{Figure, median, timed};

fn milliseconds(work: &str, times: Vec<Duration>, most: f64) -> Figure {
    let basis = format!(
        "median of {}; slowest {} ms",
        times.len(),
        times.iter().max().unwrap().as_millis()
    );
    Figure {
        work: work.into(),
        value: median(times) * 1000.0,
        unit: " ms",
        goal: AtMost(most),
        basis,
    }
}

pub fn status() -> Vec<Figure> {
    let project = Project::with_files(100);
    for _ in 0..999 {
        project.deepcode(&["swarm", "--command", "true"]);
    }
    let tasks: Vec<_> =
        (0..20).map(|number| json!({"command": format!("touch new{number}")})).collect();
    project.swarm(&json!(tasks), 20);
    let times =
        (0..21).map(|_| timed(|| assert!(project.deepcode(&["status"]).contains("20 landed"))));
    vec![milliseconds("`status`, with 1,000 runs stored", times.collect(), 20.0)]
}

/// What confining a task costs, with this machine's own toolchains and caches to show.
pub fn sandbox() -> Vec<Figure> {
    const TASKS: u32 = 50;
    let project = Project::with_files(100);
    let tasks: Vec<_> =
        (0..TASKS).map(|number| json!({"name": format!("t{number}"), "command": "true"})).collect();
    let run = |mode: &str| {
        timed(|| drop(project.swarm(&json!({"jobs": 1, "sandbox": mode, "tasks": tasks}), 0)))
            / TASKS
    };
    run("workspace-write");
    let (with, without): (Vec<_>, Vec<_>) =
        (0..7).map(|_| (run("workspace-write"), run("danger-full-access"))).unzip();
    let [with, without] = [with, without].map(|times| median(times) * 1000.0);
    let machine = deepcode_worker::probe_sandbox(Default::default()).unwrap().unwrap();
    vec![Figure {
        work: format!("What the sandbox adds to a task, at {machine}"),
        value: with - without,
        unit: " ms",
        goal: AtMost(10.0),
        basis: format!(
            "{with:.1} ms a task against {without:.1} ms; medians of 7 runs of {TASKS} tasks"
        ),
    }]
}

/// The processor time of a process and of the children that it has waited for, in seconds.
pub fn processor_time(id: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    fields.skip(11).take(4).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

pub fn background_cost() -> Vec<Figure> {
    const WINDOW: Duration = Duration::from_secs(30);
    let project = Project::with_files(5000);
    let measure = |work: &str, script: &str, most| {
        let tasks: Vec<_> =
            (0..5).map(|number| json!({"name": format!("t{number}"), "command": script})).collect();
        let mut swarm = project.start(&json!(tasks));
        thread::sleep(Duration::from_secs(10));
        let before = processor_time(swarm.id());
        thread::sleep(WINDOW);
        let used = processor_time(swarm.id()) - before;
        let status: Value = serde_json::from_str(&project.deepcode(&["status", "--json"])).unwrap();
        assert_eq!(
            status["tasks"][0]["overlaps"].as_array().unwrap().len(),
            4,
            "the trial merges did not run"
        );
        kill_process(Pid::from_child(&swarm), Signal::TERM).unwrap();
        swarm.wait().unwrap();
        let basis = format!("{used:.2} s in 30 s, git included");
        Figure {
            work: work.into(),
            value: used / WINDOW.as_secs_f64() * 100.0,
            unit: "% of a core",
            goal: AtMost(most),
            basis,
        }
    };
    let clash = format!("echo $DEEPCODE_TASK >>{}", Project::path(0));
    let busy = format!("{clash}; while sleep 0.5; do date >>$DEEPCODE_TASK; done");
    vec![
        measure(
            "A coordinator whose five agents are idle, 5,000 files",
            &format!("{clash}; sleep 300"),
            1.0,
        ),
        measure("The same while they write, with trial merges", &busy, 5.0),
    ]
}

pub fn spawn_and_wait() -> Vec<Figure> {
    let project = Project::with_files(1000);
    let (mut cold, mut joining, mut waking) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..11 {
        let spawn = |name: &str, command: &str| {
            timed(|| drop(project.deepcode(&["spawn", name, "--command", command])))
        };
        let (slow, quick) = (format!("slow{round}"), format!("quick{round}"));
        cold.push(spawn(&slow, "sleep 1"));
        thread::sleep(Duration::from_millis(300));
        joining.push(spawn(&quick, &format!("sleep 0.2; touch {quick}")));
        let mut wait = project.command(DEEPCODE, &project.repo);
        assert!(wait.args(["wait", &quick]).stdout(Stdio::null()).status().unwrap().success());
        let woke = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        let events = project.deepcode(&["events"]);
        let landed: Value =
            serde_json::from_str(events.lines().rfind(|line| line.contains("\"landed\"")).unwrap())
                .unwrap();
        waking.push(woke - Duration::from_millis(landed["at"].as_u64().unwrap()));
        project.deepcode(&["wait"]);
        thread::sleep(Duration::from_millis(200));
    }
    vec![
        milliseconds("`spawn`, starting a coordinator", cold, 100.0),
        milliseconds("`spawn`, joining one", joining, 100.0),
        milliseconds("`wait`, from the event to its exit", waking, 50.0),
    ]
}
