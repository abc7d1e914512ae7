//! A user whose repository and home folder are on disks that can lose power.

use std::path::PathBuf;

use rustix::process::{Signal, kill_process};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use serde_json::{Value, json};

use crate::model::Model;
use crate::support::{World, eventually};
use crate::user::{KEY, User};

#[derive(Clone, Copy, Debug)]
pub enum FileSystem {
    Ext4,
    Xfs,
}

pub const FILE_SYSTEMS: [FileSystem; 2] = [FileSystem::Ext4, FileSystem::Xfs];

/// What has reached the disk when the power goes, besides what was flushed.
#[derive(Clone, Copy, Debug)]
pub enum Survives {
    Nothing,
    /// The file system's journal: every name and time, and no content. This leaves the most empty files.
    Journal,
}

pub struct Machine {
    pub world: World,
    user: User,
    /// Each is mounted from the image beside it.
    disks: Vec<PathBuf>,
}

impl Machine {
    /// With `home_apart`, slots are on another disk than the repository.
    pub fn new(kind: FileSystem, home_apart: bool) -> Self {
        // A namespace that another test makes would keep these disks mounted, and so shut down.
        // SAFETY: this thread gets mounts of its own, and shares its files as before.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
        let (mut world, mut user) = (World::new(), User::offline());
        let names = if home_apart { &["work", "other"][..] } else { &["work"] };
        let disks: Vec<_> = names.iter().map(|name| world.root.join(name)).collect();
        let mkfs = match kind {
            FileSystem::Ext4 => "mkfs.ext4",
            FileSystem::Xfs => "mkfs.xfs",
        };
        for disk in disks.iter().map(|disk| disk.display()) {
            world.sh(&format!(
                "mkdir {disk}; truncate -s 1G {disk}.img; {mkfs} -q {disk}.img; mount -o loop {disk}.img {disk}"
            ));
        }
        let (repo, home) = (disks[0].join("repo"), disks[disks.len() - 1].join("home"));
        world.sh(&format!("cp -a . {}; cp -a ~ {}", repo.display(), home.display()));
        user.home = home;
        user.configure_codex("", "env_key = 'SCRIPTED_API_KEY'");
        world.env.splice(0..0, user.env.clone());
        world.set("HOME", &user.home);
        world.set("OPENAI_BASE_URL", user.model.url());
        world.set("OPENAI_API_KEY", KEY);
        world.repo = repo;
        let machine = Self { world, user, disks };
        machine.sync();
        machine
    }

    pub fn model(&self) -> &Model {
        &self.user.model
    }

    pub fn sync(&self) {
        self.for_each_disk("sync -f $disk");
    }

    /// Cuts the power, and starts the machine again.
    pub fn cut(&self, survives: Survives) {
        // Frozen first, so that nothing sees the disks fail or another process die.
        for _ in 0..3 {
            self.signal_all(Signal::STOP);
        }
        self.for_each_disk(match survives {
            Survives::Nothing => "xfs_io -x -c shutdown $disk",
            Survives::Journal => "xfs_io -x -c 'shutdown -f' $disk",
        });
        self.restart();
    }

    /// Kills every process and mounts the disks anew. Unless they were shut down, nothing is lost.
    pub fn restart(&self) {
        self.unmount();
        self.for_each_disk("mount -o loop $disk.img $disk");
    }

    /// Kills every process at once, the supervisors too. The disks keep what they were given.
    pub fn kill_all(&self) {
        self.signal_all(Signal::STOP);
        eventually("every process is dead", || {
            self.signal_all(Signal::KILL);
            self.world.running().is_empty()
        });
    }

    fn unmount(&self) {
        self.kill_all();
        for disk in &self.disks {
            let mut unmount = self.world.command("umount");
            unmount.arg(disk).current_dir(&self.world.root);
            eventually("the disk is free", || unmount.output().unwrap().status.success());
            // A dying process may hold it a moment longer, and mounting would then find it as it was.
            let mut devices = self.world.command("losetup");
            devices.arg("-j").arg(disk.with_extension("img")).current_dir(&self.world.root);
            eventually("its device is free", || devices.output().unwrap().stdout.is_empty());
        }
    }

    fn signal_all(&self, signal: Signal) {
        for (id, _) in self.world.running() {
            kill_process(id, signal).ok();
        }
    }

    fn for_each_disk(&self, script: &str) {
        for disk in &self.disks {
            let mut shell = self.world.command("sh");
            shell.args(["-ec", script]).env("disk", disk).current_dir(&self.world.root);
            let output = shell.output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
    }

    /// The checkout has the content of its HEAD, whatever its index says, and git finds no fault.
    #[track_caller]
    pub fn assert_whole(&self) {
        self.world.assert_clean();
        let by_content =
            "export GIT_INDEX_FILE=$SIGNALS/index; git read-tree HEAD; git status --porcelain";
        assert_eq!(self.world.sh(by_content), "");
        assert_eq!(self.world.sh("find .git -name '*.lock'"), "");
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.unmount();
    }
}

/// A task for `agent`, whose prompt is [`prompt`].
pub fn job(name: &str, agent: &str) -> Value {
    let mut job = json!({"name": name, "prompt": prompt(name), "agent": agent, "message": name});
    if agent == "native" {
        job["model"] = "openai/gpt-test".into();
    }
    job
}

pub fn prompt(name: &str) -> String {
    format!("Do the job called <{name}>")
}
