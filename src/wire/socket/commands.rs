//! What a Responses client sends beside its requests: steering, injected input and the parts of a buffer.
//!
//! The server answers each. It can refuse one with a plain `error`, which says nothing of any response.

use std::collections::VecDeque;

use super::open::Key;
use crate::wire::json::Value;

const FAMILIES: [&[u8]; 3] = [b"response.steer", b"response.inject", b"content_part_buffer."];
/// Past this many, the oldest is forgotten, so that a server that answers none cannot fill the memory.
const MAX_UNANSWERED: usize = 256;

/// What an `error` is about.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Command,
    Response,
    Either,
}

/// The lane of each command that has no answer yet, oldest first.
#[derive(Default)]
pub(super) struct Commands(VecDeque<Option<Key>>);

impl Commands {
    pub(super) fn note_sent(&mut self, lane: Option<Key>) {
        if self.0.len() == MAX_UNANSWERED {
            self.0.pop_front();
        }
        self.0.push_back(lane);
    }

    /// Takes the command that an answer in this lane is for, if there is one. Steering need not name its lane.
    pub(super) fn take(&mut self, lane: Option<Key>) -> bool {
        let oldest_in = |lane| self.0.iter().position(|sent| *sent == lane);
        oldest_in(lane).or_else(|| oldest_in(None)).and_then(|position| self.0.remove(position)).is_some()
    }

    /// Takes the command that an `error` may refuse. A request that waits can name a buffer that is gone too.
    pub(super) fn take_error(&mut self, event: Value<'_>, lane: Option<Key>, has_waiting_request: bool) -> Subject {
        let error = event.get("error");
        let (kind, param) = (error.get("type").bytes(), error.get("param").bytes());
        if status(event) >= Some(500) || kind == b"server_error" {
            return Subject::Response;
        }
        let is_about_buffer = error.get("details").get("buffer_id").exists()
            || param == b"buffer_id"
            || error.get("code").bytes().starts_with(b"buffer_");
        if param == b"type" || (is_about_buffer && !has_waiting_request) {
            self.take(lane);
            return Subject::Command;
        }
        // A response's own error has a place in its sequence, or is a block for safety.
        let is_invalid_message =
            kind == b"invalid_request_error" && !event.get("sequence_number").or(error.get("misalignment")).exists();
        let may_be_answer = is_about_buffer || is_invalid_message || error.get("details").is_object();
        if may_be_answer && self.take(lane) { Subject::Either } else { Subject::Response }
    }
}

/// Whether an event of this kind is about a command.
pub(super) fn is_answer(kind: &[u8]) -> bool {
    FAMILIES.iter().any(|family| kind.starts_with(family))
}

/// The HTTP status of an `error`.
pub(super) fn status(event: Value<'_>) -> Option<u16> {
    let status = event.any(["status", "status_code"]).count()?;
    u16::try_from(status).ok().filter(|status| (400..600).contains(status))
}
