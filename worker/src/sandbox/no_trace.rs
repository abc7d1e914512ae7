//! Tracing on macOS, where no program can follow another's system calls without root.

use std::io;

use super::needs::Action;

pub enum Traced {}

impl Traced {
    pub fn start(_: impl FnOnce() -> i32) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn follow(self, _: impl Fn(usize), _: impl FnMut(Action)) -> io::Result<i32> {
        match self {}
    }
}
