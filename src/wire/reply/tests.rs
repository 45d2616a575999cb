//! Streams whose repeats are passed over, against the same streams with every event parsed in full.

use fastrand::Rng;
use http::{HeaderMap, Method, StatusCode};

use crate::{
    model::ModelResponse,
    wire::{Detail, End, ResponseReader, Router, Target},
};

fn read(path: &str, detail: Detail, stream: &[u8], frame: usize, end: End) -> (ModelResponse, bool) {
    let call = Router::default().resolve(&Target { method: &Method::POST, host: "", port: None, path }).unwrap();
    let mut reader = ResponseReader::new(&call, StatusCode::OK, &HeaderMap::new(), detail);
    stream.chunks(frame).for_each(|frame| _ = reader.feed(frame));
    let reading = reader.finish(end);
    (reading.response.clone(), reading.cut_short)
}

/// Now and then an event has a count that later ones leave out, a long text, or more than text.
fn gemini_stream(random: &mut Rng) -> String {
    let (mut stream, mut output) = (String::new(), 0);
    for _ in 0..random.usize(1..20) {
        output += random.u32(..400);
        let (mut part, mut finish, mut more) = (r#"{"text":"Hi 1"}"#.to_owned(), "", String::new());
        match random.u8(..20) {
            0 => part = format!(r#"{{"text":"{}"}}"#, "long ".repeat(300)),
            1 => part = r#"{"text":"A"},{"inlineData":{"mimeType":"image/png","data":"AAAA"}}"#.to_owned(),
            2 => finish = r#","finishReason":"STOP""#,
            3 => more = format!(r#","cachedContentTokenCount":{}"#, random.u8(..)),
            4 => more = format!(r#","thoughtsTokenCount":{}"#, random.u8(..)),
            _ => {}
        }
        let candidates = format!(r#""candidates":[{{"content":{{"parts":[{part}]}}{finish}}}]"#);
        let usage = format!(r#""usageMetadata":{{"promptTokenCount":9,"candidatesTokenCount":{output}{more}}}"#);
        stream += &format!("data: {{{candidates},{usage},\"modelVersion\":\"gemini-3-image\"}}\r\n\r\n");
    }
    stream
}

#[test]
fn a_gemini_stream_has_its_latest_counts_wherever_it_stops() {
    const PATH: &str = "/models/m:streamGenerateContent";
    let every_event = Detail { content: false, every_chunk: true };
    let mut random = Rng::with_seed(1);
    for _ in 0..400 {
        let stream = gemini_stream(&mut random).into_bytes();
        let stream = &stream[..if random.bool() { stream.len() } else { random.usize(..stream.len()) }];
        let end = [End::Clean, End::Dropped, End::Broken][random.usize(..3)];
        let expected = read(PATH, every_event, stream, usize::MAX, end);
        for frame in [random.usize(1..300), usize::MAX] {
            assert_eq!(read(PATH, Detail::default(), stream, frame, end), expected);
        }
    }
}

#[test]
fn a_head_that_changes_or_holds_usage_is_read_again() {
    let heads = [
        r#""id":"a","model":"router""#,
        r#""id":"a","model":"m","service_tier":"auto""#,
        r#""id":"a","model":"m","service_tier":"flex""#,
        r#""id":"a","usage":{"prompt_tokens":3,"completion_tokens":1}"#,
        r#""id":"a","usage":{"prompt_tokens":3,"completion_tokens":2}"#,
    ];
    let rests = [
        r#""choices":[{"delta":{"content":"Hi"}}]"#,
        r#""choices":[{"delta":{},"finish_reason":"stop"}]"#,
        r#""choices":[],"usage":{"prompt_tokens":4,"completion_tokens":9}"#,
        r#""service_tier":"priority""#,
    ];
    let mut random = Rng::with_seed(2);
    for _ in 0..400 {
        let mut head = heads[0];
        let mut event = |_| {
            head = if random.u8(..3) == 0 { heads[random.usize(..heads.len())] } else { head };
            format!("data: {{{head},{}}}\n\n", rests[random.usize(..rests.len())])
        };
        let stream: String = (0..8).map(&mut event).collect();
        // With a space before it, `choices` is not taken for the end of a head.
        let spaced = stream.replace(r#","choices""#, r#", "choices""#);
        let detail = Detail { content: true, every_chunk: false };
        let read = |stream: &str| read("/chat/completions", detail, stream.as_bytes(), 100, End::Dropped);
        assert_eq!(read(&stream), read(&spaced), "{stream}");
    }
}
