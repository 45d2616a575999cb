//! One set of price data, and how a provider and a model are found in it.

use std::{
    collections::HashMap,
    iter,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use genai_prices::{Calculator, PriceRequest, Usage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{names, rules::Multiplier, text_rates::ExtraRates};
use crate::{
    model::Warnings,
    usage::{CostSource, PriceDate},
};

const MAX_AGE_DAYS: u32 = 90;

pub(in crate::usage) struct Catalog {
    pub(super) source: CostSource,
    pub(super) date: Option<PriceDate>,
    /// It matches names, and does not show a model's rates. Those are read from `providers`.
    pub(super) matcher: Calculator,
    pub(super) providers: HashMap<String, Provider>,
    pub(super) has_warned: AtomicBool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Provider {
    /// The providers whose models it resells.
    fallback_model_providers: Option<Vec<String>>,
    pub(super) multipliers: Vec<Multiplier>,
    /// The starts of the names of models with a fee that no reply shows.
    pub(super) unmeasured_fees: Vec<String>,
    /// Each model's JSON by its id in lower case. Text takes a tenth of the memory that parsed JSON would.
    #[serde(skip)]
    pub(super) models: HashMap<String, Box<str>>,
}

/// A model as the data gives it.
pub(super) struct Entry {
    pub(super) model: Value,
    /// Whether the prices are those of another provider, whose tiers and tool fees are not the reseller's.
    pub(super) is_resold: bool,
}

impl Catalog {
    pub(super) fn provider_at(&self, host: &str) -> Option<&str> {
        Some(self.matcher.find_provider(None, Some(&format!("https://{host}/"))).ok()??.id())
    }

    /// The model that a name, an alias or a dated name stands for.
    pub(super) fn find(&self, provider: &str, name: &str) -> Option<Entry> {
        names::with_parent(provider).find_map(|provider| {
            let found = self.matcher.calculate(&PriceRequest::new(name, &Usage::new()).with_provider_id(provider));
            self.entry(provider, &found.ok()?.model_id)
        })
    }

    pub(super) fn entry(&self, provider: &str, id: &str) -> Option<Entry> {
        let (own, id) = (self.providers.get(provider)?, id.to_lowercase());
        let others = own.fallback_model_providers.iter().flatten().filter_map(|other| self.providers.get(other));
        let model = serde_json::from_str(iter::once(own).chain(others).find_map(|it| it.models.get(&id))?).ok()?;
        Some(Entry { model, is_resold: !own.models.contains_key(&id) })
    }

    pub(super) fn warn_if_old(&self, today: PriceDate, warnings: &Warnings) {
        if let Some(date) = self.date
            && today.days > date.days + MAX_AGE_DAYS
            && !self.has_warned.load(Relaxed)
            && !self.has_warned.swap(true, Relaxed)
        {
            warnings.give(&format!(
                "the prices of {date} are more than {MAX_AGE_DAYS} days old, so costs may be wrong; \
                 update tower-genai, or load newer prices with TOWER_GENAI_PRICES"
            ));
        }
    }
}

/// A calculator with one model, which any name matches under this provider.
pub(super) fn calculator_of(provider: &str, mut model: Value) -> genai_prices::Result<Calculator> {
    model["match"] = json!({"starts_with": ""});
    ExtraRates::remove_from(&mut model);
    Calculator::from_json(
        json!([{"id": provider, "name": provider, "api_pattern": "$", "models": [model]}]).to_string(),
    )
}
