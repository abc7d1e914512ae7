//! CLIs that are started from an argument template.

use deepcode_worker::{Stop, Template, TurnEnd};

use crate::bench::{Bench, Outcome};
use crate::user::{Agent, User};

fn bench() -> Bench {
    Bench::with(Agent::Claude, User::new(), "unused".into())
}

fn template(script: &str, arguments: &[&str]) -> Template {
    let argv = ["bash", "-c", script, "agent"].into_iter().chain(arguments.iter().copied());
    Template { argv: argv.map(Into::into).collect(), ..Template::default() }
}

fn turn(bench: &Bench, template: &Template, prompt: &str) -> Outcome {
    bench.take(template, prompt, &Stop::new(), |_| {})
}

#[track_caller]
fn assert_failure(outcome: Outcome, words: &str) {
    assert!(
        matches!(&outcome.end, TurnEnd::Failed { reason } if reason.contains(words)),
        "{outcome:#?}"
    );
}

#[test]
fn a_prompt_is_one_argument_and_never_a_flag_or_a_command() {
    let mut bench = bench();
    bench.next.model = Some("{{prompt}}".into());
    let echo = template(r#"cat; printf '%s|' "$#" "$@""#, &["--model={{model}}", "{{prompt}}"]);
    let text = "say \"$(touch ran)\"; `touch ran` * {{model}}\n日本";
    turn(&bench, &echo, text).assert_answer(&format!("2|--model={{{{prompt}}}}|{text}|"));
    for prompt in ["--version please", "@arguments.txt", "logout", ""] {
        let expected = format!("2|--model={{{{prompt}}}}|Your task:\n\n{prompt}|");
        turn(&bench, &echo, prompt).assert_answer(&expected);
    }
    assert!(!bench.exec_env.dir.join("ran").exists());
    assert_failure(turn(&bench, &echo, &"long ".repeat(40_000)), "stdin");
}

#[test]
fn a_prompt_of_any_length_goes_to_stdin_and_the_answer_is_the_end_of_stdout() {
    let prompt = "a line\n".repeat(50_000) + "the end";
    let outcome = turn(&bench(), &template("cat; echo noise >&2", &[]), &prompt);
    let TurnEnd::Done { answer: Some(answer) } = outcome.end else { panic!("{:?}", outcome.end) };
    assert!(answer.len() <= 64 * 1024 && answer.ends_with("a line\nthe end"));
    turn(&bench(), &template("echo unread", &[]), &prompt).assert_answer("unread");
}

#[test]
fn a_model_is_neither_ignored_nor_left_empty() {
    let mut bench = bench();
    assert_failure(turn(&bench, &template("true", &["{{model}}"]), "work"), "set `model`");
    bench.next.model = Some("large".into());
    assert_failure(turn(&bench, &template("true", &[]), "work"), "add {{model}}");
}

#[test]
fn it_gets_its_own_variables_and_folders_and_can_fail_or_be_stopped() {
    let mut bench = bench();
    bench.user.set("ITS_API_KEY", "mine");
    let state = bench.user.root.join("own");
    std::fs::create_dir(&state).unwrap();
    let script = r#"touch "$OWN/file" && echo "$ITS_API_KEY[$ANTHROPIC_API_KEY]" >&2; exit 3"#;
    let agent = Template {
        env: vec![("OWN".into(), state.display().to_string())],
        keep_env: vec!["ITS_*".into()],
        state: vec![state],
        ..template(script, &[])
    };
    assert_failure(turn(&bench, &agent, "work"), "bash ended with exit code 3: mine[]");

    let stop = Stop::new();
    let stopped =
        bench.take(&template("echo; sleep 600", &[]), "work", &stop, |_| stop.terminate());
    assert_eq!(stopped.end, TurnEnd::Stopped);
}
