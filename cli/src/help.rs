//! The list of commands in `deepcode --help`, in groups.

use clap::Command;
use clap::builder::styling::Styles;

/// Every command that is not hidden, in the order in which it is listed.
const GROUPS: &[(&str, &[&str])] = &[
    ("Everyday", &["swarm", "status", "watch", "web", "logs", "diff", "land", "retry"]),
    ("Steer a run", &["open", "stop", "resume", "drop", "undo", "deliver"]),
    ("Look back", &["runs", "report"]),
    ("Set up", &["demo", "init", "doctor", "allow", "trust", "schedule"]),
    ("Scripts and agents", &["spawn", "wait", "send", "interrupt", "inbox", "events", "mcp"]),
    (
        "The built-in agent",
        &["chat", "exec", "login", "skills", "dream", "replay", "fork", "export"],
    ),
    ("Other machines", &["worker", "workers"]),
    ("Other", &["gc", "completions", "schema", "help"]),
];

pub fn grouped(deepcode: Command) -> Command {
    let header = *Styles::default().get_header();
    // clap has one heading for all commands. It lays the rows out, and the headings go in between.
    let mut list = Command::new("").disable_help_subcommand(true).max_term_width(100);
    for name in GROUPS.iter().flat_map(|(_, names)| *names) {
        let about = match deepcode.find_subcommand(name).and_then(Command::get_about) {
            Some(about) => about.clone(),
            None => "Print this message, or the help of a command".into(),
        };
        list = list.subcommand(Command::new(name).about(about));
    }
    let mut commands = String::new();
    for row in list.help_template("{subcommands}").render_help().ansi().to_string().lines() {
        let plain = console::strip_ansi_codes(row);
        let name = plain.strip_prefix("  ").and_then(|rest| rest.split(' ').next());
        if let Some((heading, _)) = GROUPS.iter().find(|(_, names)| names.first() == name.as_ref())
        {
            commands += &format!("\n{header}{heading}:{header:#}\n");
        }
        commands += &format!("{row}\n");
    }
    deepcode.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n{commands}\n\
         {header}Options:{header:#}\n{{options}}{{after-help}}"
    ))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use itertools::Itertools;

    use super::*;
    use crate::args::Cli;

    #[test]
    fn every_command_is_in_one_group() {
        let mut deepcode = Cli::command();
        deepcode.build();
        let shown = deepcode.get_subcommands().filter(|command| !command.is_hide_set());
        let grouped = GROUPS.iter().flat_map(|(_, names)| names.iter().copied());
        assert_eq!(
            Vec::from_iter(grouped.sorted_unstable()),
            Vec::from_iter(shown.map(Command::get_name).sorted_unstable())
        );
    }
}
