//! Counting the lines that a change adds and removes, in process, as every save does it.

use imara_diff::{Algorithm, Diff, InternedInput};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{Change, Entry, Repo, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lines {
    pub added: u64,
    pub removed: u64,
}

impl Repo {
    /// Files that are binary, very large, or only moved count for nothing.
    pub fn count_lines(&self, changes: &[Change]) -> Result<Lines> {
        let alone =
            |one: Option<Entry>, other: Option<Entry>| Some(one.filter(|_| other.is_none())?.id);
        let mut deleted = changes.iter().filter_map(|it| alone(it.before, it.after)).counts();
        let mut added = changes.iter().filter_map(|it| alone(it.after, it.before)).counts();
        let mut lines = Lines::default();
        for &Change { before, after, .. } in changes {
            let partners = match (alone(before, after), alone(after, before)) {
                (Some(id), _) => added.get_mut(&id),
                (_, Some(id)) => deleted.get_mut(&id),
                _ => None,
            };
            if let Some(left @ 1..) = partners {
                *left -= 1;
            } else if let Some((old, new)) = self.text(before)?.zip(self.text(after)?) {
                let diff = Diff::compute(Algorithm::Myers, &InternedInput::new(&old[..], &new[..]));
                lines.added += u64::from(diff.count_additions());
                lines.removed += u64::from(diff.count_removals());
            }
        }
        Ok(lines)
    }

    pub(crate) fn text(&self, entry: Option<Entry>) -> Result<Option<Vec<u8>>> {
        let bytes = entry.map_or(Ok(Some(Vec::new())), |entry| self.small_file(entry))?;
        // This is git's own test for a binary file.
        Ok(bytes.filter(|bytes| !bytes.iter().take(8000).contains(&0)))
    }
}
