//! What a company's requirements mean for the way that we start Codex.

use serde_json::Value;

use crate::backend::Restriction;

pub(super) const FILES: &[&str] =
    &["/etc/codex/requirements.toml", "/etc/codex/managed_config.toml"];

pub(super) const NO_FULL_ACCESS: &str = "your company's requirements for Codex forbid \
    `danger-full-access`, which it needs because its own sandbox cannot start inside deepcode's; \
    ask for that mode in `allowed_sandbox_modes`, or use another agent";
const MUST_ASK: &str = "your company's requirements for Codex forbid the approval policy `never`, \
    so a task is refused whatever Codex asks a person about";

/// `requirements` is from the answer to `configRequirements/read`.
pub(super) fn restriction(requirements: &Value) -> Option<Restriction> {
    let lacks = |key: &str, wanted: &str| {
        requirements[key].as_array().is_some_and(|allowed| allowed.iter().all(|it| it != wanted))
    };
    let profiles = &requirements["allowedPermissionProfiles"];
    if lacks("allowedSandboxModes", "danger-full-access")
        || profiles.is_object() && profiles[":danger-full-access"] != true
    {
        return Some(Restriction::Forbids(NO_FULL_ACCESS.into()));
    }
    lacks("allowedApprovalPolicies", "never").then(|| Restriction::Limits(MUST_ASK.into()))
}
