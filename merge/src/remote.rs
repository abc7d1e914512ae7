//! Fetching from and pushing to the user's remotes. Nothing here forces, or waits on a prompt.

use std::time::Duration;

use crate::git::Git;
use crate::{Branch, Error, Oid, RefName, Repo, Result};

/// A connection that hangs must not hold up every later run of a job.
const TIMEOUT: Duration = Duration::from_mins(15);

/// A branch of a remote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub remote: String,
    pub branch: Branch,
}

impl Repo {
    fn remotes(&self) -> Result<Vec<String>> {
        Ok(self.git.call("remote").text()?.lines().map(String::from).collect())
    }

    /// The address of `remote` as the user wrote it.
    pub fn remote_url(&self, remote: &str) -> Result<Option<String>> {
        let config = self.config()?;
        let url = |key| config.get(&format!("remote.{remote}.{key}")).map(String::from);
        Ok(url("pushurl").or_else(|| url("url")))
    }

    /// The remote's branch that `branch` follows, or that a name such as `origin/main` stands for.
    pub fn upstream(&self, branch: &Branch) -> Result<Option<Upstream>> {
        let config = self.config()?;
        let setting = |key| config.get(&format!("branch.{branch}.{key}"));
        let remotes = self.remotes()?;
        let spelled = || {
            remotes.iter().find_map(|remote| {
                let name = branch.as_str().strip_prefix(remote.as_str())?.strip_prefix('/')?;
                Some((remote.as_str(), name))
            })
        };
        let followed = setting("remote").zip(setting("merge")).filter(|(remote, _)| *remote != ".");
        let Some((remote, name)) = followed.or_else(spelled) else { return Ok(None) };
        Ok(Some(Upstream { remote: remote.into(), branch: Branch::new(name)? }))
    }

    /// Where `git push` would send the first of `branches` that says; else `origin`, or the only remote.
    pub fn push_remote(&self, branches: &[&Branch]) -> Result<Option<String>> {
        let (config, remotes) = (self.config()?, self.remotes()?);
        let keys = branches.iter().flat_map(|branch| {
            let key = |name| format!("branch.{branch}.{name}");
            [key("pushremote"), "remote.pushdefault".into(), key("remote")]
        });
        let only = remotes.first().filter(|_| remotes.len() == 1).map(String::as_str);
        let mut choices = keys.filter_map(|key| config.get(&key)).chain(["origin"]).chain(only);
        Ok(choices.find(|choice| remotes.iter().any(|remote| remote == choice)).map(String::from))
    }

    /// Where a remote's branch points now, if it exists.
    pub fn remote_tip(&self, remote: &str, branch: &Branch) -> Result<Option<Oid>> {
        let name = branch.to_ref();
        let call = self.unattended().call("ls-remote --").arg(remote).args([&name]);
        let listing = call.within(TIMEOUT).text()?;
        let mut found = listing.lines().filter_map(|line| line.split_once('\t'));
        Ok(found.find(|(_, listed)| *listed == name.as_str()).and_then(|(id, _)| Oid::from_hex(id)))
    }

    /// Brings in the newest commit of `upstream`. No ref of the user's moves: a tracking branch
    /// that moved unseen would defeat their `--force-with-lease`.
    pub fn fetch(&self, upstream: &Upstream, owner: &str) -> Result<Oid> {
        let scratch = RefName::saved(&["fetched", owner]);
        self.forget_lock(&scratch);
        self.unattended()
            .call("fetch -q --no-tags --no-prune --no-write-fetch-head --no-recurse-submodules --refmap= --")
            .arg(&upstream.remote)
            .arg(format!("+{}:{scratch}", upstream.branch.to_ref()))
            .within(TIMEOUT)
            .run()?;
        let tip = self.resolve(scratch.as_str())?;
        self.delete_refs(&[(scratch, tip)])?;
        Ok(tip)
    }

    /// Makes the remote's `branch` contain `commit`, by a fast-forward. Returns `false` if it has
    /// other commits, which that would drop.
    pub fn push(&self, remote: &str, commit: Oid, branch: &Branch) -> Result<bool> {
        let git = self.unattended().config([format!("remote.{remote}.mirror=false")]);
        // Git LFS uploads from a hook, and we run none.
        if self.common_dir.join("lfs/objects").is_dir()
            && self.config()?.get("filter.lfs.clean").is_some()
        {
            git.call("lfs push --").arg(remote).args([commit]).within(TIMEOUT).run()?;
        }
        let mut call = git
            .call("push --porcelain --no-verify --no-follow-tags --recurse-submodules=no --")
            .arg(remote)
            .arg(format!("{commit}:{}", branch.to_ref()))
            .within(TIMEOUT);
        let output = call.output()?;
        let verdicts = String::from_utf8_lossy(&output.stdout);
        let refusal = verdicts.lines().filter(|line| line.starts_with('!'));
        match refusal.filter_map(|line| line.rsplit('\t').next()).next() {
            _ if output.status.success() => Ok(true),
            Some(verdict) if verdict.starts_with("[rejected]") => {
                let upstream = Upstream { remote: remote.into(), branch: branch.clone() };
                self.contains(self.fetch(&upstream, &commit.to_string())?, commit)
            }
            Some(verdict) => {
                let said = String::from_utf8_lossy(&output.stderr);
                let cause = format!("{verdict}\n{}", said.trim());
                Err(Error::Git { command: "push".into(), cause })
            }
            None => Err(call.failure(&output)),
        }
    }

    /// Git with every way of asking for a password switched off. Stored credentials still work.
    fn unattended(&self) -> Git {
        let git = self.git.clone().config(["credential.interactive=false"]);
        git.env("GIT_ASKPASS", "")
            .env("SSH_ASKPASS_REQUIRE", "never")
            .env("GCM_INTERACTIVE", "never")
    }
}
