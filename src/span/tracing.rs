//! Keeping the context through everyday `tracing` code.
//!
//! Entering a `tracing` span makes `tracing-opentelemetry` replace the whole context with the one that the span was
//! created in. So a level is itself a `tracing` span, which `in_current_span` and `Buffer` then carry. And each of our
//! layers notes the context that it attaches, so that it can be found again when an older span hides it.

use std::{
    cell::RefCell,
    sync::{Arc, OnceLock},
};

use opentelemetry::{
    Context, ContextGuard,
    trace::{SpanBuilder, SpanContext, SpanKind, TraceContextExt},
};
pub(super) use tracing::span::Id as SpanId;
use tracing::{Level, Metadata, Span, dispatcher, field::Value, level_filters::LevelFilter, span::EnteredSpan};
use tracing_core::{Kind, callsite::DefaultCallsite, field::FieldSet, identify_callsite};
use tracing_opentelemetry::{OpenTelemetrySpanExt, get_otel_context};

use super::Enclosing;

static CALLSITE: DefaultCallsite = DefaultCallsite::new(&METADATA);
// It names no file or module, which `tracing-opentelemetry` would put on every span.
static METADATA: Metadata<'static> =
    Metadata::new("genai", "tower_genai", Level::INFO, None, None, None, FIELDS, Kind::SPAN);
const FIELDS: FieldSet = FieldSet::new(&["otel.name", "otel.kind"], identify_callsite!(&CALLSITE));

thread_local! {
    /// The context that our innermost layer has attached, and the `tracing` span that was current then.
    static ATTACHED: RefCell<Option<(Context, Option<SpanId>)>> = const { RefCell::new(None) };
}

/// A level's span as `tracing` knows it.
pub(crate) struct TracingSpan(Span);

/// Left in the context of a span that only carries it: the span that was current, which stays the parent of ours.
struct Carried {
    span: SpanContext,
    carrier_id: Arc<OnceLock<opentelemetry::SpanId>>,
}

impl TracingSpan {
    /// The most attributes that a span has only because `tracing-opentelemetry` made it.
    pub(super) const ADDED_ATTRIBUTES: usize = 5;

    /// Whether the process has a `tracing` subscriber at all.
    #[inline]
    pub(crate) fn is_possible() -> bool {
        LevelFilter::current() != LevelFilter::OFF
    }

    /// A span whose only job is to carry `context`.
    pub(crate) fn carrying(context: &Context, name: &str) -> Option<Self> {
        let span = Self::create(name, None)?;
        let carrier_id = Arc::new(OnceLock::new());
        let carried = Carried { span: context.span().span_context().clone(), carrier_id: Arc::clone(&carrier_id) };
        _ = span.set_parent(context.with_value(carried));
        _ = bridged_context(&span).map(|inside| carrier_id.set(inside.span().span_context().span_id()));
        Some(Self(span))
    }

    /// Whether the current `tracing` span is one that OpenTelemetry sees.
    pub(crate) fn is_bridged() -> bool {
        Self::is_possible() && bridged_context(&Span::current()).is_some()
    }

    /// A span as `builder` describes it, and its context if `tracing-opentelemetry` has started it.
    pub(super) fn starting(parent: &Context, builder: &SpanBuilder) -> Option<(Self, Option<Context>)> {
        let span = Self::create(&builder.name, builder.span_kind.as_ref())?;
        if span.set_parent(parent.clone()).is_ok() {
            for attribute in builder.attributes.iter().flatten() {
                span.set_attribute(attribute.key.clone(), attribute.value.clone());
            }
        }
        // A layer that was given no real tracer repeats the parent's ids.
        let is_new = |context: &Context| context.span().span_context() != parent.span().span_context();
        let context = bridged_context(&span).filter(is_new);
        Some((Self(span), context))
    }

    /// Inside a span that OpenTelemetry sees, the application's filter is passed over. A filter such as `app=info`
    /// would otherwise make spawned work lose its scope and its totals.
    fn create(name: &str, kind: Option<&SpanKind>) -> Option<Span> {
        if !Self::is_possible() {
            return None;
        }
        // This registers the callsite. Its answer is not used, since it may be that of another thread's subscriber.
        CALLSITE.interest();
        let is_enabled = || dispatcher::get_default(|current| current.enabled(&METADATA));
        if !Self::is_bridged() && !is_enabled() {
            return None;
        }
        let mut fields = METADATA.fields().iter();
        let (name_field, kind_field) = (fields.next()?, fields.next()?);
        let kind = match kind {
            Some(SpanKind::Client) => Some(&"client" as &dyn Value),
            Some(SpanKind::Server) => Some(&"server" as &dyn Value),
            _ => None,
        };
        let values = [(&name_field, Some(&name as &dyn Value)), (&kind_field, kind)];
        Some(Span::new(&METADATA, &METADATA.fields().value_set(&values)))
    }
}

fn bridged_context(span: &Span) -> Option<Context> {
    span.with_subscriber(|(id, subscriber)| get_otel_context(id, subscriber))?
}

#[inline]
pub(super) fn current_span() -> Option<SpanId> {
    TracingSpan::is_possible().then(|| dispatcher::get_default(|current| current.current_span().id().cloned()))?
}

/// If the span of `current` is a carrier, puts the span that it stands for in its place.
pub(super) fn step_out_of_carrier(current: &mut Context) {
    if let Some(carried) = current.get::<Carried>()
        && carried.span.is_valid()
        && carried.carrier_id.get() == Some(&current.span().span_context().span_id())
    {
        *current = current.with_remote_span_context(carried.span.clone());
    }
}

/// The context that our innermost layer attached, if a `tracing` span that was entered since has replaced it.
#[inline]
pub(super) fn hidden_context(current: &Context) -> Option<Context> {
    if !TracingSpan::is_possible() {
        return None;
    }
    ATTACHED.with_borrow(|attached| {
        let (context, span) = attached.as_ref()?;
        (!Enclosing::is_same_in(context, current) && *span != current_span()).then(|| context.clone())
    })
}

/// Undoes [`attach`] when it is dropped. The fields are in the order of undoing.
pub(super) struct Attached {
    _noted: Option<Noted>,
    _context: ContextGuard,
    _span: Option<EnteredSpan>,
}

/// What [`ATTACHED`] held before.
struct Noted(Option<(Context, Option<SpanId>)>);

impl Drop for Noted {
    fn drop(&mut self) {
        ATTACHED.replace(self.0.take());
    }
}

/// Enters `span`, and then makes `context` the current one.
pub(super) fn attach(context: &Context, span: Option<&TracingSpan>) -> Attached {
    let _span = span.map(|span| span.0.clone().entered());
    let _noted = TracingSpan::is_possible().then(|| Noted(ATTACHED.replace(Some((context.clone(), current_span())))));
    Attached { _noted, _context: context.clone().attach(), _span }
}
