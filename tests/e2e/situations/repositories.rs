//! Repositories of unusual kinds, and unusual git settings.

use serde_json::json;

use crate::support::{World, task};

const SEED: &str =
    "mkdir -p in out; seq 20 >in/f; echo out >out/f; git add -A; git commit -qm seed";

/// Two tasks that use git and need a real merge, and a third that needs a repair, all landed.
#[track_caller]
fn works(world: &World) {
    let start = "set -e; test -z \"$(git status --porcelain)\"; git log -1 >/dev/null; pause";
    let tasks = [
        task(
            "a",
            &format!(
                "{start}; (echo first; cat in/f) >$TMPDIR/f; cat $TMPDIR/f >in/f; git commit -qam a"
            ),
        ),
        task("b", &format!("{start}; echo last >>in/f; git stash -q; git stash apply -q")),
        task(
            "c",
            &format!("{start}; touch in/side; git stash -qu; echo last >>in/f; echo c >>in/f"),
        ),
    ];
    let ran = world.side_by_side(3, json!({"check": "test -f in/f", "tasks": tasks}));
    ran.exits(0).ends("a=landed b=landed c=landed");
    let merged =
        world.sh("git cat-file blob main:in/f | tr -d '\\r' | grep -v '^[0-9]' | sort | xargs");
    assert!(["c first last last", "c first last"].contains(&merged.as_str()), "{merged}");
    assert_eq!(world.sh("git cat-file blob main:out/f"), "out");
    assert_ne!(world.sh("git for-each-ref 'refs/deepcode/*/c/*side*'"), "");
    world.run(&["diff", "a"]).exits(0).says("+first");
    world.json(&["undo", "a"]).exits(0);
    world.run(&["gc"]).exits(0);
    if world.sh("git rev-parse --is-bare-repository") == "false" {
        assert_eq!(world.sh("git status --porcelain; head -1 in/f | tr -d '\\r'"), "1");
    }
}

/// A world whose commands run in `folder`, which `script` makes from a seeded repository.
fn derived(script: &str, folder: &str) -> World {
    let mut world = World::new();
    world.sh(&format!(
        "{SEED}; git config uploadpack.allowFilter true; url=file://$PWD; cd ..; {script}"
    ));
    world.repo = world.root.join(folder);
    world
}

#[test]
fn a_shallow_clone_works() {
    works(&derived("git clone -q --depth 1 $url clone", "clone"));
}

#[test]
fn partial_clones_work() {
    for filter in ["blob:none", "tree:0"] {
        let clone = format!(
            "git clone -q --sparse --filter={filter} $url clone; git -C clone sparse-checkout set in"
        );
        works(&derived(&clone, "clone"));
    }
}

#[test]
fn a_clone_that_borrows_its_objects_works() {
    works(&derived("git clone -q --shared repo clone", "clone"));
}

#[test]
fn a_bare_repository_works_from_a_worktree_and_from_itself() {
    let script = "git clone -q --bare repo bare.git; git -C bare.git worktree add -q ../tree main";
    works(&derived(script, "tree"));
    works(&derived(&format!("{script}; git -C tree sparse-checkout set in"), "tree"));
    let world = derived(script, "bare.git");
    works(&world);
    assert_eq!(world.sh("cd ../tree; git status --porcelain; grep -c ^c in/f"), "1");
}

#[test]
fn a_separate_git_folder_and_an_odd_path_work() {
    let script = r#"git clone -q --separate-git-dir "it's: é.git" repo 'a "b" $c é'"#;
    let mut world = derived(script, "a \"b\" $c é");
    works(&world);

    // From elsewhere, git cannot tell where the first checkout is.
    world.sh("git worktree add -q ../linked");
    world.repo = world.root.join("linked");
    world.swarm(json!({"into": "main", "tasks": [task("a", "touch a")]})).exits(3);
}

#[test]
fn sha256_works() {
    let world = World::empty();
    world.sh(&format!("git init -q -b main --object-format=sha256; {SEED}"));
    works(&world);
}

#[test]
fn reftable_works() {
    let world = World::empty();
    if !world.sh("git init -h 2>&1 || :").contains("ref-format") {
        return;
    }
    world.sh(&format!("git init -q -b main --ref-format=reftable; {SEED}"));
    works(&world);
    world.sh("git switch -qc other main~; echo x >in/f; git commit -qam x; git switch -q main; ! git cherry-pick other");
    world.solo("touch a").exits(3).says("cherry-pick is in progress");
}

#[test]
fn odd_settings_change_nothing() {
    let world = derived("true", "repo");
    world.sh(
        "for setting in color.ui=always core.abbrev=4 core.quotePath=true core.pager=false \
             core.splitIndex=true core.untrackedCache=true core.commentChar=% \
             core.logAllRefUpdates=always core.sharedRepository=group index.version=4 \
             diff.noprefix=true diff.external=false diff.renames=copies diff.relative=true \
             status.showUntrackedFiles=no status.short=true status.branch=true grep.patternType=perl \
             merge.ff=false merge.conflictStyle=zdiff3 merge.renormalize=true merge.autoStash=true \
             merge.verifySignatures=true log.showSignature=true log.decorate=full rerere.enabled=true \
             format.pretty=oneline i18n.logOutputEncoding=ISO-8859-1 submodule.recurse=true \
             user.useConfigOnly=true worktree.guessRemote=true safe.bareRepository=explicit
         do git config --global ${setting%%=*} ${setting#*=}; done
         git update-index --split-index",
    );
    works(&world);
}

#[test]
fn a_tag_with_the_targets_name_is_not_mistaken_for_it() {
    let world = World::new();
    world.commit("git tag main; touch later");
    world.solo("ls >a").exits(0);
    assert_eq!(world.sh("cat a; git rev-list --count refs/tags/main"), "README\na\nlater\n1");
}

#[test]
fn a_new_mode_lands_where_the_checkout_ignores_modes() {
    let world = World::new();
    world.sh("git config core.fileMode false");
    world.solo("touch new; chmod +x new README").exits(0);
    assert_eq!(world.sh("git ls-files -s | cut -c1-6"), "100755\n100755");
}

#[test]
fn slots_are_as_sparse_as_the_checkout_and_files_outside_survive() {
    for mode in ["--cone --sparse-index in", "--no-cone /in/"] {
        let world = derived(&format!("git -C repo sparse-checkout set {mode}"), "repo");
        works(&world);
        world.solo("test ! -e out && mkdir far && echo 1 >far/new").exits(0);
        world.solo("git sparse-checkout disable && echo edited >>out/f").exits(0);
        world.solo("test ! -e out -a ! -e far").exits(0).ends("a=unchanged");
        assert_eq!(world.sh("git show main:far/new main:out/f; ls -d */"), "1\nout\nedited\nin/");
        world.sh("git sparse-checkout disable");
        world.solo("test -f out/f -a -f far/new").exits(0).ends("a=unchanged");
    }
}

#[test]
fn line_endings_are_converted_as_git_would() {
    let world =
        derived("git clone -q -c core.autocrlf=true -c core.safecrlf=true repo clone", "clone");
    let script = "od -c in/f | grep -q '\\\\r' && printf '21\\r\\n' >>in/f && echo unix >new";
    world.solo(script).exits(0);
    assert_eq!(world.file("main", "in/f").unwrap(), world.sh("seq 21"));
    assert_eq!(world.sh("cat new"), "unix\r");
    world.assert_clean();
}

#[test]
fn merge_drivers_are_the_tips_choice_and_the_users_programs() {
    let world = World::new();
    world.commit(
        "mkdir d tools; echo 0 | tee log d/list; echo 'log merge=union' >.gitattributes
         echo 'list merge=sorted' >d/.gitattributes; echo 'sort -u -o $1 $1 $2' >tools/merge
         git config merge.sorted.driver 'sh tools/merge %A %B'",
    );
    world.sh("echo '* merge=binary' >.gitattributes");
    let script = "pause; echo $DEEPCODE_TASK | tee -a log d/list";
    let plan = json!({"repairs": 0, "tasks": [task("a", script), task("b", script)]});
    world.side_by_side(2, plan).exits(0);
    assert_eq!(world.sh("sort log | xargs; xargs <d/list"), "0 a b\n0 a b");
}

#[test]
fn filters_run_the_users_copy_of_their_script() {
    let world = World::new();
    world.commit(
        "echo 'tr a-z n-za-m' >rot; echo '*.rot filter=rot' >.gitattributes; echo abc >f.rot
         for key in clean smudge; do git config filter.rot.$key 'sh ./rot'; done
         git config filter.rot.required true",
    );
    world.solo("grep -q abc f.rot && echo def >>f.rot").exits(0);
    assert_eq!(world.file("main", "f.rot").unwrap(), "nop\nqrs");
    let ran = world.solo("echo 'signal ran; cat' >rot; echo ghi >f.rot; false").ends("a=failed");
    assert_eq!(world.file(&ran.field("a", "saved"), "f.rot").unwrap(), "tuv");
    assert_eq!(world.signals("ran").len(), 0);
    world.assert_clean();
}

#[test]
#[ignore = "needs git-lfs"]
fn large_files_go_through_git_lfs() {
    let world = World::new();
    world.commit("git lfs install; git lfs track '*.bin'; echo old >old.bin");
    let script = "set -e; echo x >old.bin; git checkout old.bin; grep -q old old.bin
                  echo stashed >side.bin; git stash -qu
                  echo new >new.bin; git add .; git commit -qm new; echo more >>old.bin";
    let check = "grep -q old old.bin && ! grep -q oid *.bin";
    world.swarm(json!({"check": check, "tasks": [task("a", script)]})).exits(0).ends("a=landed");
    world.run(&["gc"]).exits(0);
    assert!(world.file("main", "new.bin").unwrap().contains("oid sha256:"));
    assert_eq!(
        world.sh("cat old.bin new.bin; git lfs fsck >&2; ls | xargs"),
        "old\nmore\nnew\nREADME new.bin old.bin"
    );
    let side = "$(git for-each-ref --format='%(refname)' 'refs/deepcode/*/a/*side*')";
    assert_eq!(world.sh(&format!("git cat-file --filters {side}:side.bin")), "stashed");
    world.assert_clean();
}

#[test]
#[ignore = "needs git-crypt"]
fn a_tasks_own_git_has_the_key_of_git_crypt() {
    let world = World::new();
    world.commit("git-crypt init; echo '*.enc filter=git-crypt diff=git-crypt' >.gitattributes");
    world.commit("echo old >a.enc");
    let script = "set -e; grep -q old a.enc; echo new >b.enc; git add .; git commit -qm new";
    let tasks = [task("a", script), task("b", "echo more >>a.enc; git add a.enc")];
    let plan = json!({"check": "grep -q old a.enc", "jobs": 1, "tasks": tasks});
    world.swarm(plan).exits(0).ends("a=landed b=landed");
    world.run(&["gc"]).exits(0);
    assert_eq!(world.sh("git cat-file blob main:b.enc | head -c 9 | tail -c 8"), "GITCRYPT");
    assert_eq!(world.sh("rm *.enc; git checkout -q .; cat a.enc b.enc"), "old\nmore\nnew");
}

#[test]
fn without_an_identity_nothing_starts_and_a_conditional_one_counts() {
    let world = World::new();
    for key in ["email", "name"] {
        world.sh(&format!("git config --global --unset user.{key}"));
        world.solo("signal ran").exits(2).says("git config").says(&format!("user.{key}"));
    }
    assert!(world.signals("ran").is_empty() && !world.repo.join(".git/deepcode").exists());
    world.sh("printf '[user]\\nname = Work\\nemail = work@example.com\\n' >~/work
              git config --global includeIf.gitdir:$PWD/.path '~/work'");
    world.solo("touch a && git add a && git commit -qm own").exits(0);
    assert_eq!(world.sh("git log -1 --format='%an %ce'"), "Work work@example.com");
}

#[test]
fn files_outside_a_sparse_slot_are_deleted_only_on_purpose() {
    let script =
        "cd repo; touch out/g out/h; git add .; git commit -qm more; git sparse-checkout set in";
    let world = derived(script, "repo");
    world.solo("rm $(git rev-parse --git-path index); git add -A").exits(0).ends("a=unchanged");
    world.solo("git sparse-checkout add out; git rm out/f; rm out/g").exits(0).ends("a=landed");
    assert_eq!(world.sh("git ls-files out"), "out/h");
}

#[test]
fn a_target_that_is_another_name_for_the_checked_out_branch_brings_the_files() {
    let world = World::new();
    world.sh("git symbolic-ref refs/heads/master refs/heads/main");
    world.swarm(json!({"into": "master", "tasks": [task("a", "touch a")]})).exits(0);
    assert_eq!(world.sh("ls"), "README\na");
    world.assert_clean();
}

#[test]
#[cfg(target_os = "linux")]
fn a_path_that_git_could_not_record_is_refused() {
    for name in [r"caf\351", r"a\nb"] {
        let world = World::new();
        let said = world.sh(&format!(
            "dir=../$(printf '{name}'); cp -a . \"$dir\"; cd \"$dir\"; deepcode swarm --command true 2>&1 || echo $?"
        ));
        assert!(said.contains("rename that folder") && said.ends_with('2'), "{said}");
    }
}
