//! OpenAI's Responses API.

use super::{
    Background, CallDelta, Channel, Codec, Reply, Shape, Sieve, Value, content, error, event_kind, names_model,
    openai_content, openai_hosts, openai_tools, openai_usage, settings, shape,
};
use crate::model::{FinishReason, Input, Json, Message, Modality, ModelRequest, Part};

pub(in crate::wire) static RESPONSES: Codec = Codec {
    name: "openai.responses",
    fits: Some(|body| match names_model(body) {
        true => body.has(["input", "instructions", "prompt", "previous_response_id"]),
        false => body.get("prompt").is_object() || body.has(["previous_response_id"]),
    }),
    provider: "openai",
    openai_api_type: Some("responses"),
    background: Background::OnRequest,
    request_shape: &shape! { text: { format }, reasoning, prompt, conversation, background_options },
    read_settings,
    read_input,
    reply_shape: &Shape::MaybeWrapped(&shape! { response: RESPONSE, item: ITEM, timings, ..RESPONSE }),
    read_reply,
    read_event,
    sieve: Some(&Sieve::new(&["\"response\"", "output_item.done", error::SUCCESS_WORD])),
    ..Codec::BASE
};

const ITEM: Shape = shape! { environment, action, svg_usage: All };
/// A response repeats the request's tools. Their kinds and models bear on the bill, and their schemas do not.
const RESPONSE: Shape = shape! {
    output: ITEM, incomplete_details, tools: { parameters: Skip, tools: Skip }, tool_usage: All, copilot_usage,
};

fn read_settings(body: Value<'_>, request: &mut ModelRequest) {
    settings::read(body, request);
    request.prompt_name = body.get("prompt").get("id").name();
    request.prompt_version = body.get("prompt").get("version").name();
    request.terms.completion_window = match body.get("background_options").get("completion_window").bytes() {
        b"" | b"soonest" => None,
        _ if body.get("background").bool() != Some(true) => None,
        b"2h" => Some("2h"),
        b"8h" => Some("8h"),
        _ => Some("unknown"),
    };
}

pub(super) fn read_input(body: Value<'_>, input: &mut Input) {
    input.system_instructions.extend(content::text(body.get("instructions")));
    input.tools.extend(body.get("tools").items().filter_map(openai_content::tool));
    for item in body.get("input").one_or_many() {
        if let Some(text) = item.text() {
            input.messages.push(Message::text("user", text));
            continue;
        }
        let mut message = content::message(item.get("role"), item, read_item);
        if !item.get("role").exists() && message.role == "user" {
            message.role = "assistant".into();
        }
        input.messages.extend((!message.parts.is_empty()).then_some(message));
    }
}

/// Whether the client, and not the provider, is to act on an item.
fn is_client_call(item: Value<'_>) -> bool {
    match item.get("type").bytes() {
        b"function_call" | b"custom_tool_call" | b"computer_call" | b"local_shell_call" | b"apply_patch_call" => true,
        b"shell_call" => !openai_tools::is_in_container(item),
        b"tool_search_call" => item.get("execution").bytes() == b"client",
        _ => false,
    }
}

fn read_item(item: Value<'_>, parts: &mut Vec<Part>) {
    let (kind, id) = (item.get("type"), item.any(["call_id", "id"]));
    let arguments = item.any(["arguments", "input", "action", "actions", "operation", "code", "queries"]);
    match kind.bytes() {
        b"message" | b"" => openai_content::read_parts(item.get("content"), parts),
        b"reasoning" => {
            let texts = item.get("summary").items().chain(item.get("content").items());
            parts.extend(texts.filter_map(|part| content::reasoning(part.get("text"))));
        }
        b"compaction" => parts.push(Part::Compaction(None)),
        b"function_call" | b"custom_tool_call" => parts.push(content::tool_call(id, item.get("name"), arguments)),
        b"image_generation_call" => parts.push(content::inline_media(Modality::Image, None)),
        output if output.ends_with(b"_call_output") => parts.push(content::tool_result(id, item.get("output"))),
        b"tool_search_output" if item.get("execution").bytes() == b"client" => {
            // By name alone, since the settings of an MCP server include credentials.
            let names: Vec<_> = item.get("tools").items().filter_map(openai_content::tool).map(|it| it.name).collect();
            parts.push(Part::ToolResult { id: id.id(), result: Json::from_value(&names) });
        }
        other => match kind.code().and_then(|kind| Some((kind, kind.strip_suffix("_call")?))) {
            Some((_, tool)) if is_client_call(item) => {
                parts.push(Part::ToolCall { id: id.id(), name: tool.into(), arguments: arguments.json() });
            }
            Some((kind, tool)) => {
                parts.push(content::server_tool_call(id, item.get("name").name().unwrap_or(tool.into()), arguments));
                if let Some(result) = item.any(["output", "outputs", "results"]).json() {
                    parts.push(Part::ServerToolResult { id: id.id(), kind: kind.into(), result: Some(result) });
                }
            }
            None => parts.extend(content::other("openai", other)),
        },
    }
}

fn read_reply(response: Value<'_>, reply: &mut Reply) {
    read_response(response, response.get("status").bytes(), reply);
    openai_hosts::read_timings(response.get("timings"), reply);
}

fn read_response(response: Value<'_>, status: &[u8], reply: &mut Reply) {
    // The last word wins: Copilot changes the id between events, and the tier starts as `auto`.
    let known = &mut reply.response;
    known.id = response.get("id").id().or(known.id.take());
    known.model = response.get("model").label().or(known.model.take());
    known.service_tier = response.get("service_tier").label().or(known.service_tier.take());
    known.pending = matches!(status, b"queued" | b"in_progress");
    openai_usage::read(response.get("usage"), reply);
    openai_usage::read_copilot_cost(response, reply);

    let output = response.get("output");
    if output.first().exists() {
        reply.first.clear();
        openai_tools::forget(output, reply);
    }
    for item in output.items() {
        read_finished_item(item, reply);
    }
    if reply.response.usage.is_reported() {
        openai_tools::bill(response, reply);
    }
    match status {
        b"completed" => reply.finish_with(0, FinishReason::STOP),
        b"incomplete" => {
            let reason = response.get("incomplete_details").get("reason").code();
            reply.finish_with(0, FinishReason::new(reason.unwrap_or("incomplete")));
        }
        b"cancelled" => reply.finish_with(0, FinishReason::new("cancelled")),
        _ => {}
    }
    if !error::read(response, false, reply) && status == b"failed" {
        error::set(None, None, reply);
    }
}

fn read_finished_item(item: Value<'_>, reply: &mut Reply) {
    if is_client_call(item) {
        reply.calls_tool(0);
    }
    openai_tools::count(item, reply);
    reply.has_whole_output = true;
    reply.response.compacted |= item.get("type").bytes() == b"compaction";
    reply.parts(0, item, read_item);
}

fn read_event(name: &[u8], event: Value<'_>, reply: &mut Reply) {
    let kind = event_kind(event.get("type"), name);
    let (delta, item, response) = (event.get("delta"), event.get("item"), event.get("response"));
    let slot = || event.get("output_index").count();
    match kind.strip_prefix(b"response.").unwrap_or_default() {
        b"output_text.delta" => reply.text(0, Channel::Text, delta),
        b"reasoning_summary_text.delta" | b"reasoning_text.delta" => reply.text(0, Channel::Reasoning, delta),
        b"refusal.delta" => reply.text(0, Channel::Refusal, delta),
        b"function_call_arguments.delta" | b"custom_tool_call_input.delta" => {
            reply.call(0, CallDelta::arguments(slot(), delta));
        }
        b"output_item.added" if matches!(item.get("type").bytes(), b"function_call" | b"custom_tool_call") => {
            let (id, name) = (item.get("call_id"), item.get("name"));
            reply.call(0, CallDelta { id, name, ..CallDelta::arguments(slot(), item.missing()) });
        }
        b"output_item.done" => {
            if item.any(["content", "summary"]).first().exists() || item.get("call_id").exists() {
                reply.first.clear_deltas();
            }
            read_finished_item(item, reply);
        }
        // Compatible hosts put this failure in `response`, or in the event itself.
        b"error" => {
            error::read(response.or(event), true, reply);
        }
        b"image_generation_call.partial_image" => reply.has_output = true,
        b"created" | b"queued" | b"in_progress" => {
            reply.identify(response.get("id"), response.get("model"));
            reply.response.pending = response.get("background").bool() == Some(true);
        }
        end @ (b"completed" | b"incomplete" | b"failed" | b"cancelled" | b"done") => {
            let status = response.get("status").bytes();
            let is_final = matches!(status, b"completed" | b"incomplete" | b"failed" | b"cancelled");
            read_response(response, if is_final && end != b"failed" { status } else { end }, reply);
            openai_hosts::read_timings(event.get("timings"), reply);
            openai_usage::read_copilot_cost(event, reply);
            reply.is_complete = true;
        }
        _ => reply.has_output |= !delta.bytes().is_empty(),
    }
}
