//! Goals: a turn that has one ends on evidence, not on the model's word.

use std::sync::Arc;

use deepcode_worker::{BoxFuture, Stop};
use serde_json::{Value, json};

use super::{CallContext, TurnContext};
use crate::tools::text;
use crate::{Effect, Event, GoalStatus, Output, Tool, ToolSpec};

/// What a turn has to achieve.
pub trait Goal: Send + Sync {
    /// In words for the model.
    fn objective(&self) -> String;

    /// Tests the work as it stands. No tool runs meanwhile. The error is for the model.
    fn check<'a>(&'a self, stop: &'a Stop) -> BoxFuture<'a, Result<(), String>>;
}

pub(super) fn briefing(goal: &dyn Goal) -> String {
    format!("{}\n\nWhen the work is done, call update_goal.", goal.objective())
}

pub(super) fn review(goal: &dyn Goal) -> String {
    format!(
        "Before you finish, compare the goal with the evidence.\n\n{}\n\nGo through each thing \
         that was asked, and name the file or output that shows it is done. If something is \
         missing, keep working. Otherwise call update_goal with `complete`, or with `blocked` if \
         it cannot be done.",
        goal.objective()
    )
}

/// Records a final decision, unless it is `complete` and the check fails.
pub(super) async fn decide(
    turn: &TurnContext,
    goal: &dyn Goal,
    status: GoalStatus,
    reason: String,
) -> Result<(), String> {
    if status == GoalStatus::Complete {
        let _alone = turn.gate.write().await;
        let verdict = goal.check(&turn.stop).await;
        if turn.stop.is_requested() {
            return Err("The check was interrupted.".into());
        }
        turn.log.append(&Event::Checked { passed: verdict.is_ok() });
        verdict.map_err(|why| format!("The goal is not complete: its check fails.\n\n{why}"))?;
    }
    turn.log.append(&Event::Decided { status, reason: reason.clone() });
    turn.notes.lock().decision = Some((status, reason));
    Ok(())
}

pub(super) fn tools(goal: &Arc<dyn Goal>, needs_result: bool) -> [Arc<dyn Tool>; 2] {
    [Arc::new(GetGoal(goal.clone())), Arc::new(UpdateGoal { goal: goal.clone(), needs_result })]
}

struct GetGoal(Arc<dyn Goal>);

impl Tool for GetGoal {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("get_goal", "Returns the goal, and how it is checked.", json!({}), &[])
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    fn call<'a>(&'a self, _: &'a Value, _: &'a CallContext) -> BoxFuture<'a, Output> {
        Box::pin(async { Ok(self.0.objective()) })
    }
}

struct UpdateGoal {
    goal: Arc<dyn Goal>,
    needs_result: bool,
}

impl Tool for UpdateGoal {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(
            "update_goal",
            "Gives your final decision on the goal, after which no tool can be called. First \
             compare the goal with the evidence. `complete` runs the check, and is refused if \
             that fails. `blocked` fails the task: use it only when you cannot go on.",
            json!({
                "status": { "type": "string", "enum": ["complete", "blocked"] },
                "reason": {
                    "type": "string",
                    "minLength": 1,
                    "description": "The evidence, or what is in the way.",
                },
            }),
            &["status", "reason"],
        )
    }

    fn effect(&self) -> Effect {
        Effect::Control
    }

    fn call<'a>(&'a self, arguments: &'a Value, cx: &'a CallContext) -> BoxFuture<'a, Output> {
        Box::pin(async move {
            let is_complete = arguments["status"] == "complete";
            if is_complete && self.needs_result && cx.turn().notes.lock().result.is_none() {
                return Err("Call submit_result first.".into());
            }
            let status = if is_complete { GoalStatus::Complete } else { GoalStatus::Blocked };
            decide(cx.turn(), &*self.goal, status, text(arguments, "reason")).await?;
            Ok("Recorded. Now give your final answer, without a tool call.".into())
        })
    }
}
