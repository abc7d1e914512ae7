//! Commands that go on in the background, and the `bash_output` tool that reads them.

use std::sync::Arc;
use std::time::Duration;

use deepcode_worker::{BoxFuture, Ended, ExecEnv, Program, Stop};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Effect, Output, Tool, number};
use crate::{CallContext, ToolSpec};

const MOST_RUNNING: usize = 8;
/// Of what has not been read, the newest so many bytes are kept.
const KEPT: usize = 256 << 10;
/// A command that cannot start says so within this time.
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// Output comes in bursts, and one is read whole.
const BURST: Duration = Duration::from_millis(150);

/// An agent's background commands. Clones have the same ones.
#[derive(Clone, Default)]
pub struct Jobs(Arc<Mutex<Vec<Job>>>);

#[derive(Clone)]
struct Job {
    stop: Stop,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Progress {
    unread: String,
    has_lost_some: bool,
    ending: Option<String>,
}

impl Jobs {
    /// Returns once they are all dead.
    pub async fn end(&self) {
        let all = self.0.lock().clone();
        all.iter().for_each(|job| job.stop.terminate());
        for job in all {
            job.until(|it| it.ending.is_some()).await;
        }
    }

    pub(super) async fn start(
        &self,
        mut program: Program,
        env: ExecEnv,
        cx: &CallContext,
    ) -> Output {
        let job = Job { stop: Stop::new(), progress: watch::Sender::default() };
        let number = {
            let mut all = self.0.lock();
            if all.iter().filter(|job| job.progress.borrow().ending.is_none()).count()
                >= MOST_RUNNING
            {
                return Err(format!(
                    "Not run: {MOST_RUNNING} jobs are running. Stop one with bash_output."
                ));
            }
            all.push(job.clone());
            all.len()
        };
        program.shares_ports = true;
        let Job { stop, progress } = job.clone();
        tokio::spawn(async move {
            let ending = match env
                .run(program, &stop, &mut |text| progress.send_modify(|it| it.push(text)))
                .await
            {
                Ok(Ended::Exited(exit)) => exit.to_string(),
                Ok(Ended::Stopped) => "stopped".into(),
                Err(error) => error.to_string(),
            };
            // Whoever waits for the ending takes the slot's lease to be free.
            drop(env);
            progress.send_modify(|it| it.ending = Some(ending));
        });
        Ok(job.read(number, FIRST_WAIT, cx).await)
    }
}

impl Progress {
    fn push(&mut self, text: &str) {
        self.unread += text;
        if self.unread.len() > 2 * KEPT {
            (self.unread, self.has_lost_some) =
                (deepcode_text::tail(&self.unread, KEPT).into(), true);
        }
    }
}

impl Job {
    async fn until(&self, holds: impl FnMut(&Progress) -> bool) {
        self.progress.subscribe().wait_for(holds).await.ok();
    }

    /// What it has printed since it was last read, after waiting for some.
    async fn read(&self, number: usize, patience: Duration, cx: &CallContext) -> String {
        let news = async {
            self.until(|it| !it.unread.is_empty() || it.ending.is_some()).await;
            tokio::time::timeout(BURST, self.until(|it| it.ending.is_some())).await.ok();
        };
        cx.turn().unless_stopped(tokio::time::timeout(patience, news)).await;
        let mut text = String::new();
        self.progress.send_modify(|it| {
            let lost = if std::mem::take(&mut it.has_lost_some) {
                "[Earlier output was not kept.]\n"
            } else {
                ""
            };
            let state =
                it.ending.as_ref().map_or("is running".into(), |it| format!("has ended: {it}"));
            text = format!(
                "{lost}{}\n[job {number} {state}]",
                std::mem::take(&mut it.unread).trim_end()
            );
        });
        text.trim_start_matches('\n').into()
    }
}

pub(super) struct BashOutput;

impl Tool for BashOutput {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(
            "bash_output",
            "Gives what a background job has printed since it was last read, or stops it.",
            json!({
                "job": { "type": "integer", "minimum": 1 },
                "wait_seconds": { "type": "integer", "minimum": 0, "maximum": 600, "description": "For new output." },
                "stop": { "type": "boolean" },
            }),
            &["job"],
        )
    }

    fn effect(&self) -> Effect {
        Effect::Control
    }

    fn call<'a>(&'a self, arguments: &'a Value, cx: &'a CallContext) -> BoxFuture<'a, Output> {
        Box::pin(async move {
            let (id, seconds) =
                (number(arguments, "job").unwrap_or(0), number(arguments, "wait_seconds"));
            let job = cx.turn().jobs().0.lock().get(id.wrapping_sub(1)).cloned();
            let job = job.ok_or("There is no such job. It may have ended with an earlier turn.")?;
            if arguments["stop"] == true {
                job.stop.terminate();
                job.until(|it| it.ending.is_some()).await;
            }
            Ok(job.read(id, Duration::from_secs(seconds.unwrap_or(0) as u64), cx).await)
        })
    }
}
