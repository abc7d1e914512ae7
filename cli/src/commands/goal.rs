//! `deepcode swarm --goal`: an agent writes the plan, and the user approves it.

use std::io::{self, IsTerminal, Write, stderr, stdin, stdout};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use deepcode_orchestrator::planner::{Planner, Proposal};
use deepcode_orchestrator::{Handled, Usage};
use deepcode_report::text::{block, line, quoted};

use super::{Invocation, Outcome};
use crate::args::Swarm;
use crate::failure::{Exit, Failure};
use crate::follow::{Followed, POLL, follow_step};
use crate::output::{can_ask, print_bytes, print_json, tell};
use crate::signals;

impl Invocation {
    pub(super) fn swarm_from_goal(&self, args: Swarm) -> Outcome {
        let text = args.goal.unwrap_or_default();
        let goal =
            Planner::new(&self.workspace, text, args.delivery.over(args.settings.into_layer()?))?;
        if !(can_ask() || args.yes || args.dry_run) {
            return Err(Failure::usage("there is no terminal on which to approve the plan")
                .hint("add `--yes` to run it unseen, or `--dry-run` to print it as a plan file"));
        }
        let (proposal, spent) = self.propose(&goal)?;
        if args.dry_run {
            match proposal.to_toml() {
                _ if self.json => print_json(&proposal.to_json()),
                plan if stdout().is_terminal() => print_bytes(block(&plan).as_bytes()),
                plan => print_bytes(plan.as_bytes()),
            };
            return Ok(Exit::Success);
        }
        tell(format!("\n{}", block(&proposal.to_toml())));
        let approved = if args.yes { Ok(()) } else { ask() };
        // Prepared only now, since the target may have moved while the user was reading.
        let prepared = approved.and_then(|()| Ok(goal.prepare(&proposal, spent)?));
        let prepared = prepared.inspect_err(|_| keep(&proposal))?;
        if args.detach { self.launch_detached(prepared) } else { self.launch(prepared, args.web) }
    }

    /// Runs the planner until its plan is valid.
    fn propose(&self, goal: &Planner) -> Result<(Proposal, Usage), Failure> {
        let parent = self.workspace.start(goal.planning_run()?)?;
        let run = parent.run().clone();
        tell(format!("Run {run}: reading the repository to make a plan"));
        let (mut handled, mut repairs) = (Handled::Here(Box::new(parent)), goal.repairs());
        loop {
            let Followed { report, interrupted } = follow_step(&self.workspace, &run, handled)?;
            let failure = |exit, cause: &str| {
                let hint = format!("`deepcode logs {run}/planner` shows what the planner did");
                Failure { exit, ..Failure::usage(format!("there is no plan: {cause}")).hint(hint) }
            };
            let planner = report.tasks.first();
            let done = planner.filter(|task| task.state.is_success());
            let output = match done.and_then(|task| task.output.as_ref()) {
                _ if interrupted => return Err(failure(Exit::Interrupted, "interrupted")),
                Some(output) => output,
                None => {
                    let reason = planner.and_then(|task| task.reason.as_deref());
                    return Err(failure(Exit::Incomplete, reason.unwrap_or("none was given")));
                }
            };
            let error = match goal.review(output) {
                Ok(proposal) => return Ok((proposal, report.usage)),
                Err(error) => error,
            };
            let Some(objection) = Planner::objection(&error) else { return Err(error.into()) };
            if repairs == 0 {
                let cause = format!("the planner's is invalid: {error}");
                return Err(failure(Exit::Incomplete, &cause));
            }
            repairs -= 1;
            tell(format!("The plan goes back to the planner: {}", line(&error)));
            handled = self.workspace.request(&run, &objection)?;
        }
    }
}

fn ask() -> Result<(), Failure> {
    // Signals have been caught since the planner began, so a blocked read would outlast Ctrl-C.
    let stop = signals::catch()?;
    crate::bell::ring("A plan waits for your approval");
    write!(stderr(), "Run this plan? [y/N] ").ok();
    let (typed, answers) = mpsc::channel();
    thread::spawn(move || typed.send(stdin().lines().next().and_then(Result::ok)));
    let declined = || Failure::usage("the plan was not approved, so nothing was started");
    loop {
        match answers.recv_timeout(POLL) {
            _ if stop.is_requested() => {
                tell("");
                return Err(Failure { exit: Exit::Interrupted, ..declined() });
            }
            Ok(Some(answer)) if matches!(&*answer.trim().to_lowercase(), "y" | "yes") => {
                return Ok(());
            }
            Err(RecvTimeoutError::Timeout) => {}
            _ => return Err(declined()),
        }
    }
}

/// Saves a plan that was paid for and is not being run.
fn keep(proposal: &Proposal) {
    let save = || -> io::Result<_> {
        let mut file = tempfile::Builder::new().prefix("plan-").suffix(".toml").tempfile()?;
        file.write_all(proposal.to_toml().as_bytes())?;
        Ok(file.keep()?.1)
    };
    match save() {
        Ok(path) => tell(format!(
            "The plan is saved. Edit it if you like, then: deepcode swarm {}",
            quoted(path.display())
        )),
        Err(error) => tell(format!("The plan above cannot be saved: {error}")),
    }
}
