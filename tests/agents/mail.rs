//! Messages for Claude Code and Codex in the middle of a turn.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use deepcode_worker::{Stop, TurnEnd};
use serde_json::json;

use crate::bench::Bench;
use crate::model::{Gate, Step, run, say};
use crate::user::{Agent, write};

for_both_agents!(
    a_steer_is_in_the_next_request_in_order_and_as_text,
    a_steer_during_the_answer_gets_an_answer_of_its_own,
    quiet_mail_joins_a_step,
    quiet_mail_adds_no_step,
    mail_that_is_waiting_goes_with_the_prompt,
    a_turn_stopped_in_a_command_takes_new_input_and_its_mail_stays_undelivered,
);

const UNTIL_TOLD: &str = "touch begun; until [ -e go ]; do sleep 0.05; done; echo finished";

fn until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(90), "never happened: {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Waits until a tapped CLI has acknowledged `count` messages after its prompt.
fn until_queued(agent: Agent, tmp: &Path, count: usize) {
    let (sign, count) =
        agent.pick((r#""state":"queued""#, count + 1), (r#""id":"turn/steer""#, count));
    let stream = || fs::read_to_string(tmp.join("jsonl")).unwrap_or_default();
    until("the CLI queues the mail", || stream().matches(sign).count() >= count);
}

fn a_steer_is_in_the_next_request_in_order_and_as_text(agent: Agent) {
    let mut bench = Bench::new(agent);
    bench.user.model.on("toil", [run(UNTIL_TOLD), say("unheeding")]);
    bench.user.model.on("turn left", [say("turned")]);
    let (post, dir, tmp) = (bench.post(), bench.exec_env.dir.clone(), bench.exec_env.tmp.clone());
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            until("the command begins", || dir.join("begun").exists());
            post.send(1, "/clear the table", true);
            until_queued(agent, &tmp, 1);
            post.send(2, "turn left", true);
            until_queued(agent, &tmp, 2);
            write(&dir.join("go"), "");
        });
        bench.tapped(Some("steered"), |bench| bench.turn("toil"))
    });
    let requests = bench.user.model.requests();
    let place = |text| requests[1].body.find(text).unwrap_or_else(|| panic!("{outcome:#?}"));
    assert!(
        place("toil") < place("/clear the table") && place("/clear the table") < place("turn left")
    );
    outcome.assert_answer("turned");
    outcome.assert_responses(2);
    assert_eq!(outcome.delivered, [1, 2]);
    assert!(outcome.has_result("finished"), "{outcome:#?}");
}

fn a_steer_during_the_answer_gets_an_answer_of_its_own(agent: Agent) {
    let mut bench = Bench::new(agent);
    let gate = Gate::default();
    bench.user.model.on("toil", [Step::Wait(gate.clone()), say("too soon")]);
    bench.user.model.on("/usage matters", [run("true"), say("heeded")]);
    let (post, tmp) = (bench.post(), bench.exec_env.tmp.clone());
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            gate.await_arrivals(1);
            post.send(1, "/usage matters", true);
            until_queued(agent, &tmp, 1);
            gate.open();
        });
        bench.tapped(Some("steered-late"), |bench| bench.turn("toil"))
    });
    outcome.assert_answer("heeded");
    outcome.assert_responses(3);
    assert_eq!(outcome.delivered, [1]);
    if let Some(each) = bench.turn("thanks").usage.cost_usd {
        assert!((outcome.usage.cost_usd.unwrap() - 3.0 * each).abs() < 1e-9, "{outcome:#?}");
    }
}

fn quiet_mail_joins_a_step(agent: Agent) {
    let mut bench = Bench::new(agent);
    let gate = Gate::default();
    bench.user.model.on("toil", [Step::Wait(gate.clone()), run(UNTIL_TOLD), say("toiled")]);
    let (post, dir, tmp) = (bench.post(), bench.exec_env.dir.clone(), bench.exec_env.tmp.clone());
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            gate.await_arrivals(1);
            post.send(1, "for your information", false);
            gate.open();
            until_queued(agent, &tmp, 1);
            write(&dir.join("go"), "");
        });
        bench.tapped(Some("informed"), |bench| bench.turn("toil"))
    });
    outcome.assert_answer("toiled");
    outcome.assert_responses(2);
    assert_eq!(outcome.delivered, [1]);
    assert!(bench.user.model.requests()[1].body.contains("for your information"));
}

fn quiet_mail_adds_no_step(agent: Agent) {
    let mut bench = Bench::new(agent);
    let gate = Gate::default();
    bench.user.model.on("toil", [run("true"), Step::Wait(gate.clone()), say("toiled")]);
    let post = bench.post();
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            gate.await_arrivals(1);
            post.send(1, "for your information", false);
            gate.open();
        });
        bench.turn("toil")
    });
    outcome.assert_answer("toiled");
    assert_eq!(bench.user.model.requests().len(), 2);
    assert!(outcome.delivered.is_empty());
}

fn mail_that_is_waiting_goes_with_the_prompt(agent: Agent) {
    let mut bench = Bench::new(agent);
    let post = bench.post();
    post.send(1, "a note", false);
    post.send(2, "an order", true);
    let outcome = bench.turn("toil");
    outcome.assert_responses(1);
    assert_eq!(outcome.delivered, [1, 2]);
    let said = bench.user.model.requests()[0].user_messages();
    assert!(said.iter().any(|text| text.contains("toil\n\na note\n\nan order")), "{said:?}");
}

fn a_turn_stopped_in_a_command_takes_new_input_and_its_mail_stays_undelivered(agent: Agent) {
    let mut bench = Bench::new(agent);
    bench.user.model.on("toil", [run(UNTIL_TOLD)]);
    bench.user.model.on_in("toil", "rest instead", [say("resting")]);
    let (post, dir, tmp) = (bench.post(), bench.exec_env.dir.clone(), bench.exec_env.tmp.clone());
    let stop = Stop::new();
    let stopped = thread::scope(|scope| {
        scope.spawn(|| {
            until("the command begins", || dir.join("begun").exists());
            post.send(1, "one more thing", true);
            until_queued(agent, &tmp, 1);
            stop.terminate();
        });
        bench.tapped(None, |bench| bench.watch("toil", &stop, |_| {}))
    });
    assert_eq!(stopped.end, TurnEnd::Stopped);
    stopped.assert_responses(1);
    assert!(stopped.delivered.is_empty());

    bench.turn("rest instead").assert_answer("resting");
    assert!(!bench.user.model.requests().pop().unwrap().body.contains("one more thing"));
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn codex_names_a_command_that_outlasts_its_turn() {
    let mut bench = Bench::new(Agent::Codex);
    let start = json!({ "cmd": "sleep 600", "yield_time_ms": 250 });
    bench.user.model.on("serve", [Step::Call("exec_command".into(), start), say("serving")]);
    let outcome = bench.recorded("left-running", |bench| bench.turn("serve"));
    outcome.assert_answer("serving");
    assert!(outcome.has_notice("still ran: sleep 600"), "{outcome:#?}");
}
