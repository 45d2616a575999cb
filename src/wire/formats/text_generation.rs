//! The older text completions of Cohere and watsonx.ai.

use super::{Channel, Codec, Reply, Shape, Value, cohere, content, names_model, settings, shape};
use crate::model::{FinishReason, Input, ModelRequest, Operation};

pub(in crate::wire) static COHERE: Codec = Codec {
    name: "cohere.generate",
    fits: Some(|body| names_model(body) && body.has(["prompt"])),
    provider: "cohere",
    operation: Operation::TextCompletion,
    read_input,
    reply_shape: &shape! { response: COHERE_REPLY, ..COHERE_REPLY },
    read_reply: read_cohere,
    read_event: read_cohere_event,
    is_event: |body| body.get("is_finished").exists(),
    ..Codec::BASE
};

pub(in crate::wire) static WATSONX: Codec = Codec {
    name: "watsonx.generate",
    fits: Some(|body| body.has(["model_id"]) && body.has(["input"])),
    provider: "ibm.watsonx.ai",
    operation: Operation::TextCompletion,
    request_shape: &shape! { parameters: { stop_sequences } },
    read_settings: read_watsonx_settings,
    read_input,
    reply_shape: &shape! { results },
    read_reply: read_watsonx,
    read_event: |_, event, reply| read_watsonx(event, reply),
    end_marker_is_optional: true,
    ..Codec::BASE
};

const COHERE_REPLY: Shape = shape! { generations: { token_likelihoods: Skip }, ..cohere::META };

fn read_input(body: Value<'_>, input: &mut Input) {
    input.messages.extend(content::prompts(body.any(["prompt", "input"])));
}

fn read_cohere(body: Value<'_>, reply: &mut Reply) {
    reply.identify(body.get("id"), body.missing());
    for (choice, generation) in (0..).zip(body.get("generations").items()) {
        reply.text(choice, Channel::Text, generation.get("text"));
        reply.finish_reason(choice, generation.get("finish_reason"));
    }
    cohere::read_usage(body, reply);
}

fn read_cohere_event(_: &[u8], event: Value<'_>, reply: &mut Reply) {
    if event.get("is_finished").bool() != Some(true) {
        return reply.text(event.get("index").count().unwrap_or(0), Channel::Text, event.get("text"));
    }
    let response = event.get("response");
    reply.identify(response.get("id"), event.missing());
    reply.finish_reason(0, event.get("finish_reason"));
    for (choice, generation) in (0..).zip(response.get("generations").items()) {
        reply.finish_reason(choice, generation.get("finish_reason"));
    }
    cohere::read_usage(response, reply);
    reply.is_complete = true;
}

fn read_watsonx_settings(body: Value<'_>, request: &mut ModelRequest) {
    settings::read(body.get("parameters"), request);
    request.model = body.get("model_id").label();
}

fn read_watsonx(body: Value<'_>, reply: &mut Reply) {
    reply.identify(body.missing(), body.get("model_id"));
    for result in body.get("results").items() {
        reply.text(0, Channel::Text, result.get("generated_text"));
        // A stream gives the input's count once, and zero in its other events.
        let before = reply.response.usage;
        reply.update_totals(result.get("input_token_count"), result.get("generated_token_count"));
        let usage = &mut reply.response.usage;
        usage.input_tokens = usage.input_tokens.max(before.input_tokens);
        usage.output_tokens = usage.output_tokens.max(before.output_tokens);
        let reason = result.get("stop_reason");
        match &*reason.code().unwrap_or_default().to_ascii_lowercase() {
            "not_finished" => {}
            "eos_token" => reply.finish_with(0, FinishReason::STOP),
            "token_limit" => reply.finish_with(0, FinishReason::LENGTH),
            _ => reply.finish_reason(0, reason),
        }
    }
}
