//! Every wire format, on fixtures written for these tests.

mod bill;
mod bounds;
mod content;
mod counts;
mod easily_missed;
mod events;
mod failures;
mod formats;
mod framing;
mod hosts;
mod json;
mod odd_servers;
#[cfg(feature = "prices")]
mod prices;
mod repeats;
mod routes;
mod samples;

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::Response;
use serde_json::{Value, json};
use tower::Layer;
use tower_genai::{ChatLayer, ContentMode, usage::UsageRecord};

use crate::support::{CHAT_URL, Provider, Recorder, Script, Span, fetch, post};

const RESPONSES: &str = "https://api.openai.com/v1/responses";
const EMBEDDINGS: &str = "https://api.openai.com/v1/embeddings";
const ANTHROPIC: &str = "https://api.anthropic.com/v1/messages";
const GEMINI: &str = "https://generativelanguage.googleapis.com/v1beta/models/gemini-x:generateContent";
const CONVERSE: &str = "https://bedrock-runtime.eu-west-1.amazonaws.com/model/acme.one-v1%3A0/converse";
const INVOKE: &str = "https://bedrock-runtime.eu-west-1.amazonaws.com/model/acme.one-v1%3A0/invoke";
const COHERE: &str = "https://api.cohere.com/v2/chat";
const OLLAMA: &str = "http://localhost:11434/api/chat";

const REASONS: &str = "gen_ai.response.finish_reasons";
const UNREAD: &str = "tower_genai.unread";

/// A request and its scripted reply.
#[derive(Clone)]
struct Exchange {
    url: String,
    request: String,
    status: u16,
    headers: Vec<(&'static str, &'static str)>,
    frames: Vec<Bytes>,
    content: bool,
    layer: ChatLayer,
}

/// A call to `url` that is answered with `body`, with no content type.
fn reply(url: &str, body: impl IntoBody) -> Exchange {
    let (request, frames) = (json!({"model": "m"}).to_string(), vec![body.into_body()]);
    Exchange { url: url.into(), request, status: 200, headers: vec![], frames, content: false, layer: ChatLayer::new() }
}

fn chat(body: impl IntoBody) -> Exchange {
    reply(CHAT_URL, body)
}

impl Exchange {
    fn to(self, request: impl ToString) -> Self {
        Self { request: request.to_string(), ..self }
    }

    fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    fn header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.push((name, value));
        self
    }

    fn with_content(self) -> Self {
        Self { content: true, ..self }
    }

    fn through(self, layer: ChatLayer) -> Self {
        Self { layer, ..self }
    }

    /// Cuts the reply into frames of the sizes that `size` gives.
    fn cut(self, mut size: impl FnMut() -> usize) -> Self {
        let mut rest = Bytes::from(self.frames.concat());
        let frames = std::iter::from_fn(|| (!rest.is_empty()).then(|| rest.split_to(size().min(rest.len())))).collect();
        Self { frames, ..self }
    }

    /// Plays the exchange, and checks that the layer changed nothing.
    async fn play(&self, recorder: &Recorder) {
        let mut response = Response::builder().status(self.status);
        for (name, value) in &self.headers {
            response = response.header(*name, *value);
        }
        let provider = Provider::in_turn([response.body(Script::new(self.frames.clone())).unwrap()]);
        let mode = if self.content { ContentMode::SpanOnly } else { ContentMode::NoContent };
        let layer = self.layer.clone().config(recorder.config().capture_content(mode).max_content_bytes(usize::MAX));
        let received = fetch(layer.layer(provider.clone()), post(&self.url, &self.request)).await.unwrap();
        assert!(*received.body() == self.frames.concat(), "the reply changed");
        assert!(provider.requests()[0].body() == self.request.as_bytes(), "the request changed");
    }

    async fn span(&self) -> Span {
        let recorder = Recorder::new();
        self.play(&recorder).await;
        recorder.only_span()
    }

    async fn record(&self) -> UsageRecord {
        let recorder = Recorder::new();
        self.play(&recorder).await;
        assert_eq!(recorder.billed(), recorder.recorded(), "the spans and the record differ");
        recorder.records().remove(0)
    }

    /// The captured parts of the first choice.
    async fn parts(self) -> Value {
        self.with_content().span().await.json("gen_ai.output.messages")[0]["parts"].take()
    }
}

trait IntoBody {
    fn into_body(self) -> Bytes;
}

impl IntoBody for Value {
    fn into_body(self) -> Bytes {
        self.to_string().into()
    }
}

impl IntoBody for &str {
    fn into_body(self) -> Bytes {
        self.to_owned().into()
    }
}

impl IntoBody for String {
    fn into_body(self) -> Bytes {
        self.into()
    }
}

impl IntoBody for Vec<u8> {
    fn into_body(self) -> Bytes {
        self.into()
    }
}

/// Input and output tokens; `null` where unset.
fn tokens(span: &Span) -> Value {
    json!([span.get("gen_ai.usage.input_tokens"), span.get("gen_ai.usage.output_tokens")])
}

fn each(events: &Value) -> &[Value] {
    events.as_array().unwrap()
}

/// Server-sent events. A string is sent as it is.
fn sse(events: Value) -> String {
    let data = |event: &Value| event.as_str().map_or_else(|| event.to_string(), String::from);
    each(&events).iter().map(|event| format!("data: {}\n\n", data(event))).collect()
}

fn lines(events: Value) -> String {
    each(&events).iter().map(|event| format!("{event}\n")).collect()
}

/// One message of an AWS event stream, with zeros for checksums.
fn aws_message(header: &str, name: &str, payload: &Value) -> Vec<u8> {
    let mut headers = Vec::new();
    for (key, value) in [(":content-type", "application/json"), (header, name)] {
        headers.extend([&[key.len() as u8], key.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()].concat());
    }
    let payload = payload.to_string();
    let lengths = [16 + headers.len() + payload.len(), headers.len(), 0].map(|len| (len as u32).to_be_bytes());
    [lengths.as_flattened(), &headers, payload.as_bytes(), &[0; 4]].concat()
}

/// A Converse stream, from `[name, payload]` pairs.
fn aws_events(events: Value) -> Vec<u8> {
    each(&events).iter().flat_map(|event| aws_message(":event-type", event[0].as_str().unwrap(), &event[1])).collect()
}

/// An InvokeModel stream.
fn aws_chunks(events: Value) -> Vec<u8> {
    let wrap = |event: &Value| json!(["chunk", {"bytes": STANDARD.encode(event.to_string()), "p": "abc"}]);
    aws_events(each(&events).iter().map(wrap).collect())
}

fn delta(text: &str) -> Value {
    json!({"id": "r1", "model": "m1", "choices": [{"index": 0, "delta": {"content": text}, "finish_reason": null}]})
}

fn stop() -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
}

fn usage(input: i64, output: i64) -> Value {
    json!({"choices": [], "usage": {"prompt_tokens": input, "completion_tokens": output}})
}

fn text(content: &str) -> Value {
    json!({"type": "text", "content": content})
}
