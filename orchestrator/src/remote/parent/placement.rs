//! Giving a slot session to a worker, and moving it when that is lost or unfit.

use deepcode_remote::{Kind, Needs};
use deepcode_run::{Ending, FailureKind, Gate, Progress, Rejection, StopReason, TaskEvent};
use deepcode_types::{Label, RunsOn};
use deepcode_worker::Stop;

use super::attempt::{Attempt, Hooks};
use super::{LOST_TOO_OFTEN, MOST_LOSSES, Remote};
use crate::executor::{AttemptSpec, Channel, Events, Executor, Finish, base};
use crate::remote::RemoteError;
use crate::remote::native::Role;
use crate::remote::preflight::{needs, refuse_trusted_hooks};
use crate::{Error, Result};

impl Remote {
    /// Like [`Executor::attempt`], on a worker for `place`. `here` is this machine's executor.
    pub fn attempt(
        &self,
        (spec, place): (AttemptSpec, &RunsOn),
        here: &Executor,
        events: &dyn Events,
        channel: Channel,
        stop: &Stop,
    ) -> Result<Finish> {
        let agent = spec.agent.as_ref().filter(|_| spec.thread.progress < Progress::Worked);
        let (model, preset) = (spec.model.as_deref(), spec.task.preset.as_deref());
        let own = agent.map(|agent| Role { agent, model, preset });
        let reviewer = spec.reviewer.as_ref().map(|it| Role::reviewer(it, &spec.settings));
        let agents = Vec::from_iter(own.into_iter().chain(reviewer));
        let mut unable = self.unable.lock().remove(&spec.id.task).unwrap_or_default();
        let needs = needs(Kind::Attempt, place, &agents, &spec.settings);
        let placed = || {
            refuse_trusted_hooks(
                &spec.task.name,
                &agents,
                (spec.checkout.as_deref(), &spec.trust),
            )?;
            let base = base(&self.repo, &spec)?;
            let job =
                self.place(&self.without(&needs, &unable), &spec.settings, (here, events), stop)?;
            Result::<_>::Ok(job.zip(Some(base)))
        };
        let (job, base) = match placed() {
            Ok(Some(placed)) => placed,
            Ok(None) => return Ok(Finish::Stopped),
            Err(error) => return Ok(Finish::trouble(error)),
        };
        let task = spec.id.task;
        let mut attempt = Attempt::new(self, job, (spec, base.parent), events, channel);
        let outcome = attempt.run(base, stop);
        if attempt.is_set_up {
            let at_fault = unable.iter().filter(|(_, gate)| *gate == Gate::Setup);
            at_fault.for_each(|(worker, _)| _ = self.avoid(&needs, worker));
        }
        if let Hooks::Ended(finish) = attempt.hooks {
            return Ok(*finish);
        }
        let finish = match outcome {
            Ok(finish) => {
                self.losses.lock().remove(&task);
                finish
            }
            Err(error @ Error::Store(_)) => return Err(error),
            Err(error @ Error::Remote(RemoteError::LinkLost(_))) => {
                let mut losses = self.losses.lock();
                let count = *losses.entry(task).and_modify(|count| *count += 1).or_insert(1);
                drop(losses);
                let too_often = || Finish::trouble(attempt.job.blame(LOST_TOO_OFTEN));
                let finish = if count <= MOST_LOSSES { Finish::Displaced } else { too_often() };
                return attempt.give_up(&error, finish);
            }
            Err(error) => {
                let kept = match attempt.spec.thread.session.unsaved {
                    true => ". `deepcode workers` lists any of its work that is still there",
                    false => "",
                };
                attempt.give_up(&error, Finish::trouble(attempt.job.blame(&error) + kept))?
            }
        };
        // What is wrong with one machine need not stop the task.
        if let Some((gate, reason)) = inability(&finish) {
            unable.push((attempt.job.worker.clone(), gate));
            // If its check runs nowhere, the task must be repaired where `setup` works.
            if gate == Gate::Setup && !self.is_served(&self.without(&needs, &unable)) {
                unable.retain(|(_, gate)| *gate == Gate::Setup);
            }
            if self.is_served(&self.without(&needs, &unable)) {
                self.unable.lock().insert(task, unable);
                events.begin_step("moving", &reason);
                return Ok(Finish::Displaced);
            }
        }
        if let Finish::LoginFailed(cause)
        | Finish::With(TaskEvent::Ended {
            ending: Ending::Stopped { reason: StopReason::Trouble(cause), .. },
        }) = &finish
            && self.avoid(&needs, &attempt.job.worker)
        {
            events.begin_step("moving", cause);
            return Ok(Finish::Displaced);
        }
        Ok(finish)
    }

    fn without(&self, needs: &Needs, unable: &[(Label, Gate)]) -> Needs {
        self.narrowed(needs, &Vec::from_iter(unable.iter().map(|(worker, _)| worker.clone())))
    }
}

/// What a worker could not run, perhaps for want of a program, and how that failed.
fn inability(finish: &Finish) -> Option<(Gate, String)> {
    match finish {
        Finish::With(TaskEvent::Ended {
            ending: Ending::Failed { reason, cause: Some(FailureKind::Setup) },
        }) => Some((Gate::Setup, reason.clone())),
        Finish::With(TaskEvent::Refused { fault: Rejection::Check { failure, .. } })
            if failure.unrunnable && failure.gate == Gate::TaskCheck =>
        {
            Some((failure.gate, failure.to_string()))
        }
        _ => None,
    }
}
