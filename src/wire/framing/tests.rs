//! The framer against a plain reading of the standard, on seeded random streams.

use fastrand::Rng;
use fearless_simd::{Level, dispatch};

use super::{Lines, MAX_HELD, Sieve, Sink, sample::Sample};
use crate::wire::Gap;

static SIEVE: Sieve = Sieve::new(&["\"usage"]);

type Event = (String, String);

#[derive(Default)]
struct Collector {
    sieve: Option<&'static Sieve>,
    parts: Vec<u8>,
    events: Vec<Event>,
}

impl Sink for Collector {
    fn sieve(&self) -> Option<&'static Sieve> {
        self.sieve
    }

    fn part(&mut self, data: &[u8]) {
        self.parts.extend(data);
    }

    fn event(&mut self, name: &[u8], data: &[u8]) {
        self.part(data);
        let text = |bytes| String::from_utf8(bytes).unwrap();
        self.events.push((text(name.to_vec()), text(std::mem::take(&mut self.parts))));
    }

    fn pass_over(&mut self, _: usize) {}

    fn usual_length(&self) -> usize {
        0
    }

    fn is_whole_event(&self, _: &[u8]) -> bool {
        false
    }

    fn exception(&mut self, _: &[u8], _: &[u8]) {}

    fn gap(&mut self, _: Gap) {}

    fn is_complete(&self) -> bool {
        false
    }
}

/// The HTML standard's rules for an event stream.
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
                events.extend((!data.is_empty()).then(|| (name.to_owned(), data.join("\n"))));
                (name, data) = ("", Vec::new());
            }
            _ => {}
        }
    }
    events
}

fn stream(random: &mut Rng) -> String {
    let long = format!("data: {}", "x".repeat(MAX_HELD - 4));
    let lines = [
        "",
        "",
        "",
        "data: {}",
        "data:a:b",
        "data:  two",
        "data",
        "data:",
        "event: one",
        "event:error",
        "event",
        ": note",
        "id: 1",
        "database: no",
        "dat",
        r#"data: {"usage": 1}"#,
        r#"data: {"usage" : null}"#,
        "data: [DONE]",
        &long,
    ];
    (0..random.usize(..40))
        .flat_map(|_| [lines[random.usize(..lines.len())], ["\n", "\r\n", "\r"][random.usize(..3)]])
        .collect()
}

fn frame(stream: &str, sieve: Option<&'static Sieve>, mut size: impl FnMut() -> usize) -> Vec<Event> {
    let (mut lines, mut collector) = (Lines::default(), Collector { sieve, ..Collector::default() });
    let mut rest = stream.as_bytes();
    while !rest.is_empty() {
        lines.feed(rest.split_off(..size().min(rest.len())).unwrap(), &mut collector);
    }
    collector.events
}

#[test]
fn events_are_those_that_the_standard_gives() {
    let mut random = Rng::with_seed(1);
    for _ in 0..400 {
        let stream = stream(&mut random);
        for longest in [4, 60, 1 << 30] {
            assert!(frame(&stream, None, || random.usize(1..=longest)) == by_the_book(&stream), "{stream:?}");
        }
    }
}

#[test]
fn the_sieve_loses_no_event_that_matters() {
    let matters = |(name, data): &Event| {
        name == "error" || data.len() > MAX_HELD || data.contains("\"usage\": 1") || data.contains("[DONE]")
    };
    let mut random = Rng::with_seed(2);
    for _ in 0..400 {
        let stream = stream(&mut random);
        let longest = [60, 1 << 30][random.usize(..2)];
        let sieved = frame(&stream, Some(&SIEVE), || random.usize(1..=longest));
        assert!(sieved.into_iter().filter(matters).eq(by_the_book(&stream).into_iter().filter(matters)), "{stream:?}");
    }
}

#[test]
fn the_sieve_finds_a_word_at_every_offset() {
    for before in 0..200 {
        for after in [0, 1, 70] {
            let around = |word| format!("{}{word}{}", " ".repeat(before), " ".repeat(after));
            assert_eq!(SIEVE.find(around("error").as_bytes()), Some(before));
            assert_eq!(SIEVE.find(around("\"usage\"\t: null, \"error\":\"\"").as_bytes()), None);
        }
    }
}

#[test]
fn a_word_that_starts_prose_does_not_count() {
    for (text, counts) in [(r#"" error""#, false), (r#""error in""#, false), (r#""error""#, true), (": error\n", true)]
    {
        assert_eq!(SIEVE.find(text.as_bytes()).is_some(), counts, "{text}");
    }
}

#[test]
fn a_sample_hides_no_word() {
    let pieces =
        ["\"usage\":null", "\"usage\" : \"\"", "\" error\"", "\"error \"", "\"erro\"", "[DONE", "some other text"];
    let mut random = Rng::with_seed(3);
    for _ in 0..100 {
        let usual: String = (0..random.usize(1..40)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let mut sample = Sample::default();
        for _ in 0..100 {
            let mut frame = usual.clone().into_bytes();
            let at = random.usize(..frame.len());
            let change = ["", "r", "]", "1", " ", "\0"][random.usize(..6)];
            frame.splice(at..at + random.usize(..2), change.bytes());
            frame.truncate(if random.u8(..4) == 0 { random.usize(..=frame.len()) } else { frame.len() });
            let found = dispatch!(Level::new(), simd => sample.find(simd, &SIEVE, &frame));
            assert_eq!(found, SIEVE.find(&frame), "{}", frame.escape_ascii());
        }
    }
}
