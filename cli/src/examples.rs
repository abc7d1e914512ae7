//! The examples under each command's `--help`, for commands that bring none of their own.

use clap::Command;

const EXAMPLES: &[(&str, &[&str])] = &[
    ("wait", &["wait", "wait api docs --timeout 10m", "wait --any --json"]),
    (
        "send",
        &["send api \"keep the old endpoint\"", "send api \"then add tests\" --mode followup"],
    ),
    ("interrupt", &["interrupt api"]),
    ("inbox", &["inbox", "inbox --all --json"]),
    ("events", &["events --follow", "events --after 120"]),
    ("status", &["status", "status --json | jq '.tasks[].state'"]),
    ("runs", &["runs -n 5"]),
    ("logs", &["logs api", "logs api --follow"]),
    ("diff", &["diff api --stat", "diff api | git apply"]),
    ("land", &["land", "land api docs", "land --check \"cargo test --lib\""]),
    ("drop", &["drop api"]),
    ("resume", &["resume", "resume --max-cost 20"]),
    (
        "retry",
        &["retry api", "retry --failed", "retry api --agent codex -p \"keep the old endpoint\""],
    ),
    ("stop", &["stop", "stop api"]),
    ("undo", &["undo", "undo api"]),
    ("gc", &["gc --dry-run", "gc --older-than 3d"]),
    ("doctor", &["doctor", "doctor --check"]),
    ("demo", &["demo", "demo --web"]),
    ("web", &["web", "web --port 7777 --no-open"]),
    ("worker", &["worker --remote nats://localhost:4222", "worker --jobs 8 --label gpu"]),
    ("workers", &["workers", "workers --remote nats://localhost:4222 --json"]),
    ("replay", &["replay api", "replay api --step 2"]),
    ("fork", &["fork api --turn 1 -p \"try a smaller change\""]),
    ("export", &["export", "export api"]),
];

pub fn added_to(deepcode: Command) -> Command {
    deepcode.mut_subcommands(|command| {
        match EXAMPLES.iter().find(|(name, _)| *name == command.get_name()) {
            Some((_, examples)) if command.get_after_help().is_none() => command
                .after_help(format!("Examples:\n  deepcode {}", examples.join("\n  deepcode "))),
            _ => command,
        }
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::args::Cli;

    /// The words of the first command on `line`.
    fn words(line: &str) -> Vec<&str> {
        let parts = line.split('"').zip([false, true].into_iter().cycle());
        let words = parts.flat_map(|(part, is_quoted)| match is_quoted {
            true => vec![part],
            false => part.split_whitespace().collect(),
        });
        words.take_while(|word| !word.starts_with(['|', '>', '<', '#', '&'])).collect()
    }

    #[test]
    fn every_example_is_a_command_that_parses() {
        let deepcode = added_to(Cli::command());
        let (mut pending, mut tried) = (vec![&deepcode], 0);
        while let Some(command) = pending.pop() {
            pending.extend(command.get_subcommands());
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            for line in help.replace("\\\n", "").lines().filter(|it| it.starts_with("  deepcode "))
            {
                let parsed = Cli::command().try_get_matches_from(words(line));
                parsed.unwrap_or_else(|error| panic!("{line}: {error}"));
                tried += 1;
            }
        }
        assert!(tried > EXAMPLES.len());
    }
}
