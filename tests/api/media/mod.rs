//! Images, audio, Interactions and the other billed APIs.

mod audio;
mod forms;
mod images;
mod interactions;
mod memory;
mod others;
mod totals;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use serde_json::{Value, json};
use tower::Layer;
use tower_genai::{ChatLayer, ContentMode, usage::UsageRecord};

use crate::support::*;

const UNREAD: &str = "tower_genai.unread";
const FORM: &str = "multipart/form-data; boundary=edge";

fn openai(path: &str) -> String {
    format!("https://api.openai.com/v1/{path}")
}

fn get(url: &str) -> Request<Full<Bytes>> {
    Request::get(url).body(Full::default()).unwrap()
}

/// The parts named `file` and `image[]` are files.
fn form(fields: &[(&str, &[u8])]) -> Vec<u8> {
    let part = |&(name, value): &(&str, &[u8])| {
        let file = if matches!(name, "file" | "image[]") { "; filename=\"SECRET.bin\"" } else { "" };
        let head = format!("--edge\r\nContent-Disposition: form-data; name=\"{name}\"{file}\r\n\r\n");
        [head.as_bytes(), value, b"\r\n"].concat()
    };
    fields.iter().flat_map(part).chain(*b"--edge--\r\n").collect()
}

fn upload(url: &str, label: &str, body: impl Into<Bytes>) -> Request<Full<Bytes>> {
    Request::post(url).header("content-type", label).body(Full::new(body.into())).unwrap()
}

fn transcribe(model: &str) -> Request<Full<Bytes>> {
    upload(&openai("audio/transcriptions"), FORM, form(&[("file", b"RIFF"), ("model", model.as_bytes())]))
}

fn sse(events: Value) -> String {
    events.as_array().unwrap().iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn labelled(label: &str, body: impl Into<Bytes>) -> Response<Script> {
    Response::builder().header("content-type", label).body(Script::whole(body)).unwrap()
}

/// Makes the calls in turn through one layer, with content on.
async fn play(calls: impl IntoIterator<Item = (Request<Full<Bytes>>, Response<Script>)>) -> Recorder {
    let recorder = Recorder::new();
    let layer = ChatLayer::new().config(recorder.config().capture_content(ContentMode::SpanOnly));
    for (request, response) in calls {
        _ = fetch(layer.layer(Provider::in_turn([response])), request).await;
    }
    assert_eq!((recorder.billed(), recorder.metered()), (recorder.recorded(), recorder.recorded()));
    assert!(!recorder.everything().contains("SECRET"), "media or a credential was captured");
    recorder
}

async fn call(request: Request<Full<Bytes>>, response: Response<Script>) -> (Span, UsageRecord) {
    let recorder = play([(request, response)]).await;
    let [record] = recorder.records().try_into().expect("one record");
    (recorder.only_span(), record)
}

/// Without the table, no call has a list price.
#[track_caller]
fn assert_list_price(record: &UsageRecord, usd: f64) {
    let nanodollars = |usd: f64| (usd * 1e9).round();
    assert_eq!(record.cost_usd().map(nanodollars), cfg!(feature = "prices").then_some(nanodollars(usd)));
}
