//! Content leaves only on request, and audio and credentials never do.

use serde_json::{Value, json};
use tower_genai::{Agent, Config, ContentMode, Scope};

use super::link::*;
use crate::support::Recorder;

const AUDIO: &str = "SECRETaudio0";

async fn realtime(link: &mut Link) {
    let tools = json!([{"type": "mcp", "server_label": "crm", "authorization": "SECRET"}]);
    let session = json!({"instructions": "MARKER rules", "tools": tools, "client_secret": {"value": "SECRET"}});
    link.down(json!({"type": "session.created", "session": session})).await;
    let content = json!([{"type": "input_text", "text": "MARKER ask"}, {"type": "input_audio", "audio": AUDIO}]);
    link.up(json!({"type": "conversation.item.create", "item": {"role": "user", "content": content}})).await;
    link.up(with(speech(), json!({"audio": AUDIO}))).await;
    link.up(create()).await;
    link.down(created("a")).await;
    link.down(json!({"type": "response.output_audio.delta", "delta": AUDIO})).await;
    link.down(json!({"type": "response.output_audio_transcript.delta", "delta": "MARKER"})).await;
    let mut last = done("a", 7, 3);
    last["response"]["output"] = json!([{"type": "message", "content": [{"type": "output_audio", "transcript": "MARKER reply", "audio": AUDIO}]}]);
    link.down(last).await;
    link.down(json!({"type": "conversation.item.input_audio_transcription.completed", "transcript": "MARKER"})).await;
    link.up(create()).await;
    link.down(json!({"type": "error", "error": {"code": "invalid_value", "message": "SECRET"}})).await;
}

async fn responses(link: &mut Link) {
    link.up(with(create(), json!({"instructions": "MARKER rules", "input": "MARKER ask"}))).await;
    link.down(created("a")).await;
    link.down(json!({"type": "response.output_text.delta", "delta": "MARKER reply"})).await;
    link.down(done("a", 7, 3)).await;
}

async fn live(link: &mut Link) {
    link.up(json!({"setup": {"model": "m", "systemInstruction": {"parts": [{"text": "MARKER rules"}]}}})).await;
    link.up(json!({"realtimeInput": {"audio": {"data": AUDIO}}})).await;
    link.up(turn("MARKER ask")).await;
    link.down(spoken(AUDIO)).await;
    link.down(json!({"serverContent": {"outputTranscription": {"text": "MARKER reply"}}})).await;
    link.down(with(turn_complete(), turn_usage(7, 3))).await;
}

async fn talk(url: &str, link: &mut Link) {
    match url {
        REALTIME => realtime(link).await,
        RESPONSES => responses(link).await,
        _ => live(link).await,
    }
}

fn texts(parts: &Value) -> Vec<&str> {
    parts
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["type"] == "text" || it["type"] == "transcription")
        .filter_map(|it| it["content"].as_str())
        .collect()
}

#[tokio::test]
async fn no_marker_leaves_by_default() {
    for url in [REALTIME, RESPONSES, LIVE] {
        let recorder = Recorder::new();
        let mut link = Link::new(url, recorder.config()).await;
        talk(url, &mut link).await;
        let all = format!("{} {:?}", recorder.everything(), link.client);
        assert_eq!((recorder.billed(), all.contains("MARKER"), all.contains("SECRET")), ((7, 3), false, false));
    }
}

#[tokio::test]
async fn capture_has_the_words_and_no_audio() {
    for url in [REALTIME, RESPONSES, LIVE] {
        let recorder = Recorder::new();
        talk(url, &mut Link::new(url, recorder.config().capture_content(ContentMode::SpanAndEvent)).await).await;
        let span = recorder.spans().remove(0);
        assert_eq!(texts(&span.json("gen_ai.system_instructions")), ["MARKER rules"]);
        assert_eq!(texts(&span.json("gen_ai.input.messages")[0]["parts"]), ["MARKER ask"]);
        assert_eq!(texts(&span.json("gen_ai.output.messages")[0]["parts"]), ["MARKER reply"]);
        assert!(!["SECRET", "key="].iter().any(|secret| recorder.everything().contains(secret)));
    }
}

#[tokio::test]
async fn an_opt_out_around_the_connection_or_around_its_use_holds() {
    let private = || Scope::new().config(Config::new().capture_content(ContentMode::NoContent));
    for url in [REALTIME, RESPONSES, LIVE] {
        let recorder = Recorder::new();
        let config = recorder.config().capture_content(ContentMode::SpanAndEvent);
        let mut link = private().run(Link::new(url, config.clone())).await;
        Agent::new("elsewhere").config(config.clone()).run_infallible(talk(url, &mut link)).await;
        private().run(talk(url, &mut Link::new(url, config).await)).await;
        assert_eq!((recorder.billed(), recorder.everything().contains("MARKER")), ((14, 6), false));
    }
}
