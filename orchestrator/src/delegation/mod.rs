//! The tools with which a model drives tasks, and those with which a task's agent writes back.

mod catalog;
mod controller;
mod reply;

pub use self::controller::ControllerTools;
pub use crate::tools::{TaskTools, Tool, ToolError, ToolResult, Toolbox};
