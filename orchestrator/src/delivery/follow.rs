//! Following a run's pull requests, and sending what is said there back to its tasks.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use deepcode_config::plan::TaskName;
use deepcode_mailbox::RunId;
use deepcode_merge::{Branch, Oid};
use deepcode_run::request::{Revision, Unrevisable, may_revise};
use deepcode_run::{RunState, Status, Task};
use deepcode_text::clip;
use deepcode_worker::Stop;
use itertools::Itertools;

use super::catch_up::Standing;
use super::feedback::{self, Ci, Item, Pull};
use super::gh::{Address, Api, Gh};
use super::{DeliveryError, Outgoing, Result};
use crate::poll::pause;
use crate::{Request, RunView, Workspace};

/// The bytes of feedback that one revision is given.
const ROOM: usize = 60 << 10;
/// For each request that counts. That comes to half of the 5,000 an hour that a user's tools share.
const PACE: Duration = Duration::from_millis(1440);
/// Looks in a row that may fail, as when a laptop has lost its network.
const MOST_FAILURES: u32 = 20;

/// Something to tell the user, once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "`url` is that of a pull request")]
pub enum News {
    Merged {
        url: String,
    },
    Closed {
        url: String,
    },
    Passed {
        url: String,
        commit: Oid,
    },
    /// Someone without write access has commented.
    Ignored {
        url: String,
        author: String,
    },
    /// The task is sent back to work, with these failures and comments.
    Sent {
        url: String,
        task: TaskName,
        sources: Vec<String>,
    },
    /// There is feedback that the task cannot be sent.
    Unanswered {
        url: String,
        task: TaskName,
        cause: String,
    },
    /// A task was sent feedback, and its fix has not landed.
    Unfixed {
        url: String,
        task: TaskName,
        state: Status,
    },
    /// A task has been sent this failure, and has pushed nothing since.
    StillFailing {
        url: String,
        commit: Oid,
    },
    /// Commits were added to it and to `branch` at the same time.
    Diverged {
        url: String,
        branch: Branch,
    },
    /// Its branch was rewritten by someone else, so nothing more can be pushed.
    Rewritten {
        url: String,
    },
    /// GitHub could not be asked this time.
    Trouble {
        cause: String,
    },
}

/// What one look at the pull requests has found.
#[derive(Default)]
pub struct Look {
    /// What has not been told before.
    pub news: Vec<News>,
    /// To put to the run. What that lands has to be delivered.
    pub request: Option<Request>,
    /// Whether every pull request has been merged, closed or rewritten.
    pub is_over: bool,
    /// Whether a failure or a comment stands that no task will act on.
    pub is_stuck: bool,
    /// Whether some pull requests could not be read.
    pub is_partial: bool,
}

/// Watches the pull requests of one run.
pub struct Follower<'a> {
    gh: Gh<'a>,
    api: Api<'a>,
    run: &'a RunId,
    told: HashSet<News>,
    over: HashSet<String>,
    failures: u32,
    /// The least time before the next look.
    owed: Duration,
}

impl<'a> Follower<'a> {
    /// `stop` ends its calls to `gh`, and its pauses.
    pub fn new(workspace: &'a Workspace, run: &'a RunId, stop: &'a Stop) -> Self {
        let (gh, (told, over, failures, owed)) = (Gh { workspace, stop }, Default::default());
        Self { gh, api: Api::new(gh), run, told, over, failures, owed }
    }

    /// How long to wait before the next look, if `wanted` is too soon for GitHub's rate limits.
    pub fn gap(&self, wanted: Duration) -> Duration {
        wanted.max(self.owed)
    }

    /// Says whether it slept to the end.
    pub fn sleep(&self, time: Duration) -> bool {
        pause(time, self.gh.stop)
    }

    /// Asks GitHub about each pull request that is still open.
    pub fn look(&mut self) -> Result<Look> {
        let view = self.gh.workspace.view(self.run)?;
        let (state, mut pulls) = (view.verified()?, Vec::new());
        for outgoing in Outgoing::all(&view)? {
            let delivery = view.delivery(outgoing.task)?;
            pulls.extend(delivery.and_then(|it| Some((it.pull_request?, outgoing))));
        }
        if pulls.is_empty() {
            return Err(DeliveryError::NoPullRequest(self.run.clone()));
        }
        let (mut look, mut revisions, counted) = (Look::default(), Vec::new(), self.api.counted);
        self.owed = Duration::ZERO;
        for (url, outgoing) in &pulls {
            if self.over.contains(url) || self.gh.stop.is_requested() {
                continue;
            }
            let error = match self.read((&view, &state), (url, outgoing), &mut look) {
                Ok(items) => {
                    revisions.extend(self.assign(&state, (url, outgoing), items, &mut look)?);
                    continue;
                }
                Err(error) if self.failures == MOST_FAILURES => return Err(error),
                Err(error) => error,
            };
            look.is_partial = true;
            look.news.extend(
                (!self.gh.stop.is_requested()).then(|| News::Trouble { cause: error.to_string() }),
            );
            if let DeliveryError::RateLimited { wait } = error {
                self.owed = wait;
                break;
            }
        }
        self.failures = if look.is_partial { self.failures + 1 } else { 0 };
        // A first look reads everything, and later ones only what has changed.
        let is_cheap = self.api.counted < 100;
        self.owed = self.owed.max(if is_cheap {
            Duration::ZERO
        } else {
            PACE * (self.api.counted - counted)
        });
        look.news.retain(|news| self.told.insert(news.clone()));
        look.request = (!revisions.is_empty()).then_some(Request::Revise { revisions });
        look.is_over = pulls.iter().all(|(url, ..)| self.over.contains(url));
        Ok(look)
    }

    /// The failures and comments that no task has been given.
    fn read(
        &mut self,
        (view, state): (&RunView, &RunState),
        (url, outgoing): (&String, &Outgoing),
        look: &mut Look,
    ) -> Result<Vec<Item>> {
        let cause = || format!("printed {url:?}, which is not the address of a pull request");
        let at = Address::of(url)
            .ok_or_else(|| DeliveryError::Gh { command: "pr create", cause: cause() })?;
        let (pull, url) = (Pull::read(&mut self.api, &at)?, url.clone());
        let (head, workspace, branch) = (pull.head.sha, self.gh.workspace, &outgoing.branch);
        let repo = &workspace.repo;
        let end = match (pull.is_open(), pull.merged, url.clone()) {
            (false, true, url) => Some(News::Merged { url }),
            (false, false, url) => Some(News::Closed { url }),
            _ if repo.tip(branch)?.map_or(Ok(false), |ours| repo.contains(ours, head))? => None,
            (.., url) => match workspace.catch_up(view, outgoing)? {
                Standing::CaughtUp => None,
                Standing::Diverged => Some(News::Diverged { url, branch: branch.clone() }),
                Standing::Rewritten => Some(News::Rewritten { url }),
            },
        };
        if let Some(news) = end {
            self.over.extend((!matches!(news, News::Diverged { .. })).then_some(url));
            look.is_stuck |= pull.is_open();
            look.news.push(news);
            return Ok(Vec::new());
        }
        let is_new =
            |source: &str| state.tasks().iter().all(|it| !it.mailbox.feedback.contains(source));
        let (mut items, others) = feedback::comments(&mut self.api, &at, &is_new)?;
        let others = others.into_iter().sorted_unstable();
        look.news.extend(others.map(|author| News::Ignored { url: url.clone(), author }));
        // GitHub may not have seen our last push yet, which may be the fix.
        if repo.contains(head, outgoing.commit)? {
            match feedback::ci(&mut self.api, &at, head, &is_new)? {
                Ci::Pending => {}
                Ci::Passed => look.news.push(News::Passed { url: url.clone(), commit: head }),
                Ci::Failed(failures) if failures.is_empty() => {
                    look.is_stuck = true;
                    look.news.push(News::StillFailing { url: url.clone(), commit: head });
                }
                Ci::Failed(failures) => items.extend(failures),
            }
        }
        let revised = state.planned().filter(|task| task.thread.revision.is_some());
        for task in revised.filter(|task| outgoing.task.is_none_or(|id| id == task.id)) {
            let status = state.status(task, view.is_live());
            if items.is_empty() && status.is_at_rest() && !status.is_success() {
                look.is_stuck = true;
                let (url, task) = (url.clone(), task.name().clone());
                look.news.push(News::Unfixed { url, task, state: status });
            }
        }
        Ok(items)
    }

    /// Shares `items` out among the tasks whose work the pull request has.
    fn assign(
        &self,
        state: &RunState,
        (url, outgoing): (&String, &Outgoing),
        items: Vec<Item>,
        look: &mut Look,
    ) -> Result<Vec<Revision>> {
        if items.is_empty() {
            return Ok(Vec::new());
        }
        let (repo, mut authors) = (&self.gh.workspace.repo, Vec::new());
        let is_in_it = |task: &&Task| {
            outgoing.task.map_or(!task.landing.commits.is_empty(), |id| id == task.id)
        };
        for task in state.planned().filter(is_in_it).sorted_by_cached_key(|task| task.landing.order)
        {
            let changes = task
                .landing
                .commits
                .iter()
                .filter_map(|&id| repo.changes(repo.parent_of(id).ok()?, id).ok());
            authors.push((task, Vec::from_iter(changes.flatten().map(|it| it.path.to_string()))));
        }
        let mut shares: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for item in items {
            let is_named = |file: &String| {
                item.path.as_ref().map_or(item.text.contains(file), |path| path == file)
            };
            let newest = |wanted: &dyn Fn(&Task, &[String]) -> bool| {
                authors.iter().rfind(|(task, files)| wanted(task, files))
            };
            let author = newest(&|task, files| task.agent.is_some() && files.iter().any(is_named))
                .or_else(|| newest(&|task, _| task.agent.is_some()))
                .or(authors.last());
            shares.entry(author.map(|(task, _)| task.id)).or_default().push(item);
        }
        let mut revisions = Vec::new();
        for (task, items) in
            shares.into_iter().filter_map(|(id, items)| Some((state.task(id?), items)))
        {
            let (url, name) = (url.clone(), task.name().clone());
            match may_revise(state, task) {
                Ok(()) => {
                    let sources: Vec<_> = items.iter().map(|item| item.source.clone()).collect();
                    look.news.push(News::Sent {
                        url,
                        task: name.clone(),
                        sources: sources.clone(),
                    });
                    revisions.push(Revision { task: name, feedback: brief(&items), sources });
                }
                Err(Unrevisable::Busy) => {}
                Err(cause) => {
                    look.is_stuck = true;
                    look.news.push(News::Unanswered { url, task: name, cause: cause.to_string() });
                }
            }
        }
        Ok(revisions)
    }
}

fn brief(items: &[Item]) -> String {
    let share = (ROOM / items.len()).max(500);
    let mut parts = items.iter().map(|item| clip(&deepcode_secrets::mask(&item.text), share));
    format!(
        "Your work is in a pull request, which has the feedback below. Act on it, without weakening \
         any test. If it calls for no change, change nothing and say why.\n\n{}",
        parts.join("\n\n---\n\n")
    )
}
