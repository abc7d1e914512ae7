//! Seeded properties of the scheduler, the merge queue, requests and the state that they share.
//!
//! A simulated coordinator carries their decisions out on a toy repository. It judges each decision by
//! its own records as it goes, so every property below also holds the cap, `needs` and the rest.

mod cost;
mod repository;
mod scenario;
mod simulation;

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::scenario::scenarios;
use self::simulation::Simulation;
use crate::state::Phase;

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(std::env::var("CASES").map_or(300, |it| it.parse().unwrap())))]

    #[test]
    fn every_task_comes_to_rest_and_its_status_is_the_truth(scenario in scenarios()) {
        let mut run = Simulation::play(&scenario);
        run.drain();
        for task in run.state.tasks() {
            prop_assert!(!task.is_on_its_way(), "{} is {:?}", task.name(), task.phase);
            let claimed = !task.landing.commits.is_empty() && task.phase != Phase::Undone;
            prop_assert!(claimed || task.phase != Phase::Landed);
            prop_assert_eq!(claimed, run.repo.holds(run.repo.target, task.id), "{:?}", task);
        }
    }

    #[test]
    fn whatever_happened_resume_and_retry_land_everything(scenario in scenarios()) {
        let mut run = Simulation::play(&scenario);
        run.drain();
        run.put_everything_right();
        for task in run.state.planned() {
            let is_done = run.repo.holds(run.repo.target, task.id) || run.changed_nothing(task);
            prop_assert!(is_done && run.state.status(task, false).is_success(), "{:?}", task);
        }
    }

    #[test]
    fn mail_that_wakes_is_delivered_or_given_up_once_its_task_is_at_rest(scenario in scenarios()) {
        let mut run = Simulation::play(&scenario);
        run.drain();
        let waiting = || run.state.tasks().iter().flat_map(|task| task.waiting_mail().map(move |mail| (task, mail)));
        prop_assert_eq!(&waiting().map(|(_, mail)| mail.id).collect::<BTreeSet<_>>(), &run.in_transit);
        for (task, mail) in waiting() {
            prop_assert!(!mail.wakes() || task.is_resumable() || task.landing.undoing, "{:?}", task);
        }
    }

    #[test]
    fn the_stored_log_folds_to_the_same_state(scenario in scenarios()) {
        let run = Simulation::play(&scenario);
        prop_assert_eq!(run.describe(&run.reread()), run.describe(&run.state));
    }
}
