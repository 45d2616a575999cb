//! Collecting a span's attributes, and giving them the names that the user has chosen.

use std::borrow::Cow;

use opentelemetry::{Key, KeyValue, StringValue, Value, trace::SpanKind};

use super::names;
use crate::{config::Conventions, model::shared_span_name, usage::value::bound_value};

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

    /// With room for what an ordinary span gets at its end.
    pub(crate) fn closing() -> Self {
        Self::with_capacity(18)
    }

    pub(crate) fn as_slice(&self) -> &[KeyValue] {
        &self.0
    }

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

/// Sets an attribute in a list. The SDK would export a repeated key twice.
pub(crate) fn upsert(list: &mut Vec<KeyValue>, attribute: KeyValue) {
    match list.iter_mut().find(|known| known.key == attribute.key) {
        Some(known) => *known = attribute,
        None => list.push(attribute),
    }
}

#[inline]
pub(super) fn rename(attributes: &mut Vec<KeyValue>, conventions: Conventions) {
    if conventions.is_v1_41() {
        to_v1_41(attributes);
    } else if !conventions.has_gen_ai() {
        attributes.retain(|attribute| !attribute.key.as_str().starts_with("gen_ai."));
    }
}

/// From today's names and values to those that semantic conventions v1.41 had.
fn to_v1_41(attributes: &mut [KeyValue]) {
    let is_workflow = attributes.first().is_some_and(|operation| operation.value.as_str() == "invoke_workflow");
    for KeyValue { key, value, .. } in attributes {
        match (key.as_str(), &*value) {
            (names::AGENT_NAME, _) if is_workflow => *key = "gen_ai.workflow.name".into(),
            (names::PROVIDER_NAME, name) if name.as_str() == "mistral" => *value = "mistral_ai".into(),
            (names::CACHE_WRITE_TOKENS, _) => *key = "gen_ai.usage.cache_creation.input_tokens".into(),
            (names::RETRIEVAL_TOP_K | names::REQUEST_TOP_K, &Value::I64(top_k)) => {
                (*key, *value) = (names::REQUEST_TOP_K.into(), (top_k as f64).into());
            }
            _ => {}
        }
    }
}
