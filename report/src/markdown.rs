//! The report as Markdown. Whatever is not a plain word goes in a code span or a fence, where it
//! can be no markup, link, mention or reference to an issue.

use deepcode_orchestrator::report::TaskReport;

use super::page::{Concern, Page, particulars};
use super::timeline::{Timeline, Tone};
use crate::summary::{figures, tally};
use crate::text::{count, duration};

/// GitHub takes 65,536 characters as the body of a pull request. Each part ends by these many bytes.
const END_OF_ATTENTION: usize = 20_000;
const END_OF_TIMELINE: usize = 24_000;
const END_OF_TABLE: usize = 40_000;
const END: usize = 59_000;
const COLUMNS: usize = 64;

pub fn render(page: &Page) -> String {
    let report = &page.report;
    let mut out = format!(
        "# {}\n\ndeepcode run {} ({}): {}.\n\n{}\n",
        words(&page.headline()),
        code(report.run.as_str()),
        report.state,
        tally(report),
        facts(&page.facts()),
    );
    attention(&mut out, page);
    timeline(&mut out, page);

    let (tasks, _) = page.tasks(usize::MAX);
    out += "## Tasks\n\n| Task | State | Agent | Needs | Change | Time | Cost |\n|---|---|---|---|---|---|---|\n";
    let listed = fill(&mut out, END_OF_TABLE, tasks.iter().map(|task| row(page, task)));
    out += "\n";
    if listed < tasks.len() {
        out += &paragraph(&page.left_out(tasks.len() - listed, "task"));
    }
    let mut told = 0;
    while let Some(task) = tasks.get(told) {
        let share = END.saturating_sub(out.len()) / (tasks.len() - told);
        let part = entry(page, task, share.saturating_sub(600).clamp(1500, 16_000));
        if fill(&mut out, END, [part]) == 0 {
            let (tasks, run) = (count(tasks.len() - told, "more task"), &report.run);
            let whole = format!("deepcode report {run} -o report.html");
            out += &paragraph(&format!("Left out: the details of {tasks}. See `{whole}`."));
            break;
        }
        told += 1;
    }
    out.truncate(out.trim_end().len());
    out + "\n"
}

/// One task that has a pull request of its own, with links to those of its needs.
pub fn render_task(page: &Page, task: &TaskReport) -> String {
    let report = &page.report;
    let needs = page.state.find(&task.name).map(|it| &it.spec.needs[..]).unwrap_or_default();
    let needed = report.tasks.iter().filter(|other| needs.contains(&other.name));
    let links: Vec<_> =
        needed.filter_map(|it| it.delivery.as_ref()?.pull_request.clone()).collect();
    let mut out = String::new();
    if !links.is_empty() {
        out += &format!("Merge this after {}.\n\n", links.join(" and "));
    }
    let check = report.check.as_ref().filter(|_| task.checked).map(|check| code(&page.line(check)));
    let verdict = check.map_or("No check ran on it".into(), |check| format!("It passed {check}"));
    let beneath = if links.is_empty() { "" } else { " and the work that it needs" };
    let (run, base) = (code(report.run.as_str()), code(&report.base.short()));
    out += &format!("From deepcode run {run}. {verdict}, alone on {base}{beneath}.\n\n");
    out + entry(page, task, 16_000).trim_end() + "\n"
}

/// Adds `parts` until one would take `out` past `end`, and says how many fitted.
fn fill(out: &mut String, end: usize, parts: impl IntoIterator<Item = String>) -> usize {
    let add = |part: &String| (out.len() + part.len() <= end).then(|| out.push_str(part)).is_some();
    parts.into_iter().take_while(add).count()
}

fn attention(out: &mut String, page: &Page) {
    let (notes, (concerns, more)) = (page.notes(), page.concerns(1000));
    if notes.is_empty() && concerns.is_empty() {
        return;
    }
    *out += "## Needs you\n\n";
    let notes = notes.iter().map(|note| match note.strip_prefix("  | ") {
        Some(output) => fence("text", &output.replace("\n  | ", "\n")),
        None => paragraph(note),
    });
    let concerns = concerns.iter().map(|Concern { task, others, cause, output, commands }| {
        let whom =
            if others.is_empty() { "is".into() } else { format!("and {} more are", others.len()) };
        let (name, state, cause) = (code(&page.line(&task.name)), task.state, prose(cause));
        let (output, commands) = (fence("text", output), fence("sh", &commands.join("\n")));
        format!("{name} {whom} **{state}**: {cause}\n\n{output}{commands}")
    });
    let parts: Vec<_> = notes.chain(concerns).chain(more.as_deref().map(paragraph)).collect();
    let unshown = parts.len() - fill(out, END_OF_ATTENTION, parts);
    if unshown > 0 {
        *out += &paragraph(&page.left_out(unshown, "note"));
    }
}

fn timeline(out: &mut String, page: &Page) {
    let Timeline { lanes, seconds, left_out } = Timeline::of(page);
    let mut chart = String::new();
    for (name, bars) in &lanes {
        let mut cells = [None; COLUMNS];
        for bar in bars {
            let column = |at: f64| ((at * COLUMNS as f64) as usize).min(COLUMNS - 1);
            for cell in &mut cells[column(bar.span.start)..=column(bar.span.end)] {
                *cell = Some(bar.tone).max(*cell);
            }
        }
        let cells = cells.map(|cell| match cell {
            None => '.',
            Some(Tone::Bad) => 'x',
            Some(Tone::Warn) => '~',
            Some(_) => '=',
        });
        chart += &format!("{name:8}{}\n", String::from_iter(cells));
    }
    chart += &format!("        0{:>1$}\n", duration(seconds), COLUMNS - 1);
    chart += "        = in use   ~ sent back, held or stopped   x failed";
    if left_out > 0 {
        chart += &format!("\nLeft out: the last {}.", count(left_out, "bar"));
    }
    let part = format!("## Timeline\n\n{}", fence("text", &chart));
    if !lanes.is_empty() && fill(out, END_OF_TIMELINE, [part]) == 0 {
        *out += "Left out: the timeline, which has too many slots.\n\n";
    }
}

fn row(page: &Page, task: &TaskReport) -> String {
    let [files, time, cost, attempts] = figures(task);
    let needs = particulars(page, task).into_iter().find(|(label, _)| *label == "Needs");
    let state = task.state;
    let cells = [
        code(&page.line(&task.name)),
        if attempts.is_empty() { state.to_string() } else { format!("{state}, {attempts}") },
        words(&page.worker(task)),
        needs.map(|(_, needs)| code(&needs)).unwrap_or_default(),
        files,
        time,
        cost.replace('$', "\\$"),
    ];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

fn entry(page: &Page, task: &TaskReport, share: usize) -> String {
    let entry = page.entry(task, share);
    let (name, facts) = (code(&page.line(&task.name)), facts(&particulars(page, task)));
    let mut part = format!("### {name}: {}\n\n{facts}\n", task.state);
    let answer = if task.agent.is_some() { "Answer" } else { "Output" };
    for (title, text) in [("Prompt", &entry.prompt), (answer, &entry.answer)] {
        if !text.is_empty() {
            part += &format!("{title}:\n\n{}", fence("text", text));
        }
    }
    for (title, output) in &entry.faults {
        part += &(paragraph(title) + &fence("text", output));
    }
    let files = entry.files.iter().map(|file| {
        let counts = file.counts.map(|(added, removed)| format!("+{added} -{removed}"));
        let counts = counts.unwrap_or("binary or very large".into());
        format!("diff {} ({counts})\n{}", file.name, file.text)
    });
    let diff = fence("diff", files.collect::<String>().trim_end());
    if !diff.is_empty() {
        part += &format!("<details><summary>Diff</summary>\n\n{diff}</details>\n\n");
    }
    part + &entry.diff_note.as_deref().map(paragraph).unwrap_or_default()
}

fn facts(facts: &[(&str, String)]) -> String {
    facts.iter().map(|(label, value)| format!("- {label}: {}\n", prose(value))).collect()
}

fn paragraph(text: &str) -> String {
    prose(text) + "\n\n"
}

/// Text in which backticks mark code, on one line.
fn prose(text: &str) -> String {
    let text = text.replace(['\n', '\t'], " ");
    let mut out = String::new();
    for (plain, span) in crate::text::code_spans(&text) {
        append(&mut out, &words(plain));
        append(&mut out, &code(span.unwrap_or_default()));
    }
    out.trim_start().into()
}

/// Keeps the backticks of two spans from running together, which would open both.
fn append(out: &mut String, next: &str) {
    if out.ends_with('`') && next.starts_with('`') {
        out.push(' ');
    }
    out.push_str(next);
}

fn words(text: &str) -> String {
    let word = |word: &str| {
        let body = word.trim_start_matches('(');
        let core = body.trim_end_matches([',', '.', ':', ';', ')']);
        let starts_as_word = core.chars().next().is_none_or(char::is_alphanumeric);
        // With a dot or a colon between letters, it may be an address.
        let is_figure = core.starts_with(|c: char| c.is_ascii_digit())
            && core
                .trim_end_matches(char::is_alphabetic)
                .chars()
                .all(|c| c.is_ascii_digit() || "-.:".contains(c));
        let is_plain = core.chars().all(|c| c.is_alphanumeric() || c == '\'');
        if starts_as_word && (is_plain || is_figure) {
            return word.to_owned();
        }
        format!("{}{}{}", &word[..word.len() - body.len()], code(core), &body[core.len()..])
    };
    text.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

/// More backticks than `text` has in a row, and at least `fewest`.
fn ticks(text: &str, fewest: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    "`".repeat(fewest.max(longest + 1))
}

fn code(text: &str) -> String {
    let (ticks, pad) = (ticks(text, 1), if text.contains('`') { " " } else { "" });
    if text.is_empty() { String::new() } else { format!("{ticks}{pad}{text}{pad}{ticks}") }
}

fn fence(language: &str, text: &str) -> String {
    let ticks = ticks(text, 3);
    if text.is_empty() { String::new() } else { format!("{ticks}{language}\n{text}\n{ticks}\n\n") }
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

    use super::*;

    #[test]
    fn no_text_becomes_markup_a_mention_or_an_address() {
        let pieces = [
            "`", "``", " ", "\n", "a", "1", "<b>", "@me", "#1", "[x](y)", "*", "_", "\\", "(", ")",
            ".", "www.x.io", "http://x", "|", "&lt;", "~~", "$", "GH-1", ":", "![",
        ];
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..5000 {
            let text: String = (0..8).filter_map(|_| random.choice(pieces)).collect();
            let markdown = format!("Reason: {}", prose(&text));
            for event in
                Parser::new_ext(&markdown, Options::all() - Options::ENABLE_SMART_PUNCTUATION)
            {
                match event {
                    Event::Text(shown) => {
                        let live = ["@", "#", "www.x", "://", "GH-1", "`", "<"];
                        assert!(!live.iter().any(|it| shown.contains(it)), "{text:?}: {markdown}");
                    }
                    Event::Code(_)
                    | Event::Start(Tag::Paragraph)
                    | Event::End(TagEnd::Paragraph) => {}
                    other => panic!("{text:?} gave {other:?} in {markdown}"),
                }
            }
        }
    }
}
