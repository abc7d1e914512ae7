//! What providers really send: reasoning, errors, and streams that break.

use std::time::{Duration, Instant};

use deepcode_harness::{Api, Provider};
use deepcode_worker::TurnEnd;
use serde_json::{Value, json};

use crate::rig::{KEY, Rig, assert_has, done, failure, playing};
use crate::server::{Answer, call, calls, chat, chunk, error, events, read, status, text, write};

const MODEL: &str = "openai/gpt-test";

/// A Messages stream of these blocks, each with its deltas.
pub fn message(blocks: &[(Value, &[Value])], stop: &str) -> Answer {
    let usage = json!({ "input_tokens": 5, "cache_read_input_tokens": 7, "output_tokens": 1 });
    let mut all = vec![json!({ "type": "message_start", "message": { "usage": usage } })];
    for (block, deltas) in blocks {
        all.push(json!({ "type": "content_block_start", "content_block": block }));
        all.extend(deltas.iter().map(|it| json!({ "type": "content_block_delta", "delta": it })));
        all.push(json!({ "type": "content_block_stop" }));
    }
    all.push(json!({ "type": "message_delta", "delta": { "stop_reason": stop } }));
    events(all.into_iter().chain([json!({ "type": "message_stop" })]))
}

pub fn use_responses(rig: &mut Rig) {
    let provider = Provider { api: Some(Api::Responses), ..Provider::default() };
    rig.agent.providers.0.insert("openai".into(), provider);
}

pub fn said(text: &str) -> Answer {
    message(&[(json!({ "type": "text" }), &[json!({ "text": text })])], "end_turn")
}

#[tokio::test]
async fn anthropics_thinking_goes_back_signed_until_it_is_refused() {
    let redacted = json!({ "type": "redacted_thinking", "data": "xyz" });
    let thinking =
        [json!({ "thinking": "Hm" }), json!({ "thinking": "m." }), json!({ "signature": "sig" })];
    let tool = json!({ "type": "tool_use", "id": "toolu_1", "name": "glob" });
    let reply = message(
        &[
            (json!({ "type": "thinking" }), &thinking),
            (redacted.clone(), &[]),
            (tool, &[json!({ "partial_json": "{\"pat" })]),
        ],
        "tool_use",
    );
    let stale = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block");
    let (server, mut rig) = playing("anthropic/claude-test", [reply, stale, said("ok")]);
    assert_eq!(rig.turn("go").await, done("ok"));
    let content = server.json(1)["messages"][1]["content"].take();
    assert_eq!(content[0], json!({ "type": "thinking", "thinking": "Hmm.", "signature": "sig" }));
    assert_eq!(content[1], redacted);
    assert!(content[2]["input"].is_object());
    assert_eq!(server.json(1)["cache_control"], json!({ "type": "ephemeral" }));
    assert_eq!(server.json(2)["messages"][1]["content"], json!([content[2]]));
}

#[tokio::test]
async fn chat_reasoning_goes_back_in_the_form_that_it_came_in() {
    let detail = |text: &str, signature: Option<&str>| {
        let detail =
            json!({ "type": "reasoning.text", "index": 0, "text": text, "signature": signature });
        json!({ "reasoning": text, "reasoning_details": [detail] })
    };
    let plain = |text: &str| json!({ "reasoning_content": text });
    let cases = [
        ("deepseek/deepseek-flash", [plain("a"), plain("b")], plain("ab")),
        (
            "openrouter/x/y",
            [detail("a", None), detail("b", Some("sig"))],
            detail("ab", Some("sig")),
        ),
        (MODEL, [json!({ "reasoning": "a" }), json!({ "reasoning": "b" })], json!({})),
        (
            "ollama/m",
            [json!({ "reasoning": "a" }), json!({ "reasoning": "b" })],
            json!({ "reasoning": "ab" }),
        ),
    ];
    for (model, deltas, expected) in cases {
        let (name, arguments) = read("x");
        let (server, mut rig) = playing(
            model,
            [chat(deltas.into_iter().chain([call(0, name, &arguments)]), "tool_calls")],
        );
        rig.turn("go").await;
        rig.agent.model = Some("deepseek/other".into());
        rig.turn("more").await;
        // Ollama is also asked for its window.
        let last = server.bodies().len() - 1;
        let [own, other] =
            [last - 1, last].map(|request| server.json(request)["messages"][2].take());
        for field in ["reasoning_content", "reasoning_details"] {
            assert_eq!(own[field], expected[field], "{model}");
        }
        assert_eq!(own["reasoning"] == "ab", model == "ollama/m");
        assert_eq!(other["reasoning_content"], "");
        assert_eq!(other["reasoning_details"], Value::Null);
    }
}

#[tokio::test]
async fn the_responses_api_gets_its_reasoning_and_the_result_of_its_call() {
    let item =
        |item| json!({ "type": "response.output_item.done", "output_index": 0, "item": item });
    let words = |text| json!({ "type": "response.output_text.delta", "delta": text });
    let usage = json!({ "input_tokens": 9, "input_tokens_details": { "cached_tokens": 4 } });
    let response = json!({ "id": "r", "status": "completed", "model": "m", "usage": usage });
    let end = json!({ "type": "response.completed", "response": response });
    let reasoning = item(json!({ "type": "reasoning", "encrypted_content": "blob" }));
    let (name, arguments) = (read("file").0, read("file").1.to_string());
    let call = item(
        json!({ "type": "function_call", "call_id": "c", "name": name, "arguments": arguments }),
    );
    let remark = item(json!({ "type": "message", "phase": "commentary" }));
    let (server, mut rig) = playing(
        MODEL,
        [
            events([words("cut")]),
            events([reasoning, words("Looking."), remark, call, end.clone()]),
            events([words("seen"), end]),
        ],
    );
    use_responses(&mut rig);
    rig.write("file", "text");
    assert_eq!((rig.turn("go").await, rig.usage().cached_tokens), (done("seen"), 8));
    let (body, result) = (
        server.json(2),
        json!({ "type": "function_call_output", "call_id": "c", "output": "1\ttext\n" }),
    );
    assert_eq!(body["input"][1]["encrypted_content"], "blob");
    assert_eq!(body["input"][2]["phase"], "commentary");
    assert_eq!(body["tools"][0]["strict"], false);
    assert_eq!((&body["input"][4], &body["store"]), (&result, &json!(false)));
    assert_eq!(rig.thread().request(2).await.unwrap(), server.bodies()[2]);
}

#[tokio::test]
async fn the_responses_apis_errors_and_refusals_inside_a_stream_are_final() {
    let ended = |status: &str, key: &str, value: Value| {
        let response = json!({ "id": "r", "model": "m", "status": status, key: value });
        json!({ "type": format!("response.{status}"), "response": response })
    };
    let failed = |code, message| {
        events([ended("failed", "error", json!({ "code": code, "message": message }))])
    };
    let refusal = json!({ "type": "response.refusal.delta", "delta": "No." });
    let (server, mut rig) = playing(
        MODEL,
        [
            failed("misalignment_policy_violation", "stopped"),
            events([
                json!({ "type": "error", "code": "project_spend_limit_exceeded", "message": "" }),
            ]),
            failed("rate_limit_exceeded", "Please try again in 2m3s."),
            events([refusal, ended("completed", "output", json!([]))]),
            events([ended(
                "incomplete",
                "incomplete_details",
                json!({ "reason": "content_filter" }),
            )]),
            status(500, "x-should-retry: false\r\n", "broken"),
        ],
    );
    use_responses(&mut rig);
    assert_has(&failure(rig.turn("go").await), "stopped");
    assert!(matches!(rig.turn("go").await, TurnEnd::OutOfQuota { .. }));
    let TurnEnd::RateLimited { retry_after, .. } = rig.turn("go").await else { panic!() };
    assert_eq!(retry_after, Some(Duration::from_secs(123)));
    for cause in ["refused", "refused", "broken"] {
        assert_has(&failure(rig.turn("go").await), cause);
    }
    assert_eq!(server.bodies().len(), 6);
}

#[tokio::test]
async fn a_broken_stream_is_retried_and_none_of_it_is_acted_on() {
    let (name, arguments) = write("half", "");
    let broken = [
        events([chunk(json!({ "content": "half" })), chunk(call(0, name, &arguments))]),
        Answer::Raw(String::new()),
        events([json!({ "error": { "code": 502, "message": "provider down" } })]),
        chat([json!({ "content": "half" })], "insufficient_system_resource"),
        error(500, "oops"),
        Answer::Silence,
    ];
    let (server, mut rig) = playing(MODEL, broken.into_iter().chain([text("whole")]));
    rig.agent.providers.0.insert(
        "openai".into(),
        Provider { timeout: Some(Duration::from_secs(3)), ..Provider::default() },
    );
    assert_eq!(rig.turn("go").await, done("whole"));
    assert_eq!(server.bodies(), vec![server.bodies()[0].clone(); 7]);
    assert!(!rig.path("half").exists());
}

#[tokio::test]
async fn what_a_cut_stream_cost_is_counted() {
    let usage = json!({ "input_tokens": 100, "output_tokens": 1 });
    let start = json!({ "type": "message_start", "message": { "usage": usage } });
    let overloaded = json!({ "type": "error", "error": { "type": "overloaded_error" } });
    let (_server, mut rig) = playing(
        "anthropic/claude-test",
        [events([start.clone()]), events([start, overloaded]), said("ok")],
    );
    assert_eq!(rig.turn("go").await, done("ok"));
    assert_eq!((rig.usage().input_tokens, rig.usage().cached_tokens), (212, 7));
}

#[tokio::test]
async fn retry_after_is_honoured_or_handed_to_the_caller() {
    let limited = |seconds: u32| status(429, &format!("retry-after: {seconds}\r\n"), "slow down");
    let (server, mut rig) = playing(MODEL, [limited(1), text("ok"), limited(900)]);
    let start = Instant::now();
    assert_eq!(rig.turn("go").await, done("ok"));
    assert!(start.elapsed() >= Duration::from_secs(1));
    let TurnEnd::RateLimited { retry_after, .. } = rig.turn("more").await else { panic!() };
    assert_eq!((retry_after, server.bodies().len()), (Some(Duration::from_secs(900)), 3));
}

#[tokio::test]
async fn a_wrong_key_or_model_fails_at_once_with_the_cause() {
    let moved = status(307, "location: /elsewhere\r\n", "");
    let (server, mut rig) = playing(
        MODEL,
        [
            error(401, &format!("Incorrect API key: {KEY}")),
            error(404, "no such model"),
            error(402, "Insufficient Balance"),
            moved,
        ],
    );
    let TurnEnd::LoginFailed { reason } = rig.turn("go").await else { panic!() };
    assert_has(&reason, "Incorrect API key: [key withheld]; check OPENAI_API_KEY");
    assert_has(&failure(rig.turn("go").await), "404 for openai/gpt-test: no such model");
    assert!(matches!(rig.turn("go").await, TurnEnd::OutOfQuota { .. }));
    assert_has(&failure(rig.turn("go").await), "answered 307");
    assert_eq!(server.bodies().len(), 4);
}

#[tokio::test]
async fn a_cut_off_or_refused_reply_is_no_answer() {
    let words = |finish| chat([json!({ "content": "I was" })], finish);
    let refusal = chat([json!({ "refusal": "No." })], "stop");
    let (server, mut rig) =
        playing(MODEL, [words("length"), text(""), text("ok"), words("content_filter"), refusal]);
    assert_eq!(rig.turn("go").await, done("ok"));
    assert_has(&server.last_told(1), "limit on output");
    assert_has(&server.last_told(2), "was empty");
    for _ in 0..2 {
        assert_has(&failure(rig.turn("more").await), "refused");
    }
}

#[tokio::test]
async fn ollama_is_asked_for_its_real_window() {
    let loaded = json!({ "models": [{ "name": "small:latest", "context_length": 4096 }] });
    let (server, mut rig) =
        playing("ollama/small", [calls(&[read("big")]), status(200, "", &loaded.to_string())]);
    rig.write("big", "line\n".repeat(2000));
    assert_eq!(rig.turn("go").await, done("done"));
    assert!(server.results(2)[0].len() < 4096);
}
