//! Failures, in every shape that providers report them.

use super::{Reply, Value};
use crate::{
    model::{FinishReason, Text},
    wire::json::to_text,
};

/// The sieve's word for a body that reports `"success": false`.
pub(super) const SUCCESS_WORD: &str = "\"success\":";

/// Finish reasons that mean a failure on the server, beside those that end in `_error`.
const FAILED_REASONS: [&str; 4] = ["error", "failed", "timeout", "insufficient_system_resource"];

/// Reads a failure from a body's `error` member, or from the body itself if it is known to be one. Returns whether
/// there was one.
#[inline(always)]
pub(in crate::wire) fn read(body: Value<'_>, is_failure: bool, reply: &mut Reply) -> bool {
    let error = body.get("error");
    let has_error = error.exists() && is_filled(error);
    let is_failure = is_failure || has_error || is_tagged(body);
    if is_failure && body.is_object() {
        describe(if has_error { error } else { body.missing() }, body, reply);
    }
    is_failure
}

/// Some servers send `""`, `{}` or an object of blanks when all is well.
#[cold]
fn is_filled(error: Value<'_>) -> bool {
    let has_substance = |value: Value<'_>| !value.bytes().is_empty() || value.count().is_some_and(|code| code > 0);
    !error.bytes().is_empty() || error.members().any(|(_, value)| has_substance(value))
}

#[inline]
fn is_tagged(body: Value<'_>) -> bool {
    body.get("type").bytes() == b"error"
        || body.get("object").bytes() == b"error"
        || body.get("success").bool() == Some(false)
}

#[cold]
#[inline(never)]
fn describe(error: Value<'_>, body: Value<'_>, reply: &mut Reply) {
    let detail = body.get("detail");
    let sources = [error, detail, detail.first(), body];
    // A name says more than a number, which is mostly the HTTP status again.
    let is_name = |code: &&str| {
        !matches!(*code, "error" | "response.error") && code.bytes().any(|byte| byte.is_ascii_alphabetic())
    };
    let names = |source: Value<'_>| {
        let keys = ["code", "type", "status", "error_type", "error_code"];
        keys.into_iter().find_map(|key| source.get(key).code().filter(is_name).map(String::from))
    };
    let number = |source: Value<'_>| source.get("code").count().map(|code| code.to_string());
    // Beside an `error` object, the body's own `type` and `status` describe the reply and not the failure.
    let coded = &sources[..if error.is_object() { 1 } else { sources.len() }];
    let code = coded.iter().copied().find_map(names).or_else(|| coded.iter().copied().find_map(number));
    let message = sources.into_iter().find_map(|source| {
        let message = source.any(["message", "Message", "msg"]).or(source);
        // Mistral nests a validation report in `message`.
        message.text().or_else(|| message.get("detail").first().get("msg").text())
    });
    set(code, message, reply);
}

/// MiniMax answers a failure with status 200, and a code other than zero in `base_resp`.
pub(super) fn read_status(status: Value<'_>, reply: &mut Reply) {
    if let Some(code @ 1..) = status.get("status_code").count() {
        set(Some(code.to_string()), status.get("status_msg").text(), reply);
    }
}

/// Some servers report a failure by its finish reason alone.
pub(in crate::wire) fn read_finish_reasons(reply: &mut Reply) {
    let is_failure = |word: &&str| {
        let ending = word.get(word.len().saturating_sub("_error".len())..).unwrap_or_default();
        ending.eq_ignore_ascii_case("_error") || FAILED_REASONS.iter().any(|known| word.eq_ignore_ascii_case(known))
    };
    if let Some(word) = reply.response.finish_reasons.iter().map(FinishReason::as_str).find(is_failure) {
        set(Some(word.to_ascii_lowercase()).filter(|code| code != "error"), None, reply);
    }
}

/// A failure that is only text.
pub(in crate::wire) fn read_text(message: &[u8], reply: &mut Reply) {
    set(None, Some(to_text(message)), reply);
}

/// A failure whose code comes from outside the body.
pub(in crate::wire) fn set_code(code: &[u8], reply: &mut Reply) {
    set(Value::as_code(code).map(String::from), None, reply);
}

/// The first failure is the cause, so a later one only fills its blanks.
pub(super) fn set(code: Option<String>, message: Option<Text>, reply: &mut Reply) {
    let error = reply.response.error.get_or_insert_default();
    error.code = error.code.take().or(code);
    error.message = error.message.take().or(message);
}
