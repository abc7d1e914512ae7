use std::time::Duration;

use super::*;

const SAMPLES: [(&str, &str); 4] = [
    ("p.toml", include_str!("../../../../fixtures/plans/plan.toml")),
    ("p.yaml", include_str!("../../../../fixtures/plans/plan.yaml")),
    ("p.json", include_str!("../../../../fixtures/plans/plan.json")),
    ("p.md", include_str!("../../../../fixtures/plans/plan.md")),
];

#[test]
fn every_format_gives_the_same_plan() {
    let [toml, yaml, json, markdown] = SAMPLES.map(|(name, text)| load_file(name, text).unwrap());
    assert_eq!(names(&toml.tasks), ["schema", "api", "übersetzen", "cargo-fmt"]);
    assert_eq!(
        toml.tasks[0].work,
        prompt("Add an `archived` column to projects.\n\nWrite a migration for it.")
    );
    let api = TaskSpec {
        needs: vec!["schema".parse().unwrap()],
        agent: Some("codex".parse().unwrap()),
        paths: Globs::new(["src/api/**", "tests/**"]).unwrap(),
        check: Some("cargo test api".into()),
        repairs: Some(1),
        max_tokens: Some(200_000),
        ..TaskSpec::new("api".parse().unwrap(), prompt("Expose `archived` in the REST API."))
    };
    assert_eq!(toml.tasks[1], api);
    assert_eq!(toml.tasks[3].work, Work::Command("cargo fmt".into()));
    assert_eq!((toml.settings.limits.jobs, toml.settings.limits.max_cost), (3, Some(12.5)));
    assert_eq!(toml.settings.limits.timeout, Duration::from_mins(90));
    assert_eq!(yaml, toml);
    assert_eq!(json, toml);
    assert_eq!(markdown.settings, toml.settings);

    let stored = serde_json::to_string(&toml.tasks).unwrap();
    assert_eq!(serde_json::from_str::<Vec<TaskSpec>>(&stored).unwrap(), toml.tasks);
}

#[test]
fn files_read_the_same_however_they_are_saved_and_named() {
    let markdown = [SPEC_KIT, KIRO, OPENSPEC, HEADINGS].map(|text| ("p.md", text));
    let json = [("p.json", TASK_MASTER), ("p.json", RALPH), ("p.jsonl", BEADS)];
    // Notes name the file.
    let read =
        |name: &str, form: &[u8]| load_file(name, form).map(|it| (it.settings, it.tasks)).unwrap();
    for (name, text) in SAMPLES.into_iter().chain(markdown).chain(json) {
        let clean = read(name, text.as_bytes());
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let forms: [Vec<u8>; 6] = [
            windows.clone().into(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.replace('\n', "\r").into(),
            text.trim_end().into(),
            format!("\n\n{text}\n\n").into(),
        ];
        for form in forms {
            for name in [name, &name.to_uppercase(), "plan.txt", "63"] {
                assert_eq!(read(name, &form), clean, "{name}");
            }
        }
    }
}

#[test]
fn the_format_is_told_from_the_text() {
    for text in [
        "tasks = ['one', 'two']",
        "# plan\n[[tasks]]\nprompt = 'one'\n[[tasks]]\ncommand = 'two'",
        "[\n  \"one\",\n  {\"command\": \"two\"},\n]",
        "// plan\n{\"$schema\": \"x\", \"tasks\": [\"one\", \"two\"]}",
        "---\ntasks: [one, two]\n...\n",
        "---\n- one\n- command: two\n---\n",
        "- one\n- command: two",
        "- 'one'\n- \"two\"",
        "- |\n  one\n- two",
        "- one\n- two",
        "TODO:\n* one\n* two",
        "[Notes](notes.md)\n\n1. one\n2. two",
        "+++\njobs = 2\n+++\n- one\n- two",
        "# Plan\n```yaml\ntasks:\n- command: x\n```\n- one\n- two",
    ] {
        assert_eq!(own_texts(&tasks("plan", text)), ["one", "two"], "{text}");
    }
    assert_eq!(texts(&tasks("plan", "- fix: one\n- feat: two")), ["fix: one", "feat: two"]);
}

#[test]
fn a_broken_plan_is_never_run_as_prompts() {
    for (text, said) in [
        ("tasks:\n  - prompt: a\n - prompt: b\n", "plan:3: invalid YAML"),
        ("taks:\n- a\n- b\n", "did you mean `tasks`?"),
        ("Tasks:\n- prompt: a\n", "did you mean `tasks`?"),
        ("- name: a\n  command: \"unclosed\n- name: b\n", "invalid YAML"),
        ("- promt: a\n", "did you mean `prompt`?"),
        ("- title: a\n  body: b\n", "did you mean `name`?"),
        ("[[tasks]]\nprompt = \"\"\"\n- [ ] a\n- b\n", "invalid TOML"),
        ("oops\n[[tasks]]\nprompt = '''\n- a\n'''\n", "plan:1: invalid TOML"),
        ("{\"tasks\": [\"a\"\n\"b\"]}", "invalid JSON"),
        ("[\"a\"", "plan:1: invalid JSON"),
        ("Please fix the login page.\n", "-p PROMPT"),
    ] {
        assert_refused(load_file("plan", text), &[said]);
    }
}

#[test]
fn yaml_scalars_mean_their_text() {
    let plan =
        "- {name: 1.10, command: true}\n- {name: no, prompt: 0x10, needs: 1.10, model: ~}\n- 42";
    let tasks = tasks("p.yml", plan);
    assert_eq!(names(&tasks), ["1.10", "no", "42"]);
    assert_eq!(texts(&tasks), ["true", "0x10", "42"]);
    assert_eq!((needs(&tasks[1]), &tasks[1].model), (vec!["1.10"], &None));
}

#[test]
fn yaml_anchors_share_keys() {
    let plan = "x-base: &base {agent: codex, repairs: 0}\ntasks:\n- {<<: *base, prompt: a}\n- {repairs: 3, <<: *base, prompt: b}";
    let tasks = tasks("p.yml", plan);
    assert_eq!([tasks[0].repairs, tasks[1].repairs], [Some(0), Some(3)]);
    assert_eq!(tasks[1].agent, Some("codex".parse().unwrap()));
}

#[test]
fn inline_tasks_follow_the_plans() {
    let request = || PlanRequest {
        inline: vec![prompt("b"), Work::Command("c".into())],
        ..PlanRequest::default()
    };
    assert_eq!(texts(&load_with("p.md", "- a", request()).unwrap().tasks), ["a", "b", "c"]);
    let plan = load_with("p.toml", "jobs = 2", request()).unwrap();
    assert_eq!((plan.settings.limits.jobs, plan.tasks.len()), (2, 2));
    assert_refused(load_with("p", "Some prose.", request()), &["no list items"]);
}

#[test]
fn names_are_derived_short_and_unique() {
    let plan = r#"["Add retries to the HTTP client, with backoff", "add retries to the http client", "Don't panic",
        {"command": "touch a"}, {"command": "touch b"}, {"name": "Touch-B", "command": "x", "needs": "TOUCH-A"},
        "修复登录页面", "हिन्दी में अनुवाद", "Parent", "???", "--help \u001b[2J ../x"]"#;
    let tasks = tasks("p.json", plan);
    let expected = [
        "add-retries-http-client",
        "add-retries-http-client-2",
        "dont-panic",
        "touch-a",
        "touch-b-2",
        "Touch-B",
        "修复登录页面",
        "हिन्दी-में-अनुवाद",
        "task",
        "task-2",
        "help-2j-x",
    ];
    assert_eq!(names(&tasks), expected);
    assert_eq!(needs(&tasks[5]), ["touch-a"]);
}
