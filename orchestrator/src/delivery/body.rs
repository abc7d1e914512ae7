//! Making a run's summary fit to publish.

use std::cmp::Reverse;
use std::path::Path;

use deepcode_config::settings::Settings;
use deepcode_merge::Repo;
use pulldown_cmark::{Event, Parser};

use crate::layout;

/// GitHub takes 65,536 characters, and none is shorter than a byte.
const MOST_BYTES: usize = 65_000;
/// A shorter value is a switch, such as `USE_AUTH=true`, and would match ordinary words.
const SHORTEST_SECRET: usize = 8;
const HIDDEN: &str = "(secret)";
/// How the keys of well-known services begin, for those that a task read from a file.
const KEY_PREFIXES: &[&str] = &[
    "sk-",
    "sk_live_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "npm_",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "ASIA",
    "AIza",
];

/// Texts that must not leave the machine, longest first, each with what stands in for it.
pub(super) struct Private(Vec<(String, &'static str)>);

impl Private {
    pub fn around(repo: &Repo, settings: &Settings) -> Self {
        let mut texts = Vec::new();
        for (name, value) in std::env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let is_passed = settings.slots.pass_env.iter().any(|passed| *passed == name);
            if is_passed || deepcode_secrets::is_secret(&name, &value) && name != "PWD" {
                texts.extend(secret_lines(&value));
            }
        }
        for file in repo.checkout().and_then(|dir| dir.read_dir().ok()).into_iter().flatten() {
            let file =
                file.ok().filter(|file| file.file_name().to_string_lossy().starts_with(".env"));
            let file = file.map(|file| file.path()).filter(|path| path.is_file());
            let text = file.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
            for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
                if deepcode_secrets::is_secret(name, value) {
                    texts.extend(secret_lines(value.trim().trim_matches(['"', '\''])));
                }
            }
        }
        let folders = [
            (layout::slot_root(settings).ok(), "(worktrees)"),
            (Some(repo.common_dir().into()), ".git"),
            (repo.checkout().map(Into::into), "."),
            (layout::data_dir().ok(), "(data)"),
            (std::env::home_dir(), "~"),
        ];
        let folders = folders.into_iter().filter_map(|(path, name)| Some((path?, name)));
        for (path, name) in folders.filter(|(path, _)| path.parent().is_some()) {
            let spell = |path: &Path| (path.to_string_lossy().into_owned(), name);
            texts.extend(path.canonicalize().ok().as_deref().map(spell));
            texts.push(spell(&path));
        }
        Self::new(texts)
    }

    fn new(mut texts: Vec<(String, &'static str)>) -> Self {
        texts.sort_by_cached_key(|(text, _)| Reverse(text.len()));
        Self(texts)
    }

    pub fn hide(&self, text: &str) -> String {
        let (mut shown, mut rest) = (String::with_capacity(text.len()), text);
        while let Some(next) = rest.chars().next() {
            let known =
                self.0.iter().find_map(|(private, name)| Some((after(rest, private)?, *name)));
            let starts_word = !shown.ends_with(char::is_alphanumeric);
            match known.or_else(|| Some((after_key(rest).filter(|_| starts_word)?, HIDDEN))) {
                Some((beyond, name)) => {
                    shown.push_str(name);
                    rest = beyond;
                }
                None => {
                    shown.push(next);
                    rest = &rest[next.len_utf8()..];
                }
            }
        }
        shown
    }
}

fn secret_lines(value: &str) -> impl Iterator<Item = (String, &'static str)> {
    let lines = value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_SECRET);
    lines.map(|line| (line.to_owned(), HIDDEN))
}

/// What follows `wanted` at the start of `text`, however Markdown or HTML has escaped it. A report
/// shortens long lines, so its beginning and an ellipsis count too.
fn after<'a>(text: &'a str, wanted: &str) -> Option<&'a str> {
    wanted.char_indices().try_fold(text, |text, (matched, c)| {
        if matched >= SHORTEST_SECRET && text.starts_with('…') {
            return Some(text);
        }
        let entities: &[&str] = match c {
            '&' => &["&amp;"],
            '<' => &["&lt;"],
            '>' => &["&gt;"],
            '"' => &["&quot;"],
            '\'' => &["&#39;", "&#x27;"],
            _ => &[],
        };
        let escaped = || text.strip_prefix('\\')?.strip_prefix(c);
        let entity = entities.iter().find_map(|entity| text.strip_prefix(entity));
        entity.or_else(escaped).or_else(|| text.strip_prefix(c))
    })
}

/// What follows the well-known key that `text` starts with.
fn after_key(text: &str) -> Option<&str> {
    let key = KEY_PREFIXES.iter().find_map(|prefix| after(text, prefix))?;
    let rest = key.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "-_\\".contains(c));
    let key = &key[..key.len() - rest.len()];
    let is_random = key.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
    (key.len() >= 16 && is_random).then_some(rest)
}

/// As much of `markdown` as GitHub accepts. It is cut between blocks, rows or items, never in a
/// code block, where what is left open would change how the rest reads.
pub(super) fn bounded(markdown: &str) -> String {
    if markdown.len() <= MOST_BYTES {
        return markdown.into();
    }
    let (mut depth, mut cut) = (0, 0);
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        if range.start > MOST_BYTES {
            break;
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
        if matches!(event, Event::End(_) | Event::SoftBreak)
            && depth <= 1
            && range.end <= MOST_BYTES
        {
            cut = range.end;
        }
    }
    let kept = markdown[..cut].trim_end();
    format!("{kept}\n\n*The rest is too long for a pull request; `deepcode report` has it all.*\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_text_is_hidden_however_it_is_escaped() {
        let private = Private::new(vec![
            ("/home/a_b".into(), "~"),
            ("/home/a_b/repo".into(), "."),
            ("p&ss_w*rd1".into(), HIDDEN),
        ]);
        assert_eq!(
            private.hide(r"/home/a_b/repo/é /home/a\_b/x p&amp;ss\_w\*rd1 p&ss_w*rd1 p&ss_w*r…"),
            "./é ~/x (secret) (secret) (secret)…"
        );
        assert_eq!(
            private.hide(
                r"key=ghp\_0123456789abcdefgh. task-0123456789abcdefgh npm_config_always_auth_x"
            ),
            "key=(secret). task-0123456789abcdefgh npm_config_always_auth_x"
        );
    }

    #[test]
    fn a_long_body_is_cut_outside_code_blocks() {
        let block = format!("## Task\n\n```\n{}```\n\n", "é line\n\n".repeat(1000));
        let cut = bounded(&block.repeat(20));
        assert!((50_000..65_536).contains(&cut.len()), "{}", cut.len());
        assert_eq!(cut.matches("```").count() % 2, 0);
        let table = bounded(&format!("| a |\n|---|\n{}", "| row |\n".repeat(20_000)));
        assert!((60_000..65_536).contains(&table.len()) && table.contains("| row |\n\n*The rest"));
        assert_eq!(bounded(&block), block);
    }
}
