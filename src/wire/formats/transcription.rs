//! Speech to text: OpenAI's transcriptions and translations, and the same work at xAI and Deepgram.

use super::{
    Channel, Codec, Replies, Reply, Shape, Value, content, event_kind, names_model, openai_chat, openai_usage, shape,
};
use crate::model::{FinishReason, Input, Message, Modality, ModelRequest, Operation};

pub(in crate::wire) static OPENAI: Codec = Codec {
    name: "openai.transcription",
    fits: Some(|body| match names_model(body) {
        true => body.has(["file", "file_url", "file_id", "url", "input_audio"]),
        false => body.has(["file"]) && body.has(["response_format"]),
    }),
    provider: "openai",
    ..SHARED
};
pub(in crate::wire) static XAI: Codec =
    Codec { name: "xai.transcription", provider: "x_ai", read_reply: read_xai, ..SHARED };
pub(in crate::wire) static DEEPGRAM: Codec = Codec {
    name: "deepgram.listen",
    provider: "deepgram",
    model_is_in_query: true,
    reply_shape: &shape! {
        metadata, results: { channels: { alternatives: { words: Skip, paragraphs: Skip } }, utterances: Skip },
    },
    read_reply: read_deepgram,
    ..SHARED
};

const SHARED: Codec = Codec {
    operation: Operation::SpeechToText,
    takes_uploads: true,
    // The formats `text`, `srt` and `vtt` are plain text.
    replies: Replies::JsonOrMedia,
    request_shape: &shape! { input_audio: Skip },
    read_settings,
    read_input,
    reply_shape: &shape! { segments: Skip, words: Skip, logprobs: Skip, ..openai_chat::CHOICES },
    read_reply,
    read_event,
    ..Codec::BASE
};

fn read_settings(body: Value<'_>, request: &mut ModelRequest) {
    request.model = body.get("model").label();
    request.stream = body.get("stream").bool() == Some(true);
    request.temperature = body.get("temperature").float();
    request.language = body.get("language").code().map(String::from);
}

fn read_input(body: Value<'_>, input: &mut Input) {
    let parts = content::text(body.get("prompt")).into_iter().chain([content::inline_media(Modality::Audio, None)]);
    input.messages.push(Message::default().role("user").parts(parts.collect()));
}

fn read_reply(body: Value<'_>, reply: &mut Reply) {
    reply.identify(body.get("id"), body.get("model"));
    let usage = body.get("usage");
    openai_usage::read(usage, reply);
    if let Some(seconds) = usage.get("seconds").float() {
        reply.response.units.audio_seconds = seconds;
    } else if let Some(seconds) = body.get("duration").float().filter(|_| !usage.exists()) {
        // The audio's length is not quite what is billed: OpenAI rounds it up, and Groq has a minimum.
        (reply.response.units.audio_seconds, reply.response.has_unmeasured_charge) = (seconds, true);
    }
    if body.get("text").is_string() {
        reply.has_whole_output = !body.get("text").bytes().is_empty();
        reply.first.clear();
        reply.text(0, Channel::Text, body.get("text"));
        reply.finish_with(0, FinishReason::STOP);
    }
}

/// The length that xAI gives is the one that it bills.
fn read_xai(body: Value<'_>, reply: &mut Reply) {
    read_reply(body, reply);
    reply.response.has_unmeasured_charge = false;
}

fn read_event(name: &[u8], event: Value<'_>, reply: &mut Reply) {
    // vLLM streams a transcript as Chat Completions chunks.
    if event.get("choices").is_array() {
        return openai_chat::read(event, ["delta", "message"], reply);
    }
    match event_kind(event.get("type"), name) {
        b"transcript.text.delta" | b"transcription.text.delta" => {
            reply.text(0, Channel::Text, event.any(["delta", "text"]));
        }
        b"transcript.text.segment" => reply.has_output = true,
        b"transcript.text.done" | b"transcription.done" => {
            read_reply(event, reply);
            (reply.has_output, reply.is_complete) = (false, true);
        }
        _ => {}
    }
}

fn read_deepgram(body: Value<'_>, reply: &mut Reply) {
    let metadata = body.get("metadata");
    reply.identify(metadata.or(body).get("request_id"), body.missing());
    reply.response.units.audio_seconds = metadata.get("duration").float().unwrap_or(0.0);
    for (index, channel) in (0..).zip(body.get("results").get("channels").items()) {
        reply.text(index, Channel::Text, channel.get("alternatives").first().get("transcript"));
        reply.finish_with(index, FinishReason::STOP);
        // Each channel that is transcribed by itself is billed again.
        reply.response.has_unmeasured_charge |= index > 0;
    }
}
