//! What needs a person, each with its action.

use serde_json::json;

use crate::model::{Step, run};
use crate::site::{Site, told, with_agent};
use crate::support::{World, eventually, task};

#[test]
#[ignore = "needs Chromium"]
fn a_question_is_in_the_title_and_a_notification_and_is_answered_once() {
    let (world, model) = with_agent("");
    let ask =
        Step::Call("ask_parent".into(), json!({"question": "Which **colour**?", "timeout": 300}));
    model.on("paint", [ask, run("touch painted")]);
    let site = Site::start(&world);
    let page = site.open("");
    page.sees("h1", "No runs");
    page.until("document.querySelector('#waiting').textContent == '0' && !document.querySelector('#notify').hidden");
    page.eval(
        "document.hasFocus = () => false;
        window.Notification = class { static permission = 'granted'; constructor(_, it) { window.notified = it.body } }",
    );
    let run = world.json(&["spawn", "a", "-p", "paint"]).exits(0).run_id();
    page.sees(".need strong", "colour");
    page.until("document.title.startsWith('(1) ')");
    assert_eq!(page.until("window.notified"), "a asks");
    let action = page.eval("JSON.parse(all('.need .primary')[0].dataset.action).action");
    page.fill(".need textarea", "Blue");
    page.press("Control+Enter");
    page.sees("#needs", "Nothing needs you");
    page.sees("#past", "1 landed");
    page.until("!document.title.startsWith('(')");
    assert!(told(&model).contains("Blue"));
    assert_eq!(
        site.post(json!({"do": "on_run", "run": run, "action": action, "text": "Red"})).0,
        409
    );
}

#[test]
#[ignore = "needs Chromium"]
fn a_call_is_allowed_or_denied() {
    let (world, model) = with_agent("permission_mode = 'default'");
    model.on("write", [run("touch first"), run("touch second")]);
    let site = Site::start(&world);
    let page = site.open("");
    world.run(&["spawn", "a", "-p", "write"]).exits(0);
    page.sees(".need .output", "touch first");
    page.click("button", "Allow once");
    page.sees(".need .output", "touch second");
    page.fill(".need textarea", "one is enough");
    page.click("button", "Deny");
    world.run(&["wait"]).exits(0);
    assert_eq!(world.sh("git ls-files"), "README\nfirst");
    assert!(model.requests().last().unwrap().body.contains("one is enough"));
}

#[test]
#[ignore = "needs Chromium"]
fn a_refused_host_is_allowed_and_its_task_retried() {
    let (world, model) = with_agent("");
    let probe = format!(
        "git ls-remote http://127.0.0.1:{}/probe 2>&1 | grep 'not found' >file",
        model.port()
    );
    world.solo(&probe).exits(1);
    world.swarm(json!([task("b", "echo broken; false")])).exits(1);
    let site = Site::start(&world);
    let page = site.open("");
    page.until("document.title.startsWith('(3) ')");
    page.click(".need.bad [title=Dismiss]", "");
    page.until("document.title.startsWith('(2) ')");
    page.click("button", "Allow");
    page.confirm();
    page.sees_no(".need.warn");
    page.sees(".need.bad h3", "a failed");
    page.click("button", "Retry");
    page.sees("#past", "1 landed");
    page.sees("#needs", "Nothing needs you");
}

#[test]
#[ignore = "needs Chromium"]
fn a_job_of_another_repository_is_paused_run_and_reviewed() {
    let mut world = World::new();
    let plan = world.plan(&json!({"review": true, "tasks": [task("a", "echo nightly >file")]}));
    world.run(&["schedule", "add", "nightly", &plan, "--cron", "0 0 29 2 *"]).exits(0);
    let first = world.repo.clone();
    world.sh("git clone -q . ../other");
    world.repo = world.root.join("other");
    let site = Site::start(&world);
    let page = site.open("view=schedules");
    page.click("button", "Pause");
    page.sees(".job .badge", "paused");
    world.run(&["schedule", "list"]).says("paused");
    page.click("button", "Resume");
    page.click("button", "Run now");
    page.sees(".job footer", "1 ready for review");
    page.click("#bar a", "Runs");
    page.sees(".origin", "repo: ");
    page.click(".held a", "Review");
    page.sees(".line.add", "nightly");
    page.click("#land", "");
    world.repo = first;
    eventually("it lands", || world.json(&["status"]).states() == [("a".into(), "landed".into())]);
    page.sees(".standing", "1 of 1 task landed");
}

#[test]
#[ignore = "needs Chromium"]
fn dismissing_held_work_hides_no_later_work_and_an_old_link_locks_no_tab_out() {
    let world = World::new();
    let tasks = [task("a", "touch a"), task("b", "await go; touch b")];
    let _swarm = world.start_swarm(json!({"review": true, "tasks": tasks}));
    let site = Site::start(&world);
    let page = site.open("");
    page.click("[title=Dismiss]", "");
    page.sees("#needs", "Nothing needs you");
    page.visit("token=old");
    world.run(&["land", "a"]).exits(0);
    world.signal("go");
    page.sees(".held b", "b");
}
