use std::time::Duration;

use foldhash::HashMap;
use opentelemetry::{Context, KeyValue, SpanId, TraceId, trace::Span as _};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{Span, SpanData, SpanLimits, SpanProcessor},
};

use super::{
    attribute, is_ours,
    root_content::RootContent,
    shards::{MAX_SPANS, Shards},
};
use crate::{conventions, span::Enclosing, usage::ScopeAttributes};

/// Puts the attributes of the [`Scope`](crate::Scope) in which a span started on other libraries' spans too.
///
/// They are added when the span has ended, so a span's own value for a key wins, no key is repeated, and they take
/// only the room that the span left under the attribute limit. The processor must therefore **wrap** the one that
/// exports.
///
/// With content capture on, it also gives the application's root span, such as `POST /chat`, the input and output of
/// the outermost agent or workflow beneath it, as `input.value` and `output.value`. Backends list a trace by its root.
/// A root that ends before that agent is exported when the agent ends, or at a flush.
///
/// It follows about a million open spans at most, and exports further ones unchanged.
#[derive(Debug)]
pub struct ScopeProcessor<P> {
    inner: P,
    open: Shards<OpenSpans>,
    attribute_limit: u32,
}

#[derive(Default)]
struct OpenSpans {
    scopes: HashMap<(TraceId, SpanId), ScopeAttributes>,
    roots: RootContent,
}

impl<P> ScopeProcessor<P> {
    /// Wraps the processor that exports.
    pub fn new(inner: P) -> Self {
        Self { inner, open: Shards::new(), attribute_limit: SpanLimits::default().max_attributes_per_span }
    }

    /// Sets the provider's limit on a span's attributes, if it is not the default of 128.
    #[must_use]
    pub fn attribute_limit(mut self, limit: u32) -> Self {
        self.attribute_limit = limit;
        self
    }

    /// A flush must not leave an ended span behind.
    fn take_waiting_roots(&self) -> Vec<SpanData> {
        self.open.lock_each().flat_map(|mut open| open.roots.take_waiting(self.attribute_limit)).collect()
    }
}

impl<P: SpanProcessor> SpanProcessor for ScopeProcessor<P> {
    fn on_start(&self, span: &mut Span, cx: &Context) {
        let scope = &Enclosing::of(cx).scope;
        let (trace, id) = (span.span_context().trace_id(), span.span_context().span_id());
        let mut open = self.open.lock(trace);
        if scope.iter().next().is_some() && open.scopes.len() < MAX_SPANS {
            open.scopes.insert((trace, id), scope.clone());
        }
        open.roots.on_start(trace, id, cx);
        drop(open);
        self.inner.on_start(span, cx);
    }

    fn on_end(&self, mut span: SpanData) {
        let (trace, id) = (span.span_context.trace_id(), span.span_context.span_id());
        let mut open = self.open.lock(trace);
        if let Some(scope) = open.scopes.remove(&(trace, id)).filter(|_| !is_ours(&span)) {
            conventions::scope::all(&scope).for_each(|new| add_if_absent(&mut span, [new], self.attribute_limit));
        }
        let released = open.roots.on_end(span, self.attribute_limit);
        drop(open);
        released.into_iter().flatten().for_each(|span| self.inner.on_end(span));
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.take_waiting_roots().into_iter().for_each(|root| self.inner.on_end(root));
        self.inner.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.take_waiting_roots().into_iter().for_each(|root| self.inner.on_end(root));
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

/// Adds all of `new` or none. A value that the application has set stands, and so does the provider's limit.
pub(super) fn add_if_absent<A>(span: &mut SpanData, new: A, limit: u32)
where
    A: AsRef<[KeyValue]> + IntoIterator<Item = KeyValue>,
{
    if new.as_ref().iter().any(|new| attribute(span, new.key.as_str()).is_some()) {
        return;
    }
    if span.attributes.len() + new.as_ref().len() <= limit as usize {
        span.attributes.extend(new);
    } else {
        span.dropped_attributes_count = span.dropped_attributes_count.saturating_add(new.as_ref().len() as u32);
    }
}
