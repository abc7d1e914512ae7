//! What Apple's tools need in the sandbox.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use deepcode_text::shell_word;
use parking_lot::Mutex;

use crate::environment::Environment;
use crate::paths::{create_beneath, find_on};

/// The user's folders in `/var/folders`, where `mktemp`, `xcrun` and the compilers write whatever
/// `TMPDIR` says. Symlinks are resolved.
pub(super) struct UserFolders {
    temporary: PathBuf,
    cache: PathBuf,
}

impl UserFolders {
    #[cfg(target_os = "macos")]
    pub fn find() -> Option<Self> {
        let ask = |name| {
            let mut bytes = [0u8; libc::PATH_MAX as usize];
            // SAFETY: it writes only to `bytes`, within its length.
            unsafe { libc::confstr(name, bytes.as_mut_ptr().cast(), bytes.len()) };
            let path = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?;
            fs::canonicalize(path).ok()
        };
        Some(Self {
            temporary: ask(libc::_CS_DARWIN_USER_TEMP_DIR)?,
            cache: ask(libc::_CS_DARWIN_USER_CACHE_DIR)?,
        })
    }

    #[cfg(not(target_os = "macos"))]
    pub fn find() -> Option<Self> {
        None
    }

    /// Has the system name a subfolder of each in its place, and returns those. They belong to
    /// `layer`, and the temporary one is emptied for each task.
    pub fn narrow(&self, layer: &Path, env: &mut Environment) -> io::Result<[PathBuf; 2]> {
        static EMPTYING: Mutex<()> = Mutex::new(());
        let mut hasher = DefaultHasher::new();
        layer.hash(&mut hasher);
        let suffix = format!("deepcode-{:016x}", hasher.finish());
        let own = [&self.temporary, &self.cache].map(|folder| folder.join(&suffix));
        // The layer loses this file when its slot goes to the next task.
        let (mark, _alone) = (layer.join("temporary-folder"), EMPTYING.lock());
        if !mark.exists() {
            match fs::remove_dir_all(&own[0]) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => create_beneath(layer, "temporary-folder".as_ref(), "")?,
            };
        }
        for folder in &own {
            match DirBuilder::new().mode(0o700).create(folder) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        env.set("DIRHELPER_USER_DIR_SUFFIX", suffix);
        Ok(own)
    }
}

/// Swift's package manager starts a sandbox of its own, which cannot start inside ours, and only a
/// flag stops that. Puts a `swift` that adds the flag first on `PATH`, and returns its folder.
pub(super) fn wrap_swift(layer: &Path, env: &mut Environment) -> io::Result<Option<PathBuf>> {
    let mut search = env.get("PATH").unwrap_or_default().to_owned();
    let Some(swift) = find_on(&search, "swift".as_ref(), layer) else { return Ok(None) };
    let script = format!(
        r#"#!/bin/sh
# Foundation does not read HOME.
export CFFIXED_USER_HOME="$HOME"
case $1 in build | test | run | package)
    command=$1
    shift
    set -- "$command" --disable-sandbox "$@"
esac
exec {} "$@"
"#,
        shell_word(&swift.to_string_lossy())
    );
    let folder = create_beneath(layer, "programs/swift".as_ref(), &script)?;
    fs::set_permissions(folder.join("swift"), fs::Permissions::from_mode(0o755))?;
    let rest = std::mem::replace(&mut search, folder.clone().into());
    search.extend([":".into(), rest]);
    // The second is what a login shell restores.
    env.set("PATH", &search);
    env.set("DEEPCODE_PATH", search);
    Ok(Some(folder))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn each_layer_has_its_own_folders_and_each_task_an_empty_temporary_one() {
        let root = tempfile::tempdir().unwrap();
        let [temporary, cache, one, two] = ["T", "C", "one", "two"].map(|it| root.path().join(it));
        [&temporary, &cache, &one, &two].into_iter().for_each(|it| fs::create_dir(it).unwrap());
        fs::write(temporary.join("theirs"), "").unwrap();
        let (folders, mut env) = (UserFolders { temporary, cache }, Environment::default());

        let own = folders.narrow(&one, &mut env).unwrap();
        let suffix = env.get("DIRHELPER_USER_DIR_SUFFIX").unwrap();
        assert_eq!(own, [folders.temporary.join(suffix), folders.cache.join(suffix)]);
        own.iter().for_each(|folder| fs::write(folder.join("file"), "").unwrap());
        assert_ne!(folders.narrow(&two, &mut env).unwrap(), own);
        let mut kept =
            || folders.narrow(&one, &mut env).unwrap().map(|it| it.join("file").exists());
        assert_eq!(kept(), [true, true]);

        let mark = Path::new("temporary-folder");
        assert_eq!(crate::lifetime_in_layer(mark), crate::Lifetime::Task);
        fs::remove_file(one.join(mark)).unwrap();
        assert_eq!(kept(), [false, true]);
        assert!(folders.temporary.join("theirs").exists());
    }

    #[test]
    fn swift_is_told_to_start_no_sandbox() {
        let root = tempfile::tempdir().unwrap();
        let tools = root.path().join("my tools");
        fs::create_dir(&tools).unwrap();
        let mut env = Environment::from_iter([("PATH".into(), tools.clone().into())]);
        assert_eq!(wrap_swift(root.path(), &mut env).unwrap(), None);

        std::os::unix::fs::symlink("/bin/echo", tools.join("swift")).unwrap();
        let folder = wrap_swift(root.path(), &mut env).unwrap().unwrap();
        assert_eq!(
            find_on(env.get("PATH").unwrap(), "swift".as_ref(), &tools),
            Some(folder.join("swift"))
        );
        let run = |args: &[&str]| {
            let output = Command::new("/bin/sh").arg(folder.join("swift")).args(args).output();
            String::from_utf8(output.unwrap().stdout).unwrap()
        };
        assert_eq!(run(&["test", "--filter", "a  b"]), "test --disable-sandbox --filter a  b\n");
        assert_eq!(run(&["script.swift", "build"]), "script.swift build\n");
    }
}
