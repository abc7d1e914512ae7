//! A `persona` that names a file in `.claude/agents`.

use deepcode_config::plan::TaskSpec;
use deepcode_config::settings::{AgentName, Settings};
use deepcode_merge::Repo;
use deepcode_run::TrustState;

use super::{Sources, backend};
use crate::Result;

/// Gives such tasks that file's text and tools, so that the run keeps them. Returns what there is to say.
pub(crate) fn fill_in(
    repo: &Repo,
    settings: &Settings,
    tasks: &mut [TaskSpec],
) -> Result<Vec<String>> {
    let is_name = |task: &&mut TaskSpec| {
        task.persona.as_ref().is_some_and(|it| !it.trim().contains(char::is_whitespace))
    };
    let mut named = tasks.iter_mut().filter(is_name).peekable();
    let (checkout, mut notes) = (repo.checkout(), Vec::new());
    if named.peek().is_none() {
        return Ok(notes);
    }
    let sources = Sources {
        repo,
        checkout,
        subfolder: None,
        standing: &TrustState::Plain,
        settings,
        on_worker: None,
    };
    let files = sources.home()?.prompts("agents", checkout);
    for task in named {
        let name = task.persona.as_deref().unwrap_or_default().trim().to_owned();
        let Some(file) = files.iter().find(|file| file.name == name) else {
            notes.push(format!(
                "No file in .claude/agents is called `{name}`, so that word is the whole persona."
            ));
            continue;
        };
        task.persona = Some(file.body.clone());
        let agent = task.agent.as_ref().or(settings.workers.agent.as_ref());
        let tools = if agent.is_some_and(AgentName::is_native) {
            file.native_tools()
        } else {
            file.tools.clone()
        };
        let Some(mut tools) = tools.filter(|_| task.tools.is_none()) else { continue };
        match backend(agent, settings) {
            Ok(backend) if backend.capabilities().tools => {
                tools.retain(|tool| backend.validate_tools(std::slice::from_ref(tool)).is_ok());
                task.tools = Some(tools);
            }
            _ => notes.push(format!("The `tools` of the persona `{name}` are not applied, as its agent's cannot be narrowed.")),
        }
    }
    Ok(itertools::Itertools::unique(notes.into_iter()).collect())
}
