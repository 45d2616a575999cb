//! The content attributes of every span.

use std::mem;

use super::{Attributes, capture::Capture, json::ToJson, names::*, openinference::ContentWriter};
use crate::{
    config::{ContentKind, Masks, Settings},
    model::{CallFacts, Document, FinishReason, Input, Json, Message, ModelResponse, Operation, Part, Text},
    unwind::contain,
};

/// Content that has been masked, redacted and cut.
pub(crate) struct CallContent {
    pub(super) input: Input,
    pub(super) output: Vec<Message>,
    pub(super) documents: Vec<Document>,
    truncated: bool,
}

pub(super) fn masks(settings: &Settings) -> Masks {
    if settings.conventions.openinference { settings.masks } else { Masks::default() }
}

impl CallContent {
    /// `None` if the redaction hook panicked.
    pub(crate) fn take(facts: &mut CallFacts, response: &mut ModelResponse, settings: &Settings) -> Option<Self> {
        let input = mem::take(&mut facts.request.input);
        let (mut output, documents) = (mem::take(&mut response.messages), mem::take(&mut response.documents));
        // Phoenix shows no output message that lacks a finish reason.
        for (index, message) in output.iter_mut().enumerate() {
            let reason = response.finish_reasons.get(index).cloned().unwrap_or(FinishReason::STOP);
            message.finish_reason.get_or_insert(reason);
        }
        contain(|| Self::prepare(input, output, documents, facts.request.operation, settings))
    }

    fn prepare(
        mut input: Input,
        mut output: Vec<Message>,
        mut documents: Vec<Document>,
        operation: Operation,
        settings: &Settings,
    ) -> Self {
        masks(settings).hide_input(&mut input, operation);
        masks(settings).hide_output(&mut output, &mut documents, operation);
        let mut capture = Capture::new(settings);
        capture.latest(ContentKind::Input, &mut input.messages);
        capture.first(ContentKind::SystemInstructions, &mut input.system_instructions);
        capture.first(ContentKind::ToolDefinition, &mut input.tools);
        capture.one(ContentKind::Input, &mut input.query);
        capture.first(ContentKind::Document, &mut input.documents);
        capture.first(ContentKind::Output, &mut output);
        capture.first(ContentKind::Document, &mut documents);
        Self { input, output, documents, truncated: capture.truncated }
    }

    /// The attributes of a conversation, each with its JSON text.
    pub(super) fn conversation(&self) -> impl Iterator<Item = (&'static str, String)> {
        [
            (OUTPUT_MESSAGES, list(&self.output)),
            (INPUT_MESSAGES, list(&self.input.messages)),
            (SYSTEM_INSTRUCTIONS, list(&self.input.system_instructions)),
            (TOOL_DEFINITIONS, list(&self.input.tools)),
        ]
        .into_iter()
        .filter_map(|(name, json)| Some((name, json?)))
    }

    pub(crate) fn record(&self, attributes: &mut Attributes, room: usize, operation: Operation, settings: &Settings) {
        let limit = attributes.len() + room;
        attributes.put_flag(CONTENT_TRUNCATED, self.truncated);
        if settings.conventions.has_gen_ai() {
            self.conversation().for_each(|(name, json)| attributes.put(name, json));
            attributes.put_some(RERANK_QUERY, self.input.query.as_ref().map(plain));
            attributes.put_some(RERANK_INPUT_DOCUMENTS, list(&self.input.documents));
            attributes.put_some(RERANK_OUTPUT_DOCUMENTS, list(&self.documents));
        }
        if settings.conventions.openinference {
            ContentWriter { attributes, limit, masks: settings.masks }.call(self, operation);
        }
    }
}

/// The content that a level was given, as the user gave it.
#[derive(Clone, Debug, Default)]
pub(crate) struct LevelContent {
    pub(crate) input: Option<Text>,
    pub(crate) output: Option<Text>,
    /// Why the output ended, if not because it was finished.
    pub(crate) finish_reason: Option<FinishReason>,
    pub(crate) instructions: Option<Text>,
    pub(crate) query: Option<Text>,
    pub(crate) documents: Vec<Document>,
    /// Whether the query and the documents are those of a memory operation, and not of a retrieval.
    pub(crate) is_memory: bool,
    pub(crate) arguments: Option<Json>,
    pub(crate) result: Option<Json>,
    /// The task given to a delegate.
    pub(crate) task: Option<Text>,
}

impl LevelContent {
    pub(crate) fn record(self, attributes: &mut Attributes, room: usize, settings: &Settings) {
        let limit = attributes.len() + room;
        let Self { input, output, finish_reason, instructions, query, mut documents, is_memory, .. } = self;
        let (arguments, result, task, masks) = (self.arguments, self.result, self.task, masks(settings));
        let messages = Vec::from_iter(input.map(|text| Message::text("user", text)));
        let finish_reason = finish_reason.unwrap_or(FinishReason::STOP);
        let output = Vec::from_iter(output.map(|text| Message::text("assistant", text).finish_reason(finish_reason)));
        let system_instructions = Vec::from_iter(instructions.map(Part::Text));
        let input = Input { messages, system_instructions, query, ..Input::default() };
        // Records are written as well as found, so the masks for input hide them too.
        if is_memory && (masks.inputs || masks.input_text) {
            documents.clear();
        }
        let texts = CallContent::prepare(input, output, documents, Operation::Chat, settings);

        let mut arguments = arguments.filter(|_| !masks.inputs);
        let mut task = task.filter(|_| !masks.inputs && !masks.input_text);
        let mut result = result.filter(|_| !masks.outputs);
        let mut capture = Capture::new(settings);
        capture.one(ContentKind::ToolArguments, &mut arguments);
        capture.one(ContentKind::ToolResult, &mut result);
        capture.one(ContentKind::Input, &mut task);

        attributes.put_flag(CONTENT_TRUNCATED, texts.truncated || capture.truncated);
        attributes.put_some(DELEGATION_DESCRIPTION, task.as_ref().map(plain));
        if settings.conventions.has_gen_ai() {
            texts.conversation().for_each(|(name, json)| attributes.put(name, json));
            let keys = if is_memory { [MEMORY_QUERY, MEMORY_RECORDS] } else { [RETRIEVAL_QUERY, RETRIEVAL_DOCUMENTS] };
            attributes.put_some(keys[0], texts.input.query.as_ref().map(plain));
            attributes.put_some(keys[1], list(&texts.documents));
            attributes.put_some(TOOL_CALL_ARGUMENTS, arguments.as_ref().map(ToJson::to_json));
            attributes.put_some(TOOL_CALL_RESULT, result.as_ref().map(ToJson::to_json));
        }
        if settings.conventions.openinference {
            ContentWriter { attributes, limit, masks }.level(&texts, arguments, result);
        }
    }
}

pub(super) fn list(items: &[impl ToJson]) -> Option<String> {
    (!items.is_empty()).then(|| items.to_json())
}

pub(super) fn plain(text: &Text) -> String {
    text.to_plain().into_owned()
}
