//! The processor that keeps what a recorder is sent.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use opentelemetry::{Context, InstrumentationScope, SpanId};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    logs::{LogProcessor, SdkLogRecord},
    trace::{Span, SpanData, SpanProcessor},
};

use super::RecordedSpan;
use crate::{layer::ancestry::level_spans, span::Enclosing, unwind::lock, usage::UsageRecord};

#[derive(Clone, Default)]
pub(super) struct Collector(Arc<Mutex<Collected>>);

#[derive(Default)]
pub(super) struct Collected {
    started: HashSet<SpanId>,
    pub(super) open: HashMap<SpanId, Started>,
    pub(super) ended: Vec<RecordedSpan>,
    pub(super) records: Vec<UsageRecord>,
    pub(super) events: Vec<SdkLogRecord>,
}

pub(super) struct Started {
    pub(super) number: usize,
    pub(super) name: String,
    parent: Option<SpanId>,
}

impl Collector {
    pub(super) fn lock(&self) -> MutexGuard<'_, Collected> {
        lock(&self.0)
    }
}

impl SpanProcessor for Collector {
    fn on_start(&self, span: &mut Span, cx: &Context) {
        let Some(span) = span.exported_data() else { return };
        // The parent may be a `tracing` span that goes to another provider. The enclosing level then stands in for it.
        let ancestors: Vec<_> = [span.parent_span_id].into_iter().chain(level_spans(Enclosing::of(cx))).collect();
        let Collected { started, open, .. } = &mut *self.lock();
        let parent = ancestors.into_iter().find(|ancestor| started.contains(ancestor));
        let id = span.span_context.span_id();
        open.insert(id, Started { number: started.len(), name: span.name.into_owned(), parent });
        started.insert(id);
    }

    fn on_end(&self, data: SpanData) {
        let mut collected = self.lock();
        let parent = collected.open.remove(&data.span_context.span_id()).and_then(|span| span.parent);
        if data.span_context.is_sampled() {
            collected.ended.push(RecordedSpan { data, parent });
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

impl LogProcessor for Collector {
    fn emit(&self, event: &mut SdkLogRecord, _: &InstrumentationScope) {
        self.lock().events.push(event.clone());
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

crate::model::opaque_debug!(Collector);
