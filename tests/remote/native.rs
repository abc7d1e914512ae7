//! The built-in agent on workers, against a scripted model.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, HOST, relay};
use crate::model::{Model, Step, run, say};
use crate::stopped_cluster;
use crate::support::{World, task};

/// Workers whose own configs begin with `configs`. `LAB` there stands for the provider `lab`.
fn with_workers(configs: &[&str]) -> (World, Cluster, Model) {
    let (world, mut cluster) = stopped_cluster(configs.len(), None);
    let model = Model::start();
    relay(model.port());
    let lab = format!("[providers.lab]\nbase_url = 'http://{HOST}:{}/v1'", model.port());
    for (worker, config) in cluster.workers.iter().zip(configs) {
        worker.world.configure(&format!("{}\n{}", config.replace("LAB", &lab), cluster.login));
    }
    cluster.start_workers();
    (world, cluster, model)
}

fn plan(prompt: &str) -> Value {
    json!({"agent": "native", "model": "lab/x", "tasks": [{"name": "a", "prompt": prompt}]})
}

fn call(tool: &str, arguments: Value) -> Step {
    Step::Call(tool.into(), arguments)
}

fn last_request(model: &Model) -> String {
    model.requests().pop().unwrap().body
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn it_has_the_repositorys_skills_and_the_users_memory() {
    let (world, _cluster, model) = with_workers(&["LAB"]);
    world.commit(
        r"mkdir -p .claude skills/deploy; ln -s ../skills .claude/skills; echo IN-A-FILE >skills/deploy/more.md
        printf -- '---\nname: deploy\ndescription: Deploys.\n---\nIN-THE-SKILL\n' >skills/deploy/SKILL.md",
    );
    world.sh(
        "mkdir -p .git/deepcode/memory/notes; echo IN-A-NOTE >.git/deepcode/memory/notes/old.md",
    );
    let write = |name| call("memory", json!({"action": "write", "name": name, "text": "learnt"}));
    model.on("look", [run("touch seen"), say("Done.")]);
    world.swarm(plan("look")).exits(0);
    let listed = last_request(&model);
    let id = listed.split([' ', ')']).find(|word| word.starts_with("sk_")).unwrap();
    let skill = call("skill", json!({"id": id}));
    let resource = call("skill", json!({"id": id, "resource": "more.md"}));
    model.on("work", [skill, resource, write("new"), write("old"), run("touch a"), say("Done.")]);
    world.swarm(plan("work")).exits(0);
    let request = last_request(&model);
    for text in ["IN-THE-SKILL", "IN-A-FILE", "IN-A-NOTE", "is not as you last read it"] {
        assert!(request.contains(text), "{text}: {request}");
    }
    assert_eq!(world.sh("cd .git/deepcode/memory/notes; cat old.md new.md"), "IN-A-NOTE\nlearnt");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_call_must_pass_the_runs_rules_and_the_workers_as_they_are_now() {
    let own = "permission_mode = 'full-auto'\nrules = ['deny bash(touch w*)', 'allow bash(touch w2)', 'allow bash(touch r1)']\nLAB";
    let (world, _cluster, model) = with_workers(&[own]);
    let steps = ["r1", "r2", "w1", "w2", "guarded"].map(|name| run(format!("touch {name}")));
    let play = || model.on("work", steps.iter().cloned().chain([say("Done.")]));
    play();
    world.sh(r#"mkdir ~/.claude; echo '{"permissions": {"deny": ["Bash(touch g*)"]}}' >~/.claude/settings.json"#);
    let rules = ["--rule", "ask bash(touch r*)", "--rule", "allow bash(touch r2)"];
    let swarm = [&["swarm", "-a", "native", "-m", "lab/x", "-p", "work"], &rules[..]].concat();
    world.run(&swarm).exits(0);
    assert_eq!(world.sh("ls | xargs"), "README r2 w2");

    world.sh("rm ~/.claude/settings.json");
    play();
    world.run(&swarm).exits(0);
    assert_eq!(world.sh("ls | xargs"), "README guarded r2 w2");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn it_runs_only_where_its_model_and_its_preset_are() {
    let (world, _cluster, model) = with_workers(&["", "LAB", ""]);
    let refused = |args: &[&str], cause| {
        world.run(&[&["swarm", "-a", "native", "-p", "work"], args].concat()).exits(2).says(cause);
    };
    refused(&[], "w1 has no `native_model`");
    refused(&["-m", "openai/x"], "w2 has no provider `openai`, or no key for it");
    refused(&["-m", "lab/x", "--preset", "mine"], "w2 has no preset `mine`");

    let task = |name: &str| {
        let prompt = format!("write {name}");
        model.on(&prompt, [run(format!("echo $WORKER >{name}")), say("Done.")]);
        json!({"name": name, "prompt": prompt})
    };
    let mut plan = plan("");
    plan["tasks"] = ["a", "b", "c"].map(task).into();
    world.swarm(plan).exits(0);
    assert_eq!(world.sh("cat a b c | xargs"), "w2 w2 w2");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_large_result_can_still_be_read_on_another_worker() {
    let (world, mut cluster, model) = with_workers(&["LAB", "LAB"]);
    cluster.worker("w2").end(Signal::TERM);
    model.on("work", [run("seq 100000; touch a"), say("Done.")]);
    let mut plan = plan("work");
    (plan["tasks"][0]["check"], plan["repairs"]) = (json!("test -e b"), json!(0));
    world.swarm(plan).exits(1);
    let request = last_request(&model);
    let file = request.split([' ', ']']).find(|word| word.contains("/kept-")).unwrap();

    cluster.worker("w1").end(Signal::TERM);
    std::fs::remove_file(file).ok();
    cluster.worker("w2").start();
    let read = call("read_file", json!({"file_path": file, "offset": 54321, "limit": 2}));
    model.on("look again", [read, run("touch b"), say("Done.")]);
    assert!(!request.contains("54322"));
    world.run(&["retry", "a", "-p", "look again"]).exits(0);
    assert!(last_request(&model).contains("54322"), "{}", last_request(&model));
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_review_moves_from_a_worker_whose_key_is_refused() {
    let (world, mut cluster, model) = with_workers(&["LAB\nkey_env = 'MODEL_KEY'"; 2]);
    model.require_key("dummy-w2");
    for worker in &mut cluster.workers {
        worker.end(Signal::TERM);
        worker.world.set("MODEL_KEY", format!("dummy-{}", worker.name));
        worker.args = vec!["--jobs=1".into()];
    }
    cluster.start_workers();
    let approve = call("submit_result", json!({"verdict": "approve", "comments": ""}));
    model.on("You are reviewing", [approve.clone(), approve]);
    let tasks = ["a", "b"].map(|name| task(name, &format!("touch {name}; pause")));
    let swarm =
        world.start_swarm(json!({"reviewer": "native", "native_model": "lab/x", "tasks": tasks}));
    world.await_signals("paused", 2);
    world.signal("unpaused");
    swarm.wait().exits(0).ends("a=landed b=landed").says("without the worker w1");
}
