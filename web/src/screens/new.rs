//! Starting a run, from prompts or from a goal.

use deepcode_orchestrator::settings::AgentName;
use deepcode_report::text::line;
use maud::{Markup, html};

use crate::app::{App, name_of};
use crate::error::Result;
use crate::live::{Frame, Screen};

#[derive(Default)]
pub struct New {
    is_drawn: bool,
}

impl Screen for New {
    fn update(&mut self, app: &App, frame: &mut Frame) -> Result<()> {
        if std::mem::replace(&mut self.is_drawn, true) {
            return Ok(());
        }
        let agents = app.workspace.agents()?;
        frame.title = Some("New run".into());
        frame.part("screen", html! { div.narrow data-key="new" {
            @if agents.is_empty() { div.empty {
                h1 { "No agent is installed" }
                p { "Install Claude Code or Codex, or set a model for the built-in agent. Then load this page again." }
                p.soft { code { "deepcode doctor" } " says what is missing." }
            } } @else {
                h1 { "New run in " (name_of(&app.workspace)) }
                form.card.editor #tasks {
                    h3 { "Give tasks" }
                    p.soft { "Each gets its own agent and worktree. Work lands once the merged tree has passed the project's tests." }
                    div.entries { (prompt(true)) }
                    template { (prompt(false)) }
                    button.quiet data-add { "+ Add a task" }
                    div.actions { (choices(&agents)) button.primary data-action=r#"{"do":"start"}"# { "Start" } }
                }
                form.card.editor #goal {
                    h3 { "Or give a goal" }
                    p.soft { "An agent reads the repository and proposes tasks. You can edit them before anything runs." }
                    textarea name="goal" rows="3" required aria-label="Goal" placeholder="What should be true when the work is done?" {}
                    div.actions { (choices(&agents)) button.primary data-action=r#"{"do":"plan"}"# { "Make a plan" } }
                }
            }
        } });
        Ok(())
    }
}

fn prompt(is_first: bool) -> Markup {
    html! { fieldset.prompt data-list="prompts" {
        textarea name="prompt" rows="3" data-focus[is_first] aria-label="Task" placeholder="What should the agent do?" {}
        button.quiet data-remove aria-label="Remove this task" { "✕" }
    } }
}

fn choices(agents: &[AgentName]) -> Markup {
    html! {
        label { "Agent " select name="agent" { @for agent in agents { option { (line(agent)) } } } }
        label.fill { input type="checkbox" name="review"; " Hold the work for my review" }
    }
}
