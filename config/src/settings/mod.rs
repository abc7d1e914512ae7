//! A run's settings, and the layers that they come from.
//!
//! A new setting is one row in `table`. If it can widen the sandbox, `layers::widened` names it too.

mod agent;
mod allowed;
mod custom;
mod extensions;
mod flags;
mod layers;
mod native;
mod quantity;
pub(crate) mod read;
mod servers;
mod table;
mod validate;

pub use agent::{AgentName, AgentNameError, NATIVE, Price, USUAL_AGENTS};
pub use allowed::{Allowed, Grant};
pub use custom::{CustomAgent, Protocol};
pub use layers::resolve;
pub(crate) use layers::{Written, resolve_with_plan};
pub use quantity::{QuantityError, parse_cost, parse_duration, parse_size, parse_tokens};
pub use servers::server_login;
pub use table::{
    Branches, Checks, JobSettings, KEYS, Layer, Limits, Machines, NativeSettings, Settings, Slots,
    Unset, Workers,
};

/// The first of `keys` that is marked as given.
pub(crate) fn first_given<const N: usize>(keys: [(&str, bool); N]) -> Option<&str> {
    keys.into_iter().find(|(_, is_given)| *is_given).map(|(key, _)| key)
}
pub use native::TOOLS;
