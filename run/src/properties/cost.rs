//! What it costs to find the changes that break the check, when all the work is waiting.

use proptest::collection::btree_set;
use proptest::prelude::*;

use super::repository::Quality;
use super::scenario::{Outcome, Scenario, Shape};
use super::seeded;
use super::simulation::Simulation;
use crate::state::{Phase, TaskId};

/// Returns the run, and how many checks followed one another, that of the base aside. `flaky` has
/// a bit for each check that fails by chance.
fn settle(
    tasks: usize,
    bad: &[usize],
    check_jobs: usize,
    red_base: bool,
    flaky: u64,
) -> (Simulation, u32) {
    let mut run = Simulation::play(&Scenario {
        tasks: vec![Shape { agent: None, needs: Vec::new(), races: false }; tasks],
        jobs: 5,
        repairs: 0,
        fallback: false,
        review: false,
        max_tokens: None,
        red_base,
        check_jobs,
        speculate: true,
        moves: Vec::new(),
    });
    for task in 0..tasks {
        let quality = if bad.contains(&task) { Quality::Broken } else { Quality::Sound };
        run.dispatch();
        (0..2).for_each(|_| run.work(TaskId(task), Outcome::Writes { file: task as u8, quality }));
    }
    for steps in 0..1000 {
        run.merge(usize::MAX);
        if run.state.checking.is_empty() {
            return (run, steps - 1);
        }
        while !run.state.checking.is_empty() {
            run.give_verdict(0, flaky >> (run.state.checks % 64) & 1 == 1);
        }
    }
    panic!("no verdict");
}

fn refused(run: &Simulation) -> Vec<usize> {
    let refused = run.state.tasks().iter().filter(|task| matches!(task.phase, Phase::Refused(_)));
    refused.map(|task| task.id.0).collect()
}

/// The length of a line, and one of its changes.
fn lines() -> impl Strategy<Value = (usize, usize)> {
    (1..=40usize).prop_flat_map(|tasks| (Just(tasks), 0..tasks))
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_sound_line_takes_one_step(tasks in 1..=100usize, check_jobs in 1..=5usize) {
        let (run, steps) = settle(tasks, &[], check_jobs, false, 0);
        prop_assert_eq!(steps, 1);
        prop_assert!(run.state.tasks().iter().all(|task| task.phase == Phase::Landed));
    }

    #[test]
    fn one_at_a_time_a_culprit_is_found_in_logarithmic_time((tasks, culprit) in lines()) {
        let (run, steps) = settle(tasks, &[culprit], 1, false, 0);
        prop_assert_eq!(refused(&run), [culprit]);
        // The whole line, the culprit again, and the rest.
        prop_assert!(steps <= tasks.next_power_of_two().ilog2() + 3, "{steps} steps");
    }

    #[test]
    fn five_at_a_time_each_culprit_among_twenty_takes_two_steps(bad in btree_set(0..20usize, 1..=3)) {
        let bad = Vec::from_iter(bad);
        let (run, steps) = settle(20, &bad, 5, false, 0);
        prop_assert!(steps as usize <= 2 * bad.len() + 1, "{steps} steps");
        prop_assert_eq!(refused(&run), bad);
    }

    #[test]
    fn a_flaky_check_never_shifts_the_blame((tasks, culprit) in lines(), check_jobs in 1..=5usize, flaky: u64) {
        prop_assert_eq!(refused(&settle(tasks, &[culprit], check_jobs, false, flaky).0), [culprit]);
    }

    #[test]
    fn a_red_base_is_nobodys_fault_and_costs_four_checks(tasks in 1..=100usize, check_jobs in 1..=5usize) {
        let (run, _) = settle(tasks, &[], check_jobs, true, 0);
        prop_assert!(run.state.checks_begun <= 4, "{} checks", run.state.checks_begun);
        prop_assert!(run.state.tasks().iter().all(|task| matches!(task.phase, Phase::Accepted(_))));
    }
}
