//! A session's events, its transcripts, and why its responses were cut off.

use opentelemetry::logs::AnyValue;
use serde_json::{Map, Value, json};
use tower_genai::{
    Config, ContentMode, Scope,
    socket::{Connection, Payload, SocketTracer},
};

use super::link::*;
use crate::support::*;

const STARTED: &str = "gen_ai.client.realtime_session.started";
const ENDED: &str = "gen_ai.client.realtime_session.ended";

fn session(kind: &str) -> Value {
    json!({"type": kind, "session": {"id": "sess_1", "instructions": "SECRET"}})
}

/// The name, the level and the attributes of each.
fn events(recorder: &Recorder) -> Vec<Value> {
    let plain = |value: &AnyValue| match value {
        AnyValue::String(text) => json!(text.as_str()),
        AnyValue::Int(number) => json!(number),
        other => panic!("unexpected {other:?}"),
    };
    let describe = |event: &opentelemetry_sdk::logs::SdkLogRecord| {
        let attributes: Map<_, _> =
            event.attributes_iter().map(|(key, value)| (key.to_string(), plain(value))).collect();
        json!([event.event_name(), event.severity_number().unwrap().name(), attributes])
    };
    recorder.events().iter().map(describe).collect()
}

fn confirmed(config: Config) -> Connection {
    let mut connection = SocketTracer::new().config(config).connection(REALTIME);
    connection.received(Payload::Data(session("session.created").to_string().as_bytes()));
    connection
}

#[tokio::test]
async fn a_session_starts_once_when_the_server_confirms_it_and_ends_with_its_socket() {
    let recorder = Recorder::new();
    let mut link = Scope::new().attribute("tenant", "acme").run(Link::new(REALTIME, recorder.config())).await;
    assert!(recorder.events().is_empty());
    link.down(session("session.created")).await;
    link.down(session("session.updated")).await;
    drop(link);
    let attributes = json!({
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-realtime",
        "gen_ai.realtime_session.id": "sess_1",
        "server.address": "api.openai.com",
        "server.port": 443,
        "tenant": "acme",
    });
    assert_eq!(events(&recorder), [json!([STARTED, "INFO", attributes]), json!([ENDED, "INFO", attributes])]);
}

#[tokio::test]
async fn gemini_has_a_session_without_an_id_and_responses_has_none() {
    let recorder = Recorder::new();
    Link::new(RESPONSES, recorder.config()).await.answer("a").await;
    let mut link = Link::new(LIVE, recorder.config()).await;
    link.up(setup()).await;
    link.down(json!({"setupComplete": {}})).await;
    let [started] = &events(&recorder)[..] else { panic!("{:?}", events(&recorder)) };
    assert_eq!(started[2]["gen_ai.request.model"], "gemini-live-2.5-flash");
    assert_eq!(started[2]["gen_ai.realtime_session.id"], Value::Null);
}

#[test]
fn only_a_fault_ends_a_session_with_a_warning() {
    let ended = |end: fn(&mut Connection)| {
        let recorder = Recorder::new();
        end(&mut confirmed(recorder.config()));
        let [_, ended] = &events(&recorder)[..] else { panic!("{:?}", events(&recorder)) };
        json!([ended[1], ended[2]["error.type"]])
    };
    assert_eq!(ended(|it| it.received(Payload::Close(Some(1000)))), json!(["INFO", null]));
    assert_eq!(ended(|it| it.received(Payload::Close(Some(1011)))), json!(["WARN", "close_1011"]));
    assert_eq!(
        ended(|it| it.receive_failed(&std::io::Error::from(std::io::ErrorKind::TimedOut))),
        json!(["WARN", "timeout"])
    );
    let after_own_close = |it: &mut Connection| {
        it.sending(Payload::Close(None)).unwrap();
        it.receive_failed(&"reset");
    };
    assert_eq!(ended(after_own_close), json!(["INFO", null]));
}

#[tokio::test]
async fn a_session_is_told_once_if_wrapped_twice_and_never_with_telemetry_off() {
    use futures_util::{SinkExt, StreamExt};

    let recorder = Recorder::new();
    drop(confirmed(recorder.config().enabled(false)));
    assert!(recorder.events().is_empty());

    let Link { client, mut server } = Link::new(REALTIME, recorder.config()).await;
    let mut client = SocketTracer::new().config(recorder.config()).wrap(REALTIME, client);
    server.send(session("session.created").to_string().into()).await.unwrap();
    client.next().await.unwrap().unwrap();
    drop(client);
    assert_eq!(recorder.events().len(), 2);
}

#[tokio::test]
async fn the_words_of_audio_are_transcription_parts() {
    let recorder = Recorder::new();
    let config = recorder.config().capture_content(ContentMode::SpanOnly);
    let mut link = Link::new(REALTIME, config.clone()).await;
    let mut whole = done("a", 7, 3);
    whole["response"]["output"] = json!([{"content": [{"type": "output_audio", "transcript": "Hello"}]}]);
    link.down(whole).await;
    link.down(created("b")).await;
    link.down(json!({"type": "response.output_audio_transcript.delta", "delta": "Hello"})).await;
    link.down(done("b", 7, 3)).await;
    let mut link = Link::new(LIVE, config).await;
    link.down(json!({"serverContent": {"outputTranscription": {"text": "Hello"}}})).await;
    link.down(with(turn_complete(), turn_usage(7, 3))).await;

    let last_part = |span: &Span| span.json("gen_ai.output.messages")[0]["parts"].as_array().unwrap().last().cloned();
    let parts: Vec<_> = recorder.spans().iter().filter_map(last_part).collect();
    assert_eq!(parts, vec![json!({"type": "transcription", "content": "Hello"}); 3]);
}

#[tokio::test]
async fn a_cancelled_response_has_the_providers_reason_and_without_usage_is_interrupted() {
    for (given, recorded) in
        [("turn_detected", "turn_detected"), ("client_cancelled", "client_cancelled"), ("a new one", "cancelled")]
    {
        let recorder = Recorder::new();
        let mut link = Link::new(REALTIME, recorder.config()).await;
        link.down(created("a")).await;
        let response = json!({"id": "a", "status": "cancelled", "status_details": {"reason": given}});
        link.down(json!({"type": "response.done", "response": response})).await;
        let expected = json!({"gen_ai.response.finish_reasons": [recorded], "tower_genai.interrupted": true});
        recorder.only_span().assert(expected);
    }
}

#[tokio::test]
async fn an_utterance_has_a_span_between_the_servers_events_if_that_is_asked_for() {
    let (recorder, speech) = (Recorder::new(), |kind| json!({"type": format!("input_audio_buffer.{kind}")}));
    let mut link = Link::new(REALTIME, recorder.config()).await;
    link.down(speech("speech_started")).await;
    link.down(speech("speech_stopped")).await;
    assert!(recorder.named("user_speech").is_empty());

    let tracer = SocketTracer::new().config(recorder.config()).user_speech(true);
    let mut link = Scope::new().attribute("tenant", "acme").run(Link::traced_by(REALTIME, tracer)).await;
    link.down(session("session.created")).await;
    for end in ["speech_stopped", "committed"] {
        link.down(speech("speech_started")).await;
        assert!(recorder.named("user_speech").is_empty());
        link.down(speech(end)).await;
        link.down(speech("committed")).await;
        assert_eq!(recorder.only_span().name, "user_speech");
        recorder.only_span().assert(json!({
            "gen_ai.operation.name": "user_speech",
            "gen_ai.provider.name": "openai",
            "gen_ai.realtime_session.id": "sess_1",
            "tenant": "acme",
            "tower_genai.interrupted": null,
        }));
        recorder.take_spans();
    }
    link.down(speech("speech_started")).await;
    link.server.close(None).await.unwrap();
    futures_util::StreamExt::next(&mut link.client).await;
    recorder.only_span().assert(json!({"tower_genai.interrupted": true}));
}
