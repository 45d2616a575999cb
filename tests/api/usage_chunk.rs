//! However a server writes a stream, the caller gets the events that it would have had if nobody had asked for usage.

use std::{
    env, fs,
    io::Read,
    path::Path,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::FutureExt;
use http::Response;
use http_body_util::{BodyExt, Channel};
use serde_json::{Value, json};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_genai::ChatLayer;

use crate::support::*;

/// An event as it is written, and whether the server sends it only when it is asked for usage.
type Written = (String, bool);

fn is_usage_alone(data: &str) -> bool {
    let chunk: Value = serde_json::from_str(data).unwrap_or_default();
    chunk["usage"].is_object() && chunk["choices"][0].is_null() && chunk["error"].is_null()
}

/// Writes the events in one of the ways that servers do.
fn write(events: &[String], random: &mut Rng) -> Vec<Written> {
    let line_end = random.choice(["\n", "\n", "\r\n", "\r"]).unwrap();
    let (space, has_blank_lines, is_pretty) =
        (random.choice([" ", ""]).unwrap(), random.u8(..4) > 0, random.u8(..8) == 0);
    let fields =
        [("", ""), ("id: 7\n", ""), ("event: message\nid: 7\n", ""), ("retry: 5\n: note\n", ""), ("", "id: 7\n")];
    let (before, after) = fields[random.usize(..if has_blank_lines { 5 } else { 4 })];
    let (keeps_alive, omits_finish) = (random.u8(..4) == 0, random.u8(..3) == 0);
    let mut written = Vec::new();
    for data in events.iter().filter(|data| !omits_finish || !data.replace(' ', "").contains(r#""finish_reason":""#)) {
        let pretty = serde_json::from_str::<Value>(data).ok().filter(|_| is_pretty && has_blank_lines);
        let text = pretty.map_or(data.clone(), |json| format!("{json:#}"));
        let lines: String = text.split('\n').map(|line| format!("data:{space}{line}\n")).collect();
        let blank = if has_blank_lines { "\n" } else { "" };
        written.push((format!("{before}{lines}{after}{blank}").replace('\n', line_end), is_usage_alone(data)));
        if keeps_alive && has_blank_lines {
            written.push((": ping\n\n".replace('\n', line_end), false));
        }
    }
    written
}

/// Sends the stream in random frames, and checks that each event has arrived as soon as all of it has been sent.
fn check(events: &[String], seed: u64) {
    let mut random = Rng::with_seed(seed);
    let (written, recorder) = (write(events, &mut random), Recorder::new());
    let label = random.choice(["text/event-stream", "application/json", "text/plain"]).unwrap();
    let (mut sender, body) = Channel::<Bytes, BoxError>::new(1);
    let body = Arc::new(Mutex::new(Some(body)));
    let provider = service_fn(move |_| {
        let response = Response::builder().header("content-type", label).body(body.lock().unwrap().take().unwrap());
        async { Ok::<_, BoxError>(response?) }
    });
    let request = post(CHAT_URL, json!({"model": "gpt-4o-mini", "stream": true, "messages": []}));
    let response = ChatLayer::new().config(recorder.config().on_warning(|_| ())).layer(provider).oneshot(request);
    let mut body = response.now_or_never().unwrap().unwrap().into_body();

    let sent = Bytes::from_iter(written.iter().flat_map(|(text, _)| text.bytes()));
    let ends = Vec::from_iter(written.iter().scan((0, 0), |(sent, due), (text, is_extra)| {
        (*sent, *due) = (*sent + text.len(), *due + if *is_extra { 0 } else { text.len() });
        Some((*sent, *due))
    }));
    let (longest_frame, mut at, mut received) = (random.choice([0, 0, 2, 40, 600, 20_000]).unwrap(), 0, Vec::new());
    while at < sent.len() {
        let next_event = ends.iter().find(|(end, _)| *end > at).unwrap().0;
        let end = if longest_frame == 0 { next_event } else { sent.len().min(at + random.usize(1..=longest_frame)) };
        sender.try_send(http_body::Frame::data(sent.slice(at..end))).unwrap();
        at = end;
        while let Some(frame) = body.frame().now_or_never() {
            received.extend(frame.unwrap().unwrap().into_data().unwrap());
        }
        let due = ends.iter().take_while(|(end, _)| *end <= at).last().map_or(0, |&(_, due)| due);
        assert!(received.len() >= due, "seed {seed}: an event is held back");
    }
    drop(sender);
    received.extend(body.collect().now_or_never().unwrap().unwrap().to_bytes());
    let direct: String = written.iter().filter(|(_, is_extra)| !is_extra).map(|(text, _)| &**text).collect();
    assert_eq!(String::from_utf8(received).unwrap(), direct, "seed {seed}");
    let has_usage = events.iter().any(|data| is_usage_alone(data));
    assert!(!has_usage || recorder.billed() != (0, 0), "seed {seed}: the usage was not read");
}

fn data_of(stream: &str) -> Vec<String> {
    stream.lines().filter_map(|line| Some(line.strip_prefix("data:")?.trim().to_owned())).collect()
}

#[test]
fn any_framing_gives_the_same_events() {
    let events = data_of(&chat_events(9, 2).concat());
    (0..1_000).for_each(|seed| check(&events[..events.len() - usize::from(seed % 7 == 0)], seed));
}

#[test]
#[ignore = "needs a folder of recordings, named by RECORDINGS"]
fn every_recorded_stream_gives_the_same_events_in_any_framing() {
    let file = fs::File::open(Path::new(&env::var("RECORDINGS").unwrap()).join("openai.chat.jsonl.gz")).unwrap();
    let mut lines = String::new();
    flate2::read::GzDecoder::new(file).read_to_string(&mut lines).unwrap();
    let recordings = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let streams = recordings.map(|recording| data_of(recording["response"]["body"].as_str().unwrap_or_default()));
    let streams = Vec::from_iter(streams.filter(|events| !events.is_empty()));
    assert!(streams.len() > 100);
    for (number, events) in (0..).zip(&streams) {
        (0..20).for_each(|seed| check(events, 20 * number + seed));
    }
}
