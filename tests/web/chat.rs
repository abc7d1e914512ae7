//! The built-in agent's conversation, held on the page.

use serde_json::json;

use crate::model::{Step, say};
use crate::site::{Site, told, with_agent};
use crate::support::Terminal;

#[test]
#[ignore = "needs Chromium"]
fn a_conversation_moves_from_the_terminal_to_the_page_and_back() {
    let (world, model) = with_agent("");
    let call = |tool: &str, arguments| Step::Call(tool.into(), arguments);
    model.on("in the terminal", [say("Noted **first**.")]);
    model.on(
        "on the page",
        [
            call("write_file", json!({"file_path": "README", "content": "<b>changed</b>\n"})),
            call("spawn_agent", json!({"name": "side", "command": "await go; touch side"})),
            say("Started."),
        ],
    );
    let mut terminal = Terminal::open(&world, &["chat", "in the terminal"]);
    terminal.shows("Noted first.");
    let site = Site::start(&world);
    let page = site.open("view=chat");
    page.click("button.row", "in the terminal");
    page.sees("#toast.bad", "Another process");
    terminal.press("\x04");
    terminal.exits(0);
    page.press("Escape");
    page.click("button.row", "in the terminal");
    page.sees(".markdown strong", "first");

    page.fill("#message", "on the page");
    page.press("Control+Enter");
    page.until("document.title.startsWith('(1) ')");
    page.click("#bar a", "Runs");
    page.click("#question a", "chat");
    page.sees(".need del", "hello");
    page.sees(".need ins", "<b>changed</b>");
    page.set_width(320);
    page.until("all('#send')[0].getBoundingClientRect().right < 320");
    page.click("button", "Allow once");
    page.sees("#tasks .row", "running");
    world.signal("go");
    page.sees("#blocks .mail .badge", "landed");
    page.until("all('#blocks .markdown', 'done').length > 0 && !all('#interrupt').length");
    assert!(told(&model).contains("in the terminal"));
    page.fill("#message", "/undo");
    page.click("#send", "");
    page.sees(".notice", "Took back");
    assert_eq!(world.sh("cat README side; git status --porcelain"), "hello");

    page.click("button", "Close");
    page.sees("#toast", "Closed");
    Terminal::open(&world, &["chat", "--resume"])
        .shows("in the terminal")
        .press("\r")
        .shows("side landed");
}
