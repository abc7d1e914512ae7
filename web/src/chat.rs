//! What a person can do in a conversation with the built-in agent.

use std::sync::Arc;

use deepcode_chat::{Answer, Chat, ChatOptions, Next};
use deepcode_orchestrator::session::ConversationId;
use deepcode_orchestrator::settings::Layer;
use serde::{Deserialize, Serialize};

use crate::action::{Done, done};
use crate::address::{Address, View};
use crate::app::App;
use crate::error::{Error, Problem, Result};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChatAction {
    /// An earlier conversation, or else a new one, in which the model is the form's text.
    Open(Option<ConversationId>),
    Say(ConversationId),
    Interrupt(ConversationId),
    Answer(ConversationId, u64, Answer),
    Close,
}

impl ChatAction {
    /// The value of a button's `data-action`.
    pub fn json(self) -> String {
        serde_json::json!({"do": "on_chat", "action": self}).to_string()
    }

    pub fn carry_out(self, app: &App, text: String) -> Result<Done> {
        let go = |view| done("", Some(Address::default().view(view)));
        // Another tab may have opened another one.
        let held = |id: ConversationId| {
            let chat = app.chat.lock().clone().filter(|chat| *chat.id() == id);
            chat.ok_or_else(|| {
                Error::Input("this conversation has been closed; open it again".into())
            })
        };
        match self {
            Self::Open(conversation) => open(app, conversation, text).and_then(|()| go(View::Chat)),
            Self::Say(id) => match held(id.clone())?.submit(&text) {
                Next::Stay => done("", None),
                Next::New => open(app, None, held(id)?.model()).and_then(|()| go(View::Chat)),
                Next::Resume => go(View::Conversations),
                Next::Exit => Self::Close.carry_out(app, text),
            },
            Self::Interrupt(id) => {
                held(id)?.interrupt();
                done("", None)
            }
            Self::Answer(id, question, answer) => {
                let answer =
                    if matches!(answer, Answer::No(_)) { Answer::No(text) } else { answer };
                match held(id)?.answer(question, answer) {
                    true => done("", None),
                    false => Err(Error::Input("that question is no longer open".into())),
                }
            }
            Self::Close => {
                let chat = app.chat.lock().take();
                drop(chat);
                done(
                    "Closed. Its tasks go on, and `deepcode chat --resume` opens it in a terminal.",
                    None,
                )
            }
        }
    }
}

fn open(app: &App, conversation: Option<ConversationId>, model: String) -> Result<()> {
    if app.chat.lock().as_ref().is_some_and(|chat| Some(chat.id()) == conversation.as_ref()) {
        return Ok(());
    }
    let (explain, model) = (app.explain, Some(model.trim().to_owned()).filter(|it| !it.is_empty()));
    let explain = Arc::new(move |error| {
        let Problem { message, hint } = explain(Error::Chat(error));
        itertools::join([message].into_iter().chain(hint), "\n")
    });
    let options = ChatOptions {
        conversation,
        flags: Layer { model, ..Layer::default() },
        explain,
        changed: Box::new(|| {}),
    };
    let chat = Arc::new(Chat::open(&app.workspace, options)?);
    let earlier = app.chat.lock().replace(Arc::clone(&chat));
    earlier.iter().for_each(|earlier| chat.take_over_from(earlier));
    // Closing it takes a moment, for which no other request should wait.
    drop(earlier);
    Ok(())
}
