//! The files of Task Master, Ralph and Beads.

use serde_json::json;

use super::*;

#[test]
fn task_master() {
    let Plan { tasks, notes, .. } = load_file("p.json", TASK_MASTER).unwrap();
    assert_eq!(graph(&tasks), "2 3<2");
    let parts = [
        "Task 2: Book a room\n\nA guest picks",
        "Details: Two bookings",
        "Test strategy: Book one",
        "Subtask 2.1 is done already",
        "Use one transaction",
        "small hotel",
    ];
    assert_has(texts(&tasks)[0], &parts, &["It has two dates", "high"]);
    let said =
        ["tag `master`", "cancelled: 4", "deferred: 5", "waiting for 5: 6", "open tasks: `spa`"];
    assert_has(&notes.join("\n"), &said, &[]);
}

#[test]
fn task_masters_tags_and_its_older_layout() {
    let task = |id: u8, needs: &[u8]| json!({"id": id, "title": "a", "status": "pending", "dependencies": needs});
    let load = |tasks| load_file("p.json", json!({"meta": {}, "tasks": tasks}).to_string());
    assert_eq!(graph(&load([task(1, &[2]), task(2, &[])]).unwrap().tasks), "1<2 2");
    assert_refused(load([task(1, &[2]), task(2, &[1])]), &["cycle: 1-a -> 2-a -> 1-a"]);
    assert_refused(load([task(1, &[7]), task(2, &[])]), &["1 depends on `7`, which is not"]);
    assert_refused(load([task(1, &[]), task(1, &[])]), &["two tasks have the id `1`"]);
    assert_refused(
        load_file("p.json", TASK_MASTER.replace("master", "main")),
        &["several tags", "use-tag"],
    );

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(".taskmaster/tasks/tasks.json");
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, TASK_MASTER).unwrap();
    std::fs::write(folder.path().join(".taskmaster/state.json"), r#"{"currentTag": "spa"}"#)
        .unwrap();
    let stored = serde_json::to_string(&StoredPlan::open(Some(&path)).unwrap()).unwrap();
    let plan =
        load_in("", PlanRequest { source: Some(PlanSource::File(path)), ..Default::default() })
            .unwrap();
    assert_eq!(names(&plan.tasks), ["1-book-massage"]);

    drop(folder);

    let stored: StoredPlan = serde_json::from_str(&stored).unwrap();
    assert_eq!(stored.tasks(b"", &plan.settings, &around(None)).unwrap(), plan.tasks);
}

#[test]
fn ralph() {
    let Plan { tasks, notes, .. } = load_file("p.json", RALPH).unwrap();
    assert_eq!(graph(&tasks), "US-002 US-003<US-002");
    let parts =
        ["One tap", "Acceptance criteria:\n- The date is kept\n- Typecheck", "water plants"];
    assert_has(texts(&tasks)[0], &parts, &["Notes", "nine"]);
    assert_has(&notes.join("\n"), &["1 task is done", "--into ralph/watering"], &[]);
    assert_refused(load_file("p.json", RALPH.replace("false", "true")), &["no tasks left"]);

    let story =
        |id, needs: &[&str]| json!({"id": id, "title": "a", "passes": false, "dependsOn": needs});
    let stories = json!([story("S1", &["S3"]), story("S2", &[]), story("S3", &[])]);
    assert_eq!(graph(&load_file("p.json", stories.to_string()).unwrap().tasks), "S1<S3 S2 S3");
}

#[test]
fn beads() {
    let Plan { tasks, notes, .. } = load_file("p.jsonl", BEADS).unwrap();
    assert_eq!(graph(&tasks), "map-4 map-2<map-4 map-3<map-4 map-5<map-2,map-3");
    assert_has(texts(&tasks)[1], &["Design: Use A*", "It avoids rivers", "Walking only"], &[]);
    assert_has(
        &notes.join("\n"),
        &["deleted: map-7", "deferred: map-8", "waiting for map-8: map-9"],
        &[],
    );
    let listed = format!("[{}]", BEADS.lines().join(","));
    assert_eq!(load_file("p", listed).unwrap().tasks, tasks);
    assert_refused(
        load_file("p.jsonl", format!("{BEADS}<<<<<<< HEAD\n")),
        &["p.jsonl:10: invalid JSON"],
    );
}

#[test]
fn beads_families() {
    let issue = |id, kind, status, blockers: &[&str]| {
        let links: Vec<_> =
            blockers.iter().map(|id| json!({"depends_on_id": id, "type": "blocks"})).collect();
        json!({"id": id, "title": "a", "issue_type": kind, "status": status, "dependencies": links})
    };
    let issues = [
        issue("b-1", "epic", "open", &["b-1.1", "b-1.2"]),
        issue("b-1.1", "task", "open", &["b-1"]),
        issue("b-1.2", "task", "open", &["b-99"]),
        issue("b-2", "feature", "open", &[]),
        issue("b-2.1", "task", "open", &[]),
        issue("b-3", "epic", "deferred", &[]),
        issue("b-3.1", "task", "open", &[]),
        issue("b-4", "epic", "open", &[]),
        issue("b-5", "task", "in_progress", &[]),
        issue("b-6", "task", "open", &[]),
        issue("b-6", "task", "closed", &[]),
    ];
    let Plan { tasks, notes, .. } = load_file("p", issues.iter().join("\n")).unwrap();
    assert_eq!(graph(&tasks), "b-1.1 b-1.2 b-2<b-2.1 b-2.1");
    let said =
        ["waiting for b-3: b-3.1", "no issues: b-4", "elsewhere: b-5", "waits for them: b-99"];
    assert_has(&notes.join("\n"), &said, &[]);
}
