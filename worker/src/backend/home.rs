//! A private stand-in for a CLI's configuration folder, built anew for each turn.
//!
//! The CLIs keep their settings and their scratch state in one folder, and rewrite both. The
//! sandbox cannot allow the one without the other, so they get a folder of their own that shows
//! the user's settings through copies and links. Only the conversation outlives the turn.

use std::fs::{self, DirBuilder};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::{ExecEnv, GuardSocket, Program};

#[derive(Debug, thiserror::Error)]
#[error("cannot prepare {}: {source}", path.display())]
pub struct HomeError {
    path: PathBuf,
    source: io::Error,
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> HomeError {
    let path = path.to_owned();
    |source| HomeError { path, source }
}

pub(super) struct Home {
    pub(super) path: PathBuf,
    /// The user's files that it shows by a link. No task may be able to write to these.
    linked: Mutex<Vec<PathBuf>>,
}

impl Home {
    /// Makes an empty folder, in place of whatever a killed turn left there.
    pub(super) fn create(path: PathBuf) -> Result<Self, HomeError> {
        unless_missing(fs::remove_dir_all(&path)).map_err(at(&path))?;
        create_private(&path)?;
        Ok(Self { path, linked: Mutex::default() })
    }

    pub(super) fn write(&self, name: &str, content: &str) -> Result<PathBuf, HomeError> {
        let path = self.path.join(name);
        fs::write(&path, content).map_err(at(&path))?;
        Ok(path)
    }

    pub(super) fn write_program(&self, name: &str, script: &str) -> Result<PathBuf, HomeError> {
        let path = self.write(name, script)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).map_err(at(&path))?;
        Ok(path)
    }

    /// Has the watchers of `program`'s guards find a socket here.
    pub(super) fn listen_for_guards(&self, program: &mut Program) -> Result<(), HomeError> {
        // Elsewhere a watcher has nothing to ask.
        if cfg!(target_os = "linux") {
            let socket = GuardSocket::bind(&self.path).map_err(at(&self.path))?;
            program.guard_socket = Some(socket.into());
        }
        program.readable.push(self.path.clone());
        Ok(())
    }

    pub(super) fn link(&self, name: &str, target: &Path) -> Result<(), HomeError> {
        let path = self.path.join(name);
        symlink(target, &path).map_err(at(&path))
    }

    /// Lets `program` write here, and read what is linked so far.
    pub(super) fn give_to(&self, program: &mut Program, env: &ExecEnv) {
        program.state.push(self.path.clone());
        for path in self.linked.lock().drain(..) {
            program.readable.extend(env.with_what_it_refers_to(&path));
        }
    }

    /// Copies a file of the user's, if it exists.
    pub(super) fn copy(&self, name: &str, source: &Path) -> Result<(), HomeError> {
        unless_missing(fs::copy(source, self.path.join(name))).map(drop).map_err(at(source))
    }

    /// Shows the `wanted` entries of the folder `source`, if it exists, in the subfolder `name`.
    ///
    /// Files that a CLI may rewrite are copied, so that the user's stay as they are even with no
    /// sandbox. The rest is linked, which also lets an instruction file import its neighbours.
    pub(super) fn show(
        &self,
        name: &str,
        source: &Path,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<(), HomeError> {
        let Some(entries) = unless_missing(fs::read_dir(source)).map_err(at(source))? else {
            return Ok(());
        };
        let folder = self.path.join(name);
        create_private(&folder)?;
        for entry in entries {
            let entry = entry.map_err(at(source))?;
            if !wanted(&entry.file_name().to_string_lossy()) {
                continue;
            }
            let (from, to) = (entry.path(), folder.join(entry.file_name()));
            let kind = from.extension().and_then(|kind| kind.to_str());
            let rewritable = matches!(kind, Some("json" | "toml" | "rules"));
            if rewritable && from.is_file() {
                unless_missing(fs::copy(&from, &to)).map_err(at(&from))?;
            } else {
                symlink(&from, &to).map_err(at(&to))?;
                self.linked.lock().push(from);
            }
        }
        Ok(())
    }

    /// A failure is left to the next turn, which starts by removing the folder too.
    pub(super) async fn remove(self) {
        if let Err(error) = tokio::fs::remove_dir_all(&self.path).await {
            tracing::warn!(path = %self.path.display(), %error, "cannot remove a private home");
        }
    }
}

/// Creates a folder, and any missing parents, for this user alone.
pub(super) fn create_private(path: &Path) -> Result<(), HomeError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(at(path))
}

/// The text of a settings file, which is empty if there is no such file.
pub(super) fn read_settings(path: &Path) -> Result<String, HomeError> {
    let bytes = unless_missing(fs::read(path)).map_err(at(path))?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

/// A JSON file, which is null if it cannot be read or parsed.
pub(super) async fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&tokio::fs::read(path).await.unwrap_or_default()).unwrap_or_default()
}

/// Settings in JSON with comments, as an object. `source` is where they came from.
pub(super) fn parse_settings(text: &str, source: &Path) -> Result<Value, HomeError> {
    let parsed: Option<Map<String, Value>> =
        jsonc_parser::parse_to_serde_value(text, &Default::default())
            .map_err(|error| at(source)(io::Error::other(error)))?;
    Ok(parsed.unwrap_or_default().into())
}

/// A secret that no other process can guess.
pub(super) fn password() -> Result<String, HomeError> {
    let (source, mut bytes) = (Path::new("/dev/urandom"), [0; 16]);
    fs::File::open(source).and_then(|mut file| file.read_exact(&mut bytes)).map_err(at(source))?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// Runs file work off the async threads, on a copy of `env`. The error is a failure's reason.
pub(super) async fn blocking<T: Send + 'static, E: ToString>(
    env: &ExecEnv,
    work: impl FnOnce(ExecEnv) -> Result<T, E> + Send + 'static,
) -> Result<T, String> {
    let env = env.clone();
    let work = move || work(env).map_err(|error| error.to_string());
    match crate::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels the work, and it drops this task next.
        Err(Err(_)) => std::future::pending().await,
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
