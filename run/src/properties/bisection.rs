//! What it costs to find the change that broke a line of merges.

use proptest::prelude::*;

use super::seeded;
use super::simulation::failure;
use crate::merge_queue::bisection::{Judgement, judge};
use crate::rejection::Gate;
use crate::state::{Evidence, Tally};

/// Judges a line of `changes`, where `passes` is given a tree and whether it has failed before.
/// Returns the verdict and the number of checks.
fn settle(
    base: Evidence,
    changes: usize,
    passes: impl Fn(usize, bool) -> bool,
) -> (Judgement, u32) {
    let (mut trees, failure) = (vec![Tally::default(); changes + 1], failure(Gate::RunCheck));
    trees[0].passes = u32::from(base == Evidence::Passed);
    for checks in 0..1000 {
        let at = match judge(&Vec::from_iter(trees.iter().map(Tally::evidence))) {
            Judgement::Check(at) => at,
            verdict => return (verdict, checks),
        };
        let known = trees[at].evidence();
        assert!(!matches!(known, Evidence::Passed | Evidence::Failed), "tree {at} had {known:?}");
        let has_failed = trees[at].failures > 0;
        trees[at].add((!passes(at, has_failed)).then_some(&failure));
    }
    panic!("no verdict on {trees:?}");
}

/// The length of a line, and one of its changes.
fn lines() -> impl Strategy<Value = (usize, usize)> {
    (1..=64usize).prop_flat_map(|changes| (Just(changes), 1..=changes))
}

fn depth(changes: usize) -> u32 {
    changes.next_power_of_two().ilog2()
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_sound_line_takes_one_check(changes in 1..=64usize) {
        let settled = settle(Evidence::Unknown, changes, |_, _| true);
        prop_assert_eq!(settled, (Judgement::Accept(changes), 1));
    }

    #[test]
    fn the_culprit_is_found_in_logarithmic_time((changes, culprit) in lines()) {
        let (verdict, checks) = settle(Evidence::Passed, changes, |at, _| at < culprit);
        prop_assert_eq!(verdict, Judgement::Accept(culprit - 1));
        // One for the whole line, and one to see the failure come back.
        prop_assert!(checks <= depth(changes) + 2, "{checks} checks");
    }

    #[test]
    fn a_flaky_check_never_shifts_the_blame((changes, culprit) in lines(), flaky: u64) {
        let passes = |at: usize, again| at < culprit && (again || flaky >> (at % 64) & 1 == 0);
        let (verdict, _) = settle(Evidence::Unknown, changes, passes);
        prop_assert_eq!(verdict, Judgement::Accept(culprit - 1));
    }

    #[test]
    fn one_flaky_failure_costs_a_logarithm_and_blames_nobody(changes in 1..=64usize) {
        let (verdict, checks) = settle(Evidence::Passed, changes, |at, again| at < changes || again);
        prop_assert_eq!(verdict, Judgement::Accept(changes));
        prop_assert!(checks <= depth(changes) + 3, "{checks} checks");
    }

    #[test]
    fn a_red_base_is_nobodys_fault(changes in 1..=64usize) {
        prop_assert_eq!(settle(Evidence::Unknown, changes, |_, _| false).0, Judgement::Gather);
    }
}
