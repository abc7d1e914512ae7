//! `deepcode deliver`, and delivering at the end of a run that asked for it.

use std::time::{Duration, Instant};

use clap::Args;
use deepcode_orchestrator::delivery::{DeliveryError, Follower, News};
use deepcode_orchestrator::report::{Outcome as RunOutcome, Reach, Report, RunStatus};
use deepcode_orchestrator::settings::{Layer, parse_duration};
use deepcode_orchestrator::{Request, RunId, Stop};
use deepcode_report::delivery_notes;
use deepcode_report::for_pull_request;
use deepcode_report::text::{count, line};
use deepcode_text::clip;

use super::{Invocation, Outcome};
use crate::args::age;
use crate::failure::{Exit, Failure};
use crate::follow::follow;
use crate::output::{print_either, tell};
use crate::signals;

#[derive(Args, Clone, Copy, Default)]
#[command(next_help_heading = "Delivery")]
pub struct DeliveryFlags {
    /// Push the work that has landed; never forced
    #[arg(long)]
    push: bool,
    /// Push, and open a pull request with `gh`; without --into, work lands on a new branch
    #[arg(long)]
    pr: bool,
    /// One branch and one pull request for each task, checked alone and stacked on its needs
    #[arg(long)]
    pr_per_task: bool,
}

impl DeliveryFlags {
    pub fn over(self, flags: Layer) -> Layer {
        let [push, pr, pr_per_task] =
            [self.push, self.pr, self.pr_per_task].map(|it| it.then_some(true));
        Layer { push, pr, pr_per_task, ..flags }
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  deepcode deliver           # try again what the newest run was asked to do
  deepcode deliver --pr      # open a pull request for a run that was not asked to
  deepcode deliver --follow  # have failed CI runs and review comments fixed")]
pub struct Deliver {
    /// [default: the newest run]
    run: Option<String>,
    /// Until its pull requests are closed, send CI failures and review comments back to the agents
    #[arg(long)]
    follow: bool,
    /// How often to look at them
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration, requires = "follow")]
    every: Duration,
    /// Stop following after this long; with 0, after one look
    #[arg(long, value_name = "TIME", value_parser = age, requires = "follow")]
    timeout: Option<Duration>,
    #[command(flatten)]
    flags: DeliveryFlags,
}

impl Invocation {
    pub(super) fn deliver(&self, args: Deliver) -> Outcome {
        let ((run, _), flags) = (self.workspace.find(args.run.as_deref())?, args.flags);
        if flags.pr_per_task && !self.workspace.view(&run)?.state().settings.branches.pr_per_task {
            let cause = format!("the tasks of run {run} were merged and checked together");
            return Err(
                Failure::usage(cause).hint("use `--pr`, or start a run with `--pr-per-task`")
            );
        }
        let (reach, stop) =
            (Reach::of(flags.push, flags.pr || flags.pr_per_task), signals::catch()?);
        let deliveries = self.workspace.deliver(&run, reach, &for_pull_request, &stop);
        // That error's hint offers `--push`, which would push and still leave nothing to follow.
        let deliveries = deliveries.map_err(|error| match error {
            DeliveryError::NotAsked(run) if args.follow => DeliveryError::NoPullRequest(run),
            error => error,
        })?;
        let is_out = deliveries.iter().all(|delivery| delivery.error.is_none());
        let mut exit = if is_out { Exit::Success } else { Exit::Incomplete };
        if args.follow && (is_out || deliveries.iter().any(|it| it.pull_request.is_some())) {
            exit = self.follow_pull_requests(&run, &args, &stop)?;
        }
        let report = self.workspace.view(&run)?.report()?;
        print_either(self.json, &report, delivery_notes(&report).join("\n"));
        Ok(exit)
    }

    fn follow_pull_requests(&self, run: &RunId, args: &Deliver, stop: &Stop) -> Outcome {
        let (mut follower, started) = (Follower::new(&self.workspace, run, stop), Instant::now());
        let (mut is_first, mut has_revised) = (true, false);
        let is_stuck = loop {
            let look = follower.look()?;
            if std::mem::take(&mut is_first)
                && !look.is_over
                && args.timeout != Some(Duration::ZERO)
            {
                tell(format!("Following the pull requests of run {run}. Ctrl-C stops that."));
            }
            look.news.iter().for_each(|news| tell(line(describe(news))));
            if let Some(request) = &look.request {
                self.revise(run, request, stop)?;
                has_revised = true;
            }
            let left = args.timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
            let gap = follower.gap(args.every.min(left.unwrap_or(Duration::MAX)));
            let is_late = left.is_some_and(|left| left.is_zero() || left < gap);
            if look.is_over || is_late || !follower.sleep(gap) {
                break look.is_stuck || look.is_partial;
            }
        };
        let report = self.workspace.view(run)?.report()?;
        // Tasks that never landed have no part in this.
        let fixes = report.tasks.iter().filter(|task| has_revised && task.commit.is_some());
        Ok(match fixes.map(|task| task.outcome()).max().unwrap_or(RunOutcome::Success) {
            _ if stop.is_requested() => Exit::Interrupted,
            _ if report.is_undelivered() => Exit::Incomplete,
            RunOutcome::Success if is_stuck => Exit::Incomplete,
            outcome => outcome.into(),
        })
    }

    /// Has the tasks act on their feedback, delivers their fixes, and says what came of it.
    fn revise(&self, run: &RunId, request: &Request, stop: &Stop) -> Result<(), Failure> {
        let before = self.workspace.view(run)?.report()?;
        let handled = self.workspace.request(run, request)?;
        if !follow(&self.workspace, run, handled, |_| false)?.interrupted {
            self.workspace.deliver(run, None, &for_pull_request, stop)?;
        }
        let mut report = self.workspace.view(run)?.report()?;
        // What went out is listed at the end.
        report.delivery.take_if(|it| it.error.is_none());
        for (task, was) in report.tasks.iter_mut().zip(&before.tasks) {
            task.delivery.take_if(|it| it.error.is_none());
            if task.attempts > was.attempts && (task.state, task.commit) == (was.state, was.commit)
            {
                let answer = clip(task.answer.as_deref().unwrap_or_default().trim(), 2000);
                task.reason = Some(format!("it changed nothing for the feedback\n{answer}"));
            }
        }
        tell(deepcode_report::summary::render(&report, false));
        Ok(())
    }

    /// `report`, after the delivery that its run was asked to make.
    pub(super) fn delivered(&self, mut report: Report) -> Result<Report, Failure> {
        let view = self.workspace.view(&report.run)?;
        // A parent that is still at work delivers when it is done.
        if report.state == RunStatus::Running
            || Reach::asked_by(&view.state().spec.settings).is_none()
        {
            return Ok(report);
        }
        self.deliver_if_asked(&report.run, &signals::catch()?)?;
        let now = view.report()?;
        for task in report.tasks.iter_mut().filter(|task| task.run == now.run) {
            task.delivery =
                now.tasks.iter().find(|it| it.name == task.name).and_then(|it| it.delivery.clone());
        }
        Ok(Report { delivery: now.delivery, ..report })
    }

    pub(super) fn deliver_if_asked(&self, run: &RunId, stop: &Stop) -> Result<(), Failure> {
        self.workspace.deliver_if_asked(run, &for_pull_request, stop).map_err(|error| {
            tell("The run has ended, but its work could not be delivered.");
            Failure::undelivered(run, error)
        })
    }
}

fn describe(news: &News) -> String {
    match news {
        News::Merged { url } => format!("{url} is merged."),
        News::Closed { url } => format!("{url} is closed."),
        News::Passed { url, commit } => format!("{url}: CI has passed on {}.", commit.short()),
        News::Ignored { url, author } => {
            format!(
                "{url}: {author} is not known to have write access, so their comments go to no agent."
            )
        }
        News::Sent { url, task, sources } => {
            let failures = sources.iter().filter(|source| source.starts_with("ci ")).count();
            let parts =
                [(failures, "CI failure"), (sources.len() - failures, "comment")].into_iter();
            let parts: Vec<_> =
                parts.filter(|(n, _)| *n > 0).map(|(n, noun)| count(n, noun)).collect();
            format!("{url}: sending {} to {task}.", parts.join(" and "))
        }
        News::Unanswered { url, task, cause } => {
            format!(
                "{url} has feedback that cannot go to {task}, as {cause}. `deepcode open {task}` lets you fix it."
            )
        }
        News::Unfixed { url, task, state } => format!(
            "{url} has feedback that is not answered, as {task} is {state}. `deepcode status` has the next step."
        ),
        News::StillFailing { url, commit } => {
            format!("{url}: CI has failed on {}, and no fix has come of it.", commit.short())
        }
        News::Diverged { url, branch } => format!(
            "{url} has commits that {branch} lacks. It is followed again once you have merged them in and pushed."
        ),
        News::Rewritten { url } => {
            format!("{url}: its branch was rewritten, so it is no longer followed.")
        }
        News::Trouble { cause } => format!("Could not read a pull request: {cause}"),
    }
}
