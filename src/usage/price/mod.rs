//! From a response to priced items. A cost is the provider's own figure, else the user's price, else the table's.

mod billed;
mod date;
mod estimate;
mod prices;
#[cfg(feature = "prices")]
mod table;

pub use billed::Billed;
pub use date::PriceDate;
pub(crate) use estimate::Estimator;
pub use estimate::{Estimate, Evidence};
pub use prices::Prices;

use super::{CostSource, UsageItem};
use crate::{
    model::{CallFacts, ModelResponse, Units, Warnings},
    unwind::contain,
};

pub(crate) type Pricer = dyn Fn(&Billed<'_>) -> Option<f64> + Send + Sync;

/// The settings that a cost depends on.
#[cfg_attr(not(feature = "prices"), allow(dead_code, reason = "only the price table reads some of them"))]
pub(crate) struct Pricing<'a> {
    pub(crate) pricer: Option<&'a Pricer>,
    pub(crate) prices: &'a Prices,
    /// Dollars for a million input tokens, and for a million output tokens.
    pub(crate) fallback: (f64, f64),
    pub(crate) estimator: Option<&'a Estimator>,
    pub(crate) warnings: &'a Warnings,
}

struct Cost {
    usd: f64,
    source: CostSource,
    date: Option<PriceDate>,
}

impl Cost {
    fn new(usd: f64, source: CostSource) -> Option<Self> {
        crate::model::plausible::is_possible_cost(usd).then_some(Self { usd, source, date: None })
    }
}

impl Pricing<'_> {
    /// The reply's own item, or one for each model that shares its usage, followed by one for each of its other charges.
    pub(crate) fn items(&self, facts: &CallFacts, response: &ModelResponse) -> Vec<UsageItem> {
        let mut items = unpriced_items(facts, response);
        let stated = response.cost_usd.and_then(|usd| Cost::new(usd, CostSource::Stated));
        for (position, item) in items.iter_mut().enumerate() {
            let cost = match &stated {
                Some(stated) => Cost::new(if position == 0 { stated.usd } else { 0.0 }, CostSource::Stated),
                None if response.waived && item.charge.is_none() => Cost::new(0.0, CostSource::Stated),
                None if self.pricer.is_none() && !cfg!(feature = "prices") => None,
                None if item.tokens.is_reported() || !item.units.is_empty() => {
                    self.price(&Billed::of(facts, response).of_item(item, position == 0), facts, response)
                }
                None => None,
            };
            if let Some(Cost { usd, source, date }) = cost {
                (item.cost_usd, item.cost_source, item.price_date) = (Some(usd), Some(source), date);
            }
        }
        items
    }

    #[cfg_attr(not(feature = "prices"), allow(unused_variables, reason = "only the price table reads them"))]
    fn price(&self, billed: &Billed<'_>, facts: &CallFacts, response: &ModelResponse) -> Option<Cost> {
        let own = self.pricer.and_then(|price| Cost::new(contain(|| price(billed))??, CostSource::User));
        #[cfg(feature = "prices")]
        let own = own.or_else(|| self.prices.table.cost(billed, facts, response, self.warnings));
        own
    }
}

fn unpriced_items(facts: &CallFacts, response: &ModelResponse) -> Vec<UsageItem> {
    let (cost_usd, cost_source, price_date) = (None, None, None);
    let item =
        |model, charge, tokens, units| UsageItem { model, charge, tokens, units, cost_usd, cost_source, price_date };
    let mut items = Vec::with_capacity(response.breakdown.len().max(1) + response.charges.len());
    for (model, usage) in &response.breakdown {
        items.push(item(Some(model.clone()), None, *usage, Units::default()));
    }
    if items.is_empty() {
        let model = response.model.as_ref().or(facts.request.model.as_ref());
        items.push(item(model.cloned(), None, response.usage, Units::default()));
    }
    items[0].units = response.units;
    for charge in &response.charges {
        items.push(item(charge.model.clone(), Some(charge.kind.clone()), charge.usage, charge.units));
    }
    items
}

/// Loads the price table, so that no call has to wait for it.
pub(crate) fn load_table() {
    #[cfg(feature = "prices")]
    std::sync::LazyLock::force(&table::SNAPSHOT);
}
