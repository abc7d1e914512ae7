//! What is left to chance: a plan, and everything that happens to its run.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::{bool, option, sample};

use super::repository::Quality;
use crate::mail::Mode;

pub const AGENTS: [&str; 2] = ["claude", "codex"];

#[derive(Clone, Debug)]
pub struct Scenario {
    pub tasks: Vec<Shape>,
    pub jobs: usize,
    pub repairs: u32,
    pub fallback: bool,
    pub review: bool,
    pub max_tokens: Option<u64>,
    pub red_base: bool,
    pub check_jobs: usize,
    pub speculate: bool,
    pub moves: Vec<Move>,
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub agent: Option<&'static str>,
    /// Earlier tasks. Like every number that picks something here, each wraps around.
    pub needs: Vec<usize>,
    pub races: bool,
}

#[derive(Clone, Debug)]
pub enum Move {
    /// One of the running tasks takes its next step.
    Work(usize, Outcome),
    /// The merge queue takes up to so many steps.
    Merge(usize),
    /// One of the checks that are under way ends. It may fail for no reason.
    Verdict {
        check: usize,
        flaky: bool,
    },
    Wait {
        seconds: i64,
    },
    Stop(usize),
    Retry(usize),
    Undo(Option<usize>),
    Resume {
        new_check: bool,
    },
    Land(Option<usize>),
    Drop(usize),
    Send(usize, Mode),
    /// A new task, or one with the name of an earlier one.
    Spawn(usize, Shape),
    Crash,
    UserCommits,
    /// The user's edits come to stand in the way of landing, or cease to.
    Obstruct(bool),
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Writes { file: u8, quality: Quality },
    Nothing,
    Fails,
    FailsOwnCheck,
    Throttled { retry_after: Option<u64>, out_of_quota: bool },
    LoginFails,
}

pub fn shapes() -> impl Strategy<Value = Shape> {
    let agent = option::weighted(0.7, sample::select(&AGENTS[..]));
    let parts = (agent, vec(0..12usize, 0..3), bool::weighted(0.15));
    parts.prop_map(|(agent, needs, races)| Shape { agent, needs, races })
}

pub fn scenarios() -> impl Strategy<Value = Scenario> {
    let settings = (1..=5usize, 0..3u32, bool::ANY, option::weighted(0.15, 100..2000u64));
    // A short one leaves the run in mid-flight; a long one gets to retries and undos.
    let moves = prop_oneof![vec(moves(), 0..30), vec(moves(), 0..300)];
    let queue = (1..=5usize, bool::weighted(0.8), bool::weighted(0.2), bool::weighted(0.3));
    (vec(shapes(), 1..12), settings, queue, moves).prop_map(
        |(
            tasks,
            (jobs, repairs, fallback, max_tokens),
            (check_jobs, speculate, red_base, review),
            moves,
        )| Scenario {
            check_jobs,
            speculate,
            review,
            tasks,
            jobs,
            repairs,
            fallback,
            max_tokens,
            red_base,
            moves,
        },
    )
}

fn moves() -> impl Strategy<Value = Move> {
    let task = || 0..12usize;
    prop_oneof![
        50 => (0..5usize, outcomes()).prop_map(|(task, outcome)| Move::Work(task, outcome)),
        30 => prop_oneof![Just(usize::MAX), 1..6usize].prop_map(Move::Merge),
        15 => (0..5usize, bool::weighted(0.2)).prop_map(|(check, flaky)| Move::Verdict { check, flaky }),
        3 => (1..100i64).prop_map(|seconds| Move::Wait { seconds }),
        2 => task().prop_map(Move::Stop),
        8 => task().prop_map(Move::Retry),
        3 => option::weighted(0.8, task()).prop_map(Move::Undo),
        4 => bool::ANY.prop_map(|new_check| Move::Resume { new_check }),
        5 => option::weighted(0.7, task()).prop_map(Move::Land),
        1 => task().prop_map(Move::Drop),
        5 => (task(), sample::select(&[Mode::Steer, Mode::Followup, Mode::Inject][..])).prop_map(|(to, mode)| Move::Send(to, mode)),
        3 => (task(), shapes()).prop_map(|(index, shape)| Move::Spawn(index, shape)),
        2 => Just(Move::Crash),
        4 => prop_oneof![Just(Move::UserCommits), bool::ANY.prop_map(Move::Obstruct)],
    ]
}

fn outcomes() -> impl Strategy<Value = Outcome> {
    let quality = prop_oneof![
        8 => Just(Quality::Sound),
        1 => Just(Quality::Broken),
        2 => Just(Quality::Clashing),
        1 => Just(Quality::Fixes),
    ];
    let throttled = (option::of(1..600u64), bool::weighted(0.3))
        .prop_map(|(retry_after, out_of_quota)| Outcome::Throttled { retry_after, out_of_quota });
    prop_oneof![
        40 => (0..5u8, quality).prop_map(|(file, quality)| Outcome::Writes { file, quality }),
        2 => Just(Outcome::Nothing),
        2 => Just(Outcome::Fails),
        2 => Just(Outcome::FailsOwnCheck),
        3 => throttled,
        2 => Just(Outcome::LoginFails),
    ]
}
