//! Raw mode and the alternate screen, which are restored however the program ends.

use std::io::{self, Stdout, stdout};
use std::mem::ManuallyDrop;
use std::{panic, process};

use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::backend::CrosstermBackend;
use ratatui::style::Color;
use ratatui::{Frame, Terminal};

/// The terminal's own `drop` prints if it cannot show the cursor, and so panics once the window has closed.
pub struct Screen(ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>);

impl Screen {
    pub fn enter() -> io::Result<Self> {
        let explain = panic::take_hook();
        // Whichever thread it was, the screen must not go on over the message.
        panic::set_hook(Box::new(move |panic| {
            restore();
            explain(panic);
            process::exit(101);
        }));
        let screen = Self(ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?));
        take()?;
        Ok(screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        let paint = |frame: &mut Frame| {
            draw(frame);
            if !console::colors_enabled() {
                frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
            }
        };
        self.0.draw(paint).map(drop)
    }

    /// Has the next frame drawn whole.
    pub fn repaint(&mut self) -> io::Result<()> {
        let size = self.0.size()?;
        self.0.resize(size.into())
    }

    /// In raw mode, Ctrl-Z is only a key.
    pub fn suspend(&mut self) -> io::Result<()> {
        restore();
        // SAFETY: `raise` takes no pointer, and this signal has no handler of ours.
        unsafe { libc::raise(libc::SIGTSTP) };
        take()?;
        self.repaint()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn take() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    // Pasted text must never be read as keys.
    execute!(stdout(), EnterAlternateScreen, EnableBracketedPaste)
}

fn restore() {
    execute!(stdout(), DisableBracketedPaste, LeaveAlternateScreen, cursor::Show).ok();
    terminal::disable_raw_mode().ok();
}
