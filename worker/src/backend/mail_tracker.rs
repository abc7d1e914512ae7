//! Tracks each message of a turn from the caller until the model has it.

use itertools::Itertools;

use super::protocol::Effects;
use super::{Mail, TurnEvent};

/// Messages that go to the agent as one.
pub(super) struct MailBatch {
    /// Counts from 0 in each turn.
    pub(super) serial: u64,
    pub(super) text: String,
    pub(super) wakes: bool,
}

#[derive(Default)]
pub(super) struct MailTracker {
    held: Vec<Mail>,
    sent: Vec<(u64, Vec<Mail>)>,
    /// Accepted by the agent, which may not have saved them yet.
    taken: Vec<Mail>,
    batches: u64,
}

impl MailTracker {
    pub(super) fn hold(&mut self, mail: Mail) {
        self.held.push(mail);
    }

    pub(super) fn holds_waking_mail(&self) -> bool {
        self.held.iter().any(|mail| mail.wakes)
    }

    /// The prompt, with the messages that were waiting for it.
    pub(super) fn with_prompt(&mut self, prompt: &str) -> MailBatch {
        MailBatch { wakes: true, ..self.pack(Some(prompt)) }
    }

    /// All that is held, if some of it wakes the agent or the agent has a step ahead of it anyway.
    pub(super) fn due(&mut self, step_ahead: bool) -> Option<MailBatch> {
        (self.holds_waking_mail() || (step_ahead && !self.held.is_empty())).then(|| self.pack(None))
    }

    fn pack(&mut self, prompt: Option<&str>) -> MailBatch {
        let texts = self.held.iter().map(|mail| mail.text.as_str());
        let text = prompt.into_iter().chain(texts).join("\n\n");
        let batch = MailBatch { serial: self.batches, text, wakes: self.holds_waking_mail() };
        self.batches += 1;
        if !self.held.is_empty() {
            self.sent.push((batch.serial, std::mem::take(&mut self.held)));
        }
        batch
    }

    pub(super) fn is_under_way(&self) -> bool {
        !self.sent.is_empty()
    }

    /// Forgets a batch, whose messages stay the caller's.
    pub(super) fn withdraw(&mut self, serial: u64) -> Vec<Mail> {
        let found = self.sent.iter().position(|(sent, _)| *sent == serial);
        found.map(|index| self.sent.remove(index).1).unwrap_or_default()
    }

    /// The agent refused a batch for now. No later one may be under way.
    pub(super) fn refused(&mut self, serial: u64) {
        let refused = self.withdraw(serial);
        self.held.splice(..0, refused);
    }

    pub(super) fn taken(&mut self, serial: u64) {
        let taken = self.withdraw(serial);
        self.taken.extend(taken);
    }

    pub(super) fn all_taken(&mut self) {
        self.taken.extend(self.sent.drain(..).flat_map(|(_, mails)| mails));
    }

    /// Whether the agent has taken mail, and all of it is mail that must not cost a step.
    pub(super) fn took_only_quiet_mail(&self) -> bool {
        let mut all = self.taken.iter().chain(self.sent.iter().flat_map(|(_, mails)| mails));
        !self.taken.is_empty() && !all.any(|mail| mail.wakes)
    }

    /// What was taken has now shown to be part of the conversation.
    pub(super) fn confirm(&mut self, out: &mut Effects) {
        for mail in self.taken.drain(..) {
            out.event(TurnEvent::Delivered(mail.id));
        }
    }
}
