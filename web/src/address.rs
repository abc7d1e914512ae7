//! Which screen is shown. It is the fragment of the page's URL, and the query of its stream.

use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::Status;
use deepcode_orchestrator::{Oid, RunId};
use serde::{Deserialize, Serialize};

/// The default is the home screen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Address {
    pub(crate) run: Option<RunId>,
    pub(crate) task: Option<TaskName>,
    pub(crate) check: Option<u32>,
    pub(crate) view: Option<View>,
    /// The commit under review. It stays on the screen when the task goes on.
    pub(crate) at: Option<Oid>,
    /// Shows the whole change, though an earlier version has had comments.
    pub(crate) whole: Option<bool>,
    pub(crate) layout: Option<Layout>,
    /// Lists only the tasks in this state.
    pub(crate) state: Option<Status>,
    /// How many past runs are listed.
    pub(crate) runs: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum View {
    Chat,
    /// The list of earlier conversations.
    Conversations,
    New,
    Plan,
    Review,
    Schedules,
    /// No screen: only what the tab's title and a notification say.
    Waiting,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Layout {
    #[default]
    Unified,
    Split,
}

impl Address {
    pub fn of_run(run: &RunId) -> Self {
        Self { run: Some(run.clone()), ..Self::default() }
    }

    pub(crate) fn of_task(run: &RunId, task: &TaskName) -> Self {
        Self { task: Some(task.clone()), ..Self::of_run(run) }
    }

    pub(crate) fn view(self, view: View) -> Self {
        Self { view: Some(view), ..self }
    }

    pub(crate) fn href(&self) -> String {
        format!("#{}", query(self))
    }
}

/// For a struct of plain fields, which cannot fail to be encoded.
pub(crate) fn query(fields: &impl Serialize) -> String {
    serde_urlencoded::to_string(fields).unwrap_or_default()
}
