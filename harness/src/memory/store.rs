//! One repository's notes: a Markdown file each, whose first line is its line in the index.
//!
//! Whoever changes them holds one lock, and files are replaced by rename. Everything here blocks.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::extensions::folders_in;

const MOST_NOTES: usize = 200;
/// In characters.
pub(super) const LONGEST_NOTE: usize = 8000;
const KEPT_VERSIONS: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error("cannot use the memory: {0}")]
    Io(#[from] io::Error),
    #[error("the note `{0}` is not as you last read it; read it, and try again")]
    Changed(String),
    #[error("there are {MOST_NOTES} notes already; merge or delete some")]
    Full,
    #[error("the memory has no earlier version")]
    NoVersion,
    #[error("the note's name or its length is not allowed")]
    Invalid,
}

/// What the `memory` tool asks of the store, which may be on another machine.
#[derive(Debug, Serialize, Deserialize)]
pub enum MemoryCall {
    Notes,
    /// Replaces a note, or with no `text` deletes it, if it is still what was `seen`.
    Put {
        name: String,
        seen: Option<String>,
        text: Option<String>,
    },
    KeepVersion,
}

/// Each note's text by its name, for [`MemoryCall::Notes`]. The error is for the model to read.
pub type MemoryAnswer = Result<BTreeMap<String, String>, String>;

/// The way to a store.
pub type MemoryLink = Arc<dyn Fn(MemoryCall) -> MemoryAnswer + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Memory {
    dir: PathBuf,
}

impl Memory {
    /// Creates nothing.
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    /// Each note's text, by its name.
    pub fn notes(&self) -> io::Result<BTreeMap<String, String>> {
        notes_in(&self.dir.join("notes"))
    }

    pub fn link(self) -> MemoryLink {
        Arc::new(move |call| self.answer(call).map_err(|error| error.to_string()))
    }

    fn answer(&self, call: MemoryCall) -> Result<BTreeMap<String, String>, MemoryError> {
        match call {
            MemoryCall::Notes => return Ok(self.notes()?),
            MemoryCall::Put { name, seen, text } => {
                self.put(&name, seen.as_ref(), text.as_deref())?
            }
            MemoryCall::KeepVersion => self.lock().and_then(|_lock| self.copy_notes())?,
        }
        Ok(BTreeMap::new())
    }

    fn put(
        &self,
        name: &str,
        seen: Option<&String>,
        text: Option<&str>,
    ) -> Result<(), MemoryError> {
        if name.contains('/') || text.is_some_and(|it| it.chars().count() > LONGEST_NOTE) {
            return Err(MemoryError::Invalid);
        }
        let _lock = self.lock()?;
        let notes = self.notes()?;
        match notes.get(name) {
            Some(now) if Some(now) != seen => Err(MemoryError::Changed(name.into())),
            None if text.is_some() && notes.len() >= MOST_NOTES => Err(MemoryError::Full),
            None if text.is_none() => Ok(()),
            _ => Ok(set(&self.dir.join("notes"), name, text)?),
        }
    }

    /// Brings the newest kept version back. What it replaces is kept in turn.
    pub fn restore(&self) -> Result<(), MemoryError> {
        self.versions().pop().ok_or(MemoryError::NoVersion)?;
        let _lock = self.lock()?;
        let wanted = notes_in(&self.versions().pop().ok_or(MemoryError::NoVersion)?)?;
        self.copy_notes()?;
        for name in wanted.keys().chain(self.notes()?.keys()) {
            set(&self.dir.join("notes"), name, wanted.get(name).map(String::as_str))?;
        }
        Ok(())
    }

    fn versions(&self) -> Vec<PathBuf> {
        folders_in(&self.dir.join("versions"))
    }

    fn copy_notes(&self) -> io::Result<()> {
        let (parent, older) = (self.dir.join("versions"), self.versions());
        let last =
            older.iter().filter_map(|it| it.file_name()?.to_str()?.parse::<u64>().ok()).max();
        fs::create_dir_all(&parent)?;
        let draft = tempfile::tempdir_in(&parent)?;
        self.notes()?.iter().try_for_each(|(name, text)| set(draft.path(), name, Some(text)))?;
        fs::rename(draft.path(), parent.join(format!("{:08}", last.unwrap_or(0) + 1)))?;
        older.iter().rev().skip(KEPT_VERSIONS - 1).try_for_each(fs::remove_dir_all)
    }

    fn lock(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.dir.join("notes"))?;
        let file = File::create(self.dir.join("lock"))?;
        file.lock()?;
        Ok(file)
    }
}

fn notes_in(dir: &Path) -> io::Result<BTreeMap<String, String>> {
    let is_gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    let mut notes = BTreeMap::new();
    let entries = match fs::read_dir(dir) {
        Err(error) if is_gone(&error) => return Ok(notes),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let file = entry.file_name();
        let Some(name) = file.to_str().and_then(|it| it.strip_suffix(".md")) else { continue };
        match fs::read(entry.path()) {
            Err(error) if is_gone(&error) => {}
            text => drop(notes.insert(name.into(), String::from_utf8_lossy(&text?).into())),
        }
    }
    Ok(notes)
}

fn set(dir: &Path, name: &str, text: Option<&str>) -> io::Result<()> {
    let path = dir.join(format!("{name}.md"));
    let Some(text) = text else { return fs::remove_file(path) };
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_data()?;
    draft.persist(path).map(drop).map_err(|error| error.error)
}
