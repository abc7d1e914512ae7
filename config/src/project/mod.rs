//! Recognising a project, and writing a first `deepcode.toml` for it. No code of the project is run.

mod node;
mod python;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use deepcode_merge::{Repo, RepoPath, Result};
use deepcode_text::shell_word;
use itertools::Itertools;
use serde::Serialize;

/// What was found in a checkout.
#[derive(Debug, Serialize)]
pub struct Project {
    /// `None` in a bare repository.
    #[serde(skip)]
    pub root: Option<PathBuf>,
    /// Such as "Cargo" or "npm in web".
    pub found: Vec<String>,
    /// A shell command that runs the tests of every toolchain, if any has tests.
    pub check: Option<String>,
    /// A shell command that installs dependencies, if any toolchain needs that.
    pub setup: Option<String>,
    /// Folders of dependencies and build caches that are worth keeping between tasks.
    pub warm: Vec<String>,
    /// Folders that builds fill and git does not ignore, so that they would land with a task's work.
    pub unignored: Vec<String>,
}

/// One toolchain's part. Its commands run in its own folder.
#[derive(Default)]
struct Recipe {
    name: &'static str,
    check: Option<String>,
    setup: Option<String>,
    warm: Option<&'static str>,
    /// A folder that its tools fill, and that does not ignore itself.
    artifacts: Option<&'static str>,
}

/// A folder of the checkout, with the files beneath it that git does not ignore.
struct Folder<'a> {
    path: PathBuf,
    files: BTreeSet<&'a str>,
}

impl Folder<'_> {
    fn has(&self, file: &str) -> bool {
        self.files.contains(file)
    }

    /// Empty if the file is missing.
    fn read(&self, file: &str) -> String {
        let bytes = self.has(file).then(|| fs::read(self.path.join(file)).ok()).flatten();
        String::from_utf8_lossy(&bytes.unwrap_or_default()).trim_start_matches('\u{feff}').into()
    }

    fn recipes(&self) -> impl Iterator<Item = Recipe> {
        let cargo = self.has("Cargo.toml").then(|| Recipe {
            name: "Cargo",
            check: Some("cargo test --workspace".into()),
            warm: Some("target"),
            artifacts: Some("target"),
            setup: None,
        });
        // In a workspace, `./...` reaches into no module below the folder.
        let packages =
            if self.has("go.work") { "$(go list -m -f '{{.Path}}/...')" } else { "./..." };
        let go = (self.has("go.mod") || self.has("go.work")).then(|| Recipe {
            name: "Go",
            check: Some(format!("go test {packages}")),
            ..Recipe::default()
        });
        [cargo, go, node::recipe(self), python::recipe(self)].into_iter().flatten()
    }
}

impl Project {
    /// Looks at the root of the checkout that `dir` is in, or if no tests are there, one folder down.
    pub fn detect(dir: &Path) -> Result<Self> {
        let repo = Repo::discover(dir)?;
        let listed = repo.unignored_files()?;
        let files: Vec<_> =
            listed.iter().filter_map(|file| str::from_utf8(file.as_bytes()).ok()).collect();
        let root = repo.checkout().map(Path::to_owned);
        let recipes_in = |prefix: &str| {
            let files = files.iter().filter_map(|file| file.strip_prefix(prefix)).collect();
            let folder = Folder { path: root.clone().unwrap_or_default().join(prefix), files };
            folder.recipes().map(|recipe| (prefix.to_owned(), recipe)).collect::<Vec<_>>()
        };
        let mut recipes = recipes_in("");
        if recipes.iter().all(|(_, recipe)| recipe.check.is_none()) {
            let prefixes = files.iter().filter_map(|file| Some(&file[..=file.find('/')?]));
            let nested = prefixes.collect::<BTreeSet<_>>().into_iter().flat_map(recipes_in);
            recipes.extend(nested.filter(|(_, recipe)| recipe.check.is_some()));
        }

        let join = |part: fn(&Recipe) -> &Option<String>| {
            let mut commands = recipes.iter().filter_map(|(prefix, recipe)| {
                let command = part(recipe).as_ref()?;
                Some(match prefix.strip_suffix('/') {
                    None => command.clone(),
                    Some(folder) => {
                        format!("(cd {} && {command})", shell_word(&format!("./{folder}")))
                    }
                })
            });
            Some(commands.join(" &&\n")).filter(|all| !all.is_empty())
        };
        let artifacts =
            recipes.iter().filter_map(|(prefix, it)| Some(format!("{prefix}{}/", it.artifacts?)));
        let artifacts: Vec<_> = artifacts.map(|folder| RepoPath::new(folder.as_str())).collect();
        // Git refuses to look beneath a link, and a link is not filled anyway.
        let ignored = repo.ignored(&artifacts).unwrap_or_else(|_| artifacts.clone());
        let unignored = artifacts.iter().filter(|it| !ignored.contains(it));
        let warm: BTreeSet<_> = recipes.iter().filter_map(|(_, recipe)| recipe.warm).collect();
        let name = |(prefix, recipe): &(String, Recipe)| match prefix.strip_suffix('/') {
            None => recipe.name.into(),
            Some(folder) => format!("{} in {folder}", recipe.name),
        };
        Ok(Self {
            root,
            found: recipes.iter().map(name).collect(),
            check: join(|recipe| &recipe.check),
            setup: join(|recipe| &recipe.setup),
            warm: warm.into_iter().map(String::from).collect(),
            unignored: unignored.map(RepoPath::to_string).collect(),
        })
    }

    /// The text of a `deepcode.toml`. What was not found is there as a comment.
    pub fn config(&self) -> String {
        let setting = |key: &str, value: &Option<String>, example: &str| match value {
            Some(value) => format!("{key} = {}", toml::Value::from(value.as_str())),
            None => format!("# {key} = \"{example}\""),
        };
        let check = setting("check", &self.check, "make test");
        let setup = setting("setup", &self.setup, "make deps");
        let warm = match &self.warm[..] {
            [] => "# warm = [\".cache\"]".into(),
            folders => format!("warm = {}", toml::Value::from(folders.to_vec())),
        };
        format!(
            "# deepcode's settings for this repository. A plan or a flag overrides them.

# Work lands only once the merged tree has passed this command.
{check}

# Readies a worktree before each task and each check. A worktree starts with committed files only;
# list ignored ones that it needs, such as .env, in .worktreeinclude.
{setup}

# Ignored folders that stay in a worktree between tasks, so that builds stay incremental.
{warm}

# agent = \"claude\"            # default: the first one installed
# jobs = 5                    # agents at once
# repairs = 2                 # how often a conflict or a failed check goes back to the agent
# timeout = \"1h\"              # for one attempt, and for one check
# max_cost = 10               # US dollars for a whole run
# protect = [\".github/**\"]    # what no task may change
"
        )
    }
}
