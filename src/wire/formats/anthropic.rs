//! Anthropic's Messages, also on Vertex AI and Bedrock.

use super::{
    CallDelta, Channel, Codec, Reply, Shape, Sieve, Value, anthropic_usage, content, error, event_kind, names_model,
    openai_usage, shape,
};
use crate::model::{Input, Modality, Part, ToolDefinition};

pub(in crate::wire) static MESSAGES: Codec = Codec {
    name: "anthropic.messages",
    fits: Some(|body| (names_model(body) || body.has(["anthropic_version"])) && body.has(["messages"])),
    provider: "anthropic",
    read_input,
    reply_shape: &Shape::MaybeWrapped(&shape! {
        message, stop_details, delta: { stop_details }, content: BLOCK, content_block: BLOCK, copilot_usage,
    }),
    read_reply,
    read_event,
    sieve: Some(&Sieve::new(&["message_", "\"fallback\"", error::SUCCESS_WORD])),
    ..Codec::BASE
};

/// Enough of a block to read a fallback.
const BLOCK: Shape = shape! { to, trigger };

pub(super) fn read_input(body: Value<'_>, input: &mut Input) {
    read_blocks(body.get("system"), &mut input.system_instructions);
    for message in body.get("messages").items() {
        input.messages.push(content::message(message.get("role"), message.get("content"), read_blocks));
    }
    input.tools.extend(body.get("tools").items().filter_map(tool));
}

fn tool(tool: Value<'_>) -> Option<ToolDefinition> {
    match tool.get("type").bytes() {
        b"custom" | b"" => Some(content::function(tool, tool.get("input_schema"))),
        kind => content::built_in_tool(kind, tool.get("name")),
    }
}

fn read_blocks(blocks: Value<'_>, parts: &mut Vec<Part>) {
    parts.extend(blocks.one_or_many().filter_map(part));
}

fn part(block: Value<'_>) -> Option<Part> {
    let (kind, source) = (block.get("type"), block.get("source"));
    let media = |modality| {
        Some(content::media(modality, source.get("media_type").name(), source.get("url"), source.get("file_id")))
    };
    match kind.bytes() {
        b"text" | b"" => content::text(block.get("text").or(block)),
        b"thinking" => content::reasoning(block.get("thinking")),
        b"compaction" => Some(Part::Compaction(block.get("content").text())),
        b"image" => media(Modality::Image),
        b"document" => media(Modality::Document),
        b"tool_use" => Some(content::tool_call(block.get("id"), block.get("name"), block.get("input"))),
        b"tool_result" => Some(content::tool_result(block.get("tool_use_id"), block.get("content"))),
        b"server_tool_use" | b"mcp_tool_use" => {
            Some(content::server_tool_call(block.get("id"), block.get("name").name()?, block.get("input")))
        }
        result if result.ends_with(b"_tool_result") => {
            Some(content::server_tool_result(block.get("tool_use_id"), kind.name()?, block.get("content")))
        }
        other => content::other("anthropic", other),
    }
}

pub(super) fn read_reply(message: Value<'_>, reply: &mut Reply) {
    reply.identify(message.get("id"), message.get("model"));
    for block in message.get("content").items().filter(|block| block.get("type").bytes() == b"fallback") {
        anthropic_usage::read_fallback(block, reply);
    }
    reply.parts(0, message.get("content"), read_blocks);
    reply.finish_reason(0, message.get("stop_reason"));
    anthropic_usage::read(message.get("usage"), reply);
    anthropic_usage::read_ending(message, reply);
    openai_usage::read_copilot_cost(message, reply);
}

pub(super) fn read_event(name: &[u8], event: Value<'_>, reply: &mut Reply) {
    let (delta, slot) = (event.get("delta"), event.get("index").count());
    match event_kind(event.get("type"), name) {
        b"message_start" => read_reply(event.get("message"), reply),
        b"content_block_start" => start_block(slot, event.get("content_block"), reply),
        b"content_block_delta" if delta.get("partial_json").exists() => {
            reply.call(0, CallDelta::arguments(slot, delta.get("partial_json")));
        }
        b"content_block_delta" => read_text(delta, reply),
        b"message_delta" => {
            reply.finish_reason(0, delta.get("stop_reason"));
            anthropic_usage::read(event.get("usage"), reply);
            anthropic_usage::read_ending(delta, reply);
            reply.is_closing_usage = reply.tally.is_fresh;
        }
        b"message_stop" => reply.is_complete = true,
        _ => {}
    }
    openai_usage::read_copilot_cost(event, reply);
}

fn start_block(slot: Option<u64>, block: Value<'_>, reply: &mut Reply) {
    match block.get("type").bytes() {
        b"text" | b"thinking" | b"compaction" => read_text(block, reply),
        kind @ (b"tool_use" | b"server_tool_use" | b"mcp_tool_use") => {
            let (id, name, arguments) = (block.get("id"), block.get("name"), block.get("input"));
            reply.call(0, CallDelta { slot, id, name, arguments, on_server: kind != b"tool_use" });
        }
        b"fallback" => {
            anthropic_usage::read_fallback(block, reply);
            reply.parts(0, block, read_blocks);
        }
        _ => reply.parts(0, block, read_blocks),
    }
}

fn read_text(block: Value<'_>, reply: &mut Reply) {
    reply.text(0, Channel::Text, block.get("text"));
    reply.text(0, Channel::Reasoning, block.get("thinking"));
    reply.text(0, Channel::Compaction, block.get("content"));
}
