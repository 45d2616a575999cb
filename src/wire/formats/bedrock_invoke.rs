//! Bedrock's InvokeModel, which passes each model's own format through.
//!
//! The format is told from the body, since the model may be an inference profile with any name.

use super::{
    Channel, Codec, Reply, Shape, Sieve, Value, anthropic, bedrock_converse, cohere, content, headers, openai_chat,
    openai_content, settings, shape, update,
};
use crate::model::{FinishReason, Input, ModelRequest, Operation};

pub(in crate::wire) static INVOKE: Codec = Codec {
    name: "bedrock.invoke",
    provider: "aws.bedrock",
    model_is_in_path: true,
    read_settings,
    read_input,
    reply_shape: &Shape::MaybeWrapped(&shape! {
        contentBlockStart: All, contentBlockDelta: All, messageStop, metadata,
        results, outputs, generations, completions: { data, finishReason },
        ..anthropic::MESSAGES.reply_shape, ..openai_chat::CHOICES, ..WITH_METRICS
    }),
    read_headers: headers::read_bedrock_counts,
    read_reply,
    read_event,
    // One word, `eason`, serves for `stop_reason` and for `stopReason`.
    sieve: Some(&Sieve::new(&["\"message_", "\"usage", "eason", "\"fallback\"", "Metrics", "INTERVENED"])),
    ..Codec::BASE
};

pub(in crate::wire) static GPT_STREAM: Codec = Codec { settle: bedrock_converse::count_cache_once, ..INVOKE };

/// Bedrock adds this member to a stream's last event.
const METRICS: &str = "amazon-bedrock-invocationMetrics";
const WITH_METRICS: Shape = Shape::Members(|key| (key == METRICS.as_bytes()).then_some(&Shape::FLAT));

/// Whether a model makes images or video, and so is not called for text.
pub(in crate::wire) fn makes_media(model: &str) -> bool {
    ["stability.", "titan-image", "nova-canvas", "nova-reel"].iter().any(|family| model.contains(family))
}

fn read_settings(body: Value<'_>, request: &mut ModelRequest) {
    settings::read(body, request);
    if body.has(["prompt", "inputText"]) {
        request.operation = Operation::TextCompletion;
    }
}

fn read_input(body: Value<'_>, input: &mut Input) {
    let first_block = body.get("messages").first().get("content").first();
    if body.get("anthropic_version").exists() {
        anthropic::read_input(body, input);
    } else if first_block.is_object() && !first_block.get("type").exists() {
        bedrock_converse::read_input(body, input);
    } else if body.get("message").exists() {
        cohere::read_input(body, input);
    } else {
        openai_content::read_input(body, input);
    }
    input.messages.extend(content::prompts(body.any(["prompt", "inputText"])));
}

fn is_guarded(body: Value<'_>) -> bool {
    body.get("amazon-bedrock-guardrailAction").bytes() == b"INTERVENED"
}

fn read_reply(body: Value<'_>, reply: &mut Reply) {
    reply.response.was_guarded = is_guarded(body);
    if body.get("content").is_array() {
        anthropic::read_reply(body, reply);
    } else if body.get("output").is_object() {
        bedrock_converse::read_reply(body, reply);
    } else if body.get("choices").is_array() {
        read_choices(body, ["message", "delta"], reply);
    } else {
        read_completion(body, reply);
    }
}

fn read_event(name: &[u8], event: Value<'_>, reply: &mut Reply) {
    if event.get("type").is_string() && !event.get("completion").exists() {
        anthropic::read_event(name, event, reply);
    } else if event.get("choices").is_array() {
        read_choices(event, ["delta", "message"], reply);
    } else if event.get("event_type").exists() {
        cohere::read_event(name, event, reply);
    } else {
        // Nova wraps each Converse event in an object, under its name.
        event.members().for_each(|(name, inner)| bedrock_converse::read_event(name, inner, reply));
        read_completion(event, reply);
    }
    reply.response.was_guarded |= is_guarded(event);
    // A blocked prompt is answered with one event, which has no finish reason and no metrics.
    if is_guarded(event) && !reply.is_finished {
        reply.finish_with(0, FinishReason::CONTENT_FILTER);
    }
    let metrics = event.get(METRICS);
    reply.is_complete = metrics.exists();
    reply.is_finished |= metrics.exists();
    // The model's own counts win where the two differ, unless they are zeros.
    let usage = &mut reply.response.usage;
    if metrics.exists() && usage.input_tokens.unwrap_or(0) == 0 {
        reply.tally.cache_is_apart = true;
        update(&mut usage.input_tokens, metrics.get("inputTokenCount"));
        update(&mut usage.cache_read_tokens, metrics.get("cacheReadInputTokenCount"));
        update(&mut usage.cache_write_tokens, metrics.get("cacheWriteInputTokenCount"));
    }
    if usage.output_tokens.unwrap_or(0) == 0 || reply.tally.ends_on_zero {
        reply.update_totals(metrics.missing(), metrics.get("outputTokenCount"));
    }
}

fn read_choices(body: Value<'_>, holders: [&str; 2], reply: &mut Reply) {
    // Mistral and DeepSeek have a name of their own for the finish reason.
    for (choice, source) in (0..).zip(body.get("choices").items()) {
        if !source.get("finish_reason").exists() {
            reply.finish_reason(choice, source.get("stop_reason"));
        }
    }
    openai_chat::read(body, holders, reply);
}

/// Titan, Llama, Mistral, Command, Jurassic and the older Claude: text and a finish reason, alone or in a list.
fn read_completion(body: Value<'_>, reply: &mut Reply) {
    reply.identify(body.any(["id", "response_id"]), body.get("model"));
    let list = body.any(["results", "outputs", "generations", "completions"]);
    let mut generated = None;
    for (position, result) in (0..).zip(list.or(body).one_or_many()) {
        let choice = result.get("index").count().unwrap_or(position);
        let text = result.get("data").or(result).any(["outputText", "generation", "completion", "text"]);
        reply.text(choice, Channel::Text, text);
        let reason = result.any(["completionReason", "stop_reason", "finish_reason", "finishReason"]);
        reply.finish_reason(choice, reason.get("reason").or(reason));
        reply.parts(choice, result.get("tool_calls"), cohere::read_v1_calls);
        if let Some(count) = result.get("tokenCount").count() {
            generated = Some(count.saturating_add(generated.unwrap_or(0)));
        }
    }
    reply.response.usage.output_tokens = generated.or(reply.response.usage.output_tokens);
    let output = body.any(["totalOutputTextTokenCount", "generation_token_count"]);
    reply.update_totals(body.any(["inputTextTokenCount", "prompt_token_count"]), output);
}
