//! Comparing two texts by lines, and two lines by words.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};
use itertools::Itertools;

use crate::address::Layout;

/// The unchanged lines that are shown around a change.
const CONTEXT: usize = 3;
/// How far down a hunk a line's new version is looked for.
const LOOK_AHEAD: usize = 8;
/// Longer lines are not compared by words.
const LONGEST: usize = 2000;

/// One row on the screen. Lines count from 0, and sides are the old and the new.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub lines: [Option<usize>; 2],
    pub is_changed: bool,
    /// The old line and the new one that took its place, if this row has either.
    pub pair: Option<[usize; 2]>,
    /// Whether it is too far from any change to be shown at first.
    pub is_folded: bool,
}

fn compare<'a>(sides: [&[&'a str]; 2], algorithm: Algorithm) -> (Diff, InternedInput<&'a str>) {
    let mut input = InternedInput::default();
    input.update_before(sides[0].iter().copied());
    input.update_after(sides[1].iter().copied());
    (Diff::compute(algorithm, &input), input)
}

/// Every line of both sides, in the order in which it is read.
pub fn rows(sides: [&[&str]; 2], layout: Layout) -> Vec<Row> {
    let (mut diff, input) = compare(sides, Algorithm::Histogram);
    diff.postprocess_lines(&input);
    let wide = |range: Range<u32>| range.start as usize..range.end as usize;
    let end = sides.map(|side| side.len()..side.len());
    let hunks = diff.hunks().map(|hunk| ([wide(hunk.before), wide(hunk.after)], false));
    let (mut rows, mut at) = (Vec::new(), [0, 0]);
    for ([old, new], is_end) in hunks.chain([(end, true)]) {
        let same = old.start - at[0];
        let kept = [if rows.is_empty() { 0 } else { CONTEXT }, if is_end { 0 } else { CONTEXT }];
        // A fold takes a row itself.
        let folded = if same > kept[0] + kept[1] + 2 { kept[0]..same - kept[1] } else { 0..0 };
        rows.extend((0..same).map(|n| Row {
            lines: at.map(|line| Some(line + n)),
            is_changed: false,
            pair: None,
            is_folded: folded.contains(&n),
        }));
        let aligned = align(sides, [old.clone(), new.clone()]);
        let shown = |shows: [bool; 2]| {
            aligned.iter().filter_map(move |both| {
                let lines = [0, 1].map(|side| both[side].filter(|_| shows[side]));
                let pair = both[0].zip(both[1]).map(Into::into);
                (lines != [None; 2]).then_some(Row {
                    lines,
                    is_changed: true,
                    pair,
                    is_folded: false,
                })
            })
        };
        match layout {
            Layout::Split => rows.extend(shown([true; 2])),
            Layout::Unified => rows.extend(shown([true, false]).chain(shown([false, true]))),
        }
        at = [old.end, new.end];
    }
    rows
}

/// Puts the lines of a hunk side by side: those that are alike, and the others in their order.
fn align(sides: [&[&str]; 2], [old, new]: [Range<usize>; 2]) -> Vec<[Option<usize>; 2]> {
    let (mut aligned, mut next) = (Vec::new(), [old.start, new.start]);
    let mut fill_to = |next: &mut [usize; 2], ends: [usize; 2]| {
        let pairs = (next[0]..ends[0]).zip_longest(next[1]..ends[1]);
        aligned.extend(pairs.map(|it| <[_; 2]>::from(it.left_and_right())));
        *next = ends;
    };
    for at in old.clone() {
        let mut near = (next[1]..new.end).take(LOOK_AHEAD);
        if let Some(other) = near.find(|&other| are_alike(sides[0][at], sides[1][other])) {
            fill_to(&mut next, [at, other]);
            fill_to(&mut next, [at + 1, other + 1]);
        }
    }
    fill_to(&mut next, [old.end, new.end]);
    aligned
}

/// Whether what they share at their starts and ends is at least half of each. That is quick to find.
fn are_alike(old: &str, new: &str) -> bool {
    let [old, new] = [old, new].map(|line| line.trim().as_bytes());
    let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b);
    (start + end.count()) * 2 >= old.len().max(new.len()).max(8)
}

/// The bytes in which each line differs from the other. None, if they have little in common.
pub fn changed_words(lines: [&str; 2]) -> [Vec<Range<usize>>; 2] {
    let mut changed = [Vec::<Range<usize>>::new(), Vec::new()];
    if lines.iter().any(|line| line.len() > LONGEST || line.trim().is_empty()) {
        return changed;
    }
    let words = lines.map(words);
    for hunk in compare([&words[0], &words[1]], Algorithm::Myers).0.hunks() {
        for (side, range) in [hunk.before, hunk.after].into_iter().enumerate() {
            let offset =
                |at: u32| words[side][..at as usize].iter().map(|it| it.len()).sum::<usize>();
            let bytes = offset(range.start)..offset(range.end);
            match changed[side].last_mut() {
                _ if bytes.is_empty() => {}
                Some(last) if lines[side][last.end..bytes.start].trim().is_empty() => {
                    last.end = bytes.end
                }
                _ => changed[side].push(bytes),
            }
        }
    }
    let shortest = (0..2).min_by_key(|&side| lines[side].trim().len()).unwrap_or_default();
    let differing: usize =
        changed[shortest].iter().map(|it| lines[shortest][it.clone()].trim().len()).sum();
    if differing * 10 > lines[shortest].trim().len() * 6 { Default::default() } else { changed }
}

/// Runs of letters and digits, and each other character alone.
fn words(line: &str) -> Vec<&str> {
    let is_word = |c: char| (c.is_alphanumeric() && c.len_utf8() < 3) || c == '_';
    let (mut words, mut rest) = (Vec::new(), line);
    while let Some(first) = rest.chars().next() {
        let run = rest.find(|c| !is_word(c)).unwrap_or(rest.len());
        let (word, after) = rest.split_at(run.max(first.len_utf8()));
        words.push(word);
        rest = after;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rows_have_both_texts_and_fold_no_change() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let old: Vec<_> =
                (0..random.usize(..60)).map(|_| ["a", "b", "c", "d"][random.usize(..4)]).collect();
            let mut new = old.clone();
            for _ in 0..random.usize(..4) {
                let at = random.usize(..=new.len());
                let end = (at + random.usize(..4)).min(new.len());
                new.splice(at..end, vec!["x"; random.usize(..4)]);
            }
            for layout in [Layout::Unified, Layout::Split] {
                let rows = rows([&old, &new], layout);
                for (side, text) in [&old, &new].into_iter().enumerate() {
                    assert!(rows.iter().filter_map(|row| row.lines[side]).eq(0..text.len()));
                }
                for row in rows {
                    let is_same = row.lines[0].map(|at| old[at]) == row.lines[1].map(|at| new[at]);
                    assert!(if row.is_changed { !row.is_folded } else { is_same });
                }
            }
        }
    }

    #[test]
    fn a_changed_line_stands_beside_its_new_version() {
        let (old, new) =
            (["return link(target);"], ["// Why.", "", "return link(encode(target));"]);
        let lines = Vec::from_iter(rows([&old, &new], Layout::Split).iter().map(|row| row.lines));
        assert_eq!(lines, [[None, Some(0)], [None, Some(1)], [Some(0), Some(2)]]);
    }

    #[test]
    fn words_are_marked_only_in_lines_that_are_alike() {
        let lines = ["let größe = old(1);", "let größe = new(1, 2);"];
        let changed = changed_words(lines);
        let marked = [0, 1]
            .map(|side| Vec::from_iter(changed[side].iter().map(|it| &lines[side][it.clone()])));
        assert_eq!(marked, [vec!["old"], vec!["new", ", 2"]]);
        assert!(changed_words(["one two three", "four five six"]).iter().all(Vec::is_empty));
    }
}
