//! Working out a program's [`Policy`] from its [`ExecEnv`] and the user's own set-up.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use itertools::Itertools;

use super::policy::{Link, Policy, Right, Rule};
use super::{Level, Machine, apple, guarded, home, system, toolchains};
use crate::environment::Environment;
use crate::paths::{is_within, resolve, resolve_parent};
use crate::{ExecEnv, ProcessError, Program, SandboxMode};

impl Policy {
    /// `None` when there is no sandbox. Prepares the program's home folder, and changes `env` to
    /// lead tools there.
    pub fn new(
        exec_env: &ExecEnv,
        program: &Program,
        env: &mut Environment,
    ) -> Result<Option<Self>, ProcessError> {
        let Some(machine) = super::probe_sandbox(exec_env.mode)? else { return Ok(None) };
        let user = env.clone();
        let mut rules = Rules::new(exec_env, program, machine);
        rules.show_system();
        rules.give(program, &user);
        rules.show_needed(program);
        rules.show_toolchains(program, &user);
        let cannot = |cause| ProcessError::Folder { path: exec_env.layer(), cause };
        let has_hooks = program.has_guards || exec_env.layer().ends_with(home::FOR_HOOKS);
        let settings = home::redirect(&mut rules, &user, env, has_hooks).map_err(cannot)?;
        if cfg!(target_os = "macos") {
            rules.serve_apples_tools(env).map_err(cannot)?;
        }
        rules.hide_secrets(program);
        rules.hide_logins().map_err(cannot)?;
        let policy = rules.finish();
        home::furnish(&policy, settings).map_err(cannot)?;
        Ok(Some(policy))
    }
}

/// A policy in the making. Of two rules for one path, the later one holds.
pub(super) struct Rules<'a> {
    pub exec_env: &'a ExecEnv,
    pub policy: Policy,
    by_path: BTreeMap<PathBuf, (Right, PathBuf)>,
    /// Where some task can write, in any mode.
    changeable: Vec<PathBuf>,
    credentials: Vec<PathBuf>,
    scripts: Vec<PathBuf>,
}

impl<'a> Rules<'a> {
    fn new(exec_env: &'a ExecEnv, program: &Program, machine: &Machine) -> Self {
        let resolved = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|path| resolve(path)));
        let (layer, dir) = (resolve(&exec_env.layer()), resolve(&exec_env.dir));
        // A symlink is protected both where it is and where it leads.
        let both = |path: &PathBuf| [resolve_parent(path), resolve(path)];
        let mut protected: Vec<_> = exec_env.protected.iter().flat_map(both).collect();
        protected.dedup();
        let mut private = [resolved(&exec_env.own), resolved(&program.state)].concat();
        private.extend([resolve(&exec_env.tmp), layer.join(home::HOME)]);
        let changeable =
            [&private[..], &resolved(&exec_env.writable), std::slice::from_ref(&dir)].concat();
        private.extend(Some(dir).filter(|dir| !protected.contains(dir)));
        let listed = [resolved(&exec_env.writable), resolved(&exec_env.readable)].concat();
        let policy = Policy {
            machine: machine.clone(),
            rules: Vec::new(),
            links: Vec::new(),
            copies: Vec::new(),
            sockets: Vec::new(),
            closed_sockets: Vec::new(),
            private,
            protected,
            home: resolve(&exec_env.home()),
            scratch: layer.join(home::MOUNTS).join(format!("{:016x}", fastrand::u64(..))),
            layer,
            checkout: exec_env.checkout.clone().unwrap_or_default(),
        };
        let by_path = BTreeMap::from([("/".into(), (Right::Hidden, "/".into()))]);
        let credentials = guarded::credentials(exec_env, &listed);
        Self {
            exec_env,
            policy,
            by_path,
            changeable,
            credentials,
            scripts: resolved(&program.scripts),
        }
    }

    pub fn is_full(&self) -> bool {
        self.policy.machine.level == Level::Full
    }

    /// The right to the machine's own file at `path`.
    pub fn right(&self, path: &Path) -> Right {
        let found = path.ancestors().find_map(|it| self.by_path.get_key_value(it));
        let found = found.filter(|(path, (_, source))| *path == source);
        found.map_or(Right::Hidden, |(_, (right, _))| *right)
    }

    pub fn shows_anything_in(&self, folder: &Path) -> bool {
        let is_shown = |(path, (right, _)): (&PathBuf, &(Right, _))| {
            *right != Right::Hidden && is_within(path, folder)
        };
        is_within(&self.policy.home, folder) || self.by_path.iter().any(is_shown)
    }

    pub fn set(&mut self, path: PathBuf, right: Right) {
        self.by_path.insert(path.clone(), (right, path));
    }

    /// Shows `source` at `path`, which only the `full` level can.
    pub fn substitute(&mut self, path: PathBuf, right: Right, source: PathBuf) {
        self.by_path.insert(path, (right, source));
    }

    /// Where `path` leads, unless that is nowhere, or through a symlink that a task could have made
    /// in order to be given its target.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        // Most do not exist, and one call says so.
        let real = path.exists().then(|| path.canonicalize().ok())??;
        if real.as_os_str() != path.as_os_str() {
            let mut links = Vec::new();
            links_to(path, &mut links);
            let is_planted = |link: &Link| {
                self.changeable.iter().any(|it| is_within(&link.path, it) && link.path != *it)
            };
            if links.iter().any(is_planted) {
                return None;
            }
            self.policy.links.extend(links);
        }
        Some(real)
    }

    /// Like [`Self::follow`], for what the user has not listed. That is never a credential, nor all
    /// of the home folder.
    pub fn follow_unlisted(&mut self, path: &Path) -> Option<PathBuf> {
        self.follow(path).filter(|real| {
            !is_within(&self.policy.home, real)
                && real != Path::new("/tmp")
                && !self.credentials.iter().any(|credential| is_within(real, credential))
        })
    }

    /// Shows what tools need, unless it is shown already.
    pub fn show(&mut self, path: &Path, right: Right) -> Option<PathBuf> {
        let real = self.follow_unlisted(path)?;
        // One overlay serves all of the home folder. Any other place takes one of its own, and time.
        let right = if is_within(&real, &self.policy.home) || self.scripts.contains(&real) {
            right
        } else {
            Right::Read
        };
        if self.right(&real) == Right::Hidden {
            self.set(real.clone(), right);
        }
        Some(real)
    }

    /// For a folder that may be a project's.
    fn show_without_secrets(&mut self, path: &Path, right: Right) {
        let known = self.by_path.len();
        if let Some(real) = self.show(path, right).filter(|_| self.by_path.len() > known) {
            self.credentials.extend(guarded::secret_files(&real, 1));
        }
    }

    /// Where a folder such as `~/.cargo` is a link to one that is only partly shown, links those
    /// parts instead. The program's home needs that folder for its own settings and caches.
    pub fn split_links_in_home(&mut self) {
        for link in std::mem::take(&mut self.policy.links) {
            let is_in_home = link.path.parent().is_some_and(|it| is_within(it, &self.policy.home));
            if !is_in_home
                || self.right(&link.path) != Right::Hidden
                || self.right(&link.target) != Right::Hidden
            {
                self.policy.links.push(link);
                continue;
            }
            for (target, (right, source)) in &self.by_path {
                if let Ok(rest) = target.strip_prefix(&link.target)
                    && *right != Right::Hidden
                    && source == target
                {
                    self.policy
                        .links
                        .push(Link { path: link.path.join(rest), target: target.clone() });
                }
            }
        }
    }

    fn show_system(&mut self) {
        for folder in system::FOLDERS {
            if let Some(real) = self.follow(folder.as_ref()) {
                self.set(real, Right::Read);
            }
        }
        if rustix::process::geteuid().is_root() {
            let present = system::FOR_ROOT_ONLY.iter().map(PathBuf::from).filter(|it| it.exists());
            self.credentials.extend(present);
        }
        // A home folder or the user's projects may lie among the system's files, as in `/opt/app`.
        let projects =
            self.exec_env.checkout.as_deref().unwrap_or(&self.exec_env.dir).parent().map(resolve);
        let is_prefix = |it: &PathBuf| ["bin", "lib"].iter().any(|name| it.join(name).exists());
        for folder in
            projects.filter(|it| !is_prefix(it)).into_iter().chain([self.policy.home.clone()])
        {
            if folder.iter().count() > 2
                && self.right(&folder) == Right::Read
                && !folder.ends_with("sbin")
            {
                self.set(folder, Right::Hidden);
            }
        }
        for socket in system::SOCKETS {
            self.follow(socket.as_ref()).into_iter().for_each(|socket| self.give_socket(socket));
        }
        let home = self.exec_env.home();
        self.follow(&home);
        if !self.is_full() {
            let devices = system::DEVICES.into_iter().chain(["/dev/ptmx"]);
            devices.for_each(|device| self.set(resolve(device.as_ref()), Right::Write));
            self.set("/proc".into(), Right::Read);
            // The broker gives a program its own terminals and shared memory, and not the user's.
            if !self.policy.machine.has_broker {
                self.set("/dev/pts".into(), Right::Write);
                self.set("/dev/shm".into(), Right::Write);
            }
        }
    }

    fn show_toolchains(&mut self, program: &Program, user: &Environment) {
        // An agent must not be able to change the tools that its own guards run.
        let right = if program.has_guards { Right::Read } else { Right::Layered };
        for path in toolchains::INSTALLED.iter().filter_map(|pattern| user.expand(pattern)) {
            self.show(&path, right);
        }
        // What a task can change says nothing about the user's toolchains. WSL adds Windows's own
        // folders, which are slow to list and whose programs run outside any sandbox.
        let is_windows = |path: &Path| {
            path.starts_with("/mnt") && path.iter().nth(2).is_some_and(|it| it.len() == 1)
        };
        let is_users = |path: &PathBuf| !is_windows(path) && !self.exec_env.can_change(path);
        let search: Vec<_> = user.search_path("PATH").filter(is_users).unique().collect();
        let first =
            program.argv.first().map(PathBuf::from).filter(|it| it.is_absolute() && is_users(it));
        let named =
            toolchains::VARIABLES.split_whitespace().flat_map(|name| user.search_path(name));
        for path in named.chain(search.clone()).unique() {
            self.show_without_secrets(&path, right);
        }
        let is_shown = |path: &Path| path.is_absolute() && self.right(path) != Right::Hidden;
        let mut behind = toolchains::behind_search_path(&search, is_shown);
        behind.extend(first.iter().flat_map(|program| toolchains::installation(program)));
        behind.sort_unstable();
        behind.dedup();
        for path in behind {
            self.show(&path, right);
        }
    }

    /// Closes deepcode's own places, and opens the task's and those that the user has listed.
    fn give(&mut self, program: &Program, user: &Environment) {
        let exec_env = self.exec_env;
        let (dir, builds) = (resolve(&exec_env.dir), exec_env.mode == SandboxMode::WorkspaceWrite);
        for path in self.policy.protected.clone() {
            let right = if is_within(&path, &dir) { Right::Read } else { Right::Hidden };
            self.set(path, right);
        }
        for path in &exec_env.hidden {
            self.set(resolve(path), Right::Hidden);
        }
        for path in &exec_env.readable {
            if let Some(real) = self.follow(path) {
                self.set(real, Right::Read);
            }
        }
        for path in &exec_env.writable {
            self.give_writable(path, builds);
        }
        if !exec_env.writable.is_empty() {
            for path in guarded::programs_and_settings(exec_env, user) {
                if self.right(&path) == Right::Write && !self.is_listed(&path) {
                    self.set(path, Right::Read);
                }
            }
        }
        for path in exec_env.sockets.iter().chain(program.guard_socket.iter().map(|it| &it.path)) {
            let socket = self.follow(path);
            socket.into_iter().for_each(|socket| self.give_socket(socket));
        }
        let work = [&exec_env.dir].into_iter().chain(&exec_env.own).map(|path| (path, builds));
        let always = [&exec_env.tmp].into_iter().chain(&program.state).map(|path| (path, true));
        for (path, writes) in work.chain(always) {
            if let Some(real) = self.follow(path) {
                self.set(real, if writes { Right::Write } else { Right::Read });
            }
        }
    }

    fn show_needed(&mut self, program: &Program) {
        let exec_env = self.exec_env;
        let needed = [
            (&program.scripts, Right::Layered),
            (&program.readable, Right::Read),
            (&exec_env.shown, Right::Read),
        ];
        for (path, right) in
            needed.iter().flat_map(|(paths, right)| paths.iter().map(|it| (it, *right)))
        {
            self.show_without_secrets(path, right);
        }
        self.show(&exec_env.supervisor, Right::Read);
    }

    fn serve_apples_tools(&mut self, env: &mut Environment) -> io::Result<()> {
        let layer = self.policy.layer.clone();
        if let Some(folders) = apple::UserFolders::find() {
            for own in folders.narrow(&layer, env)? {
                self.set(own.clone(), Right::Write);
                self.policy.private.push(own);
            }
        }
        if let Some(programs) = apple::wrap_swift(&layer, env)? {
            self.set(programs, Right::Read);
        }
        Ok(())
    }

    fn hide_secrets(&mut self, program: &Program) {
        if self.exec_env.hides_secrets {
            let found = guarded::secret_files(&resolve(&self.exec_env.dir), usize::MAX);
            let found: Vec<_> = found.into_iter().filter(|it| !self.is_listed(it)).collect();
            self.credentials.extend(found);
        }
        for path in self.credentials.clone() {
            if self.right(&path) != Right::Hidden && !program.state.contains(&path) {
                self.set(path, Right::Hidden);
            }
        }
    }

    /// Puts a copy in the place of each settings file that has a login in it.
    fn hide_logins(&mut self) -> io::Result<()> {
        for path in self.exec_env.with_logins.iter().map(|path| resolve(path)) {
            let text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
            let plain = deepcode_secrets::without_logins(&text);
            if plain == text || self.right(&path) == Right::Hidden || self.is_listed(&path) {
                continue;
            }
            let copy = self.policy.scratch.join(format!("copy-{}", self.by_path.len()));
            fs::create_dir_all(&self.policy.scratch).and_then(|()| fs::write(&copy, plain))?;
            if self.is_full() {
                self.substitute(path, Right::Read, copy);
            } else {
                self.set(path.clone(), Right::Hidden);
                self.policy.copies.push(Link { path, target: copy });
            }
        }
        Ok(())
    }

    /// Whether the user has given this very path.
    pub fn is_listed(&self, real: &Path) -> bool {
        self.exec_env.writable.iter().chain(&self.exec_env.readable).any(|it| resolve(it) == real)
    }

    fn give_writable(&mut self, path: &Path, builds: bool) {
        let is_closed = |real: &Path| self.policy.protected.iter().any(|it| is_within(real, it));
        let is_socket = path.metadata().is_ok_and(|found| found.file_type().is_socket());
        if !is_socket && is_closed(&resolve(path)) {
            return;
        }
        // A folder in place of a socket would keep its server from starting.
        let words = path.iter().rev().take(2).map(|part| part.to_string_lossy());
        let may_be_socket = ["/run", "/var/run"].iter().any(|it| path.starts_with(it))
            || words
                .into_iter()
                .any(|it| it.contains("sock") || it.starts_with(".s.") || it.starts_with("tmux-"));
        let existing = path.ancestors().find(|it| it.exists()).filter(|it| *it != path);
        if builds && !may_be_socket && existing.is_some_and(|it| self.follow(it).is_some()) {
            // An impossible path is no loss.
            let _ = fs::create_dir_all(path);
        }
        match self.follow(path) {
            Some(real) if is_socket && builds => self.give_socket(real),
            Some(real) if !is_socket => {
                self.set(real, if builds { Right::Write } else { Right::Read })
            }
            _ => {}
        }
    }

    fn give_socket(&mut self, real: PathBuf) {
        self.set(real.clone(), Right::Read);
        self.policy.sockets.push(real);
    }

    /// Leaves out the rules that say nothing new.
    fn finish(mut self) -> Policy {
        // A folder above a mount can be renamed, which would move a closed place away from its
        // path, and leave that free. A mount of its own cannot.
        let closed =
            self.by_path.iter().filter(|(_, (right, _))| *right < Right::Write && self.is_full());
        let above = closed.flat_map(|(path, _)| {
            path.ancestors().skip(1).take_while(|it| self.right(it) == Right::Write)
        });
        let pinned: Vec<_> = above.map(PathBuf::from).collect();
        pinned.iter().for_each(|folder| self.set(folder.clone(), Right::Write));
        for (path, (right, source)) in self.by_path {
            let rule = Rule { path, right, source };
            let is_implied = self.policy.rule(&rule.path).is_some_and(|above| {
                above.right == right
                    && (right == Right::Hidden || above.shows_itself() && rule.shows_itself())
            });
            if !is_implied || pinned.contains(&rule.path) {
                self.policy.rules.push(rule);
            }
        }
        self.policy.links.sort_by(|a, b| a.path.cmp(&b.path));
        self.policy.links.dedup();
        if self.policy.machine.level == Level::Full {
            let is_closed = |socket: &PathBuf| {
                self.policy.may_read(socket)
                    && !self.policy.sockets.contains(socket)
                    && !self.policy.private.iter().any(|private| is_within(socket, private))
            };
            let bound = system::bound_sockets().into_iter().filter(|name| name.starts_with('/'));
            self.policy.closed_sockets = bound.map(PathBuf::from).filter(is_closed).collect();
        }
        self.policy
    }
}

/// Each symlink that is followed on the way to `path`, which exists.
fn links_to(path: &Path, found: &mut Vec<Link>) {
    for step in path.ancestors() {
        let Ok(target) = fs::read_link(step) else { continue };
        let path = resolve_parent(step);
        if found.iter().all(|link| link.path != path) {
            let next = path.with_file_name("").join(&target);
            found.push(Link { target: resolve(&path), path });
            links_to(&next, found);
        }
    }
}
