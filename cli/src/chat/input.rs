//! What each key does.

use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use deepcode_chat::{Answer, Chat, Next};
use deepcode_orchestrator::Workspace;
use deepcode_report::text::block;

use super::editor::{Editor, Place};

const MOST_OFFERED: usize = 6;
const REMEMBERED_CONVERSATIONS: usize = 20;
/// A second Ctrl-C within this time leaves.
const TWICE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Input {
    pub editor: Editor,
    /// What the word at the cursor could become, each with a remark, and which is chosen.
    pub offers: Vec<(String, String)>,
    pub chosen: usize,
    /// The question that is being answered.
    pub question: Option<u64>,
    /// Oldest first. Earlier conversations are read when it is first asked for.
    history: Vec<String>,
    has_read_history: bool,
    /// How far back in it we are, and what had been typed before.
    recalled: Option<(usize, String)>,
    cancelled: Option<Instant>,
}

impl Input {
    pub fn is_about_to_leave(&self) -> bool {
        self.cancelled.is_some_and(|at| at.elapsed() < TWICE)
    }

    /// What was begun before a question came is no answer to it.
    pub fn follow(&mut self, question: Option<u64>) {
        if self.question != question {
            self.question = question.filter(|_| self.editor.text().is_empty());
        }
    }

    pub fn take(&mut self, event: Event, chat: &Chat, workspace: &Workspace) -> Next {
        match event {
            Event::Paste(text) => {
                self.editor.insert(&block(&text.replace("\r\n", "\n").replace('\r', "\n")));
                self.offers.clear();
                Next::Stay
            }
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                self.press(key, chat, workspace)
            }
            _ => Next::Stay,
        }
    }

    fn press(&mut self, key: KeyEvent, chat: &Chat, workspace: &Workspace) -> Next {
        use KeyCode::{Char, Down, Enter, Esc, Tab, Up};
        let (is_control, is_empty) =
            (key.modifiers.contains(KeyModifiers::CONTROL), self.editor.text().is_empty());
        let (offer, is_working) =
            (self.offers.get(self.chosen).map(|it| it.0.clone()), chat.state().doing.is_some());
        match (key.code, offer) {
            (Char('c'), _) if is_control && !is_empty => self.remember(),
            (Char('c'), _) if is_control && self.is_about_to_leave() => return Next::Exit,
            (Char('c'), _) if is_control => {
                self.cancelled = Some(Instant::now());
                chat.interrupt();
            }
            (Char('d'), _) if is_control && is_empty => return Next::Exit,
            (Up | Down, Some(_)) => {
                let step = if key.code == Up { self.offers.len() - 1 } else { 1 };
                self.chosen = (self.chosen + step) % self.offers.len();
                return Next::Stay;
            }
            (Up | Down, None) if !self.editor.go_by_line(key.code == Up) => {
                self.recall(key.code == Up, workspace)
            }
            (Esc, None) if is_working => chat.interrupt(),
            (Up | Down | Esc, _) => {}
            (Tab, Some(offer)) => self.editor.replace_word(&format!("{offer} ")),
            (Enter, Some(offer)) if offer != self.editor.word().0 && offer.starts_with('@') => {
                self.editor.replace_word(&format!("{offer} "))
            }
            (Enter, _) if !key.modifiers.is_empty() => self.editor.insert("\n"),
            (Enter, _) if self.editor.word().0.ends_with('\\') => {
                self.editor.delete(Place::Left);
                self.editor.insert("\n");
            }
            (Enter, offer) => {
                offer.into_iter().for_each(|offer| self.editor.replace_word(&offer));
                return self.submit(chat);
            }
            _ => {
                self.edit(key);
                self.offer(chat);
                return Next::Stay;
            }
        }
        self.offers.clear();
        Next::Stay
    }

    fn edit(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) {
        use KeyCode::{Backspace, Char, Delete, End, Home, Left, Right};
        let (editor, [is_control, is_alt]) = (
            &mut self.editor,
            [KeyModifiers::CONTROL, KeyModifiers::ALT].map(|it| modifiers.contains(it)),
        );
        match (code, is_control, is_alt) {
            (Left, false, false) | (Char('b'), true, _) => editor.go(Place::Left),
            (Right, false, false) | (Char('f'), true, _) => editor.go(Place::Right),
            (Left, ..) | (Char('b'), _, true) => editor.go(Place::WordLeft),
            (Right, ..) | (Char('f'), _, true) => editor.go(Place::WordRight),
            (Home, ..) | (Char('a'), true, _) => editor.go(Place::LineStart),
            (End, ..) | (Char('e'), true, _) => editor.go(Place::LineEnd),
            (Backspace, _, true) | (Char('w'), true, _) => editor.delete(Place::WordLeft),
            (Backspace, ..) | (Char('h'), true, _) => editor.delete(Place::Left),
            (Char('d'), _, true) => editor.delete(Place::WordRight),
            (Delete, ..) | (Char('d'), true, _) => editor.delete(Place::Right),
            (Char('u'), true, _) => editor.delete(Place::LineStart),
            (Char('k'), true, _) => editor.delete(Place::LineEnd),
            (Char('j'), true, _) => editor.insert("\n"),
            (Char(c), false, false) => editor.insert(&block(&c.to_string())),
            _ => {}
        }
    }

    fn offer(&mut self, chat: &Chat) {
        let (word, is_first) = self.editor.word();
        let all = match word.split_at_checked(1) {
            Some(("@", start)) => chat
                .files_like(start, MOST_OFFERED)
                .iter()
                .map(|it| (format!("@{it}"), String::new()))
                .collect(),
            Some(("/", start)) if is_first => {
                let mut all = chat.commands();
                all.retain(|(name, _)| name.starts_with(start));
                all.sort_by_cached_key(|(name, _)| name != start);
                all.into_iter()
                    .take(MOST_OFFERED)
                    .map(|(name, about)| (format!("/{name}"), about))
                    .collect()
            }
            _ => Vec::new(),
        };
        (self.offers, self.chosen) = (all, 0);
    }

    fn submit(&mut self, chat: &Chat) -> Next {
        let typed = self.editor.text().to_owned();
        self.offers.clear();
        let Some(id) = self.question.filter(|_| !typed.starts_with('/')) else {
            self.remember();
            return chat.submit(&typed);
        };
        let answer = match typed.trim().to_lowercase().as_str() {
            "" => return Next::Stay,
            "y" | "yes" => Answer::Once,
            "a" | "always" => Answer::Always,
            "n" | "no" => Answer::No(String::new()),
            _ => Answer::No(typed),
        };
        chat.answer(id, answer);
        self.editor.replace(String::new());
        self.question = None;
        Next::Stay
    }

    /// Moves what was typed to the history.
    fn remember(&mut self) {
        let typed = self.editor.replace(String::new());
        self.history.extend(Some(typed).filter(|it| !it.trim().is_empty()));
        self.recalled = None;
    }

    fn recall(&mut self, is_back: bool, workspace: &Workspace) {
        if !std::mem::replace(&mut self.has_read_history, true) {
            let earlier = workspace.conversations(REMEMBERED_CONVERSATIONS).into_iter().rev();
            self.history.splice(..0, earlier.flat_map(|it| it.prompts).map(|it| block(&it)));
        }
        let (depth, draft) = self.recalled.take().unwrap_or((0, self.editor.text().into()));
        let distinct: Vec<_> = itertools::Itertools::unique(self.history.iter().rev()).collect();
        let depth = if is_back { (depth + 1).min(distinct.len()) } else { depth.saturating_sub(1) };
        self.editor.replace(depth.checked_sub(1).map_or(&draft, |at| distinct[at]).clone());
        self.recalled = (depth > 0).then_some((depth, draft));
    }
}
