//! Keeping one task's diff up to date, away from the screen's thread.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use deepcode_orchestrator::{Change, Look};
use deepcode_report::text::count;
use ratatui::style::Style;

use super::News;
use super::pane::{MOST_ROWS, Row};

/// The pause between looks at a slot grows from the first to the second while nothing changes.
const PAUSE: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

/// Follows the last change that it was sent; `None` lets it rest.
pub fn start(news: Sender<News>) -> Sender<Option<Change>> {
    let (orders, inbox) = mpsc::channel::<Option<Change>>();
    thread::spawn(move || {
        let (mut wanted, mut look, mut pause) = (None, Look::default(), Duration::MAX);
        loop {
            match inbox.recv_timeout(pause) {
                Ok(order) => {
                    (wanted, look) = (inbox.try_iter().last().unwrap_or(order), Look::default());
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let Some(change) = &wanted else {
                pause = Duration::MAX;
                continue;
            };
            let started = Instant::now();
            let rows = match change.look_again(&mut look) {
                Ok(differs) => differs.then(|| rows(&look, change.is_live())),
                Err(error) => {
                    look = Look::default();
                    Some(vec![Row::new(Style::new().red(), &error.to_string())])
                }
            };
            let idle =
                if rows.is_some() { PAUSE[0] } else { pause.saturating_mul(2).min(PAUSE[1]) };
            // In a huge repository, looking must not compete with the agents.
            pause = if change.is_live() { idle.max(started.elapsed() * 10) } else { Duration::MAX };
            if let Some(rows) = rows {
                news.send(News::Diff(change.clone(), rows)).ok();
            }
        }
    });
    orders
}

fn rows(look: &Look, is_live: bool) -> Vec<Row> {
    let (files, dim) = (&look.preview.files, Style::new().dim());
    let large = look
        .commits
        .large
        .iter()
        .map(|path| format!("{path} is too large to show until it is saved"));
    let mut rows: Vec<_> = large.take(20).map(|note| Row::new(dim, &note)).collect();
    let share = (MOST_ROWS / 2 / files.len().max(1)).max(200);
    let mut is_cut = look.preview.cut;
    for file in files {
        if rows.len() + share + 4 > MOST_ROWS {
            is_cut = true;
            break;
        }
        let counts = file.counts.map(|(added, removed)| format!("+{added} -{removed}"));
        let counts = counts.unwrap_or("binary or very large".into());
        rows.extend((!rows.is_empty()).then(|| Row::new(dim, "")));
        rows.push(Row::new(Style::new().bold(), &format!("{}  {counts}", file.name)));
        let mut lines = file.text.lines();
        rows.extend(lines.by_ref().take(share).map(|line| {
            let style = match line.as_bytes().first() {
                Some(b'+') => Style::new().green(),
                Some(b'-') => Style::new().red(),
                Some(b'@') => Style::new().cyan(),
                _ => Style::new(),
            };
            Row::new(style, line)
        }));
        if let more @ 1.. = lines.count() {
            rows.push(Row::new(dim, &format!("… {}", count(more, "more line"))));
            is_cut = true;
        }
    }
    if is_cut {
        rows.push(Row::new(dim, "This diff is cut short; `deepcode diff TASK` has all of it."));
    } else if rows.is_empty() {
        rows.push(Row::new(dim, if is_live { "No change so far." } else { "No change." }));
    }
    rows
}
