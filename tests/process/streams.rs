//! Starting programs, and their input, output and exit.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use deepcode_worker::{Ended, Exit, ProcessError, Program, Stop};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::scratch::{SUCCESS, Scratch};

#[tokio::test]
async fn both_streams_arrive_in_order_with_the_exit_code() {
    let script = "echo 1; echo 2 >&2; echo 3 >/dev/stdout; echo 4 >/dev/stderr; cat; exit 7";
    let result = Scratch::new().run(Program::shell(script)).await;
    assert_eq!(result, (Ended::Exited(Exit::Code(7)), "1\n2\n3\n4\n".to_owned()));
}

#[tokio::test]
async fn death_by_signal_is_reported_and_spares_the_supervisor() {
    let mut scratch = Scratch::new();
    scratch.exec_env.mode = deepcode_worker::SandboxMode::DangerFullAccess;
    let (ended, _) = scratch.run(Program::shell("kill -9 0")).await;
    assert_eq!(ended, Ended::Exited(Exit::Signal(9)));
    assert_eq!(Exit::Signal(9).to_string(), "signal 9 (SIGKILL)");
}

#[tokio::test]
async fn a_closed_pipe_ends_its_writer_quietly() {
    assert_eq!(Scratch::new().sh("yes | head -n 1").await, "y\n");
}

#[tokio::test]
async fn large_and_broken_output_comes_in_bounded_whole_chunks() {
    let script =
        r"yes €€€€ | head -n 100000; head -c 200000 /dev/zero | tr '\0' '\377'; printf '\342'";
    let scratch = Scratch::new();
    let mut all = String::new();
    let mut collect = |chunk: &str| {
        assert!(chunk.len() <= 64 * 1024);
        all += chunk;
    };
    let mut program = Program::shell(script);
    program.env.push(("LC_ALL".into(), "C".into()));
    assert_eq!(scratch.exec_env.run(program, &Stop::new(), &mut collect).await.unwrap(), SUCCESS);
    assert!(all == "€€€€\n".repeat(100_000) + &"\u{fffd}".repeat(200_001));
}

#[tokio::test]
async fn a_command_may_be_long_or_look_like_a_flag() {
    let scratch = Scratch::new();
    let long = format!("# {}\ncat; echo done", "x".repeat(3_000_000));
    assert_eq!(scratch.sh(&long).await, "done\n");
    assert_eq!(fs::read_dir(&scratch.exec_env.tmp).unwrap().count(), 0);
    let (ended, output) = scratch.run(Program::shell("-x")).await;
    assert_eq!(ended, Ended::Exited(Exit::Code(127)), "{output}");
}

#[tokio::test]
async fn what_cannot_start_says_why() {
    let mut scratch = Scratch::new();
    let missing = scratch.exec_env.spawn(Program::new(["no-such-program"])).await.err().unwrap();
    assert!(matches!(missing, ProcessError::NotFound { program } if program == "no-such-program"));

    let plain = scratch.write("plain", "");
    fs::set_permissions(&plain, fs::Permissions::from_mode(0o644)).unwrap();
    let refused = scratch.exec_env.spawn(Program::new([plain])).await.err().unwrap();
    assert!(matches!(refused, ProcessError::CannotExecute { .. }), "{refused}");
    let refused = scratch.exec_env.spawn(Program::shell("echo \0")).await.err().unwrap();
    assert!(matches!(refused, ProcessError::CannotExecute { .. }), "{refused}");

    fs::remove_dir(&scratch.exec_env.dir).unwrap();
    let gone = scratch.exec_env.spawn(Program::shell("true")).await.err().unwrap();
    assert!(matches!(gone, ProcessError::Folder { path, .. } if path == scratch.exec_env.dir));

    scratch.exec_env.supervisor = scratch.path("nothing");
    let lost = scratch.exec_env.spawn(Program::shell("true")).await.err().unwrap();
    assert!(matches!(lost, ProcessError::SupervisorStart { .. }), "{lost}");
}

#[tokio::test]
async fn a_spawned_program_can_be_talked_to() {
    let scratch = Scratch::new();
    let mut process = scratch.exec_env.spawn(Program::new(["cat"])).await.unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    process.stdin.as_mut().unwrap().write_all(b"ping\n").await.unwrap();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "ping");
    process.stdin = None;
    assert_eq!(lines.next_line().await.unwrap(), None);
    for _ in 0..2 {
        assert_eq!(process.wait(&Stop::new()).await.unwrap(), SUCCESS);
    }
}

#[tokio::test]
async fn capture_feeds_input_and_keeps_to_its_limit() {
    let (scratch, stop) = (Scratch::new(), Stop::new());
    let input = [0xff, 0, b'\n'].repeat(500_000);
    let capture =
        |script| scratch.exec_env.capture(Program::shell(script), &input, input.len(), &stop);

    let captured = capture("seq 100000 >&2; cat").await.unwrap();
    assert!(captured.ended == SUCCESS && captured.stdout == input);
    assert!(captured.stderr.len() == 16 * 1024 && captured.stderr.ends_with("\n100000\n"));
    assert_eq!(capture("true").await.unwrap().ended, SUCCESS);
    assert!(matches!(capture("yes").await, Err(ProcessError::OutputTooLarge { .. })));
    assert!(!stop.is_requested());
}

#[tokio::test]
async fn nothing_starts_once_stopped() {
    let (scratch, stop) = (Scratch::new(), Stop::new());
    stop.terminate();
    let ended = scratch.exec_env.run(Program::shell("touch ran"), &stop, &mut |_| {}).await;
    assert_eq!(ended.unwrap(), Ended::Stopped);
    assert!(!scratch.exec_env.dir.join("ran").exists());
}
