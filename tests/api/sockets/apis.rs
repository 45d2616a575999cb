//! What each API's messages come to.

use std::sync::mpsc;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tower_genai::{
    Agent, Scope,
    socket::{SocketApi, SocketTracer},
};

use super::link::*;
use crate::support::Recorder;

fn tokens(recorder: &Recorder) -> Vec<(u64, u64)> {
    recorder.records().iter().map(|record| (record.input_tokens(), record.output_tokens())).collect()
}

#[track_caller]
fn assert_costs(recorder: &Recorder, expected: &[Option<f64>]) {
    let costs: Vec<_> = recorder.records().iter().map(|it| Some((it.cost_usd()? * 1e9).round() / 1e9)).collect();
    let expected: Vec<_> = expected.iter().map(|cost| cost.filter(|_| cfg!(feature = "prices"))).collect();
    assert_eq!(costs, expected);
}

#[tokio::test]
async fn a_realtime_response_and_its_transcription_are_billed_at_once() {
    let recorder = Recorder::new();
    let mut link = Link::new(REALTIME, recorder.config()).await;
    let audio = json!({"input": {"transcription": {"model": "gpt-realtime-whisper"}}});
    let session =
        json!({"id": "sess_1", "model": "gpt-realtime-2025-08-28", "output_modalities": ["audio"], "audio": audio});
    link.down(json!({"type": "session.updated", "session": session})).await;
    link.up(with(create(), json!({"response": {"max_output_tokens": 200}}))).await;
    link.down(created("resp_1")).await;
    link.down(json!({"type": "response.output_audio.delta", "response_id": "resp_1", "delta": "AAAA"})).await;
    let transcript = json!({
        "type": "conversation.item.input_audio_transcription.completed",
        "item_id": "item_1",
        "usage": {"type": "duration", "seconds": 6},
    });
    link.down(transcript.clone()).await;
    link.down(transcript).await;
    let mut last = done("resp_1", 100, 50);
    last["response"]["usage"]["input_token_details"] = json!({"text_tokens": 60, "audio_tokens": 40, "cached_tokens": 30, "cached_tokens_details": {"text_tokens": 30}});
    last["response"]["usage"]["output_token_details"] = json!({"text_tokens": 10, "audio_tokens": 40});
    link.down(last.clone()).await;
    link.down(last).await;

    let span = recorder.span("speech_to_text gpt-realtime-w");
    span.assert(json!({"tower_genai.charge": "input_transcription", "tower_genai.units.audio_seconds": 6.0}));
    let span = recorder.spans().remove(1);
    assert_eq!(span.name, "realtime_inference gpt-realtime");
    span.assert(json!({
        "gen_ai.operation.name": "realtime_inference",
        "gen_ai.provider.name": "openai",
        "server.address": "api.openai.com",
        "server.port": 443,
        "gen_ai.realtime_session.id": "sess_1",
        "gen_ai.request.max_tokens": 200,
        "gen_ai.output.type": "speech",
        "gen_ai.response.id": "resp_1",
        "gen_ai.response.model": "gpt-realtime-2025-08-28",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.audio.input_tokens": 40,
        "gen_ai.usage.audio.output_tokens": 40,
        "gen_ai.usage.cache_read.input_tokens": 30,
    }));
    assert!(span.get("gen_ai.response.time_to_first_chunk").is_f64());
    assert_eq!([recorder.billed(), recorder.metered(), recorder.recorded()], [(100, 50); 3]);
    assert_costs(&recorder, &[Some(0.0017), Some(0.004132)]);
}

#[tokio::test]
async fn realtime_responses_overlap_and_end_in_their_own_ways() {
    let recorder = Recorder::new();
    let mut link = Link::new(REALTIME, recorder.config()).await;
    let ends = [
        ("c", "failed", json!({"error": {"code": "insufficient_quota"}})),
        ("a", "cancelled", json!({"reason": "turn_detected"})),
        ("b", "incomplete", json!({"reason": "max_output_tokens"})),
    ];
    for id in ["a", "b", "c"] {
        link.down(created(id)).await;
    }
    for (id, status, details) in ends {
        let mut last = done(id, 7, 3);
        (last["response"]["status"], last["response"]["status_details"]) = (status.into(), details);
        link.down(last).await;
    }
    let keys = ["gen_ai.response.id", "gen_ai.response.finish_reasons", "error.type"];
    let seen: Vec<_> = recorder.spans().iter().map(|span| keys.map(|key| span.get(key))).collect();
    let expected =
        json!([["c", ["error"], "insufficient_quota"], ["a", ["turn_detected"], null], ["b", ["length"], null]]);
    assert_eq!((json!(seen), recorder.recorded()), (expected, (21, 9)));
}

#[tokio::test]
async fn a_request_that_the_server_rejects_is_not_billed() {
    let recorder = Recorder::new();
    let mut link = Link::new(REALTIME, recorder.config()).await;
    let error = |error: Value| json!({"type": "error", "error": error});
    link.up(create()).await;
    link.down(error(json!({"code": "input_audio_buffer_commit_empty"}))).await;
    link.down(created("a")).await;
    link.up(with(create(), json!({"event_id": "e2"}))).await;
    link.down(error(json!({"code": "conversation_already_has_active_response", "event_id": "e2"}))).await;
    link.down(done("a", 7, 3)).await;
    drop(link);
    let errors: Vec<_> = recorder.spans().iter().map(|span| span.error_type()).collect();
    assert_eq!(errors, [Some("conversation_already_has_active_response".into()), None]);
    assert_eq!(tokens(&recorder), [(7, 3)]);
}

#[tokio::test]
async fn xai_is_billed_the_increase_of_its_seconds() {
    let recorder = Recorder::new();
    let mut link = Link::new("wss://api.x.ai/v1/realtime?model=grok-voice-latest", recorder.config()).await;
    link.down(json!({"type": "conversation.item.input_audio_transcription.completed", "item_id": "i"})).await;
    for (id, total) in [("a", 2), ("b", 7)] {
        let usage = json!({"input_tokens": 7, "output_tokens": 3, "billable_audio_seconds": total});
        link.down(created(id)).await;
        link.down(json!({"type": "response.done", "response": {"id": id, "usage": {}}, "usage": usage})).await;
    }
    let seconds: Vec<_> = recorder.records().iter().map(|record| record.items[0].units.audio_seconds).collect();
    assert_eq!((seconds, recorder.billed()), (vec![2.0, 5.0], (14, 6)));
    assert_costs(&recorder, &[None, None]);
}

#[tokio::test]
async fn responses_in_two_lanes_interleave_and_count_once() {
    let recorder = Recorder::new();
    let mut link = Link::new(RESPONSES, recorder.config()).await;
    let lane = |name: &str, event: Value| with(event, json!({"stream_id": name}));
    let completed = |id, input| with(done(id, input, 100), json!({"type": "response.completed"}));
    link.up(lane("x", with(create(), json!({"model": "gpt-4o", "temperature": 0.5})))).await;
    link.up(lane("y", with(create(), json!({"model": "gpt-4o-mini"})))).await;
    link.up(lane("x", with(create(), json!({"model": "o3"})))).await;
    link.down(lane("y", created("2"))).await;
    link.down(lane("x", created("1"))).await;
    link.down(lane("y", completed("2", 2000))).await;
    link.down(lane("x", completed("1", 1000))).await;
    link.down(lane("x", done("1", 1000, 100))).await;
    link.down(lane("x", json!({"type": "error", "status": 400, "error": {"code": "previous_response_not_found"}})))
        .await;
    drop(link);

    let spans = recorder.spans();
    assert_eq!(spans.iter().map(|span| &span.name).collect::<Vec<_>>(), ["chat gpt-4o-mini", "chat gpt-4o", "chat o3"]);
    spans[1]
        .assert(json!({"gen_ai.response.id": "1", "gen_ai.request.temperature": 0.5, "openai.api.type": "responses"}));
    assert_eq!(spans[2].error_type().unwrap(), "previous_response_not_found");
    assert_eq!(tokens(&recorder), [(2000, 100), (1000, 100)]);
    assert_costs(&recorder, &[Some(0.00036), Some(0.0035)]);
}

#[tokio::test]
async fn a_failure_after_an_error_does_not_end_the_next_response() {
    let recorder = Recorder::new();
    let mut link = Link::new(RESPONSES, recorder.config()).await;
    link.up(create()).await;
    link.down(created("1")).await;
    link.down(json!({"type": "error", "error": {"code": "server_error"}})).await;
    link.up(create()).await;
    link.down(json!({"type": "response.failed", "response": {"id": "1", "status": "failed", "usage": null}})).await;
    link.answer("2").await;
    let errors: Vec<_> = recorder.spans().iter().map(|span| span.error_type()).collect();
    assert_eq!((errors, tokens(&recorder)), (vec![Some("server_error".into()), None], vec![(0, 0), (7, 3)]));
}

#[tokio::test]
async fn a_live_turn_ends_with_its_usage_wherever_that_comes() {
    let recorder = Recorder::new();
    let mut link = Link::new(LIVE, recorder.config()).await;
    link.up(setup()).await;
    link.up(turn("Hello")).await;
    link.down(json!({"toolCall": {"functionCalls": [{"id": "1", "name": "clock"}]}})).await;
    link.up(json!({"toolResponse": {"functionResponses": [{"id": "1", "response": {}}]}})).await;
    link.down(with(spoken("AAAA"), json!({"usageMetadata": {}}))).await;
    link.down(json!({"serverContent": {"generationComplete": true}})).await;
    link.pass_down(Message::binary(format!("{:#}", with(turn_complete(), turn_usage(1000, 100))))).await;
    recorder.only_span().assert(json!({
        "gen_ai.provider.name": "gcp.gemini",
        "gen_ai.request.model": "gemini-live-2.5-flash",
        "gen_ai.output.type": "speech",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.audio.output_tokens": 100,
    }));

    let unexplained =
        json!({"usageMetadata": {"promptTokenCount": 4, "candidatesTokenCount": 2, "thoughtsTokenCount": 5}});
    for message in [spoken("AAAA"), turn_complete(), turn_usage(2000, 100)] {
        link.down(message).await;
    }
    for message in [with(spoken("AAAA"), unexplained), turn_complete(), spoken("AAAA"), turn_complete()] {
        link.down(message).await;
    }
    drop(link);
    assert_eq!(tokens(&recorder), [(1000, 100), (2000, 100), (4, 7), (0, 0)]);
    assert_costs(&recorder, &[Some(0.0017), Some(0.0022), None, None]);
    assert!(recorder.spans().iter().all(|span| span.get("tower_genai.interrupted").is_null()));
}

#[tokio::test]
async fn a_live_turn_with_thoughts_has_their_count_and_no_cost() {
    let recorder = Recorder::new();
    let mut link = Link::new(LIVE, recorder.config()).await;
    let mut usage = turn_usage(1000, 100);
    usage["usageMetadata"]["thoughtsTokenCount"] = 20.into();
    link.up(setup()).await;
    link.down(with(turn_complete(), usage)).await;
    assert_eq!(tokens(&recorder), [(1000, 120)]);
    assert_costs(&recorder, &[None]);
}

#[tokio::test]
async fn a_response_belongs_to_the_run_that_asks_or_else_to_the_connections() {
    let recorder = Recorder::new();
    let mut link = Scope::new().session("s-1").run(Link::new(REALTIME, recorder.config())).await;
    for name in ["first", "second"] {
        let run = Agent::new(name).config(recorder.config()).run_with_usage(async {
            link.try_up(create()).await?;
            link.answer(name).await;
            Ok::<_, tower::BoxError>(())
        });
        let totals = run.await.1.unwrap();
        assert_eq!((totals.input_tokens, totals.llm_requests, totals.is_complete()), (7, 1, true));
        let spans = recorder.take_spans();
        assert!(spans[0].is_child_of(&spans[1]));
    }
    tokio::spawn(async move { link.answer("unasked").await }).await.unwrap();
    assert_eq!(recorder.only_span().get("session.id"), "s-1");
}

#[tokio::test]
async fn an_unknown_path_passes_unread_with_a_warning_until_its_api_is_named() {
    let (recorder, (warn, warnings)) = (Recorder::new(), mpsc::channel());
    let tracer = SocketTracer::new().config(recorder.config().on_warning(move |text| _ = warn.send(text.to_owned())));
    let url = "ws://voice.internal:8080/talk?model=gpt-realtime";
    Link::traced_by(url, tracer.clone()).await.answer("a").await;
    assert!(recorder.spans().is_empty() && warnings.try_recv().unwrap().contains("SocketTracer::api"));

    Link::traced_by(url, tracer.api(SocketApi::OpenAiRealtime).provider("openai")).await.answer("a").await;
    recorder.only_span().assert(json!({"server.address": "voice.internal", "server.port": 8080}));
    assert_costs(&recorder, &[Some(0.000076)]);
}
