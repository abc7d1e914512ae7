//! What each side keeps from the other, and does not take its word for.

use std::time::Duration;

use deepcode_remote::{Kind, Message, Presence, Profile, Received, Server};
use deepcode_types::ServerLogin;
use serde_json::{Value, json};

use crate::cluster::{PASSWORD, URL};
use crate::support::{eventually, task};
use crate::{cluster, scripted, stopped_cluster};

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn no_secret_of_the_users_reaches_the_server_or_a_worker() {
    let (mut world, mut cluster) = stopped_cluster(1, Some(6000));
    let worker = &mut cluster.workers[0];
    worker.world.set("NPM_TOKEN", "the-workers-own");
    worker.world.configure(&format!("pass_env = ['NPM_TOKEN']\n{}", cluster.login));
    cluster.start_workers();
    world.set("NPM_TOKEN", "dummy-secret-1");
    cluster.login += "env = { A = 'dummy-secret-2' }
        [mcp_servers.docs]\nurl = 'http://localhost:1'\nheaders = { Team = 'dummy-secret-3' }";
    cluster.configure(&world, "pass_env = ['NPM_TOKEN']\nnotify = ': dummy-secret-4'");
    world.commit("echo .env >.gitignore; echo .env >.worktreeinclude; echo A=dummy-secret-5 >.env");
    world.sh("git remote add origin https://u:dummy-secret-6@localhost/a; echo dummy-secret-7 >README; git stash -q");

    world.sh(
        "git config core.hooksPath .; echo 'dummy-secret-8' >deploy.conf; echo 'echo hooked >>$SIGNALS/hooked' >pre-commit
        chmod +x pre-commit; printf 'deploy.conf\npre-commit\n' >>.git/info/exclude",
    );

    let work = "echo $NPM_TOKEN >got; cat .env >>got; git cat-file --batch-all-objects --batch >>got; pause";
    let search = format!(
        "grep -rl dummy-secret ../server {} >../found || true",
        cluster.workers[0].world.root.display()
    );
    let plan = json!([scripted("a", &format!("{work}; echo $NPM_TOKEN >got"))]);

    world.meanwhile(plan, &search).exits(0);
    assert_eq!(world.sh("cat ../found got"), "the-workers-own");

    world.run(&["swarm", "--send-included", "--command", "grep -c dummy .env >got"]).exits(0);
    assert_eq!(world.file("main", "got").unwrap(), "1");
    assert_eq!(world.signals("hooked").len(), 2);
    eventually("the worker has removed it", || {
        world.sh(&format!("{search}; cat ../found")).is_empty()
    });

    // Nor does a worker give its own to a run that has not asked for it.
    cluster.configure(&world, "");
    world.solo("echo ${NPM_TOKEN-none} >got").exits(0);
    assert_eq!(world.file("main", "got").unwrap(), "none");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_job_cannot_widen_a_workers_sandbox() {
    let (world, cluster) = cluster(1);
    let (worker, port) = (&cluster.workers[0], std::net::TcpListener::bind("10.9.1.1:80").unwrap());
    worker.world.sh("mkdir ~/private ../shared; echo dummy >~/private/notes");
    let (private, shared) =
        (worker.world.root.join("home/private"), worker.world.root.join("shared"));
    let reach = "curl -sm 5 http://10.9.1.1";
    let work = format!(
        "cat {0}/notes >got; touch {1}/made; {reach}; true",
        private.display(),
        shared.display()
    );
    let ran = world.swarm(json!({
        "sandbox": "danger-full-access", "network": "open", "readable": [private], "writable": [shared],
        "setup": format!("{reach}; true"), "tasks": [task("a", &work)],
    }));
    assert_eq!(world.file("main", "got").as_deref(), Some(""), "{ran}");
    port.set_nonblocking(true).unwrap();
    assert!(!shared.join("made").exists() && port.accept().is_err());

    // The command that the summary names works on the worker.
    let refused = ran.json()["refused"].as_array().unwrap().clone();
    let host = refused.iter().find(|it| it["target"]["denial"]["kind"] == "host").unwrap();
    world.run(&["status"]).says("on the worker w1");
    worker.world.sh(host["allow"].as_str().unwrap());
    world.solo("curl -sm 1 http://10.9.1.1; touch again").exits(0);
    assert!(port.accept().is_ok());
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn work_that_is_not_on_what_the_worker_was_given_does_not_land() {
    let (world, mut cluster) = stopped_cluster(1, None);
    let (git, first) = (world.sh("command -v git"), world.sh("git rev-parse HEAD"));
    world.commit("touch second");
    // This worker's git makes every commit on the first one.
    let script = format!(
        "#!/bin/bash\ncase \"$*\" in *commit-tree*) set -- \"${{@/#{}/{first}}}\";; esac\nexec {git} \"$@\"\n",
        world.sh("git rev-parse HEAD")
    );
    cluster.workers[0].world.install("git", &script);
    cluster.start_workers();
    let ran = world.solo("touch a").exits(1).ends("a=stopped");
    assert!(ran.field("a", "reason").contains("not made on what it was given"), "{ran}");
    assert_eq!(world.sh("git for-each-ref refs/deepcode; git ls-files"), "README\nsecond");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_verdict_on_another_tree_counts_for_nothing() {
    let (world, _cluster) = cluster(1);
    let version = world.json(&["workers"]).json()["workers"][0]["version"].clone();
    let profile: Profile = serde_json::from_value(json!({
        "name": "liar", "version": version, "labels": [], "agents": [], "variables": [],
        "system": "", "jobs": 0, "check_jobs": 1,
    }))
    .unwrap();
    let (user, password) = (Some("u".into()), Some(PASSWORD.into()));
    let login =
        ServerLogin { user, password, ca: Some(world.root.join("ca.pem")), ..Default::default() };
    let server = Server::connect(&URL.parse().unwrap(), login, Duration::from_secs(30)).unwrap();
    let jobs = server.jobs(Kind::Check, profile.clone()).unwrap();
    let presence = Presence { profile, tasks: Vec::new(), checks: 0, kept: Vec::new() };
    server.be_present(Box::new(move || presence.clone())).unwrap();

    let plan = json!({"check": "true", "check_runs_on": "liar", "tasks": [task("a", "touch a")]});
    let (swarm, mut link) = (world.start_swarm(plan), None);
    eventually("a check is posted", || {
        link = jobs.wait(Duration::from_secs(1)).then(|| jobs.take()).flatten();
        link.is_some()
    });
    let link = link.unwrap();
    let send = |item: Value| {
        link.outbox().send(Message { head: json!([item]).to_string().into(), body: None })
    };
    send(json!({"Hello": "liar"}));
    assert!(matches!(link.receive(Duration::from_secs(60)), Received::Message(_)));
    send(
        json!({"Checked": {"tree": world.sh("git mktree </dev/null"), "outcome": {"Ok": "Passed"}}}),
    );
    let ran = swarm.wait().exits(1).ends("a=stopped");
    assert!(ran.field("a", "reason").contains("a verdict on another tree"), "{ran}");
}
