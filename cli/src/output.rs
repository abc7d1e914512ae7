//! The two streams. Results go to stdout; progress and errors go to stderr.
//!
//! A reader that goes away must not take a run down, so a failed write is dropped.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr, stdin, stdout};

use serde::Serialize;

/// Prints a line of the result. Returns whether anyone is still reading.
pub fn print(line: impl Display) -> bool {
    writeln!(stdout().lock(), "{line}").is_ok()
}

pub fn print_bytes(bytes: &[u8]) -> bool {
    stdout().write_all(bytes).and_then(|()| stdout().flush()).is_ok()
}

pub fn print_json(value: &impl Serialize) -> bool {
    serde_json::to_string_pretty(value).is_ok_and(print)
}

/// Prints `document` if JSON was asked for, and else `text`.
pub fn print_either(json: bool, document: &impl Serialize, text: impl Display) -> bool {
    if json { print_json(document) } else { print(text) }
}

pub fn print_json_line(value: &impl Serialize) -> bool {
    serde_json::to_string(value).is_ok_and(print)
}

pub fn tell(line: impl Display) {
    stderr().write_all(format!("{line}\n").as_bytes()).ok();
}

/// Whether someone is there to see a question and to answer it.
pub fn can_ask() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}
