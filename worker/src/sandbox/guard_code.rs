//! Searching the programs and modules that a guard runs for the names of withheld variables.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use parking_lot::Mutex;

const PIECE: u64 = 1 << 20;
const LONGEST_PROGRAM: u64 = 1 << 30;
/// Each piece begins with the end of the last, so that no name is cut.
const OVERLAP: usize = 256;
const MOST_REMEMBERED: usize = 20_000;

type Search = (PathBuf, SystemTime, Vec<String>);

/// Those of `names` that are in `file`. A guard runs the same code on each call, so the answer is kept.
pub fn names_in(file: &Path, names: &[String]) -> Vec<String> {
    static FOUND: LazyLock<Mutex<HashMap<Search, Vec<String>>>> = LazyLock::new(Mutex::default);
    let metadata = file.metadata().ok().filter(|it| it.is_file());
    let Some(changed) = metadata.and_then(|it| it.modified().ok()) else { return Vec::new() };
    let key = (file.into(), changed, names.into());
    if let Some(found) = FOUND.lock().get(&key) {
        return found.clone();
    }
    let (found, mut all) = (search(file, names).unwrap_or_default(), FOUND.lock());
    if all.len() >= MOST_REMEMBERED {
        all.clear();
    }
    all.insert(key, found.clone());
    found
}

fn search(file: &Path, names: &[String]) -> io::Result<Vec<String>> {
    let mut file = File::open(file)?.take(LONGEST_PROGRAM);
    let (mut bytes, mut found) = (Vec::new(), Vec::new());
    while (&mut file).take(PIECE).read_to_end(&mut bytes)? > 0 {
        found.extend(names.iter().filter(|name| has_name(&bytes, name)).cloned());
        bytes.drain(..bytes.len().saturating_sub(OVERLAP));
    }
    Ok(found)
}

/// A compiler puts nothing between one string and the next, so only `_` shows a longer name.
fn has_name(bytes: &[u8], name: &str) -> bool {
    memchr::memmem::find_iter(bytes, name)
        .any(|at| !bytes[..at].ends_with(b"_") && !bytes[at + name.len()..].starts_with(b"_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_among_other_strings_and_across_pieces_but_not_inside_a_longer_one() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let padding = "x".repeat(PIECE as usize - 4);
        std::fs::write(&file, padding + "GH_TOKENerrorOTHER_API_KEY\0NPM_TOKEN_FILE").unwrap();
        let names = ["API_KEY", "GH_TOKEN", "NPM_TOKEN"].map(String::from);
        assert_eq!(names_in(file.path(), &names), ["GH_TOKEN"]);
    }
}
