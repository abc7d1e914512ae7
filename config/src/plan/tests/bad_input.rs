use super::*;
use crate::document::Syntax;

#[test]
fn each_fault_has_its_line_cause_and_next_step() {
    let cases: &[(&str, &str, &[&str])] = &[
        ("p.toml", "\nchekc = 'x'", &["p.toml:2: unknown key `chekc`", "did you mean `check`?"]),
        ("p.toml", "[[task]]\nprompt = 'a'", &["p.toml:1: unknown key `task`", "`tasks`?"]),
        ("p.toml", "[[tasks]]\nprompt = 'a'\ndepends_on = 'b'", &["p.toml:3:", "`needs`?"]),
        (
            "p.toml",
            "[[tasks]]\nprompt = 'a'\nzzz = 1",
            &["p.toml:3:", "the keys here are name, prompt"],
        ),
        (
            "p.toml",
            "[[tasks]]\nprompt = 'a'\njobs = 2",
            &["p.toml:3: `jobs` is a setting of the run", "above"],
        ),
        ("p.toml", "prompt = 'a'", &["p.toml:1: `prompt` is a key of a task"]),
        ("p.toml", "[tasks]\nprompt = 'a'", &["p.toml:1: expected a list of tasks", "[[tasks]]"]),
        (
            "p.toml",
            "[[tasks]]\ncommand = true",
            &["p.toml:2: `command`: expected text, found `true`", "quotes"],
        ),
        ("p.toml", "jobs = 'many'", &["p.toml:1: `jobs`: expected a whole number"]),
        (
            "p.toml",
            "[[tasks]]\nprompt = 'a'\nneeds = [\n'b',\n3]",
            &["p.toml:5: `needs`: expected text"],
        ),
        ("p.toml", "[[tasks]]\nprompt = 'a'\nprompt = 'b'", &["p.toml:3: duplicate key `prompt`"]),
        ("p.yaml", "- prompt: a\n  prompt: b", &["p.yaml:2: duplicate key `prompt`"]),
        (
            "p.json",
            "{\"tasks\": [\"a\"],\n\"tasks\": [\"b\"]}",
            &["p.json:2: duplicate key `tasks`"],
        ),
        ("p.toml", "[[tasks]]\nprompt = 'a'\ncommand = 'b'", &["p.toml:3: this task has both"]),
        ("p.toml", "tasks = [\n'a',\n{name = 'b'}]", &["p.toml:3: task `b` has neither"]),
        ("p.toml", "\n[[tasks]]\nname = 'b'", &["p.toml:2: task `b` has neither"]),
        ("p.yaml", "- name: a\n  prompt: ' '", &["p.yaml:2: the prompt is empty"]),
        ("p.yaml", "- a\n-\n- b", &["p.yaml:2: expected a task, found nothing"]),
        ("p.json", "[{\"command\": \"a\\u0000\"}]", &["p.json:1: `command`: the text holds a NUL"]),
        (
            "p.yaml",
            "- {name: schema, prompt: a}\n- {prompt: b, needs: shema}",
            &["p.yaml:2:", "`schema`?"],
        ),
        ("p.yaml", "- {name: a, prompt: a, needs: a}", &["p.yaml:1: tasks form a cycle: a -> a"]),
        (
            "p.yaml",
            "- {prompt: x, needs: a}\n- {prompt: a, needs: b}\n- {prompt: b, needs: a}",
            &[":3:", ": a -> b -> a"],
        ),
        (
            "p.yaml",
            "- {name: Café, prompt: a}\n- {name: cafe\u{301}, prompt: b}",
            &["p.yaml:2: duplicate task name"],
        ),
        ("p.yaml", "- {name: a/b, prompt: a}", &["p.yaml:1: `name`: a task name cannot hold `/`"]),
        ("p.json", "[{\"name\": \"a\\u202e\", \"prompt\": \"a\"}]", &["U+202E"]),
        (
            "p.yaml",
            "- prompt: a\n  paths:\n  - b\n  - c/[",
            &["p.yaml:4: `paths`: `c/[` is not a valid glob"],
        ),
        ("p.yaml", "protect: a, b", &["p.yaml:1:", "its own item"]),
        (
            "p.yaml",
            "- prompt: a\n  timeout: 0",
            &["p.yaml:2: `timeout`: expected a duration above zero"],
        ),
        ("p.yaml", "- prompt: a\n  model: --yolo", &["p.yaml:2: `model`"]),
        ("p.yaml", "- Fix this: it is slow", &["p.yaml:1: unknown key `Fix this`", "quotes"]),
        ("p.yaml", "- a\n- command: ! grep x y", &["p.yaml:2: YAML reads a leading `!`"]),
        ("p.yaml", "- é\n- prompt: Fix bug #12 today", &["p.yaml:2: YAML reads ` #`"]),
        ("p.yaml", "- paths: [{{item}}]", &["p.yaml:1: expected a key", "quotes"]),
        ("p.yaml", "- a\n---\n- b", &["p.yaml:3: a second YAML document"]),
        ("p.yaml", "Just some prose", &["p.yaml:1: expected a plan"]),
        ("p.yaml", "&a [*a]", &["p.yaml:1:"]),
        ("p.json", "[\"a\"]\n[\"b\"]", &["p.json:2: invalid JSON"]),
    ];
    for (name, text, said) in cases {
        assert_refused(load_file(name, text), said);
    }
}

#[test]
fn the_excerpt_points_at_the_fault() {
    let error = load_file("p.yaml", "\u{feff}- a\r\n- {prompt: é, nmae: b}\r\n").unwrap_err();
    assert_eq!(
        error.excerpt(),
        Some(&Excerpt { line: 2, text: "- {prompt: é, nmae: b}".into(), column: 15 })
    );

    let error =
        load_file("p.json", format!("[\"{0}\", 5, \"{0}\"]", "é".repeat(9999))).unwrap_err();
    let excerpt = error.excerpt().unwrap();
    assert_eq!(
        (excerpt.text.chars().count(), excerpt.text.chars().nth(excerpt.column - 1)),
        (200, Some('5'))
    );
}

#[test]
fn empty_plans() {
    for (name, text) in [
        ("p", ""),
        ("p.toml", "jobs = 2"),
        ("p.yml", "tasks:"),
        ("p.json", "[]"),
        ("p.md", "---\n---"),
    ] {
        assert_refused(load_file(name, text), &["the plan is empty"]);
    }
    assert_refused(load_in("", PlanRequest::default()), &["there are no tasks"]);
}

#[test]
fn a_fault_in_a_flag_is_not_blamed_on_the_file() {
    let request = PlanRequest { inline: vec![prompt(" ")], ..PlanRequest::default() };
    assert_eq!(load_with("p.md", "- a", request).unwrap_err().to_string(), "the prompt is empty");
}

#[test]
fn files_that_are_not_text() {
    assert_refused(
        load_file("p.md", b"- a\n- caf\xe9"),
        &["p.md:2: this is not UTF-8", "save it as UTF-8"],
    );
    assert_refused(load_file("p.md", b"-\0 \0a\0"), &["p.md:1:", "NUL"]);
    let request = PlanRequest {
        source: Some(PlanSource::File("missing.toml".into())),
        ..PlanRequest::default()
    };
    assert_refused(load_in("", request), &["missing.toml: cannot read it"]);
}

#[test]
fn damage_from_pasting_is_named() {
    assert_refused(load_file("p.toml", "check\u{a0}= 'x'"), &["p.toml:1:", "no-break space"]);
    assert_refused(load_file("p.yaml", "check:\u{a0}x\ntasks: a"), &["no-break space"]);
    assert_refused(load_file("p.md", "- a\n\n-\u{a0}b"), &["p.md:3:", "no-break space"]);
    assert_refused(load_file("p.json", "[“a”]"), &["p.json:1:", "curly quotes"]);
    for name in ["p.json", "p.yaml", "p.toml", "p"] {
        assert_refused(load_file(name, "```json\n[\"a\"]\n```\n"), &["remove the ``` lines"]);
    }
}

#[test]
fn limits() {
    let endless = Source::read("<stdin>".into(), std::io::repeat(b'x')).err().unwrap();
    assert_eq!(endless.to_string(), "<stdin>: it is larger than 16 MB");
    for name in ["p.md", "p.yaml"] {
        assert_eq!(tasks(name, &"- a\n".repeat(10_000))[9999].name.as_str(), "a-10000");
        assert_refused(
            load_file(name, "- a\n".repeat(10_001)),
            &[":10001: the plan has more than 10,000 tasks"],
        );
    }
}

#[test]
fn a_long_chain_needs_no_stack() {
    let chain = |last: &str| {
        let links =
            (1..10_000).map(|n| format!("{{\"prompt\": \"t{n}\", \"needs\": \"t{}\"}},", n + 1));
        format!("[{}{{\"prompt\": \"t10000\", \"needs\": [{last}]}}]", links.collect::<String>())
    };
    assert_eq!(needs(&tasks("p.json", &chain(""))[9998]), ["t10000"]);
    assert_refused(
        load_file("p.json", chain("\"t1\"")),
        &["t1 -> t2", "t8 -> (9990 more) -> t9999 -> t10000 -> t1;"],
    );
}

#[test]
fn bombs_and_deep_nesting() {
    let levels = |count: usize, width: usize| -> String {
        let level =
            |n: usize| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(width));
        std::iter::once("x-0: &a0 lol\n".into()).chain((1..count).map(level)).collect()
    };
    assert_refused(
        load_file("p.yaml", levels(12, 9)),
        &["aliases expand the plan to more than 16 MB"],
    );
    assert_refused(load_file("p.yaml", levels(1000, 1)), &["nested more than 32 deep"]);
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    assert_refused(load_file("p.json", &deep), &["p.json:1:"]);
    assert_refused(load_file("p.yaml", &deep), &["p.yaml:1:"]);
    assert_refused(load_file("p.toml", format!("tasks = {deep}")), &["p.toml:1:"]);
    assert_eq!(tasks("p.md", &format!("{}a", "- ".repeat(2000))).len(), 1);
}

#[test]
fn a_million_values_are_refused_before_they_are_parsed() {
    let items = "\"a\",".repeat(1_000_001);
    for (syntax, text) in
        [(Syntax::Json, format!("[{items}]")), (Syntax::Toml, format!("a = [{items}]"))]
    {
        assert!(
            format!("{:?}", syntax.parse(&text, 0).unwrap_err()).contains("more than a million")
        );
    }
}
