//! Telling whose call it is: that of the context in which a future was made, or of the one that first polls it.
//!
//! Neither is always right. A `Buffer` makes the future on its worker, whose context is empty or too shallow, and
//! `spawn` polls it on a task that has none. So the context of the first poll wins unless it has lost something.

use std::{borrow::Cow, sync::Arc};

use opentelemetry::{
    Context, SpanId, TraceId,
    baggage::{Baggage, BaggageExt},
    trace::TraceContextExt,
};

use super::{Enclosing, TracingSpan, caller_may_differ, tracing};
use crate::config::Settings;

/// The current context, to carry to another task with `with_context`.
///
/// It is `opentelemetry::Context::current()`, but keeps the scope and the levels even inside a `tracing` span that was
/// created outside them.
#[inline]
pub fn current_context() -> Context {
    let mut current = Context::current();
    if TracingSpan::is_possible() {
        tracing::step_out_of_carrier(&mut current);
        restore_hidden(&mut current);
    }
    current
}

/// Puts back what our innermost layer established, if a `tracing` span has replaced it since.
fn restore_hidden(current: &mut Context) {
    let Some(hidden) = tracing::hidden_context(current) else { return };
    // A span that was made in another scope must not move this scope's calls there.
    let (own, spans) = (Enclosing::of(&hidden), Enclosing::of(current));
    let is_in_other_scope = !spans.scope.is_within(&own.scope);
    if own.is_within(spans) || is_in_other_scope {
        *current = with_baggage_of(&hidden, own.clone().enter(current));
    }
}

/// Makes `work` run in the [current context](current_context), on whichever thread it is called.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// use tower_genai::{Tool, carry_context};
///
/// let read = carry_context(|| Tool::new("read_file").run_sync(|| std::fs::read_to_string("Cargo.toml")));
/// let text = tokio::task::spawn_blocking(read).await??;
/// # Ok(()) }
/// ```
pub fn carry_context<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let context = current_context();
    move || {
        let _attached = tracing::attach(&context, None);
        work()
    }
}

/// `context`, with the baggage of `source` added to its own.
pub(crate) fn with_baggage_of(source: &Context, context: Context) -> Context {
    if source.baggage().is_empty() {
        return context;
    }
    let members = context.baggage().iter().chain(source.baggage());
    context.with_baggage(members.map(|(key, entry)| (key.clone(), entry.clone())).collect::<Baggage>())
}

/// Says once what has been lost beneath a `Buffer`, and how to keep it.
pub(crate) fn warn_of_lost_context(settings: &Settings) {
    settings.warn(
        "a layer was called outside its caller's context, so its span is linked to the caller's instead of being its \
         child, and its headers lack the caller's trace and baggage; for a Buffer, write \
         `.layer(CarryContextLayer::new(BufferLayer::new(size)))`, and otherwise make the call inside the caller's \
         span, as `oneshot` does",
    );
}

/// The parent of a call that is made in `ambient`. `explicit` is one that the user gave.
#[inline]
pub(crate) fn parent_context<'a>(explicit: Option<&Context>, ambient: &'a Context) -> Cow<'a, Context> {
    explicit.map_or(Cow::Borrowed(ambient), |given| Cow::Owned(overriding(given, ambient)))
}

/// Where a layer's future was made. It is kept only until the first poll.
pub(crate) struct Origin {
    made_in: Context,
    /// The current `tracing` span, if the call may have come through a `Buffer`, which carries only that.
    tracing_span: Option<tracing::SpanId>,
    /// A parent that the user gave.
    explicit: Option<Box<Context>>,
}

impl Origin {
    #[inline(always)]
    pub(crate) fn new(made_in: Context, explicit: Option<Context>) -> Self {
        let tracing_span = caller_may_differ().then(tracing::current_span).flatten();
        Self { made_in, tracing_span, explicit: explicit.map(Box::new) }
    }

    #[inline]
    pub(crate) fn here(explicit: Option<Context>) -> Self {
        Self::new(current_context(), explicit)
    }

    /// The parent, as far as it is known before the first poll.
    #[inline]
    pub(crate) fn parent(&self) -> Cow<'_, Context> {
        parent_context(self.explicit.as_deref(), &self.made_in)
    }

    /// At a service's first poll: the parent, if it now proves to be another than at `call`.
    #[inline]
    pub(crate) fn caller(&self) -> Option<Context> {
        let is_unchanged = |polled_in: &Context| {
            Enclosing::is_same_in(&self.made_in, polled_in)
                && ids(polled_in).1 == ids(&self.made_in).1
                && self.made_in.baggage().is_empty() == polled_in.baggage().is_empty()
        };
        if Context::map_current(|polled_in| is_unchanged(polled_in) && tracing::hidden_context(polled_in).is_none()) {
            return None;
        }
        let polled_in = current_context();
        (!is_unchanged(&polled_in) && self.is_continued_by(&polled_in)).then(|| self.parent_in(polled_in))
    }

    /// At a block's first poll: its parent.
    ///
    /// A service's call stays in its trace wherever it is polled, whereas a block goes where `with_context` puts it.
    pub(crate) fn parent_of_block(self) -> Context {
        let polled_in = current_context();
        let is_moved = ![TraceId::INVALID, ids(&self.made_in).0].contains(&ids(&polled_in).0);
        if is_moved || self.is_continued_by(&polled_in) {
            self.parent_in(polled_in)
        } else {
            self.parent().into_owned()
        }
    }

    /// Whether `caller` has a span that was not current here, or a scope or baggage if those matter.
    pub(crate) fn misses_part_of(&self, caller: &Context, sends_baggage: bool) -> bool {
        let misses_span = ![SpanId::INVALID, ids(&self.made_in).1].contains(&ids(caller).1);
        let misses_baggage = !Enclosing::of(caller).scope.is(&Enclosing::as_entered(&self.made_in).scope)
            || (self.made_in.baggage().is_empty() && !caller.baggage().is_empty());
        self.explicit.is_none() && (misses_span || (sends_baggage && misses_baggage))
    }

    fn is_continued_by(&self, polled_in: &Context) -> bool {
        let Self { made_in, .. } = self;
        let is_inside = |trace: TraceId, later: &Enclosing| {
            [TraceId::INVALID, trace].contains(&ids(made_in).0) && later.is_within(Enclosing::of(made_in))
        };
        let later = Enclosing::of(polled_in);
        let has_lost_nothing = is_inside(ids(polled_in).0, later)
            && (made_in.baggage().is_empty() || !polled_in.baggage().is_empty())
            && (!made_in.is_telemetry_suppressed() || polled_in.is_telemetry_suppressed());
        let came_through_buffer = || {
            self.tracing_span.is_some()
                && self.tracing_span == tracing::current_span()
                && Enclosing::find(polled_in).is_some()
        };
        has_lost_nothing
            || later.overridden.as_deref().is_some_and(|(trace, overridden)| is_inside(*trace, overridden))
            || came_through_buffer()
    }

    fn parent_in(&self, ambient: Context) -> Context {
        self.explicit.as_ref().map(|given| overriding(given, &ambient)).unwrap_or(ambient)
    }
}

/// An explicit parent wins over `ambient`. The reporting rules, the budgets and an opt-out of content still apply.
fn overriding(explicit: &Context, ambient: &Context) -> Context {
    let (mut enclosing, mut overridden) = (Enclosing::of(explicit).clone(), Enclosing::of(ambient).clone());
    enclosing.reporting = overridden.reporting.clone().or(enclosing.reporting);
    enclosing.settings = enclosing.settings.with_opt_out_of(&overridden.settings);
    enclosing.budgets = enclosing.budgets.joined(&overridden.budgets);
    (enclosing.turn, enclosing.call) = (overridden.turn.clone(), enclosing.call.or(overridden.call.clone()));
    overridden.overridden = None;
    enclosing.overridden = Some(Arc::new((ids(ambient).0, overridden)));
    enclosing.enter(explicit)
}

#[inline]
fn ids(context: &Context) -> (TraceId, SpanId) {
    let span = context.span();
    (span.span_context().trace_id(), span.span_context().span_id())
}
