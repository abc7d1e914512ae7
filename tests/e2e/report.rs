//! `report`, and `diff` on a task that is still working.

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::json;

use crate::support::{World, task};

fn both(world: &World) -> [String; 2] {
    ["html", "markdown"].map(|format| world.run(&["report", "--format", format]).exits(0).stdout)
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no `{part}` next in {text}")).1;
    }
}

#[test]
fn what_needs_a_person_comes_first_and_every_task_has_its_story() {
    let world = World::new();
    world.install("scribe", "#!/bin/sh\necho written-line >notes; echo the-answer\n");
    world.configure("[agents.scribe]\ncommand = [\"scribe\", \"{{model}}\"]");
    let check = "if [ -e broken ]; then echo the-check-said; exit 1; fi";
    let tasks = json!([
        {"name": "write", "prompt": "the-prompt", "agent": "scribe", "model": "quill"},
        {"name": "break", "command": "echo oops >broken", "needs": ["write"]},
        {"name": "after", "command": "true", "needs": ["break", "write"]},
    ]);
    let run = world.swarm(json!({"check": check, "repairs": 1, "tasks": tasks})).exits(1).run_id();
    let retry = format!("deepcode retry {run}/break");
    for report in both(&world) {
        assert_in_order(&report, &["1 of 3 tasks landed on main", "Needs you", "rejected"]);
        assert_in_order(&report, &["the-check-said", &retry, "Timeline", "slot 1", "checks"]);
        assert_in_order(&report, &["Tasks", "Attempt 1", "Attempt 2", "+oops"]);
        assert_in_order(&report, &["scribe (quill)", "the-prompt", "the-answer", "+written-line"]);
    }
    let [html, _] = both(&world);
    assert_in_order(&html, &["Dependencies", ">write</text>", ">break</text>", ">after</text>"]);
    assert_in_order(
        &html,
        &["check of base", "check of write", "check of break", "failed (exit code 1)"],
    );
    assert_eq!(html.matches("title=\"break, attempt").count(), 2);

    world.run(&["report", &run, "-o", "../r.MD"]).exits(0);
    world.run(&["report", "-o", "../r.html"]).exits(0);
    assert_eq!(world.sh("head -qc 3 ../r.MD ../r.html"), "# 1<!d");
    world.run(&["report", "-o", "no/such/r.html"]).exits(2).says("no/such/r.html");
    world.run(&["report", "ghost"]).exits(2).says("ghost");
    world.assert_clean();
}

#[test]
fn whatever_a_task_wrote_stays_text() {
    let mut world = World::new();
    let text = "</pre></details><script>x</script><img src=y>\"&lt;\n```\n````\n# @all [a](b) |\x1b]0;t\x07\u{202e}";
    world.env.push(("TEXT".into(), text.into()));
    let write = "printf '%s\\n' \"$TEXT\" | tee \"<img src=z $DEEPCODE_ATTEMPT>\"";
    let name = "<img src=\"n\">`|*@all";
    let tasks = json!([
        {"name": name, "command": write},
        {"name": "b", "command": format!("{write} b; false"), "needs": [name]},
        {"name": "c", "command": "touch c", "check": format!("{write}; false")},
    ]);
    world.swarm(json!({"repairs": 0, "into": "<img>", "tasks": tasks})).exits(1);
    let [html, markdown] = both(&world);
    for report in [&html, &markdown] {
        assert!(!report.contains(['\x1b', '\x07', '\u{202e}']));
    }
    assert!(html.contains("&lt;script&gt;x") && html.contains("&quot;&amp;lt;"));
    for live in ["<script", "<img", "<link", "src=\"", "url(", "href=\"h"] {
        assert!(!html.contains(live), "{live} in {html}");
    }
    let (mut in_fence, mut quoted) = (false, String::new());
    for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Link { .. } | Tag::Image { .. }) => panic!("a link in {markdown}"),
            Event::Start(tag) => in_fence = matches!(tag, Tag::CodeBlock(_)),
            Event::Text(text) if in_fence => quoted += &text,
            Event::Code(text) => quoted += &text,
            Event::Text(text) => assert!(!text.contains(['@', '<']), "{text} in {markdown}"),
            Event::Html(html) | Event::InlineHtml(html) => {
                assert!(["<details><summary>Diff</summary>", "</details>"].contains(&html.trim()));
            }
            _ => {}
        }
    }
    assert!(quoted.contains(name) && quoted.contains("```\n````\n# @all"), "{markdown}");
}

#[test]
fn a_withheld_secret_appears_nowhere_even_if_it_was_printed() {
    let world = World::new();
    let leak = "echo TOKEN=hunter2hunter2 >.env; cat .env; echo 'use hunter2hunter2' >copy";
    let tasks = json!([task("a", leak), {"name": "b", "command": "touch b", "needs": ["a"], "check": "cat copy; false"}]);
    world.swarm(json!({"repairs": 0, "tasks": tasks})).exits(1);
    for report in both(&world) {
        assert!(!report.contains("hunter2"), "{report}");
        assert!(!report.contains(world.root.to_str().unwrap()), "{report}");
        assert_in_order(&report, &["Needs you", "withheld as secret", ".env", "+use [withheld]"]);
    }
}

#[test]
fn a_long_secret_is_withheld_where_the_log_has_only_part_of_it() {
    let world = World::new();
    let leak = "echo KEY=$(seq -s Zq 1000 1999) >.env; cat .env; false";
    let ran = world.swarm(json!({"tasks": [task("a", leak)]})).exits(1);
    assert!(ran.field("a", "reason").contains("Zq"));
    for report in both(&world) {
        assert!(!report.contains("Zq1001Zq") && report.matches("Zq").count() < 20, "{report}");
    }
}

#[test]
fn a_huge_change_is_cut_and_says_so_without_crowding_out_a_small_one() {
    let world = World::new();
    let tasks = json!([
        task("long", "seq 100000 >a.lock; echo small-change >b; seq 900000 >c; seq 100000"),
        task("wide", "yes '<' | head -n 500000 | tr -d '\\n' >wide"),
        task("many", "mkdir d; for n in $(seq 500); do echo $n >d/$n; done"),
        task("kinds", "rm README; ln -s b README; printf '\\0' >bin; echo last-file >z"),
    ]);
    let run = world.swarm(json!({"tasks": tasks})).exits(0).run_id();
    let [html, markdown] = both(&world);
    assert!(html.len() < 600_000 && markdown.len() < 60_000, "{} {}", html.len(), markdown.len());
    for report in [&html, &markdown] {
        assert_in_order(report, &["a.lock", "lines left out", "+small-change", "+900000"]);
        assert_in_order(
            report,
            &[&format!("diff {run}/long"), &format!("diff {run}/wide"), "more files"],
        );
        assert_in_order(report, &["README", "-hello", "+b", "binary", "+last-file"]);
    }
}

#[test]
fn a_run_of_many_tasks_fits_a_pull_request() {
    let world = World::new();
    let mut tasks = vec![task("root", "echo why; false")];
    tasks.extend(
        (0..1500).map(|n| json!({"name": format!("t{n}"), "command": "true", "needs": ["root"]})),
    );
    world.swarm(json!({"tasks": tasks})).exits(1);
    let [html, markdown] = both(&world);
    assert!(markdown.len() < 60_000, "{}", markdown.len());
    assert_in_order(&markdown, &["`root` is **failed**", "and 1499 more", "Left out:"]);
    assert_in_order(&html, &["and 1499 more", ">1500 tasks</text>", "Left out: 501 more tasks"]);
}

#[test]
fn diff_and_report_show_a_running_task_s_work_without_disturbing_it() {
    let world = World::new();
    let script = "echo so-far >new; echo more >>README; echo KEY=hunter2hunter2 >.env; git add new
        git status --porcelain >$TMPDIR/before; signal wrote; await go
        git status --porcelain | cmp - $TMPDIR/before && rm .env";
    let swarm = world.start_swarm(json!({"tasks": [task("a", script)]}));
    world.await_signals("wrote", 1);
    let live = world.run(&["diff", "a"]).exits(0).says("+so-far").says("+more").stdout;
    world.run(&["diff", "a", "--stat"]).exits(0).says("2 files changed");
    for report in both(&world) {
        assert!(report.contains("+so-far") && !report.contains("hunter2"), "{report}");
    }
    world.signal("go");
    swarm.wait().exits(0);
    assert_eq!(world.run(&["diff", "a"]).exits(0).stdout, live);
    world.assert_clean();
}

#[test]
fn a_huge_file_is_named_and_the_rest_of_the_change_is_shown() {
    let world = World::new();
    let command = "yes filler | head -c 17M >'huge [1].txt'; echo small-text >small";
    world.solo(command).exits(0);
    let report = world
        .run(&["report", "--format", "markdown"])
        .exits(0)
        .says("huge [1].txt")
        .says("+small-text");
    assert!(!report.stdout.contains("+filler"));
}
