//! What each key does.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use deepcode_orchestrator::Request;
use deepcode_orchestrator::report::Status;
use deepcode_report::text::line;
use deepcode_run::mail::{self, Sender};
use deepcode_run::{Amendment, Task};

use super::board::{Board, Mode, Tab};

pub const HELP: [(&str, &str); 16] = [
    ("↑ ↓  k j", "select a task"),
    ("< >", "the first task, the last"),
    ("f", "list all tasks, the active, or the troubled"),
    ("Tab  ← →", "transcript or diff"),
    ("c", "the output of the run's checks, and back"),
    ("PgUp PgDn", "scroll a page; also b and Space"),
    ("K J", "scroll a line"),
    ("Home End", "the start; the end, and follow; also g and G"),
    ("s", "send the agent a message"),
    ("i", "interrupt its turn"),
    ("x", "stop the task, keeping its work"),
    ("r", "retry the task"),
    ("X", "stop the whole run"),
    ("R", "resume a stopped run"),
    ("n", "go to the next run that is at work"),
    ("q  Ctrl-C", "leave; the run goes on"),
];

pub enum Effect {
    None,
    Put(Request),
    NextRun,
    Repaint,
    Suspend,
    Leave,
}

pub fn handle(board: &mut Board, event: Event) -> Effect {
    match (event, &mut board.mode) {
        (Event::Key(key), _) if key.is_press() => return press(board, key),
        (Event::Paste(pasted), Mode::Writing { text, .. }) => {
            text.push_str(&pasted.replace("\r\n", "\n").replace('\r', "\n"));
        }
        _ => {}
    }
    Effect::None
}

fn press(board: &mut Board, key: KeyEvent) -> Effect {
    (board.notice, board.is_chosen) = (None, true);
    let control = key.modifiers.contains(KeyModifiers::CONTROL).then_some(key.code);
    match control {
        Some(KeyCode::Char('l')) => return Effect::Repaint,
        Some(KeyCode::Char('z')) => return Effect::Suspend,
        _ => {}
    }
    match (std::mem::replace(&mut board.mode, Mode::Browsing), control) {
        (Mode::Browsing, Some(KeyCode::Char('c'))) => return Effect::Leave,
        (Mode::Browsing, None) => return browse(board, key.code),
        (Mode::Confirming { request, .. }, None)
            if matches!(key.code, KeyCode::Char('y' | 'Y')) =>
        {
            return Effect::Put(*request);
        }
        (Mode::Writing { to, mut text }, _) => {
            board.unsent.clear();
            match (key.code, control.is_some()) {
                (KeyCode::Esc, _) | (KeyCode::Char('c'), true) => return Effect::None,
                (KeyCode::Enter, _) if !text.trim().is_empty() => {
                    let (from, mode) = (Sender::Parent, mail::Mode::Steer);
                    return Effect::Put(Request::Send { from, to: Some(to), mode, text });
                }
                (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => _ = text.pop(),
                (KeyCode::Char('u'), true) => text.clear(),
                (KeyCode::Char('w'), true) => {
                    text.truncate(
                        text.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len(),
                    );
                }
                (KeyCode::Char(c), false) => text.push(c),
                _ => {}
            }
            board.mode = Mode::Writing { to, text };
        }
        _ => {}
    }
    Effect::None
}

fn browse(board: &mut Board, key: KeyCode) -> Effect {
    use KeyCode::{BackTab, Char, Down, End, Home, Left, PageDown, PageUp, Right, Up};
    let page = board.pane().page();
    match key {
        Char('q') => return Effect::Leave,
        Char('n') => return Effect::NextRun,
        Char('?') => board.mode = Mode::Help,
        Up | Char('k') => board.select_by(-1),
        Down | Char('j') => board.select_by(1),
        Char('<') => board.select_by(isize::MIN),
        Char('>') => board.select_by(isize::MAX),
        Char('f') => board.next_filter(),
        KeyCode::Tab | BackTab if board.tab == Tab::Transcript => board.tab = Tab::Diff,
        KeyCode::Tab | BackTab | Left => board.tab = Tab::Transcript,
        Char('c') if board.tab == Tab::Check => board.tab = Tab::Transcript,
        Char('c') => board.tab = Tab::Check,
        Right => board.tab = Tab::Diff,
        PageUp | Char('b') => board.pane().scroll(-page),
        PageDown | Char(' ') => board.pane().scroll(page),
        Char('K') => board.pane().scroll(-1),
        Char('J') => board.pane().scroll(1),
        Home | Char('g') => board.pane().scroll(isize::MIN),
        End | Char('G') => board.pane().scroll(isize::MAX),
        Char(key) => match dialogue(board, key) {
            Some(Ok(mode)) => board.mode = mode,
            Some(Err(cause)) => board.notice = Some(Err(line(cause))),
            None => {}
        },
        _ => {}
    }
    Effect::None
}

/// Whatever ends work or spends money is asked about first. The run has the last word on whether
/// it can be done; what plainly cannot is not asked.
fn dialogue(board: &Board, key: char) -> Option<Result<Mode, String>> {
    let confirm = |question: String, request| {
        Ok(Mode::Confirming { question: line(question), request: Box::new(request) })
    };
    let (task, amendment) = (board.selected()?, Amendment::default());
    let (name, status) = (task.name().clone(), board.status(task));
    let cannot = |verb| Err(format!("{name} is {status}, so there is nothing to {verb}"));
    Some(match key {
        's' if task.agent.is_none() => Err(format!("{name} is a command, which takes no mail")),
        's' => Ok(Mode::Writing { to: name, text: board.unsent.clone() }),
        'i' if status != Status::Running => cannot("interrupt"),
        'i' => confirm(format!("Interrupt {name}?"), Request::Interrupt { task: name }),
        'x' if status.is_at_rest() && !task.is_resumable() => cannot("stop"),
        'x' => confirm(format!("Stop {name}?"), Request::Stop { task: Some(name) }),
        'r' if !status.is_at_rest() || status == Status::Landed => cannot("retry"),
        'r' => confirm(
            format!("Retry {name}?"),
            Request::Retry { tasks: vec![name], agent: None, extra: None, amendment },
        ),
        'X' if !board.view.is_live() => Err("the run is not running".into()),
        'X' => confirm("Stop the whole run?".into(), Request::Stop { task: None }),
        'R' if !board.state().tasks().iter().any(Task::is_resumable) => {
            Err("no task is waiting to be resumed".into())
        }
        'R' => confirm("Resume the run?".into(), Request::Resume { amendment }),
        _ => return None,
    })
}
