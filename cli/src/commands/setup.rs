//! `deepcode trust`, `skills`, `login` and `dream`.

use std::io::{Write, stderr, stdin};

use clap::Subcommand;
use deepcode_orchestrator::extensions::{Extensions, Offer, Skills, dream_plan};
use deepcode_report::text::{self, count, line, short_line};
use itertools::chain;
use serde_json::json;

use super::{Invocation, Outcome};
use crate::failure::{Exit, Failure};
use crate::output::{can_ask, print, print_either, print_json, tell};

const FILES_SHOWN: usize = 20;

#[derive(Subcommand)]
pub enum SetupCommand {
    /// Show this repository's hooks, MCP servers and plugins, and allow them to run
    #[command(after_help = "Examples:\n  deepcode trust\n  deepcode trust --yes")]
    Trust {
        /// Allow them without asking
        #[arg(long, conflicts_with = "revoke")]
        yes: bool,
        /// Withdraw all that was allowed in this checkout
        #[arg(long)]
        revoke: bool,
    },
    /// List the built-in agent's skills, and say why any is left out
    #[command(after_help = "Examples:\n  deepcode skills")]
    Skills,
    /// Log in to an MCP server of the built-in agent's, with OAuth
    #[command(
        after_help = "Examples:\n  deepcode login tracker\n  deepcode login tracker --remove"
    )]
    Login {
        /// Its name in your config, or in Claude Code's
        server: String,
        /// For a server that registers no clients by itself
        #[arg(long, value_name = "ID")]
        client_id: Option<String>,
        /// Where on 127.0.0.1 the browser comes back to [default: a free port]
        #[arg(long, value_name = "N")]
        port: Option<u16>,
        /// Delete its tokens
        #[arg(long, conflicts_with_all = ["client_id", "port"])]
        remove: bool,
    },
    /// Have the built-in agent merge duplicate notes in its memory and drop stale ones
    #[command(after_help = "\
Examples:
  deepcode dream -m deepseek/deepseek-flash
  deepcode dream --plan | deepcode schedule add dream --cron \"0 3 * * *\" -")]
    Dream {
        /// The model, as provider/name [default: the built-in agent's]
        #[arg(short, long)]
        model: Option<String>,
        /// Only print the plan, for `schedule add`
        #[arg(long)]
        plan: bool,
        /// Bring back the notes as they were before the last dream
        #[arg(long, conflicts_with_all = ["plan", "model"])]
        restore: bool,
    },
}

impl Invocation {
    pub(super) fn setup(&self, command: SetupCommand) -> Outcome {
        match command {
            SetupCommand::Trust { revoke: true, .. } => {
                self.workspace.distrust()?;
                self.conclude_with("trusted", false, "Nothing in this checkout is trusted now.")
            }
            SetupCommand::Trust { yes, .. } => self.trust(yes),
            SetupCommand::Skills => self.skills(),
            SetupCommand::Login { server, remove: true, .. } => {
                self.workspace.log_out(&server)?;
                self.conclude_with("logged_in", false, "Its tokens are deleted.")
            }
            SetupCommand::Login { server, client_id, port, .. } => {
                self.workspace.log_in(&server, (client_id, port.unwrap_or(0)), |url| {
                    tell(format!("Log in at this address. Ctrl-C gives up.\n{}", line(url)));
                    open::that_detached(url).ok();
                })?;
                self.conclude_with("logged_in", true, "Logged in.")
            }
            SetupCommand::Dream { restore: true, .. } => {
                self.workspace.restore_memory()?;
                self.conclude_with("restored", true, "Restored. Doing this again takes it back.")
            }
            SetupCommand::Dream { model, plan: true, .. } => {
                print_json(&dream_plan(model));
                Ok(Exit::Success)
            }
            SetupCommand::Dream { model, .. } => match self.workspace.dream(model)? {
                Some(prepared) => self.launch(prepared, false),
                None => self.conclude_with("empty", true, "The memory has no notes yet."),
            },
        }
    }

    fn conclude_with(&self, field: &str, value: bool, text: &str) -> Outcome {
        print_either(self.json, &json!({ "version": 1, field: value }), text);
        Ok(Exit::Success)
    }

    fn trust(&self, yes: bool) -> Outcome {
        let Some((offer, is_trusted)) = self.workspace.offer()? else {
            let text = "This repository has no hooks, MCP servers or plugins that could run.";
            return self.conclude_with("trusted", false, text);
        };
        describe(&offer).into_iter().for_each(tell);
        if is_trusted {
            return self.conclude_with("trusted", true, "These are trusted already.");
        } else if !yes && !can_ask() {
            let failure = Failure::usage("there is no terminal to ask at, so nothing was trusted");
            return Err(failure.hint("read the commands above, then run `deepcode trust --yes`"));
        } else if !yes && !agrees() {
            return Err(Failure::usage("nothing was trusted"));
        }
        self.workspace.trust(&offer)?;
        self.conclude_with("trusted", true, "Trusted, until any of this changes.")
    }

    fn skills(&self) -> Outcome {
        let Skills { catalog, broken, notes } = self.workspace.skills()?;
        let exit = if broken.is_empty() { Exit::Success } else { Exit::Incomplete };
        if self.json {
            let (skills, left_out) = (&catalog.skills, &catalog.left_out);
            print_json(&json!({
                "version": 1, "skills": skills, "left_out": left_out, "broken": broken, "notes": notes,
            }));
            return Ok(exit);
        }
        let rows = catalog.skills.iter().map(|skill| {
            [line(&skill.name), short_line(&skill.description, 60), line(skill.dir.display())]
        });
        let mut lines = text::table(&rows.collect::<Vec<_>>());
        if lines.is_empty() {
            lines.push(
                "There are no skills in .claude/skills or .agents/skills, here or at home.".into(),
            );
        }
        for skill in &catalog.left_out {
            lines.push(line(format!("Left out: {}: {}", skill.dir.display(), skill.reason)));
        }
        lines.extend(broken.iter().map(|cause| line(format!("Tasks will fail: {cause}"))));
        lines.extend(notes.iter().map(line));
        print(lines.join("\n"));
        Ok(exit)
    }
}

/// Nothing that would run is shortened.
fn describe(offer: &Offer) -> Vec<String> {
    let mut lines = parts(&offer.written);
    for (name, plugin) in &offer.written.plugins {
        lines.push(format!("plugin {name}, with its skills"));
        lines.extend(parts(plugin).iter().map(|part| format!("  {part}")));
    }
    lines.extend(offer.files().take(FILES_SHOWN).map(|file| format!("file {}", file.display())));
    let more = offer.files().skip(FILES_SHOWN).count();
    lines.extend((more > 0).then(|| format!("and {}", count(more, "more file"))));
    lines.iter().map(line).collect()
}

fn parts(setup: &Extensions) -> Vec<String> {
    let hooks = setup.hooks.iter().map(|hook| {
        let on =
            if hook.matcher.is_empty() { String::new() } else { format!(" on {}", hook.matcher) };
        format!("hook {}{on}: {}", hook.event, hook.line())
    });
    let servers =
        setup.servers.iter().map(|(name, it)| format!("MCP server {name}: {}", it.line()));
    let switches = setup.switches.iter();
    let switches = switches
        .map(|(id, on)| format!("switches {} the plugin {id}", if *on { "on" } else { "off" }));
    let variables =
        setup.variables.iter().map(|(name, value)| format!("variable {name}={value:?}"));
    chain!(hooks, servers, variables, switches, setup.problems.iter().cloned()).collect()
}

fn agrees() -> bool {
    write!(stderr(), "Let deepcode run these, with the variables that they name? [y/N] ").ok();
    let mut answer = String::new();
    stdin().read_line(&mut answer).is_ok() && matches!(&*answer.trim().to_lowercase(), "y" | "yes")
}
