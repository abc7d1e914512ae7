//! The tools of an agent inside a task.

use std::time::Duration;

use deepcode_worker::Stop;
use serde_json::{Map, Value};

use super::arguments::{Arguments, MESSAGE};
use super::{Tool, ToolError, Toolbox, catalog, reply};
use crate::Uplink;
use crate::mail::Mode;

/// An agent that waits is silent, and one that is silent for long is ended.
const LONGEST_WAIT: Duration = Duration::from_mins(5);

/// Writes to the parent and to siblings, as the task that this process belongs to.
pub struct TaskTools;

impl Toolbox for TaskTools {
    fn instructions(&self) -> &'static str {
        catalog::TASK
    }

    fn tools(&self) -> Vec<Tool> {
        catalog::task()
    }

    fn call(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        cancel: &Stop,
    ) -> Result<String, ToolError> {
        let mut arguments = Arguments::new(arguments);
        let uplink = || Uplink::of_this_task().ok_or(ToolError::NoParent);
        let (to, mode) = match tool {
            "report_progress" => ("parent".into(), Mode::Steer),
            "send_message" => (arguments.task()?, arguments.mode()?),
            "ask_parent" => {
                let question = arguments.text("question", MESSAGE)?;
                let timeout = arguments.timeout()?.min(LONGEST_WAIT);
                arguments.finish()?;
                return Ok(match uplink()?.ask(&question, timeout, cancel)? {
                    true => {
                        "The parent has replied. Its message follows, now or at your next step."
                    }
                    false => {
                        "No reply yet; one may still come as a message. Go on with your best \
                              judgement, and say in your answer what you assumed."
                    }
                }
                .into());
            }
            name => return Err(ToolError::UnknownTool { name: name.into() }),
        };
        let text = arguments.text("message", MESSAGE)?;
        arguments.finish()?;
        Ok(reply::receipt(&uplink()?.send(&to, mode, &text)?).to_string())
    }
}
