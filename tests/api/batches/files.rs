//! Each provider's results, and a way to download them.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use serde_json::{Value, json};
use tower::Layer;
use tower_genai::ChatLayer;

use crate::support::*;

pub(crate) const OPENAI: &str = "https://api.openai.com/v1/files/file-1/content";
pub(crate) const ANTHROPIC: &str = "https://api.anthropic.com/v1/messages/batches/msgbatch_1/results";
pub(crate) const GEMINI: &str = "https://generativelanguage.googleapis.com/v1beta/batches/b1";
pub(crate) const GEMINI_FILE: &str =
    "https://generativelanguage.googleapis.com/download/v1beta/files/batch-b1:download?alt=media&key=SECRET";
pub(crate) const MISTRAL: &str = "https://api.mistral.ai/v1/batch/jobs/j1?inline=true";
pub(crate) const XAI: &str = "https://api.x.ai/v1/batches/batch_1/results";

/// Content with all that could mislead a reader of lines or brackets.
const TEXT: &str = "SECRET \"results\": [{\\\n}]} é";

pub(crate) fn chat(number: u32, model: &str) -> Value {
    json!({
        "id": format!("chatcmpl-{number}"), "object": "chat.completion", "model": model, "service_tier": "default",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": TEXT}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
    })
}

pub(crate) fn openai(number: u32, body: Value) -> Value {
    json!({
        "id": format!("batch_req_{number}"), "custom_id": format!("SECRET-{number}"),
        "response": {"status_code": 200, "body": body}, "error": null,
    })
}

pub(crate) fn openai_chat(number: u32) -> Value {
    openai(number, chat(number, "gpt-4o-mini"))
}

pub(crate) fn anthropic(number: u32) -> Value {
    let message = json!({
        "id": format!("msg_{number}"), "type": "message", "model": "claude-haiku-4-5", "stop_reason": "end_turn",
        "content": [{"type": "text", "text": TEXT}], "usage": {"input_tokens": 1000, "output_tokens": 100},
    });
    json!({"custom_id": format!("SECRET-{number}"), "result": {"type": "succeeded", "message": message}})
}

pub(crate) fn gemini(number: u32) -> Value {
    json!({
        "responseId": format!("r{number}"), "modelVersion": "gemini-2.5-flash",
        "candidates": [{"content": {"parts": [{"text": TEXT}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 60, "thoughtsTokenCount": 40},
    })
}

pub(crate) fn gemini_batch(model: &str, results: Value) -> String {
    let output = json!({"inlinedResponses": {"inlinedResponses": results}});
    let metadata = json!({"model": format!("models/{model}"), "output": output});
    format!("{:#}", json!({"name": "batches/b1", "metadata": metadata, "done": true, "response": output}))
}

pub(crate) fn xai(number: u32) -> Value {
    let mut reply = chat(number, "grok-4.3");
    reply["usage"]["cost_in_usd_ticks"] = json!(5_000_000);
    json!({"batch_request_id": format!("SECRET-{number}"), "batch_result": {"response": {"chat_get_completion": reply}}})
}

pub(crate) fn lines(results: impl IntoIterator<Item = Value>) -> String {
    results.into_iter().map(|result| format!("{result}\n")).collect()
}

/// Each has two results of 1,000 and 100 tokens, around one that failed.
pub(crate) fn every_kind() -> [(&'static str, String); 6] {
    let error = json!({"code": 3, "message": "SECRET"});
    let refused = json!({"custom_id": "x", "response": {"status_code": 400, "body": {"error": error}}});
    let expired = json!({"custom_id": "x", "response": null, "error": error});
    let mistral = |number| openai(number, chat(number, "mistral-large-latest"));
    let inlined = json!([{"response": gemini(1)}, {"error": error}, {"response": gemini(2)}]);
    let failed = json!({"batch_request_id": "x", "batch_result": {"error": error}});
    [
        (OPENAI, lines([openai_chat(1), refused.clone(), expired, openai_chat(2)])),
        (ANTHROPIC, lines([anthropic(1), json!({"custom_id": "x", "result": {"type": "expired"}}), anthropic(2)])),
        (GEMINI, gemini_batch("gemini-2.5-flash", inlined)),
        (GEMINI_FILE, lines([json!({"key": "SECRET", "response": gemini(1)}), error, gemini(2)])),
        (MISTRAL, json!({"id": "j1", "errors": [], "outputs": [mistral(1), refused, mistral(2)]}).to_string()),
        (XAI, json!({"results": [xai(1), failed, xai(2)], "pagination_token": null}).to_string()),
    ]
}

pub(crate) fn get(url: &str) -> Request<Full<Bytes>> {
    Request::get(url).body(Full::default()).unwrap()
}

pub(crate) fn traced() -> (Recorder, ChatLayer) {
    let recorder = Recorder::new();
    let layer = ChatLayer::new().config(recorder.config());
    (recorder, layer)
}

pub(crate) fn cut(body: &[u8], size: usize) -> Script {
    Script::new(body.chunks(size).map(Bytes::copy_from_slice))
}

/// Also checks that the caller gets the same bytes.
pub(crate) async fn download_with(layer: &ChatLayer, url: &str, headers: &[(&str, &str)], body: &[u8], size: usize) {
    let head = headers.iter().fold(Response::builder(), |head, &(name, value)| head.header(name, value));
    let provider = Provider::in_turn([head.body(cut(body, size)).unwrap()]);
    assert_eq!(fetch(layer.layer(provider), get(url)).await.unwrap().body(), body);
}

pub(crate) async fn download(layer: &ChatLayer, url: &str, body: &str) {
    download_with(layer, url, &[], body.as_bytes(), usize::MAX).await;
}

pub(crate) fn completeness(recorder: &Recorder) -> Vec<bool> {
    recorder.records().iter().map(|record| record.is_complete).collect()
}
