//! OpenAI's messages, parts and tools. Both of its APIs use them, and so do Cohere and Ollama.

use super::{Value, content};
use crate::model::{Input, Message, Modality, Part, ToolDefinition};

pub(super) fn read_input(body: Value<'_>, input: &mut Input) {
    input.messages.extend(body.get("messages").items().map(message));
    input.tools.extend(body.get("tools").items().chain(body.get("functions").items()).filter_map(tool));
}

pub(super) fn message(message: Value<'_>) -> Message {
    Message { name: message.get("name").text(), ..content::message(message.get("role"), message, read_message) }
}

fn read_message(message: Value<'_>, parts: &mut Vec<Part>) {
    if matches!(message.get("role").bytes(), b"tool" | b"function") {
        return parts.push(content::tool_result(message.get("tool_call_id"), message.get("content")));
    }
    parts.extend(content::reasoning(reasoning(message)));
    read_parts(message.get("content"), parts);
    parts.extend(message.get("refusal").text().map(Part::Refusal));
    read_images(message.get("images"), parts);
    parts.extend(calls(message).map(call));
}

pub(super) fn call(call: Value<'_>) -> Part {
    let (name, arguments) = name_and_arguments(call);
    content::tool_call(call.get("id"), name, arguments)
}

/// A message's thinking, under whichever name its provider uses.
pub(super) fn reasoning(message: Value<'_>) -> Value<'_> {
    for name in ["reasoning_content", "reasoning", "reasoning_text", "thinking", "tool_plan"] {
        let text = message.get(name);
        if text.exists() && !text.piece().is_empty() {
            return text;
        }
    }
    message.missing()
}

/// A message's calls. Some servers send an empty list beside the older `function_call`, and some send both forms.
pub(super) fn calls(message: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    let calls = message.get("tool_calls");
    if calls.first().exists() || calls.is_object() { calls } else { message.get("function_call") }.one_or_many()
}

pub(super) fn name_and_arguments(call: Value<'_>) -> (Value<'_>, Value<'_>) {
    let function = call.any(["function", "custom"]).or(call);
    (function.get("name"), function.any(["arguments", "input", "parameters"]))
}

/// Bare base64 from Ollama, or parts from OpenRouter.
pub(super) fn read_images(images: Value<'_>, parts: &mut Vec<Part>) {
    for image in images.items() {
        parts.extend(if image.is_string() { Some(content::inline_media(Modality::Image, None)) } else { part(image) });
    }
}

/// A string, or a list of parts.
pub(super) fn read_parts(content: Value<'_>, parts: &mut Vec<Part>) {
    for source in content.one_or_many() {
        // Databricks puts a model's thinking in the summary of a `reasoning` part.
        match source.get("summary") {
            summary if summary.is_array() => parts.extend(summary.items().filter_map(part)),
            _ => parts.extend(part(source)),
        }
    }
}

fn part(part: Value<'_>) -> Option<Part> {
    if part.is_string() {
        return content::text(part);
    }
    let linked = |modality, source: Value<'_>| {
        Some(content::media(modality, None, source.get("url").or(source), part.get("file_id")))
    };
    match part.get("type").bytes() {
        b"text" | b"input_text" | b"output_text" | b"" => content::text(part.get("text")),
        b"summary_text" | b"reasoning_text" | b"reasoning" => content::reasoning(part.get("text")),
        b"thinking" => content::reasoning(part.get("thinking").first().get("text").or(part.get("thinking"))),
        b"refusal" => part.get("refusal").text().map(Part::Refusal),
        b"image_url" | b"input_image" | b"image_base64" => linked(Modality::Image, part.get("image_url")),
        b"audio_url" => linked(Modality::Audio, part.get("audio_url")),
        b"video_url" | b"input_video" => linked(Modality::Video, part.get("video_url")),
        b"document_url" => linked(Modality::Document, part.get("document_url")),
        b"input_audio" => {
            let mime_type = part.get("input_audio").get("format").code().map(|format| format!("audio/{format}"));
            Some(content::inline_media(Modality::Audio, mime_type))
        }
        b"file" | b"input_file" => {
            let file = part.get("file").or(part);
            Some(content::media(Modality::Document, None, file.any(["file_url", "file_data"]), file.get("file_id")))
        }
        kind => content::other("openai", kind),
    }
}

pub(super) fn tool(tool: Value<'_>) -> Option<ToolDefinition> {
    match tool.get("type").bytes() {
        b"function" | b"" => {
            let function = tool.get("function").or(tool);
            Some(content::function(function, function.any(["parameters", "parameter_definitions"])))
        }
        kind => content::built_in_tool(kind, tool.get("custom").or(tool).any(["name", "server_label"])),
    }
}
