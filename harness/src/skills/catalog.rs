//! Finding skills, and putting them in the order of their dependencies. It blocks.

use std::path::{Path, PathBuf};

use deepcode_text::{FrontMatter, head_chars};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::digest;
use crate::extensions::{folders_in, one_or_many, read_text};

pub(super) const LARGEST_FILE: u64 = 256 << 10;
const MOST_SKILLS: usize = 300;
const LONGEST_DESCRIPTION: usize = 1024;

/// A folder of skills, or of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkillRoot {
    pub dir: PathBuf,
    /// Links may not lead out of this. Only the user's own may lead anywhere.
    pub within: Option<PathBuf>,
    pub plugin: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Skill {
    /// What the model asks for it by.
    pub id: String,
    pub name: String,
    pub description: String,
    /// With every link resolved.
    pub dir: PathBuf,
    pub needs_skills: Vec<String>,
    pub needs_tools: Vec<String>,
    #[serde(skip)]
    pub(super) body: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct LeftOut {
    pub dir: PathBuf,
    pub reason: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Catalog {
    pub skills: Vec<Skill>,
    pub left_out: Vec<LeftOut>,
}

impl Catalog {
    /// Of two skills with one name, the first is taken.
    pub fn read(roots: &[SkillRoot]) -> Self {
        let mut catalog = Self::default();
        for root in roots {
            let is_one = root.plugin.is_some() && root.dir.join("SKILL.md").exists();
            for dir in if is_one { vec![root.dir.clone()] } else { folders_in(&root.dir) } {
                if let Err(reason) = Skill::read(&dir, root).and_then(|skill| catalog.add(skill)) {
                    catalog.left_out.push(LeftOut { dir, reason });
                }
            }
        }
        catalog
    }

    fn add(&mut self, skill: Skill) -> Result<(), String> {
        match self.skills.iter().find(|known| known.name == skill.name) {
            // One folder is often linked into both places.
            Some(known) if known.dir == skill.dir => {}
            Some(known) => return Err(format!("{} has the same name", known.dir.display())),
            None if self.skills.len() == MOST_SKILLS => {
                return Err(format!("there are {MOST_SKILLS} skills already"));
            }
            None => self.skills.push(skill),
        }
        Ok(())
    }

    /// What `skill` needs, depth first in the order declared and each once, and then itself.
    pub fn expand<'a>(&'a self, skill: &'a Skill) -> Result<Vec<&'a Skill>, String> {
        let mut order = Vec::new();
        self.visit(skill, &mut Vec::new(), &mut order)?;
        Ok(order)
    }

    fn visit<'a>(
        &'a self,
        skill: &'a Skill,
        trail: &mut Vec<&'a str>,
        order: &mut Vec<&'a Skill>,
    ) -> Result<(), String> {
        if trail.contains(&&*skill.name) {
            return Err(format!("skills form a cycle: {} -> {}", trail.join(" -> "), skill.name));
        } else if order.iter().any(|done| done.name == skill.name) {
            return Ok(());
        }
        trail.push(&skill.name);
        for need in &skill.needs_skills {
            let sibling = skill.name.split_once(':').map(|(plugin, _)| format!("{plugin}:{need}"));
            let named = |name: &String| self.skills.iter().find(|it| it.name == *name);
            let found = sibling.as_ref().and_then(named).or(named(need)).ok_or_else(|| {
                format!("the skill `{}` needs the skill `{need}`, which is missing", skill.name)
            })?;
            self.visit(found, trail, order)?;
        }
        trail.pop();
        order.push(skill);
        Ok(())
    }
}

impl Skill {
    fn read(written: &Path, root: &SkillRoot) -> Result<Self, String> {
        let real = |path: &Path| path.canonicalize().map_err(|_| "it has no SKILL.md".to_owned());
        let (dir, file) = (real(written)?, real(&written.join("SKILL.md"))?);
        if let Some(within) = root.within.as_deref().map(real).transpose()?
            && !(dir.starts_with(&within) && file.starts_with(&within))
        {
            return Err(format!("it is a link that leads out of {}", within.display()));
        } else if file.extension().is_none_or(|it| !it.eq_ignore_ascii_case("md")) {
            return Err("its SKILL.md is a link to a file that is not Markdown".into());
        }
        let text = read_text(&file, LARGEST_FILE).map_err(|error| format!("SKILL.md: {error}"))?;
        let text = text.replace("\r\n", "\n");
        let (fields, body) = front_matter(&text)?;
        let is_off = fields["disable-model-invocation"].to_string().to_lowercase();
        if matches!(is_off.trim_matches('"'), "true" | "yes" | "on" | "1") {
            return Err("it sets `disable-model-invocation`".into());
        }
        let folder = written.file_name().unwrap_or_default().to_string_lossy();
        let name = one_line(fields["name"].as_str().unwrap_or(&folder));
        if name.is_empty() || name.chars().count() > 64 {
            return Err("its name is empty, or longer than 64 characters".into());
        }
        let opening =
            body.split("\n\n").find(|it| !it.trim().is_empty() && !it.trim().starts_with('#'));
        let about = [fields["description"].as_str().or(opening), fields["when_to_use"].as_str()];
        let description = one_line(&about.map(Option::unwrap_or_default).join(" "));
        if description.is_empty() {
            return Err("it has no description".into());
        }
        let name = root.plugin.as_ref().map_or(name.clone(), |plugin| format!("{plugin}:{name}"));
        // A `dependencies` that is no table lists packages, which are not ours to check.
        let needs = |kind: &str| {
            let lists = ["dependencies", "requires"].map(|key| &fields[key][kind]);
            let items = lists.into_iter().flat_map(one_or_many);
            // Some lists hold remarks for people, such as `gh (external)`.
            items.filter_map(Value::as_str).map(one_line).filter(|it| !it.contains('(')).collect()
        };
        let folder = dir.to_string_lossy();
        let mut body =
            body.trim().replace("${CLAUDE_SKILL_DIR}", &folder).replace("{baseDir}", &folder);
        if let Some(plugin) = root.within.as_ref().filter(|_| root.plugin.is_some()) {
            body = body.replace("${CLAUDE_PLUGIN_ROOT}", &plugin.to_string_lossy());
        }
        Ok(Self {
            id: format!("sk_{}", &digest(&name)[..10]),
            description: head_chars(&description, LONGEST_DESCRIPTION).into(),
            needs_skills: needs("skills"),
            needs_tools: needs("tools"),
            body,
            name,
            dir,
        })
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().join(" ")
}

pub(super) fn front_matter(text: &str) -> Result<(Value, &str), String> {
    let Some(front) = FrontMatter::find(text).filter(|front| !front.is_toml) else {
        return match text.trim_start().lines().next().map(str::trim_end) {
            Some("---") => Err("its front matter has no closing `---`".into()),
            _ => Ok((Value::Null, text)),
        };
    };
    let (yaml, body) = (&text[front.inside], &text[front.end..]);
    // Many published descriptions hold a bare `: `, and hints bare brackets. Other agents take them.
    let quoted = yaml.lines().map(|line| match line.split_once(": ") {
        Some((key @ ("description" | "argument-hint"), value))
            if !value.starts_with(['|', '>']) =>
        {
            format!("{key}: {}\n", Value::from(value.trim()))
        }
        _ => format!("{line}\n"),
    });
    let fields = super::yaml::parse(yaml).or_else(|cause| {
        super::yaml::parse(&quoted.collect::<String>())
            .map_err(|_| format!("its front matter is not valid YAML: {cause}"))
    })?;
    Ok((fields, body))
}
