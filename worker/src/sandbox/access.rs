//! The sandbox's policy, for checking file operations that are done for a task from outside it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use deepcode_types::Denial;

use super::{Denials, Policy, guarded};
use crate::{ExecEnv, ProcessError, Program, environment};

/// What a task's programs may read and write. Paths are absolute, with every symlink resolved.
#[derive(Clone)]
pub struct Access {
    policy: Option<Arc<Policy>>,
    credentials: Vec<PathBuf>,
    home: PathBuf,
    denials: Denials,
}

impl ExecEnv {
    /// Works out the policy that a program started now would get. It blocks.
    pub fn access(&self) -> Result<Access, ProcessError> {
        let program = Program::default();
        let mut env = environment::build(self, &program)?;
        let policy = Policy::new(self, &program, &mut env)?.map(Arc::new);
        let mut credentials = guarded::credentials(self, &[]);
        credentials.extend(guarded::missing_credentials(self));
        let home = env.expand("~").unwrap_or_default();
        Ok(Access { policy, credentials, home, denials: self.denials.clone() })
    }
}

impl Access {
    /// What `~` means to the task.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Where the file is that the task knows as `path`. Its `/tmp` and home folder are its own.
    pub fn outside(&self, path: &Path) -> PathBuf {
        self.policy.as_ref().map_or_else(|| path.into(), |policy| policy.outside(path))
    }

    pub fn may_read(&self, path: &Path) -> bool {
        self.policy.as_ref().is_none_or(|policy| policy.may_read(path))
    }

    pub fn may_write(&self, path: &Path) -> bool {
        self.policy.as_ref().is_none_or(|policy| policy.may_write(path))
    }

    /// If the sandbox is why `path` could not be used, notes that and returns it.
    pub fn note_failure(&self, path: &Path, is_write: bool) -> Option<Denial> {
        let denial = self.policy.as_ref()?.denial(path, is_write)?;
        self.denials.note(denial.clone());
        Some(denial)
    }

    /// Whether the user's credentials are, or would be, kept there. No mode changes the answer.
    pub fn is_credential(&self, path: &Path) -> bool {
        self.credentials.iter().any(|credential| path.starts_with(credential))
    }
}
