//! `deepcode watch`: a dashboard on any run. It only reads the log, and puts requests as any
//! other command does, so leaving it stops nothing.
//!
//! The screen's thread never waits for a parent or for a diff: `requests` and `differ` do.

mod board;
mod differ;
mod draw;
mod keys;
mod pane;
mod requests;
mod screen;
mod status;
mod transcript;

use std::io::{IsTerminal, stdin, stdout};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use crossterm::event::{self, Event};
use deepcode_orchestrator::{Change, Stop, Workspace};

use self::board::Board;
use self::keys::Effect;
use self::pane::Row;
use self::requests::Requests;
use self::screen::Screen;
use crate::failure::{Exit, Failure};
use crate::output::tell;
use crate::signals;

/// How often the log is read while the run has a parent, and while it has none.
const POLL: [Duration; 2] = [Duration::from_millis(150), Duration::from_millis(500)];

/// How long good news hides the keys. An error stays until a key is pressed.
const NOTICE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  deepcode watch
  deepcode watch api

Press ? for the keys. Leaving with q or Ctrl-C stops nothing.")]
pub struct Args {
    /// A run, or a task to start on [default: the newest run that is at work, or else the newest]
    #[arg(value_name = "RUN|TASK")]
    run: Option<String>,
}

/// What the other threads have to say.
enum News {
    Input(Event),
    Diff(Change, Vec<Row>),
    Answered(Result<String, String>),
    Unsent(String),
}

pub fn run(workspace: &Workspace, args: Args, json: bool) -> Result<Exit, Failure> {
    let (mut run, task) = workspace.find(args.run.as_deref())?;
    if args.run.is_none() {
        run = workspace.live_runs()?.into_iter().next().unwrap_or(run);
    }
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    if json || is_dumb || !stdin().is_terminal() || !stdout().is_terminal() {
        let cause = if json { "has no JSON form" } else { "needs a terminal that it can draw on" };
        return Err(Failure::usage(format!("`watch` {cause}"))
            .hint("use `deepcode status`, `deepcode logs -f TASK` or `deepcode events --follow`"));
    }
    let stop = signals::catch()?;
    let (sender, news) = mpsc::channel();
    let mut board =
        Board::new(workspace.view(&run)?, task.as_ref(), differ::start(sender.clone()))?;
    let mut requests = Requests::start(workspace.clone(), sender.clone());

    let mut screen = Screen::enter().map_err(unusable)?;
    thread::spawn(move || {
        while event::read().is_ok_and(|event| sender.send(News::Input(event)).is_ok()) {}
    });
    let shown = show(workspace, &mut screen, &mut board, &mut requests, &news, &stop);
    drop(screen);

    if requests.pending > 0 {
        tell("Waiting until the run has taken your request…");
    }
    while requests.pending > 0 && !stop.is_requested() {
        if let Ok(News::Answered(answer)) = news.recv_timeout(POLL[0]) {
            requests.pending -= 1;
            tell(answer.unwrap_or_else(|error| format!("error: {error}")));
        }
    }
    shown?;
    if board.refresh().is_ok() && board.view.is_live() {
        let run = &board.state().id;
        tell(format!("Run {run} goes on. Come back with `deepcode watch {run}`."));
    }
    Ok(if stop.is_requested() { Exit::Interrupted } else { Exit::Success })
}

fn show(
    workspace: &Workspace,
    screen: &mut Screen,
    board: &mut Board,
    requests: &mut Requests,
    news: &Receiver<News>,
    stop: &Stop,
) -> Result<(), Failure> {
    let (mut is_stale, mut drawn) = (true, Instant::now());
    let (mut answered, mut looked_around) = (Instant::now(), None::<Instant>);
    // Under `nohup`, a terminal that has closed sends no signal.
    while !stop.is_requested() && stdin().is_terminal() {
        is_stale |= board.refresh()?;
        if looked_around.is_none_or(|at| at.elapsed() >= Duration::from_secs(1)) {
            is_stale |= board.refresh_others(workspace)?;
            looked_around = Some(Instant::now());
        }
        if requests.pending == 0 && answered.elapsed() > NOTICE {
            is_stale |= board.notice.take_if(|notice| notice.is_ok()).is_some();
        }
        let is_live = board.view.is_live();
        if is_stale || (is_live && drawn.elapsed() >= Duration::from_secs(1)) {
            screen.draw(|frame| draw::all(frame, board)).map_err(unusable)?;
            board.follow_diff();
            (is_stale, drawn) = (false, Instant::now());
        }
        let first = news.recv_timeout(POLL[usize::from(!is_live)]).ok();
        for item in first.into_iter().chain(news.try_iter()) {
            is_stale = true;
            match item {
                News::Diff(change, rows) => board.show_diff(&change, rows),
                News::Unsent(text) => board.unsent = text,
                News::Answered(answer) => {
                    requests.pending -= 1;
                    (board.notice, answered) = (Some(answer), Instant::now());
                }
                News::Input(event) => match keys::handle(board, event) {
                    Effect::None => {}
                    Effect::Put(request) => {
                        board.notice = Some(Ok("Asking the run…".into()));
                        requests.put(&board.state().id, request);
                    }
                    Effect::NextRun => board.show_next_run()?,
                    Effect::Repaint => screen.repaint().map_err(unusable)?,
                    Effect::Suspend => screen.suspend().map_err(unusable)?,
                    Effect::Leave => return Ok(()),
                },
            }
        }
    }
    Ok(())
}

fn unusable(error: std::io::Error) -> Failure {
    Failure::usage(format!("cannot draw on this terminal: {error}")).hint("use `deepcode status`")
}
