//! From the end of a call to its usage record, which is settled in the ledger.

use std::time::Duration;

use opentelemetry::trace::{SpanContext, TraceContextExt};

use super::Call;
use crate::{
    model::{
        CallEnding, CallFacts, CallKind, Failure, FinishReason, Gap, ModelResponse, Outcome, OutputSize, UsageOwner,
        plausible::is_word,
    },
    span::OpenSpan,
    usage::{
        Answer, BudgetExceeded, CallOutcome, Duties, Estimate, Fingerprint, RecordId, ReportedBy, Settled, UsageRecord,
        View,
    },
};

/// The statuses by which a proxy says that it gave up waiting. The provider behind it may still have billed the call.
pub(in crate::layer) const GATEWAY_TIMEOUTS: [u16; 2] = [504, 524];

/// A call that has been entered in the ledger, and has yet to be reported.
pub(in crate::layer) struct Settlement {
    pub(in crate::layer) record: UsageRecord,
    pub(in crate::layer) settled: Settled,
    pub(in crate::layer) outcome: Outcome,
    pub(in crate::layer) ending: CallEnding,
    pub(in crate::layer) owner: UsageOwner,
    pub(super) duration: Duration,
    /// Whether the call is a point of the token histograms even if it has no usage.
    pub(super) is_metered_here: bool,
    /// Whether a budget kept the call from being made, so that it is counted only as a refusal.
    pub(super) is_kept_back: bool,
    pub(super) may_be_billed: bool,
}

impl Call {
    /// `able` are the duties that this layer can do.
    #[inline(always)]
    pub(in crate::layer) fn settle(
        &self,
        span: &OpenSpan,
        response: &mut ModelResponse,
        mut ending: CallEnding,
        outcome: Outcome,
        (id, able): (RecordId, Duties),
    ) -> Settlement {
        let (facts, duration, payer) = (&self.facts, span.started.elapsed(), span.inner());
        if !response.keep_plausible() {
            ending.gap = Some(Gap::Malformed);
        }
        response.settle_model(facts.request.model.as_deref());
        self.line.as_ref().unwrap_or(self.shared_claim()).share_window(&mut response.completion_window);
        if !facts.is_described() && ending.output.is_some_and(|output| output != OutputSize::default()) {
            response.forget_zeros();
        }

        let has_bill = response.has_bill();
        let has_succeeded = matches!(outcome, Outcome::Success) && ending.error_status.is_none();
        let is_refused = self.claim.is_refused() && !has_bill && !has_succeeded;
        // A refusal that came too late to stop the request does not undo the call.
        let is_made = !facts.is_poll() && self.is_sent && (!is_refused || self.denial().is_some());
        let may_be_billed =
            !self.answer.not_billed && (has_bill || (is_made && self.may_be_billed(response, ending, &outcome)));
        let is_complete = has_final_usage(facts, response, ending);
        let outcome = self.provider_outcome(outcome, is_refused, response, ending);

        let (items, estimate) = span.listeners.settings.with_pricing(|pricing| {
            let items = pricing.items(facts, response);
            let needs_price = || payer.budgets.need_price();
            let is_short = !is_complete || (items.iter().any(|item| item.cost_usd.is_none()) && needs_price());
            let estimate = (is_short && may_be_billed).then(|| {
                let lacks_tokens = !is_complete && !response.waived;
                let missing = lacks_tokens.then(|| pricing.missing_tokens(facts, response, ending.output));
                pricing.estimate(facts, response, &items, missing.unwrap_or_else(Estimate::default), needs_price())
            });
            (items, estimate.flatten())
        });
        let ((owner, yielded), current) = (self.yielded(span), span.context.span());
        let ids = Some(current.span_context()).filter(|ids| ids.is_valid());
        let mut record = UsageRecord {
            id,
            time: span.time_after(duration),
            provider: facts.destination.provider.clone(),
            host: facts.destination.address.clone(),
            operation: facts.request.operation,
            outcome: match outcome {
                Outcome::Success => CallOutcome::Success,
                Outcome::Interrupted => CallOutcome::Interrupted,
                Outcome::Failure(_) => CallOutcome::Failed,
            },
            is_complete,
            response_id: None,
            request_id: None,
            trace_id: ids.map(SpanContext::trace_id),
            span_id: ids.filter(|_| span.started_with.is_some()).map(SpanContext::span_id),
            scope: payer.scope.clone(),
            agent: payer.agent().cloned(),
            reported_by: match owner {
                _ if self.answer.reported != Duties::empty() => Some(ReportedBy::Gateway),
                UsageOwner::Gateway => Some(ReportedBy::Gateway),
                UsageOwner::Elsewhere => Some(ReportedBy::Elsewhere),
                _ => None,
            },
            items,
            estimate,
            replaces: None,
        };

        let (mark, hook) = (self.mark.as_ref(), span.listeners.settings.on_usage.as_ref());
        // A poll that brings no bill says nothing of the response that it asked about.
        let line = self.line.as_ref().filter(|_| has_bill || facts.kind == CallKind::Batch);
        let view = View { payer: payer.payer(), mark, line, able, yielded, has_bill, may_be_billed, is_made, hook };
        let fingerprint = || Fingerprint::new(facts, response, matches!(outcome, Outcome::Success));
        let settled = self.claim.settle(&mut record, fingerprint, view);
        record.response_id = response.id.take();
        let is_inner_layers = owner == UsageOwner::ThisSpan && !settled.duties.intersects(Duties::SPAN);
        let owner = if is_inner_layers && span.is_recording { UsageOwner::InnerLayer } else { owner };
        let is_metered_here = !is_refused && !yielded.intersects(Duties::METRICS);
        let is_kept_back = is_refused && !is_made;
        Settlement { record, settled, outcome, ending, owner, duration, is_metered_here, is_kept_back, may_be_billed }
    }

    /// Whether the provider may charge for a call that brought no bill, as far as its end tells.
    fn may_be_billed(&self, response: &ModelResponse, ending: CallEnding, outcome: &Outcome) -> bool {
        let was_rejected = ending.error_status.is_some_and(|status| !GATEWAY_TIMEOUTS.contains(&status))
            || (self.facts.is_described() && response.error.is_some())
            || matches!(outcome, Outcome::Failure(failure) if failure.never_connected);
        // A model in this process that succeeds and counts no tokens has no bill for the totals to miss.
        let is_free = self.facts.is_in_process() && matches!(outcome, Outcome::Success);
        !(was_rejected || is_free)
    }

    /// A refusal, and then a failure that the provider reported, outrank how the body ended. Choices that had not
    /// finished get a reason.
    fn provider_outcome(
        &self,
        outcome: Outcome,
        is_refused: bool,
        response: &mut ModelResponse,
        ending: CallEnding,
    ) -> Outcome {
        let outcome = if is_refused {
            Outcome::failure(BudgetExceeded::NAME)
        } else if response.error.is_some() || ending.error_status.is_some() {
            let error = response.error.take().unwrap_or_default();
            let code = error.code.filter(|code| is_word(code)).or(ending.error_status.map(|status| status.to_string()));
            let message = error.message.map(|message| message.to_plain().into_owned());
            Outcome::Failure(Failure { message, ..Failure::new(code.unwrap_or_else(|| "provider_error".to_owned())) })
        } else {
            outcome
        };
        let missing = match outcome {
            Outcome::Success => return outcome,
            Outcome::Interrupted => FinishReason::INTERRUPTED,
            Outcome::Failure(_) => FinishReason::ERROR,
        };
        if self.facts.request.operation.is_inference() && !self.facts.is_poll() {
            let reasons = &mut response.finish_reasons;
            reasons.resize(reasons.len().max(self.facts.request.choices() as usize), missing.clone());
            for message in &mut response.messages {
                message.finish_reason.get_or_insert_with(|| missing.clone());
            }
        }
        outcome
    }

    /// Who has the span's usage unless an inner layer does, and the duties that are not this process's.
    pub(in crate::layer) fn yielded(&self, span: &OpenSpan) -> (UsageOwner, Duties) {
        let Answer { reported, not_billed } = self.answer;
        let by_rules = self.owner_by_rules(span);
        let yielded = Duties::TELEMETRY.when(by_rules != UsageOwner::ThisSpan) | reported.difference(Duties::RECORD);
        match by_rules {
            _ if not_billed => (UsageOwner::NotBilled, Duties::BILLING),
            _ if reported.intersects(Duties::SPAN) => (UsageOwner::Gateway, yielded),
            owner => (owner, yielded),
        }
    }
}

/// A stream's counts are running totals, so they are final only if it reached its finish reason or ended in order.
fn has_final_usage(facts: &CallFacts, response: &ModelResponse, ending: CallEnding) -> bool {
    let stopped_early = ending.streamed
        && facts.request.operation.is_inference()
        && response.finish_reasons.is_empty()
        && (response.error.is_some() || ending.gap.is_some());
    (response.usage.is_reported() || !response.units.is_empty())
        && !response.hides_tokens
        && !ending.cut_short
        && !stopped_early
}
