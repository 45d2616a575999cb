//! The responses that are open on one connection, and the ids of those that ended lately.

use std::{
    borrow::Cow,
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    mem,
    sync::Arc,
};

use http::StatusCode;

use super::{Observer, parse};
use crate::{
    model::{FinishReason, ModelResponse, ProviderError},
    wire::{
        Detail, Endpoint, Gap,
        formats::{Codec, error, openai_realtime::CANCELLATIONS},
        framing::Sink,
        json::Shape,
        reply::{Interpreter, Reply},
    },
};

/// Past this many, the oldest is ended as incomplete, so that a server that ends none cannot fill the memory.
const MAX_OPEN: usize = 256;
/// A repeat of a last event follows it closely.
pub(crate) const MAX_ENDED: usize = 256;

/// How a response ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// With its last event, which may be an error.
    Whole,
    /// With a last event that could be read only in part.
    Damaged,
    /// The server refused the request, perhaps with an HTTP status, so nothing was billed.
    Rejected(Option<u16>),
    /// Its last event never came.
    Unfinished,
}

/// A response that has ended.
pub(crate) struct Ended<C> {
    pub(crate) call: C,
    pub(crate) response: ModelResponse,
    pub(crate) ending: Ending,
    pub(crate) gap: Option<Gap>,
    pub(crate) session_id: Option<Arc<str>>,
    /// The kind of charge, if this is another model's work beside the conversation.
    pub(crate) charge: Option<&'static str>,
    /// Whether the user stopped the answer, and it has no usage.
    pub(crate) was_stopped: bool,
    /// By this, a response that ended without usage is known again when its usage comes.
    pub(crate) id: Option<Key>,
}

/// An id that is only ever compared. A hash has one size, however long the id is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key(u64);

pub(super) struct OpenResponse<C> {
    pub(super) call: C,
    interpreter: Interpreter,
    pub(super) has_content: bool,
    pub(super) id: Option<Key>,
    /// The client's own name for the request: a `stream_id` or an `event_id`.
    pub(super) tag: Option<Key>,
    /// Whether the server has sent any of it.
    pub(super) has_begun: bool,
    /// Whether it has all but its usage.
    pub(super) is_finished: bool,
    pub(super) charge: Option<&'static str>,
    /// An error that may be about another message, with its status. It applies if nothing more comes of this response.
    pub(super) doubt: Option<Box<(ProviderError, Option<u16>)>>,
}

impl<C> OpenResponse<C> {
    pub(super) fn keep_error(&mut self, event: &[u8], status: Option<u16>) {
        let mut reply = Reply::default();
        parse(event, &Shape::FLAT, false, |event, _| error::read(event, true, &mut reply));
        self.doubt = Some(Box::new((reply.response.error.unwrap_or_default(), status)));
    }

    /// How an error with this status ends it.
    pub(super) fn failure(&self, status: Option<u16>) -> Ending {
        if self.has_begun { Ending::Whole } else { Ending::Rejected(status) }
    }

    pub(super) fn read(&mut self, event: &[u8], observer: &mut impl Observer<Call = C>) {
        self.doubt = None;
        self.interpreter.event(b"", event);
        if mem::take(&mut self.interpreter.output_chunks) > 0 && self.charge.is_none() {
            observer.output(&mut self.call);
        }
    }
}

pub(super) struct OpenResponses<C> {
    pub(super) endpoint: Endpoint,
    pub(super) session_id: Option<Arc<str>>,
    /// The session's model, for responses that do not name theirs.
    pub(super) model: Option<Cow<'static, str>>,
    /// Oldest first.
    pub(super) responses: Vec<OpenResponse<C>>,
    /// Each with whether it had usage.
    ended: VecDeque<(Key, bool)>,
    hasher: RandomState,
}

impl<C> OpenResponses<C> {
    pub(super) fn new(codec: &'static Codec) -> Self {
        Self {
            endpoint: Endpoint::of_format(codec),
            session_id: None,
            model: None,
            responses: Vec::new(),
            ended: VecDeque::new(),
            hasher: RandomState::new(),
        }
    }

    pub(super) fn key(&self, id: &[u8]) -> Option<Key> {
        (!id.is_empty()).then(|| Key(self.hasher.hash_one(id)))
    }

    pub(super) fn oldest(&self, is_it: impl Fn(&OpenResponse<C>) -> bool) -> Option<usize> {
        self.responses.iter().position(is_it)
    }

    pub(super) fn newest(&self, is_it: impl Fn(&OpenResponse<C>) -> bool) -> Option<usize> {
        self.responses.iter().rposition(is_it)
    }

    pub(super) fn with_id(&self, id: Option<Key>) -> Option<usize> {
        id.and_then(|id| self.oldest(|response| response.id == Some(id)))
    }

    /// If a response with this id ended lately, whether it had usage.
    pub(super) fn was_billed(&self, id: Option<Key>) -> Option<bool> {
        self.ended.iter().rfind(|(ended, _)| Some(*ended) == id).map(|&(_, had_usage)| had_usage)
    }

    /// Returns the new response's position. Earlier positions no longer hold.
    pub(super) fn add(&mut self, call: C, tag: Option<Key>, observer: &mut impl Observer<Call = C>) -> usize {
        if self.responses.len() == MAX_OPEN {
            observer.end(self.take(0, Ending::Unfinished));
        }
        let has_content = observer.captures(&call);
        let detail = Detail { content: has_content, every_chunk: true };
        self.responses.push(OpenResponse {
            call,
            interpreter: Interpreter::new(&self.endpoint, StatusCode::OK, detail),
            has_content,
            id: None,
            tag,
            has_begun: false,
            is_finished: false,
            charge: None,
            doubt: None,
        });
        self.responses.len() - 1
    }

    pub(super) fn take(&mut self, position: usize, ending: Ending) -> Ended<C> {
        let mut open = self.responses.remove(position);
        let doubt = open.doubt.take().filter(|_| ending == Ending::Unfinished);
        let ending = doubt.as_ref().map_or(ending, |doubt| open.failure(doubt.1));
        let OpenResponse { call, mut interpreter, id, is_finished, charge, .. } = open;
        let ending = if is_finished && ending == Ending::Unfinished { Ending::Whole } else { ending };
        let gap = interpreter.first_gap().or((ending == Ending::Damaged).then_some(Gap::Malformed));
        let model = &mut interpreter.reply.response.model;
        *model = model.take().or_else(|| self.model.clone().filter(|_| charge.is_none()));
        let mut response = mem::take(interpreter.finish());
        response.error = response.error.or(doubt.map(|doubt| doubt.0));
        // Nothing polls for a response that was started on a socket.
        response.pending = false;
        response.has_unmeasured_charge |= ending == Ending::Damaged;
        let has_bill = response.has_bill();
        let is_stop = |reason: &FinishReason| {
            matches!(reason.as_str(), "cancelled" | "interrupted") || CANCELLATIONS.contains(&reason.as_str())
        };
        let was_stopped = !has_bill && response.finish_reasons.iter().any(is_stop);
        if let Some(id) = id {
            if self.ended.len() == MAX_ENDED {
                self.ended.pop_front();
            }
            self.ended.push_back((id, has_bill));
        }
        Ended { call, response, ending, gap, session_id: self.session_id.clone(), charge, was_stopped, id }
    }

    /// Ends some responses with the errors that they keep, which have proved to be their own.
    pub(super) fn confirm_errors(
        &mut self,
        is_it: impl Fn(&OpenResponse<C>) -> bool,
        observer: &mut impl Observer<Call = C>,
    ) {
        self.abandon(|it| it.doubt.is_some() && is_it(it)).into_iter().for_each(|ended| observer.end(ended));
    }

    pub(super) fn abandon(&mut self, is_it: impl Fn(&OpenResponse<C>) -> bool) -> Vec<Ended<C>> {
        std::iter::from_fn(|| Some(self.take(self.oldest(&is_it)?, Ending::Unfinished))).collect()
    }
}

impl Ending {
    pub(super) fn of_last_event(is_whole: bool) -> Self {
        if is_whole { Self::Whole } else { Self::Damaged }
    }
}
