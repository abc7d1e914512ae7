//! A `deepcode` process, while it runs and after.

use std::fmt;
use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::eventually;

pub struct Running {
    child: Child,
    streams: [NamedTempFile; 2],
}

impl Running {
    /// Starts it in a process group of its own, as a shell would.
    pub fn start(command: &mut Command, dir: &Path) -> Self {
        let streams = [(); 2].map(|()| NamedTempFile::new_in(dir).unwrap());
        command.stdout(streams[0].reopen().unwrap()).stderr(streams[1].reopen().unwrap());
        Self { child: command.process_group(0).spawn().unwrap(), streams }
    }

    /// Signals its process group, as a terminal does.
    pub fn send(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    #[cfg(target_os = "linux")]
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn kill(self) -> Ran {
        self.send(Signal::KILL);
        self.wait()
    }

    pub fn stdout(&self) -> String {
        self.stream(0)
    }

    pub fn stderr(&self) -> String {
        self.stream(1)
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        eventually("deepcode exits", || self.has_ended());
        let status = self.child.wait().unwrap();
        let code = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Ran { code, stdout: self.stream(0), stderr: self.stderr() }
    }

    fn stream(&self, at: usize) -> String {
        String::from_utf8_lossy(&fs::read(&self.streams[at]).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub struct Ran {
    /// The exit code, or minus the signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit {}\n--- stdout\n{}\n--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self}");
        self
    }

    /// Asserts that stdout or stderr has `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no `{text}` in {self}");
        self
    }

    /// Asserts every task's state, written as `name=state name=state`.
    #[track_caller]
    pub fn ends(self, expected: &str) -> Self {
        let states: Vec<_> =
            self.states().iter().map(|(name, state)| format!("{name}={state}")).collect();
        assert_eq!(states.join(" "), expected, "{self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self}"))
    }

    #[track_caller]
    pub fn states(&self) -> Vec<(String, String)> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        self.json()["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|task| (text(&task["name"]), text(&task["state"])))
            .collect()
    }

    #[track_caller]
    pub fn task(&self, name: &str) -> Value {
        let found = self.json()["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|task| task["name"] == name)
            .cloned();
        found.unwrap_or_else(|| panic!("no task {name} in {self}"))
    }

    /// A text field of a task.
    #[track_caller]
    pub fn field(&self, name: &str, field: &str) -> String {
        self.task(name)[field]
            .as_str()
            .unwrap_or_else(|| panic!("{name} has no {field} in {self}"))
            .into()
    }

    #[track_caller]
    pub fn run_id(&self) -> String {
        self.json()["run"].as_str().unwrap().into()
    }
}
