//! Keeping one screen up to date, as a stream of server-sent events.
//!
//! A stream begins with the whole screen, and the page replaces parts and blocks by their ids. So a
//! page that connects again misses nothing and doubles nothing.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use deepcode_orchestrator::{RunId, RunView, Seq, Workspace};
use maud::Markup;
use serde::Serialize;
use tokio::sync::mpsc;

use crate::address::Address;
use crate::app::App;
use crate::error::{Error, Result};
use crate::screens;

const POLL: Duration = Duration::from_millis(40);
/// The page takes a longer silence for a lost connection.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// How often a screen is drawn again with no event: for the clock, and for what the user does in git.
pub const TICK: Duration = Duration::from_secs(5);
/// A coordinator that is killed writes nothing.
pub const LEASE_POLL: Duration = Duration::from_millis(250);

pub trait Screen {
    /// Adds to `frame` whatever may have changed since the last call.
    fn update(&mut self, app: &App, frame: &mut Frame) -> Result<()>;
}

/// One event.
#[derive(Default, PartialEq, Serialize)]
pub struct Frame {
    pub title: Option<String>,
    /// The content of each element with `data-part`, by its id. The outermost is `screen`.
    parts: BTreeMap<String, String>,
    /// Of a conversation.
    pub blocks: Vec<String>,
    /// The id of a block to take away.
    pub gone: Option<String>,
    /// Where the conversation goes on from, after a lost connection.
    pub cursor: Option<Seq>,
    /// Takes the place of the page's address.
    pub address: Option<String>,
    /// An id and a sentence for each thing that waits for a person.
    pub waiting: Option<Vec<(String, String)>>,
}

impl Frame {
    pub fn part(&mut self, id: impl Into<String>, content: Markup) {
        self.parts.insert(id.into(), content.into_string());
    }
}

pub async fn stream(
    State(app): State<Arc<App>>,
    address: std::result::Result<Query<Address>, QueryRejection>,
    headers: HeaderMap,
) -> impl IntoResponse {
    let cursor = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let address = address.map(|it| it.0).ok();
    let (sender, mut events) = mpsc::channel(2);
    thread::spawn(move || {
        app.streams.fetch_add(1, Ordering::Relaxed);
        follow(&app, address.as_ref(), cursor.map(Seq), &sender);
        app.streams.fetch_sub(1, Ordering::Relaxed);
    });
    let events = futures::stream::poll_fn(move |context| {
        events.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
    });
    Sse::new(events).keep_alive(KeepAlive::new().interval(HEARTBEAT))
}

fn follow(app: &App, address: Option<&Address>, cursor: Option<Seq>, page: &mpsc::Sender<Event>) {
    let open = |cursor| match address {
        Some(address) => screens::open(app, address, cursor),
        None => Err(Error::Input("this address is not one of deepcode's".into())),
    };
    let (mut screen, mut sent, mut title) = (None, HashMap::new(), None);
    let mut cursor = cursor;
    while !page.is_closed() {
        let (began, mut frame) = (Instant::now(), Frame::default());
        let opened = screen.take().map_or_else(|| open(cursor.take()), Ok);
        match opened.and_then(|mut it| it.update(app, &mut frame).map(|()| it)) {
            Ok(it) => screen = Some(it),
            Err(error) => {
                frame = Frame::default();
                frame.part("screen", screens::problem(&(app.explain)(error)));
            }
        }
        frame.parts.retain(|id, html| sent.insert(id.clone(), html.clone()).as_ref() != Some(html));
        frame.title = frame.title.filter(|new| title.replace(new.clone()).as_ref() != Some(new));
        let took = began.elapsed();
        if frame != Frame::default() {
            let id = frame.cursor.map(|seq| seq.0.to_string());
            let event = id.into_iter().fold(Event::default(), Event::id).json_data(&frame);
            if event.map(|event| page.blocking_send(event).is_err()).unwrap_or(true) {
                return;
            }
        }
        // Drawing a large run must not compete with its agents.
        thread::sleep(if screen.is_some() {
            POLL.max((took * 2).min(TICK / 20))
        } else {
            TICK / 5
        });
    }
}

/// A run, and whether its screen has to be drawn again.
pub struct Followed {
    pub workspace: Workspace,
    pub view: RunView,
    /// The store's revision and the count of actions, as last seen.
    seen: Option<(i64, u64)>,
    refreshed: Instant,
    drawn: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    None,
    /// A transcript may have grown.
    Output,
    State,
}

impl Followed {
    pub fn new(app: &App, run: &RunId) -> Result<Self> {
        let (workspace, now) = (app.workspace_of(run)?, Instant::now());
        Ok(Self { view: workspace.view(run)?, workspace, seen: None, refreshed: now, drawn: now })
    }

    pub fn poll(&mut self, app: &App) -> Result<News> {
        let now = (self.view.revision()?, app.actions.load(Ordering::Relaxed));
        let (before, was_live) = (self.seen.replace(now), self.view.is_live());
        let is_written = before.is_none_or(|it| it.0 != now.0);
        let mut is_stale = before.is_none_or(|it| it.1 != now.1) || self.drawn.elapsed() > TICK;
        if is_written || is_stale || (was_live && self.refreshed.elapsed() > LEASE_POLL) {
            self.view.refresh(|_, _| is_stale = true)?;
            self.refreshed = Instant::now();
        }
        if is_stale || was_live != self.view.is_live() {
            self.drawn = Instant::now();
            return Ok(News::State);
        }
        Ok(if is_written && was_live { News::Output } else { News::None })
    }
}
