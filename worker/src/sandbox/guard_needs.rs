//! Judging a guard by its [needs](super::needs): whether the sandbox withheld any of them.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use deepcode_types::Denial;
use itertools::Itertools;

use super::misses::{Miss, Outcome};
use super::needs::Need;
use super::{Denials, OutputScanner, Policy, WatchFailure};
use crate::paths::resolve;

impl OutputScanner {
    /// The user's files, sockets and hosts that a guard asked for and did not get.
    fn refused_to_guard(&self, needs: &[Need]) -> Vec<Denial> {
        let Some(policy) = &self.policy else { return Vec::new() };
        let of_file = |miss: &Miss| {
            let miss = miss.in_real_home(policy);
            let hidden = miss.may_blind_a_guard(policy).then(|| self.judge(&miss)).flatten();
            hidden.or_else(|| self.closed_socket(&miss.path))
        };
        let of_need = |need: &Need| match need {
            Need::File(miss) => Vec::from_iter(of_file(miss)),
            Need::Host(host) => Vec::from_iter(self.refusals.of(host)),
            Need::Pattern(path) => matching(path, policy).iter().filter_map(of_file).collect(),
            Need::Variable(_) => Vec::new(),
        };
        needs.iter().flat_map(of_need).collect()
    }

    /// Another program's socket in a writable folder, which only the broker tells from the task's own.
    fn closed_socket(&self, path: &Path) -> Option<Denial> {
        path.metadata().ok().filter(|it| it.file_type().is_socket())?;
        let denial = Denial::Socket(resolve(path).to_string_lossy().into());
        self.denials.all().contains(&denial).then_some(denial)
    }

    /// Why the task must fail, if a guard names a variable that was withheld from it.
    pub fn lacks_variable(&self, needs: &[Need]) -> Option<String> {
        let is_named = |name: &&String| needs.contains(&Need::Variable((*name).clone()));
        let names = self.withheld.iter().filter(is_named).unique().join(", ");
        (!names.is_empty()).then(|| {
            format!(
                "a hook that guards the agent names {names}, which is withheld as secret; export it \
                 and add it to `pass_env`, or add it to `withhold_env` if the hook works without it"
            )
        })
    }

    /// Notes what a guard was refused, but for a file that the call in its `input` names, which is
    /// returned.
    pub fn note_guard(&self, mut needs: Vec<Need>, input: &[u8], failed: bool) -> Option<Denial> {
        let policy = self.policy.as_ref()?;
        let operands = Need::take_operands(&mut needs, input, &[&policy.home, &policy.own_home()]);
        self.refused_to_guard(&needs).into_iter().for_each(|denial| self.denials.note(denial));
        if failed {
            self.note_misses(&Need::misses(&needs), Outcome::StepFailed);
        }
        self.refused_to_guard(&operands).pop()
    }

    /// Why the agent must stop, if the sandbox may be what broke this guard.
    pub fn broke_guard(&self, output: &str, exit_code: Option<i64>) -> Option<String> {
        if let Some(failure) = WatchFailure::find(output) {
            return Some(failure.reason().into());
        }
        let (found, (words, needs)) = (Denials::default(), Need::take_from(output));
        self.refused_to_guard(&needs).into_iter().for_each(|denial| found.note(denial));
        if exit_code == Some(0) {
            let Some(remedy) = found.blame("", false) else { return self.lacks_variable(&needs) };
            found.all().into_iter().for_each(|denial| self.denials.note(denial));
            return Some(format!(
                "a hook that guards the agent did not get all that it needs. {remedy}"
            ));
        }
        let (policy, refusals) = (Some(self.policy.clone()?), self.refusals.clone());
        let mut scanner = Self::new(policy, self.dir.clone(), found.clone(), refusals, Vec::new());
        scanner.scan(&words);
        scanner.note_misses(&Need::misses(&needs), Outcome::StepFailed);
        found.all().into_iter().for_each(|denial| self.denials.note(denial));
        // An unwatched guard that asks a server says only that it could not connect.
        let asks_server = needs.is_empty()
            && ["connect", "fetch failed"].iter().any(|it| words.to_lowercase().contains(it));
        let is_offline = |it: &Denial| {
            matches!(
                it,
                Denial::Host(_) | Denial::Offline(_) | Denial::Reserved(_) | Denial::Socket(_)
            )
        };
        let refused = self.denials.all().into_iter().filter(|it| asks_server && is_offline(it));
        refused.for_each(|it| found.note(it));
        let unknown = || {
            "It is not known why. If it needs a file or a host, give that with `deepcode allow`."
                .into()
        };
        let remedy =
            found.blame(&words, exit_code == Some(126)).or(exit_code.is_none().then(unknown))?;
        Some(format!(
            "a hook that guards the agent failed: {}. {remedy}",
            deepcode_text::tail(words.trim(), 500)
        ))
    }
}

/// What a shell would find for `pattern` outside the sandbox, by the paths that the guard would use.
fn matching(pattern: &Path, policy: &Policy) -> Vec<Miss> {
    let Some((folder, name)) = pattern.parent().zip(pattern.file_name()) else { return Vec::new() };
    let name = name.to_string_lossy();
    let Ok(glob) = globset::Glob::new(&name).map(|it| it.compile_matcher()) else {
        return Vec::new();
    };
    let entries = std::fs::read_dir(policy.as_users(folder)).into_iter().flatten().flatten();
    let found = entries.map(|entry| entry.file_name()).filter(|entry| {
        glob.is_match(entry) && (name.starts_with('.') || !entry.to_string_lossy().starts_with('.'))
    });
    found.map(|entry| Miss { path: folder.join(entry), is_write: false }).collect()
}
