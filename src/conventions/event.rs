//! The inference details event: a log record with the span's attributes and structured content.

use opentelemetry::{
    Array, Key, KeyValue, Value,
    logs::{AnyValue, Severity},
    trace::SpanContext,
};

use super::{
    Attributes, CallContent,
    call::{FinishedCall, gen_ai_request, gen_ai_response, put_destination, put_response_texts},
    names, scope,
};
use crate::config::{EventLogger, Settings};

const DETAILS: &str = "gen_ai.client.inference.operation.details";

pub(crate) fn emit_details(
    logger: &dyn EventLogger,
    span: &SpanContext,
    call: &FinishedCall<'_>,
    content: Option<&CallContent>,
    settings: &Settings,
) {
    if !logger.wants(DETAILS, Severity::Debug) {
        return;
    }
    let mut attributes = Attributes::default();
    attributes.put(names::OPERATION_NAME, call.facts.operation_name());
    put_destination(&mut attributes, &call.facts.destination);
    gen_ai_request(&mut attributes, call.facts);
    gen_ai_response(&mut attributes, call);
    put_response_texts(&mut attributes, call.facts, &mut call.response.clone(), call.record.response_id.clone());
    attributes.put_some(names::ERROR_TYPE, call.outcome.error_type().map(str::to_owned));
    attributes.extend_unless_set(scope::all(&call.record.scope));
    let attributes = event_fields(attributes.named_for(settings.conventions.gen_ai_only())).into_iter();
    let content = content.into_iter().flat_map(CallContent::conversation).map(|(name, json)| {
        // Content nested too deeply to parse stays text.
        (name.into(), serde_json::from_str(&json).ok().and_then(from_json).unwrap_or_else(|| json.into()))
    });
    logger.emit_event(DETAILS, Severity::Debug, span, attributes.chain(content).collect());
}

pub(crate) fn event_fields(attributes: impl IntoIterator<Item = KeyValue>) -> Vec<(Key, AnyValue)> {
    attributes.into_iter().map(|attribute| (attribute.key, from_attribute(attribute.value))).collect()
}

fn from_attribute(value: Value) -> AnyValue {
    match value {
        Value::Bool(flag) => flag.into(),
        Value::I64(number) => number.into(),
        Value::F64(number) => number.into(),
        Value::String(text) => text.into(),
        Value::Array(Array::String(texts)) => texts.into_iter().collect(),
        other => other.to_string().into(),
    }
}

/// `None` for `null`, which a log record cannot hold.
fn from_json(value: serde_json::Value) -> Option<AnyValue> {
    use serde_json::Value as Json;

    Some(match value {
        Json::Null => return None,
        Json::Bool(flag) => flag.into(),
        Json::Number(number) => number.as_i64().map(AnyValue::from).or(number.as_f64().map(AnyValue::from))?,
        Json::String(text) => text.into(),
        Json::Array(items) => items.into_iter().filter_map(from_json).collect(),
        Json::Object(fields) => fields.into_iter().filter_map(|(key, value)| Some((key, from_json(value)?))).collect(),
    })
}
