//! Choosing the runs of a repeated command, such as a check, whose opens are watched.
//!
//! Watching slows each open, and a signal can interrupt one that waits for the broker. So after its
//! first run, a command is watched only to explain a failure, and watching cannot make it fail twice
//! in a row.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use deepcode_types::Denial;
use parking_lot::Mutex;

use crate::{Ended, ExecEnv, Program};

/// The commands whose next run is not watched.
static UNWATCHED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

/// One run of a shell command.
pub struct Repeat {
    command: u64,
    pub is_watched: bool,
}

impl Repeat {
    pub fn of(program: &Program, env: &ExecEnv) -> Option<Self> {
        let mut hasher = DefaultHasher::new();
        (program.shell_command()?, env.checkout.as_ref().unwrap_or(&env.dir)).hash(&mut hasher);
        let command = hasher.finish();
        Some(Self { command, is_watched: !UNWATCHED.lock().contains(&command) })
    }

    pub fn ended(self, ended: Ended, env: &ExecEnv) {
        let Ended::Exited(exit) = ended else { return };
        let is_file =
            |it: &Denial| matches!(it, Denial::Read(_) | Denial::Write(_) | Denial::Protected(_));
        if !exit.success() && (!self.is_watched || env.denials.all().iter().any(is_file)) {
            UNWATCHED.lock().remove(&self.command);
        } else {
            UNWATCHED.lock().insert(self.command);
        }
    }
}
