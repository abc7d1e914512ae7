//! Markdown files that a person calls by name: Claude Code's commands and agents, and skills. It blocks.

use std::path::Path;

use itertools::Itertools;
use regex::{Captures, Regex};
use serde_json::Value;

use super::SkillRoot;
use super::catalog::{LARGEST_FILE, front_matter};
use crate::extensions::{folders_in, one_or_many, read_text};
use crate::hooks::our_name;

const MOST_FILES: usize = 1000;

#[derive(Clone, Debug)]
pub struct Prompt {
    pub name: String,
    pub description: String,
    pub body: String,
    /// The tools that an agent's file allows, by Claude Code's names.
    pub tools: Option<Vec<String>>,
}

impl Prompt {
    /// Every `.md` file beneath `root`.
    pub(crate) fn all_in(root: &SkillRoot) -> impl Iterator<Item = Self> + use<'_> {
        let mut walk = ignore::WalkBuilder::new(&root.dir);
        walk.standard_filters(false)
            .follow_links(true)
            .max_depth(Some(4))
            .sort_by_file_name(Ord::cmp);
        let files = walk.build().flatten().take(MOST_FILES).map(ignore::DirEntry::into_path);
        files.filter_map(move |file| Self::read(&file, file.file_stem()?.to_str()?, root))
    }

    /// The skills of `root`, also those that the model is not told of.
    pub fn of_skills(root: &SkillRoot) -> impl Iterator<Item = Self> + use<'_> {
        folders_in(&root.dir).into_iter().filter_map(move |dir| {
            let mut skill = Self::read(&dir.join("SKILL.md"), dir.file_name()?.to_str()?, root)?;
            let folder = dir.to_string_lossy();
            skill.body = format!(
                "{}\n\nThis skill's files are in {folder}.",
                skill.body.replace("${CLAUDE_SKILL_DIR}", &folder)
            );
            Some(skill)
        })
    }

    fn read(file: &Path, name: &str, root: &SkillRoot) -> Option<Self> {
        let file =
            file.canonicalize().ok().filter(|it| it.extension().is_some_and(|it| it == "md"))?;
        if root
            .within
            .as_ref()
            .is_some_and(|it| !it.canonicalize().is_ok_and(|it| file.starts_with(it)))
        {
            return None;
        }
        let text = read_text(&file, LARGEST_FILE).ok()?.replace("\r\n", "\n");
        let (fields, body) = front_matter(&text).ok()?;
        let name = fields["name"].as_str().unwrap_or(name).split_whitespace().join("-");
        let tools = one_or_many(&fields["tools"])
            .iter()
            .filter_map(Value::as_str)
            .flat_map(|it| it.split(','));
        let tools =
            tools.map(|it| it.split('(').next().unwrap_or(it).trim().to_owned()).collect_vec();
        Some(Self {
            name: root.plugin.iter().chain([&name]).join(":"),
            description: fields["description"]
                .as_str()
                .or(body.trim().lines().next())?
                .trim()
                .into(),
            body: body.trim().into(),
            tools: Some(tools).filter(|it| !it.is_empty() && !it.iter().any(|it| it == "*")),
        })
    }

    /// [`Self::tools`], by the built-in agent's names.
    pub fn native_tools(&self) -> Option<Vec<String>> {
        Some(self.tools.as_ref()?.iter().map(|tool| our_name(tool).into()).collect())
    }

    /// Its text with `$ARGUMENTS` filled in, and `$ARGUMENTS[N]` or `$N`, which count from 0.
    pub fn with_arguments(&self, arguments: &str) -> String {
        let places =
            Regex::new(r"\$ARGUMENTS\[(\d+)\]|\$ARGUMENTS|\$(\d)\b").expect("a valid pattern");
        let word = Regex::new(r#""([^"]*)"|'([^']*)'|(\S+)"#).expect("a valid pattern");
        let words = word.captures_iter(arguments).map(|it| it.extract::<1>().1[0]).collect_vec();
        let mut is_used = false;
        let text = places.replace_all(&self.body, |place: &Captures| {
            let filled = match place.get(1).or(place.get(2)).and_then(|it| it.as_str().parse().ok())
            {
                Some(at) => words.get::<usize>(at).copied(),
                None => Some(arguments),
            };
            is_used |= filled.is_some();
            filled.unwrap_or(&place[0]).to_owned()
        });
        if is_used || arguments.is_empty() {
            text.into()
        } else {
            format!("{text}\n\nArguments: {arguments}")
        }
    }
}
