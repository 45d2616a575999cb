//! The arithmetic for an ordinary item: text tokens and nothing else.
//!
//! The library works out anew for each item how some seventy units overlap, which takes microseconds. This gives the
//! same result to the last bit, and leaves every other item to the library.

use genai_prices::{Calculator, PriceRequest};
use serde_json::{Map, Value};

use super::file::list;
use crate::model::{ModalityTokens, Units, Usage};

const TOKENS_IN_A_RATE: f64 = 1e6;

/// In dollars.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Price {
    pub(super) total: f64,
    /// The part that is for input and output. The fees for searches and requests are in neither.
    pub(super) of_tokens: f64,
}

pub(super) struct TextRates {
    input: Rate,
    output: Option<Rate>,
    cache_read: Option<Rate>,
    cache_write: Option<Rate>,
    cache_write_1h: Option<Rate>,
}

struct Rate {
    base: f64,
    /// The input above which each further rate applies, in rising order.
    tiers: Box<[(f64, f64)]>,
}

impl TextRates {
    /// `None` if the cost of text depends on more than these rates. `prices` are those of `model` for the whole day.
    pub(super) fn new(
        model: &Value,
        prices: &Map<String, Value>,
        calculator: &Calculator,
        no_usage: &PriceRequest<'_>,
    ) -> Option<Self> {
        let mut constrained = ["prices", "price_variants"].into_iter().flat_map(|key| list(&model[key]));
        let changes_by_hour = constrained.any(|it| !it["constraint"]["start_time"].is_null());
        let has_other_rates = prices.keys().any(|key| key.contains("reasoning") || key.starts_with("requests"));
        // A warning means a kind of price that the library does not know.
        if changes_by_hour || has_other_rates || !calculator.calculate(no_usage).ok()?.warnings.is_empty() {
            return None;
        }
        let rate = |key| prices.get(key).map_or(Some(None), |price| Rate::new(price).map(Some));
        Some(Self {
            input: rate("input_mtok")??,
            output: rate("output_mtok")?,
            cache_read: rate("cache_read_mtok")?,
            cache_write: rate("cache_write_mtok")?,
            cache_write_1h: rate("cache_write_1h_mtok")?,
        })
    }

    /// `None` if the item has more than text, or shares that exceed their whole.
    pub(super) fn price(&self, usage: &Usage, units: &Units) -> Option<Price> {
        if !units.is_empty() || [usage.audio, usage.image, usage.video] != [ModalityTokens::default(); 3] {
            return None;
        }
        let [input, output, read, written, written_1h] = [
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
            usage.cache_write_1h_tokens,
        ]
        .map(|count| count.unwrap_or(0) as f64);
        if read + written > input || written_1h > written {
            return None;
        }
        // A share with no rate of its own is billed with the rest.
        let apart = |rate: &Option<Rate>, count| if rate.is_some() { count } else { 0.0 };
        let other_written = written - apart(&self.cache_write_1h, written_1h);
        let uncached = input - apart(&self.cache_read, read) - apart(&self.cache_write, written);
        let cost = |rate: &Option<Rate>, count| rate.as_ref().map_or(0.0, |rate| rate.cost(count, input));
        // In the library's order, since a sum of floats depends on it.
        let total = cost(&self.cache_read, read)
            + cost(&self.cache_write_1h, written_1h)
            + cost(&self.cache_write, other_written)
            + self.input.cost(uncached, input)
            + cost(&self.output, output);
        Some(Price { total, of_tokens: total })
    }
}

impl Rate {
    fn new(price: &Value) -> Option<Self> {
        let tier = |tier: &Value| Some((tier["start"].as_f64()?, tier["price"].as_f64()?));
        let mut tiers: Box<[_]> = list(&price["tiers"]).iter().map(tier).collect::<Option<_>>()?;
        tiers.sort_by(|a, b| a.0.total_cmp(&b.0));
        Some(Self { base: price.as_f64().or(price["base"].as_f64())?, tiers })
    }

    fn cost(&self, count: f64, whole_input: f64) -> f64 {
        let tier = self.tiers.iter().rfind(|&&(start, _)| whole_input > start);
        tier.map_or(self.base, |&(_, rate)| rate) * count / TOKENS_IN_A_RATE
    }
}
