//! How many checks run at once. Unless `check_jobs` says, that follows from what the check uses.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use deepcode_config::settings::Settings;
use deepcode_merge::read_json;
use deepcode_run::Capacity;
use deepcode_worker::{Stop, Used};
use parking_lot::{Condvar, Mutex};

const MOST_JOBS: usize = 5;

pub(super) struct Checks {
    /// Where the last measurement is kept for later runs.
    file: PathBuf,
    fixed_jobs: Option<usize>,
    counts: Mutex<Counts>,
    changed: Condvar,
}

struct Counts {
    measured: Capacity,
    running: usize,
}

/// One check's share of the machine.
pub(super) struct Place<'a> {
    checks: &'a Checks,
    since: Instant,
    idle_before: Option<Duration>,
}

impl Checks {
    /// `share_servers` says whether checks would meet on a port, or in a database of the user's.
    pub fn new(state_dir: &Path, settings: &Settings, share_servers: bool) -> Self {
        let mut hasher = DefaultHasher::new();
        (&settings.checks.check, &settings.checks.setup).hash(&mut hasher);
        let file = state_dir.join("capacity").join(format!("{:016x}", hasher.finish()));
        let measured = read_json(&file).ok().flatten().unwrap_or_default();
        let fixed_jobs = settings.checks.check_jobs.or(share_servers.then_some(1));
        let counts = Mutex::new(Counts { measured, running: 0 });
        Self { file, fixed_jobs, counts, changed: Condvar::new() }
    }

    pub fn capacity(&self) -> Capacity {
        self.within_settings(self.counts.lock().measured)
    }

    fn within_settings(&self, measured: Capacity) -> Capacity {
        Capacity { jobs: self.fixed_jobs.unwrap_or(measured.jobs.clamp(1, MOST_JOBS)), ..measured }
    }

    /// `None` at `stop`.
    pub fn wait_for_place(&self, stop: &Stop) -> Option<Place<'_>> {
        let mut counts = self.counts.lock();
        while !stop.is_requested() {
            if counts.running < self.within_settings(counts.measured).jobs {
                counts.running += 1;
                return Some(Place {
                    checks: self,
                    since: Instant::now(),
                    idle_before: idle_time(),
                });
            }
            self.changed.wait_for(&mut counts, Duration::from_millis(50));
        }
        None
    }
}

impl Place<'_> {
    /// Learns from a check that has run to its end.
    pub fn measure(&self, used: Used) {
        let (mut counts, time) = (self.checks.counts.lock(), self.since.elapsed());
        let idle = idle_time().zip(self.idle_before).map(|(now, then)| now.saturating_sub(then));
        let load = Load {
            cores: used.processor.div_duration_f64(time),
            idle_cores: idle.map(|idle| idle.div_duration_f64(time)),
            all_cores: std::thread::available_parallelism().map_or(1.0, |it| it.get() as f64),
            memory: used.memory as f64,
            free_memory: free_memory(),
            running: counts.running,
        };
        counts.measured = Capacity { jobs: load.jobs(), duration: time.as_millis() as i64 };
        let text = serde_json::json!(counts.measured).to_string();
        // Without it, the next run only starts with one check at a time.
        self.checks.file.parent().map(fs::create_dir);
        fs::write(&self.checks.file, text).ok();
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.checks.counts.lock().running -= 1;
        self.checks.changed.notify_all();
    }
}

/// What one check used, and what the machine had left meanwhile.
struct Load {
    cores: f64,
    idle_cores: Option<f64>,
    all_cores: f64,
    /// Of its largest process.
    memory: f64,
    free_memory: Option<f64>,
    /// How many checks were under way, this one included.
    running: usize,
}

impl Load {
    fn jobs(&self) -> usize {
        // A check is seldom at full load throughout, so the last one need not fit whole.
        let fit = |room: f64| (room / self.cores + 0.25) as usize;
        let by_processor = match self.idle_cores {
            _ if self.cores < 0.05 => MOST_JOBS,
            // On a busy machine a check gets less than it would take, and only seems light.
            Some(idle) if idle < 0.1 * self.cores => self.running - 1,
            Some(idle) => self.running + fit(idle),
            None => MOST_JOBS,
        };
        // Each core may have a process as large, and half of what is free is left to the agents.
        let each = self.memory * self.cores.ceil().max(1.0);
        let by_memory = self.free_memory.map_or(MOST_JOBS, |free| (free / 2.0 / each) as usize);
        by_processor.min(fit(self.all_cores)).min(by_memory.saturating_add(1)).clamp(1, MOST_JOBS)
    }
}

/// Of all cores, since the machine started. Only Linux says.
fn idle_time() -> Option<Duration> {
    let table = fs::read_to_string("/proc/stat").ok()?;
    let hundredths: u64 = table.split_whitespace().nth(4)?.parse().ok()?;
    Some(Duration::from_millis(hundredths * 10))
}

/// In bytes, within the limit of a container if there is one.
fn free_memory() -> Option<f64> {
    let number = |text: &str| text.split_whitespace().next()?.parse::<f64>().ok();
    let of_group =
        |name| number(&fs::read_to_string(format!("/sys/fs/cgroup/memory.{name}")).ok()?);
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    let free = number(table.split_once("MemAvailable:")?.1)? * 1024.0;
    Some(of_group("max").map_or(free, |most| free.min(most - of_group("current").unwrap_or(0.0))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn as_many_run_as_the_machine_had_room_for() {
        let jobs = |cores, idle, all_cores, running, gigabytes: f64| {
            let (memory, free_memory) = (gigabytes * 1e9, Some(8e9));
            Load { cores, idle_cores: Some(idle), all_cores, memory, free_memory, running }.jobs()
        };
        assert_eq!(jobs(0.001, 0.0, 2.0, 1, 0.01), 5, "it only waits");
        assert_eq!(jobs(1.9, 0.05, 2.0, 1, 0.1), 1, "it takes every core");
        assert_eq!(jobs(0.4, 0.0, 2.0, 1, 0.1), 1, "the agents took the rest");
        assert_eq!(jobs(1.0, 0.95, 2.0, 1, 0.1), 2);
        assert_eq!(jobs(4.0, 12.0, 16.0, 1, 0.1), 4);
        assert_eq!(jobs(0.7, 0.0, 2.0, 3, 0.1), 2, "three were too many");
        assert_eq!(jobs(1.0, 15.0, 16.0, 1, 3.0), 2, "memory is short");
        assert_eq!(jobs(1.0, 63.0, 2.0, 1, 0.1), 2, "a container has two of the cores");
    }
}
