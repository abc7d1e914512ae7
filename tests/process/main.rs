//! The process layer, driven through the real supervisor with a scratch home.
#![allow(clippy::unwrap_used)]

#[cfg(target_os = "linux")]
mod checkout;
mod environment;

mod sandbox;
mod scratch;
mod streams;
mod tree;
