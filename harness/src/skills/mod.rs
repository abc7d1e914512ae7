//! Skills: the model sees their names and descriptions, and loads the rest when it needs it.

mod catalog;
mod prompts;
mod yaml;

use std::path::{Component, Path};
use std::sync::Arc;

use deepcode_worker::{BoxFuture, find_program};
use itertools::Itertools;
use serde_json::{Value, json};

use self::catalog::LARGEST_FILE;
pub use self::catalog::{Catalog, LeftOut, Skill, SkillRoot};
pub use self::prompts::Prompt;
use crate::hooks::our_name;
use crate::tools::text;
use crate::{CallContext, Effect, Equipment, Output, Subject, Tool, ToolSpec};

pub(crate) const NAME: &str = "skill";
const MOST_LISTED: usize = 50;

/// The skills that are `wanted`, frozen, if all that they need is there. It blocks.
pub(crate) fn equip(
    roots: &[SkillRoot],
    wanted: &dyn Fn(&str) -> bool,
    tools: &[String],
) -> Result<Equipment, String> {
    let mut catalog = Catalog::read(roots);
    let (mut listing, mut used) = (String::new(), Vec::new());
    for skill in catalog.skills.iter().filter(|skill| wanted(&skill.name)) {
        used.extend(catalog.validate(skill, tools)?.into_iter().map(|part| part.id.clone()));
        listing += &format!("\n- {} (id {}): {}", skill.name, skill.id, skill.description);
    }
    if used.is_empty() {
        return Ok(Equipment::default());
    }
    catalog.skills.retain(|skill| used.contains(&skill.id));
    let text =
        format!("When a skill fits the work, load it with the skill tool and follow it.{listing}");
    Ok(Equipment {
        readable: catalog.skills.iter().map(|skill| skill.dir.clone()).collect(),
        tools: vec![Arc::new(LoadSkill(Arc::new(catalog)))],
        context: vec![("skills".into(), text)],
        notices: Vec::new(),
    })
}

impl Catalog {
    /// As [`Self::expand`], if `tools` or `PATH` has every tool that those skills need. It blocks.
    pub fn validate<'a>(
        &'a self,
        skill: &'a Skill,
        tools: &[String],
    ) -> Result<Vec<&'a Skill>, String> {
        let parts = self.expand(skill)?;
        for Skill { name, needs_tools, .. } in &parts {
            if let Some(tool) = needs_tools.iter().find(|need| !is_there(need, tools)) {
                return Err(format!(
                    "the skill `{name}` needs the tool `{tool}`, which is missing"
                ));
            }
        }
        Ok(parts)
    }
}

/// A need is one of the agent's tools, an MCP server, or a program.
fn is_there(need: &str, tools: &[String]) -> bool {
    let server = format!("mcp__{}__", need.trim_start_matches("mcp__"));
    // A server that has not been started is known only by the start of its tools' names.
    let may_have = |tool: &str| tool.ends_with("__") && need.starts_with(tool);
    tools.iter().any(|tool| tool == our_name(need) || tool.starts_with(&server) || may_have(tool))
        || find_program(need).is_some()
}

struct LoadSkill(Arc<Catalog>);

impl Tool for LoadSkill {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(
            NAME,
            "Loads a skill's instructions or, with `resource`, one of its files.",
            json!({
                "id": { "type": "string", "description": "From the list of skills." },
                "resource": { "type": "string", "description": "A path in the skill's folder." },
            }),
            &["id"],
        )
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    fn subject(&self, arguments: &Value) -> Subject {
        let id = text(arguments, "id");
        let name = self.0.skills.iter().find(|skill| skill.id == id).map_or(&id, |it| &it.name);
        Subject::Text(format!("{name} {}", text(arguments, "resource")).trim_end().into())
    }

    fn call<'a>(&'a self, arguments: &'a Value, cx: &'a CallContext) -> BoxFuture<'a, Output> {
        let (catalog, id, path) =
            (self.0.clone(), text(arguments, "id"), text(arguments, "resource"));
        Box::pin(cx.blocking(move |cx| {
            let skill = catalog.skills.iter().find(|skill| skill.id == id);
            let skill = skill.ok_or("No skill has this id. Use one from the list of skills.")?;
            if !path.is_empty() {
                return resource(skill, Path::new(&path), cx);
            }
            let (parts, project) = (catalog.expand(skill)?, &cx.turn().exec_env().dir);
            Ok(parts.into_iter().map(|skill| instructions(skill, project)).join("\n\n"))
        }))
    }
}

fn instructions(Skill { id, name, dir, body, .. }: &Skill, project: &Path) -> String {
    let mut walk = ignore::WalkBuilder::new(dir);
    let entries =
        walk.parents(false).max_depth(Some(4)).sort_by_file_name(Ord::cmp).build().flatten();
    let files = entries.filter(|it| it.path().is_file() && it.file_name() != "SKILL.md");
    let files =
        files.filter_map(|it| Some(format!("\n- {}", it.path().strip_prefix(dir).ok()?.display())));
    let files: String = files.take(MOST_LISTED).collect();
    let folder = dir.to_string_lossy();
    let body = body.replace("${CLAUDE_PROJECT_DIR}", &project.to_string_lossy());
    let resources =
        if files.is_empty() { files } else { format!("\n\nIts resources, in {folder}:{files}") };
    format!("Skill {name} (id {id}):\n\n{body}{resources}")
}

fn resource(skill: &Skill, path: &Path, cx: &CallContext) -> Output {
    let outside = || "Not read: this path leads out of the skill's folder.".to_owned();
    if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let files = cx.turn().files();
    let real = files.locate(&skill.dir.join(path).to_string_lossy())?;
    if !real.starts_with(&skill.dir) {
        return Err(outside());
    } else if cx.turn().hides(&real) {
        return Err("Not read: a rule keeps this file from being read.".into());
    } else if real.metadata().is_ok_and(|file| file.len() > LARGEST_FILE) {
        return Err(format!("Not read: it is larger than {} KB.", LARGEST_FILE >> 10));
    }
    String::from_utf8(files.read(&real)?).map_err(|_| "Not read: it is not text.".into())
}
