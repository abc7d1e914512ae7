//! `deepcode doctor --check`: running the project's check plainly and in a slot, and explaining any
//! difference.

use std::collections::BTreeMap;
use std::sync::Arc;

use deepcode_config::settings::{Layer, Settings};
use deepcode_merge::Oid;
use deepcode_run::{CheckFailure, Event, Gate};
use deepcode_secrets::{is_secret, is_secret_name, matches};
use deepcode_worker::{
    Activity, Denial, ExecEnv, HOST_SCOPE, Level, Program, SandboxMode, Stop, probe_sandbox,
};
use parking_lot::Mutex;

use super::{Workspace, default_check};
use crate::executor::{CheckSpec, Events, Executor, Judge, Verdict};
use crate::{Error, Result, layout};

/// One check, run in both places.
pub struct Comparison {
    /// The command.
    pub check: String,
    /// In the checkout as it is, with no sandbox and no `setup`.
    pub plain: Trial,
    /// On the last commit, as a run would check it.
    pub in_slot: Trial,
    /// What differs between the two places, likeliest first. Empty if they gave the same.
    pub causes: Vec<Cause>,
}

/// What came of a check.
pub struct Trial {
    /// `None` if it passed.
    pub failure: Option<CheckFailure>,
    /// The numbers that it printed before words such as "passed" and "skipped", added up.
    pub counts: BTreeMap<&'static str, u64>,
}

/// Something that the checkout has and a slot has not.
pub enum Cause {
    /// The sandbox refused it.
    Denied(Denial),
    /// Variables that the tests read.
    Withheld(Vec<String>),
    /// Files with edits that are not committed.
    Uncommitted(Vec<String>),
    /// Ignored files of settings, such as `.env`.
    IgnoredFiles(Vec<String>),
    /// Installed packages, where there is no `setup`.
    NoSetup(Vec<String>),
    /// At the `basic` level, `/tmp` is closed and no datagram is sent. It holds what unlocks `full`.
    BasicLevel(Option<String>),
}

impl Comparison {
    /// Whether both passed or both failed, with the same counts.
    pub fn is_same(&self) -> bool {
        self.plain.failure.is_some() == self.in_slot.failure.is_some()
            && self.plain.counts == self.in_slot.counts
    }
}

impl Workspace {
    /// `None` if the project has no check, or was stopped. `begin` hears of each of the two runs.
    pub fn compare_check(
        &self,
        stop: &Stop,
        begin: impl Fn(&str, bool),
    ) -> Result<Option<Comparison>> {
        self.refuse_nesting()?;
        let checkout = self.repo.checkout().ok_or(Error::NothingToCompare)?;
        let (mut settings, commit) =
            (layout::settings(Layer::default(), Some(checkout))?, self.repo.resolve("HEAD")?);
        default_check::apply(&self.repo, commit, &mut settings)?;
        let Some(check) = settings.checks.check.clone() else { return Ok(None) };
        let run = "doctor".parse().expect("a valid id");
        let executor = Executor::new(
            Arc::clone(&self.repo),
            self.program.clone(),
            &run,
            &settings,
            None,
            commit,
        )?;
        // Before the plain run, which may leave files of its own.
        let differences = self.differences(&settings, commit, &check)?;

        begin(&check, false);
        let (tmp, plain) = (std::env::temp_dir(), Observer::default());
        let scratch = tempfile::tempdir().map_err(Error::io("create a folder in", tmp))?;
        let mut env = ExecEnv::new(&self.program, HOST_SCOPE, checkout, scratch.path());
        (env.mode, env.env) = (SandboxMode::DangerFullAccess, env.inherited.clone());
        env.env.retain(|(name, _)| name != "PWD");
        let judge = Judge {
            gate: Gate::RunCheck,
            command: check.clone(),
            timeout: settings.limits.timeout,
            rerun: None,
        };
        let running = judge.run(&env, Program::shell(&check), stop, |text| plain.count(text));
        let Some(plain) = plain.trial(executor.envs().runtime().block_on(running)?) else {
            return Ok(None);
        };

        begin(&check, true);
        let (tree, commands) = (self.repo.tree_of(commit)?, vec![(Gate::RunCheck, check.clone())]);
        let spec = CheckSpec {
            task_dir: None,
            commit,
            tree,
            about: "the last commit".into(),
            target_tip: commit,
            commands,
            settings,
        };
        let observer = Observer::default();
        let verdict = executor.check(spec, &observer, stop)?;
        let verdict = verdict
            .map_err(|trouble| Error::io("check", checkout)(std::io::Error::other(trouble)))?;
        let Some(in_slot) = observer.trial(verdict) else { return Ok(None) };

        let causes = observer.denials.into_inner().into_iter().map(Cause::Denied).collect();
        let mut comparison = Comparison { check, plain, in_slot, causes };
        if !comparison.is_same() {
            comparison.causes.extend(differences);
        }
        Ok(Some(comparison))
    }

    fn differences(&self, settings: &Settings, commit: Oid, check: &str) -> Result<Vec<Cause>> {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let withheld = variables.filter(|(name, value)| {
            let is_withheld = matches(&settings.slots.withhold_env, name)
                || is_secret(name, &value.to_string_lossy());
            is_withheld && !matches(&settings.slots.pass_env, name) && name != "PWD"
        });
        let withheld: Vec<_> = withheld.map(|(name, _)| name).collect();
        let names: Vec<_> = withheld.iter().map(String::as_str).collect();
        let read = if names.is_empty() {
            Vec::new()
        } else {
            deepcode_audit::read_by_tests(&self.repo, commit, &[check], &names)?
        };

        let entries =
            self.repo.checkout().and_then(|it| it.read_dir().ok()).into_iter().flatten().flatten();
        let entries: Vec<_> = entries
            .filter_map(|it| deepcode_merge::RepoPath::beneath(self.repo.checkout()?, &it.path()))
            .collect();
        let ignored: Vec<_> =
            self.repo.ignored(&entries)?.iter().map(ToString::to_string).collect();
        let named = |is_meant: &dyn Fn(&str) -> bool| {
            ignored.iter().filter(|it| is_meant(it)).cloned().collect()
        };
        let is_installed = |name: &str| {
            settings.checks.setup.is_none()
                && ["node_modules", ".venv", "venv", "vendor"].contains(&name)
        };
        let lists = [
            (
                Cause::Withheld as fn(_) -> _,
                Vec::from_iter(read.iter().map(|(name, _)| name.to_string())),
            ),
            (
                Cause::Uncommitted,
                self.repo.local_edits()?.iter().map(ToString::to_string).collect(),
            ),
            (Cause::IgnoredFiles, named(&|name| is_secret_name(name) || name.contains(".local"))),
            (Cause::NoSetup, named(&is_installed)),
        ];
        let lists = lists
            .into_iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(cause, names)| cause(names));
        let basic = probe_sandbox(settings.slots.sandbox)?.filter(|it| it.level == Level::Basic);
        Ok(lists.chain(basic.map(|it| Cause::BasicLevel(it.to_unlock.clone()))).collect())
    }
}

/// Keeps of a check only its counts and what it was refused.
#[derive(Default)]
struct Observer {
    unfinished: Mutex<String>,
    counts: Mutex<BTreeMap<&'static str, u64>>,
    denials: Mutex<Vec<Denial>>,
}

impl Observer {
    fn count(&self, output: &str) {
        const WORDS: [&str; 9] = [
            "passed", "passing", "failed", "failing", "skipped", "pending", "ignored", "errors",
            "tests",
        ];
        let mut text = self.unfinished.lock();
        *text += output;
        let end = text.rfind(['\n', '\r']).map_or(0, |at| at + 1);
        let colored: String = text.drain(..end).collect();
        let mut pieces = colored.split("\x1b[");
        let first = pieces.next().into_iter();
        let lines: String =
            first.chain(pieces.map(|it| it.split_once('m').map_or(it, |it| it.1))).collect();
        let words: Vec<_> =
            lines.split([' ', '\n', ',', ';', '(', ')', '|']).filter(|it| !it.is_empty()).collect();
        for pair in words.windows(2) {
            if let (Ok(number @ 1..), Some(word)) =
                (pair[0].parse::<u32>(), WORDS.iter().find(|it| **it == pair[1]))
            {
                *self.counts.lock().entry(word).or_default() += u64::from(number);
            }
        }
    }

    fn trial(&self, verdict: Verdict) -> Option<Trial> {
        self.count("\n");
        let failure = match verdict {
            Verdict::Passed => None,
            Verdict::Failed(failure) => Some(failure),
            Verdict::Stopped => return None,
        };
        Some(Trial { failure, counts: self.counts.lock().clone() })
    }
}

impl Events for Observer {
    fn record(&self, _: Vec<Event>) -> Result<()> {
        Ok(())
    }

    fn note(&self, _: Event) {}

    fn denied(&self, denial: Denial) {
        self.denials.lock().push(denial);
    }

    fn explains_passes(&self) -> bool {
        true
    }

    /// What `setup` has printed is not the check's.
    fn begin_step(&self, _: &str, _: &str) {
        self.counts.lock().clear();
    }

    fn log(&self, activity: Activity) {
        if let Activity::Output { text } = activity {
            self.count(&text);
        }
    }

    fn begin_check(&self, _: &str) {}

    fn end_check(&self) {}
}
