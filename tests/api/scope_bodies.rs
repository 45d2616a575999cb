//! A scope around a handler also covers the work that the response's body does later.

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::body::Incoming;
use tower::{BoxError, Layer, service_fn};
use tower_genai::{Config, ContinueTraceLayer, Scope};

use crate::support::*;

fn calls_later(config: Config) -> impl Stream<Item = Result<Bytes, BoxError>> {
    stream::once(async move { spend(&config, 7, 3).await.map(|()| Bytes::from("done")) })
}

fn tenants(recorder: &Recorder) -> Vec<Option<String>> {
    recorder.records().iter().map(|record| record.scope.text("tenant").map(str::to_owned)).collect()
}

#[cfg(feature = "axum")]
#[tokio::test]
async fn in_axum_as_a_layer_and_in_a_middleware() {
    use axum::{Router, body::Body, extract, middleware, routing::post as on_post};

    let recorder = Recorder::new();
    let config = recorder.config();
    let app =
        Router::new().route("/v1/chat/completions", on_post(async move || Body::from_stream(calls_later(config))));
    let by_request = async |request: extract::Request, next: middleware::Next| {
        let scope = Scope::new().attribute("tenant", request.method().to_string());
        scope.run(async { Ok::<_, http::StatusCode>(next.run(request).await) }).await
    };
    for app in [app.clone().layer(Scope::new().attribute("tenant", "acme")), app.layer(middleware::from_fn(by_request))]
    {
        assert_eq!(fetch(hyper_client(), post(&chat_url(serve(app).await), "")).await.unwrap().body(), "done");
    }
    assert_eq!(tenants(&recorder), [Some("acme".into()), Some("POST".into())]);
}

#[tokio::test]
async fn in_any_server_and_for_a_plain_stream() {
    let recorder = Recorder::new();
    let (config, scope) = (recorder.config(), Scope::new().attribute("tenant", "acme"));
    let handler = service_fn(move |_: Request<Incoming>| {
        let body = StreamBody::new(calls_later(config.clone()).map_ok(Frame::data).boxed());
        std::future::ready(Ok::<_, std::convert::Infallible>(Response::new(body)))
    });
    let server = serve(scope.clone().http_body().layer(handler)).await;
    fetch(hyper_client(), post(&chat_url(server), "")).await.unwrap();
    let stream = scope.run_stream(async { Ok::<_, BoxError>(calls_later(recorder.config())) }).await.unwrap();
    assert_eq!(stream.count().await, 1);
    assert_eq!(tenants(&recorder), [Some("acme".into()), Some("acme".into())]);
}

#[tokio::test]
async fn a_served_body_keeps_the_scope_around_it_when_no_trace_arrives() {
    let recorder = Recorder::new();
    let config = recorder.config();
    let handler = service_fn(move |_: Request<Incoming>| {
        let body = StreamBody::new(calls_later(config.clone()).map_ok(Frame::data).boxed());
        std::future::ready(Ok::<_, std::convert::Infallible>(Response::new(body)))
    });
    let server = serve((Scope::new().attribute("tenant", "acme"), ContinueTraceLayer::new()).layer(handler)).await;
    fetch(hyper_client(), post(&chat_url(server), "")).await.unwrap();
    assert_eq!(tenants(&recorder), [Some("acme".into())]);
}
