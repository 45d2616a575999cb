//! Settles each new result of a download in the ledger, and hands it to the spans, the metrics and the hook.

use std::sync::Arc;

use super::spans::ModelSpans;
use crate::{
    layer::call::{Call, billing_duties},
    model::{CallEnding, ModelResponse, Outcome, Usage},
    span::OpenSpan,
    usage::{Duties, RecordId},
    wire::{BatchResult, ResultId},
};

pub(super) struct Bill {
    /// Never started: it holds the download's context and listeners.
    pub(super) span: OpenSpan,
    /// Describes the latest result.
    pub(super) call: Call,
    models: ModelSpans,
}

impl Bill {
    pub(super) fn new(span: OpenSpan, call: Call) -> Self {
        Self { span, call, models: ModelSpans::default() }
    }

    pub(super) fn add(&mut self, result: BatchResult<'_>) {
        let (mut none, mut ending) = (ModelResponse::default(), CallEnding::default());
        let (id, response) = match result {
            BatchResult::Read { id, operation, format_provider, response } => {
                let facts = &mut self.call.facts;
                facts.request.operation = operation;
                if !facts.destination.is_named {
                    facts.destination.provider = format_provider.into();
                }
                (id, response)
            }
            BatchResult::Damaged { id, gap } => {
                ending.gap = Some(gap.as_str());
                (id, &mut none)
            }
        };
        let duties = self.take_duties(id);
        self.call.line = Some(Arc::default());
        self.enter((RecordId::derived(id), duties), response, ending, Outcome::Success);
    }

    /// Enters all that a download did not get to as one missed result.
    pub(super) fn miss_rest(&mut self, rest: ResultId, gap: Option<&'static str>, outcome: Outcome) {
        let ending = CallEnding { gap, cut_short: true, ..CallEnding::default() };
        let duties = self.take_duties(rest);
        self.call.line = Some(self.span.listeners.settings.memory().line_or_new(rest.0));
        self.enter((RecordId::derived(rest), duties), &mut ModelResponse::default(), ending, outcome);
    }

    /// Once a download has been read to its end, its rest has a bill of nothing, and a repeat misses nothing.
    pub(super) fn note_whole(&mut self, rest: ResultId) {
        self.take_duties(rest);
        self.call.line = self.span.listeners.settings.memory().line(rest.0);
        if self.call.line.is_some() {
            let mut nothing = ModelResponse { usage: Usage::new(0, 0), waived: true, ..ModelResponse::default() };
            self.enter((RecordId::next(), self.able()), &mut nothing, CallEnding::default(), Outcome::Success);
        }
    }

    pub(super) fn end_spans(&mut self, outcome: &Outcome) {
        self.models.end(self.call.yielded(&self.span).0, outcome);
    }

    fn able(&self) -> Duties {
        billing_duties(&self.span.listeners, self.span.listeners.wants_spans)
    }

    fn take_duties(&self, id: ResultId) -> Duties {
        self.span.listeners.settings.memory().take_duties(id, self.able())
    }

    fn enter(&mut self, entry: (RecordId, Duties), response: &mut ModelResponse, ending: CallEnding, outcome: Outcome) {
        if entry.1 == Duties::NONE {
            return;
        }
        let Self { span, call, models } = self;
        call.facts.request.model = None;
        let mut settlement = call.settle(span, response, ending, outcome, entry);
        call.facts.request.model.clone_from(&response.model);
        let (finished, duties) = (settlement.finished(&call.facts, response), settlement.settled.duties);
        settlement.record_metrics(span, &finished);
        // A span that yields its usage still shows it.
        let has_span = duties.has(Duties::SPAN) || entry.1.only(call.yielded(span).1).has(Duties::SPAN);
        let replaced = settlement.settled.replaced_in(Duties::SPAN);
        if let Some(ids) = has_span.then(|| models.add(span, &finished, replaced)).flatten() {
            (settlement.record.trace_id, settlement.record.span_id) = (Some(ids.trace_id()), Some(ids.span_id()));
        }
        settlement.give_to_hook(span);
    }
}
