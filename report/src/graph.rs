//! Laying out which tasks need which, from left to right.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::{Status, TaskReport};

use super::page::Page;

/// This many tasks with the same state, needs and dependents are drawn as one.
const CROWD: usize = 6;
const MOST_CELLS: usize = 1000;
const MOST_LINES: usize = 4000;

/// Tasks that are connected by needs.
pub struct Figure<'a> {
    pub columns: Vec<Vec<Cell<'a>>>,
}

pub struct Cell<'a> {
    /// Empty where a line only passes through, so that none runs behind a task.
    pub tasks: Vec<&'a TaskReport>,
    /// The rows in the column before that lead here.
    pub from: Vec<usize>,
}

#[derive(Default)]
pub struct Graph<'a> {
    pub figures: Vec<Figure<'a>>,
    /// Tasks that need none and that none needs.
    pub independent: usize,
    /// Tasks in figures that were too large to draw.
    pub left_out: usize,
}

#[derive(Default)]
struct Node<'a> {
    tasks: Vec<&'a TaskReport>,
    needs: BTreeSet<usize>,
    dependents: BTreeSet<usize>,
}

impl<'a> Graph<'a> {
    pub fn of(page: &'a Page) -> Self {
        let nodes = merge_crowds(link(page));
        let (mut graph, mut room) = (Self::default(), (MOST_CELLS, MOST_LINES));
        let mut is_placed = vec![false; nodes.len()];
        for first in 0..nodes.len() {
            let (mut members, mut pending) = (Vec::new(), vec![first]);
            while let Some(at) = pending.pop() {
                if !std::mem::replace(&mut is_placed[at], true) {
                    members.push(at);
                    pending.extend(nodes[at].needs.iter().chain(&nodes[at].dependents));
                }
            }
            members.sort_unstable();
            let tasks: usize = members.iter().map(|&at| nodes[at].tasks.len()).sum();
            if members.len() < 2 {
                graph.independent += tasks;
            } else if let Some(figure) = lay_out(&nodes, &members, &mut room) {
                graph.figures.push(figure);
            } else {
                graph.left_out += tasks;
            }
        }
        graph
    }
}

fn link<'a>(page: &'a Page) -> Vec<Node<'a>> {
    let tasks = &page.report.tasks;
    let index: HashMap<&TaskName, _> = tasks.iter().map(|task| &task.name).zip(0..).collect();
    let mut nodes: Vec<_> =
        tasks.iter().map(|task| Node { tasks: vec![task], ..Node::default() }).collect();
    for (at, task) in tasks.iter().enumerate() {
        let needs = page.task(&task.name).into_iter().flat_map(|task| &task.spec.needs);
        for &need in needs.filter_map(|need| index.get(need)) {
            nodes[at].needs.insert(need);
            nodes[need].dependents.insert(at);
        }
    }
    nodes
}

/// Moves each crowd's tasks into its first node. The others are left with no tasks and no links.
fn merge_crowds(mut nodes: Vec<Node<'_>>) -> Vec<Node<'_>> {
    let mut alike: BTreeMap<(Status, _, _), Vec<usize>> = BTreeMap::new();
    for (at, node) in nodes.iter().enumerate() {
        alike.entry((node.tasks[0].state, &node.needs, &node.dependents)).or_default().push(at);
    }
    let crowds: Vec<_> = alike.into_values().filter(|crowd| crowd.len() >= CROWD).collect();
    let mut gone = BTreeSet::new();
    for crowd in crowds {
        for &other in &crowd[1..] {
            let tasks = std::mem::take(&mut nodes[other]).tasks;
            nodes[crowd[0]].tasks.extend(tasks);
            gone.insert(other);
        }
    }
    for node in &mut nodes {
        node.needs.retain(|at| !gone.contains(at));
        node.dependents.retain(|at| !gone.contains(at));
    }
    nodes
}

/// `room` is how many cells and lines may still be drawn.
fn lay_out<'a>(
    nodes: &[Node<'a>],
    members: &[usize],
    room: &mut (usize, usize),
) -> Option<Figure<'a>> {
    let (mut cells_left, mut lines_left) = *room;
    let mut waiting: BTreeSet<usize> = members.iter().copied().collect();
    // The row in the last column of each node that has a line still to draw.
    let mut rows: BTreeMap<usize, usize> = BTreeMap::new();
    let mut columns = Vec::new();
    while !waiting.is_empty() {
        let is_ready = |at: &&usize| nodes[**at].needs.iter().all(|need| !waiting.contains(need));
        let ready: Vec<_> = waiting.iter().filter(is_ready).copied().collect();
        ready.first()?;
        ready.iter().for_each(|at| _ = waiting.remove(at));
        let goes_on = |at: usize| nodes[at].dependents.iter().any(|it| waiting.contains(it));
        let passing = rows.iter().filter(|(at, _)| goes_on(**at));
        let passing = passing.map(|(&at, &row)| (at, Cell { tasks: Vec::new(), from: vec![row] }));
        let arriving = ready.iter().map(|&at| {
            let from = nodes[at].needs.iter().filter_map(|need| rows.get(need)).copied().collect();
            (at, Cell { tasks: nodes[at].tasks.clone(), from })
        });
        let mut column: Vec<_> = arriving.chain(passing).collect();
        // Level with what they come from, so that few lines cross.
        column.sort_by_cached_key(|(_, cell)| {
            cell.from.iter().sum::<usize>() * 16 / cell.from.len().max(1)
        });
        cells_left = cells_left.checked_sub(column.len())?;
        lines_left =
            lines_left.checked_sub(column.iter().map(|(_, cell)| cell.from.len()).sum())?;
        rows = column.iter().map(|(at, _)| *at).zip(0..).collect();
        columns.push(column.into_iter().map(|(_, cell)| cell).collect());
    }
    *room = (cells_left, lines_left);
    Some(Figure { columns })
}
