//! A reqwest client whose caller sends many requests before it reads a reply.

use std::{io, sync::Arc};

use axum::{Router, body::Body, http::header::CONTENT_TYPE, routing::post};
use bytes::Bytes;
use futures_util::{StreamExt, future::try_join_all, stream};
use serde_json::json;
use tokio::{net::TcpListener, sync::Notify};
use tower_genai::{Budget, Config, GenAiMiddleware, Scope};

use super::biller::*;

/// Less than a usual call holds, so each call has to give its room back before the next is sent.
const ROOM_FOR_ONE: u64 = 5 * TOKENS;

fn reply(text: &str) -> String {
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"});
    json!({"model": "gpt-4o", "choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}).to_string()
}

/// A provider whose replies are labelled as JSON, and a budget for the calls to it.
struct Client {
    http: reqwest_middleware::ClientWithMiddleware,
    url: String,
    budget: Budget,
}

impl Client {
    async fn of(body: impl Fn() -> Body + Clone + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1/chat/completions", listener.local_addr().unwrap());
        let answer = move |_: Bytes| async move { ([(CONTENT_TYPE, "application/json")], body()) };
        tokio::spawn(axum::serve(listener, Router::new().route("/v1/chat/completions", post(answer))).into_future());
        let http = GenAiMiddleware::new().wrap(reqwest::Client::builder().no_proxy()).unwrap();
        Self { http, url, budget: Budget::new().tokens(ROOM_FOR_ONE) }
    }

    async fn send(&self) -> reqwest_middleware::Result<reqwest::Response> {
        let scope = Scope::new().config(priced(Config::new())).budget(self.budget.clone());
        without_hanging(scope.run(self.http.post(&self.url).body(usual_body().to_string()).send())).await
    }
}

#[tokio::test]
async fn replies_that_nobody_has_read_yet_hold_up_no_call() {
    let client = Client::of(|| reply("Hello").into()).await;
    let mut responses = try_join_all([(); 8].map(|()| client.send())).await.unwrap();
    for _ in 0..2 {
        responses.push(client.send().await.unwrap());
    }
    assert!(client.budget.spent().tokens == 100 && holds_nothing(&client.budget), "{:?}", client.budget);
    for response in responses {
        assert_eq!(
            (response.url().as_str(), response.content_length()),
            (&*client.url, Some(reply("Hello").len() as u64))
        );
        assert_eq!(response.text().await.unwrap(), reply("Hello"));
    }
    assert_eq!(client.budget.spent().tokens, 100);
}

#[tokio::test]
async fn the_head_of_a_reply_that_is_still_being_written_is_not_kept_back() {
    let is_done = Arc::new(Notify::new());
    let done = Arc::clone(&is_done);
    let client = Client::of(move || {
        let done = Arc::clone(&done);
        let rest = stream::once(async move { done.notified().await }).map(|()| reply("Hello"));
        Body::from_stream(stream::iter(["\n ".to_owned()]).chain(rest).map(io::Result::Ok))
    });
    let client = client.await;
    let response = client.send().await.unwrap();
    is_done.notify_one();
    assert_eq!(response.text().await.unwrap(), format!("\n {}", reply("Hello")));
    assert_eq!(client.budget.spent().tokens, 10);
}

#[tokio::test]
async fn a_reply_that_breaks_gives_its_start_and_then_its_error() {
    let reset = || stream::once(pause(std::time::Duration::from_millis(50))).map(|()| Err(io::Error::other("reset")));
    let client = Client::of(move || Body::from_stream(stream::iter([Ok("{\"id\"")]).chain(reset()))).await;
    let mut response = client.send().await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), "{\"id\"");
    assert!(response.chunk().await.is_err() && holds_nothing(&client.budget));
}

#[tokio::test]
async fn the_rest_of_a_very_long_reply_is_left_to_its_caller() {
    let long = Bytes::from(reply(&"a".repeat(12 << 20)));
    let sent = long.clone();
    let client = Client::of(move || sent.clone().into()).await;
    let response = client.send().await.unwrap();
    assert!(!holds_nothing(&client.budget));
    assert_eq!(response.content_length(), Some(long.len() as u64));
    assert!(response.bytes().await.unwrap() == long);
    assert_eq!(client.budget.spent().tokens, 10);
}
