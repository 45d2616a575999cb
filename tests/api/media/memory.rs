//! Media is searched past and never held, so neither its size nor its number of frames costs memory.

use allocation_counter::{AllocationInfo, measure};
use futures_util::FutureExt;
use http_body::Body;
use http_body_util::BodyExt;
use tower::{BoxError, ServiceExt, service_fn};
use tower_genai::RequestBody;

use super::*;

const MIB: u64 = 1 << 20;

async fn drain(body: impl Body) {
    let mut body = std::pin::pin!(body);
    while body.frame().await.is_some() {}
}

/// What one call allocates, with and without content. The bodies exist before the count starts.
fn cost(request: Request<Full<Bytes>>, reply: impl Into<Bytes>, frame: usize) -> (AllocationInfo, UsageRecord) {
    let frames = |bytes: &Bytes| Script::new(bytes.chunks(frame).map(|chunk| bytes.slice_ref(chunk)));
    let request = request.map(|body| frames(&body.collect().now_or_never().unwrap().unwrap().to_bytes()));
    let (recorder, reply) = (Recorder::new(), frames(&reply.into()));
    let costs = [ContentMode::NoContent, ContentMode::SpanOnly].map(|mode| {
        let (request, mut reply) = (request.clone(), Some(reply.clone()));
        let provider = service_fn(move |request: Request<RequestBody<Script>>| {
            let response = Response::new(reply.take().unwrap());
            drain(request.into_body()).map(|()| Ok::<_, BoxError>(response))
        });
        let layer = ChatLayer::new().config(recorder.config().capture_content(mode));
        // The first call makes the SDK's instruments.
        let first = service_fn(|_| async { Ok::<_, BoxError>(ok(chat_reply(1, 1))) });
        fetch(layer.layer(first), chat_request()).now_or_never().unwrap().unwrap();
        let llm = layer.layer(provider);
        // The frames are freed during the call, which would hide as much growth. The total cannot be hidden.
        measure(|| async { drain(llm.oneshot(request).await.unwrap().into_body()).await }.now_or_never().unwrap())
    });
    (costs.into_iter().max_by_key(|cost| cost.bytes_total).unwrap(), recorder.records().remove(1))
}

fn base64(len: usize) -> String {
    "aB3+".repeat(len / 4)
}

#[test]
fn an_upload_of_25_mb_adds_under_1_mib() {
    let file = b"\r\n--edg\0".repeat(25_000_000 / 8);
    let as_form = upload(&openai("audio/transcriptions"), FORM, form(&[("file", &file), ("model", b"m")]));
    let as_json = post(&openai("images/edits"), format!(r#"{{"image": "{}", "model": "m"}}"#, base64(25_000_000)));
    for request in [as_form, as_json] {
        let (cost, record) = cost(request, "{}", 8192);
        assert_eq!(record.items[0].model.as_deref(), Some("m"));
        assert!(cost.bytes_total < MIB && cost.count_total < 1000, "{cost:?}");
    }
}

#[test]
fn an_image_reply_of_10_mb_adds_under_1_mib() {
    let usage = r#""usage": {"input_tokens": 5, "output_tokens": 9}"#;
    let plain = |count: usize| {
        let images = vec![format!(r#"{{"b64_json": "{}"}}"#, base64(10_000_000 / count)); count];
        format!(r#"{{"data": [{}], {usage}}}"#, images.join(","))
    };
    let event =
        format!("data: {{\"type\": \"image_edit.completed\", \"b64_json\": \"{}\", {usage}}}\n\n", base64(10_000_000));
    for (reply, images) in [(plain(1), 1), (plain(10), 10), (event, 1)] {
        let (cost, record) = cost(post(&openai("images/edits"), r#"{"model": "m"}"#), reply, 4096);
        assert_eq!((record.items[0].units.images, record.output_tokens()), (images, 9));
        assert!(cost.bytes_total < MIB && cost.count_total < 1000, "{images} images: {cost:?}");
    }
}

#[test]
fn frames_of_audio_allocate_nothing() {
    let (cost, record) = cost(post(&openai("audio/speech"), r#"{"input": "hi"}"#), vec![0xFF; 10_000_000], 1024);
    assert_eq!(record.items[0].units.characters, 2);
    assert!(cost.bytes_total < MIB && cost.count_total < 1000, "{cost:?}");
}
