//! The request for a summary.

use deepcode_text::{clip, head, tail};

use super::{Item, Source, Told};
use crate::{Frame, Request};

const SYSTEM: &str = "You write hand-over notes for a coding agent whose earlier conversation is \
    about to be discarded. It will have only your notes, its task and its latest steps.";

const ASK: &str = "Write the notes now. Cover: what was asked, with every constraint and later \
    correction; what has been done, naming files and commands; what was learned, including what \
    failed and why; and what remains. Keep names, paths and error messages exact. Be brief, and \
    do not continue the work.";

/// A request apart from the conversation. It offers no tools, and fits where the conversation may not.
pub(crate) struct SideRequest {
    frame: Frame,
    items: [Item; 1],
}

impl SideRequest {
    /// Asks for a summary of `span`, which is shown in about `room` bytes.
    pub fn summary(frame: &Frame, span: &[Item], room: usize) -> Self {
        let share = (room / 8).max(200);
        let mut shown = String::new();
        let mut show =
            |who: &str, text: &str, limit| shown += &format!("[{who}]\n{}\n", clip(text, limit));
        for item in span {
            match item {
                Item::Told(Told { source: Source::Context(_), .. }) => {}
                Item::Told(told) => show("user", &told.text, 3 * share),
                Item::Result(result) => show("result", &result.text, share),
                Item::Reply(reply) => {
                    if !reply.text.is_empty() {
                        show("agent", &reply.text, share);
                    }
                    for call in &reply.calls {
                        show("call", &format!("{} {}", call.tool, call.arguments), share);
                    }
                }
            }
        }
        if shown.len() > room {
            let (head, tail) = (head(&shown, room / 2), tail(&shown, room / 2));
            shown = format!("{head}\n[The middle of the conversation is left out.]\n{tail}");
        }
        let text = format!("<conversation>\n{shown}</conversation>\n\n{ASK}");
        Self {
            frame: Frame { wire: frame.wire.clone(), system: SYSTEM.into(), tools: Vec::new() },
            items: [Item::Told(Told { source: Source::Prompt, text, opens: true })],
        }
    }

    pub fn request(&self) -> Request<'_> {
        Request { frame: &self.frame, items: &self.items, edition: None }
    }
}
