//! `deepcode chat`: the conversation in the terminal's own scrollback, with the input beneath it.

mod editor;
mod footer;
mod input;
mod markdown;
mod picker;
mod screen;
mod transcript;
mod wrap;

use std::io::{IsTerminal, stdin, stdout};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use crossterm::event::{self, Event};
use deepcode_chat::{Chat, ChatOptions, Next};
use deepcode_orchestrator::session::{ConversationId, SessionError};
use deepcode_orchestrator::settings::Layer;
use deepcode_orchestrator::{Stop, Workspace};

use self::footer::Footer;
use self::input::Input;
use self::screen::Screen;
use self::transcript::Transcript;
use crate::failure::{Exit, Failure};
use crate::flags::SettingFlags;
use crate::output::tell;
use crate::signals;

/// How often signals are looked for, and the spinner turns.
const TICK: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  deepcode chat -m deepseek/deepseek-flash
  deepcode chat --resume")]
pub struct Args {
    /// The first thing to say
    prompt: Option<String>,
    /// Choose an earlier conversation of this checkout
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

enum News {
    Terminal(Event),
    /// The chat's state has changed.
    Chat,
    /// The terminal has gone.
    Closed,
}

struct App<'a> {
    workspace: &'a Workspace,
    flags: Layer,
    stop: Stop,
    news: (Sender<News>, Receiver<News>),
}

pub fn run(workspace: &Workspace, args: Args, json: bool) -> Result<Exit, Failure> {
    if json || !stdin().is_terminal() || !stdout().is_terminal() {
        return Err(Failure::usage("`chat` needs a terminal")
            .hint("in a script, use `deepcode exec PROMPT`, and go on with `exec --resume`"));
    }
    let app = App {
        workspace,
        flags: args.settings.into_layer()?,
        stop: signals::catch()?,
        news: mpsc::channel(),
    };
    // Before the terminal is taken over, so that a refusal reads as any other.
    let mut chat = (!args.resume).then(|| app.open(None, None)).transpose()?;
    if args.resume && workspace.conversations(1).is_empty() {
        return Err(SessionError::NothingToResume.into());
    }
    let mut screen = Screen::open()
        .map_err(|error| Failure::usage(format!("cannot use the terminal: {error}")))?;
    let keys = app.news.0.clone();
    thread::spawn(move || {
        while event::read().is_ok_and(|event| keys.send(News::Terminal(event)).is_ok()) {}
        keys.send(News::Closed).ok();
    });
    let (mut input, mut first) = (Input::default(), args.prompt);
    let mut next = if args.resume { Next::Resume } else { Next::Stay };
    let mut transcript = Transcript::default();
    while next != Next::Exit {
        let wanted = match next {
            Next::Resume => {
                picker::choose(&app, &mut screen, chat.as_ref().map(Chat::id)).map(Some)
            }
            Next::New => Some(None),
            _ => None,
        };
        match wanted.map(|conversation| app.open(conversation, chat.as_ref())) {
            Some(Ok(opened)) => (chat, transcript) = (Some(opened), Transcript::default()),
            Some(Err(failure)) if chat.is_none() => return Err(failure),
            Some(Err(error)) => screen
                .draw(transcript::error(&error.in_words(), screen.size().0), &Footer::default()),
            None => {}
        }
        let Some(chat) = &chat else { break };
        next = first.take().map_or(Next::Stay, |prompt| chat.submit(&prompt));
        if next == Next::Stay {
            next = app.converse(chat, &mut screen, &mut transcript, &mut input);
        }
    }
    drop(screen);
    if let Some(chat) = chat.filter(|chat| chat.state().is_resumable) {
        let has_tasks = chat.state().tasks.iter().any(|task| !task.report.state.is_at_rest());
        let tasks = if has_tasks { " Its tasks go on in the background." } else { "" };
        tell(format!("Go on with `deepcode chat --resume`.{tasks}"));
    }
    Ok(if app.stop.is_requested() { Exit::Interrupted } else { Exit::Success })
}

impl App<'_> {
    fn open(
        &self,
        conversation: Option<ConversationId>,
        earlier: Option<&Chat>,
    ) -> Result<Chat, Failure> {
        let news = self.news.0.clone();
        let model = earlier.filter(|_| conversation.is_none()).map(Chat::model);
        let options = ChatOptions {
            conversation,
            flags: Layer { model: model.or(self.flags.model.clone()), ..self.flags.clone() },
            explain: Arc::new(|error| Failure::from(error).in_words()),
            changed: Box::new(move || drop(news.send(News::Chat))),
        };
        let chat = Chat::open(self.workspace, options)?;
        earlier.iter().for_each(|earlier| chat.take_over_from(earlier));
        Ok(chat)
    }

    /// Waits for a moment, and gives what the terminal has sent. `None` if it is time to leave.
    fn events(&self) -> Option<impl Iterator<Item = Option<Event>>> {
        let first = self.news.1.recv_timeout(TICK).ok();
        let all = first.into_iter().chain(self.news.1.try_iter()).filter_map(|news| match news {
            News::Terminal(event) => Some(Some(event)),
            News::Chat => None,
            News::Closed => Some(None),
        });
        (!self.stop.is_requested()).then_some(all)
    }

    fn converse(
        &self,
        chat: &Chat,
        screen: &mut Screen,
        transcript: &mut Transcript,
        input: &mut Input,
    ) -> Next {
        let mut next = Next::Stay;
        loop {
            let (state, size) = (chat.state(), screen.size());
            let (lines, footer) =
                (transcript.news(&state, size.0), footer::of(&state, transcript, input, size));
            drop(state);
            screen.draw(lines, &footer);
            if next != Next::Stay {
                return next;
            }
            let Some(events) = self.events() else { return Next::Exit };
            let mut outcomes = events
                .map(|event| event.map_or(Next::Exit, |it| input.take(it, chat, self.workspace)));
            next = outcomes.find(|it| *it != Next::Stay).unwrap_or(Next::Stay);
        }
    }
}
