//! Reading the two bodies of a round trip that is a model call.

use std::sync::Arc;

use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_LENGTH},
};

use super::usage_option::{self, Reaction};
use crate::{
    http::{Inspect, Inspected, Inspector, Tee, Witness},
    layer::{
        call::{Call, INCOMPLETE},
        chunk_clock::ChunkClock,
    },
    model::{CallEnding, CallFacts, CallKind, Destination, Gap, ModelResponse, Outcome, OutputSize},
    span::{Listeners, OpenSpan},
    unwind::contain,
    usage::Claim,
    wire::{Detail, End, Endpoint, ResponseReader},
};

/// A request that is known by its URL to be a model call.
pub(super) struct Routed {
    pub(super) endpoint: Endpoint,
    pub(super) destination: Destination,
    pub(super) stream_usage: StreamUsage,
    /// Whether the path could be the application's own, so that only the body can tell that this is a model call.
    pub(super) needs_shape: bool,
    /// For a poll, the line of the response that it asks about.
    pub(super) line: Option<Arc<Claim>>,
}

/// What to do about a stream that has usage only if the request asks for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StreamUsage {
    Leave,
    WarnIfMissing,
    Ask,
    /// The option has been added, so its chunk is kept from the caller.
    Asked,
    /// The option has been added, and the server has found fault with the request.
    MayBeRejected,
}

pub(super) struct Inference {
    endpoint: Endpoint,
    /// Reads a request body that is streamed.
    tee: Option<Tee>,
    /// Whether the streamed request has yet to show that it is a model call. Until then there is no span.
    pub(super) is_in_doubt: bool,
    pub(super) stream_usage: StreamUsage,
    ending: CallEnding,
    pub(super) reader: Option<(ResponseReader, ChunkClock)>,
}

impl Inference {
    /// `None` if the body shows that this is no model call.
    #[inline(always)]
    pub(super) fn read_request(
        Routed { endpoint, destination, stream_usage, needs_shape, line }: Routed,
        request: &mut impl Inspect,
        listeners: &Listeners,
        witness: Option<Witness>,
    ) -> Option<(Call, Self)> {
        let asks_for_usage = stream_usage == StreamUsage::Ask && listeners.any_possible();
        let mut inspector = Inspector::new(&endpoint, listeners.may_want_content(), asks_for_usage, witness);
        request.inspect(&mut inspector);
        let Inspected { request, gap, has_shape, has_added_usage, tee } = inspector.finish();
        let is_in_doubt = needs_shape && !has_shape;
        if is_in_doubt && tee.is_none() {
            return None;
        }
        let kind = if line.is_some() { CallKind::Poll } else { CallKind::Wire };
        let mut call = Call::new(CallFacts { destination, request, kind });
        call.line = line;
        let stream_usage = if has_added_usage { StreamUsage::Asked } else { stream_usage };
        let ending = CallEnding { gap, ..CallEnding::default() };
        Some((call, Self { endpoint, tee, is_in_doubt, stream_usage, ending, reader: None }))
    }

    #[inline]
    pub(super) fn start_span(&self, call: &mut Call, span: &mut OpenSpan) {
        (!self.is_in_doubt).then(|| call.start_span(span, self.tee.is_none()));
    }

    /// A request that has been sent is taken now, so that its reader is not held while the reply streams.
    pub(super) fn is_model_call_by_now(&mut self, call: &mut Call, span: &mut OpenSpan) -> bool {
        let needs_model = span.listeners.settings.time_per_output_chunk;
        if self.tee.as_ref().is_some_and(|tee| self.is_in_doubt || needs_model || tee.has_ended()) {
            self.finish_request(call, span);
        }
        !self.is_in_doubt
    }

    /// Takes a request whose body was streamed. The operation that the span started with stands.
    fn finish_request(&mut self, call: &mut Call, span: &mut OpenSpan) {
        let Some(findings) = self.tee.take().map(Tee::finish) else { return };
        self.ending.gap = self.ending.gap.or(findings.gap);
        if let Some(mut request) = findings.request {
            request.operation = call.facts.request.operation;
            request.keep_plausible();
            call.facts.request = request;
        }
        if self.is_in_doubt && findings.has_shape {
            self.is_in_doubt = false;
            self.start_span(call, span);
            if !span.inner().budgets.is_empty() || span.listeners.settings.require_budget {
                span.listeners.settings.warn(
                    "a budget cannot refuse a model call whose request is streamed to a general path on an unknown \
                     host, since only the body shows what it is; give that host a Route",
                );
            }
        }
    }

    pub(super) fn read_head(&mut self, status: StatusCode, headers: &mut HeaderMap, call: &Call, span: &OpenSpan) {
        self.ending.error_status = (!status.is_success()).then_some(status.as_u16());
        if span.is_recording || span.listeners.any_but_spans() || call.line.is_some() {
            let chunks = ChunkClock::new(span, &call.facts, call.mark.is_none() && status.is_success());
            let detail = Detail { content: span.wants_content(), every_chunk: chunks.recorder.is_some() };
            self.reader = Some((ResponseReader::new(&self.endpoint, status, headers, detail), chunks));
        }
        if self.stream_usage == StreamUsage::Asked {
            let learn = |reaction| usage_option::learn(&call.facts.destination, reaction, &span.listeners.settings);
            let is_plain = |coding: &HeaderValue| coding.as_bytes().trim_ascii().eq_ignore_ascii_case(b"identity");
            match status.as_u16() {
                200..300 if headers.get(CONTENT_ENCODING).is_none_or(is_plain) => _ = headers.remove(CONTENT_LENGTH),
                400 | 422 | 500 => self.stream_usage = StreamUsage::MayBeRejected,
                _ => self.stream_usage = StreamUsage::Leave,
            }
            match status.as_u16() {
                200..300 if self.stream_usage == StreamUsage::Leave => learn(Reaction::Compressed),
                400 | 422 => learn(Reaction::BadRequest),
                _ => {}
            }
        }
    }

    /// Whether the body can be decoded. `None` for an error, which has no bill.
    pub(super) fn can_read(&self) -> Option<bool> {
        self.ending.error_status.is_none().then(|| self.reader.as_ref().is_some_and(|(reader, _)| reader.is_readable()))
    }

    /// Whether a finish reason or a usage chunk has passed. With no reader, one may have.
    pub(super) fn may_end(&self) -> bool {
        self.reader.as_ref().is_none_or(|(reader, _)| reader.is_past_finish_or_usage())
    }

    /// An error that may be about the option is read to its end too, though the caller wants only its status.
    pub(super) fn awaits_usage(&self, call: &Call) -> bool {
        self.stream_usage == StreamUsage::MayBeRejected
            || self.reader.as_ref().is_some_and(|(reader, _)| reader.awaits_usage(call.facts.request.choices()))
    }

    /// Returns whether the reply's last event has passed.
    #[inline]
    pub(super) fn feed(&mut self, bytes: &[u8]) -> bool {
        let Some((reader, chunks)) = &mut self.reader else { return false };
        let progress = reader.feed(bytes);
        chunks.tick(progress.output_chunks);
        progress.complete
    }

    /// There is no `end` if the reader missed a frame.
    pub(super) fn finish(&mut self, outcome: Outcome, end: Option<End>, call: &mut Call, span: &mut OpenSpan) {
        self.finish_request(call, span);
        if self.is_in_doubt {
            return call.claim.withdraw(span.inner().payer());
        }
        if !call.is_granted() {
            self.start_span(call, span);
        }
        let ending = &mut self.ending;
        let reading = self.reader.as_mut().and_then(|(reader, chunks)| {
            ending.time_to_first_chunk = chunks.time_to_first;
            let reading = end.and_then(|end| contain(|| reader.finish(end)));
            ending.gap = reading.as_ref().map_or(Some(Gap::Unreadable), |read| read.gap.or(ending.gap));
            reading
        });
        let Some(reading) = reading else {
            // A provider stops a stream that is given up before it begins, and finishes any other reply.
            ending.output = (call.facts.request.stream && ending.gap.is_none()).then(OutputSize::default);
            return call.finish(span, &mut ModelResponse::default(), *ending, outcome, Vec::new());
        };
        let outcome = match (outcome, reading.cut_short) {
            (Outcome::Success, true) => Outcome::failure(INCOMPLETE),
            (Outcome::Interrupted, false) if reading.gap.is_none() => Outcome::Success,
            (outcome, _) => outcome,
        };
        let (response, is_whole) = (reading.response, matches!(outcome, Outcome::Success));
        response.apply_terms(&call.facts, is_whole && ending.error_status.is_none());
        (ending.streamed, ending.cut_short) = (reading.streamed, reading.cut_short);
        ending.output = reading.output.filter(|_| !response.pending && ending.error_status.is_none());

        let (settings, Destination { address, port, .. }) = (&span.listeners.settings, &call.facts.destination);
        let lacks_usage = reading.streamed && is_whole && !response.has_bill() && reading.gap.is_none();
        let could_ask = matches!(self.stream_usage, StreamUsage::WarnIfMissing | StreamUsage::Ask);
        if lacks_usage && could_ask && !call.is_reported_by_others(span) {
            settings.warn(&format!("a stream from {} {NO_USAGE}", address.as_deref().unwrap_or("a host")));
        }
        if self.stream_usage == StreamUsage::Asked {
            Reaction::of(response)
                .inspect(|&reaction| usage_option::learn(&call.facts.destination, reaction, settings));
        }
        match (self.endpoint.polled_response_id(), &response.id) {
            (Some(id), None) if response.has_bill() => response.id = Some(id.to_owned()),
            (None, Some(id)) if response.pending && self.endpoint.may_run_in_background() => {
                settings.memory().remember((address.as_deref(), *port, id.as_str()), call.shared_claim());
            }
            _ => {}
        }
        call.finish(span, response, *ending, outcome, Vec::new());
    }
}

const NO_USAGE: &str = "ended with no usage, so its tokens are only estimated; if that server takes \
    `stream_options.include_usage`, set it in the request, or say `ChatLayer::include_usage(true)` and send a body that \
    is in memory";
