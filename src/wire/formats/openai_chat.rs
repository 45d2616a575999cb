//! OpenAI's Chat Completions and Completions, and every host that is compatible with them.

use super::{
    CallDelta, Channel, Codec, Repeats, Reply, Shape, Sieve, Value, content, error, openai_content, openai_hosts,
    openai_usage, shape,
};
use crate::model::{Modality, Operation, shared_fingerprint};

pub(in crate::wire) static CHAT: Codec = Codec {
    name: "openai.chat",
    openai_api_type: Some("chat_completions"),
    read_input: openai_content::read_input,
    ..SHARED
};

pub(in crate::wire) static COMPLETIONS: Codec = Codec {
    name: "openai.completions",
    // A server of one model, such as llama.cpp's, needs no model's name.
    fits: Some(|body| body.has(["prompt"])),
    operation: Operation::TextCompletion,
    read_input: |body, input| input.messages.extend(content::prompts(body.get("prompt"))),
    ..SHARED
};

const SHARED: Codec = Codec {
    provider: "openai",
    usage_is_optional: true,
    reply_shape: &Shape::MaybeWrapped(&shape! {
        x_groq: All, usage_breakdown: All, cost, copilot_usage, base_resp, timings,
        prompt_logprobs: Skip, prompt_token_ids: Skip, ..CHOICES
    }),
    read_reply: |body, reply| read(body, ["message", "delta"], reply),
    read_event: |_, event, reply| read(event, ["delta", "message"], reply),
    settle: openai_hosts::settle,
    is_event: |body| {
        let choice = body.get("choices").first();
        choice.get("delta").exists() && !choice.has(["message", "finish_reason"])
    },
    // With no quote before it, `usage` serves for `copilot_usage` too.
    sieve: Some(&Sieve::new(&[
        "\"finish_reason",
        "usage",
        "\"cost\"",
        "\"timings",
        "executed_tools",
        error::SUCCESS_WORD,
    ])),
    repeats: Repeats::Head,
    end_marker_is_optional: true,
    ..Codec::BASE
};

/// Enough of a delta to tell whether it has output.
const DELTA: Shape = shape! { content: All, tool_calls: All, function_call: All, audio, images, executed_tools };
pub(super) const CHOICES: Shape = shape! { choices: { delta: DELTA, message: { executed_tools }, logprobs: Skip } };

/// Perplexity sends a `message` and a `delta` together, so `holders` says which of them counts.
pub(super) fn read(body: Value<'_>, holders: [&str; 2], reply: &mut Reply) {
    let mut has_choice = false;
    for (key, value) in body.members() {
        let response = &mut reply.response;
        match key {
            b"id" if response.id.is_none() => response.id = value.id(),
            b"model" => reply.name_model(value),
            b"model_id" if response.model.is_none() => response.model = value.label(),
            b"choices" => {
                for (position, choice) in (0..).zip(value.items()) {
                    has_choice |= choice.exists();
                    read_choice(position, choice, holders, reply);
                }
            }
            b"usage" => openai_usage::read(value, reply),
            b"x_groq" => {
                if !body.get("usage").is_object() {
                    openai_usage::read(value.get("usage"), reply);
                }
                openai_hosts::read_breakdown(value.get("usage_breakdown"), reply);
                error::read(value, false, reply);
            }
            b"copilot_usage" => openai_usage::read_copilot_cost(body, reply),
            b"usage_breakdown" => openai_hosts::read_breakdown(value, reply),
            _ if key == b"system_fingerprint" && response.system_fingerprint.is_none() => {
                let shared = shared_fingerprint(value.bytes());
                response.system_fingerprint = shared.map(Into::into).or_else(|| value.name().map(Into::into));
            }
            // A stream may start with the tier that was asked for, and end with the one that was used.
            b"service_tier" if response.service_tier.as_deref().map(str::as_bytes) != Some(value.bytes()) => {
                response.service_tier = value.label().or(response.service_tier.take());
            }
            b"timings" => openai_hosts::read_timings(value, reply),
            b"base_resp" => error::read_status(value, reply),
            // Venice. It is zero when the call was paid for in another currency.
            b"cost" => response.cost_usd = value.get("usd").float().filter(|&usd| usd > 0.0).or(response.cost_usd),
            _ => {}
        }
    }
    reply.is_closing_usage = reply.tally.is_fresh && !reply.has_output && reply.response.usage.output_tokens > Some(0);
    reply.has_met_usage_alone |= !reply.has_output && !has_choice && body.get("usage").is_object();
}

fn read_choice(position: u64, choice: Value<'_>, holders: [&str; 2], reply: &mut Reply) {
    let [index, preferred, other, reason] = choice.pick(["index", holders[0], holders[1], "finish_reason"]);
    let (index, message) = (index.count().unwrap_or(position), preferred.or(other));
    read_message(index, message, reply);
    // Together repeats a delta's content here.
    if !message.has_members() {
        reply.text(index, Channel::Text, choice.get("text"));
    }
    reply.finish_reason(index, reason);
    // Moonshot puts a stream's usage here, and OpenRouter a choice's failure.
    openai_usage::read(choice.get("usage"), reply);
    error::read(choice, false, reply);
}

/// Reads a whole message, or a delta of one.
pub(super) fn read_message(choice: u64, message: Value<'_>, reply: &mut Reply) {
    // Groq charges for the tools that it ran, and its reply does not say how much.
    reply.response.has_unmeasured_charge |= message.get("executed_tools").first().exists();
    if !reply.wants_output() || !message.has_members() {
        return;
    }
    reply.text(choice, Channel::Reasoning, openai_content::reasoning(message));
    for part in message.get("content").one_or_many() {
        read_part(choice, part, reply);
    }
    reply.text(choice, Channel::Refusal, message.get("refusal"));
    let (audio, images) = (message.get("audio"), message.get("images"));
    reply.has_output |= !audio.get("data").bytes().is_empty() || images.first().exists();
    reply.text(choice, Channel::Text, audio.get("transcript"));
    // Of the many deltas of a sound, one has its expiry.
    reply.parts(choice, audio.get("expires_at"), |_, parts| parts.push(content::inline_media(Modality::Audio, None)));
    reply.parts(choice, images, openai_content::read_images);
    for (position, call) in (0..).zip(openai_content::calls(message)) {
        read_call(choice, call.get("index").count().unwrap_or(position), call, reply);
    }
}

pub(super) fn read_call(choice: u64, slot: u64, call: Value<'_>, reply: &mut Reply) {
    let (name, arguments) = openai_content::name_and_arguments(call);
    reply.call(choice, CallDelta { slot: Some(slot), id: call.get("id"), name, arguments, on_server: false });
}

/// Content is a string, except from Mistral, Cohere and Databricks.
fn read_part(choice: u64, part: Value<'_>, reply: &mut Reply) {
    let thinking = part.any(["thinking", "summary"]);
    if thinking.exists() {
        for piece in thinking.one_or_many() {
            reply.text(choice, Channel::Reasoning, piece.get("text").or(piece));
        }
    } else if part.get("type").bytes() == b"reasoning" {
        reply.text(choice, Channel::Reasoning, part.get("text"));
    } else if !part.is_object() || part.get("text").exists() {
        reply.text(choice, Channel::Text, part.get("text").or(part));
    } else {
        reply.parts(choice, part, openai_content::read_parts);
    }
}
