//! Nothing that a program starts outlives it, its parent or its supervisor.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use deepcode_worker::{Ended, Process, ProcessError, Program, SandboxMode, Stop, enclosing_scopes};
use rustix::process::{Pid, Signal};
use tokio::io::AsyncReadExt;

use crate::scratch::{SUCCESS, Scratch};

/// Leaves behind one of each kind of stray, and lists them in `pids`.
const STRAYS: &str = r#"
    : >pids
    setsid sh -c 'echo $$ >>pids; exec sleep 300' &
    (sh -c 'echo $$ >>pids; exec env -i sleep 300' &)
    setsid sh -c 'trap "" TERM; echo $$ >>pids; exec sleep 300' &
    setsid sh -c 'echo $$ >>pids; kill -STOP $$' &
    setsid sh -c 'trap "" TERM; echo $$ >>pids; while [ -e pids ]; do sleep 1 & sleep 0.02; done' &
    until [ $(wc -l <pids) = 5 ]; do sleep 0.01; done
    touch ready
"#;

async fn until(what: &str, condition: impl Fn() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("gave up waiting for {what}");
}

async fn start(scratch: &Scratch, script: &str) -> Process {
    let process = scratch.exec_env.spawn(Program::shell(script)).await.unwrap();
    until("the script", || scratch.exec_env.dir.join("ready").exists()).await;
    process
}

/// The processes for which `is_meant` holds of their folder in `/proc`. The ids that a task sees
/// mean nothing outside its namespace.
fn processes(is_meant: impl Fn(&Path) -> bool) -> Vec<Pid> {
    let all = fs::read_dir("/proc").unwrap().flatten().filter(|entry| is_meant(&entry.path()));
    all.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
}

fn alive(dir: &Path) -> usize {
    processes(|it| fs::read_link(it.join("cwd")).is_ok_and(|cwd| cwd == dir)).len()
}

/// The guard and the keeper.
fn supervisors(scratch: &Scratch) -> [Pid; 2] {
    let line = format!("__supervise\0{}\0", scratch.exec_env.scope.display());
    let own = format!("PPid:\t{}\n", std::process::id());
    [true, false].map(|is_guard| {
        let has = |it: &Path, file, text| {
            fs::read_to_string(it.join(file)).is_ok_and(|all| all.contains(text))
        };
        processes(|it| has(it, "cmdline", &line) && has(it, "status", &own) == is_guard)[0]
    })
}

fn lease(path: &Path) -> Arc<File> {
    let file = File::create(path).unwrap();
    file.lock().unwrap();
    Arc::new(file)
}

fn is_held(path: &Path) -> bool {
    File::open(path).unwrap().try_lock().is_err()
}

/// This test binary, set to run only the calling test again, with `ROLE` set.
fn again() -> Vec<String> {
    let test = std::thread::current().name().unwrap().to_owned();
    let binary = std::env::current_exe().unwrap().to_str().unwrap().to_owned();
    vec![binary, "--exact".to_owned(), test]
}
const ROLE: &str = "PROCESS_TEST_ROLE";

#[tokio::test]
async fn strays_end_with_the_program_and_a_bystander_does_not() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let _bystander = start(&other, "touch ready; exec sleep 300").await;
    scratch.sh(STRAYS).await;
    assert_eq!((alive(&scratch.exec_env.dir), alive(&other.exec_env.dir)), (0, 1));
}

#[tokio::test]
async fn a_stop_gives_time_to_clean_up_and_then_insists() {
    let (scratch, stop) = (Scratch::new(), Stop::new());
    let mut process =
        start(&scratch, &format!("trap 'echo >clean; exit' TERM; {STRAYS} wait")).await;
    stop.terminate();
    assert_eq!(process.wait(&stop.child()).await.unwrap(), Ended::Stopped);
    assert!(scratch.exec_env.dir.join("clean").exists());
    assert_eq!(alive(&scratch.exec_env.dir), 0);
}

#[tokio::test]
async fn a_kill_gives_none() {
    let (scratch, stop) = (Scratch::new(), Stop::new());
    let mut process =
        start(&scratch, &format!("trap 'echo >clean; exit' TERM; {STRAYS} wait")).await;
    let abandoned = tokio::time::timeout(Duration::from_millis(5), process.wait(&stop)).await;
    assert!(abandoned.is_err());
    stop.kill();
    assert_eq!(process.wait(&stop).await.unwrap(), Ended::Stopped);
    assert!(!scratch.exec_env.dir.join("clean").exists());
    assert_eq!(alive(&scratch.exec_env.dir), 0);
}

#[tokio::test]
async fn a_process_that_keeps_changing_its_pid_is_caught() {
    for launcher in ["", "setsid"] {
        let (scratch, stop) = (Scratch::new(), Stop::new());
        // It gives up once the scratch folder is gone, should the test fail.
        scratch.write("slots/1/tree/hop", &format!("[ -e hop ] && {launcher} sh hop &"));
        let mut process = start(&scratch, "setsid sh hop; touch ready; sleep 300").await;
        stop.kill();
        let all_gone = async {
            process.wait(&stop).await.unwrap();
            process.stdout.take().unwrap().read_to_end(&mut Vec::new()).await.unwrap();
        };
        tokio::time::timeout(Duration::from_secs(60), all_gone).await.unwrap();
    }
}

#[tokio::test]
async fn the_lease_is_held_until_the_last_stray_is_dead_and_never_inherited() {
    let mut scratch = Scratch::new();
    let lock = scratch.path("the-lease");
    scratch.exec_env.leases.push(lease(&lock));
    let open = scratch.sh("ls -l /proc/$$/fd").await;
    assert!(
        open.contains("pipe:") && !open.contains("the-lease") && !open.contains("socket"),
        "{open}"
    );

    let process = start(&scratch, &format!("{STRAYS} wait")).await;
    scratch.exec_env.leases.clear();
    assert!(is_held(&lock));
    drop(process);
    until("the lease", || !is_held(&lock)).await;
    assert_eq!(alive(&scratch.exec_env.dir), 0);
}

#[tokio::test]
async fn files_that_the_parent_leaks_do_not_reach_the_task() {
    let scratch = Scratch::new();
    let leaked = File::create(scratch.path("checkout/leaked")).unwrap();
    rustix::io::fcntl_setfd(&leaked, rustix::io::FdFlags::empty()).unwrap();
    assert!(!scratch.sh("ls -l /proc/$$/fd").await.contains("leaked"));
}

#[tokio::test]
async fn killing_the_parents_whole_group_ends_the_tree() {
    let mut scratch = Scratch::new();
    if let Some(dir) = std::env::var_os(ROLE) {
        scratch.exec_env.dir = dir.into();
        scratch.exec_env.leases.push(lease(&scratch.exec_env.dir.join("lease")));
        scratch.sh(&format!("{STRAYS} wait")).await;
        unreachable!("the parent is killed first");
    }
    let (argv, dir) = (again(), &scratch.exec_env.dir);
    let mut parent = Command::new(&argv[0]);
    parent.args(&argv[1..]).env(ROLE, dir).env("TMPDIR", &scratch.exec_env.tmp);
    let mut parent = parent.stdout(Stdio::null()).process_group(0).spawn().unwrap();
    until("the script", || dir.join("ready").exists()).await;
    assert!(is_held(&dir.join("lease")));
    rustix::process::kill_process_group(Pid::from_child(&parent), Signal::KILL).unwrap();
    parent.wait().unwrap();
    until("the lease", || !is_held(&dir.join("lease"))).await;
    assert_eq!(alive(dir), 0);
}

#[tokio::test]
async fn killing_either_half_of_the_supervisor_ends_the_tree() {
    for kill_guard in [false, true] {
        let scratch = Scratch::new();
        let mut process = start(&scratch, &format!("{STRAYS} wait")).await;
        let [guard, keeper] = supervisors(&scratch);
        assert_eq!(rustix::process::getsid(Some(guard)).unwrap(), guard);
        assert!(alive(&scratch.exec_env.dir) >= 5);
        // SAFETY: it takes and returns a plain number. rustix's wrapper cannot return session 0,
        // which is ours wherever the session's leader is outside a container.
        assert_ne!(guard.as_raw_pid(), unsafe { libc::getsid(0) });
        rustix::process::kill_process(if kill_guard { guard } else { keeper }, Signal::KILL)
            .unwrap();
        assert!(matches!(process.wait(&Stop::new()).await, Err(ProcessError::SupervisorLost)));
        assert_eq!(alive(&scratch.exec_env.dir), 0);
    }
}

#[tokio::test]
async fn a_task_that_suspends_its_supervisor_still_comes_to_an_end() {
    let mut scratch = Scratch::new();
    scratch.exec_env.mode = SandboxMode::DangerFullAccess;
    scratch.sh("kill -STOP $PPID").await;
}

#[tokio::test]
async fn the_supervisor_shows_no_secret() {
    let mut scratch = Scratch::new();
    scratch.exec_env.mode = SandboxMode::DangerFullAccess;
    scratch.exec_env.env.push(("TOKEN".into(), "hunter2".into()));
    let seen = scratch.sh("cat /proc/$PPID/cmdline /proc/$PPID/environ").await;
    assert!(seen.contains("\0__supervise\0") && !seen.contains("hunter2"));
}

#[tokio::test]
async fn a_descendant_finds_its_scope_with_no_environment_and_no_parent() {
    if std::env::var_os(ROLE).is_some() {
        return fs::write("scope", enclosing_scopes()[0].as_os_str().as_encoded_bytes()).unwrap();
    }
    let mut scratch = Scratch::new();
    scratch.exec_env.readable.push(std::env::current_exe().unwrap());
    let script = format!(r#"(setsid env -i {ROLE}=child "$@" &) | cat"#);
    let mut program = Program::new(["sh", "-c", &script, "sh"]);
    program.argv.extend(again().into_iter().map(Into::into));
    assert_eq!(scratch.run(program).await.0, SUCCESS);
    let seen = fs::read_to_string(scratch.exec_env.dir.join("scope")).unwrap();
    assert_eq!(Path::new(&seen), scratch.exec_env.scope);
    assert!(!enclosing_scopes().contains(&scratch.exec_env.scope));
}
