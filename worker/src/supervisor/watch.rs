//! Waits for what a supervisor must act on: a child's exit, a signal, or the parent's order.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::wire::Order;

pub struct Watch<'a> {
    /// The strongest order so far.
    pub order: Option<Order>,
    signals: SignalDelivery<UnixStream, SignalOnly>,
    channel: Option<&'a UnixStream>,
}

impl<'a> Watch<'a> {
    pub fn new(channel: Option<&'a UnixStream>) -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let wanted = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM];
        let signals = SignalDelivery::with_pipe(read, write, SignalOnly, wanted)?;
        Ok(Self { order: None, signals, channel })
    }

    /// Sleeps until something happens or `timeout` has passed.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let sources = [self.signals.get_read()].into_iter().chain(self.channel);
        let mut sources: Vec<_> = sources.map(|from| PollFd::new(from, PollFlags::IN)).collect();
        match rustix::event::poll(&mut sources, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let spoke = sources.get(1).is_some_and(|channel| !channel.revents().is_empty());
        if self.signals.pending().filter(|signal| *signal != SIGCHLD).count() > 0 {
            self.raise(Order::Terminate);
        }
        if let Some(mut channel) = self.channel.filter(|_| spoke) {
            let mut byte = [0];
            if channel.read_exact(&mut byte).is_err() {
                self.channel = None;
            }
            self.raise(if byte == [Order::Kill as u8] { Order::Kill } else { Order::Terminate });
        }
        Ok(())
    }

    fn raise(&mut self, order: Order) {
        self.order = self.order.max(Some(order));
    }
}
