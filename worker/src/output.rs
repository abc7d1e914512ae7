//! Running a program to its end while reading its output in flat memory.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::ChildStdout;
use tokio_util::sync::CancellationToken;

use crate::sandbox::{BLOCKS, Need, Outcome, SLOWED, UnmetNeed, WatchFailure, WatchMode};
use crate::{Denial, Ended, ExecEnv, Exit, Process, ProcessError, Program, Stop};

const CHUNK: usize = 64 * 1024;
const STDERR_TAIL: usize = 16 * 1024;
const MISSES_TAIL: usize = 4 << 20;

/// What [`ExecEnv::capture`] collected.
#[derive(Clone, Debug)]
pub struct Captured {
    pub ended: Ended,
    pub stdout: Vec<u8>,
    /// The last 16 KB.
    pub stderr: String,
    /// A hidden file that a watched guard looked for because the call that it judged names it.
    pub hidden_operand: Option<Denial>,
    /// Why the task must fail unless the guard has blocked: it lacks what no `allow` gives.
    pub unmet_need: Option<UnmetNeed>,
    /// Why a guard must not count as having passed, whatever it said.
    pub watch_failure: Option<WatchFailure>,
}

impl Captured {
    fn not_run(watch_failure: Option<WatchFailure>) -> Self {
        let (stdout, stderr) = (Vec::new(), String::new());
        Self {
            ended: Ended::Stopped,
            stdout,
            stderr,
            hidden_operand: None,
            unmet_need: None,
            watch_failure,
        }
    }
}

impl ExecEnv {
    /// Runs `program` with no input. Both of its streams reach `output` in the order written,
    /// as lossy UTF-8 in chunks of at most 64 KB.
    pub async fn run(
        &self,
        program: Program,
        stop: &Stop,
        output: &mut (dyn FnMut(&str) + Send),
    ) -> Result<Ended, ProcessError> {
        if stop.is_requested() {
            return Ok(Ended::Stopped);
        }
        let (reader, writer) = io::pipe()?;
        let reader = ChildStdout::from_std(OwnedFd::from(reader).into())?;
        let nothing = File::open("/dev/null")?.into();
        let command = program.argv.last().map(|last| last.to_string_lossy().into_owned());
        let known = self.denials.all().len();
        let process =
            self.start(program, nothing, writer.try_clone()?.into(), writer.into()).await?;

        let (mut pending, mut scanner) = (Vec::new(), process.scanner());
        let output = &mut |text: &str| {
            scanner.push(text);
            output(text);
        };
        let over = CancellationToken::new();
        let reading = pump(Some(reader), &over, |bytes| {
            pending.extend_from_slice(bytes);
            let whole = without_partial_character(&pending);
            emit(&pending[..whole], output);
            pending.drain(..whole);
        });
        let (ended, read) = tokio::join!(finish(process, stop, &over), reading);
        emit(&pending, output);
        read?;
        if matches!(ended, Ok(Ended::Exited(exit)) if !exit.success())
            && self.denials.all().len() == known
        {
            scanner.note_operands(&command.unwrap_or_default());
        }
        ended
    }

    /// Runs `program` on `input`. More than `limit` bytes on stdout end it, and are an error.
    pub async fn capture(
        &self,
        program: Program,
        input: &[u8],
        limit: usize,
        stop: &Stop,
    ) -> Result<Captured, ProcessError> {
        self.capture_step(program, Outcome::StepFailed, input, limit, stop).await
    }

    /// `failure` is what it means if a second run fails.
    pub(crate) async fn capture_step(
        &self,
        program: Program,
        failure: Outcome,
        input: &[u8],
        limit: usize,
        stop: &Stop,
    ) -> Result<Captured, ProcessError> {
        let watch = program.watch;
        let kept = if watch.is_some() { MISSES_TAIL } else { STDERR_TAIL };
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        if stop.is_requested() {
            return Ok(Captured::not_run(None));
        }
        let is_watched_guard = watch == Some(WatchMode::Guard) && self.guard_watcher().is_some();
        let mut process = match self.spawn(program).await {
            // The watcher starts the guard, so this is never the guard's own failure.
            Err(error) if is_watched_guard => {
                tracing::warn!(%error, "cannot start the watcher");
                return Ok(Captured::not_run(Some(WatchFailure::NotStarted)));
            }
            started => started?,
        };
        let (stop, over) = (stop.child(), CancellationToken::new());
        let (mut too_large, mut scanner) = (false, process.scanner());

        let stdin = process.stdin.take();
        let feeding = over.run_until_cancelled(async move {
            if let Some(mut stdin) = stdin {
                // A program is free not to read its input.
                let _ = stdin.write_all(input).await;
            }
        });
        let out = pump(process.stdout.take(), &over, |bytes| {
            too_large |= stdout.len() + bytes.len() > limit;
            if too_large { stop.kill() } else { stdout.extend_from_slice(bytes) }
        });
        let err = pump(process.stderr.take(), &over, |bytes| {
            stderr.extend_from_slice(bytes);
            if stderr.len() > 2 * kept {
                stderr.drain(..stderr.len() - kept);
            }
        });
        let (ended, _, out, err) = tokio::join!(finish(process, &stop, &over), feeding, out, err);
        let ended = ended?;
        out.and(err)?;
        if too_large {
            return Err(ProcessError::OutputTooLarge { limit });
        }
        let (mut stderr, mut needs) = Need::take_from(&String::from_utf8_lossy(&stderr));
        if is_watched_guard && ended == Ended::Exited(Exit::Code(BLOCKS)) {
            needs.clear();
        }

        let timed_out = ended == Ended::Stopped && stderr.contains(SLOWED);
        let mut watch_failure = None;
        if is_watched_guard {
            watch_failure =
                WatchFailure::find(&stderr).or(timed_out.then_some(WatchFailure::TimedOut));
            stderr = stderr.replace(SLOWED, "");
        }
        stderr.drain(..stderr.ceil_char_boundary(stderr.len().saturating_sub(STDERR_TAIL)));
        scanner.scan(&stderr);
        let (mut hidden_operand, mut unmet_need) = (None, None);
        if let Some(watch) = watch {
            let failed = !matches!(ended, Ended::Exited(exit) if exit.success());
            let input = input.to_vec();
            // There can be thousands, and each is looked up on disk.
            let noting = crate::spawn_blocking(move || {
                if watch != WatchMode::Rerun {
                    return scanner.note_guard(needs, &input, failed);
                }
                scanner.note_misses(&Need::misses(&needs), failure);
                (None, None)
            });
            (hidden_operand, unmet_need) = noting.await.map_err(io::Error::other)?;
        }
        Ok(Captured { ended, stdout, stderr, hidden_operand, unmet_need, watch_failure })
    }
}

async fn finish(
    mut process: Process,
    stop: &Stop,
    over: &CancellationToken,
) -> Result<Ended, ProcessError> {
    let ended = process.wait(stop).await;
    over.cancel();
    ended
}

/// Reads `pipe` to its end, or, once the tree is `over`, what is still in it.
///
/// The end may never come: a program can hand the pipe to a daemon, as `ssh` does to its master.
async fn pump(
    pipe: Option<impl AsyncRead + AsFd + Unpin>,
    over: &CancellationToken,
    mut sink: impl FnMut(&[u8]),
) -> io::Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    let mut buffer = vec![0; CHUNK];
    loop {
        tokio::select! {
            biased;
            () = over.cancelled() => break,
            read = pipe.read(&mut buffer) => match read? {
                0 => return Ok(()),
                count => sink(&buffer[..count]),
            },
        }
    }
    buffer.resize(rustix::io::ioctl_fionread(&pipe)? as usize, 0);
    if !buffer.is_empty() {
        let count = rustix::io::read(&pipe, &mut buffer)?;
        sink(&buffer[..count]);
    }
    Ok(())
}

/// The length of `bytes` without a last character that the next read may complete.
fn without_partial_character(bytes: &[u8]) -> usize {
    let partial = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|e| e.valid_up_to() == 0 && e.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(partial).unwrap_or(bytes.len())
}

fn emit(bytes: &[u8], output: &mut (dyn FnMut(&str) + Send)) {
    let text = String::from_utf8_lossy(bytes);
    let mut rest = &*text;
    while !rest.is_empty() {
        let (chunk, after) = rest.split_at(rest.floor_char_boundary(CHUNK));
        output(chunk);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_changes_the_text() {
        let bytes = ["aé€😀".as_bytes(), b"\xff\xe2\x82z\xf0\x9f"].concat();
        for cut in 0..=bytes.len() {
            let (first, second) = bytes.split_at(without_partial_character(&bytes[..cut]));
            let joined = String::from_utf8_lossy(first) + String::from_utf8_lossy(second);
            assert_eq!(joined, String::from_utf8_lossy(&bytes), "cut at {cut}");
        }
    }
}
