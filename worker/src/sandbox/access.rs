//! The sandbox's policy, for checking file operations that are done for a task from outside it.

use std::path::{Path, PathBuf};

use super::{Policy, guarded};
use crate::{ExecEnv, ProcessError, Program, environment};

/// What a task's programs may read and write. Paths are absolute, with every symlink resolved.
#[derive(Clone, Debug)]
pub struct Access {
    policy: Option<Policy>,
    credentials: Vec<PathBuf>,
}

impl ExecEnv {
    /// Works out the policy that a program started now would get. It blocks.
    pub fn access(&self) -> Result<Access, ProcessError> {
        let program = Program::default();
        let mut env = environment::build(self, &program)?;
        let policy = Policy::new(self, &program, &mut env);
        let mut credentials = guarded::credentials(self, &mut env, &[]);
        credentials.extend(guarded::missing_credentials(self));
        Ok(Access { policy, credentials })
    }
}

impl Access {
    pub fn may_read(&self, path: &Path) -> bool {
        self.policy.as_ref().is_none_or(|policy| policy.may_read(path))
    }

    pub fn may_write(&self, path: &Path) -> bool {
        self.policy.as_ref().is_none_or(|policy| policy.may_write(path))
    }

    /// Whether the user's credentials are, or would be, kept there. No mode changes the answer.
    pub fn is_credential(&self, path: &Path) -> bool {
        self.credentials.iter().any(|credential| path.starts_with(credential))
    }
}
