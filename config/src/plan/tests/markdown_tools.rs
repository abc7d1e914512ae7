//! Markdown as other tools write it.

use super::*;

#[track_caller]
fn assert_graph(text: &str, expected: &str) {
    assert_eq!(graph(&tasks("p.md", text)), expected, "{text}");
}

#[test]
fn spec_kit() {
    let Plan { tasks, notes, .. } = load_file("p.md", SPEC_KIT).unwrap();
    assert_eq!(
        graph(&tasks),
        "T002 T003 T004<T002,T003 T005<T002,T003 T006<T002,T003,T004 T007<T004,T005,T006"
    );
    assert_eq!(names(&tasks)[2], "T004-add-desk-service");
    let prompts = texts(&tasks);
    assert!(
        prompts[0].starts_with("T002 Add the loan model in `src/loan.py`\n\nThat is your task")
    );
    let context = ["tables for the later phases", "specs/004-lending/", "Dates are in UTC"];
    assert_has(prompts[0], &context, &["T003", "T000", "Borrowing", "[P]"]);
    assert_has(prompts[3], &["{{item}} is due", "Phase 2", "### Services"], &["Routes"]);
    assert_has(prompts[5], &["- [ ] `POST /loans`", "a member can borrow"], &[]);
    assert_has(
        &notes.join("\n"),
        &["spec-kit", "1 task is done", "checklist, not tasks: \"Every route"],
        &[],
    );
    assert_refused(load_file("p.md", SPEC_KIT.replace("[ ]", "[x]")), &["no tasks left"]);
}

#[test]
fn kiro_and_openspec() {
    let Plan { tasks, notes, .. } = load_file("p.md", KIRO).unwrap();
    assert_eq!(graph(&tasks), "2.2 2.3<2.2 3<2.3 3.1<3 4.1<3.1 4.2<4.1");
    assert_has(texts(&tasks)[0], &["- Keep one file", "2. Keep recipes"], &["Add search"]);
    assert_has(texts(&tasks)[2], &["Multiply", "separate tasks:\n- 3.1 Test the rounding"], &[]);
    assert!(notes.contains(&"Left out as optional: 2.4.".into()), "{notes:?}");
    assert_graph("- [ ] Setup\n  - [ ] T001 a\n  - [ ] T002 b", "T001 T002<T001");
    assert_graph(OPENSPEC, "1.2 2.1<1.2 reject<2.1");
    assert_graph("- [ ] 1. a\n  - [ ]* 1.1 b\n- [ ]* 2. c\n  - [ ] 2.1 d\n- [ ] 3. e", "1 3<1");
    assert_refused(
        load_file("p.md", "- [-] T001 a\n- [ ] T002 b"),
        &["p.md:1: this box is neither"],
    );
}

#[test]
fn a_heading_for_each_task() {
    let Plan { tasks, notes, .. } = load_file("p.md", HEADINGS).unwrap();
    assert_eq!(graph(&tasks), "Task-2 Task-3<Task-2");
    let own = ["Task 2: The alarm\n", "echo \"{{item}}\"", "## Limits", "Step 3", "wake the user"];
    assert_has(texts(&tasks)[0], &own, &["snooze", "The clock"]);
    assert_has(&notes.join("\n"), &["1 task is done", "outside the tasks are not run: 1"], &[]);
    for (text, expected) in [
        ("## Task 1: a ✅\n## Task 2: b\n**Status**: done\n## Task 3: c\n- d\n- e", "Task-3"),
        ("### T001 [P] a\n### T002: b [P]\n### T003 c", "T001 T002 T003<T001,T002"),
        ("## Phase 1\n### - [x] 1. a\n### - [ ] 2. b\n## Phase 2\n### - [ ] 3. c", "2 3<2"),
        ("## Phase 1\n- [ ] a\n## Phase 2\n### Task 1: b\n- [ ] c", "Phase-1 Task-1<Phase-1"),
        (
            "## Task 1: Auto-complete\n## Task 2: Read `[x]` boxes\n## Task 3: c - DONE",
            "Task-1 Task-2<Task-1",
        ),
        ("## Step 1: a\n- b\n- c\n## Step 2: d", "Step-1 Step-2<Step-1"),
        ("## Task 1: a\n- [ ] 1.1 b\n- [ ] 1.2 c", "1.1 1.2<1.1"),
        ("### US-001: a\n- [ ] b\n### US-002: c\n- [ ] d", "US-001 US-002<US-001"),
        ("## T2-001 a\n## T2-002 b\n**Depends On**: T2-001", "T2 T2<T2"),
    ] {
        assert_graph(text, expected);
    }
    let stray = "## Task 1: a\n```\nx\n## Task 2: b\n```\n## Task 3: c";
    assert_refused(load_file("p.md", stray), &["p.md:4: this task is inside a code block"]);
    let finished = "# P\n**Status:** ✅ Complete\n## Task 1: a\n## Task 2: b";
    assert_refused(load_file("p.md", finished), &["p.md:2: the plan says that it is complete"]);
}

#[test]
fn a_section_with_a_tasks_id_goes_to_that_task() {
    let tasks =
        tasks("p.md", "- [ ] T001 a\n- [ ] T002 b\n# Details\n## T001\nfirst\n## T002\nsecond");
    assert_has(texts(&tasks)[0], &["first"], &["second"]);
}

#[test]
fn dependencies_in_words() {
    let plan = |words| {
        format!(
            "- [ ] T001 [P] a\n- [ ] T002 [P] b\n- [x] T003 [P] c\n- [ ] T004 [P] d\n- [ ] T005 [P] e {words}"
        )
    };
    for (words, needs) in [
        ("(depends on T001-T004)", "<T001,T002,T004"),
        ("(Depends on T001–T002 and T004 tests)", "<T001,T002,T004"),
        ("\n  - **Dependencies**: T001 (the model), T003, `T004`", "<T001,T004"),
        ("blocked by T002 through T004.", "<T002,T004"),
        ("after T002", "<T002"),
        ("after 2 retries; depends on 4 services; depends on Python 3.11", ""),
        ("does not depend on T001, and T002 depends on T004", ""),
        ("\n  ```\n  depends on T001\n  ```", ""),
    ] {
        assert_graph(&plan(words), &format!("T001 T002 T004 T005{needs}"));
    }
    assert_refused(
        load_file("p.md", plan("(depends on T009)")),
        &["p.md:5: T005 depends on `T009`, which is not"],
    );
    assert_graph("- [x] T001 a (depends on T009)\n- [ ] T002 b", "T002");
    let forward = "- [ ] T001 a (depends on T002)\n- [ ] T002 b";
    assert_refused(
        load_file("p.md", forward),
        &["T001 depends on T002, which the plan puts after it"],
    );
    let group = "- [ ] 1. a\n- [ ] 1.1 b\n- [ ] 1.2 c\n- [ ] 2. d\n  - _Depends: 1_\n  - _Requirements: 9.1_";
    assert_graph(group, "1.1 1.2<1.1 2<1.1,1.2");
}

#[test]
fn a_plain_list_stays_parallel_and_phases_and_numbers_do_not() {
    assert_graph(
        "## Web\n- [ ] a\n- [ ] ABC-12 b\n## Server\n- [ ] 404 page",
        "a ABC-12 404".to_lowercase().as_str(),
    );
    assert_graph("- **Phase 1**\n  - [ ] a\n- **Phase 2**\n  - [ ] b", "a b<a");
    assert_graph("1. a\n2. b\n\n- c", "a b<a c");
    assert_graph(
        "## Phase 1\n- [ ] a\n- [ ] b\n## Phase 2\n- [ ] c\n## Success criteria\n- [ ] d",
        "a b<a c<b",
    );
    assert_eq!(load_file("p.md", "# T\n- [ ] a\n- [ ] b").unwrap().notes, [""; 0]);
    let tasks = tasks("p.md", "Use British spelling.\n## Web\n- a\n## Server\n- b\n## Notes\n- c");
    assert_eq!(graph(&tasks), "a b");
    assert_has(texts(&tasks)[0], &["British", "## Web", "- c"], &["Server"]);
    let document = format!("# D\n## Why\n{}- a\n## How\n- b", "Some prose.\n\n".repeat(5));
    assert_refused(load_file("p.md", document), &["nothing says which items are tasks"]);
}

#[test]
fn a_list_in_a_tools_folder_is_in_order_and_has_its_documents() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("openspec/tasks.md");
    std::fs::create_dir(path.parent().unwrap()).unwrap();
    std::fs::write(&path, "- [ ] a\n- [ ] b").unwrap();
    std::fs::write(path.with_file_name("design.md"), "").unwrap();
    let request = PlanRequest { source: Some(PlanSource::File(path)), ..Default::default() };
    let tasks = load(request, &around(Some(folder.path()))).unwrap().tasks;
    assert_eq!(graph(&tasks), "a b<a");
    assert_has(texts(&tasks)[0], &["`openspec/tasks.md`", "folder: design.md."], &[]);
}

#[test]
fn ralphs_list_and_spec_kits_are_in_order_whatever_their_items_are_called() {
    let list = "- [ ] B001 a\n- [ ] B002 b";
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("specs/001-shop")).unwrap();
    for (file, expected) in [
        ("fix_plan.md", "b001 b002<b001"),
        ("@fix_plan.md", "b001 b002<b001"),
        ("specs/001-shop/tasks.md", "b001 b002<b001"),
        ("specs/001-shop/todo.md", "b001 b002"),
        ("tasks.md", "b001 b002"),
    ] {
        let path = folder.path().join(file);
        std::fs::write(&path, list).unwrap();
        let request = PlanRequest { source: Some(PlanSource::File(path)), ..Default::default() };
        let tasks = load(request, &around(Some(folder.path()))).unwrap().tasks;
        assert_eq!(graph(&tasks), expected, "{file}");
    }
}

#[test]
fn a_phase_may_have_a_letter_before_its_number() {
    let text = "## Phase B0: Tests First\n- [ ] a\n## Phase B1: Code\n- [ ] b";
    assert_graph(text, "a b<a");
    assert_has(texts(&tasks("p.md", text))[0], &["as an expected failure"], &[]);
}

#[test]
fn a_star_after_the_number_or_a_heading_makes_a_task_optional() {
    let text = "- [ ] 1.1 a\n- [ ] 1.2* (P) b\n- [ ] *1.3* c\n- [ ] **1.4** d";
    let Plan { tasks, notes, .. } = load_file("p.md", text).unwrap();
    assert_eq!(graph(&tasks), "1.1 1.3<1.1 1.4<1.3");
    assert!(notes.contains(&"Left out as optional: 1.2.".into()), "{notes:?}");
    for (heading, expected) in [
        ("Optional / Backlog", "T001"),
        ("Future work", "T001"),
        ("Optional arguments", "T001 T002<T001"),
        ("Backlog", "T001 T002<T001"),
    ] {
        assert_graph(&format!("## Now\n- [ ] T001 a\n## {heading}\n- [ ] T002 b"), expected);
    }
    assert_graph("# Future work\n- [ ] T001 a", "T001");
    assert_graph("## Now\n- [ ] a\n## Optional\n- [ ] b", "a b");
}

#[test]
fn phases_are_the_tasks_if_the_only_boxes_are_criteria() {
    let plan = |end| format!("## Phase 1: Store\n- a table\n## Phase 2: Show\n- a page\n{end}");
    let Plan { tasks, notes, .. } =
        load_file("p.md", plan("## Final review gate\n- [ ] It is fast")).unwrap();
    assert_eq!(graph(&tasks), "Phase-1 Phase-2<Phase-1");
    assert_has(&notes.join("\n"), &["outside the tasks are not run: 1"], &[]);
    assert_graph(&plan("### Exit criteria\n- [ ] It loads"), "Phase-1 Phase-2<Phase-1");
    assert_graph(&plan("## To do\n- [ ] a\n- [ ] b"), "a b");
    let finished = plan("## Success criteria\n- [x] It is fast");
    assert_refused(load_file("p.md", finished), &["no tasks left"]);
}

#[test]
fn another_tools_front_matter_is_neither_an_error_nor_our_settings() {
    let load = |front: &str| load_file("plan", format!("---\n{front}\n---\n- [ ] T001 a"));
    let plan = load("mode: agent\ntags:\n- x\nmodel: big\npush: true\ncheck: make").unwrap();
    assert_eq!((plan.settings.workers.model, plan.settings.branches.push), (None, false));
    assert_eq!(plan.settings.checks.check.as_deref(), Some("make"));
    assert_has(&plan.notes.join("\n"), &["not taken as settings: `model`, `push`"], &[]);
    let plan = load("title: x\ndeepcode:\n  model: big").unwrap();
    assert_eq!(plan.settings.workers.model.as_deref(), Some("big"));
    assert_eq!(load("description: Tasks: all of them").unwrap().tasks.len(), 1);
    for typo in ["description: x\nchek: make", "timout: 1h", "title: x\ndeepcode: {modle: big}"] {
        assert_refused(load(typo), &["unknown key", "did you mean"]);
    }
    assert_refused(load_file("p.md", "---\njobs: 2\nretries: 1\n---\n- a"), &["`repairs`"]);
}

#[test]
fn wide_phases_and_long_context_stay_within_the_limits() {
    let phase = |from: usize| (from..from + 1000).map(|id| format!("- [ ] T{id} [P] a\n")).join("");
    let text =
        format!("{}\n## Phase 1\n{}## Phase 2\n{}", "word ".repeat(20_000), phase(1), phase(1001));
    let Plan { tasks, notes, .. } = load_file("p.md", text).unwrap();
    assert_eq!(tasks.iter().map(|task| task.needs.len()).sum::<usize>(), 2000);
    assert_eq!((needs(&tasks[1999]), tasks[2000].needs.len()), (vec!["phase-done"], 1000));
    assert_has(texts(&tasks)[1999], &["## Phase 2", "word word", "[…]"], &[]);
    assert_has(&notes.join("\n"), &["only its start", "`phase-done`"], &[]);
}
