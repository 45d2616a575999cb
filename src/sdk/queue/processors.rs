//! A queue as the SDK's span processor or log processor.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use opentelemetry::{Context, InstrumentationScope, logs::Severity, trace::Span as _};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    logs::{LogProcessor, SdkLogRecord},
    trace::{Span, SpanData, SpanProcessor},
};

use super::{Item, Log, Queue};
use crate::{sdk::limits::AttributeLimits, unwind::lock};

pub(in crate::sdk) struct Processor<T> {
    pub(in crate::sdk) queue: Arc<Queue<T>>,
    pub(in crate::sdk) limits: AttributeLimits,
    /// Only one of a provider's queues counts the open spans, so that each is reported once.
    pub(in crate::sdk) counts_open: bool,
}

impl<T: Item + From<SpanData>> SpanProcessor for Processor<T> {
    fn on_start(&self, span: &mut Span, _: &Context) {
        if self.counts_open && span.span_context().is_sampled() {
            self.queue.open.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn on_end(&self, mut span: SpanData) {
        if span.span_context.is_sampled() {
            self.limits.apply_to_span(&mut span);
            self.queue.push(span.into());
            // A span that reaches a closed queue has been counted as open.
            self.queue.open.fetch_sub(self.counts_open.into(), Ordering::Relaxed);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.queue.drain_for_provider(false)
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        self.queue.drain_for_provider(true)
    }
}

impl LogProcessor for Processor<Log> {
    fn emit(&self, record: &mut SdkLogRecord, scope: &InstrumentationScope) {
        self.queue.push(Log { record: self.limits.applied_to_log(record), scope: scope.clone() });
    }

    /// A closed queue drops records and nobody is left to report it, so the caller is told beforehand.
    fn event_enabled(&self, _: Severity, _: &str, _: Option<&str>) -> bool {
        !lock(&self.queue.state).is_closed
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.queue.drain_for_provider(false)
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        self.queue.drain_for_provider(true)
    }
}

impl<T> fmt::Debug for Processor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Processor").field(&self.queue).finish()
    }
}
