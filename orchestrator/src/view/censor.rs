//! Keeping what is in withheld files out of text that leaves the machine.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;

use aho_corasick::{AhoCorasick, MatchKind};
use deepcode_run::RunState;

use super::RunView;
use crate::layout::SessionId;
use crate::{Error, Result};

/// A shorter value, such as `true` or `8080`, is everywhere and hides nothing.
const SHORTEST: usize = 6;
/// The log has some text only in part, so a long value is also known by pieces of this length.
const PIECE: usize = 16;
/// As much of a file as is searched for a key before it is withheld.
const READ: u64 = 256 << 10;

/// An agent that wrote a secret to a file may also have printed it, or put it in its answer.
pub struct Censor(AhoCorasick);

impl Censor {
    /// `text`, without the withheld secrets or any well-known kind of token.
    pub fn apply(&self, text: &str) -> String {
        let mut clean = String::with_capacity(text.len());
        self.0.replace_all_with(text, &mut clean, |_, _, clean| {
            clean.push_str("[withheld]");
            true
        });
        deepcode_secrets::mask(&clean)
    }
}

impl RunView {
    /// Knows the values in every file that was withheld from the tasks of `state`.
    pub fn censor(&self, state: &RunState) -> Result<Censor> {
        let layout = &self.layout;
        let withholding = state.tasks().iter().filter(|task| !task.thread.withheld.is_empty());
        let mut pending: Vec<_> =
            withholding.map(|task| layout.withheld(&SessionId::of(&state.id, task))).collect();
        let mut secrets = BTreeSet::new();
        while let Some(path) = pending.pop() {
            // The user may have moved the files to where they belong.
            let Ok(found) = path.symlink_metadata() else { continue };
            if found.is_dir() {
                let entries = path.read_dir().map_err(Error::io("list", &path))?;
                pending.extend(entries.flatten().map(|entry| entry.path()));
            } else if found.is_file() {
                let mut start = Vec::new();
                File::open(&path)
                    .and_then(|file| file.take(READ).read_to_end(&mut start))
                    .map_err(Error::io("read", &path))?;
                secrets.extend(values(&String::from_utf8_lossy(&start)).map(String::from));
            }
        }
        let built = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(secrets);
        let fault =
            |error| Error::io("search for", layout.run(&state.id))(std::io::Error::other(error));
        built.map(Censor).map_err(fault)
    }
}

/// What follows `NAME=` on each line, or else the whole line, and each word of that.
fn values(text: &str) -> impl Iterator<Item = &str> {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_ .".contains(c));
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', '-']));
    let values = lines.map(move |line| match line.split_once('=') {
        Some((name, "")) if name == name.to_uppercase() => "",
        // At the end of a line of base64, the signs are padding.
        Some((name, value)) if is_name(name) && !matches!(value, "" | "=") => value,
        _ => line,
    });
    let words = values.flat_map(|value| {
        let words = value.split("\\n").flat_map(|it| it.split([' ', '\t', '"', '\'', ':', '@']));
        words.chain([value.trim().trim_matches(['"', '\''])])
    });
    let pieces = words.flat_map(|word| {
        let starts = (0..word.len()).step_by(PIECE).filter(|_| word.len() >= 2 * PIECE);
        starts.filter_map(|at| word.get(at..at + PIECE)).chain([word])
    });
    pieces.filter(|word| word.len() >= SHORTEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_secret_and_their_names_are_not() {
        let file = "# a comment\nexport TOKEN=\"s3cr3t-1\"\nDEBUG=true\nUNSET_NAME=\n\
                    URL=pg://me:hunter22@db/x\nQUJDREVGRw==\n\"key\": \"first-row\\nsecond-row\"";
        let found: BTreeSet<_> = values(file).collect();
        for secret in ["s3cr3t-1", "hunter22", "QUJDREVGRw==", "first-row", "second-row"] {
            assert!(found.contains(secret), "{secret} in {found:?}");
        }
        for plain in ["comment", "TOKEN", "export", "true", "UNSET_NAME"] {
            assert!(!found.iter().any(|value| value.contains(plain)), "{plain} in {found:?}");
        }
    }
}
