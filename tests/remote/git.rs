//! Git on a worker treats files as the user's does, and the user's hooks judge its work.

use serde_json::json;

use crate::support::{eventually, task};
use crate::{cluster, scripted};

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn hooks_tags_and_ignored_files_of_a_shallow_clone_hold_on_a_worker() {
    let (mut world, _cluster) = cluster(1);
    world.commit("mkdir .husky; echo 'echo formatted >>a; git add a' >.husky/pre-commit");
    world.sh("git tag -a -m one v1.0; git clone -q --depth 1 file://$PWD ../clone");
    world.repo = world.root.join("clone");
    world.sh(
        "mkdir -p .husky/_ ~/.config/git; echo '*' >.husky/_/.gitignore; echo '*.tmp' >~/.config/git/ignore
        printf '#!/bin/sh\\nexec sh \"$(dirname \"$0\")/../pre-commit\"\\n' >.husky/_/pre-commit
        chmod +x .husky/_/pre-commit; git config core.hooksPath .husky/_",
    );
    world
        .solo("git describe >a; touch junk.tmp; git add a; git commit -qm 'Its own words'")
        .exits(0);
    assert_eq!(
        world.sh("cat a; git log -1 --format=%s; ls"),
        "v1.0\nformatted\nIts own words\nREADME\na"
    );
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_retry_has_the_hooks_tags_and_included_files_as_they_are_now() {
    // The second time, another task keeps the run's coordinator going.
    for is_live in [false, true] {
        let (world, cluster) = cluster(1);
        cluster.configure(&world, "send_included = true");
        world.commit("echo local.cfg | tee .worktreeinclude >.gitignore");
        world.sh("echo old >local.cfg");
        let other = task("other", if is_live { "await go" } else { "true" });
        let work = task("a", "git describe >a && cat local.cfg >>a");
        let swarm = world.start_swarm(json!({"repairs": 0, "tasks": [work, other]}));
        let has_failed = |cause: &str| {
            let logs = || world.run(&["logs", "a"]).stdout;
            eventually(cause, || logs().contains(cause));
            world.run(&["wait", "a"]).exits(1);
        };
        has_failed("No names found");
        let swarm = if is_live {
            Some(swarm)
        } else {
            drop(swarm.wait());
            None
        };

        world.sh("git tag -a -m one v1; echo new >local.cfg; mkdir -p .git/hooks; cd .git/hooks
            printf '#!/bin/sh\\necho the hook objects; false\\n' >pre-commit; chmod +x pre-commit");
        world.run(&["retry", "a"]).exits(1);
        has_failed("the hook objects");
        world.sh("rm .git/hooks/pre-commit");
        world.run(&["retry", "a"]).exits(0);
        world.signal("go");
        swarm.map(|swarm| swarm.wait().exits(0));
        assert_eq!(world.file("main", "a").unwrap(), "v1\nnew");
    }
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn the_users_git_settings_decide_what_lands_and_a_workers_do_not() {
    let (world, cluster) = cluster(1);
    cluster.workers[0].world.sh(
        "git config --global core.symlinks false; git config --global filter.theirs.clean 'tr a-z A-Z'
        git config --global filter.theirs.smudge 'tr a-z A-Z'
        mkdir -p ~/.config/git; echo '*.dat text' >~/.config/git/attributes",
    );
    world.sh(r"mkdir -p ~/.config/git; echo '*.txt text' >~/.config/git/attributes
        printf 'caf\351*\n' >>.git/info/exclude");
    world.commit("echo b >b.f; touch real; ln -s real link; printf '*.f filter=theirs\\nraw.txt -text\\n' >.gitattributes");
    let work = r#"echo more >>link; printf 'x\r\n' | tee a.txt raw.txt a.dat a.f "$(printf 'caf\351')"
        git check-attr text a.txt a.dat >seen; rm b.f; git checkout -q b.f"#;
    let tree_of = |args: &[&str]| {
        world.run(&[&["swarm", "--command", work], args].concat()).exits(0);
        world.sh("git ls-tree -r HEAD; git reset -q --hard HEAD~")
    };
    assert_eq!(tree_of(&[]), tree_of(&["--local"]));
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn no_file_is_stored_without_a_filter_that_the_user_has_for_it() {
    let (world, _cluster) = cluster(1);
    world.sh("git config --global filter.rot.clean 'tr a-z n-za-m'");
    let ran =
        world.solo("echo '*.enc filter=rot' >.gitattributes; echo plain >a.enc").ends("a=failed");
    assert!(ran.field("a", "reason").contains("needs the git filter `rot`"), "{ran}");

    world.sh("mkdir -p ~/.config/git; echo '*.enc filter=rot' >~/.config/git/attributes");
    world.run(&["swarm", "--command", "echo plain >a.enc"]).exits(2).says("the git filter `rot`");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn hooks_run_here_with_the_users_programs_and_their_edits_go_back_to_the_worker() {
    let (world, _cluster) = cluster(1);
    world.install("lint", "#!/bin/sh\ntest -e ready && ! grep FORBIDDEN a && sed -i s/ugly/tidy/ a && git rm -qf junk\n");
    world.commit("printf 'ready\\nbuilt\\n' >.gitignore");
    world.sh(
r#"cd .git/hooks
        printf '#!/bin/sh\ncommand -v lint || exit 0\nlint\n' >pre-commit
        printf '#!/bin/sh\necho "Hooked: yes" >>"$1"\n' >commit-msg; chmod +x pre-commit commit-msg"#,
    );
    let with = |setup: &str, work: &str| {
        let check =
            "test -n \"$WORKER\" && test -e ready -a -e built && grep tidy a && test ! -e junk";
        let task =
            json!({"name": "a", "command": format!("{work}; touch junk built"), "check": check});
        world.swarm(json!({"setup": setup, "repairs": 0, "tasks": [task]}))
    };
    with("touch ready", "echo FORBIDDEN >a").ends("a=rejected");
    let ran = with("test -n \"$WORKER\"", "echo ugly >a").ends("a=stopped");
    assert!(ran.field("a", "reason").contains("where the commit hooks run"), "{ran}");
    with("touch ready; echo set up >>README", "echo ugly $WORKER >a").ends("a=landed");
    assert_eq!(world.sh("cat a; ls | xargs; git log -1 | grep -c Hooked"), "tidy w1\nREADME a\n1");
    assert_eq!(world.sh("git diff --name-only HEAD~"), "a");

    world.sh(r"printf '#!/bin/sh\npause\n' >.git/hooks/pre-commit");
    let swarm = world.start_swarm(json!([task("b", "touch b"), task("c", "touch c")]));
    world.await_signals("paused", 2);
    world.signal("unpaused");
    swarm.wait().exits(0);
    world.sh("echo missing-program >>.git/hooks/pre-commit");
    assert_eq!(world.solo("touch d").ends("a=stopped").task("a")["attempts"], 1);
    world.json(&["resume", "--no-verify"]).ends("a=landed");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn earlier_work_is_carried_over_by_the_users_merge_drivers() {
    let (world, _cluster) = cluster(1);
    world.commit(
        "echo 'gen merge=ours' >.gitattributes; seq 20 >gen; git config merge.ours.driver true",
    );
    let work = "if [ -e bad ]; then rm bad; else sed -i 1s/.*/task/ gen; touch bad good; fi";
    let plan = json!({"check": "test ! -e bad", "repairs": 0, "tasks": [scripted("a", work)]});
    world.swarm(plan).ends("a=rejected");
    world.commit("sed -i 20s/.*/user/ gen");
    world.json(&["retry", "a"]).ends("a=landed");
    assert_eq!(world.sh("sed -n '1p;20p' gen; ls good"), "1\nuser\ngood");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_check_can_compare_with_the_main_branches_and_sees_no_others() {
    let (world, _cluster) = cluster(1);
    world.commit("touch pushed");
    world.sh("git update-ref refs/remotes/origin/main HEAD; git reset -q --hard HEAD~; git branch private");
    let work = "git for-each-ref --format='%(refname:short)' >refs; git diff --name-only main origin/main >>refs";
    world
        .run(&["swarm", "--into", "topic", "--check", "git diff origin/main", "--command", work])
        .exits(0);
    assert_eq!(world.file("topic", "refs").unwrap(), "main\ntopic\norigin/main\npushed");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn work_that_git_refuses_to_take_in_is_kept_and_can_be_done_here() {
    let (world, _cluster) = cluster(1);
    let ran = world.solo("printf '[submodule \"a\"]\\nurl = -x\\n' >.gitmodules").ends("a=stopped");
    let reason = ran.field("a", "reason");
    assert!(reason.contains("`resume --local`") && reason.contains("`deepcode workers`"), "{ran}");
    eventually("the worker lists it", || world.run(&["workers"]).stdout.contains("keeps refs/"));
    world.json(&["resume", "--local"]).ends("a=landed");
}
