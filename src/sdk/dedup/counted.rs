//! What a span counts, and how that is taken from the attributes of another.

use opentelemetry::{KeyValue, Value};
use opentelemetry_sdk::trace::SpanData;

use crate::{
    conventions::names,
    sdk::{
        amounts::{Amounts, OBSERVED, Quantity, amount},
        attribute, is_ours,
    },
};

/// Less than this is the rounding error of a sum of costs.
const NEGLIGIBLE: f64 = 1e-9;
/// OpenInference splits `llm.cost.total` into parts under this prefix.
const COST_PART: &str = "llm.cost.";

/// Usage that is accounted for.
#[derive(Clone, Copy, Default)]
pub(super) struct Counted {
    pub(super) usage: Amounts,
    /// Some of it is reported elsewhere, with a cost and modalities that are not known here.
    pub(super) partial: bool,
    /// The part of it that other libraries' spans report, which this crate's layers cannot know of.
    pub(super) foreign: Amounts,
}

impl Counted {
    /// The usage that the span's ancestors must not repeat, beyond what its descendants have already told them.
    pub(super) fn by(span: &SpanData, beneath: Option<&Self>) -> Option<Self> {
        if let Some(usage) = Amounts::reported(&span.attributes) {
            let foreign = if is_ours(span) { Amounts::default() } else { usage };
            return Some(Self { usage, partial: false, foreign });
        }
        attribute(span, names::OBSERVED_REPORTED_BY).filter(|owner| owner.as_str() != "inner_layer")?;
        let observed = Amounts::under(OBSERVED, &span.attributes)?;
        // A gateway in this process is a descendant like any other.
        let usage = beneath.map_or(observed, |beneath| observed.saturating_sub(&beneath.usage));
        Some(Self { usage, partial: true, foreign: Amounts::default() })
    }

    pub(super) fn add(&mut self, more: &Self) {
        self.usage = self.usage.plus(&more.usage);
        self.partial |= more.partial;
        self.foreign = self.foreign.plus(&more.foreign);
    }

    /// One of this crate's spans gives way only to other libraries' spans, and only if theirs is the same call.
    pub(super) fn take_from(&self, ancestor: &mut SpanData) {
        if !is_ours(ancestor) {
            subtract(&mut ancestor.attributes, &self.usage, self.partial);
        } else if Amounts::reported(&ancestor.attributes).is_some_and(|own| self.foreign.is_same_call(&own)) {
            subtract(&mut ancestor.attributes, &self.foreign, false);
        }
    }
}

/// Leaves in `attributes` only the usage that is not `counted`, each key once.
pub(super) fn subtract(attributes: &mut Vec<KeyValue>, counted: &Amounts, is_partial: bool) {
    let Some(own) = Amounts::reported(attributes) else { return };
    let left = own.saturating_sub(counted);
    let is_all_elsewhere = is_partial && own[Quantity::TOTAL] > 0.0 && left[Quantity::TOTAL] == 0.0;
    // Descendants seldom split their cost, so the parts shrink with the whole.
    let cost_share = if own[Quantity::COST] > 0.0 { left[Quantity::COST] / own[Quantity::COST] } else { 1.0 };

    let mut seen = Vec::new();
    // Backwards, since the last value of a repeated key is the one that counts.
    attributes.reverse();
    attributes.retain_mut(|KeyValue { key, value, .. }| {
        let quantity = Quantity::reported_as(key.as_str());
        let is_usage = quantity.is_some() || key.as_str().starts_with(COST_PART);
        let Some(amount) = is_usage.then(|| amount(value)).flatten() else { return true };
        if is_all_elsewhere || seen.contains(key) {
            return false;
        }
        seen.push(key.clone());

        let remainder = quantity.map_or(amount * cost_share, |quantity| amount - counted[quantity]);
        let is_cost = matches!(quantity, None | Some(Quantity::COST));
        *value = if is_cost { Value::F64(remainder) } else { Value::I64(remainder as i64) };
        remainder > NEGLIGIBLE
    });
    attributes.reverse();
}
