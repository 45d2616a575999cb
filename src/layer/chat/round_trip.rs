//! One HTTP round trip: its request is admitted, and its response is read to the end of the call.

use std::{
    sync::Arc,
    task::{self, Poll, ready},
};

use bytes::Buf;
use opentelemetry::Context;

use super::{batch::Download, inference::Inference};
use crate::{
    config::Config,
    http::{
        RequestHead, ResponseHead, Witness, content_length, for_each_slice,
        handshake::{self, Later, Received},
        late_answer::CommentReader,
        provider_headers,
    },
    layer::{
        call::{Call, GATEWAY_TIMEOUTS},
        dedup::NotBilled,
    },
    model::{CallEnding, ModelResponse, Outcome, UsageOwner},
    span::{Enclosing, Finish, Listeners, OpenSpan},
    unwind::contain,
    usage::{Answer, Claim, Duties, RecordId},
    wire::End,
};

#[allow(missing_debug_implementations, reason = "no user can name it")]
pub struct RoundTrip {
    span: OpenSpan,
    pub(super) call: Call,
    purpose: Purpose,
    is_internal: bool,
    /// Set if a budget may refuse the request after the inner service has been given it.
    witness: Option<Witness>,
    /// The bytes still to come by `content-length`, for a caller that stops after the last one.
    unread: Option<u64>,
    /// Whether a frame could not be shown to the reader.
    has_lost_frame: bool,
    /// Where the gateway that was called will say what it reports, if it did not know in the response's head.
    pub(super) later: Option<Later>,
    comments: Option<Box<CommentReader>>,
}

#[allow(clippy::large_enum_variant, reason = "a round trip is boxed, and nearly always an inference")]
pub(super) enum Purpose {
    Inference(Inference),
    /// Creating a batch is a call for the budgets to refuse or to count, and has no bill.
    BatchOrder,
    /// A download that may hold a batch's results. It is not a call itself.
    Download(Box<Download>),
}

impl RoundTrip {
    #[inline(always)]
    pub(super) fn new(
        (mut call, purpose, witness): (Call, Purpose, Option<Witness>),
        request: &mut impl RequestHead,
        (config, listeners, parent): (&Config, Listeners, &Context),
    ) -> Box<Self> {
        let is_internal = call.facts.destination.is_in(&listeners.settings.internal_hosts);
        let is_offered = is_internal && !matches!(purpose, Purpose::BatchOrder);
        handshake::offer(request.headers_mut(), is_offered.then_some(call.facts.request.operation));
        call.headers.resend_count =
            listeners.wants_spans.then(|| provider_headers::resend_count(request.headers_mut())).flatten();
        let span = OpenSpan::new(config.clone(), listeners, parent, purpose.inside(&call, parent));
        let (place, unread, later, comments) = (Box::new_uninit(), None, None, None);
        Box::write(
            place,
            Self { span, call, purpose, is_internal, witness, unread, has_lost_frame: false, later, comments },
        )
    }

    pub(super) fn inference(&self) -> Option<&Inference> {
        if let Purpose::Inference(inference) = &self.purpose { Some(inference) } else { None }
    }

    #[cfg(feature = "reqwest-middleware")]
    pub(super) fn has_budgets(&self) -> bool {
        self.inference().is_some() && !self.span.inner().budgets.is_empty()
    }

    pub(super) fn read_head(&mut self, response: &mut impl ResponseHead) {
        let Self { span, call, purpose, .. } = self;
        let status = response.status();
        if let Purpose::Inference(inference) = purpose
            && !inference.is_model_call_by_now(call, span)
        {
            return;
        }
        // A retry layer may keep a failed response, unread, during its next attempt.
        if !status.is_success() {
            call.claim.land(!GATEWAY_TIMEOUTS.contains(&status.as_u16()));
        }
        call.mark = response.extensions_mut().get::<Arc<Claim>>().cloned();
        if call.mark.is_none() {
            response.extensions_mut().insert(Arc::clone(&call.claim));
        }
        self.unread = content_length(response.headers_mut());
        match purpose {
            Purpose::Inference(inference) => inference.read_head(status, response.headers_mut(), call, span),
            Purpose::Download(download) => download.read_head(status, response.headers_mut()),
            Purpose::BatchOrder => return,
        }

        if handshake::receive(response, self.is_internal) && call.owner_by_rules(span) == UsageOwner::ThisSpan {
            handshake::warn_unlisted(&span.listeners.settings, &call.facts.destination);
        }
        let Received { mut answer, later } = response.extensions_mut().get().copied().unwrap_or_default();
        if answer.not_billed {
            response.extensions_mut().insert(NotBilled);
        }
        answer.not_billed = response.extensions_mut().get::<NotBilled>().is_some();
        // A cache repeats the headers of another request.
        if !answer.not_billed && matches!(purpose, Purpose::Inference(_)) {
            provider_headers::read_response(response.headers_mut(), &mut call.headers);
            span.listeners
                .instruments
                .iter()
                .for_each(|it| it.record_quota(&call.facts, &call.headers, status.is_success()));
        }
        self.later = later;
        self.hear(answer);
    }

    /// Takes a gateway's or a cache's word on the call. If this process is a gateway too, its caller hears in turn.
    pub(super) fn hear(&mut self, mut answer: Answer) {
        let can_read = match &self.purpose {
            Purpose::Inference(inference) => inference.can_read(),
            Purpose::Download(download) => download.can_read(),
            Purpose::BatchOrder => None,
        };
        // A batch's results are billed once, wherever they are fetched from.
        answer.not_billed &= self.inference().is_some();
        self.call.hear(answer);
        can_read.inspect(|&can_read| self.call.tell_gateway_caller(&self.span, can_read));
    }

    pub(super) fn awaits_usage(&self) -> bool {
        self.unread != Some(0) && self.inference().is_some_and(|inference| inference.awaits_usage(&self.call))
    }

    /// Returns whether all that the call needs has passed.
    #[inline]
    pub(super) fn feed(&mut self, data: &impl Buf) -> bool {
        if self.later == Some(Later::InStream) {
            self.read_comments(data);
        }
        let (Self { span, call, purpose, has_lost_frame, .. }, mut is_complete) = (&mut *self, false);
        let read = |bytes: &[u8]| match purpose {
            _ if is_complete => {}
            Purpose::Inference(inference) => is_complete = inference.feed(bytes),
            Purpose::Download(download) => is_complete = download.feed(bytes, call, span),
            Purpose::BatchOrder => {}
        };
        *has_lost_frame = *has_lost_frame || contain(|| for_each_slice(data, read)) != Some(true);
        self.unread = self.unread.and_then(|unread| unread.checked_sub(data.remaining() as u64));
        is_complete && self.later != Some(Later::InTrailer)
    }

    #[cold]
    fn read_comments(&mut self, data: &impl Buf) {
        let mut answers = Vec::new();
        for_each_slice(data, |bytes| self.comments.get_or_insert_default().feed(bytes, |answer| answers.push(answer)));
        answers.into_iter().for_each(|answer| self.hear(answer));
    }
}

impl Purpose {
    #[inline]
    fn inside(&self, call: &Call, caller: &Context) -> Enclosing {
        let outer = Enclosing::of(caller);
        if matches!(self, Self::Download(_)) { outer.clone() } else { call.inside(outer) }
    }
}

impl Finish for RoundTrip {
    fn span(&self) -> &OpenSpan {
        &self.span
    }

    fn adopt(&mut self, caller: &Context) {
        if self.call.denial().is_none() {
            self.span.adopt(caller, self.purpose.inside(&self.call, caller));
            self.call.ask_again();
            self.witness.take_if(|witness| !witness.is_kept());
        }
    }

    #[inline]
    fn poll_admit(&mut self, cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        let Self { span, call, purpose, .. } = self;
        match purpose {
            Purpose::Download(_) => call.is_sent = true,
            Purpose::BatchOrder => ready!(call.poll_admit(span, cx)),
            Purpose::Inference(inference) => {
                // A poll only fetches what is billed already.
                if call.facts.is_poll() || inference.is_in_doubt {
                    call.enter_unasked(span);
                }
                ready!(call.poll_admit(span, cx));
                inference.start_span(call, span);
            }
        }
        Poll::Ready(())
    }

    fn finish(&mut self, outcome: Outcome) {
        let Self { span, call, purpose, .. } = self;
        // A call that its caller's budgets never let through is charged, unless it is known not to have been sent.
        call.is_sent &= call.is_granted() || !self.witness.as_ref().is_some_and(Witness::was_unsent);
        let (outcome, end) = match outcome {
            Outcome::Interrupted if self.unread != Some(0) => (outcome, End::Dropped),
            Outcome::Failure(_) => (outcome, End::Broken),
            _ => (Outcome::Success, End::Clean),
        };
        let end = Some(end).filter(|_| !self.has_lost_frame);
        match purpose {
            Purpose::Inference(inference) => inference.finish(outcome, end, call, span),
            Purpose::Download(download) => download.finish(outcome, end, call, span),
            Purpose::BatchOrder => {
                call.hear(Answer { not_billed: true, ..Answer::default() });
                let entry = (RecordId::next(), Duties::COUNT);
                call.settle(span, &mut ModelResponse::default(), CallEnding::default(), outcome, entry);
            }
        }
    }
}
