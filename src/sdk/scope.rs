use std::time::Duration;

use foldhash::HashMap;
use opentelemetry::{Context, SpanId, TraceId, trace::Span as _};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{Span, SpanData, SpanLimits, SpanProcessor},
};

use super::{attribute, is_ours, root_content::RootContent, shards::Shards};
use crate::{conventions, span::Enclosing, usage::ScopeAttributes};

/// The most open spans in one shard. A span past it is exported as it is.
const MAX_SPANS: usize = 16_384;

/// Puts the attributes of the [`Scope`](crate::Scope) in which a span started on other libraries' spans too.
///
/// They are added when the span has ended, so a span's own value for a key wins, no key is repeated, and they take
/// only the room that the span left under the attribute limit. The processor must therefore **wrap** the one that
/// exports.
///
/// With content capture on, it also gives the application's root span, such as `POST /chat`, the input and output of
/// the outermost agent or workflow beneath it, as `input.value` and `output.value`. Backends list a trace by its root.
/// A root that ends before that agent is exported when the agent ends, or at a flush.
#[derive(Debug)]
pub struct ScopeProcessor<P> {
    inner: P,
    open: Shards<OpenSpans>,
    attribute_limit: u32,
}

/// A trace's spans share a shard.
#[derive(Default)]
struct OpenSpans {
    scopes: HashMap<(TraceId, SpanId), ScopeAttributes>,
    roots: RootContent,
}

impl<P> ScopeProcessor<P> {
    /// Wraps the processor that exports.
    pub fn new(inner: P) -> Self {
        let attribute_limit = SpanLimits::default().max_attributes_per_span;
        Self { inner, open: Shards::default(), attribute_limit }
    }

    /// Sets the provider's limit on a span's attributes, if it is not the default of 128.
    #[must_use]
    pub fn attribute_limit(mut self, limit: u32) -> Self {
        self.attribute_limit = limit;
        self
    }

    fn apply(&self, scope: &ScopeAttributes, span: &mut SpanData) {
        for new in conventions::scope::all(scope) {
            if attribute(span, new.key.as_str()).is_some() {
                continue;
            }
            if span.attributes.len() < self.attribute_limit as usize {
                span.attributes.push(new);
            } else {
                span.dropped_attributes_count = span.dropped_attributes_count.saturating_add(1);
            }
        }
    }
}

impl<P: SpanProcessor> ScopeProcessor<P> {
    fn release_roots(&self) {
        let waiting = self.open.lock_each().flat_map(|mut open| open.roots.take_waiting(self.attribute_limit));
        Vec::from_iter(waiting).into_iter().for_each(|span| self.inner.on_end(span));
    }
}

impl<P: SpanProcessor> SpanProcessor for ScopeProcessor<P> {
    fn on_start(&self, span: &mut Span, cx: &Context) {
        let scope = &Enclosing::of(cx).scope;
        let (trace, id) = (span.span_context().trace_id(), span.span_context().span_id());
        let mut open = self.open.lock(trace.to_bytes());
        if scope.iter().next().is_some() && open.scopes.len() < MAX_SPANS {
            open.scopes.insert((trace, id), scope.clone());
        }
        open.roots.on_start(span, cx);
        drop(open);
        self.inner.on_start(span, cx);
    }

    fn on_end(&self, mut span: SpanData) {
        let (trace, id) = (span.span_context.trace_id(), span.span_context.span_id());
        let mut open = self.open.lock(trace.to_bytes());
        if let Some(scope) = open.scopes.remove(&(trace, id))
            && !is_ours(&span)
        {
            self.apply(&scope, &mut span);
        }
        let released = open.roots.on_end(span, self.attribute_limit);
        drop(open);
        released.into_iter().flatten().for_each(|span| self.inner.on_end(span));
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.release_roots();
        self.inner.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.release_roots();
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}
