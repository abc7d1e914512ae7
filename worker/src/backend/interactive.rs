//! Continuing a task's conversation in its CLI's own interface, outside the sandbox.
//!
//! The conversation is lent to the user's own folder, so that the CLI runs with their login and
//! settings as they are, and is taken back afterwards.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

/// A conversation that a person can continue.
pub struct Interactive {
    /// The command line that does so, once the conversation has been lent.
    pub argv: Vec<OsString>,
    /// The names of its files have this in them.
    pub(super) id: String,
    /// The folders of conversations: the task's, and the user's.
    pub(super) ours: PathBuf,
    pub(super) theirs: PathBuf,
}

impl Interactive {
    pub fn lend(&self) -> io::Result<()> {
        self.copy(&self.ours, &self.theirs).map(drop)
    }

    pub fn take_back(&self) -> io::Result<()> {
        for file in self.copy(&self.theirs, &self.ours)? {
            fs::remove_file(&file)?;
            let emptied = file.ancestors().skip(1).take_while(|dir| *dir != self.theirs);
            emptied.map(fs::remove_dir).take_while(Result::is_ok).for_each(drop);
        }
        Ok(())
    }

    /// Returns what it copied. The task could write to its own folder, so links are not followed. A
    /// newer file stays: it has what was said before a crash, or in a retry meanwhile.
    fn copy(&self, from: &Path, to: &Path) -> io::Result<Vec<PathBuf>> {
        let (mut folders, mut copied) = (vec![PathBuf::new()], Vec::new());
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(from.join(&folder))? {
                let entry = entry?;
                let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
                let name = entry.file_name().to_string_lossy().into_owned();
                if kind.is_dir() && !to.join(&path).is_symlink() {
                    folders.push(path);
                } else if kind.is_file() && name.contains(&self.id) && name.ends_with(".jsonl") {
                    let there = to.join(&path).symlink_metadata().and_then(|it| it.modified());
                    if there.ok() > Some(entry.metadata()?.modified()?) {
                        continue;
                    }
                    fs::create_dir_all(to.join(&folder))?;
                    let copy = tempfile::NamedTempFile::new_in(to.join(&folder))?;
                    fs::copy(entry.path(), &copy)?;
                    copy.as_file().sync_data()?;
                    copy.persist(to.join(&path))?;
                    copied.push(entry.path());
                }
            }
        }
        Ok(copied)
    }
}
