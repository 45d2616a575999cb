//! What the next response is asked with.

use crate::model::{Message, ModelRequest, Operation, Usage, plausible::MAX_COUNT};

/// The most content that is kept between two responses. Later messages are left out.
const MAX_BYTES: usize = 4 << 20;

/// A session's settings, and with content capture the messages that were added since its last response.
pub(super) struct History {
    pub(super) request: ModelRequest,
    size: usize,
}

impl Default for History {
    fn default() -> Self {
        let request = ModelRequest { operation: Operation::RealtimeInference, stream: true, ..ModelRequest::default() };
        Self { request, size: 0 }
    }
}

impl History {
    pub(super) fn add(&mut self, size: usize, messages: impl IntoIterator<Item = Message>) {
        self.size = self.size.saturating_add(size);
        if self.size <= MAX_BYTES {
            self.request.input.messages.extend(messages);
        }
    }

    /// The server keeps the conversation, and bills it again as each response's input. Holds and estimates need its size.
    pub(super) fn note_bill(&mut self, usage: &Usage) {
        const BYTES_PER_TOKEN: u64 = 5;
        if let Some(input) = usage.input_tokens {
            let tokens = input.saturating_add(usage.output_tokens.unwrap_or(0)).min(MAX_COUNT);
            self.request.terms.text_bytes = tokens * BYTES_PER_TOKEN;
        }
    }

    /// The request of a response that has started.
    pub(super) fn take(&mut self) -> ModelRequest {
        let request = self.request.clone();
        self.forget_messages();
        request
    }

    pub(super) fn forget_messages(&mut self) {
        (self.request.input.messages, self.size) = Default::default();
    }
}
