//! Reads usage back from a span's attributes, whichever library wrote them.

use std::array;

use opentelemetry::{KeyValue, Value};

use crate::conventions::names;

/// The family of attributes in which this crate keeps usage that another span reports.
pub(super) const OBSERVED: &str = "tower_genai.observed_usage.";

/// Each quantity's names in GenAI (current, of v1.41 and before, and as libraries vary them), and in OpenInference.
const SPELLINGS: [(&[&str], Option<&str>); 16] = [
    (&["input_tokens", "prompt_tokens"], Some("prompt")),
    (&["output_tokens", "completion_tokens"], Some("completion")),
    (&["total_tokens"], Some("total")),
    (&["cost", "cost_usd"], None),
    (&["cache_read.input_tokens", "cache_read_input_tokens", "cached_tokens"], Some("prompt_details.cache_read")),
    (&["reasoning.output_tokens", "reasoning_tokens"], Some("completion_details.reasoning")),
    (CACHE_WRITE, Some("prompt_details.cache_write")),
    (&["text.input_tokens"], None),
    (&["text.output_tokens"], None),
    (&["text.cache_read.input_tokens"], None),
    (&["image.input_tokens"], None),
    (&["image.output_tokens"], None),
    (&["image.cache_read.input_tokens"], None),
    (&["audio.input_tokens"], Some("prompt_details.audio")),
    (&["audio.output_tokens"], Some("completion_details.audio")),
    (&["audio.cache_read.input_tokens"], None),
];
const CACHE_WRITE: &[&str] = &[
    "cache_write.input_tokens",
    "cache_write_input_tokens",
    "cache_creation.input_tokens",
    "cache_creation_input_tokens",
];
pub(super) const INPUT: usize = 0;
pub(super) const OUTPUT: usize = 1;
pub(super) const TOTAL: usize = 2;
pub(super) const COST: usize = 3;
pub(super) const CACHE_READ: usize = 4;
pub(super) const REASONING: usize = 5;

/// An amount for each row of [`SPELLINGS`]. Token counts are exact up to 2⁵³.
pub(super) type Amounts = [f64; SPELLINGS.len()];

/// What an attribute counts, if a backend would add it to a trace's usage.
pub(super) fn reported_row(key: &str) -> Option<usize> {
    match (key, key.strip_prefix("llm.token_count.")) {
        ("llm.usage.total_tokens", _) => Some(TOTAL),
        ("llm.cost.total" | names::COST_USD, _) => Some(COST),
        (_, Some(name)) => SPELLINGS.iter().position(|&(_, spelling)| spelling == Some(name)),
        (_, None) => row_named(key.strip_prefix("gen_ai.usage.")?),
    }
}

fn row_named(name: &str) -> Option<usize> {
    SPELLINGS.iter().position(|(spellings, _)| spellings.contains(&name))
}

/// The usage that a backend would count for these attributes.
pub(super) fn reported(attributes: &[KeyValue]) -> Option<Amounts> {
    read(attributes, reported_row)
}

/// The usage in one family of attributes, such as [`OBSERVED`].
pub(super) fn under(prefix: &str, attributes: &[KeyValue]) -> Option<Amounts> {
    read(attributes, |key| row_named(key.strip_prefix(prefix)?))
}

fn read(attributes: &[KeyValue], row_of: impl Fn(&str) -> Option<usize>) -> Option<Amounts> {
    let mut amounts = None::<Amounts>;
    for (row, amount) in attributes.iter().filter_map(|pair| Some((row_of(pair.key.as_str())?, amount(&pair.value)?))) {
        // A repeated key or a second spelling restates an amount, and adds nothing.
        amounts.get_or_insert_default()[row] = amount;
    }
    let mut amounts = amounts?;
    amounts[TOTAL] = amounts[TOTAL].max(amounts[INPUT] + amounts[OUTPUT]);
    Some(amounts)
}

/// A count or a cost. `tracing` exports unsigned integers as strings.
pub(super) fn amount(value: &Value) -> Option<f64> {
    let amount = match value {
        Value::I64(count) => *count as f64,
        Value::F64(amount) => *amount,
        Value::String(text) => text.as_str().trim().parse().ok()?,
        _ => return None,
    };
    (amount.is_finite() && amount >= 0.0).then_some(amount)
}

pub(super) fn sum(one: Amounts, other: Amounts) -> Amounts {
    array::from_fn(|row| one[row] + other[row])
}

pub(super) fn remainder(whole: Amounts, part: Amounts) -> Amounts {
    array::from_fn(|row| (whole[row] - part[row]).max(0.0))
}
