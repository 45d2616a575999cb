//! What the chat layer holds in memory, whatever a body's size or shape.
//!
//! The largest bodies: `cargo test --release --all-features --test bounds -- --include-ignored --nocapture`.

#[path = "api/marked.rs"]
mod marked;
#[path = "api/support/mod.rs"]
mod support;

use std::{convert::Infallible, iter};

use allocation_counter::measure;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use opentelemetry_sdk::trace::{InMemorySpanExporter, Sampler, SdkTracerProvider};
use serde_json::json;
use support::*;
use tower::{Layer, ServiceExt, service_fn};
use tower_genai::{ChatLayer, Config, RequestBody, ResponseBody};

type Body = UnsyncBoxBody<Bytes, Infallible>;

const KIB: u64 = 1 << 10;
const MB: usize = 1_000_000;
/// The peak for a body of any length.
const FLAT: u64 = 256 * KIB;
/// What the SDK keeps for an open chat span.
const SDK_SPAN: u64 = KIB;
const USAGE: &str = r#""usage":{"prompt_tokens":7,"input_tokens":7}"#;

/// A long body that takes no memory of its own: a start, one frame many times, and an end.
#[derive(Clone)]
struct Long(Bytes, Bytes, usize, Bytes);

impl Long {
    fn new(start: &str, filler: &str, length: usize, end: &str) -> Self {
        let frame = filler.repeat((16_usize << 10).min(length).div_ceil(filler.len()));
        Self(start.to_owned().into(), frame.clone().into(), length.div_ceil(frame.len()), end.to_owned().into())
    }

    fn short(text: impl ToString) -> Self {
        Self(text.to_string().into(), Bytes::new(), 0, Bytes::new())
    }

    fn frames(self) -> impl Iterator<Item = Bytes> {
        iter::once(self.0).chain(iter::repeat_n(self.1, self.2)).chain([self.3])
    }

    fn body(self) -> Body {
        StreamBody::new(stream::iter(self.frames().map(Frame::data).map(Ok))).boxed_unsync()
    }

    /// Checks that `body` has these frames and no others.
    fn assert_is(self, mut body: impl http_body::Body<Data = Bytes, Error = Infallible> + Unpin) {
        let frames = iter::from_fn(|| body.frame().now_or_never().unwrap());
        assert!(frames.map(|frame| frame.unwrap().into_data().unwrap()).eq(self.frames()));
    }
}

/// Makes one call, which must pass unchanged. Returns its span and the most bytes that it held.
fn call(path: &str, request: Long, reply: Long, encoding: &'static str) -> (Span, u64) {
    let recorder = Recorder::new();
    let provider = service_fn(|sent: Request<RequestBody<Body>>| {
        request.clone().assert_is(sent.into_body());
        std::future::ready(Response::builder().header("content-encoding", encoding).body(reply.clone().body()))
    });
    let route = tower_genai::wire::Route::for_hosts("llm.example".parse().unwrap());
    let llm = ChatLayer::new().config(recorder.spans_only()).route(route).layer(provider);
    let sent = Request::post(format!("http://llm.example{path}")).body(request.clone().body()).unwrap();
    let held = measure(|| reply.clone().assert_is(llm.oneshot(sent).now_or_never().unwrap().unwrap().into_body()));
    (recorder.only_span(), held.bytes_max)
}

fn read_reply(path: &str, reply: Long) -> (Span, u64) {
    call(path, Long::short(chat_body()), reply, "identity")
}

#[track_caller]
fn assert_read(what: &str, (span, held): (Span, u64)) {
    println!("{what}: {held} bytes at most");
    span.assert(
        json!({"gen_ai.usage.input_tokens": 7, "gen_ai.request.model": "gpt-4o-mini", "tower_genai.unread": null}),
    );
    assert!(held < FLAT, "{what}: {held}");
}

#[track_caller]
fn assert_stopped(what: &str, (span, held): (Span, u64), why: &str, most: u64) {
    println!("{what}: {held} bytes at most");
    assert_eq!(span.get("tower_genai.unread"), why, "{what}");
    assert!(held < most, "{what}: {held}");
}

fn large_bodies(document: usize, event: usize) {
    let end = format!("],{USAGE}}}");
    for (name, vector) in
        [("float", format!("[{}0.5]", "-0.0123456789,".repeat(3071))), ("base64", format!("{:?}", "AAAA".repeat(4096)))]
    {
        let item = format!(r#"{{"index":0,"embedding":{vector}}},"#);
        let reply = Long::new(r#"{"data":["#, &item, document, &format!("{{}}{end}"));
        assert_read(&format!("{name} embeddings"), read_reply("/v1/embeddings", reply));
    }

    let start = r#"data: {"type":"response.completed","response":{"status":"completed","output":[{"result":""#;
    assert_read("one event", read_reply("/v1/responses", Long::new(start, "AAAA", event, &format!("\"}}{end}}}\n\n"))));

    let events = chat_events(7, 3);
    assert_read(
        "many events",
        read_reply("/chat/completions", Long::new("", &events[1], event, &events[3..].concat())),
    );

    let reply = || Long::short(chat_reply(7, 3));
    let request = Long::new(r#"{"messages":["#, r#"{"content":"Hi"},"#, document, r#"{}],"model":"gpt-4o-mini"}"#);
    assert_read("a request of many messages", call("/chat/completions", request, reply(), "identity"));
    let request = Long::new(r#"{"prompt":""#, "Hi\\n", document, r#"","model":"gpt-4o-mini"}"#);
    assert_read("a request of one text", call("/completions", request, reply(), "identity"));
}

#[test]
fn memory_does_not_grow_with_a_body() {
    large_bodies(MB, MB);
}

#[test]
#[ignore = "slow in a debug build"]
fn memory_does_not_grow_with_the_largest_bodies() {
    large_bodies(125 * MB, 20 * MB);
}

#[test]
fn deep_nesting_is_given_up() {
    let nested = |start: &str, open: &str, close: &str| {
        Long::short([start, &open.repeat(100_000), "0", &close.repeat(100_000), "}\n\n"].concat())
    };
    for (start, open, close) in
        [(r#"{"usage":"#, r#"{"a":"#, "}"), (r#"{"a":"#, "[", "]"), (r#"data: {"usage":"#, "[", "]")]
    {
        assert_stopped(start, read_reply("/chat/completions", nested(start, open, close)), "depth_limit", FLAT);
    }
    let (request, reply) = (nested(r#"{"options":"#, "[", "]"), Long::short(chat_reply(7, 3)));
    assert_stopped("request", call("/chat/completions", request, reply, "identity"), "depth_limit", FLAT);
}

#[test]
fn an_endless_line_is_not_held() {
    for start in ["", "data: "] {
        assert_stopped(
            start,
            read_reply("/chat/completions", Long::new(start, "x", 2 * MB, "\n\n")),
            "malformed",
            FLAT,
        );
    }
    let rest = format!("\n\n{}", chat_events(7, 3).concat());
    for start in [": ", "event: ", "id: "] {
        assert_read(start, read_reply("/chat/completions", Long::new(start, "x", 2 * MB, &rest)));
    }
}

#[test]
fn a_document_of_endless_members_is_given_up() {
    let members = Long::new("{", "\"a\":1,", MB, "");
    assert_stopped("members", read_reply("/chat/completions", members), "size_limit", 8192 * KIB);
}

#[test]
#[ignore = "slow in a debug build"]
fn an_endless_event_is_given_up_and_the_next_is_read() {
    let endless = Long::new("data: {\"a\":\"", "x", 300 * MB, &format!("\n\n{}", chat_events(7, 3).concat()));
    let (span, held) = read_reply("/chat/completions", endless);
    assert_eq!(span.tokens("gen_ai.usage"), (7, 3));
    assert_stopped("an endless event", (span, held), "size_limit", FLAT);
}

#[cfg(feature = "compression")]
mod compressed {
    use std::{cell::RefCell, io::Write, rc::Rc};

    use super::*;

    const ENCODINGS: [&str; 4] = ["gzip", "deflate", "br", "zstd"];

    #[derive(Clone, Default)]
    struct Sink(Rc<RefCell<Vec<u8>>>);

    impl Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.borrow_mut().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    /// Each text as the frame that a server would send for it.
    fn compress<const N: usize>(encoding: &str, texts: [&str; N]) -> [Bytes; N] {
        let (sink, level) = (Sink::default(), flate2::Compression::default());
        let mut encoder: Box<dyn Write> = match encoding {
            "gzip" => Box::new(flate2::write::GzEncoder::new(sink.clone(), level)),
            "deflate" => Box::new(flate2::write::ZlibEncoder::new(sink.clone(), level)),
            "br" => Box::new(brotli::CompressorWriter::new(sink.clone(), 4096, 4, 22)),
            _ => Box::new(zstd::Encoder::new(sink.clone(), 3).unwrap()),
        };
        texts.map(|text| {
            encoder.write_all(text.as_bytes()).and_then(|()| encoder.flush()).unwrap();
            sink.0.take().into()
        })
    }

    #[test]
    fn a_bomb_is_given_up() {
        let comment = ":".repeat(256 << 10);
        for encoding in ENCODINGS {
            // The second frame only repeats what came before it, so it can follow itself: 5 GB in all.
            let [start, more] = compress(encoding, [&comment, &comment]);
            let bomb = Long(start, more.repeat(2000).into(), 10, Bytes::new());
            // Brotli's window is 4 MiB here, and is copied as it grows.
            let most = if encoding == "br" { 8192 * KIB } else { 512 * KIB };
            assert_stopped(
                encoding,
                call("/chat/completions", Long::short(chat_body()), bomb, encoding),
                "decompression_limit",
                most,
            );
        }
    }

    /// zstd's own buffers come from C's allocator, and are not counted.
    #[test]
    fn an_idle_stream_holds_its_decoder() {
        for encoding in ENCODINGS {
            let [start] = compress(encoding, [&chat_events(7, 3)[1]]);
            let held = idle(&Recorder::new().config(), "/chat/completions", &start, encoding, false, 4);
            println!("idle, {encoding}: {held} bytes");
            assert!(held < 128 * KIB, "{encoding}: {held}");
        }
    }
}

/// The bytes that the layer holds for each of `count` streams that have sent `start` and gone quiet.
fn idle(config: &Config, path: &str, start: &Bytes, encoding: &str, streams_request: bool, count: usize) -> u64 {
    let provider = service_fn(|request: Request<RequestBody<Body>>| {
        request.into_body().collect().now_or_never().unwrap().unwrap();
        let frames = stream::iter([Ok(Frame::data(start.clone()))]).chain(stream::pending());
        let body: Body = StreamBody::new(frames).boxed_unsync();
        std::future::ready(Response::builder().header("content-encoding", encoding).body(body))
    });
    let held = |config: Config| {
        let llm = ChatLayer::new().config(config).layer(provider);
        let open = || -> ResponseBody<Body> {
            let mut request = chat_body();
            request["stream"] = true.into();
            let text = request.to_string();
            let body = if streams_request { Long::short(text).body() } else { Full::from(text).boxed_unsync() };
            let request = Request::post(format!("https://api.openai.com{path}")).body(body).unwrap();
            let mut body = llm.clone().oneshot(request).now_or_never().unwrap().unwrap().into_body();
            while body.frame().now_or_never().is_some() {}
            body
        };
        // The first call makes what all calls share.
        drop(open());
        let mut streams = Vec::with_capacity(count);
        measure(|| streams.extend(iter::repeat_with(open).take(count))).bytes_current as u64 / count as u64
    };
    held(config.clone()) - held(Config::new().enabled(false))
}

#[test]
fn an_idle_stream_holds_under_5_kib() {
    let text =
        json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}}], "responseId": "r", "modelVersion": "m"});
    let delta = [(":message-type", "event"), (":event-type", "contentBlockDelta")];
    let counted = |count| {
        let mut event = text.clone();
        event["usageMetadata"] = json!({"promptTokenCount": 7, "candidatesTokenCount": count});
        format!("data: {event}\n\n")
    };
    let framings: [(&str, &str, Bytes); 6] = [
        ("running totals", "/models/m:streamGenerateContent", (1..4).map(counted).collect::<String>().into()),
        ("server-sent events", "/v1/chat/completions", chat_events(7, 3)[..3].concat().into()),
        ("half an event", "/v1/chat/completions", chat_events(7, 3)[1][..100].to_owned().into()),
        ("lines of JSON", "/api/generate", marked::lines(&[json!({"response": "Hi", "done": false})]).into()),
        ("a JSON array", "/models/m:streamGenerateContent", format!("[{text},").into()),
        (
            "AWS events",
            "/model/m/converse-stream",
            marked::aws_message(&delta, &json!({"delta": {"text": "Hi"}})).into(),
        ),
    ];
    let (sampled, unsampled) = (Recorder::new(), Recorder::sampling(Sampler::AlwaysOff));
    // The recorder's own list of open spans must not be counted.
    let spans = SdkTracerProvider::builder().with_simple_exporter(InMemorySpanExporter::default()).build();
    // With metrics alone the reply is read and the SDK keeps no span, so all that is held is ours.
    let configs = [
        ("metrics", unsampled.config(), 0),
        ("a span", Config::new().tracer_provider(&spans), SDK_SPAN),
        ("both", sampled.config().tracer_provider(&spans), SDK_SPAN),
    ];
    for (framing, path, start) in &framings {
        for (signals, config, not_ours) in &configs {
            let [whole, streamed] = [false, true].map(|streamed| idle(config, path, start, "identity", streamed, 50));
            println!("idle, {framing}, {signals}: {whole} bytes, or {streamed} after a streamed request");
            assert!(whole.max(streamed) < 5 * KIB + not_ours, "{framing}, {signals}: {whole}, {streamed}");
        }
    }
}
