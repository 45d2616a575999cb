//! What a queue needs to know of a span or a log record: its size, its worth, and what it can do without.

use opentelemetry::{Array, InstrumentationScope, Key, KeyValue, Value, logs::AnyValue, trace::Status};
use opentelemetry_sdk::{logs::SdkLogRecord, trace::SpanData};

use super::{keys, limits, record};
use crate::conventions::names;

/// An attribute above this size is shed as content, whatever its name.
const BULKY: usize = 4096;
/// How many characters of a bulky name or status are kept.
const KEPT: u32 = 256;
/// The most that protobuf adds to a key and a value.
const FRAMING: usize = 24;

pub(in crate::sdk) trait Item: Send + 'static {
    fn weigh(&self) -> Weight;

    /// Removes everything that `weigh` counts as content.
    fn shed_content(&mut self);

    /// Sheds the content, and gives the new weight.
    fn without_content(&mut self) -> Weight {
        self.shed_content();
        Weight { has_content: false, ..self.weigh() }
    }
}

#[derive(Clone, Copy, Default)]
pub(in crate::sdk) struct Weight {
    /// About the item's size in memory, and no less than its size in a request.
    pub(super) bytes: usize,
    pub(super) has_content: bool,
    pub(super) has_usage: bool,
}

impl Weight {
    fn add_attribute(&mut self, key: &Key, value_bytes: usize) {
        self.bytes += attribute_bytes(key, value_bytes);
        self.has_content = self.has_content || is_content(key, value_bytes);
        self.has_usage = self.has_usage || keys::is_billed(key.as_str());
    }

    fn add_attributes(&mut self, attributes: &[KeyValue]) {
        attributes.iter().for_each(|attribute| self.add_attribute(&attribute.key, value_bytes(&attribute.value)));
    }

    fn add_text(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.has_content |= bytes > BULKY;
    }
}

/// Most keys are static, so they take room in a request but not in memory.
fn attribute_bytes(key: &Key, value_bytes: usize) -> usize {
    size_of::<KeyValue>().max(key.as_str().len() + FRAMING) + value_bytes
}

fn is_content(key: &Key, value_bytes: usize) -> bool {
    attribute_bytes(key, value_bytes) > BULKY || (value_bytes > 0 && keys::is_content(key.as_str()))
}

pub(super) fn value_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.as_str().len(),
        Value::Array(Array::String(texts)) => texts.iter().map(|text| text.as_str().len() + FRAMING).sum(),
        Value::Array(Array::I64(numbers)) => numbers.len() * 13,
        Value::Array(Array::F64(numbers)) => numbers.len() * 11,
        Value::Array(Array::Bool(flags)) => flags.len() * 4,
        _ => 0,
    }
}

fn any_bytes(value: &AnyValue) -> usize {
    match value {
        AnyValue::String(text) => text.as_str().len(),
        AnyValue::Bytes(bytes) => bytes.len(),
        AnyValue::ListAny(items) => items.iter().map(|item| size_of::<AnyValue>() + any_bytes(item)).sum(),
        AnyValue::Map(members) => members.iter().map(|(key, member)| attribute_bytes(key, any_bytes(member))).sum(),
        _ => 0,
    }
}

impl Item for SpanData {
    fn weigh(&self) -> Weight {
        let mut weight = Weight { bytes: size_of::<Self>(), ..Weight::default() };
        weight.add_text(self.name.len());
        weight.add_attributes(&self.attributes);
        if let Status::Error { description } = &self.status {
            weight.add_text(description.len());
        }
        for event in &self.events.events {
            weight.bytes += size_of_val(event);
            weight.add_text(event.name.len());
            weight.add_attributes(&event.attributes);
        }
        for link in &self.links.links {
            weight.bytes += size_of_val(link);
            weight.add_attributes(&link.attributes);
        }
        weight
    }

    fn shed_content(&mut self) {
        let shed = |attributes: &mut Vec<KeyValue>, dropped: &mut u32| {
            let before = attributes.len();
            attributes.retain(|attribute| !is_content(&attribute.key, value_bytes(&attribute.value)));
            *dropped = dropped.saturating_add((before - attributes.len()) as u32);
        };
        let cut = |text: &mut std::borrow::Cow<'static, str>| {
            if let Some(short) = limits::beginning(text, KEPT).filter(|_| text.len() > BULKY) {
                *text = short.into();
            }
        };
        cut(&mut self.name);
        if let Status::Error { description } = &mut self.status {
            cut(description);
        }
        for event in &mut self.events.events {
            cut(&mut event.name);
            shed(&mut event.attributes, &mut event.dropped_attributes_count);
        }
        for link in &mut self.links.links {
            shed(&mut link.attributes, &mut link.dropped_attributes_count);
        }
        let before = self.attributes.len();
        shed(&mut self.attributes, &mut self.dropped_attributes_count);
        // The mark takes the place of an attribute, so the span stays within the count limit.
        if self.attributes.len() < before {
            limits::mark_truncated(self);
        }
        self.attributes.shrink_to_fit();
    }
}

pub(in crate::sdk) type Log = (SdkLogRecord, InstrumentationScope);

impl Item for Log {
    fn weigh(&self) -> Weight {
        let mut weight = Weight { bytes: size_of::<Self>(), ..Weight::default() };
        weight.add_text(self.0.body().map_or(0, any_bytes));
        self.0.attributes_iter().for_each(|(key, value)| weight.add_attribute(key, any_bytes(value)));
        weight
    }

    fn shed_content(&mut self) {
        let body = self.0.body().and_then(|body| match body {
            _ if any_bytes(body) <= BULKY => Some(body.clone()),
            AnyValue::String(text) => limits::beginning(text.as_str(), KEPT).map(AnyValue::from),
            _ => None,
        });
        let kept = self.0.attributes_iter().filter(|(key, value)| !is_content(key, any_bytes(value)));
        let attributes = kept.cloned().chain([(names::CONTENT_TRUNCATED.into(), true.into())]).collect();
        self.0 = record::rebuild(&self.0, body, attributes);
    }
}
