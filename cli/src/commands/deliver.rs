//! `deepcode deliver`, and delivering at the end of a run that asked for it.

use clap::Args;
use deepcode_orchestrator::report::{Reach, Report, RunStatus};
use deepcode_orchestrator::settings::Layer;
use deepcode_orchestrator::{RunId, Stop};
use deepcode_report::for_pull_request;
use deepcode_report::summary::delivery_notes;

use super::{Invocation, Outcome};
use crate::failure::{Exit, Failure};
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
}

impl DeliveryFlags {
    pub fn over(self, flags: Layer) -> Layer {
        Layer { push: self.push.then_some(true), pr: self.pr.then_some(true), ..flags }
    }
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  deepcode deliver         # try again what the newest run was asked to do
  deepcode deliver --pr    # open a pull request for a run that was not asked to")]
pub struct Deliver {
    /// [default: the newest run]
    run: Option<String>,
    #[command(flatten)]
    flags: DeliveryFlags,
}

impl Invocation {
    pub(super) fn deliver(&self, Deliver { run, flags }: Deliver) -> Outcome {
        let (run, _) = self.workspace.find(run.as_deref())?;
        let reach = Reach::of(flags.push, flags.pr);
        let delivery = self.workspace.deliver(&run, reach, &for_pull_request, &Stop::new())?;
        let report = self.workspace.view(&run)?.report()?;
        print_either(self.json, &report, delivery_notes(&report).join("\n"));
        Ok(if delivery.error.is_none() { Exit::Success } else { Exit::Incomplete })
    }

    /// `report`, after the delivery that its run was asked to make.
    pub(super) fn delivered(&self, report: Report) -> Result<Report, Failure> {
        let view = self.workspace.view(&report.run)?;
        let settings = &view.state().spec.settings;
        // A parent that is still at work delivers when it is done.
        if report.state == RunStatus::Running || !(settings.branches.push || settings.branches.pr) {
            return Ok(report);
        }
        let stop = signals::catch()?;
        self.deliver_if_asked(&report.run, &stop)?;
        Ok(Report { delivery: view.report()?.delivery, ..report })
    }

    pub(super) fn deliver_if_asked(&self, run: &RunId, stop: &Stop) -> Result<(), Failure> {
        self.workspace.deliver_if_asked(run, &for_pull_request, stop).map_err(|error| {
            tell("The run has ended, but its work could not be delivered.");
            Failure::undelivered(run, error)
        })
    }
}
