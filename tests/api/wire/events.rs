//! The framer against a plain reading of the standard, on seeded random streams.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use tower_genai::{
    model::{ModelRequest, ModelResponse},
    wire::{EventKind, Format, Route},
};

use super::*;

/// The most of an event that the framer holds.
const MAX_HELD: usize = 16 << 10;
/// Lines that give an event neither data nor a name.
const IGNORED: [&str; 4] = [": note", "id: 1", "database: no", "dat"];
const NAMES: [&str; 3] = ["event: one", "event:error", "event"];

/// A name, and data.
type Event = (String, String);

/// Keeps each event. Its data is an object around one string, which shows every byte that the framer passed on.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Event>>>);

impl Format for Collector {
    fn provider(&self) -> &'static str {
        "collector"
    }

    fn read_request(&self, _: &Value, _: &mut ModelRequest) {}

    fn read_response(&self, _: &Value, _: &mut ModelResponse) {}

    fn read_event(&self, name: &str, event: &Value, _: &mut ModelResponse) -> EventKind {
        let data = format!(r#"{{"text":"{}"}}"#, event["text"].as_str().unwrap_or("is missing"));
        self.0.lock().unwrap().push((name.to_owned(), data));
        EventKind::Other
    }
}

/// The HTML standard's rules for an event stream. No format is shown an event whose data is empty.
fn by_the_book(stream: &str) -> Vec<Event> {
    let stream = stream.replace("\r\n", "\n").replace('\r', "\n");
    let (mut events, mut name, mut data) = (Vec::new(), "", Vec::new());
    for line in stream.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "event" => name = value,
            "data" => data.push(value),
            _ if line.is_empty() => {
                events.extend(Some((name.to_owned(), data.join("\n"))).filter(|(_, data)| !data.is_empty()));
                (name, data) = ("", Vec::new());
            }
            _ => {}
        }
    }
    events
}

fn some_of<'a>(lines: &[&'a str], most: usize, random: &mut Rng) -> Vec<&'a str> {
    (0..random.usize(..=most)).map(|_| lines[random.usize(..lines.len())]).collect()
}

/// Ends each line in any of the three ways.
fn joined(lines: &[&str], random: &mut Rng) -> String {
    let mut stream = String::new();
    for line in lines {
        stream += line;
        // A line feed after a carriage return would be part of that line end.
        let ends = if stream.ends_with('\r') { &["\r\n", "\r"][..] } else { &["\n", "\r\n", "\r"] };
        stream += ends[random.usize(..ends.len())];
    }
    stream
}

#[tokio::test]
async fn events_are_those_that_the_standard_gives() {
    let long = format!("data: {}", "x".repeat(MAX_HELD - 14));
    let data = ["data: {}", "data:a:b", "data:  two", "data", "data:", "data: [DONE]", &long];
    let without_data = [&IGNORED[..], &NAMES, &["", ""]].concat();
    let inside = [&data[..], &IGNORED, &NAMES].concat();
    let mut random = Rng::with_seed(1);
    for _ in 0..400 {
        let mut lines = vec![":"];
        for _ in 0..random.usize(..6) {
            lines.extend(some_of(&without_data, 3, &mut random));
            if random.u8(..3) == 0 {
                lines.push(r#"data: {"text":"one line"}"#);
            } else {
                lines.push(r#"data: {"text":""#);
                lines.extend(some_of(&inside, 5, &mut random));
                lines.push(r#"data:"}"#);
            }
            // A second name after a whole document is taken for the next event's, which the standard does not allow for.
            let has_name = lines.iter().rev().take_while(|line| !line.is_empty()).any(|line| NAMES.contains(line));
            lines.extend(some_of(if has_name { &IGNORED } else { &NAMES }, 1, &mut random));
            lines.push("");
            if random.u8(..4) == 0 {
                lines.extend(["data", ""]);
            }
        }
        let stream = joined(&lines, &mut random);
        for longest in [4, 60, 1 << 30] {
            let collector = Collector::default();
            let layer = ChatLayer::new().route(Route::for_path("/ask").unwrap().custom_format(collector.clone()));
            reply("http://a/ask", &*stream).through(layer).cut(|| random.usize(1..=longest)).span().await;
            assert!(*collector.0.lock().unwrap() == by_the_book(&stream), "{stream:?}");
        }
    }
}

/// Each event that matters finishes a choice of its own, so the span shows whether it was read.
#[tokio::test]
async fn the_sieve_loses_no_event_that_matters() {
    let first = format!("data: {}", delta("a"));
    let long = format!(r#"data: "padding": "{}","#, "x".repeat(MAX_HELD - 20));
    let dull = [&IGNORED[..], &["event: one", "event", "data", "data:", r#"data: "usage" : null,"#, &long]].concat();
    let mut random = Rng::with_seed(2);
    for _ in 0..400 {
        let (mut lines, mut reasons) = (vec![first.clone(), String::new()], Vec::new());
        for index in 0..random.usize(1..10) {
            let reason = json!((index == 0 || random.bool()).then(|| format!("reason_{index}")));
            let choices = format!(r#""choices": [{{"index": {index}, "finish_reason": {reason}}}]}}"#);
            if random.bool() {
                lines.push(format!("data: {{{choices}"));
            } else {
                lines.push("data: {".into());
                lines.extend(some_of(&dull, 4, &mut random).into_iter().map(String::from));
                lines.push(format!("data: {choices}"));
            }
            lines.extend(vec![String::new(); random.usize(1..3)]);
            reasons.extend(Some(reason).filter(Value::is_string));
        }
        // Only its name shows that an event is a failure, and nothing after the end marker is read.
        let (fails, too_late) = (random.bool(), format!("data: {}", usage(5, 2)));
        let mut lines: Vec<&str> = lines.iter().map(String::as_str).collect();
        lines.extend([if fails { "event:error" } else { "event: one" }, r#"data: {"code": "lost"}"#, ""]);
        lines.extend(["data: [DONE]", "", &too_late, ""]);
        let (stream, longest) = (joined(&lines, &mut random), [60, 1 << 30][random.usize(..2)]);
        let span = chat(&*stream).cut(|| random.usize(1..=longest)).span().await;
        let expected = (json!(reasons), fails.then(|| "lost".to_owned()), json!([null, null]), json!(null));
        assert_eq!((span.get(REASONS), span.error_type(), tokens(&span), span.get(UNREAD)), expected, "{stream:?}");
    }
}
