//! Only the request that queues a background response names its completion window, which has a discount.

use http::Request;
use serde_json::{Value, json};
use tower::Layer;
use tower_genai::ChatLayer;

use super::biller::*;
use crate::support::*;

fn response(status: &str, usage: Value) -> Value {
    json!({"id": "resp_1", "model": "gpt-6.2-sol", "status": status, "usage": usage})
}

/// The cost of a call that is answered with `replies`. Another client fetches each after the first.
async fn cost(window: &str, replies: &[String]) -> f64 {
    let recorder = Recorder::new();
    let config = recorder.config();
    let body = json!({"input": "x", "background": true, "background_options": {"completion_window": window}});
    let mut request = post(RESPONSES_URL, body);
    for reply in replies {
        let client = ChatLayer::new().config(config.clone()).layer(Provider::in_turn([ok(reply.clone())]));
        fetch(client, request).await.unwrap();
        request = Request::get(format!("{RESPONSES_URL}/resp_1")).body(Default::default()).unwrap();
    }
    recorder.records().pop().unwrap().cost_usd().unwrap()
}

#[tokio::test]
async fn the_window_reaches_whichever_exchange_has_the_usage() {
    let queued = response("queued", Value::Null).to_string();
    let done = response("completed", json!({"input_tokens": 10_000, "output_tokens": 1000}));
    let resumed = format!("data: {}\n\n", json!({"type": "response.completed", "response": done}));
    for replies in
        [vec![done.to_string()], vec![queued.clone(), queued.clone(), done.to_string()], vec![queued, resumed]]
    {
        let share = cost("2h", &replies).await / cost("soonest", &replies).await;
        assert!((share - 0.7).abs() < 1e-9, "{share} for {replies:?}");
    }
}
