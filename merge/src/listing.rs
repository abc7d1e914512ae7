//! What is in the checkout, committed or not.

use crate::git::fields;
use crate::{Repo, RepoPath, Result};

impl Repo {
    /// The checkout's files that are tracked or could be. A bare repository has none.
    pub fn unignored_files(&self) -> Result<Vec<RepoPath>> {
        let Some(_) = self.checkout() else { return Ok(Vec::new()) };
        self.git.call("ls-files -z -co --exclude-standard").path_list()
    }

    /// Those of `paths` that git would ignore in the checkout. A folder's path ends with a slash.
    pub fn ignored(&self, paths: &[RepoPath]) -> Result<Vec<RepoPath>> {
        let Some(_) = self.checkout() else { return Ok(Vec::new()) };
        let call = self.git.call("check-ignore -z --stdin --no-index");
        Ok(fields(&call.paths(paths).ask()?.unwrap_or_default()).map(RepoPath::new).collect())
    }
}
