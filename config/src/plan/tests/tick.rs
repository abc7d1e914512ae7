//! Marking tasks as done.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn load_ticking(name: &str, content: &[u8]) -> Result<Plan, InputError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    let flags = Layer { tick: Some(true), ..Layer::default() };
    let request = PlanRequest { source: Some(PlanSource::File(path)), flags, ..Default::default() };
    load(request, &around(Some(folder.path())))
}

fn ticks(name: &str, content: impl AsRef<[u8]>) -> Vec<Tick> {
    load_ticking(name, content.as_ref())
        .unwrap()
        .tasks
        .into_iter()
        .map(|task| task.tick.unwrap())
        .collect()
}

fn done(tick: &Tick, text: &str) -> String {
    String::from_utf8(tick.done(text.as_bytes(), 0).unwrap()).unwrap()
}

const SAMPLES: [(&str, &str); 7] = [
    ("p.md", SPEC_KIT),
    ("p.md", KIRO),
    ("p.md", OPENSPEC),
    ("p.md", HEADINGS),
    ("p.json", TASK_MASTER),
    ("p.json", RALPH),
    ("p.jsonl", BEADS),
];

#[test]
fn each_tick_takes_one_task_off_the_plan_and_can_be_undone() {
    for (name, text) in SAMPLES {
        let (all, mut now) = (tasks(name, text), text.to_owned());
        for (index, tick) in ticks(name, text).iter().enumerate() {
            assert_eq!(names(&tasks(name, &now)), names(&all[index..]));
            let after = done(tick, &now);
            assert_eq!(done(tick, &after), after);
            assert_eq!(tick.undone(after.as_bytes(), now.as_bytes()).unwrap(), now.as_bytes());
            now = after;
        }
        assert_refused(load_file(name, now), &["no tasks left"]);
    }
}

#[test]
fn nothing_else_in_the_file_changes() {
    let forms: [fn(&str) -> Vec<u8>; 4] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replacen('\n', "\r\n", 3).trim_end().into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for ((name, text), form) in SAMPLES.into_iter().cartesian_product(forms) {
        let tick = &ticks(name, form(text))[1];
        assert_eq!(tick.done(&form(text), 0).unwrap(), form(&done(tick, text)));
    }
    let first = |name, text| done(&ticks(name, text)[0], text);
    assert_eq!(first("p.md", SPEC_KIT), SPEC_KIT.replace("[ ] T002", "[x] T002"));
    let both = TASK_MASTER.replace("in-progress", "done").replacen("pending", "done", 1);
    assert_eq!(first("p.json", TASK_MASTER), both);
    let closed = r#""status":"closed","closed_at":"1970-01-01T00:00:01Z","priority":0"#;
    assert_eq!(first("p.jsonl", BEADS), BEADS.replace(r#""status":"open","priority":0"#, closed));
}

#[test]
fn a_group_is_ticked_with_its_last_child_and_unticked_with_any() {
    let ticks = ticks("p.md", KIRO);
    let one = done(&ticks[0], KIRO);
    assert_has(&one, &["[-] 2. Keep", "[x] 2.2"], &[]);
    let both = done(&ticks[1], &one);
    assert_has(&both, &["[x] 2. Keep", "[ ]* 2.4"], &[]);
    let undone = ticks[0].undone(both.as_bytes(), KIRO.as_bytes()).unwrap();
    assert_eq!(undone, KIRO.replace("[ ] 2.3", "[x] 2.3").as_bytes());
}

#[test]
fn a_task_is_found_after_edits_and_never_mistaken() {
    let tick = &ticks("p.md", "- [ ] 1.1 Add the table\n- [ ] 1.2 Write docs")[0];
    for (edited, found) in [
        ("New\n\n- [ ] 1.0 First\n- [ ] 1.1 Add the big table", "[x] 1.1"),
        ("- [ ] 1.1 Plan it\n- [ ] 1.2 Add the table", "[x] 1.2"),
    ] {
        assert_has(&done(tick, edited), &[found], &["[x] 1.0", "[x] 1.1 Plan"]);
    }
    assert_eq!(tick.done(b"- [ ] 1.1 Write docs\n- [ ] 1.2 Ship", 0), None);
    assert_eq!(tick.done(b"\xff", 0), None);
    let twins = "- [ ] a\n- [ ] a\n- [ ] a b";
    let ticks = ticks("p.md", twins);
    assert_eq!(done(&ticks[1], twins), "- [ ] a\n- [x] a\n- [ ] a b");
    assert_eq!(ticks[0].done(b"- [ ] a b", 0), None);
}

#[test]
fn marks_merge_whatever_lines_they_are_on() {
    let base = "- [ ] T001 Add a\n- [ ] T002 Add b\n- [ ] T003 Add c\n";
    let tick = &ticks("p.md", base)[0];
    let merge = |ours: &str, theirs: &str| {
        tick.merge(base.as_bytes(), ours.as_bytes(), theirs.as_bytes())
            .map(|it| String::from_utf8(it).unwrap())
    };
    let edit = |text: &str| text.replace("Add a", "Add a soon").replace("[ ] T002", "[x] T002");
    let ticked = done(tick, base);
    assert_eq!(merge(&ticked, &edit(base)), Some(edit(&ticked)));
    assert_eq!(merge(&base.replace("Add b", "x"), &base.replace("Add b", "y")), None);
}

#[test]
fn the_tag_that_was_read_is_the_one_that_is_ticked() {
    let tag = |status| format!(r#"{{"tasks": [{{"id": 1, "title": "a", "status": "{status}"}}]}}"#);
    let file = |a, b| format!(r#"{{"a": {}, "b": {}}}"#, tag(a), tag(b));
    let tick = &ticks("p.json", file("done", "pending"))[0];
    assert_eq!(done(tick, &file("pending", "pending")), file("pending", "done"));
}

#[test]
fn a_plan_that_cannot_say_what_is_done_is_refused() {
    for (name, text, cause) in [
        ("p.toml", "tasks = ['a']", "no boxes or statuses"),
        ("p.md", "- a", "no boxes or statuses"),
        (
            "p.md",
            "## Task 1\n- [ ] a\n## Task 2\nb",
            "p.md:3: cannot tick the plan: this task has no box",
        ),
    ] {
        assert_refused(load_ticking(name, text.as_bytes()), &[cause]);
    }
    assert_refused(
        load_file("p.md", "---\ntick: true\n---\n- [ ] a"),
        &["not a file in this checkout"],
    );
}

const PIECES: &[&str] = &[
    "\n",
    "\r",
    "  ",
    "\n- [ ] ",
    "\n  - [ ] ",
    "\n## ",
    "Task 2",
    "T004",
    "2.1 ",
    " depends on ",
    "-",
    "é",
    "```",
    "<!--",
    "-->",
    "[P]",
    "**",
    "\n> ",
    "\u{a0}",
    "\"",
    ",",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_plan_is_refused_or_can_be_ticked(
        (name, text) in prop::sample::select(&SAMPLES[..]),
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(PIECES)), 1..8),
    ) {
        let mut text = text.to_owned();
        for (at, piece) in damage {
            text.insert_str(text.floor_char_boundary(at.index(text.len())), piece);
        }
        let tasks = load_ticking(name, text.as_bytes()).map(|plan| plan.tasks).unwrap_or_default();
        for tick in tasks.iter().filter_map(|task| task.tick.as_ref()) {
            let after = done(tick, &text);
            prop_assert_ne!(&after, &text);
            prop_assert_eq!(after.lines().count(), text.lines().count());
        }
    }
}
