//! Settings that change after a run has started.

use deepcode_config::settings::Settings;
use deepcode_types::RunsOn;
use serde::{Deserialize, Serialize};

/// Settings that the user changed in order to go on with a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amendment {
    /// An empty command switches the check off.
    pub check: Option<String>,
    pub setup: Option<String>,
    pub max_cost: Option<f64>,
    pub max_tokens: Option<u64>,
    /// Whether it outlasts the coordinator that it was given to. `land --no-check` must not.
    pub lasting: bool,
    /// Skips the repository's commit hooks.
    #[serde(default)]
    pub no_verify: bool,
    /// Runs everything on this machine.
    #[serde(default)]
    pub local: bool,
}

impl Amendment {
    pub(crate) fn changes_commands(&self) -> bool {
        self.check.is_some() || self.setup.is_some() || self.no_verify || self.local
    }

    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self { lasting: self.lasting, ..Self::default() }
    }

    pub(crate) fn apply(&self, settings: &mut Settings) {
        for (given, setting) in
            [(&self.check, &mut settings.checks.check), (&self.setup, &mut settings.checks.setup)]
        {
            if let Some(command) = given {
                *setting = Some(command.clone()).filter(|command| !command.trim().is_empty());
            }
        }
        settings.checks.no_verify |= self.no_verify;
        if self.local {
            (settings.machines.remote, settings.machines.runs_on) = (None, RunsOn::Local);
        }
        settings.limits.max_cost = self.max_cost.or(settings.limits.max_cost);
        settings.limits.max_tokens = self.max_tokens.or(settings.limits.max_tokens);
    }
}
