//! Starting work from the page, and the page from a command.

use serde_json::json;

use crate::model::run;
use crate::site::{Page, Site, submit, with_agent};
use crate::support::{World, eventually};

#[test]
#[ignore = "needs Chromium"]
fn a_goals_plan_is_edited_before_it_runs() {
    let (world, model) = with_agent("");
    let tasks = json!([
        {"name": "first", "prompt": "as planned", "timeout": "5m"},
        {"name": "unwanted", "command": "touch unwanted"},
        {"name": "last", "command": "cp edited last", "needs": ["unwanted"]},
    ]);
    model.on("<goal>", [submit(json!({"tasks": tasks}))]);
    model.on("as edited", [run("touch edited")]);
    let site = Site::start(&world);
    let page = site.open("view=new");
    page.click("button", "Start");
    page.sees("#toast.bad", "what an agent is to do");
    page.fill("[name=goal]", "Make two files");
    page.click("button", "Make a plan");
    page.sees(".planned", "as planned");
    page.click("#bar a", "Runs");
    page.click("a", "Read the plan");
    page.fill(".planned [name=prompt]", "as edited");
    page.click(".planned:nth-child(2) [data-remove]", "");
    page.click("a", "See the conversation");
    page.sees(".composer", "");
    page.eval("history.back()");
    page.click("button", "Run this plan");
    page.sees("#toast.bad", "unwanted");
    page.fill(".planned:nth-child(2) [name=needs]", "first");
    page.click("button", "Run this plan");
    page.sees(".standing", "2 of 2 tasks landed");
    assert_eq!(world.sh("git ls-files"), "README\nedited\nlast");
    page.press("h");
    page.sees("#needs", "Nothing needs you");
}

/// The link that a browser was started with.
fn opened(world: &World, args: &[&str]) -> (crate::support::Running, Page) {
    world.install("xdg-open", "#!/bin/sh\necho \"$1\" >>$SIGNALS/opened\n");
    let browser = Page::open("about:blank");
    let process = world.start(args);
    world.await_signals("opened", 1);
    browser.go(&world.signals("opened")[0]);
    (process, browser)
}

#[test]
#[ignore = "needs Chromium"]
fn swarm_opens_its_run_and_serves_it_until_the_page_is_closed() {
    let world = World::new();
    let (swarm, page) =
        opened(&world, &["swarm", "--web", "--review", "--command", "await go; touch a"]);
    page.sees(".task-row", "running");
    world.signal("go");
    eventually("the summary is printed", || swarm.stdout().contains("ready for review"));
    page.click(".held a", "Review");
    page.click("#land", "");
    page.sees(".standing", "1 of 1 task landed");
    drop(page);
    swarm.wait().exits(3);
}

#[test]
#[ignore = "needs Chromium"]
fn the_demo_can_be_followed() {
    let mut world = World::empty();
    world.set("TMPDIR", world.root.clone());
    let (demo, page) = opened(&world, &["demo", "--web"]);
    page.sees(".task-row", "running");
    page.sees(".queue", "failed");
    page.sees(".standing", "5 of 5 tasks landed");
    drop(page);
    demo.wait().exits(0);
}
