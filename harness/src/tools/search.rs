//! The `glob` and `grep` tools.

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;

use deepcode_text::clip;
use deepcode_types::path_glob;
use regex::bytes::RegexBuilder;
use serde_json::{Value, json};

use super::read::is_binary;
use super::walk::walk;
use super::{Effect, FileTool, Output, text};
use crate::{CallContext, ToolSpec};

const MOST: usize = 2000;

pub(super) fn glob() -> FileTool {
    let spec = ToolSpec::new(
        "glob",
        "Lists the files that match a pattern such as `src/**/*.{c,h}`. One without a slash \
         matches at any depth. What git ignores is left out, unless path names it.",
        json!({
            "pattern": { "type": "string", "minLength": 1 },
            "path": { "type": "string", "description": "The folder to search." },
        }),
        &["pattern"],
    );
    FileTool { spec, effect: Effect::Read, path: "path", run: find_files }
}

fn find_files(arguments: &Value, cx: &CallContext) -> Output {
    search(cx, &text(arguments, "pattern"), |file, found| {
        found.add(cx.turn().files().show(file).display().to_string())
    })
}

pub(super) fn grep() -> FileTool {
    let spec = ToolSpec::new(
        "grep",
        "Finds the lines that match a regular expression, as `file:line:text`. Binary files \
         and what git ignores are left out.",
        json!({
            "pattern": { "type": "string", "minLength": 1 },
            "path": { "type": "string", "description": "The file or folder to search." },
            "glob": { "type": "string", "description": "Only files such as `*.rs`." },
            "ignore_case": { "type": "boolean" },
        }),
        &["pattern"],
    );
    FileTool { spec, effect: Effect::Read, path: "path", run: find_lines }
}

fn find_lines(arguments: &Value, cx: &CallContext) -> Output {
    let (pattern, only) = (text(arguments, "pattern"), text(arguments, "glob"));
    let regex = RegexBuilder::new(&pattern)
        .case_insensitive(arguments["ignore_case"] == true)
        .multi_line(true)
        .crlf(true)
        .build();
    let (regex, files) = (regex.map_err(|error| error.to_string())?, cx.turn().files());
    if cx.path().is_file() {
        // Among many files one that cannot be read is passed over, but this one was asked for.
        files.read(cx.path())?;
    }
    search(cx, if only.is_empty() { "*" } else { &only }, |file, found| {
        let content = files.read(file).ok().filter(|it| !is_binary(it) && regex.is_match(it));
        let content = content.unwrap_or_default();
        for (index, line) in content.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if regex.is_match(line.strip_suffix(b"\n").unwrap_or(line)) {
                let line = clip(String::from_utf8_lossy(line).trim_end(), 400);
                found.add(format!("{}:{}:{line}", files.show(file).display(), index + 1))?;
            }
        }
        Continue(())
    })
}

#[derive(Default)]
struct Found(Vec<String>);

impl Found {
    fn add(&mut self, line: String) -> ControlFlow<()> {
        if self.0.len() == MOST {
            self.0.push(format!("[There are more than these {MOST}. Narrow the search.]"));
            return Break(());
        }
        self.0.push(line);
        Continue(())
    }
}

/// Has `look` at each file beneath the call's path that matches `pattern`.
fn search(
    cx: &CallContext,
    pattern: &str,
    mut look: impl FnMut(&Path, &mut Found) -> ControlFlow<()>,
) -> Output {
    let (root, files) = (cx.path(), cx.turn().files());
    if !root.exists() {
        return Err(format!("{} does not exist.", files.show(root).display()));
    }
    if root.is_file() && cx.turn().hides(root) {
        return Err(format!("A rule keeps {} from being read.", files.show(root).display()));
    }
    let (glob, mut found) =
        (path_glob(pattern).map_err(|error| error.to_string())?, Found::default());
    walk(cx.turn(), root, &mut |file| {
        let spellings = [file.strip_prefix(root).unwrap_or(file), files.show(file), file];
        if spellings.iter().any(|path| glob.is_match(path)) {
            look(file, &mut found)
        } else {
            Continue(())
        }
    });
    match found.0.join("\n") {
        _ if cx.turn().stop().is_requested() => Err("The search was interrupted.".into()),
        lines if lines.is_empty() => Ok("Nothing matches.".into()),
        lines => Ok(lines),
    }
}
