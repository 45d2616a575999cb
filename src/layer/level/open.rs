//! An open level, as the code and the levels beneath it see it.

use std::{
    any::{Any, TypeId},
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{self, Poll},
    time::Duration,
};

use opentelemetry::{KeyValue, Value, trace::SpanContext};

use crate::{
    conventions::{
        Attributes, LevelContent, SpanStart,
        level::{LevelFacts, put_totals},
        metrics::Metric,
        names, upsert,
    },
    model::{Failure, Outcome},
    span::{Enclosing, OpenSpan},
    unwind::lock,
    usage::{Account, BudgetExceeded, Statement, value::bound},
};

/// The most attributes of the user's own on one span.
const MAX_OWN_ATTRIBUTES: usize = 64;

/// The state and the rules of one kind of level. A kind that is only its description has `()`.
pub(crate) trait LevelState: Any + Send {
    /// Learns what is around the level, and may add to what the code inside it sees. It runs again if the caller
    /// proves to be another at the first poll.
    fn place(&mut self, _facts: &mut LevelFacts, _outer: &Enclosing, _inner: &mut Enclosing) {}

    /// Whether the budgets must be asked before the level's own code runs.
    fn is_model_call() -> bool
    where
        Self: Sized,
    {
        false
    }

    /// Asks them, and gives their refusal if there is one. Without `cx` it cannot wait.
    fn poll_admit(
        &mut self,
        _span: &mut OpenSpan,
        _cx: Option<&mut task::Context<'_>>,
    ) -> Poll<Option<BudgetExceeded>> {
        Poll::Ready(None)
    }

    fn span_start(&mut self, facts: &LevelFacts, span: &OpenSpan) -> SpanStart {
        facts.span_start(span.listeners.settings.conventions)
    }

    /// Runs for a model call, once its span has its ids.
    fn started(&mut self, _span: &OpenSpan) {}

    /// Whether model calls beneath the level have not ended.
    fn has_open_calls(&self, account: &Account) -> bool {
        account.sums().calls.open > 0
    }

    /// Corrects how the future or stream ended by what the level was told while it ran.
    fn judge(&self, outcome: Outcome) -> Outcome {
        outcome
    }

    fn end(self: Box<Self>, ending: LevelEnding<'_>) {
        ending.report(&[], |_, _| {});
    }
}

impl LevelState for () {}

/// What every level knows when it ends.
pub(crate) struct LevelEnding<'a> {
    pub(crate) span: &'a OpenSpan,
    pub(crate) statement: &'a Statement,
    pub(crate) outcome: Outcome,
    pub(crate) duration: Duration,
    pub(crate) notes: Notes,
}

impl LevelEnding<'_> {
    /// Records the level's duration, and `counts` with it. Then it ends the span with its totals, the attributes that
    /// `put` adds, and its content.
    pub(crate) fn report(self, counts: &[(&'static Metric, u64)], put: impl FnOnce(&mut Attributes, &Self)) {
        if let Some(instruments) = &self.span.listeners.instruments {
            instruments.record_level(&self.notes.facts, &self.outcome, self.duration, counts);
        }
        if !self.span.is_recording {
            return;
        }
        let mut attributes = Attributes::closing();
        put_totals(&mut attributes, &self.statement.sums);
        put(&mut attributes, &self);
        let Notes { facts, noted, own_attributes, content, .. } = self.notes;
        facts.mcp.into_iter().for_each(|mcp| mcp.put(&mut attributes));
        // The scope's session is the conversation id of every span in it.
        let has_session = || self.span.outer.scope.get(names::SESSION_ID).is_some();
        attributes.extend(noted.into_iter().filter(|it| it.key.as_str() != names::CONVERSATION_ID || !has_session()));
        self.span.end(self.duration, &self.outcome, attributes, own_attributes, |attributes, room| {
            let mut content = content.unwrap_or_default();
            content.result.take_if(|_| self.outcome.error_type().is_some());
            content.record(attributes, room, &self.span.listeners.settings);
        });
    }
}

/// The holder of a level's [`Account`].
pub(crate) struct OpenLevel {
    kind: TypeId,
    /// The id that the user gave a workflow's run. Nodes that start after the workflow has ended have it too.
    pub(crate) run_id: Option<Value>,
    /// Empty until the span has started, and with tracing off.
    pub(crate) span_context: OnceLock<SpanContext>,
    pub(super) is_recording: AtomicBool,
    pub(super) captures_content: AtomicBool,
    /// `None` once the level has ended.
    running: Mutex<Option<(Box<dyn LevelState>, Notes)>>,
}

/// What is noted while a level runs, and written when it ends.
pub(crate) struct Notes {
    pub(crate) facts: LevelFacts,
    pub(crate) content: Option<Box<LevelContent>>,
    pub(super) failure: Option<Failure>,
    /// Whether the level's stream has ended, so that a drop is no interruption.
    pub(super) is_completed: bool,
    /// The attributes that the handle's typed methods have set.
    pub(super) noted: Vec<KeyValue>,
    pub(crate) own_attributes: Vec<KeyValue>,
}

impl OpenLevel {
    pub(super) fn new<L: 'static>(state: impl LevelState, facts: LevelFacts, own_attributes: Vec<KeyValue>) -> Self {
        let (kind, run_id) = (TypeId::of::<L>(), facts.get(names::WORKFLOW_RUN_ID).cloned());
        let (content, failure, is_completed, noted, span_context, is_recording, captures_content) = Default::default();
        let notes = Notes { facts, content, failure, is_completed, noted, own_attributes };
        let running = Mutex::new(Some((Box::new(state) as _, notes)));
        Self { kind, run_id, span_context, is_recording, captures_content, running }
    }

    /// `None` for an attempt's account.
    pub(crate) fn of(account: &Account) -> Option<&Self> {
        account.holder.downcast_ref()
    }

    /// The levels that `enclosing` is inside, from the innermost outwards.
    pub(crate) fn all(enclosing: &Enclosing) -> impl Iterator<Item = &Self> {
        enclosing.accounts().filter_map(|account| Self::of(account))
    }

    /// Whether `L`, such as `Agent`, described the level.
    pub(crate) fn is<L: 'static>(&self) -> bool {
        self.kind == TypeId::of::<L>()
    }

    /// Returns `None` if the level is of another kind, or has ended.
    pub(crate) fn edit<S: LevelState, T>(&self, edit: impl FnOnce(&mut S) -> T) -> Option<T> {
        self.with_state(|state, _| (state as &mut dyn Any).downcast_mut().map(edit))?
    }

    /// Tells the level's handles how its span has started.
    pub(super) fn show(&self, span: &OpenSpan) {
        _ = span.span_context().map(|ids| self.span_context.set(ids));
        self.is_recording.store(span.is_recording, Relaxed);
        self.captures_content.store(span.may_want_content(), Relaxed);
    }

    /// Notes a failure, unless the level has one already.
    pub(super) fn note_failure(&self, failure: Failure) {
        self.with_notes(|notes| _ = notes.failure.get_or_insert(failure));
    }

    pub(crate) fn set_failure(&self, failure: Option<Failure>) {
        self.with_notes(|notes| notes.failure = failure);
    }

    pub(crate) fn with_notes<T>(&self, edit: impl FnOnce(&mut Notes) -> T) -> Option<T> {
        self.with_state(|_, notes| edit(notes))
    }

    pub(super) fn with_state<T>(&self, edit: impl FnOnce(&mut dyn LevelState, &mut Notes) -> T) -> Option<T> {
        lock(&self.running).as_mut().map(|(state, notes)| edit(&mut **state, notes))
    }

    pub(super) fn take_state(&self) -> Option<(Box<dyn LevelState>, Notes)> {
        lock(&self.running).take()
    }
}

pub(crate) fn add_own(own: &mut Vec<KeyValue>, mut attribute: KeyValue) {
    if !names::is_reserved(attribute.key.as_str()) {
        bound(&mut attribute);
        upsert(own, attribute);
        own.truncate(MAX_OWN_ATTRIBUTES);
    }
}
