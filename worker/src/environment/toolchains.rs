//! Keeping builds on the slot's own code and output, whatever the user's set-up says.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::Environment;
use crate::paths::{create_beneath, resolve};
use crate::{ExecEnv, ProcessError, SandboxMode};

pub fn keep_in_slot(
    exec_env: &ExecEnv,
    inherited: &Environment,
    env: &mut Environment,
) -> Result<(), ProcessError> {
    redirect_editable_installs(exec_env, inherited, env)
        .map_err(|cause| ProcessError::Folder { path: exec_env.tmp.clone(), cause })?;
    if cargo_builds_elsewhere(exec_env, env) {
        let target = cargo_target(exec_env);
        env.set("CARGO_BUILD_TARGET_DIR", &target);
        env.set("CARGO_BUILD_BUILD_DIR", &target);
    }
    // A daemon that one task starts has that task's sandbox and lifetime, so no other may use it.
    env.add_option("GRADLE_OPTS", "-Dorg.gradle.daemon=false");
    Ok(())
}

/// What stands in for a foreign `PATH` entry that is the `bin` of a Python environment: the slot's
/// own environment if `setup` made one, else the same entry, for the sake of its packages.
pub fn python_programs(exec_env: &ExecEnv, entry: &Path) -> Option<PathBuf> {
    let checkout = resolve(exec_env.checkout.as_ref()?);
    let in_slot = exec_env.dir.join(resolve(entry).strip_prefix(checkout).ok()?);
    [in_slot, entry.to_owned()].into_iter().find(|bin| is_python_environment(bin))
}

fn is_python_environment(bin: &Path) -> bool {
    ["pyvenv.cfg", "conda-meta"].iter().any(|marker| bin.with_file_name(marker).exists())
}

/// Only the interpreter knows its editable installs, so it is given a start-up hook that moves them.
fn redirect_editable_installs(
    exec_env: &ExecEnv,
    inherited: &Environment,
    env: &mut Environment,
) -> std::io::Result<()> {
    let Some(checkout) = exec_env.checkout.as_ref().filter(|checkout| **checkout != exec_env.dir)
    else {
        return Ok(());
    };
    let uses_python = ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().any(|n| inherited.get(n).is_some())
        || ["pyproject.toml", "setup.py"].iter().any(|name| exec_env.dir.join(name).exists())
        || env.search_path("PATH").any(|entry| is_python_environment(&entry));
    if uses_python {
        let hook = include_str!("sitecustomize.py");
        let mut search: OsString =
            create_beneath(&exec_env.tmp, ".python/sitecustomize.py".as_ref(), hook)?.into();
        if let Some(rest) = env.get("PYTHONPATH").filter(|rest| !rest.is_empty()) {
            search.push(":");
            search.push(rest);
        }
        env.set("PYTHONPATH", search);
        env.set("DEEPCODE_PYTHON_FROM", resolve(checkout));
        env.set("DEEPCODE_PYTHON_TO", &exec_env.dir);
    }
    Ok(())
}

/// Whether a Cargo configuration from outside the project gives all slots one build folder.
fn cargo_builds_elsewhere(exec_env: &ExecEnv, env: &Environment) -> bool {
    let above = exec_env.dir.ancestors().skip(1).map(|folder| folder.join(".cargo"));
    let folders = above.chain(env.expand("$CARGO_HOME"));
    let files = folders.flat_map(|folder| [folder.join("config.toml"), folder.join("config")]);
    files.filter_map(|file| fs::read_to_string(file).ok()).any(|text| {
        let config = text.contains("-dir").then(|| text.parse::<toml::Table>().ok()).flatten();
        let build = config.as_ref().and_then(|config| config.get("build"));
        build.is_some_and(|build| build.get("target-dir").or(build.get("build-dir")).is_some())
    })
}

/// Beneath `target`, where it stays warm, in a folder that ignores itself: a user who builds
/// elsewhere may never have told git about `target`.
fn cargo_target(exec_env: &ExecEnv) -> PathBuf {
    let in_slot = (exec_env.mode != SandboxMode::ReadOnly)
        .then(|| create_beneath(&exec_env.dir, "target/cargo/.gitignore".as_ref(), "*\n").ok());
    in_slot.flatten().unwrap_or_else(|| exec_env.tmp.join("target"))
}
