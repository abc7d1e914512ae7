//! The paths that the broker changes for a program.

use std::path::Path;

use super::call::Caller;
use crate::Keepers;
use crate::paths::resolve;
use crate::sandbox::records::Kind;
use crate::sandbox::{Area, Policy};

pub struct BrokerPolicy {
    policy: Policy,
    /// The working folder, if something in it is closed.
    work: Option<Area>,
}

impl BrokerPolicy {
    /// `None` if Landlock can do all that is needed.
    pub fn new(policy: Policy, dir: &Path) -> Option<Self> {
        let dir = resolve(dir);
        let work = policy.write.iter().find(|it| it.root == dir && !it.except.is_empty()).cloned();
        (work.is_some() || policy.records.is_some()).then_some(Self { policy, work })
    }

    /// Whether the calls of this process are worth reading.
    pub fn serves(&self, caller: &Caller) -> bool {
        let keepers = self.policy.records.as_ref().map(|records| records.keepers);
        keepers != Some(Keepers::Hooks) || caller.has_variable("CLAUDE_PROJECT_DIR")
    }

    /// Whether `path` is in the working folder, and neither in nor on the way to what is closed.
    pub fn is_work(&self, path: &Path) -> bool {
        // Some file systems take `.GIT` for `.git`.
        let meets = |hole: &Path| hole.iter().zip(path).all(|(a, b)| a.eq_ignore_ascii_case(b));
        self.work.as_ref().is_some_and(|Area { root, except }| {
            path.starts_with(root) && !except.iter().any(|hole| meets(hole))
        })
    }

    pub fn is_record(&self, path: &Path, kind: Kind) -> bool {
        !self.is_granted(path)
            && self.policy.records.as_ref().is_some_and(|records| records.allows(path, kind))
    }

    /// Whether what is at `from` may also, or instead, be at `to`.
    pub fn may_move(&self, from: &Path, to: &Path) -> bool {
        let is_open = |path: &Path| self.is_work(path) || self.is_granted(path);
        // Where the program writes by itself, it could swap a file for a link.
        let is_steady =
            |path: &Path| self.is_record(path, Kind::File) && !self.policy.may_write(path);
        let ends = [from, to];
        ends.iter().any(|end| self.is_work(end)) && ends.into_iter().all(is_open)
            || ends.into_iter().all(is_steady)
    }

    /// Whether Landlock lets the program do anything to `path`.
    fn is_granted(&self, path: &Path) -> bool {
        let holds =
            |it: &Area| it.except.is_empty() && path.starts_with(&it.root) && path != it.root;
        self.policy.write.iter().any(holds)
    }
}
