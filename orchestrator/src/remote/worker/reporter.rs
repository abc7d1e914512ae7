//! Passing on what the executor reports, with the objects and files that its events name.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use deepcode_merge::{Oid, remove_all};
use deepcode_run::{Event, RunEvent, TaskEvent};
use deepcode_types::Denial;
use deepcode_worker::{Activity, Stop};
use parking_lot::Mutex;

use super::Worker;
use super::mirror::Site;
use super::parent::Parent;
use crate::Result;
use crate::executor::{AttemptSpec, Events};
use crate::layout::SessionId;
use crate::remote::bundle::{Bundle, files_in};
use crate::remote::conversation::Listing;
use crate::remote::protocol::{Question, Up};

pub(super) struct Reporter<'a> {
    worker: &'a Worker,
    pub site: &'a Site,
    pub parent: &'a Parent,
    /// `None` for a check.
    id: Option<SessionId>,
    /// The commits that the attempt was given, with the one that it starts from first.
    given: Vec<Oid>,
    /// The tree of the last checkpoint that the coordinator has confirmed.
    pub confirmed: Mutex<Option<Oid>>,
    /// The conversation as the coordinator has it.
    conversation: Mutex<Listing>,
    /// Whether the inbox may not reflect something that was noted.
    is_behind: AtomicBool,
    bytes_sent: AtomicU64,
}

impl<'a> Reporter<'a> {
    pub fn new(
        worker: &'a Worker,
        site: &'a Site,
        parent: &'a Parent,
        spec: Option<&AttemptSpec>,
    ) -> Self {
        let id = spec.map(|spec| spec.id.clone());
        let work = spec.and_then(|spec| Some(spec.thread.work.as_ref()?.saved.commit));
        let given = spec.map(|spec| spec.start).into_iter().chain(work).collect();
        let listing = id.as_ref().map(|id| Listing::of(&site.layout.thread(id)));
        let (conversation, is_behind) = (Mutex::new(listing.unwrap_or_default()), false.into());
        Self {
            worker,
            site,
            parent,
            id,
            given,
            confirmed: Mutex::default(),
            conversation,
            is_behind,
            bytes_sent: 0.into(),
        }
    }

    /// Returns the size of their pack.
    pub fn send_objects(&self, wants: &[Oid]) -> Result<u64> {
        let Some(&start) = self.given.first().filter(|_| !wants.is_empty()) else { return Ok(0) };
        let haves = Vec::from_iter(self.given.iter().copied().chain(*self.confirmed.lock()));
        let pack = self.site.repo.pack(wants, start, &haves)?;
        let size = pack.metadata().map_or(0, |found| found.len());
        self.parent.send(Up::Objects, Some(pack));
        self.bytes_sent.fetch_add(size, Ordering::Relaxed);
        Ok(size)
    }

    /// Sends the conversation if it has changed, and returns its size.
    pub fn send_conversation(&self, id: &SessionId) -> Result<u64> {
        let (folder, mut sent) = (self.site.layout.thread(id), self.conversation.lock());
        let listing = Listing::of(&folder);
        if listing == *sent {
            return Ok(0);
        }
        let bundle = listing.read(&folder)?;
        // A database that was written to meanwhile may have been read in two states.
        if Listing::of(&folder) == listing {
            self.parent.send(Up::Conversation, bundle.to_file()?);
            *sent = listing;
        }
        Ok(bundle.size())
    }

    fn send_record(&self, events: Vec<TaskEvent>) -> Result<()> {
        let (repo, mut wants, mut refs) = (&self.site.repo, Vec::new(), Vec::new());
        let mut withheld_in = None;
        for (event, id) in events.iter().zip(self.id.iter().cycle()) {
            match event {
                TaskEvent::Prepared { parent, tree, .. } if repo.tree_of(*parent)? != *tree => {
                    wants.push(*tree);
                }
                TaskEvent::Saved { work, side, withheld, .. } => {
                    refs.extend(work.iter().map(|work| (work.name.clone(), work.commit)));
                    for name in side {
                        refs.push((name.clone(), repo.resolve(name.as_str())?));
                    }
                    // Without it, the task only goes on in a new conversation.
                    if let Err(error) = self.send_conversation(id) {
                        self.log(Activity::Notice { text: error.to_string() });
                    }
                    withheld_in = (!withheld.is_empty()).then(|| self.site.layout.withheld(id));
                }
                _ => {}
            }
        }
        if let Some(folder) = &withheld_in {
            let files = Bundle::of_tasks(folder, files_in(folder, folder))?;
            self.parent.send(Up::Withheld, files.to_file()?);
        }
        wants.extend(refs.iter().map(|(_, commit)| commit));
        self.send_objects(&wants)?;
        self.is_behind.store(false, Ordering::Relaxed);
        self.parent.ask(Question::Record { events, refs: refs.clone() }, &Stop::new())?;
        // The coordinator has all that on disk now.
        if !refs.is_empty() {
            repo.delete_refs(&refs)?;
        }
        // A tree among what we have costs the coordinator a walk of it.
        if let Some((_, commit)) =
            refs.first().filter(|_| self.bytes_sent.load(Ordering::Relaxed) > 100 << 10)
        {
            self.site.made.lock().push(repo.tree_of(*commit)?);
        }
        Ok(withheld_in.map_or(Ok(()), |folder| remove_all(&folder))?)
    }
}

impl Events for Reporter<'_> {
    /// With the link lost, the attempt is stopping, and goes on only to save its work in the mirror.
    fn record(&self, events: Vec<Event>) -> Result<()> {
        let (has_none, mut own) = (events.is_empty(), Vec::new());
        for event in events {
            match event {
                Event::Task { event, .. } => own.push(event),
                Event::Run(RunEvent::EditsSaved { edits }) => {
                    tracing::warn!(?edits, "a slot was edited by hand, and that is saved");
                }
                Event::Run(_) => {}
            }
        }
        let is_worth_sending =
            !own.is_empty() || has_none && self.is_behind.load(Ordering::Relaxed);
        let sent = self.parent.require_link().and_then(|()| match is_worth_sending {
            true => self.send_record(own),
            false => Ok(()),
        });
        if self.parent.require_link().is_ok() { sent } else { Ok(()) }
    }

    fn note(&self, event: Event) {
        if let Event::Task { event, .. } = event {
            self.is_behind.store(true, Ordering::Relaxed);
            self.parent.note(Up::Note(event));
        }
    }

    /// A turn has ended, so a save usually follows.
    fn catch_up(&self) {
        self.parent.pace(&self.worker.saves);
        self.record(Vec::new()).ok();
    }

    fn denied(&self, denial: Denial) {
        let (worker, denial) = (self.worker.profile.name.clone(), Box::new(denial));
        let mirror = self.site.repo.checkout().unwrap_or("".as_ref()).to_string_lossy().into();
        self.parent.note(Up::Denied(Denial::OnWorker { worker, mirror, denial }));
    }

    fn begin_step(&self, tool: &str, summary: &str) {
        self.parent.drop_permit();
        self.parent.note(Up::Step { tool: tool.into(), summary: summary.into() });
    }

    fn log(&self, activity: Activity) {
        self.parent.note(Up::Log(activity));
    }

    fn begin_check(&self, about: &str) {
        self.parent.note(Up::BeginCheck(about.into()));
    }

    fn end_check(&self) {
        self.parent.note(Up::EndCheck);
    }
}
