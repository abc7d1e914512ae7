//! Whether a turn may end after a step.

use deepcode_worker::TurnEnd;

use super::{Loop, failed, goal};
use crate::{Finish, GoalStatus, Point, Reply, Seen, Source};

/// How often the model is sent back for one reason before the turn ends anyway.
const CHANCES: u32 = 3;
/// How often observers can send back a model that does no more work.
const OBJECTIONS: u32 = 8;

/// How often the model has been sent back, by reason.
#[derive(Default)]
pub(super) struct Tally {
    cut_off: u32,
    blank: u32,
    without_result: u32,
    failed_checks: u32,
    after_decision: u32,
    objections: u32,
    has_called: bool,
    was_reviewed: bool,
    was_blocked: bool,
}

impl Loop {
    /// Returns the turn's end, or leaves the model what it needs for another step.
    pub(super) async fn conclude(&mut self, reply: &Reply) -> Result<Option<TurnEnd>, TurnEnd> {
        let turn = self.turn.clone();
        let is_decided = turn.notes.lock().decision.is_some();
        let has_result = turn.notes.lock().result.is_some();
        if reply.finish == Finish::Refused {
            return Err(failed("the model or its provider's filter refused to go on"));
        }
        if !reply.calls.is_empty() {
            let tally = &mut self.tally;
            (tally.cut_off, tally.blank, tally.failed_checks, tally.objections) = (0, 0, 0, 0);
            tally.has_called = true;
            if reply.finish == Finish::CutOff {
                self.remind("Your reply reached the limit on output. Use smaller calls.");
            }
            // A result is the answer, and a model that calls on after its decision will give none.
            let is_over = has_result && (self.goal.is_none() || is_decided)
                || is_decided && !chance(&mut self.tally.after_decision, CHANCES);
            if !is_over {
                return Ok(None);
            }
        }
        if self.has_waking_mail()
            || !is_decided && reply.calls.is_empty() && self.sends_back(reply, has_result).await?
        {
            return Ok(None);
        }

        let answer = self.answer(reply)?;
        let text = answer.as_deref().unwrap_or_default();
        let advice = turn.consult(Point::Ending { text, again: self.tally.was_blocked }).await;
        self.check_halt()?;
        if !advice.block.is_empty() {
            if !chance(&mut self.tally.objections, OBJECTIONS) {
                let objection = turn.entry(&advice.block.join("; "));
                return Err(failed(format!("a Stop hook keeps objecting: {objection}")));
            }
            self.tally.was_blocked = true;
            self.reopen();
            self.tell(Source::Observer, advice.block.join("\n\n"));
        }
        if !advice.block.is_empty() || self.has_waking_mail() {
            return Ok(None);
        }
        turn.see(Seen::FinalText(text));
        Ok(Some(TurnEnd::Done { answer }))
    }

    fn answer(&self, reply: &Reply) -> Result<Option<String>, TurnEnd> {
        let (turn, notes) = (&self.turn, self.turn.notes.lock());
        let text = match (&notes.decision, &notes.result, reply.text.trim()) {
            (Some((GoalStatus::Blocked, reason)), ..) => {
                return Err(failed(format!("blocked: {}", turn.entry(reason))));
            }
            (_, Some(result), _) => result.to_string(),
            (Some((_, reason)), _, "") => turn.entry(reason),
            (.., said) => turn.entry(said),
        };
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    /// Says whether the model has been given a reason to go on.
    async fn sends_back(&mut self, reply: &Reply, has_result: bool) -> Result<bool, TurnEnd> {
        let tally = &mut self.tally;
        let reminder = if reply.finish == Finish::CutOff {
            if !chance(&mut tally.cut_off, CHANCES) {
                return Err(failed("the model's replies keep reaching its limit on output"));
            }
            "Your reply reached the limit on output. Go on from where it was cut off.".into()
        } else if reply.text.trim().is_empty() && chance(&mut tally.blank, 1) {
            "Your reply was empty. Go on with the work, or give your final answer.".into()
        } else if reply.text.trim().is_empty() && !tally.has_called && self.goal.is_none() {
            return Err(failed("the model's replies are empty"));
        } else if self.needs_result && !has_result && chance(&mut tally.without_result, CHANCES - 1)
        {
            "Hand in your result by calling submit_result.".into()
        } else if let Some(goal) = self.goal.clone() {
            if std::mem::replace(&mut tally.was_reviewed, true) {
                // Stopping after the review is a claim that the goal is met, and is tested like one.
                let deciding =
                    goal::decide(&self.turn, &*goal, GoalStatus::Complete, String::new());
                let Err(failure) = self.turn.alive_during(deciding).await else { return Ok(false) };
                self.check_halt()?;
                if !chance(&mut self.tally.failed_checks, CHANCES - 1) {
                    return Err(failed("the agent stopped while its check still fails"));
                }
                failure
            } else {
                goal::review(&*goal)
            }
        } else {
            return Ok(false);
        };
        self.remind(&reminder);
        Ok(true)
    }

    /// New instructions void a decision or a result that was given without them.
    pub(super) fn reopen(&mut self) {
        let mut notes = self.turn.notes.lock();
        (notes.decision, notes.result, self.tally.after_decision) = (None, None, 0);
    }
}

/// Uses up one of `limit` chances, if one is left.
fn chance(used: &mut u32, limit: u32) -> bool {
    *used += 1;
    *used <= limit
}
