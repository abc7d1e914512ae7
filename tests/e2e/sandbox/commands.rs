//! `doctor`, `allow`, and the question at the terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;

use serde_json::json;

use super::Machine;
use super::internet::Site;
use crate::support::{World, task};

on_every_machine!(
    doctor_names_the_level,
    doctor_explains_why_a_check_differs_in_a_slot,
    doctor_names_the_file_that_a_skipped_test_looked_for
);

/// A terminal that anyone may open, and its path.
pub fn terminal() -> (File, String) {
    let master = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    let mut index: libc::c_uint = 0;
    // SAFETY: the request writes one number.
    unsafe {
        assert_eq!(
            [
                libc::unlockpt(master.as_raw_fd()),
                libc::ioctl(master.as_raw_fd(), libc::TIOCGPTN, &mut index)
            ],
            [0, 0]
        )
    };
    let name = format!("/dev/pts/{index}");
    rustix::fs::chmod(&name, rustix::fs::Mode::from_raw_mode(0o666)).unwrap();
    (master, name)
}

fn doctor_names_the_level(mut machine: Machine) {
    let ran = machine.world.run(&["doctor"]).exits(0);
    let words = if machine.is_full {
        ["full (", "namespaces"]
    } else {
        ["basic (Landlock", "for the full level"]
    };
    ran.says(words[0]).says(words[1]);

    machine.world.refused_calls = vec![libc::SYS_unshare, libc::SYS_landlock_create_ruleset];
    machine.world.solo("touch a").exits(2).says("cannot sandbox tasks").says("danger-full-access");
}

fn doctor_explains_why_a_check_differs_in_a_slot(machine: Machine) {
    let (world, site) = (&machine.world, Site::new());
    let test = format!(
        "curl -sf localhost:{} && echo && echo 2 passed || echo 1 passed, 1 skipped",
        site.port
    );
    world.commit(&format!(
        "echo .env >.gitignore; touch .env; echo \"check = '{test}'\" >deepcode.toml"
    ));
    let remedy = format!("localhost:{}", site.port);
    let ran = world.run(&["doctor", "--check"]).exits(2);
    ran.says("(2 passed)")
        .says("(1 passed, 1 skipped)")
        .says(&format!("deepcode allow {remedy}"))
        .says(".worktreeinclude");
    world.run(&["allow", &remedy]).exits(0);
    assert!(!world.run(&["doctor", "--check"]).exits(0).stdout.contains("difference"));
}

fn doctor_names_the_file_that_a_skipped_test_looked_for(machine: Machine) {
    let world = &machine.world;
    let test = "cd; test -e samples && echo 2 passed || echo 1 passed, 1 skipped";
    world.commit(&format!("mkdir ~/samples; echo \"check = '{test}'\" >deepcode.toml"));
    let remedy = format!("deepcode allow {}/home/samples", world.root.display());
    world.run(&["doctor", "--check"]).exits(2).says(&remedy);
}

#[test]
#[ignore = "needs root and a network of its own: run .ci/sandbox"]
fn a_person_is_asked_while_the_task_waits_and_the_answer_is_kept() {
    let (Machine { world, .. }, site) = (Machine::called("full_as_root"), Site::new());
    let get = |host| format!("curl -sf http://{host}.public.test:{}/", site.port);
    let (mut master, name) = terminal();
    let mut swarm = world.command("deepcode");
    let script = format!("{} >a && ! {1} && ! {1}", get("yes"), get("no"));
    let open =
        || File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(&name).unwrap();
    swarm.args(["swarm", "--command", &script]).stdin(open()).stdout(open()).stderr(open());
    let take_terminal = || {
        Ok(rustix::process::setsid()
            .and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))?)
    };
    // SAFETY: both are plain system calls.
    let mut child = unsafe { swarm.pre_exec(take_terminal) }.spawn().unwrap();
    drop(swarm);
    let (mut shown, mut buffer, mut answers) = (String::new(), [0; 4096], vec!["n\n", "y\n"]);
    while let Ok(count @ 1..) = master.read(&mut buffer) {
        shown += &String::from_utf8_lossy(&buffer[..count]);
        if shown.matches("[y/N]").count() + answers.len() > 2 {
            master
                .write_all(answers.pop().expect("it asks once for each host").as_bytes())
                .unwrap();
        }
    }
    assert!(child.wait().unwrap().success() && answers.is_empty(), "{shown}");
    assert_eq!(world.file("main", "a").unwrap(), "hello");
    assert_eq!(
        world.json(&["allow"]).json()["allowed"]["network"],
        json!([format!("yes.public.test:{}", site.port)])
    );
}

#[test]
fn allow_keeps_the_config_as_it_was_written_and_holds_for_one_repository() {
    let world = World::new();
    let config = "~/.config/deepcode/config.toml";
    world.sh(&format!("printf '# Mine.\\r\\njobs = 2 # few\\r\\n' >../dotfile; ln -sf $PWD/../dotfile {config}; git init -q ../other"));
    for _ in 0..2 {
        world.run(&["allow", "https://A.example/path", "*.b.example", "../other"]).exits(0);
    }
    let allowed = json!({"network": ["a.example", "*.b.example"], "readable": [world.root.join("other")], "writable": []});
    assert_eq!(world.json(&["allow"]).json()["allowed"], allowed);
    assert!(
        world
            .sh(&format!("test -L {config}; cat {config}"))
            .replace('\r', "")
            .starts_with("# Mine.\njobs = 2 # few\n")
    );
    world.run(&["-C", "../other", "allow"]).exits(0).says("Nothing");
    for (target, cause) in
        [("a b", "write a host as"), ("./missing", "does not exist"), ("README", "also a file")]
    {
        world.run(&["allow", target]).exits(2).says(cause);
    }
    world.run(&["allow", "--write", "./README"]).exits(2).says("no task may write");
    world.solo("deepcode allow c.example").exits(1).says("a task cannot");
}

#[test]
fn a_checkouts_config_cannot_widen_what_is_read_or_reached() {
    let world = World::new();
    for line in ["network = 'open'", "network = ['a.example']", "readable = ['../home']"] {
        world.commit(&format!("echo \"{line}\" >deepcode.toml"));
        world.solo("true").exits(2).says("would widen the sandbox");
    }
    world.commit("echo \"repositories.x.network = ['a.example']\" >deepcode.toml");
    world.solo("true").exits(2).says("unknown key");
    world.commit("rm deepcode.toml");
    let widening = json!({"name": "a", "command": "true", "network": "open"});
    world.swarm(json!([widening, task("b", "true")])).exits(2).says("network");
}
