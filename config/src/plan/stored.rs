//! A plan that is kept for later, and the tasks that a command lists for it when its time comes.

use std::path::Path;

use deepcode_text::lines_from;
use serde::{Deserialize, Serialize};

use super::draft::{Contents, Draft};
use super::format::{self, Format};
use super::origin::Origin;
use super::{InputError, PlanContext, TaskSpec, Work, expand, foreach, nothing_to_do};
use crate::document::{Fault, Source, Syntax, quoted};
use crate::settings::{self, Layer, Settings};
use crate::template::PLACEHOLDER;

const MOST_LISTED: usize = 1000;
/// What a listed task may say. The rest would let whoever wrote a ticket choose agents and limits.
const LISTED_KEYS: [&str; 7] = ["name", "prompt", "command", "needs", "paths", "check", "message"];

/// A plan's text. It stays text because `foreach` is expanded afresh for each run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredPlan {
    name: String,
    text: String,
    #[serde(default)]
    origin: Origin,
}

impl StoredPlan {
    /// Reads a file, or with none, stdin.
    pub fn open(path: Option<&Path>) -> Result<Self, InputError> {
        let Source { name, text } = path.map_or_else(Source::stdin, Source::open)?;
        let origin = path.map(|path| Origin::of(path, None)).unwrap_or_default();
        Ok(Self { name, text, origin })
    }

    /// Whether the file can still be read, and still has this text.
    pub fn is_same_as(&self, path: &Path) -> bool {
        Source::open(path).is_ok_and(|source| source.text == self.text)
    }

    /// Its settings, among the other layers as they are now.
    pub fn settings(&self, flags: Layer, around: &PlanContext) -> Result<Settings, InputError> {
        let (source, Contents { settings, drafts, finished, .. }) = self.read()?;
        let plan = Some((&source, settings));
        let settings =
            settings::resolve_with_plan(flags, plan, around.checkout, around.user_config)?;
        if drafts.is_empty() && settings.job.tasks_from.is_none() {
            return Err(nothing_to_do(Some(&source), finished));
        } else if settings.branches.tick {
            let cause = "a scheduled job cannot tick its plan: it runs a copy of the file";
            return Err(source.blame(Fault::new(cause).hint("remove `tick`")));
        }
        Ok(settings)
    }

    /// Its own tasks, and then those that `listing` has. There may be none.
    pub fn tasks(
        &self,
        listing: &[u8],
        settings: &Settings,
        around: &PlanContext,
    ) -> Result<Vec<TaskSpec>, InputError> {
        let (source, Contents { mut drafts, .. }) = self.read()?;
        let listing = String::from_utf8_lossy(listing);
        let listing = Source::read("the output of `tasks_from`".into(), listing.as_bytes())?;
        // Places in the listing count on from the plan's, so that a fault finds its own text.
        let start = source.text.len() + 1;
        let blame = |fault: Fault| match fault.place() {
            Some(at) if at >= start => listing.blame(fault.unplaced().at(at - start)),
            Some(_) => source.blame(fault),
            None => fault.into(),
        };
        drafts.extend(listed(&listing.text, start).map_err(blame)?);
        let items = foreach::Items::new(around, || (around.tracked)(settings));
        expand::tasks(drafts, None, items).map_err(blame)
    }

    fn read(&self) -> Result<(Source, Contents), InputError> {
        let source = Source::read(self.name.clone(), self.text.as_bytes())?;
        let contents = format::read(&source, Format::of_path(self.name.as_ref()), &self.origin)?;
        Ok((source, contents))
    }
}

/// JSON lines, or one prompt a line. The first line decides for all.
fn listed(text: &str, start: usize) -> Result<Vec<Draft>, Fault> {
    let opening: String = text.chars().filter(|c| !c.is_whitespace()).take(3).collect();
    if opening.starts_with("[{") || opening == "[]" {
        let hint = "print one task a line, such as with `jq -c '.[] | {prompt: .title}'`";
        return Err(Fault::new("expected lines, found a JSON array").at(start).hint(hint));
    }
    let is_json = opening.starts_with("{\"");
    let mut drafts = Vec::new();
    for (offset, line) in lines_from(text, 0).filter(|(_, line)| !line.trim().is_empty()) {
        let at = start + offset;
        if drafts.len() == MOST_LISTED {
            let fault = Fault::new("it lists more than 1,000 tasks").at(at);
            return Err(fault.hint("keep the first few, such as with `head`"));
        }
        let mut draft = match is_json {
            true => task(line, at).map_err(|fault| fault.at(at))?,
            false => Draft::prompt(line.trim().into(), at),
        };
        // A ticket may well quote a template.
        if let Work::Prompt(prompt) = &mut draft.spec.work {
            *prompt = prompt.replace(PLACEHOLDER, "{{ item }}");
        }
        drafts.push(draft);
    }
    Ok(drafts)
}

fn task(line: &str, at: usize) -> Result<Draft, Fault> {
    let node = Syntax::Json.parse(line.trim_end(), at)?;
    match node.entries("a task")?.iter().find(|entry| !LISTED_KEYS.contains(&&*entry.key)) {
        Some(entry) => Err(Fault::new(format!("a listed task cannot have {}", quoted(&entry.key)))
            .at(entry.at)
            .hint(format!("its keys are {}", LISTED_KEYS.join(", ")))),
        None => Draft::read(&node),
    }
}
