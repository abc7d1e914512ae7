//! Pushing a run's landed work, and opening a pull request for it.
//!
//! Every step can be repeated, so a delivery that failed half way is simply made again.

mod body;
mod github;

use deepcode_mailbox::{RunId, Seq};
use deepcode_merge::{Branch, Oid};
use deepcode_run::{Event, RunEvent};
use deepcode_worker::Stop;

use crate::view::report::{Delivery, Reach};
use crate::workspace::remote_for;
use crate::{Error, RunView, Workspace};

/// Writes a run up as text.
pub type Render<'a> = &'a (dyn Fn(&RunView) -> Result<String, Error> + Sync);

/// Why a run was not pushed, or has no pull request.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants mean")]
pub enum DeliveryError {
    #[error(transparent)]
    Engine(Error),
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

impl<E: Into<Error>> From<E> for DeliveryError {
    fn from(error: E) -> Self {
        Self::Engine(error.into())
    }
}

type Result<T, E = DeliveryError> = std::result::Result<T, E>;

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
                    has_check = spec.settings.checks.check.is_some();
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
        match view.delivery()? {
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
        let earlier = view.delivery()?.map(|delivery| delivery.asked);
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
                return Err(DeliveryError::Unchecked);
            }
            // The commit that was checked goes out, and not what the user has put on it since.
            if !repo.tip(target)?.map_or(Ok(false), |tip| repo.contains(tip, commit))? {
                return Err(DeliveryError::Rewritten { target: target.clone(), commit });
            }
            let remote = remote_for(repo, spec, asked)?;
            if !repo.push(&remote, commit, target)? {
                return Err(DeliveryError::Behind { target: target.clone(), remote });
            }
            delivery.pushed_to = Some(remote.clone());
            if asked == Reach::PullRequest {
                let request = github::PullRequest::new(self, view, &remote, commit, stop)?;
                delivery.pull_request = Some(request.find_or_open(body)?);
            }
            Ok::<_, DeliveryError>(())
        };
        delivery.error = steps().err().map(|error| error.to_string());
        deepcode_merge::write_json(&view.layout.delivery(&view.state().id), &delivery)?;
        Ok(delivery)
    }
}
