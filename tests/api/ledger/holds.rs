//! The bound rests on a hold being no less than what the call can be billed, however a request limits its output.

use bytes::Bytes;
use futures_util::{poll, stream};
use http::Request;
use http_body::{Body, Frame};
use http_body_util::StreamBody;
use serde_json::json;
use tower::{BoxError, Layer, ServiceExt};
use tower_genai::{Budget, ChatLayer, Config, Scope, usage::Spent};

use super::biller::*;
use crate::support::*;

const MOST: u64 = 50_000;

/// What a budget holds once the provider has read `request`, and before it answers.
async fn held<B>(request: Request<B>) -> Spent
where
    B: Body<Data = Bytes, Error: Into<BoxError> + Send> + Send + Unpin + 'static,
{
    let (budget, provider) = (Budget::new().usd(100.0), Provider::replying(Script::default().then_hang()));
    let config = Config::new().price(|billed| Some(price(billed.usage.input_tokens?, billed.usage.output_tokens?)));
    let call = ChatLayer::new().layer(provider.clone()).oneshot(request);
    let mut call = Box::pin(Scope::new().config(config).budget(budget.clone()).run(call));
    assert!(poll!(&mut call).is_pending() && provider.requests().len() == 1);
    budget.spent()
}

#[track_caller]
fn assert_covers(held: Spent, output: u64, case: &str) {
    assert!(held.held_tokens >= TOKENS + output && held.held_usd >= price(TOKENS, output), "{case}: {held:?}");
    assert!(held.held_tokens < 2 * output, "{case} holds far more than it can be billed: {held:?}");
}

#[tokio::test]
async fn it_covers_the_prompt_and_the_longest_reply_in_each_format() {
    let (text, model) = (text_of(TOKENS), "m");
    let messages = json!([{"role": "user", "content": text}]);
    let gemini = "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent";
    let contents = json!([{"parts": [{"text": text}]}]);
    for (url, body, choices) in [
        (CHAT_URL, json!({"model": model, "messages": messages, "max_tokens": MOST}), 1),
        (CHAT_URL, json!({"model": model, "messages": messages, "max_completion_tokens": MOST}), 1),
        (CHAT_URL, json!({"model": model, "messages": messages, "max_tokens": MOST, "n": 3}), 3),
        (RESPONSES_URL, json!({"model": model, "input": text, "max_output_tokens": MOST}), 1),
        ("https://api.anthropic.com/v1/messages", json!({"model": model, "messages": messages, "max_tokens": MOST}), 1),
        (gemini, json!({"contents": contents, "generationConfig": {"maxOutputTokens": MOST, "candidateCount": 2}}), 2),
    ] {
        assert_covers(held(post(url, body)).await, choices * MOST, url);
    }
}

/// Such a call is let through before its body has been read, when only its headers are known.
#[tokio::test]
async fn a_request_that_is_streamed_holds_for_its_length_and_the_allowance() {
    let body = json!({"model": "m", "messages": [{"role": "user", "content": text_of(MOST)}]}).to_string();
    let frames = Vec::from_iter(body.as_bytes().chunks(500).map(Bytes::copy_from_slice));
    let frames = stream::iter(frames.into_iter().map(|frame| Ok::<_, BoxError>(Frame::data(frame))));
    let request = Request::post(CHAT_URL).header("content-length", body.len()).body(StreamBody::new(frames));
    let held = held(request.unwrap()).await;
    assert!(held.held_tokens >= MOST + 4096 && held.held_usd >= price(MOST, 4096), "{held:?}");
}
