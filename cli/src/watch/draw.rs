//! Drawing one frame of the dashboard. It fits 80 by 24, and shows transcript and diff
//! side by side where there is room.

use console::{measure_text_width, strip_ansi_codes, truncate_str};
use deepcode_orchestrator::report::Status;
use deepcode_report::text::{self, line};
use deepcode_run::Task;
use deepcode_run::mail::Delivery;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Padding, Paragraph, Wrap};

use super::board::{Board, Filter, Mode, Tab};
use super::{keys, status};

const WIDE: u16 = 120;
/// Below this, agents and limits are left out.
const NARROW: u16 = 64;
const MOST_WARNINGS: usize = 3;

pub fn all(frame: &mut Frame, board: &mut Board) {
    let area = frame.area();
    if area.width < 40 || area.height < 12 {
        let notice = Paragraph::new("The window must be at least 40 by 12. Press q to leave.");
        return frame.render_widget(notice.wrap(Wrap { trim: true }), area);
    }
    let mut lines = vec![status::merge_queue(board)];
    lines.extend(status::warnings(board));
    let room = if area.height < 20 { 1 } else { MOST_WARNINGS };
    if lines.len() > room + 1 {
        let more = lines.len() - room - 1;
        lines.truncate(room + 1);
        lines[room].spans.insert(1, format!("(+{more}) ").yellow());
    }
    let rows = board.listed().len().clamp(1, usize::from(area.height) * 3 / 10) as u16;
    let footer = footer(board, area.width);
    let footer_height = (footer.width() as u16).div_ceil(area.width - 4).clamp(1, 3);
    let footer_height = if board.notice.is_some() { footer_height } else { 1 };
    let [top, list, queue, panes, bottom] = Layout::vertical([
        Length(1),
        Length(rows + 2),
        Length(lines.len() as u16),
        Fill(1),
        Length(footer_height),
    ])
    .areas(area);

    let totals = status::totals(board, area.width >= NARROW);
    let [left, right] = Layout::horizontal([Fill(1), Length(totals.len() as u16)]).areas(top);
    frame.render_widget(status::heading(board), left);
    frame.render_widget(totals.bold(), right);
    tasks(frame, board, list);
    frame.render_widget(Paragraph::new(lines), queue);
    board.is_wide = area.width >= WIDE;
    if board.tab == Tab::Check {
        checks(frame, board, panes);
    } else if board.is_wide {
        let [left, right] = Layout::horizontal([Fill(1), Fill(1)]).areas(panes);
        pane(frame, board, Tab::Transcript, left);
        pane(frame, board, Tab::Diff, right);
    } else {
        pane(frame, board, board.tab, panes);
    }
    match board.mode {
        Mode::Writing { .. } => frame.set_cursor_position((footer.width() as u16, bottom.y)),
        Mode::Help => help(frame),
        _ => {}
    }
    frame.render_widget(Paragraph::new(footer).wrap(Wrap { trim: false }), bottom);
}

fn frame_of(title: Line<'_>) -> Block<'_> {
    let block =
        Block::bordered().border_type(BorderType::Rounded).border_style(Style::new().dark_gray());
    block.title_style(Style::reset()).title(title)
}

fn tasks(frame: &mut Frame, board: &mut Board, area: Rect) {
    let (listed, height) = (board.listed(), usize::from(area.height.saturating_sub(2)).max(1));
    let selected = board.selected().map(|task| task.id);
    let at = listed.iter().position(|task| Some(task.id) == selected).unwrap_or_default();
    // Left to itself, the list shows what comes after the first task at work.
    let first = if board.is_chosen { board.first_row } else { at };
    let first =
        first.clamp((at + 1).saturating_sub(height), at).min(listed.len().saturating_sub(height));
    let shown = &listed[first..listed.len().min(first + height)];

    let filter = match board.filter {
        Filter::All => "",
        Filter::Active => " only active ",
        Filter::Troubled => " only troubled ",
    };
    let place = (listed.len() > height).then(|| format!(" {}/{} ", at + 1, listed.len()));
    let place = Line::from(vec![filter.yellow(), place.unwrap_or_default().dim()]).right_aligned();
    let block = frame_of(status::tally(board)).title_bottom(place);
    let inner = block.inner(area);
    let cells: Vec<_> = shown.iter().map(|task| cells(board, task)).collect();
    let fifth = usize::from(inner.width) / 5;
    let agent = if area.width < NARROW { 0 } else { fifth + 6 };
    let widest = |column: usize| {
        cells.iter().map(|row| measure_text_width(&row[column].content)).max().unwrap_or(0)
    };
    let limits = [fifth + 6, 9, agent, 7, 13].into_iter().enumerate();
    let widths: Vec<_> = limits.map(|(column, most)| widest(column).min(most)).collect();
    let rows = shown.iter().zip(cells).map(|(task, [row @ .., doing])| {
        let is_selected = Some(task.id) == selected;
        let mut spans = vec![if is_selected { "▶ ".bold() } else { "  ".into() }];
        for (column, (cell, &width)) in
            row.into_iter().zip(&widths).enumerate().filter(|(_, (_, width))| **width > 0)
        {
            let text = truncate_str(&cell.content, width, "…");
            let gap = " ".repeat(width.saturating_sub(measure_text_width(&text)));
            let text = if column < 3 { format!("{text}{gap}") } else { format!("{gap}{text}") };
            let style =
                if is_selected && column == 0 { cell.style.bold().reversed() } else { cell.style };
            spans.extend([Span::styled(text, style), "  ".into()]);
        }
        let room = usize::from(inner.width).saturating_sub(spans.iter().map(Span::width).sum());
        spans.push(truncate_str(&doing.content, room.max(1), "…").into_owned().dim());
        Line::from(spans)
    });
    frame.render_widget(Paragraph::new(rows.collect::<Vec<_>>()).block(block), area);
    board.first_row = first;
}

/// Name, state, agent, time, spending, and what it is doing.
fn cells(board: &Board, task: &Task) -> [Span<'static>; 6] {
    let (state, seen, status) = (board.state(), board.view.glance(task), board.status(task));
    let action =
        (!status.is_at_rest() && task.thread.attempts > 0).then(|| board.view.last_action(task));
    let commit = || task.commit().filter(|_| status == Status::Landed).map(|commit| commit.short());
    let doing =
        action.and_then(Result::ok).flatten().or_else(|| state.reason(task)).or_else(commit);
    let worker = text::worker(state, task);
    [
        line(task.name()).into(),
        Span::styled(status.to_string(), status::style(status)),
        worker.replace(" (default model)", "").into(),
        seen.seconds.map(text::duration).unwrap_or_default().into(),
        text::spending(seen.usage).into(),
        first_line(&doing.unwrap_or_default()).into(),
    ]
}

fn first_line(text: &str) -> String {
    let text = strip_ansi_codes(deepcode_text::head(text, 1000));
    line(text.trim().lines().next().unwrap_or_default().replace('\t', " "))
}

fn checks(frame: &mut Frame, board: &mut Board, area: Rect) {
    let block = frame_of(" checks ".bold().reversed().into()).padding(Padding::horizontal(1));
    let (body, pane) = (block.inner(area), &mut board.check.pane);
    pane.fit(body.width.into(), body.height.into());
    let place = pane.position().map(|place| format!(" {place} ")).unwrap_or_default();
    frame.render_widget(block.title_bottom(Line::from(place.dim()).right_aligned()), area);
    let nothing = || vec!["No check has run.".dim().into()];
    let lines = if pane.is_empty() { nothing() } else { pane.in_view().collect() };
    frame.render_widget(Paragraph::new(lines), body);
}

fn pane(frame: &mut Frame, board: &mut Board, tab: Tab, area: Rect) {
    let Some(task) = board.selected() else { return };
    let is_live = board.view.change(task).is_live();
    let label = |of: Tab| {
        let name = match of {
            Tab::Transcript => " transcript ",
            _ if is_live => " live diff ",
            _ => " diff ",
        };
        if of == board.tab { name.bold().reversed() } else { name.dim() }
    };
    let tabs: &[Tab] = if board.is_wide { &[tab] } else { &[Tab::Transcript, Tab::Diff] };
    let mut title: Vec<_> = tabs.iter().copied().map(label).collect();
    title.push(format!(" {} ", line(task.name())).bold());
    title.extend(
        (task.thread.attempts > 1).then(|| format!("· attempt {} ", task.thread.attempts).dim()),
    );
    let waiting = task.mailbox.entries.iter().filter(|it| it.delivery == Delivery::Queued).count();
    if waiting > 0 && tab == Tab::Transcript {
        title.push(format!("· {} waiting ", text::count(waiting, "message")).yellow());
    }
    let nothing = match tab {
        Tab::Diff | Tab::Check => "…".into(),
        Tab::Transcript if task.thread.attempts > 0 => "Nothing is recorded.".into(),
        Tab::Transcript => format!("Not started: {}", first_line(task.spec.work.text())),
    };
    let block = frame_of(title.into()).padding(Padding::horizontal(1));

    // The list has no room for a whole reason.
    let status = board.status(task);
    let reason =
        board.state().reason(task).filter(|_| tab == Tab::Transcript && status != Status::Running);
    let reason = reason.map(|reason| {
        Line::styled(format!("{status}: {}", first_line(&reason)), status::style(status))
    });
    let inner = block.inner(area);
    let width = reason.as_ref().map_or(0, Line::width) as u16;
    let height = width.div_ceil(inner.width.max(9) - 8);
    let [body, foot] =
        Layout::vertical([Fill(1), Length(height.min(inner.height / 3))]).areas(inner);

    let pane = match tab {
        Tab::Transcript => &mut board.transcript.pane,
        Tab::Diff | Tab::Check => &mut board.diff,
    };
    pane.fit(body.width.into(), body.height.into());
    let place = pane.position().map(|place| format!(" {place} ")).unwrap_or_default();
    frame.render_widget(block.title_bottom(Line::from(place.dim()).right_aligned()), area);
    let lines = if pane.is_empty() { vec![nothing.dim().into()] } else { pane.in_view().collect() };
    frame.render_widget(Paragraph::new(lines), body);
    if let Some(reason) = reason {
        frame.render_widget(Paragraph::new(reason).wrap(Wrap { trim: true }), foot);
    }
}

fn footer(board: &Board, width: u16) -> Line<'static> {
    let width = usize::from(width);
    match (&board.mode, &board.notice) {
        (Mode::Writing { to, text }, _) => {
            let prompt = format!(" to {}: ", truncate_str(&line(to), width / 3, "…"));
            let end = line(deepcode_text::tail(text, 4 * width).replace('\n', "↵"));
            let room = width - measure_text_width(&prompt) - 1;
            let mut starts = end.char_indices().map(|(at, _)| at);
            let start = starts.find(|&at| measure_text_width(&end[at..]) <= room);
            Line::from(vec![prompt.cyan().bold(), end[start.unwrap_or(0)..].to_owned().into()])
        }
        (Mode::Confirming { question, .. }, _) => {
            let question = truncate_str(question, width - 8, "…?");
            Line::from(vec![format!(" {question}").yellow().bold(), " y/n".into()])
        }
        (_, Some(Ok(notice))) => format!(" {notice}").green().into(),
        (_, Some(Err(error))) => format!(" {error}").red().into(),
        _ => {
            let other = if board.tab == Tab::Diff { "log" } else { "diff" };
            let run = if board.view.is_live() { ("X", "stop run") } else { ("R", "resume") };
            let keys = [
                ("?", "help"),
                ("q", "leave"),
                ("↑↓", "task"),
                ("Tab", other),
                ("s", "send"),
                ("i", "interrupt"),
                ("x", "stop"),
                ("r", "retry"),
                ("f", "filter"),
                ("c", "checks"),
                ("PgUp/PgDn", "scroll"),
                run,
            ];
            let mut footer = Line::default();
            for (key, verb) in keys {
                if footer.width() + key.chars().count() + verb.len() + 2 > width {
                    break;
                }
                footer.extend([format!(" {key}").bold(), format!(" {verb} ").dim()]);
            }
            footer
        }
    }
}

fn help(frame: &mut Frame) {
    let lines =
        keys::HELP.map(|(key, verb)| Line::from(vec![format!("{key:11}").bold(), verb.into()]));
    let area = frame.area().centered(Length(60), Length(lines.len() as u16 + 2));
    let block = frame_of(" keys ".bold().into()).padding(Padding::horizontal(1));
    frame.render_widget(Clear, area);
    frame.render_widget(Paragraph::new(lines.to_vec()).block(block), area);
}
