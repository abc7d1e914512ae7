//! Bounds on the text that is taken from a program.

/// The most that one log entry or answer holds.
pub(super) const ENTRY: usize = 64 * 1024;
/// The most that a failure's reason holds.
pub(super) const REASON: usize = 2 * 1024;
