//! deepcode against plain git, and against its own floor. Run with `cargo bench --bench swarm`.
//!
//! Arguments pick rows by name, such as `cargo bench --bench swarm -- 5000 checks`. Every run has
//! the sandbox on and durable writes, and is verified to have landed what it should.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

mod baseline;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/common/browser.rs"]
mod browser;
mod commands;
mod latency;
#[path = "../common/processes.rs"]
mod processes;
mod project;
mod queue;
mod remote;
mod throughput;
mod web;

use std::process::ExitCode;
use std::time::{Duration, Instant};

/// What a figure has to be.
#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

pub struct Figure {
    pub work: String,
    pub value: f64,
    pub unit: &'static str,
    pub goal: Goal,
    /// The raw numbers behind it.
    pub basis: String,
}

type Row = (&'static str, fn() -> Vec<Figure>);

const ROWS: [Row; 23] = [
    ("chain", queue::chain),
    ("bad", queue::bad_tasks),
    ("conflicts", queue::conflicts),
    ("mix", queue::random_mix),
    ("busy", queue::busy_check),
    ("first", queue::first_cargo_run),
    ("50000", throughput::large_repository),
    ("5000", throughput::small_repository),
    ("checks", throughput::check_runs),
    ("sleep", throughput::sleeping_tasks),
    ("scale", throughput::many_tasks),
    ("cargo", throughput::warm_builds),
    ("commands", commands::by_size),
    ("refs", commands::loose_refs),
    ("status", latency::status),
    ("idle", latency::background_cost),
    ("sandbox", latency::sandbox),
    ("spawn", latency::spawn_and_wait),
    ("workers", remote::sleeping_tasks),
    ("remote", remote::warm_attempt),
    ("web-first", web::first_screens),
    ("web-events", web::events),
    ("web-idle", web::idle),
];

fn main() -> ExitCode {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    assert!(
        chosen.iter().all(|name| ROWS.iter().any(|row| row.0 == name)),
        "the rows are {:?}",
        ROWS.map(|row| row.0)
    );
    println!("| Work | Result | Goal | Measured |\n|---|---|---|---|");
    let mut all_met = true;
    for (_, measure) in
        ROWS.iter().filter(|row| chosen.is_empty() || chosen.iter().any(|name| name == row.0))
    {
        for Figure { work, value, unit, goal, basis } in measure() {
            let (met, goal) = match goal {
                Goal::AtLeast(least) => (value >= least, format!("≥ {least}")),
                Goal::AtMost(most) => (value <= most, format!("≤ {most}")),
            };
            all_met &= met;
            let value = (value * 100.0).round() / 100.0;
            println!(
                "| {work} | {value}{unit}{} | {goal} | {basis} |",
                if met { "" } else { " (missed)" }
            );
        }
    }
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

/// In seconds.
pub fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    (times[(times.len() - 1) / 2] + times[times.len() / 2]).as_secs_f64() / 2.0
}
