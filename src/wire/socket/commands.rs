//! What a Responses client sends beside its requests: steering, injected input and the parts of a buffer.
//!
//! The server answers each. It can refuse one with a plain `error`, which says nothing of any response.

use crate::wire::json::{Shape, Value};

pub(super) const ERROR: &Shape =
    &Shape::Fields(&[("error", Shape::Fields(&[("details", Shape::FLAT), ("misalignment", Shape::FLAT)]))]);

const FAMILIES: [&[u8]; 3] = [b"response.steer", b"response.inject", b"content_part_buffer."];

#[derive(Default)]
pub(super) struct Commands {
    unanswered: usize,
}

impl Commands {
    pub(super) fn note_sent(&mut self, kind: &[u8]) {
        self.unanswered += usize::from(is_in_family(kind));
    }

    /// Whether an event of this kind is about a command. If so, it is taken as the answer.
    #[inline]
    pub(super) fn take_answer(&mut self, kind: &[u8]) -> bool {
        let is_answer = is_in_family(kind);
        // Steering that is pending was accepted before.
        self.unanswered = self.unanswered.saturating_sub((is_answer && !kind.ends_with(b".pending")).into());
        is_answer
    }

    /// The same for an `error`. A request that waits could be its cause too, by naming a buffer that is gone.
    pub(super) fn take_error(&mut self, event: Value<'_>, has_waiting_request: bool) -> bool {
        let (error, is_answer_due) = (event.get("error"), self.unanswered > 0);
        let is_about_buffer = error.get("details").get("buffer_id").exists()
            || error.get("param").bytes() == b"buffer_id"
            || error.get("code").bytes().starts_with(b"buffer_")
            || (is_answer_due && error.get("details").is_object());
        // A response's own error has a place in its sequence, or is a block for safety.
        let is_invalid_message = error.get("type").bytes() == b"invalid_request_error"
            && !event.get("sequence_number").or(error.get("misalignment")).exists();
        let is_answer = match has_waiting_request {
            true => is_about_buffer && is_answer_due,
            false => is_about_buffer || (is_invalid_message && is_answer_due),
        };
        self.unanswered = self.unanswered.saturating_sub(is_answer.into());
        is_answer
    }
}

#[inline]
fn is_in_family(kind: &[u8]) -> bool {
    FAMILIES.iter().any(|family| kind.starts_with(family))
}
