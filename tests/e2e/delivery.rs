//! `--review`, `--push` and `--pr`, against a bare repository on this disk.

mod github;
mod per_task;
mod real_gh;

use std::fs;

use serde_json::json;

use crate::support::{Ran, World, eventually, task};

/// Records its calls, and remembers the pull request that it was asked for. With a file `down` it
/// fails, and with `deaf` it fails after the request was made.
const GH: &str = r#"#!/bin/sh
cd "$SIGNALS"
echo "$*" >>gh-calls
[ -e down ] && { echo "error connecting to the API" >&2; exit 1; }
case $2 in
list) cat pulls 2>/dev/null || echo '[]' ;;
create)
    cat >body
    echo '[{"url": "https://github.localhost/o/r/pull/1", "state": "OPEN", "headRefOid": "",
            "isCrossRepository": false, "headRepositoryOwner": {"login": "o"}}]' >pulls
    [ -e deaf ] && { echo "timeout" >&2; exit 1; }
    echo https://github.localhost/o/r/pull/1 ;;
esac
"#;

/// A repository whose `origin` has a web address, which git is told to find on disk.
pub fn with_remote() -> World {
    let world = World::new();
    world.sh("git init -q --bare -b main ../origin.git
         git config \"url.$PWD/../origin.git.insteadOf\" https://github.localhost/o/r.git
         git remote add origin https://github.localhost/o/r.git
         git push -qu origin main");
    world.install("gh", GH);
    world
}

pub fn remote_branches(world: &World) -> String {
    world.sh("git -C ../origin.git for-each-ref --format='%(refname:short)'")
}

fn remote_tip(world: &World, branch: &str) -> String {
    world.sh(&format!("git -C ../origin.git rev-parse {branch}"))
}

/// Someone else adds a file to the remote's `main`.
pub fn colleague_pushes(world: &World, file: &str) {
    world.sh(&format!(
        "rm -rf ../other && git clone -q ../origin.git ../other && cd ../other
         echo theirs >{file} && git add . && git commit -qm theirs && git push -q"
    ));
}

fn creations(world: &World) -> Vec<String> {
    world.signals("gh-calls").into_iter().filter(|call| call.starts_with("pr create")).collect()
}

fn swarm(world: &World, flags: &[&str]) -> Ran {
    let plan = world.plan(&json!({"check": "test ! -e bad", "tasks": [task("a", "echo a >a")]}));
    world.json(&[&["swarm", &plan], flags].concat())
}

#[test]
fn review_holds_checked_work_until_it_is_landed() {
    let world = with_remote();
    let before = world.sh("git rev-parse main");
    let plan = json!({"review": true, "push": true, "check": "test ! -e bad", "repairs": 0,
        "tasks": [task("a", "echo a >a"), {"name": "b", "command": "cp a b", "needs": ["a"]}]});
    world.swarm(plan).exits(3).ends("a=held b=held");
    world.run(&["status"]).says("deepcode diff").says("deepcode land");
    world.run(&["diff", "b"]).exits(0).says("+a");
    world.json(&["resume"]).exits(3);
    world.json(&["retry", "b"]).exits(3).ends("a=held b=held");
    world.run(&["deliver"]).exits(2).says("has landed nothing");
    assert_eq!([world.sh("git rev-parse main"), remote_tip(&world, "main")], [&*before; 2]);

    world.json(&["land"]).exits(0).ends("a=landed b=landed");
    assert_eq!(remote_tip(&world, "main"), world.sh("git rev-parse main"));
    world.assert_clean();
}

#[test]
fn nothing_is_pushed_unless_the_user_asks() {
    let world = with_remote();
    let before = remote_tip(&world, "main");
    for setting in ["push = true", "pr = true", "notify = 'true'", "tasks_from = 'true'"] {
        fs::write(world.repo.join("deepcode.toml"), setting).unwrap();
        swarm(&world, &[]).exits(2).says("deepcode.toml:1");
    }
    world.sh("rm deepcode.toml");
    let plan = json!({"tasks": [task("a", "echo a >a"), task("b", "deepcode deliver --push")]});
    let ran = world.swarm(plan).exits(1).ends("a=landed b=failed");
    assert!(ran.json()["delivery"].is_null());
    world.run(&["deliver"]).exits(2).says("--push");
    assert_eq!(remote_tip(&world, "main"), before);

    // What the user has committed since was not checked, and is theirs to push.
    world.commit("echo mine >mine");
    world.run(&["deliver", "--push"]).exits(0).says("Pushed");
    assert_eq!(remote_tip(&world, "main"), ran.field("a", "commit"));
}

#[test]
fn a_push_is_never_forced_and_takes_nothing_along() {
    let world = with_remote();
    world.sh("git config remote.origin.push '+refs/heads/*:refs/heads/*'
         git config remote.origin.mirror true; git config push.followTags true
         git branch private; git tag -am secret v1");
    colleague_pushes(&world, "theirs");
    let theirs = remote_tip(&world, "main");
    let ran = swarm(&world, &["--push"]).exits(1).ends("a=landed").says("never forces");
    assert_eq!(remote_tip(&world, "main"), theirs);
    world.run(&["status"]).says(&format!("deepcode deliver {}", ran.run_id()));

    world
        .sh("git pull -q --no-rebase --no-edit && git push -q ../origin.git main --no-follow-tags");
    world.run(&["deliver", &ran.run_id()]).exits(0);
    world.json(&["swarm", "--push", "--into", "side", "--command", "echo b >b"]).exits(0);
    assert_eq!(remote_branches(&world), "main\nside");
}

#[test]
fn work_that_did_not_pass_the_check_stays_here() {
    let world = with_remote();
    world.commit("touch bad");
    let before = remote_tip(&world, "main");
    swarm(&world, &["--push"]).exits(3).ends("a=held");
    world.json(&["land", "--no-check"]).exits(1).ends("a=landed").says("without passing");
    world.run(&["deliver", "--pr"]).exits(1).says("without passing");
    assert_eq!((remote_tip(&world, "main"), remote_branches(&world)), (before, "main".into()));
}

#[test]
fn a_commit_that_the_user_dropped_is_not_pushed() {
    let world = with_remote();
    swarm(&world, &[]).exits(0);
    world.sh("git reset -q --hard HEAD^");
    world.run(&["deliver", "--push"]).exits(1).says("no longer contains");
    assert_eq!(remote_tip(&world, "main"), world.sh("git rev-parse main"));
}

#[test]
fn a_pull_request_gets_its_own_branch_and_a_body_with_nothing_private() {
    let mut world = with_remote();
    world.env.push(("SERVICE_TOKEN".into(), "s3cr3t_of_the_shell".into()));
    world.commit("echo .env >.gitignore; echo DB_PASSWORD=s3cr3t_of_a_file >.env");
    let before = world.sh("git rev-parse main");
    world.configure("readable = ['../repo/.env']");
    let talk = format!("pwd; echo $HOME $SERVICE_TOKEN; cat {}/.env", world.repo.display());
    let plan = json!({"pr": true, "pass_env": ["SERVICE_TOKEN"], "repairs": 0, "tasks": [
        {"name": "a", "command": format!("{talk}; echo a >a"), "message": "--Add a"},
        {"name": "b", "command": "echo unlanded | tr a-z A-Z >b", "check": format!("{talk}; false")},
    ]});
    let ran = world.swarm(plan).exits(1).ends("a=landed b=rejected");
    let branch = format!("deepcode/{}", ran.run_id());
    assert_eq!(ran.json()["delivery"]["pull_request"], "https://github.localhost/o/r/pull/1");
    assert_eq!(ran.json()["detached"], false);
    assert_eq!(remote_tip(&world, &branch), ran.field("a", "commit"));
    assert_eq!(world.sh("git rev-parse main"), before);
    let flags = "--body-file=- --base=main --repo=github.localhost/o/r";
    assert_eq!(creations(&world), [format!("pr create --head={branch} --title=--Add a {flags}")]);
    let body = world.signals("body").join("\n");
    assert!(body.contains("rejected") && body.contains("DB_PASSWORD=(secret)"), "{body}");
    for private in ["s3cr3t", "UNLANDED", world.root.to_str().unwrap()] {
        assert!(!body.contains(private), "{private} in {body}");
    }
}

#[test]
fn a_failed_delivery_is_tried_again_and_opens_one_pull_request() {
    let world = with_remote();
    world.sh("mv ../origin.git ../away.git");
    let run = swarm(&world, &["--pr"]).exits(1).ends("a=landed").run_id();
    world.sh("mv ../away.git ../origin.git; signal down");
    let again = format!("deepcode deliver {run}");
    world.run(&["deliver", &run]).exits(1).says("Pushed").says("error connecting").says(&again);
    world.sh("rm $SIGNALS/down; signal deaf");
    world.run(&["deliver", &run]).exits(1).says("timeout");
    world.run(&["deliver", &run]).exits(0).says("pull/1");
    let calls = world.signals("gh-calls").len();
    world.run(&["resume"]).exits(0).says("pull/1");
    assert_eq!((creations(&world).len(), world.signals("gh-calls").len()), (1, calls));
}

#[test]
fn a_run_that_lands_nothing_leaves_no_branch_and_no_pull_request() {
    let world = with_remote();
    world.json(&["swarm", "--pr", "--command", "true"]).exits(0);
    assert_eq!([world.sh("git branch"), remote_branches(&world)], ["* main", "main"]);
    assert!(world.signals("gh-calls").is_empty());
}

#[test]
fn a_run_in_the_background_delivers_too() {
    let world = with_remote();
    swarm(&world, &["--push", "--detach"]).exits(0);
    eventually("it is pushed", || !world.json(&["status"]).json()["delivery"].is_null());
    assert_eq!(world.sh("git -C ../origin.git show main:a"), "a");
}

#[test]
fn with_no_remote_nothing_is_started() {
    let world = World::new();
    swarm(&world, &["--push"]).exits(2).says("git remote add");
    world.run(&["status"]).exits(2).says("no runs");
}

#[test]
fn git_is_given_no_way_to_ask_for_a_password() {
    let mut world = World::new();
    world.install("asker", "#!/bin/sh\nsignal asked; await never\n");
    world.install(
        "git-remote-locked",
        "#!/bin/sh\nprintf 'protocol=https\\nhost=git.invalid\\n' | git credential fill >&2\n",
    );
    world.env.extend(["GIT_ASKPASS", "SSH_ASKPASS"].map(|name| (name.into(), "asker".into())));
    world.sh("git remote add origin locked::r; git config core.askPass asker");
    swarm(&world, &["--push"]).exits(1).ends("a=landed").says("deepcode").says("git push failed");
    assert!(world.signals("asked").is_empty());
}

#[test]
#[ignore = "needs git-lfs"]
fn large_files_go_out_with_their_commit() {
    let world = World::new();
    world.sh(
        "git init -q --bare ../origin.git; git remote add origin \"file://$PWD/../origin.git\"",
    );
    world.commit("git lfs install >/dev/null; git lfs track '*.bin' >/dev/null");
    world.json(&["swarm", "--push", "--command", "echo large >a.bin"]).exits(0);
    assert_eq!(
        world.sh("git clone -qb main \"file://$PWD/../origin.git\" ../b; cat ../b/a.bin"),
        "large"
    );
}
