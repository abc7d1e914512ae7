//! The coordinator's end of a job that a worker has taken. It serves code, and keeps the transcript.

use std::collections::{HashSet, VecDeque};
use std::fmt::Display;
use std::fs::File;
use std::sync::Arc;
use std::time::Instant;

use deepcode_config::settings::Settings;
use deepcode_merge::{Oid, Repo, RepoPath};
use deepcode_remote::{Link, Outbox, Received, Run};
use deepcode_types::Label;
use deepcode_worker::Stop;
use tokio::task::JoinSet;

use super::Remote;
use crate::Result;
use crate::executor::{Events, Executor};
use crate::remote::bundle::Bundle;
use crate::remote::error::unexpected;
use crate::remote::protocol::{self, Down, Edition, Project, Question, Reply, Start, Up, Work};
use crate::remote::{RemoteError, host_name, lease, project};

pub(super) struct Job<'a> {
    pub worker: Label,
    remote: &'a Remote,
    pub here: &'a Executor,
    events: &'a dyn Events,
    settings: Settings,
    stop: Stop,
    link: Link,
    /// All that the worker may ask for. The first is a commit.
    wants: Vec<Oid>,
    unread: VecDeque<(Up, Option<File>)>,
    /// They pass news on to the worker, and end with the job.
    forwarders: JoinSet<()>,
    run: Arc<Run>,
}

impl<'a> Job<'a> {
    pub fn new(
        (remote, here, events): (&'a Remote, &'a Executor, &'a dyn Events),
        (run, link, worker): (Arc<Run>, Link, Label),
        settings: &Settings,
        stop: &Stop,
    ) -> Self {
        let (settings, stop) = (settings.clone(), stop.clone());
        let (wants, unread, forwarders) = Default::default();
        Self { worker, remote, here, events, settings, stop, link, wants, unread, forwarders, run }
    }

    pub fn repo(&self) -> &'a Repo {
        &self.remote.repo
    }

    pub fn outbox(&self) -> Outbox {
        self.link.outbox().clone()
    }

    /// `cause`, as trouble with this job's worker.
    pub fn blame(&self, cause: impl Display) -> String {
        format!("on the worker {}: {cause}", self.worker)
    }

    /// Its worker, for a failure that may come from what that was not sent.
    pub fn where_it_ran(&self) -> String {
        let is_sent = self.settings.machines.send_included;
        match is_sent || self.here.included().unwrap_or_default().is_empty() {
            true => self.worker.to_string(),
            false => format!(
                "{}, which gets the files of .worktreeinclude only with `send_included`",
                self.worker
            ),
        }
    }

    pub fn start(&mut self, work: Work, wants: Vec<Oid>, conversation: Option<File>) -> Result<()> {
        let mirror = self.repo().mirror_name(&host_name()).parse().map_err(RemoteError::BadName)?;
        let files = project::stamp(self.repo(), self.included()?);
        let edition = Edition { coordinator: self.remote.id, files };
        let start =
            Start { run: self.remote.run.clone(), mirror, edition, wants: wants.clone(), work };
        protocol::send(self.link.outbox(), &[Down::Start(Box::new(start))], conversation);
        self.wants = wants;
        let (outbox, stop) = (self.outbox(), self.stop.clone());
        self.forward(async move {
            stop.requested().await;
            protocol::send(&outbox, &[Down::Stop], None);
            stop.killed().await;
            protocol::send(&outbox, &[Down::Kill], None);
        });
        Ok(())
    }

    pub fn forward(&mut self, forwarder: impl Future<Output = ()> + Send + 'static) {
        self.forwarders.spawn_on(forwarder, self.run.server().runtime().handle());
    }

    pub fn reply(&self, id: u32, reply: Reply, body: Option<File>) {
        protocol::send(self.link.outbox(), &[Down::Reply(id, reply)], body);
    }

    /// The next thing from the worker that is particular to the kind of job.
    pub fn next(&mut self) -> Result<(Up, Option<File>)> {
        loop {
            let events = self.events;
            match self.receive()? {
                (Up::Step { tool, summary }, _) => events.begin_step(&tool, &summary),
                (Up::Log(activity), _) => events.log(activity),
                (Up::Denied(denial), _) => events.denied(denial),
                (Up::BeginCheck(about), _) => events.begin_check(&about),
                (Up::EndCheck, _) => events.end_check(),
                (Up::Objects, Some(pack)) => self
                    .repo()
                    .unpack_work(pack)
                    .map_err(|error| RemoteError::WorkRefused(error.to_string()))?,
                (Up::Ask(id, Question::Project), _) => self.send_project(id)?,
                (Up::Ask(id, Question::Fetch { wants, haves }), _) => {
                    if !HashSet::<_>::from_iter(&wants).is_subset(&self.wants.iter().collect()) {
                        return Err(unexpected("a request for code that its job does not need"));
                    }
                    let pack = self.repo().pack(&wants, self.wants[0], &haves)?;
                    self.reply(id, Reply::Done, Some(pack));
                }
                other => return Ok(other),
            }
        }
    }

    fn receive(&mut self) -> Result<(Up, Option<File>)> {
        let mut reachable_at = Instant::now();
        loop {
            if let Some(item) = self.unread.pop_front() {
                return Ok(item);
            }
            let cause = match self.link.receive(lease() / 30) {
                Received::Message(message) => {
                    self.unread.extend(protocol::read(message)?);
                    continue;
                }
                Received::Lost(cause) => cause,
                // Whoever has asked for a stop should not wait for a server that is away.
                Received::Nothing
                    if !self.stop.is_requested() || self.run.server().is_connected() =>
                {
                    reachable_at = Instant::now();
                    continue;
                }
                Received::Nothing if reachable_at.elapsed() < lease() / 6 => continue,
                Received::Nothing => "the server cannot be reached".into(),
            };
            return Err(RemoteError::LinkLost(cause).into());
        }
    }

    /// Those of the files that `.worktreeinclude` names which may travel.
    fn included(&self) -> Result<&'a [RepoPath]> {
        if self.settings.machines.send_included { self.here.included() } else { Ok(&[]) }
    }

    fn send_project(&mut self, id: u32) -> Result<()> {
        let (Remote { repo, target, base, .. }, mut files) = (self.remote, Bundle::default());
        if let Some(checkout) = repo.checkout() {
            project::add_included(&mut files, checkout, self.included()?)?;
        }
        let project = Project {
            likeness: repo.likeness()?,
            target: target.clone(),
            base: *base,
            refs: repo.refs_for_mirror(target, *base)?,
        };
        self.wants.extend(project.refs.iter().map(|(_, id)| id).chain([base]));
        self.reply(id, Reply::Project(Box::new(project)), files.to_file()?);
        Ok(())
    }
}
