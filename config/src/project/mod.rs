//! Recognising a project, and writing a first `deepcode.toml` for it. No code of the project is run.

mod build_tools;
mod node;
mod python;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use deepcode_merge::{Oid, Repo, RepoPath, Result};
use deepcode_text::shell_word;
use itertools::Itertools;
use serde::Serialize;

/// What is tested in these folders is not the project.
const NOT_OURS: [&str; 4] = ["fixtures/", "node_modules/", "third_party/", "vendor/"];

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

/// Gives the contents of a file, by its path from the root.
type Reader<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

/// A folder of the project, with the files beneath it that git does not ignore.
struct Folder<'a> {
    prefix: &'a str,
    files: BTreeSet<&'a str>,
    reader: Reader<'a>,
}

impl Folder<'_> {
    fn has(&self, file: &str) -> bool {
        self.files.contains(file)
    }

    /// Empty if the file is missing.
    fn read(&self, file: &str) -> String {
        let bytes =
            self.has(file).then(|| (self.reader)(&format!("{}{file}", self.prefix))).flatten();
        String::from_utf8_lossy(&bytes.unwrap_or_default()).trim_start_matches('\u{feff}').into()
    }

    fn recipes(&self) -> Vec<Recipe> {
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
        let swift = self.has("Package.swift").then(|| Recipe {
            name: "Swift",
            // `swift test` fails where there are none.
            check: self.read("Package.swift").contains(".testTarget").then(|| "swift test".into()),
            warm: Some(".build"),
            artifacts: Some(".build"),
            setup: None,
        });
        let (jvm, python) = (build_tools::jvm(self), python::recipe(self));
        let mut recipes = Vec::from_iter(
            [cargo, go, node::recipe(self), jvm, python, swift].into_iter().flatten(),
        );
        // Python files with no manifest say less about how to test them than a `test` target does.
        let is_guess = |it: &Recipe| it.name == "pytest" && !python::has_manifest(self);
        if recipes.iter().all(|recipe| recipe.check.is_none() || is_guess(recipe))
            && let Some(general) = build_tools::general(self)
        {
            recipes.retain(|recipe| !is_guess(recipe));
            recipes.push(general);
        }
        recipes
    }
}

impl Project {
    /// Looks at the root of the checkout that `dir` is in, or if no tests are there, one folder down.
    pub fn detect(dir: &Path) -> Result<Self> {
        let repo = Repo::discover(dir)?;
        let root = repo.checkout().map(Path::to_owned);
        let reader = |file: &str| fs::read(root.as_ref()?.join(file)).ok();
        let mut project = Self::of_files(&repo.unignored_files()?, &reader);
        let artifacts: Vec<_> = project.unignored.iter().map(|it| RepoPath::new(&**it)).collect();
        // Git refuses to look beneath a link, and a link is not filled anyway.
        let ignored = repo.ignored(&artifacts).unwrap_or(artifacts);
        project.unignored.retain(|folder| !ignored.contains(&RepoPath::new(&**folder)));
        Ok(Self { root, ..project })
    }

    /// The same for the files of a commit. It does not ask what git ignores.
    pub fn of_commit(repo: &Repo, commit: Oid) -> Result<Self> {
        let reader = |file: &str| {
            let entry = repo.entry(commit, &RepoPath::new(file)).ok()??;
            repo.file_up_to(entry, 4 << 20).ok()?
        };
        Ok(Self::of_files(&repo.files(commit)?, &reader))
    }

    fn of_files(listed: &[RepoPath], reader: Reader) -> Self {
        let files: BTreeSet<_> =
            listed.iter().filter_map(|file| str::from_utf8(file.as_bytes()).ok()).collect();
        let recipes_in = |prefix: &str| {
            let files = files.range(prefix..).map_while(|file| file.strip_prefix(prefix)).collect();
            let recipes = Folder { prefix, files, reader }.recipes().into_iter();
            recipes.map(|recipe| (prefix.to_owned(), recipe)).collect::<Vec<_>>()
        };
        let mut recipes = recipes_in("");
        if recipes.iter().all(|(_, recipe)| recipe.check.is_none()) {
            let prefixes = files.iter().filter_map(|file| Some(&file[..=file.find('/')?]));
            let nested = prefixes.dedup().filter(|it| !NOT_OURS.contains(it)).flat_map(recipes_in);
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
        let warm: BTreeSet<_> = recipes.iter().filter_map(|(_, recipe)| recipe.warm).collect();
        let name = |(prefix, recipe): &(String, Recipe)| match prefix.strip_suffix('/') {
            None => recipe.name.into(),
            Some(folder) => format!("{} in {folder}", recipe.name),
        };
        Self {
            root: None,
            found: recipes.iter().map(name).collect(),
            check: join(|recipe| &recipe.check),
            setup: join(|recipe| &recipe.setup),
            warm: warm.into_iter().map(String::from).collect(),
            unignored: artifacts.collect(),
        }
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
