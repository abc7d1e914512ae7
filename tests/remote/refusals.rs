//! What is refused before anything starts.

use std::net::TcpStream;

use serde_json::json;

use crate::cluster::{HOST, PASSWORD, enter_new_network};
use crate::support::{Running, World, eventually, task};
use crate::{cluster, scripted, stopped_cluster};

#[track_caller]
fn assert_refused(world: &World, args: &[&str], text: &str) {
    let args = [&["swarm", "--command", "touch a"], args].concat();
    let ran = world.run(&args).exits(2).says(text);
    assert!(!ran.stderr.contains(PASSWORD), "{ran}");
    world.run(&["status"]).exits(2).says("no runs yet");
}

fn start_server(world: &World, (host, port): (&str, u16), args: &str) -> Running {
    let mut server = world.command("nats-server");
    server.current_dir(&world.root).args(["-a", host, "-p", &port.to_string()]);
    let running = Running::start(server.args(args.split_whitespace()), &world.root);
    eventually("the server listens", || TcpStream::connect((host, port)).is_ok());
    running
}

#[test]
fn a_checkout_cannot_name_a_server_and_a_label_needs_one() {
    let world = World::new();
    assert_refused(&world, &["--runs-on", "gpu"], "is to run on `gpu`, and no `remote` is set");
    assert_refused(&world, &["--remote", &format!("nats://u:{PASSWORD}@localhost")], "a login");
    world.run(&["worker"]).exits(2).says("--remote URL");
    for setting in ["remote = 'localhost'", "send_included = true"] {
        world.sh(&format!("echo \"{setting}\" >deepcode.toml"));
        assert_refused(&world, &[], "sends your files elsewhere");
    }
    world.commit("echo \"check_runs_on = 'ci'\" >deepcode.toml");
    assert_refused(&world, &[], "the check is to run on `ci`");
    world.run(&["swarm", "--command", "touch a", "--local", "--check", "true"]).exits(0);
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_server_off_loopback_needs_both_tls_and_a_login() {
    let (world, cluster) = stopped_cluster(0, None);
    let tls = "--tls --tlscert server.pem --tlskey server.key";
    let _plain =
        start_server(&world, (HOST, 1), &format!("-js -sd plain --user u --pass {PASSWORD}"));
    let _open = start_server(&world, (HOST, 2), &format!("-js -sd open {tls}"));
    let with = |port, login: &str| {
        let login = login.replace(&format!("{HOST}\"]"), &format!("{HOST}:{port}\"]"));
        world.configure(&format!("remote = 'nats://{HOST}:{port}'\n{login}"));
    };
    with(1, &cluster.login);
    assert_refused(&world, &[], "TLS");
    with(2, &cluster.login);
    assert_refused(&world, &[], "lets anyone in");
    with(4222, "");
    assert_refused(&world, &[], "needs a login");
    world.run(&["worker"]).exits(2).says("needs a login");
    with(4222, &cluster.login.replace(PASSWORD, "wrong"));
    assert_refused(&world, &[], "refused the login");
    with(4222, &cluster.login.replace("ca = ", "# "));
    assert_refused(&world, &[], "as `ca`");
    with(4222, &cluster.login);
    assert_refused(&world, &[], "has no workers");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_loopback_server_needs_only_jetstream_and_no_task_can_reach_it() {
    enter_new_network();
    let (world, remote) = (World::new(), ["--remote", "localhost"]);
    assert_refused(&world, &remote, "cannot reach the server nats://localhost:4222");
    world.configure("remote = 'localhost'\nnetwork = 'open'");
    world.run(&["doctor"]).exits(2).says("cannot reach the server");
    let server = start_server(&world, ("127.0.0.1", 4222), "");
    assert_refused(&world, &remote, "without JetStream");
    server.kill();

    let _server = start_server(&world, ("127.0.0.1", 4222), "-js -sd store");
    let worker = world.start(&["worker"]);
    eventually("the worker is ready", || worker.stderr().contains("ready"));
    world.run(&["worker"]).exits(2).says("already running");
    let greeting = "bash -c 'head -c 4 </dev/tcp/127.0.0.1/4222' >greeting; true";
    let ran = world.swarm(json!({"tasks": [task("a", greeting)]})).exits(0);
    assert_eq!(world.file("main", "greeting").unwrap(), "");
    assert_eq!(ran.task("a")["refused"][0]["target"]["denial"]["kind"], "reserved");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_server_whose_limits_would_stall_a_run_is_refused() {
    enter_new_network();
    let mut world = World::new();
    world.set("DEEPCODE_LEASE_MS", "3000");
    let login = "[servers.localhost]\nuser = 'u'\npassword = 'p'";
    world.configure(&format!("remote = 'localhost'\n{login}"));
    let account = |jetstream: &str, user: &str| {
        format!("accounts {{ a {{ {jetstream}, users: [{{user: u, password: p {user}}}] }} }}")
    };
    let only = |subjects| format!(", permissions: {{publish: [{subjects}]}}");
    let documented = "'deepcode.>', '_INBOX.>', '$JS.API.>', '$JS.ACK.>', '$O.>'";
    let usable = account("jetstream: {max_consumers: 14}", &only(documented));
    let start = |config: &str| {
        std::fs::write(world.root.join("nats.conf"), config).unwrap();
        start_server(&world, ("127.0.0.1", 4222), "-js -sd store -c nats.conf")
    };
    for (config, cause) in [
        (format!("max_payload: 65536\n{usable}"), "`max_payload` at 65536"),
        (account("jetstream: {max_consumers: 3}", ""), "`max_consumers` at 3"),
        (account("jetstream: {max_bytes_required: true}", ""), "requires a stream config"),
        (account("jetstream: disabled", ""), "did not create a stream"),
        (account("jetstream: enabled", &only("'deepcode.>'")), "did not create a stream"),
    ] {
        let server = start(&config);
        assert_refused(&world, &[], cause);
        world.run(&["doctor"]).exits(2).says(cause);
        server.kill();
    }
    let (_server, worker) = (start(&usable), world.start(&["worker"]));
    eventually("the worker is ready", || worker.stderr().contains("ready"));
    world.solo("head -c 500000 /dev/urandom >a").exits(0);
    world.configure(&format!("remote = 'localhost'\nmax_agents = 6\n{login}"));
    world.run(&["doctor"]).exits(2).says("`max_consumers` at 14");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn work_that_no_worker_can_do_is_refused() {
    let (mut world, _cluster) = cluster(1);
    world.run(&["worker", "--name", "w1"]).exits(2).says("`w1` is already running");
    for flag in ["--name", "--label"] {
        world.run(&["worker", flag, "local"]).exits(2).says("has a meaning of its own");
    }
    assert_refused(&world, &["--runs-on", "gpu"], "w1 does not have the label `gpu`");
    assert_refused(&world, &["--check-runs-on", "gpu", "--check", "true"], "can run the check");
    assert_refused(&world, &["--reviewer", "opencode"], "w1 has no opencode");
    world.set("DEPLOY_TOKEN", "dummy");
    assert_refused(&world, &["--pass-env", "DEPLOY_TOKEN"], "a DEPLOY_TOKEN of its own");

    world.commit("git config filter.mine.clean cat; echo '*.x filter=mine' >.gitattributes");
    assert_refused(&world, &[], "the git filter `mine`");
    world.commit("rm .gitattributes; echo '[submodule \"a\"]' >.gitmodules");
    assert_refused(&world, &[], "it has submodules");
    world.commit("rm .gitmodules");
    world.swarm(json!([scripted("a", "touch a")])).exits(0);
}
