//! One round trip: its request is read and admitted, and its response is read to the end of the call.

use std::{
    sync::Arc,
    task::{self, Poll, ready},
};

use bytes::Buf;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use opentelemetry::Context;

use crate::{
    config::{Config, Settings},
    http::{
        Inspect, Inspected, Inspector, ResponseHead, Tee, UNREADABLE, Witness, content_length, for_each_slice,
        handshake::{self, Later, Received},
        late_answer::CommentReader,
    },
    layer::{
        call::{Call, GATEWAY_TIMEOUTS},
        chunk_clock::ChunkClock,
        dedup::NotBilled,
    },
    model::{CallEnding, CallFacts, CallKind, Destination, ModelResponse, Outcome, OutputSize, UsageOwner},
    span::{Enclosing, Finish, Listeners, OpenSpan},
    unwind::contain,
    usage::{Amounts, Answer, Claim},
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
}

pub(super) struct RoundTrip {
    span: OpenSpan,
    call: Call,
    endpoint: Endpoint,
    /// Reads a request body that is streamed.
    tee: Option<Tee>,
    /// Whether the streamed request has yet to show that it is a model call. Until then there is no span.
    is_in_doubt: bool,
    stream_usage: StreamUsage,
    is_internal: bool,
    /// Set if a budget may refuse the request after the inner service has been given it.
    witness: Option<Witness>,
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
    pub(super) fn new(
        routed: Routed,
        request: &mut impl Inspect,
        config: &Config,
        listeners: Listeners,
        parent: &Context,
    ) -> Option<Self> {
        let Routed { endpoint, destination, stream_usage, needs_shape, line } = routed;
        let is_internal = destination.is_in(&listeners.settings.internal_hosts);
        let witness = Listeners::callers_may_listen().then(Witness::default);
        let asks_for_usage = stream_usage == StreamUsage::Ask && listeners.any_possible();
        let mut inspector = Inspector::new(&endpoint, listeners.may_want_content(), asks_for_usage, witness.clone());
        request.inspect(&mut inspector);
        let Inspected { request: model_request, gap, has_shape, has_added_usage, tee } = inspector.finish();
        let is_in_doubt = needs_shape && !has_shape;
        if is_in_doubt && tee.is_none() {
            return None;
        }
        handshake::offer(request.headers_mut(), is_internal.then_some(model_request.operation));

        let kind = if line.is_some() { CallKind::Poll } else { CallKind::Wire };
        let mut call = Call::new(CallFacts { destination, request: model_request, kind });
        call.line = line;
        Some(Self {
            span: OpenSpan::new(config.clone(), listeners, parent, call.inside(Enclosing::of(parent))),
            call,
            endpoint,
            tee,
            is_in_doubt,
            stream_usage: if has_added_usage { StreamUsage::Asked } else { stream_usage },
            is_internal,
            witness,
            ending: CallEnding { gap, ..CallEnding::default() },
            unread: None,
            reader: None,
            later: None,
            comments: CommentReader::default(),
        })
    }

    #[inline]
    pub(super) fn call(&mut self) -> &mut Call {
        &mut self.call
    }

    /// Drops the inner future of a call that is refused. The call is charged unless it is known not to have been sent.
    pub(super) fn cancel(&mut self, cancel: impl FnOnce()) {
        self.call.is_sent &= !self.witness.take().unwrap_or_default().was_unsent(cancel);
    }

    #[inline]
    fn start_span(&mut self) {
        if self.span.should_start() && !self.is_in_doubt && self.call.is_decided() {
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
            self.land(!GATEWAY_TIMEOUTS.contains(&status.as_u16()));
        }
        self.call.mark = response.extensions_mut().get::<Arc<Claim>>().cloned();
        let is_innermost = self.call.mark.is_none();
        if is_innermost {
            response.extensions_mut().insert(Arc::clone(&self.call.claim));
        }
        let Listeners { instruments, logger, wants_usage, settings, .. } = &self.span.listeners;
        if self.span.is_recording
            || *wants_usage
            || instruments.is_some()
            || logger.is_some()
            || self.call.line.is_some()
        {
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

    /// The provider has finished, so the call is no longer in flight. One that it rejected need hold nothing either.
    pub(super) fn land(&self, is_rejected: bool) {
        let in_flight = |held: Amounts| Amounts { calls_in_flight: held.calls_in_flight, ..Amounts::default() };
        self.call.claim.release(|held| if is_rejected { in_flight(held) + held.spending() } else { in_flight(held) });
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
        let choices = self.call.facts.request.choices();
        self.unread != Some(0) && self.reader.as_ref().is_some_and(|(reader, _)| reader.awaits_usage(choices))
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
            if !self.span.inner().budgets.is_empty() || self.span.listeners.settings.require_budget {
                self.span.listeners.settings.warn(
                    "a budget cannot refuse a model call whose request is streamed to a general path on an unknown \
                     host, since only the body shows what it is; give that host a Route",
                );
            }
        }
    }
}

impl Finish for RoundTrip {
    fn span(&self) -> &OpenSpan {
        &self.span
    }

    fn adopt(&mut self, caller: &Context) {
        if self.call.denial().is_none() {
            self.span.adopt(caller, self.call.inside(Enclosing::of(caller)));
            self.call.ask_again();
        }
    }

    #[inline]
    fn poll_admit(&mut self, cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        // A poll only fetches what is billed already.
        if self.call.facts.is_poll() || self.is_in_doubt {
            self.call.enter_unasked(&self.span);
        }
        ready!(self.call.poll_admit(&mut self.span, cx));
        self.start_span();
        Poll::Ready(())
    }

    fn finish(&mut self, mut outcome: Outcome) {
        self.finish_request();
        if self.is_in_doubt {
            return self.call.claim.withdraw(self.span.inner().payer());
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
            // A provider stops a stream that is given up before it begins, and finishes any other reply.
            ending.output = (call.facts.request.stream && ending.gap.is_none()).then(OutputSize::default);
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
        ending.output = reading.output.filter(|_| !reading.response.pending && ending.error_status.is_none());
        let lacks_usage = reading.streamed && matches!(outcome, Outcome::Success) && !reading.response.has_bill();
        if lacks_usage
            && matches!(self.stream_usage, StreamUsage::WarnIfMissing | StreamUsage::Ask)
            && reading.gap.is_none()
            && !call.is_reported_by_others(span)
        {
            warn_of_missing_usage(&span.listeners.settings, &call.facts.destination);
        }
        let (response, Destination { address, port, .. }) = (&mut *reading.response, &call.facts.destination);
        match (self.endpoint.polled_response_id(), &response.id) {
            (Some(id), None) if response.has_bill() => response.id = Some(id.to_owned()),
            (None, Some(id)) if response.pending && self.endpoint.may_run_in_background() => {
                span.listeners
                    .settings
                    .memory()
                    .remember((address.as_deref(), *port, id.as_str()), call.shared_claim());
            }
            _ => {}
        }
        call.finish(span, reading.response, *ending, outcome, Vec::new());
    }
}

fn warn_of_missing_usage(settings: &Settings, destination: &Destination) {
    let host = destination.address.as_deref().unwrap_or("a host");
    settings.warn(&format!(
        "a stream from {host} ended with no usage, so its tokens are only estimated; if that server takes \
         `stream_options.include_usage`, set it in the request, or say `ChatLayer::include_usage(true)` and send a body \
         that is in memory"
    ));
}
