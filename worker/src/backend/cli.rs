//! What an agent's CLI must be, and be allowed, for a turn to work.

use std::path::PathBuf;

use super::probe;
use crate::{ExecEnv, Program};

/// An installed CLI whose oldest working version we know.
pub struct Cli {
    pub program: PathBuf,
    pub oldest: &'static str,
    /// The command that installs the newest.
    pub upgrade: &'static str,
    /// The files with which a company can forbid all turns. They may not exist.
    pub policy_files: &'static [&'static str],
    /// The variable that names its folder, to which it may write even for `--version`.
    pub(super) home_variable: &'static str,
}

/// What a company's policy means for tasks, as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Restriction {
    /// They work, with less.
    Limits(String),
    /// Every one would fail.
    Forbids(String),
}

impl Cli {
    pub async fn version(&self, env: &ExecEnv) -> Option<String> {
        let mut program = Program::new([self.program.as_os_str(), "--version".as_ref()]);
        program.env.push((self.home_variable.into(), env.tmp.clone().into()));
        probe::version(env, program).await
    }

    /// A version that cannot be read is taken for a new one, as is that of a build from source.
    pub fn is_too_old(&self, version: &str) -> bool {
        let numbers = |text: &str| -> Option<Vec<u64>> {
            text.split(['-', '+']).next()?.split('.').map(|part| part.parse().ok()).collect()
        };
        numbers(version)
            .is_some_and(|found| found != [0, 0, 0] && Some(found) < numbers(self.oldest))
    }
}

#[cfg(test)]
mod tests {
    use crate::{Backend, Codex};

    #[test]
    fn versions_are_compared_by_their_numbers() {
        let cli = Codex { program: "codex".into() }.cli().unwrap();
        for old in ["0.144.4", "0.99.0", "0.157.9-alpha.1"] {
            assert!(cli.is_too_old(old), "{old}");
        }
        for fine in ["0.159.1", "0.1000.0", "1.0.0", "0.160.0-alpha.2", "0.0.0", "7f3a"] {
            assert!(!cli.is_too_old(fine), "{fine}");
        }
    }
}
