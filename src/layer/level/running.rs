//! One run of a level, from the start of its span to its end.

use std::sync::Arc;

use opentelemetry::Context;

use super::{Description, LevelEnding, LevelState, OpenLevel};
use crate::{
    config::Config,
    model::{Failure, Outcome},
    span::{Enclosing, Finish, Guard, InFlight, Listeners, OpenSpan, TracedError, TracingSpan},
    unwind::contain,
    usage::{Account, Budgets, CallCounts, Sums},
};

/// A level's span, and the context for the code inside it. With nobody listening there is only the context.
pub struct Running {
    span: Guard<LevelSpan>,
    context: Option<Context>,
    tracing_span: Option<TracingSpan>,
    /// Kept beyond the span's end, for the final totals.
    account: Option<Arc<Account>>,
}

crate::layer::wrapper::opaque_debug!(Running);

impl Running {
    pub(super) fn without_span(context: Option<Context>) -> Self {
        Self { span: Guard::NONE, context, tracing_span: None, account: None }
    }

    /// For a level that nobody listens to. Its settings still reach what is beneath it.
    pub(super) fn unheard(config: &Config, parent: Context) -> Self {
        let outer = Enclosing::of(&parent);
        let inner = config.pass_down(&outer.settings).map(|settings| outer.with_settings(settings).enter(&parent));
        Self::without_span(Some(inner.unwrap_or(parent)))
    }

    pub(super) fn start<S: LevelState>(
        description: Description,
        state: S,
        kind: &str,
        is_streamed: bool,
        listeners: Listeners,
        parent: Context,
    ) -> Self {
        let Description { attributes, config, budgets, is_synchronous, .. } = description;
        let budgets = Budgets::NONE.with(&budgets, || match state.name() {
            Some(name) => format!("{} {name}", kind.to_lowercase()).into(),
            None => kind.to_lowercase().into(),
        });
        let outer = Enclosing::of(&parent);
        let (agent, tool_calls) = (state.agent_name(), state.is_tool_call().into());
        let account = Account::open(outer.account.as_ref(), agent, OpenLevel::new(state, attributes));
        if tool_calls > 0 {
            account.add(Sums::of_calls(CallCounts { tool_calls, ..CallCounts::default() }));
        }
        let ungated = (is_synchronous && outer.gate.is_some()).then(|| outer.without_gate());
        let inner = place(&account, &config, &budgets, ungated.as_ref().unwrap_or(outer));
        let span = OpenSpan::new(config, listeners, &parent, inner);
        let level = LevelSpan { span, account: Arc::clone(&account), budgets, is_streamed };
        let mut running =
            Self { span: Guard::start(|| Some(level)), account: Some(account), ..Self::without_span(None) };
        running.start_span();
        running
    }

    pub(super) fn is_heard(&self) -> bool {
        self.account.is_some()
    }

    /// Takes on the context of a caller that became known only at the first poll.
    pub(super) fn adopt(&mut self, caller: &Context) {
        self.span.get_mut().into_iter().for_each(|level| _ = contain(|| level.adopt(caller)));
        self.start_span();
    }

    fn start_span(&mut self) {
        let Some(level) = self.span.get_mut() else { return };
        let needs_tracing_span = self.tracing_span.is_none();
        self.tracing_span = contain(|| level.start(needs_tracing_span)).flatten().or(self.tracing_span.take());
        self.context = Some(level.span.context.clone());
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

    fn first_poll(&mut self) {
        self.span.first_poll();
    }

    #[inline]
    fn is_refused(&self) -> bool {
        self.span.is_refused()
    }

    fn panicked(&mut self) {
        self.span.panicked();
    }
}

/// What the code inside the level sees.
fn place(account: &Arc<Account>, config: &Config, budgets: &Budgets, outer: &Enclosing) -> Enclosing {
    let mut inner = config.pass_down(&outer.settings).map_or_else(|| outer.clone(), |own| outer.with_settings(own));
    inner.account = Some(Arc::clone(account));
    inner.budgets = outer.budgets.joined(budgets);
    if let Some(level) = OpenLevel::of(account) {
        level.lock().notes.iter_mut().for_each(|notes| notes.state.place(outer, &mut inner));
    }
    inner
}

struct LevelSpan {
    span: OpenSpan,
    account: Arc<Account>,
    /// The level's own.
    budgets: Budgets,
    is_streamed: bool,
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
        self.account.move_to(Enclosing::of(caller).account.as_ref());
        let inner = place(&self.account, self.span.config(), &self.budgets, Enclosing::of(caller));
        self.span.adopt(caller, inner);
    }

    fn is_refused(&self) -> bool {
        self.span.outer().gate.is_some() && self.open().lock().notes.iter().any(|notes| notes.state.is_refused())
    }

    fn finish(&mut self, outcome: Outcome) {
        let mut shared = self.open().lock();
        let Some(notes) = shared.notes.take() else { return };
        shared.remains = notes.state.remains();
        drop(shared);
        self.account.close();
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
            account: &self.account,
            outcome,
            duration: self.span.started.elapsed(),
            noted: notes.noted,
            own_attributes: notes.own_attributes,
        });
    }
}
