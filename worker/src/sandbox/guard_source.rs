//! The text of a guard's command and scripts, which shows the needs that no system call does.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::misses::Miss;
use super::named::{has_script_extension, paths_read_by};
use super::needs::Need;

const LONGEST_SCRIPT: u64 = 1 << 20;

/// These name many secrets for work of their own, such as publishing, which is not the guard's.
const RUNTIMES: [&str; 17] = [
    "bash", "bun", "dash", "deno", "git", "java", "mise", "node", "nodejs", "perl", "pnpm",
    "python", "ruby", "sh", "uv", "uvx", "zsh",
];
const COMPILED_MODULES: [&str; 3] = ["pyc", "node", "class"];

/// A script is part of it once the guard opens it, if the text so far has its name. So the code that
/// a guard merely searches is not.
#[derive(Default)]
pub struct GuardSource {
    words: HashSet<String>,
    scripts: HashSet<PathBuf>,
    patterns: Vec<PathBuf>,
    /// The words that follow `import` or `from`.
    imports: HashSet<String>,
}

impl GuardSource {
    pub fn add_command(&mut self, argv: &[OsString]) -> Vec<Need> {
        argv.iter().flat_map(|word| self.add(&word.to_string_lossy())).collect()
    }

    pub fn opened(&mut self, file: PathBuf) -> Vec<Need> {
        let needs = self.add_if_script(&file);
        needs.unwrap_or_else(|| Vec::from_iter(self.is_module(&file).then_some(Need::Code(file))))
    }

    pub fn started(&mut self, file: PathBuf) -> Vec<Need> {
        let is_own = || file.canonicalize().is_ok_and(|real| !RUNTIMES.contains(&kind(&real)));
        let needs = self.add_if_script(&file);
        needs.unwrap_or_else(|| Vec::from_iter(is_own().then(|| Need::Code(file.clone()))))
    }

    /// What `program` may have listed `folder` for.
    pub fn listed(&self, folder: PathBuf, program: &Path) -> Vec<Need> {
        let is_here = |path: &Path| path.canonicalize().is_ok_and(|it| it == folder);
        let in_folder = |pattern: &PathBuf| {
            is_here(pattern.parent()?).then_some(Need::Pattern(folder.join(pattern.file_name()?)))
        };
        let mut needs = Vec::from_iter(self.patterns.iter().filter_map(in_folder));
        let mut scripts = self.scripts.iter().filter_map(|it| it.canonicalize().ok());
        match kind(program) {
            // It finds a script's imports by listing, and so never misses them.
            "python" if scripts.any(|it| it.parent() == Some(&folder)) => {
                let names = self.imports.iter().flat_map(|it| [format!("{it}.py"), it.clone()]);
                let absent = names.map(|name| folder.join(name)).filter(|path| !path.exists());
                needs.extend(absent.map(|path| Need::File(Miss { path, is_write: false })));
            }
            // It lists each folder above a script or the working folder, to look for packages.
            "bun" if scripts.chain(std::env::current_dir()).any(|it| it.starts_with(&folder)) => {}
            _ if needs.is_empty() => needs.push(Need::Listing(folder)),
            _ => {}
        }
        needs
    }

    fn add_if_script(&mut self, path: &Path) -> Option<Vec<Need>> {
        let name = path.file_name()?.to_string_lossy();
        if self.scripts.contains(path) {
            return Some(Vec::new());
        } else if !self.words.contains(file_words(&name).next_back()?) || !path.is_file() {
            return None;
        }
        let text = read_script(path)?;
        self.scripts.insert(path.into());
        Some(self.add(&text))
    }

    /// The project's own code is more often searched than run, so it must be imported by name.
    fn is_module(&self, file: &Path) -> bool {
        let is_compiled =
            file.extension().is_some_and(|it| COMPILED_MODULES.iter().any(|kind| it == *kind));
        if !is_compiled && !has_script_extension(file) {
            return false;
        }
        let here = std::env::current_dir().unwrap_or_default();
        let Ok(inside) = file.strip_prefix(here) else { return true };
        let is_installed =
            |name: &OsStr| name == "node_modules" || name.as_encoded_bytes().starts_with(b".");
        inside.iter().any(is_installed)
            || file.file_prefix().and_then(OsStr::to_str).is_some_and(|it| self.words.contains(it))
    }

    /// Returns the variables that `text` may name and that are not set.
    fn add(&mut self, text: &str) -> Vec<Need> {
        self.words.extend(file_words(text).map(String::from));
        let imports =
            file_words(text).tuple_windows().filter(|(it, _)| ["import", "from"].contains(it));
        self.imports
            .extend(imports.filter_map(|(_, name)| name.split('.').next()).map(String::from));
        let wild = text.lines().filter(|line| line.contains(['*', '?'])).join("\n");
        for path in paths_read_by(&wild, &std::env::home_dir().unwrap_or_default()) {
            let is_wild = |it: &&Path| {
                it.file_name().is_some_and(|name| name.to_string_lossy().contains(['*', '?']))
            };
            self.patterns.extend(path.ancestors().filter(is_wild).last().map(PathBuf::from));
        }
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        let may_be_variable = |word: &&str| {
            word.len() > 2 && (word.contains('_') || !word.contains(char::is_lowercase))
        };
        let unset = words.filter(may_be_variable).filter(|it| std::env::var_os(it).is_none());
        unset.unique().map(|name| Need::Variable(name.into())).collect()
    }
}

/// A program's name without its version.
fn kind(program: &Path) -> &str {
    let name = program.file_prefix().and_then(OsStr::to_str).unwrap_or_default();
    name.trim_end_matches(|it: char| it.is_ascii_digit())
}

fn file_words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && !"._-".contains(it)).filter(|it| !it.is_empty())
}

fn read_script(path: &Path) -> Option<String> {
    let (mut file, mut bytes) = (File::open(path).ok()?, vec![0; 2]);
    file.read_exact(&mut bytes).ok().filter(|()| bytes == b"#!" || has_script_extension(path))?;
    file.take(LONGEST_SCRIPT).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
