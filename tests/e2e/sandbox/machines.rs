//! Kernels and CLIs that are not what they should be. These tests need no network of their own.

use std::os::unix::process::CommandExt;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};
use serde_json::json;

use crate::support::{Ran, Running, World, task};

fn at_basic_level() -> World {
    let mut world = World::new();
    world.refused_calls.push(libc::SYS_unshare);
    world
}

/// Runs deepcode where seccomp takes `action` on `call`. `flags` are the filter's.
fn run_with(world: &World, (call, action, flags): (c_long, u32, u64), args: &[&str]) -> Ran {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, call as u32, 1),
        step(BPF_RET, action, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let install = move || {
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: the kernel copies the program, which outlives the call.
        match unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        } {
            0 => Ok(()),
            // SAFETY: it only keeps the new listener open across `exec`.
            listener @ 1.. if unsafe { libc::fcntl(listener as _, libc::F_SETFD, 0) } == 0 => {
                Ok(())
            }
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    let mut command = world.command(env!("CARGO_BIN_EXE_deepcode"));
    // SAFETY: it only makes system calls.
    unsafe { command.args(args).pre_exec(install) };
    Running::start(&mut command, &world.root).wait()
}

/// The kernel says that `call` has worked, and does nothing.
fn ignoring(call: c_long) -> (c_long, u32, u64) {
    (call, libc::SECCOMP_RET_ERRNO, 0)
}

const SWARM: &[&str] = &["swarm", "--command", "signal ran; touch $DEEPCODE_RUN"];

#[track_caller]
fn assert_nothing_ran_or_is_left(world: &World) {
    assert_eq!(world.signals("ran").len(), 0);
    assert_eq!(world.sh("find .. -name '.deepcode-probe-*' -o -name store.sqlite"), "");
}

#[test]
fn a_sandbox_that_lets_a_forbidden_write_through_is_refused() {
    let world = at_basic_level();
    for args in [SWARM, &["doctor"], SWARM] {
        run_with(&world, ignoring(libc::SYS_landlock_restrict_self), args)
            .exits(2)
            .says(&format!("let a forbidden write to {}", world.repo.display()));
    }
    assert_nothing_ran_or_is_left(&world);
}

#[test]
fn a_sandbox_whose_rules_match_nothing_is_refused() {
    let world = at_basic_level();
    for args in [SWARM, &["doctor"]] {
        run_with(&world, ignoring(libc::SYS_landlock_add_rule), args)
            .exits(2)
            .says("a shell did not run in the sandbox");
    }
    assert_nothing_ran_or_is_left(&world);
}

/// As on a disk where no rule matches. Only the trial's shell appends to a file.
const NO_APPENDING: &str = r#"
#include <errno.h>
long syscall(long, ...);
int open(const char *path, int flags, int mode) {
    if (flags & APPEND && __builtin_strstr(path, "-probe-")) return errno = EACCES, -1;
    return syscall(OPENAT, -100, path, flags, mode);
}
int open64(const char *path, int flags, int mode) { return open(path, flags, mode); }
"#;

#[test]
fn a_sandbox_that_refuses_an_allowed_write_is_refused() {
    let mut world = World::new();
    std::fs::write(world.root.join("refuse.c"), NO_APPENDING).unwrap();
    let numbers = format!("-DAPPEND={} -DOPENAT={}", libc::O_APPEND, libc::SYS_openat);
    world.sh(&format!("cd ..; cc -shared -fPIC {numbers} -o bin/refuse.so refuse.c"));
    world.set("LD_PRELOAD", world.root.join("bin/refuse.so"));
    for args in [SWARM, &["doctor"]] {
        world.run(args).exits(2).says("refused an allowed write").says("Permission denied");
    }
    assert_nothing_ran_or_is_left(&world);
}

#[test]
fn a_pass_spares_later_runs_the_trial_but_not_doctor() {
    let world = at_basic_level();
    world.run(SWARM).exits(0);
    let broken = ignoring(libc::SYS_landlock_restrict_self);
    run_with(&world, broken, SWARM).exits(0);
    run_with(&world, broken, &["doctor"]).exits(2).says("forbidden write");
}

#[test]
fn the_basic_level_is_refused_where_another_program_has_the_only_listener() {
    let world = at_basic_level();
    let listening = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    for args in [SWARM, &["doctor"]] {
        run_with(&world, (libc::SYS_acct, libc::SECCOMP_RET_USER_NOTIF, listening), args)
            .exits(2)
            .says("no listener free")
            .says("networkingMode=nat");
    }
    assert_nothing_ran_or_is_left(&world);
}

/// deepcode asks for no more of Landlock than the kernel says it has, so this is as on Linux 6.1.
const ABI_2: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
long syscall(long call, long a, long b, long c, long d, long e, long f) {
    if (call == 444 && (int) c == 1) return 2;
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    return real(call, a, b, c, d, e, f);
}
"#;

/// Prints what each way to empty a file gives.
const TRUNCATE: &str = r#"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
long syscall(long, ...);
static void say(long result) { printf("%d ", result < 0 ? errno : 0); }
int main(int count, char **words) {
    unsigned long long how[3] = {O_RDONLY | O_TRUNC};
    say(truncate(words[1], 2));
    say(open(words[1], O_RDONLY | O_TRUNC));
    say(open(words[1], O_WRONLY | O_RDWR | O_TRUNC));
    say(syscall(437, AT_FDCWD, words[1], how, sizeof how));
    if (count > 2) say(open(words[1], O_WRONLY | O_TRUNC));
    return 0;
}
"#;

#[test]
fn only_a_tasks_own_files_can_be_truncated_where_landlock_does_not_judge_that() {
    let mut world = at_basic_level();
    std::fs::write(world.root.join("abi.c"), ABI_2).unwrap();
    std::fs::write(world.root.join("cut.c"), TRUNCATE).unwrap();
    world.sh("cd ..; cc -shared -fPIC -o abi.so abi.c -ldl; cc -o bin/cut-short cut.c
        mkdir shown; echo theirs >shown/file");
    world.set("LD_PRELOAD", world.root.join("abi.so"));
    world.configure(&format!("readable = [{:?}]", world.root.join("shown")));
    world.run(&["doctor"]).says("Landlock ABI 2 ");

    let script = "set -e; unset LD_PRELOAD; ln -s $SIGNALS/../shown/file $TMPDIR/link
        cut-short $SIGNALS/../shown/file too >outside; cut-short $TMPDIR/link too >linked
        cut-short README >inside; mkdir d; echo old >f; echo new >f; mv f d";
    world.solo(script).exits(0);
    let file = |name| world.file("main", name).unwrap();
    assert_eq!(["outside", "linked"].map(file), ["13 13 13 38 13 "; 2]);
    assert_eq!(["inside", "README", "d/f"].map(file), ["0 13 13 38 ", "he", "new"]);
    assert_eq!(world.sh("cat ../shown/file"), "theirs");
}

#[test]
fn mail_and_decomposed_names_work_in_a_repository_with_a_long_path() {
    for mut world in [World::new(), at_basic_level()] {
        let far = world.root.join("cafe\u{301}-".repeat(20));
        std::fs::rename(&world.repo, &far).unwrap();
        world.repo = far;
        world.sh("git config core.precomposeunicode true");
        let script = "deepcode send parent 'from afar' && echo 1 >re\u{301}sume\u{301}";
        world.swarm(json!([task("a", script)])).exits(0).says("from afar");
        assert_eq!(world.file("main", "re\u{301}sume\u{301}").as_deref(), Some("1"));
        world.assert_clean();
    }
}

#[test]
fn a_cli_that_is_too_old_is_refused_and_a_newer_one_is_asked_only_once() {
    for (agent, old, upgrade) in [
        ("claude", "2.1.128", "`claude update`"),
        ("codex", "0.144.4", "`npm install -g @openai/codex@latest`"),
    ] {
        let world = World::new();
        // The version is asked for with none of the user's writable folders.
        world.configure("sandbox = 'danger-full-access'\nrepairs = 0");
        let install = |version| {
            let script =
                format!("[ $1 = --version ] && signal asked && echo cli {version} || signal ran");
            world.install(agent, &format!("#!/bin/sh\n{script}\n"));
        };
        let swarm = ["swarm", "-p", "work", "-a", agent];
        install(old);
        world.run(&swarm).exits(2).says(&format!("{agent} {old} is too old")).says(upgrade);
        assert_nothing_ran_or_is_left(&world);

        install("30.0.0");
        world.run(&swarm).exits(1).says("before its turn was over");
        world.run(&swarm).exits(1);
        assert_eq!(world.signals("asked").len(), 2);

        install(old);
        world.run(&swarm).exits(2).says("too old");
        world.run(&["retry", "--failed"]).exits(2).says("too old");
        world.run(&["doctor"]).says("too old").says(upgrade);
    }
}

#[test]
fn a_swift_package_is_recognised() {
    let world = World::new();
    world.commit("echo '.testTarget(name: \"T\")' >Package.swift; echo .build >.gitignore");
    world.run(&["init"]).exits(0);
    let config = world.sh("cat deepcode.toml");
    assert!(
        config.contains("check = \"swift test\"") && config.contains("[\".build\"]"),
        "{config}"
    );
}

#[test]
fn a_slot_finds_the_toolchains_after_the_level_has_changed() {
    let mut world = World::new();
    world.sh("mkdir ~/.rustup; echo stable >~/.rustup/settings.toml");
    for refused in [vec![], vec![libc::SYS_unshare], vec![]] {
        world.refused_calls = refused;
        world.solo("cat ~/.rustup/settings.toml >>seen").exits(0);
    }
    assert_eq!(world.sh("cat seen"), "stable\nstable\nstable");
}

#[test]
fn a_task_that_fails_is_not_told_that_its_own_files_were_refused() {
    let world = World::new();
    for slot in ["new", "used"] {
        let ran = world.solo("echo more >>README; git add README; exit 1").exits(1);
        assert_eq!(ran.json()["refused"], json!([]), "{slot}: {ran}");
    }
}
