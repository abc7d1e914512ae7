//! `deepcode open`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::{env, mem, thread};

use deepcode_orchestrator::report::Outcome::Incomplete;
use deepcode_orchestrator::{Activity, Handled, Leaving, Left, OpenTask, RunView, Stop};
use deepcode_report::text::{line, quoted};

use super::{Invocation, Outcome};
use crate::failure::{Exit, Failure};
use crate::follow::{POLL, follow};
use crate::output::tell;
use crate::signals;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  deepcode open api                     # a shell
  deepcode open api -- vim src/api.rs
  deepcode open api --agent
  deepcode open api --as-is             # hand in what it has

What you run there is not in the sandbox. If it changes the work and exits with 0, the work is
checked and landed. With another exit code it is only saved.")]
pub struct Args {
    /// A name (the newest task of that name), or RUN/name
    task: String,
    /// Continue its conversation in Claude Code or Codex
    #[arg(long, conflicts_with = "command")]
    agent: bool,
    /// Hand its work in even if you change nothing; without a command, at once
    #[arg(long, conflicts_with = "agent")]
    as_is: bool,
    /// What to run there [default: your shell]
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Invocation {
    pub(super) fn open_task(&self, args: Args) -> Outcome {
        let (run, name) = self.workspace.find_task(&args.task)?;
        let word = quoted(&args.task);
        if args.command.is_empty() && !args.as_is && !io::stdin().is_terminal() {
            let hint = format!("give a command, as in `deepcode open {word} -- COMMAND`");
            return Err(Failure::usage("there is no terminal to work in").hint(hint));
        }
        let (stop, mut ended) = (signals::catch()?, None);
        let show = |activity| match activity {
            Activity::ToolCall { tool, summary } => tell(line(format!("{tool}: {summary}"))),
            Activity::Notice { text } => tell(line(text)),
            _ => {}
        };
        let done = if args.as_is { Leaving::AsIs } else { Leaving::Done };
        let work = |open: &OpenTask| {
            if args.as_is && args.command.is_empty() {
                return done;
            }
            tell(format!(
                "{} is open in {}. Any of its work that has not landed is there, uncommitted.",
                line(&name),
                line(open.dir.display())
            ));
            if !open.conflicts.is_empty() {
                tell(format!("There are conflict markers in {}.", line(open.conflicts.join(", "))));
            }
            let shell = || {
                vec![env::var_os("SHELL").filter(|it| !it.is_empty()).unwrap_or("/bin/sh".into())]
            };
            let argv =
                open.agent.clone().or(Some(args.command.clone()).filter(|it| !it.is_empty()));
            if argv.is_none() {
                tell(
                    "Leave with `exit 0` to have your changes checked and landed, or `exit 1` to only save them.",
                );
            }
            let argv = argv.unwrap_or_else(shell);
            let status = run_in(open, &argv, self.json, &stop);
            let is_done = status.as_ref().is_ok_and(ExitStatus::success) && !stop.is_requested();
            ended = Some(
                status.map_err(|error| format!("cannot run `{}`: {error}", argv[0].display())),
            );
            if is_done { done } else { Leaving::Unfinished }
        };
        let left = self.workspace.open_task((&run, &name), args.agent, (&show, &stop), work)?;
        let is_success = ended.transpose().map_err(Failure::usage)?.is_none_or(|it| it.success());
        let (handled, exit) = match left {
            Left::HandedIn(handled) => (handled, None),
            Left::Saved(handled) => {
                tell(format!(
                    "The work is saved, and not handed in. `deepcode open {word}` goes on with it, and \
                     `deepcode open {word} --as-is` hands it in."
                ));
                (handled, Some(Exit::Incomplete))
            }
            Left::KeptApart(saved, commit) => {
                let cause = format!(
                    "`{name}` moved on while it was open, so what you wrote is only saved, as {saved}"
                );
                let hint = format!(
                    "bring it over with `deepcode open {word} -- git cherry-pick -n {commit}`"
                );
                return Err(Failure { exit: Exit::Incomplete, ..Failure::usage(cause).hint(hint) });
            }
            Left::AsItWas => {
                let report = self.workspace.view(&run)?.report()?;
                let is_unfinished = report.tasks.iter().any(|task| {
                    task.name == name && task.file_count > 0 && task.outcome() == Incomplete
                });
                tell(match is_unfinished && !args.as_is {
                    true => format!(
                        "You changed nothing. `deepcode open {word} --as-is` hands in the work that it has."
                    ),
                    false => "There is nothing new to hand in.".into(),
                });
                (
                    Handled::Elsewhere,
                    Some(if is_success { Exit::Success } else { Exit::Incomplete }),
                )
            }
        };
        let is_at_rest = |view: &RunView| {
            view.state().find(&name).is_none_or(|task| view.state().status(task, true).is_at_rest())
        };
        let followed = follow(&self.workspace, &run, handled, is_at_rest)?;
        let mut report =
            if followed.interrupted { followed.report } else { self.delivered(followed.report)? };
        self.show(&report)?;
        report.tasks.retain(|task| task.name == name);
        Ok(exit.unwrap_or(Exit::of(&report, followed.interrupted)))
    }
}

/// Runs `argv` as a shell would: Ctrl-C and Ctrl-\ are for it alone.
fn run_in(
    open: &OpenTask,
    argv: &[OsString],
    is_json: bool,
    stop: &Stop,
) -> io::Result<ExitStatus> {
    const KEYS: [libc::c_int; 2] = [libc::SIGINT, libc::SIGQUIT];
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).current_dir(&open.dir).env("PWD", &open.dir);
    // They would aim git at the checkout.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"] {
        command.env_remove(name);
    }
    if is_json {
        command.stdout(Stdio::from(io::stderr()));
    }
    let lease = open.lease.as_raw_fd();
    // SAFETY: these are plain system calls, which are safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            for key in KEYS {
                libc::signal(key, libc::SIG_DFL);
            }
            libc::fcntl(lease, libc::F_SETFD, 0);
            Ok(())
        })
    };
    // SAFETY: zeroes are a valid `sigaction`, and the handlers that are put back are those that were there.
    let handlers = KEYS.map(|key| unsafe {
        let (mut ignore, mut old): (libc::sigaction, libc::sigaction) = mem::zeroed();
        ignore.sa_sigaction = libc::SIG_IGN;
        libc::sigaction(key, &ignore, &mut old);
        (key, old)
    });
    let status = command.spawn().and_then(|mut child| {
        while child.try_wait()?.is_none() && !stop.is_requested() {
            thread::sleep(POLL);
        }
        if child.try_wait()?.is_none() {
            // SAFETY: the child has not been reaped, so the id is still its own.
            unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGHUP) };
        }
        child.wait()
    });
    for (key, old) in handlers {
        // SAFETY: as above.
        unsafe { libc::sigaction(key, &old, std::ptr::null_mut()) };
    }
    status
}
