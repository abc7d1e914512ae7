//! One job on a worker, from taking it to its last message.

use std::fs::File;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use deepcode_config::settings::AgentName;
use deepcode_remote::Link;
use deepcode_run::{TaskEvent, TrustState};
use deepcode_worker::{Guard, Stop};

use super::mirror::{Mirror, Site};
use super::parent::{Parent, Started};
use super::reporter::Reporter;
use super::{News, TICK, Tell, Worker};
use crate::agents::{OnWorker, native};
use crate::executor::{AttemptSpec, Channel, CheckSpec, Finish, RunCheck, RunHooks, Verdict};
use crate::ipc::ParentLink;
use crate::poll::wait_for;
use crate::remote::bundle::Bundle;
use crate::remote::error::unexpected;
use crate::remote::protocol::{Question, Reply, Start, Up, Work};
use crate::remote::{bounds, conversation, lease};
use crate::{Error, Result};

/// Ends the listening when it is dropped, also by a panic.
struct EndOnDrop<'a>(&'a Parent);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// Talks to the coordinator at the end of `link` for as long as `work` lasts.
pub(super) fn with_parent<T>(
    link: &Link,
    stop: &Stop,
    work: impl FnOnce(&Arc<Parent>, &Receiver<Started>) -> T,
) -> T {
    let parent = Arc::new(Parent::new(link, stop.child()));
    let (started, start) = crossbeam_channel::bounded(1);
    thread::scope(|scope| {
        scope.spawn(|| parent.listen(link, started));
        let _ending = EndOnDrop(&parent);
        work(&parent, &start)
    })
}

/// `None` if the job was given up, or to another worker as well, or if its coordinator is gone.
fn await_start(parent: &Parent, start: &Receiver<Started>) -> Option<Started> {
    let taken = Instant::now();
    loop {
        // A start with a long conversation may be slow, but a short message comes before it.
        let limit = if parent.has_spoken() {
            2 * lease()
        } else {
            (lease() / 6).max(Duration::from_secs(2))
        };
        match start.recv_timeout(TICK) {
            Ok(start) => return Some(start),
            Err(_) if parent.stop.is_requested() || taken.elapsed() > limit => return None,
            Err(_) => {}
        }
    }
}

impl Worker {
    /// `leaving` is the worker's own stop.
    pub(super) fn run_job(&self, link: &Link, leaving: &Stop, tell: Tell) {
        with_parent(link, leaving, |parent, start| {
            parent.send(Up::Hello(self.profile.name.clone()), None);
            let Some((start, conversation)) = await_start(parent, start) else { return };
            let name = match &start.work {
                Work::Attempt { spec, .. } => format!("{}/{}", start.run, spec.task.name),
                Work::Check(_) => format!("a check of {}", start.run),
            };
            tell(News::Began(&name));
            let mirror = self.mirror(&start.mirror);
            let outcome = self.carry_out((*start, conversation), (&name, &mirror), parent, leaving);
            match parent.require_link().and(outcome) {
                Ok(last) => {
                    parent.send(last, None);
                    tell(News::Ended(&name));
                }
                Err(error) => {
                    parent.send(Up::Failed(error.to_string()), None);
                    mirror.note_abandoned();
                    tell(News::Abandoned(&name, &error));
                }
            }
        });
    }

    /// Returns the job's last message.
    fn carry_out(
        &self,
        (start, conversation): (Start, Option<File>),
        (name, mirror): (&str, &Mirror),
        parent: &Arc<Parent>,
        leaving: &Stop,
    ) -> Result<Up> {
        let Start { run, edition, wants, work, .. } = start;
        let open = |settings| match mirror.open((&run, edition), (settings, self), &wants, parent) {
            Err(Error::Stopped) => Ok(None),
            site => site.map(Some),
        };
        match work {
            Work::Check(spec) => {
                let settings = bounds::bounded(&spec.settings, &self.settings);
                self.load.lock().checks += 1;
                let outcome = open(&settings).and_then(|site| {
                    let Some(site) = site else { return Ok(Ok(Verdict::Stopped)) };
                    let reporter = Reporter::new(self, &site, parent, None);
                    let spec = CheckSpec { settings: settings.clone(), ..(*spec).clone() };
                    site.executor.check(spec, &reporter, &parent.stop)
                });
                self.load.lock().checks -= 1;
                // A shutdown of the machine may have ended the check's processes first.
                let outcome = if leaving.is_requested() { Ok(Verdict::Stopped) } else { outcome? };
                Ok(Up::Checked { tree: spec.tree, outcome })
            }
            Work::Attempt { mut spec, guards, has_check_elsewhere, has_hooks } => {
                let settings = bounds::bounded(&spec.settings, &self.settings);
                let entry = (name.to_owned(), spec.id.saved_ref());
                self.load.lock().attempts.push(entry.clone());
                parent.pace(&self.starts);
                let finish = open(&settings).and_then(|site| {
                    let Some(site) = site else { return Ok(Finish::Stopped) };
                    let mut agents = spec.agent.iter().chain(&spec.reviewer);
                    let checkout =
                        agents.any(AgentName::is_native).then(|| mirror.checkout_for(&run, &site));
                    (spec.settings, spec.checkout) = (settings.clone(), checkout.transpose()?);
                    if let TrustState::Trusted { .. } = spec.trust {
                        let reason = "the task runs on a worker".into();
                        spec.trust = TrustState::LeftOut { reason, for_every_agent: false };
                    }
                    self.attempt(
                        &site,
                        (*spec, guards, conversation),
                        (has_check_elsewhere, has_hooks),
                        parent,
                    )
                });
                self.load.lock().attempts.retain(|other| *other != entry);
                Ok(Up::Finished(match finish? {
                    finish @ Finish::With(TaskEvent::Offered { .. }) => finish,
                    // The same goes for any failure, which is found again elsewhere if it is real.
                    _ if leaving.is_requested() => Finish::Displaced,
                    finish => finish,
                }))
            }
        }
    }

    fn attempt(
        &self,
        site: &Site,
        (spec, guards, conversation): (AttemptSpec, Vec<Guard>, Option<File>),
        (has_check_elsewhere, has_hooks): (bool, bool),
        parent: &Arc<Parent>,
    ) -> Result<Finish> {
        let (stop, id) = (&parent.stop, spec.id.clone());
        // An earlier slot session of the task, which has lost its link, may still be saving its work.
        let lock = format!("task-{}-{}", id.run, id.task.0);
        let Some(lock) = wait_for(stop, || Ok(site.repo.try_lock(&lock)?))? else {
            return Ok(Finish::Stopped);
        };
        conversation::replace(&site.layout.thread(&id), &Bundle::from_file(conversation)?)?;

        let reporter = Reporter::new(self, site, parent, Some(&spec));
        let asked = Arc::clone(parent);
        let link = ParentLink(Arc::new(move |call| {
            match asked.ask(Question::Call(call), &asked.stop)?.0 {
                Reply::Answer(answer) => Ok(answer),
                _ => Err(unexpected("no answer")),
            }
        }));
        let asked = Arc::clone(parent);
        let memory = Arc::new(move |call| match asked.ask(Question::Memory(call), &asked.stop) {
            Ok((Reply::Memory(answer), _)) => answer,
            _ => Err("the memory cannot be reached".into()),
        });
        let bound = native::agent(&self.settings).permissions;
        let run_check = |CheckSpec { commit, about, .. }, stop: &Stop| {
            reporter.send_objects(&[commit])?;
            match parent.ask(Question::Check { commit, about }, stop) {
                Ok((Reply::Checked(checked), _)) => Ok(checked),
                Ok(_) => Err(unexpected("no verdict")),
                Err(_) => Ok(Ok(Verdict::Stopped)),
            }
        };
        let run_hooks = || {
            parent.drop_permit();
            match parent.ask(Question::Hooks, stop) {
                Ok((Reply::Hooked(hooked), pack)) => {
                    pack.map_or(Ok(()), |pack| site.repo.unpack_history(pack))?;
                    Ok(hooked.map(|it| *it))
                }
                Ok(_) => Err(unexpected("no word of the hooks")),
                Err(_) => Ok(None),
            }
        };
        let channel = Channel {
            inbox: parent.inbox.subscribe(),
            parent: link,
            leases: vec![lock.file()],
            run_check: has_check_elsewhere.then_some(&run_check as &RunCheck),
            run_hooks: has_hooks.then_some(&run_hooks as &RunHooks),
            on_worker: Some(OnWorker { guards, memory, bound }),
        };
        thread::scope(|scope| {
            let (_working, ended) = crossbeam_channel::bounded(0);
            let reporter = &reporter;
            scope.spawn(move || reporter.send_checkpoints(&id, &ended));
            site.executor.attempt(spec, reporter, channel, stop)
        })
    }
}
