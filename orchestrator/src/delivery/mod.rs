//! Pushing a run's landed work, and opening pull requests for it.
//!
//! Every step can be repeated, so a delivery that failed half way is simply made again.

mod body;
mod catch_up;
mod feedback;
mod follow;
mod gh;
mod github;

use std::time::Duration;

use deepcode_config::plan::TaskName;
use deepcode_mailbox::{RunId, Seq};
use deepcode_merge::{Branch, Oid};
use deepcode_run::{Event, RunEvent, TaskEvent, TaskId};
use deepcode_worker::Stop;

pub use self::follow::{Follower, Look, News};
use self::gh::Gh;
use self::github::PullRequests;
use crate::view::report::{Delivery, Reach};
use crate::workspace::remote_for;
use crate::{Error, RunView, Workspace};

/// Writes a run up as text, or one of its tasks.
pub type Render<'a> = &'a (dyn Fn(&RunView, Option<&TaskName>) -> Result<String, Error> + Sync);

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
    #[error("it builds on `{0}`, which has not been pushed")]
    NeedNotPushed(TaskName),
    #[error("run {0} made uncommitted edits, and only commits are pushed")]
    Uncommitted(RunId),
    #[error("run {0} has no pull request to follow")]
    NoPullRequest(RunId),
    #[error("{branch} cannot take the commits that were added to its pull request: {cause}")]
    CannotCatchUp { branch: Branch, cause: String },
    #[error("GitHub's rate limit is reached; it can be asked again in {}", deepcode_text::format_duration(*wait))]
    RateLimited { wait: Duration },
    #[error("`gh {command}` {cause}")]
    Gh { command: &'static str, cause: String },
}

impl<E: Into<Error>> From<E> for DeliveryError {
    fn from(error: E) -> Self {
        Self::Engine(error.into())
    }
}

type Result<T, E = DeliveryError> = std::result::Result<T, E>;

/// A branch to push: the run's target, or a task's own.
struct Outgoing {
    task: Option<TaskId>,
    branch: Branch,
    /// The last commit that the run put there.
    commit: Oid,
    /// The run was started with a check, and this commit did not pass one.
    waived: bool,
}

impl Outgoing {
    /// Each comes after those that it is stacked on.
    fn all(view: &RunView) -> Result<Vec<Self>> {
        let (state, mut has_check, mut all) = (view.state(), false, Vec::<Self>::new());
        for record in view.events(Seq::default())? {
            let (task, branch, commit, checked) = match record.body {
                Event::Run(RunEvent::RunStarted { spec }) => {
                    has_check = spec.settings.checks.check.is_some();
                    continue;
                }
                Event::Run(RunEvent::Checked { .. }) => {
                    has_check = true;
                    continue;
                }
                Event::Run(RunEvent::Landed { tip, checked }) => {
                    (None, state.spec.target.clone(), tip, checked)
                }
                Event::Task { task, event: TaskEvent::Branched { branch } } => {
                    (state.find(&task).map(|task| task.id), branch.name, branch.tip, branch.checked)
                }
                _ => continue,
            };
            let newest = Self { task, branch, commit, waived: has_check && !checked };
            match all.iter_mut().find(|earlier| earlier.task == task) {
                Some(earlier) => *earlier = newest,
                None => all.push(newest),
            }
        }
        Ok(all)
    }

    fn is_delivered(&self, view: &RunView) -> Result<bool> {
        Ok(view
            .delivery(self.task)?
            .is_some_and(|it| it.commit == self.commit && it.error.is_none()))
    }
}

impl Workspace {
    /// Delivers `run` if its settings ask for that and it has landed work that is not out yet.
    pub fn deliver_if_asked(&self, run: &RunId, body: Render, stop: &Stop) -> Result<()> {
        let view = self.view(run)?;
        let Some(asked) = Reach::asked_by(&view.state().spec.settings) else { return Ok(()) };
        self.deliver_all(&view, (asked, false), body, stop).map(drop)
    }

    /// Delivers `run` as far as `reach`, or as was last asked. A failure on the way is in the result,
    /// which has one delivery for each branch.
    pub fn deliver(
        &self,
        run: &RunId,
        reach: Option<Reach>,
        body: Render,
        stop: &Stop,
    ) -> Result<Vec<Delivery>> {
        self.refuse_nesting()?;
        let view = self.view(run)?;
        let spec = &view.state().spec;
        if spec.settings.branches.uncommitted {
            return Err(DeliveryError::Uncommitted(run.clone()));
        }
        let earlier = view.delivery(None)?.map(|delivery| delivery.asked);
        let asked = reach.or(earlier).or(Reach::asked_by(&spec.settings));
        let asked = asked.ok_or_else(|| DeliveryError::NotAsked(run.clone()))?;
        if Outgoing::all(&view)?.is_empty() {
            return Err(DeliveryError::NothingLanded(run.clone()));
        }
        remote_for(&self.repo, spec, asked)?;
        self.deliver_all(&view, (asked, true), body, stop)
    }

    /// With `again`, the target is delivered even if it has been. A task's branch never is, as it
    /// may have been merged and deleted since.
    fn deliver_all(
        &self,
        view: &RunView,
        (asked, again): (Reach, bool),
        body: Render,
        stop: &Stop,
    ) -> Result<Vec<Delivery>> {
        // Two at once could each find no pull request, and each open one.
        let _turn = self.repo.lock("deliver")?;
        let (mut deliveries, mut pulls) =
            (Vec::new(), PullRequests::new(Gh { workspace: self, stop }, view, body));
        for outgoing in Outgoing::all(view)? {
            let earlier = view.delivery(outgoing.task)?;
            let went_as_far = earlier.as_ref().is_some_and(|it| it.asked >= asked);
            if outgoing.is_delivered(view)? && went_as_far && !(again && outgoing.task.is_none()) {
                deliveries.extend(earlier);
                continue;
            }
            // A failure to push a fix must not lose the pull request that it is for.
            let pull_request = earlier.and_then(|it| it.pull_request);
            let mut delivery = Delivery {
                asked,
                commit: outgoing.commit,
                pushed_to: None,
                pull_request,
                error: None,
            };
            let outcome = self.push(view, &outgoing, asked).and_then(|remote| {
                delivery.pushed_to = Some(remote.clone());
                if asked == Reach::PullRequest {
                    delivery.pull_request = Some(pulls.find_or_open(&outgoing, &remote)?);
                }
                Ok(())
            });
            delivery.error = outcome.err().map(|error| error.to_string());
            deepcode_merge::write_json(
                &view.layout.delivery(&view.state().id, outgoing.task),
                &delivery,
            )?;
            deliveries.push(delivery);
        }
        Ok(deliveries)
    }

    /// Returns the remote.
    fn push(&self, view: &RunView, outgoing: &Outgoing, asked: Reach) -> Result<String> {
        let (repo, state, &Outgoing { commit, branch: ref target, .. }) =
            (&*self.repo, view.state(), outgoing);
        if outgoing.waived {
            return Err(DeliveryError::Unchecked);
        }
        // Its branch has their commits too.
        let needs =
            outgoing.task.iter().flat_map(|&id| &state.task(id).needs).map(|&id| state.task(id));
        for need in needs.filter(|need| need.landing.branch.is_some()) {
            if view
                .delivery(Some(need.id))?
                .is_none_or(|it| it.pushed_to.is_none() && it.pull_request.is_none())
            {
                return Err(DeliveryError::NeedNotPushed(need.name().clone()));
            }
        }
        // The commit that was checked goes out, and not what the user has put on it since.
        if !repo.tip(target)?.map_or(Ok(false), |tip| repo.contains(tip, commit))? {
            return Err(DeliveryError::Rewritten { target: target.clone(), commit });
        }
        let remote = remote_for(repo, &state.spec, asked)?;
        match repo.push(&remote, commit, target)? {
            true => Ok(remote),
            false => Err(DeliveryError::Behind { target: target.clone(), remote }),
        }
    }
}
