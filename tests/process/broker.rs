//! What the supervisor changes for a program where Landlock cannot let it, and what it does not.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use deepcode_worker::{Keepers, Program, SandboxMode};

use crate::scratch::{SUCCESS, Scratch};

fn keeper(script: &str) -> Program {
    Program { records: Some(Keepers::All), ..Program::shell(&format!("set -e\n{script}")) }
}

fn read(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.path(name)).unwrap()
}

#[tokio::test]
async fn logs_and_state_are_kept_where_they_would_be_without_a_sandbox() {
    let script = r#"
        mkdir -p ~/.claude/logs ~/.local/state/tool
        echo one >>~/.claude/bash-command-log.txt
        echo two | tee -a ~/.claude/bash-command-log.txt ~/hooks.log >/dev/stderr
        (cd ~/.local/state && umask 077 && echo private >tool/../tool/a.json)
        echo first >$ROOT/seen.tmp && mv $ROOT/seen.tmp $ROOT/seen
        echo copied >$TMPDIR/draft && mv $TMPDIR/draft ~/.claude/state.json
        mkdir $ROOT/lock && ! mkdir $ROOT/lock && rmdir $ROOT/lock
        flock $ROOT/a.lock true && rm $ROOT/a.lock
    "#;
    for mode in [SandboxMode::WorkspaceWrite, SandboxMode::ReadOnly] {
        let mut scratch = Scratch::new();
        scratch.exec_env.mode = mode;
        let (ended, output) = scratch.run(keeper(script)).await;
        assert_eq!(ended, SUCCESS, "{output}");
        assert_eq!(read(&scratch, "home/.claude/bash-command-log.txt"), "one\ntwo\n");
        assert_eq!(read(&scratch, "home/hooks.log"), "two\n");
        assert_eq!(read(&scratch, "seen"), "first\n");
        assert_eq!(read(&scratch, "home/.claude/state.json"), "copied\n");
        let private = scratch.path("home/.local/state/tool/a.json").metadata().unwrap();
        assert_eq!(private.permissions().mode() & 0o777, 0o600);
        assert!(!scratch.path("lock").exists() && !scratch.path("a.lock").exists());
        scratch.refuses(&["echo agent >>~/hooks.log", "mkdir ~/.claude/more"]).await;
    }
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_database_is_kept_with_its_journal() {
    let script = r#"
        mkdir -p ~/.claude/logs
        python3 -c 'import os, sqlite3
db = sqlite3.connect(os.path.expanduser("~/.claude/logs/a.db"))
db.execute("create table t (x)")
db.commit()'
    "#;
    for mode in [SandboxMode::WorkspaceWrite, SandboxMode::ReadOnly] {
        let mut scratch = Scratch::new();
        scratch.exec_env.mode = mode;
        let (ended, output) = scratch.run(keeper(script)).await;
        assert_eq!(ended, SUCCESS, "{output}");
    }
}

#[tokio::test]
async fn nothing_that_is_run_obeyed_or_worked_on_is_a_record() {
    let scratch = Scratch::new();
    let kept = [
        "home/.bashrc",
        "home/notes.txt",
        "home/.claude/settings.json",
        "home/.claude/hooks/rules.json",
        "home/.ssh/a.log",
        "checkout/a.log",
        "slots/2/a.log",
        "other/.git/logs/HEAD",
        "other/a.log",
    ];
    for name in kept {
        let path = scratch.write(name, "kept");
        fs::set_permissions(path, fs::Permissions::from_mode(0o644)).unwrap();
    }
    scratch.write("program", "kept");
    scratch.write("script", "#!/bin/sh");
    scratch.link("slots/1/tree/link.log", "home/.bashrc");
    scratch.link("slots/1/tree/logs", "checkout");
    let mut attempts = Vec::from(
        [
            "echo x >>link.log",
            "echo x >>logs/a.log",
            "echo x >>~/.claude/../.bashrc",
            "echo x >~/.zshrc",
            "echo x >~/.claude/settings.local.json",
            "ln -s ~/.bashrc ~/a.log",
            "mv link.log ~/b.log",
            "mkdir $ROOT/checkout/logs",
            "mkdir -p ~/.claude/skills/a",
            "mkdir ~/.bash_profile",
            "echo {} >~/.claude/.claude.json",
            "chmod -x $ROOT/script; echo x >$ROOT/script",
        ]
        .map(String::from),
    );
    for name in kept.iter().chain(&["program"]) {
        attempts.push(format!("echo x >>$ROOT/{name}"));
        attempts.push(format!("rm -f $ROOT/{name}"));
        attempts.push(format!("echo x >$ROOT/a.tmp; mv $ROOT/a.tmp $ROOT/{name}"));
    }
    for attempt in attempts {
        let (ended, output) = scratch.run(keeper(&attempt)).await;
        assert!(ended != SUCCESS && output.contains("Permission denied"), "{attempt}: {output}");
    }
    for name in kept {
        assert_eq!(read(&scratch, name), "kept", "{name}");
    }
}

#[tokio::test]
async fn variables_from_settings_open_nothing() {
    let scratch = Scratch::new();
    scratch.write("home/.config/autostart/a.desktop", "kept");
    let mut program = keeper("echo $PIP_CACHE_DIR; echo x >$PIP_CACHE_DIR/autostart/a.desktop");
    program.configured_env.push(("PIP_CACHE_DIR".into(), scratch.path("home/.config").into()));
    let (_, output) = scratch.run(program).await;
    assert!(output.contains(".config\n") && output.contains("Permission denied"), "{output}");
}

#[tokio::test]
async fn many_writers_lose_no_line() {
    let scratch = Scratch::new();
    let script = "for a in 1 2 3 4; do
        (for b in $(seq 200); do echo $a.$b >>~/a.log; echo $b >$a; done) &
    done; wait";
    assert_eq!(scratch.run(keeper(script)).await, (SUCCESS, String::new()));
    assert_eq!(read(&scratch, "home/a.log").lines().count(), 800);
}

fn in_checkout() -> Scratch {
    let mut scratch = Scratch::new();
    (scratch.exec_env.dir, scratch.exec_env.checkout) = (scratch.path("checkout"), None);
    scratch
        .exec_env
        .protected
        .extend(["checkout/.git", "checkout/deepcode.toml"].map(|it| scratch.path(it)));
    scratch.write("checkout/.git/config", "kept");
    scratch.write("checkout/old", "one\n");
    scratch
}

#[tokio::test]
async fn a_checkout_takes_new_entries_beside_its_git_folder() {
    let script = r#"
        echo new >new && sed -i s/one/two/ old && mv old older
        mkdir -p build/deep && printf '#!/bin/sh\necho ran\n' >build/deep/tool
        install -m 755 build/deep/tool build/tool && ln build/tool hard && ln -s build/tool soft
        tar cf all.tar build && rm -r build && tar xf all.tar
        echo draft >$TMPDIR/draft && mv $TMPDIR/draft draft && mv all.tar $TMPDIR
        mv build/ moved/ && mv moved build && (echo late >>/dev/stderr) 2>>new
        if mv older missing/ || cp older missing/ || (echo x >new/); then exit 1; fi 2>/dev/null
        ./hard && ./soft && cat new older draft && ls
    "#;
    let listing = "build\ndraft\nhard\nnew\nolder\nsoft\n";
    assert_eq!(
        in_checkout().sh(script).await,
        format!("ran\nran\nnew\nlate\ntwo\ndraft\n{listing}")
    );
}

#[tokio::test]
async fn no_new_entry_is_a_way_to_what_is_closed() {
    let scratch = in_checkout();
    scratch.write("home/.bashrc", "kept");
    scratch
        .refuses(&[
            "echo x >.git/config",
            "echo x >deepcode.toml",
            "mkdir .git/hooks",
            "ln -s .git a; echo x >a/config",
            "ln -s .git/config b; echo x >b",
            "ln -s ~/.bashrc c; echo x >>c",
            "ln -s old deepcode.toml",
            "ln .git/config d",
            "ln ~/.bashrc e",
            "ln -L c f",
            "mv old deepcode.toml",
            "mv old .git/config",
            "mv old ~/.bashrc",
            "mv .git g",
            "mv ../checkout $TMPDIR/h",
            "echo x >../i",
            "rm -r .git",
        ])
        .await;
    assert_eq!(["checkout/.git/config", "home/.bashrc"].map(|it| read(&scratch, it)), ["kept"; 2]);
}
