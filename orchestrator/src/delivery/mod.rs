//! Pushing a run's landed work, and opening a pull request for it.
//!
//! Every step can be repeated, so a delivery that failed half way is simply made again.

mod body;
mod github;

use std::path::PathBuf;

use deepcode_mailbox::{RunId, Seq};
use deepcode_merge::{Branch, Oid, Repo};
use deepcode_worker::Stop;
use serde::{Deserialize, Serialize};

use crate::event::{Event, RunEvent, RunSpec};
use crate::layout::Layout;
use crate::settings::Settings;
use crate::{Error, Result, RunView, Workspace};

/// Writes a run up as text.
pub type Render<'a> = &'a (dyn Fn(&RunView) -> Result<String> + Sync);

/// How far to take a run's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    Push,
    PullRequest,
}

impl Reach {
    pub fn of(push: bool, pull_request: bool) -> Option<Self> {
        pull_request.then_some(Self::PullRequest).or(push.then_some(Self::Push))
    }

    fn asked_by(settings: &Settings) -> Option<Self> {
        Self::of(settings.push, settings.pr)
    }
}

/// How the latest try at delivering a run came out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub asked: Reach,
    pub commit: Oid,
    /// The remote whose branch, named as the target is, now contains `commit`.
    pub pushed_to: Option<String>,
    pub pull_request: Option<String>,
    pub error: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error("this repository has no remote to push to")]
    NoRemote,
    #[error("a pull request needs the program `gh`, which is not on PATH")]
    NoGh,
    #[error("run {0} was not asked to push or to open a pull request")]
    NotAsked(RunId),
    #[error("run {0} has landed nothing, and only landed work is pushed")]
    NothingLanded(RunId),
    #[error("the work landed without passing the run's check, so it is not pushed")]
    Unchecked,
    #[error("{target} no longer contains {}, the commit that the run landed", commit.short())]
    Rewritten { target: Branch, commit: Oid },
    #[error(
        "{target} on {remote} has commits that this work lacks, and deepcode never forces a push; \
         merge them into {target} and push that yourself"
    )]
    Behind { target: Branch, remote: String },
    #[error("`gh pr {verb}` {cause}")]
    Gh { verb: &'static str, cause: String },
}

impl DeliveryError {
    /// The next step to take.
    pub fn hint(&self) -> Option<&'static str> {
        Some(match self {
            Self::NoRemote => "add one with `git remote add origin URL`",
            Self::NoGh => "install the GitHub CLI and run `gh auth login`, or use `--push` alone",
            Self::NotAsked(_) => "say which, with `--push` or `--pr`",
            Self::NothingLanded(_) => "`deepcode status` says what became of its tasks",
            _ => return None,
        })
    }
}

/// Checks, before anything is spent, that what `spec` asks for has a chance.
pub(crate) fn validate(repo: &Repo, spec: &RunSpec) -> Result<()> {
    Reach::asked_by(&spec.settings).map_or(Ok(()), |reach| remote_for(repo, spec, reach).map(drop))
}

fn remote_for(repo: &Repo, spec: &RunSpec, reach: Reach) -> Result<String> {
    if reach == Reach::PullRequest && deepcode_worker::find_program("gh").is_none() {
        return Err(DeliveryError::NoGh.into());
    }
    let branches: Vec<_> = [&spec.target].into_iter().chain(&spec.source).collect();
    Ok(repo.push_remote(&branches)?.ok_or(DeliveryError::NoRemote)?)
}

/// The latest try at delivering `run`.
pub(crate) fn latest(repo: &Repo, run: &RunId) -> Result<Option<Delivery>> {
    Ok(deepcode_merge::read_json(&record(repo, run))?)
}

/// Not an event: a run is delivered after its parent has given the log up.
fn record(repo: &Repo, run: &RunId) -> PathBuf {
    Layout::new(&repo.state_dir()).run(run).join("delivery.json")
}

/// The last commit that a run put on its target.
struct Landing {
    commit: Oid,
    /// The run was started with a check, and this commit did not pass one.
    waived: bool,
}

impl Landing {
    fn of(view: &RunView) -> Result<Option<Self>> {
        let (mut has_check, mut last) = (false, None);
        for record in view.events(Seq::default())? {
            match record.body {
                Event::Run(RunEvent::RunStarted { spec }) => {
                    has_check = spec.settings.check.is_some();
                }
                Event::Run(RunEvent::Checked { .. }) => has_check = true,
                Event::Run(RunEvent::Landed { tip, checked }) => {
                    last = Some(Self { commit: tip, waived: has_check && !checked });
                }
                _ => {}
            }
        }
        Ok(last)
    }
}

impl Workspace {
    /// Delivers `run` if its settings ask for that and it has landed work that is not out yet.
    pub fn deliver_if_asked(&self, run: &RunId, body: Render, stop: &Stop) -> Result<()> {
        let view = self.view(run)?;
        let Some(asked) = Reach::asked_by(&view.state().spec.settings) else { return Ok(()) };
        let Some(landing) = Landing::of(&view)? else { return Ok(()) };
        match latest(&self.repo, run)? {
            Some(done) if done.commit == landing.commit && done.error.is_none() => Ok(()),
            _ => self.attempt(&view, asked, &landing, body, stop).map(drop),
        }
    }

    /// Delivers `run` as far as `reach`, or as was last asked. A failure on the way is in the result.
    pub fn deliver(
        &self,
        run: &RunId,
        reach: Option<Reach>,
        body: Render,
        stop: &Stop,
    ) -> Result<Delivery> {
        self.refuse_nesting()?;
        let view = self.view(run)?;
        let spec = &view.state().spec;
        let earlier = latest(&self.repo, run)?.map(|delivery| delivery.asked);
        let asked = reach.or(earlier).or(Reach::asked_by(&spec.settings));
        let asked = asked.ok_or_else(|| DeliveryError::NotAsked(run.clone()))?;
        let landing =
            Landing::of(&view)?.ok_or_else(|| DeliveryError::NothingLanded(run.clone()))?;
        remote_for(&self.repo, spec, asked)?;
        self.attempt(&view, asked, &landing, body, stop)
    }

    fn attempt(
        &self,
        view: &RunView,
        asked: Reach,
        landing: &Landing,
        body: Render,
        stop: &Stop,
    ) -> Result<Delivery> {
        let (repo, spec) = (&*self.repo, &view.state().spec);
        // Two at once could each find no pull request, and each open one.
        let _turn = repo.lock("deliver")?;
        let (commit, target) = (landing.commit, &spec.target);
        let mut delivery =
            Delivery { asked, commit, pushed_to: None, pull_request: None, error: None };
        let mut steps = || {
            if landing.waived {
                return Err(DeliveryError::Unchecked.into());
            }
            // The commit that was checked goes out, and not what the user has put on it since.
            if !repo.tip(target)?.map_or(Ok(false), |tip| repo.contains(tip, commit))? {
                return Err(DeliveryError::Rewritten { target: target.clone(), commit }.into());
            }
            let remote = remote_for(repo, spec, asked)?;
            if !repo.push(&remote, commit, target)? {
                return Err(DeliveryError::Behind { target: target.clone(), remote }.into());
            }
            delivery.pushed_to = Some(remote.clone());
            if asked == Reach::PullRequest {
                let request = github::PullRequest::new(self, view, &remote, commit, stop)?;
                delivery.pull_request = Some(request.find_or_open(body)?);
            }
            Ok::<_, Error>(())
        };
        let outcome = steps();
        delivery.error = outcome.err().map(|error| error.to_string());
        deepcode_merge::write_json(&record(repo, &view.state().id), &delivery)?;
        Ok(delivery)
    }
}
