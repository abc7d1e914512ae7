//! The tracked files and folders that a `foreach` glob names.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use super::PlanContext;
use crate::document::{Fault, quoted};
use crate::globs::Matcher;

pub(super) struct Items<'a> {
    around: &'a PlanContext<'a>,
    /// Sorted, so that the files of a folder stand together.
    tracked: LazyCell<Vec<PathBuf>, Box<dyn FnOnce() -> Vec<PathBuf> + 'a>>,
    found: HashMap<String, Rc<[String]>>,
}

impl<'a> Items<'a> {
    pub(super) fn new(
        around: &'a PlanContext<'a>,
        tracked: impl FnOnce() -> Vec<PathBuf> + 'a,
    ) -> Self {
        let sorted = || {
            let mut files = tracked();
            files.sort_unstable();
            files
        };
        Self { around, tracked: LazyCell::new(Box::new(sorted)), found: HashMap::new() }
    }

    /// At least one path, relative to the repository root and sorted.
    pub(super) fn matching(&mut self, glob: &str) -> Result<Rc<[String]>, Fault> {
        if let Some(items) = self.found.get(glob) {
            return Ok(items.clone());
        }
        let items: Rc<[String]> = self.search(glob)?.into();
        self.found.insert(glob.to_owned(), items.clone());
        Ok(items)
    }

    fn search(&self, glob: &str) -> Result<Vec<String>, Fault> {
        let (folder, pattern) = self.split(glob)?;
        let matcher = Matcher::new(&pattern).map_err(|cause| {
            Fault::new(format!("{} is not a valid glob: {cause}", quoted(glob)))
                .hint("it is written as for the shell; `\\` makes a special character literal")
        })?;
        // As in the shell, a wildcard does not match a leading dot.
        let dots = pattern.split(['/', '{', ',']).filter(|part| part.starts_with('.')).count();
        let matches = |path: &&Path| {
            let hidden = path.iter().filter(|part| part.as_encoded_bytes().starts_with(b"."));
            !path.as_os_str().is_empty() && matcher.is_match(path) && hidden.count() <= dots
        };
        let first = self.tracked.partition_point(|file| *file < folder);
        let files = self.tracked[first..].iter().map_while(|file| file.strip_prefix(&folder).ok());

        let (mut found, mut covered) = (BTreeSet::new(), BTreeSet::new());
        for file in files {
            if !glob.ends_with('/') && matches(&file) {
                found.insert(file);
                covered.extend(file.ancestors().skip(1));
            } else {
                found.extend(file.ancestors().skip(1).filter(matches));
            }
        }
        // `src/**` matches folders and the files in them, and two tasks must not get the same file.
        let items: Vec<_> = found.difference(&covered).map(|path| folder.join(path)).collect();
        if items.is_empty() {
            let base = self.around.prefix;
            let place = match base.as_os_str().is_empty() {
                true => "the repository root".into(),
                false => quoted(&base.to_string_lossy()),
            };
            return Err(Fault::new(format!("{} matches no tracked file or folder", quoted(glob))).hint(format!(
                "it is read from {place} and sees only committed files; `**/` looks into every folder"
            )));
        }
        items.into_iter().map(into_text).collect()
    }

    /// The folder where the search starts, and the pattern beneath it.
    fn split(&self, glob: &str) -> Result<(PathBuf, String), Fault> {
        let path = Path::new(glob);
        let (mut folder, path) = if glob.starts_with('/') {
            let in_checkout = self.around.checkout.and_then(|root| path.strip_prefix(root).ok());
            (PathBuf::new(), in_checkout.unwrap_or(path))
        } else {
            (self.around.prefix.components().collect(), path)
        };
        let mut parts = Vec::new();
        for component in path.components() {
            match component {
                Component::Normal(part) => parts.push(part.to_string_lossy()),
                Component::ParentDir if parts.pop().is_none() && !folder.pop() => {
                    let fault = Fault::new(format!("{} leads out of the repository", quoted(glob)));
                    return Err(fault.hint("name files that this repository tracks"));
                }
                _ => {}
            }
        }
        // Plain leading folders narrow the search.
        let plain =
            parts.iter().take_while(|part| !part.contains(['*', '?', '[', '{', '\\'])).count();
        folder.extend(
            parts.drain(..plain.min(parts.len().saturating_sub(1))).map(|part| part.into_owned()),
        );
        Ok((folder, parts.join("/")))
    }
}

fn into_text(path: PathBuf) -> Result<String, Fault> {
    path.into_os_string().into_string().map_err(|path| {
        Fault::new(format!("the name of {} is not UTF-8", quoted(&path.to_string_lossy())))
            .hint("rename it, or narrow the glob")
    })
}
