//! Collecting what the sandbox has refused.
//!
//! A connection is refused by our own code, so each one is known. A file is refused by the kernel,
//! which tells nobody, so it is found in the error that the program prints, or among its
//! [misses](super::misses).

use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock};

use deepcode_types::Denial;
use regex::Regex;
use rustix::fs::Access;
use tokio::sync::watch;

use super::Policy;
use super::misses::{Miss, Outcome, needed, worth_naming};
use super::named::paths_read_by;
use super::policy::Right;
use crate::network::Refusals;
use crate::paths::{is_within, resolve};

/// A program that tries everything must not flood the log.
const MOST: usize = 50;
const MOST_PATHS: usize = 2000;
const LONGEST_LINE: usize = 4096;

/// What was refused so far, each thing once. Clones share it.
#[derive(Clone, Default)]
pub struct Denials(Arc<watch::Sender<Vec<Denial>>>);

impl Denials {
    pub fn note(&self, denial: Denial) {
        self.0.send_if_modified(|all| {
            let is_new = all.len() < MOST && !all.contains(&denial);
            all.extend(is_new.then_some(denial));
            is_new
        });
    }

    pub fn all(&self) -> Vec<Denial> {
        self.0.borrow().clone()
    }

    /// Waits until there are more than `known`, and returns the next. Cancel-safe.
    pub async fn after(&self, known: usize) -> Denial {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(next) = changes.borrow_and_update().get(known) {
                return next.clone();
            }
            // It cannot fail, as `self` holds the sender.
            changes.changed().await.ok();
        }
    }

    /// What to tell the user, if the sandbox may be why a program failed with these `words`.
    pub fn blame(&self, words: &str, is_unrunnable: bool) -> Option<String> {
        let causes = [
            "permission denied",
            "read-only file system",
            "operation not permitted",
            "cross-device link",
        ];
        // A script that lacks its executable bit is refused anywhere.
        let sounds_refused =
            !is_unrunnable && causes.iter().any(|cause| words.to_lowercase().contains(cause));
        let guess = || "If the sandbox refused it a path, give that with `deepcode allow`.".into();
        self.all().first().map(Denial::explained).or_else(|| sounds_refused.then(guess))
    }

    /// A line for each, to follow a program's output.
    pub fn explained(&self) -> String {
        self.all().iter().map(|denial| format!("[{}]\n", denial.explained())).collect()
    }
}

impl Policy {
    /// Dotfiles are often links, and allowing the target would not show the link.
    fn is_hidden_link(&self, path: &Path) -> bool {
        let (users, ours) = (self.as_users(path), self.outside(path));
        let is_in_home = is_within(&users, &self.home)
            && !self.may_read(&users)
            && !self.protected.iter().any(|it| is_within(&users, it));
        let real = resolve(&users);
        is_in_home && real != users && !(ours.exists() && self.may_read(&real))
    }

    /// What was refused, if the user could have used `path` and the program could not.
    pub(crate) fn denial(&self, path: &Path, is_write: bool) -> Option<Denial> {
        let real = resolve(&self.as_users(path));
        let name = |path: &Path| path.to_string_lossy().into_owned();
        let can = |path: &Path, access| rustix::fs::access(path, access).is_ok();
        let found = real.metadata().ok();
        if real.starts_with("/proc") || self.sockets.contains(&real) || self.may_write(&real) {
            return None;
        } else if found.as_ref().is_some_and(|it| it.file_type().is_socket()) {
            return Some(Denial::Socket(name(&real)));
        } else if !is_write && self.is_hidden_link(path) && can(&real, Access::READ_OK) {
            return Some(Denial::Read(name(&self.as_users(path))));
        } else if !is_write {
            let leads_on = self.rules.iter().any(|rule| is_within(&rule.path, &real));
            let is_hidden = !self.may_read(&real) && !leads_on && can(&real, Access::READ_OK);
            return is_hidden.then(|| Denial::Read(name(&real)));
        }
        let place =
            real.ancestors().find(|it| it.exists()).filter(|it| can(it, Access::WRITE_OK))?;
        let is_own =
            self.rule(place).is_some_and(|it| it.right == Right::Write && it.path == place);
        if self.private.iter().any(|private| is_within(&real, private)) || is_own {
            None
        } else if self.protected.iter().any(|closed| is_within(&real, closed)) {
            Some(Denial::Protected(name(&real)))
        } else {
            // All of the home folder is too much to ask for.
            Some(Denial::Write(name(
                if is_within(&self.home, place) && place != Path::new("/tmp") {
                    &real
                } else {
                    place
                },
            )))
        }
    }
}

static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    let words = "ermission denied|o such file|ead-only file system|ot permitted|not found|nonexistent\
                 |not exist|annot find|an't open|ENOENT|EACCES|EROFS|EPERM";
    Regex::new(words).expect("a valid pattern")
});

const WRITING: [&str; 9] =
    ["read-only", "erofs", "creat", "touch", "mkdir", "writ", "chmod", "changing", "remove"];

/// Reads one program's output and misses for the files that it was refused.
pub(crate) struct OutputScanner {
    pub(super) policy: Option<Arc<Policy>>,
    pub(super) dir: PathBuf,
    pub(super) denials: Denials,
    pub(super) refusals: Refusals,
    /// The names of the secrets that the program lacks.
    pub(super) withheld: Vec<String>,
    unfinished: String,
    tried: usize,
}

impl OutputScanner {
    pub fn new(
        policy: Option<Arc<Policy>>,
        dir: PathBuf,
        denials: Denials,
        refusals: Refusals,
        withheld: Vec<String>,
    ) -> Self {
        Self { policy, dir, denials, refusals, withheld, unfinished: String::new(), tried: 0 }
    }

    /// What was refused, if the user could have used the path.
    pub(super) fn judge(&self, miss: &Miss) -> Option<Denial> {
        let policy = self.policy.as_ref()?;
        let user_could = needed(&policy.as_users(&miss.path), miss.is_write).exists();
        let denial = user_could.then(|| policy.denial(&miss.path, miss.is_write)).flatten();
        denial.or_else(|| self.beside_checkout(miss.path.to_str()?))
    }

    pub fn note_misses(&self, misses: &[Miss], outcome: Outcome) {
        let Some(policy) = &self.policy else { return };
        let misses = Vec::from_iter(misses.iter().map(|miss| miss.in_real_home(policy)));
        let found = worth_naming(&misses, outcome, (policy, &self.dir), |miss| self.judge(miss));
        found.into_iter().for_each(|denial| self.denials.note(denial));
    }

    /// Notes the hidden files in the text of a `command` that failed and named none.
    pub fn note_operands(&self, command: &str) {
        let Some(policy) = &self.policy else { return };
        let miss = |path| Miss { path, is_write: false };
        let is_hidden = |path: &PathBuf| !policy.may_read(&resolve(path)) || !path.exists();
        let paths = paths_read_by(command, &policy.own_home()).filter(is_hidden);
        self.note_misses(&Vec::from_iter(paths.map(miss)), Outcome::StepFailed);
    }

    /// Takes the next piece of output. A last line with no line feed is read when this is dropped.
    pub fn push(&mut self, text: &str) {
        let (lines, rest) = text.split_at(text.rfind('\n').map_or(0, |at| at + 1));
        if !lines.is_empty() {
            let whole = std::mem::take(&mut self.unfinished) + lines;
            self.scan(&whole);
        }
        if self.unfinished.len() + rest.len() < LONGEST_LINE {
            self.unfinished += rest;
        }
    }

    pub fn scan(&mut self, text: &str) {
        let Some(policy) = &self.policy else { return };
        if cfg!(target_os = "macos") {
            text.lines()
                .filter_map(super::seatbelt::refused_port)
                .for_each(|it| self.denials.note(it));
        }
        if self.tried > MOST_PATHS || !text.contains('/') || !FAILURE.is_match(text) {
            return;
        }
        for line in text.lines().filter(|line| line.len() < LONGEST_LINE && FAILURE.is_match(line))
        {
            let lower = line.to_lowercase();
            let words = lower.split_whitespace().filter(|word| !word.contains('/'));
            let says_write =
                words.into_iter().any(|word| WRITING.iter().any(|it| word.contains(it)));
            let is_denied = lower.contains("permission denied") || lower.contains("eacces");
            let quoted = line.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2);
            let plain = line.split([' ', '\t', '\'', '"', '`', '‘', '’', ':', ',', '(', ')']);
            for word in quoted.chain(line.split(": ")).chain(plain) {
                if !(word.starts_with('/') || word.starts_with("../")) || self.tried > MOST_PATHS {
                    continue;
                }
                self.tried += 1;
                let path = self.dir.join(word);
                // A shell names itself and the script before the file that it could not use.
                let is_speaker = line.starts_with(word) && policy.may_read(&resolve(&path));
                let is_write =
                    says_write || is_denied && (!path.exists() || policy.may_read(&resolve(&path)));
                let denial = policy.denial(&path, is_write).or_else(|| self.beside_checkout(word));
                if let Some(denial) =
                    denial.filter(|_| !is_speaker && (path.exists() || !word.contains(' ')))
                {
                    self.denials.note(denial);
                }
            }
        }
    }

    /// Notes a socket that the program could not connect to, if there is one at `path`.
    pub fn note_socket(&self, path: &Path) {
        let real = resolve(path);
        if real.metadata().is_ok_and(|found| found.file_type().is_socket()) {
            self.denials.note(Denial::Socket(real.to_string_lossy().into()));
        }
    }

    /// `../sibling`, which the checkout has and the slot has not.
    fn beside_checkout(&self, word: &str) -> Option<Denial> {
        let policy = self.policy.as_ref()?;
        let rest = word.strip_prefix("../").map(Path::new);
        let rest = rest.or_else(|| Path::new(word).strip_prefix(self.dir.parent()?).ok())?;
        let Component::Normal(name) = rest.components().next()? else { return None };
        let sibling = policy.checkout.parent()?.join(name);
        policy.denial(&sibling, false).filter(|_| !self.dir.with_file_name(name).exists())
    }
}

impl Drop for OutputScanner {
    fn drop(&mut self) {
        let last = std::mem::take(&mut self.unfinished);
        self.scan(&last);
    }
}
