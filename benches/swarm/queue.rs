//! Time to land, against the ideal of the agents' time plus one check, and against a serial queue.

use std::time::Duration;

use serde_json::{Value, json};

use crate::Goal::{AtLeast, AtMost};
use crate::project::Project;
use crate::{Figure, timed};

const CHECK: &str = "sleep 6; ! ls bad-* 2>/dev/null";

fn project() -> Project {
    let project = Project::with_files(100);
    project.sh("printf '# Changes\\n\\n- First\\n' >CHANGELOG.md; echo 'first()' >list.c; git add .; git commit -qm lists");
    project
}

fn task(number: usize, command: String) -> Value {
    json!({"name": format!("t{number}"), "command": command})
}

/// The seconds that a first run takes, and its report.
fn run(plan: &Value, landed: usize) -> (f64, Value) {
    let (project, mut report) = (project(), Value::Null);
    (timed(|| report = project.swarm(plan, landed)).as_secs_f64(), report)
}

/// One check at a time, and nothing starts before a verdict.
fn serial(plan: &Value) -> Value {
    let mut plan = plan.clone();
    (plan["check_jobs"], plan["speculate"]) = (json!(1), json!(false));
    plan
}

fn against_ideal(
    work: &str,
    plan: &Value,
    landed: usize,
    ideal: f64,
    goal: f64,
) -> (Figure, Value) {
    // They mostly sleep, so they can run side by side.
    let ((took, report), (serial, _)) = std::thread::scope(|scope| {
        let baseline = scope.spawn(|| run(&serial(plan), landed));
        (run(plan, landed), baseline.join().unwrap())
    });
    let basis = format!("{took:.1} s; serial {serial:.1} s; ideal {ideal} s");
    let figure = Figure {
        work: work.into(),
        value: took / ideal,
        unit: "× the ideal",
        goal: AtMost(goal),
        basis,
    };
    (figure, report)
}

pub fn chain() -> Vec<Figure> {
    let mut tasks: Vec<_> = (0..6).map(|n| task(n, format!("sleep 3; touch {n}"))).collect();
    (1..6).for_each(|n| tasks[n]["needs"] = json!([format!("t{}", n - 1)]));
    let plan = json!({"check": CHECK, "tasks": tasks});
    vec![against_ideal("A chain of six 3 s tasks", &plan, 6, 24.0, 1.15).0]
}

pub fn bad_tasks() -> Vec<Figure> {
    let measure = |bad: [usize; 3]| {
        let file = |n| if bad.contains(&n) { format!("bad-{n}") } else { n.to_string() };
        let tasks: Vec<_> =
            (0..20).map(|n| task(n, format!("sleep 2; touch {}", file(n)))).collect();
        let plan = json!({"check": CHECK, "repairs": 0, "tasks": tasks});
        against_ideal(
            &format!("Twenty 2 s tasks, of which {bad:?} are bad, `repairs = 0`"),
            &plan,
            17,
            14.0,
            3.6,
        )
        .0
    };
    [[3, 10, 17], [0, 1, 2], [6, 12, 18]].map(measure).into()
}

pub fn conflicts() -> Vec<Figure> {
    let plan = |file: &str| {
        let tasks = (0..10).map(|n| task(n, format!("sleep 3; echo '- Entry {n}' >>{file}")));
        json!({"check": CHECK, "tasks": Vec::from_iter(tasks)})
    };
    let work = "Ten 3 s tasks that each add a line to CHANGELOG.md";
    let (list, report) = against_ideal(work, &plan("CHANGELOG.md"), 10, 12.0, 1.25);
    assert!(report["tasks"].as_array().unwrap().iter().all(|task| task["attempts"] == 1));
    let work = "The same in a source file, so that nine need a repair";
    vec![list, against_ideal(work, &plan("list.c"), 10, 12.0, 3.5).0]
}

/// A bad task is put right by its repair, so that all land.
pub fn random_mix() -> Vec<Figure> {
    let measure = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut new = |n: usize| {
            let work = match random.u8(..10) {
                0 => format!("touch {n}; [ $DEEPCODE_ATTEMPT != 1 ] || touch bad-{n}"),
                1 | 2 => format!("echo '- Entry {n}' >>CHANGELOG.md"),
                3 => format!("echo 'call{n}()' >>list.c"),
                _ => format!("touch {n}"),
            };
            let mut task = task(n, format!("sleep {}.{}; {work}", random.u8(..8), random.u8(..10)));
            if n > 0 && random.u8(..3) == 0 {
                task["needs"] = json!([format!("t{}", random.usize(..n))]);
            }
            task
        };
        let plan = json!({"check": CHECK, "tasks": Vec::from_iter((0..25).map(&mut new))});
        let ((ours, _), (serial, _)) = std::thread::scope(|scope| {
            let baseline = scope.spawn(|| run(&serial(&plan), 25));
            (run(&plan, 25), baseline.join().unwrap())
        });
        Figure {
            work: format!("25 tasks of random lengths, needs, failures and conflicts, seed {seed}"),
            value: serial / ours,
            unit: "× faster than serial",
            goal: AtLeast(1.0),
            basis: format!("{ours:.1} s against {serial:.1} s"),
        }
    };
    [1, 2, 3].map(measure).into()
}

pub fn busy_check() -> Vec<Figure> {
    let check =
        "for core in $(seq $(nproc)); do head -c 1G /dev/zero | sha256sum & done; wait; ! ls bad-*";
    let file = |n| if n == 7 { "bad-7".into() } else { format!("{n}") };
    let tasks = (0..15).map(|n| task(n, format!("sleep {}; touch {}", 1 + n % 4, file(n))));
    let plan = json!({"check": check, "repairs": 0, "tasks": Vec::from_iter(tasks)});
    let ((ours, _), (serial, _)) = (run(&plan, 14), run(&serial(&plan), 14));
    vec![Figure {
        work: "15 tasks, one of them bad, and a check that keeps every core busy".into(),
        value: ours / serial,
        unit: "× the serial time",
        // The noise between two runs of the same thing.
        goal: AtMost(1.1),
        basis: format!("{ours:.1} s against {serial:.1} s"),
    }]
}

/// Each task adds a test to a small crate with this project's versions of serde, regex and clap.
pub fn first_cargo_run() -> Vec<Figure> {
    const TEST: &str = "cargo test --offline -q";
    let project = Project::empty();
    project.sh(&format!(
        r#"git init -q -b main; cargo init -q --lib --name sample; cp '{}/Cargo.lock' .
        printf 'serde = {{ version = "1", features = ["derive"] }}\nserde_json = "1"\nregex = "1"\nclap = "4"\n' >>Cargo.toml
        cargo fetch -q; git add .; git commit -qm base"#,
        env!("CARGO_MANIFEST_DIR")
    ));
    let cold = timed(|| drop(project.sh(TEST))).as_secs_f64();
    std::thread::sleep(Duration::from_millis(100));
    let test = "#[test] fn adds() { assert_eq!(sample::add(1, 2), 3); }";
    let tasks =
        (0..5).map(|n| task(n, format!("mkdir -p tests; echo '{test}' >tests/t{n}.rs; {TEST}")));
    let plan = json!({"check": TEST, "tasks": Vec::from_iter(tasks)});
    let took = timed(|| drop(project.swarm(&plan, 5))).as_secs_f64();
    vec![Figure {
        work: "First run: five tasks with `cargo test`, in a checkout that is built".into(),
        value: took / cold,
        unit: " cold builds",
        goal: AtMost(1.5),
        basis: format!("{took:.1} s against {cold:.1} s"),
    }]
}
