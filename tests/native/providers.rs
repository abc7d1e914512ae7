//! What each provider demands of a request.

use deepcode_harness::Provider;
use serde_json::{Value, json};

use crate::model::providers::verdict;
use crate::rig::{assert_has, done, failure, playing};
use crate::server::{calls, chat, error, events, read, status, text};
use crate::streams::{message, said, use_responses};
use crate::tasks::MODEL;

pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0";
const CLAUDE: &str = "anthropic/claude-test";

fn tool_use(id: &str) -> Value {
    json!({ "type": "tool_use", "id": id, "name": "read_file" })
}

#[test]
fn the_scripted_models_refuse_what_real_ones_would() {
    let (user, call) = (
        json!({"role": "user", "content": "hi"}),
        json!({"id": "a", "function": {"name": "f", "arguments": "{}"}}),
    );
    let called = json!({"role": "assistant", "tool_calls": [call]});
    let used =
        json!({"role": "assistant", "content": [{"type": "tool_use", "id": "a", "input": {}}]});
    let with_tool = |schema| json!({"max_tokens": 1, "messages": [user], "tools": [{"name": "f", "input_schema": schema}]});
    for (path, body, rule) in [
        ("messages", with_tool(json!({"type": "object", "oneOf": []})), "union"),
        (
            "messages",
            with_tool(json!({"type": "object", "properties": {"ids[]": {}}})),
            "argument's name",
        ),
        ("messages", json!({"max_tokens": 1, "messages": [user, used, user]}), "tool_result"),
        ("completions", json!({"messages": [user, called, user]}), "answered"),
        ("completions", json!({"model": "gemini-3", "messages": [user, called]}), "signed"),
        ("responses", json!({"input": [{"type": "function_call", "call_id": "a"}]}), "output"),
    ] {
        assert_has(&verdict(path, &body).unwrap_err(), rule);
    }
}

#[tokio::test]
async fn anthropic_gets_interleaved_thinking_back_in_its_order() {
    let thought =
        |text| [json!({ "thinking": text }), json!({ "signature": format!("by {text}") })];
    let (thinking, words) = (|| json!({ "type": "thinking" }), || json!({ "type": "text" }));
    let input = [json!({ "partial_json": "{\"file_path\":\"x\"}" })];
    let blocks: [(Value, &[Value]); 6] = [
        (thinking(), &thought("one")),
        (words(), &[json!({ "text": "Fïrst." })]),
        (tool_use("a"), &input),
        (thinking(), &thought("two")),
        (words(), &[json!({ "text": "Second." })]),
        (tool_use("b"), &input),
    ];
    let (server, mut rig) = playing(CLAUDE, [message(&blocks, "tool_use"), said("ok"), said("ok")]);
    rig.turn("go").await;
    // This one is made from the log.
    assert_eq!(rig.turn("more").await, done("ok"));
    let content = server.json(2)["messages"][1]["content"].take();
    let telling = |block: &Value| {
        ["signature", "text", "id"].iter().find_map(|key| block[key].as_str().map(String::from))
    };
    let order: Vec<_> = content.as_array().unwrap().iter().filter_map(telling).collect();
    assert_eq!(order, ["by one", "Fïrst.", "a", "by two", "Second.", "b"]);
}

#[tokio::test]
async fn geminis_calls_have_no_index_and_go_back_signed() {
    let signed = json!({ "google": { "thought_signature": "sig" } });
    let call = |id, extra| {
        let function =
            json!({ "name": "read_file", "arguments": format!("{{\"file_path\":\"{id}\"}}") });
        json!({ "tool_calls": [{ "id": id, "function": function, "extra_content": extra }] })
    };
    let reply = chat([call("a", signed.clone()), call("b", Value::Null)], "stop");
    let (server, mut rig) = playing("gemini/gemini-test", [reply]);
    rig.write("b", "found");
    assert_eq!(rig.turn("go").await, done("done"));
    assert_has(&server.results(1)[1], "found");
    let sent =
        |request| server.json(request)["messages"][2]["tool_calls"][0]["extra_content"].take();
    assert_eq!(sent(1), signed);
    for (request, model, expected) in [
        (2, MODEL, Value::Null),
        (3, "gemini/gemini-other", json!("skip_thought_signature_validator")),
    ] {
        rig.agent.model = Some(model.into());
        assert_eq!(rig.turn("more").await, done("done"));
        assert_eq!(sent(request)["google"]["thought_signature"], expected);
    }
}

#[tokio::test]
async fn geminis_refusal_of_a_key_is_a_failed_login() {
    let body = json!([{ "error": { "code": 400, "message": "API key not valid. Please pass a valid API key." } }]);
    let (_server, mut rig) = playing("gemini/gemini-test", [status(400, "", &body.to_string())]);
    assert_has(&format!("{:?}", rig.turn("go").await), "valid API key.; check GEMINI_API_KEY");
}

#[tokio::test]
async fn a_gateway_that_refuses_the_requests_cache_mark_gets_one_on_the_last_block_or_none() {
    let refusal = || error(400, "cache_control: Extra inputs are not permitted");
    let step = message(&[(tool_use("a"), &[])], "tool_use");
    let (server, mut rig) =
        playing(CLAUDE, [refusal(), step, said("one"), refusal(), said("two"), said("three")]);
    assert_eq!([rig.turn("go").await, rig.turn("more").await], [done("one"), done("two")]);
    let marks = |request: usize| {
        (
            server.json(request)["cache_control"].is_object(),
            server.bodies()[request].matches("cache_control").count(),
        )
    };
    assert_eq!(
        [0, 1, 2, 3, 4].map(marks),
        [(true, 1), (false, 1), (false, 1), (false, 1), (false, 0)]
    );
    assert!(server.json(2)["messages"][2]["content"][0]["cache_control"].is_object());

    let body = json!({ "cache_control": false }).as_object().cloned().unwrap();
    rig.agent.providers.0.insert("anthropic".into(), Provider { body, ..Provider::default() });
    rig.conversation = None;
    rig.turn("anew").await;
    assert_eq!(marks(5), (false, 0));
}

#[tokio::test]
async fn an_ollama_window_that_the_tools_nearly_fill_fails_with_the_way_to_raise_it() {
    let loaded = json!({ "models": [{ "name": "small", "context_length": 1024 }] });
    let (_server, mut rig) =
        playing("ollama/small", [calls(&[read("x")]), status(200, "", &loaded.to_string())]);
    assert_has(&failure(rig.turn("go").await), "OLLAMA_CONTEXT_LENGTH");
}

#[tokio::test]
async fn an_image_is_sent_in_each_apis_form() {
    let arguments = r#"{"file_path":"a.jpg"}"#;
    let item = json!({ "type": "function_call", "call_id": "a", "name": "read_file", "arguments": arguments });
    let completed = |output| json!({ "type": "response.completed", "response": { "id": "r", "model": "m", "status": "completed", "output": output } });
    let responses = events([
        json!({ "type": "response.output_item.done", "output_index": 0, "item": item }),
        completed(json!([item])),
    ]);
    let url = "data:image/png;base64,iVBORw0KGgoAAAA=";
    for (model, reply, place, expected) in [
        (
            CLAUDE,
            message(&[(tool_use("a"), &[json!({ "partial_json": arguments })])], "tool_use"),
            "/messages/2/content/0/content/1/source/media_type",
            "image/png",
        ),
        (MODEL, calls(&[read("a.jpg"), read("none")]), "/messages/5/content/1/image_url/url", url),
        ("openai/responses", responses, "/input/2/output/1/image_url", url),
        (
            "deepseek/deepseek-test",
            calls(&[read("a.jpg")]),
            "/messages/3/content",
            "An image of 11 bytes.\n[This model cannot be shown images.]",
        ),
    ] {
        let (server, mut rig) = playing(model, [reply, error(403, "enough")]);
        model.ends_with("responses").then(|| use_responses(&mut rig));
        rig.write("a.jpg", PNG);
        rig.turn("go").await;
        assert_eq!(server.json(1).pointer(place), Some(&json!(expected)), "{}", server.bodies()[1]);
    }
}

#[tokio::test]
async fn a_model_that_refuses_images_goes_on_without_them() {
    let refusal =
        error(400, "Invalid content type. image_url is only supported by certain models.");
    let (server, mut rig) = playing(MODEL, [calls(&[read("a.png")]), refusal, text("blind")]);
    rig.write("a.png", PNG);
    assert_eq!([rig.turn("go").await, rig.turn("more").await], [done("blind"), done("done")]);
    assert_eq!(
        Vec::from_iter(server.bodies().iter().map(|it| it.contains("base64"))),
        [false, true, false, false]
    );
}
