//! Refusing `tick` where the plan that was read is not the one that commits would mark.

use deepcode_config::plan::{InputError, Tick};
use deepcode_config::{Fault, quoted};
use deepcode_merge::{Repo, RepoPath};

use super::Prepared;
use crate::Result;

pub(super) fn validate(repo: &Repo, prepared: &Prepared) -> Result<()> {
    let tick = prepared.tasks.iter().find_map(|task| task.tick.as_ref());
    let Some((tick, checkout)) = tick.zip(repo.checkout()) else { return Ok(()) };
    let entry = repo.entry(prepared.state().spec.base, &RepoPath::new(tick.file()))?;
    let committed = entry.map(|entry| repo.file_up_to(entry, u64::MAX)).transpose()?.flatten();
    let cause = match committed {
        None => "is not in the commit that the run starts from",
        Some(text) if !Tick::has_same_text(&checkout.join(tick.file()), &text) => {
            "differs from the commit that the run starts from"
        }
        Some(_) => return Ok(()),
    };
    let fault = Fault::new(format!("cannot tick the plan: {} {cause}", quoted(tick.file())));
    Err(InputError::from(fault.hint("commit it first, or leave out `--tick`")).into())
}
