//! Commit hooks and signing.

use serde_json::json;

use crate::support::{World, task};

fn write_hook(world: &World, path: &str, body: &str) {
    world.install("hook", &format!("#!/bin/sh\n{body}\n"));
    world.sh(&format!("mkdir -p $(dirname {path}); mv ../bin/hook {path}"));
}

#[test]
fn pre_commit_runs_in_the_sandbox_keeps_its_edits_and_is_repaired() {
    for folder in [".git/hooks", ".hooks/_", "~/hooks"] {
        let world = World::new();
        world.commit("echo .hooks >.gitignore");
        if folder != ".git/hooks" {
            world.sh(&format!("git config core.hooksPath '{folder}'"));
        }
        let hook = format!(
            "touch {}/escaped; staged=$(git diff --cached --name-only)
             if grep bad $staged; then echo found something bad; exit 1; fi
             echo formatted >>$staged; git add $staged",
            world.root.display()
        );
        write_hook(&world, &format!("{folder}/pre-commit"), &hook);
        let learns = "grep -q 'found something' ${DEEPCODE_FEEDBACK:-/dev/null} && echo good >a || echo bad >a";
        let ran = world.swarm(
            json!([task("a", learns), {"name": "b", "command": "echo bad >b", "repairs": 0}]),
        );
        let ran = ran.exits(1).ends("a=landed b=rejected");
        assert!(ran.field("b", "reason").contains("pre-commit"), "{ran}");
        assert_eq!(world.sh("cat a"), "good\nformatted");
        assert!(!world.root.join("escaped").exists());
        world.run(&["swarm", "--no-verify", "--command", "echo bad >c"]).exits(0);
        assert_eq!(world.sh("cat c"), "bad");
    }
}

#[test]
fn a_hook_that_is_installed_during_a_run_holds() {
    let (world, plan) =
        (World::new(), json!({"repairs": 0, "tasks": [task("a", "pause; touch a")]}));
    let install = "mkdir -p .git/hooks; cd .git/hooks; printf '#!/bin/sh\\nfalse' >pre-commit; chmod +x pre-commit";
    world.meanwhile(plan, install).exits(1).ends("a=rejected");
    world.json(&["retry", "a", "--no-verify"]).exits(0).ends("a=landed");
}

#[test]
fn commit_msg_edits_or_refuses_the_message() {
    let world = World::new();
    let hook = "grep -q '^feat: ' \"$1\" && printf '\\nChange-Id: 7\\n' >>\"$1\"";
    write_hook(&world, ".git/hooks/commit-msg", hook);
    let ran = world.swarm(json!([
        {"name": "a", "command": "touch a", "message": "feat: a"},
        task("b", "touch b; git add b; git commit -qm ${DEEPCODE_FEEDBACK:+feat:}\" b\""),
        {"name": "c", "command": "touch c", "repairs": 0},
    ]));
    let ran = ran.exits(1).ends("a=landed b=landed c=rejected");
    assert!(ran.field("c", "reason").contains("commit-msg"), "{ran}");
    let log = world.sh("git log -2 --format='%s %(trailers:key=Change-Id,separator=)' | sort");
    assert_eq!(log, "feat: a Change-Id: 7\nfeat: b Change-Id: 7");
}

#[test]
fn prepare_commit_msg_runs_before_commit_msg_and_both_run_for_an_undo() {
    let world = World::new();
    let sign = r#"test "$2" = message && git interpret-trailers --in-place \
                  --trailer "Signed-off-by: $(git symbolic-ref --short HEAD)" "$1""#;
    write_hook(&world, ".git/hooks/prepare-commit-msg", sign);
    write_hook(&world, ".git/hooks/commit-msg", r#"grep -q '^Signed-off-by: ' "$1""#);
    world.solo("touch a").exits(0);
    world.json(&["undo"]).exits(0);
    let log = world.sh("git log -2 --format='%s %(trailers:key=Signed-off-by,separator=)'");
    assert_eq!(log, "Revert \"a\" Signed-off-by: main\na Signed-off-by: main");
}

#[test]
fn an_undo_whose_message_is_refused_tries_the_conventional_form_and_then_names_the_way_on() {
    let world = World::new();
    world.swarm(json!([task("a", "touch a"), task("b", "touch b")])).exits(0);
    write_hook(&world, ".git/hooks/commit-msg", r#"grep -q '^revert: a' "$1""#);
    world.json(&["undo"]).exits(1).ends("a=undone b=landed").says("undo --no-verify");
    assert_eq!(world.sh("git log -1 --format=%s"), "revert: a");
    world.json(&["undo", "b", "--no-verify"]).exits(0);
}

#[test]
fn no_other_hook_runs() {
    let world = World::new();
    for name in ["post-checkout", "post-merge", "post-index-change", "reference-transaction"] {
        write_hook(&world, &format!(".git/hooks/{name}"), "signal hooked; false");
    }
    world.swarm(json!({"check": "true", "tasks": [task("a", "touch a")]})).exits(0);
    assert_eq!(world.signals("hooked").len(), 0);
}

#[test]
#[ignore = "needs node, and husky and lint-staged in the folder that NODE_TOOLS names"]
fn husky_runs_lint_staged_on_each_tasks_files() {
    let world = World::new();
    let tools = std::env::var("NODE_TOOLS").unwrap();
    world.configure(&format!("readable = [{tools:?}]"));
    let install = format!("[ -e node_modules ] || cp -a '{tools}/node_modules' .");
    world.install("lint", "#!/bin/sh\n! grep bad \"$@\" && for f; do echo linted >>\"$f\"; done");
    world.sh(&format!(
        r#"{install}; echo node_modules >.gitignore; node_modules/.bin/husky; touch old.txt
           echo 'npx --no lint-staged' >.husky/pre-commit
           echo '{{"lint-staged": {{"*.txt": "lint"}}}}' >package.json
           git add -A; git commit -qnm husky"#
    ));
    let tasks =
        [task("a", "echo a >a.txt"), task("b", "echo b >b.txt"), task("c", "echo bad >c.txt")];
    let ran = world.swarm(json!({"setup": install, "repairs": 0, "tasks": tasks}));
    ran.exits(1).ends("a=landed b=landed c=rejected");
    assert_eq!(world.sh("cat a.txt b.txt old.txt; git stash list"), "a\nlinted\nb\nlinted");
    world.assert_clean();
}

#[test]
#[ignore = "needs ssh-keygen and gpg"]
fn landed_commits_are_signed() {
    let ssh = "mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/key
               echo \"test@example.com $(cat ~/.ssh/key.pub)\" >~/signers
               git config gpg.format ssh; git config user.signingKey ~/.ssh/key
               git config gpg.ssh.allowedSignersFile ~/signers";
    let gpg = "gpg -q --batch --passphrase '' --quick-gen-key 'Test <test@example.com>' ed25519";
    for keys in [ssh, gpg] {
        let world = World::new();
        world.sh(&format!(
            "{keys}; git config commit.gpgsign true; git config log.showSignature true"
        ));
        let tasks = [task("a", "touch a && git add a && git commit -m own"), task("b", "touch b")];
        let ran = world.swarm(json!({"check": "true", "tasks": tasks}));
        let verdicts = world.sh("git log --no-show-signature --format=%G?; gpgconf --kill all");
        ran.exits(0);
        assert_eq!(verdicts, "G\nG\nN");
    }
}

fn is_held_by_signer(signer: &str, cause: &str) {
    let world = World::new();
    world.install("signer", signer);
    world.sh("git config commit.gpgsign true; git config gpg.program signer");
    let ran = world.solo("echo 1 >a").exits(3).ends("a=held").says(cause);
    assert_eq!(world.file(&ran.field("a", "saved"), "a").unwrap(), "1");
    world.assert_clean();
    world.sh("git config commit.gpgsign false");
    world.json(&["land"]).exits(0).ends("a=landed");
}

#[test]
fn a_signer_that_fails_holds_the_work() {
    is_held_by_signer("#!/bin/sh\nexit 2", "cannot sign");
}

#[test]
#[ignore = "needs twenty seconds"]
fn a_signer_that_waits_for_a_passphrase_times_out() {
    is_held_by_signer("#!/bin/sh\nawait never", "passphrase");
}

#[test]
fn tasks_and_hooks_get_an_index_with_its_checksum_and_nothing_of_the_last_tasks() {
    let world = World::new();
    let sealed = r#"index=$(git rev-parse --git-path index)
        tail -c 20 "$index" | od -An -tx1 | tr -d ' \n' | grep -q "$(head -c -20 "$index" | sha1sum | cut -c-40)""#;
    write_hook(&world, ".git/hooks/pre-commit", sealed);
    let litter = r#"git=$(git rev-parse --git-dir); touch a $TMPDIR/x $git/hooks/x $git/objects/pack/x
        chmod 2777 $TMPDIR"#;
    let look = r#"git=$(git rev-parse --git-dir); find $TMPDIR $git -name x -o -perm -2000 >b"#;
    let tasks = [task("a", &format!("{sealed} || exit 1; {litter}")), task("b", look)];
    let plan = json!({ "jobs": 1, "setup": "echo set up >>README", "tasks": tasks });
    world.swarm(plan).exits(0).ends("a=landed b=landed");
    assert_eq!(world.file("main", "b").unwrap(), "");
}
