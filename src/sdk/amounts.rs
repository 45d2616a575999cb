//! Reads usage back from a span's attributes, whichever library wrote them.

use std::{array, ops::Index};

use opentelemetry::{KeyValue, Value};

use crate::conventions::names;

/// The families of attributes in which this crate keeps usage outside the sum.
pub(super) const OBSERVED: &str = "tower_genai.observed_usage.";
pub(super) const TOTALS: &str = "tower_genai.usage.";
pub(super) const DISCARDED: &str = "tower_genai.discarded_usage.";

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

/// Something that a span can report: a row of [`SPELLINGS`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Quantity(usize);

impl Quantity {
    pub(super) const INPUT: Self = Self(0);
    pub(super) const OUTPUT: Self = Self(1);
    pub(super) const TOTAL: Self = Self(2);
    pub(super) const COST: Self = Self(3);
    pub(super) const CACHE_READ: Self = Self(4);
    pub(super) const REASONING: Self = Self(5);

    /// What an attribute counts, if a backend would add it to a trace's usage.
    pub(super) fn reported_as(key: &str) -> Option<Self> {
        match (key, key.strip_prefix("llm.token_count.")) {
            ("llm.usage.total_tokens", _) => Some(Self::TOTAL),
            ("llm.cost.total" | names::COST_USD, _) => Some(Self::COST),
            (_, Some(name)) => SPELLINGS.iter().position(|&(_, spelling)| spelling == Some(name)).map(Self),
            (_, None) => Self::from_genai(key.strip_prefix("gen_ai.usage.")?),
        }
    }

    fn from_genai(name: &str) -> Option<Self> {
        SPELLINGS.iter().position(|(spellings, _)| spellings.contains(&name)).map(Self)
    }
}

/// An amount of each [`Quantity`]. Token counts are exact up to 2⁵³.
#[derive(Clone, Copy, Default)]
pub(super) struct Amounts([f64; SPELLINGS.len()]);

impl Amounts {
    /// The usage that a backend would count for these attributes.
    pub(super) fn reported(attributes: &[KeyValue]) -> Option<Self> {
        Self::read(attributes, Quantity::reported_as)
    }

    /// The usage in one family of attributes, such as [`OBSERVED`].
    pub(super) fn under(prefix: &str, attributes: &[KeyValue]) -> Option<Self> {
        Self::read(attributes, |key| Quantity::from_genai(key.strip_prefix(prefix)?))
    }

    fn read(attributes: &[KeyValue], quantity_of: impl Fn(&str) -> Option<Quantity>) -> Option<Self> {
        let mut amounts = None::<Self>;
        let entry = |pair: &KeyValue| Some((quantity_of(pair.key.as_str())?, amount(&pair.value)?));
        for (Quantity(row), amount) in attributes.iter().filter_map(entry) {
            // A repeated key or a second spelling restates an amount, and adds nothing.
            amounts.get_or_insert_default().0[row] = amount;
        }
        let mut read = amounts?;
        read.0[Quantity::TOTAL.0] = read[Quantity::TOTAL].max(read[Quantity::INPUT] + read[Quantity::OUTPUT]);
        Some(read)
    }

    /// Whether both have tokens, and the same input and output.
    pub(super) fn is_same_call(&self, other: &Self) -> bool {
        let is_same = |count| self[count] == other[count];
        self[Quantity::TOTAL] > 0.0 && is_same(Quantity::INPUT) && is_same(Quantity::OUTPUT)
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        Self(array::from_fn(|row| self.0[row] + other.0[row]))
    }

    pub(super) fn saturating_sub(&self, other: &Self) -> Self {
        Self(array::from_fn(|row| (self.0[row] - other.0[row]).max(0.0)))
    }
}

impl Index<Quantity> for Amounts {
    type Output = f64;

    fn index(&self, Quantity(row): Quantity) -> &f64 {
        &self.0[row]
    }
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
