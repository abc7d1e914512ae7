//! Sending work in progress back, for live diffs and overlap warnings, and in case the worker is lost.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use deepcode_merge::slot::SlotScan;

use super::reporter::Reporter;
use crate::Result;
use crate::layout::SessionId;
use crate::remote::lease;
use crate::remote::protocol::{Question, Up};

/// The pause after a checkpoint, as a multiple of its cost.
const PAUSE: u32 = 20;
/// In bytes a second: what checkpoints may add to the link and to both repositories.
const RATE: u64 = 100 << 10;
/// Each checkpoint of a file that keeps growing would leave another copy in both repositories.
const LARGEST_FILE: u64 = 10 << 20;

impl Reporter<'_> {
    /// Goes on until `ended` is closed. At most a lease passes between two.
    pub fn send_checkpoints(&self, id: &SessionId, ended: &Receiver<()>) {
        let (shortest, mut last) = (lease() / 15, None);
        let mut pause = shortest;
        while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let began = Instant::now();
            // Files come and go under a look, so one that fails is only tried again.
            let sent = self.checkpoint(id, &mut last);
            let bytes = sent.inspect_err(|error| tracing::info!(%error, "a checkpoint failed"));
            let for_link = Duration::from_secs(bytes.unwrap_or_default() / RATE);
            pause = (began.elapsed() * PAUSE).max(for_link).clamp(shortest, lease());
        }
    }

    /// Returns how many bytes it sent.
    fn checkpoint(&self, id: &SessionId, last: &mut Option<SlotScan>) -> Result<u64> {
        let find = || self.site.executor.readers().remove(&(id.task, id.number));
        let (Some(reader), repo) = (find(), &self.site.repo) else { return Ok(0) };
        let (mut scan, mut bytes, mut tree) = (reader.scan(repo)?, 0, None);
        reader.leave_out_large(&mut scan, LARGEST_FILE);
        if last.as_ref().map_or(scan.has_writes(), |last| *last != scan) {
            let commit = reader.snapshot(repo, &scan)?;
            // Otherwise the slot may have been another task's by then.
            if find().is_some() {
                bytes = self.send_objects(&[commit])?;
                self.parent.send(Up::Checkpoint(commit), None);
                (*last, tree) = (Some(scan), Some(repo.tree_of(commit)?));
            }
        }
        bytes += self.send_conversation(id)?;
        if bytes > 0 {
            // On a slow link, checkpoints must not queue up ahead of the work itself.
            let nothing = Question::Record { events: Vec::new(), refs: Vec::new() };
            self.parent.ask(nothing, &self.parent.stop)?;
            let mut confirmed = self.confirmed.lock();
            *confirmed = tree.or(*confirmed);
        }
        Ok(bytes)
    }
}
