//! `deepcode web`, through the real binary. The ignored tests drive real Chromium: run `.ci/web`.

#![allow(clippy::unwrap_used)]

#[allow(dead_code, reason = "the benchmark uses the rest")]
#[path = "../common/browser.rs"]
mod browser;
mod chat;
mod home;
mod live;
#[allow(dead_code, unused_imports, reason = "the tests of the agent CLIs use the rest")]
#[path = "../agents/model/mod.rs"]
mod model;
mod review;
mod security;
mod site;
mod starting;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;
