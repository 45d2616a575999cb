use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

use opentelemetry::{
    Context, Key, KeyValue, SpanId,
    trace::{Span, SpanBuilder, SpanContext, Status, TraceContextExt},
};
use smallvec::SmallVec;

use super::{
    Enclosing, Listeners, TracedError, TracingSpan, failure, own_first::OwnAttributesFirst, warn_of_lost_context,
    with_baggage_of,
};
use crate::{
    config::Config,
    conventions::{Attributes, SpanStart, names, openinference, scope},
    model::{Failure, Outcome, bounded},
    unwind::contain,
    usage::ScopeAttributes,
};

/// The SDK's default limit. It drops the newest attributes, so the ones that matter are written first.
const MAX_ATTRIBUTES: usize = 128;
const MAX_NAME_BYTES: usize = 1088;

/// One call of a layer that somebody listens to, with its span if spans are wanted.
pub(crate) struct OpenSpan {
    /// The context for the code inside the call.
    pub(crate) context: Context,
    pub(crate) listeners: Listeners,
    pub(crate) is_recording: bool,
    pub(crate) started: Instant,
    started_at: SystemTime,
    pub(crate) config: Config,
    /// False until the first poll, if the call may be beneath a `Buffer`. Its caller may have opted out of content.
    knows_caller: AtomicBool,
    /// What the layers around this one have established.
    pub(crate) outer: Enclosing,
    /// `None` until the span has been started.
    pub(crate) started_with: Option<StartedWith>,
}

pub(crate) struct StartedWith {
    parent: SpanId,
    scope: ScopeAttributes,
    attribute_count: usize,
    /// `None` if `tracing-opentelemetry` made the span.
    own: Option<OwnAttributesFirst>,
    /// The keys that the user may yet repeat. The SDK would export both values.
    keys: SmallVec<[Key; 4]>,
}

impl OpenSpan {
    /// Starts the clock, but not yet the span. `inner` is what the layer establishes for the code inside it.
    #[inline(always)]
    pub(crate) fn new(config: Config, listeners: Listeners, parent: &Context, inner: Enclosing) -> Self {
        let (context, outer) = (inner.enter(parent), Enclosing::of(parent).clone());
        let (knows_caller, is_recording, started_with) = (AtomicBool::new(!super::caller_may_differ()), false, None);
        // The wall clock can jump, so it gives only the start, and durations come from the monotonic one.
        let (started, started_at) = (Instant::now(), SystemTime::now());
        Self { context, listeners, is_recording, started, started_at, config, knows_caller, outer, started_with }
    }

    /// What this layer has established for the code inside it.
    #[inline]
    pub(crate) fn inner(&self) -> &Enclosing {
        Enclosing::of(&self.context)
    }

    /// The time that a call waited for its budget is not the model's.
    pub(crate) fn restart_clock(&mut self) {
        (self.started, self.started_at) = (Instant::now(), SystemTime::now());
    }

    /// Whether spans are wanted and this one has not been started.
    pub(crate) fn should_start(&self) -> bool {
        self.listeners.wants_spans && self.started_with.is_none()
    }

    pub(crate) fn confirm_caller(&self) {
        self.knows_caller.store(true, Relaxed);
    }

    fn takes_content(&self) -> bool {
        self.is_recording && self.listeners.wants_spans && self.listeners.settings.content.on_spans()
    }

    pub(crate) fn wants_content(&self) -> bool {
        self.knows_caller.load(Relaxed) && (self.takes_content() || self.listeners.logger.is_some())
    }

    /// Whether content is wanted now, or may be once the caller is known.
    pub(crate) fn may_want_content(&self) -> bool {
        self.takes_content() || self.listeners.logger.is_some() || Listeners::callers_may_want_content()
    }

    /// The span's own ids, if it has been started.
    pub(crate) fn span_context(&self) -> Option<SpanContext> {
        self.started_with.as_ref().map(|_| self.context.span().span_context().clone()).filter(SpanContext::is_valid)
    }

    #[inline]
    pub(crate) fn start(&mut self, start: SpanStart) {
        let builder = self.builder(start);
        self.start_with_own_tracer(builder);
    }

    /// Starts the span as a `tracing` span too, so that `tracing` code inside it finds and carries its context.
    pub(crate) fn start_in_tracing(&mut self, start: SpanStart) -> Option<TracingSpan> {
        if !self.should_start() {
            return TracingSpan::carrying(&self.context, &start.name);
        }
        let builder = self.builder(start);
        if !TracingSpan::is_possible() {
            self.start_with_own_tracer(builder);
            return None;
        }
        if !self.listeners.shares_provider_with_tracing() {
            let name = ["tracing in ", &builder.name].concat();
            self.start_with_own_tracer(builder);
            return TracingSpan::carrying(&self.context, &name);
        }
        let (tracing_span, bridged) = TracingSpan::starting(&self.context, &builder).unzip();
        match (bridged.flatten(), &mut self.started_with) {
            (Some(context), Some(start)) => {
                start.attribute_count += TracingSpan::ADDED_ATTRIBUTES;
                context.span().set_attribute(KeyValue::new(names::BRIDGED, true));
                (self.is_recording, self.context) = (context.span().is_recording(), context.clone());
            }
            _ => self.start_with_own_tracer(builder),
        }
        tracing_span
    }

    #[inline]
    fn builder(&mut self, start: SpanStart) -> SpanBuilder {
        let SpanStart { mut name, kind, mut attributes, has_handle } = start;
        if name.len() > MAX_NAME_BYTES {
            name = bounded(&name, MAX_NAME_BYTES).into_owned().into();
        }
        attributes.bound();
        let scope = self.outer.scope.clone();
        attributes.extend(scope::identity(&scope));
        let attributes = attributes.named_for(self.listeners.settings.conventions);
        let may_repeat = has_handle || scope::others(&scope).next().is_some() || super::caller_may_differ();
        let keys = if may_repeat { attributes.iter().map(|it| it.key.clone()).collect() } else { SmallVec::new() };
        let parent = self.context.span().span_context().span_id();
        self.started_with = Some(StartedWith { parent, scope, attribute_count: attributes.len(), own: None, keys });
        SpanBuilder {
            name,
            span_kind: Some(kind),
            start_time: Some(self.started_at),
            attributes: Some(attributes),
            ..SpanBuilder::default()
        }
    }

    #[inline]
    fn start_with_own_tracer(&mut self, builder: SpanBuilder) {
        let span = self.listeners.start(builder, &self.context);
        self.is_recording = span.is_recording();
        let span = OwnAttributesFirst::new(span);
        self.context = self.context.with_span(span.clone());
        if let Some(start) = &mut self.started_with {
            start.own = Some(span);
        }
    }

    /// Moves the call to a caller that became known late. A span cannot change its parent, so it gets a link.
    pub(crate) fn adopt(&mut self, caller: &Context, inner: Enclosing) {
        inner.correct(&self.context);
        self.outer = Enclosing::of(caller).clone();
        self.listeners = Listeners::find(&self.config, caller);
        let Some(start) = &self.started_with else {
            self.context = inner.enter(caller);
            return;
        };
        self.context = with_baggage_of(caller, inner.enter(&self.context));
        let caller = caller.span().span_context().clone();
        if caller.is_valid() && caller.span_id() != start.parent {
            self.context.span().add_link(caller, Vec::new());
            warn_of_lost_context(&self.listeners.settings);
        }
    }

    pub(crate) fn describe(&self, error: &impl TracedError) -> Failure {
        failure::describe(error, &self.listeners.settings)
    }

    pub(crate) fn time_after(&self, duration: Duration) -> SystemTime {
        self.started_at + duration
    }

    /// Ends the span with, in this order: `attributes`, the outcome, the user's own, the scope's, and `content`,
    /// which is told how many attributes it has room for.
    pub(crate) fn end(
        &self,
        duration: Duration,
        outcome: &Outcome,
        mut attributes: Attributes,
        own: Vec<KeyValue>,
        content: impl FnOnce(&mut Attributes, usize),
    ) {
        let Some(start) = self.started_with.as_ref().filter(|_| self.is_recording) else { return };
        let (span, settings, scope) = (self.context.span(), &self.listeners.settings, &self.outer.scope);
        match outcome {
            Outcome::Success => {}
            Outcome::Interrupted => attributes.put(names::INTERRUPTED, true),
            Outcome::Failure(failure) => {
                attributes.put(names::ERROR_TYPE, failure.error_type.clone());
                span.add_event("exception", failure::exception(failure, settings));
                span.set_status(Status::error(failure.error_type.clone()));
            }
        }
        if !scope.is(&start.scope) {
            let is_new = |late: &KeyValue| scope::identity(&start.scope).all(|early| early != *late);
            attributes.extend_unless_set(scope::identity(scope).filter(is_new));
        }
        let is_free = |attribute: &KeyValue| !start.keys.contains(&attribute.key);
        attributes.extend_unless_set(own.into_iter().filter(is_free));
        attributes.extend_unless_set(scope::others(scope).filter(|&attribute| is_free(attribute)).cloned());
        attributes.bound();
        if settings.conventions.openinference {
            openinference::metadata(&mut attributes, scope::others(scope));
        }
        if self.takes_content() && self.wants_content() {
            let room = MAX_ATTRIBUTES.saturating_sub(start.attribute_count + attributes.len());
            contain(|| content(&mut attributes, room));
        }
        let (attributes, ended_at) = (attributes.named_for(settings.conventions), self.time_after(duration));
        if let Some(own) = &start.own {
            own.end_with(attributes, ended_at);
        } else {
            span.set_attributes(attributes);
            span.end_with_timestamp(ended_at);
        }
    }

    /// A span beneath this one and in the same scope, which has yet to be started.
    pub(crate) fn child(&self) -> Self {
        Self::new(self.config.clone(), self.listeners.clone(), &self.context, self.outer.clone())
    }

    /// Records a whole child, for the same time as this span.
    pub(crate) fn record_child(&self, start: SpanStart, duration: Duration) {
        let mut child = Self { started_at: self.started_at, ..self.child() };
        child.start(start);
        child.end(duration, &Outcome::Success, Attributes::default(), Vec::new(), |_, _| {});
    }
}
