//! How much of the machine programs have used.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Used {
    pub processor: Duration,
    /// In bytes, of the one process that had most.
    pub memory: u64,
}

impl Used {
    /// Of this process's descendants that have ended.
    pub(crate) fn by_children() -> Self {
        // SAFETY: it holds only numbers, for which zero is valid, and the call only fills it in.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
            usage
        };
        let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
        let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
        let processor = time(usage.ru_utime) + time(usage.ru_stime);
        Self { processor, memory: usage.ru_maxrss as u64 * unit }
    }
}

/// Adds up what programs have used, one after another. Clones share it.
#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<Used>>);

impl Meter {
    pub(crate) fn add(&self, used: Used) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (all.processor, all.memory) = (all.processor + used.processor, all.memory.max(used.memory));
    }

    /// What was used since the last call.
    pub fn take(&self) -> Used {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
