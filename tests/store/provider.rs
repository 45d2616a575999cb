//! A provider on loopback that keeps its own bill, and may have a token bucket.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::{Value, json};

use crate::biller::price;

/// The tokens of each prompt, and of each whole reply.
pub(crate) const TOKENS: u64 = 200;

/// Five bytes to a token, for which the estimate of a stopped stream is never short of its bill.
pub(crate) fn text_of(tokens: u64) -> String {
    " word".repeat(tokens as usize)
}

#[derive(Clone)]
pub(crate) struct Provider {
    pub(crate) url: String,
    pub(crate) bill: Arc<Mutex<Bill>>,
}

#[derive(Default)]
pub(crate) struct Bill {
    pub(crate) calls: u64,
    pub(crate) input: u64,
    pub(crate) output: u64,
    pub(crate) throttled: u64,
    /// The tokens for a minute, how many are left, and when that was.
    bucket: Option<(f64, f64, Instant)>,
    /// When each call was let in.
    pub(crate) times: Vec<Instant>,
}

impl Provider {
    pub(crate) fn start(tokens_a_minute: Option<u64>) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let bucket = tokens_a_minute.map(|limit| (limit as f64, limit as f64, Instant::now()));
        let url = format!("http://{}/v1/chat/completions", listener.local_addr().unwrap());
        let bill = Arc::new(Mutex::new(Bill { bucket, ..Bill::default() }));
        let app = Router::new().route("/v1/chat/completions", post(answer)).with_state(Arc::clone(&bill));
        let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), app).await.unwrap() };
        thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve));
        Self { url, bill }
    }

    pub(crate) fn calls(&self) -> u64 {
        self.bill.lock().unwrap().calls
    }

    pub(crate) fn usd(&self) -> f64 {
        let bill = self.bill.lock().unwrap();
        price(bill.input, bill.output)
    }
}

/// Streams the reply in ten pieces, and bills those that are sent. A request's `user` says where to fall silent.
async fn answer(State(bill): State<Arc<Mutex<Bill>>>, request: String) -> Response {
    let silent_after = serde_json::from_str::<Value>(&request).unwrap()["user"].as_u64();
    {
        let bill = &mut *bill.lock().unwrap();
        if let Some((limit, left, then)) = &mut bill.bucket {
            (*left, *then) = (limit.min(*left + then.elapsed().as_secs_f64() * *limit / 60.0), Instant::now());
            if *left < 2.0 * TOKENS as f64 {
                bill.throttled += 1;
                return StatusCode::TOO_MANY_REQUESTS.into_response();
            }
            *left -= 2.0 * TOKENS as f64;
        }
        (bill.calls, bill.input) = (bill.calls + 1, bill.input + TOKENS);
        bill.times.push(Instant::now());
    }
    let event =
        |choices, usage| format!("data: {}\n\n", json!({"model": "gpt-4o", "choices": choices, "usage": usage}));
    let events = async_stream::stream! {
        for piece in 0..10 {
            if silent_after == Some(piece) {
                std::future::pending::<()>().await;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
            bill.lock().unwrap().output += TOKENS / 10;
            yield event(json!([{"index": 0, "delta": {"content": text_of(TOKENS / 10)}}]), json!(null));
        }
        yield event(json!([{"index": 0, "delta": {}, "finish_reason": "stop"}]), json!(null));
        yield event(json!([]), json!({"prompt_tokens": TOKENS, "completion_tokens": TOKENS})) + "data: [DONE]\n\n";
    };
    let body = Body::from_stream(futures_util::StreamExt::map(events, Ok::<_, Infallible>));
    ([("content-type", "text/event-stream")], body).into_response()
}
