//! The terminal's bell and its desktop notice, for a person who is looking at another window.

use std::collections::HashSet;
use std::env;
use std::io::{IsTerminal, Write, stderr};

use deepcode_orchestrator::report::{Report, RunStatus};
use deepcode_report::notice::{self, Need};
use deepcode_report::text::short_line;
use deepcode_run::RunState;

/// Rings once for each thing that comes to need a person while a run is followed.
pub struct Bell {
    /// `None` if it never rings.
    seen: Option<HashSet<String>>,
    /// Tasks had work to do, so the user may have turned away.
    was_working: bool,
}

impl Bell {
    pub fn new(state: &RunState) -> Self {
        let seen = is_on().then(|| notice::needs(state).into_iter().map(|need| need.key).collect());
        Self { seen, was_working: state.is_working() }
    }

    /// For a run that is only a step of a command.
    pub fn without_end(self) -> Self {
        Self { was_working: false, ..self }
    }

    pub fn update(&mut self, state: &RunState) {
        if self.seen.is_some() && state.is_busy() {
            self.ring_for(state, notice::needs(state));
        }
    }

    pub fn ring_for(&mut self, state: &RunState, mut needs: Vec<Need>) {
        let Some(seen) = &mut self.seen else { return };
        needs.retain(|need| seen.insert(need.key.clone()));
        for notice in notice::notices(&state.id, needs, deepcode_secrets::mask) {
            ring(&notice.message);
        }
    }

    pub fn end(&self, report: &Report) {
        if self.was_working && report.state != RunStatus::Running {
            ring(&notice::ended(report).message);
        }
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn is_on() -> bool {
    stderr().is_terminal()
        && variable("TERM") != "dumb"
        && !matches!(&*variable("DEEPCODE_BELL"), "off" | "0" | "false")
}

/// Rings, and has the terminal show `message` on the desktop if it can.
pub fn ring(message: &str) {
    if !is_on() {
        return;
    }
    let (term, text) = (variable("TERM"), short_line(message, 200).replace(';', ","));
    // Some terminals know both sequences, and would show two notices.
    let knows_777 = ["foot", "rxvt"].iter().any(|name| term.starts_with(name))
        || ["VTE_VERSION", "KONSOLE_VERSION"].iter().any(|name| env::var_os(name).is_some());
    let notice = match &*term {
        // The kernel's console has no desktop, and may print the text.
        "linux" => String::new(),
        _ if knows_777 => format!("\x1b]777;notify;deepcode;{text}\x1b\\"),
        _ => format!("\x1b]9;deepcode: {text}\x1b\\"),
    };
    stderr().write_all(format!("{notice}\x07").as_bytes()).ok();
}
