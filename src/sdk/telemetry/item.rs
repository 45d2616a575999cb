//! What a queue needs to know of a span or a log record: its size, its worth, and what it can do without.

use std::{collections::HashSet, sync::LazyLock};

use opentelemetry::{
    Array, InstrumentationScope, Key, KeyValue, StringValue, Value,
    logs::{AnyValue, LogRecord, Logger, LoggerProvider},
    trace::Status,
};
use opentelemetry_sdk::{logs::SdkLogRecord, logs::SdkLoggerProvider, trace::SpanData};

use super::variables::whole_number;
use crate::{conventions::names::*, sdk::attribute, sdk::is_ours};

/// An attribute or a text above this size is shed as content, whatever its name.
const BULKY: usize = 4096;
/// How many characters of a bulky name, status or body are kept.
const KEPT: usize = 256;
/// The most that protobuf adds to a key and a value.
const FRAMING: usize = 24;

/// The key of an attribute, or none for any other part of an item, and the size of the value.
type Piece<'a> = (Option<&'a Key>, usize);

pub(super) trait Item: Sized + Send + 'static {
    fn pieces(&self) -> impl Iterator<Item = Piece<'_>>;
    /// Leaves no piece that is content.
    fn shed_content(&mut self);

    /// About the item's size in memory, and no less than its size in a request.
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.pieces().map(piece_bytes).sum::<usize>()
    }

    fn has_content(&self) -> bool {
        self.pieces().any(is_shed)
    }

    fn has_usage(&self) -> bool {
        self.pieces().any(|(key, _)| key.is_some_and(|key| is_billed(key.as_str())))
    }
}

impl Item for SpanData {
    fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let status = if let Status::Error { description } = &self.status { description.len() } else { 0 };
        let events = self.events.iter().flat_map(|event| [size_of_val(event), event.name.len()]);
        let others = [self.name.len(), status].into_iter().chain(events).chain(self.links.iter().map(size_of_val));
        let attributes = self.attributes.iter().chain(self.events.iter().flat_map(|event| &event.attributes));
        let attributes = attributes.chain(self.links.iter().flat_map(|link| &link.attributes));
        attributes.map(piece).chain(others.map(|bytes| (None, bytes)))
    }

    fn shed_content(&mut self) {
        let status = if let Status::Error { description } = &mut self.status { Some(description) } else { None };
        let texts = self.events.events.iter_mut().map(|event| &mut event.name).chain([&mut self.name]).chain(status);
        texts.filter(|text| text.len() > BULKY).for_each(|text| *text = text.chars().take(KEPT).collect());
        let before = self.attributes.len();
        for (attributes, dropped) in attribute_lists(self) {
            *dropped = dropped.saturating_add(attributes.extract_if(.., |pair| is_shed(piece(pair))).count() as u32);
        }
        // The mark takes the place of an attribute, so the span stays within the count limit.
        if self.attributes.len() < before {
            mark_truncated(self);
        }
        self.attributes.shrink_to_fit();
    }
}

/// The attributes of a span, of its events and of its links, each with the count of those dropped.
fn attribute_lists(span: &mut SpanData) -> impl Iterator<Item = (&mut Vec<KeyValue>, &mut u32)> {
    let events = span.events.events.iter_mut().map(|it| (&mut it.attributes, &mut it.dropped_attributes_count));
    let links = span.links.links.iter_mut().map(|it| (&mut it.attributes, &mut it.dropped_attributes_count));
    events.chain(links).chain([(&mut span.attributes, &mut span.dropped_attributes_count)])
}

fn mark_truncated(span: &mut SpanData) {
    if attribute(span, CONTENT_TRUNCATED).is_none() {
        span.attributes.push(KeyValue::new(CONTENT_TRUNCATED, true));
    }
}

pub(super) type Log = (SdkLogRecord, InstrumentationScope);

impl Item for Log {
    fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let attributes = self.0.attributes_iter().map(|(key, value)| (Some(key), any_bytes(value)));
        attributes.chain(self.0.body().map(|body| (None, any_bytes(body))))
    }

    fn shed_content(&mut self) {
        let body = self.0.body().and_then(|body| match body {
            _ if any_bytes(body) <= BULKY => Some(body.clone()),
            AnyValue::String(text) => Some(String::from_iter(text.as_str().chars().take(KEPT)).into()),
            _ => None,
        });
        let kept = self.0.attributes_iter().filter(|(key, value)| !is_shed((Some(key), any_bytes(value))));
        let kept = kept.filter(|(key, _)| key.as_str() != CONTENT_TRUNCATED).cloned();
        self.0 = rebuild(&self.0, body, kept.chain([(CONTENT_TRUNCATED.into(), true.into())]).collect());
    }
}

/// A copy of `old` with another body and other attributes. The SDK lets nobody remove any.
fn rebuild(old: &SdkLogRecord, body: Option<AnyValue>, attributes: Vec<(Key, AnyValue)>) -> SdkLogRecord {
    // Only a logger can make a record.
    static BLANK: LazyLock<SdkLogRecord> =
        LazyLock::new(|| SdkLoggerProvider::builder().build().logger("blank").create_log_record());
    let mut new = BLANK.clone();
    old.event_name().inspect(|name| new.set_event_name(name));
    old.target().inspect(|&target| new.set_target(target.clone()));
    old.timestamp().inspect(|&time| new.set_timestamp(time));
    old.observed_timestamp().inspect(|&time| new.set_observed_timestamp(time));
    old.trace_context().inspect(|trace| new.set_trace_context(trace.trace_id, trace.span_id, trace.trace_flags));
    old.severity_text().inspect(|text| new.set_severity_text(text));
    old.severity_number().inspect(|&number| new.set_severity_number(number));
    body.into_iter().for_each(|body| new.set_body(body));
    new.add_attributes(attributes);
    new
}

/// The SDK ignores the length, and past the count it drops the newest attributes, which are the usage.
#[derive(Clone, Copy)]
pub(super) struct AttributeLimits {
    pub(super) count: u32,
    /// In characters.
    length: Option<u32>,
}

impl AttributeLimits {
    /// The limits for `SPAN`, `EVENT`, `LINK` or `LOGRECORD`.
    pub(super) fn of(kind: &str) -> Self {
        let limit =
            |name| whole_number(&format!("OTEL_{kind}_{name}")).or_else(|| whole_number(&format!("OTEL_{name}")));
        Self { count: limit("ATTRIBUTE_COUNT_LIMIT").unwrap_or(128), length: limit("ATTRIBUTE_VALUE_LENGTH_LIMIT") }
    }

    pub(super) fn apply_to_span(self, span: &mut SpanData) {
        if let Some(length) = self.length {
            let mut is_content_cut = false;
            for KeyValue { key, value, .. } in attribute_lists(span).flat_map(|(attributes, _)| attributes) {
                let texts = match value {
                    // `tracing` writes counts as strings, and a count that is cut is a wrong count.
                    Value::String(text) if !is_usage(key.as_str()) => std::slice::from_mut(text),
                    Value::Array(Array::String(texts)) => texts,
                    _ => continue,
                };
                texts.iter_mut().for_each(|text| is_content_cut |= cut(text, length) && is_content(key.as_str()));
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
        let others = attributes.iter_mut().filter(|(key, _)| !is_usage(key.as_str()));
        others.for_each(|(_, value)| cut_any(value, self.length.unwrap_or(u32::MAX)));
        rebuild(log, log.body().cloned(), attributes)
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
            key if is_usage(key) => 0,
            // These say whose usage it is, or that the call failed.
            OPERATION_NAME | PROVIDER_NAME | REQUEST_MODEL | RESPONSE_MODEL | ERROR_TYPE => 1,
            "openinference.span.kind" | "llm.model_name" => 1,
            key => 2 + u8::from(is_content(key)),
        });
        let usage = attributes.partition_point(|attribute| is_usage(key(attribute).as_str()));
        attributes.truncate(usage.max(self.count as usize));
        (seen.len() - attributes.len()) as u32
    }
}

/// Keeps the first `length` characters, and says whether there were more.
fn cut(text: &mut StringValue, length: u32) -> bool {
    let long = Some(text.as_str()).filter(|text| text.len() > length as usize);
    let short = long.and_then(|text| Some(text[..text.char_indices().nth(length as usize)?.0].to_owned()));
    short.map(|short| *text = short.into()).is_some()
}

fn cut_any(value: &mut AnyValue, length: u32) {
    match value {
        AnyValue::String(text) => _ = cut(text, length),
        AnyValue::Bytes(bytes) => bytes.truncate(length as usize),
        AnyValue::ListAny(items) => items.iter_mut().for_each(|item| cut_any(item, length)),
        AnyValue::Map(members) => members.values_mut().for_each(|member| cut_any(member, length)),
        _ => {}
    }
}

pub(super) fn piece(attribute: &KeyValue) -> Piece<'_> {
    let bytes = match &attribute.value {
        Value::String(text) => text.as_str().len(),
        Value::Array(Array::String(texts)) => texts.iter().map(|text| text.as_str().len() + FRAMING).sum(),
        Value::Array(Array::I64(numbers)) => numbers.len() * 13,
        Value::Array(Array::F64(numbers)) => numbers.len() * 11,
        Value::Array(Array::Bool(flags)) => flags.len() * 4,
        _ => 0,
    };
    (Some(&attribute.key), bytes)
}

fn any_bytes(value: &AnyValue) -> usize {
    match value {
        AnyValue::String(text) => text.as_str().len(),
        AnyValue::Bytes(bytes) => bytes.len(),
        AnyValue::ListAny(items) => items.iter().map(|item| size_of::<AnyValue>() + any_bytes(item)).sum(),
        AnyValue::Map(members) => members.iter().map(|(key, member)| piece_bytes((Some(key), any_bytes(member)))).sum(),
        _ => 0,
    }
}

/// Most keys are static, so they take room in a request but not in memory.
fn piece_bytes((key, bytes): Piece) -> usize {
    key.map_or(0, |key| size_of::<KeyValue>().max(key.as_str().len() + FRAMING)) + bytes
}

fn is_shed((key, bytes): Piece) -> bool {
    piece_bytes((key, bytes)) > BULKY || (bytes > 0 && key.is_some_and(|key| is_content(key.as_str())))
}

/// Whether a backend adds the attribute to a bill, whichever library wrote it.
fn is_billed(key: &str) -> bool {
    let families =
        ["gen_ai.usage.", "tower_genai.units.", "tower_genai.cost.", "llm.token_count.", "llm.cost.", "llm.usage."];
    families.iter().any(|family| key.starts_with(family))
}

/// Whether the attribute is billed usage, or a total or a copy of it.
fn is_usage(key: &str) -> bool {
    is_billed(key) || key == CHARGE || (key.starts_with("tower_genai.") && key.contains("usage."))
}

/// Whether the attribute holds a prompt, an output, a document or the like.
fn is_content(key: &str) -> bool {
    let starts_with = |families: &[&str]| families.iter().any(|family| key.starts_with(family));
    matches!(key, INPUT_MESSAGES | OUTPUT_MESSAGES | SYSTEM_INSTRUCTIONS | DELEGATION_DESCRIPTION)
        || matches!(key, TOOL_DEFINITIONS | TOOL_CALL_ARGUMENTS | TOOL_CALL_RESULT | "input.value" | "output.value")
        || matches!(key, RETRIEVAL_QUERY | RETRIEVAL_DOCUMENTS | MEMORY_QUERY | MEMORY_RECORDS | "reranker.query")
        || matches!(key, RERANK_QUERY | RERANK_INPUT_DOCUMENTS | RERANK_OUTPUT_DOCUMENTS)
        || starts_with(&["llm.input_messages.", "llm.output_messages.", "llm.tools.", "embedding.embeddings."])
        || starts_with(&["retrieval.documents.", "reranker.input_documents.", "reranker.output_documents."])
}
