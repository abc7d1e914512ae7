//! From an outline to drafts: which items run, and what each waits for.

use itertools::Itertools;

use super::context::Context;
use super::{Item, Outline, Role, State, ancestors};
use crate::document::Fault;
use crate::plan::draft::{Contents, Draft};
use crate::plan::origin::Origin;
use crate::plan::{MAX_TASKS, Work, name, tick, too_large, too_many_tasks};

/// Two stages that are both wider than this meet in one extra task, which keeps `needs` linear in size.
const WIDEST_JOIN: usize = 16;

/// How many items the written dependencies may stand for, in all.
const MOST_STEPS: usize = 2_000_000;

impl Outline {
    /// `name` is what messages call the plan.
    pub(in crate::plan) fn into_contents(
        mut self,
        name: &str,
        origin: &Origin,
    ) -> Result<Contents, Fault> {
        if let Some(problem) = self.problem.take() {
            return Err(problem);
        }
        let needs = self.written_needs()?;
        self.postpone_dependents(&needs);
        let tasks: Vec<_> = self.items.iter().positions(runs).collect();
        if let Some(problem) = tasks.iter().find_map(|&at| self.items[at].problem.take()) {
            return Err(problem);
        } else if let Some(&extra) = tasks.get(MAX_TASKS) {
            return Err(too_many_tasks().at(self.items[extra].at));
        }

        let mut context = Context::new(&self, &tasks, origin);
        let (keys, children) = (tick::keys(&self.items), self.children());
        let draft = |&at: &usize| {
            let item = &self.items[at];
            let has_marks = |at: &usize| !self.items[*at].marks.is_empty();
            let mut draft = Draft::prompt(item.text.clone(), item.at);
            draft.key =
                (has_marks(&at) || children[at].iter().any(has_marks)).then(|| keys[at].clone());
            draft.context = context.of(item);
            draft.is_literal = !self.is_plain;
            draft.stem = (!self.is_plain).then(|| stem(item));
            draft.after = needs[at].iter().filter_map(|it| tasks.binary_search(it).ok()).collect();
            draft
        };
        let mut drafts: Vec<_> = tasks.iter().map(draft).collect();
        let was_cut = context.was_cut;
        let joins = self.link_stages(&tasks, &mut drafts)?;

        if was_cut {
            self.notes
                .push("The text around the tasks is long, so each is given only its start.".into());
        }
        if joins > 0 {
            self.notes
                .push("A task named `phase-done` does nothing: it joins two wide phases.".into());
        }
        let is_finished = drafts.is_empty() && !self.items.is_empty();
        Ok(Contents {
            finished: is_finished.then(|| self.why_finished()),
            notes: self.describe(name),
            drafts,
            tag: self.tag,
            ..Contents::default()
        })
    }

    fn why_finished(&self) -> Fault {
        let left_out = self.left_out();
        let cause =
            if left_out.is_empty() { "all are ticked as done" } else { "all are done or left out" };
        let said = [format!("the plan has no tasks left: {cause}")].into_iter().chain(left_out);
        let said = said
            .chain(self.if_finished.clone())
            .map(|it| it.trim_end_matches('.').to_owned())
            .join(". ");
        Fault::new(said).hint("mark one as open, or add one")
    }

    /// For each open task, the unfinished items that it depends on, with groups written out.
    fn written_needs(&self) -> Result<Vec<Vec<usize>>, Fault> {
        let (items, children) = (&self.items, self.children());
        let mut needs = vec![Vec::new(); items.len()];
        let (mut seen_by, mut steps) = (vec![usize::MAX; items.len()], 0);
        for (index, item) in items.iter().enumerate().filter(|(_, item)| runs(item)) {
            // Work that is a part of something cannot also wait for the whole of it.
            ancestors(items, index).chain([index]).for_each(|at| seen_by[at] = index);
            for run in &item.needs {
                let mut pending: Vec<_> = run.clone().rev().collect();
                while let Some(at) = pending.pop() {
                    steps += 1;
                    if steps > MOST_STEPS {
                        return Err(too_large().at(item.at));
                    }
                    let (other, is_new) = (&items[at], seen_by[at] != index);
                    seen_by[at] = index;
                    if !is_new || other.role == Role::Step || other.is_settled() {
                        continue;
                    } else if other.role == Role::Task || other.state != State::Open {
                        needs[index].push(at);
                    }
                    pending.extend(children[at].iter().rev());
                }
            }
        }
        Ok(needs)
    }

    fn postpone_dependents(&mut self, needs: &[Vec<usize>]) {
        let mut dependents = vec![Vec::new(); needs.len()];
        for (index, needs) in needs.iter().enumerate() {
            needs.iter().for_each(|&need| dependents[need].push(index));
        }
        let is_postponed = |item: &Item| matches!(item.state, State::Postponed(_));
        let causes: Vec<_> = self.items.iter().positions(is_postponed).collect();
        for cause in causes {
            let state = State::Postponed(format!("waiting for {}", self.items[cause].label()));
            let mut pending = dependents[cause].clone();
            while let Some(at) = pending.pop() {
                if self.items[at].state == State::Open {
                    self.items[at].state = state.clone();
                    pending.extend(&dependents[at]);
                }
            }
        }
    }

    /// Makes each stage wait for the one before. Returns how many joining tasks that took.
    fn link_stages(&self, tasks: &[usize], drafts: &mut Vec<Draft>) -> Result<usize, Fault> {
        let item = |draft: usize| &self.items[tasks[draft]];
        let staged: Vec<_> = (0..tasks.len()).filter(|&it| item(it).stage.is_some()).collect();
        let mut before = Vec::new();
        for stage in staged.chunk_by(|&a, &b| item(a).stage == item(b).stage) {
            let (first, last) = (stage[0], stage[stage.len() - 1]);
            if before.len().min(stage.len()) > WIDEST_JOIN {
                let mut join = Draft::inline(Work::Command("true".into()));
                (join.at, join.stem) = (Some(item(first).at), Some("phase-done".into()));
                join.after = std::mem::replace(&mut before, vec![drafts.len()]);
                drafts.push(join);
            }
            for &draft in stage {
                if let Some(&later) = drafts[draft].after.iter().find(|&&need| need > last) {
                    let (own, later) = (item(draft).label(), item(later).label());
                    let cause = format!("{own} depends on {later}, which the plan puts after it");
                    let hint = format!("put {own} after {later}, or remove the dependency");
                    return Err(Fault::new(cause).at(item(draft).at).hint(hint));
                }
                drafts[draft].after.extend(&before);
                drafts[draft].after.sort_unstable();
            }
            before = stage.to_vec();
        }
        Ok(drafts.len() - tasks.len())
    }
}

fn runs(item: &Item) -> bool {
    item.role == Role::Task && item.state == State::Open
}

/// The id, by which the plan knows it, and a few words.
fn stem(item: &Item) -> String {
    let id = item
        .id
        .split(|c: char| !c.is_alphanumeric() && c != '.')
        .filter(|it| !it.is_empty())
        .join("-");
    let name = format!("{}-{}", deepcode_text::head_chars(&id, 28), name::summary(&item.title, 3));
    name.trim_matches('-').into()
}
