//! The repository's commit hooks, run in a slot's sandbox.

use std::ffi::OsString;

use deepcode_config::settings::Settings;
use deepcode_merge::{Oid, clean_message};
use deepcode_run::{Gate, Thread};
use deepcode_worker::{Program, Stop};

use super::attempt::commit_hooks;
use super::judge::Verdict;
use super::slot::SandboxedSlot;
use super::{AttemptSpec, Channel, Events, Executor, Finish};
use crate::Result;
use crate::poll::wait_for;

/// Workers' tasks whose hooks run at once: as many as this machine would run tasks.
pub(super) const HOOKS_AT_ONCE: usize = 5;

/// In the order in which `git commit` runs them, each with what it is given after the file.
const MESSAGE_HOOKS: [(Gate, &str, Option<&str>); 2] = [
    (Gate::PrepareCommitMsg, "prepare-commit-msg", Some("message")),
    (Gate::CommitMsg, "commit-msg", None),
];

impl Executor {
    pub(super) fn runs_hook(&self, settings: &Settings, event: &str) -> Result<bool> {
        Ok(!settings.checks.no_verify && self.repo.has_hook(event)?)
    }

    pub fn runs_commit_hooks(&self, settings: &Settings) -> Result<bool> {
        Ok(self.runs_hook(settings, "pre-commit")? || self.runs_message_hooks(settings)?)
    }

    /// See [`commit_hooks::run`].
    pub fn commit_hooks(
        &self,
        spec: AttemptSpec,
        events: &dyn Events,
        channel: Channel,
        stop: &Stop,
    ) -> Result<(Thread, Result<String, Finish>)> {
        let (take_place, taken) = &self.hook_places;
        if wait_for(stop, || Ok(take_place.try_send(()).ok()))?.is_none() {
            return Ok((spec.thread, Err(Finish::Stopped)));
        }
        let outcome = commit_hooks::run(self, spec, events, channel, stop);
        taken.recv().ok();
        outcome
    }

    pub fn runs_message_hooks(&self, settings: &Settings) -> Result<bool> {
        Ok(self.runs_hook(settings, MESSAGE_HOOKS[0].1)?
            || self.runs_hook(settings, MESSAGE_HOOKS[1].1)?)
    }
}

impl SandboxedSlot<'_> {
    /// `message` as the hooks leave it for a commit of `tree`, unless one of them does not pass it.
    pub fn hooked_message(
        &mut self,
        tree: Oid,
        message: String,
    ) -> Result<Result<String, Verdict>> {
        if !self.executor.runs_message_hooks(&self.settings)? {
            return Ok(Ok(message));
        }
        let file = self.slot.stage_for_commit(&self.executor.pool, tree, &message, true)?;
        for (gate, event, source) in MESSAGE_HOOKS {
            if self.executor.runs_hook(&self.settings, event)? {
                let args = [file.clone().into()].into_iter().chain(source.map(OsString::from));
                match self.hook(gate, event, args.collect())? {
                    Verdict::Passed => {}
                    verdict => return Ok(Err(verdict)),
                }
            }
        }
        // Read inside the sandbox: a hook could have made the file a link to anything.
        let read = ["head", "-c", "65536"].map(OsString::from).into_iter().chain([file.into()]);
        let edited = self.inspector().output(read, &[]).unwrap_or_default();
        let edited = clean_message(&String::from_utf8_lossy(&edited));
        Ok(Ok(if edited.is_empty() { message } else { edited }))
    }

    /// Runs the checkout's copy of a hook, which no task can have edited, in the slot.
    pub fn hook(&mut self, gate: Gate, event: &str, args: Vec<OsString>) -> Result<Verdict> {
        // It may have been installed since the run began, and git passes over one that it cannot see.
        self.show(&self.executor.repo.needed_in_slots()?);
        let mut setting = OsString::from("core.hooksPath=");
        setting.push(self.executor.repo.hooks_dir()?);
        // As `git commit -m` does, to say that no editor will follow.
        let git =
            ["env", "GIT_EDITOR=:", "git", "-c"].map(OsString::from).into_iter().chain([setting]);
        let run = ["hook", "run", "--ignore-missing", event, "--"].map(OsString::from);
        self.judge(gate, event, Program::new(git.chain(run).chain(args)))
    }
}
