//! Gemini's `generateContent`, also on Vertex AI. Requests may spell any field in either of protobuf's two cases.
//!
//! Code Assist, which Gemini CLI calls, wraps the same bodies in `request` and `response`.

use super::{Channel, Codec, Repeats, Reply, Shape, Sieve, Value, content, error, gemini_usage, settings, shape};
use crate::model::{FinishReason, Input, Operation, Part};

/// It has no last event, since a finish reason can come mid-stream.
pub(in crate::wire) static GENERATE: Codec = Codec {
    name: "gemini.generate",
    provider: "gcp.gen_ai",
    operation: Operation::GenerateContent,
    model_is_in_path: true,
    request_shape: &shape! { request: { ..settings::GEMINI }, ..settings::GEMINI },
    read_settings: |body, request| {
        settings::read(body.get("request"), request);
        settings::read(body, request);
    },
    read_input: |body, input| read_input(body.get("request").or(body), input),
    reply_shape: &Shape::MaybeWrapped(&shape! { response: REPLY, ..REPLY }),
    read_reply,
    read_event: |_, event, reply| read_reply(event, reply),
    settle: gemini_usage::settle,
    // Vertex AI sends counts at the end. The Gemini API sends them in every event.
    // One word, `Call"`, serves for `functionCall` and for `toolCall`.
    sieve: Some(&Sieve::new(&[
        "TokenCount",
        "Reason\"",
        "Call\"",
        "\"inlineData",
        "groundingMet",
        error::SUCCESS_WORD,
    ])),
    repeats: Repeats::Usage,
    end_marker_is_optional: true,
    ..Codec::BASE
};

const REPLY: Shape = shape! {
    candidates: {
        content: { parts: { inlineData, ..gemini_usage::TOOL_CALL } }, logprobsResult: Skip, ..gemini_usage::GROUNDING
    },
    usageMetadata: All, promptFeedback,
};

fn read_input(body: Value<'_>, input: &mut Input) {
    read_content(body.any(["systemInstruction", "system_instruction"]), &mut input.system_instructions);
    for message in body.get("contents").one_or_many() {
        input.messages.push(content::message(message.get("role"), message, read_content));
    }
    for (kind, tool) in body.get("tools").one_or_many().flat_map(Value::members).filter(|(_, tool)| tool.exists()) {
        if matches!(kind, b"functionDeclarations" | b"function_declarations") {
            let schema = ["parameters", "parametersJsonSchema", "parameters_json_schema"];
            input.tools.extend(tool.items().map(|function| content::function(function, function.any(schema))));
        } else {
            input.tools.extend(content::built_in_tool(kind, tool.missing()));
        }
    }
}

/// A `Content`: an object with `parts`.
pub(super) fn read_content(content: Value<'_>, parts: &mut Vec<Part>) {
    parts.extend(content::text(content));
    parts.extend(content.get("parts").one_or_many().filter_map(part));
}

fn is_thought(part: Value<'_>) -> bool {
    part.get("thought").bool() == Some(true)
}

fn part(part: Value<'_>) -> Option<Part> {
    part.members().filter(|(_, value)| value.exists()).find_map(|(kind, value)| {
        let id = value.get("id");
        match kind {
            b"text" if is_thought(part) => content::reasoning(value),
            b"text" => content::text(value),
            b"inlineData" | b"inline_data" | b"fileData" | b"file_data" => {
                let (mime_type, uri) = (value.any(["mimeType", "mime_type"]), value.any(["fileUri", "file_uri"]));
                Some(content::media(content::modality_of(mime_type), mime_type.name(), uri, value.missing()))
            }
            // The later pieces of a call whose arguments are streamed have no name.
            b"functionCall" | b"function_call" => {
                value.get("name").exists().then(|| content::tool_call(id, value.get("name"), value.get("args")))
            }
            b"functionResponse" | b"function_response" => Some(content::tool_result(id, value.get("response"))),
            b"executableCode" | b"executable_code" => {
                Some(content::server_tool_call(id, "code_execution".into(), value))
            }
            b"codeExecutionResult" | b"code_execution_result" => {
                Some(content::server_tool_result(id, "code_execution".into(), value))
            }
            b"toolCall" => Some(content::server_tool_call(id, value.get("toolType").name()?, value.get("args"))),
            b"toolResponse" => {
                Some(content::server_tool_result(id, value.get("toolType").name()?, value.get("response")))
            }
            _ => None,
        }
    })
}

fn read_reply(body: Value<'_>, reply: &mut Reply) {
    let body = body.get("response").or(body);
    reply.identify(body.get("responseId"), body.get("modelVersion"));
    for (position, candidate) in (0..).zip(body.get("candidates").items()) {
        let choice = candidate.get("index").count().unwrap_or(position);
        for source in candidate.get("content").get("parts").items() {
            let text = source.get("text");
            if !text.piece().is_empty() {
                reply.text(choice, if is_thought(source) { Channel::Reasoning } else { Channel::Text }, text);
                continue;
            }
            if source.get("functionCall").exists() {
                reply.calls_tool(choice);
            }
            if source.get("inlineData").get("mimeType").bytes().starts_with(b"image") && !is_thought(source) {
                reply.side_bill().seen.images += 1;
            }
            gemini_usage::read_tool_call(source, reply);
            reply.has_output |= source.has(["functionCall", "inlineData", "fileData", "executableCode"]);
            reply.parts(choice, source, |source, parts| parts.extend(part(source)));
            for piece in source.get("functionCall").get("partialArgs").items() {
                let value = piece.any(["stringValue", "numberValue", "boolValue"]);
                // A piece with no value only ends a string.
                if value.exists() || piece.members().any(|(key, _)| key == b"nullValue") {
                    reply.argument(choice, piece.get("jsonPath"), value);
                }
            }
        }
        gemini_usage::read_grounding(candidate.get("groundingMetadata"), reply);
        if let Some(reason) = finish_reason(candidate.get("finishReason")) {
            reply.finish_with(choice, FinishReason::new(reason));
        }
    }
    if body.get("promptFeedback").get("blockReason").exists() {
        reply.finish_with(0, FinishReason::CONTENT_FILTER);
    }
    let counts = body.get("usageMetadata");
    gemini_usage::read(counts, reply);
    reply.is_closing_usage = !body.get("candidates").first().exists() && counts.get("candidatesTokenCount").exists();
}

/// With `enum-encoding=int` it is a number. Above these, Gemini and Vertex AI number theirs differently.
fn finish_reason(reason: Value<'_>) -> Option<&str> {
    match reason.count() {
        None => reason.code().filter(|&word| word != "FINISH_REASON_UNSPECIFIED"),
        Some(0) => None,
        Some(1) => Some("STOP"),
        Some(2) => Some("MAX_TOKENS"),
        Some(3) => Some("SAFETY"),
        Some(4) => Some("RECITATION"),
        Some(_) => Some("OTHER"),
    }
}
