mod ancestry;
mod counted;

use std::time::Duration;

use opentelemetry::{
    Context,
    trace::{Span as _, TraceContextExt},
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{Span, SpanData, SpanProcessor},
};

use self::ancestry::Ancestry;
use super::shards::Shards;

/// Takes from other libraries' spans the usage that their descendants reported, so that it is counted once.
///
/// An agent framework above a [`ChatLayer`](crate::ChatLayer) repeats the same tokens on its own chat and agent
/// spans. This processor subtracts them there, in GenAI and OpenInference names, and leaves any remainder. One of
/// this crate's spans loses its counts only to other libraries' spans beneath it that report the very same.
///
/// It must **wrap** the processor that exports: one registered beside it gets its own, unchanged copy of each span.
/// A span that ends after such an ancestor loses its own counts, if the ancestor was exported with the very same.
///
/// It cannot change metrics. It remembers about a million spans at most, and 16,384 of one trace, and forgets
/// a trace when the last of its spans ends.
#[derive(Debug)]
pub struct UsageDedupProcessor<P> {
    inner: P,
    ancestry: Shards<Ancestry>,
}

impl<P> UsageDedupProcessor<P> {
    /// Wraps the processor that exports.
    pub fn new(inner: P) -> Self {
        Self { inner, ancestry: Shards::new() }
    }
}

impl<P: SpanProcessor> SpanProcessor for UsageDedupProcessor<P> {
    fn on_start(&self, span: &mut Span, cx: &Context) {
        let (trace, id) = (span.span_context().trace_id(), span.span_context().span_id());
        self.ancestry.lock(trace).open(trace, id, cx.span().span_context().span_id());
        self.inner.on_start(span, cx);
    }

    fn on_end(&self, mut span: SpanData) {
        self.ancestry.lock(span.span_context.trace_id()).close(&mut span);
        self.inner.on_end(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.inner.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}
