//! Cohere's chat. Version 2 has OpenAI's messages; version 1 has its own, and streams lines of JSON.
//!
//! Writer serves Chat Completions at the same path, so a body with `choices` is read as that.

use super::{
    Channel, Codec, Reply, Shape, Sieve, Value, content, error, event_kind, names_model, openai_chat, openai_content,
    shape,
};
use crate::model::{Input, Message, Part};

pub(in crate::wire) static CHAT: Codec = Codec {
    name: "cohere.chat",
    fits: Some(|body| names_model(body) && body.has(["messages", "message"])),
    provider: "cohere",
    read_input,
    reply_shape: &Shape::MaybeWrapped(&shape! {
        delta: All, response: { tool_calls, ..META }, tool_calls, logprobs: Skip, ..META, ..openai_chat::CHOICES
    }),
    read_reply,
    read_event,
    is_event: |body| body.get("event_type").exists(),
    sieve: Some(&Sieve::new(&["\"finish_reason", "\"usage", "message-end", "stream-end"])),
    ..Codec::BASE
};

pub(super) const META: Shape = shape! { meta: { billed_units } };

pub(super) fn read_input(body: Value<'_>, input: &mut Input) {
    openai_content::read_input(body, input);
    input.system_instructions.extend(content::text(body.get("preamble")));
    for turn in body.get("chat_history").items() {
        input.messages.push(content::message(turn.get("role"), turn, read_v1_turn));
    }
    let last = content::message(body.missing(), body, read_v1_turn);
    input.messages.extend(Some(last).filter(|message: &Message| !message.parts.is_empty()));
}

fn read_v1_turn(turn: Value<'_>, parts: &mut Vec<Part>) {
    parts.extend(content::text(turn.get("message")));
    read_v1_calls(turn.get("tool_calls"), parts);
    for result in turn.get("tool_results").items() {
        parts.push(content::tool_result(result.missing(), result.get("outputs")));
    }
}

pub(super) fn read_v1_calls(calls: Value<'_>, parts: &mut Vec<Part>) {
    parts
        .extend(calls.items().map(|call| content::tool_call(call.missing(), call.get("name"), call.get("parameters"))));
}

fn read_reply(body: Value<'_>, reply: &mut Reply) {
    if body.get("choices").is_array() {
        return openai_chat::read(body, ["message", "delta"], reply);
    }
    reply.identify(body.any(["id", "response_id"]), body.missing());
    openai_chat::read_message(0, body.get("message"), reply);
    reply.text(0, Channel::Text, body.get("text"));
    reply.parts(0, body.get("tool_calls"), read_v1_calls);
    if body.get("tool_calls").first().exists() {
        reply.calls_tool(0);
    }
    reply.finish_reason(0, body.get("finish_reason"));
    read_usage(body, reply);
}

pub(super) fn read_event(name: &[u8], event: Value<'_>, reply: &mut Reply) {
    if event.get("choices").is_array() {
        return openai_chat::read(event, ["delta", "message"], reply);
    }
    let delta = event.get("delta");
    match event_kind(event.any(["type", "event_type"]), name) {
        b"message-start" => reply.identify(event.get("id"), event.missing()),
        b"content-start" | b"content-delta" | b"tool-plan-delta" => {
            openai_chat::read_message(0, delta.get("message"), reply);
        }
        b"tool-call-start" | b"tool-call-delta" => {
            let slot = event.get("index").count().unwrap_or(0);
            openai_chat::read_call(0, slot, delta.get("message").get("tool_calls"), reply);
        }
        b"message-end" => {
            reply.finish_reason(0, delta.get("finish_reason"));
            read_usage(delta, reply);
            error::read(delta, false, reply);
            reply.is_complete = true;
        }
        b"text-generation" => reply.text(0, Channel::Text, event.get("text")),
        b"tool-calls-chunk" => reply.has_output = true,
        b"stream-end" => {
            let response = event.get("response");
            if response.get("text").exists() {
                reply.first.clear();
            }
            read_reply(response, reply);
            reply.finish_reason(0, event.get("finish_reason"));
            (reply.has_output, reply.is_complete) = (false, true);
        }
        _ => {}
    }
}

/// The billed counts. Those under `tokens` include Cohere's own preamble, and so does its count of cached tokens.
pub(super) fn read_usage(body: Value<'_>, reply: &mut Reply) {
    let billed = body.any(["usage", "meta"]).get("billed_units");
    reply.update_totals(billed.get("input_tokens"), billed.get("output_tokens"));
    // Images to embed are counted apart from the input, as tokens or, by older models, one by one.
    if let Some(tokens @ 1..) = billed.get("image_tokens").count() {
        (reply.response.usage.image.input, reply.tally.extra[0]) = (tokens, tokens);
    } else {
        reply.response.has_unmeasured_charge |= billed.get("images").count() > Some(0);
    }
    let units = &mut reply.response.units;
    units.search_units = billed.get("search_units").count().unwrap_or(units.search_units);
}
