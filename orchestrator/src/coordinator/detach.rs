//! Handing a run to a new process in the background.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use super::Coordinator;
use crate::{Error, Result, start_detached};

impl Coordinator {
    /// Leaves the run to `deepcode __parent RUN`, if there is anything to do.
    ///
    /// The lease passes as that process's stdin and is never free, so nobody sees the run without a
    /// coordinator. The process has this one's environment, and exits when the run is idle.
    pub fn detach(self) -> Result<()> {
        let cx = &self.cx;
        let has_work = cx.journal.read(|state| {
            let may_land = state.holds_work() && state.hold.is_none();
            state.is_busy() || may_land || state.with_mail().any(|task| task.will_wake())
        });
        if !has_work {
            return Ok(());
        }
        cx.journal.confirm_lease()?;
        let dir = cx.layout.run(&cx.run);
        let start = || {
            fs::create_dir_all(&dir)?;
            let mut command = Command::new(cx.executor.envs().program());
            command
                .args(["__parent", cx.run.as_str()])
                .current_dir(cx.repo.checkout().unwrap_or(cx.repo.common_dir()))
                .stdin(cx.journal.lease().share()?)
                .stdout(Stdio::null())
                .stderr(File::options().append(true).create(true).open(dir.join("parent.log"))?);
            start_detached(&mut command)
        };
        start().map_err(Error::io("start", cx.executor.envs().program()))
    }
}
