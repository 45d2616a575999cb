//! One run of a level, from the start of its span to its end.

use std::{
    sync::Arc,
    task::{self, Poll, ready},
};

use opentelemetry::Context;

use super::{Description, LevelEnding, LevelState, OpenLevel};
use crate::{
    config::Config,
    model::{Failure, Outcome},
    span::{Enclosing, Finish, Guard, InFlight, Listeners, OpenSpan, TracedError, TracingSpan},
    unwind::contain,
    usage::{Account, BudgetExceeded, Budgets, CallCounts, Sums},
};

/// A level's span, and the context for the code inside it. With nobody listening there is only the context.
pub struct Running {
    span: Guard<LevelSpan>,
    context: Option<Context>,
    tracing_span: Option<TracingSpan>,
    /// Kept beyond the span's end, for the final totals.
    account: Option<Arc<Account>>,
    /// Whether the level has yet to be started, or to be started again for a caller that became known late.
    is_due: bool,
    pub(super) refusal: Option<Box<BudgetExceeded>>,
}

crate::layer::wrapper::opaque_debug!(Running);

impl Running {
    pub(super) fn without_span(context: Option<Context>) -> Self {
        Self { span: Guard::NONE, context, tracing_span: None, account: None, is_due: false, refusal: None }
    }

    /// For a level that nobody listens to. Its settings still reach what is beneath it.
    pub(super) fn unheard(config: &Config, parent: Context) -> Self {
        let outer = Enclosing::of(&parent);
        let inner = config.pass_down(&outer.settings).map(|settings| outer.with_settings(settings).enter(&parent));
        Self::without_span(Some(inner.unwrap_or(parent)))
    }

    pub(super) fn start<S: LevelState>(
        description: Description,
        mut state: S,
        is_streamed: bool,
        listeners: Listeners,
        parent: Context,
    ) -> Self {
        let Description { attributes, config, budgets, .. } = description;
        let (outer, is_model_call) = (Enclosing::of(&parent), state.is_model_call());
        let mut inner = place(&mut state, &config, &budgets, outer);
        let (agent, tool_calls) = (state.agent_name(), state.is_tool_call().into());
        let account = Account::open(outer.account.as_ref(), agent, OpenLevel::new(state, attributes));
        if tool_calls > 0 {
            account.add(&Sums::of_calls(CallCounts { tool_calls, ..CallCounts::default() }), None);
        }
        inner.account = Some(Arc::clone(&account));
        let span = OpenSpan::new(config, listeners, &parent, inner);
        let level = LevelSpan { span, account: Arc::clone(&account), budgets, is_streamed, is_model_call };
        Self { span: Guard::start(|| Some(level)), account: Some(account), is_due: true, ..Self::without_span(None) }
    }

    pub(super) fn is_heard(&self) -> bool {
        self.account.is_some()
    }

    /// At the first poll of a service's call. `caller` is set if it is another than the one that made the call.
    pub(super) fn meet(&mut self, caller: Option<Context>) {
        let Some(level) = self.span.get_mut().filter(|_| self.refusal.is_none()) else { return };
        level.span.confirm_caller();
        self.is_due |= caller.and_then(|caller| contain(|| level.adopt(&caller))).is_some();
    }

    /// Starts the span, once the budgets have answered if the level is a model call.
    pub(super) fn poll_admit(&mut self, cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        let Some(level) = self.span.get_mut().filter(|_| self.is_due) else { return Poll::Ready(()) };
        if let Some(open) = OpenLevel::of(&level.account).filter(|_| level.is_model_call)
            && let Some(notes) = &mut open.lock().notes
        {
            self.refusal = ready!(notes.state.poll_admit(&mut level.span, cx)).map(Box::new);
        }
        self.is_due = false;
        let needs_tracing_span = self.tracing_span.is_none();
        self.tracing_span = contain(|| level.start(needs_tracing_span)).flatten().or(self.tracing_span.take());
        self.context = Some(level.span.context.clone());
        Poll::Ready(())
    }

    pub(super) fn account(&self) -> Option<&Arc<Account>> {
        self.account.as_ref()
    }

    pub(super) fn finish(&mut self, outcome: Outcome) {
        self.span.finish(outcome);
    }

    pub(super) fn fail(&mut self, error: &impl TracedError) {
        self.span.fail(error);
    }

    /// A stream may go on spending after an error, so the error is only noted and the span stays open.
    pub(super) fn note_error(&self, error: &impl TracedError) {
        let (Some(failure), Some(level)) = (self.span.describe(error), self.span.get()) else { return };
        level.open().note_failure(failure);
    }

    /// A stream may end while it holds a model's reply that it did not read to the end. The span then waits for
    /// the drop, which ends that call first.
    pub(super) fn end_of_stream(&mut self) {
        let waits = self.span.get().is_some_and(|level| {
            level.open().lock().notes.as_mut().is_some_and(|notes| {
                notes.is_completed = true;
                notes.state.has_open_calls(&level.account)
            })
        });
        if !waits {
            self.finish(Outcome::Success);
        }
    }
}

impl InFlight for Running {
    #[inline]
    fn context(&self) -> Option<&Context> {
        self.context.as_ref()
    }

    #[inline]
    fn tracing_span(&self) -> Option<&TracingSpan> {
        self.tracing_span.as_ref()
    }

    fn panicked(&mut self) {
        self.span.panicked();
    }
}

/// What the code inside the level sees, but for its account.
fn place(state: &mut dyn LevelState, config: &Config, budgets: &Budgets, outer: &Enclosing) -> Enclosing {
    let mut inner = config.pass_down(&outer.settings).map_or_else(|| outer.clone(), |own| outer.with_settings(own));
    inner.budgets = outer.budgets.joined(budgets);
    state.place(outer, &mut inner);
    inner
}

struct LevelSpan {
    span: OpenSpan,
    account: Arc<Account>,
    /// The level's own.
    budgets: Budgets,
    is_streamed: bool,
    is_model_call: bool,
}

impl LevelSpan {
    fn open(&self) -> &OpenLevel {
        OpenLevel::of(&self.account).expect("a level's account holds its level")
    }

    /// Starts what is wanted and has not been started, and shows the result to the level's handles.
    fn start(&mut self, needs_tracing_span: bool) -> Option<TracingSpan> {
        let Self { span, account, is_streamed, .. } = self;
        let open = OpenLevel::of(account)?;
        // Starting a span runs samplers and processors, which may use a handle, so the lock is released for it.
        let (start, in_tracing) = open.lock().notes.as_mut().map(|notes| {
            let in_tracing = needs_tracing_span && span.listeners.any();
            let is_needed = span.should_start() || (in_tracing && TracingSpan::is_possible());
            (is_needed.then(|| notes.state.span_start(span, *is_streamed)), in_tracing)
        })?;
        let tracing_span = start.and_then(|start| {
            if in_tracing {
                return span.start_in_tracing(start);
            }
            span.start(start);
            None
        });
        let mut shared = open.lock();
        (shared.span_context, shared.is_recording) = (span.span_context(), span.is_recording);
        shared.captures_content = span.may_want_content();
        shared.notes.iter_mut().for_each(|notes| notes.state.started(span));
        tracing_span
    }
}

impl Finish for LevelSpan {
    fn span(&self) -> &OpenSpan {
        &self.span
    }

    fn adopt(&mut self, caller: &Context) {
        let outer = Enclosing::of(caller);
        self.account.join(outer.account.as_ref());
        let placed = self
            .open()
            .lock()
            .notes
            .as_mut()
            .map(|notes| place(&mut *notes.state, self.span.config(), &self.budgets, outer));
        if let Some(mut inner) = placed {
            inner.account = Some(Arc::clone(&self.account));
            self.span.adopt(caller, inner);
        }
    }

    fn finish(&mut self, outcome: Outcome) {
        let mut shared = self.open().lock();
        let Some(notes) = shared.notes.take() else { return };
        shared.remains = notes.state.remains();
        drop(shared);
        let statement = self.account.close();
        let outcome = match (notes.failure, outcome) {
            (Some(noted), Outcome::Failure(returned)) => {
                Outcome::Failure(Failure { error_type: noted.error_type, ..returned })
            }
            (Some(noted), _) => Outcome::Failure(noted),
            (None, Outcome::Interrupted) if notes.is_completed => notes.state.judge(Outcome::Success),
            (None, outcome) => notes.state.judge(outcome),
        };
        notes.state.end(LevelEnding {
            span: &self.span,
            statement: &statement,
            outcome,
            duration: self.span.started.elapsed(),
            noted: notes.noted,
            own_attributes: notes.own_attributes,
        });
    }
}
