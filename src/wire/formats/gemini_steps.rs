//! The content of Gemini's Interactions: steps, and the pieces inside them.

use super::{Value, content};
use crate::model::{Input, Modality, Part};

pub(super) fn read_input(body: Value<'_>, input: &mut Input) {
    input.system_instructions.extend(content::text(body.get("system_instruction")));
    input.tools.extend(body.get("tools").items().filter_map(|tool| match tool.get("type").bytes() {
        b"function" => Some(content::function(tool, tool.get("parameters"))),
        kind => content::built_in_tool(kind, tool.get("name")),
    }));
    let mut follows_piece = false;
    for item in body.get("input").one_or_many() {
        let mut message = content::message(item.get("role"), item, read);
        match item.get("type").bytes() {
            b"system_input" => message.role = "system".into(),
            kind if is_from_model(kind) => message.role = "assistant".into(),
            _ => {}
        }
        // Bare pieces of content make one message together.
        let is_piece = message.role == "user" && !item.get("content").exists();
        match input.messages.last_mut() {
            Some(last) if is_piece && follows_piece => last.parts.append(&mut message.parts),
            _ if message.parts.is_empty() => continue,
            _ => input.messages.push(message),
        }
        follows_piece = is_piece;
    }
}

fn is_from_model(kind: &[u8]) -> bool {
    matches!(kind, b"model_output" | b"thought")
        || kind.ends_with(b"_call")
        || (kind.ends_with(b"_result") && kind != b"function_result")
}

/// Reads a step, or a piece of content.
pub(super) fn read(step: Value<'_>, parts: &mut Vec<Part>) {
    let kind = step.get("type");
    let media = |modality| content::media(modality, step.get("mime_type").name(), step.get("uri"), step.missing());
    match kind.bytes() {
        _ if step.is_string() => parts.extend(content::text(step)),
        b"" | b"user_input" | b"system_input" | b"model_output" => {
            step.get("content").one_or_many().for_each(|piece| read(piece, parts));
        }
        b"text" => parts.extend(content::text(step.get("text"))),
        b"image" => parts.push(media(Modality::Image)),
        b"audio" => parts.push(media(Modality::Audio)),
        b"video" => parts.push(media(Modality::Video)),
        b"document" => parts.push(media(Modality::Document)),
        b"thought" => parts.extend(step.get("summary").items().filter_map(|it| content::reasoning(it.get("text")))),
        b"function_call" => parts.push(content::tool_call(step.get("id"), step.get("name"), step.get("arguments"))),
        b"function_result" => parts.push(content::tool_result(step.get("call_id"), step.get("result"))),
        other => match kind.code().and_then(|kind| Some((kind, kind.rsplit_once('_')?))) {
            Some((_, (tool, "call"))) => {
                let name = step.get("name").name().unwrap_or(tool.into());
                parts.push(content::server_tool_call(step.get("id"), name, step.get("arguments")));
            }
            Some((kind, (_, "result"))) => {
                parts.push(content::server_tool_result(step.get("call_id"), kind.into(), step.get("result")));
            }
            _ => parts.extend(content::other("gemini", other)),
        },
    }
}
