//! The `hooks` object of Claude Code's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use deepcode_types::HookEvent::{
    self, PermissionRequest, PostToolUse, PostToolUseFailure, PreToolUse,
};
use fancy_regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::extensions::one_or_many;

const TIMEOUT: Duration = Duration::from_secs(600);

/// One command, and when it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub event: HookEvent,
    pub matcher: String,
    /// `if`, such as `Bash(git *)`.
    pub condition: Option<String>,
    pub command: String,
    /// With these, `command` is a program and no shell is involved.
    pub args: Option<Vec<String>>,
    pub timeout: Duration,
    /// `async`: what it says decides nothing.
    pub is_advisory: bool,
    /// `onFailure: "block"`.
    pub fails_closed: bool,
    /// Folders that it knows by a variable, such as its plugin's.
    pub folders: Vec<(String, PathBuf)>,
    /// From the settings' `env`, and its plugin's options.
    pub variables: BTreeMap<String, String>,
    /// The names of the secrets in that `env`, which it does not get.
    #[serde(skip)]
    pub withheld: Vec<String>,
}

#[derive(Deserialize)]
struct Group {
    matcher: Option<String>,
    hooks: Vec<Value>,
}

#[derive(Deserialize)]
struct Handler {
    command: String,
    args: Option<Vec<String>>,
    timeout: Option<f64>,
    #[serde(rename = "if")]
    condition: Option<String>,
    #[serde(rename = "async", default)]
    is_advisory: bool,
}

impl Hook {
    /// Each handler in the order declared, or why it cannot run. Other events are passed over.
    pub(crate) fn read_all(hooks: &Value) -> Vec<Result<Self, String>> {
        let Some(events) = hooks.as_object() else {
            return Vec::from_iter((!hooks.is_null()).then(|| Err("`hooks` is no object".into())));
        };
        let mut found = Vec::new();
        for (name, groups) in events {
            let Ok(event) = serde_json::from_value(name.as_str().into()) else { continue };
            let left_out = |cause: String| format!("a {name} hook is left out: {cause}");
            for group in one_or_many(groups) {
                match Group::deserialize(group) {
                    Err(error) => found.push(Err(left_out(error.to_string()))),
                    Ok(Group { matcher, hooks }) => found.extend(hooks.iter().map(|handler| {
                        Self::read(event, matcher.as_deref().unwrap_or_default(), handler)
                            .map_err(left_out)
                    })),
                }
            }
        }
        found
    }

    fn read(event: HookEvent, matcher: &str, handler: &Value) -> Result<Self, String> {
        if let Some(kind) = handler["type"].as_str().filter(|kind| *kind != "command") {
            return Err(format!("its type is `{kind}`, and only `command` is supported"));
        }
        let Handler { command, args, timeout, condition, is_advisory } =
            Handler::deserialize(handler).map_err(|error| error.to_string())?;
        let timeout = match timeout.map(Duration::try_from_secs_f64) {
            None => TIMEOUT,
            Some(Ok(timeout)) if !timeout.is_zero() => timeout,
            Some(_) => return Err("its `timeout` is not a number of seconds above 0".into()),
        };
        let matcher = if matcher.trim() == "*" { "" } else { matcher.trim() }.to_owned();
        if !is_list(&matcher) && Regex::new(&matcher).is_err() {
            return Err(format!("its matcher `{matcher}` is not a regular expression"));
        }
        let is_about_a_call =
            matches!(event, PreToolUse | PermissionRequest | PostToolUse | PostToolUseFailure);
        if condition.is_some() && !is_about_a_call {
            return Err("it has an `if`, which only a tool call can meet".into());
        }
        let fails_closed = handler["onFailure"] == "block";
        let (folders, variables, withheld) = Default::default();
        Ok(Self {
            event,
            matcher,
            condition,
            command,
            args,
            timeout,
            is_advisory,
            fails_closed,
            folders,
            variables,
            withheld,
        })
    }

    /// `names` are those of one thing, Claude Code's first. An event that has none matches every hook.
    pub(super) fn matches(&self, names: &[&str]) -> bool {
        if self.matcher.is_empty() || names.is_empty() {
            true
        } else if is_list(&self.matcher) {
            self.matcher.split(['|', ',']).any(|name| names.contains(&name.trim()))
        } else {
            // A pattern that leaves out `Read` must not find `read_file` instead.
            let names = if self.matcher.contains("(?!") { &names[..1] } else { names };
            let found = |it: Regex| names.iter().any(|name| it.is_match(*name).unwrap_or(true));
            Regex::new(&self.matcher).is_ok_and(found)
        }
    }

    /// The command with its arguments, for people.
    pub fn line(&self) -> String {
        let args = self.args.iter().flatten().map(|arg| format!(" {arg:?}"));
        format!("{}{}", self.command, args.collect::<String>())
    }
}

fn is_list(matcher: &str) -> bool {
    matcher.chars().all(|c| c.is_ascii_alphanumeric() || "_-|, ".contains(c))
}
