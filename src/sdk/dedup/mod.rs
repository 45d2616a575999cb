mod ancestry;
mod subtract;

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

use self::ancestry::{Ancestry, Counted};
use super::{
    amounts::{Amounts, OBSERVED},
    attribute, is_ours,
    shards::Shards,
};
use crate::conventions::names;

/// Takes from other libraries' spans the usage that their descendants reported, so that it is counted once.
///
/// An agent framework above a [`ChatLayer`](crate::ChatLayer) repeats the same tokens on its own chat and agent
/// spans. This processor subtracts them there, in GenAI and OpenInference names, and leaves any remainder. One of
/// this crate's spans loses its counts only to other libraries' spans beneath it that report the very same.
///
/// It must **wrap** the processor that exports: one registered beside it gets its own, unchanged copy of each span.
/// A span that ends after such an ancestor loses its own counts, if the ancestor was exported with the very same.
///
/// It remembers about a million spans at most, and forgets a trace when the last of its spans ends.
#[derive(Debug)]
pub struct UsageDedupProcessor<P> {
    inner: P,
    ancestry: Shards<Ancestry>,
}

impl<P> UsageDedupProcessor<P> {
    /// Wraps the processor that exports.
    pub fn new(inner: P) -> Self {
        Self { inner, ancestry: Shards::default() }
    }
}

impl<P: SpanProcessor> SpanProcessor for UsageDedupProcessor<P> {
    fn on_start(&self, span: &mut Span, cx: &Context) {
        let (trace, id) = (span.span_context().trace_id(), span.span_context().span_id());
        let parent = cx.span().span_context().span_id();
        self.ancestry.lock(trace.to_bytes()).open(trace, id, parent);
        self.inner.on_start(span, cx);
    }

    fn on_end(&self, mut span: SpanData) {
        let (trace, id) = (span.span_context.trace_id(), span.span_context.span_id());
        let mut ancestry = self.ancestry.lock(trace.to_bytes());
        let (parent, beneath) = ancestry.close(trace, id).unwrap_or((span.parent_span_id, None));

        match &beneath {
            Some(beneath) if is_ours(&span) => subtract::yield_to_foreign(&mut span.attributes, beneath),
            Some(beneath) => subtract::subtract(&mut span.attributes, beneath),
            None => {}
        }
        if ancestry.is_affected(trace)
            && let Some(counted) = counted_by(&span, beneath.as_deref())
        {
            let repeat = if counted.partial { None } else { ancestry.take_repeat(trace, id, &counted.usage) };
            ancestry.credit(trace, parent, repeat.map(|(ancestor, _)| ancestor), &counted);
            if let Some((ancestor, usage)) = repeat {
                // The ancestor is exported already, so this span gives way. Those above know of the ancestor's usage.
                subtract::subtract(&mut span.attributes, &Counted { usage, ..Counted::default() });
                let rest = Counted { usage: counted.usage.saturating_sub(&usage), ..Counted::default() };
                ancestry.credit(trace, ancestor, None, &rest);
            } else if !counted.partial && !is_ours(&span) {
                ancestry.note_exported(trace, id, counted.usage);
            }
        }
        ancestry.tidy(trace);
        ancestry.spare_count = beneath.or(ancestry.spare_count.take());
        drop(ancestry);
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

/// The usage that the span's ancestors must not repeat, beyond what its descendants have already told them.
fn counted_by(span: &SpanData, beneath: Option<&Counted>) -> Option<Counted> {
    if !span.span_context.is_sampled() {
        return None;
    }
    if let Some(usage) = Amounts::reported(&span.attributes) {
        let foreign = if is_ours(span) { Amounts::default() } else { usage };
        return Some(Counted { usage, partial: false, foreign });
    }
    if attribute(span, names::OBSERVED_REPORTED_BY)?.as_str() == "inner_layer" {
        return None;
    }
    let observed = Amounts::under(OBSERVED, &span.attributes)?;
    // A gateway in this process is a descendant like any other.
    let usage = beneath.map_or(observed, |beneath| observed.saturating_sub(&beneath.usage));
    Some(Counted { usage, partial: true, foreign: Amounts::default() })
}
