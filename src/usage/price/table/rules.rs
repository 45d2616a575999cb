//! The conditions that change a call's rates, and the factors that the price data gives for them.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{model::CallFacts, usage::price::Billed};

/// Something that changes a call's rates, as a key and a value of the table's `price_variants`.
pub(super) type Condition<'a> = (&'static str, &'a str);

/// The tiers, speeds and completion windows that have the standard rates.
const STANDARD: [&str; 6] = ["default", "standard", "auto", "on_demand", "standard_only", "soonest"];

/// A factor on token rates. Its conditions and models are the starts of values and ids, and no models means all.
#[derive(Clone, Deserialize)]
pub(super) struct Multiplier {
    when: BTreeMap<String, String>,
    #[serde(default)]
    models: Vec<String>,
    /// `None` is a condition whose rates are not published as a factor.
    factor: Option<f64>,
    #[serde(default)]
    excludes_cache_reads: bool,
}

impl Multiplier {
    pub(super) fn is_for(&self, model: &str) -> bool {
        self.models.is_empty() || self.models.iter().any(|start| model.starts_with(start))
    }
}

/// What sets a call's rates apart from the standard ones. `None` if the reply does not say what it was served as.
pub(super) fn conditions<'a>(billed: &Billed<'a>, facts: &CallFacts) -> Option<[Option<Condition<'a>>; 4]> {
    let is_special = |word: &&str| !STANDARD.iter().any(|known| word.eq_ignore_ascii_case(known));
    let asked_tier = facts.request.service_tier.as_deref().filter(is_special);
    let tier = billed.service_tier.filter(|&tier| is_special(&tier) && tier != "batch");
    let (speed, window) = (billed.speed.filter(is_special), billed.completion_window.filter(is_special));
    // A provider may serve another tier than was asked for. A speed or a window is that of the answering model alone,
    // and a window's discount is off the standard rates only.
    if (asked_tier.is_some() && billed.service_tier.is_none())
        || (speed.or(window).is_some() && billed.charge.is_some())
        || (window.is_some() && (tier.is_some() || billed.is_batch))
    {
        return None;
    }
    Some([
        tier.map(|tier| ("service_tier", tier)).or(window.map(|window| ("completion_window", window))),
        speed.map(|speed| ("speed", speed)),
        billed.region.map(|region| ("region", region)),
        billed.is_batch.then_some(("processing", "batch")),
    ])
}

/// The factor under a condition for which a model has no rates. The first row that matches counts.
pub(super) fn factor(rows: &[Multiplier], (key, value): Condition<'_>, billed: &Billed<'_>) -> Option<f64> {
    let row = rows.iter().find(|row| row.when.get(key).is_some_and(|start| value.starts_with(start)))?;
    row.factor.filter(|_| !(row.excludes_cache_reads && billed.usage.cache_read_tokens > Some(0)))
}
