//! Task names, and deriving them for tasks that have none.

use std::collections::{HashMap, HashSet};
use std::str::FromStr;

use deepcode_text::{head, head_chars};
use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use unicase::UniCase;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::settings::AgentName;
use crate::template::Template;

const MAX_CHARACTERS: usize = 64;
/// Leaves room for the number that makes a derived name unique.
const MAX_DERIVED: usize = MAX_CHARACTERS - 6;
const MAX_SUMMARY: usize = 28;

/// A task's name: one printable line in any script. It is not a valid ref or file name as it stands.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TaskName(String);

/// Why a text cannot name a task.
#[derive(Debug, thiserror::Error)]
pub enum NameError {
    /// It has no characters.
    #[error("a task name cannot be empty")]
    Empty,
    /// Over 64 characters, not counting the `@agent` of an entrant in a race.
    #[error("a task name cannot be longer than {MAX_CHARACTERS} characters")]
    TooLong,
    /// This character would move the cursor or reorder the text around it.
    #[error("a task name cannot hold the control character U+{:04X}", u32::from(*.0))]
    Control(char),
    /// It would be read as `RUN/name`.
    #[error("a task name cannot hold `/`, which separates a run from a task")]
    Slash,
    /// It would be read as a flag.
    #[error("a task name cannot start with `-`, as flags do")]
    Dash,
    /// It has white space at either end.
    #[error("a task name cannot start or end with a space")]
    Space,
    /// It is `parent`, in upper or lower case.
    #[error("`parent` is not a task name: it addresses the process that drives the run")]
    Reserved,
}

impl TaskName {
    /// Stands in a draft until it is named.
    pub(super) fn placeholder() -> Self {
        Self("task".into())
    }

    /// The name under which `agent` races for this task: `name@agent`. `position` counts the earlier
    /// entrants with the same agent, so that its second one is `name@agent:2`.
    pub(super) fn entrant(&self, agent: &AgentName, position: usize) -> Self {
        Self(match position {
            0 => format!("{self}@{agent}"),
            _ => format!("{self}@{agent}:{}", position + 1),
        })
    }

    /// Refuses the extra length that only an entrant's name may have.
    pub(super) fn within_limit(self) -> Result<Self, NameError> {
        if self.0.chars().count() > MAX_CHARACTERS { Err(NameError::TooLong) } else { Ok(self) }
    }

    /// As it was written. To compare names, use [`Self::folded`].
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Equal for names that differ only in case or Unicode normalisation, which count as the same name.
    pub fn folded(&self) -> String {
        fold(&self.0)
    }
}

pub(super) fn fold(name: &str) -> String {
    UniCase::new(name.nfd().collect::<String>()).to_folded_case().nfc().collect()
}

/// `name`, less what [`TaskName::entrant`] adds.
fn without_entrant(name: &str) -> &str {
    let is_entrant = |ending: &str| {
        let (agent, position) = ending.split_once(':').unwrap_or((ending, "1"));
        agent.parse::<AgentName>().is_ok() && position.len() <= 3 && position.parse::<u8>().is_ok()
    };
    name.rsplit_once('@').filter(|(_, ending)| is_entrant(ending)).map_or(name, |(task, _)| task)
}

/// Characters that move the cursor or reorder the text around them.
fn disturbs_display(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl TryFrom<String> for TaskName {
    type Error = NameError;

    fn try_from(name: String) -> Result<Self, NameError> {
        if name.is_empty() {
            Err(NameError::Empty)
        } else if without_entrant(&name).chars().count() > MAX_CHARACTERS {
            Err(NameError::TooLong)
        } else if let Some(character) = name.chars().find(|&character| disturbs_display(character))
        {
            Err(NameError::Control(character))
        } else if name.contains('/') {
            Err(NameError::Slash)
        } else if name.starts_with('-') {
            Err(NameError::Dash)
        } else if name.trim() != name {
            Err(NameError::Space)
        } else if name.eq_ignore_ascii_case("parent") {
            Err(NameError::Reserved)
        } else {
            Ok(Self(name))
        }
    }
}

impl FromStr for TaskName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        name.to_owned().try_into()
    }
}

/// The names in use in one plan.
#[derive(Default)]
pub(super) struct Names {
    taken: HashSet<String>,
    /// The last number given to each stem, so that many like tasks are named in linear time.
    numbers: HashMap<String, usize>,
}

impl Names {
    /// Returns false if the name is in use.
    pub(super) fn reserve(&mut self, name: &TaskName) -> bool {
        self.taken.insert(name.folded())
    }

    /// `stem`, numbered if it is in use.
    pub(super) fn derive(&mut self, stem: &str) -> TaskName {
        let stem = stem.parse().unwrap_or_else(|_| TaskName::placeholder());
        let mut name = stem.clone();
        while !self.reserve(&name) {
            let number = self.numbers.entry(stem.folded()).or_insert(1);
            *number += 1;
            name = TaskName(format!("{stem}-{number}"));
        }
        name
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || is_combining_mark(character)
}

/// The first few words of a prompt or command.
pub(super) fn summary(text: &str, most_words: usize) -> String {
    let line = text.lines().find(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
    let opening = without_secrets(&Template::new(head(line, 400)).fill(" "));
    let opening: String = opening.to_lowercase().replace(['\'', '’'], "").nfc().collect();
    let filler = ["a", "an", "and", "for", "in", "of", "the", "to", "with"];
    let words: Vec<_> = opening.split(|c| !is_in_word(c)).filter(|word| !word.is_empty()).collect();
    // The last word stays, since it may be all that tells `touch a` from `touch b`.
    let mut words = words
        .iter()
        .enumerate()
        .filter(|(at, word)| at + 1 == words.len() || !filler.contains(word));
    let mut summary: String =
        words.next().into_iter().flat_map(|(_, word)| word.chars()).take(MAX_SUMMARY).collect();
    for (_, word) in words.take(most_words - 1) {
        if summary.chars().count() + 1 + word.chars().count() > MAX_SUMMARY {
            break;
        }
        summary.extend(["-", word]);
    }
    summary
}

/// `line` up to the first word that may hold a secret, as a name goes into its task's commit.
/// Secret variables that are set in front of a command are passed over.
fn without_secrets(line: &str) -> String {
    let is_secret = |word: &&str| {
        let (name, value) = word.split_once('=').unwrap_or(("", word));
        deepcode_secrets::is_secret(name, value) || deepcode_secrets::tokens(word).next().is_some()
    };
    let is_whole = |word: &&str| word.matches(['\'', '"']).count().is_multiple_of(2);
    let words = line.split_whitespace().skip_while(|word| is_secret(word) && is_whole(word));
    words.take_while(|word| !is_secret(word)).join(" ")
}

/// Whether `name` was made from `text` or from `item`, and not chosen by the user.
pub(super) fn is_derived(name: &TaskName, text: &str, item: Option<&str>) -> bool {
    let numbered = name.0.rsplit_once('-').filter(|(_, number)| number.parse::<u32>().is_ok());
    let mut stems = [name.as_str()].into_iter().chain(numbered.map(|(stem, _)| stem));
    let Some(item) = item else {
        let derived = Names::default().derive(&summary(text, 4));
        return stems.any(|stem| stem == derived.0);
    };
    // A copy is named for some ending of its path.
    let starts = [0].into_iter().chain(item.match_indices('/').map(|(at, _)| at + 1));
    let copies = starts.cartesian_product([String::new(), summary(text, 2)]);
    let copies: Vec<_> = copies.map(|(at, stem)| of_copy(&stem, &item[at..])).collect();
    stems.any(|stem| copies.iter().any(|copy| copy == stem))
}

/// The name of the copy that `foreach` makes of the task `stem` for the path `label`.
pub(super) fn of_copy(stem: &str, label: &str) -> String {
    let words = label.split(|c| !is_in_word(c) && c != '.' && c != '_');
    let label: Vec<char> = words.filter(|word| !word.is_empty()).join("-").nfc().collect();
    let template = Template::new(stem);
    let room = MAX_DERIVED.saturating_sub(template.fill("").chars().count() + 1).max(MAX_SUMMARY);
    // The end of a path says the most.
    let label: String = label[label.len().saturating_sub(room)..].iter().collect();
    let name = match template.holes() {
        0 => format!("{}-{label}", head_chars(stem, MAX_DERIVED - 1 - label.chars().count())),
        _ => template.fill(&label),
    };
    head_chars(&name, MAX_DERIVED).trim_matches(['-', ' ']).to_owned()
}
