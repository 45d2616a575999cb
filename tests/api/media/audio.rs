use super::*;

fn speak(model: &str) -> Request<Full<Bytes>> {
    post(&openai("audio/speech"), format!(r#"{{"model": "{model}", "voice": "nova", "input": "é\n\ud83d\ude00 ok"}}"#))
}

#[tokio::test]
async fn a_transcript_is_billed_by_seconds_or_by_tokens() {
    let by_time = json!({"text": "hi", "duration": 59.2, "usage": {"type": "duration", "seconds": 60}});
    let (span, record) = call(transcribe("whisper-1"), ok(by_time)).await;
    assert_eq!((&*span.name, record.items[0].units.audio_seconds), ("speech_to_text whisper-1", 60.0));
    assert_eq!(span.json("gen_ai.output.messages")[0]["parts"], json!([{"type": "text", "content": "hi"}]));
    assert_list_price(&record, 0.006);

    let usage = json!({"input_tokens": 110, "input_token_details": {"audio_tokens": 100}, "output_tokens": 5});
    let events = json!([
        {"type": "transcript.text.delta", "delta": "h"}, {"type": "transcript.text.done", "text": "hi", "usage": usage},
    ]);
    let (span, record) = call(transcribe("gpt-4o-transcribe"), ok(sse(events))).await;
    span.assert(json!({"gen_ai.usage.audio.input_tokens": 100, "gen_ai.request.stream": true, "error.type": null}));
    assert_eq!(span.json("gen_ai.output.messages")[0]["parts"][0]["content"], "hi");
    assert_list_price(&record, (10.0 * 2.5 + 100.0 * 6.0 + 5.0 * 10.0) / 1e6);
}

#[tokio::test]
async fn a_bare_duration_has_no_list_price() {
    let (_, record) = call(transcribe("whisper-1"), ok(json!({"text": "hi", "duration": 1.5}))).await;
    assert_eq!((record.items[0].units.audio_seconds, record.cost_usd()), (1.5, None));
}

#[tokio::test]
async fn a_transcript_in_plain_text_succeeds_and_is_unreported() {
    for text in [
        "hi",
        "\n",
        "[Music] and then some words",
        "{laughs} that was good",
        "<v A>hello there, you",
        "data: none of it",
    ] {
        let (span, record) = call(transcribe("whisper-1"), labelled("text/plain", text)).await;
        assert_eq!((span.error_type(), span.get(UNREAD), record.is_complete), (None, json!(null), false), "{text}");
    }
}

#[tokio::test]
async fn speech_counts_the_characters_of_the_request_whatever_the_audio_starts_with() {
    for start in 0..=255 {
        let audio = [&[start, b'"'][..], &[0; 40]].concat();
        let (span, record) = call(speak("tts-1"), labelled("application/octet-stream", audio)).await;
        assert_eq!((&*span.name, span.error_type(), record.is_complete), ("text_to_speech tts-1", None, true));
        span.assert(json!({
            "tower_genai.units.characters": 6, "gen_ai.speech.voice": "nova", "gen_ai.output.type": "speech", UNREAD: null,
        }));
        assert_list_price(&record, 6.0 * 15.0 / 1e6);
    }
}

#[tokio::test]
async fn characters_count_only_on_success() {
    let broken = Response::new(Script::whole(vec![0xFF; 40]).then_fail("reset"));
    let failures =
        [status(429, "{}"), ok(json!({"error": {"code": "busy"}})), ok("<html>Sign in, please</html>"), broken];
    let recorder = play(failures.map(|response| (speak("tts-1"), response))).await;
    assert!(recorder.spans().iter().all(|span| span.error_type().is_some()));
    let records: Vec<_> = recorder.records().iter().map(|it| (it.items[0].units.characters, it.is_complete)).collect();
    assert_eq!(records, [(0, false); 3]);
}

#[tokio::test]
async fn speech_that_is_billed_by_tokens_is_whole_only_as_a_stream() {
    let (_, record) = call(speak("gpt-4o-mini-tts"), labelled("audio/mpeg", "SECRET")).await;
    assert_eq!((record.items[0].units.characters, record.cost_usd(), record.is_complete), (6, None, false));

    let done = json!({"type": "speech.audio.done", "usage": {"input_tokens": 10, "output_tokens": 100}});
    let events = sse(json!([{"type": "speech.audio.delta", "audio": "SECRET"}, done]));
    let (_, record) = call(speak("gpt-4o-mini-tts"), ok(events)).await;
    assert!(record.is_complete);
    assert_list_price(&record, (10.0 * 0.6 + 100.0 * 12.0) / 1e6);
}

#[tokio::test]
async fn deepgram_has_its_model_in_the_query_and_takes_a_bare_file() {
    let request = upload("https://api.deepgram.com/v1/listen?key=SECRET&model=nova-3", "audio/wav", "RIFF SECRET");
    let results = json!({"channels": [{"alternatives": [{"transcript": "hi"}]}]});
    let (span, _) = call(request, ok(json!({"metadata": {"duration": 2.5}, "results": results}))).await;
    assert_eq!(span.name, "speech_to_text nova-3");
    span.assert(json!({"gen_ai.provider.name": "deepgram", "tower_genai.units.audio_seconds": 2.5, UNREAD: null}));

    let mut audio = labelled("audio/mpeg", "SECRET");
    audio.headers_mut().insert("dg-char-count", 5.into());
    let (span, _) = call(upload("https://api.deepgram.com/v1/speak?model=aura", "text/plain", "hello"), audio).await;
    span.assert(json!({"gen_ai.request.model": "aura", "tower_genai.units.characters": 5, UNREAD: null}));
}

#[tokio::test]
async fn xai_has_paths_of_its_own() {
    let request = post("https://api.x.ai/v1/tts", json!({"text": "hello", "voice_id": "eve"}));
    let (span, _) = call(request, labelled("audio/mpeg", "SECRET")).await;
    span.assert(json!({"tower_genai.units.characters": 5, "gen_ai.speech.voice": "eve"}));
    let request = upload("https://api.x.ai/v1/stt", FORM, form(&[("file", b"SECRET")]));
    assert_eq!(call(request, ok(json!({"text": "hi", "duration": 3}))).await.1.items[0].units.audio_seconds, 3.0);
}
