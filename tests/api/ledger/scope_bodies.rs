//! A handler whose error type is its own does not stream its way out of a scope in silence.

use axum::{body::Body, response::Response};
use futures_util::{TryFutureExt, stream};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};
use tower_genai::{Budget, BudgetLayer, ChatLayer, Config, Scope};

use super::biller::*;
use crate::support::*;

#[derive(Debug)]
struct AppError;

/// The model is called only when the body is read.
async fn handler(biller: Biller) -> Result<Response, AppError> {
    let llm = (BudgetLayer::new(), ChatLayer::new()).layer(biller);
    let answer = fetch(llm, usual_request()).map_ok(http::Response::into_body);
    Ok(Response::new(Body::from_stream(stream::once(answer))))
}

#[tokio::test]
async fn a_scope_that_is_a_layer_or_is_told_of_the_body_covers_it() {
    let (biller, (config, warnings)) = (Biller::usual(Reply::Whole), with_warnings(Config::new()));
    let scope = Scope::new().config(config).budget(Budget::new().calls(0));
    let layered = scope.layer(service_fn(handler)).oneshot(biller.clone()).await.unwrap();
    let told = scope.http_body().run(handler(biller.clone())).await.unwrap();
    refusal(layered.collect().await.map_err(Into::into));
    refusal(told.collect().await.map_err(Into::into));
    assert_eq!((biller.calls(), warnings.try_recv().ok()), (0, None));
}

#[tokio::test]
async fn a_scope_that_cannot_reach_the_body_says_so_once() {
    let (config, warnings) = with_warnings(Config::new());
    for _ in 0..2 {
        let scope = Scope::new().config(config.clone()).budget(Budget::new().calls(0));
        scope.run(handler(Biller::usual(Reply::Whole))).await.unwrap();
    }
    let [warning] = Vec::from_iter(warnings.try_iter()).try_into().unwrap();
    assert!(warning.contains("AppError") && warning.contains("http_body"), "{warning}");
}
