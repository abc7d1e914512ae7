//! The folders that keep the conversations of `deepcode exec` and `chat`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use deepcode_harness::{Event, GO_ON, Source, Thread, ThreadError};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::error::{Result, SessionError};
use crate::clock::now;
use crate::workspace::reason_to_keep;
use crate::{Error, Workspace};

/// As long as `gc` keeps a run's logs.
const KEPT_FOR: Duration = Duration::from_hours(14 * 24);

/// Names a conversation among those of its repository.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConversationId(String);

impl ConversationId {
    pub(super) fn of(dir: &Path) -> Self {
        Self(dir.file_name().unwrap_or_default().to_string_lossy().into())
    }
}

/// An earlier conversation.
#[derive(Clone, Debug)]
pub struct Conversation {
    /// For [`SessionOptions`](super::SessionOptions).
    pub id: ConversationId,
    /// When it was first opened.
    pub started: Timestamp,
    /// What the user wrote at the start of each turn, oldest first.
    pub prompts: Vec<String>,
}

/// Held for as long as a conversation goes on. Taking it counts as using the conversation.
pub(super) fn lock(dir: &Path) -> Result<fs::File> {
    let lock = fs::File::create(dir.join("lock")).map_err(Error::io("write to", dir))?;
    lock.try_lock().map_err(|_| ThreadError::Busy)?;
    Ok(lock)
}

impl Workspace {
    /// This checkout's conversations that have begun, newest first.
    fn threads(&self) -> impl Iterator<Item = Result<(PathBuf, Thread)>> {
        let here = self.repo().checkout().map(|checkout| checkout.as_os_str().as_encoded_bytes());
        let own = self
            .all_execs()
            .into_iter()
            .rev()
            .filter(move |dir| fs::read(dir.join("checkout")).ok().as_deref() == here);
        own.filter_map(|dir| Thread::open(&dir).transpose().map(|it| Ok((dir, it?))))
    }

    /// The folder of the newest of them.
    pub(super) fn last_exec(&self) -> Result<Option<PathBuf>> {
        Ok(self.threads().next().transpose()?.map(|(dir, _)| dir))
    }

    /// The folder of the conversation `id`, or else of the newest.
    pub(super) fn find_conversation(&self, id: Option<&ConversationId>) -> Result<PathBuf> {
        let found = match id {
            None => self.last_exec()?,
            Some(id) => self.all_execs().into_iter().find(|dir| ConversationId::of(dir) == *id),
        };
        found.ok_or(SessionError::NothingToResume)
    }

    /// Up to `most` of this checkout's conversations, newest first. One that cannot be read is left out.
    pub fn conversations(&self, most: usize) -> Vec<Conversation> {
        let describe = |(dir, thread): (PathBuf, Thread)| {
            let prompts = thread.events().filter_map(|event| match event {
                Event::Told { source: Source::Prompt, text } if text != GO_ON => Some(text.clone()),
                _ => None,
            });
            let id = ConversationId::of(&dir);
            let started =
                id.0.split('-')
                    .next()
                    .and_then(|it| Timestamp::from_millisecond(it.parse().ok()?).ok());
            Conversation { id, started: started.unwrap_or_default(), prompts: prompts.collect() }
        };
        self.threads()
            .flatten()
            .map(describe)
            .filter(|it| !it.prompts.is_empty())
            .take(most)
            .collect()
    }

    /// Lets git drop the snapshots of the conversation in `dir`.
    pub(crate) fn forget_edits(&self, dir: &Path) -> crate::Result<()> {
        Ok(self.repo().delete_refs(&self.repo().refs_under(&super::edits::ref_of(dir))?)?)
    }

    pub(super) fn new_exec(&self, checkout: &Path) -> Result<PathBuf> {
        for dir in self.all_execs().into_iter().filter(|it| reason_to_keep(it, KEPT_FOR).is_none())
        {
            self.forget_edits(&dir)?;
            deepcode_merge::remove_all(&dir)?;
        }
        let dir =
            self.repo().create_state_dir()?.join(format!("exec/{}-{}", now(), std::process::id()));
        fs::create_dir_all(&dir)
            .and_then(|()| fs::write(dir.join("checkout"), checkout.as_os_str().as_encoded_bytes()))
            .map_err(Error::io("create", &dir))?;
        Ok(dir)
    }
}
