//! The end of a model call. Its usage record is made, and handed to each reader: the budgets, the totals, the
//! application's hook, the metrics, the details event and the span.

use std::time::Duration;

use opentelemetry::{KeyValue, trace::TraceContextExt};

use super::{OpenCall, give_to_hook, has_final_usage};
use crate::{
    conventions::{
        self, Attributes, CallContent, CallMetrics,
        call::{self, FinishedCall},
    },
    layer::admission::Ended,
    model::{CallEnding, Failure, LateUsage, ModelResponse, Outcome, UsageOwner},
    span::OpenSpan,
    unwind::contain,
    usage::{BudgetExceeded, CallCounts, CallOutcome, Duties, Fingerprint, Spend, Sums, UsageRecord},
    wire::Gap,
};

/// The statuses by which a proxy says that it gave up waiting. The provider behind it may still have billed the call.
const GATEWAY_TIMEOUTS: [u16; 2] = [504, 524];

/// How a call ended, and which of its duties are this layer's.
struct Verdict {
    outcome: Outcome,
    has_final_usage: bool,
    /// Whether a budget refused the call.
    is_refused: bool,
    may_be_billed: bool,
    was_poll: bool,
    owner: UsageOwner,
    claimed: Duties,
    /// The duties that are not this process's.
    yielded: Duties,
}

impl OpenCall {
    pub(in crate::layer) fn finish(
        &mut self,
        span: &OpenSpan,
        response: &mut ModelResponse,
        mut ending: CallEnding,
        outcome: Outcome,
        own_attributes: Vec<KeyValue>,
    ) {
        let (duration, settings) = (span.started.elapsed(), &span.listeners.settings);
        if !response.keep_plausible() {
            ending.gap = Some(Gap::Malformed.as_str());
        }
        response.settle_model(self.facts.request.model.as_deref());
        let verdict = self.judge(span, response, ending, outcome);
        let Verdict { ref outcome, owner, was_poll, .. } = verdict;
        if was_poll && response.has_bill() {
            self.facts.is_poll = false;
            self.facts.request.model.clone_from(&response.model);
        }
        let record = self.record(span, response, outcome, duration, verdict.has_final_usage);
        self.count(span, response, &record, &verdict);

        self.prefer_session(span);
        let content = span.wants_content().then(|| CallContent::take(&mut self.facts, response, settings)).flatten();
        let call = FinishedCall { facts: &self.facts, response, record: &record, ending, outcome, owner };
        record_metrics(span, &call, duration, &verdict);
        if let Some(logger) = span.listeners.logger.as_deref().filter(|_| verdict.claimed.has(Duties::EVENT)) {
            let ids = span.context.span().span_context().clone();
            contain(|| conventions::emit_details(logger, &ids, &call, content.as_ref(), settings));
        }
        if span.is_recording {
            let mut attributes = self.closing_attributes(span, &call, duration, was_poll);
            call::put_response_texts(&mut attributes, &self.facts, response, record.response_id);
            span.end(duration, outcome, attributes, own_attributes, |attributes, room| {
                let operation = self.facts.request.operation;
                content.iter().for_each(|content| content.record(attributes, room, operation, settings));
            });
        }
    }

    fn judge(&self, span: &OpenSpan, response: &mut ModelResponse, ending: CallEnding, outcome: Outcome) -> Verdict {
        let is_refused = self.claim.is_refused() && !response.has_bill() && !matches!(outcome, Outcome::Success);
        let outcome = if is_refused { Outcome::failure(BudgetExceeded::NAME) } else { outcome };
        let has_final_usage = has_final_usage(&self.facts, response, ending);
        let may_be_billed = !is_refused && self.may_be_billed(response, ending, &outcome);
        let outcome = self.provider_outcome(outcome, response, ending);
        let (owner, yielded) = self.yielded(span);
        let claimed = self.claim_duties(span, response, &outcome, yielded);
        let is_inner_layers = owner == UsageOwner::ThisSpan && span.is_recording && !claimed.has(Duties::SPAN);
        let owner = if is_inner_layers { UsageOwner::InnerLayer } else { owner };
        let was_poll = self.facts.is_poll;
        Verdict { outcome, has_final_usage, is_refused, may_be_billed, was_poll, owner, claimed, yielded }
    }

    /// Whether the provider may charge for the call, as far as its end tells.
    fn may_be_billed(&self, response: &ModelResponse, ending: CallEnding, outcome: &Outcome) -> bool {
        let was_refused = ending.error_status.is_some_and(|status| !GATEWAY_TIMEOUTS.contains(&status))
            || (self.facts.is_described && response.error.is_some())
            || outcome.error_type() == Some(Failure::CONNECT);
        // A model in this process that succeeds and counts no tokens has no bill for the totals to miss.
        let is_free = self.facts.is_in_process() && matches!(outcome, Outcome::Success);
        !self.answer.not_billed && (response.has_bill() || !(was_refused || is_free))
    }

    fn claim_duties(&self, span: &OpenSpan, response: &ModelResponse, outcome: &Outcome, yielded: Duties) -> Duties {
        let (listeners, has_bill) = (&span.listeners, response.has_bill());
        let (is_metered, has_hook) = (listeners.instruments.is_some(), listeners.settings.usage_hook().is_some());
        // An outer layer may yet read the usage that this one could not, so only the last one says that there is none.
        let is_last_hook = !self.is_hook_waiting || self.shared_claim().remove_hook();
        let with_bill = Duties::SPAN.when(span.is_recording)
            | Duties::METRICS.when(is_metered)
            | Duties::RECORD.when(has_hook)
            | Duties::TOTALS;
        let able = with_bill.when(has_bill)
            | Duties::EMPTY_RECORD.when(has_hook && (has_bill || is_last_hook))
            | Duties::COUNT
            | Duties::TIMING.when(is_metered)
            | Duties::EVENT.when(listeners.logger.is_some() && self.facts.request.operation.is_inference());
        let fingerprint = || Fingerprint::new(&self.facts, response, matches!(outcome, Outcome::Success));
        self.claim.settle(self.mark.as_deref(), fingerprint, able, yielded)
    }

    /// Gives the record to the budgets, the totals and the hook.
    fn count(&self, span: &OpenSpan, response: &ModelResponse, record: &UsageRecord, verdict: &Verdict) {
        let Verdict { is_refused, may_be_billed, was_poll, claimed, .. } = *verdict;
        let has_bill = response.has_bill();
        let is_counted = claimed.has(Duties::COUNT) && !was_poll && !is_refused && self.late_usage.is_none();
        let is_llm_request = is_counted && self.facts.request.operation.is_inference();
        let is_missed = is_counted && may_be_billed;
        let (lacks_usage, hides_tokens) = (is_missed && !has_bill && !response.pending, response.hides_tokens);
        let is_entered_already = self.late_usage == Some(LateUsage::AfterSuccess)
            || (self.mark.is_some() && record.outcome == CallOutcome::Success);
        let ended = Ended { record, claimed, is_counted, lacks_usage, hides_tokens, is_entered_already };
        let budgets = self.queued_in.as_ref().map_or(&self.budgets, |queued_in| &queued_in.get().budgets);
        self.admission.debit(&self.claim, budgets, ended, &span.listeners.settings);
        // A job that was started elsewhere has no earlier entry for its usage to take back.
        let is_new_job = was_poll && claimed.has(Duties::TOTALS) && self.queued_in.is_none();
        self.add_to_totals(record, claimed.has(Duties::TOTALS), is_llm_request, is_missed || is_new_job);
        if let Some(account) = span.outer().account.as_ref().filter(|_| is_llm_request) {
            account.note_llm_request(verdict.outcome.error_type().is_some());
        }
        // A background response makes its record at the poll that finds it finished.
        let is_due = may_be_billed && !was_poll && !response.pending && claimed.has(Duties::EMPTY_RECORD);
        if if has_bill { claimed.has(Duties::RECORD) } else { is_due } {
            give_to_hook(span, record);
        }
    }

    /// The layer that counts a call enters it as missed, and the layer that has its usage takes that back. They are
    /// two layers if only the outer one could read the reply, or if the usage came with a later poll.
    fn add_to_totals(&self, record: &UsageRecord, has_usage: bool, is_llm_request: bool, is_missed: bool) {
        let missed = i64::from(is_missed);
        let mut change = Sums::of_calls(CallCounts {
            llm_requests: is_llm_request.into(),
            unreported: missed - i64::from(has_usage && record.is_complete),
            unpriced: missed - i64::from(has_usage && record.is_complete && record.cost_usd().is_some()),
            ..CallCounts::default()
        });
        if has_usage {
            change.kept = Spend::of(record);
        }
        if let Some(queued_in) = &self.queued_in {
            queued_in.get().account.iter().for_each(|account| account.add(change));
            change = Sums::default();
        }
        self.claim.close(change);
    }

    /// Records the spans of the call's other charges, and returns what its own span does not have yet.
    fn closing_attributes(
        &self,
        span: &OpenSpan,
        call: &FinishedCall<'_>,
        duration: Duration,
        was_poll: bool,
    ) -> Attributes {
        let (facts, settings) = (&self.facts, &span.listeners.settings);
        for item in call.record.charges().filter(|_| call.owner == UsageOwner::ThisSpan) {
            span.record_child(call::charge_span(facts, item, settings.conventions), duration);
        }
        let mut attributes = Attributes::with_capacity(12);
        if was_poll {
            call::put_operation(&mut attributes, facts, settings.conventions);
        }
        if !self.is_request_recorded {
            span.context.span().update_name(call::span_name(facts, facts.request.model.as_deref()));
            call::put_request(&mut attributes, facts, settings);
        }
        call::put_response(&mut attributes, call, settings.conventions);
        attributes
    }
}

fn record_metrics(span: &OpenSpan, call: &FinishedCall<'_>, duration: Duration, verdict: &Verdict) {
    let Some(instruments) = &span.listeners.instruments else { return };
    let is_timed = verdict.claimed.has(Duties::TIMING);
    // A call without usage is still one point of the token histograms.
    let is_empty_point = !call.response.has_bill() && !verdict.is_refused && !verdict.yielded.has(Duties::METRICS);
    let tokens = verdict.claimed.has(Duties::METRICS) || (is_timed && is_empty_point);
    let (duration, scope_keys) = (is_timed.then_some(duration), &span.listeners.settings.metric_attributes);
    instruments.record_call(call, CallMetrics { duration, tokens, scope_keys });
}
