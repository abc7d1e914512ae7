//! A change for reading: its files, and each one's lines.

mod files;
mod lines;
mod rows;

pub use self::files::{Pane, Shown};
pub use self::rows::RowsRequest;
