//! A download of any size holds one result at a time.

use std::{
    convert::Infallible,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, service_fn};
use tower_genai::ChatLayer;

use super::files::*;
use crate::support::*;

const RESULTS: u64 = 50_000;
/// A set takes nine bytes a slot, and may have over half of its slots free.
const REMEMBERED_BYTES: u64 = RESULTS * 20;

/// `result` has the number 77777, which is replaced in each copy.
fn holds_under_a_mebibyte(url: &str, [start, between, end]: [&str; 3], result: Value, text_bytes: usize) {
    let template = result.to_string().replace("SECRET \\\"", &"x".repeat(text_bytes));
    let results = Vec::from_iter((0..RESULTS).map(|number| template.replace("77777", &number.to_string())));
    let body = Bytes::from([start, &results.join(between), end].concat());
    assert!(body.len() > RESULTS as usize * text_bytes);

    let (recorder, tokens) = (Recorder::new(), Arc::new(AtomicU64::new(0)));
    let sum = Arc::clone(&tokens);
    let config = recorder.without_hook().on_usage(move |record| _ = sum.fetch_add(record.input_tokens(), Relaxed));
    let layer = ChatLayer::new().config(config);
    // The first price of a model loads its part of the table.
    let warm = async { download(&layer, url, &[start, &template, end].concat()).await };
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(warm);

    let provider = service_fn(|_| {
        let body = body.clone();
        let frames = (0..body.len()).step_by(16 << 10).map(move |at| body.slice(at..body.len().min(at + (16 << 10))));
        let frames = stream::iter(frames.map(|data| Ok::<_, Infallible>(Frame::data(data))));
        ready(Ok::<_, Infallible>(Response::new(StreamBody::new(frames))))
    });
    let used = allocation_counter::measure(|| {
        let mut received = layer.layer(provider).oneshot(get(url)).now_or_never().unwrap().unwrap().into_body();
        while received.frame().now_or_never().unwrap().is_some() {}
    });

    assert_eq!([tokens.load(Relaxed), recorder.billed().0 as u64], [(RESULTS + 1) * 1000; 2]);
    let kept = used.bytes_current.unsigned_abs();
    println!("{} bytes: {} at the peak, {kept} kept", body.len(), used.bytes_max);
    assert!(kept < REMEMBERED_BYTES && used.bytes_max < kept + (1 << 20), "{used:?}");
}

#[test]
fn a_file_of_50_000_results() {
    holds_under_a_mebibyte(OPENAI, ["", "\n", "\n"], openai_chat(77777), 10);
}

#[test]
fn a_document_of_50_000_results() {
    let result = json!({"response": gemini(77777)});
    holds_under_a_mebibyte(
        GEMINI,
        [r#"{"response":{"inlinedResponses":{"inlinedResponses":["#, ",", "]}}}"],
        result,
        10,
    );
}

#[test]
#[ignore = "it takes 600 MB of memory to build the file"]
fn a_file_of_200_megabytes() {
    holds_under_a_mebibyte(OPENAI, ["", "\n", "\n"], openai_chat(77777), 4000);
}
