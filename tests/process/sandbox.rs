//! What a task can and cannot touch. Every scratch checkout lies in the system's temporary folder.

use std::fs;

use deepcode_worker::{Program, SandboxMode};

use crate::scratch::{SUCCESS, Scratch};

#[tokio::test]
async fn a_task_can_work_in_its_slot() {
    let script =
        "mkdir -p a/b; echo x >a/b/f; mv a/b/f $TMPDIR; mv $TMPDIR/f a; ln a/f g; ln -s g h; : >g
        mkfifo p; rm -r a; mv g $ROOT/slots/1/git; mktemp; cp /bin/sh .; ./sh -c true
        echo >/dev/null; head -c1 /dev/urandom >/dev/zero; true <>/dev/ptmx
        if [ -d /dev/shm ]; then rm $(mktemp -p /dev/shm); fi
        git init -q; git add h; git -c user.name=a -c user.email=b commit -qm one";
    Scratch::new().sh(script).await;
}

#[tokio::test]
async fn nothing_else_can_be_changed() {
    let mut scratch = Scratch::new();
    scratch.exec_env.readable.push(scratch.path("checkout"));
    let file = scratch.write("checkout/file", "mine");
    scratch.write("checkout/.git/config", "");
    scratch.sh("cat $ROOT/checkout/file").await;
    let commands = [
        "echo x >>$ROOT/checkout/file",
        "truncate -s 0 $ROOT/checkout/file",
        "mv $ROOT/checkout/file .",
        "ln $ROOT/checkout/file hard",
        "ln -s $ROOT/checkout/file soft; echo x >soft",
        "rm -r $ROOT/checkout/.git",
        "touch $ROOT/slots/2/file",
        "mv $ROOT/slots/1/tree $ROOT/slots/1/other",
        "chmod 0 $ROOT/checkout/file",
        "touch $ROOT/checkout/file",
        "mknod device c 1 3",
    ];
    scratch.refuses(&commands).await;
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
}

#[tokio::test]
async fn what_is_written_to_the_home_folder_and_its_caches_stays_in_the_layer() {
    let mut scratch = Scratch::new();
    let theirs = scratch.write("home/.cargo/registry/src/lib.rs", "theirs");
    scratch.write("moved/uv/entry", "theirs");
    scratch.inherit("UV_CACHE_DIR", "$ROOT/moved/uv");
    let script = "cd; for folder in .cargo/registry/src .cargo/bin .npm go/pkg/mod .local/state ${UV_CACHE_DIR:-.cache/uv}
        do mkdir -p $folder; echo ours >$folder/lib.rs; done";
    scratch.sh(script).await;
    assert_eq!(scratch.sh("cat ~/.cargo/registry/src/lib.rs ~/.npm/lib.rs").await, "ours\nours\n");
    assert_eq!(fs::read_to_string(theirs).unwrap(), "theirs");
    let count = |folder| fs::read_dir(scratch.path(folder)).unwrap().count();
    assert_eq!(["home", "home/.cargo", "moved/uv"].map(count), [1, 1, 1]);
}

#[tokio::test]
async fn a_toolchain_is_shown_with_its_libraries_and_a_project_with_only_its_programs() {
    let mut scratch = Scratch::new();
    scratch.write(
        "home/kit/bin/tool",
        "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../share/text\"",
    );
    for name in [
        "kit/lib/a",
        "kit/share/text",
        "work/bin/b",
        "work/lib/c",
        "work/.git/HEAD",
        "work/notes",
        ".local/share/d",
    ] {
        scratch.write(&format!("home/{name}"), "shown");
    }
    scratch.link("home/.local/bin/tool", "home/kit/bin/tool");
    scratch.inherit("PATH", "$ROOT/home/.local/bin:$ROOT/home/work/bin:/usr/bin:/bin");
    assert_eq!(scratch.sh("tool; cat $ROOT/home/work/lib/c").await, "shownshown");
    scratch.refuses(&["cat $ROOT/home/work/notes", "cat $ROOT/home/.local/share/d"]).await;
}

#[tokio::test]
async fn a_tools_home_that_is_a_link_keeps_its_programs_settings_and_caches() {
    let mut scratch = Scratch::new();
    scratch.write("data/cargo/bin/tool", "#!/bin/sh\ncat ~/.cargo/config.toml");
    for name in [
        "data/cargo/config.toml",
        "data/cargo/registry/a",
        "home/go/bin/a",
        "home/go/pkg/mod/a",
        "home/go/src/a",
    ] {
        scratch.write(name, "shown");
    }
    scratch.link("home/.cargo", "data/cargo");
    scratch.inherit("PATH", "$ROOT/home/.cargo/bin:$ROOT/home/go/bin:/usr/bin:/bin");
    assert_eq!(
        scratch.sh("tool; mkdir -p ~/.cargo/registry/new; touch ~/.cargo/.package-cache").await,
        "shown"
    );
    assert!(!scratch.path("data/cargo/registry/new").exists());
    scratch.refuses(&["cat $ROOT/home/go/src/a"]).await;
}

#[tokio::test]
async fn settings_come_without_their_logins_and_with_what_they_include() {
    let scratch = Scratch::new();
    scratch.write(
        "dotfiles/gitconfig",
        "[include]\npath = ~/.git-more\n[http]\nextraheader = dummy\n",
    );
    scratch.link("home/.gitconfig", "dotfiles/gitconfig");
    scratch.write("home/.git-more", "[user]\nname = Included\n");
    let script =
        "git config --global user.email a@example.com; git config --global --includes --list";
    let listed = scratch.sh(script).await;
    assert!(listed.contains("user.name=Included") && !listed.contains("dummy"), "{listed}");
    scratch.refuses(&["cat $ROOT/dotfiles/gitconfig"]).await;
    assert!(!fs::read_to_string(scratch.path("dotfiles/gitconfig")).unwrap().contains("email"));
}

#[tokio::test]
async fn protected_folders_are_carved_out_of_writable_folders() {
    let mut scratch = Scratch::new();
    for name in
        ["work/checkout/f", ".local/bin/f", "tools/f", "notes/f", ".cargo/config.toml", ".ssh/id"]
    {
        scratch.write(&format!("home/{name}"), "");
    }
    scratch.link("alias", "home/work/checkout");
    scratch.exec_env.protected.push(scratch.path("alias"));
    scratch.inherit("PATH", "$ROOT/home/tools:/usr/bin:/bin");
    scratch.exec_env.writable = ["", "checkout/sub"].map(|name| scratch.path(name)).to_vec();
    scratch.sh("touch ~/notes/new").await;
    assert!(scratch.path("home/notes/new").exists());
    let commands = [
        "touch ~/work/checkout/new",
        "mv ~/work ~/notes",
        "mkdir $ROOT/checkout/sub",
        "touch $ROOT/slots/2/new",
        "touch ~/.local/bin/new",
        "mv ~/.local ~/old",
        "touch ~/tools/new",
        "echo >~/.cargo/config.toml",
        "cat ~/.ssh/id",
    ];
    scratch.refuses(&commands).await;
}

#[tokio::test]
async fn a_task_cannot_widen_the_next_sandbox_with_a_symlink() {
    let mut scratch = Scratch::new();
    scratch.write("victim/file", "");
    scratch.exec_env.writable.push(scratch.path("home/.cache"));
    scratch.inherit("PATH", "$ROOT/slots/1/tree/bin:/usr/bin:/bin");
    let plant =
        "ln -s $ROOT/victim $ROOT/home/.cache/pip; mkdir bin; ln -s $ROOT/victim/file bin/tool
        ln -s $ROOT/victim/node_modules/a bin/other";
    scratch.write("victim/node_modules/a", "");
    scratch.sh(plant).await;
    scratch
        .refuses(&[
            "cat $ROOT/victim/file",
            "cat ~/.cache/pip/file",
            "cat bin/tool",
            "cat bin/other",
        ])
        .await;

    scratch.exec_env.writable.push(scratch.path("home/.cache/inner"));
    scratch.sh("cd $ROOT/home/.cache; rm -rf inner; ln -s $ROOT/victim inner").await;
    scratch.refuses(&["touch $ROOT/victim/new"]).await;
}

#[tokio::test]
async fn credentials_cannot_be_read_wherever_they_really_are() {
    let mut scratch = Scratch::new();
    let secrets = [
        "home/.netrc",
        "home/.git-credentials",
        "home/.config/gcloud/db",
        "home/.config/gh/hosts.yml",
        "home/.docker/config.json",
        "dotfiles/aws/credentials",
        "dotfiles/id",
        "moved/gnupg/key",
        "moved/kube",
        "moved/google.json",
    ];
    let plain = ["home/.gitconfig", "home/.config/git/ignore", "dotfiles/vimrc", "moved/other"];
    for name in secrets.iter().chain(&plain) {
        scratch.write(name, "");
    }
    scratch.exec_env.readable.push(scratch.path(""));
    scratch.link("home/.aws", "dotfiles/aws");
    scratch.link("home/.ssh/id", "dotfiles/id");
    scratch.inherit("GNUPGHOME", "$ROOT/moved/gnupg");
    scratch.inherit("KUBECONFIG", "/dev/null:$ROOT/moved/kube");
    scratch.inherit("GOOGLE_APPLICATION_CREDENTIALS", "$ROOT/moved/google.json");
    for mode in [SandboxMode::ReadOnly, SandboxMode::WorkspaceWrite] {
        scratch.exec_env.mode = mode;
        scratch.sh(&format!("cd $ROOT; cat {}", plain.join(" "))).await;
        for name in secrets.iter().chain(&["home/.ssh/id", "home/.aws/credentials"]) {
            scratch
                .refuses(&[&format!("cat $ROOT/{name}"), &format!("ln -L $ROOT/{name} $TMPDIR")])
                .await;
        }
    }

    scratch.exec_env.writable = vec![scratch.path("home/.aws"), scratch.path("home/.ssh")];
    scratch.sh("cd $ROOT/home; cat .aws/credentials .ssh/id; touch .aws/new").await;
    scratch.refuses(&["cat $ROOT/home/.netrc"]).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn processes_outside_are_out_of_reach() {
    let scratch = Scratch::new();
    let parent = std::process::id();
    let environment = format!("wc -c /proc/{parent}/environ");
    scratch.refuses(&[&environment, "true </proc/$PPID/mem", "true </proc/$PPID/fd/0"]).await;
    scratch.sh("wc -c /proc/self/environ; sleep 300 & kill $!").await;

    let mechanism =
        &deepcode_worker::probe_sandbox(SandboxMode::WorkspaceWrite).unwrap().unwrap().mechanism;
    if !["ABI 3 ", "ABI 4 ", "ABI 5 "].iter().any(|old| mechanism.contains(old)) {
        scratch.refuses(&[&format!("kill -0 {parent}")]).await;
    }
}

#[tokio::test]
async fn read_only_leaves_only_tmp_the_layer_and_the_programs_state() {
    let mut scratch = Scratch::new();
    scratch.exec_env.mode = SandboxMode::ReadOnly;
    scratch.exec_env.writable.push(scratch.write("extra", ""));
    scratch.write("checkout/.git/thread/f", "");
    let commands = ["touch f", "touch $ROOT/slots/1/git/f", "echo >$ROOT/extra"];
    scratch.refuses(&commands).await;

    let mut program =
        Program::shell("touch $TMPDIR/f $ROOT/checkout/.git/thread/g && echo kept >~/state.json");
    program.state =
        vec![scratch.path("checkout/.git/thread"), scratch.write("home/state.json", "")];
    assert_eq!(scratch.run(program).await, (SUCCESS, String::new()));
    assert_eq!(fs::read_to_string(scratch.path("home/state.json")).unwrap(), "kept\n");
}

#[tokio::test]
async fn full_access_lifts_the_sandbox_but_not_the_filter() {
    let mut scratch = Scratch::new();
    scratch.exec_env.mode = SandboxMode::DangerFullAccess;
    scratch.write("home/.ssh/id", "key");
    scratch.inherit("GITHUB_TOKEN", "token");
    assert_eq!(
        scratch.sh("touch $ROOT/checkout/f; cat ~/.ssh/id; echo $GITHUB_TOKEN").await,
        "key\n"
    );
}
