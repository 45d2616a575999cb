//! Attribute values, as scopes and spans both hold them.

use opentelemetry::{Array, KeyValue, StringValue, Value};
use serde_json::json;

use crate::model::bounded;

/// The most bytes in one value that is not captured content. A list counts as one value.
const MAX_VALUE_BYTES: usize = 4096;
const MAX_KEY_BYTES: usize = 256;
const MAX_LIST_ITEMS: usize = 128;

/// Cuts a value that is too long, so that one span cannot make a collector refuse the others in its batch.
pub(crate) fn bound(attribute: &mut KeyValue) {
    if attribute.key.as_str().len() > MAX_KEY_BYTES {
        attribute.key = bounded(attribute.key.as_str(), MAX_KEY_BYTES).into_owned().into();
    }
    bound_value(&mut attribute.value);
}

#[inline]
pub(crate) fn bound_value(value: &mut Value) {
    match value {
        Value::String(text) if text.as_str().len() > MAX_VALUE_BYTES => bound_text(text),
        Value::Array(list) => bound_list(list),
        _ => {}
    }
}

fn bound_text(text: &mut StringValue) {
    *text = bounded(text.as_str(), MAX_VALUE_BYTES).into_owned().into();
}

fn bound_list(list: &mut Array) {
    match list {
        Array::Bool(items) => items.truncate(MAX_LIST_ITEMS),
        Array::I64(items) => items.truncate(MAX_LIST_ITEMS),
        Array::F64(items) => items.truncate(MAX_LIST_ITEMS),
        Array::String(items) => {
            let mut bytes = 0;
            let fitting = items.iter().take(MAX_LIST_ITEMS).take_while(|item| {
                bytes += item.as_str().len();
                bytes <= MAX_VALUE_BYTES
            });
            items.truncate(fitting.count());
        }
        _ => {}
    }
}

pub(crate) fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Bool(flag) => json!(flag),
        Value::I64(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::Array(Array::Bool(flags)) => json!(flags),
        Value::Array(Array::I64(numbers)) => json!(numbers),
        Value::Array(Array::F64(numbers)) => json!(numbers),
        Value::Array(Array::String(texts)) => texts.iter().map(StringValue::as_str).collect(),
        other => json!(other.as_str()),
    }
}
