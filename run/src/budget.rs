//! Limits on what agents spend. A task, a run and an `exec` conversation each have a budget.

use deepcode_config::plan::TaskSpec;
use deepcode_config::settings::Settings;
use deepcode_types::Usage;

/// The most that may be spent.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    max_cost: Option<f64>,
    max_tokens: Option<u64>,
}

/// A limit that has been reached.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub enum Limit {
    /// In US dollars.
    #[display("cost limit of ${_0} (max_cost)")]
    Cost(f64),
    /// Input and output together.
    #[display("limit of {_0} tokens (max_tokens)")]
    Tokens(u64),
}

impl Budget {
    /// The budget of a run, or of a conversation.
    pub fn of_run(settings: &Settings) -> Self {
        Self { max_cost: settings.limits.max_cost, max_tokens: settings.limits.max_tokens }
    }

    pub(crate) fn of_task(task: &TaskSpec) -> Self {
        Self { max_cost: task.max_cost, max_tokens: task.max_tokens }
    }

    /// The limit that `spent` has reached, if any.
    pub fn reached(self, spent: Usage) -> Option<Limit> {
        let cost = self.max_cost.filter(|&most| spent.cost_usd >= Some(most));
        let tokens =
            self.max_tokens.filter(|&most| spent.input_tokens + spent.output_tokens >= most);
        cost.map(Limit::Cost).or(tokens.map(Limit::Tokens))
    }

    pub(crate) fn cost_left(self, spent: Usage) -> Option<f64> {
        Some(self.max_cost? - spent.cost_usd.unwrap_or(0.0))
    }
}

impl Limit {
    /// The key that sets it.
    pub fn setting(self) -> &'static str {
        if matches!(self, Self::Cost(_)) { "max_cost" } else { "max_tokens" }
    }

    /// The limits that a number in `text` could stand for.
    pub(crate) fn named_in(text: &str) -> impl Iterator<Item = Self> {
        let both =
            |word: &str| [word.parse().map(Self::Cost).ok(), word.parse().map(Self::Tokens).ok()];
        text.split([' ', '$']).flat_map(both).flatten()
    }
}
