//! One model call, however its bytes arrive: its admission, its settlement, and its report on a span and in metrics.

mod report;
mod settle;

use std::{
    future::poll_fn,
    sync::Arc,
    task::{self, Poll, ready},
};

use opentelemetry::trace::TraceContextExt;

pub(super) use self::settle::{GATEWAY_TIMEOUTS, Settlement};
use crate::{
    config::Config,
    conventions::{SpanStart, call},
    model::{CallFacts, HeaderFacts, UsageOwner},
    span::{Enclosing, Listeners, OpenSpan},
    unwind::lock,
    usage::{Answer, BudgetExceeded, Claim, Denial, Duties, Place, Turn, price},
};

/// The `error.type` of a response whose last event never came.
pub(super) const INCOMPLETE: &str = "incomplete_response";

/// Loads the price table when a layer is built, so that no call has to wait for it.
pub(super) fn load_prices(config: &Config) {
    if config.is_enabled() || config.settings().asks_for_counting() {
        price::load_table();
    }
}

/// What a layer with these listeners does with a call's usage.
pub(super) fn billing_duties(listeners: &Listeners, has_span: bool) -> Duties {
    Duties::SPAN.when(has_span)
        | Duties::METRICS.when(listeners.instruments.is_some())
        | Duties::RECORD.when(listeners.settings.has_usage_reader())
        | Duties::TOTALS.when(listeners.any())
}

pub(super) struct Call {
    pub(super) facts: CallFacts,
    pub(super) headers: HeaderFacts,
    pub(super) claim: Arc<Claim>,
    /// The claim of an earlier view of this exchange, such as an inner layer's, which came with the response.
    pub(super) mark: Option<Arc<Claim>>,
    /// The response's line in the ledger, if another exchange began it.
    pub(super) line: Option<Arc<Claim>>,
    /// What a gateway or a cache has said of the call.
    answer: Answer,
    /// Whether the request was known, and recorded, when the span started.
    is_request_recorded: bool,
    admission: Admission,
    /// Whether the request may have reached the provider.
    pub(super) is_sent: bool,
}

enum Admission {
    /// The budgets have yet to let the call through.
    Due(Turn),
    Granted,
    Denied(Box<Denial>),
}

impl Call {
    #[inline(always)]
    pub(super) fn new(mut facts: CallFacts) -> Self {
        facts.request.keep_plausible();
        Self {
            claim: Arc::new(Claim::new(&facts)),
            facts,
            headers: HeaderFacts::default(),
            mark: None,
            line: None,
            answer: Answer::default(),
            is_request_recorded: false,
            admission: Admission::Due(Turn::default()),
            is_sent: false,
        }
    }

    /// What the code inside the call sees, where the code around it sees `outer`.
    #[inline]
    pub(super) fn inside(&self, outer: &Enclosing) -> Enclosing {
        let mut inner = outer.clone();
        (inner.call, inner.turn) = (Some(Arc::clone(&self.claim)), None);
        inner
    }

    /// Asks the budgets for the call, until they let it through or refuse it. Without `cx` it cannot wait.
    pub(super) fn poll_admit(&mut self, span: &mut OpenSpan, mut cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        while let Admission::Due(turn) = &mut self.admission {
            let place = match (&mut cx, span.outer.turn.as_ref().map(|lent| lock(lent).clone())) {
                (Some(cx), _) => {
                    ready!(turn.poll(cx));
                    Some(turn.place())
                }
                // The adapter's place is used up.
                (None, Some(None)) => {
                    self.admit_now(span);
                    break;
                }
                (None, lent) => lent.flatten(),
            };
            match ask(&self.claim, &self.facts, span, place.as_ref()) {
                Ok(()) => {
                    if turn.has_waited() && !self.is_sent {
                        span.restart_clock();
                    }
                    (self.admission, self.is_sent) = (Admission::Granted, true);
                }
                Err(denial) => match denial.blocker {
                    Some(blocker) if cx.is_some() => turn.wait_for(blocker),
                    _ => {
                        self.claim.mark_refused();
                        denial.blocker.is_none().then(|| count_refusal(&denial.refusal, span.inner(), &span.listeners));
                        self.admission = Admission::Denied(denial);
                    }
                },
            }
            if let Some(lent) = span.outer.turn.as_ref().filter(|_| self.is_decided()) {
                lock(lent).take();
            }
        }
        Poll::Ready(())
    }

    /// For a call that cannot be put off. It waits for no room, but blocks its thread for a store's answer.
    pub(super) fn admit_now(&mut self, span: &mut OpenSpan) {
        if let Admission::Due(turn) = &mut self.admission {
            turn.forgo_room();
            pollster::block_on(poll_fn(|cx| self.poll_admit(span, Some(cx))));
        }
    }

    /// For a call that nothing could have refused, such as a poll. It holds nothing, and is charged when it ends.
    pub(super) fn enter_unasked(&mut self, span: &OpenSpan) {
        _ = self.claim.admit(span.inner().payer(), span.outer.call.as_ref(), None, None);
        (self.admission, self.is_sent) = (Admission::Granted, true);
    }

    /// The call proves to have another caller, whose budgets have yet to be asked.
    pub(super) fn ask_again(&mut self) {
        self.is_granted().then(|| self.admission = Admission::Due(Turn::default()));
    }

    pub(super) fn is_granted(&self) -> bool {
        matches!(self.admission, Admission::Granted)
    }

    #[inline]
    pub(super) fn denial(&self) -> Option<&Denial> {
        if let Admission::Denied(denial) = &self.admission { Some(denial) } else { None }
    }

    /// Whether the call was sent or refused for good. One that waits, or that an adapter will send again, has no span.
    #[inline]
    pub(super) fn is_decided(&self) -> bool {
        self.is_sent || self.denial().is_some_and(|denial| denial.blocker.is_none())
    }

    #[inline]
    pub(super) fn start_span(&mut self, span: &mut OpenSpan, is_request_known: bool) {
        if span.should_start() && self.is_decided() {
            let start = self.span_start(span, is_request_known);
            span.start(start);
        }
    }

    #[inline]
    pub(super) fn span_start(&mut self, span: &OpenSpan, is_request_known: bool) -> SpanStart {
        self.prefer_session(span);
        let (facts, settings) = (&self.facts, &span.listeners.settings);
        let mut start = call::span_start(facts, facts.request.model.as_deref());
        // A poll's operation is known only at its end.
        if !facts.is_poll() {
            call::put_operation(&mut start.attributes, facts, settings.conventions);
        }
        self.is_request_recorded = is_request_known && !facts.is_poll();
        if self.is_request_recorded {
            call::put_request(&mut start.attributes, facts, settings);
        }
        start
    }

    /// The scope's session is the conversation id of every span in it.
    fn prefer_session(&mut self, span: &OpenSpan) {
        self.facts.request.conversation_id.take_if(|_| span.outer.scope.session().is_some());
    }

    /// The claim that all layers over this exchange share.
    pub(super) fn shared_claim(&self) -> &Arc<Claim> {
        self.mark.as_ref().unwrap_or(&self.claim)
    }

    pub(super) fn hear(&mut self, answer: Answer) {
        self.answer = self.answer.followed_by(answer);
    }

    /// Who reports the call by the user's rules alone.
    pub(super) fn owner_by_rules(&self, span: &OpenSpan) -> UsageOwner {
        let rules = span.outer.reporting.as_deref();
        match rules.and_then(|rules| rules.report_usage).unwrap_or(span.listeners.settings.report_usage) {
            _ if rules.is_some_and(|rules| self.facts.destination.is_in(&rules.gateways)) => UsageOwner::Gateway,
            true => UsageOwner::ThisSpan,
            false => UsageOwner::Elsewhere,
        }
    }

    pub(super) fn is_reported_by_others(&self, span: &OpenSpan) -> bool {
        self.answer != Answer::default() || self.owner_by_rules(span) != UsageOwner::ThisSpan
    }

    /// In a gateway, notes for its caller what will be reported on this side. `can_read` is false for a body that
    /// this layer cannot decode.
    pub(super) fn tell_gateway_caller(&self, span: &OpenSpan, can_read: bool) {
        let Some(caller) = &span.outer.gateway_caller else { return };
        // The spans of a batch or a socket have not started, so their parent's sampling stands for theirs.
        let ids = span.context.span().span_context().clone();
        let has_span = span.listeners.wants_spans && (ids.is_sampled() || !ids.is_valid());
        let own = match self.owner_by_rules(span) {
            UsageOwner::ThisSpan => billing_duties(&span.listeners, has_span).difference(Duties::TOTALS),
            UsageOwner::Gateway => Duties::TELEMETRY,
            _ => Duties::empty(),
        };
        let reported = self.shared_claim().promise(self.answer.reported | own.when(can_read));
        caller.hear_of(self.facts.request.operation, Answer { reported, ..self.answer });
    }
}

#[inline]
fn ask(claim: &Claim, facts: &CallFacts, span: &OpenSpan, place: Option<&Place>) -> Result<(), Box<Denial>> {
    let (payer, settings) = (span.inner().payer(), &span.listeners.settings);
    if payer.budgets.is_empty() && settings.require_budget {
        return Err(Box::new(Denial { refusal: BudgetExceeded::for_lack_of_budget(), blocker: None }));
    }
    let wanted = (!payer.budgets.is_empty()).then(|| settings.with_pricing(|pricing| pricing.hold(facts)));
    claim.admit(payer, span.outer.call.as_ref(), wanted, place).map_err(|mut denial| {
        denial.blocker.iter_mut().for_each(|it| it.meter = span.listeners.instruments.clone().map(|meter| meter as _));
        denial
    })
}

#[cold]
pub(super) fn count_refusal(refusal: &BudgetExceeded, around: &Enclosing, listeners: &Listeners) {
    let Some(instruments) = &listeners.instruments else { return };
    let keys = &listeners.settings.metric_attributes;
    instruments.record_refusal(refusal, around.agent().map(|name| &**name), &around.scope, keys);
    instruments.record_shares(&around.budgets);
}
