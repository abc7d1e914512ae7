//! Reading refs and history, and writing the refs that only we use.

use std::collections::HashSet;
use std::fs;

use itertools::Itertools;

use crate::{Branch, Error, Oid, RefName, Repo, Result, disk};

impl Repo {
    /// The checked-out branch; `None` when HEAD is detached.
    pub fn current_branch(&self) -> Result<Option<Branch>> {
        let head = self.git.call("symbolic-ref -q HEAD").ask()?;
        head.map(|name| Branch::new(String::from_utf8_lossy(&name).trim_end())).transpose()
    }

    /// The commit that the user's `revision` names.
    pub fn resolve(&self, revision: &str) -> Result<Oid> {
        let call = self.git.call("rev-parse -q --verify --end-of-options");
        let output = call.arg(format!("{revision}^{{commit}}")).output()?;
        Oid::from_hex(output.stdout).ok_or_else(|| match revision {
            "HEAD" => Error::NoCommits,
            _ => Error::UnknownRevision(revision.into()),
        })
    }

    /// Where `branch` points, if it exists.
    pub fn tip(&self, branch: &Branch) -> Result<Option<Oid>> {
        let name = branch.to_ref();
        // A loose ref is the truth. Git finds one that is packed, symbolic or in a reftable.
        let loose = fs::read(self.common_dir.join(name.as_str())).ok().and_then(Oid::from_hex);
        if let Some(id) = loose
            && !self.config()?.is_on("core.ignorecase")
            && self.has_object(id)?
        {
            return Ok(Some(id));
        }
        Ok(self.refs_under(&name)?.into_iter().find(|found| found.0 == name).map(|found| found.1))
    }

    /// The ref `prefix` and those beneath it.
    pub fn refs_under(&self, prefix: &RefName) -> Result<Vec<(RefName, Oid)>> {
        self.list_refs([prefix.to_string()])
    }

    pub(crate) fn list_refs(
        &self,
        filters: impl IntoIterator<Item = String>,
    ) -> Result<Vec<(RefName, Oid)>> {
        let call = self.git.call("for-each-ref").arg("--format=%(objectname) %(refname)");
        let listing = call.args(filters).text()?;
        let parse = |line: &str| {
            let (id, name) = line.split_once(' ')?;
            Some((RefName(name.into()), Oid::from_hex(id)?))
        };
        Ok(listing.lines().filter_map(parse).collect())
    }

    /// The branches whose names match one of `patterns`, with their commits.
    pub fn branches_matching(&self, patterns: &[&str]) -> Result<Vec<(Branch, Oid)>> {
        let found = self.list_refs(patterns.iter().map(|name| format!("refs/heads/{name}")))?;
        found.into_iter().map(|(name, id)| Ok((Branch::new(name.as_str())?, id))).collect()
    }

    /// The branches that have `commit` in their history.
    pub fn branches_containing(&self, commit: Oid) -> Result<Vec<Branch>> {
        if !self.has_object(commit)? {
            return Ok(Vec::new());
        }
        let found = self.list_refs([format!("--contains={commit}"), "refs/heads".into()])?;
        found.iter().map(|(name, _)| Branch::new(name.as_str())).collect()
    }

    /// An existing branch that keeps `branch` from being created, as `a` does `a/b`.
    pub fn branch_in_the_way(&self, branch: &Branch) -> Result<Option<Branch>> {
        let wanted = format!("{}/", branch.to_ref());
        let top = Branch(branch.0.split('/').next().unwrap_or_default().into());
        let clash = self.refs_under(&top.to_ref())?.into_iter().find(|(name, _)| {
            let name = format!("{name}/");
            name != wanted && (wanted.starts_with(&name) || name.starts_with(&wanted))
        });
        clash.map(|(name, _)| Branch::new(name.as_str())).transpose()
    }

    /// Whether `ancestor` is `commit` or in its history. A commit that was pruned is in none.
    pub fn contains(&self, commit: Oid, ancestor: Oid) -> Result<bool> {
        if commit == ancestor {
            return Ok(true);
        }
        let call = self.git.call("merge-base --is-ancestor").args([ancestor, commit]);
        Ok(self.has_object(ancestor)? && call.ask()?.is_some())
    }

    /// The newest commit that both have in their history.
    pub fn merge_base(&self, one: Oid, other: Oid) -> Result<Oid> {
        self.git.call("merge-base").args([one, other]).oid()
    }

    /// The first-parent history of `tip` that none of `known` holds, oldest first.
    pub fn commits_since(&self, known: &[Oid], tip: Oid) -> Result<Vec<Oid>> {
        let call = self.git.call("rev-list --first-parent --reverse --ignore-missing").args([tip]);
        let listing = call.arg("--not").args(known).text()?;
        Ok(listing.lines().filter_map(Oid::from_hex).collect())
    }

    /// Those of `commits` that are not in the history of `tip`.
    pub fn missing_from(&self, tip: Oid, commits: &[Oid]) -> Result<Vec<Oid>> {
        let input: String = commits.iter().map(|commit| format!("{commit}\n")).collect();
        let call = self.git.call("rev-list --ignore-missing --stdin");
        let listing = call.input(format!("{input}^{tip}\n")).text()?;
        let outside: HashSet<_> = listing.lines().filter_map(Oid::from_hex).collect();
        let mut missing = Vec::new();
        for &commit in commits {
            if outside.contains(&commit) || !self.has_object(commit)? {
                missing.push(commit);
            }
        }
        Ok(missing)
    }

    /// The commits of `tip`, since `base`, whose message has `text`, newest first.
    pub fn commits_mentioning(&self, base: Oid, tip: Oid, text: &str) -> Result<Vec<Oid>> {
        let call = self.git.call("rev-list --ignore-missing -F").arg(format!("--grep={text}"));
        let listing = call.args([tip]).arg("--not").args([base]).text()?;
        Ok(listing.lines().filter_map(Oid::from_hex).collect())
    }

    /// Points a saved ref at `commit`, durably.
    pub fn save_ref(&self, name: &RefName, commit: Oid) -> Result<()> {
        // Only a saved ref's one owner writes it, so a lock on it is that of a killed git.
        self.forget_lock(name);
        self.git.call("update-ref").args([name]).args([commit]).run()?;
        self.flush_ref(name)
    }

    /// Deletes the refs beneath `prefix` that have lost objects, and so make `git gc` fail.
    pub fn delete_broken_refs(&self, prefix: &RefName) -> Result<()> {
        let mut script = String::new();
        for (name, commit) in self.refs_under(prefix)? {
            if !self.is_whole(commit)? {
                script.push_str(&format!("delete {name}\n"));
            }
        }
        if !script.is_empty() {
            self.git.call("update-ref --stdin").input(script).run()?;
        }
        Ok(())
    }

    /// Deletes saved refs, each only if it still points where the caller saw it.
    pub fn delete_refs(&self, refs: &[(RefName, Oid)]) -> Result<()> {
        let script = refs.iter().map(|(name, id)| format!("delete {name} {id}\n")).join("");
        self.git.call("update-ref --stdin").input(script).run().map(drop)
    }

    /// Removes the lock that a killed git left on a ref that the caller alone may write.
    pub(crate) fn forget_lock(&self, name: &RefName) {
        fs::remove_file(self.common_dir.join(format!("{name}.lock"))).ok();
    }

    /// Removes the empty folders that deleted saved refs leave behind.
    pub fn prune_ref_folders(&self, prefix: &RefName) {
        for folder in disk::all_paths(&self.common_dir.join(prefix.as_str())).iter().rev() {
            fs::remove_dir(folder).ok();
        }
    }
}
