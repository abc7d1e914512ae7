//! Running a failed command again, watched, to name the files that it was refused in silence.
//!
//! Watching is slow and keeps debuggers from working, so the run that gives the verdict is never watched.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::Duration;

use deepcode_types::{Denial, NetworkMode};
use parking_lot::Mutex;

use super::misses::{Outcome, WatchMode};
use crate::paths::resolve;
use crate::{Denials, ExecEnv, Network, Program, SandboxMode, Stop};

/// Programs look for their files early, and someone is waiting.
const LONGEST: Duration = Duration::from_secs(30);

/// What was found for each command that has not passed since.
static FOUND: Mutex<BTreeMap<u64, Vec<Denial>>> = Mutex::new(BTreeMap::new());

/// What a second run may do. It never writes outside its slot, or uses another program's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rerun {
    /// A check or `setup`, which is made to be repeated.
    Build,
    /// Likewise, but it has passed, so dot-files are not named.
    PassedBuild,
    /// It runs beside checks that count, so it is offline, and cannot disturb a database of theirs.
    RejectedBuild,
    /// It is offline, and cannot write to the worktree.
    Hook,
    /// Likewise. Its task has failed, so even the files that tools try by themselves are named.
    Task,
}

impl ExecEnv {
    /// Whether [`Self::rerun`] can find anything here.
    pub fn can_watch(&self) -> bool {
        self.rerun_watcher().is_some()
    }

    /// Notes what `program`, which has just failed, was refused. That takes one more run, whose
    /// findings stand for each later failure until the program has [passed](Self::note_pass).
    pub async fn explain_failure(&self, program: Program, rerun: Rerun, stop: &Stop) {
        let key = self.key_of(&program);
        let known = FOUND.lock().get(&key).cloned();
        let found = match known {
            Some(known) => known,
            None => self.rerun(program, rerun, stop).await,
        };
        found.iter().for_each(|denial| self.denials.note(denial.clone()));
        if !stop.is_requested() {
            FOUND.lock().insert(key, found);
        }
    }

    pub fn note_pass(&self, program: &Program) {
        FOUND.lock().remove(&self.key_of(program));
    }

    fn key_of(&self, program: &Program) -> u64 {
        let mut hasher = DefaultHasher::new();
        let project = self.checkout.as_ref().unwrap_or(&self.dir);
        (&program.argv, project, &self.subfolder, &self.readable, &self.writable).hash(&mut hasher);
        hasher.finish()
    }

    /// The files that `program` is refused when it runs again.
    pub async fn rerun(&self, program: Program, rerun: Rerun, stop: &Stop) -> Vec<Denial> {
        if !self.can_watch() {
            return Vec::new();
        }
        let mut env = Self { denials: Denials::default(), sockets: Vec::new(), ..self.clone() };
        // Only this run is refused these, so they explain nothing.
        let mut taken = std::mem::take(&mut env.writable);
        env.readable.extend_from_slice(&taken);
        if !matches!(rerun, Rerun::Build | Rerun::PassedBuild) {
            env.network = Network::new(NetworkMode::Off, None);
        }
        if matches!(rerun, Rerun::Hook | Rerun::Task) {
            env.mode = SandboxMode::ReadOnly;
            taken.push(self.dir.clone());
            taken.extend_from_slice(&self.own);
        }
        let failure = match rerun {
            Rerun::PassedBuild => Outcome::Succeeded,
            Rerun::Build | Rerun::RejectedBuild | Rerun::Hook => Outcome::StepFailed,
            Rerun::Task => Outcome::TaskFailed,
        };
        let (program, stop) = (Program { watch: Some(WatchMode::Rerun), ..program }, stop.child());
        let running = env.capture_step(program, failure, &[], 1 << 20, &stop);
        if let (Err(error), _) = stop.after(LONGEST, running).await {
            tracing::warn!(%error, "cannot run a command to see what it is refused");
        }
        let is_taken = |path: &str| taken.iter().any(|it| Path::new(path).starts_with(resolve(it)));
        let is_file = |denial: &Denial| match denial {
            Denial::Read(_) => true,
            Denial::Write(path) | Denial::Protected(path) => !is_taken(path),
            _ => false,
        };
        env.denials.all().into_iter().filter(is_file).collect()
    }
}
