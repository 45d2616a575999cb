//! Uploads, images, batch files and audio frames, each at two sizes to show that time is linear.

use std::hint::black_box;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Method, Request, header::CONTENT_TYPE};
use serde_json::json;
use tower::{Layer, util::MapRequestLayer};
use tower_genai::{
    ChatLayer, Config,
    socket::{Payload, SocketTracer},
};

use super::{Options, table};
use crate::support::{
    floors, layers,
    provider::{Exchange, Frames, Provider, Workload},
    timing::{Batch, Probe},
};

const MB: usize = 1_000_000;
const FRAME_BYTES: usize = 64 << 10;

pub fn media(options: &Options) {
    let uploads = [25, 250].into_iter().map(upload);
    let images = [10, 100].into_iter().map(image_reply);
    let batches = [5_000, 50_000].into_iter().map(batch_file);
    let frames = [20, 100, 1_000].into_iter().map(audio_frames);
    table(options, uploads.chain(images).chain(batches).chain(frames));
}

/// Random bytes, but for the zero that the floor searches for.
fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
    bytes.into_iter().map(|byte| byte.max(1)).collect()
}

fn base64(size: usize) -> String {
    BASE64_STANDARD.encode(noise(size / 4 * 3))
}

fn billed_seven(exchange: Exchange) -> Workload {
    [Exchange { expected: vec![("gen_ai.usage.input_tokens", "7".to_owned())], ..exchange }].into()
}

fn upload(megabytes: usize) -> Vec<Probe> {
    let part = |name| format!("--4f1c0b7e52d94a38\r\ncontent-disposition: form-data; name={name}\r\n\r\n");
    let end = format!("\r\n{}gpt-4o-transcribe\r\n--4f1c0b7e52d94a38--\r\n", part(r#""model""#));
    let form = [part(r#""file"; filename="talk.mp3""#).into_bytes(), noise(megabytes * MB), end.into_bytes()].concat();
    let reply = Frames::whole(r#"{"text":"Hi","usage":{"type":"tokens","input_tokens":7,"output_tokens":3}}"#);
    let mut exchange = Exchange::new("https://api.openai.com/v1/audio/transcriptions", form, "application/json", reply);
    let label = HeaderValue::from_static("multipart/form-data; boundary=4f1c0b7e52d94a38");
    exchange.request_headers.insert(CONTENT_TYPE, label);
    let workload = billed_seven(exchange);
    let ours = layers::traced(format!("{megabytes} MB upload"), &workload, &Config::new());
    vec![floors::memchr(&workload, |exchange| &exchange.request), ours]
}

fn image_reply(megabytes: usize) -> Vec<Probe> {
    let reply =
        json!({"data": [{"b64_json": base64(megabytes * MB)}], "usage": {"input_tokens": 7, "output_tokens": 3}});
    let (request, reply) = (r#"{"model":"gpt-image-1","prompt":"Rain"}"#, Frames::whole(reply.to_string()));
    let url = "https://api.openai.com/v1/images/generations";
    let workload = billed_seven(Exchange::new(url, request, "application/json", reply.split(FRAME_BYTES)));
    let ours = layers::traced(format!("{megabytes} MB image reply"), &workload, &Config::new());
    vec![floors::memchr(&workload, |exchange| &exchange.reply), ours]
}

fn batch_file(results: usize) -> Vec<Probe> {
    let line = |index: usize| {
        let choice = json!({"message": {"content": "Rain. ".repeat(500 + index % 250)}, "finish_reason": "stop"});
        let usage = json!({"prompt_tokens": 7, "completion_tokens": 3});
        let body = json!({"id": format!("c{index}"), "model": "gpt-4o-mini", "choices": [choice], "usage": usage});
        format!("{}\n", json!({"custom_id": index.to_string(), "response": {"status_code": 200, "body": body}}))
    };
    let file = Frames::whole((0..results).map(line).collect::<String>()).split(FRAME_BYTES);
    let label = format!("batch file of {results} results, {} MB", file.size() / MB);
    let workload: Workload =
        [Exchange::new("https://api.openai.com/v1/files/f/content", "", "text/plain", file)].into();
    let provider = Provider::new(&workload);
    let as_get = MapRequestLayer::new(|mut request: Request<Frames>| {
        *request.method_mut() = Method::GET;
        request
    });
    // A ledger counts a result only once, so each download has a new one.
    let layer = || ChatLayer::new().config(Config::new().separate_ledger());
    let download = move || layers::call(&provider, &mut (&as_get, layer()).layer(provider.clone()));
    let mut ours = Batch::new(1, 1, download);
    assert_eq!(ours.spans()[0].get("gen_ai.usage.input_tokens"), (7 * results).to_string());
    vec![floors::memchr(&workload, |exchange| &exchange.reply), Probe::added(label, ours, layers::bare(&workload))]
}

/// Frames of 16-bit samples at 24 kHz, in a Realtime response that is open.
fn audio_frames(milliseconds: usize) -> Vec<Probe> {
    let frame = |index: usize| {
        let ids = format!(r#""event_id":"event_{index:020}","response_id":"r","item_id":"item_0","output_index":0"#);
        format!(r#"{{"type":"response.output_audio.delta",{ids},"delta":"{}"}}"#, base64(64 * milliseconds + 4 * index))
    };
    let exchange = |index| Exchange::new("/", "", "application/json", Frames::whole(frame(index)));
    let workload: Workload = (0..16).map(exchange).collect();
    let frames: Vec<_> = workload.iter().map(|exchange| exchange.reply.bytes()).collect();
    let mut connection = SocketTracer::new().connection("wss://api.openai.com/v1/realtime?model=gpt-realtime");
    connection.received(Payload::Data(br#"{"type":"response.created","response":{"id":"r"}}"#));
    let mut turns = (0..frames.len()).cycle();
    let receive = move || connection.received(Payload::Data(black_box(&frames[turns.next().unwrap_or(0)])));
    let ours = Probe::total(format!("a socket's frame of {milliseconds} ms of audio"), Batch::new(16, 0, receive));
    vec![floors::memchr(&workload, |exchange| &exchange.reply), ours]
}
