//! The contexts of a turn and of a call, which tools and observers are given.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use deepcode_text::clip;
use deepcode_worker::{Activity, ExecEnv, Stop, TurnEvent};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::pipeline;
use crate::model::Secrets;
use crate::thread::Log;
use crate::tools::registry::Registry;
use crate::{
    Advice, Approver, Call, ContextPolicy, Effect, Event, Files, GoalStatus, Image, Jobs, Observer,
    Output, Permissions, Point, Seen, Snapshots, Subject, ToolResult, ToolSpec, observer,
};

/// The most that one entry of the task's log holds.
const ENTRY: usize = 64 << 10;

/// One turn's surroundings, which do not change while it lasts.
pub struct TurnContext {
    pub(super) env: ExecEnv,
    pub(super) stop: Stop,
    pub(super) files: Files,
    pub(super) log: Log,
    pub(super) registry: Registry,
    pub(super) permissions: Permissions,
    pub(super) policy: ContextPolicy,
    pub(super) observers: Vec<Arc<dyn Observer>>,
    pub(super) approver: tokio::sync::Mutex<Option<Arc<dyn Approver>>>,
    pub(super) snapshots: Option<Arc<dyn Snapshots>>,
    pub(super) jobs: Jobs,
    pub(super) secrets: Secrets,
    pub(super) events: UnboundedSender<TurnEvent>,
    /// In tokens. It shrinks if the server turns out to have a smaller one.
    pub(super) window: AtomicU64,
    /// Shared by calls that read, and held alone by one that writes.
    pub(super) gate: tokio::sync::RwLock<()>,
    pub(super) inner_calls: AtomicU32,
    pub(super) shell_start: OnceLock<PathBuf>,
    pub(super) notes: Mutex<Notes>,
}

/// What calls and observers leave for the loop.
#[derive(Default)]
pub(super) struct Notes {
    /// For the model, at its next step.
    pub context: Vec<String>,
    pub halt: Option<String>,
    pub decision: Option<(GoalStatus, String)>,
    pub result: Option<Value>,
    /// By the id of the call that gave them.
    pub images: HashMap<String, Vec<Image>>,
}

impl TurnContext {
    /// The sandbox, with no model's key in its environment.
    pub fn exec_env(&self) -> &ExecEnv {
        &self.env
    }

    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    pub(crate) fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    pub fn permissions(&self) -> &Permissions {
        &self.permissions
    }

    /// The folder of the thread's log.
    pub fn state_dir(&self) -> &Path {
        &self.log.dir
    }

    /// Every tool of this turn, also those that only other tools can call.
    pub fn tools(&self) -> impl Iterator<Item = &ToolSpec> {
        self.registry.entries().iter().map(|entry| &entry.spec)
    }

    /// The most bytes that a result can have and not be spilled.
    pub fn result_room(&self) -> usize {
        self.policy.largest_result.min((self.window() as usize / 2).max(2560))
    }

    /// Writes to the task's log. The model does not see it.
    pub fn notice(&self, text: &str) {
        self.report(Activity::Notice { text: self.entry(text) });
    }

    /// Awaits `work` unless the turn is stopped first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.stop.requested() => None,
            done = work => Some(done),
        }
    }

    /// What a call is about, if there is such a tool.
    pub(crate) fn subject(&self, call: &Call) -> Option<Subject> {
        Some(self.registry.find(&call.tool, true).ok()?.tool.subject(&call.arguments))
    }

    /// A script that each of the agent's shells reads first.
    pub(crate) fn shell_start(&self) -> Option<&Path> {
        self.shell_start.get().map(PathBuf::as_path)
    }

    pub(crate) fn start_shells_with(&self, script: PathBuf) {
        self.shell_start.get_or_init(|| script);
    }

    /// Whether a rule keeps a file from being read.
    pub(crate) fn hides(&self, real: &Path) -> bool {
        self.permissions.hides(self.files.argument(real))
    }

    pub(super) fn window(&self) -> u64 {
        self.window.load(Ordering::Relaxed)
    }

    pub(super) fn narrow_window(&self, tokens: u64) {
        self.window.fetch_min(tokens, Ordering::Relaxed);
    }

    pub(super) fn entry(&self, text: &str) -> String {
        clip(&self.secrets.redact(text.into()), ENTRY)
    }

    pub(super) fn report(&self, activity: Activity) {
        self.emit(TurnEvent::Activity(activity));
    }

    pub(super) fn emit(&self, event: TurnEvent) {
        // The receiver outlives the turn.
        self.events.send(event).ok();
    }

    pub(super) fn see(&self, seen: Seen<'_>) {
        self.observers.iter().for_each(|observer| observer.see(seen));
    }

    /// Asks the observers, and keeps their `context` and `halt` for the loop.
    pub(super) async fn consult(&self, point: Point<'_>) -> Advice {
        if self.observers.is_empty() {
            return Advice::default();
        }
        let asked =
            self.observers.iter().map(|it| async move { it.advise(point, self).await }).collect();
        let mut advice = self.alive_during(observer::merge_advice(asked)).await;
        let mut notes = self.notes.lock();
        notes.context.append(&mut advice.context);
        notes.halt = notes.halt.take().or(advice.halt.clone());
        advice
    }

    /// Awaits work that has a time limit of its own, so that the caller does not take it for silence.
    pub(super) async fn alive_during<T>(&self, work: impl Future<Output = T>) -> T {
        with_heartbeat(work, || self.emit(TurnEvent::Alive)).await
    }
}

/// Awaits `work`, and calls `beat` twice a second until it is done.
pub(crate) async fn with_heartbeat<T>(work: impl Future<Output = T>, mut beat: impl FnMut()) -> T {
    let mut work = pin!(work);
    loop {
        match tokio::time::timeout(Duration::from_millis(500), &mut work).await {
            Ok(done) => return done,
            Err(_) => beat(),
        }
    }
}

/// One call that the pipeline has let through.
#[derive(Clone)]
pub struct CallContext {
    pub(super) turn: Arc<TurnContext>,
    pub(super) id: String,
    /// The id of the call that made this one.
    pub(super) outer: Option<String>,
    pub(super) effect: Effect,
    pub(super) path: PathBuf,
}

impl CallContext {
    pub fn turn(&self) -> &TurnContext {
        &self.turn
    }

    /// What the call was judged to do.
    pub fn effect(&self) -> Effect {
        self.effect
    }

    /// The real path that was judged, for a [`Subject::Path`](crate::Subject::Path).
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds an image to the call's result. One of an inner call goes with that of the outer.
    pub fn show(&self, image: Image) {
        let id = self.outer.as_ref().unwrap_or(&self.id);
        self.turn.notes.lock().images.entry(id.clone()).or_default().push(image);
    }

    /// Does work that blocks, off the runtime's threads.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let this = self.clone();
        deepcode_worker::spawn_blocking(move || work(&this))
            .await
            .map_err(|error| error.to_string())?
    }

    /// Calls another tool, through the whole pipeline and the log. The result is not spilled.
    ///
    /// Only an [`Effect::Control`] tool may: any other holds a lock that the inner call could need.
    pub async fn call(&self, tool: &str, arguments: Value) -> Output {
        if self.effect != Effect::Control {
            return Err("This tool cannot call others.".into());
        }
        let turn = &self.turn;
        let id = format!("{}.{}", self.id, turn.inner_calls.fetch_add(1, Ordering::Relaxed) + 1);
        let call = Call { id: id.clone(), tool: tool.into(), arguments };
        turn.log.append(&Event::InnerCalled { outer: self.id.clone(), call: call.clone() });
        let output = pipeline::run(turn, &call, Some(&self.id)).await;
        let (Ok(text) | Err(text)) = &output;
        let result =
            ToolResult { id, text: clip(text, ENTRY), failed: output.is_err(), images: Vec::new() };
        turn.log.append(&Event::InnerResulted { result });
        output
    }
}
