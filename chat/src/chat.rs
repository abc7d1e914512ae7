//! Opening a conversation, and what a person can do in it.

use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use crossbeam_channel::Sender;
use deepcode_orchestrator::extensions::Prompt;
use deepcode_orchestrator::session::{
    ConversationId, Mode, Session, SessionError, SessionOptions, Step,
};
use deepcode_orchestrator::settings::Layer;
use deepcode_orchestrator::{Stop, Workspace};
use deepcode_report::text::block;
use parking_lot::{Mutex, MutexGuard};

use crate::approvals::{Answer, Approvals};
use crate::commands::Next;
use crate::listener::Listener;
use crate::state::{Entry, Shared, State};

const MOST_FILES: usize = 200_000;

/// What a turn is for, and what ends it.
pub(crate) type NextTurn = (Step, Stop);

/// An error with its next step, in the same words as the command line.
pub type Explain = Arc<dyn Fn(SessionError) -> String + Send + Sync>;

pub struct ChatOptions {
    /// With none, a new one is started.
    pub conversation: Option<ConversationId>,
    pub flags: Layer,
    pub explain: Explain,
    /// Called after each change of the state, on any thread.
    pub changed: Box<dyn Fn() + Send + Sync>,
}

/// Dropping it interrupts the agent. Its tasks go on.
pub struct Chat {
    pub(crate) core: Arc<Core>,
    /// The threads end when these are dropped.
    channels: Option<(Sender<NextTurn>, Sender<()>)>,
    threads: Vec<JoinHandle<()>>,
    prompts: OnceLock<Vec<Prompt>>,
    files: OnceLock<Vec<String>>,
}

pub(crate) struct Core {
    pub workspace: Workspace,
    pub session: Session,
    pub shared: Arc<Shared>,
    explain: Explain,
    closing: Stop,
    /// Ends the turn that is under way.
    turn: Mutex<Stop>,
}

impl Core {
    /// `None` if one is under way.
    pub fn begin_turn(&self) -> Option<Stop> {
        self.shared.change(|state| {
            state.doing.is_none().then(|| {
                state.doing = Some("Starting".into());
                let stop = self.closing.child();
                *self.turn.lock() = stop.clone();
                stop
            })
        })
    }

    pub fn set_mode(&self, mode: Mode) {
        self.session.set_mode(mode);
        self.shared.change(|state| state.mode = mode.to_string());
    }

    pub fn error(&self, error: impl Into<SessionError>) -> Entry {
        Entry::Error((self.explain)(error.into()))
    }
}

impl Chat {
    pub fn open(workspace: &Workspace, options: ChatOptions) -> Result<Self, SessionError> {
        let ChatOptions { conversation, flags, explain, changed } = options;
        let shared = Arc::new(Shared::new(changed));
        let listener = Arc::new(Listener::new(Arc::clone(&shared)));
        let checkout = workspace.repo().checkout().ok_or(SessionError::NoCheckout)?.into();
        let approver = Arc::new(Approvals {
            shared: Arc::clone(&shared),
            checkout,
            allowed: Default::default(),
        });
        let session = workspace.open_session(SessionOptions {
            conversation,
            flags,
            approver: Some(approver),
            observer: Some(listener.clone()),
            ..SessionOptions::default()
        })?;
        listener.replay(&session.events()?);
        shared.change(|state| {
            ((state.model, state.window), state.mode) =
                (session.model(), session.mode().to_string())
        });
        let (workspace, closing, turn) = (workspace.clone(), Stop::new(), Mutex::new(Stop::new()));
        let core = Arc::new(Core { workspace, session, shared, explain, closing, turn });
        let ((steps, next_steps), (open, is_open)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::bounded(0));
        let [one, other] = [&core; 2].map(Arc::clone);
        let threads = vec![
            thread::spawn(move || one.session.watching(|| one.take_turns(&next_steps))),
            thread::spawn(move || other.follow_tasks(&is_open)),
        ];
        Ok(Self {
            core,
            channels: Some((steps, open)),
            threads,
            prompts: OnceLock::new(),
            files: OnceLock::new(),
        })
    }

    /// Goes on in the mode of the `earlier` one, which is about to be closed.
    pub fn take_over_from(&self, earlier: &Self) {
        self.core.set_mode(earlier.core.session.mode());
    }

    /// As `provider/name`.
    pub fn model(&self) -> String {
        self.core.session.model().0
    }

    pub fn id(&self) -> &ConversationId {
        self.core.session.id()
    }

    /// The agent waits for as long as this is held.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.core.shared.read()
    }

    /// Takes a prompt, words that steer the turn, or a command.
    pub fn submit(&self, typed: &str) -> Next {
        match self.command(typed.trim()) {
            Some(next) => return next,
            None if typed.trim().is_empty() => {}
            None => self.say(typed.trim_end(), typed.trim_end()),
        }
        Next::Stay
    }

    /// Gives the agent `text`, for which `typed` stands on the screen.
    pub(crate) fn say(&self, text: &str, typed: &str) {
        match self.core.begin_turn() {
            Some(stop) => {
                self.core.shared.add(Entry::User(block(typed)));
                self.start(Step::Prompt(text.into()), stop);
            }
            None => {
                self.core.shared.change(|state| state.unread.push(block(typed)));
                self.core.session.steer(text);
            }
        }
    }

    pub(crate) fn start(&self, step: Step, stop: Stop) {
        self.channels.as_ref().and_then(|(steps, _)| steps.send((step, stop)).ok());
    }

    /// Ends the agent's turn and its commands. Its tasks go on.
    pub fn interrupt(&self) {
        self.core.turn.lock().terminate();
    }

    /// Answers the question `id`. Says whether that was still open.
    pub fn answer(&self, id: u64, answer: Answer) -> bool {
        let asking = self.core.shared.change(|state| state.asking.take_if(|it| it.id == id));
        asking.is_some_and(|it| it.answer.send(answer).is_ok())
    }

    /// The user's skills and commands, as they were when they were first asked for.
    pub(crate) fn prompts(&self) -> &[Prompt] {
        self.prompts.get_or_init(|| self.core.workspace.prompts().unwrap_or_default())
    }

    /// Up to `most` of the checkout's files for what follows an `@`, the best first.
    pub fn files_like(&self, typed: &str, most: usize) -> Vec<&str> {
        let files = self.files.get_or_init(|| {
            let root = self.core.workspace.repo().checkout().unwrap_or(".".as_ref());
            let walk = ignore::WalkBuilder::new(root)
                .hidden(false)
                .filter_entry(|it| it.file_name() != ".git")
                .build();
            let files = walk
                .flatten()
                .filter(|it| it.file_type().is_some_and(|it| !it.is_dir()))
                .take(MOST_FILES);
            files
                .filter_map(|it| {
                    Some(deepcode_report::text::line(it.path().strip_prefix(root).ok()?.to_str()?))
                })
                .collect()
        });
        let typed = typed.to_lowercase();
        let ranked = files.iter().filter_map(|path| {
            let lower = path.to_lowercase();
            let is_start =
                lower.starts_with(&typed) || lower.rsplit('/').next()?.starts_with(&typed);
            lower.contains(&typed).then_some((!is_start, path.len(), path.as_str()))
        });
        itertools::Itertools::k_smallest(ranked, most).map(|it| it.2).collect()
    }
}

impl Drop for Chat {
    fn drop(&mut self) {
        self.core.closing.terminate();
        self.channels = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
