//! Headless Chromium, driven through the pipe of its DevTools protocol.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

/// It only keeps a broken build from hanging.
const DEADLINE: Duration = Duration::from_secs(120);

const FLAGS: &str = "--headless --remote-debugging-pipe --disable-gpu --no-first-run --disable-quic \
    --disable-background-networking --disable-component-update --disable-sync --no-proxy-server \
    --disable-dev-shm-usage --window-size=1280,900";

/// `all(selector, text)` gives the visible elements that match and have that text.
const ALL: &str = "const all = (selector, text = '') => [...document.querySelectorAll(selector)]
    .filter((it) => it.checkVisibility() && it.textContent.includes(text));";

/// A browser with one tab.
pub struct Browser {
    process: Child,
    pipes: RefCell<(ChildStdin, BufReader<ChildStdout>)>,
    calls: Cell<u64>,
    session: Option<Value>,
    events: RefCell<Vec<Value>>,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-c", "exec chromium \"$@\" 3<&0 4>&1 </dev/null >/dev/null 2>&1", "sh"])
            .args(FLAGS.split_whitespace())
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", profile.path().display()))
            // Chromium refuses to run as root otherwise.
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", profile.path());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let pipes = (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()));
        let (calls, session, events) = Default::default();
        let mut browser =
            Self { process, pipes: pipes.into(), calls, session, events, _profile: profile };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let tab = browser
            .call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        browser.session = Some(tab["sessionId"].clone());
        for domain in ["Log.enable", "Runtime.enable", "Page.enable"] {
            browser.call(domain, json!({}));
        }
        browser
    }

    /// Its first process.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// The result, or the error.
    pub fn call(&self, method: &str, params: Value) -> Value {
        let id = self.calls.replace(self.calls.get() + 1);
        let mut message = json!({"id": id, "method": method, "params": params});
        self.session.iter().for_each(|session| message["sessionId"] = session.clone());
        let (input, output) = &mut *self.pipes.borrow_mut();
        input.write_all(format!("{message}\0").as_bytes()).ok();
        loop {
            let mut bytes = Vec::new();
            output.read_until(0, &mut bytes).unwrap();
            assert!(bytes.pop().is_some(), "chromium has ended, or is not installed: run .ci/web");
            let mut answer: Value = serde_json::from_slice(&bytes).unwrap();
            if answer["id"] == id {
                return answer.get_mut("result").map(Value::take).unwrap_or(answer);
            }
            self.events.borrow_mut().push(answer);
        }
    }

    /// The events that have come so far, whose name starts with `method`.
    pub fn events(&self, method: &str) -> Vec<Value> {
        self.eval("0");
        let is_wanted =
            |event: &&Value| event["method"].as_str().is_some_and(|it| it.starts_with(method));
        self.events.borrow().iter().filter(is_wanted).map(|event| event["params"].clone()).collect()
    }

    pub fn go(&self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    /// Null if it throws, or if the page is being replaced.
    pub fn eval(&self, expression: &str) -> Value {
        let expression = format!("{{ {ALL} {expression} }}");
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    /// Waits until `expression` is neither null nor false.
    #[track_caller]
    pub fn until(&self, expression: &str) -> Value {
        let is_falsy = |value: &Value| value.is_null() || value == false || value == 0;
        let began = Instant::now();
        loop {
            match self.eval(expression) {
                value if !is_falsy(&value) => return value,
                _ if began.elapsed() < DEADLINE => thread::sleep(Duration::from_millis(10)),
                _ => {
                    let page = self.eval("document.body.innerText.slice(0, 5000)");
                    panic!(
                        "gave up waiting for {expression} on:\n{}",
                        page.as_str().unwrap_or_default()
                    );
                }
            }
        }
    }

    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        self.until(&format!("all({selector:?}, {text:?}).length > 0"));
    }

    #[track_caller]
    pub fn sees_no(&self, selector: &str) {
        self.until(&format!("all({selector:?}).length == 0"));
    }

    pub fn texts(&self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.eval(&format!("all({selector:?}).map((it) => it.textContent)")))
            .unwrap()
    }

    /// Waits for such an element that nothing covers, and clicks it.
    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        // One step, as a live page may move it between a look and a click.
        self.until(&format!(
            "const it = all({selector:?}, {text:?}).find((it) => !it.disabled && !it.ariaBusy);
            it.scrollIntoView({{block: 'center'}});
            const {{x, y, width, height}} = it.getClientRects()[0];
            it.contains(document.elementFromPoint(x + width / 2, y + height / 2)) && (it.focus(), it.click(), true)"
        ));
    }

    /// Types over what the field has.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.until(&format!(
            "const [it] = all({selector:?}); it.focus(); it.select(); document.activeElement == it"
        ));
        self.write(text);
    }

    pub fn set_width(&self, width: u32) {
        self.call(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false}),
        );
    }

    pub fn write(&self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    /// Such as "j", "Enter" or "Control+Enter".
    pub fn press(&self, keys: &str) {
        let (modifiers, key) = keys.strip_prefix("Control+").map_or((0, keys), |key| (2, key));
        let (text, code) = match key {
            "Enter" => ("\r", 13),
            "Escape" => ("", 27),
            "Tab" => ("", 9),
            key => (key, 0),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code, "modifiers": modifiers});
            self.call("Input.dispatchKeyEvent", event);
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends its other processes only if it is asked.
        self.pipes.get_mut().0.write_all(b"{\"id\":0,\"method\":\"Browser.close\"}\0").ok();
        let began = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && began.elapsed() < DEADLINE / 10 {
            thread::sleep(Duration::from_millis(10));
        }
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
