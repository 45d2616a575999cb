//! Keeping other code's attributes from pushing ours past a span's limit.
//!
//! Any code inside a call can set attributes on the current span, and the SDK drops the newest ones once a span is
//! full. Usage is written last. So other code's attributes wait here until ours have been written.

use std::{
    borrow::Cow,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use opentelemetry::{
    KeyValue,
    global::BoxedSpan,
    trace::{Span, SpanContext, Status},
};

use crate::{conventions::names, unwind::lock, usage::value::bound};

/// More than a span takes under any usual limit.
const MAX_WAITING: usize = 1024;

/// The layer keeps one clone, and the context has another.
#[derive(Clone)]
pub(super) struct OwnAttributesFirst(Arc<Shared>);

struct Shared {
    ids: SpanContext,
    /// With the attributes that wait.
    span: Mutex<(BoxedSpan, Vec<KeyValue>)>,
}

impl OwnAttributesFirst {
    pub(super) fn new(span: BoxedSpan) -> Self {
        Self(Arc::new(Shared { ids: span.span_context().clone(), span: Mutex::new((span, Vec::new())) }))
    }

    pub(super) fn end_with(&self, ours: Vec<KeyValue>, at: SystemTime) {
        let (span, waiting) = &mut *lock(&self.0.span);
        ours.into_iter().for_each(|attribute| span.set_attribute(attribute));
        waiting.drain(..).for_each(|attribute| span.set_attribute(attribute));
        span.end_with_timestamp(at);
    }
}

impl Span for OwnAttributesFirst {
    fn set_attribute(&mut self, mut attribute: KeyValue) {
        let (span, waiting) = &mut *lock(&self.0.span);
        if span.is_recording() && waiting.len() < MAX_WAITING && !names::is_reserved(attribute.key.as_str()) {
            bound(&mut attribute);
            waiting.push(attribute);
        }
    }

    /// Only the layer ends its span, once it has the usage.
    fn end_with_timestamp(&mut self, _: SystemTime) {}

    fn add_event_with_timestamp<T: Into<Cow<'static, str>>>(&mut self, name: T, at: SystemTime, values: Vec<KeyValue>) {
        lock(&self.0.span).0.add_event_with_timestamp(name, at, values);
    }

    fn span_context(&self) -> &SpanContext {
        &self.0.ids
    }

    fn is_recording(&self) -> bool {
        lock(&self.0.span).0.is_recording()
    }

    fn set_status(&mut self, status: Status) {
        lock(&self.0.span).0.set_status(status);
    }

    fn update_name<T: Into<Cow<'static, str>>>(&mut self, name: T) {
        lock(&self.0.span).0.update_name(name);
    }

    fn add_link(&mut self, span_context: SpanContext, attributes: Vec<KeyValue>) {
        lock(&self.0.span).0.add_link(span_context, attributes);
    }
}
