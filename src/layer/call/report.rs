//! Handing a settled call to its readers: the application's hook, the metrics, the details event and the span.

use std::sync::atomic::Ordering::Relaxed;

use opentelemetry::{KeyValue, trace::TraceContextExt};

use super::{Call, Settlement, billing_duties};
use crate::{
    conventions::{
        self, Attributes, CallContent, CallMetrics,
        call::{self, FinishedCall},
    },
    model::{CallEnding, CallFacts, CallKind, ModelResponse, Outcome, UsageOwner},
    span::OpenSpan,
    unwind::contain,
    usage::{Duties, RecordId},
};

impl Call {
    /// Ends the call, its hold and its span.
    pub(in crate::layer) fn finish(
        &mut self,
        span: &OpenSpan,
        response: &mut ModelResponse,
        ending: CallEnding,
        outcome: Outcome,
        own_attributes: Vec<KeyValue>,
    ) {
        self.is_sent &= !self.claim.is_deferred.load(Relaxed);
        let (listeners, settings, was_poll) = (&span.listeners, &span.listeners.settings, self.facts.is_poll());
        let able = billing_duties(listeners, span.is_recording)
            | Duties::TOTALS
            | Duties::COUNT
            | Duties::TIMING.when(listeners.instruments.is_some())
            | Duties::EVENT.when(listeners.logger.is_some() && self.facts.request.operation.is_inference());
        let mut settlement = self.settle(span, response, ending, outcome, (RecordId::next(), able));
        if !self.is_decided() && !span.is_recording {
            return;
        }
        span.listeners.explain_silence(&span.context, || true);
        if was_poll && response.has_bill() {
            settlement.time_as_poll(span, &self.facts, response);
            self.facts.kind = CallKind::Wire;
            self.facts.request.model.clone_from(&response.model);
        }
        settlement.record.request_id = self.headers.request_id.take();
        settlement.give_to_hook(span);

        self.prefer_session(span);
        let content = span.wants_content().then(|| CallContent::take(&mut self.facts, response, settings)).flatten();
        let call = settlement.finished(&self.facts, response);
        settlement.record_metrics(span, &call);
        if let Some(logger) =
            listeners.logger.as_deref().filter(|_| settlement.settled.duties.intersects(Duties::EVENT))
        {
            let ids = span.context.span().span_context().clone();
            contain(|| conventions::emit_details(logger, &ids, &call, content.as_ref(), settings));
        }
        if span.is_recording {
            let mut attributes = self.closing_attributes(span, &call, &settlement, was_poll);
            call::put_response_texts(&mut attributes, &self.facts, response, settlement.record.response_id.take());
            call::put_headers(&mut attributes, &self.headers, settlement.record.request_id.take());
            span.end(settlement.duration, &settlement.outcome, attributes, own_attributes, |attributes, room| {
                let operation = self.facts.request.operation;
                content.iter().for_each(|content| content.record(attributes, room, operation, settings));
            });
        }
    }

    /// Records the spans of the call's other charges, and returns what its own span does not have yet.
    fn closing_attributes(
        &self,
        span: &OpenSpan,
        call: &FinishedCall<'_>,
        settlement: &Settlement,
        was_poll: bool,
    ) -> Attributes {
        let (facts, settings) = (&self.facts, &span.listeners.settings);
        for item in call.record.charges().filter(|_| call.owner == UsageOwner::ThisSpan) {
            span.record_child(call::charge_span(facts, item, settings.conventions), settlement.duration);
        }
        let mut attributes = Attributes::closing();
        if was_poll {
            call::put_operation(&mut attributes, facts, settings.conventions);
        }
        if !self.is_request_recorded {
            span.context.span().update_name(call::span_name(facts, facts.request.model.as_deref()));
            call::put_request(&mut attributes, facts, settings);
        }
        call::put_response(&mut attributes, call, settings.conventions);
        call::put_replaced_estimate(&mut attributes, settlement.settled.replaced_in(Duties::SPAN));
        attributes
    }
}

impl Settlement {
    pub(in crate::layer) fn finished<'a>(
        &'a self,
        facts: &'a CallFacts,
        response: &'a ModelResponse,
    ) -> FinishedCall<'a> {
        let Self { record, outcome, .. } = self;
        FinishedCall { facts, response, record, ending: self.ending, outcome, owner: self.owner }
    }

    /// A record that replaces another goes to the hook that got the other.
    pub(in crate::layer) fn give_to_hook(&self, span: &OpenSpan) {
        let (settings, has_duty) = (&span.listeners.settings, self.settled.duties.intersects(Duties::RECORD));
        let own = settings.on_usage.as_deref().filter(|_| has_duty);
        let observer = settings.usage_observer.as_deref().filter(|_| has_duty);
        for reader in [observer, self.settled.hook.as_deref().or(own)].into_iter().flatten() {
            if contain(|| reader(&self.record)).is_none() {
                settings.warn("the hook given to Config::on_usage panicked, so it may have lost a usage record");
            }
        }
    }

    /// A poll that brings the bill stands for the call in all else, but the call was counted and timed when it was made.
    fn time_as_poll(&mut self, span: &OpenSpan, facts: &CallFacts, response: &ModelResponse) {
        let duties = self.settled.duties;
        self.settled.duties = duties.difference(Duties::TIMING);
        let duration = duties.intersects(Duties::TIMING).then_some(self.duration);
        let metrics = || CallMetrics { duration, ..CallMetrics::default() };
        span.listeners.instruments.iter().for_each(|it| it.record_call(&self.finished(facts, response), metrics()));
    }

    pub(in crate::layer) fn record_metrics(&self, span: &OpenSpan, call: &FinishedCall<'_>) {
        let (Some(instruments), duties) = (&span.listeners.instruments, self.settled.duties) else { return };
        let (is_timed, is_metered) = (duties.intersects(Duties::TIMING), duties.intersects(Duties::METRICS));
        if self.is_kept_back {
            return;
        }
        let is_counted =
            if call.facts.kind == CallKind::Batch { is_metered } else { is_timed && !call.facts.is_poll() };
        let metrics = CallMetrics {
            billing: is_counted.then(|| self.billing(call.response)),
            duration: is_timed.then_some(self.duration),
            tokens: if call.response.has_bill() { is_metered } else { is_timed && self.is_metered_here },
            estimate: self.record.estimate.filter(|_| is_metered),
            replaced: self.settled.replaced_in(Duties::METRICS),
            scope_keys: &span.listeners.settings.metric_attributes,
        };
        instruments.record_call(call, metrics);
        (!span.inner().budgets.is_empty()).then(|| instruments.record_shares(&span.inner().budgets));
    }

    fn billing(&self, response: &ModelResponse) -> &'static str {
        match self.record.cost_usd() {
            _ if !self.may_be_billed => "not_billed",
            _ if !self.is_metered_here => "elsewhere",
            _ if response.pending => "pending",
            _ if !self.record.is_complete && response.cost_usd.is_none() => "unreported",
            Some(_) => "priced",
            None => "unpriced",
        }
    }
}
