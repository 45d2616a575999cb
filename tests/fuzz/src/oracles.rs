//! In each input, the first byte chooses the size of the frames.

use std::sync::{Arc, Mutex};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header::CONTENT_TYPE};
use serde_json::Value;

use crate::{
    model::{Gap, Json, ModelRequest, ModelResponse, Part, Text},
    wire::{Detail, End, Endpoint, EventKind, Format, RequestReader, ResponseReader, Route, Router, Target},
    wire::{read_request, with_stream_usage},
};

/// Some have a host before them.
const PATHS: &[&str] = &[
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/models/m:generateContent",
    "/model/m/converse",
    "/model/m/invoke",
    "/v2/chat",
    "/api/chat",
    "/api/generate",
    "/v1/embeddings",
    "/v1/rerank",
    "/v1beta/interactions",
    "/v1/images/edits",
    "/v1/audio/transcriptions",
    "/v1/audio/speech",
    "/v1/decisions",
    "/v1/generate",
    "/ml/v1/text/generation",
    "/v1/ocr",
    "api.deepgram.com/v1/listen",
    "api.x.ai/v1/stt",
    "api.x.ai/v1/videos/generations",
    "api.openai.com/v1/videos",
];

/// What is entered reads as `serde_json` reads it, and what is skipped ends where `serde_json` ends it.
pub fn json(data: &[u8]) {
    let Some((&size, text)) = data.split_first() else { return };
    let (call, seen) = spy();
    let body = [b"[", text, b"]"].concat();
    let (_, gap) = request(&call, Detail::default(), &body, size.into());
    let Ok(expected) = serde_json::from_slice::<Value>(text) else { return };
    if gap != Some(Gap::DepthLimit) && !has_media(&expected) {
        assert_eq!((gap, &seen.lock().unwrap()[0].1[0]), (None, &expected));
    }
    // Padding brings in the lanes for long containers.
    let padding = " ".repeat(usize::from(size) * 5);
    let body = [b"{\"skipped\":[", padding.as_bytes(), text, padding.as_bytes(), b"],\"model\":\"m\"}"].concat();
    for size in [size.into(), usize::MAX] {
        assert_eq!(request(&call_to(PATHS[0]), Detail::default(), &body, size).0.model.as_deref(), Some("m"));
    }
}

/// Each event that is JSON by a plain reading of the standard reaches the format, in order.
pub fn sse(data: &[u8]) {
    let Some((&size, text)) = data.split_first() else { return };
    let stream = format!(":\n{}\n\n", String::from_utf8_lossy(text));
    let (call, seen) = spy();
    response(&call, StatusCode::OK, Detail::default(), stream.as_bytes(), size.into());

    let seen = seen.lock().unwrap();
    let (mut seen, mut name, mut data) = (seen.iter(), "", Vec::new());
    for line in stream.replace("\r\n", "\n").split(['\n', '\r']) {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            // Here the framer goes beyond the standard.
            _ if line.starts_with('{') || line.contains("[DONE]") => return,
            "error" => return,
            "event" | "data" if serde_json::from_str::<Value>(&data.join("\n")).is_ok() => return,
            "event" => name = value,
            "data" => data.push(value),
            _ if line.is_empty() => {
                let text = data.join("\n");
                let is_within_limits = name.len() < 64 && text.matches(['[', '{']).count() < 64;
                if let (Ok(event @ Value::Object(_)), true) = (serde_json::from_str(&text), is_within_limits) {
                    assert!(has_media(&event) || seen.any(|seen| seen.0 == name && seen.1 == event), "{text} is lost");
                }
                (name, data) = ("", Vec::new());
            }
            _ => {}
        }
    }
}

/// Any bytes, and well-framed messages with any payload, read the same in any frames.
pub fn event_stream(data: &[u8]) {
    let Some((&size, rest)) = data.split_first() else { return };
    let names = ["chunk", "contentBlockStart", "contentBlockDelta", "messageStop", "metadata"];
    let mut framed = Vec::new();
    for (kind, payload) in rest.split(|&byte| byte == b'\n').filter_map(<[u8]>::split_first) {
        let name = names[usize::from(*kind) % names.len()];
        let headers = [b"\x0b:event-type\x07\0", &[name.len() as u8][..], name.as_bytes()].concat();
        let wrapped = format!("{{\"bytes\":\"{}\"}}", STANDARD.encode(payload));
        let payload = if name == "chunk" { wrapped.as_bytes() } else { payload };
        let prelude = [16 + headers.len() + payload.len(), headers.len(), 0].map(|len| (len as u32).to_be_bytes());
        framed.extend([prelude.as_flattened(), &headers, payload, &[0; 4]].concat());
    }
    for body in [framed, [&[0], rest].concat()] {
        for path in ["/model/m/converse-stream", "/model/m/invoke-with-response-stream"] {
            let detail = Detail { content: size % 2 == 0, every_chunk: false };
            check_response(&call_to(path), StatusCode::OK, detail, &body, size.into());
        }
    }
}

/// Every format reads any bytes the same in any frames, and captures only valid JSON.
pub fn formats(data: &[u8]) {
    let [size, path, flags, body @ ..] = data else { return };
    let call = call_to(PATHS[usize::from(*path) % PATHS.len()]);
    let detail = Detail { content: flags & 1 != 0, every_chunk: flags & 2 != 0 };
    let status = if flags & 28 == 28 { StatusCode::BAD_REQUEST } else { StatusCode::OK };
    check_response(&call, status, detail, body, (*size).into());

    let whole = request(&call, detail, body, usize::MAX);
    assert_eq!(whole, request(&call, detail, body, (*size).into()));
    let form = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("multipart/form-data; boundary=b"))]);
    let as_form = |size| request_with(&call, &form, detail, body, size);
    assert_eq!(as_form(usize::MAX), as_form((*size).into()));
    let input = whole.0.input;
    input.messages.iter().flat_map(|message| &message.parts).chain(&input.system_instructions).for_each(check_part);
    input.tools.iter().flat_map(|tool| &tool.parameters).for_each(check_json);
    let asking =
        |body: &[u8]| with_stream_usage(body, read_request(&call, &HeaderMap::new(), detail, body).stream_options);
    if let Some(rewritten) = asking(body) {
        let is_json = |text| serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok();
        assert_eq!(is_json(&rewritten), is_json(body));
        assert_eq!(asking(&rewritten), None);
    }
}

/// A format is not given the payloads of `data:` URIs.
fn has_media(document: &Value) -> bool {
    document.to_string().contains(";base64,")
}

fn check_response(call: &Endpoint, status: StatusCode, detail: Detail, body: &[u8], size: usize) {
    let whole = response(call, status, detail, body, usize::MAX);
    assert_eq!(whole, response(call, status, detail, body, size));
    whole.0.messages.iter().flat_map(|message| &message.parts).for_each(check_part);
    whole.0.error.iter().flat_map(|error| &error.message).for_each(check_text);
    assert!(detail.content || (whole.0.messages.is_empty() && whole.0.documents.is_empty()));
}

fn check_part(part: &Part) {
    match part {
        Part::Text(text) | Part::Reasoning(text) | Part::Refusal(text) => check_text(text),
        Part::ToolCall { arguments, .. } | Part::ServerToolCall { arguments, .. } => {
            arguments.iter().for_each(check_json)
        }
        Part::ToolResult { result, .. } | Part::ServerToolResult { result: Some(result), .. } => check_json(result),
        _ => {}
    }
}

fn check_text(text: &Text) {
    check_json(&text.clone().into());
}

fn check_json(json: &Json) {
    serde_json::from_str::<Value>(json.as_str()).expect("captured JSON is valid");
}

fn request(call: &Endpoint, detail: Detail, body: &[u8], size: usize) -> (ModelRequest, Option<Gap>) {
    request_with(call, &HeaderMap::new(), detail, body, size)
}

fn request_with(
    call: &Endpoint,
    headers: &HeaderMap,
    detail: Detail,
    body: &[u8],
    size: usize,
) -> (ModelRequest, Option<Gap>) {
    let mut reader = RequestReader::new(call, headers, detail);
    body.chunks(size.max(1)).for_each(|frame| reader.feed(frame));
    let reading = reader.finish();
    (*reading.request, reading.gap)
}

/// The response, the gap, the number of chunks, and whether it was streamed and cut short.
fn response(
    call: &Endpoint,
    status: StatusCode,
    detail: Detail,
    body: &[u8],
    size: usize,
) -> (ModelResponse, Option<Gap>, u32, [bool; 2]) {
    let (mut reader, mut chunks) = (ResponseReader::new(call, status, &HeaderMap::new(), detail), 0);
    for frame in body.chunks(size.max(1)) {
        let progress = reader.feed(frame);
        chunks += progress.output_chunks;
        if progress.complete {
            break;
        }
    }
    let reading = reader.finish(End::Clean);
    (reading.response.clone(), reading.gap, chunks, [reading.streamed, reading.cut_short])
}

fn resolve(router: &Router, path: &str) -> Endpoint {
    let (host, path) = path.split_at(path.find('/').unwrap());
    router.resolve(&Target { method: &Method::POST, host, port: None, path }).unwrap()
}

fn call_to(path: &str) -> Endpoint {
    resolve(&Router::default(), path)
}

/// A format that keeps each document and event that it is given, with the event's name.
#[derive(Default)]
struct Spy(Seen);

type Seen = Arc<Mutex<Vec<(String, Value)>>>;

fn spy() -> (Endpoint, Seen) {
    let (mut router, seen) = (Router::default(), Seen::default());
    router.add(Route::for_path("/spy").unwrap().custom_format(Spy(seen.clone())));
    (resolve(&router, "/spy"), seen)
}

impl Format for Spy {
    fn provider(&self) -> &'static str {
        "spy"
    }

    fn read_request(&self, body: &Value, _: &mut ModelRequest) {
        self.0.lock().unwrap().push((String::new(), body.clone()));
    }

    fn read_response(&self, _: &Value, _: &mut ModelResponse) {}

    fn read_event(&self, name: &str, event: &Value, _: &mut ModelResponse) -> EventKind {
        self.0.lock().unwrap().push((name.to_owned(), event.clone()));
        EventKind::Other
    }
}
