//! `deepcode` on a pseudo-terminal whose screen is emulated.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::{World, eventually};

pub struct Terminal {
    pub child: Child,
    pub keyboard: File,
    /// Kept open, so that its modes can be read after the program has ended.
    device: OwnedFd,
    emulator: Arc<Mutex<vt100::Parser>>,
    written: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    /// Runs `deepcode ARGS` on 80 by 24.
    pub fn open(world: &World, args: &[&str]) -> Self {
        let mut command = world.command(env!("CARGO_BIN_EXE_deepcode"));
        if world.env.iter().all(|(name, _)| name != "TERM") {
            command.env("TERM", "xterm-256color");
        }
        Self::of(command.args(args))
    }

    pub fn of(command: &mut Command) -> Self {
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
        let stream = || device.try_clone().unwrap();
        command.stdin(stream()).stdout(stream()).stderr(stream());
        // SAFETY: both are single system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
            })
        };
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(24, 80, 0)));
        let (mut output, fed) = (keyboard.try_clone().unwrap(), Arc::clone(&emulator));
        let written = Arc::<Mutex<Vec<u8>>>::default();
        let kept = Arc::clone(&written);
        thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                let (mut emulator, part) = (fed.lock().unwrap(), &buffer[..length]);
                kept.lock().unwrap().extend(part);
                emulator.process(part);
                // Some programs wait to be told where the cursor is.
                if part.windows(4).any(|it| it == b"\x1b[6n") {
                    let (row, column) = emulator.screen().cursor_position();
                    write!(output, "\x1b[{};{}R", row + 1, column + 1).ok();
                }
            }
        });
        Self { child: command.spawn().unwrap(), keyboard, device, emulator, written }
    }

    pub fn screen(&self) -> vt100::Screen {
        self.emulator.lock().unwrap().screen().clone()
    }

    /// All that it has been sent so far, escape sequences too.
    pub fn written(&self) -> String {
        String::from_utf8_lossy(&self.written.lock().unwrap()).into_owned()
    }

    pub fn press(&self, keys: &str) -> &Self {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&self, ws_col: u16, ws_row: u16) -> &Self {
        self.emulator.lock().unwrap().screen_mut().set_size(ws_row, ws_col);
        tcsetwinsize(&self.device, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        self
    }

    /// Waits until `text` is on the screen, with any run of blanks as one space.
    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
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

    pub fn has_colour(&self) -> bool {
        let screen = self.screen();
        let mut cells = (0..24).flat_map(|row| (0..80).map(move |column| (row, column)));
        cells.any(|(row, column)| {
            screen.cell(row, column).unwrap().fgcolor() != vt100::Color::Default
        })
    }

    /// Also asserts that the terminal is as it was found.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> &Self {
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
