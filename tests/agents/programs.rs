//! Shell commands as workers, and stand-ins for a CLI that misbehaves.

use deepcode_worker::{Activity, CommandBackend, Stop, TurnEnd, TurnEvent};

use crate::bench::{Bench, Outcome};
use crate::user::{Agent, User, write_script};

const RESULT: &str = r#"echo '{"type":"result","is_error":false,"result":"fine"}'"#;

fn stand_in(script: &str) -> Bench {
    let user = User::new();
    let program = user.root.join("claude");
    write_script(&program, script);
    Bench::with(Agent::Claude, user, program)
}

fn command(text: &str) -> Outcome {
    stand_in("").take(&CommandBackend, text, &Stop::new(), |_| {})
}

fn failed(reason: &str) -> TurnEnd {
    TurnEnd::Failed { reason: reason.to_owned() }
}

#[test]
fn a_commands_answer_is_the_end_of_its_output() {
    assert_eq!(command("true").end, TurnEnd::Done { answer: None });
    let outcome = command("seq 100000");
    let TurnEnd::Done { answer: Some(answer) } = &outcome.end else { panic!("{:?}", outcome.end) };
    assert!(answer.len() <= 4096 && answer.ends_with("99999\n100000"), "{answer}");
    assert!(matches!(&outcome.activities[0], Activity::Output { text } if text.starts_with("1\n")));
}

#[test]
fn a_failed_command_is_quoted() {
    let outcome = command("echo fine; echo broken >&2; exit 3");
    assert_eq!(outcome.end, failed("the command ended with exit code 3:\n  | fine\n  | broken"));
}

#[test]
fn a_command_can_be_stopped() {
    let stop = Stop::new();
    let outcome =
        stand_in("").take(&CommandBackend, "echo; sleep 600", &stop, |_| stop.terminate());
    assert_eq!(outcome.end, TurnEnd::Stopped);
}

#[test]
fn a_flood_and_garbage_do_not_end_the_turn_or_fill_memory() {
    let flood = "head -c 200000000 /dev/zero; echo; head -c 20000000 /dev/zero >&2";
    let outcome = stand_in(&format!(r"{flood}; printf '\377{{\n[1]\n'; {RESULT}")).turn("work");
    outcome.assert_answer("fine");
    assert!(outcome.has_notice("skipped a message"));
    assert!(outcome.activities.contains(&Activity::Output { text: "\u{fffd}{\n".to_owned() }));
    if let Ok(status) = std::fs::read_to_string("/proc/self/status") {
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let kilobytes: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
        assert!(kilobytes < 150_000, "{kilobytes} KB");
    }
}

#[test]
fn exit_code_zero_is_not_a_finished_turn() {
    let outcome = stand_in("echo 'unknown option' >&2").turn("work");
    let reason = "claude ended with exit code 0 before its turn was over: unknown option";
    assert_eq!(outcome.end, failed(reason));
}

#[test]
fn a_cli_that_lingers_after_its_answer_is_ended() {
    stand_in(&format!("{RESULT}; sleep 600")).turn("work").assert_answer("fine");
}

#[test]
fn a_cli_that_reads_nothing_and_ignores_signals_is_still_stopped() {
    let stop = Stop::new();
    let mut bench = stand_in("trap '' TERM; echo '{}'; sleep 600");
    let outcome = bench.watch(&"long ".repeat(200_000), &stop, |event| {
        if *event == TurnEvent::Alive {
            stop.terminate();
        }
    });
    assert_eq!(outcome.end, TurnEnd::Stopped);
}
