//! What is printed of each span, and its layout in columns.

use std::time::{Duration, SystemTime};

use opentelemetry::{Array, SpanId, TraceId, Value, trace::Status};
use opentelemetry_sdk::trace::SpanData;
use unicode_width::UnicodeWidthStr;

use super::printable;
use crate::{
    conventions::names,
    sdk::amounts::{self, Amounts, CACHE_READ, COST, INPUT, OBSERVED, OUTPUT, REASONING, TOTAL},
    sdk::attribute,
};

const MAX_NAME: usize = 72;
/// The numbers of the terminal's escape sequences.
const RED: u8 = 31;
const YELLOW: u8 = 33;

/// The little that is kept of a span until it is printed.
pub(super) struct Row {
    pub(super) id: SpanId,
    pub(super) start: SystemTime,
    pub(super) line: Line,
    /// The line's figures are the sum of what was spent beneath the span.
    pub(super) shows_sum: bool,
    /// The usage that a backend counts for the span.
    reported: Option<Amounts>,
    session: Option<String>,
    /// Calls beneath the span whose provider gave no usage.
    unreported_calls: usize,
}

pub(super) struct Line {
    /// The name, the time, the tokens in and out, and the cost.
    pub(super) cells: [String; 5],
    error: Option<String>,
    notes: Vec<String>,
}

impl Row {
    pub(super) fn new(span: &SpanData) -> Self {
        let (reported, under) =
            (amounts::reported(&span.attributes), |family| amounts::under(family, &span.attributes));
        let sum = under("tower_genai.usage.");
        let time = duration(span.end_time.duration_since(span.start_time).unwrap_or_default());
        let shown = reported.or(sum).or_else(|| under(OBSERVED)).unwrap_or_default();
        let cells = cells(printable(&span.name, MAX_NAME), time, shown, reported.is_some());
        let unreported_calls =
            attribute(span, names::UNREPORTED_CALLS).and_then(amounts::amount).unwrap_or(0.0) as usize;
        Self {
            id: span.span_context.span_id(),
            start: span.start_time,
            line: Line { cells, error: error(span), notes: notes(span, reported.unwrap_or_default()) },
            shows_sum: reported.is_none() && sum.is_some(),
            reported,
            session: word(span, names::SESSION_ID).or_else(|| word(span, names::CONVERSATION_ID)),
            unreported_calls,
        }
    }
}

/// `is_partial` says that the parent of the top spans is still open, or was printed before them.
pub(super) fn render(trace: TraceId, rows: &[Row], is_partial: bool, color: bool) -> String {
    let cells = [&format!("trace {trace}"), "time", "tokens in ", "out ", "cost "].map(str::to_owned);
    let heading = Line { cells, error: None, notes: Vec::from_iter(is_partial.then(|| "part of a trace".to_owned())) };
    let total = total(rows);
    let body = || rows.iter().map(|row| &row.line).chain(&total);
    let width = |at: usize| body().chain([&heading]).map(|line| line.cells[at].width()).max().unwrap_or(0);
    let used = (0..5).filter(|&at| at == 0 || body().any(|line| !line.cells[at].is_empty()));
    let widths = Vec::from_iter(used.map(|at| (at, width(at))));

    let paint = |code: u8, text: &str| if color { format!("  \x1b[{code}m{text}\x1b[0m") } else { format!("  {text}") };
    let mut table = String::new();
    for Line { cells, error, notes } in [&heading].into_iter().chain(body()) {
        let mut text = String::new();
        for &(at, width) in &widths {
            let (cell, gap) = (cells[at].as_str(), " ".repeat(width - cells[at].width()));
            text.extend(if at == 0 { ["", cell, &gap] } else { ["  ", &gap, cell] });
        }
        text.extend(error.iter().map(|error| paint(RED, &format!("✗ {error}"))));
        text.extend((!notes.is_empty()).then(|| paint(YELLOW, &notes.join(", "))));
        table.extend([text.trim_end_matches(' '), "\n"]);
    }
    table + "\n"
}

/// The plain sum that a backend would make.
fn total(rows: &[Row]) -> Option<Line> {
    let counted = || rows.iter().filter_map(|row| row.reported);
    let total = counted().reduce(amounts::sum)?;
    let unreported = rows.iter().map(|row| row.unreported_calls).max().unwrap_or_default();
    let unpriced = counted().filter(|usage| usage[COST] == 0.0 && total[COST] > 0.0).count();
    let gaps = [(unreported, "usage"), (unpriced, "a price")].into_iter().filter(|&(calls, _)| calls > 0);
    let notes = gaps.map(|(calls, what)| format!("{calls} call{} without {what}", if calls == 1 { "" } else { "s" }));
    let session = rows.iter().find_map(|row| row.session.as_ref());
    let name = session.map_or_else(|| "total".to_owned(), |id| format!("total (session {id})"));
    Some(Line { cells: cells(name, String::new(), total, true), error: None, notes: notes.collect() })
}

/// Figures that are counted on other spans have brackets. The others have a space there, so that digits line up.
fn cells(name: String, time: String, usage: Amounts, is_counted_here: bool) -> [String; 5] {
    let cell = |amount: f64, text: String| match amount {
        0.0 => String::new(),
        _ if is_counted_here => format!("{text} "),
        _ => format!("({text})"),
    };
    let [input, output] = [usage[INPUT], usage[OUTPUT]].map(|tokens| cell(tokens, count(tokens)));
    let cost = if usage[COST] < 0.000_000_5 { "<$0.000001".to_owned() } else { format!("${:.6}", usage[COST]) };
    [name, time, input, output, cell(usage[COST], cost)]
}

fn word(span: &SpanData, key: &str) -> Option<String> {
    attribute(span, key).map(|value| printable(&value.as_str(), MAX_NAME))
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
fn notes(span: &SpanData, reported: Amounts) -> Vec<String> {
    let discarded = amounts::under("tower_genai.discarded_usage.", &span.attributes).unwrap_or_default();
    let flag = |key, note: &str| (attribute(span, key) == Some(&Value::Bool(true))).then(|| note.to_owned());
    let tokens = |tokens: f64, what| (tokens > 0.0).then(|| format!("{} {what}", count(tokens)));
    let owner = word(span, names::OBSERVED_REPORTED_BY).map(|owner| match owner.as_str() {
        "inner_layer" => "counted below",
        "gateway" => "counted by the gateway",
        "not_billed" => "not billed",
        _ => "counted elsewhere",
    });
    let notes = [
        flag(names::INTERRUPTED, "interrupted").or_else(|| unusual_ending(span)),
        word(span, names::SWITCH_BRANCH).map(|branch| format!("→ {branch}")),
        flag(names::NODE_FELL_BACK, "fell back"),
        owner.map(str::to_owned),
        tokens(reported[CACHE_READ], "cached"),
        tokens(reported[REASONING], "reasoning"),
        tokens(discarded[TOTAL], "tokens discarded"),
    ];
    notes.into_iter().flatten().collect()
}

fn unusual_ending(span: &SpanData) -> Option<String> {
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

fn count(count: f64) -> String {
    let mut digits = (count as u64).to_string();
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|position| digits.insert(position, ','));
    digits
}

fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match duration.as_micros() {
        ..1_000 => format!("{} µs", duration.as_micros()),
        1_000..1_000_000 => format!("{} ms", duration.as_millis()),
        1_000_000..60_000_000 => format!("{:.2} s", duration.as_secs_f64()),
        60_000_000..3_600_000_000 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}
