use std::{borrow::Cow, cell::Cell};

use opentelemetry::{Key, KeyValue, StringValue, Value, trace::SpanKind};

use super::rename::rename;
use crate::{config::Conventions, model::shared_span_name, usage::value::bound_value};

thread_local!(static SPARE: Cell<Vec<KeyValue>> = const { Cell::new(Vec::new()) });

/// What a span starts with.
pub(crate) struct SpanStart {
    pub(crate) name: Cow<'static, str>,
    pub(crate) kind: SpanKind,
    pub(crate) attributes: Attributes,
    /// Whether the user can give the span attributes of its own.
    pub(crate) has_handle: bool,
}

/// `subject` may be empty.
pub(super) fn span_name(operation: &'static str, subject: &str) -> Cow<'static, str> {
    if subject.is_empty() {
        return operation.into();
    }
    let shared = shared_span_name(operation, subject);
    shared.map_or_else(|| [operation, " ", subject].concat().into(), Cow::Borrowed)
}

/// Attributes on their way to a span, under GenAI's current names.
#[derive(Default)]
pub(crate) struct Attributes(Vec<KeyValue>);

impl Attributes {
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    /// For attributes that are soon [drained](Self::drain), so that their room can be used again.
    #[inline]
    pub(crate) fn passing() -> Self {
        Self(SPARE.try_with(Cell::take).unwrap_or_default())
    }

    #[inline]
    pub(crate) fn drain(mut attributes: Vec<KeyValue>, take: impl FnMut(KeyValue)) {
        attributes.drain(..).for_each(take);
        _ = SPARE.try_with(|spare| spare.set(attributes));
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn put(&mut self, name: impl Into<Key>, value: impl Into<Value>) {
        self.0.push(KeyValue::new(name, value));
    }

    #[inline]
    pub(crate) fn put_some(&mut self, name: impl Into<Key>, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.put(name, value);
        }
    }

    /// Leaves out a count that an attribute cannot hold.
    #[inline]
    pub(crate) fn put_count(&mut self, name: &'static str, count: impl Into<Option<u64>>) {
        self.put_some(name, count.into().and_then(|count| i64::try_from(count).ok()));
    }

    #[inline]
    pub(crate) fn put_positive(&mut self, name: &'static str, count: impl Into<Option<u64>>) {
        self.put_count(name, count.into().filter(|&count| count > 0));
    }

    #[inline]
    pub(crate) fn put_flag(&mut self, name: &'static str, flag: bool) {
        self.put_some(name, flag.then_some(true));
    }

    #[inline]
    pub(crate) fn put_list(&mut self, name: &'static str, items: impl ExactSizeIterator<Item: Into<StringValue>>) {
        if items.len() > 0 {
            let items: Vec<StringValue> = items.map(Into::into).collect();
            self.put(name, Value::Array(items.into()));
        }
    }

    pub(crate) fn extend(&mut self, attributes: impl IntoIterator<Item = KeyValue>) {
        self.0.extend(attributes);
    }

    #[inline]
    pub(crate) fn extend_unless_set(&mut self, attributes: impl IntoIterator<Item = KeyValue>) {
        for attribute in attributes {
            if self.0.iter().all(|known| known.key != attribute.key) {
                self.0.push(attribute);
            }
        }
    }

    /// Cuts our own values that are too long. Content has a cap of its own, and is added after this.
    #[inline]
    pub(crate) fn bound(&mut self) {
        self.0.iter_mut().for_each(|attribute| bound_value(&mut attribute.value));
    }

    #[inline]
    pub(crate) fn named_for(mut self, conventions: Conventions) -> Vec<KeyValue> {
        rename(&mut self.0, conventions);
        self.0
    }
}

impl IntoIterator for Attributes {
    type Item = KeyValue;
    type IntoIter = std::vec::IntoIter<KeyValue>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
