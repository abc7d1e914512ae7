//! Noticing that the model repeats its calls. Guards remind, and never block.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::{Call, Output};

const REMEMBERED: usize = 256;

#[derive(Default)]
pub(super) struct Guards {
    /// The hashes of recent calls and of their results.
    recent: VecDeque<(u64, u64)>,
    in_a_row: u32,
}

impl Guards {
    /// Notes a call, and returns a reminder if one is due.
    pub fn note(&mut self, call: &Call, output: &Output) -> Option<String> {
        let mut arguments = call.arguments.clone();
        arguments.sort_all_objects();
        let seen = (hash((&call.tool, arguments.to_string())), hash(output));
        let repeats = self.recent.back().is_some_and(|(last, _)| *last == seen.0);
        self.in_a_row = if repeats { self.in_a_row + 1 } else { 1 };
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back(seen);
        let alike = self.recent.iter().filter(|earlier| **earlier == seen).count();
        let (tool, count) = (&call.tool, self.in_a_row);
        let advice = match count {
            3 => "If it is not getting you further, try something else.",
            5 => "Stop and read the last result closely, then change your approach.",
            8 => "You are in a loop. Do something different, or finish and say what is in the way.",
            _ if alike == 3 => {
                return Some(format!(
                    "The same {tool} call has now given the same result 3 times. Use what it told \
                     you, or change something first."
                ));
            }
            _ => return None,
        };
        Some(format!("You have made the same {tool} call {count} times in a row. {advice}"))
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn note(guards: &mut Guards, arguments: Value, result: impl ToString) -> bool {
        let call = Call { id: String::new(), tool: "grep".into(), arguments };
        guards.note(&call, &Ok(result.to_string())).is_some()
    }

    #[test]
    fn a_run_of_calls_is_noticed_whatever_the_order_of_keys() {
        let mut guards = Guards::default();
        let spellings = [
            json!({ "a": 1, "b": { "c": 2, "d": 3 } }),
            json!({ "b": { "d": 3, "c": 2 }, "a": 1 }),
        ];
        let reminded: Vec<_> =
            (1..=12).filter(|&n| note(&mut guards, spellings[n % 2].clone(), n)).collect();
        assert_eq!(reminded, [3, 5, 8]);
    }

    #[test]
    fn a_repeated_result_is_noticed_within_256_calls() {
        for (between, is_noticed) in [(126, true), (127, false)] {
            let mut guards = Guards::default();
            let noticed = [0, 1, 2].map(|round| {
                let noticed = note(&mut guards, json!({}), "same");
                assert!((0..between).all(|n| !note(&mut guards, json!({ "n": [round, n] }), "")));
                noticed
            });
            assert_eq!(noticed, [false, false, is_noticed]);
        }
    }
}
