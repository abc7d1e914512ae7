//! Exit codes, and errors explained with the next step to take.

use std::process::ExitCode;

use console::style;
use deepcode_orchestrator::report::{Outcome, Report};
use deepcode_report::text::block;

use crate::output::tell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Incomplete = 1,
    /// Bad usage, input or set-up. Nothing was started.
    Refused = 2,
    Held = 3,
    TimedOut = 124,
    Interrupted = 130,
}

impl Exit {
    /// For how the tasks of `report` came out.
    pub fn of(report: &Report, interrupted: bool) -> Self {
        match Self::from(report.outcome()) {
            exit if exit == Self::Success || !interrupted => exit,
            _ => Self::Interrupted,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Success => Self::Success,
            Outcome::Held => Self::Held,
            Outcome::Incomplete => Self::Incomplete,
        }
    }
}

/// An error, ready to show. Its text is already safe for a terminal.
pub struct Failure {
    pub message: String,
    pub excerpt: Option<String>,
    pub hint: Option<String>,
    pub exit: Exit,
}

impl Failure {
    pub fn usage(message: impl AsRef<str>) -> Self {
        Self { message: block(message.as_ref()), excerpt: None, hint: None, exit: Exit::Refused }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// For a front end that shows it in its own way.
    pub fn in_words(self) -> String {
        [self.message].into_iter().chain(self.hint).collect::<Vec<_>>().join("\n")
    }

    pub fn explain(self) -> Exit {
        tell(format!("{} {}", style("error:").red().bold().for_stderr(), self.message));
        self.excerpt.into_iter().for_each(tell);
        if let Some(hint) = self.hint {
            tell(format!("{} {hint}", style("hint:").cyan().for_stderr()));
        }
        self.exit
    }
}
