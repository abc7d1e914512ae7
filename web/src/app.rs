//! What all requests share.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use deepcode_chat::Chat;
use deepcode_orchestrator::{RunId, RunView, Workspace};
use deepcode_schedules::Schedules;
use parking_lot::Mutex;

use crate::error::{Explain, Result};
use crate::overview::Overview;

pub struct App {
    pub workspace: Workspace,
    pub schedules: Schedules,
    pub explain: Explain,
    pub overview: Mutex<Overview>,
    /// The conversation that the page holds, which no terminal can open meanwhile.
    pub chat: Mutex<Option<Arc<Chat>>>,
    /// How many have been carried out. Some write no event, and screens must still catch up at once.
    pub actions: AtomicU64,
    /// How many are open.
    pub streams: AtomicUsize,
}

impl App {
    pub fn new(workspace: Workspace, explain: Explain) -> Result<Self> {
        let schedules = Schedules::open(workspace.program().into())?;
        let overview = Mutex::new(Overview::new(&workspace));
        let (chat, actions, streams) = Default::default();
        Ok(Self { workspace, schedules, explain, overview, chat, actions, streams })
    }

    /// This repository, or that of the scheduled job that made `run`.
    pub fn workspace_of(&self, run: &RunId) -> Result<Workspace> {
        let Err(error) = self.workspace.find_run(Some(run.as_str())) else {
            return Ok(self.workspace.clone());
        };
        let jobs = self.schedules.list()?;
        let mut others = jobs.iter().filter_map(|job| self.open(&job.repository).ok());
        Ok(others.find(|it| it.find_run(Some(run.as_str())).is_ok()).ok_or(error)?)
    }

    pub fn open(&self, repository: &Path) -> Result<Workspace> {
        Ok(Workspace::open(repository, self.workspace.program().into())?)
    }

    /// The id and the title of the question that waits in the page's conversation.
    pub fn chat_question(&self) -> Option<(u64, String)> {
        let chat = self.chat.lock().clone()?;
        chat.state().asking.as_ref().map(|it| (it.id, it.title.clone()))
    }

    pub fn view(&self, run: &RunId) -> Result<RunView> {
        Ok(self.workspace_of(run)?.view(run)?)
    }
}

/// What a person calls a repository.
pub fn name_of(workspace: &Workspace) -> String {
    let repo = workspace.repo();
    let folder = repo.checkout().unwrap_or(repo.common_dir());
    deepcode_report::text::line(folder.file_name().unwrap_or_default().display())
}
