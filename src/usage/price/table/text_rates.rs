//! The arithmetic that the library does not do: that of an item with only text tokens, and of the rates that it lacks.
//!
//! The library works out anew for each item how some seventy units overlap, which takes microseconds. For text, this
//! gives the same result to the last bit.

use genai_prices::{Calculator, PriceRequest};
use serde_json::{Map, Value};

use super::file::list;
use crate::model::{ModalityTokens, Units, Usage, plausible::is_possible_cost};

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

/// The rates that the library has no name for.
pub(super) struct ExtraRates {
    /// For a write that is kept for twelve hours, and for the ordinary write that the library takes it for.
    cache_write_12h: Option<(Rate, Rate)>,
    thousand_images: f64,
    video_hour: f64,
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

impl ExtraRates {
    pub(super) const KEYS: [&str; 3] = ["cache_write_12h_mtok", "output_images_kcount", "output_video_hours"];

    pub(super) fn new(prices: &Map<String, Value>) -> Self {
        let rate = |key| prices.get(key).and_then(Rate::new);
        let ([write_12h, images, video], write) = (Self::KEYS.map(rate), rate("cache_write_mtok"));
        let [thousand_images, video_hour] = [images, video].map(|rate| rate.map_or(0.0, |rate| rate.base));
        Self { cache_write_12h: write_12h.zip(write.or_else(|| rate("input_mtok"))), thousand_images, video_hour }
    }

    /// The library would warn of them, as it does of any rate that it leaves out of a cost.
    pub(super) fn remove_from(model: &mut Value) {
        if let Value::Object(fields) = model {
            fields.retain(|key, _| !Self::KEYS.contains(&key.as_str()));
            fields.values_mut().for_each(Self::remove_from);
        }
        model.as_array_mut().into_iter().flatten().for_each(Self::remove_from);
    }

    pub(super) fn add_to(&self, price: Price, usage: &Usage, units: &Units) -> Option<Price> {
        let mut of_tokens = 0.0;
        if let Some(count @ 1..) = usage.cache_write_12h_tokens {
            let (long, ordinary) = self.cache_write_12h.as_ref().filter(|_| Some(count) <= usage.cache_write_tokens)?;
            let cost = |rate: &Rate| rate.cost(count as f64, usage.input_tokens.unwrap_or(0) as f64);
            of_tokens =
                Some(cost(long) - cost(ordinary)).filter(|&more| more >= 0.0 && is_possible_cost(price.total))?;
        }
        let of_units =
            self.thousand_images * units.images as f64 / 1e3 + self.video_hour * units.video_seconds / 3600.0;
        Some(Price { total: price.total + of_tokens + of_units, of_tokens: price.of_tokens + of_tokens })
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
