//! Giving a run the project's own tests for its check, and making sure that they can mean something.

use deepcode_config::Project;
use deepcode_config::settings::Settings;
use deepcode_merge::{Oid, Repo};
use deepcode_run::RunState;
use deepcode_secrets::{is_secret, matches};

use crate::{Error, Result};

/// Fills in the check that nothing has set, from the files of `base`. Returns whether that was so.
pub(super) fn apply(repo: &Repo, base: Oid, settings: &mut Settings) -> Result<bool> {
    let unset = std::mem::take(&mut settings.unset);
    if unset.check {
        let Project { check, setup, .. } = Project::of_commit(repo, base)?;
        let checks = &mut settings.checks;
        if unset.setup {
            (checks.setup, checks.check) = (setup.filter(|_| check.is_some()), check);
        } else {
            // The user's own `setup` may have made no virtualenv.
            let python = "PATH=\"$PWD/.venv/bin:$PATH\" python3";
            checks.check = check.map(|check| check.replace(".venv/bin/python", python));
        }
    }
    Ok(unset.check)
}

/// Refuses a run whose tests read a variable that we would withhold unasked. They might skip
/// without it, and then pass whatever is broken.
pub(super) fn validate_variables(repo: &Repo, state: &RunState) -> Result<()> {
    let (slots, writers) =
        (&state.settings.slots, state.tasks().iter().filter(|it| it.spec.isolate));
    let checks = writers.flat_map(|task| [&task.spec.check, &state.settings.checks.check]);
    let checks: Vec<_> =
        itertools::Itertools::unique(checks.flatten().map(String::as_str)).collect();
    let all =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let withheld = all.filter(|(name, value)| {
        let is_decided = matches(&slots.pass_env, name) || matches(&slots.withhold_env, name);
        !is_decided && !value.is_empty() && is_secret(name, &value.to_string_lossy())
    });
    // Every process is given a `PWD` of its own.
    let withheld: Vec<_> = withheld.map(|(name, _)| name).filter(|name| name != "PWD").collect();
    if checks.is_empty() || withheld.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = withheld.iter().map(String::as_str).collect();
    let found = deepcode_audit::read_by_tests(repo, state.spec.base, &checks, &names)?;
    let Some((_, file)) = found.first() else { return Ok(()) };
    let reader = file.as_ref().map_or("the check".into(), ToString::to_string);
    Err(Error::WithheldVariables {
        names: found.iter().map(|(name, _)| (*name).into()).collect(),
        reader,
    })
}
