//! Finding and opening pull requests.

use std::time::{Duration, Instant};

use deepcode_merge::{Branch, Upstream};
use deepcode_run::Task;
use serde::Deserialize;

use super::body::{self, Private};
use super::gh::{Gh, RATE_LIMIT_PAUSE};
use super::{DeliveryError, Outgoing, Render, Result};
use crate::RunView;
use crate::poll::pause;
use crate::view::report::Status;

const LONGEST_TITLE: usize = 120;
/// What GitHub asks for between requests that create something.
const BETWEEN_CREATIONS: Duration = Duration::from_secs(1);
/// Each is twice as long as the last.
const MOST_PAUSES: u32 = 3;

/// The pull requests of one delivery.
pub(super) struct PullRequests<'a> {
    gh: Gh<'a>,
    view: &'a RunView,
    render: Render<'a>,
    last_created: Option<Instant>,
    /// How often a rate limit has been waited out.
    pauses: u32,
}

/// Where a branch is, and where it is to be merged: two repositories, for a fork.
struct Route {
    from: Option<Project>,
    into: Option<Project>,
    /// `None` for the default branch.
    base: Option<Branch>,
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

impl<'a> PullRequests<'a> {
    pub fn new(gh: Gh<'a>, view: &'a RunView, render: Render<'a>) -> Self {
        Self { gh, view, render, last_created: None, pauses: 0 }
    }

    /// The address of the pull request for a branch that has been pushed to `remote`.
    pub fn find_or_open(&mut self, outgoing: &Outgoing, remote: &str) -> Result<String> {
        let route = self.route(outgoing, remote)?;
        let is_limit = |cause: &str| cause.contains("rate limit") || cause.contains("too quickly");
        while self.pauses <= MOST_PAUSES {
            match self.try_once(outgoing, &route) {
                Err(DeliveryError::Gh { cause, .. }) if is_limit(&cause) => self.pauses += 1,
                outcome => return outcome,
            }
            let wait = RATE_LIMIT_PAUSE * 2u32.pow(self.pauses - 1);
            if self.pauses <= MOST_PAUSES && !pause(wait, self.gh.stop) {
                self.pauses = MOST_PAUSES + 1;
            }
        }
        Err(DeliveryError::RateLimited { wait: RATE_LIMIT_PAUSE })
    }

    fn route(&self, outgoing: &Outgoing, remote: &str) -> Result<Route> {
        let (repo, state) = (&self.gh.workspace.repo, self.view.state());
        let mut base = None;
        if let Some(source) = state.spec.source.as_ref().filter(|it| **it != outgoing.branch) {
            let namesake = || Upstream { remote: remote.into(), branch: source.clone() };
            let upstream = repo.upstream(source)?.unwrap_or_else(namesake);
            base = repo.remote_tip(&upstream.remote, &upstream.branch)?.map(|_| upstream);
        }
        let project = |remote: &str| -> Result<_> {
            Ok(repo.remote_url(remote)?.and_then(|url| Project::at(&url)))
        };
        let (from, into) =
            (project(remote)?, project(base.as_ref().map_or(remote, |base| &base.remote))?);
        let mut base = base.map(|base| base.branch);
        // A fork's branch cannot be the base, nor one that was deleted when it was merged.
        let need =
            self.task(outgoing).and_then(|task| task.landing.branch.as_ref()?.stacked_on.as_ref());
        if let Some(beneath) = need.and_then(|need| state.find(need)?.landing.branch.as_ref())
            && from == into
            && repo.remote_tip(remote, &beneath.name)?.is_some()
        {
            base = Some(beneath.name.clone());
        }
        Ok(Route { from, into, base })
    }

    /// GitHub is asked first, since an earlier try may have opened it and not heard back.
    fn try_once(&mut self, outgoing: &Outgoing, route: &Route) -> Result<String> {
        let (target, state) = (&outgoing.branch, self.view.state());
        let fork = route.from.as_ref().filter(|_| route.from != route.into);
        let fields = "--json=url,state,headRefOid,isCrossRepository,headRepositoryOwner";
        let args = vec![format!("--head={target}"), "--state=all".into(), fields.into()];
        let listed: Vec<Listed> =
            serde_json::from_str(&self.gh("pr list", route, args, "")?).map_err(|error| {
                DeliveryError::Gh { command: "pr list", cause: format!("printed no list: {error}") }
            })?;
        // Anyone's fork may have a branch of the same name.
        let is_ours = |found: &Listed| match (fork, &found.head_repository_owner) {
            (Some(fork), Some(owner)) => owner.login.eq_ignore_ascii_case(&fork.owner),
            (Some(_), None) => false,
            (None, _) => !found.is_cross_repository,
        };
        let has_this_work = |found: &Listed| {
            found.state == "OPEN" || found.head_ref_oid == outgoing.commit.to_string()
        };
        if let Some(found) = listed.into_iter().filter(is_ours).find(has_this_work) {
            return Ok(found.url);
        }
        let private = Private::around(&self.gh.workspace.repo, &state.settings);
        let owner = fork.map(|fork| format!("{}:", fork.owner)).unwrap_or_default();
        let title: String =
            private.hide(&self.title(outgoing)?).chars().take(LONGEST_TITLE).collect();
        let mut args = vec![
            format!("--head={owner}{target}"),
            format!("--title={title}"),
            "--body-file=-".into(),
        ];
        args.extend(route.base.iter().map(|base| format!("--base={base}")));
        let text = (self.render)(self.view, self.task(outgoing).map(Task::name))?;
        let body = body::bounded(&private.hide(&text));
        if let Some(last) = self.last_created {
            pause(BETWEEN_CREATIONS.saturating_sub(last.elapsed()), self.gh.stop);
        }
        let printed = self.gh("pr create", route, args, &body);
        self.last_created = Some(Instant::now());
        Ok(printed?.trim().lines().last().unwrap_or_default().into())
    }

    fn task(&self, outgoing: &Outgoing) -> Option<&'a Task> {
        outgoing.task.map(|id| self.view.state().task(id))
    }

    /// The subject of the only task's commit, or the names of the tasks.
    fn title(&self, outgoing: &Outgoing) -> Result<String> {
        let state = self.view.state();
        let landed: Vec<_> =
            state.planned().filter(|task| state.status(task, false) == Status::Landed).collect();
        if landed.len() > 1 && outgoing.task.is_none() {
            let names = deepcode_text::list(landed.iter().map(|task| task.name()));
            return Ok(format!("{} tasks: {names}", landed.len()));
        }
        let first = self.task(outgoing).and_then(|task| task.landing.commits.first());
        Ok(self.gh.workspace.repo.commit(*first.unwrap_or(&outgoing.commit))?.subject().into())
    }

    fn gh(
        &self,
        command: &'static str,
        route: &Route,
        args: Vec<String>,
        input: &str,
    ) -> Result<String> {
        let named = route.into.as_ref().filter(|_| std::env::var_os("GH_REPO").is_none());
        let words =
            command.split(' ').map(String::from).chain(args).chain(named.map(Project::flag));
        let (printed, failure) = self.gh.run(words, input);
        failure.map_or(Ok(printed), |cause| Err(DeliveryError::Gh { command, cause }))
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
