//! Identifiers of what the store holds.

use serde::{Deserialize, Serialize};

/// A position in a log. The default lies before every entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seq(pub i64);

impl Seq {
    /// It lies after every entry.
    pub const END: Self = Self(i64::MAX);
}

/// A message to a run's parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MessageId(pub(crate) i64);
