//! The little that is kept of a span until it is printed.

use std::time::SystemTime;

use opentelemetry::{Array, SpanId, Value, trace::Status};
use opentelemetry_sdk::trace::SpanData;

use super::{
    table::{Line, Style, usage_cells},
    text::{self, printable},
};
use crate::{
    conventions::names,
    sdk::{
        amounts::{Amounts, DISCARDED, OBSERVED, Quantity, TOTALS, amount},
        attribute,
    },
};

const MAX_NAME: usize = 72;

pub(super) struct Row {
    pub(super) id: SpanId,
    pub(super) start: SystemTime,
    pub(super) line: Line,
    /// The usage that a backend counts for the span.
    pub(super) reported: Option<Amounts>,
    /// The line's figures are the sum of what was spent beneath the span.
    pub(super) shows_sum: bool,
    pub(super) session: Option<String>,
    /// Calls beneath the span whose provider gave no usage.
    pub(super) unreported_calls: usize,
}

impl Row {
    pub(super) fn new(span: &SpanData) -> Self {
        let (reported, sum) = (Amounts::reported(&span.attributes), Amounts::under(TOTALS, &span.attributes));
        let shown = reported.or(sum).or_else(|| Amounts::under(OBSERVED, &span.attributes)).unwrap_or_default();
        let error = error(span).map(|error| (Style::Red, format!("✗ {error}")));
        let notes = notes(span, &reported.unwrap_or_default()).map(|notes| (Style::Yellow, notes));
        Self {
            id: span.span_context.span_id(),
            start: span.start_time,
            line: Line {
                branches: String::new(),
                name: (if error.is_some() { Style::Red } else { Style::Plain }, printable(&span.name, MAX_NAME)),
                time: (Style::Plain, text::duration(span.end_time.duration_since(span.start_time).unwrap_or_default())),
                usage: usage_cells(&shown, if reported.is_some() { Style::Plain } else { Style::Dim }),
                remarks: error.into_iter().chain(notes).collect(),
            },
            reported,
            shows_sum: reported.is_none() && sum.is_some(),
            session: word(span, names::SESSION_ID).or_else(|| word(span, names::CONVERSATION_ID)),
            unreported_calls: attribute(span, names::UNREPORTED_CALLS).and_then(amount).unwrap_or_default() as usize,
        }
    }
}

fn word(span: &SpanData, key: &str) -> Option<String> {
    attribute(span, key).map(|value| printable(&value.as_str(), MAX_NAME))
}

fn is_set(span: &SpanData, key: &str) -> bool {
    attribute(span, key) == Some(&Value::Bool(true))
}

fn error(span: &SpanData) -> Option<String> {
    let Status::Error { description } = &span.status else { return None };
    let description = Some(printable(description, MAX_NAME)).filter(|description| !description.is_empty());
    Some(match (word(span, names::ERROR_TYPE), description) {
        (Some(kind), Some(description)) if kind != description => format!("{kind}: {description}"),
        (kind, description) => kind.or(description).unwrap_or_else(|| "error".to_owned()),
    })
}

/// What a reader would want to know, beyond the figures.
fn notes(span: &SpanData, reported: &Amounts) -> Option<String> {
    let discarded = Amounts::under(DISCARDED, &span.attributes).unwrap_or_default();
    let count = |count: f64, what| (count > 0.0).then(|| format!("{} {what}", text::count(count)));
    let owner = word(span, names::OBSERVED_REPORTED_BY).map(|owner| match owner.as_str() {
        "inner_layer" => "counted below".to_owned(),
        "gateway" => "counted by the gateway".to_owned(),
        "not_billed" => "not billed".to_owned(),
        _ => "counted elsewhere".to_owned(),
    });
    let notes = [
        unusual_ending(span),
        word(span, names::SWITCH_BRANCH).map(|branch| format!("→ {branch}")),
        is_set(span, names::NODE_FELL_BACK).then(|| "fell back".to_owned()),
        owner,
        count(reported[Quantity::CACHE_READ], "cached"),
        count(reported[Quantity::REASONING], "reasoning"),
        count(discarded[Quantity::TOTAL], "tokens discarded"),
    ];
    notes.into_iter().flatten().reduce(|notes, note| notes + ", " + &note)
}

fn unusual_ending(span: &SpanData) -> Option<String> {
    if is_set(span, names::INTERRUPTED) {
        return Some("interrupted".to_owned());
    }
    let keys = [names::RESPONSE_FINISH_REASONS, "llm.finish_reason", names::AGENT_FINISH_REASON];
    let reasons = match keys.into_iter().find_map(|key| attribute(span, key))? {
        Value::Array(Array::String(reasons)) => reasons.as_slice(),
        Value::String(reason) => std::slice::from_ref(reason),
        _ => return None,
    };
    let is_usual = |reason| matches!(reason, "stop" | "end_turn" | "tool_call" | "tool_calls" | "tool_use" | "error");
    let reason = reasons.iter().find(|reason| !is_usual(reason.as_str()))?;
    Some(format!("ended by {}", printable(reason.as_str(), MAX_NAME)))
}
