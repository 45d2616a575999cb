//! A stream's usage is asked for where it would be missing, and read where the caller stops short of it.

use std::{sync::mpsc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::{Value, json};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_genai::{Agent, ChatLayer, wire::Route};

use crate::support::*;

const SELF_HOSTED: &str = "http://llm.example/v1/chat/completions";
const USAGE_EVENT: usize = 4;

fn streaming() -> Value {
    json!({"model": "gpt-4o-mini", "stream": true, "messages": []})
}

fn asks(request: &Request<Bytes>) -> bool {
    serde_json::from_slice::<Value>(request.body()).unwrap()["stream_options"]["include_usage"] == true
}

/// Sends the usage only if it is asked for, as OpenAI does.
fn provider() -> Provider {
    Provider::new(|request| {
        let mut events = chat_events(9, 2);
        if !asks(request) {
            events.remove(USAGE_EVENT);
        }
        Ok(Response::new(Script::new(events)))
    })
}

#[tokio::test]
async fn it_is_asked_for_on_the_hosts_that_are_known_to_take_it() {
    let azure = |query| format!("https://a.openai.azure.com/openai/deployments/d/chat/completions{query}");
    let routed = || ChatLayer::new().route(Route::for_hosts("llm.example".parse().unwrap()).provider("vllm"));
    let with_search = json!({"stream": true, "data_sources": []});
    for (layer, url, body, is_asked) in [
        (ChatLayer::new(), CHAT_URL.to_owned(), streaming(), true),
        (ChatLayer::new(), azure("?api-version=2024-10-21"), streaming(), true),
        (ChatLayer::new(), azure("?a=b&api-version=2024-06-01"), streaming(), false),
        (ChatLayer::new(), azure("?api-version=2024-10-21"), with_search, false),
        (ChatLayer::new(), "https://a.openai.azure.com/openai/v1/chat/completions".into(), streaming(), true),
        (ChatLayer::new(), "https://api.groq.com/openai/v1/chat/completions".into(), streaming(), false),
        (ChatLayer::new(), SELF_HOSTED.into(), streaming(), false),
        (ChatLayer::new().provider("vllm"), SELF_HOSTED.into(), streaming(), true),
        (ChatLayer::new().provider("mistral"), SELF_HOSTED.into(), streaming(), false),
        (ChatLayer::new().provider("baseten"), SELF_HOSTED.into(), streaming(), false),
        (ChatLayer::new().provider("HuggingFace"), SELF_HOSTED.into(), streaming(), false),
        (routed(), SELF_HOSTED.into(), streaming(), true),
        (ChatLayer::new().include_usage(true), SELF_HOSTED.into(), streaming(), true),
        (ChatLayer::new().include_usage(false), CHAT_URL.into(), streaming(), false),
    ] {
        let recorder = Recorder::new();
        let layer = layer.config(recorder.config().on_warning(|_| ()));
        let reply = fetch((&layer, &layer).layer(provider()), post(&url, &body)).await.unwrap();
        assert_eq!(recorder.billed(), if is_asked { (9, 2) } else { (0, 0) }, "{url} {layer:?}");
        assert!(!format!("{:?}", reply.body()).contains("prompt_tokens") && reply.body().ends_with(b"[DONE]\n\n"));
    }
}

#[tokio::test]
async fn the_caller_gets_every_other_byte_however_the_stream_is_cut_and_ended() {
    for (line_end, with_marker) in [("\n", true), ("\r\n", true), ("\r", true), ("\n", false)] {
        let mut events: Vec<_> = chat_events(9, 2).iter().map(|event| event.replace('\n', line_end)).collect();
        events.truncate(if with_marker { 6 } else { 5 });
        let sent = Bytes::from(events.concat());
        events.remove(USAGE_EVENT);
        for size in (1..80).chain([300, sent.len()]) {
            let (recorder, sent) = (Recorder::new(), sent.clone());
            let provider = Provider::new(move |request| {
                assert_eq!(request.headers()["accept-encoding"], "identity");
                let body = Script::new(sent.chunks(size).map(Bytes::copy_from_slice));
                Ok(Response::builder().header("content-length", sent.len()).body(body)?)
            });
            let mut request = post(CHAT_URL, streaming());
            request.headers_mut().insert("accept-encoding", "gzip".parse().unwrap());
            let reply = fetch(ChatLayer::new().config(recorder.spans_only()).layer(provider), request).await.unwrap();
            assert_eq!(str::from_utf8(reply.body()).unwrap(), events.concat(), "{line_end:?} in frames of {size}");
            assert_eq!((recorder.billed(), reply.headers().get("content-length")), ((9, 2), None));
        }
    }
}

#[tokio::test]
async fn a_caller_that_asks_for_the_chunk_gets_it() {
    let mut body = streaming();
    body["stream_options"] = json!({"include_usage": true});
    let llm = ChatLayer::new().config(Recorder::new().config()).layer(provider());
    assert!(format!("{:?}", fetch(llm, post(CHAT_URL, body)).await.unwrap()).contains("prompt_tokens"));
}

#[tokio::test]
async fn a_host_whose_stream_has_no_usage_is_named_once() {
    let (sender, warnings) = mpsc::channel();
    let config =
        Recorder::new().config().on_warning(without_price_age(move |warning| sender.send(warning.to_owned()).unwrap()));
    for url in [SELF_HOSTED, SELF_HOSTED, CHAT_URL] {
        fetch(ChatLayer::new().config(config.clone()).layer(provider()), post(url, streaming())).await.unwrap();
    }
    let warnings: Vec<_> = warnings.try_iter().collect();
    assert!(matches!(&warnings[..], [only] if only.contains("llm.example") && only.contains("include_usage")));
}

#[tokio::test]
async fn a_host_that_rejects_the_option_fails_one_call_and_is_named_once() {
    let quoted = r#"{"detail":[{"type":"missing","input":{"stream_options": {"include_usage": true}}}]}"#;
    let cases = [
        (400, r#"{"error":{"message":"Unrecognized request argument supplied: stream_options"}}"#, true),
        (422, r#"{"detail":[{"loc":["body","stream_options"],"input":{"include_usage":true}}]}"#, true),
        (400, r#"json: unknown field "include_usage""#, true),
        (400, r#"{"error":{"message":"the prompt is too long"}}"#, false),
        (422, quoted, false),
        (400, "1 validation error: {'stream_options': {'include_usage': True}}", false),
        (500, "unexpected keyword argument 'stream_options'", true),
        (503, "stream_options", false),
    ];
    let ways = [(true, 3), (true, 1_000), (!cfg!(feature = "tokio"), 1_000)];
    for (number, ((status, text, is_rejection), (reads_error, size))) in
        cases.iter().flat_map(|&case| ways.map(|way| (case, way))).enumerate()
    {
        let (sender, warnings) = mpsc::channel();
        let config =
            Recorder::new().config().on_warning(without_price_age(move |it| sender.send(it.to_owned()).unwrap()));
        let provider = Provider::new(move |request| match asks(request) {
            true => Ok(Response::builder().status(status).body(Script::new(text.as_bytes().chunks(size)))?),
            false => Ok(Response::new(Script::new(["data: [DONE]\n\n"]))),
        });
        let llm = ChatLayer::new().provider("vllm").config(config).layer(provider);
        let request = || post(&format!("http://strict-{number}.example/v1/chat/completions"), streaming());
        match reads_error {
            true => assert_eq!(fetch(llm.clone(), request()).await.unwrap().body(), text),
            false => assert_eq!(llm.clone().oneshot(request()).await.unwrap().status(), status),
        }
        assert_eq!(fetch(llm.clone(), request()).await.unwrap().status().is_success(), is_rejection, "{text}");
        let warnings: Vec<_> = warnings.try_iter().collect();
        assert_eq!(warnings.len(), usize::from(is_rejection), "{warnings:?}");
        assert!(warnings.iter().all(|warning| warning.starts_with(&format!("strict-{number}.example failed a call"))));
    }
}

/// Whether each request to a new host was asked for usage, when the host gives these responses.
async fn asked_in_turn(host: &str, responses: Vec<Response<Script>>) -> Vec<bool> {
    let (count, provider) = (responses.len(), Provider::in_turn(responses));
    let llm = ChatLayer::new().provider("vllm").config(Recorder::new().config().on_warning(|_| ()));
    for _ in 0..count {
        let request = post(&format!("http://{host}.example/v1/chat/completions"), streaming());
        fetch(llm.layer(provider.clone()), request).await.unwrap();
    }
    provider.requests().iter().map(asks).collect()
}

#[tokio::test]
async fn a_doubtful_rejection_stops_the_asking_only_after_three_in_a_row() {
    let served = || Response::new(Script::new(chat_events(9, 2)));
    let (named, vague) = (|| status(400, "how do I set include_usage?"), || status(400, "Extra inputs"));
    let healthy = vec![served(), named(), named(), served(), named(), vague(), vague(), vague(), served()];
    assert_eq!(asked_in_turn("healthy", healthy).await, [true; 9]);
    assert_eq!(asked_in_turn("vague", vec![vague(), vague(), vague(), ok("")]).await, [true, true, true, false]);
    let changed = asked_in_turn("changed", vec![served(), named(), named(), named(), ok("")]).await;
    assert_eq!(changed, [true, true, true, true, false]);
    assert_eq!(asked_in_turn("down", Vec::from_iter((0..5).map(|_| status(500, "")))).await, [true; 5]);
    let in_stream = Response::new(Script::new(["data: {\"error\":{\"message\":\"unknown: stream_options\"}}\n\n"]));
    assert_eq!(asked_in_turn("late", vec![in_stream, ok("")]).await, [true, false]);
    let compressed = Response::builder().header("content-encoding", "gzip").body(Script::whole("")).unwrap();
    assert_eq!(asked_in_turn("compressing", vec![compressed, ok("")]).await, [true, false]);
}

#[tokio::test]
async fn the_added_chunk_is_removed_whatever_it_counts_and_one_with_sources_stays() {
    let text = "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"Hi\"}}]}\n\n";
    for (members, is_kept) in [
        (r#""usage":{"prompt_tokens":0,"completion_tokens":0}"#, false),
        (r#""usage":{"prompt_tokens":5,"completion_tokens":0}"#, false),
        (r#""usage" : {"total_tokens":5}"#, false),
        (r#""usage":{}"#, false),
        (r#""usage":{"prompt_tokens":5,"completion_tokens":1},"citations":["a"]"#, true),
        (r#""usage":null,"prompt_filter_results":[]"#, true),
    ] {
        let chunk = format!("data: {{\"choices\":[],{members}}}\n\n");
        let body = Script::new([text.to_owned(), text.to_owned(), chunk.clone()]);
        let response = Response::builder().header("content-encoding", "Identity").body(body).unwrap();
        let llm = ChatLayer::new().config(Recorder::new().config()).layer(Provider::in_turn([response]));
        let expected = [text, text, if is_kept { &chunk } else { "" }].concat();
        assert_eq!(fetch(llm, post(CHAT_URL, streaming())).await.unwrap().body(), &expected);
    }
}

/// Reads `wanted` events of a stream whose usage comes after `delay`, and drops it. The channel closes with the body.
async fn stop_after(recorder: &Recorder, wanted: usize, delay: Duration) -> mpsc::Receiver<()> {
    let (is_open, closed) = mpsc::channel();
    let provider = service_fn(|_| {
        let is_open = is_open.clone();
        let events = stream::iter(chat_events(9, 2)).enumerate().then(move |(index, event)| {
            let _held = &is_open;
            async move {
                if index == USAGE_EVENT && !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                Ok::<_, BoxError>(Frame::data(Bytes::from(event)))
            }
        });
        async { Ok::<_, BoxError>(Response::new(StreamBody::new(events.boxed()))) }
    });
    let llm = (ChatLayer::new(), ChatLayer::new()).layer(provider);
    let read = async {
        let body = llm.oneshot(post(CHAT_URL, streaming())).await?.into_body();
        Ok::<_, BoxError>(body.into_data_stream().take(wanted).count().await)
    };
    assert_eq!(Agent::new("a").config(recorder.config()).run(read).await.unwrap(), wanted);
    closed
}

#[tokio::test]
async fn a_drop_at_the_finish_reason_reads_on_briefly_and_an_earlier_one_cancels_at_once() {
    let [no_time, soon, too_late] = [0, 50, 60_000].map(Duration::from_millis);
    for (wanted, delay, stays_open, bill) in
        [(4, no_time, false, (9, 2)), (4, soon, true, (9, 2)), (4, too_late, true, (0, 0)), (3, no_time, false, (0, 0))]
    {
        let (recorder, stays_open) = (Recorder::new(), stays_open && cfg!(feature = "tokio"));
        let bill = if cfg!(feature = "tokio") { bill } else { (0, 0) };
        let body = stop_after(&recorder, wanted, delay).await;
        assert_eq!(body.try_recv() == Err(mpsc::TryRecvError::Empty), stays_open, "{wanted} {delay:?}");
        let in_time = if stays_open { (0, 0) } else { bill };
        assert_eq!(recorder.span("invoke_agent").tokens("tower_genai.usage"), in_time);

        let closed = tokio::task::spawn_blocking(move || body.recv_timeout(Duration::from_secs(30))).await.unwrap();
        assert_eq!(closed, Err(mpsc::RecvTimeoutError::Disconnected));
        assert_eq!((recorder.billed(), recorder.recorded(), recorder.records().len()), (bill, bill, 1));
        assert_eq!(recorder.records()[0].is_complete, bill != (0, 0));
    }
}
