//! The parser against `serde_json`, on seeded random documents.

use fastrand::Rng;
use serde_json::{Value as Serde, json};

use super::{Parser, Shape, to_text};
use crate::wire::Gap;

fn string(random: &mut Rng) -> String {
    let pieces = ["\"", "\\", "\\\\\\", "{", "}", "[", "]", ":", ",", "\n", "é", "😀", " ", "word"];
    let mut text: String = (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
    // Long runs reach the fast lanes.
    if random.u8(..8) == 0 {
        text += &["a ", "\\", "\"]"][random.usize(..3)].repeat(random.usize(..700));
    }
    text
}

fn value(random: &mut Rng, depth: u32) -> Serde {
    match random.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => json!(random.i32(..)),
        1 => json!(random.choice([None, Some(true), Some(false)])),
        2 | 3 => json!(string(random)),
        4 => (0..random.usize(..8)).map(|_| value(random, depth - 1)).collect(),
        _ => object(random, depth - 1),
    }
}

fn object(random: &mut Rng, depth: u32) -> Serde {
    (0..random.usize(..8)).map(|_| (string(random), value(random, depth))).collect()
}

/// The same values, mostly under short keys that have no escape.
fn with_usual_keys(value: Serde, random: &mut Rng) -> Serde {
    let keys = ["", "word", " ", ":", "a]", "é", "thirty_one_bytes_in_a_whole_key"];
    match value {
        Serde::Array(items) => items.into_iter().map(|item| with_usual_keys(item, random)).collect(),
        Serde::Object(members) => (members.into_iter())
            .map(|(own, member)| {
                let key = if random.u8(..40) == 0 { own } else { keys[random.usize(..keys.len())].to_owned() };
                (key, with_usual_keys(member, random))
            })
            .collect(),
        scalar => scalar,
    }
}

/// What [`Shape::FLAT`] keeps of an object.
fn flattened(object: &Serde) -> Serde {
    let emptied = |value: &Serde| match value {
        Serde::Array(_) => json!([]),
        Serde::Object(_) => json!({}),
        scalar => scalar.clone(),
    };
    object.as_object().unwrap().iter().map(|(key, value)| (key.clone(), emptied(value))).collect()
}

/// What was read, the gap, and how many bytes were taken if the document ended.
fn parse(shape: &'static Shape, text: &[u8], mut size: impl FnMut() -> usize) -> (Serde, Option<Gap>, Option<usize>) {
    let (mut parser, mut at, mut end) = (Parser::new(shape, false), 0, None);
    while at < text.len() && end.is_none() {
        let frame = &text[at..text.len().min(at.saturating_add(size()))];
        at += frame.len();
        end = parser.feed(frame).map(|rest| at - rest.len());
    }
    if let Some(json) = parser.root().json() {
        serde_json::from_str::<Serde>(json.as_str()).expect("captured JSON is valid");
    }
    (parser.root().to_serde(), parser.gap(), end)
}

#[test]
fn valid_documents_read_as_serde_json_reads_them() {
    let mut random = Rng::with_seed(1);
    for round in 0..300 {
        let document = object(&mut random, 3);
        let text = if round % 2 == 0 { format!("{document}") } else { format!(" {document:#}") };
        let input = format!("{text} ]\"}}");
        for longest in [3, 200, 5000, 1 << 30] {
            let mut size = || random.usize(1..=longest);
            assert_eq!(parse(&Shape::All, input.as_bytes(), &mut size), (document.clone(), None, Some(text.len())));
            assert_eq!(parse(&Shape::FLAT, input.as_bytes(), size), (flattened(&document), None, Some(text.len())));
        }
    }
}

#[test]
fn damaged_documents_read_the_same_in_any_frames() {
    let mut random = Rng::with_seed(2);
    for _ in 0..300 {
        let mut text = object(&mut random, 3).to_string().into_bytes();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            text[at] = *random.choice(b"\"\\{}[]:,\0\xFF").unwrap();
        }
        for shape in [&Shape::All, &Shape::FLAT, &Shape::First] {
            assert_eq!(parse(shape, &text, || random.usize(1..100)), parse(shape, &text, || usize::MAX));
        }
    }
}

#[test]
fn a_document_in_one_piece_has_the_same_nodes_as_one_that_is_gathered_byte_by_byte() {
    const MIXED: Shape = Shape::Members(|key| match key {
        b"" => Some(&Shape::List),
        b"word" => Some(&Shape::Skip),
        b" " => Some(&Shape::All),
        b":" => Some(&Shape::First),
        _ => None,
    });
    let mut random = Rng::with_seed(6);
    for round in 0..3000 {
        let document = with_usual_keys(object(&mut random, round % 3), &mut random);
        let mut text = if round % 2 == 0 { format!("{document}") } else { format!("{document:#}") }.into_bytes();
        for _ in 0..random.usize(..3) {
            let at = random.usize(..text.len());
            text[at] = *random.choice(b"\"\\{}[]:, n1\0\xFF").unwrap();
        }
        for (shape, content) in [(&Shape::All, false), (&Shape::FLAT, false), (&MIXED, false), (&MIXED, true)] {
            let [whole, cut] = [text.len(), 1].map(|size| {
                let (mut parser, mut frames) = (Parser::new(shape, content), text.chunks(size).zip(1..));
                let end = frames.find_map(|(frame, nth)| Some(nth * size - parser.feed(frame)?.len()));
                (end, parser.gap(), parser.root().size(), parser.root().to_serde())
            });
            assert_eq!(whole, cut, "{}", String::from_utf8_lossy(&text));
        }
    }
}

#[test]
fn text_is_valid_and_agrees_with_serde_json_where_the_input_was() {
    let mut random = Rng::with_seed(3);
    let valid: [&[u8]; 7] = [br"\n", br"\\", br"\u00e9", br"\ud83d\ude00", b"plain words", br#"\""#, br"\b\f\r\t\/;b"];
    let pieces = [&valid[..], &[br"\ud83d", b"\\", b"\"", b"\x01", b"\xC3"]].concat();
    for _ in 0..5000 {
        let kinds = random.usize(5..=pieces.len());
        let escaped = (0..random.usize(..30)).map(|_| pieces[random.usize(..kinds)]).collect::<Vec<_>>().concat();
        let read = |inside: &[u8]| serde_json::from_slice::<String>(&[b"\"", inside, b"\""].concat());
        let ours = read(to_text(&escaped).escaped().as_bytes()).expect("text is valid");
        assert!(read(&escaped).ok().is_none_or(|theirs| theirs == ours));
        assert_eq!(to_text(&escaped).to_plain(), ours);
    }
}

#[test]
fn memory_does_not_grow_with_the_body() {
    for (start, filler, end) in
        [("{\"a\": [", "-0.0123,", "1]"), ("{\"a\": \"", "abc\\n", "\""), ("{\"a\": 1", " ", "")]
    {
        let mut parser = Parser::new(&Shape::FLAT, false);
        let frame = filler.repeat(4096);
        parser.feed(start.as_bytes());
        (0..200).for_each(|_| assert!(parser.feed(frame.as_bytes()).is_none()));
        parser.feed(format!("{end}, \"usage\": 5}}").as_bytes());
        assert_eq!(parser.root().get("usage").count(), Some(5));
        assert!(parser.kept() < 64 << 10, "{} bytes are kept of {filler:?}", parser.kept());
    }
}
