//! Judging a guard by its [needs](super::needs): whether the sandbox withheld any of them.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use deepcode_types::{Denial, Host};
use itertools::Itertools;
use rustix::fs::Access;

use super::guard_code::names_in;
use super::misses::{Miss, Outcome};
use super::needs::Need;
use super::routine::{is_optional_socket, is_routine};
use super::system::bound_sockets;
use super::{Denials, OutputScanner, Policy, UNWATCHED_GUARDS, WatchFailure};
use crate::network::listeners::is_closed;
use crate::paths::resolve;

/// What a guard lacks that `deepcode allow` cannot give.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UnmetNeed {
    #[error(
        "a hook that guards the agent tried to reach {0}, which the sandbox did not let \
         through; if it works without that, set {UNWATCHED_GUARDS}=1"
    )]
    Peer(String),
    #[error(
        "a hook that guards the agent names {}, which is withheld as secret; export it and add \
         it to `pass_env`, or add it to `withhold_env` if the hook works without it",
        .0.join(", ")
    )]
    Variables(Vec<String>),
}

impl OutputScanner {
    /// The user's files, sockets and hosts that a guard asked for and did not get.
    fn refused_to_guard(&self, needs: &[Need]) -> Vec<Denial> {
        let Some(policy) = &self.policy else { return Vec::new() };
        let of_file = |miss: &Miss| {
            let miss = miss.in_real_home(policy);
            let hidden = miss.may_blind_a_guard(policy).then(|| self.judge(&miss)).flatten();
            hidden.or_else(|| {
                closed_socket(&miss.path).filter(|_| !policy.outside(&miss.path).exists())
            })
        };
        let of_need = |need: &Need| match need {
            Need::File(miss) => Vec::from_iter(of_file(miss)),
            Need::Socket(path) => Vec::from_iter(closed_socket(&policy.outside(path))),
            Need::Host(host) => Vec::from_iter(self.refusals.of(host)),
            Need::Pattern(path) => matching(path, policy).iter().filter_map(of_file).collect(),
            Need::Listing(folder) => Vec::from_iter(partly_hidden(folder, policy)),
            _ => Vec::new(),
        };
        needs.iter().flat_map(of_need).collect()
    }

    fn unmet_need(&self, needs: &[Need]) -> Option<UnmetNeed> {
        let has_broker = self.policy.as_ref()?.machine.has_broker;
        let is_down = |host: &Host| host.is_local() && host.port().is_some_and(is_closed);
        let out_of_reach = |need: &Need| match need {
            Need::AbstractSocket(name) if bound_sockets().contains(name) => {
                Some(format!("the abstract socket {name}"))
            }
            Need::Datagram(host) => Some(format!("{host} over UDP")),
            Need::Outside(host) if !has_broker && !is_down(host) => {
                Some(format!("{host} without its proxy"))
            }
            _ => None,
        };
        let peer = needs.iter().find_map(out_of_reach);
        peer.map(UnmetNeed::Peer).or_else(|| self.lacks_variable(needs))
    }

    fn lacks_variable(&self, needs: &[Need]) -> Option<UnmetNeed> {
        let policy = self.policy.as_ref().filter(|_| !self.withheld.is_empty())?;
        let named = |need: &Need| match need {
            Need::Variable(name) if self.withheld.contains(name) => vec![name.clone()],
            Need::Code(file) => match resolve(&policy.outside(file)) {
                file if policy.may_read(&file) || policy.may_write(&file) => {
                    names_in(&file, &self.withheld)
                }
                _ => Vec::new(),
            },
            _ => Vec::new(),
        };
        let names = needs.iter().flat_map(named).unique().collect_vec();
        (!names.is_empty()).then_some(UnmetNeed::Variables(names))
    }

    /// Notes what a guard was refused. Returns a hidden file that the call in its `input` names, which
    /// is not noted, and its unmet need.
    pub fn note_guard(
        &self,
        mut needs: Vec<Need>,
        input: &[u8],
        failed: bool,
    ) -> (Option<Denial>, Option<UnmetNeed>) {
        let Some(policy) = &self.policy else { return (None, None) };
        let operands = Need::take_operands(&mut needs, input, &[&policy.home, &policy.own_home()]);
        self.refused_to_guard(&needs).into_iter().for_each(|denial| self.denials.note(denial));
        if failed {
            self.note_misses(&Need::misses(&needs), Outcome::StepFailed);
        }
        (self.refused_to_guard(&operands).pop(), self.unmet_need(&needs))
    }

    /// Why the agent must stop, if the sandbox may be what broke this guard.
    pub fn broke_guard(&self, output: &str, exit_code: Option<i64>) -> Option<String> {
        if let Some(failure) = WatchFailure::find(output) {
            return Some(failure.reason().into());
        }
        let (found, (words, needs)) = (Denials::default(), Need::take_from(output));
        self.refused_to_guard(&needs).into_iter().for_each(|denial| found.note(denial));
        if exit_code == Some(0) {
            let Some(remedy) = found.blame("", false) else {
                return self.unmet_need(&needs).map(|it| it.to_string());
            };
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

/// The refusal of `path`, if it is a socket that the user can connect to.
fn closed_socket(path: &Path) -> Option<Denial> {
    path.metadata().ok().filter(|it| it.file_type().is_socket() && !is_optional_socket(path))?;
    rustix::fs::access(path, Access::WRITE_OK).ok()?;
    Some(Denial::Socket(resolve(path).to_string_lossy().into()))
}

/// The folder to allow, if a listing of `folder` has left out something of the user's.
fn partly_hidden(folder: &Path, policy: &Policy) -> Option<Denial> {
    let seen = Miss { path: folder.into(), is_write: false }.in_real_home(policy);
    let folder = resolve(&policy.as_users(&seen.path));
    // Those hold the guard's own scratch files.
    let is_scratch = ["/tmp", "/var/tmp"].iter().any(|it| folder == Path::new(it));
    let is_the_machines = folder.starts_with("/proc") || folder.starts_with("/dev");
    if is_scratch
        || is_the_machines
        || policy.may_read(&folder)
        || is_routine(&folder, &policy.home)
    {
        return None;
    }
    let mut entries = std::fs::read_dir(&folder).ok()?.flatten().map(|entry| entry.path());
    let lacks_any =
        entries.any(|it| !is_routine(&it, &policy.home) && policy.denial(&it, false).is_some());
    lacks_any.then(|| Denial::Read(folder.to_string_lossy().into()))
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
