//! The commands that users call, on a small run and on a very large one.

use std::fs;

use serde_json::json;

use crate::Goal::AtMost;
use crate::project::{DEEPCODE, Project, succeed};
use crate::{Figure, median, timed};

const COMMANDS: [&str; 7] =
    ["status", "diff t3", "report -o ../report.html", "land t3", "land", "undo t2", "gc"];

/// The seconds that each takes, in turn, on a run whose tasks are all held for review.
fn times(tasks: usize) -> [f64; COMMANDS.len()] {
    let project = Project::with_files(1000);
    let tasks =
        (0..tasks).map(|n| json!({"name": format!("t{n}"), "command": format!("echo {n} >{n}")}));
    project.swarm(&json!({"check": "true", "review": true, "tasks": Vec::from_iter(tasks)}), 0);
    COMMANDS.map(|words| {
        let mut command = project.command(DEEPCODE, &project.repo);
        timed(|| drop(succeed(command.args(words.split(' '))))).as_secs_f64()
    })
}

/// None may grow faster than the run.
pub fn by_size() -> Vec<Figure> {
    let (small, large) = (times(5), times(1000));
    let figure = |at: usize| Figure {
        work: format!(
            "`{}`, 1,000 tasks against 5",
            COMMANDS[at]
                .replace("t3", "TASK")
                .replace("t2", "TASK")
                .replace(" -o ../report.html", "")
        ),
        value: large[at] / small[at],
        unit: "× the time",
        goal: AtMost(200.0),
        basis: format!("{:.2} s against {:.2} s", large[at], small[at]),
    };
    (0..COMMANDS.len()).map(figure).collect()
}

pub fn loose_refs() -> Vec<Figure> {
    let project = Project::with_files(1000);
    let plan = json!(vec![json!({"command": "echo x >>$DEEPCODE_TASK"}); 20]);
    let run = || median((0..5).map(|_| timed(|| drop(project.swarm(&plan, 20)))).collect());
    let (few, commit) = (run(), project.sh("git rev-parse HEAD") + "\n");
    for number in 0..20_000 {
        let kind = if number % 2 == 0 { "heads" } else { "tags" };
        fs::write(project.repo.join(format!(".git/refs/{kind}/r{number}")), &commit).unwrap();
    }
    let many = run();
    vec![Figure {
        work: "20 tasks with 20,000 loose refs, against none".into(),
        value: many / few,
        unit: "× the time",
        goal: AtMost(2.5),
        basis: format!("{many:.2} s against {few:.2} s, median of 5"),
    }]
}
