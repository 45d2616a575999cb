//! Text to speech, at OpenAI, xAI and Deepgram. The reply is mostly bare audio, so the request gives the characters.

use http::HeaderMap;

use super::{Codec, Replies, Reply, Shape, Value, content, event_kind, names_model, openai_usage, shape};
use crate::model::{Input, ModelRequest, Operation, OutputType};

pub(in crate::wire) static OPENAI: Codec = Codec {
    name: "openai.speech",
    fits: Some(|body| names_model(body) && body.has(["input"])),
    provider: "openai",
    ..SHARED
};
pub(in crate::wire) static XAI: Codec = Codec { name: "xai.speech", provider: "x_ai", ..SHARED };
pub(in crate::wire) static DEEPGRAM: Codec = Codec {
    name: "deepgram.speak",
    provider: "deepgram",
    model_is_in_query: true,
    // It also takes the bare text.
    takes_uploads: true,
    read_headers: read_deepgram_headers,
    ..SHARED
};

const SHARED: Codec = Codec {
    operation: Operation::TextToSpeech,
    output_type: Some(OutputType::Speech),
    replies: Replies::JsonOrMedia,
    request_shape: &shape! { voice },
    read_settings,
    read_input,
    read_reply: |body, reply| openai_usage::read(body.get("usage"), reply),
    read_event,
    ..Codec::BASE
};

fn read_settings(body: Value<'_>, request: &mut ModelRequest) {
    request.model = body.get("model").label();
    request.stream = body.get("stream_format").bytes() == b"sse" || body.get("stream").bool() == Some(true);
    let voice = body.any(["voice", "voice_id"]);
    request.voice = voice.get("id").or(voice).name();
    // A text that was too long to keep has no count, rather than a short one.
    let text = Some(body.any(["input", "text"])).filter(|text| text.is_whole_string()).and_then(Value::text);
    request.terms.characters = text.map_or(0, |text| text.to_plain().chars().count() as u64);
}

fn read_input(body: Value<'_>, input: &mut Input) {
    input.system_instructions.extend(content::text(body.get("instructions")));
    input.messages.extend(content::prompts(body.any(["input", "text"])));
}

fn read_deepgram_headers(headers: &HeaderMap, reply: &mut Reply) {
    let text = |name| headers.get(name)?.to_str().ok();
    reply.response.id = text("dg-request-id").map(String::from);
    reply.response.units.characters = text("dg-char-count").and_then(|count| count.parse().ok()).unwrap_or(0);
}

fn read_event(name: &[u8], event: Value<'_>, reply: &mut Reply) {
    openai_usage::read(event.get("usage"), reply);
    match event_kind(event.get("type"), name) {
        b"speech.audio.done" => reply.is_complete = true,
        _ => reply.has_output = event.has(["audio", "audio_data", "b64"]),
    }
}
