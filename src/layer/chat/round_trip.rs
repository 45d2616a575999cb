//! One round trip, from the start of its span to the end of its response.

use std::sync::Arc;

use bytes::Buf;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use opentelemetry::Context;

use super::{background::Queued, exchange::Exchange};
use crate::{
    config::{Config, Settings},
    http::{
        Inspect, Inspected, Inspector, ResponseHead, Tee, UNREADABLE, content_length, for_each_slice,
        handshake::{self, Later, Received},
        late_answer::CommentReader,
    },
    layer::{
        chunk_clock::ChunkClock,
        dedup::NotBilled,
        open_call::OpenCall,
        wrapper::{in_flight_through_guard, opaque_debug},
    },
    model::{CallEnding, CallFacts, Destination, ModelResponse, Outcome, UsageOwner},
    span::{Enclosing, Finish, Guard, Listeners, OpenSpan},
    unwind::contain,
    usage::{Answer, UsageClaim},
    wire::{Detail, End, Endpoint, ResponseReader},
};

/// What a [`ChatLayer`](crate::ChatLayer) holds during a call. It is empty for traffic that passes unread.
pub struct ChatCall(pub(super) Guard<Exchange>);

opaque_debug!(ChatCall);
in_flight_through_guard!(ChatCall);

impl ChatCall {
    pub(super) const UNREAD: Self = Self(Guard::NONE);

    #[cfg(any(feature = "reqwest", feature = "aws"))]
    pub(crate) fn is_read(&self) -> bool {
        self.0.get().is_some()
    }
}

/// A request that is known by its URL to be a model call.
pub(super) struct Routed {
    pub(super) endpoint: Endpoint,
    pub(super) destination: Destination,
    pub(super) stream_usage: StreamUsage,
    /// Whether the path could be the application's own, so that only the body can tell that this is a model call.
    pub(super) needs_shape: bool,
    /// Set if the format has background responses.
    pub(super) queued: Option<Queued>,
}

/// What to do about a stream that has usage only if the request asks for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StreamUsage {
    Leave,
    WarnIfMissing,
    Ask,
    /// The option has been added, so its chunk is kept from the caller.
    Asked,
}

pub(super) struct RoundTrip {
    span: OpenSpan,
    call: OpenCall,
    endpoint: Endpoint,
    /// Reads a request body that is streamed.
    tee: Option<Tee>,
    /// Whether the streamed request has yet to show that it is a model call. Until then there is no span.
    is_in_doubt: bool,
    stream_usage: StreamUsage,
    is_internal: bool,
    queued: Option<Queued>,
    ending: CallEnding,
    /// The bytes still to come by `content-length`, for a caller that stops after the last one.
    unread: Option<u64>,
    reader: Option<(ResponseReader, ChunkClock)>,
    /// Where the gateway that was called will say what it reports, if it did not know in the response's head.
    later: Option<Later>,
    comments: CommentReader,
}

impl RoundTrip {
    #[inline]
    pub(super) fn start(
        routed: Routed,
        request: &mut impl Inspect,
        config: &Config,
        listeners: Listeners,
        parent: &Context,
    ) -> Option<Self> {
        let Routed { endpoint, destination, stream_usage, needs_shape, queued } = routed;
        let is_internal = destination.is_in(&listeners.settings.internal_hosts);
        let mut inspector = Inspector::new(
            &endpoint,
            listeners.may_want_content(),
            stream_usage == StreamUsage::Ask && listeners.any_possible(),
        );
        request.inspect(&mut inspector);
        let Inspected { request: model_request, gap, has_shape, has_added_usage, tee } = inspector.finish();
        let is_in_doubt = needs_shape && !has_shape;
        if is_in_doubt && tee.is_none() {
            return None;
        }
        handshake::offer(request.headers_mut(), is_internal.then_some(model_request.operation));

        let is_poll = endpoint.polled_response_id().is_some();
        let mut call = OpenCall::new(CallFacts { destination, request: model_request, is_poll, is_described: false });
        let mut inner = Enclosing::of(parent).clone();
        call.place(&mut inner);
        if !is_in_doubt {
            call.admit(Enclosing::of(parent));
        }
        let mut round_trip = Self {
            span: OpenSpan::new(config.clone(), listeners, parent, inner),
            call,
            endpoint,
            tee,
            is_in_doubt,
            stream_usage: if has_added_usage { StreamUsage::Asked } else { stream_usage },
            is_internal,
            queued,
            ending: CallEnding { gap, ..CallEnding::default() },
            unread: None,
            reader: None,
            later: None,
            comments: CommentReader::default(),
        };
        round_trip.start_span();
        request.replace_context(&round_trip.span.context);
        Some(round_trip)
    }

    #[inline]
    fn start_span(&mut self) {
        if self.span.should_start() && !self.is_in_doubt {
            let start = self.call.span_start(&self.span, self.tee.is_none());
            self.span.start(start);
        }
    }

    pub(super) fn read_head(&mut self, response: &mut impl ResponseHead) {
        // A request that has been sent is taken now, so that its reader is not held while the reply streams.
        if self.is_in_doubt || self.tee.as_ref().is_some_and(Tee::has_ended) {
            self.finish_request();
        }
        if self.is_in_doubt {
            return;
        }
        let status = response.status();
        self.ending.error_status = (!status.is_success()).then_some(status.as_u16());
        // A retry layer may keep a failed response, unread, during its next attempt.
        if !status.is_success() {
            self.land();
        }
        let is_innermost =
            self.call.see_response(&self.span, response.extensions_mut().get::<Arc<UsageClaim>>().cloned());
        if is_innermost {
            response.extensions_mut().insert(Arc::clone(&self.call.claim));
        }
        let Listeners { instruments, logger, wants_usage, settings, .. } = &self.span.listeners;
        if self.span.is_recording || *wants_usage || instruments.is_some() || logger.is_some() {
            if settings.time_per_output_chunk {
                self.finish_request();
            }
            let chunks = ChunkClock::new(&self.span, &self.call.facts, is_innermost && status.is_success());
            let detail = Detail { content: self.span.wants_content(), every_chunk: chunks.times_every_chunk() };
            let headers = response.headers_mut();
            self.unread = content_length(headers);
            self.reader = Some((ResponseReader::new(&self.endpoint, status, headers, detail), chunks));
        }

        if self.stream_usage == StreamUsage::Asked {
            let headers = response.headers_mut();
            let is_json =
                headers.get(CONTENT_TYPE).is_some_and(|name| name.as_bytes().starts_with(b"application/json"));
            if status.is_success() && !is_json && !headers.contains_key(CONTENT_ENCODING) {
                headers.remove(CONTENT_LENGTH);
            } else {
                self.stream_usage = StreamUsage::Leave;
            }
        }

        if handshake::receive(response, self.is_internal)
            && self.call.owner_by_rules(&self.span) == UsageOwner::ThisSpan
        {
            let Destination { address, port, .. } = &self.call.facts.destination;
            handshake::warn_unlisted(&self.span.listeners.settings, address.as_deref().unwrap_or_default(), *port);
        }
        let Received { mut answer, later } = response.extensions_mut().get().copied().unwrap_or_default();
        if answer.not_billed {
            response.extensions_mut().insert(NotBilled);
        }
        answer.not_billed = response.extensions_mut().get::<NotBilled>().is_some();
        self.later = later;
        self.hear(answer);
    }

    /// Takes a gateway's or a cache's word on the call. If this process is a gateway too, its caller hears in turn.
    pub(super) fn hear(&mut self, answer: Answer) {
        self.call.hear(answer);
        if self.ending.error_status.is_none() {
            let can_read = self.reader.as_ref().is_some_and(|(reader, _)| reader.is_readable());
            self.call.tell_gateway_caller(&self.span, can_read);
        }
    }

    pub(super) fn land(&self) {
        self.call.claim.land_ticket();
    }

    pub(super) fn expects_answer(&self) -> bool {
        self.later.is_some()
    }

    pub(super) fn hides_usage_chunk(&self) -> bool {
        self.stream_usage == StreamUsage::Asked
    }

    /// With no reader, it may have passed.
    pub(super) fn has_finish_reason(&self) -> bool {
        self.reader.as_ref().is_none_or(|(reader, _)| reader.has_finish_reason())
    }

    pub(super) fn awaits_usage(&self) -> bool {
        self.unread != Some(0) && self.reader.as_ref().is_some_and(|(reader, _)| reader.awaits_usage())
    }

    /// Returns whether all that the call needs has passed.
    #[inline]
    pub(super) fn feed(&mut self, data: &impl Buf) -> bool {
        if self.later == Some(Later::InStream) {
            self.read_comments(data);
        }
        let Some((reader, chunks)) = &mut self.reader else { return false };
        let mut is_complete = false;
        let read = |bytes: &[u8]| {
            if !is_complete {
                let progress = reader.feed(bytes);
                chunks.tick(progress.output_chunks);
                is_complete = progress.complete;
            }
        };
        if contain(|| for_each_slice(data, read)) != Some(true) {
            (self.reader, self.ending.gap) = (None, Some(UNREADABLE));
        }
        self.unread = self.unread.and_then(|unread| unread.checked_sub(data.remaining() as u64));
        is_complete && self.later != Some(Later::InTrailer)
    }

    #[cold]
    fn read_comments(&mut self, data: &impl Buf) {
        let mut answers = Vec::new();
        for_each_slice(data, |bytes| self.comments.feed(bytes, |answer| answers.push(answer)));
        answers.into_iter().for_each(|answer| self.hear(answer));
    }

    /// Takes a request whose body was streamed. The operation that the span started with stands.
    fn finish_request(&mut self) {
        let Some(findings) = self.tee.take().map(Tee::finish) else { return };
        self.ending.gap = self.ending.gap.or(findings.gap);
        if let Some(mut request) = findings.request {
            request.operation = self.call.facts.request.operation;
            request.keep_plausible();
            self.call.facts.request = request;
        }
        if self.is_in_doubt && findings.has_shape {
            self.is_in_doubt = false;
            self.start_span();
        }
    }
}

impl Finish for RoundTrip {
    fn span(&self) -> &OpenSpan {
        &self.span
    }

    fn adopt(&mut self, caller: &Context) {
        let mut inner = Enclosing::of(caller).clone();
        self.call.place(&mut inner);
        if !self.is_in_doubt {
            self.call.admit(Enclosing::of(caller));
        }
        self.span.adopt(caller, inner);
        self.start_span();
    }

    fn is_refused(&self) -> bool {
        self.call.is_refused()
    }

    fn finish(&mut self, mut outcome: Outcome) {
        self.finish_request();
        if self.is_in_doubt {
            return self.call.claim.close(Default::default());
        }
        if matches!(outcome, Outcome::Interrupted) && self.unread == Some(0) {
            outcome = Outcome::Success;
        }
        let Self { span, call, ending, .. } = self;
        let end = match outcome {
            Outcome::Success => End::Clean,
            Outcome::Interrupted => End::Dropped,
            Outcome::Failure(_) => End::Broken,
        };
        let reading = self.reader.as_mut().and_then(|(reader, chunks)| {
            ending.time_to_first_chunk = chunks.time_to_first;
            let reading = contain(|| reader.finish(end));
            ending.gap =
                reading.as_ref().map_or(Some(UNREADABLE), |read| read.gap.map(|gap| gap.as_str()).or(ending.gap));
            reading
        });
        let Some(reading) = reading else {
            return call.finish(span, &mut ModelResponse::default(), *ending, outcome, Vec::new());
        };
        let outcome = match (outcome, reading.cut_short) {
            (Outcome::Success, true) => Outcome::failure("incomplete_response"),
            (Outcome::Interrupted, false) if reading.gap.is_none() => Outcome::Success,
            (outcome, _) => outcome,
        };
        (ending.streamed, ending.cut_short) = (reading.streamed, reading.cut_short);
        let has_succeeded = matches!(outcome, Outcome::Success) && ending.error_status.is_none();
        reading.response.apply_terms(&call.facts, has_succeeded);
        let lacks_usage = reading.streamed && matches!(outcome, Outcome::Success) && !reading.response.has_bill();
        if lacks_usage
            && matches!(self.stream_usage, StreamUsage::WarnIfMissing | StreamUsage::Ask)
            && reading.gap.is_none()
            && !call.is_reported_by_others(span)
        {
            warn_of_missing_usage(&span.listeners.settings, &call.facts.destination);
        }
        match (&self.queued, self.endpoint.polled_response_id()) {
            (Some(queued), Some(id)) => {
                call.queued_in = queued.settle_poll(id, reading.response, self.endpoint.counts_any_job())
            }
            (Some(queued), None) => queued.remember(reading.response, span.shared_outer()),
            (None, _) => {}
        }
        call.finish(span, reading.response, *ending, outcome, Vec::new());
    }
}

fn warn_of_missing_usage(settings: &Settings, destination: &Destination) {
    let host = destination.address.as_deref().unwrap_or("a host");
    settings.warn(&format!(
        "a stream from {host} ended with no usage, so its tokens are not counted; if that server takes \
         `stream_options.include_usage`, set it in the request, or say `ChatLayer::include_usage(true)` and send a body \
         that is in memory"
    ));
}
