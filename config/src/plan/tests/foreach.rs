use super::*;

fn each(prefix: &str, glob: &str, work: Work) -> Result<Plan, InputError> {
    load_in(
        prefix,
        PlanRequest { inline: vec![work], foreach: Some(glob.into()), ..PlanRequest::default() },
    )
}

#[test]
fn globs_are_read_as_the_shell_reads_them() {
    let cases: &[(&str, &str, &[&str])] = &[
        ("", "src/*.rs", &["src/api.rs", "src/main.rs"]),
        ("", "*.md", &["README.md"]),
        ("", "./**/*.md", &["README.md", "crates/notes.md"]),
        ("", "src/**", &["src/api.rs", "src/db/mod.rs", "src/main.rs"]),
        ("", "src/.*/*", &["src/.hidden/x.rs"]),
        ("", "crates/*/", &["crates/a", "crates/b"]),
        ("", "crates/*", &["crates/a", "crates/b", "crates/notes.md"]),
        ("", "src/{db,api.rs}", &["src/api.rs", "src/db"]),
        ("", "src", &["src"]),
        ("", "*.txt", &["./-rf.txt"]),
        ("src", "*.rs", &["src/api.rs", "src/main.rs"]),
        ("src/db/", "../../*.md", &["README.md"]),
        ("src", "/*.md", &["README.md"]),
        ("app/[id]", "*", &["app/[id]/{a,b} $(x)*.txt"]),
        ("", "app/[id]/*", &["app/[id]/{a,b} $(x)*.txt"]),
    ];
    for (prefix, glob, expected) in cases {
        let tasks = each(prefix, glob, prompt("{{item}}")).unwrap().tasks;
        assert_eq!(texts(&tasks), *expected, "{glob} in {prefix}");
        assert!(tasks.iter().all(|task| task.item.as_deref() == Some(task.work.text())));
    }
}

#[test]
fn copies_are_named_after_their_items() {
    let tasks = each("", "**/*.rs", Work::Command("./tidy".into())).unwrap().tasks;
    assert_eq!(
        names(&tasks),
        ["crates-a-src-lib.rs", "crates-b-src-lib.rs", "api.rs", "mod.rs", "main.rs"]
    );
    let tasks = each("crates", "**/*.rs", Work::Command("./tidy".into())).unwrap().tasks;
    assert_eq!(names(&tasks), ["a-src-lib.rs", "b-src-lib.rs"]);
    let long = name::of_copy(&"é".repeat(64), &format!("{}/end.rs", "x".repeat(99)));
    assert!(
        long.ends_with("x-end.rs") && format!("{long}-10000").parse::<TaskName>().is_ok(),
        "{long}"
    );
}

#[test]
fn the_item_fills_prompts_messages_and_paths_but_no_command() {
    let plan = r#"[{"foreach": "{app/*/*,README.md}", "prompt": "Fix {{item}}, {{ item }}", "message": "Fix {{item}}",
        "paths": ["{{item}}", "tests/{{item}}"], "check": "lint \"$DEEPCODE_ITEM\""}]"#;
    let [readme, odd] = &tasks("p.json", plan)[..] else { panic!("two files match") };
    assert_eq!(readme.work, prompt("Fix README.md, README.md"));
    assert!(
        readme.paths.matches(Path::new("README.md"))
            && !readme.paths.matches(Path::new("a/README.md"))
    );
    assert_eq!(odd.message.as_deref(), Some("Fix app/[id]/{a,b} $(x)*.txt"));
    assert_eq!(odd.check.as_deref(), Some("lint \"$DEEPCODE_ITEM\""));
    assert!(odd.paths.matches(Path::new("tests/app/[id]/{a,b} $(x)*.txt")));
    for other in ["app/i/a $(x).txt", "app/[id]/{a,b} $(x)y.txt"] {
        assert!(!odd.paths.matches(Path::new(other)), "{other}");
    }
}

#[test]
fn needs_on_a_repeated_task_means_every_copy() {
    let plan = "- {name: prep, command: x}\n\
        - {name: doc, foreach: 'src/*.rs', prompt: 'Document {{item}}', needs: prep}\n\
        - {name: '{{item}} lint', foreach: 'crates/*/', command: x, needs: doc-api.rs}\n\
        - {name: index, command: x, needs: [doc, doc-main.rs]}";
    let tasks = tasks("p.yaml", plan);
    assert_eq!(names(&tasks), ["prep", "doc-api.rs", "doc-main.rs", "a lint", "b lint", "index"]);
    assert_eq!(needs(&tasks[2]), ["prep"]);
    assert_eq!(needs(&tasks[4]), ["doc-api.rs"]);
    assert_eq!(needs(&tasks[5]), ["doc-api.rs", "doc-main.rs"]);
}

#[test]
fn the_flag_repeats_the_plans_tasks_that_use_the_item() {
    let request = || PlanRequest { foreach: Some("src/*.rs".into()), ..PlanRequest::default() };
    let tasks =
        load_with("p.md", "- Document {{item}}\n- Test {{item}}\n- Write an index", request())
            .unwrap()
            .tasks;
    assert_eq!(
        names(&tasks),
        ["document-api.rs", "document-main.rs", "test-api.rs", "test-main.rs", "write-index"]
    );
    assert_refused(load_with("p.md", "- Write an index", request()), &["no task to repeat"]);
}

#[test]
fn misuse_is_refused() {
    assert_refused(
        each("", "*.md", Work::Command("cat {{ item }}".into())),
        &["shell code", "$DEEPCODE_ITEM"],
    );
    assert_refused(each("", "*.md", prompt("Fix it")), &["does not mention the item"]);
    assert_refused(each("src", "*.md", prompt("{{item}}")), &["matches no tracked", "from `src`"]);
    assert_refused(each("src", "../../*", prompt("{{item}}")), &["out of the repository"]);
    assert_refused(
        each("", "src/{a", prompt("{{item}}")),
        &["`--foreach`: `src/{a` is not a valid glob"],
    );
    assert_refused(
        load_file("p.yml", "- foreach: '*'\n  command: x\n  check: y {{item}}"),
        &["p.yml:3:", "in a check"],
    );
    assert_refused(load_file("p.yml", "check: y {{item}}\ntasks: a"), &["p.yml:1:", "whole run"]);
    assert_refused(load_file("p.md", "- a\n- b {{item}}"), &["p.md:2:", "without `foreach`"]);
    assert_eq!(
        texts(&tasks("p.md", "- Escape {{ item }} in list.vue")),
        ["Escape {{ item }} in list.vue"]
    );
}

#[test]
fn limits_hold_after_expansion() {
    let expand = |files: usize, inline: Work| {
        let tracked = |_: &crate::settings::Settings| {
            (0..files).map(|number| PathBuf::from(number.to_string())).collect()
        };
        let request = PlanRequest {
            inline: vec![inline],
            foreach: Some("*".into()),
            ..PlanRequest::default()
        };
        load(
            request,
            &PlanContext {
                checkout: None,
                user_config: None,
                prefix: Path::new(""),
                tracked: &tracked,
            },
        )
    };
    assert_eq!(expand(10_000, prompt("{{item}}")).unwrap().tasks.len(), 10_000);
    assert_refused(expand(10_001, prompt("{{item}}")), &["more than 10,000 tasks", "narrow"]);
    assert_refused(
        expand(100, prompt(&format!("{{{{item}}}}{}", "x".repeat(200_000)))),
        &["larger than 16 MB"],
    );
}
