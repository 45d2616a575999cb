//! The two exchanges of a batch: the request that creates it, and a download that may hold its results.

mod bill;
mod spans;

use std::{
    sync::Arc,
    task::{self, Poll},
};

use bytes::Buf;
use opentelemetry::Context;

use self::bill::Bill;
use crate::{
    config::Config,
    http::{
        RequestHead, ResponseHead, UNREADABLE, content_length, for_each_slice,
        handshake::{self, Later, Received},
    },
    layer::call::Call,
    model::{CallEnding, CallFacts, CallKind, Destination, ModelResponse, Operation, Outcome},
    span::{Enclosing, Finish, Listeners, OpenSpan},
    unwind::contain,
    usage::{Answer, Duties, RecordId},
    wire::{BatchReader, BatchSource, End},
};

pub(super) struct BatchExchange {
    bill: Bill,
    /// Whether this creates a batch. That is a call for the budgets to refuse or to count, and has no bill.
    is_order: bool,
    /// Kept until the response's head.
    source: Option<BatchSource>,
    reader: Option<BatchReader>,
    is_internal: bool,
    later: Option<Later>,
    /// The bytes still to come by `content-length`, for a caller that stops after the last one.
    unread: Option<u64>,
    /// Whether a frame could not be shown to the reader.
    has_lost_frame: bool,
}

impl BatchExchange {
    /// With no `source`, the request creates a batch.
    pub(super) fn new(
        source: Option<BatchSource>,
        destination: Destination,
        request: &mut impl RequestHead,
        (config, listeners, parent): (&Config, Listeners, &Context),
    ) -> Box<Self> {
        let (is_internal, is_order) = (destination.is_in(&listeners.settings.internal_hosts), source.is_none());
        handshake::offer(request.headers_mut(), (is_internal && !is_order).then_some(Operation::Chat));
        let mut call = Call::new(CallFacts { destination, request: Box::default(), kind: CallKind::Batch });
        let outer = Enclosing::of(parent);
        let inner = if is_order { call.inside(outer) } else { outer.clone() };
        if is_order {
            call.hear(Answer { not_billed: true, ..Answer::default() });
        }
        let bill = Bill::new(OpenSpan::new(config.clone(), listeners, parent, inner), call);
        Box::new(Self {
            bill,
            is_order,
            source,
            reader: None,
            is_internal,
            later: None,
            unread: None,
            has_lost_frame: false,
        })
    }

    pub(super) fn call(&mut self) -> &mut Call {
        &mut self.bill.call
    }

    pub(super) fn read_head(&mut self, response: &mut impl ResponseHead) {
        let Some(source) = self.source.take() else { return };
        handshake::receive(response, self.is_internal);
        let Received { answer, later } = response.extensions_mut().get().copied().unwrap_or_default();
        self.later = later;
        self.hear(answer);
        if !response.status().is_success() {
            return;
        }
        let (Bill { span, call, .. }, headers) = (&mut self.bill, response.headers_mut());
        self.unread = content_length(headers);
        let reader = self.reader.insert(BatchReader::new(source, headers));
        call.mark = Some(response.extensions_mut().get_or_insert_with(|| Arc::clone(&call.claim)).clone());
        call.tell_gateway_caller(span, reader.is_readable());
    }

    /// Takes a gateway's word. A cache's does not count: results are billed once, wherever they are fetched from.
    pub(super) fn hear(&mut self, answer: Answer) {
        self.bill.call.hear(Answer { not_billed: false, ..answer });
    }

    pub(super) fn expects_answer(&self) -> bool {
        self.later.is_some()
    }

    /// Returns whether all that the exchange needs has passed.
    pub(super) fn feed(&mut self, data: &impl Buf) -> bool {
        let Self { reader: Some(reader), bill, has_lost_frame: false, .. } = self else { return true };
        let mut wants_more = true;
        let read = |bytes: &[u8]| wants_more = wants_more && reader.feed(bytes, &mut |result| bill.add(result));
        self.has_lost_frame = contain(|| for_each_slice(data, read)) != Some(true);
        self.unread = self.unread.and_then(|unread| unread.checked_sub(data.remaining() as u64));
        self.has_lost_frame || !wants_more
    }
}

impl Finish for BatchExchange {
    fn span(&self) -> &OpenSpan {
        &self.bill.span
    }

    fn adopt(&mut self, caller: &Context) {
        let (Bill { span, call, .. }, outer) = (&mut self.bill, Enclosing::of(caller));
        span.adopt(caller, if self.is_order { call.inside(outer) } else { outer.clone() });
        call.ask_again();
    }

    fn poll_admit(&mut self, cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        let Bill { span, call, .. } = &mut self.bill;
        call.is_sent |= !self.is_order;
        if self.is_order { call.poll_admit(span, cx) } else { Poll::Ready(()) }
    }

    fn finish(&mut self, mut outcome: Outcome) {
        let bill = &mut self.bill;
        if self.is_order {
            let (mut nothing, entry) = (ModelResponse::default(), (RecordId::next(), Duties::COUNT));
            bill.call.settle(&bill.span, &mut nothing, CallEnding::default(), outcome, entry);
            return;
        }
        let Some(mut reader) = self.reader.take() else { return };
        if matches!(outcome, Outcome::Interrupted) && self.unread == Some(0) {
            outcome = Outcome::Success;
        }
        let end = match outcome {
            Outcome::Success if !self.has_lost_frame => End::Clean,
            Outcome::Interrupted => End::Dropped,
            _ => End::Broken,
        };
        match reader.finish(end, &mut |result| bill.add(result)) {
            Some(ending) if ending.is_whole => bill.note_whole(ending.rest),
            Some(ending) => {
                if matches!(outcome, Outcome::Success) && reader.is_readable() && !self.has_lost_frame {
                    outcome = Outcome::failure("incomplete_response");
                }
                let gap = ending.gap.map(|gap| gap.as_str()).or(self.has_lost_frame.then_some(UNREADABLE));
                bill.miss_rest(ending.rest, gap, outcome.clone());
            }
            None => {}
        }
        bill.end_spans(&outcome);
    }
}
