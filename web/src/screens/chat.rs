//! A conversation with the built-in agent, and the list of earlier ones.

use deepcode_chat::{Answer, Asking, Entry, State};
use deepcode_orchestrator::session::ConversationId;
use deepcode_report::markup::{badge, pre, prose};
use deepcode_report::text::{line, short_line};
use maud::{Markup, html};

use super::pieces::{ago, id_of, part};
use crate::address::{Address, View};
use crate::app::{App, name_of};
use crate::chat::ChatAction;
use crate::conversation::call;
use crate::error::Result;
use crate::live::{Frame, Screen};
use crate::markdown;

const MOST_LISTED: usize = 30;
/// Of the entries that there are when the screen is opened.
const MOST_REPLAYED: usize = 500;
const MOST_DIFF_LINES: usize = 3000;

pub struct ChatScreen {
    only_lists: bool,
    /// The conversation and the version of its state that are on the screen. `Some(None)` is the list.
    drawn: Option<Option<(ConversationId, u64)>>,
    /// How many of its entries have been sent.
    sent: usize,
}

impl ChatScreen {
    pub fn new(only_lists: bool) -> Self {
        Self { only_lists, drawn: None, sent: 0 }
    }
}

impl Screen for ChatScreen {
    fn update(&mut self, app: &App, frame: &mut Frame) -> Result<()> {
        frame.title = Some("Chat".into());
        let Some(chat) = app.chat.lock().clone().filter(|_| !self.only_lists) else {
            if self.drawn.replace(None) != Some(None) {
                frame.part("screen", list(app));
            }
            return Ok(());
        };
        let (id, state) = (chat.id(), chat.state());
        match self
            .drawn
            .replace(Some((id.clone(), state.version)))
            .flatten()
            .filter(|it| it.0 == *id)
        {
            Some((_, version)) if version == state.version => return Ok(()),
            Some(_) => {}
            None => self.sent = state.entries.len().saturating_sub(MOST_REPLAYED),
        }
        let (from, entries) = (self.sent, state.entries[self.sent..].to_vec());
        let streaming = state.streaming.clone();
        self.sent = state.entries.len();
        frame.part(
            "needs",
            html! { @if let Some(asking) = &state.asking { (question(id, asking)) } },
        );
        frame.part("composer", composer(id, &state));
        drop(state);
        frame.part("screen", html! { div.full.chat id=(id_of("chat", id)) {
            header.title {
                h1 { "Chat in " (name_of(&app.workspace)) }
                div.actions {
                    a.button href=(Address::default().view(View::Conversations).href()) { "Others" }
                    button data-action=(ChatAction::Close.json()) { "Close" }
                }
            }
            section.card.pane {
                div.scroller data-follow tabindex="0" {
                    div #blocks data-key="blocks" role="log" data-empty="Say what is to be done. /help lists the commands." {}
                    (part("streaming"))
                }
                (part("needs")) (part("composer"))
            }
        } });
        frame.part("streaming", markdown::render(&streaming));
        let blocks = entries.iter().zip(from..).map(|(it, at)| html! { div.block id={ "said-" (at) } data-order=(format!("{at:09}")) { (entry(it)) } });
        frame.blocks.extend(blocks.map(Markup::into_string));
        Ok(())
    }
}

fn list(app: &App) -> Markup {
    let earlier = app.workspace.conversations(MOST_LISTED);
    html! { div.narrow {
        h1 { "Chat" }
        form.card.editor {
            p { "Talk to the built-in agent. It works in your checkout, asks before it writes, and can hand work to tasks." }
            div.actions {
                textarea name="text" rows="1" aria-label="Model" placeholder="Model, as provider/name (default: that of your config)" {}
                button.primary data-action=(ChatAction::Open(None).json()) { "New conversation" }
            }
        }
        @if !earlier.is_empty() { h2 { "Earlier" } div.card.list { @for it in earlier {
            button.row data-item data-action=(ChatAction::Open(Some(it.id)).json()) {
                div { b { (short_line(it.prompts.first().map_or("", String::as_str), 200)) } } span.soft { (ago(it.started)) }
            }
        } } }
    } }
}

fn entry(entry: &Entry) -> Markup {
    html! { @match entry {
        Entry::User(text) => div.mail.mine { pre.words { (text) } },
        Entry::Said(text) => (markdown::render(text)),
        Entry::Call { tool, summary, result, has_failed } => (call(tool, summary, Some((result, *has_failed)))),
        Entry::Diff(text) => (diff(text, MOST_DIFF_LINES)),
        Entry::Task { name, state, text } => div.mail {
            b { (name) } " " @if let Some(state) = state { (badge(*state)) } @else { small { "writes" } }
            (markdown::render(text))
        },
        Entry::Note(text) if text.contains('\n') => pre.notice { (text) },
        Entry::Note(text) => p.notice { (prose(text)) },
        Entry::Error(text) => pre.words.flag.bad { (prose(text)) },
    } }
}

fn diff(text: &str, most: usize) -> Markup {
    let more = text.lines().count().saturating_sub(most);
    html! { pre.diff.edit {
        @for line in text.lines().take(most) { (deepcode_report::markup::diff_line(line)) }
        @if more > 0 { i { "… " (more) " more lines" } }
    } }
}

fn question(id: &ConversationId, asking: &Asking) -> Markup {
    let action = |answer| ChatAction::Answer(id.clone(), asking.id, answer).json();
    html! { form.card.edge.need.busy id={ "question-" (asking.id) } {
        header { h3 { "Allow " code { (asking.title) } "?" } span.soft { (asking.reason) } }
        @if asking.is_diff { (diff(&asking.text, usize::MAX)) } @else { (pre("output", &asking.text)) }
        div.actions {
            button.accent data-action=(action(Answer::Once)) { "Allow once" }
            button data-action=(action(Answer::Always)) { "Allow " (asking.scope) " from now on" }
            textarea name="text" rows="1" aria-label="What to do instead" placeholder="What to do instead (optional)" {}
            button data-action=(action(Answer::No(String::new()))) { "No" }
        }
    } }
}

fn composer(id: &ConversationId, state: &State) -> Markup {
    html! { form.composer #say {
        div #doing {
            @for text in &state.unread { p.soft { (short_line(text, 100)) " (not read yet)" } }
            @if let Some(doing) = &state.doing { p.soft { (short_line(doing, 100)) "…" } }
        }
        textarea #message name="text" rows="2" required data-focus aria-label="Message" placeholder="Write a message or a /command. Ctrl+Enter sends." {}
        div.actions #sending {
            span.figures.fill { (state.figures().join(" · ")) }
            @if state.doing.is_some() { button #interrupt data-action=(ChatAction::Interrupt(id.clone()).json()) { "Interrupt" } }
            button.primary #send data-action=(ChatAction::Say(id.clone()).json()) { @if state.doing.is_some() { "Steer" } @else { "Send" } }
        }
        div #tasks { @for task in &state.tasks { a.row href=(Address::of_task(&task.report.run, &task.report.name).href()) {
            (badge(task.report.state)) b { (line(&task.report.name)) } div { span.soft { (task.detail) } }
        } } }
    } }
}
