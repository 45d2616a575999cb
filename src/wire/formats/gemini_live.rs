//! Gemini Live, also on Vertex AI: what a client sends, and one turn's messages. Clients mix protobuf's two cases.

use super::{Channel, Codec, Reply, Shape, Value, content, gemini, gemini_usage, settings, shape};
use crate::model::{FinishReason, Message, ModalityTokens, Operation, Part};

pub(in crate::wire) static LIVE: Codec = Codec {
    name: "gemini.live",
    provider: "gcp.gen_ai",
    operation: Operation::RealtimeInference,
    request_shape: &shape! {
        setup: { ..settings::GEMINI }, clientContent, client_content, realtimeInput, realtime_input,
    },
    read_input: |setup, input| (gemini::GENERATE.read_input)(setup, input),
    reply_shape: &shape! {
        serverContent: { modelTurn: { parts: { ..gemini_usage::TOOL_CALL } }, ..gemini_usage::GROUNDING },
        setupComplete, usageMetadata: All,
    },
    read_event,
    settle,
    ..Codec::BASE
};

/// What a client's message adds to the conversation.
pub(in crate::wire) fn messages(sent: Value<'_>) -> Vec<Message> {
    let turns = sent.any(["clientContent", "client_content"]).get("turns").one_or_many();
    let mut messages: Vec<_> =
        turns.map(|turn| content::message(turn.get("role"), turn, gemini::read_content)).collect();
    messages.extend(content::prompts(sent.any(["realtimeInput", "realtime_input"]).get("text")));
    let results = sent.any(["toolResponse", "tool_response"]).any(["functionResponses", "function_responses"]);
    if results.exists() {
        messages.push(content::message(results.missing(), results, |results, parts| {
            parts.extend(results.one_or_many().map(|it| content::tool_result(it.get("id"), it.get("response"))));
        }));
    }
    messages
}

pub(in crate::wire) fn has_output(event: Value<'_>) -> bool {
    event.get("toolCall").exists() || event.get("serverContent").has(["modelTurn", "outputTranscription"])
}

/// Some messages have an empty `usageMetadata`.
pub(in crate::wire) fn has_usage(event: Value<'_>) -> bool {
    event.get("usageMetadata").has(["promptTokenCount", "responseTokenCount", "candidatesTokenCount"])
}

/// Why a turn ended, if not because the model had finished. Mostly its input or its output was blocked.
pub(in crate::wire) fn end_reason(event: Value<'_>) -> Option<&str> {
    event.get("serverContent").get("turnCompleteReason").code().filter(|word| !word.ends_with("UNSPECIFIED"))
}

fn read_event(_: &[u8], event: Value<'_>, reply: &mut Reply) {
    let turn = event.get("serverContent");
    for part in turn.get("modelTurn").get("parts").items() {
        let is_thought = part.get("thought").bool() == Some(true);
        reply.text(0, if is_thought { Channel::Reasoning } else { Channel::Text }, part.get("text"));
        gemini_usage::read_tool_call(part, reply);
    }
    reply.text(0, Channel::Transcription, turn.get("outputTranscription").get("text"));
    for call in event.get("toolCall").get("functionCalls").items() {
        reply.parts(0, call, |call, parts: &mut Vec<Part>| {
            parts.push(content::tool_call(call.get("id"), call.get("name"), call.get("args")));
        });
    }
    reply.has_output = has_output(event);
    gemini_usage::read_grounding(turn.get("groundingMetadata"), reply);
    gemini_usage::read(event.get("usageMetadata"), reply);

    // A turn may go on after a tool call, so only the last output tells why it ended.
    let is_set = |flag| turn.get(flag).bool() == Some(true);
    if let Some(reason) = end_reason(event) {
        reply.finish_with(0, FinishReason::new(reason));
    } else if is_set("interrupted") {
        reply.finish_with(0, FinishReason::new("cancelled"));
    } else if event.get("toolCall").exists() {
        reply.finish_with(0, FinishReason::TOOL_CALL);
    } else if is_set("generationComplete") || (!reply.is_finished && (is_set("turnComplete") || has_usage(event))) {
        reply.finish_with(0, FinishReason::STOP);
    }
}

fn settle(reply: &mut Reply) {
    gemini_usage::settle(reply);
    // Audio costs several times as much as text, so tokens that the details leave out have no known price. Nor
    // have thoughts, which are in no detail and are outside the turn's own total.
    let usage = reply.response.usage;
    let explained = |side: fn(ModalityTokens) -> u64| {
        [usage.text, usage.audio, usage.image, usage.video].map(side).into_iter().fold(0, u64::saturating_add)
    };
    reply.response.has_unmeasured_charge |= explained(|share| share.input) < usage.input_tokens.unwrap_or(0)
        || explained(|share| share.output) < usage.output_tokens.unwrap_or(0);
}
