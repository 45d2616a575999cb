//! One model call, whether it is read from the wire or described by the user.

mod finish;

use std::{sync::Arc, time::Duration};

use opentelemetry::trace::TraceContextExt;

use super::admission::Admission;
use crate::{
    config::Config,
    conventions::{SpanStart, call},
    model::{
        CallEnding, CallFacts, Failure, FinishReason, LateUsage, ModelResponse, Outcome, UsageOwner, plausible::is_word,
    },
    span::{Enclosing, OpenSpan, SharedEnclosing},
    unwind::contain,
    usage::{
        Answer, Budgets, CallOutcome, Duties, RecordId, ReportedBy, ReportingRules, UsageClaim, UsageRecord, price,
    },
};

/// Loads the price table when a layer is built, so that no call has to wait for it.
pub(super) fn load_prices(config: &Config) {
    if config.is_enabled() || config.settings().asks_for_counting() {
        price::load_table();
    }
}

pub(super) struct OpenCall {
    pub(super) facts: CallFacts,
    pub(super) claim: Arc<UsageClaim>,
    /// An inner layer's claim, which came with the response.
    mark: Option<Arc<UsageClaim>>,
    /// What a gateway or a cache has said of the call.
    answer: Answer,
    /// For a poll of a background response, the surroundings of the call that queued it, which are billed.
    pub(super) queued_in: Option<SharedEnclosing>,
    /// Whether the request was known, and recorded, when the span started.
    is_request_recorded: bool,
    is_hook_waiting: bool,
    /// Set if this is no call of its own, and only brings an earlier one's usage.
    pub(super) late_usage: Option<LateUsage>,
    admission: Admission,
    /// Those around the call, and a described call's own.
    budgets: Budgets,
}

impl OpenCall {
    pub(super) fn new(mut facts: CallFacts) -> Self {
        facts.request.keep_plausible();
        Self {
            claim: Arc::new(UsageClaim::new(&facts)),
            facts,
            mark: None,
            answer: Answer::default(),
            queued_in: None,
            is_request_recorded: false,
            is_hook_waiting: false,
            late_usage: None,
            admission: Admission::default(),
            budgets: Budgets::NONE,
        }
    }

    /// Opens the call in the totals of `inner`, and makes it the innermost call there.
    pub(super) fn place(&mut self, inner: &mut Enclosing) {
        let outer_call = inner.call.replace(Arc::clone(&self.claim));
        if !inner.budgets.is_empty() {
            // The call above now waits for this one, so a refusal must not wait for that call.
            outer_call.iter().for_each(|outer| outer.stop_being_awaited());
        }
        self.budgets = inner.budgets.clone();
        self.claim.place(inner.account.as_ref(), outer_call.as_ref());
    }

    /// Asks the budgets of `outer` for the call. A poll only fetches what is billed already, so it is never refused.
    #[inline]
    pub(super) fn admit(&mut self, outer: &Enclosing) {
        if !self.facts.is_poll {
            self.admission = Admission::ask(&self.claim, outer, self.facts.is_described);
        }
    }

    /// For a response that the server started unasked. It is debited when it ends, and nothing could have refused it.
    pub(super) fn admit_unasked(&mut self) {
        self.admission = Admission::Admitted;
    }

    #[inline]
    pub(super) fn is_refused(&self) -> bool {
        self.admission == Admission::Refused
    }

    #[inline]
    pub(super) fn span_start(&mut self, span: &OpenSpan, is_request_known: bool) -> SpanStart {
        self.prefer_session(span);
        let (facts, settings) = (&self.facts, &span.listeners.settings);
        let mut start = call::span_start(facts, facts.request.model.as_deref());
        // A poll's operation is known only at its end.
        if !facts.is_poll {
            call::put_operation(&mut start.attributes, facts, settings.conventions);
        }
        self.is_request_recorded = is_request_known && !facts.is_poll;
        if self.is_request_recorded {
            call::put_request(&mut start.attributes, facts, settings);
        }
        start
    }

    /// The scope's session is the conversation id of every span in it.
    fn prefer_session(&mut self, span: &OpenSpan) {
        self.facts.request.conversation_id.take_if(|_| span.outer().scope.session().is_some());
    }

    /// Takes the mark that an inner layer left on the response, if any, and returns whether there was none.
    pub(super) fn see_response(&mut self, span: &OpenSpan, mark: Option<Arc<UsageClaim>>) -> bool {
        self.mark = mark;
        if self.admission == Admission::Admitted {
            self.claim.stop_being_awaited();
        }
        self.is_hook_waiting = span.listeners.settings.usage_hook().is_some();
        if self.is_hook_waiting {
            self.shared_claim().add_hook();
        }
        self.mark.is_none()
    }

    fn shared_claim(&self) -> &UsageClaim {
        self.mark.as_ref().unwrap_or(&self.claim)
    }

    pub(super) fn hear(&mut self, answer: Answer) {
        self.answer = self.answer.followed_by(answer);
    }

    /// Who reports the call by the user's rules alone.
    pub(super) fn owner_by_rules(&self, span: &OpenSpan) -> UsageOwner {
        let rules = span.outer().reporting.as_deref();
        ReportingRules::owner(rules, &self.facts.destination, span.listeners.settings.report_usage)
    }

    pub(super) fn is_reported_by_others(&self, span: &OpenSpan) -> bool {
        self.answer != Answer::default() || self.owner_by_rules(span) != UsageOwner::ThisSpan
    }

    /// In a gateway, notes for its caller what will be reported on this side. `can_read` is false for a body that
    /// this layer cannot decode.
    pub(super) fn tell_gateway_caller(&self, span: &OpenSpan, can_read: bool) {
        let Some(caller) = &span.outer().gateway_caller else { return };
        let listeners = &span.listeners;
        let own = match self.owner_by_rules(span) {
            UsageOwner::ThisSpan => {
                Duties::SPAN.when(span.is_recording && span.context.span().span_context().is_sampled())
                    | Duties::METRICS.when(listeners.instruments.is_some())
                    | Duties::RECORD.when(listeners.settings.usage_hook().is_some())
            }
            UsageOwner::Gateway => Duties::TELEMETRY,
            _ => Duties::NONE,
        };
        let reported = self.shared_claim().promise(self.answer.reported | own.when(can_read));
        caller.hear_of(self.facts.request.operation, Answer { reported, ..self.answer });
    }

    /// A failure that the provider reported outranks how the body ended. Choices that had not finished get a reason.
    pub(super) fn provider_outcome(
        &self,
        outcome: Outcome,
        response: &mut ModelResponse,
        ending: CallEnding,
    ) -> Outcome {
        let outcome = if response.error.is_some() || ending.error_status.is_some() {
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
        if self.facts.request.operation.is_inference() && !self.facts.is_poll {
            let choices = self.facts.request.choice_count.unwrap_or(1).clamp(1, 128) as usize;
            let reasons = &mut response.finish_reasons;
            reasons.resize(reasons.len().max(choices), missing.clone());
            for message in &mut response.messages {
                message.finish_reason.get_or_insert_with(|| missing.clone());
            }
        }
        outcome
    }

    /// Who has the span's usage unless an inner layer does, and the duties that are not this process's.
    pub(super) fn yielded(&self, span: &OpenSpan) -> (UsageOwner, Duties) {
        let Answer { reported, not_billed } = self.answer;
        let by_rules = self.owner_by_rules(span);
        let yielded = Duties::TELEMETRY.when(by_rules != UsageOwner::ThisSpan) | reported.without(Duties::RECORD);
        match by_rules {
            _ if not_billed => (UsageOwner::NotBilled, Duties::BILLING),
            _ if reported.has(Duties::SPAN) => (UsageOwner::Gateway, yielded),
            owner => (owner, yielded),
        }
    }

    pub(super) fn record(
        &self,
        span: &OpenSpan,
        response: &mut ModelResponse,
        outcome: &Outcome,
        duration: Duration,
        is_complete: bool,
    ) -> UsageRecord {
        let billed_to = self.queued_in.as_ref().map_or(span.outer(), SharedEnclosing::get);
        let settings = &span.listeners.settings;
        let warn = |message: &str| settings.warn(message);
        let pricing = price::Pricing { pricer: settings.price.as_deref(), prices: &settings.prices, warn: &warn };
        let trace = span.context.span().span_context().trace_id();
        UsageRecord {
            id: RecordId::next(),
            time: span.time_after(duration),
            provider: self.facts.destination.provider.clone(),
            host: self.facts.destination.address.clone(),
            operation: self.facts.request.operation,
            outcome: match outcome {
                Outcome::Success => CallOutcome::Success,
                Outcome::Interrupted => CallOutcome::Interrupted,
                Outcome::Failure(_) => CallOutcome::Failed,
            },
            is_complete,
            response_id: response.id.take(),
            trace_id: Some(trace).filter(|&trace| trace != opentelemetry::TraceId::INVALID),
            span_id: span.span_context().map(|own| own.span_id()),
            scope: billed_to.scope.clone(),
            agent: billed_to.account.as_ref().and_then(|account| account.agent()).cloned(),
            reported_by: match self.owner_by_rules(span) {
                _ if self.answer.reported != Duties::NONE => Some(ReportedBy::Gateway),
                UsageOwner::Gateway => Some(ReportedBy::Gateway),
                UsageOwner::Elsewhere => Some(ReportedBy::Elsewhere),
                _ => None,
            },
            items: price::items(&self.facts, response, &pricing),
        }
    }
}

/// A stream's counts are running totals, so they are final only if it reached its finish reason or ended in order.
pub(super) fn has_final_usage(facts: &CallFacts, response: &ModelResponse, ending: CallEnding) -> bool {
    let stopped_early = ending.streamed
        && facts.request.operation.is_inference()
        && response.finish_reasons.is_empty()
        && (response.error.is_some() || ending.gap.is_some());
    (response.usage.is_reported() || !response.units.is_empty())
        && !response.hides_tokens
        && !ending.cut_short
        && !stopped_early
}

pub(super) fn give_to_hook(span: &OpenSpan, record: &UsageRecord) {
    let settings = &span.listeners.settings;
    if settings.usage_hook().is_some_and(|hook| contain(|| hook(record)).is_none()) {
        settings.warn("the hook given to Config::on_usage panicked, so it may have lost a usage record");
    }
}
