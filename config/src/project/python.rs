//! Python projects, with uv or without.

use toml::{Table, Value};

use super::{Folder, Recipe, shell_word};

const CONFIGS: [&str; 6] =
    ["pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini", "conftest.py"];

pub(super) fn recipe(folder: &Folder) -> Option<Recipe> {
    let manifest = Value::from(folder.read("pyproject.toml").parse::<Table>().unwrap_or_default());
    let at = |path: &[&str]| path.iter().try_fold(&manifest, |value, key| value.get(key));
    let is_test = |file: &&str| {
        let name = file.rsplit('/').next().unwrap_or_default();
        name.ends_with("_test.py") || (name.starts_with("test_") && name.ends_with(".py"))
    };
    let has_tests = folder.files.iter().any(is_test);
    let extra = with_pytest(at(&["project", "optional-dependencies"]));
    let group = with_pytest(at(&["dependency-groups"]));
    let base = Recipe { warm: Some(".venv"), artifacts: Some("__pycache__"), ..Recipe::default() };

    if folder.has("uv.lock") || at(&["tool", "uv"]).is_some() {
        let option = match (group, extra) {
            (Some("dev"), _) | (None, None) => String::new(),
            (Some(group), _) => format!(" --group {}", shell_word(group)),
            (None, Some(extra)) => format!(" --extra {}", shell_word(extra)),
        };
        let lists = [at(&["project", "dependencies"]), at(&["tool", "uv", "dev-dependencies"])];
        let is_declared =
            group.or(extra).is_some() || lists.into_iter().flatten().any(names_pytest);
        let with = if is_declared { "" } else { " --with pytest" };
        let check = has_tests.then(|| format!("uv run{option}{with} python -m pytest"));
        return Some(Recipe { name: "uv", check, setup: Some(format!("uv sync{option}")), ..base });
    }

    let requirements: Vec<_> = folder.files.iter().copied().filter(|it| is_for_tests(it)).collect();
    let configs = CONFIGS.into_iter().filter(|file| folder.has(file));
    let inputs: Vec<_> = configs.chain(requirements.iter().copied()).collect();
    let is_near = |file: &&str| {
        file.starts_with("tests/") || file.starts_with("test/") || !file.contains('/')
    };
    if !has_tests
        || (inputs.is_empty() && !folder.files.iter().filter(|it| is_test(it)).any(is_near))
    {
        return None;
    }
    let mut wanted: Vec<_> =
        requirements.iter().map(|file| format!(" -r {}", shell_word(file))).collect();
    if at(&["project"]).or(at(&["build-system"])).is_some() || folder.has("setup.py") {
        let extra = extra.map(|extra| format!("[{extra}]")).unwrap_or_default();
        wanted.push(format!(" -e {}", shell_word(&format!(".{extra}"))));
    }
    let listed = group.and_then(|group| at(&["dependency-groups", group])?.as_array());
    // Only a recent pip reads groups itself.
    let packages = listed.into_iter().flatten().filter_map(Value::as_str);
    wanted.extend(packages.map(|it| format!(" {}", shell_word(it))));
    // A project that declares nothing relies on what is installed.
    let shared = if wanted.is_empty() { " --system-site-packages" } else { "" };
    let inputs = inputs.iter().filter(|file| **file != "conftest.py");
    let inputs: String = inputs.map(|file| format!(" {}", shell_word(file))).collect();
    // pip takes seconds to find that it has nothing to do, and never removes a package.
    let stamp = if inputs.is_empty() {
        "python3 -V".into()
    } else {
        format!("(python3 -V; cat{inputs} | cksum)")
    };
    let setup = format!(
        "{{ {stamp} | cmp -s - .venv/installed || {{\n  \
         python3 -m venv --clear{shared} .venv && echo '*' >.venv/.gitignore &&\n  \
         .venv/bin/python -m pip install -q pytest{} &&\n  \
         {stamp} >.venv/installed\n}}; }}",
        wanted.concat()
    );
    let check = Some(".venv/bin/python -m pytest".into());
    Some(Recipe { name: "pytest", check, setup: Some(setup), ..base })
}

/// Whether any file says what the project needs, or how it is tested.
pub(super) fn has_manifest(folder: &Folder) -> bool {
    CONFIGS.iter().any(|file| folder.has(file)) || folder.files.iter().any(|it| is_for_tests(it))
}

/// Whether `file` lists what the project or its tests need, rather than its docs or its deployment.
fn is_for_tests(file: &str) -> bool {
    let Some(stem) = file.strip_suffix(".txt").filter(|it| it.contains("requirements")) else {
        return false;
    };
    let known = ["requirements", "base", "dev", "test", "tests", "testing"];
    stem.split(['-', '_', '.', '/']).all(|word| known.contains(&word))
}

/// The extra or group that has pytest, `dev` before any other.
fn with_pytest(lists: Option<&Value>) -> Option<&str> {
    let found = lists?.as_table()?.iter().filter(|(_, list)| names_pytest(list));
    found.map(|(name, _)| name.as_str()).min_by_key(|name| *name != "dev")
}

/// A plug-in brings pytest along.
fn names_pytest(list: &Value) -> bool {
    let mut items = list.as_array().into_iter().flatten().filter_map(Value::as_str);
    items.any(|item| item.to_lowercase().starts_with("pytest"))
}
