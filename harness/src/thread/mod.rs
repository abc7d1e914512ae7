//! A thread's log, and the conversation that is derived from it.
//!
//! Whatever the model sees is an [`Event`] first. The loop and `replay` fold the same events with
//! the same code, which is why a request can be rebuilt byte for byte.

mod event;
mod history;
mod image;
mod log;
mod record;
mod summary;

pub use self::event::{Event, GoalStatus, Item, Purpose, Source, Told, ToolResult};
pub(crate) use self::history::History;
pub use self::image::Image;
pub(crate) use self::log::Log;
pub(crate) use self::record::items_at;
pub use self::record::{Thread, ThreadError, TurnRecord};
pub(crate) use self::summary::SideRequest;
