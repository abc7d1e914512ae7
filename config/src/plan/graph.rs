//! `needs`: finding the tasks that they name, and refusing cycles.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use deepcode_text::nearest;

use super::draft::Draft;
use super::name::fold;
use super::{Room, TaskSpec};
use crate::document::{Fault, quoted};

/// A draft and the tasks that were made from it.
pub(super) struct Group<'a> {
    pub(super) draft: &'a Draft,
    pub(super) tasks: Range<usize>,
}

/// A needed task, and the offset of the words that ask for it.
#[derive(Clone, Copy)]
struct Edge {
    to: usize,
    at: usize,
}

/// Fills in every task's `needs`.
pub(super) fn link(tasks: &mut [TaskSpec], groups: &[Group], room: &mut Room) -> Result<(), Fault> {
    let names: Vec<_> = tasks.iter().map(|task| task.name.clone()).collect();
    let known: Vec<_> =
        (groups.iter().filter_map(|group| Some((group.draft.name.as_ref()?, group.tasks.clone()))))
            .chain(names.iter().enumerate().map(|(index, name)| (name, index..index + 1)))
            .collect();
    let by_name: HashMap<_, _> = known.iter().map(|(name, tasks)| (name.folded(), tasks)).collect();

    let mut edges = Vec::with_capacity(tasks.len());
    for group in groups {
        let (mut needs, mut seen) = (Vec::new(), HashSet::new());
        let named = group.draft.needs.iter().map(|(name, at)| match by_name.get(&fold(name)) {
            Some(&needed) => Ok((needed, *at)),
            None => Err(unknown(name, known.iter().map(|(name, _)| name.as_str())).at(*at)),
        });
        let own = group.draft.at.unwrap_or_default();
        for need in named.chain(group.draft.after.iter().map(|&at| Ok((&groups[at].tasks, own)))) {
            let (needed, at) = need?;
            let bytes: usize = names[needed.clone()].iter().map(|name| name.as_str().len()).sum();
            room.take(bytes * group.tasks.len()).map_err(|fault| fault.at(at))?;
            needs.extend(needed.clone().filter(|&to| seen.insert(to)).map(|to| Edge { to, at }));
        }
        for task in &mut tasks[group.tasks.clone()] {
            task.needs = needs.iter().map(|edge| names[edge.to].clone()).collect();
            edges.push(needs.clone());
        }
    }
    let Some((cycle, at)) = find_cycle(&edges) else { return Ok(()) };
    let mut path: Vec<_> = cycle.iter().map(|&index| names[index].to_string()).collect();
    if path.len() > 12 {
        let hidden = 8..path.len() - 3;
        path.splice(hidden.clone(), [format!("({} more)", hidden.len())]);
    }
    Err(Fault::new(format!("tasks form a cycle: {}", path.join(" -> ")))
        .at(at)
        .hint("remove one of these `needs`"))
}

fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Fault {
    let hint = match nearest(name, known) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if name.contains(',') => "write each name as its own item: [\"a\", \"b\"]".into(),
        None => "give that `name` to one of the plan's tasks, or remove it from `needs`".into(),
    };
    Fault::new(format!("`needs` names the unknown task {}", quoted(name))).hint(hint)
}

/// A path that ends where it starts, and the offset of its last edge.
fn find_cycle(edges: &[Vec<Edge>]) -> Option<(Vec<usize>, usize)> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        New,
        OnPath,
        Done,
    }
    let mut visits = vec![Visit::New; edges.len()];
    for root in 0..edges.len() {
        if visits[root] != Visit::New {
            continue;
        }
        visits[root] = Visit::OnPath;
        let mut path = vec![(root, edges[root].iter())];
        while let Some((task, rest)) = path.last_mut() {
            match rest.next() {
                None => {
                    visits[*task] = Visit::Done;
                    path.pop();
                }
                Some(&Edge { to, at }) if visits[to] == Visit::OnPath => {
                    let cycle = path.iter().map(|(task, _)| *task).skip_while(|&task| task != to);
                    return Some((cycle.chain([to]).collect(), at));
                }
                Some(&Edge { to, .. }) if visits[to] == Visit::New => {
                    visits[to] = Visit::OnPath;
                    path.push((to, edges[to].iter()));
                }
                Some(_) => {}
            }
        }
    }
    None
}
