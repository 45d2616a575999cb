//! One model call, whether it is read from the wire or described by the user.
//!
//! When the call ends, this makes its usage record and hands that to each reader: the totals, the application's hook,
//! the metrics, the details event and the span.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use opentelemetry::{KeyValue, trace::TraceContextExt};

use super::admission::{Admission, Ended};
use crate::{
    config::Config,
    conventions::{
        self, Attributes, CallContent, CallMetrics, ChunkRecorder, SpanStart,
        call::{self, FinishedCall},
    },
    model::{
        CallEnding, CallFacts, Failure, FinishReason, LateUsage, ModelResponse, Outcome, UsageOwner, plausible::is_word,
    },
    span::{Enclosing, OpenSpan, SharedEnclosing},
    unwind::contain,
    usage::{
        Answer, BudgetExceeded, Budgets, CallCounts, CallOutcome, Duties, Fingerprint, RecordId, ReportedBy,
        ReportingRules, Spend, Sums, UsageClaim, UsageRecord, price,
    },
    wire::Gap,
};

/// The statuses by which a proxy says that it gave up waiting. The provider behind it may still have billed the call.
const GATEWAY_TIMEOUTS: [u16; 2] = [504, 524];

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

    pub(super) fn finish(
        &mut self,
        span: &OpenSpan,
        response: &mut ModelResponse,
        mut ending: CallEnding,
        outcome: Outcome,
        own_attributes: Vec<KeyValue>,
    ) {
        let duration = span.started.elapsed();
        if !response.keep_plausible() {
            ending.gap = Some(Gap::Malformed.as_str());
        }
        response.settle_model(self.facts.request.model.as_deref());
        let is_refused = self.claim.is_refused() && !response.has_bill() && !matches!(outcome, Outcome::Success);
        let outcome = if is_refused { Outcome::failure(BudgetExceeded::NAME) } else { outcome };
        let has_final_usage = has_final_usage(&self.facts, response, ending);
        let may_be_billed = !is_refused && self.may_be_billed(response, ending, &outcome);
        let outcome = self.provider_outcome(outcome, response, ending);
        let (has_bill, was_poll) = (response.has_bill(), self.facts.is_poll);
        let (owner, yielded) = self.yielded(span);
        let claimed = self.claim_duties(span, response, &outcome, yielded);
        if was_poll && has_bill {
            self.facts.is_poll = false;
            self.facts.request.model.clone_from(&response.model);
        }
        let record = self.record(span, response, &outcome, duration, has_final_usage);

        let is_counted = claimed.has(Duties::COUNT) && !was_poll && !is_refused && self.late_usage.is_none();
        let is_llm_request = is_counted && self.facts.request.operation.is_inference();
        let is_missed = is_counted && may_be_billed;
        let (lacks_usage, hides_tokens) = (is_missed && !has_bill && !response.pending, response.hides_tokens);
        let is_entered_already = self.late_usage == Some(LateUsage::AfterSuccess)
            || (self.mark.is_some() && record.outcome == CallOutcome::Success);
        let ended = Ended { record: &record, claimed, is_counted, lacks_usage, hides_tokens, is_entered_already };
        let budgets = self.queued_in.as_ref().map_or(&self.budgets, |queued_in| &queued_in.get().budgets);
        self.admission.debit(&self.claim, budgets, ended, &span.listeners.settings);
        // A job that was started elsewhere has no earlier entry for its usage to take back.
        let is_new_job = was_poll && claimed.has(Duties::TOTALS) && self.queued_in.is_none();
        self.add_to_totals(&record, claimed.has(Duties::TOTALS), is_llm_request, is_missed || is_new_job);
        if let Some(account) = span.outer().account.as_ref().filter(|_| is_llm_request) {
            account.note_llm_request(outcome.error_type().is_some());
        }
        // A background response makes its record at the poll that finds it finished.
        let is_due = may_be_billed && !was_poll && !response.pending && claimed.has(Duties::EMPTY_RECORD);
        if if has_bill { claimed.has(Duties::RECORD) } else { is_due } {
            give_to_hook(span, &record);
        }

        let is_inner_layers = owner == UsageOwner::ThisSpan && span.is_recording && !claimed.has(Duties::SPAN);
        let owner = if is_inner_layers { UsageOwner::InnerLayer } else { owner };
        self.prefer_session(span);
        let content =
            span.wants_content().then(|| CallContent::take(&mut self.facts, response, &span.listeners.settings));
        let call = FinishedCall { facts: &self.facts, response, record: &record, ending, outcome: &outcome, owner };
        if let Some(instruments) = &span.listeners.instruments {
            let is_timed = claimed.has(Duties::TIMING);
            // A call without usage is still one point of the token histograms.
            let tokens =
                claimed.has(Duties::METRICS) || (is_timed && !has_bill && !is_refused && !yielded.has(Duties::METRICS));
            let (duration, scope_keys) = (is_timed.then_some(duration), &span.listeners.settings.metric_attributes);
            instruments.record_call(&call, CallMetrics { duration, tokens, scope_keys });
        }
        let content = content.flatten();
        if let Some(logger) = span.listeners.logger.as_deref().filter(|_| claimed.has(Duties::EVENT)) {
            let (ids, settings) = (span.context.span().span_context().clone(), &span.listeners.settings);
            contain(|| conventions::emit_details(logger, &ids, &call, content.as_ref(), settings));
        }
        if span.is_recording {
            let mut attributes = self.closing_attributes(span, &call, duration, was_poll);
            call::put_response_texts(&mut attributes, &self.facts, response, record.response_id);
            span.end(duration, &outcome, attributes, own_attributes, |attributes, room| {
                let (operation, settings) = (self.facts.request.operation, &span.listeners.settings);
                content.iter().for_each(|content| content.record(attributes, room, operation, settings));
            });
        }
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

/// Times a stream's output chunks.
pub(super) struct ChunkClock {
    last: Instant,
    pub(super) time_to_first: Option<Duration>,
    recorder: Option<Box<ChunkRecorder>>,
}

impl ChunkClock {
    /// `is_innermost` is false when an inner layer times the same chunks.
    pub(super) fn new(span: &OpenSpan, facts: &CallFacts, is_innermost: bool) -> Self {
        let times_each = is_innermost && span.listeners.settings.time_per_output_chunk;
        let instruments = span.listeners.instruments.as_ref().filter(|_| times_each);
        let recorder = instruments.map(|instruments| Box::new(instruments.chunk_recorder(facts)));
        Self { last: span.started, time_to_first: None, recorder }
    }

    pub(super) fn times_every_chunk(&self) -> bool {
        self.recorder.is_some()
    }

    /// Notes `count` chunks that arrived together.
    #[inline]
    pub(super) fn tick(&mut self, count: u32) {
        if count == 0 || (self.time_to_first.is_some() && self.recorder.is_none()) {
            return;
        }
        let now = Instant::now();
        for _ in 0..count {
            let wait = now - std::mem::replace(&mut self.last, now);
            match (&self.time_to_first, &self.recorder) {
                (None, _) => self.time_to_first = Some(wait),
                (Some(_), Some(recorder)) => recorder.record(wait),
                (Some(_), None) => break,
            }
        }
    }
}
