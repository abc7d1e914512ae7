//! `watch`, and colour, on a pseudo-terminal whose screen is emulated.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use serde_json::json;

use crate::support::{World, eventually, task};

struct Terminal {
    child: Child,
    keyboard: File,
    /// Kept open, so that its modes can be read after the program has ended.
    device: OwnedFd,
    emulator: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    /// Runs `deepcode ARGS` on 80 by 24.
    fn open(world: &World, args: &[&str]) -> Self {
        let (mut master, mut slave) = (0, 0);
        // SAFETY: `openpty` takes null for what is not wanted, and gives two descriptors that are ours.
        let (keyboard, device) = unsafe {
            let (name, modes, size) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
            assert_eq!(libc::openpty(&mut master, &mut slave, name, modes, size), 0);
            (File::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
        };
        fcntl_setfd(&keyboard, FdFlags::CLOEXEC)
            .and(fcntl_setfd(&device, FdFlags::CLOEXEC))
            .unwrap();
        tcsetwinsize(&device, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let mut command = world.command(env!("CARGO_BIN_EXE_deepcode"));
        let stream = || device.try_clone().unwrap();
        command
            .args(args)
            .env("TERM", "xterm-256color")
            .stdin(stream())
            .stdout(stream())
            .stderr(stream());
        // SAFETY: both are single system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
            })
        };
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(24, 80, 0)));
        let (mut output, fed) = (keyboard.try_clone().unwrap(), Arc::clone(&emulator));
        thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                fed.lock().unwrap().process(&buffer[..length]);
            }
        });
        Self { child: command.spawn().unwrap(), keyboard, device, emulator }
    }

    fn screen(&self) -> vt100::Screen {
        self.emulator.lock().unwrap().screen().clone()
    }

    fn press(&self, keys: &str) -> &Self {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
        self
    }

    fn resize(&self, ws_col: u16, ws_row: u16) -> &Self {
        self.emulator.lock().unwrap().screen_mut().set_size(ws_row, ws_col);
        tcsetwinsize(&self.device, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        self
    }

    /// Waits until `text` is on the screen, with any run of blanks as one space.
    #[track_caller]
    fn shows(&self, text: &str) -> &Self {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let screen = self.screen().contents();
            if screen.split_whitespace().collect::<Vec<_>>().join(" ").contains(text) {
                return self;
            }
            assert!(Instant::now() < deadline, "no `{text}` on\n{screen}");
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn has_colour(&self) -> bool {
        let screen = self.screen();
        let mut cells = (0..24).flat_map(|row| (0..80).map(move |column| (row, column)));
        cells.any(|(row, column)| {
            screen.cell(row, column).unwrap().fgcolor() != vt100::Color::Default
        })
    }

    /// Also asserts that the terminal is as it was found.
    #[track_caller]
    fn exits(&mut self, code: i32) -> &Self {
        eventually("it exits", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.screen().contents());
        eventually("the screen is given back", || {
            let screen = self.screen();
            !screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste()
        });
        let modes = tcgetattr(&self.keyboard).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ECHO | LocalModes::ICANON));
        self
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[test]
fn it_follows_a_live_run_s_output_diff_and_queue_and_leaving_stops_nothing() {
    let world = World::new();
    let script =
        "printf 'said-%s \\033[2J\\033[?1049l\\n' this; echo first >new; echo KEY=hunter22 >.env
        await more; echo second >>new; await go; rm .env";
    let check = "if [ -e new ]; then echo 1 of 2 | tr 12 34; await pass; fi";
    let swarm = world.start_swarm(json!({"check": check, "tasks": [task("a", script)]}));
    world.await_state("a", "running");
    let mut terminal = Terminal::open(&world, &["watch"]);
    terminal.shows("1 running").shows("said-this").press("\t").shows("live diff").shows("+first");
    assert!(terminal.screen().alternate_screen() && !terminal.screen().contents().contains("+KEY"));
    world.signal("more");
    terminal.shows("+second").resize(30, 5).shows("at least");
    terminal.resize(140, 40).shows("said-this").shows("+second");
    world.signal("go");
    terminal.shows("merge queue checking a").press("c").shows("3 of 4").press("q");
    terminal.exits(0).shows("goes on");
    world.signal("pass");
    swarm.wait().exits(0).ends("a=landed");
    world.assert_clean();
}

#[test]
fn stop_and_retry_ask_first_and_pasted_text_is_no_key() {
    let world = World::new();
    let tasks = json!([task("a", "touch a; await go"), task("b", "touch b; await go")]);
    let swarm = world.start_swarm(json!({"tasks": tasks}));
    world.await_state("b", "running");
    let mut terminal = Terminal::open(&world, &["watch", "a"]);
    terminal.shows("2 running").press("x").shows("Stop a? y/n").press("n\x1b[200~xyXy\x1b[201~");
    terminal.press("r").shows("nothing to retry").press("jx").shows("Stop b?").press("y");
    terminal.shows("b stopped");
    world.json(&["status"]).ends("a=running b=stopped");
    terminal.press("X").shows("Stop the whole run?").press("y").shows("2 stopped");
    swarm.wait().ends("a=stopped b=stopped");

    terminal.shows("deepcode stopped").press("r").shows("Retry b?").press("y").shows("b running");
    terminal.press("R").shows("Resume the run?").press("y\x03");
    terminal.exits(0).shows("goes on");
    world.signal("go");
    world.json(&["wait"]).exits(0).ends("a=landed b=landed");
    world.assert_clean();
}

#[test]
fn an_interrupt_reaches_the_agent_and_a_refused_message_is_not_lost() {
    let world = World::new();
    world.install("scribe", "#!/bin/sh\nsignal began; await never\n");
    world.configure("[agents.scribe]\ncommand = [\"scribe\"]");
    world.json(&["spawn", "a", "-p", "work", "--agent", "scribe"]).exits(0);
    world.await_signals("began", 1);
    let terminal = Terminal::open(&world, &["watch"]);
    terminal
        .shows("a running scribe")
        .press("i")
        .shows("Interrupt a?")
        .press("y")
        .shows("a stopped");
    terminal
        .press("suse spaces\x17tabs,\x1b[200~ 文\x1b[201~")
        .shows("to a: use tabs, 文")
        .press("\r");
    terminal.shows("takes no mail").press("s!").shows("to a: use tabs, 文!");
}

#[test]
fn it_warns_of_an_overlap_and_sees_a_parent_die() {
    let world = World::new();
    let script = "echo $DEEPCODE_TASK >README; await go";
    let swarm = world.start_swarm(json!({"tasks": [task("a", script), task("b", script)]}));
    world.await_state("b", "running");
    let mut terminal = Terminal::open(&world, &["watch"]);
    terminal.shows("overlap a and b, in README");
    swarm.kill();
    terminal.shows("deepcode stopped").shows("2 stopped");
    kill_process(Pid::from_child(&terminal.child), Signal::TERM).unwrap();
    terminal.exits(130);
}

#[test]
fn a_finished_run_of_a_thousand_tasks_opens_on_what_went_wrong() {
    let world = World::new();
    let waiting = |n| json!({"name": format!("t{n}"), "command": "true", "needs": ["root"]});
    let mut tasks: Vec<_> = (0..999).map(waiting).collect();
    tasks.insert(500, task("root", "seq -f 'line %g.' 300; touch half; false"));
    world.swarm(json!({"tasks": tasks})).exits(1);
    let terminal = Terminal::open(&world, &["watch"]);
    terminal.shows("1 failed 999 skipped").shows("▶ root failed").shows("line 300.");
    terminal.press("g").shows("line 1.").press("\t").shows("half +0 -0");
    terminal.press(">").shows("▶ t998").shows("No change.").press("ff").shows("only troubled");
    terminal.shows("▶ root").press("?").shows("stop the whole run");
}

#[test]
fn it_opens_on_a_run_that_is_at_work_and_shows_the_others() {
    let world = World::new();
    for (name, check) in [("first", "true"), ("second", ":")] {
        let command = "echo said-$DEEPCODE_TASK; signal started; await go";
        world.run(&["spawn", name, "--command", command, "--check", check]).exits(0);
    }
    world.await_signals("started", 2);
    world.solo("touch a").exits(0);
    let mut terminal = Terminal::open(&world, &["watch"]);
    terminal.shows("said-second").shows("also at work first in");
    terminal.press("n").shows("said-first").shows("also at work second in");
    terminal.press("xy").shows("1 stopped").press("q");
    terminal.exits(0);
    world.signal("go");
    world.json(&["wait", "first", "second"]).ends("first=stopped second=unchanged");
}

#[test]
fn without_a_terminal_it_says_what_to_use_instead() {
    let world = World::new();
    Terminal::open(&world, &["watch"]).exits(2).shows("no runs yet");
    world.swarm(json!({"tasks": [task("a", "true")]})).exits(0);
    let refused = world.run(&["watch"]).exits(2).says("needs a terminal").says("deepcode status");
    assert!(refused.stdout.is_empty());
}

#[test]
fn no_color_takes_the_colour_out_of_everything() {
    for wanted in [true, false] {
        let mut world = World::new();
        world.env.extend((!wanted).then(|| ("NO_COLOR".into(), "1".into())));
        let plan = world.plan(&json!([task("a", "echo new >a")]));
        for (args, last) in [
            (&["swarm", &plan][..], "unchecked"),
            (&["diff", "a"], "+new"),
            (&["logs", "ghost"], "hint"),
            (&["swarm", "--ghost"], "--help"),
            (&["watch"], "leave"),
        ] {
            assert_eq!(Terminal::open(&world, args).shows(last).has_colour(), wanted, "{args:?}");
        }
    }
}
