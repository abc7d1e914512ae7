//! What a plan file's place says about it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::format::Format;
use crate::document::{Source, Syntax};

const COMPANIONS: &str = "proposal.md requirements.md spec.md design.md plan.md data-model.md research.md specs/ contracts/";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Origin {
    /// Its path from the checkout's root, if it is in the checkout.
    pub(super) file: Option<String>,
    /// The documents beside it that its tool has an agent read.
    pub(super) companions: Vec<String>,
    /// The tag that Task Master is switched to.
    pub(super) tag: Option<String>,
    /// It is where a tool keeps lists that it works through from the top.
    pub(super) is_ordered: bool,
}

impl Origin {
    pub(super) fn of(path: &Path, checkout: Option<&Path>) -> Self {
        let Ok(path) = path.canonicalize() else { return Self::default() };
        let root = checkout.and_then(|root| root.canonicalize().ok());
        let inside = root.and_then(|root| path.strip_prefix(root).ok());
        let is_in = |folder: &str| inside.unwrap_or(&path).iter().any(|it| it == folder);
        let in_tools_folder = ["openspec", ".kiro", "specs"].into_iter().any(is_in);
        let is_ralphs = path.ends_with("fix_plan.md") || path.ends_with("@fix_plan.md");
        let is_beside =
            |name: &&str| path.ends_with("tasks.md") && path.with_file_name(name).exists();
        Self {
            file: inside.and_then(Path::to_str).map(String::from),
            companions: COMPANIONS.split(' ').filter(is_beside).map(String::from).collect(),
            tag: current_tag(&path),
            is_ordered: is_ralphs || in_tools_folder && path.ends_with("tasks.md"),
        }
    }
}

fn current_tag(plan: &Path) -> Option<String> {
    Format::of_path(plan).filter(|format| *format == Format::Data(Syntax::Json))?;
    let folder = plan.ancestors().take(3).find(|folder| folder.ends_with(".taskmaster"))?;
    let state = Syntax::Json.parse(&Source::open(&folder.join("state.json")).ok()?.text, 0).ok()?;
    Some(state.get("currentTag")?.text().ok()?.into())
}
