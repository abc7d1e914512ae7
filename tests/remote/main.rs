//! Runs on workers, through the real binary and a real NATS server. `.ci/remote` runs them.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

#[path = "../common/cluster.rs"]
mod cluster;
mod faults;
mod git;
#[allow(dead_code, unused_imports, reason = "the tests of the agent CLIs use the rest")]
#[path = "../agents/model/mod.rs"]
mod model;
mod native;
mod refusals;
mod runs;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;
mod trust;

use self::cluster::{Cluster, enter_new_network};
use self::support::World;

/// An agent whose prompt's first line is a script. Unlike a command, it goes on from its saved work.
const SCRIPT_AGENT: &str = r#"[agents.script]
command = ["sh", "-c", 'PROMPT=$0; eval "$(printf "%s\n" "$0" | head -n 1)"', "{{prompt}}"]
"#;

/// A repository, a server, and `count` workers that have not been started.
fn stopped_cluster(count: usize, lease_ms: Option<u32>) -> (World, Cluster) {
    enter_new_network();
    let mut world = World::new();
    world.env.extend(lease_ms.map(|it| ("DEEPCODE_LEASE_MS".into(), it.to_string().into())));
    let mut cluster = Cluster::new(&world, count);
    cluster.login += SCRIPT_AGENT;
    cluster.configure(&world, "");
    cluster.workers.iter().for_each(|worker| worker.world.configure(&cluster.login));
    (world, cluster)
}

fn cluster(count: usize) -> (World, Cluster) {
    let (world, mut cluster) = stopped_cluster(count, None);
    cluster.start_workers();
    (world, cluster)
}

fn scripted(name: &str, script: &str) -> serde_json::Value {
    serde_json::json!({"name": name, "agent": "script", "prompt": script, "message": name})
}
