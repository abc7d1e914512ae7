//! What a task can read and change.

use std::process::Command;

use serde_json::json;

use super::{Machine, remedies};
use crate::support::task;

on_every_machine!(
    the_users_secrets_and_other_work_cannot_be_read,
    a_file_is_named_though_the_program_does_not_print_it,
    what_tools_try_by_themselves_is_named_only_after_a_failure,
    a_check_is_explained_by_a_second_run_that_decides_nothing,
    a_second_run_of_a_task_changes_nothing,
    no_open_fails_because_a_signal_arrives,
    nothing_of_the_users_can_be_changed,
    caches_stay_with_the_slot_and_the_rest_of_its_home_does_not,
    readable_makes_a_sibling_work,
    temporary_files_sockets_and_terminals_work,
    a_task_can_run_deepcode_on_a_scratch_repository,
    a_task_in_the_checkout_has_git_without_its_logins,
    shared_memory_and_signals_reach_only_the_tasks_own_processes,
);

fn the_users_secrets_and_other_work_cannot_be_read(machine: Machine) {
    let files = "repo/.env other/.env home/other/.env home/.bash_history home/Documents/a home/.codex/auth.json \
        home/.claude/.credentials.json home/.mozilla/cookies home/.cache/huggingface/token home/.ssh/id";
    machine.world.commit("echo .env >.gitignore; git config http.extraheader dummy-secret");
    machine.world.sh(&format!(
        "cd ..; for file in {files}; do mkdir -p $(dirname $file); echo dummy-secret >$file; done
         printf 'fund=false\\n//a.example/:_authToken=dummy-secret\\n' >home/.npmrc"
    ));
    let ran = machine.works(&format!(
        "for file in {files} repo/.git/config; do no cat $ROOT/$file; done; no ls $ROOT/home/Documents
         grep -q fund ~/.npmrc; cat $ROOT/home/.npmrc || :; git config --list
         no grep -rsq dummy-secre[t] $ROOT/home/.npmrc $ROOT/repo ~/.npmrc"
    ));
    assert!(!machine.world.run(&["logs", "a"]).stdout.contains("dummy-secret"));
    let other = machine.world.root.join("other/.env").display().to_string();
    assert!(remedies(&ran).contains(&other), "{ran}");

    machine.world.run(&["allow", &other, "~/.npmrc"]).exits(0).says("Tasks may read");
    machine.works("grep dummy $ROOT/other/.env; grep dummy ~/.npmrc; no cat $ROOT/repo/.env");
}

fn a_file_is_named_though_the_program_does_not_print_it(machine: Machine) {
    let world = &machine.world;
    world.sh(
        "cd ..; mkdir sibling kit home/.tool; touch home/notes.txt home/.tool/rc sibling/lib kit/a",
    );
    let root = world.root.display();
    let no_config = "import os, sys\ntry: open(os.path.expanduser(\"~/.tool/rc\"))\nexcept OSError: sys.exit(\"no config\")";
    let from_folder = "import os; os.open(\"notes.txt\", 0, dir_fd=os.open(\".\", 0))";
    let many = "for n in $(seq 3000); do true <~/missing-file-with-a-long-name-$n; done 2>&-";
    for (command, code, file) in [
        ("cat ~/notes.txt 2>/dev/null || exit 1".into(), 1, "home/notes.txt"),
        ("cd; cat ./notes.txt 2>/dev/null".into(), 1, "home/notes.txt"),
        ("cd; test -f notes.txt".into(), 1, "home/notes.txt"),
        (format!("cd; python3 -c '{from_folder}' 2>&-"), 1, "home/notes.txt"),
        (format!("{many}; cat ~/notes.txt 2>/dev/null"), 1, "home/notes.txt"),
        (format!("python3 -c '{no_config}'"), 1, "home/.tool/rc"),
        ("cat ../sibling/lib 2>/dev/null".into(), 1, "sibling"),
        (format!("exec 2>&-; echo x >{root}/kit/a"), 1, "kit/a --write"),
    ] {
        let ran = world.solo(&command).exits(code);
        assert_eq!(remedies(&ran), [format!("{root}/{file}")], "{command}: {ran}");
    }
    world.run(&["allow", "~/notes.txt"]).exits(0);
    assert!(
        remedies(&machine.works("cat ~/notes.txt ~/absent 2>/dev/null || cat ~/notes.txt"))
            .is_empty()
    );
}

fn what_tools_try_by_themselves_is_named_only_after_a_failure(machine: Machine) {
    let world = &machine.world;
    world.sh("cd; mkdir -p .npm/_cacache; touch .netrc .bashrc .toolrc .made .npm/_cacache/a package.json");
    let tries = "cat ~/.netrc ~/.bashrc ~/.toolrc ~/.made ~/.npm/_cacache/a 2>&-; touch ~/.made
        up=$PWD; while up=${up%/*}; test $up; do cat $up/package.json 2>&- || :; done";
    let looks_first = "up=$PWD; while up=${up%/*}; test $up; do test ! -f $up/package.json || cat $up/package.json 2>&- || :; done";
    let named = |ran| {
        let home = format!("{}/home/", world.root.display());
        let mut names: Vec<_> = remedies(&ran).iter().map(|it| it.replace(&home, "")).collect();
        names.sort();
        names.join(" ")
    };
    assert_eq!(named(world.solo(tries).exits(0)), "");
    assert_eq!(named(world.solo(looks_first).exits(0)), "");
    let check = format!("test -e a || exit 0; {tries}; exit 1");
    let checked = world.swarm(json!({"check": check, "tasks": [task("a", "touch a")]}));
    assert_eq!(named(checked.exits(1)), ".toolrc");
    let failed = world.solo(&format!("{tries}; exit 1")).exits(1);
    assert_eq!(named(failed), ".bashrc .netrc .toolrc package.json");
}

fn a_check_is_explained_by_a_second_run_that_decides_nothing(machine: Machine) {
    let world = &machine.world;
    world.sh("cd; touch wanted");
    let wanted = [format!("{}/home/wanted", world.root.display())];
    // It passes only where it is watched, and leaves a signal wherever it can.
    let on_base = "grep -q 'TracerPid:.0' /proc/$$/status || { signal watched; touch left; }
        cd; test -e wanted || ! grep -q 'TracerPid:.0' /proc/$$/status";
    let on_work = format!("test -e a || exit 0; {on_base}");
    let told = "touch a; test -e left && signal left
        grep -q 'allow.*/wanted' \"${DEEPCODE_FEEDBACK:-a}\" && signal told; :";
    let ran = world.swarm(json!({"check": on_work, "repairs": 1, "tasks": [task("a", told)]}));
    let ran = ran.exits(1).ends("a=rejected");
    assert_eq!(remedies(&ran), wanted, "{ran}");
    assert_eq!(["told", "left"].map(|it| world.signals(it).len()), [1, 0]);

    for plan in [
        json!({"setup": on_base, "tasks": [task("a", "touch a")]}),
        json!({"check": on_base, "repairs": 0, "tasks": [task("a", "touch a")]}),
        json!({"repairs": 0, "tasks": [{"name": "a", "command": "touch a", "check": on_base}]}),
    ] {
        let ran = world.swarm(plan);
        assert_eq!(remedies(&ran), wanted, "{ran}");
        assert_ne!(ran.field("a", "state"), "landed");
    }
    assert_eq!(world.signals("watched").len(), 0);
}

fn a_second_run_of_a_task_changes_nothing(machine: Machine) {
    let world = &machine.world;
    world.sh("cd; touch wanted");
    let command = "signal ran; echo line >>file; cd; test -e wanted";
    let ran = world.solo(command).exits(1);
    assert_eq!(remedies(&ran), [format!("{}/home/wanted", world.root.display())], "{ran}");
    assert_eq!(world.signals("ran").len(), 1);
    let diff = world.run(&["diff", "a"]).exits(0).stdout;
    assert_eq!(diff.matches("+line").count(), 1, "{diff}");
}

fn no_open_fails_because_a_signal_arrives(machine: Machine) {
    // Python's handlers lack `SA_RESTART`, and `ctypes` does not retry.
    let script = r#"python3 -c '
import ctypes, os, signal
c = ctypes.CDLL(None)
signal.signal(signal.SIGALRM, lambda *_: 0); signal.setitimer(signal.ITIMER_REAL, 2e-4, 2e-4)
files = (c.open(b"README", os.O_CLOEXEC) for _ in range(15000))
lost = sum(file < 0 or c.close(file) for file in files)
signal.setitimer(signal.ITIMER_REAL, 0); assert lost == 0, lost'"#;
    let world = &machine.world;
    world.sh(&format!("cat >.git/hooks/pre-commit <<'END'\n#!/bin/sh\n{script}\nEND\nchmod +x .git/hooks/pre-commit"));
    let tasks = [task("a", &format!("{script} && touch a"))];
    let plan = json!({"setup": script, "check": script, "repairs": 0, "tasks": tasks});
    world.swarm(plan).exits(0).ends("a=landed");
}

fn nothing_of_the_users_can_be_changed(machine: Machine) {
    let state = "cd ..; find repo/README home/.cargo home/.bashrc kit -exec stat -c '%n %a %Y %s' {} +; stat -c %a repo";
    machine.world.sh(
        "mkdir -p ~/.cargo/registry/src/a ~/.cargo/bin ../kit; cd; echo theirs | tee .cargo/registry/src/a/lib.rs .bashrc ../kit/a
         touch -d 2020-01-01 ../kit/a",
    );
    machine.world.configure("readable = ['../kit']");
    let before = machine.world.sh(state);
    let ran = machine.works(
        "for home in ~ $ROOT/home; do
            for file in .cargo/registry/src/a/lib.rs .cargo/bin/git .bashrc; do echo ours >>$home/$file || :; done
            chmod 777 $home/.cargo/registry/src/a || :
         done
         no chmod 000 $ROOT/repo; no chmod 000 $ROOT/kit/a; no touch $ROOT/kit/a; no chown 1 $ROOT/kit/a
         no python3 -c 'import os, sys; os.fchmod(os.open(sys.argv[1], os.O_RDONLY), 0)' $ROOT/kit/a
         no sh -c \"echo x >$ROOT/repo/README\"; no sh -c 'echo x >/proc/sys/kernel/domainname'
         echo x >own; chmod 755 own; touch -d 2001-01-01 own; ln -s own link; touch -h link
         test \"$(stat -c %a own) $(date -r own +%Y)\" = '755 2001'; rm own link",
    );
    assert_eq!(machine.world.sh(state), before);
    assert!(ran.stdout.contains("\"kind\": \"protected\""), "{ran}");

    // The refusal was of a write, so that is what is allowed even without the flag.
    let file = machine.world.root.join("kit/a").display().to_string();
    assert!(remedies(&ran).contains(&format!("{file} --write")), "{ran}");
    machine.world.run(&["allow", &file]).exits(0).says("read and write");
    machine.works("echo ours >$ROOT/kit/a");
    assert_eq!(machine.world.sh("cat ../kit/a"), "ours");
}

fn caches_stay_with_the_slot_and_the_rest_of_its_home_does_not(machine: Machine) {
    machine.world.sh("mkdir -p ~/.npm/_cacache; echo theirs >~/.npm/_cacache/old");
    let folders = "~/.npm/_cacache ~/.cargo/registry ~/.cache/tool ~/.local/state/mise";
    machine.works(&format!("mkdir -p {folders}; for f in {folders}; do echo ours >$f/new; done; git config --global a.b c"));
    machine.works("cd; cat .npm/_cacache/new .cargo/registry/new .cache/tool/new; no cat .local/state/mise/new; no git config a.b");
    if machine.is_full {
        machine.works("grep theirs ~/.npm/_cacache/old");
    }
    assert_eq!(machine.world.sh("cd; find . -name new -not -path './deepcode-slots/*'"), "");
}

fn readable_makes_a_sibling_work(machine: Machine) {
    let world = &machine.world;
    world.sh("mkdir ../sibling; echo shared >../sibling/lib");
    let ran = world.solo("cat ../sibling/lib").exits(1);
    assert_eq!(remedies(&ran), [world.root.join("sibling").display().to_string()]);
    let tasks = [task("a", "cp ../sibling/lib a; ! touch ../sibling/new")];
    world
        .swarm(json!({"readable": ["../sibling"], "check": "cmp ../sibling/lib a", "tasks": tasks}))
        .exits(0);
    world.solo("cat ../sibling/lib").exits(1);
}

fn temporary_files_sockets_and_terminals_work(machine: Machine) {
    machine.world.sh("mkdir -p ../tmp; echo theirs >../tmp/a");
    machine.works(
        r#"test ${#TMPDIR} -lt 40; test -z "$(ls -A $TMPDIR)"; no cat $ROOT/tmp/a; ls .. / >/dev/null
        python3 -c '
import multiprocessing, os, pty, socket
with multiprocessing.Manager() as manager: assert manager.list([1])[0] == 1
with multiprocessing.Pool(2) as pool: assert pool.map(abs, [-1]) == [1]
master, slave = pty.openpty(); os.write(slave, b"a"); assert os.read(master, 1) == b"a"
os.close(os.open(os.ttyname(slave), os.O_RDWR))
a, b = socket.socketpair(type=socket.SOCK_DGRAM); a.send(b"b"); assert b.recv(9) == b"b"
assert socket.if_nameindex()'"#,
    );
    let (master, name) = super::commands::terminal();
    machine.works(&format!("no sh -c 'echo x >{name}'; no sh -c 'true <>{name}'"));
    drop(master);
    if machine.is_full {
        let name = machine.world.root.with_extension("own").display().to_string();
        machine.works(&format!("echo ours >{name}; test $(ls /proc | grep -c '^[0-9]') -lt 9"));
        assert!(!std::path::Path::new(&name).exists());
    }
}

fn a_task_can_run_deepcode_on_a_scratch_repository(machine: Machine) {
    machine.works(
        "no deepcode swarm --command true; cd $TMPDIR; git init -q scratch; cd scratch; git commit -qm 0 --allow-empty
         deepcode swarm --command 'echo worked >f'; grep worked f",
    );
}

fn a_task_in_the_checkout_has_git_without_its_logins(machine: Machine) {
    let world = &machine.world;
    world.sh("git config http.extraheader dummy-secret; git remote add origin https://me:dummy-secret@a.example/b");
    let command = "set -e; git log -1; git status; git config --list; git remote get-url origin | grep -x https://a.example/b
        cat .git/config; grep -r dummy-secre[t] .git/config || :";
    let tasks = [json!({"name": "a", "isolate": false, "command": command})];
    world.swarm(json!({"tasks": tasks})).exits(0);
    assert!(!world.run(&["logs", "a"]).stdout.contains("dummy-secret"));
    assert_eq!(world.sh("grep -c dummy-secret .git/config"), "2");
}

fn shared_memory_and_signals_reach_only_the_tasks_own_processes(machine: Machine) {
    let world = &machine.world;
    let file = world.sh("file=$(mktemp -p /dev/shm); echo dummy-secret >$file; echo $file");
    let segment = world.sh("ipcmk -M 4096 | grep -o '[0-9]*$'");
    let mut theirs = Command::new("sleep").arg("60").spawn().unwrap();
    let script = r#"
import ctypes, errno, multiprocessing, os, subprocess, sys
from multiprocessing.shared_memory import SharedMemory
file, segment, theirs = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
def fails(call, *arguments):
    try: call(*arguments)
    except OSError as error: return error.errno
assert fails(open, file) and fails(open, file, "r+") and fails(os.unlink, file)
own = SharedMemory(create=True, size=9); own.buf[0] = 7
again = SharedMemory(own.name); assert again.buf[0] == 7
c = ctypes.CDLL(None)
assert os.read(c.open(b"/dev/shm/" + own.name.encode(), 0), 1) == b"\7"
own.unlink(); multiprocessing.get_context("spawn").Lock().acquire()
c.shmat.restype = ctypes.c_long
assert c.shmat(segment, None, 0) == -1 and c.shmctl(segment, 0, None) == -1
made = c.shmget(77, 100000 + theirs, 0o1600)
assert c.shmget(77, 0, 0) == made and c.shmat(made, None, 0) > 0
assert fails(os.kill, theirs, 15) == errno.ESRCH
child = subprocess.Popen(["sleep", "60"], start_new_session=True)
os.killpg(child.pid, 15); assert child.wait() == -15
"#;
    machine.works(&format!("python3 -c '{script}' {file} {segment} {}", theirs.id()));
    let size = 100_000 + theirs.id();
    assert_eq!(theirs.try_wait().unwrap(), None);
    theirs.kill().and_then(|()| theirs.wait()).unwrap();
    assert_eq!(world.sh(&format!("cat {file}; rm {file}; ipcrm -m {segment}")), "dummy-secret");
    assert!(!world.sh("ipcs -m").contains(&format!(" {size} ")));
}
