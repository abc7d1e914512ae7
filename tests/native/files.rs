//! The file tools, which run outside the sandbox and are held to it, and permissions.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use deepcode_harness::{Approval, Approver, Mode, Provider, Question};
use deepcode_worker::{BoxFuture, SandboxMode};
use serde_json::json;

use crate::rig::{KEY, Rig, assert_has};
use crate::server::{bash, read, write};

#[tokio::test]
async fn file_tools_write_exactly_where_commands_can() {
    for (mode, allowed) in [
        (SandboxMode::ReadOnly, 2),
        (SandboxMode::WorkspaceWrite, 4),
        (SandboxMode::DangerFullAccess, 8),
    ] {
        let mut rig = Rig::offline();
        rig.exec_env.mode = mode;
        rig.write("../../extra/keep", "");
        rig.exec_env.writable = vec![rig.path("../../extra").canonicalize().unwrap()];
        symlink("../../checkout", rig.path("out")).unwrap();
        symlink("../../checkout/new", rig.path("dangling")).unwrap();
        let places = [
            "../tmp/a",
            "~/a",
            "a",
            "../../extra/a",
            "../a",
            "out/a",
            "dangling",
            "out/.git/config",
        ];
        let results = rig.call(&places.map(|place| write(place, "x"))).await;
        let by_tool = Vec::from_iter(results.iter().map(|result| result.starts_with("Wrote")));
        let results = rig.call(&places.map(|place| bash(&format!("echo x > {place}")))).await;
        let by_command = Vec::from_iter(results.iter().map(|result| result == "[no output]"));
        assert_eq!(by_tool, by_command, "{mode}");
        assert_eq!(by_tool, Vec::from_iter((0..8).map(|index| index < allowed)), "{mode}");
    }
}

#[tokio::test]
async fn a_folder_that_turns_into_a_link_leads_no_write_outside() {
    let mut rig = Rig::offline();
    fs::create_dir(rig.path("folder")).unwrap();
    symlink("../../checkout", rig.path("link")).unwrap();
    let (dir, over) = (rig.exec_env.dir.clone(), Arc::new(AtomicBool::new(false)));
    let is_over = over.clone();
    let swapper = std::thread::spawn(move || {
        let (dir, flags) = (fs::File::open(dir).unwrap(), rustix::fs::RenameFlags::EXCHANGE);
        while !is_over.load(Ordering::Relaxed) {
            rustix::fs::renameat_with(&dir, "folder", &dir, "link", flags).unwrap();
            std::thread::yield_now();
        }
    });
    let results = rig.call(&vec![write("folder/file", "x"); 100]).await;
    over.store(true, Ordering::Relaxed);
    swapper.join().unwrap();
    assert!(results.iter().any(|result| !result.starts_with("Wrote")));
    assert!(!rig.path("../../checkout/file").exists());
}

#[tokio::test]
async fn sensitive_files_are_denied_whatever_the_rules_and_the_sandbox() {
    let mut rig = Rig::offline();
    rig.exec_env.mode = SandboxMode::DangerFullAccess;
    rig.rules(&["allow *"]);
    for name in [
        "../../home/.ssh/config",
        "../../home/.config/gh/hosts.yml",
        "../../home/.npmrc",
        "api/.env.local",
    ] {
        rig.write(name, "hush");
    }
    rig.write("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\nhush\n");
    rig.write(".npmrc", "//example.com/:_authToken=hush");
    rig.write("server.pem", "subject=x\n-----BEGIN PRIVATE KEY-----\nhush\n");
    rig.write(".envrc", "export KEY=hush");
    rig.write(".env.example", "hush=");
    symlink("../../home/.ssh", rig.path("innocent")).unwrap();
    symlink("api/.env.local", rig.path("notes")).unwrap();
    let calls = [
        read("~/.ssh/config"),
        read("api/../../../home/.config/gh/hosts.yml"),
        read("~/.npmrc"),
        read("innocent/config"),
        read("notes"),
        read("deploy"),
        read(".npmrc"),
        read("server.pem"),
        read(".envrc"),
        write("deploy", ""),
        write(".env", ""),
        write("~/.docker/config.json", ""),
        ("grep", json!({ "pattern": ".", "path": "notes" })),
    ];
    rig.call(&calls).await.iter().for_each(|result| assert_has(result, "may hold credentials"));
    let search = |path| ("grep", json!({ "pattern": "hush", "path": path }));
    assert_eq!(
        rig.call(&[search("."), search("~")]).await,
        [".env.example:1:hush=", "Nothing matches."]
    );
}

#[tokio::test]
async fn keys_reach_no_command_no_result_and_no_log() {
    let mut rig = Rig::offline();
    let provider = Provider { key_env: Some("LAB".into()), ..Provider::default() };
    rig.agent.providers.0.insert("lab".into(), provider);
    rig.exec_env.inherited.push(("LAB".into(), "plain".into()));
    rig.exec_env.pass_env = vec!["OPENAI_*".into()];
    rig.write("leak", format!("{KEY}\n").repeat(5000));
    let results = rig
        .call(&[
            bash("echo \"<$LAB$OPENAI_API_KEY>\""),
            bash("cat leak"),
            read("/proc/self/environ"),
        ])
        .await;
    assert_eq!(results[0], "<>\n");
    assert_has(&results[1], "[key withheld]");
    assert_has(&results[2], "denied");
    assert!(!format!("{:?}", rig.events).contains(KEY));
    for entry in fs::read_dir(rig.state_dir().join("native")).unwrap() {
        let content = fs::read(entry.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&content).contains(KEY));
    }
}

#[tokio::test]
async fn a_large_result_spills_to_a_file_that_can_be_paged() {
    let mut rig = Rig::offline();
    let result = rig.call(&[bash("seq 100000")]).await.remove(0);
    assert!(result.len() < 20_000 && result.starts_with("1\n2\n") && result.ends_with("100000\n"));
    let file = result.split_once("lines, in ").unwrap().1.split_once(']').unwrap().0;
    let pages = rig
        .call(&[
            ("read_file", json!({ "file_path": file, "offset": 50000, "limit": 1 })),
            read(file),
        ])
        .await;
    assert_eq!(
        pages[0],
        "50000\t50000\n[Lines 50000 to 50000 of 100000. Read on with offset 50001.]"
    );
    assert!(pages[1].len() <= 32 << 10 && pages[1].ends_with(".]"));
}

#[tokio::test]
async fn searches_follow_git_and_the_rules_and_odd_files_do_no_harm() {
    let mut rig = Rig::offline();
    for name in ["src/a.rs", "src/gen/b.rs", "target/c.rs", "private/d.rs", "run.sh"] {
        rig.write(name, "first\r\nNeedle\r\n");
    }
    rig.write(".gitignore", "target/\ngen\n");
    rig.write("blob.rs", "Needle\0");
    rig.rules(&["deny read_file(private)"]);
    fs::set_permissions(rig.path("run.sh"), fs::Permissions::from_mode(0o750)).unwrap();
    let edit =
        json!({ "file_path": "run.sh", "old_string": "first\nNeedle", "new_string": "a\nb" });
    let results = rig
        .call(&[
            bash("mkfifo src/.gitignore"),
            ("glob", json!({ "pattern": "*.rs" })),
            ("grep", json!({ "pattern": "^needle$", "ignore_case": true, "glob": "*.rs" })),
            ("glob", json!({ "pattern": "*", "path": "target" })),
            read("src/.gitignore"),
            read("private/d.rs"),
            ("edit_file", edit),
        ])
        .await;
    assert_eq!(results[1..4], ["blob.rs\nsrc/a.rs", "src/a.rs:2:Needle", "target/c.rs"]);
    assert_has(&results[4], "not a regular file");
    assert_eq!(results[5], "Denied: the rule `deny read_file(private)`.");
    assert_eq!(rig.read("run.sh"), "a\r\nb\r\n");
    assert_eq!(rig.path("run.sh").metadata().unwrap().permissions().mode() & 0o777, 0o750);
}

struct Answers(Mutex<Vec<Approval>>);

impl Approver for Answers {
    fn ask<'a>(&'a self, _: &'a Question) -> BoxFuture<'a, Approval> {
        Box::pin(async { self.0.lock().unwrap().remove(0) })
    }
}

#[tokio::test]
async fn only_an_approval_lets_a_write_run_and_only_once() {
    let mut rig = Rig::offline();
    rig.agent.permissions.mode = Mode::Default;
    assert_has(&rig.call(&[write("log", "")]).await[0], "unavailable");
    let answers = vec![
        Approval::AllowedOnce,
        Approval::Rejected(Some("not twice".into())),
        Approval::Cancelled,
        Approval::Unavailable,
    ];
    rig.agent.host.approver = Some(Arc::new(Answers(answers.into())));
    let append = || bash("echo x >> log");
    let results = rig.call(&[append(), append(), append(), append(), bash("cat log")]).await;
    let expected = ["[no output]", "rejected: not twice", "cancelled", "unavailable"];
    results.iter().zip(expected).for_each(|(result, part)| assert_has(result, part));
    assert_eq!(results[4], "x\n");

    rig.agent.permissions.mode = Mode::Plan;
    let results = rig.call(&[append(), write("log", ""), read("log")]).await;
    assert!(results[0].contains("plan mode") && results[1].contains("plan mode"));
    assert_eq!(results[2], "1\tx\n");
}

#[tokio::test]
async fn a_command_that_only_reads_does_not_see_what_read_file_would_refuse() {
    let mut rig = Rig::offline();
    for name in [".env", "deep/er/.env.local", "plain"] {
        rig.write(name, format!("KEY=in-{name}\n"));
    }
    let results = rig.call(&[bash("grep -rs KEY ."), bash("cat .en*")]).await;
    assert_has(&results[0], "KEY=in-plain");
    assert!(
        !results.concat().contains("KEY=in-.env") && !results.concat().contains("KEY=in-deep"),
        "{results:?}"
    );
}

#[tokio::test]
async fn file_tools_and_commands_mean_the_same_by_tmpdir_and_home() {
    let mut rig = Rig::offline();
    rig.write("../../home/notes", "theirs");
    let tmp = rig.call(&[bash("printf $TMPDIR")]).await.remove(0);
    let notes = rig.path("../../home/notes").canonicalize().unwrap().display().to_string();
    let calls = [
        write(&format!("{tmp}/a"), "one"),
        write("~/b", "two"),
        bash("cat $TMPDIR/a ~/b"),
        read(&notes),
    ];
    let results = rig.call(&calls).await;
    assert_eq!(results[2], "onetwo");
    assert_has(&results[3], &format!("`deepcode allow {notes}`"));
}
