//! Short runs of a CLI that involve no model, such as asking for its version.

use std::pin::pin;
use std::time::Duration;

use deepcode_text::clip;

use super::limits::REASON;
use crate::{Ended, ExecEnv, Program, SandboxMode, Stop};

const TIMEOUT: Duration = Duration::from_secs(45);
const LONGEST_REPLY: usize = 1024 * 1024;

pub(super) struct Reply {
    pub(super) success: bool,
    pub(super) stdout: String,
    /// Trimmed, and short enough to quote.
    pub(super) stderr: String,
}

/// For a CLI that only reads or renews the user's login, away from any folder of a task's.
///
/// On macOS it needs the keychain, which a sandboxed process cannot update.
pub(super) fn with_keychain(env: ExecEnv) -> ExecEnv {
    if cfg!(target_os = "macos") {
        ExecEnv { mode: SandboxMode::DangerFullAccess, tmp: std::env::temp_dir(), ..env }
    } else {
        env
    }
}

/// Runs `program` to its end. The error says why there is no reply.
pub(super) async fn ask(env: &ExecEnv, program: Program, caller: &Stop) -> Result<Reply, String> {
    let stop = Stop::new();
    let captured =
        with_timeout(caller, &stop, env.capture(program, &[], LONGEST_REPLY, &stop)).await;
    let captured = captured.map_err(|error| error.to_string())?;
    let Ended::Exited(exit) = captured.ended else {
        return Err(format!("it gave no answer in {} seconds", TIMEOUT.as_secs()));
    };
    Ok(Reply {
        success: exit.success(),
        stdout: String::from_utf8_lossy(&captured.stdout).into_owned(),
        stderr: clip(captured.stderr.trim(), REASON),
    })
}

/// Awaits `work`, which heeds `stop`, and stops it if it takes too long or `caller` is killed.
///
/// A milder stop lets it finish: a renewal that is cut short can lose the user's login.
pub(super) async fn with_timeout<T>(
    caller: &Stop,
    stop: &Stop,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(stop.after(TIMEOUT, work));
    tokio::select! {
        (outcome, _) = &mut work => return outcome,
        () = caller.killed() => stop.kill(),
    }
    work.await.0
}

/// The version number in what `program` prints.
pub(super) async fn version(env: &ExecEnv, program: Program) -> Option<String> {
    let reply = ask(env, program, &Stop::new()).await.ok().filter(|reply| reply.success)?;
    let mut words = reply.stdout.split_whitespace();
    words.find(|word| word.starts_with(|first: char| first.is_ascii_digit())).map(str::to_owned)
}
