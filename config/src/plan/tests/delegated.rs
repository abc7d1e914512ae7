//! The keys for personas, schemas, read-only tasks and races, and tasks that come as JSON.

use serde_json::{Value, json};

use super::*;

fn refusal(task: Value) -> String {
    let error = task_from_json(task).unwrap_err();
    format!("{error}; {}", error.hint().unwrap_or_default())
}

#[test]
fn a_schema_reads_the_same_in_every_format() {
    let schema =
        json!({"type": "array", "minItems": 1, "uniqueItems": true, "items": {"enum": ["1", 2.5]}});
    let table = "{ type = 'array', minItems = 1, uniqueItems = true, items.enum = ['1', 2.5] }";
    let yaml = "{type: array, minItems: 1, uniqueItems: true, items: {enum: ['1', 2.5]}}";
    for (name, plan) in [
        ("p.toml", format!("[[tasks]]\nprompt = 'x'\noutput_schema = {table}")),
        ("p.toml", format!("[[tasks]]\nprompt = 'x'\noutput_schema = '{schema}'")),
        ("p.yaml", format!("- prompt: x\n  output_schema: {yaml}")),
        ("p.json", json!([{"prompt": "x", "output_schema": schema}]).to_string()),
    ] {
        assert_eq!(tasks(name, &plan)[0].output_schema.as_ref(), Some(&schema), "{plan}");
    }
}

#[test]
fn a_schema_cannot_reach_outside_itself() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("schema.json");
    std::fs::write(&file, "{}").unwrap();
    let schema = json!({"$ref": format!("file://{}", file.display())});
    assert!(refusal(json!({"prompt": "x", "output_schema": schema})).contains("within it"));
    let within = json!({"$ref": "#/$defs/n", "$defs": {"n": {"type": "number"}}});
    assert_eq!(check_output(&within, "4"), Ok(json!(4)));
}

#[test]
fn keys_that_cannot_take_effect_are_refused() {
    let race = ["claude", "codex"];
    for (task, cause) in [
        (json!({"prompt": "x", "output_schema": {"type": "text"}}), "not a valid JSON Schema"),
        (json!({"prompt": "x", "output_schema": "schema.json"}), "expected a JSON Schema"),
        (json!({"prompt": "x", "isolate": false, "check": "true"}), "`check` is about"),
        (json!({"prompt": "x", "isolate": false, "paths": "a"}), "`paths` is about"),
        (json!({"prompt": "x", "isolate": false, "message": "m"}), "`message` is about"),
        (json!({"prompt": "x", "race": "claude"}), "two or more"),
        (json!({"prompt": "x", "race": race, "agent": "codex"}), "`agent` cannot go with `race`"),
        (json!({"prompt": "x", "race": race, "model": "m"}), "`model` cannot go with `race`"),
        (json!({"prompt": "x", "race": race, "fallback": "a"}), "`fallback` cannot go"),
        (json!({"command": "x", "race": race}), "`race` is for agents"),
        (json!({"command": "x", "persona": "p"}), "`persona` is for agents"),
        (json!({"command": "x", "tools": []}), "`tools` is for agents"),
        (json!({"prompt": "x", "claims": ["a"]}), "unknown key `claims`"),
        (json!({"prompt": "x", "sandbox": "read-only"}), "a setting of the run"),
        (json!({"prompt": "{{item}}", "foreach": "*"}), "makes many tasks"),
        (json!({"prompt": " "}), "the prompt is empty"),
        (json!({"prompt": "x", "name": "a", "needs": "A"}), "needs itself"),
        (json!({"prompt": "x", "name": format!("{}@codex", "n".repeat(60))}), "longer than 64"),
    ] {
        let said = refusal(task);
        assert!(said.contains(cause), "expected {cause} in: {said}");
    }
}

#[test]
fn a_task_from_json_is_named_and_keeps_its_needs() {
    let task =
        task_from_json(json!({"prompt": "Add the retries", "needs": ["a", "A", "b"]})).unwrap();
    assert_eq!((task.name.as_str(), needs(&task)), ("add-retries", vec!["a", "b"]));
}

#[test]
fn entrants_have_names_of_their_own_that_survive_the_log() {
    let name = "n".repeat(64);
    let race = json!({"name": name, "prompt": "x", "race": ["codex", "claude", "codex"]});
    let entrants: Vec<_> = task_from_json(race).unwrap().entrants().map(|(name, _)| name).collect();
    let expected = ["codex", "claude", "codex:2"].map(|agent| format!("{name}@{agent}"));
    assert_eq!(serde_json::from_value::<Vec<TaskName>>(json!(expected)).unwrap(), entrants);

    let clash = "- {name: a, prompt: x, race: [claude, codex]}\n- {name: A@codex, prompt: y}";
    assert_refused(load_file("p.yaml", clash), &["p.yaml:1", "`a@codex`, which is taken"]);
}

#[test]
fn a_task_stored_without_the_keys_is_isolated() {
    let stored = json!({"name": "a", "work": {"prompt": "x"}});
    let task: TaskSpec = serde_json::from_value(stored).unwrap();
    assert_eq!(task, TaskSpec::new("a".parse().unwrap(), prompt("x")));
}

#[test]
fn the_output_is_found_wherever_the_answer_has_it() {
    let schema =
        json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}});
    for answer in [
        r#" {"n": 1} "#,
        "Here it is:\n```json\n{\n  \"n\": 1\n}\n```\nSee [1] and {this}.",
        r#"I [think] it's "so" {: {"n": 1}"#,
        "[1/2] compiling\n{\"n\": 0}\n{\"n\": 1}\n",
    ] {
        assert_eq!(check_output(&schema, answer), Ok(json!({"n": 1})), "{answer}");
    }
    assert_eq!(check_output(&json!({"type": "integer"}), "counting\n42\n"), Ok(json!(42)));

    for (answer, cause) in [
        ("done", "holds no JSON"),
        (r#"See [1]: {"n": "one"}"#, r#"at `/n`: "one" is not of type "integer""#),
        ("{}", r#""n" is a required property"#),
        (r#"{"n": 2,, "inner": {"n": 1}}"#, "not valid JSON"),
        (r#"{"inner": {"n": 1}, "cut": "#, "not valid JSON"),
    ] {
        let said = check_output(&schema, answer).unwrap_err();
        assert!(said.contains(cause), "expected {cause} in: {said}");
    }
}

#[test]
fn a_huge_answer_gets_a_short_complaint() {
    for answer in
        ["[".repeat(1 << 20), "{\"a\" ".repeat(1 << 17), json!(["x".repeat(1 << 20)]).to_string()]
    {
        assert!(check_output(&json!({"type": "object"}), &answer).unwrap_err().len() < 400);
    }
}
