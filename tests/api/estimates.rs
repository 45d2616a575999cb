//! The built-in rule gives the figures that `docs/billing.md` states.

use serde_json::{Value, json};
use tower::Layer;
use tower_genai::ChatLayer;

use crate::support::*;

/// The estimated input and output of a request of `request_bytes`, whose stream has 900 bytes of text and no usage.
async fn estimate(mut request: Value, request_bytes: usize) -> (u64, u64) {
    (request["stream"], request["messages"]) = (json!(true), json!([{"role": "user", "content": ""}]));
    request["messages"][0]["content"] = " ".repeat(request_bytes - request.to_string().len()).into();
    let event = json!({"choices": [{"index": 0, "delta": {"content": "x".repeat(900)}, "finish_reason": "stop"}]});
    let provider = Provider::replying(Script::new([format!("data: {event}\n\n"), "data: [DONE]\n\n".to_owned()]));
    let recorder = Recorder::new();
    let client = ChatLayer::new().config(recorder.config().on_warning(|_| ())).include_usage(false).layer(provider);
    fetch(client, post("https://api.openai.com/v1/chat/completions", request)).await.unwrap();
    let estimate = recorder.records()[0].estimate.unwrap();
    (estimate.input_tokens, estimate.output_tokens)
}

#[tokio::test]
async fn an_estimate_goes_by_size_model_and_reasoning_level_and_stays_within_max_tokens() {
    for (request, bytes, expected) in [
        (json!({"model": "gpt-4o"}), 1_160, (212, 200)),
        (json!({"model": "llama3"}), 260, (32, 200)),
        (json!({"model": "llama3"}), 1_160, (512, 200)),
        (json!({"model": "claude-sonnet-4-6"}), 260, (32, 300)),
        (json!({"model": "gpt-5", "reasoning_effort": "low"}), 260, (32, 200)),
        (json!({"model": "gpt-5", "reasoning_effort": "high"}), 260, (32, 600)),
        (json!({"model": "gpt-5", "reasoning_effort": "high", "max_tokens": 250}), 260, (32, 250)),
    ] {
        assert_eq!(estimate(request.clone(), bytes).await, expected, "{request}");
    }
}
