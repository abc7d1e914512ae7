//! The variables that a task sees.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use deepcode_worker::Program;

use crate::scratch::Scratch;

async fn variables(scratch: &Scratch, mut program: Program) -> HashMap<String, OsString> {
    program.argv = vec!["/usr/bin/env".into()];
    let (_, output) = scratch.run(program).await;
    let pairs = output.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.into())).collect()
}

#[tokio::test]
async fn secrets_are_withheld_unless_asked_for() {
    let mut scratch = Scratch::new();
    let withheld = ["GITHUB_TOKEN", "SSH_AUTH_SOCK", "DEEPCODE_RUN", "GIT_DIR", "CARGO_TARGET_DIR"];
    let kept = ["GIT_AUTHOR_NAME", "NPM_TOKEN", "MY_A_SECRET", "AGENT_API_KEY"];
    for name in withheld.iter().chain(&kept) {
        scratch.inherit(name, "x");
    }
    scratch.exec_env.pass_env = ["NPM_TOKEN", "MY_*", "GIT_*"].map(String::from).to_vec();
    scratch.exec_env.env.push(("DEEPCODE_TOKEN".into(), "ours".into()));
    let program = Program { keep_env: vec!["AGENT_*".to_owned()], ..Program::default() };
    let seen = variables(&scratch, program).await;
    assert_eq!(withheld.map(|name| seen.get(name)), [None; 5]);
    assert_eq!(kept.map(|name| &seen[name]), ["x"; 4]);
    assert_eq!(seen["DEEPCODE_TOKEN"], "ours");
    assert_eq!(seen["PWD"], scratch.exec_env.dir);
    scratch.sh("test $TMPDIR -ef $ROOT/slots/1/tmp").await;
}

#[tokio::test]
async fn nothing_points_into_the_checkout_or_another_slot() {
    let mut scratch = Scratch::new();
    scratch.link("alias", "checkout");
    scratch.inherit("PATH", "$ROOT/checkout/node_modules/.bin:/usr/bin:$ROOT/slots/2/bin:/bin");
    scratch.inherit("NODE_PATH", "$ROOT/alias/lib:$ROOT/slots/1/tree/lib:$ROOT/checkout2");
    scratch.inherit("PYTHONPATH", "$ROOT/checkout/src:");
    scratch.inherit("PROJECT", "$ROOT/checkout");
    scratch.inherit("ADDRESS", "http://localhost:80/a::b");
    let seen = variables(&scratch, Program::default()).await;
    assert_eq!(seen["PATH"], "/usr/bin:/bin");
    assert_eq!(seen["NODE_PATH"], scratch.expand("$ROOT/slots/1/tree/lib:$ROOT/checkout2"));
    assert_eq!(seen["ADDRESS"], "http://localhost:80/a::b");
    assert_eq!([seen.get("PYTHONPATH"), seen.get("PROJECT")], [None, None]);
}

#[tokio::test]
async fn git_keeps_its_settings_but_no_secret_and_waits_for_nobody() {
    let mut scratch = Scratch::new();
    let settings = [("user.name", "Ada"), ("user.email", "a@b"), ("http.extraHeader", "hunter2")];
    scratch.inherit("GIT_CONFIG_COUNT", "3");
    for (index, (key, value)) in settings.iter().enumerate() {
        scratch.inherit(&format!("GIT_CONFIG_KEY_{index}"), key);
        scratch.inherit(&format!("GIT_CONFIG_VALUE_{index}"), value);
    }
    scratch.inherit("GIT_EDITOR", "false");
    scratch.inherit("GIT_ASKPASS", "echo");
    let output = scratch
        .sh("git init -q; git commit -q --allow-empty -m one; git commit -q --allow-empty --amend
             git log --format=by:%an; env
             printf 'protocol=https\\nhost=example.invalid\\n' | git credential fill || true")
        .await;
    assert!(output.contains("by:Ada") && !output.contains("hunter2"), "{output}");
    assert!(output.contains("terminal prompts disabled"), "{output}");
}

#[tokio::test]
async fn a_virtualenv_in_the_checkout_serves_until_the_slot_has_its_own() {
    let mut scratch = Scratch::new();
    scratch.inherit("VIRTUAL_ENV", "$ROOT/checkout/.venv");
    scratch.inherit("PATH", "$ROOT/checkout/.venv/bin:/usr/bin");
    for place in ["checkout", "slots/1/tree"] {
        scratch.write(&format!("{place}/.venv/pyvenv.cfg"), "");
        let seen = variables(&scratch, Program::default()).await;
        assert_eq!(seen["PATH"], scratch.expand(&format!("$ROOT/{place}/.venv/bin:/usr/bin")));
        assert_eq!(seen.get("VIRTUAL_ENV"), None);
        assert!(Path::new(&seen["PYTHONPATH"]).join("sitecustomize.py").is_file());
    }
}

#[tokio::test]
async fn a_shared_cargo_target_becomes_an_ignored_folder_in_the_slot() {
    let scratch = Scratch::new();
    assert_eq!(scratch.sh("echo ${CARGO_BUILD_TARGET_DIR-unset}; ls").await, "unset\n");
    scratch.write("home/.cargo/config.toml", "build.target-dir = '/shared'");
    let script = "git init -q; touch $CARGO_BUILD_TARGET_DIR/a; git status -s; ls target/cargo";
    assert_eq!(scratch.sh(script).await, "a\n");

    // The folder is made outside the sandbox, so a task must not be able to choose where.
    scratch.sh("rm -r target; ln -s $ROOT/checkout target").await;
    scratch.sh("mkdir $TMPDIR/target; test $CARGO_BUILD_TARGET_DIR -ef $TMPDIR/target").await;
    assert!(!scratch.path("checkout/cargo").exists());
}

#[tokio::test]
#[ignore = "needs python3"]
async fn editable_installs_of_the_checkout_import_the_slots_code() {
    for venv in ["checkout/.venv", "elsewhere"] {
        let mut scratch = Scratch::new();
        let mut create = std::process::Command::new("python3");
        create.args(["-m", "venv", "--without-pip"]).arg(scratch.path(venv));
        assert!(create.status().unwrap().success());
        let library = std::fs::read_dir(scratch.path(venv).join("lib")).unwrap().next().unwrap();
        let packages = library.unwrap().path().join("site-packages");
        let files = [
            ("dependency.py", ""),
            ("project.pth", "$ROOT/checkout/src\nimport __editable___finder\n"),
            ("__editable___finder.py", "MAPPING = {'other': '$ROOT/checkout/lib'}"),
        ];
        for (name, text) in files {
            std::fs::write(packages.join(name), scratch.expand(text).as_encoded_bytes()).unwrap();
        }
        scratch.write("checkout/src/project.py", "print('checkout')");
        scratch.write("checkout/src/deleted.py", "");
        scratch.write("slots/1/tree/src/project.py", "print('slot')");
        scratch.inherit("VIRTUAL_ENV", &format!("$ROOT/{venv}"));
        scratch.inherit("PATH", &format!("$ROOT/{venv}/bin"));
        let script = "python -c 'import dependency, project, __editable___finder as f
print(*f.MAPPING.values())'; ! python -c 'import deleted' 2>/dev/null";
        assert_eq!(*scratch.sh(script).await, scratch.expand("slot\n$ROOT/slots/1/tree/lib\n"));
    }
}
