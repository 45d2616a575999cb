//! A download of a batch's results. Each new result is settled in the ledger, and given to the spans and the hook.

mod spans;

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use self::spans::ModelSpans;
use crate::{
    layer::call::{Call, INCOMPLETE, billing_duties},
    model::{CallEnding, Gap, ModelResponse, Outcome, Usage},
    span::OpenSpan,
    usage::{Duties, RecordId},
    wire::{BatchReader, BatchResult, BatchSource, End, ResultId},
};

pub(super) struct Download {
    /// Kept until the response's head.
    source: Option<BatchSource>,
    reader: Option<BatchReader>,
    models: ModelSpans,
}

impl Download {
    pub(super) fn new(source: BatchSource) -> Box<Self> {
        Box::new(Self { source: Some(source), reader: None, models: ModelSpans::default() })
    }

    pub(super) fn read_head(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.reader = self.source.take().filter(|_| status.is_success()).map(|it| BatchReader::new(it, headers));
    }

    /// Whether the body can be decoded. `None` for an error, which has no results.
    pub(super) fn can_read(&self) -> Option<bool> {
        self.reader.as_ref().map(BatchReader::is_readable)
    }

    /// Returns whether nothing more is wanted.
    pub(super) fn feed(&mut self, bytes: &[u8], call: &mut Call, span: &OpenSpan) -> bool {
        let mut keeper = Bookkeeper { span, call, models: &mut self.models };
        self.reader.as_mut().is_none_or(|reader| !reader.feed(bytes, &mut |result| keeper.add(result)))
    }

    /// There is no `end` if the reader missed a frame.
    pub(super) fn finish(&mut self, mut outcome: Outcome, end: Option<End>, call: &mut Call, span: &OpenSpan) {
        let Some(reader) = &mut self.reader else { return };
        let memory = span.listeners.settings.memory();
        let mut keeper = Bookkeeper { span, call, models: &mut self.models };
        if let Some(ending) = reader.finish(end.unwrap_or(End::Broken), &mut |result| keeper.add(result)) {
            // All that a download did not get to is one missed result. After a whole one, a repeat misses nothing.
            let (rest, duties) = (ending.rest, keeper.take_duties(ending.rest));
            if ending.is_whole {
                keeper.call.line = memory.line(rest.0);
                let entry = (RecordId::next(), keeper.able().when(keeper.call.line.is_some()));
                let mut nothing = ModelResponse { usage: Usage::new(0, 0), waived: true, ..ModelResponse::default() };
                keeper.enter(entry, &mut nothing, CallEnding::default(), Outcome::Success);
            } else {
                if end == Some(End::Clean) && reader.is_readable() {
                    outcome = Outcome::failure(INCOMPLETE);
                }
                keeper.call.line = Some(memory.line_or_new(rest.0));
                let gap = ending.gap.or(end.is_none().then_some(Gap::Unreadable));
                let ending = CallEnding { gap, cut_short: true, ..CallEnding::default() };
                keeper.enter((RecordId::derived(rest), duties), &mut ModelResponse::default(), ending, outcome.clone());
            }
        }
        self.models.end(call.yielded(span).0, &outcome);
    }
}

struct Bookkeeper<'a> {
    /// Never started: it holds the download's context and listeners.
    span: &'a OpenSpan,
    /// Describes the latest result.
    call: &'a mut Call,
    models: &'a mut ModelSpans,
}

impl Bookkeeper<'_> {
    fn add(&mut self, result: BatchResult<'_>) {
        let (mut none, facts) = (ModelResponse::default(), &mut self.call.facts);
        let (id, response, gap) = match result {
            BatchResult::Read { id, operation, format_provider, response } => {
                facts.request.operation = operation;
                if !facts.destination.is_named {
                    facts.destination.provider = format_provider.into();
                }
                (id, response, None)
            }
            BatchResult::Damaged(id) => (id, &mut none, Some(Gap::Malformed)),
        };
        self.call.line = Some(Arc::default());
        let ending = CallEnding { gap, ..CallEnding::default() };
        self.enter((RecordId::derived(id), self.take_duties(id)), response, ending, Outcome::Success);
    }

    fn able(&self) -> Duties {
        billing_duties(&self.span.listeners, self.span.listeners.wants_spans)
    }

    fn take_duties(&self, id: ResultId) -> Duties {
        self.span.listeners.settings.memory().take_duties(id, self.able())
    }

    fn enter(&mut self, entry: (RecordId, Duties), response: &mut ModelResponse, ending: CallEnding, outcome: Outcome) {
        if entry.1 == Duties::empty() {
            return;
        }
        let Self { span, call, models } = self;
        call.facts.request.model = None;
        let mut settlement = call.settle(span, response, ending, outcome, entry);
        call.facts.request.model.clone_from(&response.model);
        let (finished, duties) = (settlement.finished(&call.facts, response), settlement.settled.duties);
        settlement.record_metrics(span, &finished);
        // A span that yields its usage still shows it.
        let has_span =
            duties.intersects(Duties::SPAN) || entry.1.intersection(call.yielded(span).1).intersects(Duties::SPAN);
        let replaced = settlement.settled.replaced_in(Duties::SPAN);
        if let Some(ids) = has_span.then(|| models.add(span, &finished, replaced)).flatten() {
            (settlement.record.trace_id, settlement.record.span_id) = (Some(ids.trace_id()), Some(ids.span_id()));
        }
        settlement.give_to_hook(span);
    }
}
