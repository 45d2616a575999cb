//! Gemini's Interactions API. Its first version had `outputs` and `content.*` events in place of steps.

use super::{
    Background, CallDelta, Channel, Codec, Reply, Shape, Sieve, Value, error, event_kind, gemini_steps, gemini_usage,
    names_model, settings, shape, update,
};
use crate::model::{FinishReason, ModelRequest, Operation, OutputType};

pub(in crate::wire) static INTERACTIONS: Codec = Codec {
    name: "gemini.interactions",
    fits: Some(|body| (names_model(body) || body.get("agent").is_string()) && body.has(["input"])),
    provider: "gcp.gen_ai",
    operation: Operation::GenerateContent,
    background: Background::WithRunningTotals,
    request_shape: &shape! { response_format, response_modalities, ..settings::GEMINI },
    read_settings,
    read_input: gemini_steps::read_input,
    reply_shape: &Shape::MaybeWrapped(&shape! {
        interaction: INTERACTION, step: STEP, delta: STEP, content: STEP,
        metadata: { total_usage: All }, step_usage: All, ..INTERACTION
    }),
    read_reply,
    read_event,
    settle: gemini_usage::settle,
    sieve: Some(&Sieve::new(&["\"interaction", "usage\"", "\"image\"", "_call\""])),
    ..Codec::BASE
};

const INTERACTION: Shape = shape! { steps: STEP, outputs: STEP, errors };
const STEP: Shape = shape! { content: { annotations: Skip }, arguments: { queries } };

fn read_settings(body: Value<'_>, request: &mut ModelRequest) {
    settings::read(body, request);
    request.model = body.any(["model", "agent"]).label();
    request.previous_response_id = body.get("previous_interaction_id").id();
    request.terms.runs_until_finished = body.get("background").bool() == Some(true);
    for format in body.get("response_format").one_or_many() {
        request.output_type = match (format.get("type").bytes(), format.get("mime_type").bytes()) {
            (b"image", _) => Some(OutputType::Image),
            (b"audio", _) => Some(OutputType::Speech),
            (b"video", _) => None,
            (b"text", b"application/json") => Some(OutputType::Json),
            _ => request.output_type,
        };
    }
}

fn read_reply(interaction: Value<'_>, reply: &mut Reply) {
    identify(interaction, reply);
    let steps = interaction.any(["steps", "outputs"]);
    if steps.first().exists() {
        reply.first.clear();
        reply.side_bill.iter_mut().for_each(|bill| bill.forget_seen());
    }
    // A stored interaction starts with its input, which can hold earlier turns.
    let is_input = |step: &Value<'_>| step.get("type").bytes() == b"user_input";
    let last_input = steps.items().enumerate().filter(|(_, step)| is_input(step)).last();
    for step in steps.items().skip(last_input.map_or(0, |(position, _)| position + 1)) {
        read_step(step, reply);
    }
    read_usage(interaction.get("usage"), reply);
    let status = interaction.get("status");
    let reason = match &*status.code().unwrap_or_default().to_ascii_lowercase() {
        "" => return,
        "in_progress" | "queued" => return reply.response.pending = true,
        "completed" => FinishReason::STOP,
        "requires_action" => FinishReason::TOOL_CALL,
        "incomplete" => FinishReason::LENGTH,
        "failed" => {
            if !error::read(interaction, false, reply) {
                error::read(interaction.get("errors").first(), true, reply);
            }
            FinishReason::ERROR
        }
        other => FinishReason::new(other),
    };
    reply.finish_with(0, reason);
}

fn identify(interaction: Value<'_>, reply: &mut Reply) {
    reply.identify(interaction.get("id"), interaction.any(["model", "agent"]));
    let response = &mut reply.response;
    response.service_tier = gemini_usage::tier(interaction.get("service_tier")).or(response.service_tier.take());
    response.has_steps |= interaction.get("agent").exists();
}

/// Takes a whole step or piece of content, and counts what it bills.
fn read_step(step: Value<'_>, reply: &mut Reply) {
    let is_image = |piece: &Value<'_>| piece.get("type").bytes() == b"image";
    match step.get("type").bytes() {
        b"image" => reply.side_bill().seen.images += 1,
        b"model_output" => reply.side_bill().seen.images += step.get("content").items().filter(is_image).count() as u64,
        b"function_call" => reply.calls_tool(0),
        b"google_search_call" => gemini_usage::count_searches(step.get("arguments").get("queries"), reply),
        b"google_maps_call" => reply.response.has_unmeasured_charge = true,
        _ => {}
    }
    reply.has_whole_output = true;
    reply.parts(0, step, gemini_steps::read);
}

pub(super) fn read_usage(counts: Value<'_>, reply: &mut Reply) {
    if !counts.is_object() {
        return;
    }
    reply.update_totals(counts.get("total_input_tokens"), counts.get("total_output_tokens"));
    if reply.is_placeholder(counts, &["total_input_tokens", "total_output_tokens", "total_tokens"]) {
        return;
    }
    let (tally, usage) = (&mut reply.tally, &mut reply.response.usage);
    update(&mut usage.reasoning_tokens, counts.any(["total_thought_tokens", "total_reasoning_tokens"]));
    update(&mut usage.cache_read_tokens, counts.get("total_cached_tokens"));
    tally.extra[0] = counts.get("total_tool_use_tokens").count().unwrap_or(tally.extra[0]);
    tally.reasoning_is_apart = true;
    reply.response.has_steps |= tally.extra[0] > 0;

    let (input, from_tools) = (counts.get("input_tokens_by_modality"), counts.get("tool_use_tokens_by_modality"));
    gemini_usage::read_shares(&[input, from_tools], usage, |share| &mut share.input);
    gemini_usage::read_shares(&[counts.get("output_tokens_by_modality")], usage, |share| &mut share.output);
    gemini_usage::read_shares(&[counts.get("cached_tokens_by_modality")], usage, |share| &mut share.cache_read);
    for tool in counts.get("grounding_tool_count").items() {
        match (tool.get("type").bytes(), tool.get("count").count()) {
            (b"google_search", Some(count)) => reply.side_bill().stated_searches = Some(count),
            // Maps, and a search engine of the user's, have fees of their own.
            (_, Some(1..)) => reply.response.has_unmeasured_charge = true,
            _ => {}
        }
    }
}

fn read_event(name: &[u8], event: Value<'_>, reply: &mut Reply) {
    let (interaction, slot) = (event.get("interaction"), event.get("index").count());
    // Any event can have the usage so far.
    read_usage(event.get("metadata").any(["usage", "total_usage"]), reply);
    read_usage(event.get("usage"), reply);
    match event_kind(event.any(["event_type", "type"]), name) {
        b"step.start" => match event.get("step") {
            call if call.get("type").bytes() == b"function_call" => read_delta(slot, call, reply),
            // A server tool's step starts empty, and a delta repeats it in full.
            step if step.has(["content", "summary", "result"]) || step.get("arguments").has_members() => {
                reply.has_output = true;
                read_step(step, reply);
            }
            _ => {}
        },
        // A step's own share is part of the usage so far, so the shares count only if that never comes.
        b"step.stop" if !event.get("step_usage").is_object() => {}
        b"step.stop" => reply.side_bill().add_spare(Reply::usage_apart(|it| read_usage(event.get("step_usage"), it))),
        b"step.delta" | b"content.delta" => read_delta(slot, event.get("delta"), reply),
        end @ (b"interaction.completed"
        | b"interaction.complete"
        | b"interaction.failed"
        | b"interaction.cancelled") => {
            // This event need have no interaction, and so no status.
            if end == b"interaction.cancelled" {
                reply.finish_with(0, FinishReason::new("cancelled"));
            }
            read_reply(interaction, reply);
            reply.is_complete = true;
        }
        _ => {
            identify(interaction, reply);
            read_usage(interaction.get("usage"), reply);
            reply.identify(event.get("interaction_id"), event.missing());
        }
    }
}

fn read_delta(slot: Option<u64>, delta: Value<'_>, reply: &mut Reply) {
    let arguments = CallDelta::arguments(slot, delta.any(["arguments", "partial_arguments"]));
    match delta.get("type").bytes() {
        b"text" => reply.text(0, Channel::Text, delta.get("text")),
        b"thought_summary" => reply.text(0, Channel::Reasoning, delta.get("content").get("text")),
        b"arguments_delta" => reply.call(0, arguments),
        b"function_call" => {
            reply.calls_tool(0);
            reply.call(0, CallDelta { id: delta.get("id"), name: delta.get("name"), ..arguments });
        }
        b"" | b"thought_signature" | b"text_annotation" | b"text_annotation_delta" => {}
        // Audio comes in many pieces, which hold nothing that is kept.
        b"audio" => reply.has_output = true,
        _ => {
            reply.has_output = true;
            read_step(delta, reply);
        }
    }
}
