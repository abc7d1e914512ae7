//! Pull requests, through the user's own `gh` and its login.

use std::time::Duration;

use deepcode_merge::{Branch, Oid, Upstream};
use deepcode_worker::{HostCommand, Program, Stop};
use serde::Deserialize;

use super::body::{self, Private};
use super::{DeliveryError, Render, Result};
use crate::view::report::Status;
use crate::{RunView, Workspace};

const LONGEST_TITLE: usize = 120;

/// The pull request for a commit that has been pushed.
pub(super) struct PullRequest<'a> {
    workspace: &'a Workspace,
    view: &'a RunView,
    commit: Oid,
    /// Where the branch is, and where it is to be merged: two repositories, for a fork.
    from: Option<Project>,
    into: Option<Project>,
    /// `None` for the default branch.
    base: Option<Branch>,
    stop: &'a Stop,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    url: String,
    state: String,
    head_ref_oid: String,
    is_cross_repository: bool,
    head_repository_owner: Option<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    #[serde(default)]
    login: String,
}

impl<'a> PullRequest<'a> {
    pub fn new(
        workspace: &'a Workspace,
        view: &'a RunView,
        remote: &str,
        commit: Oid,
        stop: &'a Stop,
    ) -> Result<Self> {
        let (repo, spec) = (&workspace.repo, &view.state().spec);
        let mut base = None;
        if let Some(source) = spec.source.as_ref().filter(|source| **source != spec.target) {
            let namesake = || Upstream { remote: remote.into(), branch: source.clone() };
            let upstream = repo.upstream(source)?.unwrap_or_else(namesake);
            base = repo.remote_tip(&upstream.remote, &upstream.branch)?.map(|_| upstream);
        }
        let project = |remote: &str| -> Result<_> {
            Ok(repo.remote_url(remote)?.and_then(|url| Project::at(&url)))
        };
        Ok(Self {
            from: project(remote)?,
            into: project(base.as_ref().map_or(remote, |base| &base.remote))?,
            base: base.map(|base| base.branch),
            workspace,
            view,
            commit,
            stop,
        })
    }

    /// Its address. GitHub is asked first, since an earlier try may have opened it and not heard back.
    pub fn find_or_open(&self, render: Render) -> Result<String> {
        let target = &self.view.state().spec.target;
        let fork = self.from.as_ref().filter(|_| self.from != self.into);
        let fields = "--json=url,state,headRefOid,isCrossRepository,headRepositoryOwner";
        let args = vec![format!("--head={target}"), "--state=all".into(), fields.into()];
        let listed: Vec<Listed> =
            serde_json::from_str(&self.gh("list", args, "")?).map_err(|error| {
                DeliveryError::Gh { verb: "list", cause: format!("printed no list: {error}") }
            })?;
        // Anyone's fork may have a branch of the same name.
        let is_ours = |found: &Listed| match (fork, &found.head_repository_owner) {
            (Some(fork), Some(owner)) => owner.login.eq_ignore_ascii_case(&fork.owner),
            (Some(_), None) => false,
            (None, _) => !found.is_cross_repository,
        };
        let has_this_work =
            |found: &Listed| found.state == "OPEN" || found.head_ref_oid == self.commit.to_string();
        if let Some(found) = listed.into_iter().filter(is_ours).find(has_this_work) {
            return Ok(found.url);
        }
        let private = Private::around(&self.workspace.repo, &self.view.state().settings);
        let owner = fork.map(|fork| format!("{}:", fork.owner)).unwrap_or_default();
        let title: String = private.hide(&self.title()?).chars().take(LONGEST_TITLE).collect();
        let mut args = vec![
            format!("--head={owner}{target}"),
            format!("--title={title}"),
            "--body-file=-".into(),
        ];
        args.extend(self.base.iter().map(|base| format!("--base={base}")));
        let body = body::bounded(&private.hide(&render(self.view)?));
        let printed = self.gh("create", args, &body)?;
        Ok(printed.trim().lines().last().unwrap_or_default().into())
    }

    /// The subject of the only commit, or the names of the tasks.
    fn title(&self) -> Result<String> {
        let state = self.view.state();
        let landed: Vec<_> =
            state.planned().filter(|task| state.status(task, false) == Status::Landed).collect();
        if landed.len() > 1 {
            let names = deepcode_text::list(landed.iter().map(|task| task.name()));
            return Ok(format!("{} tasks: {names}", landed.len()));
        }
        let commit = self.workspace.repo.commit(self.commit)?;
        Ok(commit.message.lines().next().unwrap_or_default().into())
    }

    fn gh(&self, verb: &'static str, args: Vec<String>, input: &str) -> Result<String> {
        let repo = &self.workspace.repo;
        let named = self.into.as_ref().filter(|_| std::env::var_os("GH_REPO").is_none());
        let words = ["gh", "pr", verb].map(String::from).into_iter();
        let mut program = Program::new(words.chain(args).chain(named.map(Project::flag)));
        let plain = [
            ("GH_PROMPT_DISABLED", "1"),
            ("GH_NO_UPDATE_NOTIFIER", "1"),
            ("GH_FORCE_TTY", ""),
            ("CLICOLOR_FORCE", "0"),
        ];
        program.env.extend(plain.map(|(name, value)| (name.into(), value.into())));
        let host = HostCommand {
            supervisor: &self.workspace.program,
            dir: repo.checkout().unwrap_or(repo.common_dir()),
            timeout: Duration::from_mins(2),
            most_bytes: 1 << 20,
            stop: self.stop,
        };
        let printed = host.run(program, input.as_bytes());
        let printed = printed.map_err(|cause| DeliveryError::Gh { verb, cause })?;
        Ok(String::from_utf8_lossy(&printed).into_owned())
    }
}

/// A repository on GitHub. Naming it keeps `gh` from choosing another remote, such as `upstream`.
#[derive(Debug, PartialEq)]
struct Project {
    /// `None` for an alias from the user's SSH config.
    host: Option<String>,
    owner: String,
    name: String,
}

impl Project {
    fn at(url: &str) -> Option<Self> {
        let (authority, path) = match url.split_once("://") {
            Some((_, rest)) => rest.split_once('/')?,
            None => url.split_once(':').filter(|(host, _)| !host.contains('/'))?,
        };
        let host = authority.rsplit('@').next()?.split(':').next()?;
        let (owner, name) = path.trim_matches('/').split_once('/')?;
        let is_alias = !host.contains('.') || host.starts_with("github.com-");
        (!host.is_empty() && !name.contains('/')).then(|| Self {
            host: (!is_alias).then(|| host.strip_prefix("ssh.").unwrap_or(host).into()),
            owner: owner.into(),
            name: name.strip_suffix(".git").unwrap_or(name).into(),
        })
    }

    fn flag(&self) -> String {
        let host = self.host.as_ref().map(|host| format!("{host}/")).unwrap_or_default();
        format!("--repo={host}{}/{}", self.owner, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::Project;

    #[test]
    fn a_remote_names_its_project_without_its_password() {
        let flag = |url| Project::at(url).map(|project| project.flag());
        for url in [
            "https://github.com/o/r",
            "https://user:token@github.com/o/r.git/",
            "git@github.com:o/r.git",
            "ssh://git@ssh.github.com:443/o/r.git",
        ] {
            assert_eq!(flag(url).as_deref(), Some("--repo=github.com/o/r"), "{url}");
        }
        for url in ["work:o/r.git", "git@github.com-work:o/r"] {
            assert_eq!(flag(url).as_deref(), Some("--repo=o/r"), "{url}");
        }
        for url in ["/srv/o/r.git", "file:///o/r", "../a:b/c", "https://example.com/a/b/c"] {
            assert_eq!(flag(url), None, "{url}");
        }
    }
}
