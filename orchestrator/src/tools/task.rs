//! The tools of an agent inside a task.

use std::time::Duration;

use deepcode_run::mail::Mode;
use deepcode_worker::Stop;
use serde_json::{Map, Value, json};

use super::arguments::{Arguments, MESSAGE};
use super::{Tool, ToolError, ToolResult, Toolbox, receipt, text, tool, typed};
use crate::ParentLink;

/// An agent that waits is silent, and one that is silent for long is ended.
const LONGEST_WAIT: Duration = Duration::from_mins(5);

const TASK: &str = "\
You are one task among several, started by a parent: a person, a script or another agent. These tools \
reach the parent and your siblings. You need none of them to finish: your final answer is your report.";
const REPLIED: &str = "The parent has replied. Its message follows, now or at your next step.";
const NO_REPLY: &str = "No reply yet; one may still come as a message. Go on with your best \
    judgement, and say in your answer what you assumed.";

/// Writes to the parent and to siblings, as the task whose link this is.
pub struct TaskTools(pub Option<ParentLink>);

impl Toolbox for TaskTools {
    fn instructions(&self) -> &'static str {
        TASK
    }

    fn tools(&self) -> Vec<Tool> {
        vec![
            tool(
                "report_progress",
                "Tell the parent in one line how far you are. Use it at the milestones of a long task, not \
             for each step or for your final answer. Returns at once.",
                &["message"],
                json!({"message": text("What is done and what is next.")}),
            ),
            tool(
                "ask_parent",
                "Ask the parent for a decision that you cannot make from the task and the repository, and \
             wait a while for the reply. Nobody may be watching: with no reply, go on with your best \
             judgement and say in your answer what you assumed.",
                &["question"],
                json!({
                    "question": text("The question, with the choices you see. The parent has not read your conversation."),
                    "timeout": typed("number", "Seconds to wait at most. Default 50."),
                }),
            ),
            tool(
                "send_message",
                "Tell another task, or the parent, something that affects its work, such as a name or a \
             signature that you changed. Returns a receipt and does not wait for a reply.",
                &["name", "message"],
                json!({"name": text("A sibling task's name, or `parent`."), "message": text("Up to 64 KB.")}),
            ),
        ]
    }

    fn call(&self, tool: &str, arguments: Map<String, Value>, cancel: &Stop) -> ToolResult {
        let mut arguments = Arguments::new(arguments);
        let link = || self.0.as_ref().ok_or(ToolError::NoParent);
        let (to, mode) = match tool {
            "report_progress" => ("parent".into(), Mode::Inject),
            "send_message" => (arguments.task()?, arguments.mode()?),
            "ask_parent" => {
                let question = arguments.text("question", MESSAGE)?;
                let timeout = arguments.timeout()?.min(LONGEST_WAIT);
                arguments.finish()?;
                let reply = link()?.ask(&question, timeout, cancel)?;
                return Ok(if reply.is_some() { REPLIED } else { NO_REPLY }.into());
            }
            name => return Err(ToolError::UnknownTool { name: name.into() }),
        };
        let text = arguments.text("message", MESSAGE)?;
        arguments.finish()?;
        Ok(receipt(&link()?.send(&to, mode, &text)?).to_string())
    }
}
