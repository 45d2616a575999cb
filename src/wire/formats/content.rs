//! Pieces of content that every format has.

use std::borrow::Cow;

use super::Value;
use crate::{
    model::{Json, Media, Message, Modality, Part, ToolDefinition},
    wire::json::embedded_json,
};

/// Reads `source` into parts.
pub(super) type ReadParts = fn(Value<'_>, &mut Vec<Part>);

pub(super) fn message(role: Value<'_>, source: Value<'_>, read: ReadParts) -> Message {
    let mut parts = Vec::with_capacity(1);
    read(source, &mut parts);
    let role = match role.bytes() {
        // Some formats carry tool results in a message from the user.
        _ if !parts.is_empty() && parts.iter().all(|part| matches!(part, Part::ToolResult { .. })) => "tool".into(),
        b"user" | b"USER" | b"" => "user".into(),
        b"assistant" | b"model" | b"CHATBOT" => "assistant".into(),
        b"system" | b"SYSTEM" => "system".into(),
        b"tool" | b"function" | b"TOOL" => "tool".into(),
        _ => role.name().map_or(Cow::Borrowed("other"), Cow::Owned),
    };
    Message { role, name: None, parts, finish_reason: None }
}

/// One message from the user for each string in `texts`, which is a string or a list.
pub(super) fn prompts(texts: Value<'_>) -> impl Iterator<Item = Message> {
    texts.one_or_many().filter_map(Value::text).map(|text| Message::text("user", text))
}

/// The string, unless it is empty.
pub(super) fn text(text: Value<'_>) -> Option<Part> {
    text.text().filter(|text| !text.is_empty()).map(Part::Text)
}

pub(super) fn reasoning(text: Value<'_>) -> Option<Part> {
    text.text().filter(|text| !text.is_empty()).map(Part::Reasoning)
}

pub(super) fn tool_call(id: Value<'_>, name: Value<'_>, arguments: Value<'_>) -> Part {
    Part::ToolCall { id: id.id(), name: name.name().unwrap_or_default(), arguments: self::arguments(arguments) }
}

pub(super) fn server_tool_call(id: Value<'_>, name: String, arguments: Value<'_>) -> Part {
    Part::ServerToolCall { id: id.id(), name, arguments: self::arguments(arguments) }
}

/// They come as an object, or as JSON text in a string.
fn arguments(arguments: Value<'_>) -> Option<Json> {
    match arguments.text() {
        Some(text) => (!text.is_empty()).then(|| embedded_json(text)),
        None => arguments.json(),
    }
}

pub(super) fn tool_result(id: Value<'_>, result: Value<'_>) -> Part {
    // JSON in a string is left as text, unless it may hold media, as the result of an MCP tool does.
    let may_hold_media = matches!(result.bytes(), [b'{' | b'[', ..])
        && [&br#"\"data\""#[..], br#"\"blob\""#].iter().any(|key| memchr::memmem::find(result.bytes(), key).is_some());
    let result = if may_hold_media { result.text().map(embedded_json) } else { result.json() };
    Part::ToolResult { id: id.id(), result: result.unwrap_or_else(|| Json::from_value(&())) }
}

pub(super) fn server_tool_result(id: Value<'_>, kind: String, result: Value<'_>) -> Part {
    Part::ServerToolResult { id: id.id(), kind, result: result.json() }
}

/// A part of a kind that has no form of its own.
pub(super) fn other(provider: &str, kind: &[u8]) -> Option<Part> {
    Value::as_code(kind).map(|kind| Part::Other(format!("{provider}.{kind}")))
}

pub(super) fn inline_media(modality: Modality, mime_type: Option<String>) -> Part {
    Part::Media { modality, mime_type, source: Media::Inline }
}

/// Media that is in an uploaded file, or else at `uri`, or else inline.
pub(super) fn media(modality: Modality, mime_type: Option<String>, uri: Value<'_>, file_id: Value<'_>) -> Part {
    let bytes = uri.bytes();
    if let Some(id) = file_id.id() {
        return Part::Media { modality, mime_type, source: Media::File(id) };
    }
    if bytes.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"data:")) {
        let declared = bytes[5..].iter().take(128).position(|byte| matches!(byte, b';' | b','));
        let declared = declared.map(|len| String::from_utf8_lossy(&bytes[5..5 + len]).replace('\\', ""));
        return inline_media(modality, declared.filter(|mime_type| !mime_type.is_empty()).or(mime_type));
    }
    match uri.has_scheme().then(|| uri.uri()).flatten() {
        Some(uri) => Part::Media { modality, mime_type, source: Media::Uri(uri) },
        None => inline_media(modality, mime_type),
    }
}

pub(super) fn modality_of(mime_type: Value<'_>) -> Modality {
    match mime_type.bytes().get(..5) {
        Some(b"image") => Modality::Image,
        Some(b"audio") => Modality::Audio,
        Some(b"video") => Modality::Video,
        _ => Modality::Document,
    }
}

/// A function, from an object with its `name` and `description`.
pub(super) fn function(declaration: Value<'_>, parameters: Value<'_>) -> ToolDefinition {
    ToolDefinition {
        kind: "function".into(),
        name: declaration.get("name").name().unwrap_or_default(),
        description: declaration.get("description").text(),
        parameters: parameters.json(),
    }
}

/// A tool that is not a function. Its settings are left out, since those of an MCP server include credentials.
pub(super) fn built_in_tool(kind: &[u8], name: Value<'_>) -> Option<ToolDefinition> {
    let kind = Value::as_code(kind)?.to_owned();
    let name = name.name().unwrap_or_else(|| kind.clone());
    Some(ToolDefinition { kind: kind.into(), name, ..ToolDefinition::default() })
}
