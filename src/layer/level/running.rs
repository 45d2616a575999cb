//! One run of a level, from the start of its span to its end.

use std::{
    sync::Arc,
    task::{self, Poll, ready},
};

use opentelemetry::Context;

use super::{Description, Level, LevelEnding, LevelState, OpenLevel};
use crate::{
    config::Config,
    model::{Failure, Outcome},
    span::{Enclosing, InFlight, Listeners, OpenSpan, TracedError, TracingSpan},
    unwind::contain,
    usage::{Account, BudgetExceeded, Budgets, CallCounts},
};

/// A level's span, and the context for the code inside it.
#[allow(clippy::large_enum_variant, reason = "a box would cost each level an allocation")]
#[allow(missing_debug_implementations, private_interfaces, reason = "no user can name it")]
pub enum Running {
    /// With nobody listening there is only the context.
    Unheard(Option<Context>),
    Heard(LevelSpan),
}

pub(super) struct LevelSpan {
    span: OpenSpan,
    tracing_span: Option<TracingSpan>,
    pub(super) account: Arc<Account>,
    /// The level's own.
    budgets: Budgets,
    is_model_call: bool,
    /// Whether the level has yet to be started, or to be started again for a caller that became known late.
    is_due: bool,
    has_ended: bool,
    pub(super) refusal: Option<Box<BudgetExceeded>>,
}

impl Running {
    /// For a level that nobody listens to. Its settings still reach what is beneath it.
    pub(super) fn unheard(config: &Config, parent: Context) -> Self {
        let outer = Enclosing::of(&parent);
        let inner = config.pass_down(&outer.settings).map(|settings| outer.with_settings(settings).enter(&parent));
        Self::Unheard(Some(inner.unwrap_or(parent)))
    }

    pub(super) fn heard<L: Level>(level: L, listeners: Listeners, parent: &Context) -> Self {
        let (Description { mut facts, attributes, config, budgets, .. }, mut state) = level.into_parts();
        let (outer, is_model_call) = (Enclosing::of(parent), L::State::is_model_call());
        let mut inner = outer.narrowed(&config, &budgets);
        state.place(&mut facts, outer, &mut inner);
        let (agent, is_tool_call) = (facts.name().filter(|_| facts.kind.is_agent).cloned(), facts.kind.is_tool_call);
        let account = Account::open(outer.account.as_ref(), agent, OpenLevel::new::<L>(state, facts, attributes));
        if is_tool_call {
            account.count(CallCounts { tool_calls: 1, ..CallCounts::default() }, false, None);
        }
        inner.account = Some(Arc::clone(&account));
        let (span, tracing_span, refusal) = (OpenSpan::new(config, listeners, parent, inner), None, None);
        let (is_due, has_ended) = (true, false);
        let level = LevelSpan { span, tracing_span, account, budgets, is_model_call, is_due, has_ended, refusal };
        Self::Heard(level)
    }

    pub(super) fn level(&self) -> Option<&LevelSpan> {
        if let Self::Heard(level) = self { Some(level) } else { None }
    }

    /// Does `work` on the level, unless nobody listens or it has ended.
    pub(super) fn with_level<T>(&mut self, work: impl FnOnce(&mut LevelSpan) -> T) -> Option<T> {
        let Self::Heard(level) = self else { return None };
        (!level.has_ended).then(|| contain(|| work(level)))?
    }
}

impl InFlight for Running {
    #[inline]
    fn context(&self) -> Option<&Context> {
        match self {
            Self::Unheard(context) => context.as_ref(),
            Self::Heard(level) => Some(&level.span.context),
        }
    }

    #[inline]
    fn tracing_span(&self) -> Option<&TracingSpan> {
        self.level()?.tracing_span.as_ref()
    }

    fn panicked(&mut self) {
        self.with_level(|level| level.finish(Outcome::failure("panic")));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.with_level(|level| level.finish(Outcome::Interrupted));
    }
}

impl LevelSpan {
    /// At the first poll of a service's call. `caller` is set if it is another than the one that made the call.
    pub(super) fn meet(&mut self, caller: Option<Context>) {
        self.span.confirm_caller();
        let Some(caller) = caller.filter(|_| self.refusal.is_none()) else { return };
        let (Self { span, account, budgets, .. }, outer) = (&mut *self, Enclosing::of(&caller));
        account.join(outer.account.as_ref());
        let mut inner = outer.narrowed(&span.config, budgets);
        if open(account).with_state(|state, notes| state.place(&mut notes.facts, outer, &mut inner)).is_some() {
            inner.account = Some(Arc::clone(account));
            span.adopt(&caller, inner);
            self.is_due = true;
        }
    }

    /// Starts what is wanted and has not been started, once the budgets have answered if the level is a model call.
    pub(super) fn poll_admit(&mut self, cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        let Self { span, tracing_span, account, is_due: true, .. } = self else { return Poll::Ready(()) };
        let (level, in_tracing) = (open(account), tracing_span.is_none() && span.listeners.any());
        let admitted = level.with_state(|state, notes| {
            let refusal = ready!(state.poll_admit(span, cx)).map(Box::new);
            let is_needed = span.should_start() || (in_tracing && TracingSpan::is_possible());
            Poll::Ready((refusal, is_needed.then(|| state.span_start(&notes.facts, span))))
        });
        let (refusal, start) = ready!(admitted.unwrap_or(Poll::Ready((None, None))));
        (self.refusal, self.is_due) = (refusal, false);
        // Starting a span runs samplers and processors, which may use a handle, so the lock is released for it.
        match start {
            Some(start) if in_tracing => *tracing_span = span.start_in_tracing(start),
            Some(start) => span.start(start),
            None => {}
        }
        level.show(span);
        self.is_model_call.then(|| level.with_state(|state, _| state.started(span)));
        Poll::Ready(())
    }

    pub(super) fn fail(&mut self, error: &impl TracedError) {
        self.finish(Outcome::Failure(self.span.describe(error)));
    }

    /// A stream may go on spending after an error, so the error is only noted and the span stays open.
    pub(super) fn note_error(&self, error: &impl TracedError) {
        open(&self.account).note_failure(self.span.describe(error));
    }

    /// A stream may end while it holds a model's reply that it did not read to the end. The span then waits for
    /// the drop, which ends that call first.
    pub(super) fn end_of_stream(&mut self) {
        let waits = open(&self.account).with_state(|state, notes| {
            notes.is_completed = true;
            state.has_open_calls(&self.account)
        });
        (waits != Some(true)).then(|| self.finish(Outcome::Success));
    }

    pub(super) fn finish(&mut self, outcome: Outcome) {
        self.has_ended = true;
        let Some((state, mut notes)) = open(&self.account).take_state() else { return };
        let (span, statement, duration) = (&self.span, &self.account.close(), self.span.started.elapsed());
        let outcome = match (notes.failure.take(), outcome) {
            (Some(Failure { error_type, .. }), Outcome::Failure(own)) => {
                Outcome::Failure(Failure { error_type, ..own })
            }
            (Some(noted), _) => Outcome::Failure(noted),
            (None, Outcome::Interrupted) if notes.is_completed => state.judge(Outcome::Success),
            (None, outcome) => state.judge(notes.facts.mcp.iter().fold(outcome, |outcome, mcp| mcp.judge(outcome))),
        };
        state.end(LevelEnding { span, statement, outcome, duration, notes });
    }
}

fn open(account: &Account) -> &OpenLevel {
    OpenLevel::of(account).expect("a level's account holds its level")
}
