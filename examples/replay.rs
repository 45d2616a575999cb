//! Plays recorded HTTP exchanges through a `ChatLayer`, and prints the spans and the bill that each gives.
//!
//! It reads one JSON object a line, with `id`, `request` (`method`, `url`, `headers`, and `body` or `body_base64`)
//! and `response` (`status`, `headers`, and a body likewise). Nothing is sent anywhere.
//!
//! A line with `id`, `url` and `messages` is a WebSocket connection, and goes through a `SocketTracer`. Each message
//! has `from` (`client` or `server`), and `text` or `base64`. `--frame` and `--nested` do not apply to it.
//!
//! ```text
//! --frame N      cut the response body into frames of N bytes
//! --content      capture content, with the size cap lifted
//! --nested N     stack the chat layer N times
//! --no-provider  install no OpenTelemetry provider, so that there are usage records and no spans
//! --twice        play each exchange twice through the same layers
//! ```

#[path = "support/recorded_socket.rs"]
mod recorded_socket;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io::{self, Write},
    sync::mpsc,
};

use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use opentelemetry::{Array, KeyValue, Value, trace::Status};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn, util::BoxCloneService};
use tower_genai::{ChatLayer, Config, ContentMode, socket::SocketTracer, usage::UsageItem};

type Body = BoxBody<Bytes, Infallible>;
type Client = BoxCloneService<Request<Body>, Response<Body>, Infallible>;

#[derive(Deserialize)]
struct Exchange {
    request: Message,
    response: Message,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    method: String,
    url: String,
    status: u16,
    headers: BTreeMap<String, String>,
    body: String,
    body_base64: Option<String>,
}

impl Message {
    fn body(&self) -> Result<Bytes, BoxError> {
        Ok(self.body_base64.as_ref().map_or(Ok(self.body.clone().into()), |body| BASE64_STANDARD.decode(body))?.into())
    }

    fn headers(&self) -> Result<HeaderMap, BoxError> {
        self.headers.iter().map(|(name, value)| Ok((name.parse()?, value.trim().parse()?))).collect()
    }
}

struct Options {
    frame: usize,
    content: bool,
    nested: usize,
    has_provider: bool,
    twice: bool,
}

impl Options {
    fn from_arguments() -> Result<Self, String> {
        let mut options = Self { frame: usize::MAX, content: false, nested: 1, has_provider: true, twice: false };
        let mut arguments = std::env::args().skip(1);
        while let Some(flag) = arguments.next() {
            let mut number = || {
                let number = arguments.next().and_then(|number| number.parse().ok());
                number.filter(|&number| number > 0).ok_or(format!("{flag} takes a number above zero"))
            };
            match flag.as_str() {
                "--frame" => options.frame = number()?,
                "--nested" => options.nested = number()?,
                "--content" => options.content = true,
                "--no-provider" => options.has_provider = false,
                "--twice" => options.twice = true,
                _ => {
                    return Err(format!(
                        "unknown option {flag:?}; the options are --frame N, --content, --nested N, --no-provider and --twice"
                    ));
                }
            }
        }
        Ok(options)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let options = Options::from_arguments()?;
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let (sender, records) = mpsc::channel();
    let mut config = Config::from_env()?.on_usage(move |record| _ = sender.send(record.clone()));
    if options.has_provider {
        config = config.tracer_provider(&provider);
    }
    if options.content {
        config = config.capture_content(ContentMode::SpanOnly).max_content_bytes(usize::MAX);
    }

    let mut output = io::BufWriter::new(io::stdout().lock());
    for case in serde_json::Deserializer::from_reader(io::stdin().lock()).into_iter::<serde_json::Value>() {
        // Recordings repeat each other's ids.
        let (case, config) = (case?, config.clone().separate_ledger());
        let mut line = json!({"id": case["id"]});
        if case.get("messages").is_some() {
            let (recording, tracer) = (serde_json::from_value(case)?, SocketTracer::new().config(config.clone()));
            for _ in 0..=usize::from(options.twice) {
                recorded_socket::play(&recording, &tracer).await?;
            }
        } else {
            let exchange = serde_json::from_value(case)?;
            // The recorded reply answers the request as it was, so the request must stay so.
            let layer = ChatLayer::new().config(config.clone()).include_usage(false);
            if options.twice {
                play(&exchange, &layer, &options).await?;
            }
            let (sent, received) = play(&exchange, &layer, &options).await?;
            line["request_sha256"] = format!("{:x}", Sha256::digest(sent)).into();
            line["response_sha256"] = format!("{:x}", Sha256::digest(received)).into();
        }
        let bill: Vec<_> = records.try_iter().flat_map(|record| record.items).map(describe_item).collect();
        let spans: Vec<_> = exporter.get_finished_spans()?.iter().map(describe).collect();
        exporter.reset();
        (line["spans"], line["bill"]) = (spans.into(), bill.into());
        writeln!(output, "{line}")?;
    }
    Ok(output.flush()?)
}

/// Returns the body that the inner service got, and the one that the caller got.
async fn play(exchange: &Exchange, layer: &ChatLayer, options: &Options) -> Result<(Bytes, Bytes), BoxError> {
    let Exchange { request, response, .. } = exchange;
    let mut head = Response::builder().status(response.status).body(())?;
    *head.headers_mut() = response.headers()?;
    let frames: Vec<_> = response.body()?.chunks(options.frame).map(Bytes::copy_from_slice).collect();

    let (sender, sent) = mpsc::channel();
    let mut client = Client::new(service_fn(move |request: Request<Body>| {
        let (sender, head, frames) = (sender.clone(), head.clone(), frames.clone());
        async move {
            let _ = sender.send(request.into_body().collect().await?.to_bytes());
            let frames = futures_util::stream::iter(frames.into_iter().map(|data| Ok(Frame::data(data))));
            Ok(head.map(|()| Body::new(StreamBody::new(frames))))
        }
    }));
    for _ in 0..options.nested {
        client = ServiceBuilder::new()
            .boxed_clone()
            .map_response(|response: Response<_>| response.map(Body::new))
            .layer(layer)
            .map_request(|request: Request<_>| request.map(Body::new))
            .service(client);
    }

    let mut call =
        Request::builder().method(&*request.method).uri(&request.url).body(Body::new(Full::new(request.body()?)))?;
    *call.headers_mut() = request.headers()?;
    let received = client.oneshot(call).await?.into_body().collect().await?.to_bytes();
    Ok((sent.try_recv()?, received))
}

fn describe_item(item: UsageItem) -> serde_json::Value {
    json!({
        "model": item.model,
        "input_tokens": item.tokens.input_tokens,
        "output_tokens": item.tokens.output_tokens,
        "cache_read_tokens": item.tokens.cache_read_tokens,
        "audio_input_tokens": item.tokens.audio.input,
        "audio_output_tokens": item.tokens.audio.output,
        "units": item.units,
        "cost_usd": item.cost_usd,
    })
}

fn describe(span: &SpanData) -> serde_json::Value {
    let (status, message) = match &span.status {
        Status::Unset => ("unset", ""),
        Status::Ok => ("ok", ""),
        Status::Error { description } => ("error", &**description),
    };
    let events = span.events.iter().map(|event| json!({"name": event.name, "attributes": object(&event.attributes)}));
    json!({
        "name": span.name,
        "status": status,
        "status_message": message,
        "attributes": object(&span.attributes),
        "events": events.collect::<Vec<_>>(),
    })
}

fn object(attributes: &[KeyValue]) -> serde_json::Value {
    let to_json = |value: &Value| match value {
        Value::Bool(flag) => json!(flag),
        Value::I64(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::Array(Array::String(texts)) => texts.iter().map(|text| text.as_str()).collect(),
        other => json!(other.as_str()),
    };
    attributes.iter().map(|attribute| (attribute.key.to_string(), to_json(&attribute.value))).collect()
}
