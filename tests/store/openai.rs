//! The async-openai adapter under a stored budget.

use std::{
    future::{Ready, ready},
    time::{Duration, Instant},
};

use async_openai::middleware::HttpRequestFactory;
use http_body_util::BodyExt;
use reqwest::{Request, Response};
use tower::{
    BoxError, Layer, ServiceExt,
    retry::{Policy, RetryLayer},
    util::BoxCloneSyncService,
};
use tower_genai::{AsyncOpenAiLayer, Budget, ChatLayer, Period, usage::Limit};

use crate::{
    biller::*,
    rules::{open_stream, scope},
    server::Server,
    stacks::assert_four_are_served,
    support::*,
};

fn provider(biller: Biller) -> BoxCloneSyncService<Request, Response, BoxError> {
    BoxCloneSyncService::new(tower::service_fn(move |request: Request| {
        let sent = biller.clone().oneshot(http::Request::<reqwest::Body>::try_from(request).unwrap());
        async {
            let (head, body) = sent.await?.into_parts();
            Ok::<_, BoxError>(Response::from(http::Response::from_parts(head, body.collect().await?.to_bytes())))
        }
    }))
}

fn request() -> HttpRequestFactory {
    HttpRequestFactory::new(async || Ok(reqwest::Client::new().post(CHAT_URL).json(&usual_body()).build()?))
}

#[tokio::test]
async fn an_adapter_asks_the_store_for_a_plain_layer_beneath_it() {
    let Some(server) = Server::start() else { return };
    let biller = Biller::usual(Reply::Whole);
    let llm = (AsyncOpenAiLayer::new(), ChatLayer::new()).layer(provider(biller.clone()));
    let ask = async || Ok(llm.clone().oneshot(request()).await?.bytes().await.map(drop)?);
    assert_four_are_served(&server, "adapter", ask).await;
    assert_eq!(biller.calls(), 4);
}

/// Sends a request again, at most this many times, after any status but a success.
#[derive(Clone)]
struct Retries(u8);

impl Policy<Request, Response, BoxError> for Retries {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut Request, result: &mut Result<Response, BoxError>) -> Option<Self::Future> {
        self.0 = self.0.checked_sub(1)?;
        result.as_ref().is_ok_and(|response| !response.status().is_success()).then(|| ready(()))
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        request.try_clone()
    }
}

#[tokio::test]
async fn a_retry_beneath_the_adapter_makes_its_own_number_of_attempts() {
    let Some(server) = Server::start() else { return };
    let (budget, biller) = (server.connect().await.budget("tenant").calls(4), Biller::usual(Reply::Rejected(500)));
    let layers = (AsyncOpenAiLayer::new().max_retries(0), RetryLayer::new(Retries(2)), ChatLayer::new());
    let llm = layers.layer(provider(biller.clone()));
    let ask = async || without_hanging(scope(&budget).run(llm.clone().oneshot(request()))).await;

    _ = ask().await;
    assert_eq!(biller.calls(), 3);
    assert_eq!(refusal(ask().await.map_err(BoxError::from)).limit, Limit::Calls(4));
    assert_eq!((biller.calls(), budget.fetch().await.unwrap().calls_in_flight), (4, 0));
}

#[tokio::test]
async fn a_retry_beneath_the_adapter_does_not_start_again_when_it_finds_no_room() {
    let Some(mut server) = Server::start() else { return };
    let pace = |budget: Budget| budget.calls(120).per(Period::Minute).max_wait(Duration::from_secs(5));
    let cut_off = server.connect().await.while_down(pace(Budget::new())).budget("tenant");
    server.kill();
    cut_off.fetch().await.unwrap_err();
    for budget in [pace(Budget::new()), cut_off] {
        let biller = Biller::usual(Reply::Rejected(500));
        let layers = (AsyncOpenAiLayer::new().max_retries(0), RetryLayer::new(Retries(200)), ChatLayer::new());
        let ask = scope(&budget).run(layers.layer(provider(biller.clone())).oneshot(request()));
        let start = Instant::now();
        let refusal = refusal(without_hanging(ask).await.map_err(BoxError::from));
        assert!(refusal.retry_after().is_some() && start.elapsed() < Duration::from_secs(5), "{}", biller.calls());
    }
}

#[tokio::test]
async fn the_first_attempt_of_a_retry_beneath_the_adapter_waits_for_room() {
    let (budget, biller) = (Budget::new().usd(2.0 * ONE_CALL), Biller::usual(Reply::Rejected(500)));
    let layers = (AsyncOpenAiLayer::new().max_retries(0), RetryLayer::new(Retries(2)), ChatLayer::new());
    let stream = open_stream(&budget).await;
    let mut ask = Box::pin(scope(&budget).run(layers.layer(provider(biller.clone())).oneshot(request())));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut ask).await.is_err());
    drop(stream);
    _ = without_hanging(ask).await;
    assert_eq!(biller.calls(), 3);
}
