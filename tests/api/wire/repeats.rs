//! Streams whose repeats are passed over, against the same streams with every event parsed in full.

use fastrand::Rng;
use http_body_util::BodyExt;
use tower::ServiceExt;

use super::*;

#[derive(Clone, Copy)]
enum End {
    Clean,
    Dropped,
    Broken,
}

/// What the span and the record say. Times and estimates are left out, since they depend on what was parsed.
fn read(url: &str, mode: ContentMode, stream: &[u8], frame: usize, end: End) -> Value {
    let frames = stream.chunks(frame).map(Bytes::copy_from_slice);
    let (count, script) = (frames.len(), Script::new(frames));
    let provider = Provider::replying(if let End::Broken = end { script.then_fail("reset") } else { script });
    let recorder = Recorder::new();
    let llm = ChatLayer::new().config(recorder.with_hook(recorder.spans_only()).capture_content(mode)).layer(provider);
    // With no runtime, a stream that is dropped is not read on.
    pollster::block_on(async {
        let mut body = llm.oneshot(post(url, json!({"model": "m"}))).await.unwrap().into_body();
        for _ in 0..if let End::Dropped = end { count } else { count + 1 } {
            body.frame().await;
        }
    });
    let (mut attributes, record) = (recorder.only_span().all(), recorder.records().remove(0));
    attributes.retain(|name, _| !name.contains("time_to") && !name.contains("estimate"));
    json!([attributes, record.items, record.outcome, record.is_complete])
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
    let url = GEMINI.replace(":generate", ":streamGenerate");
    let mut random = Rng::with_seed(1);
    for _ in 0..400 {
        let stream = gemini_stream(&mut random).into_bytes();
        let stream = &stream[..if random.bool() { stream.len() } else { random.usize(..stream.len()) }];
        let end = [End::Clean, End::Dropped, End::Broken][random.usize(..3)];
        // With content on, every event is parsed.
        let mut expected = read(&url, ContentMode::SpanOnly, stream, usize::MAX, end);
        expected[0].as_object_mut().unwrap().retain(|name, _| !name.ends_with(".messages"));
        for frame in [random.usize(1..300), usize::MAX] {
            assert_eq!(read(&url, ContentMode::NoContent, stream, frame, end), expected);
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
        let read = |stream: &str| read(CHAT_URL, ContentMode::SpanOnly, stream.as_bytes(), 100, End::Dropped);
        assert_eq!(read(&stream), read(&spaced), "{stream}");
    }
}
