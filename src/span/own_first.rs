//! Keeping other code's attributes from pushing ours past a span's limit.
//!
//! Any code inside a call can set attributes on the current span, and the SDK drops the newest ones once a span is
//! full. Usage is written last. So other code's attributes wait here until ours have been written.

use std::{borrow::Cow, time::SystemTime};

use opentelemetry::{
    KeyValue,
    global::BoxedSpan,
    trace::{Span, SpanContext, Status},
};

use crate::{
    conventions::{Attributes, names},
    usage::value::bound,
};

/// A context gives access to its span only through the `Span` trait. So an event with this name, which is never
/// recorded, brings our last attributes and ends the span at the event's time.
pub(super) const OWN_END: &str = "tower_genai.own_end";

/// More than a span takes under any usual limit.
const MAX_WAITING: usize = 1024;

pub(super) struct OwnAttributesFirst {
    span: BoxedSpan,
    waiting: Vec<KeyValue>,
}

impl OwnAttributesFirst {
    pub(super) fn new(span: BoxedSpan) -> Self {
        Self { span, waiting: Vec::new() }
    }
}

impl Span for OwnAttributesFirst {
    fn set_attribute(&mut self, mut attribute: KeyValue) {
        if self.span.is_recording() && self.waiting.len() < MAX_WAITING && !names::is_reserved(attribute.key.as_str()) {
            bound(&mut attribute);
            self.waiting.push(attribute);
        }
    }

    /// Only the layer ends its span, once it has the usage.
    fn end_with_timestamp(&mut self, _: SystemTime) {}

    fn add_event_with_timestamp<T: Into<Cow<'static, str>>>(&mut self, name: T, at: SystemTime, values: Vec<KeyValue>) {
        let name = name.into();
        if name == OWN_END {
            Attributes::drain(values, |attribute| self.span.set_attribute(attribute));
            self.waiting.drain(..).for_each(|attribute| self.span.set_attribute(attribute));
            self.span.end_with_timestamp(at);
        } else {
            self.span.add_event_with_timestamp(name, at, values);
        }
    }

    fn span_context(&self) -> &SpanContext {
        self.span.span_context()
    }

    fn is_recording(&self) -> bool {
        self.span.is_recording()
    }

    fn set_status(&mut self, status: Status) {
        self.span.set_status(status);
    }

    fn update_name<T: Into<Cow<'static, str>>>(&mut self, name: T) {
        self.span.update_name(name);
    }

    fn add_link(&mut self, span_context: SpanContext, attributes: Vec<KeyValue>) {
        self.span.add_link(span_context, attributes);
    }
}
