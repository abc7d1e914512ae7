//! The home folder that a program gets in place of the user's, and its `TMPDIR`.
//!
//! It lies in the slot's *layer*. It starts with copies of the tools' settings, and takes whatever is
//! written to it. At the `full` level it is mounted at the real home's path, with toolchains and
//! caches mounted in it. At `basic`, `HOME` names it, and it has links to the toolchains.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use deepcode_secrets::without_logins;
use itertools::Itertools;

use super::policy::{Policy, Right};
use super::rules::Rules;
use super::toolchains::{CACHES, INSTALLED, PNPM_STORE, REGISTRY_SETTINGS, SETTINGS};
use crate::environment::Environment;
use crate::paths::{
    create_beneath, folder_beneath, is_within, link_beneath, resolve, resolve_parent,
};

/// The folders of a layer.
pub(super) const HOME: &str = "home";
pub(super) const UPPER: &str = "upper";
/// What is in it is removed by whoever made it.
pub(super) const MOUNTS: &str = "mounts";
/// The layer of hooks and MCP servers, which their agent cannot write to.
pub(crate) const FOR_HOOKS: &str = "hooks";

/// On macOS, a link in the program's home to its supervisor's scope.
pub(crate) const SCOPE_LINK: &str = ".deepcode-scope";

/// Tools' own homes, which hold caches and settings. [`Environment::expand`] knows their defaults.
const TOOL_HOMES: [&str; 7] = [
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "CARGO_HOME",
    "GOPATH",
    "GRADLE_USER_HOME",
];

/// Hooks count on these to exist, as they do in the user's own home.
const LOG_FOLDERS: &[&str] = &[
    "~/.claude",
    "~/.claude/logs",
    "~/.codex",
    "~/logs",
    "$XDG_CONFIG_HOME",
    "$XDG_CACHE_HOME",
    "$XDG_STATE_HOME",
    "$XDG_DATA_HOME",
];

/// The system's profile resets `PATH` in a login shell, and the user's own is not there to restore it.
const PROFILE: &str = "PATH=${DEEPCODE_PATH:-$PATH}\n";

/// What becomes of an entry of a layer when its slot goes to the next task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// It is removed, so that one task's settings and programs never reach another.
    Task,
    /// It is a cache, and stays.
    Slot,
    /// If it is a folder it stays, and each of its entries has a lifetime of its own.
    Mixed,
}

/// Where `patterns` usually lead, relative to a home folder.
pub(super) fn in_home(patterns: &[&str]) -> Vec<PathBuf> {
    let env = Environment::from_iter([("HOME".into(), "/".into())]);
    let paths = patterns.iter().filter_map(|pattern| env.expand(pattern));
    paths.map(|path| path.iter().skip(1).collect()).collect()
}

/// `path` is relative to the layer.
pub fn lifetime_in_layer(path: &Path) -> Lifetime {
    fn places(tops: &[&str], patterns: &[&str]) -> Vec<PathBuf> {
        let pairs = tops.iter().cartesian_product(in_home(patterns));
        pairs.map(|(top, path)| Path::new(top).join(path)).collect()
    }
    static CACHED: LazyLock<Vec<PathBuf>> =
        LazyLock::new(|| places(&[HOME, UPPER], &[CACHES, &["$XDG_CACHE_HOME"]].concat()));
    // Removing a folder and making it again would take longer than the mount on it does.
    static MOUNT_POINTS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| places(&[HOME], INSTALLED));

    let path = path.strip_prefix(FOR_HOOKS).unwrap_or(path);
    if path == MOUNTS || CACHED.iter().any(|cache| is_within(path, cache)) {
        Lifetime::Slot
    } else if path == "" || CACHED.iter().chain(&*MOUNT_POINTS).any(|it| is_within(it, path)) {
        Lifetime::Mixed
    } else {
        Lifetime::Task
    }
}

/// What is put in the home folder, by a path relative to it.
pub(super) enum Entry {
    File(PathBuf, String),
    Link(PathBuf, PathBuf),
    Folder(PathBuf),
}

/// Gives the program its own home and `TMPDIR`, and leads its tools to them. `user` is the
/// environment as it was. Returns what that home must have in it.
pub(super) fn redirect(
    rules: &mut Rules,
    user: &Environment,
    env: &mut Environment,
    has_hooks: bool,
) -> io::Result<Vec<Entry>> {
    let (real, own) = (rules.policy.home.clone(), rules.policy.own_home());
    fs::create_dir_all(&own)?;
    set_tmp(rules, env)?;
    env.set("DEEPCODE_PATH", user.get("PATH").unwrap_or_default());
    let is_in_place = rules.is_full() && real.parent().is_some();
    let home = match rules.right(&real) {
        Right::Write => return Ok(Vec::new()),
        Right::Hidden if is_in_place => {
            rules.substitute(real.clone(), Right::Write, own);
            rules.exec_env.home()
        }
        _ if is_in_place => {
            rules.set(real, Right::Layered);
            return Ok(Vec::new());
        }
        _ => {
            rules.set(own.clone(), Right::Write);
            env.set("HOME", &own);
            own
        }
    };
    move_variables(rules, user, env, &home);
    adapt_tools(rules, env, &home);

    let mut entries =
        Vec::from([".profile", ".zprofile"].map(|it| Entry::File(it.into(), PROFILE.into())));
    entries.truncate(if user.get("SHELL").is_some_and(|it| Path::new(it).ends_with("zsh")) {
        2
    } else {
        1
    });
    if cfg!(target_os = "macos") {
        entries.push(Entry::Link(SCOPE_LINK.into(), rules.exec_env.scope.clone()));
    }
    // Where the user has something, and where the program will look for it.
    let places = |patterns: &'static [&str]| {
        patterns.iter().filter_map(|pattern| {
            let theirs = user.expand(pattern).filter(|path| path.exists())?;
            Some((theirs, env.expand(pattern)?.strip_prefix(&home).ok()?.to_owned()))
        })
    };
    for (file, place) in places(REGISTRY_SETTINGS).chain(places(SETTINGS)) {
        copy_settings(rules, &file, Some(place), 2, &mut entries);
    }
    for (folder, place) in places(INSTALLED).filter(|(folder, place)| *folder != home.join(place)) {
        entries.push(Entry::Link(place, folder));
    }
    if has_hooks {
        entries.extend(places(LOG_FOLDERS).map(|(_, place)| Entry::Folder(place)));
    }
    for (cache, place) in places(CACHES) {
        let Some(source) = rules.follow_unlisted(&cache) else { continue };
        if rules.right(&source) == Right::Write {
            entries.extend((!is_in_place).then_some(Entry::Link(place, source)));
        } else if is_in_place && rules.right(&source) != Right::Read {
            rules.substitute(real.join(place), Right::Layered, source);
        }
    }
    rules.split_links_in_home();
    if !is_in_place && rules.right(&real) != Right::Hidden {
        let all = fs::read_dir(&real).into_iter().flatten().flatten();
        let is_plain =
            |name: &PathBuf| lifetime_in_layer(&Path::new(HOME).join(name)) == Lifetime::Task;
        let names = all.map(|entry| PathBuf::from(entry.file_name())).filter(is_plain);
        entries.extend(names.map(|name| Entry::Link(name.clone(), real.join(name))));
    }
    Ok(entries)
}

/// Resets the variables that would lead a tool to write, or to look for settings, outside `home`.
fn move_variables(rules: &Rules, user: &Environment, env: &mut Environment, home: &Path) {
    let choices =
        [CACHES, REGISTRY_SETTINGS, SETTINGS].into_iter().flatten().flat_map(|it| it.split('|'));
    let names = choices.filter_map(|choice| choice.strip_prefix('$')?.split('/').next());
    let stays = |path: &Path| path.starts_with(home) || rules.right(&resolve(path)) == Right::Write;
    let is_moved = |name: &&str| user.search_path(name).next().is_some_and(|path| !stays(&path));
    let moved: Vec<_> = names.chain(TOOL_HOMES).filter(is_moved).collect();
    moved.iter().for_each(|name| env.remove(name));
    for name in TOOL_HOMES.iter().filter(|name| moved.contains(name)) {
        if let Some(usual) = env.expand(&format!("${name}")) {
            env.set(name, usual);
        }
    }
}

fn adapt_tools(rules: &Rules, env: &mut Environment, home: &Path) {
    let has = |names: &[&str]| names.iter().any(|name| rules.exec_env.dir.join(name).exists());
    // Across mounts, pnpm would put a store among the sources, and uv would warn at every run.
    if let Some(store) =
        env.expand(PNPM_STORE).filter(|_| has(&["pnpm-lock.yaml", "pnpm-workspace.yaml"]))
    {
        env.set("npm_config_store_dir", &store);
        env.set("pnpm_config_store_dir", store);
    }
    if rules.is_full() {
        env.set("UV_LINK_MODE", "copy");
    } else if rules.exec_env.uses_java() {
        // Java reads neither HOME nor TMPDIR.
        let tmp = PathBuf::from(env.get("TMPDIR").unwrap_or_default());
        let options =
            format!("-Djava.io.tmpdir=\"{}\" -Duser.home=\"{}\"", tmp.display(), home.display());
        env.add_option("JAVA_TOOL_OPTIONS", &options);
    }
}

/// Puts `file` at `place` without its logins, and likewise the files that it includes.
fn copy_settings(
    rules: &mut Rules,
    file: &Path,
    place: Option<PathBuf>,
    depth: u8,
    entries: &mut Vec<Entry>,
) {
    let is_small = file.metadata().is_ok_and(|found| found.is_file() && found.len() < 1 << 20);
    let links = rules.policy.links.len();
    let Some(real) = is_small.then(|| rules.follow_unlisted(file)).flatten() else { return };
    let text = String::from_utf8_lossy(&fs::read(&real).unwrap_or_default()).into_owned();
    if text.contains("PRIVATE KEY-----") {
        return;
    }
    let is_given = rules.right(&real) != Right::Hidden && rules.is_listed(&real);
    let copy = if is_given { text.clone() } else { without_logins(&text) };
    // The copy takes the place of any link.
    rules.policy.links.truncate(links);
    // Tools also find settings by an absolute path, or by looking upwards from the slot.
    if copy == text && (place.is_none() || !rules.is_full()) {
        rules.show(file, Right::Read);
    }
    let (home, folder) = (rules.exec_env.home(), file.with_file_name(""));
    let values = copy.lines().filter(|_| depth > 0).filter_map(|line| line.split_once('='));
    for (_, value) in values.filter(|(key, _)| is_file_key(key)) {
        let value = value.trim().trim_matches('"');
        let named = value.strip_prefix("~/").map_or_else(|| folder.join(value), |it| home.join(it));
        let within =
            resolve_parent(&named).strip_prefix(&rules.policy.home).ok().map(PathBuf::from);
        copy_settings(rules, &named, within, depth - 1, entries);
    }
    entries.extend(place.map(|place| Entry::File(place, copy)));
}

fn is_file_key(key: &str) -> bool {
    let keys = [
        "path",
        "excludesfile",
        "attributesfile",
        "template",
        "cafile",
        "cert",
        "cainfo",
        "sslcainfo",
    ];
    keys.iter().any(|known| key.trim().eq_ignore_ascii_case(known))
}

/// `TMPDIR` has to be short, since a socket's path has about 100 bytes.
fn set_tmp(rules: &mut Rules, env: &mut Environment) -> io::Result<()> {
    let tmp = resolve(&rules.exec_env.tmp);
    let mut short = None;
    if rules.is_full() {
        for usual in ["/var/tmp", "/tmp"].map(Path::new) {
            if rules.right(usual) != Right::Hidden {
                continue;
            }
            // Programs empty their `TMPDIR`, so that must not be where anything else is shown.
            let mut source = tmp.clone();
            if rules.shows_anything_in(usual) {
                source = rules.policy.layer.join("tmp");
                fs::create_dir_all(&source)?;
            } else {
                short = Some(usual.into());
            }
            rules.substitute(usual.into(), Right::Write, source);
        }
    } else if tmp.as_os_str().len() > 32 {
        short = short_link(&tmp);
    }
    let tmp = short.unwrap_or(tmp);
    env.set_tmp(&tmp);
    if env.get("XDG_RUNTIME_DIR").is_some()
        || !rules.is_full() && rules.exec_env.dir.join("pnpm-lock.yaml").exists()
    {
        env.set("XDG_RUNTIME_DIR", tmp);
    }
    Ok(())
}

/// A link to `folder`, in a folder of `/tmp` that only the user can change.
fn short_link(folder: &Path) -> Option<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let links = PathBuf::from(format!("/tmp/deepcode-{user}"));
    fs::DirBuilder::new().mode(0o700).create(&links).ok();
    let found = links.symlink_metadata().ok()?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o077 != 0 {
        return None;
    }
    let mut hasher = DefaultHasher::new();
    folder.hash(&mut hasher);
    let link = links.join(format!("{:08x}", hasher.finish() as u32));
    if symlink(folder, &link).is_ok() {
        let all = fs::read_dir(&links).into_iter().flatten().flatten().map(|entry| entry.path());
        all.filter(|old| old.try_exists().is_ok_and(|it| !it))
            .for_each(|old| drop(fs::remove_file(old)));
    }
    (fs::read_link(&link).ok()? == folder).then_some(link)
}

/// Adds to the program's home what it lacks. What the task has put in the way is its own affair.
pub(super) fn furnish(policy: &Policy, mut entries: Vec<Entry>) -> io::Result<()> {
    let own = policy.own_home();
    if policy.may_write(&own) && policy.rule(&policy.home).is_none_or(|it| it.source != own) {
        let shown = policy.rules.iter().filter(|rule| rule.shows_itself()).map(|rule| &rule.path);
        for path in policy.links.iter().map(|link| &link.path).chain(shown) {
            if let Ok(place) = path.strip_prefix(&policy.home)
                && !policy.protected.iter().any(|ours| is_within(path, ours))
            {
                entries.push(Entry::Link(place.into(), path.clone()));
            }
        }
    }
    // An empty folder must not take the place of a link to the real one.
    entries.sort_by_cached_key(|entry| matches!(entry, Entry::Folder(_)));
    for entry in entries {
        let made = match &entry {
            Entry::File(place, text) => create_beneath(&own, place, text).map(drop),
            Entry::Folder(place) => {
                fs::File::open(&own).and_then(|own| folder_beneath(own, place)).map(drop)
            }
            Entry::Link(place, target) => link_beneath(&own, place, target),
        };
        match made {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
