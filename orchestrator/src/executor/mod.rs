//! The executor: runs one attempt or one check in a slot on this machine.
//!
//! A [spec](spec) goes in, and events and a saved commit come out. It never sees the run's log or
//! state. All that assumes one machine is here: slots, sandboxes, the folders of conversations, and
//! knowing a caller by its process.

mod attempt;
mod capacity;
mod envs;
mod hooks;
mod hosts;
mod judge;
mod layer;
mod ports;
mod resolve;
mod salvage;
mod slot;
mod spec;

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use crossbeam_channel::{Receiver, Sender, bounded};
use deepcode_config::settings::Settings;
use deepcode_merge::slot::{Pool, PoolOptions, SavedEdits, SlotKind, SlotOwner, SlotReader};
use deepcode_merge::{Branch, Oid, Repo, RepoPath};
use deepcode_run::{Capacity, TaskId};
use deepcode_types::RunId;
use deepcode_worker::{Activity, Stop};
use parking_lot::Mutex;

pub use self::attempt::OpenTask;
pub(crate) use self::attempt::commit_hooks::Hooked;
pub(crate) use self::attempt::{AttemptBase, Written, base, broken_rule};
use self::capacity::{Checks, Place};
pub(crate) use self::envs::ExecEnvs;
pub use self::hosts::Asker;
pub(crate) use self::judge::{Judge, Verdict};
pub(crate) use self::resolve::ResolveSpec;
pub(crate) use self::salvage::salvage;
use self::slot::SandboxedSlot;
pub(crate) use self::spec::{
    AttemptSpec, Channel, CheckSpec, Checked, Events, Finish, RunCheck, RunHooks,
};
use crate::ipc::{ParentLink, server};
use crate::layout::Layout;
use crate::poll::wait_for;
use crate::{Result, layout};

pub(crate) struct Executor {
    run: RunId,
    repo: Arc<Repo>,
    pool: Pool,
    layout: Layout,
    envs: ExecEnvs,
    /// The attempts that are under way.
    attempts: Arc<Mutex<BTreeMap<TaskId, Live>>>,
    checks: Checks,
    hook_places: (Sender<()>, Receiver<()>),
    /// The tree that the run started from, which is the user's own code.
    base_tree: Option<Oid>,
}

struct Live {
    parent: ParentLink,
    session: u32,
    /// Set while its agent or command is at work in the slot.
    reader: Option<SlotReader>,
}

impl Executor {
    /// `program` is the `deepcode` binary.
    pub fn new(
        repo: Arc<Repo>,
        program: PathBuf,
        run: &RunId,
        settings: &Settings,
        target: Option<&Branch>,
        base: Oid,
    ) -> Result<Self> {
        let (envs, base_tree) =
            (ExecEnvs::new(&repo, program, settings, Some(base))?, repo.tree_of(base).ok());
        let pool = pool(&repo, settings, target.cloned())?;
        let layout = Layout::new(&repo.state_dir());
        let checks = Checks::new(&repo.state_dir(), settings, envs.share_servers(settings));
        let (attempts, hook_places) = (Arc::default(), bounded(hooks::HOOKS_AT_ONCE));
        Ok(Self {
            run: run.clone(),
            repo,
            pool,
            layout,
            envs,
            attempts,
            checks,
            hook_places,
            base_tree,
        })
    }

    /// Has its slots get these files of `folder`, as those that `.worktreeinclude` names.
    pub fn include(&mut self, folder: PathBuf, paths: Vec<RepoPath>) {
        self.pool.include(folder, paths);
    }

    /// Takes those files out of the slots that are idle.
    pub fn remove_included(&self) -> Result<()> {
        let included = self.included()?;
        for listed in if included.is_empty() { Vec::new() } else { self.pool.list() } {
            if let Some(slot) = self.pool.try_lease(listed.id, &listed.dir)? {
                slot.remove_copies(included)?;
            }
        }
        Ok(())
    }

    /// Keeps the base from teaching the sandbox any host, where it is not this user's own code.
    pub fn distrust_base(&mut self, settings: &Settings) {
        self.base_tree = None;
        self.envs.forget_lock_files(settings);
    }

    /// Runs one slot session of an attempt. An error means that the run cannot go on, and leaves
    /// the slot to be salvaged.
    pub fn attempt(
        &self,
        spec: AttemptSpec,
        events: &dyn Events,
        channel: Channel,
        stop: &Stop,
    ) -> Result<Finish> {
        let (task, parent) = (spec.id.task, channel.parent.clone());
        self.attempts.lock().insert(task, Live { parent, session: spec.id.number, reader: None });
        let finish = attempt::run(self, spec, events, channel, stop);
        self.attempts.lock().remove(&task);
        finish
    }

    /// Lets a person `work` on a task, and has `record` take in what was saved for `owner`. With
    /// `approved`, a commit whose agent settings may run, they continue its conversation.
    pub fn by_hand<T>(
        &self,
        (spec, owner, approved): (AttemptSpec, SlotOwner, Option<Oid>),
        (events, stop): (&dyn Events, &Stop),
        work: impl FnOnce(&OpenTask),
        record: impl FnOnce(Written) -> Result<T>,
    ) -> Result<T> {
        attempt::run_by_hand(self, (spec, owner, approved), (events, stop), work, record)
    }

    /// Runs `setup` and a check.
    pub fn check(&self, spec: CheckSpec, events: &dyn Events, stop: &Stop) -> Result<Checked> {
        let Some(place) = self.checks.wait_for_place(stop) else { return Ok(Ok(Verdict::Stopped)) };
        events.begin_check(&spec.about);
        let outcome = self.run_check(spec, &place, events, stop);
        match &outcome {
            Ok(Ok(Verdict::Passed)) => events.log(Activity::Notice { text: "passed".into() }),
            Ok(Ok(Verdict::Failed(it))) => events.log(Activity::Notice { text: it.to_string() }),
            Ok(Ok(Verdict::Stopped)) => events.log(Activity::Notice { text: "cancelled".into() }),
            _ => {}
        }
        events.end_check();
        outcome
    }

    /// What the machine has been seen to have room for.
    pub fn capacity(&self) -> Capacity {
        self.checks.capacity()
    }

    fn run_check(
        &self,
        spec: CheckSpec,
        place: &Place,
        events: &dyn Events,
        stop: &Stop,
    ) -> Result<Checked> {
        let commands = spec.commands.clone();
        let (mut sandboxed, mut verdict) = self.set_up(spec, events, stop)?;
        for (gate, command) in commands {
            if let Verdict::Passed = verdict {
                verdict = sandboxed.shell(gate, &command)?;
            }
        }
        if !sandboxed.slot.is_intact() {
            return Ok(Err("the slot kept for checks was deleted during a check".into()));
        }
        // One that fails may have stopped early.
        if let Verdict::Passed = verdict {
            place.measure(sandboxed.used());
            sandboxed.slot.mark_warm();
        }
        sandboxed.close();
        Ok(match verdict {
            Verdict::Failed(_) if self.is_disk_full() => {
                Err("the disk is full, so the check cannot run".into())
            }
            verdict => Ok(verdict),
        })
    }

    /// The first of two `messages` that the commit hooks pass, as they leave it.
    pub fn check_message(
        &self,
        spec: CheckSpec,
        [first, second]: [String; 2],
        events: &dyn Events,
        stop: &Stop,
    ) -> Result<Result<String, Verdict>> {
        let tree = spec.tree;
        let (mut sandboxed, verdict) = self.set_up(spec, events, stop)?;
        let message = match verdict {
            Verdict::Passed => match sandboxed.hooked_message(tree, first)? {
                Err(Verdict::Failed(_)) => sandboxed.hooked_message(tree, second)?,
                message => message,
            },
            verdict => Err(verdict),
        };
        sandboxed.close();
        Ok(message)
    }

    /// The slots in which tasks are at work, by task and slot session.
    pub fn readers(&self) -> BTreeMap<(TaskId, u32), SlotReader> {
        let live = self.attempts.lock();
        live.iter()
            .filter_map(|(&task, it)| Some(((task, it.session), it.reader.clone()?)))
            .collect()
    }

    /// Takes the calls of tasks' processes, and puts `deepcode` where they will find it.
    /// `connected` is called whenever any process connects.
    pub fn listen(&self, connected: impl Fn() + Send + Sync + 'static) -> io::Result<()> {
        let (dir, programs) = (self.layout.run(&self.run), self.layout.programs(&self.run));
        self.stop_listening();
        self.repo.create_state_dir().map_err(io::Error::other)?;
        fs::create_dir_all(&programs)?;
        symlink(self.envs.program(), programs.join("deepcode"))?;
        let (_inside, attempts) = (self.envs.runtime().enter(), Arc::clone(&self.attempts));
        let run_dir = dir.clone();
        let link_of = move |pid| {
            connected();
            // The supervisor that we started above that process has its task's number as its scope.
            let scope = deepcode_worker::scope_of_descendant(pid)?;
            let task = TaskId(scope.strip_prefix(&dir).ok()?.to_str()?.parse().ok()?);
            Some(attempts.lock().get(&task)?.parent.clone())
        };
        server::listen(&run_dir, Arc::new(link_of))
    }

    pub fn stop_listening(&self) {
        server::remove_socket(&self.layout.run(&self.run));
        fs::remove_dir_all(self.layout.programs(&self.run)).ok();
    }

    /// Saves what a dead process left in this run's slots, each with a receipt. Returns any edits
    /// that a person had made there.
    pub fn recover(&self) -> Result<Vec<SavedEdits>> {
        let mut edits = Vec::new();
        // Its supervisors hold their slots until the last process in them has ended.
        wait_for(&Stop::new(), || {
            Ok(self.save_slots_of(self.run.as_str(), &mut edits)?.then_some(()))
        })?;
        Ok(edits)
    }

    /// Saves those of an owner's slots that are not in use, and says whether that is all of them.
    pub fn save_slots_of(&self, owner: &str, edits: &mut Vec<SavedEdits>) -> Result<bool> {
        let mut all_saved = true;
        for listed in self.pool.list() {
            if listed.owner.is_some_and(|it| it.run == owner) {
                match self.pool.try_lease(listed.id, &listed.dir)? {
                    Some(mut slot) => {
                        edits.extend(salvage(&self.envs, &mut slot)?);
                        self.pool.release(slot);
                    }
                    None => all_saved = false,
                }
            }
        }
        Ok(all_saved)
    }

    /// The checkout's files that `.worktreeinclude` names.
    pub fn included(&self) -> Result<&[RepoPath]> {
        self.repo.checkout().map_or(Ok(&[]), |checkout| Ok(self.pool.included(checkout)?))
    }

    pub fn envs(&self) -> &ExecEnvs {
        &self.envs
    }

    /// Where the files of slots that could not be saved whole are kept.
    pub fn aside_dir(&self) -> PathBuf {
        self.pool.aside_dir()
    }

    fn set_up<'a>(
        &'a self,
        spec: CheckSpec,
        events: &'a dyn Events,
        stop: &'a Stop,
    ) -> Result<(SandboxedSlot<'a>, Verdict)> {
        let mut sandboxed =
            SandboxedSlot::open(self, spec.settings, events, SlotKind::Check, None, stop)?;
        sandboxed.task_dir = spec.task_dir;
        sandboxed.slot.keep_target_at(spec.target_tip);
        sandboxed.prepare(spec.commit, spec.tree)?;
        sandboxed.setup().map(|verdict| (sandboxed, verdict))
    }

    fn is_disk_full(&self) -> bool {
        layout::free_space(self.pool.dir()).is_some_and(|free| free < 4 << 20)
    }
}

pub(crate) fn pool(repo: &Arc<Repo>, settings: &Settings, target: Option<Branch>) -> Result<Pool> {
    let warm = settings.slots.warm.clone();
    let options = PoolOptions {
        root: layout::slot_root(settings)?,
        warm: Box::new(move |path| warm.matches(path.as_path())),
        target,
    };
    Ok(Pool::new(Arc::clone(repo), options))
}
