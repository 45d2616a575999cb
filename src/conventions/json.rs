//! Content in the conventions' JSON schemas. Texts are already escaped, so they are spliced in.

use std::mem;

use crate::model::{Document, Json, Media, Message, Modality, Part, Text, ToolDefinition};

/// Where JSON goes: into a string, or into a count of its bytes.
pub(super) trait Sink {
    fn push(&mut self, json: &str);
}

impl Sink for String {
    fn push(&mut self, json: &str) {
        self.push_str(json);
    }
}

impl Sink for usize {
    fn push(&mut self, json: &str) {
        *self += json.len();
    }
}

pub(super) trait ToJson {
    fn write(&self, out: &mut impl Sink);

    fn json_len(&self) -> usize {
        let mut len = 0;
        self.write(&mut len);
        len
    }

    fn to_json(&self) -> String {
        let mut json = String::with_capacity(self.json_len());
        self.write(&mut json);
        json
    }
}

impl ToJson for Text {
    fn write(&self, out: &mut impl Sink) {
        quote(self.escaped(), out);
    }
}

impl ToJson for Json {
    fn write(&self, out: &mut impl Sink) {
        out.push(self.as_str());
    }
}

impl ToJson for str {
    fn write(&self, out: &mut impl Sink) {
        if self.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
            Text::from(self).write(out);
        } else {
            quote(self, out);
        }
    }
}

fn quote(escaped: &str, out: &mut impl Sink) {
    out.push("\"");
    out.push(escaped);
    out.push("\"");
}

impl<T: ToJson> ToJson for [T] {
    fn write(&self, out: &mut impl Sink) {
        out.push("[");
        for (index, item) in self.iter().enumerate() {
            if index > 0 {
                out.push(",");
            }
            item.write(out);
        }
        out.push("]");
    }
}

pub(super) struct Object<'a, S> {
    out: &'a mut S,
    is_empty: bool,
}

impl<'a, S: Sink> Object<'a, S> {
    fn new(out: &'a mut S) -> Self {
        out.push("{");
        Self { out, is_empty: true }
    }

    pub(super) fn typed(out: &'a mut S, kind: &str) -> Self {
        Self::new(out).field("type", kind)
    }

    fn key(&mut self, key: &'static str) -> &mut S {
        self.out.push(if mem::take(&mut self.is_empty) { "\"" } else { ",\"" });
        self.out.push(key);
        self.out.push("\":");
        self.out
    }

    fn field(mut self, key: &'static str, value: &(impl ToJson + ?Sized)) -> Self {
        value.write(self.key(key));
        self
    }

    /// A field that is an object itself.
    pub(super) fn nested(mut self, key: &'static str, fields: impl FnOnce(Object<'_, S>) -> Object<'_, S>) -> Self {
        fields(Object::new(self.key(key))).end();
        self
    }

    /// The fields that every schema gives a tool.
    pub(super) fn tool(self, tool: &ToolDefinition) -> Self {
        self.field("name", tool.name.as_str())
            .optional("description", tool.description.as_ref())
            .optional("parameters", tool.parameters.as_ref())
    }

    fn optional(self, key: &'static str, value: Option<&(impl ToJson + ?Sized)>) -> Self {
        match value {
            Some(value) => self.field(key, value),
            None => self,
        }
    }

    pub(super) fn end(self) {
        self.out.push("}");
    }
}

impl ToJson for Message {
    fn write(&self, out: &mut impl Sink) {
        Object::new(out)
            .field("role", &*self.role)
            .field("parts", &*self.parts)
            .optional("name", self.name.as_ref())
            .optional("finish_reason", self.finish_reason.as_ref().map(|reason| reason.as_str()))
            .end();
    }
}

impl ToJson for Part {
    fn write(&self, out: &mut impl Sink) {
        match self {
            Self::Text(text) => Object::typed(out, "text").field("content", text),
            Self::Reasoning(text) => Object::typed(out, "reasoning").field("content", text),
            Self::Refusal(text) => Object::typed(out, "refusal").field("content", text),
            Self::Transcription(text) => Object::typed(out, "transcription").field("content", text),
            Self::Compaction(text) => Object::typed(out, "compaction").optional("content", text.as_ref()),
            Self::ToolCall { id, name, arguments } => Object::typed(out, "tool_call")
                .optional("id", id.as_deref())
                .field("name", name.as_str())
                .optional("arguments", arguments.as_ref()),
            Self::ToolResult { id, result } => {
                Object::typed(out, "tool_call_response").optional("id", id.as_deref()).field("response", result)
            }
            Self::ServerToolCall { id, name, arguments } => Object::typed(out, "server_tool_call")
                .optional("id", id.as_deref())
                .field("name", name.as_str())
                .nested("server_tool_call", |call| {
                    call.field("type", name.as_str()).optional("arguments", arguments.as_ref())
                }),
            Self::ServerToolResult { id, kind, result } => Object::typed(out, "server_tool_call_response")
                .optional("id", id.as_deref())
                .nested("server_tool_call_response", |response| {
                    response.field("type", kind.as_str()).optional("result", result.as_ref())
                }),
            Self::Media { modality, mime_type, source } => match source {
                Media::Inline => Object::typed(out, "blob").field("content", ""),
                Media::Uri(uri) => Object::typed(out, "uri").field("uri", uri),
                Media::File(id) => Object::typed(out, "file").field("file_id", id.as_str()),
            }
            .field("modality", modality_name(*modality))
            .optional("mime_type", mime_type.as_deref()),
            Self::Other(kind) => Object::typed(out, kind),
        }
        .end();
    }
}

pub(super) fn modality_name(modality: Modality) -> &'static str {
    match modality {
        Modality::Image => "image",
        Modality::Audio => "audio",
        Modality::Video => "video",
        Modality::Document => "document",
    }
}

impl ToJson for ToolDefinition {
    fn write(&self, out: &mut impl Sink) {
        Object::typed(out, &self.kind).tool(self).end();
    }
}

impl ToJson for Document {
    fn write(&self, out: &mut impl Sink) {
        Object::new(out)
            .optional("id", self.id.as_deref())
            .optional("score", self.score.map(|score| Json::from_value(&score)).as_ref())
            .optional("content", self.content.as_ref())
            .end();
    }
}
