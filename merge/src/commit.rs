//! Reading and writing commits.

use std::time::Duration;

use gix::actor::SignatureRef;
use gix::objs::CommitRef;

use crate::git::Git;
use crate::objects::unreadable;
use crate::{Error, Oid, Repo, Result};

/// Long enough to touch a hardware key; a signer that takes longer is waiting for a passphrase.
const SIGNING_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Commit {
    pub tree: Oid,
    pub parents: Vec<Oid>,
    pub message: String,
    pub(crate) signed: bool,
    /// Name, e-mail address and date.
    author: [String; 3],
}

impl Commit {
    pub fn subject(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    /// The value of the last `key: value` line.
    pub fn trailer(&self, key: &str) -> Option<&str> {
        self.message.lines().rev().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "))
    }
}

impl Repo {
    pub fn commit(&self, id: Oid) -> Result<Commit> {
        let bytes = self.read(id)?.1;
        let commit = CommitRef::from_bytes(&bytes, self.hash).map_err(|e| unreadable(id, e))?;
        let SignatureRef { name, email, time } = commit.author().map_err(|e| unreadable(id, e))?;
        Ok(Commit {
            tree: Oid(commit.tree()),
            parents: commit.parents().map(Oid).collect(),
            message: commit.message.to_string(),
            signed: commit.extra_headers.iter().any(|(name, _)| name.starts_with(b"gpgsig")),
            author: [name.to_string(), email.to_string(), format!("@{time}")],
        })
    }

    /// The first parent of a commit that we made.
    pub fn parent_of(&self, id: Oid) -> Result<Oid> {
        self.commit(id)?.parents.first().copied().ok_or_else(|| unreadable(id, "it has no parent"))
    }

    /// Writes an unsigned commit. No ref moves.
    pub fn write_commit(&self, tree: Oid, parents: &[Oid], message: &str) -> Result<Oid> {
        let mut git = self.git.clone();
        // A run is refused without an identity, but snapshots must be saved all the same.
        if self.identity().is_err() {
            let (name, email) = ("deepcode", "deepcode@localhost");
            git = git.env("GIT_AUTHOR_NAME", name).env("GIT_AUTHOR_EMAIL", email);
            git = git.env("GIT_COMMITTER_NAME", name).env("GIT_COMMITTER_EMAIL", email);
        }
        commit_tree(&git, tree, parents, message).arg("--no-gpg-sign").oid()
    }

    /// Writes `original` again, with its author and message, over another tree and parents.
    pub(crate) fn rewrite_commit(
        &self,
        original: &Commit,
        tree: Oid,
        parents: &[Oid],
        sign: bool,
    ) -> Result<Oid> {
        let [name, email, date] = &original.author;
        let git = self.git.clone().env("GIT_AUTHOR_NAME", name).env("GIT_AUTHOR_EMAIL", email);
        let call = commit_tree(&git.env("GIT_AUTHOR_DATE", date), tree, parents, &original.message);
        if !sign {
            return call.arg("--no-gpg-sign").oid();
        }
        call.arg("--gpg-sign").within(SIGNING_LIMIT).oid().map_err(|error| match error {
            Error::Git { cause, .. } if cause.starts_with("timed out") => {
                Error::Signing(format!("the signer {cause}; is it waiting for a passphrase?"))
            }
            Error::Git { cause, .. } => Error::Signing(cause),
            other => other,
        })
    }
}

fn commit_tree(git: &Git, tree: Oid, parents: &[Oid], message: &str) -> crate::git::Call {
    let parents = parents.iter().flat_map(|parent| ["-p".into(), parent.to_string()]);
    git.call("commit-tree").args([tree]).args(parents).input(format!("{}\n", message.trim_end()))
}
