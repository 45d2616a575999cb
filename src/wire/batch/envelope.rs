//! What each provider puts around one result, and which format reads the reply inside it.

use crate::wire::{
    formats::{Codec, anthropic, embeddings, gemini, images, ocr, openai_chat, openai_responses},
    json::{Shape, Value, shape},
};

/// A reply's format shows only once it is parsed. Images come first, so that `data` is counted and not kept.
static ANY_REPLY: Shape = shape! {
    ..images::IMAGES.reply_shape, ..ocr::OCR.reply_shape, ..embeddings::OPENAI.reply_shape,
    ..openai_chat::CHAT.reply_shape, ..openai_responses::RESPONSES.reply_shape
};
static REPLY_BY_KIND: Shape = Shape::Members(|_| Some(&ANY_REPLY));
static GEMINI: Shape = shape! { ..embeddings::GEMINI.reply_shape, ..gemini::GENERATE.reply_shape };

pub(super) static SHAPE: Shape = shape! {
    response: { body: ANY_REPLY, ..GEMINI },
    result: { message: { ..anthropic::MESSAGES.reply_shape } },
    batch_result: { response: REPLY_BY_KIND },
    ..GEMINI
};

pub(super) enum Contents<'a> {
    Reply(&'static Codec, Value<'a>),
    /// The request failed, expired or was cancelled, or its kind is free.
    NotBilled,
    /// A failure with nothing to show that it is a batch's.
    BareFailure,
    NotAResult,
}

/// The name that the user gave the request.
pub(super) fn key(result: Value<'_>) -> &[u8] {
    result.any(["custom_id", "batch_request_id", "key"]).piece()
}

/// The provider's id for the result, which is empty if it has none.
pub(super) fn provider_id<'a>(result: Value<'a>, reply: Value<'a>) -> &'a [u8] {
    let ids = [reply.any(["id", "responseId"]), result.get("id"), result.get("response").get("request_id")];
    ids.into_iter().map(Value::bytes).find(|id| !id.is_empty()).unwrap_or_default()
}

pub(super) fn has_usage(reply: Value<'_>) -> bool {
    reply.has(["usage", "usageMetadata", "usage_info", "tokenCount"])
}

pub(super) fn open(result: Value<'_>, may_be_bare: bool) -> Contents<'_> {
    let (response, has_custom_id) = (result.get("response"), result.get("custom_id").exists());
    let (anthropic, xai) = (result.get("result"), result.get("batch_result"));
    if has_custom_id && anthropic.is_object() {
        match anthropic.get("type").bytes() {
            b"succeeded" => Contents::Reply(&anthropic::MESSAGES, anthropic.get("message")),
            b"errored" | b"canceled" | b"expired" => Contents::NotBilled,
            _ => Contents::NotAResult,
        }
    } else if has_custom_id && response.has(["status_code", "body"]) {
        match response.get("status_code").count() {
            None | Some(200..300) => openai_reply(response.get("body")),
            Some(_) => Contents::NotBilled,
        }
    } else if xai.is_object() {
        // The reply is the one member of `response`, under the name of its kind.
        let reply = xai.get("response").members().map(|(_, reply)| reply).find(|reply| reply.is_object());
        reply.map_or(Contents::NotBilled, openai_reply)
    } else if let Some(reply) = gemini_reply(response).or_else(|| gemini_reply(result).filter(|_| may_be_bare)) {
        reply
    } else if !response.exists() && is_failure(result, may_be_bare) {
        Contents::BareFailure
    } else {
        Contents::NotAResult
    }
}

fn is_failure(result: Value<'_>, may_be_bare: bool) -> bool {
    let has_status = result.has(["error", "error_message", "status", "code"]);
    result.get("error").is_object() || (has_status && (may_be_bare || !key(result).is_empty()))
}

fn openai_reply(body: Value<'_>) -> Contents<'_> {
    let codec = match body.get("object").bytes() {
        // OpenAI's moderations are free.
        _ if body.get("id").bytes().starts_with(b"modr-") => return Contents::NotBilled,
        b"text_completion" => &openai_chat::COMPLETIONS,
        _ if body.get("choices").exists() => &openai_chat::CHAT,
        _ if body.get("output").is_array() => &openai_responses::RESPONSES,
        b"response" => &openai_responses::RESPONSES,
        b"list" => &embeddings::OPENAI,
        _ if body.get("usage_info").is_object() => &ocr::OCR,
        _ if body.get("data").is_array() && body.get("usage").get("prompt_tokens").exists() => &embeddings::OPENAI,
        _ if body.get("data").is_array() => &images::IMAGES,
        _ => &openai_chat::CHAT,
    };
    Contents::Reply(codec, body)
}

fn gemini_reply(body: Value<'_>) -> Option<Contents<'_>> {
    if body.get("embedding").is_object() {
        return Some(Contents::Reply(&embeddings::GEMINI, body));
    }
    let is_reply = body.has(["candidates", "usageMetadata", "promptFeedback"]);
    is_reply.then_some(Contents::Reply(&gemini::GENERATE, body))
}
