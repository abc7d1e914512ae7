//! A task as the rest of the program sees it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Globs, TaskName, Tick};
use crate::settings::AgentName;

/// What a task does: ask an agent, or run a shell command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Given to an agent. Loading a plan fills in any `{{item}}`.
    Prompt(String),
    /// Run by the shell, with no agent.
    Command(String),
}

impl Work {
    /// The prompt or the command line, whichever this is.
    pub fn text(&self) -> &str {
        let (Self::Prompt(text) | Self::Command(text)) = self;
        text
    }
}

/// One validated task. `None` means "as the run's settings say".
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskSpec {
    /// Unique in its run, ignoring case.
    pub name: TaskName,
    /// Never blank.
    pub work: Work,
    /// Spelled exactly as those tasks' names are, each once.
    #[serde(default)]
    pub needs: Vec<TaskName>,
    /// The folder that it starts in, relative to the repository root and within it.
    #[serde(default)]
    pub dir: Option<String>,
    /// Who is given the prompt, in place of the run's agent.
    pub agent: Option<AgentName>,
    /// In the agent's own spelling.
    pub model: Option<String>,
    /// What the task may change; anything, when empty.
    #[serde(default)]
    pub paths: Globs,
    /// The task's own check, which is in addition to the run's.
    pub check: Option<String>,
    /// How often it is sent back to fix a conflict or a failed check.
    pub repairs: Option<u32>,
    /// For one attempt.
    pub timeout: Option<Duration>,
    /// For the commit of its work.
    pub message: Option<String>,
    /// The file or folder that `foreach` made this task for, relative to the repository root.
    pub item: Option<String>,
    /// US dollars, for this task alone.
    pub max_cost: Option<f64>,
    /// For this task alone.
    pub max_tokens: Option<u64>,
    /// The agents that take over when its own is out of quota.
    pub fallback: Option<Vec<AgentName>>,
    /// The agent that reads its work before that may land, in place of the run's reviewer.
    #[serde(default)]
    pub reviewer: Option<AgentName>,
    /// Standing instructions for the agent.
    pub persona: Option<String>,
    /// The only tools that the agent may use.
    pub tools: Option<Vec<String>>,
    /// What the built-in agent is made of.
    pub preset: Option<String>,
    /// A valid JSON Schema, which the answer must meet.
    pub output_schema: Option<serde_json::Value>,
    /// When false, the task reads the checkout and merges nothing.
    #[serde(default = "isolated")]
    pub isolate: bool,
    /// The agents that compete for the task: none, or two or more.
    #[serde(default)]
    pub race: Vec<AgentName>,
    /// The files that `paths` names outright. Filled in when the task joins a run.
    #[serde(default)]
    pub claims: Vec<String>,
    /// The conversation that the built-in agent starts from. No plan can name one.
    #[serde(default)]
    pub seed: Option<deepcode_types::Seed>,
    /// A controller spawned it, and so may land or drop it. No plan can say so.
    #[serde(default)]
    pub by_controller: bool,
    /// Where its commit marks it as done.
    #[serde(default)]
    pub tick: Option<Tick>,
    /// Which machines may run it.
    #[serde(default)]
    pub runs_on: Option<deepcode_types::RunsOn>,
}

fn isolated() -> bool {
    true
}

impl TaskSpec {
    /// A task that needs nothing and follows the run's settings.
    pub fn new(name: TaskName, work: Work) -> Self {
        Self {
            name,
            work,
            needs: Vec::new(),
            dir: None,
            agent: None,
            model: None,
            paths: Globs::default(),
            check: None,
            repairs: None,
            timeout: None,
            message: None,
            item: None,
            max_cost: None,
            max_tokens: None,
            fallback: None,
            reviewer: None,
            persona: None,
            tools: None,
            preset: None,
            output_schema: None,
            isolate: true,
            race: Vec::new(),
            claims: Vec::new(),
            seed: None,
            by_controller: false,
            tick: None,
            runs_on: None,
        }
    }

    /// Each agent of the race, with the name that it runs under.
    pub fn entrants(&self) -> impl Iterator<Item = (TaskName, &AgentName)> {
        self.race.iter().enumerate().map(|(index, agent)| {
            let position = self.race[..index].iter().filter(|earlier| *earlier == agent).count();
            (self.name.entrant(agent, position), agent)
        })
    }
}
