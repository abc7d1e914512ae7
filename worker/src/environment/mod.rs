//! The variables that a task sees.

mod toolchains;
mod variables;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use deepcode_secrets::{index_without_logins, is_secret, is_secret_git_setting, matches};

pub(crate) use self::variables::Environment;
use crate::paths::resolve;
use crate::{ExecEnv, ProcessError, Program};

/// These would lead git or a build out of the slot, wherever they point.
const DROPPED: &[&str] = &[
    "DEEPCODE_*",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_CONFIG_PARAMETERS",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
    "CARGO_BUILD_BUILD_DIR",
    "CARGO_BUILD_TARGET_DIR",
    "CARGO_MAKEFLAGS",
    "CARGO_TARGET_DIR",
    "GOTMPDIR",
    "OLDPWD",
    "POETRY_ACTIVE",
    "UV_PROJECT_ENVIRONMENT",
    "VIRTUAL_ENV",
    "VIRTUAL_ENV_PROMPT",
];

/// Nobody is there to answer.
const UNATTENDED: [(&str, &str); 7] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("GIT_PAGER", "cat"),
    ("GCM_INTERACTIVE", "never"),
    ("SSH_ASKPASS_REQUIRE", "never"),
];

pub(crate) fn build(exec_env: &ExecEnv, program: &Program) -> Result<Environment, ProcessError> {
    let inherited: Environment = exec_env.inherited.iter().cloned().collect();
    let foreign = Foreign::new(exec_env, &inherited);
    let mut env = Environment::default();
    for (name, value) in &inherited.0 {
        let text = name.to_string_lossy();
        if matches(DROPPED, &text) {
            continue;
        }
        let kept = if matches(&["GIT_CONFIG_KEY_*", "GIT_CONFIG_VALUE_*"], &text) {
            Some(git_setting(&inherited, &text, value, matches(&exec_env.pass_env, &text)))
        } else if matches(&program.keep_env, &text) || text == "HOME" {
            Some(value.clone())
        } else if text == "PATH" {
            foreign.remove_from(value, |entry| toolchains::python_programs(exec_env, entry))
        } else if matches(&exec_env.pass_env, &text) {
            foreign.remove_from(value, |_| None)
        } else if matches(&exec_env.withhold_env, &text) {
            None
        } else if is_secret(&text, &value.to_string_lossy()) {
            index_without_logins(&text, &value.to_string_lossy()).map(OsString::from)
        } else {
            foreign.remove_from(value, |_| None)
        };
        env.0.extend(kept.map(|value| (name.clone(), value)));
    }

    for (name, value) in UNATTENDED {
        env.set(name, value);
    }
    if let Some(path) = env.0.get(OsStr::new("PATH"))
        && let Ok(path) =
            std::env::join_paths(std::env::split_paths(path).chain(exec_env.programs.clone()))
    {
        env.set("PATH", path);
    }
    env.set("PWD", exec_env.cwd());
    env.set_tmp(&exec_env.tmp);
    toolchains::keep_in_slot(exec_env, &inherited, &mut env)?;
    env.0.extend(program.env.iter().chain(&exec_env.env).cloned());
    Ok(env)
}

/// The user's secrets that a program with these `variables` lacks, and that no setting decides on.
/// `others` were left out before they came here.
pub(crate) fn withheld(
    exec_env: &ExecEnv,
    others: &[String],
    variables: &Environment,
) -> Vec<String> {
    let set = exec_env.inherited.iter().filter(|(_, value)| !value.is_empty());
    let set = set.filter_map(|(name, value)| Some((name.to_str()?, value.to_string_lossy())));
    let secrets = set.filter(|(name, value)| {
        is_secret(name, value) && !matches(DROPPED, name) && !matches(&exec_env.pass_env, name)
    });
    let others = others.iter().chain(&exec_env.provider_keys).map(String::as_str);
    let names = secrets.map(|(name, _)| name).chain(others);
    let lacks =
        |name: &&str| variables.get(name).is_none() && !matches(&exec_env.withhold_env, name);
    names.filter(lacks).map(String::from).collect()
}

/// Git fails if one half of a numbered setting is missing, so a secret one is replaced, not dropped.
fn git_setting(inherited: &Environment, name: &str, value: &OsStr, passed: bool) -> OsString {
    let number = name.rsplit('_').next().unwrap_or_default();
    let half = |half: &str| {
        inherited.get(&format!("GIT_CONFIG_{half}_{number}")).unwrap_or_default().to_string_lossy()
    };
    if !passed && is_secret_git_setting(&half("KEY"), &half("VALUE")) {
        return "deepcode.withheld".into();
    }
    value.to_owned()
}

/// Judges paths both as they are written and as they resolve.
struct Foreign {
    roots: Vec<PathBuf>,
    own: Vec<PathBuf>,
}

impl Foreign {
    fn new(exec_env: &ExecEnv, inherited: &Environment) -> Self {
        let both = |path: &PathBuf| [path.clone(), resolve(path)];
        let mut roots: Vec<_> = exec_env.foreign.iter().flat_map(both).collect();
        // Where the checkout is the home folder, its tools are not the project's.
        if let Some(home) = inherited.expand("~").map(|home| resolve(&home)) {
            roots.retain(|root| !home.starts_with(resolve(root)));
        }
        roots.dedup();
        Self { roots, own: [&exec_env.dir, &exec_env.tmp].into_iter().flat_map(both).collect() }
    }

    fn contains(&self, path: &Path) -> bool {
        let beneath = |path: &Path, roots: &[PathBuf]| roots.iter().any(|r| path.starts_with(r));
        let foreign = |path: &Path| beneath(path, &self.roots) && !beneath(path, &self.own);
        path.is_absolute() && !self.roots.is_empty() && (foreign(path) || foreign(&resolve(path)))
    }

    /// `value` without its foreign entries, unless `instead` has others; `None` if none is left.
    fn remove_from(
        &self,
        value: &OsStr,
        instead: impl Fn(&Path) -> Option<PathBuf>,
    ) -> Option<OsString> {
        if !value.as_encoded_bytes().contains(&b'/') {
            return Some(value.to_owned());
        }
        // A single path may have a colon in it.
        if self.roots.iter().any(|root| {
            root.as_os_str().as_encoded_bytes().contains(&b':')
                && Path::new(value).starts_with(root)
        }) {
            return None;
        }
        let entries = std::env::split_paths(value)
            .filter_map(|entry| if self.contains(&entry) { instead(&entry) } else { Some(entry) });
        let entries: Vec<OsString> = entries.map(PathBuf::into_os_string).collect();
        entries.iter().any(|entry| !entry.is_empty()).then(|| entries.join(OsStr::new(":")))
    }
}
