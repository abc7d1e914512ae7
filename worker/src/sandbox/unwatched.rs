//! The ways in which watching a guard can fail. Each one fails the task, since nothing then shows
//! that the guard had its files.

/// Set by a user who accepts unwatched guards: `1` for all, and `some` for those that must be.
pub const UNWATCHED_GUARDS: &str = "DEEPCODE_UNWATCHED_GUARDS";

/// A guard's misses are read up to this many bytes.
pub const MOST_MISS_BYTES: usize = 2 << 20;

/// The watcher's line on the stderr of a guard that has made many calls.
pub const SLOWED: &str = "deepcode: the sandbox watches this hook, which slows it\n";

/// A guard that an agent's CLI runs out of the watcher's sight. It holds the guard's description.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0} guards the agent, and cannot be watched for what the sandbox hides from it; `deepcode \
     allow` the files and hosts that it uses, and set {UNWATCHED_GUARDS}=some"
)]
pub struct UnwatchedGuard(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchFailure {
    Forbidden,
    NotStarted,
    TooManyMisses,
    /// After the watcher had said [`SLOWED`]. Any other timeout is the guard's own.
    TimedOut,
}

impl WatchFailure {
    /// What the user is told, which is also how the watcher reports it.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Forbidden => {
                "a hook that guards the agent cannot be watched for hidden files, as that takes \
                 Linux's `ptrace`; `deepcode allow` the files that your guards read, and set \
                 DEEPCODE_UNWATCHED_GUARDS=1"
            }
            Self::NotStarted => {
                "a hook that guards the agent cannot be watched for hidden files, as deepcode's \
                 program did not start; if an upgrade has removed it, start deepcode again"
            }
            Self::TooManyMisses => {
                "a hook that guards the agent looked for too many missing files to check; \
                 `deepcode allow` the files that it reads, and set DEEPCODE_UNWATCHED_GUARDS=1"
            }
            Self::TimedOut => {
                "a hook that guards the agent timed out, and the sandbox slows it by watching it; \
                 raise its `timeout`"
            }
        }
    }

    /// The failure that a watcher has reported in `output`.
    pub fn find(output: &str) -> Option<Self> {
        let reported = [Self::Forbidden, Self::NotStarted, Self::TooManyMisses];
        reported.into_iter().find(|it| output.contains(it.reason()))
    }
}
