//! Plan and config files as trees of located values, whatever their format.

mod editable;
mod error;
mod json;
mod node;
mod source;
mod toml;
mod yaml;

pub(crate) use editable::Editable;
pub use error::{Excerpt, Fault, InputError, quoted};
pub(crate) use json::token_length as json_token_length;
pub(crate) use node::{Entry, Node, Value};
pub(crate) use source::{MAX_BYTES, Source};

/// No valid plan comes near this; it keeps recursion off the end of the stack.
const MAX_DEPTH: usize = 32;

/// Each takes a few hundred bytes to parse, so they are counted first.
const MAX_VALUES: usize = 1_000_000;

pub(super) const UNFENCE: &str = "remove the ``` lines around it";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Toml,
    Yaml,
    Json,
}

impl Syntax {
    /// Parses `text`, which starts `start` bytes into its file. An empty document is null or an empty table.
    pub(crate) fn parse(self, text: &str, start: usize) -> Result<Node, Fault> {
        let parsed = match self {
            Self::Toml => toml::parse(text, start),
            Self::Yaml => yaml::parse(text, start),
            Self::Json => json::parse(text, start),
        };
        parsed.map_err(|fault| {
            match fault.place().and_then(|at| pasting_damage(text, at.saturating_sub(start))) {
                Some(hint) => fault.hint(hint),
                None => fault,
            }
        })
    }
}

/// Explains what pasting from a web page or a chat leaves behind, since parsers report only its effects.
/// They may do so a line late.
fn pasting_damage(text: &str, at: usize) -> Option<&'static str> {
    let (before, after) = text.split_at(text.floor_char_boundary(at));
    let line_end = before.len() + after.find('\n').unwrap_or(after.len());
    text[..line_end].rsplit('\n').take(2).find_map(|line| {
        if line.starts_with("```") {
            Some(UNFENCE)
        } else if line.contains('\u{a0}') {
            Some("this line or the one before holds a no-break space (U+00A0); type a plain space instead")
        } else if line.contains(['“', '”']) {
            Some("if the curly quotes here are meant to enclose text, type straight ones instead")
        } else {
            None
        }
    })
}

pub(crate) fn within_values(count: usize) -> Result<(), Fault> {
    if count > MAX_VALUES {
        return Err(Fault::new("it has more than a million values or lines")
            .hint("split it into several runs"));
    }
    Ok(())
}

fn within_depth(depth: usize, at: usize) -> Result<(), Fault> {
    if depth > MAX_DEPTH {
        let fault = Fault::new(format!("values are nested more than {MAX_DEPTH} deep"));
        return Err(fault.at(at).hint("a plan is a flat list of tasks; order them with `needs`"));
    }
    Ok(())
}

/// The key of a line such as `key = …` or `key: …`.
pub(crate) fn assignment(line: &str) -> Option<(&str, Syntax)> {
    let line = line.trim_start_matches(['"', '\'']);
    let end = line
        .find(|c: char| !c.is_ascii_alphanumeric() && !"_-.$".contains(c))
        .filter(|&end| end > 0)?;
    let (key, rest) = line.split_at(end);
    match rest.trim_start_matches(['"', '\'', ' ', '\t']).as_bytes() {
        [b'=', ..] => Some((key, Syntax::Toml)),
        [b':', b'/', ..] => None,
        [b':', ..] => Some((key, Syntax::Yaml)),
        _ => None,
    }
}
