//! Ollama's own chat and generate, which stream lines of JSON unless told not to.

use super::{
    Channel, Codec, Reply, Shape, Sieve, Value, cohere, content, names_model, openai_content, settings, shape, update,
};
use crate::model::{Input, ModelRequest, Operation};

pub(in crate::wire) static CHAT: Codec =
    Codec { name: "ollama.chat", fits: cohere::CHAT.fits, read_input: openai_content::read_input, ..SHARED };

pub(in crate::wire) static GENERATE: Codec = Codec {
    name: "ollama.generate",
    fits: Some(|body| names_model(body) && body.has(["prompt"])),
    operation: Operation::TextCompletion,
    read_input: read_prompt,
    ..SHARED
};

const SHARED: Codec = Codec {
    provider: "ollama",
    read_settings,
    reply_shape: &Shape::MaybeWrapped(&shape! { message: { tool_calls }, context: Skip, logprobs: Skip }),
    read_reply,
    read_event: |_, event, reply| read_reply(event, reply),
    is_event: |body| body.get("done").bool() == Some(false),
    sieve: Some(&Sieve::new(&["\"done", "\"tool_calls"])),
    ..Codec::BASE
};

fn read_settings(body: Value<'_>, request: &mut ModelRequest) {
    request.stream = true;
    settings::read(body, request);
}

fn read_prompt(body: Value<'_>, input: &mut Input) {
    input.system_instructions.extend(content::text(body.get("system")));
    input.messages.push(content::message(body.missing(), body, |body, parts| {
        parts.extend(content::text(body.get("prompt")));
        openai_content::read_images(body.get("images"), parts);
    }));
}

fn read_reply(body: Value<'_>, reply: &mut Reply) {
    reply.identify(body.missing(), body.get("model"));
    let message = body.get("message").or(body);
    reply.text(0, Channel::Reasoning, message.get("thinking"));
    reply.text(0, Channel::Text, message.any(["content", "response"]));
    // A call always comes whole.
    for call in message.get("tool_calls").items() {
        reply.has_output = true;
        reply.calls_tool(0);
        reply.parts(0, call, |call, parts| parts.push(openai_content::call(call)));
    }
    reply.finish_reason(0, body.get("done_reason"));
    reply.update_totals(body.get("prompt_eval_count"), body.get("eval_count"));
    update(&mut reply.response.usage.cache_read_tokens, body.get("prompt_eval_cached_count"));
    reply.is_complete = body.get("done").bool() == Some(true);
}
