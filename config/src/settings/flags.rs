//! Validating flags by the same rules as the settings in a file.

use std::path::PathBuf;
use std::time::Duration;

use super::Layer;
use super::native::{validate_rule, validate_window};
use super::quantity::{parse_cost, parse_duration, parse_tokens};
use super::validate::{expand_home, places, run_command, variable, word};
use crate::document::Fault;

/// Checks what the flags' types let through, and makes their paths absolute.
pub(super) fn validate_flags(flags: &mut Layer) -> Result<(), Fault> {
    fn each<T, U>(
        flag: &str,
        values: impl IntoIterator<Item = T>,
        validate: impl Fn(T) -> Result<U, Fault>,
    ) -> Result<(), Fault> {
        values.into_iter().try_for_each(|it| validate(it).map(drop)).map_err(|it| it.under(flag))
    }
    let duration = |time: Duration| Ok(parse_duration(&time.as_secs_f64().to_string())?);
    let absolute = |path: &mut PathBuf| {
        *path = std::path::absolute(expand_home(path)?).map_err(Fault::new)?;
        Ok(())
    };
    each("--model", flags.model.as_deref(), word)?;
    each("--base", flags.base.as_deref(), word)?;
    each("--into", flags.into.as_deref(), word)?;
    each("--check", flags.check.as_deref(), run_command)?;
    each("--setup", flags.setup.as_deref(), run_command)?;
    each("--notify", flags.notify.as_deref(), run_command)?;
    each("--jobs", flags.jobs, places)?;
    each("--check-jobs", flags.check_jobs, places)?;
    each("--max-agents", flags.max_agents, places)?;
    each("--timeout", flags.timeout, duration)?;
    each("--idle-timeout", flags.idle_timeout, duration)?;
    each("--max-cost", flags.max_cost, |cost| Ok(parse_cost(&cost.to_string())?))?;
    each("--max-tokens", flags.max_tokens, |tokens| Ok(parse_tokens(&tokens.to_string())?))?;
    each("--pass-env", flags.pass_env.iter().flatten(), |name| variable(name))?;
    each("--withhold-env", flags.withhold_env.iter().flatten(), |name| variable(name))?;
    each("--readable", flags.readable.iter_mut().flatten(), absolute)?;
    each("--writable", flags.writable.iter_mut().flatten(), absolute)?;
    each("--worktree-root", flags.worktree_root.as_mut(), absolute)?;
    flags.context.map(validate_window).transpose()?;
    flags.rules.iter().flatten().try_for_each(validate_rule)
}
