//! An open level, as the code and the levels beneath it see it.

use std::{
    any::{Any, TypeId},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{self, Poll},
    time::Duration,
};

use opentelemetry::{KeyValue, trace::SpanContext};

use crate::{
    conventions::{Attributes, LevelContent, SpanStart, level::put_totals, names},
    model::{Destination, Failure, Outcome},
    span::{Enclosing, OpenSpan},
    unwind::lock,
    usage::{Account, BudgetExceeded, Statement, Sums, value::bound},
};

/// The most attributes of the user's own on one span.
const MAX_OWN_ATTRIBUTES: usize = 64;

/// The state and the rules of one kind of level.
pub(crate) trait LevelState: Any + Send {
    /// The name that the calls beneath are attributed to, if the level is an agent.
    fn agent_name(&self) -> Option<Arc<str>> {
        None
    }

    /// Whether the level counts as a tool call in the totals.
    fn is_tool_call(&self) -> bool {
        false
    }

    /// Learns what is around the level, and may add to what the code inside it sees. It runs again if the caller
    /// proves to be another at the first poll.
    fn place(&mut self, _outer: &Enclosing, _inner: &mut Enclosing) {}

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

    fn span_start(&mut self, span: &OpenSpan, is_streamed: bool) -> SpanStart;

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

    /// The id that the user gave a workflow's run. Nodes that start after the workflow has ended have it too.
    fn run_id(&self) -> Option<Arc<str>> {
        None
    }

    fn end(self: Box<Self>, ending: LevelEnding<'_>);
}

/// What every level knows when it ends.
pub(crate) struct LevelEnding<'a> {
    pub(crate) span: &'a OpenSpan,
    pub(crate) statement: &'a Statement,
    pub(crate) outcome: Outcome,
    pub(crate) duration: Duration,
    pub(super) noted: Vec<KeyValue>,
    pub(crate) own_attributes: Vec<KeyValue>,
}

impl LevelEnding<'_> {
    /// Measures a client's operation for which the conventions have no metric of its own.
    pub(crate) fn record_operation(&self, operation: &'static str, model: Option<&str>, remote: Option<&Destination>) {
        if let Some(instruments) = &self.span.listeners.instruments {
            instruments.record_operation(operation, model, remote, &self.outcome, self.duration);
        }
    }

    /// Ends the span with its totals, the attributes that `put` adds, and its content.
    pub(crate) fn end_span(self, content: LevelContent, put: impl FnOnce(&mut Attributes, &Sums, &Outcome)) {
        if !self.span.is_recording {
            return;
        }
        let (mut attributes, sums) = (Attributes::passing(), &self.statement.sums);
        put_totals(&mut attributes, sums);
        put(&mut attributes, sums, &self.outcome);
        attributes.extend(self.noted);
        self.span.end(self.duration, &self.outcome, attributes, self.own_attributes, |attributes, room| {
            content.record(attributes, room, &self.span.listeners.settings);
        });
    }
}

/// The holder of a level's [`Account`].
pub(crate) struct OpenLevel {
    kind: TypeId,
    pub(crate) run_id: Option<Arc<str>>,
    /// Empty until the span has started, and with tracing off.
    pub(crate) span_context: OnceLock<SpanContext>,
    pub(super) is_recording: AtomicBool,
    pub(super) captures_content: AtomicBool,
    /// `None` once the level has ended.
    notes: Mutex<Option<Notes>>,
}

/// What is noted while a level runs, and written when it ends.
pub(super) struct Notes {
    pub(super) state: Box<dyn LevelState>,
    pub(super) failure: Option<Failure>,
    /// Whether the level's stream has ended, so that a drop is no interruption.
    pub(super) is_completed: bool,
    /// The attributes that the handle's typed methods have set.
    pub(super) noted: Vec<KeyValue>,
    pub(super) own_attributes: Vec<KeyValue>,
}

impl OpenLevel {
    pub(super) fn new<S: LevelState>(state: S, own_attributes: Vec<KeyValue>) -> Self {
        let (kind, run_id, state) = (TypeId::of::<S>(), state.run_id(), Box::new(state));
        let notes = Notes { state, failure: None, is_completed: false, noted: Vec::new(), own_attributes };
        let (span_context, is_recording, captures_content) = Default::default();
        Self { kind, run_id, span_context, is_recording, captures_content, notes: Mutex::new(Some(notes)) }
    }

    /// `None` for an attempt's account.
    pub(crate) fn of(account: &Account) -> Option<&Self> {
        account.holder.downcast_ref()
    }

    /// The levels that `enclosing` is inside, from the innermost outwards.
    pub(crate) fn all(enclosing: &Enclosing) -> impl Iterator<Item = &Self> {
        enclosing.accounts().filter_map(|account| Self::of(account))
    }

    pub(crate) fn is<S: LevelState>(&self) -> bool {
        self.kind == TypeId::of::<S>()
    }

    /// Returns `None` if the level is of another kind, or has ended.
    pub(crate) fn edit<S: LevelState, T>(&self, edit: impl FnOnce(&mut S) -> T) -> Option<T> {
        self.with_notes(|notes| (&mut *notes.state as &mut dyn Any).downcast_mut().map(edit))?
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

    pub(super) fn with_notes<T>(&self, edit: impl FnOnce(&mut Notes) -> T) -> Option<T> {
        lock(&self.notes).as_mut().map(edit)
    }

    pub(super) fn take_notes(&self) -> Option<Notes> {
        lock(&self.notes).take()
    }
}

pub(crate) fn add_own(own: &mut Vec<KeyValue>, mut attribute: KeyValue) {
    if !names::is_reserved(attribute.key.as_str()) {
        bound(&mut attribute);
        upsert(own, attribute);
        own.truncate(MAX_OWN_ATTRIBUTES);
    }
}

/// Sets an attribute in a list. The SDK would export a repeated key twice.
pub(super) fn upsert(list: &mut Vec<KeyValue>, attribute: KeyValue) {
    match list.iter_mut().find(|known| known.key == attribute.key) {
        Some(known) => *known = attribute,
        None => list.push(attribute),
    }
}
