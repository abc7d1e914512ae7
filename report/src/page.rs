//! What a report says, whatever its format. All text from here has no withheld secret and no
//! control character but tab and newline.

use std::collections::BTreeMap;

use deepcode_orchestrator::plan::{TaskName, Work};
use deepcode_orchestrator::report::{Report, Status, TaskReport};
use deepcode_orchestrator::{Censor, Error, FileDiff, History, RunView, Usage};
use deepcode_run::{Hold, Rejection, RunState, Task};
use deepcode_text::{head, shorten, tail};
use jiff::tz::TimeZone;

use crate::alike::steady;
use crate::summary;
use crate::text::{self, count, quoted};

/// Longer lines, such as those of a minified file, are cut.
const WIDEST: usize = 1000;
/// What the markup of one line is taken to cost.
const LINE: usize = 20;
const MOST_FILES: usize = 100;
const MOST_CONCERNS: usize = 30;
const MOST_FAULTS: usize = 5;

pub struct Page<'a> {
    pub view: &'a RunView,
    censor: Censor,
    pub report: Report,
    pub state: RunState,
    pub history: History,
    pub shows_diffs: bool,
}

/// Something that needs a person.
pub struct Concern<'a> {
    pub task: &'a TaskReport,
    /// The other tasks that are in the same state for the same reason.
    pub others: Vec<&'a TaskName>,
    pub cause: String,
    pub output: String,
    pub commands: Vec<String>,
}

/// One task's part, within its share of the page.
pub struct Entry {
    pub prompt: String,
    pub answer: String,
    /// What was wrong with each attempt, and what the check printed.
    pub faults: Vec<(String, String)>,
    pub files: Vec<FileDiff>,
    /// What the files leave out, and where to see it.
    pub diff_note: Option<String>,
}

impl<'a> Page<'a> {
    pub fn gather(view: &'a RunView) -> Result<Self, Error> {
        Ok(Self { history: view.history()?, ..Self::without_history(view)? })
    }

    /// Quicker, for a caller that shows no timeline and no task's entry.
    pub fn without_history(view: &'a RunView) -> Result<Self, Error> {
        let state = view.verified()?;
        let mut report = view.report_of(&state)?;
        let censor = view.censor(&state)?;
        // The notes shorten its lines, and half a secret would no longer be recognised.
        if let Some(Hold::Red { failure }) = &mut report.hold {
            failure.output = censor.apply(&failure.output);
        }
        Ok(Self { view, censor, report, state, history: History::default(), shows_diffs: true })
    }

    pub fn is_live(&self) -> bool {
        self.view.is_live()
    }

    pub fn line(&self, text: impl ToString) -> String {
        text::line(shorten(&self.censor.apply(&text.to_string()), WIDEST))
    }

    /// The start and the end of `text`, in about `bytes`.
    pub fn block(&self, text: &str, bytes: usize) -> String {
        let text = text::program_output(&self.censor.apply(&console::strip_ansi_codes(text)));
        let text = text.trim_matches('\n').trim_end();
        if text.len() <= bytes {
            return text.into();
        }
        let (head, tail) = (head(text, bytes / 2), tail(text, bytes / 2));
        let head = head.rsplit_once('\n').map_or(head, |(whole, _)| whole);
        let tail = tail.split_once('\n').map_or(tail, |(_, whole)| whole);
        let gap = text::size((text.len() - head.len() - tail.len()) as u64);
        format!("{head}\n[… {gap} left out …]\n{tail}")
    }

    /// Such as "2 of 3 tasks landed on main", or "3 tasks ready for review".
    pub fn headline(&self) -> String {
        let (tasks, target) = (&self.report.tasks, self.report.destination());
        let in_state = |state| tasks.iter().filter(|task| task.state == state).count();
        let (landed, held) = (in_state(Status::Landed), in_state(Status::Held));
        let (all, ready) = (count(tasks.len(), "task"), summary::ready_for_review(&self.report));
        let waiting = summary::tally_of([(Status::Held, held)], ready);
        match (landed, held) {
            (_, 0) => format!("{landed} of {all} landed on {}", self.line(target)),
            (0, _) if ready == tasks.len() => format!("{all} ready for review"),
            (0, _) if ready > 0 => format!("{ready} of {all} ready for review"),
            (0, _) => format!("{held} of {all} held"),
            _ => format!("{landed} of {all} landed on {}, {waiting}", self.line(target)),
        }
    }

    /// The run's figures, each with its label.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let report = &self.report;
        let started = report.started.to_zoned_datetime(TimeZone::system());
        let check = report.check.as_deref().map_or("none".into(), |check| {
            let check = self.line(check);
            format!("`{}` ({})", shorten(&check, 80), count(report.check_runs as usize, "run"))
        });
        let facts = [
            ("Started", started.strftime("%Y-%m-%d %H:%M %Z").to_string()),
            ("Took", text::duration(report.seconds)),
            ("Spent", text::total_spending(report.usage, report.unpriced_tokens)),
            ("Base", report.base.short()),
            ("Check", check),
        ];
        facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    /// Sentences with commands in backticks, and a check's output with `  | ` before each line.
    pub fn notes(&self) -> Vec<String> {
        let notes = summary::notes(&self.report);
        let gap = notes.len().saturating_sub(MOST_CONCERNS);
        // The last ones say how to go on.
        let mut notes: Vec<_> = notes[gap..].iter().map(|note| self.block(note, 3000)).collect();
        notes.extend((gap > 0).then(|| self.left_out(gap, "note")));
        notes
    }

    /// What needs a person, and a note of any that did not fit. Held and resumable tasks are in the notes.
    pub fn concerns(&self, bytes: usize) -> (Vec<Concern<'_>>, Option<String>) {
        let mut concerns: Vec<Concern> = Vec::new();
        let mut alike: BTreeMap<_, usize> = BTreeMap::new();
        let mut unshown = 0;
        let mut tasks: Vec<_> = self.report.tasks.iter().filter(|it| has_concern(it)).collect();
        tasks.sort_by_cached_key(|task| task.state == Status::Skipped);
        for task in tasks {
            let output = task.failure.as_ref().map(|failure| &failure.output);
            let steady = |text: Option<&String>| text.map(|text| steady(&task.name, text));
            let key = (task.state, steady(task.reason.as_ref()), steady(output), &task.withheld);
            if let Some(&first) = alike.get(&key) {
                concerns[first].others.push(&task.name);
            } else if concerns.len() < MOST_CONCERNS {
                alike.insert(key, concerns.len());
                concerns.push(self.concern(task, bytes));
            } else {
                unshown += 1;
            }
        }
        for Concern { task, others, commands, .. } in &mut concerns {
            let retry = self.command("retry", task);
            if !others.is_empty() && summary::has_failed(task.state) {
                let all = format!("deepcode retry --failed {}", task.run);
                commands.iter_mut().filter(|it| **it == retry).for_each(|it| it.clone_from(&all));
            }
        }
        (concerns, (unshown > 0).then(|| self.left_out(unshown, "task")))
    }

    fn concern<'t>(&self, task: &'t TaskReport, bytes: usize) -> Concern<'t> {
        let reason = task.reason.as_deref().unwrap_or_default().trim();
        let (cause, said) = reason.split_once('\n').unwrap_or((reason, ""));
        let mut causes = Vec::from_iter((!cause.is_empty()).then(|| cause.to_owned()));
        let mut commands = match task.state {
            Status::Conflict => vec![self.command("diff", task), self.command("retry", task)],
            Status::Rejected | Status::Failed | Status::Stopped => {
                vec![self.command("logs", task), self.command("retry", task)]
            }
            _ => Vec::new(),
        };
        if !task.withheld.is_empty() {
            causes.push(format!("withheld as secret: {}", task.withheld.join(", ")));
            commands.push(format!("deepcode status {}", self.report.run));
        }
        let output = task.failure.as_ref().map_or(said, |failure| &failure.output);
        let (cause, output) = (self.line(causes.join("; ")), self.block(output, bytes));
        Concern { task, others: Vec::new(), cause, output, commands }
    }

    pub fn left_out(&self, number: usize, noun: &str) -> String {
        let (what, run) = (count(number, &format!("more {noun}")), &self.report.run);
        format!("Left out: {what}. See `deepcode status {run} --json`.")
    }

    pub fn command(&self, verb: &str, task: &TaskReport) -> String {
        format!("deepcode {verb} {}", quoted(format!("{}/{}", task.run, task.name)))
    }

    /// Up to `most` tasks, each race's other entrants among them, with those that went wrong first.
    /// Also how many that leaves out.
    pub fn tasks(&self, most: usize) -> (Vec<&TaskReport>, usize) {
        let mut planned: Vec<_> = self.report.tasks.iter().collect();
        planned.sort_by_cached_key(|task| (!has_concern(task), task.state == Status::Skipped));
        let mut all = planned.into_iter().flat_map(|task| [task].into_iter().chain(&task.race));
        (all.by_ref().take(most).collect(), all.count())
    }

    pub fn task(&self, name: &TaskName) -> Option<&Task> {
        self.state.find(name)
    }

    /// Who did the work: "claude (opus)", or "command".
    pub fn worker(&self, task: &TaskReport) -> String {
        let Some(known) = self.task(&task.name) else { return String::new() };
        self.line(text::worker(&self.state, known))
    }

    /// A command's own text is left out, as it is from commit messages: it may hold a secret.
    pub fn entry(&self, report: &TaskReport, bytes: usize) -> Entry {
        let task = self.task(&report.name);
        let prompt = match task.map(|task| &task.spec.work) {
            Some(Work::Prompt(prompt)) => self.block(prompt, bytes / 8),
            _ => String::new(),
        };
        let answer = match &report.output {
            Some(output) => format!("{output:#}"),
            None => report.answer.clone().unwrap_or_default(),
        };
        let answer = self.block(&answer, bytes / 4);
        // A race has its winner's attempts.
        let faults =
            task.and_then(|task| self.history.faults.get(&task.race.winner.unwrap_or(task.id)));
        let faults = faults.map_or(&[][..], Vec::as_slice);
        let (earlier, faults) = faults.split_at(faults.len().saturating_sub(MOST_FAULTS));
        let describe = |(attempt, fault): &(u32, Rejection)| {
            let output = match fault {
                Rejection::Review { review } => &review.comments,
                fault => fault.failure().map_or("", |failure| &failure.output),
            };
            let title = self.line(format!("Attempt {attempt}: {fault}"));
            (title, self.block(output, bytes / 4 / faults.len()))
        };
        let gap = (!earlier.is_empty()).then(|| {
            (format!("Left out: {}.", count(earlier.len(), "earlier attempt")), "".into())
        });
        let faults: Vec<_> = gap.into_iter().chain(faults.iter().map(describe)).collect();
        let said: usize = faults.iter().map(|(title, output)| title.len() + output.len()).sum();
        let room = bytes.saturating_sub(prompt.len() + answer.len() + said);
        let shown = task.filter(|_| self.shows_diffs && report.state != Status::Unchanged);
        let (files, diff_note) =
            shown.map(|task| self.diff(task, report, room)).unwrap_or_default();
        Entry { prompt, answer, faults, files, diff_note }
    }

    fn diff(
        &self,
        task: &Task,
        report: &TaskReport,
        bytes: usize,
    ) -> (Vec<FileDiff>, Option<String>) {
        let look = match self.view.change(task).look() {
            Ok(look) => look,
            // Git may have pruned an old run's commits. The rest is still worth reading.
            Err(error) => return (Vec::new(), Some(self.line(format!("No diff: {error}")))),
        };
        let mut files = look.preview.files;
        let (all, mut room) = (files.len(), bytes);
        files.truncate(MOST_FILES.min(bytes / 400 + 1));
        let mut is_cut = look.preview.cut || !look.commits.large.is_empty() || files.len() < all;
        // Smallest first, so that a lock file gets only what the others leave.
        let mut by_size: Vec<_> = files.iter_mut().collect();
        by_size.sort_by_cached_key(|file| file.text.len());
        for (waiting, file) in (1..=by_size.len()).rev().zip(by_size) {
            let (text, mut share) = (self.censor.apply(&file.text), room / waiting);
            (file.name, file.text) = (self.line(&file.name), String::new());
            let mut lines = text.lines();
            while let Some(line) = lines.next() {
                is_cut |= line.len() > WIDEST;
                let line = text::block(&shorten(line, WIDEST));
                let Some(left) = share.checked_sub(line.len() + LINE) else {
                    file.text += &format!("[… {} left out …]\n", count(lines.count() + 1, "line"));
                    is_cut = true;
                    break;
                };
                (share, room) = (left, room - line.len() - LINE);
                file.text += &(line + "\n");
            }
        }
        let note = is_cut.then(|| {
            let whole = self.command("diff", report);
            match all.max(report.file_count) - files.len() {
                0 => format!("This diff is cut short. See all of it with `{whole}`."),
                more => format!("Left out: {}. See `{whole}`.", count(more, "more file")),
            }
        });
        (files, note)
    }
}

fn has_concern(task: &TaskReport) -> bool {
    use Status::{Conflict, Failed, Rejected, Skipped, Stopped};
    let went_wrong = matches!(task.state, Conflict | Rejected | Failed | Stopped | Skipped);
    (went_wrong && !task.resumable) || !task.withheld.is_empty()
}

/// The rest of what is known of a task, each with its label.
pub fn particulars(page: &Page, task: &TaskReport) -> Vec<(&'static str, String)> {
    let needs = page.task(&task.name).map_or(&[][..], |task| &task.spec.needs);
    let named: Vec<_> = needs.iter().take(8).map(TaskName::as_str).collect();
    let more = needs.len() - named.len();
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    let Usage { input_tokens: input, cached_tokens: cached, output_tokens: output, .. } =
        task.usage;
    let tokens =
        (input + output > 0).then(|| format!("{input} in ({cached} cached), {output} out"));
    let reason = task.reason.as_deref().and_then(|reason| reason.trim().lines().next());
    let saved = task.saved.as_ref().filter(|_| !task.state.is_success());
    let all = [
        ("Reason", reason.map(|reason| shorten(&page.line(reason), 300))),
        ("Tests", summary::test_changes(task, 12)),
        (
            "Review",
            task.review
                .as_ref()
                .map(|it| format!("{}, by {}: {}", it.verdict, it.agent, it.comments)),
        ),
        ("Needs", (!named.is_empty()).then(|| named.join(", ") + &more)),
        ("Commit", task.commit.map(|commit| commit.short())),
        ("Saved as", saved.map(ToString::to_string)),
        ("Tokens", tokens),
        ("Model", task.equipped.as_ref().map(|it| it.model.clone())),
        ("Preset", task.equipped.as_ref().map(|it| it.preset.clone())),
        ("Tools", task.equipped.as_ref().map(|it| it.tools.join(", "))),
    ];
    all.into_iter().filter_map(|(label, value)| Some((label, page.line(value?)))).collect()
}
