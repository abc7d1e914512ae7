//! Taking an agent's record of its conversation to another machine.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use deepcode_merge::{flush_all, remove_all};

use super::bundle::{Bundle, files_in};
use super::error::unexpected;
use crate::{Error, Result};

/// Beside these in an agent's folder is its private home, which has its login.
const RECORDS: [&str; 4] = ["projects", "sessions", "chats", "database"];
const BUILT_IN: &str = "native";

/// The files of a thread's folder that make up its conversation. It differs once any is written.
#[derive(Default, PartialEq)]
pub(super) struct Listing(Vec<(PathBuf, u64, i64, i64)>);

impl Listing {
    pub fn of(thread: &Path) -> Self {
        let agents = fs::read_dir(thread).into_iter().flatten().flatten();
        let folders = agents.flat_map(|agent| RECORDS.map(|name| agent.path().join(name)));
        let all = folders.chain([thread.join(BUILT_IN)]).flat_map(|it| files_in(thread, &it));
        // SQLite makes that index again, and trusts a stale one.
        let wanted = all.filter(|path| !path.to_string_lossy().ends_with("-shm"));
        let stamp = |path: PathBuf| {
            let found = thread.join(&path).symlink_metadata().ok()?;
            Some((path, found.len(), found.ctime(), found.ctime_nsec()))
        };
        let mut files: Vec<_> = wanted.filter_map(stamp).collect();
        files.sort_unstable();
        Self(files)
    }

    pub fn read(&self, thread: &Path) -> Result<Bundle> {
        Bundle::of_tasks(thread, self.0.iter().map(|(path, ..)| path.clone()))
    }
}

/// Makes `bundle` all that the folder `thread` has.
pub(super) fn replace(thread: &Path, bundle: &Bundle) -> Result<()> {
    let is_record = |path: &Path| {
        let inner = path.iter().nth(1).and_then(|name| name.to_str());
        path.starts_with(BUILT_IN) || inner.is_some_and(|name| RECORDS.contains(&name))
    };
    if let Some(path) = bundle.paths().find(|path| !is_record(path.as_path())) {
        return Err(unexpected(format!("{path} as part of a conversation")));
    }
    let draft = thread.with_extension("next");
    remove_all(&draft)?;
    bundle.unpack(&draft)?;
    flush_all(&draft)?;
    remove_all(thread)?;
    match draft.exists() {
        true => fs::rename(&draft, thread).map_err(Error::io("write", thread)),
        false => Ok(()),
    }
}
