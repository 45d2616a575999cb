//! OpenInference flattens lists into one attribute a field, so only as many items are written as there is room for.

use std::borrow::Cow;

use crate::{
    config::Masks,
    conventions::{
        Attributes, CallContent,
        content::{list, plain},
        json::{Object, ToJson, modality_name},
        masks::REDACTED,
    },
    model::{Document, Input, Json, Media, Message, Modality, Operation, Part, ToolDefinition},
};

const TEXT: &str = "text/plain";
const JSON: &str = "application/json";

/// One item's attributes, without the list's prefix and the item's index.
type Fields = Vec<(Cow<'static, str>, opentelemetry::Value)>;

/// A value and its media type.
type Typed = Option<(String, &'static str)>;

/// Writes the content of one span.
pub(in crate::conventions) struct ContentWriter<'a> {
    pub(in crate::conventions) attributes: &'a mut Attributes,
    /// The number of attributes at which lists stop.
    pub(in crate::conventions) limit: usize,
    pub(in crate::conventions) masks: Masks,
}

impl ContentWriter<'_> {
    pub(in crate::conventions) fn call(mut self, content: &CallContent, operation: Operation) {
        let CallContent { input, output, documents, .. } = content;
        self.values(asked(input), conversation(output).or_else(|| Some((list(documents)?, JSON))));
        match operation {
            Operation::Embeddings => {
                let texts = input.messages.iter().filter_map(only_text);
                self.items("embedding.embeddings", texts.map(|text| vec![("embedding.text".into(), text.into())]));
            }
            Operation::Rerank => {
                self.attributes.put_some("reranker.query", input.query.as_ref().map(plain));
                self.half().items("reranker.output_documents", documents.iter().map(document));
                self.items("reranker.input_documents", input.documents.iter().map(document));
            }
            _ => {
                self.half().items("llm.output_messages", output.iter().flat_map(messages));
                self.half().items("llm.tools", input.tools.iter().map(tool));
                self.input_messages(&input.system_instructions, &input.messages);
            }
        }
    }

    pub(in crate::conventions) fn level(
        mut self,
        content: &CallContent,
        arguments: Option<Json>,
        result: Option<Json>,
    ) {
        let CallContent { input, output, documents, .. } = content;
        let typed = |json: Json| (json.to_json(), JSON);
        self.values(arguments.map(typed).or_else(|| asked(input)), result.map(typed).or_else(|| conversation(output)));
        self.items("retrieval.documents", documents.iter().map(document));
    }

    /// A writer with half of the room that is left.
    fn half(&mut self) -> ContentWriter<'_> {
        ContentWriter {
            limit: self.attributes.len().midpoint(self.limit),
            attributes: self.attributes,
            masks: self.masks,
        }
    }

    fn values(&mut self, input: Typed, output: Typed) {
        for (value_name, type_name, value, is_hidden) in [
            ("input.value", "input.mime_type", input, self.masks.inputs),
            ("output.value", "output.mime_type", output, self.masks.outputs),
        ] {
            if is_hidden {
                self.attributes.put(value_name, REDACTED);
            } else if let Some((value, mime_type)) = value {
                self.attributes.put(value_name, value);
                self.attributes.put(type_name, mime_type);
            }
        }
    }

    fn items(&mut self, prefix: &str, items: impl Iterator<Item = Fields>) {
        for (index, fields) in items.enumerate() {
            if self.attributes.len() + fields.len() > self.limit {
                break;
            }
            let item = format!("{prefix}.{index}.");
            fields.into_iter().for_each(|(name, value)| self.attributes.put([&*item, &name].concat(), value));
        }
    }

    /// The instructions, then the latest messages that fit.
    fn input_messages(&mut self, instructions: &[Part], history: &[Message]) {
        let system = Message { role: "system".into(), parts: instructions.to_vec(), ..Message::default() };
        let system = if instructions.is_empty() { Vec::new() } else { messages(&system) };
        let mut used = self.attributes.len() + system.iter().map(Vec::len).sum::<usize>();
        let fits = |fields: &Fields| {
            used += fields.len();
            used <= self.limit
        };
        let latest: Vec<_> =
            history.iter().rev().flat_map(|message| messages(message).into_iter().rev()).take_while(fits).collect();
        self.items("llm.input_messages", system.into_iter().chain(latest.into_iter().rev()));
    }
}

/// The query, or else the messages.
fn asked(input: &Input) -> Typed {
    input.query.as_ref().map(|query| (plain(query), TEXT)).or_else(|| conversation(&input.messages))
}

/// A lone text reads better as itself.
fn conversation(messages: &[Message]) -> Typed {
    match messages {
        [message] if only_text(message).is_some() => Some((only_text(message)?, TEXT)),
        _ => Some((list(messages)?, JSON)),
    }
}

fn only_text(message: &Message) -> Option<String> {
    match &*message.parts {
        [Part::Text(text) | Part::Transcription(text)] => Some(plain(text)),
        _ => None,
    }
}

/// Each tool result is a message of its own here.
fn messages(message: &Message) -> Vec<Fields> {
    fn field(name: impl Into<Cow<'static, str>>, value: String) -> (Cow<'static, str>, opentelemetry::Value) {
        (name.into(), value.into())
    }
    let (mut all, mut contents, mut calls) = (Vec::new(), Vec::new(), Fields::new());
    let mut call_count = 0;
    for part in &message.parts {
        match part {
            Part::Text(text) | Part::Refusal(text) | Part::Transcription(text) | Part::Compaction(Some(text)) => {
                contents.push(("text", "text", plain(text)))
            }
            Part::Reasoning(text) => contents.push(("reasoning", "text", plain(text))),
            Part::Media { modality: Modality::Image, source: Media::Uri(uri), .. } => {
                contents.push(("image", "image.image.url", plain(uri)));
            }
            Part::Media { modality, .. } => contents.push(("text", "text", format!("[{}]", modality_name(*modality)))),
            Part::ToolCall { id, name, arguments } | Part::ServerToolCall { id, name, arguments } => {
                let call =
                    |name: &str, value| field(format!("message.tool_calls.{call_count}.tool_call.{name}"), value);
                calls.extend(id.clone().map(|id| call("id", id)));
                calls.push(call("function.name", name.clone()));
                calls.extend(arguments.as_ref().map(|arguments| call("function.arguments", arguments.to_json())));
                call_count += 1;
            }
            Part::ToolResult { id, result } => {
                let mut fields =
                    vec![field("message.role", "tool".into()), field("message.content", plain(&result.to_text()))];
                fields.extend(id.clone().map(|id| field("message.tool_call_id", id)));
                all.push(fields);
            }
            _ => {}
        }
    }
    if contents.is_empty() && calls.is_empty() && !all.is_empty() {
        return all;
    }
    let mut fields = vec![field("message.role", message.role.to_string())];
    fields.extend(message.name.as_ref().map(|name| field("message.name", plain(name))));
    if let [("text", _, text)] = &mut *contents {
        fields.push(field("message.content", std::mem::take(text)));
    } else {
        for (index, (kind, name, value)) in contents.into_iter().enumerate() {
            fields.push(field(format!("message.contents.{index}.message_content.type"), kind.into()));
            fields.push(field(format!("message.contents.{index}.message_content.{name}"), value));
        }
    }
    fields.append(&mut calls);
    all.push(fields);
    all
}

/// A definition in OpenAI's shape, which is the one that Phoenix can replay.
fn tool(definition: &ToolDefinition) -> Fields {
    let mut json = String::new();
    Object::typed(&mut json, &definition.kind).nested("function", |function| function.tool(definition)).end();
    vec![("tool.json_schema".into(), json.into())]
}

fn document(document: &Document) -> Fields {
    let fields = [
        ("document.id", document.id.clone().map(Into::into)),
        ("document.score", document.score.map(Into::into)),
        ("document.content", document.content.as_ref().map(|text| plain(text).into())),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}
