//! The dispatcher's answers to other processes: users' requests, and tasks' calls.

use std::sync::Arc;

use deepcode_mailbox::{Entry, MessageId};
use deepcode_run::mail::Sender;
use deepcode_run::request::{self, Reply, RequestContext};
use deepcode_run::{RunState, StopReason, merge_queue};

use super::attempts::Incoming;
use super::dispatch::Dispatcher;
use crate::ipc::{Answer, Call};
use crate::view::read_up_to;
use crate::{Refusal, Request, Result};

impl Dispatcher<'_, '_> {
    pub(super) fn answer_requests(&mut self) -> Result<()> {
        for (id, request) in self.store.unanswered::<Request>(&self.cx.run)? {
            if self.cx.journal.read(|state| self.must_defer(&request, state)) {
                continue;
            }
            let busy = self.cx.journal.read(RunState::is_busy);
            // Settings that were changed for one command bind one coordinator, which takes on no other
            // work. A request that is left here is taken up by its sender when this coordinator ends.
            let must_wait =
                self.cx.journal.read(|state| state.is_amended() && !request.adds_no_work(state));
            if must_wait || (request.amends() && !busy) {
                self.lingering.clear();
                continue;
            }
            match (self.grant(&request, Some(id))?, request) {
                (Err(_), _)
                | (_, Request::Send { .. } | Request::Interrupt { .. } | Request::Spawn { .. }) => {
                }
                (_, Request::Stop { task: None }) => self.halt(StopReason::ByUser),
                (_, Request::Stop { task: Some(name) }) => {
                    let id = self.cx.journal.read(|state| state.find(&name).map(|task| task.id));
                    id.into_iter().for_each(|id| self.stop_task(id, (StopReason::ByUser, false)));
                }
                _ => self.round_owed = true,
            }
        }
        Ok(())
    }

    /// The queue has the run branch to itself while it moves that, or checks it to land it.
    fn must_defer(&self, request: &Request, state: &RunState) -> bool {
        (request.may_unwind() || matches!(request, Request::Land { .. }))
            && (self.merging && state.holds_work() || merge_queue::is_landing(state))
    }

    /// Records what `request` leads to, and in the same transaction the reply to its `message`.
    fn grant(&self, request: &Request, message: Option<MessageId>) -> Result<Reply> {
        let cx = self.cx;
        if request.may_unwind() && !self.merging {
            cx.notice_rewrites()?;
        }
        let now = RequestContext {
            busy: self.is_checking() || cx.journal.read(RunState::is_busy),
            read_up_to: read_up_to(self.store, &cx.run)?,
            ..cx.request_context(request)?
        };
        let mut reply = Ok(None);
        cx.journal.decide_with(|state| {
            // The queue may have accepted work since we looked. The request is then read again.
            if self.must_defer(request, state) {
                return Default::default();
            }
            let decision = request::decide(state, request, now);
            reply = decision.as_deref().map(request::receipt).map_err(Clone::clone);
            let replies = message.into_iter().flat_map(|id| Entry::reply(id, &reply));
            (decision.unwrap_or_default(), replies.collect())
        })?;
        Ok(reply)
    }

    pub(super) fn answer_call(&self, (caller, call, answer): Incoming) -> Result<()> {
        let journal = &self.cx.journal;
        let reply = match call {
            Call::Answered { question } => journal.read(|state| {
                let mut all = state.task(caller).mailbox.entries.iter().map(|entry| &entry.mail);
                let reply = all.find(|mail| mail.id > question && mail.from == Sender::Parent);
                Answer::Answered(reply.map(|mail| Arc::clone(&mail.text)))
            }),
            Call::Send { to, mode, text } => {
                let from = Sender::Task(journal.read(|state| state.task(caller).name().clone()));
                let reply = match (to != "parent").then(|| to.parse()).transpose() {
                    Ok(to) => self.grant(&Request::Send { from, to, mode, text }, None)?,
                    Err(_) => Err(journal.read(|state| Refusal::no_such_task(state, &to))),
                };
                let receipt = reply.and_then(|receipt| receipt.ok_or(Refusal::Stranger));
                receipt.map_or_else(Answer::Refused, Answer::Sent)
            }
        };
        // A caller that has hung up needs no answer.
        answer.send(reply).ok();
        Ok(())
    }

    pub(super) fn settle_mail(&self) -> Result<()> {
        let cx = self.cx;
        if cx.journal.read(RunState::is_amended) {
            return Ok(());
        }
        let wakes_held = |state: &RunState| {
            state.hold.is_some() && state.accepted().any(|(task, _)| task.will_wake())
        };
        let mut may_unwind = !self.merging && cx.journal.read(wakes_held);
        if may_unwind {
            cx.notice_rewrites()?;
        }
        if may_unwind && cx.branch_edited()? {
            may_unwind = false;
            cx.journal.decide(request::refuse_mail_to_held)?;
        }
        cx.journal.decide(|state| request::settle_mail(state, may_unwind))
    }
}
