//! The commit subject of a command task that the user gave neither a message nor a name.
//!
//! Any argument may be a secret, and commits are pushed. So a subject has only the names of
//! programs, the subcommands of well-known ones, and the files that changed.

use deepcode_text::abridge;
use itertools::Itertools;

use super::{TaskSpec, Work, name};

const WIDTH: usize = 72;
const MOST_PROGRAMS: usize = 3;
/// The words that may come before a program.
const PREFIXES: &str = "! { if then else elif while until do time env exec sudo nice command xargs";
/// These say nothing about a change.
const PLAIN: &str = "for case esac fi done cd pushd popd set export unset source test true false \
    exit read sleep wait echo printf cat tee touch mkdir ls find grep head tail sort pwd";
/// Their first words say what they do.
const LAUNCHERS: &str = "biome buf bun bundle bunx cargo composer dart deno dotnet flutter git go \
    gradle gradlew just make mix mvn mvnw npm npx pipx pnpm poetry pre-commit rake ruff terraform \
    uv uvx yarn";
/// Subcommands that are followed by the name of a script or a tool.
const RUNNERS: &str = "run exec dlx mod tool";
/// The script that these are given says what they do.
const INTERPRETERS: &str = "bash node perl php python python3 ruby sh";

fn is_one_of(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

impl TaskSpec {
    /// Such as "Run sed on lib/view.js". `files` are the first of the `count` that it changed.
    /// `None` for a prompt, and for a task whose name the user chose.
    pub fn subject(&self, files: &[String], count: usize) -> Option<String> {
        let Work::Command(command) = &self.work else { return None };
        if !name::is_derived(&self.name, command, self.item.as_deref()) {
            return None;
        }
        let programs = commands(command).into_iter().filter_map(|words| program(&words));
        let programs: Vec<_> = programs.unique().take(MOST_PROGRAMS).collect();
        let action = (!programs.is_empty()).then(|| format!("Run {}", joined(&programs)));
        let named = match &self.item {
            Some(item) => Some(item.clone()),
            None => (count == files.len() && matches!(count, 1..=3)).then(|| joined(files)),
        };
        let counted = match count {
            0 => None,
            1 => Some("1 file".into()),
            _ => Some(format!("{count} files")),
        };
        let subjects = named.into_iter().chain(counted).map(|what| match &action {
            Some(action) => format!("{action} on {what}"),
            None => format!("Update {what}"),
        });
        let mut subjects = subjects.chain(action.clone()).chain(["Run a command".into()]);
        subjects.find(|subject| abridge(subject, WIDTH) == *subject)
    }
}

/// "a", "a and b" or "a, b and c".
fn joined(words: &[String]) -> String {
    match words {
        [rest @ .., last] if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => words.concat(),
    }
}

/// What a simple command runs, such as "sed" or "npm run lint".
fn program(words: &[String]) -> Option<String> {
    let mut words = words.iter().map(String::as_str);
    let first = words.find(|word| !word.contains('=') && !is_one_of(PREFIXES, word))?;
    let program = file_name(first).filter(|name| !is_one_of(PLAIN, name))?;
    let mut shown = vec![program];
    let is_plain = |word: &&str| {
        word.len() <= 20
            && word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.chars().all(|c| c.is_ascii_lowercase() || "-:_".contains(c))
    };
    if is_one_of(LAUNCHERS, program) {
        shown.extend(words.next().filter(is_plain));
        if shown.last().is_some_and(|word| is_one_of(RUNNERS, word)) {
            shown.extend(words.next().filter(is_plain));
        }
    } else if is_one_of(INTERPRETERS, program) {
        let script = match words.next() {
            Some("-m") => words.next().filter(is_plain),
            script => script.filter(|it| it.contains('.')).and_then(file_name),
        };
        return Some(script.unwrap_or(program).into());
    }
    Some(shown.join(" "))
}

/// The last part of `path`, if it looks like the name of a program.
fn file_name(path: &str) -> Option<&str> {
    let name = path.rsplit('/').next()?;
    let is_name = name.len() <= 32
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c));
    is_name.then_some(name)
}

/// The words of each simple command, with their quotes. It stops where it could take data for a
/// command: at a here-document, a `case`, or a substitution within quotes.
fn commands(script: &str) -> Vec<Vec<String>> {
    let (mut all, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut quote, mut depth) = (None, 0_usize);
    let mut chars = script.chars().chain(['\n']).peekable();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None | Some('"'), '\\') => word.extend(chars.next().filter(|&next| next != '\n')),
            (Some('"'), '$') if chars.peek() == Some(&'(') => break,
            (None, '<') if chars.peek() == Some(&'<') => break,
            (Some(open), _) => {
                quote = quote.filter(|_| c != open);
                word.push(c);
            }
            (None, '\'' | '"' | '`') => {
                quote = Some(c);
                word.push(c);
            }
            (None, '#') if word.is_empty() => while chars.next_if(|&c| c != '\n').is_some() {},
            // An array or a substitution is part of its word.
            (None, '(') if !word.is_empty() => depth += 1,
            (None, ')') if depth > 0 => depth -= 1,
            (None, _) if depth > 0 => {}
            (None, '&') if word.ends_with('>') || chars.peek() == Some(&'>') => word.push(c),
            (None, _) if c.is_whitespace() || ";&|()".contains(c) => {
                if word == "case" {
                    break;
                }
                words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                if "\n;&|()".contains(c) {
                    all.push(std::mem::take(&mut words));
                }
            }
            _ => word.push(c),
        }
    }
    all.push(words);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(command: &str, files: &[&str]) -> Option<String> {
        let name = name::Names::default().derive(&name::summary(command, 4));
        let files: Vec<_> = files.iter().map(ToString::to_string).collect();
        TaskSpec::new(name, Work::Command(command.into())).subject(&files, files.len())
    }

    #[test]
    fn a_subject_names_programs_and_no_argument() {
        for (command, expected) in [
            ("sed -i 's/a/hunter; two/' f", "Run sed on f"),
            ("cargo fmt --all 2>&1 | tail", "Run cargo fmt on f"),
            (
                "cd web && npm run lint -- --fix; npx prettier .",
                "Run npm run lint and npx prettier on f",
            ),
            ("PW='a hunter' ./tools/gen.sh hunter", "Run gen.sh on f"),
            ("python3 -m black . && python tools/up.py hunter", "Run black and up.py on f"),
            ("curl -u me:hunter \\\n  hunter.example >f # hunter; two", "Run curl on f"),
            ("set -e\nfor x in hunter; do\n  gofmt -w $x\ndone", "Run gofmt on f"),
            ("patch <<EOF\nhunter\nEOF", "Run patch on f"),
            ("keys=(hunter two); jq . \"$(echo \"a; hunter\")\"", "Run jq on f"),
            ("case $x in\nhunter) rm f;; esac", "Update f"),
            ("echo hunter >f", "Update f"),
            ("pwd >f", "Update f"),
            ("'unclosed; hunter", "Update f"),
        ] {
            assert_eq!(subject(command, &["f"]).as_deref(), Some(expected), "{command}");
        }
    }

    #[test]
    fn files_are_counted_when_they_do_not_fit() {
        let long = "x".repeat(70);
        for (files, expected) in [
            (&["a", "b", "c"][..], "Run black on a, b and c"),
            (&["a", "b", "c", "d"], "Run black on 4 files"),
            (&[&long], "Run black on 1 file"),
            (&["a\nb"], "Run black on 1 file"),
            (&[], "Run black"),
        ] {
            assert_eq!(subject("black .", files).as_deref(), Some(expected));
        }
    }
}
