//! OpenAI's Decisions API, which has the input and the usage of Responses.

use super::{Codec, Reply, Shape, Value, gemini_interactions, names_model, openai_responses, openai_usage};
use crate::model::{FinishReason, Input, Operation, Part};

pub(in crate::wire) static DECISIONS: Codec = Codec {
    name: "openai.decisions",
    fits: Some(|body| names_model(body) && body.has(["questions"])),
    provider: "openai",
    operation: Operation::Decide,
    read_input,
    reply_shape: &Shape::MaybeWrapped(&Shape::FLAT),
    read_reply,
    ..Codec::BASE
};

fn read_input(body: Value<'_>, input: &mut Input) {
    openai_responses::read_input(body, input);
    as_text(body.get("questions"), &mut input.system_instructions);
}

fn as_text(value: Value<'_>, parts: &mut Vec<Part>) {
    parts.extend(value.json().map(|json| Part::Text(json.as_str().into())));
}

fn read_reply(body: Value<'_>, reply: &mut Reply) {
    reply.identify(body.get("id"), body.get("model"));
    reply.response.service_tier = body.get("service_tier").label();
    // Google has this API too, with the usage of its Interactions.
    match body.get("usage") {
        usage if usage.get("total_input_tokens").exists() => gemini_interactions::read_usage(usage, reply),
        usage => openai_usage::read(usage, reply),
    }
    if body.get("answers").exists() {
        reply.parts(0, body.get("answers"), as_text);
        reply.finish_with(0, FinishReason::STOP);
    }
}
