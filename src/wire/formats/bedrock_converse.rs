//! Bedrock's Converse. Amazon's Nova models use the same shapes through InvokeModel.

use super::{CallDelta, Channel, Codec, Reply, Shape, Sieve, Value, advance, content, shape};
use crate::model::{Input, Modality, Part, Usage};

pub(in crate::wire) static CONVERSE: Codec = Codec {
    name: "bedrock.converse",
    provider: "aws.bedrock",
    model_is_in_path: true,
    read_input,
    reply_shape: &Shape::MaybeWrapped(&shape! {
        delta: All, start: All, output: { message: { content: { toolUse } } },
        serviceTier, performanceConfig, trace: { promptRouter, guardrail: Skip },
    }),
    read_reply,
    read_event,
    sieve: Some(&Sieve::new(&["\"stopReason", "\"usage", GROUNDING])),
    ..Codec::BASE
};

pub(in crate::wire) static GPT_STREAM: Codec = Codec { settle: count_cache_once, ..CONVERSE };

/// Nova's web search. It has a fee, and the reply has no count of what is billed.
const GROUNDING: &str = "nova_grounding";

pub(super) fn read_input(body: Value<'_>, input: &mut Input) {
    read_blocks(body.get("system"), &mut input.system_instructions);
    for message in body.get("messages").items() {
        input.messages.push(content::message(message.get("role"), message.get("content"), read_blocks));
    }
    for (kind, tool) in body.get("toolConfig").get("tools").items().flat_map(Value::members) {
        match kind {
            b"toolSpec" => input.tools.push(content::function(tool, tool.get("inputSchema").get("json"))),
            b"systemTool" => input.tools.extend(content::built_in_tool(kind, tool.get("name"))),
            _ => {}
        }
    }
}

fn read_blocks(blocks: Value<'_>, parts: &mut Vec<Part>) {
    let members = blocks.one_or_many().flat_map(Value::members).filter(|(_, block)| block.exists());
    for (kind, block) in members {
        if kind == b"citationsContent" {
            read_blocks(block.get("content"), parts);
        } else {
            parts.extend(part(kind, block));
        }
    }
}

fn is_on_server(tool_use: Value<'_>) -> bool {
    tool_use.get("type").bytes() == b"server_tool_use"
}

fn is_grounding(tool_use: Value<'_>) -> bool {
    tool_use.get("name").bytes() == GROUNDING.as_bytes()
}

fn part(kind: &[u8], block: Value<'_>) -> Option<Part> {
    let id = block.get("toolUseId");
    let media = |modality, top_level: Option<&str>| {
        let mime_type = top_level.zip(block.get("format").code()).map(|(top, format)| format!("{top}/{format}"));
        Some(content::media(modality, mime_type, block.get("source").get("s3Location").get("uri"), block.missing()))
    };
    match kind {
        b"text" => content::text(block),
        b"guardContent" => content::text(block.get("text").get("text")),
        b"reasoningContent" => content::reasoning(block.get("reasoningText").get("text")),
        b"image" => media(Modality::Image, Some("image")),
        b"audio" => media(Modality::Audio, Some("audio")),
        b"video" => media(Modality::Video, Some("video")),
        b"document" => media(Modality::Document, None),
        b"toolUse" if is_on_server(block) => {
            Some(content::server_tool_call(id, block.get("name").name()?, block.get("input")))
        }
        b"toolUse" => Some(content::tool_call(id, block.get("name"), block.get("input"))),
        // Only the result of a server's tool has a type.
        b"toolResult" => Some(match block.get("type").name() {
            Some(kind) => content::server_tool_result(id, kind, block.get("content")),
            None => content::tool_result(id, block.get("content")),
        }),
        b"cachePoint" => None,
        other => content::other("aws.bedrock", other),
    }
}

pub(super) fn read_reply(body: Value<'_>, reply: &mut Reply) {
    let blocks = body.get("output").get("message").get("content");
    reply.parts(0, blocks, read_blocks);
    reply.response.has_unmeasured_charge |= blocks.items().any(|block| is_grounding(block.get("toolUse")));
    read_stop(body, reply);
    read_metadata(body, reply);
}

pub(super) fn read_event(name: &[u8], event: Value<'_>, reply: &mut Reply) {
    let slot = event.get("contentBlockIndex").count();
    match name {
        b"contentBlockStart" => {
            let call = event.get("start").get("toolUse");
            if call.exists() {
                reply.response.has_unmeasured_charge |= is_grounding(call);
                let (id, name, arguments) = (call.get("toolUseId"), call.get("name"), call.missing());
                reply.call(0, CallDelta { slot, id, name, arguments, on_server: is_on_server(call) });
            } else {
                reply.parts(0, event.get("start"), read_blocks);
            }
        }
        b"contentBlockDelta" => {
            let delta = event.get("delta");
            reply.text(0, Channel::Text, delta.get("text"));
            reply.text(0, Channel::Reasoning, delta.get("reasoningContent").get("text"));
            if delta.get("toolUse").exists() {
                reply.call(0, CallDelta::arguments(slot, delta.get("toolUse").get("input")));
            }
        }
        b"messageStop" => read_stop(event, reply),
        b"metadata" => {
            read_metadata(event, reply);
            reply.is_complete = reply.is_finished;
        }
        _ => {}
    }
}

fn read_stop(stop: Value<'_>, reply: &mut Reply) {
    reply.finish_reason(0, stop.get("stopReason"));
    reply.response.was_guarded |= stop.get("stopReason").bytes() == b"guardrail_intervened";
}

/// In a stream of a closed GPT model, Bedrock's input count already holds the cache, unless it is too small to. Its
/// total has the cache twice, and so is no guide.
pub(super) fn count_cache_once(reply: &mut Reply) {
    let usage = &mut reply.response.usage;
    let cached = usage.cache_read_tokens.unwrap_or(0) + usage.cache_write_tokens.unwrap_or(0);
    let as_stated = usage.input_tokens.and_then(|sum| sum.checked_sub(cached));
    usage.input_tokens =
        as_stated.filter(|&input| reply.tally.cache_is_apart && input >= cached).or(usage.input_tokens);
}

/// The total has every token, so one that is only the input and the output leaves no room for a cache beside them.
fn total_shows_cache_in_input(total: Value<'_>, usage: &Usage) -> bool {
    let [input, output, read, written] =
        [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens]
            .map(|it| it.unwrap_or(0));
    total.count() == Some(input + output) && input >= read + written
}

fn read_metadata(metadata: Value<'_>, reply: &mut Reply) {
    let usage = metadata.get("usage");
    reply.update_totals(usage.get("inputTokens"), usage.get("outputTokens"));
    let counts = &mut reply.response.usage;
    advance(&mut counts.cache_read_tokens, usage.any(["cacheReadInputTokens", "cacheReadInputTokenCount"]));
    advance(&mut counts.cache_write_tokens, usage.any(["cacheWriteInputTokens", "cacheWriteInputTokenCount"]));
    for writes in usage.get("cacheDetails").items().filter(|writes| writes.get("ttl").bytes() == b"1h") {
        advance(&mut counts.cache_write_1h_tokens, writes.get("inputTokens"));
    }
    reply.tally.cache_is_apart = !total_shows_cache_in_input(usage.get("totalTokens"), counts);
    let response = &mut reply.response;
    response.service_tier = metadata.get("serviceTier").get("type").label().or(response.service_tier.take());
    response.speed = metadata.get("performanceConfig").get("latency").label().or(response.speed.take());
    // A prompt router names the model that it chose by an ARN, whose last segment is the model's id.
    if let Some(arn) = metadata.get("trace").get("promptRouter").get("invokedModelId").name() {
        response.model = arn.rsplit('/').next().map(|id| id.to_owned().into());
    }
}
