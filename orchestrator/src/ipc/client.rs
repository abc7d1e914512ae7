//! The end of the socket that is inside a task.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use deepcode_merge::Repo;

use super::{Answer, Call, ParentLink, SOCKET, with_socket_path};
use crate::Error;

impl ParentLink {
    /// The link of the task that this process belongs to, if it belongs to one.
    pub fn of_this_task() -> Option<Self> {
        Self::from_scope(deepcode_worker::enclosing_scopes().first()?)
    }

    /// Like [`Self::of_this_task`], unless `dir` is in some other repository, as when a task's test
    /// suite runs deepcode on a scratch one.
    pub fn of_task_in(dir: &Path) -> Option<Self> {
        let scope = deepcode_worker::enclosing_scopes().into_iter().next()?;
        let is_other = Repo::discover(dir)
            .is_ok_and(|repo| !repo.is_slot() && !scope.starts_with(repo.state_dir()));
        Self::from_scope(&scope).filter(|_| !is_other)
    }

    fn from_scope(scope: &Path) -> Option<Self> {
        let dir = scope.parent()?.to_owned();
        let broken = |dir: &Path| Error::io("reach the run's parent through", dir.join(SOCKET));
        Some(Self(Arc::new(move |call| exchange(&dir, &call).map_err(broken(&dir)))))
    }
}

fn exchange(run_dir: &Path, call: &Call) -> io::Result<Answer> {
    let mut stream = with_socket_path(run_dir, |path| UnixStream::connect(path))?;
    stream.write_all((serde_json::to_string(call)? + "\n").as_bytes())?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Tells a run's coordinator that a request is waiting. Without this it finds out a moment later.
pub(crate) fn ring(run_dir: &Path) {
    with_socket_path(run_dir, |path| UnixStream::connect(path)).ok();
}
