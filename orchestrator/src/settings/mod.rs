//! A run's settings, and the layers that they come from.
//!
//! A new setting is one row in `table`. If it can widen the sandbox, `layers::widened` names it too.

mod agent;
mod custom;
mod layers;
mod quantity;
pub(crate) mod read;
mod table;
#[cfg(test)]
mod tests;
mod validate;

pub use agent::{AgentName, AgentNameError, Price};
pub use custom::{CustomAgent, Protocol};
pub use layers::resolve;
pub(crate) use layers::{Written, resolve_with_plan};
pub use quantity::{QuantityError, parse_cost, parse_duration, parse_tokens};
pub(crate) use table::KEYS;
pub use table::{Layer, Settings};
