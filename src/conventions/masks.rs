//! What OpenInference's masking variables hide.

use crate::{
    config::Masks,
    model::{Document, Input, Json, Message, Modality, Operation, Part},
};

pub(super) const REDACTED: &str = "__REDACTED__";

impl Masks {
    pub(super) fn hide_input(self, input: &mut Input, operation: Operation) {
        if self.inputs {
            *input = Input::default();
        }
        if self.input_messages {
            input.messages.clear();
            input.system_instructions.clear();
        }
        if self.tools {
            input.tools.clear();
        }
        if self.input_images {
            for message in &mut input.messages {
                message.parts.retain(|part| !matches!(part, Part::Media { modality: Modality::Image, .. }));
            }
        }
        if self.input_text
            || (self.prompts && operation == Operation::TextCompletion)
            || (self.embeddings_text && operation == Operation::Embeddings)
        {
            hide_text(input.messages.iter_mut().flat_map(|message| &mut message.parts));
            hide_text(input.system_instructions.iter_mut());
            input.query.iter_mut().for_each(|query| *query = REDACTED.into());
        }
        self.hide_documents(&mut input.documents);
    }

    pub(super) fn hide_output(self, messages: &mut Vec<Message>, documents: &mut Vec<Document>, operation: Operation) {
        if self.outputs || self.output_messages {
            messages.clear();
        }
        if self.output_text || (self.choices && operation == Operation::TextCompletion) {
            hide_text(messages.iter_mut().flat_map(|message| &mut message.parts));
        }
        if self.outputs {
            documents.clear();
        }
        self.hide_documents(documents);
    }

    fn hide_documents(self, documents: &mut [Document]) {
        if self.documents {
            documents.iter_mut().flat_map(|document| &mut document.content).for_each(|text| *text = REDACTED.into());
        }
    }
}

fn hide_text<'a>(parts: impl Iterator<Item = &'a mut Part>) {
    for part in parts {
        match part {
            Part::Text(text)
            | Part::Reasoning(text)
            | Part::Refusal(text)
            | Part::Transcription(text)
            | Part::Compaction(Some(text)) => *text = REDACTED.into(),
            Part::ToolResult { result, .. } | Part::ServerToolResult { result: Some(result), .. } => {
                *result = Json::from_value(REDACTED)
            }
            _ => {}
        }
    }
}
