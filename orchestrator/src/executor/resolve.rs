//! Settling conflicts with the user's tools, in the sandbox: mergiraf, and package managers.

use std::fs;
use std::path::Path;
use std::time::Duration;

use deepcode_config::settings::Settings;
use deepcode_merge::slot::SlotKind;
use deepcode_merge::{Conflict, Merged, Oid, RepoPath, Versions};
use deepcode_run::{Gate, Resolution, Resolver};
use deepcode_worker::{Program, Stop, find_program};

use super::slot::SandboxedSlot;
use super::{Events, Executor, Verdict};
use crate::{Error, Result};

/// The merge queue waits meanwhile.
const TIMEOUT: Duration = Duration::from_mins(5);

/// A lock file, how the manifests that it follows from are named, and what brings it up to date.
struct Lock(&'static str, &'static str, &'static str);

/// None of these commands upgrades what is locked already.
const LOCKS: &[Lock] = &[
    Lock("Cargo.lock", "Cargo.toml", "cargo update --workspace"),
    Lock(
        "package-lock.json",
        "package.json",
        "npm install --package-lock-only --ignore-scripts --no-audit --no-fund",
    ),
    Lock(
        "pnpm-lock.yaml",
        "package.json",
        "pnpm install --lockfile-only --no-frozen-lockfile --ignore-scripts",
    ),
    Lock("yarn.lock", "package.json", "yarn install --ignore-scripts --non-interactive"),
    Lock("bun.lock", "package.json", "bun install --lockfile-only --ignore-scripts"),
    Lock("uv.lock", "pyproject.toml", "uv lock"),
    Lock("poetry.lock", "pyproject.toml", "poetry lock"),
    Lock("Gemfile.lock", "Gemfile", "bundle lock"),
];

fn lock_of(path: &RepoPath) -> Option<&'static Lock> {
    LOCKS.iter().find(|lock| lock.0.as_bytes() == path.file_name())
}

/// A merge of the saved commit `work`, which was made on `base`, onto `onto`.
pub(crate) struct ResolveSpec {
    pub base: Oid,
    pub onto: Oid,
    pub work: Oid,
    pub settings: Settings,
}

impl Executor {
    /// Takes out of `merged` the conflicts that tools can settle, and says how they were.
    pub fn resolve(
        &self,
        spec: &ResolveSpec,
        merged: &mut Merged,
        events: &dyn Events,
        stop: &Stop,
    ) -> Result<Vec<Resolution>> {
        let joined = self.repo.join_lists(spec.base, merged)?.into_iter();
        let mut resolved =
            Vec::from_iter(joined.map(|file| Resolution { file, by: Resolver::KeepingBoth }));
        // Lock files come last, as their tools read the other files.
        merged.conflicts.sort_by_cached_key(|conflict| lock_of(&conflict.path).is_some());
        while let Some(conflict) = merged.conflicts.first() {
            let Some(versions) = self.repo.versions(spec.base, conflict)? else { break };
            let settled = match lock_of(&conflict.path) {
                Some(lock) => {
                    self.regenerate(spec, (merged.tree, conflict), lock, &versions, events, stop)?
                }
                None => self.run_mergiraf(&conflict.path, &versions, stop)?,
            };
            let Some((text, by)) = settled else { break };
            merged.tree = self.repo.settle(merged.tree, &conflict.path, &versions, text)?;
            resolved.push(Resolution { file: merged.conflicts.remove(0).path, by });
        }
        merged.conflicts.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(resolved)
    }

    fn run_mergiraf(
        &self,
        path: &RepoPath,
        versions: &Versions,
        stop: &Stop,
    ) -> Result<Option<(Vec<u8>, Resolver)>> {
        let Some(mergiraf) = find_program("mergiraf") else { return Ok(None) };
        let scratch =
            tempfile::tempdir().map_err(Error::io("create a folder in", std::env::temp_dir()))?;
        for (name, text) in
            [("base", &versions.base), ("ours", &versions.ours), ("theirs", &versions.theirs)]
        {
            fs::write(scratch.path().join(name), text)
                .map_err(Error::io("write to", scratch.path()))?;
        }
        let words = ["merge", "base", "ours", "theirs", "--path-name"].map(Into::into);
        let name = Path::new(".").join(path).into();
        let program =
            Program::new([mergiraf.into_os_string()].into_iter().chain(words).chain([name]));
        let (env, stop) = (self.envs.in_scratch(scratch.path()), stop.child());
        let capture = env.capture(program, &[], 64 << 20, &stop);
        let (captured, _) = self.envs.runtime().block_on(stop.after(TIMEOUT, capture));
        let merged = captured.ok().filter(
            |it| matches!(it.ended, deepcode_worker::Ended::Exited(exit) if exit.success()),
        );
        Ok(merged.map(|it| (it.stdout, Resolver::Mergiraf)))
    }

    /// Has the project's tool add to the lock file that landed first what the merged manifests ask for.
    fn regenerate(
        &self,
        spec: &ResolveSpec,
        (tree, conflict): (Oid, &Conflict),
        &Lock(_, manifest, mut command): &Lock,
        versions: &Versions,
        events: &dyn Events,
        stop: &Stop,
    ) -> Result<Option<(Vec<u8>, Resolver)>> {
        // Work that only upgrades what is locked would be lost.
        let changes = self.repo.changes(spec.base, spec.work)?;
        if !changes.iter().any(|change| change.path.file_name() == manifest.as_bytes()) {
            return Ok(None);
        }
        if command.starts_with("yarn") && versions.ours.windows(11).any(|it| it == b"__metadata:") {
            command = "yarn install --mode=update-lockfile --no-immutable";
        }
        let settings = spec.settings.clone();
        let mut sandboxed =
            SandboxedSlot::open(self, settings, events, SlotKind::Check, None, stop)?;
        sandboxed.timeout = TIMEOUT;
        let mut text = None;
        // The first has all of the task's own versions that do not conflict, and may be incomplete.
        // Other tools take such a file for up to date.
        let is_mended = ["cargo", "npm", "uv"].iter().any(|tool| command.starts_with(tool));
        for start in
            is_mended.then(|| versions.preferring_ours()).into_iter().chain([versions.ours.clone()])
        {
            sandboxed
                .prepare(spec.onto, self.repo.settle(tree, &conflict.path, versions, start)?)?;
            let folder = Path::new(".").join(conflict.path.as_path().with_file_name(""));
            let script = format!("cd \"$0\" && {command}");
            let program =
                Program::new(["sh".into(), "-c".into(), script.into(), folder.into_os_string()]);
            if let Verdict::Passed = sandboxed.judge(Gate::Setup, command, program)? {
                text = read_plain(sandboxed.dir(), &conflict.path);
                break;
            }
        }
        sandboxed.close();
        // A tool may put the login of a registry in an address.
        let is_clean = |text: &Vec<u8>| {
            deepcode_secrets::tokens(&String::from_utf8_lossy(text)).next().is_none()
        };
        Ok(text
            .filter(is_clean)
            .map(|text| (text, Resolver::Regenerating { command: command.into() })))
    }
}

/// The project's code has run there, and could have made the file a link to one of the user's.
fn read_plain(root: &Path, path: &RepoPath) -> Option<Vec<u8>> {
    let file = root.canonicalize().ok()?.join(path);
    (file.is_file() && file.canonicalize().ok()? == file).then(|| fs::read(file).ok())?
}
