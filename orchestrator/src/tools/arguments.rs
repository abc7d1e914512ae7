//! Reading a tool's arguments. Models trained on other tools spell them in other ways, and a spelling
//! that can mean only one thing is accepted.

use std::time::Duration;

use deepcode_config::plan::{self, TaskSpec};
use deepcode_config::quoted;
use deepcode_config::settings::{self, parse_duration};
use deepcode_run::mail::Mode;
use serde_json::{Map, Value};

use super::ToolError;
use crate::tools::ToolResult;

const TASK: &[&str] = &[
    "name",
    "names",
    "task",
    "tasks",
    "task_name",
    "task_id",
    "agent",
    "agents",
    "agent_name",
    "agent_id",
    "id",
    "ids",
    "target",
    "targets",
    "to",
];
pub(crate) const MESSAGE: &[&str] = &["message", "text", "prompt", "content", "body", "question"];

/// Under the minute after which clients give up on a call.
const DEFAULT_WAIT: Duration = Duration::from_secs(50);

/// The settings that a task also has. Any other is the user's alone.
const OF_A_TASK: &[&str] = &[
    "agent",
    "model",
    "check",
    "repairs",
    "timeout",
    "max_cost",
    "max_tokens",
    "fallback",
    "preset",
];
const LIKE_SETTINGS: &[&str] = &["no_check", "env", "sandbox_mode", "permission_mode"];

/// The arguments that have not been read yet.
pub(crate) struct Arguments(Map<String, Value>);

impl Arguments {
    /// Some models fill in every argument, and leave the unwanted ones null or empty.
    pub(crate) fn new(mut given: Map<String, Value>) -> Self {
        given.retain(|_, value| !value.is_null() && value != "");
        Self(given)
    }

    /// The value under any of `spellings`, of which the first is the proper one.
    fn take(&mut self, spellings: &[&str]) -> Result<Option<Value>, ToolError> {
        let mut found = spellings.iter().filter_map(|&key| Some((key, self.0.remove(key)?)));
        let Some((first, value)) = found.next() else { return Ok(None) };
        match found.find(|(_, other)| *other != value) {
            Some((second, _)) => Err(ToolError::arguments(
                format!("`{first}` and `{second}` mean the same here, and differ"),
                format!("give only `{}`", spellings[0]),
            )),
            None => Ok(Some(value)),
        }
    }

    fn typed<T>(
        &mut self,
        spellings: &[&str],
        expected: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, ToolError> {
        let Some(value) = self.take(spellings)? else { return Ok(None) };
        read(&value).map(Some).ok_or_else(|| {
            let cause = format!("`{}` cannot be {}", spellings[0], quoted(&value.to_string()));
            ToolError::arguments(cause, format!("give {expected}"))
        })
    }

    /// Any number of task names.
    pub(crate) fn tasks(&mut self) -> Result<Vec<String>, ToolError> {
        let names = self.typed(TASK, "tasks' names", |value| {
            let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            names.iter().map(|name| Some(name.as_str()?.trim().to_owned())).collect()
        })?;
        Ok(names.unwrap_or_default())
    }

    pub(crate) fn task(&mut self) -> ToolResult {
        match <[String; 1]>::try_from(self.tasks()?) {
            Ok([name]) => Ok(name),
            Err(names) if names.is_empty() => Err(self.missing("name")),
            Err(_) => {
                Err(ToolError::arguments("this tool takes one task", "call it once for each"))
            }
        }
    }

    pub(crate) fn text(&mut self, name: &str, spellings: &[&str]) -> ToolResult {
        let spellings = [&[name], spellings].concat();
        let text = self.typed(&spellings, "text", |value| value.as_str().map(String::from))?;
        text.ok_or_else(|| self.missing(name))
    }

    pub(crate) fn parsed<T: std::str::FromStr>(
        &mut self,
        name: &str,
        expected: &str,
    ) -> Result<Option<T>, ToolError> {
        self.typed(&[name], expected, |value| scalar(value).parse().ok())
    }

    pub(crate) fn flag(&mut self, name: &str) -> Result<bool, ToolError> {
        Ok(self.parsed(name, "true or false")?.unwrap_or(false))
    }

    pub(crate) fn mode(&mut self) -> Result<Mode, ToolError> {
        let read = |mode: &Value| {
            serde_json::from_value(mode.as_str()?.to_lowercase().replace(['-', '_'], "").into())
                .ok()
        };
        Ok(self.typed(&["mode"], "steer, followup or inject", read)?.unwrap_or_default())
    }

    pub(crate) fn offset(&mut self) -> Result<usize, ToolError> {
        Ok(self.parsed("offset", "a whole number")?.unwrap_or(0))
    }

    pub(crate) fn timeout(&mut self) -> Result<Duration, ToolError> {
        let read = |unit: &'static str| {
            move |value: &Value| match scalar(value) {
                zero if zero.trim_end_matches('s').parse() == Ok(0.0) => Some(Duration::ZERO),
                time => parse_duration(&format!("{time}{unit}")).ok(),
            }
        };
        let seconds = ["timeout", "timeout_seconds", "timeout_secs", "timeout_s"];
        let seconds = self.typed(&seconds, "a number of seconds", read(""))?;
        let millis = self.typed(&["timeout_ms"], "a number of milliseconds", read("ms"))?;
        Ok(seconds.into_iter().chain(millis).min().unwrap_or(DEFAULT_WAIT))
    }

    /// Refuses what is left, since a caller must not believe that it had an effect.
    pub(crate) fn finish(self) -> Result<(), ToolError> {
        match self.0.keys().next() {
            Some(key) => Err(ToolError::arguments(
                format!("this tool has no argument {}", quoted(key)),
                "call it again without that",
            )),
            None => Ok(()),
        }
    }

    /// All the arguments, as a task of a plan.
    pub(crate) fn into_spec(mut self) -> Result<TaskSpec, ToolError> {
        let is_setting = |key: &str| settings::KEYS.contains(&key) || LIKE_SETTINGS.contains(&key);
        if let Some(key) =
            self.0.keys().find(|key| is_setting(key) && !OF_A_TASK.contains(&&***key))
        {
            return Err(ToolError::Forbidden { setting: key.clone() });
        }
        let name = self.take(&["name", "task_name"])?;
        self.0.extend(name.map(|name| ("name".into(), name)));
        Ok(plan::task_from_json(self.0.into()).map_err(crate::Error::from)?)
    }

    fn missing(&self, name: &str) -> ToolError {
        ToolError::arguments(format!("`{name}` is missing"), "call the tool again with it")
    }
}

/// A number or a boolean as text, whether or not it came in quotes.
fn scalar(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}
