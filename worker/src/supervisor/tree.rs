//! Ending every descendant of this process, and nothing else.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};

use super::table::{self, Entry};
use super::watch::Watch;
use super::wire::Order;
use crate::Exit;

const GRACE: Duration = Duration::from_secs(2);
/// Only a subreaper knows that having no children means having no descendants.
const SUBREAPER: bool = cfg!(target_os = "linux");

pub struct Tree {
    first: Pid,
    exit: Option<Exit>,
    childless: bool,
}

impl Tree {
    pub fn new(first: Pid) -> Self {
        Self { first, exit: None, childless: false }
    }

    /// Collects dead children, and says how the first one ended if it has.
    pub fn reap(&mut self) -> io::Result<Option<Exit>> {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.first && self.exit.is_none() => {
                    let signal = status.terminating_signal().map(Exit::Signal);
                    self.exit = signal.or(status.exit_status().map(Exit::Code));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return Ok(self.exit),
                Err(Errno::CHILD) => {
                    self.childless = true;
                    return Ok(self.exit);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn is_empty(&mut self) -> io::Result<bool> {
        self.reap()?;
        Ok(self.childless && (SUBREAPER || descendants()?.is_empty()))
    }

    /// Returns when no descendant is left. `survivor` hears of the first that refuses a signal.
    pub fn end(&mut self, watch: &mut Watch<'_>, survivor: impl FnOnce(Pid)) -> io::Result<()> {
        if self.is_empty()? {
            return Ok(());
        }
        if watch.order < Some(Order::Kill) {
            self.ask_to_end()?;
        }
        let deadline = Instant::now() + GRACE;
        while watch.order < Some(Order::Kill) && Instant::now() < deadline {
            if self.is_empty()? {
                return Ok(());
            }
            let left = deadline.saturating_duration_since(Instant::now());
            watch.wait(Some(if SUBREAPER { left } else { left.min(GRACE / 20) }))?;
        }

        let mut survivor = Some(survivor);
        let mut pause = Duration::from_millis(1);
        loop {
            // Before reaping: the last round's dead lead to their groups.
            let refused = kill_all()?;
            if self.is_empty()? {
                return Ok(());
            }
            // One refusal may come from a `sudo` that is about to exit.
            if let Some(pid) = refused.filter(|_| Instant::now() > deadline + GRACE)
                && let Some(survivor) = survivor.take()
            {
                survivor(pid);
            }
            watch.wait(Some(pause))?;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }

    fn ask_to_end(&self) -> io::Result<()> {
        let members = descendants()?;
        // Until the program is reaped its group's id cannot be reused, and a signal to the group
        // also reaches what was forked since the listing.
        let group = self.exit.is_none().then_some(self.first);
        for signal in [Signal::TERM, Signal::CONT] {
            if let Some(group) = group {
                let _ = rustix::process::kill_process_group(group, signal);
            }
            for member in members.iter().filter(|m| group.is_none() || m.group != group) {
                let _ = table::signal(member, signal);
            }
        }
        Ok(())
    }
}

/// Sends SIGKILL to each descendant, and returns one that refused it.
fn kill_all() -> io::Result<Option<Pid>> {
    let (me, my_group) = (rustix::process::getpid(), rustix::process::getpgrp());
    let members = descendants()?;
    // A process that forks and exits over and over outruns any listing, but not a signal to its
    // group. Our unreaped children pin their groups' ids, and such a group holds only descendants,
    // since groups do not span sessions.
    let dead_children = members.iter().filter(|m| m.zombie && m.parent == Some(me));
    let groups: HashSet<Pid> = dead_children.filter_map(|m| m.group).collect();
    for group in groups.into_iter().filter(|group| *group != my_group) {
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    }
    let mut refused = None;
    for member in &members {
        if table::signal(member, Signal::KILL) == Err(Errno::PERM) && !member.zombie {
            refused = Some(member.pid);
        }
    }
    Ok(refused)
}

fn descendants() -> io::Result<Vec<Entry>> {
    Ok(select(table::list()?, rustix::process::getpid(), rustix::process::getsid(None)?))
}

/// The children of `me`, the rest of the session that the guard leads, and all beneath them.
pub fn select(entries: Vec<Entry>, me: Pid, guard: Pid) -> Vec<Entry> {
    let mut found = Vec::new();
    let mut by_parent: HashMap<Option<Pid>, Vec<Entry>> = HashMap::new();
    for entry in entries.into_iter().filter(|entry| entry.pid != me && entry.pid != guard) {
        if entry.parent == Some(me) || entry.session == Some(guard) {
            found.push(entry);
        } else {
            by_parent.entry(entry.parent).or_default().push(entry);
        }
    }
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        let children = by_parent.remove(&Some(parent.pid)).unwrap_or_default();
        // A listing takes time: a "child" older than its parent had another parent of that pid.
        found.extend(children.into_iter().filter(|child| child.started >= parent.started));
        next += 1;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_descendants_are_selected() {
        let pid = |number| Pid::from_raw(number).unwrap();
        let entry = |(number, parent, session, started)| Entry {
            pid: pid(number),
            parent: Some(pid(parent)),
            group: None,
            session: Some(pid(session)),
            started,
            zombie: false,
        };
        let table = [
            (10, 5, 10, 100),  // the guard
            (11, 10, 10, 100), // the keeper
            (12, 11, 12, 101), // adopted, in a new session
            (13, 12, 13, 102), // its child
            (14, 1, 10, 103),  // an orphan where there are no subreapers
            (15, 13, 7, 50),   // the child of an earlier 13
            (16, 5, 7, 104),   // a stranger
        ];
        let found = select(table.map(entry).to_vec(), pid(11), pid(10));
        assert_eq!(found.iter().map(|e| e.pid.as_raw_pid()).collect::<Vec<_>>(), [12, 14, 13]);
    }
}
