//! The text of a guard's command and scripts, which shows the needs that no system call does.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::named::{has_script_extension, paths_read_by};
use super::needs::Need;

const LONGEST_SCRIPT: u64 = 1 << 20;

/// A script is part of it once the guard opens it, if the text so far has its name. So the code that
/// a guard merely searches is not.
#[derive(Default)]
pub struct GuardSource {
    words: HashSet<String>,
    scripts: HashSet<PathBuf>,
    patterns: Vec<PathBuf>,
}

impl GuardSource {
    pub fn add_command(&mut self, argv: &[OsString]) -> Vec<Need> {
        argv.iter().flat_map(|word| self.add(&word.to_string_lossy())).collect()
    }

    pub fn add_if_script(&mut self, path: &Path) -> Vec<Need> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_named = file_words(&name).next_back().is_some_and(|it| self.words.contains(it));
        if !is_named || !path.is_file() || !self.scripts.insert(path.into()) {
            return Vec::new();
        }
        read_script(path).map(|text| self.add(&text)).unwrap_or_default()
    }

    /// The patterns that a listing of `folder` may be for. Runtimes list folders too, with none.
    pub fn patterns_in(&self, folder: &Path) -> Vec<Need> {
        let in_folder = |pattern: &PathBuf| {
            let is_there = pattern.parent()?.canonicalize().ok()? == folder;
            is_there.then_some(Need::Pattern(folder.join(pattern.file_name()?)))
        };
        self.patterns.iter().filter_map(in_folder).collect()
    }

    /// Returns the variables that `text` may name and that are not set.
    fn add(&mut self, text: &str) -> Vec<Need> {
        self.words.extend(file_words(text).map(String::from));
        let wild = text.lines().filter(|line| line.contains(['*', '?'])).join("\n");
        for path in paths_read_by(&wild, &std::env::home_dir().unwrap_or_default()) {
            let is_wild = |it: &&Path| {
                it.file_name().is_some_and(|name| name.to_string_lossy().contains(['*', '?']))
            };
            self.patterns.extend(path.ancestors().filter(is_wild).last().map(PathBuf::from));
        }
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        let may_be_variable = |word: &&str| {
            word.len() > 2 && (word.contains('_') || !word.contains(char::is_lowercase))
        };
        let unset = words.filter(may_be_variable).filter(|it| std::env::var_os(it).is_none());
        unset.unique().map(|name| Need::Variable(name.into())).collect()
    }
}

fn file_words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && !"._-".contains(it)).filter(|it| !it.is_empty())
}

fn read_script(path: &Path) -> Option<String> {
    let (mut file, mut bytes) = (File::open(path).ok()?, vec![0; 2]);
    file.read_exact(&mut bytes).ok().filter(|()| bytes == b"#!" || has_script_extension(path))?;
    file.take(LONGEST_SCRIPT).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
