//! Commit messages: cleaning them, joining several into one, and adding trailers.

use itertools::Itertools;

/// Makes an agent's text fit to be a commit message: no escapes, and none of our trailers.
pub fn clean_message(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "");
    let lines = text.lines().map(str::trim_end);
    lines.filter(|line| !line.starts_with("Deepcode-")).join("\n").trim().into()
}

/// Adds `trailers`, in the same block as any that `message` already ends with.
pub fn with_trailers(message: &str, trailers: &[(&str, &str)]) -> String {
    let mut message = clean_message(message);
    if split_trailers(&message).1.is_empty() {
        message.push('\n');
    }
    for (key, value) in trailers {
        message.push_str(&format!("\n{key}: {value}"));
    }
    message
}

/// One message for several commits, oldest first: the first subject, then the text of each, then
/// all their trailers. What is repeated stands once.
pub fn squash_messages(messages: &[impl AsRef<str>]) -> String {
    let (mut texts, mut trailers) = (Vec::new(), Vec::new());
    for message in messages {
        let (mut text, own) = split_trailers(message.as_ref().trim());
        // Such a subject only points at an earlier commit.
        let points_back = ["fixup! ", "squash! ", "amend! "].iter().any(|it| text.starts_with(it));
        if points_back && !texts.is_empty() {
            text = text.split_once("\n\n").map_or("", |(_, body)| body);
        }
        texts.extend(Some(text).filter(|text| !text.is_empty() && !texts.contains(text)));
        trailers.extend(own);
    }
    format!("{}\n\n{}", texts.join("\n\n"), trailers.iter().unique().join("\n")).trim().into()
}

/// The text of a message, and the trailers that it ends with, each with any lines that continue it.
fn split_trailers(message: &str) -> (&str, Vec<&str>) {
    let Some((text, last)) = message.rsplit_once("\n\n") else { return (message, Vec::new()) };
    let mut trailers = Vec::new();
    let mut rest = last;
    while !rest.is_empty() {
        let mut ends = rest.match_indices('\n').map(|(at, _)| at);
        let end = ends.find(|at| !rest[at + 1..].starts_with([' ', '\t'])).unwrap_or(rest.len());
        trailers.push(&rest[..end]);
        rest = rest.get(end + 1..).unwrap_or_default();
    }
    let is_trailer = |line: &str| {
        line.split_once(": ").is_some_and(|(key, _)| {
            !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        })
    };
    // As for git, a sign-off makes a block of trailers out of one that has other lines too.
    let is_signed = trailers.iter().any(|line| line.starts_with("Signed-off-by: "));
    let count = trailers.iter().filter(|line| is_trailer(line)).count();
    match count == trailers.len() || (is_signed && 4 * count >= trailers.len()) {
        true => (text.trim_end(), trailers),
        false => (message, Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trailers_form_one_block_and_cannot_be_forged() {
        let ours = [("Deepcode-Task", "a")];
        assert_eq!(with_trailers("fix: x\n", &ours), "fix: x\n\nDeepcode-Task: a");
        assert_eq!(
            with_trailers("X\x1b[0m\n\nRefs: 7\nDeepcode-Task: b\n", &ours),
            "X[0m\n\nRefs: 7\nDeepcode-Task: a"
        );
    }

    #[test]
    fn squashing_keeps_the_first_subject_and_every_body_and_trailer() {
        let messages = [
            "feat!: x\n\nWhy.\n\nBREAKING CHANGE: y\nSigned-off-by: A",
            "fix typo\n\nSigned-off-by: A\nNote: long\n  and folded",
            "fixup! feat!: x\n\nMore.",
            "fix typo",
        ];
        let whole = "feat!: x\n\nWhy.\n\nfix typo\n\nMore.\n\n\
                     BREAKING CHANGE: y\nSigned-off-by: A\nNote: long\n  and folded";
        assert_eq!(squash_messages(&messages), whole);
        assert_eq!(squash_messages(&[whole]), whole);
        assert_eq!(squash_messages(&["only: a subject"]), "only: a subject");
    }
}
