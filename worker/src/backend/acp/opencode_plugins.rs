//! Finding the plugins that guard opencode. They run inside it, where they cannot be watched.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

use crate::ExecEnv;
use crate::backend::protocol::Loose;
use crate::backend::{home, variables};

const DEEPEST: usize = 6;
const CODE: [&str; 5] = ["js", "mjs", "cjs", "ts", "mts"];

/// The hooks that can stop a prompt or a call.
static GUARDS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"["'`](tool\.execute\.before|permission\.ask|chat\.message)["'`]"#)
        .expect("a valid pattern")
});

/// Describes one, if there is any. `own` is the user's settings, and `config` and `cache` their folders.
pub(super) fn find_guard(
    own: &[Value],
    config: &Path,
    cache: &Path,
    env: &ExecEnv,
) -> Option<String> {
    let projects = Vec::from_iter(env.folders().into_iter().map(|it| env.dir.join(it)));
    let mut folders = vec![config.to_owned(), env.home().join(".opencode")];
    folders.extend(variables::path(env, "OPENCODE_CONFIG_DIR"));
    folders.extend(projects.iter().map(|it| it.join(".opencode")));

    let mut settings = Vec::from_iter(own.iter().map(|it| (config, it.clone())));
    for folder in folders[1..].iter().chain(&projects) {
        let files = ["opencode.json", "opencode.jsonc"].map(|name| read(&folder.join(name)));
        settings.extend(files.map(|it| (&**folder, it)));
    }
    let listed = settings.iter().find_map(|(folder, settings)| {
        let mut names = settings["plugin"].items().iter().map(|it| it.get(0).unwrap_or(it).text());
        // One that is not installed cannot be installed from the sandbox, and might be a guard.
        names.find(|name| {
            locate(name, folder, cache).is_none_or(|it| has_guard(&it, DEEPEST).is_some())
        })
    });
    let in_folder = |folder: &PathBuf| {
        let own = ["plugin", "plugins"].map(|name| folder.join(name));
        own.iter().any(|it| it.exists()).then_some(())?;
        // They may import from the rest of the folder, and from its packages.
        let manifest = read(&folder.join("package.json"));
        let packages = manifest["dependencies"].as_object().into_iter().flat_map(|all| all.keys());
        let packages = packages.filter(|name| !name.starts_with("@opencode-ai/"));
        let packages = packages.map(|name| folder.join("node_modules").join(name));
        [folder.clone()].into_iter().chain(packages).find_map(|it| has_guard(&it, DEEPEST))
    };
    let local = || Some(folders.iter().find_map(in_folder)?.display().to_string());
    Some(format!("opencode's plugin {}", listed.map(String::from).or_else(local)?))
}

fn read(file: &Path) -> Value {
    // A task can put a pipe in its worktree, and reading that would never end.
    let text = file.is_file().then(|| home::read_settings(file).ok()).flatten();
    home::parse_settings(&text.unwrap_or_default(), file).unwrap_or_default()
}

/// The code of a plugin that settings in `folder` list as `name`: a path, or a package with or
/// without its version.
fn locate(name: &str, folder: &Path, cache: &Path) -> Option<PathBuf> {
    let path = name.strip_prefix("file://").unwrap_or(name);
    if path.starts_with(['.', '/']) {
        return Some(folder.join(path));
    }
    let package = name.rsplit_once('@').map(|it| it.0).filter(|it| !it.is_empty()).unwrap_or(name);
    let places = [name.into(), format!("{name}@latest")].map(|it| cache.join("packages").join(it));
    let places = places.into_iter().chain([cache.into()]);
    places.map(|it| it.join("node_modules").join(package)).find(|it| it.is_dir())
}

/// A file at or beneath `path` that names such a hook.
fn has_guard(path: &Path, depth: usize) -> Option<PathBuf> {
    if path.is_file() {
        let is_code = path.extension().is_some_and(|it| CODE.iter().any(|kind| it == *kind));
        return (is_code && GUARDS.is_match(&fs::read(path).ok()?)).then(|| path.into());
    }
    let entries = fs::read_dir(path).ok().filter(|_| depth > 0)?.flatten();
    let mut entries =
        entries.filter(|it| !["node_modules", "skills"].iter().any(|name| it.file_name() == *name));
    entries.find_map(|it| has_guard(&it.path(), depth - 1))
}
