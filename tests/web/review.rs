//! Reading a change, commenting on it, and landing exactly that.

use serde_json::json;

use crate::model::{run, say};
use crate::site::{Site, submit, told, with_agent};
use crate::support::{World, task};

#[test]
#[ignore = "needs Chromium"]
fn comments_go_as_one_message_and_the_next_round_shows_what_changed_since() {
    let (world, model) = with_agent("");
    world.commit("mkdir src; printf 'fn main() {\n    let size = old(1);\n}\n' >src/main.rs");
    model.on(
        "edit",
        [run("sed -i.bak s/old/new/ src/main.rs; rm src/*.bak; echo note >NOTES"), say("Edited.")],
    );
    model.on("I have reviewed", [run("echo better >NOTES")]);
    let run = world.json(&["swarm", "-p", "edit", "--review", "--check", "true"]).exits(3).run_id();
    let site = Site::start(&world);
    let page = site.open("");
    page.click(".held a", "Review");
    page.sees(".finding.good", "The merged tree passed");
    assert_eq!(page.texts(".tree span, .folder"), ["NOTES", "src", "main.rs"]);
    assert_eq!(page.texts("mark"), ["old", "new"]);
    page.sees(".add .hk", "let");
    // By keyboard: the first file's line.
    for key in ["n", "j", "c"] {
        page.press(key);
    }
    page.write("Say more.");
    page.press("Escape");
    page.click(".tabs a", "Split");
    page.click(".pair .del i", "2");
    page.write("Why not this?");
    page.call("Page.reload", json!({}));
    page.until("performance.getEntriesByType('navigation')[0].type == 'reload' && all('.comment').length == 2");
    page.fill("#verdict textarea", "Nearly.");
    page.click("#send", "");
    page.sees(".mail", "I have reviewed");
    let expected = "Nearly.\n\nNOTES:1\n> note\n\nSay more.\n\nsrc/main.rs:2 (a line that you removed)\n> let size = old(1);\n\nWhy not this?";
    page.sees("#changes .add", "better");
    world.run(&["wait"]).exits(3);
    assert_eq!(told(&model).matches(expected).count(), 1, "{}", told(&model));

    // A message keeps its text once the agent has read it.
    page.sees(".mail", "Why not this?");

    page.visit(&format!("run={run}&task=edit&view=review"));
    page.sees(".tabs [aria-current]", "Since your comments");
    assert_eq!(page.texts(".line code, .comment, #drafts p"), ["note", "better"]);
    page.click(".tabs a", "Whole change");
    page.sees(".file", "src/main.rs");
    page.click("#land", "");
    page.sees(".standing", "1 of 1 task landed");
    assert_eq!(world.file("main", "NOTES").unwrap(), "better");
}

#[test]
#[ignore = "needs Chromium"]
fn land_is_refused_once_the_change_on_the_screen_has_changed() {
    let world = World::new();
    let run = world
        .swarm(json!({"review": true, "tasks": [task("a", "echo read >file")]}))
        .exits(3)
        .run_id();
    let site = Site::start(&world);
    let page = site.open(&format!("run={run}&task=a&view=review"));
    let mut land = page.until("JSON.parse(all('#land')[0].dataset.action)");
    world.run(&["open", "a", "--", "sh", "-c", "echo unread >file"]).exits(3);
    page.sees("#outdated", "has changed");
    page.sees_no("#land");
    assert_eq!(page.texts(".line code"), ["read"]);
    // The click that was on its way.
    let (status, answer) = site.post(land.take());
    assert!(status == 409 && answer.contains("changed"), "{answer}");
    assert_eq!(world.file("main", "file"), None);
    page.click("#outdated a", "");
    page.sees(".line", "unread");
    page.click("#drop", "");
    page.confirm();
    page.sees(".standing", "1 stopped");
    assert_eq!(world.file("main", "file"), None);
}

#[test]
#[ignore = "needs Chromium"]
fn news_of_the_screen_that_is_being_left_does_not_lead_back_to_it() {
    let world = World::new();
    world.swarm(json!({"review": true, "tasks": [task("a", "touch a")]})).exits(3);
    let site = Site::start(&world);
    let page = site.open("");
    page.click(".held a", "Review");
    page.sees("#land", "");
    // As in the moment between a click and its `hashchange`.
    page.eval("history.replaceState(null, '', '#view=schedules')");
    world.run(&["land", "a"]).exits(0);
    page.sees("#heading", "landed");
    assert_eq!(page.eval("location.hash"), "#view=schedules");
}

#[test]
fn land_approves_no_other_work_that_waits_for_a_person() {
    let world = World::new();
    let tasks = [task("a", "touch a"), json!({"name": "b", "command": "touch b", "needs": ["a"]})];
    let held = world.swarm(json!({"review": true, "tasks": tasks})).exits(3);
    let site = Site::start(&world);
    let land = |name: &str| {
        let action = json!({"land": [name, held.field(name, "change")]});
        site.post(json!({"do": "on_run", "run": held.run_id(), "action": action})).0
    };
    assert_eq!(land("b"), 409);
    assert_eq!(land("a"), 200);
    world.run(&["wait"]);
    assert_eq!(world.landed("main"), ["a"]);
}

#[test]
#[ignore = "needs Chromium"]
fn changed_tests_and_a_reviewers_remarks_are_pointed_out() {
    let (world, model) = with_agent("reviewer = 'native'");
    world.commit(
        "printf 'def test_one():\n    assert 1\n\ndef test_two():\n    assert 2\n' >test_a.py",
    );
    model.on("", [submit(json!({"verdict": "hold", "comments": "It drops a *test*."}))]);
    let cut = task("a", "printf 'def test_one():\n    assert 1\n' >test_a.py");
    let run = world.swarm(json!({"check": "true", "tasks": [cut]})).exits(3).run_id();
    let site = Site::start(&world);
    let page = site.open(&format!("run={run}&task=a&view=review"));
    page.sees(".finding em", "test");
    page.sees(".finding", "It changes tests");
    page.sees(".file .flag", "test_two");
    page.sees(".tree .badge", "test");
}

#[test]
#[ignore = "needs Chromium"]
fn every_line_of_a_large_change_can_be_reached_and_odd_files_are_named() {
    let world = World::new();
    world.commit("seq 100 >folded; seq 50 >old; echo x >mode; echo x >ends");
    let command = "seq 1000 >big; echo 101 >>folded; mv old moved; chmod +x mode; printf 'x\\r\\n' >ends; \
        printf '\\0\\1' >binary; printf 'caf\\351' >latin; ln -s README link";
    let run = world.swarm(json!({"review": true, "tasks": [task("a", command)]})).exits(3).run_id();
    let site = Site::start(&world);
    let page = site.open(&format!("run={run}&task=a&view=review"));
    page.sees(".line", "");
    page.until("all('.pending')[0]?.scrollIntoView(); all('.pending').length == 0");
    assert_eq!(
        page.texts("[data-path=big] code:not(summary *)"),
        Vec::from_iter((1..=1000).map(|n| n.to_string()))
    );
    page.click(".fold", "Show 97 unchanged lines");
    page.until("all('[data-path=folded] .line').length == 101");
    for (path, words) in [
        ("moved", "old → moved"),
        ("mode", "executable"),
        ("ends", "CRLF"),
        ("binary", "Binary"),
        ("latin", "no newline"),
        ("link", "symbolic link"),
    ] {
        page.sees(&format!("[data-path={path}]"), words);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn no_screen_is_wider_than_a_phone_and_each_has_a_dark_theme() {
    let world = World::new();
    let long = "word".repeat(15);
    let tasks = [
        task(&long, &format!("mkdir {long}; echo {long}{long} | tee {long}/{long}.rs")),
        task("b", "seq -s x 300; false"),
    ];
    let plan = json!({"review": true, "check": format!("echo {long}"), "tasks": tasks});
    world.run(&["schedule", "add", "nightly", &world.plan(&plan), "--cron", "0 0 29 2 *"]).exits(0);
    let run = world.swarm(plan).run_id();
    let site = Site::start(&world);
    let page = site.open("");
    page.set_width(360);
    page.call(
        "Emulation.setEmulatedMedia",
        json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}),
    );
    page.sees("#needs", "");
    for (address, selector) in [
        ("view=schedules".into(), ".job"),
        (String::new(), "#past"),
        (format!("run={run}"), ".timeline"),
        (format!("run={run}&check=1"), ".stream"),
        (format!("run={run}&task={long}"), "#changes .line"),
        (format!("run={run}&task={long}&view=review&layout=split"), ".pair"),
    ] {
        page.visit(&address);
        page.sees(selector, "");
        let look = "[document.documentElement.scrollWidth <= innerWidth, getComputedStyle(document.body).backgroundColor]";
        assert_eq!(page.eval(look), json!([true, "rgb(16, 19, 24)"]), "{address}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn after_a_conflict_with_the_commented_version_the_whole_change_is_shown() {
    let (world, model) = with_agent("");
    world.commit("seq 30 >file");
    model.on("edit", [run("echo 31 >>file")]);
    model.on("conflict", [run("seq 32 >file")]);
    let held = world.json(&["swarm", "-p", "edit", "--review", "--check", "true"]).exits(3);
    let site = Site::start(&world);
    let review = format!("run={}&task=edit&view=review", held.run_id());
    let page = site.open(&review);
    page.sees(".finding.good", "on main at");
    world.commit("git rm -q file");
    page.sees(".finding.warn", "main has moved since");
    page.fill("#verdict textarea", "Keep it.");
    page.click("#send", "");
    page.sees(".mail", "Keep it.");
    world.run(&["wait"]).exits(3);
    page.visit(&review);
    page.sees(".flag", "This is the whole change");
    assert_eq!(page.texts(".line.add").len(), 32);
}

#[test]
#[ignore = "needs Chromium"]
fn the_review_of_a_running_task_stays_as_it_was_opened() {
    let world = World::new();
    let swarm = world.start_swarm(
        json!({"review": true, "tasks": [task("a", "echo first >a; pause; echo second >a")]}),
    );
    world.await_signals("paused", 1);
    let site = Site::start(&world);
    let page = site.open(&format!("run={}&task=a&view=review", world.json(&["status"]).run_id()));
    page.sees(".line", "first");
    world.signal("unpaused");
    swarm.wait().exits(3);
    page.sees("#outdated", "has changed");
    page.sees_no("#land");
    assert_eq!(page.texts(".line code"), ["first"]);
}
