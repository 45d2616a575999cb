//! OpenAI's Realtime API, which Azure, Voice Live and xAI share: a session's settings, and one response's events.

use super::{
    Channel, Codec, Reply, Shape, Value, content, error, openai_content, openai_responses::RESPONSES, openai_usage,
    shape,
};
use crate::model::{FinishReason, Input, Message, Modality, ModelRequest, Operation, OutputType, Part};

pub(in crate::wire) static REALTIME: Codec = Codec {
    name: "openai.realtime",
    provider: "openai",
    operation: Operation::RealtimeInference,
    request_shape: &shape! { session: SETTINGS, response: SETTINGS },
    read_settings,
    read_input,
    reply_shape: &shape! { response: { output, status_details } },
    read_event,
    ..Codec::BASE
};

/// Why a response is cancelled: the user began to speak, or the client asked for it.
pub(in crate::wire) const CANCELLATIONS: [&str; 2] = ["turn_detected", "client_cancelled"];
const SETTINGS: Shape =
    shape! { audio: { input: { transcription } }, input_audio_transcription, modalities, output_modalities, reasoning };

/// Reads a session, or a response's settings on top of its session's.
fn read_settings(settings: Value<'_>, request: &mut ModelRequest) {
    // xAI writes -1 for a temperature that is not set.
    request.temperature = settings.get("temperature").float().filter(|&it| it >= 0.0).or(request.temperature);
    request.reasoning_level = settings.get("reasoning").get("effort").name().or(request.reasoning_level.take());
    let limit = settings.any(["max_output_tokens", "max_response_output_tokens"]);
    if limit.exists() {
        request.max_tokens = limit.count();
    }
    let modalities = settings.any(["output_modalities", "modalities"]);
    if modalities.first().exists() {
        let speaks = modalities.items().any(|modality| modality.bytes() == b"audio");
        request.output_type = Some(if speaks { OutputType::Speech } else { OutputType::Text });
    }
}

/// What `settings` has replaces what `input` had.
fn read_input(settings: Value<'_>, input: &mut Input) {
    let mut own = Input::default();
    (RESPONSES.read_input)(settings, &mut own);
    if settings.get("instructions").exists() {
        input.system_instructions = own.system_instructions;
    }
    if settings.get("tools").exists() {
        input.tools = own.tools;
    }
    if settings.get("input").exists() {
        input.messages = own.messages;
    }
}

/// The model that transcribes the user's speech.
pub(in crate::wire) fn transcriber(session: Value<'_>) -> Value<'_> {
    session.get("audio").get("input").get("transcription").or(session.get("input_audio_transcription")).get("model")
}

/// An item that the client adds to the conversation.
pub(in crate::wire) fn message(item: Value<'_>) -> Message {
    let mut message = content::message(item.get("role"), item, read_item);
    if item.get("type").bytes() == b"function_call" {
        message.role = "assistant".into();
    }
    message
}

fn read_item(item: Value<'_>, parts: &mut Vec<Part>) {
    let id = item.any(["call_id", "id"]);
    match item.get("type").bytes() {
        b"message" | b"" => {
            for part in item.get("content").items() {
                if part.get("type").bytes().ends_with(b"audio") {
                    parts.push(content::inline_media(Modality::Audio, None));
                    parts.extend(part.get("transcript").text().filter(|it| !it.is_empty()).map(Part::Transcription));
                } else {
                    openai_content::read_parts(part, parts);
                }
            }
        }
        b"function_call" => parts.push(content::tool_call(id, item.get("name"), item.get("arguments"))),
        b"function_call_output" => parts.push(content::tool_result(id, item.get("output"))),
        b"mcp_call" => {
            let name = item.get("name").name().unwrap_or_default();
            parts.push(content::server_tool_call(id, name, item.get("arguments")));
        }
        other => parts.extend(content::other("openai", other)),
    }
}

fn read_event(_: &[u8], event: Value<'_>, reply: &mut Reply) {
    let response = event.get("response");
    match event.get("type").bytes() {
        b"response.created" => reply.identify(response.get("id"), response.get("model")),
        b"response.text.delta" | b"response.output_text.delta" => reply.text(0, Channel::Text, event.get("delta")),
        b"response.audio_transcript.delta" | b"response.output_audio_transcript.delta" => {
            reply.text(0, Channel::Transcription, event.get("delta"));
        }
        b"response.done" => {
            reply.identify(response.get("id"), response.get("model"));
            // xAI leaves the response's usage empty, and has the real one beside it.
            read_usage(response.get("usage"), reply);
            read_usage(event.get("usage"), reply);
            read_end(response, reply);
        }
        b"conversation.item.input_audio_transcription.completed" => {
            read_usage(event.get("usage"), reply);
            reply.text(0, Channel::Text, event.get("transcript"));
            reply.finish_with(0, FinishReason::STOP);
        }
        _ => reply.has_output = !event.get("delta").bytes().is_empty(),
    }
}

fn read_usage(usage: Value<'_>, reply: &mut Reply) {
    openai_usage::read(usage, reply);
    if let Some(seconds) = usage.get("seconds").float() {
        reply.response.units.audio_seconds = seconds;
    }
}

fn read_end(response: Value<'_>, reply: &mut Reply) {
    if response.get("output").first().exists() {
        reply.first.clear();
        // A response that is cancelled at once lists an item that it never began.
        reply.has_whole_output = response.get("status").bytes() != b"cancelled";
    }
    for item in response.get("output").items() {
        if item.get("type").bytes() == b"function_call" {
            reply.calls_tool(0);
        }
        reply.parts(0, item, read_item);
    }
    let details = response.get("status_details");
    match response.get("status").bytes() {
        b"failed" if error::read(details, false, reply) => {}
        b"failed" => error::set(None, None, reply),
        b"cancelled" => {
            let reason = details.get("reason").code().filter(|reason| CANCELLATIONS.contains(reason));
            reply.finish_with(0, FinishReason::new(reason.unwrap_or("cancelled")));
        }
        b"incomplete" => reply.finish_with(0, FinishReason::new(details.get("reason").code().unwrap_or("incomplete"))),
        _ => reply.finish_with(0, FinishReason::STOP),
    }
}
