//! Reading a tool's arguments. Models trained on other tools spell them in other ways, and a spelling
//! that can mean only one thing is accepted.

use std::str::FromStr;
use std::time::Duration;

use deepcode_config::plan::{self, TaskSpec};
use deepcode_config::quoted;
use deepcode_config::settings::{self, parse_duration};
use deepcode_run::mail::Mode;
use serde_json::{Map, Value};

use super::{ToolError, ToolResult};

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
pub(crate) const DEFAULT_WAIT: Duration = Duration::from_secs(50);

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
    fn take(&mut self, spellings: &[&str]) -> ToolResult<Option<Value>> {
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
    ) -> ToolResult<Option<T>> {
        let Some(value) = self.take(spellings)? else { return Ok(None) };
        read(&value).map(Some).ok_or_else(|| {
            let cause = format!("`{}` cannot be {}", spellings[0], quoted(&value.to_string()));
            ToolError::arguments(cause, format!("give {expected}"))
        })
    }

    /// Any number of task names.
    pub(crate) fn tasks(&mut self) -> ToolResult<Vec<String>> {
        let names = self.typed(TASK, "tasks' names", |value| {
            let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            names.iter().map(|name| Some(name.as_str()?.trim().to_owned())).collect()
        })?;
        Ok(names.unwrap_or_default())
    }

    pub(crate) fn task(&mut self) -> ToolResult {
        match <[String; 1]>::try_from(self.tasks()?) {
            Ok([name]) => Ok(name),
            Err(names) if names.is_empty() => Err(missing("name")),
            Err(_) => {
                Err(ToolError::arguments("this tool takes one task", "call it once for each"))
            }
        }
    }

    pub(crate) fn text(&mut self, name: &str, spellings: &[&str]) -> ToolResult {
        let spellings = [&[name], spellings].concat();
        let text = self.typed(&spellings, "text", |value| value.as_str().map(String::from))?;
        text.ok_or_else(|| missing(name))
    }

    pub(crate) fn parsed<T: FromStr>(
        &mut self,
        name: &str,
        expected: &str,
    ) -> ToolResult<Option<T>> {
        self.typed(&[name], expected, |value| scalar(value).parse().ok())
    }

    pub(crate) fn flag(&mut self, name: &str) -> ToolResult<bool> {
        Ok(self.parsed(name, "true or false")?.unwrap_or(false))
    }

    pub(crate) fn mode(&mut self) -> ToolResult<Mode> {
        let read = |mode: &Value| {
            serde_json::from_value(mode.as_str()?.to_lowercase().replace(['-', '_'], "").into())
                .ok()
        };
        Ok(self.typed(&["mode"], "steer, followup or inject", read)?.unwrap_or_default())
    }

    pub(crate) fn offset(&mut self) -> ToolResult<usize> {
        Ok(self.parsed("offset", "a whole number")?.unwrap_or(0))
    }

    pub(crate) fn timeout(&mut self) -> ToolResult<Duration> {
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
    pub(crate) fn finish(self) -> ToolResult<()> {
        let Some(key) = self.0.keys().next() else { return Ok(()) };
        let cause = format!("this tool has no argument {}", quoted(key));
        Err(ToolError::arguments(cause, "call it again without that"))
    }

    /// All the arguments, as a task of a plan.
    pub(crate) fn into_spec(mut self) -> ToolResult<TaskSpec> {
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
}

fn missing(name: &str) -> ToolError {
    ToolError::arguments(format!("`{name}` is missing"), "call the tool again with it")
}

/// A number or a boolean as text, whether or not it came in quotes.
fn scalar(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}
