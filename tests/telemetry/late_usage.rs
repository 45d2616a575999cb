//! Shutting down waits for the usage of a stream that its caller dropped at the finish reason.

use std::{env, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::runtime::Builder;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_genai::{ChatLayer, Telemetry};

use crate::{
    app::{self, ENDPOINT, INPUT_TOKENS},
    collector::{Answer, Collector},
};

const FINISH: &str = r#"{"id":"c","choices":[{"index":0,"delta":{"content":"Hi"},"finish_reason":"stop"}]}"#;
const USAGE: &str = r#"{"id":"c","choices":[],"usage":{"prompt_tokens":7,"completion_tokens":3}}"#;

async fn stop_at_the_finish_reason(usage_after: Duration) {
    let provider = service_fn(async |_| {
        let events = [(Duration::ZERO, FINISH), (usage_after, USAGE), (Duration::ZERO, "[DONE]")];
        let frames = stream::iter(events).then(async |(delay, event)| {
            tokio::time::sleep(delay).await;
            Ok::<_, BoxError>(Frame::data(Bytes::from(format!("data: {event}\n\n"))))
        });
        Ok::<_, BoxError>(Response::new(StreamBody::new(frames.boxed())))
    });
    // The URL is only a label: the provider is the function above.
    let body = Full::<Bytes>::from(r#"{"model":"gpt-4o-mini","stream":true,"messages":[]}"#);
    let request = Request::post("https://api.openai.com/v1/chat/completions").body(body).unwrap();
    ChatLayer::new().layer(provider).oneshot(request).await.unwrap().frame().await.unwrap().unwrap();
}

/// Runs an application that shuts down right after the drop, and returns whether its one span has the usage.
fn has_usage(ending: &str, usage_after_ms: &str) -> bool {
    let collector = Collector::start(Answer::Accept);
    let output = app::run(&[(ENDPOINT, &collector.url), ("ENDING", ending), ("DELAY", usage_after_ms)], || {
        let (ending, delay) = (env::var("ENDING").unwrap(), env::var("DELAY").unwrap().parse().unwrap());
        let mut runtime =
            if ending == "blocking" { Builder::new_multi_thread() } else { Builder::new_current_thread() };
        runtime.enable_all().build().unwrap().block_on(async {
            let telemetry = Telemetry::from_env().unwrap();
            stop_at_the_finish_reason(Duration::from_millis(delay)).await;
            if ending == "async" { telemetry.shutdown().await } else { telemetry.blocking_shutdown() }.unwrap();
        });
    });
    let spans = collector.accepted(|export| &export.spans);
    assert_eq!((spans.len(), &*output.stderr), (1, ""), "{ending}");
    let has_usage = app::spans_with(&collector, INPUT_TOKENS) == 1;
    assert_eq!(app::spans_with(&collector, "tower_genai.estimated_usage.input_tokens"), usize::from(!has_usage));
    has_usage
}

#[test]
fn the_span_is_exported_with_usage_that_comes_soon() {
    assert!(has_usage("async", "50") && has_usage("blocking", "50"));
}

#[test]
fn the_span_is_exported_with_an_estimate_if_shutting_down_blocks_the_only_thread_that_could_read_on() {
    assert!(!has_usage("blocking the only thread", "50"));
}
