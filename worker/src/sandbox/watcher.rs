//! `deepcode __watch`: it runs a program inside the sandbox, and reports its [needs](super::needs).

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use itertools::Itertools;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::RecvFlags;

use super::guard_socket::{GUARD_FOLDER, Progress, Question, ask_parent};
use super::guard_source::GuardSource;
use super::misses::{GUARD_EVENTS, WatchMode};
use super::needs::{Action, Need};
use super::trace::Traced;
use super::unwatched::{MOST_MISS_BYTES, SLOWED, WatchFailure};

/// Watching fewer calls than this takes too little time to be the cause of a timeout.
const MANY_CALLS: usize = 20_000;
/// With this exit code a guard blocks, and its stderr goes to the model.
pub const BLOCKS: i32 = 2;

/// Never returns if this process, which must have one thread, was started as the watcher.
pub fn watch_if_asked() {
    let words = Vec::from_iter(std::env::args_os().skip(1));
    let Some((asked, argv)) = words.split_first_chunk::<2>() else { return };
    let all = [WatchMode::Guard, WatchMode::IfGuard, WatchMode::Rerun];
    if let Some(watch) = all.into_iter().find(|watch| *asked == watch.arguments()) {
        std::process::exit(run(watch, argv));
    }
}

fn run(watch: WatchMode, argv: &[OsString]) -> i32 {
    let Some((program, arguments)) = argv.split_first() else { return BLOCKS };
    let mut command = Command::new(program);
    command.args(arguments);
    let ran = match watch {
        WatchMode::Rerun => rerun(command),
        WatchMode::IfGuard if !is_called_as_guard() => Ok(exec(&mut command)),
        WatchMode::IfGuard | WatchMode::Guard => {
            guard(command, argv, std::env::var_os(GUARD_FOLDER))
        }
    };
    ran.unwrap_or_else(|error| {
        match error.kind() {
            io::ErrorKind::Unsupported => tell(WatchFailure::Forbidden.reason()),
            _ => tell(&format!("cannot watch {}: {error}\n", program.display())),
        }
        BLOCKS
    })
}

fn tell(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Returns only if it fails, with a shell's exit code for that.
fn exec(command: &mut Command) -> i32 {
    let error = command.exec();
    tell(&format!("cannot run `{}`: {error}\n", command.get_program().display()));
    if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}

/// Each miss is told at once, as the run may be cut short.
fn rerun(mut command: Command) -> io::Result<i32> {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut seen = HashSet::new();
    let found = |action| {
        if let Action::Needed(need @ (Need::File(_) | Need::Socket(_))) = action
            && seen.insert(need.clone())
        {
            tell(&need.encode());
        }
    };
    Traced::start(|| exec(&mut command))?.follow(|_| {}, found)
}

/// `folder` has the parent's socket, if the parent does not wait for the guard itself.
fn guard(mut command: Command, argv: &[OsString], folder: Option<OsString>) -> io::Result<i32> {
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let ((reader, mut writer), given) = (io::pipe()?, input.clone());
    let traced = Traced::start(move || exec(command.stdin(reader)))?;
    // A guard is free not to read its input.
    std::thread::Builder::new().spawn(move || writer.write_all(&given))?;
    let mut progress = folder.as_ref().map(|it| Progress::open(it.as_ref())).transpose()?;
    let (mut needs, mut seen, mut bytes) = (Vec::new(), HashSet::new(), 0);
    // All is said at once, as the watcher is killed with a guard that times out.
    let counted = |calls| {
        if calls == MANY_CALLS {
            tell(SLOWED);
        }
    };
    let mut note = |found: Vec<Need>| {
        for need in found.into_iter().filter(|it| seen.insert(it.clone())) {
            let record = need.encode();
            bytes += record.len();
            match &mut progress {
                _ if bytes > MOST_MISS_BYTES => return,
                Some(progress) => progress.add(&record),
                None => tell(&record),
            }
            needs.push(need);
        }
    };
    let mut source = GuardSource::default();
    note(source.add_command(argv));
    let code = traced.follow(counted, |action| {
        note(match action {
            Action::Needed(need) => vec![need],
            Action::Opened(file) => source.opened(file),
            Action::Started(file) => source.started(file),
            Action::Listed { folder, program } => source.listed(folder, &program),
        });
    })?;
    let code = match &folder {
        _ if code == BLOCKS => code,
        _ if bytes > MOST_MISS_BYTES => {
            let reason = WatchFailure::TooManyMisses.reason();
            folder.map(|it| ask_parent(it.as_ref(), Question::Own, reason)).transpose()?;
            tell(reason);
            BLOCKS
        }
        Some(folder) => verdict(folder.as_ref(), needs, &input, code)?,
        None => code,
    };
    progress.into_iter().for_each(Progress::finish);
    Ok(code)
}

/// The exit code for a guard that has not blocked, once the parent has judged its `needs`.
fn verdict(folder: &Path, mut needs: Vec<Need>, input: &[u8], code: i32) -> io::Result<i32> {
    let report = |needs: &[Need]| needs.iter().map(Need::encode).join("");
    let home = std::env::home_dir().unwrap_or_default();
    let operands = Need::take_operands(&mut needs, input, &[&home]);
    for (question, needs) in [(Question::Own, &needs), (Question::Operands, &operands)] {
        if let Some(reason) = ask_parent(folder, question, &report(needs))? {
            tell(&reason);
            return Ok(BLOCKS);
        }
    }
    // For a guard that has failed, the parent also names the more routine ones.
    if code != 0 {
        tell(&report(&needs));
    }
    Ok(code)
}

/// Looks at the start of stdin, a socket, and leaves it unread.
fn is_called_as_guard() -> bool {
    let (stdin, mut start) = (io::stdin(), [0; 16 << 10]);
    let patience = Timespec { tv_sec: 30, tv_nsec: 0 };
    let _ = rustix::event::poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&patience));
    let peeked = rustix::net::recv(&stdin, &mut start, RecvFlags::PEEK | RecvFlags::DONTWAIT);
    let start = String::from_utf8_lossy(&start[..peeked.map_or(0, |(count, _)| count)]);
    GUARD_EVENTS.iter().any(|event| start.contains(&format!(r#""hook_event_name":"{event}""#)))
}
