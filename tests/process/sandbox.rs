//! What a task can and cannot touch. Every scratch checkout lies in the system's temporary folder.

use std::fs;

use deepcode_worker::{Program, SandboxMode, probe_sandbox};

use crate::scratch::{SUCCESS, Scratch};

#[tokio::test]
async fn a_task_can_work_in_its_slot() {
    let script = "mkdir -p a/b; echo x >a/b/f; mv a/b/f $TMPDIR; ln $TMPDIR/f g; ln -s g h; : >g
        mkfifo p; rm -r a; mv g $ROOT/slots/1/git; mktemp; cp /bin/sh .; ./sh -c true
        echo >/dev/null; head -c1 /dev/urandom >/dev/zero; true <>/dev/ptmx
        if [ -d /dev/shm ]; then rm $(mktemp -p /dev/shm); fi
        git init -q; git add h; git -c user.name=a -c user.email=b commit -qm one";
    Scratch::new().sh(script).await;
}

#[tokio::test]
async fn nothing_else_can_be_changed() {
    let scratch = Scratch::new();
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
        "touch $HOME/.bashrc",
        "touch $ROOT/in-the-system-tmp",
        "mknod device c 1 3",
    ];
    scratch.refuses(&commands).await;
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
}

#[tokio::test]
async fn caches_work_on_a_fresh_home_but_programs_and_settings_are_closed() {
    let mut scratch = Scratch::new();
    for marker in ["Cargo.toml", "package.json", "pyproject.toml", "go.mod", "pom.xml", "gradlew"] {
        scratch.write(&format!("slots/1/tree/{marker}"), "");
    }
    scratch.inherit("UV_CACHE_DIR", "$ROOT/moved/uv");
    let script = "cd; echo >.cargo/.package-cache
        for cache in .cargo/registry .cargo/git .npm .cache/pip .cache/go-build go/pkg/mod \
            .m2/repository .gradle/caches $UV_CACHE_DIR $PNPM_HOME; do mkdir -p $cache/new/deep; done";
    scratch.sh(script).await;
    assert!(!scratch.path("home/.cache/uv").exists());
    let fresh =
        ["mkdir ~/.cargo/bin", "touch ~/.cargo/config.toml", "mkdir ~/go/bin", "touch ~/.cache/x"];
    scratch.refuses(&fresh).await;
}

#[tokio::test]
async fn no_cache_is_created_for_a_tool_that_is_not_in_use() {
    let mut scratch = Scratch::new();
    scratch.inherit("PATH", "$ROOT/bin");
    scratch.sh(":").await;
    assert_eq!(fs::read_dir(scratch.path("home")).unwrap().count(), 0);
    scratch.write("bin/go", "");
    scratch.sh(": >~/go/pkg/mod/file").await;
}

#[tokio::test]
async fn protected_folders_are_carved_out_of_caches_and_writable_folders() {
    let mut scratch = Scratch::new();
    for name in [".npm/work/checkout/f", ".npm/_cacache/f", ".local/bin/f", "tools/f", "notes/f"] {
        scratch.write(&format!("home/{name}"), "");
    }
    scratch.write("home/.cargo/config.toml", "");
    scratch.write("home/.ssh/id", "");
    scratch.link("alias", "home/.npm/work/checkout");
    scratch.exec_env.protected.push(scratch.path("alias"));
    scratch.inherit("PATH", "$ROOT/home/tools:/usr/bin:/bin");
    scratch.sh("touch ~/.npm/_cacache/new").await;
    scratch.refuses(&["touch ~/.npm/work/checkout/new", "touch ~/notes/new"]).await;

    scratch.exec_env.writable = ["", "checkout/sub"].map(|name| scratch.path(name)).to_vec();
    scratch.sh("touch ~/notes/new").await;
    let commands = [
        "touch ~/.npm/work/checkout/new",
        "mv ~/.npm/work ~/notes",
        "rm $ROOT/alias",
        "mkdir $ROOT/checkout/sub",
        "touch $ROOT/slots/2/new",
        "touch ~/.local/bin/new",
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
    scratch.sh("rm -rf ~/.cache/pip; ln -s $ROOT/victim ~/.cache/pip").await;
    scratch.refuses(&["touch $ROOT/victim/new"]).await;

    scratch.exec_env.writable.push(scratch.path("home/.cache/inner"));
    scratch.sh("rm -rf ~/.cache/inner; ln -s $ROOT/victim ~/.cache/inner").await;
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
    scratch.sh("cat ~/.aws/credentials ~/.ssh/id; touch ~/.aws/new").await;
    scratch.refuses(&["cat ~/.netrc"]).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn processes_outside_are_out_of_reach() {
    let scratch = Scratch::new();
    let parent = std::process::id();
    let environment = format!("wc -c /proc/{parent}/environ");
    scratch.refuses(&[&environment, "true </proc/$PPID/mem", "true </proc/$PPID/fd/0"]).await;
    scratch.sh("wc -c /proc/self/environ; sleep 300 & kill $!").await;

    let description = probe_sandbox(SandboxMode::WorkspaceWrite).unwrap();
    let abi: u32 = description.strip_prefix("Landlock ABI ").unwrap().parse().unwrap();
    if abi >= 6 {
        scratch.refuses(&["kill -0 $PPID", &format!("kill -0 {parent}")]).await;
    }
}

#[tokio::test]
async fn read_only_leaves_only_tmp_and_the_programs_state() {
    let mut scratch = Scratch::new();
    scratch.exec_env.mode = SandboxMode::ReadOnly;
    scratch.exec_env.writable.push(scratch.write("extra", ""));
    scratch.write("home/.npm/f", "");
    scratch.write("checkout/.git/thread/f", "");
    let commands = ["touch f", "touch $ROOT/slots/1/git/f", "echo >$ROOT/extra", "touch ~/.npm/g"];
    scratch.refuses(&commands).await;

    let mut program =
        Program::shell("touch $TMPDIR/f $ROOT/checkout/.git/thread/g && echo >~/state.json");
    program.state =
        vec![scratch.path("checkout/.git/thread"), scratch.write("home/state.json", "")];
    assert_eq!(scratch.run(program).await, (SUCCESS, String::new()));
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
