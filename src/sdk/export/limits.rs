//! The limits on the number and the length of attributes.
//!
//! The SDK ignores the length, and past the count it drops the newest attributes, which are the usage.

use std::collections::HashSet;

use opentelemetry::{Array, Key, KeyValue, StringValue, Value, logs::AnyValue};
use opentelemetry_sdk::{logs::SdkLogRecord, trace::SpanData};

use super::{keys, record};
use crate::{
    conventions::names,
    sdk::{attribute, is_ours},
};

#[derive(Clone, Copy, Debug)]
pub(in crate::sdk) struct AttributeLimits {
    pub(in crate::sdk) count: u32,
    /// In characters.
    pub(in crate::sdk) length: Option<u32>,
}

impl AttributeLimits {
    pub(super) fn apply_to_span(self, span: &mut SpanData) {
        if let Some(length) = self.length {
            let mut is_content_cut = false;
            let events = span.events.events.iter_mut().flat_map(|event| &mut event.attributes);
            let links = span.links.links.iter_mut().flat_map(|link| &mut link.attributes);
            for KeyValue { key, value, .. } in span.attributes.iter_mut().chain(events).chain(links) {
                // `tracing` writes counts as strings, and a count that is cut is a wrong count.
                if !keys::is_usage(key.as_str()) && cut_value(value, length) {
                    is_content_cut |= keys::is_content(key.as_str());
                }
            }
            if is_content_cut && is_ours(span) {
                mark_truncated(span);
            }
        }
        let dropped = self.keep_best(&mut span.attributes, |attribute| &attribute.key);
        span.dropped_attributes_count = span.dropped_attributes_count.saturating_add(dropped);
    }

    pub(super) fn applied_to_log(self, log: &SdkLogRecord) -> SdkLogRecord {
        if self.length.is_none() && log.attributes_iter().count() <= self.count as usize {
            return log.clone();
        }
        let mut attributes: Vec<_> = log.attributes_iter().cloned().collect();
        self.keep_best(&mut attributes, |(key, _)| key);
        if let Some(length) = self.length {
            let others = attributes.iter_mut().filter(|(key, _)| !keys::is_usage(key.as_str()));
            others.for_each(|(_, value)| cut_any(value, length));
        }
        record::rebuild(log, log.body().cloned(), attributes)
    }

    /// Drops content first and then the newest attributes, but never usage. Returns how many keys were dropped.
    fn keep_best<A>(self, attributes: &mut Vec<A>, key: fn(&A) -> &Key) -> u32 {
        if attributes.len() <= self.count as usize {
            return 0;
        }
        // The SDK keeps every value of a repeated key, though only the last counts.
        let mut seen = HashSet::new();
        attributes.reverse();
        attributes.retain(|attribute| seen.insert(key(attribute).clone()));
        attributes.reverse();

        attributes.sort_by_cached_key(|attribute| match key(attribute).as_str() {
            key if keys::is_usage(key) => 0,
            key if keys::is_identity(key) => 1,
            key if keys::is_content(key) => 3,
            _ => 2,
        });
        let usage = attributes.partition_point(|attribute| keys::is_usage(key(attribute).as_str()));
        attributes.truncate(usage.max(self.count as usize));
        (seen.len() - attributes.len()) as u32
    }
}

pub(super) fn mark_truncated(span: &mut SpanData) {
    if attribute(span, names::CONTENT_TRUNCATED).is_none() {
        span.attributes.push(KeyValue::new(names::CONTENT_TRUNCATED, true));
    }
}

/// The first `length` characters, if the text has more.
pub(super) fn beginning(text: &str, length: u32) -> Option<String> {
    if text.len() <= length as usize {
        return None;
    }
    text.char_indices().nth(length as usize).map(|(end, _)| text[..end].to_owned())
}

fn cut_text(text: &mut StringValue, length: u32) -> bool {
    beginning(text.as_str(), length).map(|short| *text = short.into()).is_some()
}

fn cut_value(value: &mut Value, length: u32) -> bool {
    match value {
        Value::String(text) => cut_text(text, length),
        Value::Array(Array::String(texts)) => texts.iter_mut().fold(false, |any, text| any | cut_text(text, length)),
        _ => false,
    }
}

fn cut_any(value: &mut AnyValue, length: u32) {
    match value {
        AnyValue::String(text) => _ = cut_text(text, length),
        AnyValue::Bytes(bytes) => bytes.truncate(length as usize),
        AnyValue::ListAny(items) => items.iter_mut().for_each(|item| cut_any(item, length)),
        AnyValue::Map(members) => members.values_mut().for_each(|member| cut_any(member, length)),
        _ => {}
    }
}
