//! The answer of a gateway that sent its response's head before it called the model.
//!
//! It comes in a trailer. An event stream also gets it as a comment, ahead of the model's events, because clients stop
//! reading at a stream's last event.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use http::{
    HeaderMap,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
};
use http_body::Frame;

use super::{
    as_data,
    handshake::{ANSWER, Later, parse, words},
};
use crate::usage::{Answer, GatewayCaller};

const COMMENT: &str = ": tower-genai-usage-answer ";
/// Longer than any comment of ours.
const LONGEST_LINE: usize = 128;

/// The gateway's side, which adds the answer to a response body whose frames hold `D`.
pub(crate) struct AnswerWriter<D> {
    caller: Arc<GatewayCaller>,
    pub(crate) place: Later,
    told: Answer,
    /// The last bytes that were sent, which tell whether an event has just ended.
    tail: [u8; 3],
    /// The frame that a comment was put in front of.
    held: Option<D>,
    has_sent_trailer: bool,
}

impl<D: Buf + 'static> AnswerWriter<D> {
    /// `told` is what the head says.
    pub(crate) fn new(caller: Arc<GatewayCaller>, headers: &HeaderMap, told: Answer) -> Self {
        let media_type =
            headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().split(|&byte| byte == b';').next());
        let takes_comments = media_type
            .is_some_and(|name| name.trim_ascii().eq_ignore_ascii_case(b"text/event-stream"))
            && !headers.contains_key(CONTENT_ENCODING)
            && as_data::<D>(Bytes::new()).is_some();
        let place = if takes_comments { Later::InStream } else { Later::InTrailer };
        Self { caller, place, told, tail: [b'\n'; 3], held: None, has_sent_trailer: false }
    }

    pub(crate) fn take_held(&mut self) -> Option<Frame<D>> {
        self.held.take().map(Frame::data)
    }

    pub(crate) fn is_done(&self) -> bool {
        self.has_sent_trailer && self.held.is_none()
    }

    /// Takes the handler's next frame, or `None` at its end, and returns the frame to send in its place.
    pub(crate) fn pass(&mut self, frame: Option<Frame<D>>) -> Option<Frame<D>> {
        match frame.map(Frame::into_data) {
            Some(Ok(data)) => Some(Frame::data(self.pass_data(data))),
            Some(Err(frame)) => Some(frame.into_trailers().map_or_else(|other| other, |own| self.trailers(own))),
            None => Some(self.trailers(HeaderMap::new()))
                .filter(|frame| frame.trailers_ref().is_some_and(|all| !all.is_empty())),
        }
    }

    fn pass_data(&mut self, data: D) -> D {
        if self.place != Later::InStream {
            return data;
        }
        let is_between_events = matches!(self.tail, [_, b'\n', b'\n'] | [_, b'\r', b'\r'] | [b'\n', b'\r', b'\n']);
        for &byte in &data.chunk()[data.chunk().len().saturating_sub(self.tail.len())..] {
            self.tail = [self.tail[1], self.tail[2], byte];
        }
        let Some(answer) = self.caller.answer().filter(|&answer| is_between_events && answer != self.told) else {
            return data;
        };
        let Some(comment) = as_data(format!("{COMMENT}{}\n\n", words(answer, None)).into()) else { return data };
        (self.told, self.held) = (answer, Some(data));
        comment
    }

    fn trailers(&mut self, mut trailers: HeaderMap) -> Frame<D> {
        self.has_sent_trailer = true;
        // A gateway with its telemetry off passes on what the next one says.
        let further = take_from_trailers(&mut trailers);
        let answer = self.caller.answer().into_iter().chain(further).reduce(Answer::followed_by);
        if let Some(list) = answer.and_then(|answer| words(answer, None).try_into().ok()) {
            _ = trailers.try_insert(&ANSWER, list);
        }
        Frame::trailers(trailers)
    }
}

/// The caller's side of an event stream, which finds the comments however the frames cut them.
#[derive(Default)]
pub(crate) struct CommentReader {
    line: Vec<u8>,
}

impl CommentReader {
    pub(crate) fn feed(&mut self, mut bytes: &[u8], mut found: impl FnMut(Answer)) {
        loop {
            let end = memchr::memchr(b'\n', bytes);
            let room = LONGEST_LINE - self.line.len();
            self.line.extend_from_slice(&bytes[..end.unwrap_or(bytes.len()).min(room)]);
            let Some(end) = end else { return };
            self.line.strip_prefix(COMMENT.as_bytes()).map(parse).map(&mut found);
            self.line.clear();
            bytes = &bytes[end + 1..];
        }
    }
}

/// Takes the answer out of a response's trailers.
pub(crate) fn take_from_trailers(trailers: &mut HeaderMap) -> Option<Answer> {
    trailers.remove(&ANSWER).map(|list| parse(list.as_bytes()))
}
