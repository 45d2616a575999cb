//! One set of rates, and the arithmetic of an item at them.
//!
//! The library works out anew for each item how some sixty units overlap, which takes microseconds, and it lacks three of
//! our rates. A test compares the two for every model. For text they agree to the last bit.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::catalog::is_unknown_price;
use crate::model::{Units, Usage};

const MILLION: f64 = 1e6;
const THOUSAND: f64 = 1e3;
const HOUR: f64 = 3600.0;

/// The fields have the names of a price file.
#[derive(Deserialize)]
pub(super) struct RateCard {
    pub(super) input_mtok: Option<Rate>,
    pub(super) input_audio_mtok: Option<Rate>,
    pub(super) input_image_mtok: Option<Rate>,
    pub(super) input_video_mtok: Option<Rate>,
    cache_read_mtok: Option<Rate>,
    cache_audio_read_mtok: Option<Rate>,
    cache_image_read_mtok: Option<Rate>,
    cache_video_read_mtok: Option<Rate>,
    cache_write_mtok: Option<Rate>,
    pub(super) cache_write_1h_mtok: Option<Rate>,
    cache_write_12h_mtok: Option<Rate>,
    pub(super) output_mtok: Option<Rate>,
    pub(super) output_audio_mtok: Option<Rate>,
    pub(super) output_image_mtok: Option<Rate>,
    output_video_mtok: Option<Rate>,
    output_reasoning_mtok: Option<Rate>,
    pub(super) input_mchars: Option<Rate>,
    pub(super) input_document_kpages: Option<Rate>,
    input_audio_hours: Option<Rate>,
    pub(super) audio_hours: Option<Rate>,
    pub(super) output_video_hours: Option<Rate>,
    pub(super) output_images_kcount: Option<Rate>,
    requests_kcount: Option<Rate>,
    pub(super) rerank_searches_kcount: Option<Rate>,
    pub(super) storage_searches_kcount: Option<Rate>,
    pub(super) web_searches_kcount: Option<Rate>,
    /// The rates of units that no reply counts.
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Rate {
    Flat(f64),
    Tiered { base: f64, tiers: Vec<Tier> },
}

/// A rate for all of an item whose input is above `start`.
#[derive(Deserialize)]
pub(super) struct Tier {
    start: f64,
    price: f64,
}

/// A sum in dollars.
struct Subtotal {
    input_tokens: f64,
    total: f64,
}

impl Subtotal {
    /// Returns the count that was charged. A share with no rate of its own is left to be billed with its whole.
    fn charge(&mut self, rate: &Option<Rate>, count: f64, per: f64) -> f64 {
        let rate = match rate {
            None => return 0.0,
            Some(_) if count < 0.0 => f64::NAN,
            Some(Rate::Flat(rate)) => *rate,
            Some(Rate::Tiered { base, tiers }) => {
                let reached = tiers.iter().filter(|tier| self.input_tokens > tier.start);
                reached.max_by(|a, b| a.start.total_cmp(&b.start)).map_or(*base, |tier| tier.price)
            }
        };
        self.total += rate * count / per;
        count
    }
}

impl RateCard {
    /// `None` if there is a kind of price that this release does not know, and so would leave out of a cost.
    pub(super) fn new(prices: Map<String, Value>) -> Option<Self> {
        Self::deserialize(prices).ok().filter(|card| !card.others.keys().any(|key| is_unknown_price(key)))
    }

    /// The cost with `factor` on the rates of input and output. It is NaN if shares exceed their whole.
    pub(super) fn cost(&self, usage: &Usage, units: &Units, factor: f64) -> Option<f64> {
        let mut bill = Subtotal { input_tokens: number(usage.input_tokens), total: 0.0 };
        self.charge_input(usage, &mut bill)?;
        self.charge_output(usage, &mut bill)?;
        bill.charge(&self.input_mchars, units.characters as f64, MILLION);
        bill.charge(&self.input_document_kpages, units.pages as f64, THOUSAND);
        let heard = bill.charge(&self.input_audio_hours, units.audio_seconds, HOUR);
        let surcharge = (factor - 1.0) * bill.total;
        bill.charge(&self.audio_hours, units.audio_seconds - heard, HOUR);
        bill.charge(&self.requests_kcount, 1.0, THOUSAND);
        bill.charge(&self.rerank_searches_kcount, units.search_units as f64, THOUSAND);
        bill.charge(&self.storage_searches_kcount, units.file_searches as f64, THOUSAND);
        bill.charge(&self.web_searches_kcount, units.web_searches as f64, THOUSAND);
        bill.charge(&self.output_images_kcount, units.images as f64, THOUSAND);
        bill.charge(&self.output_video_hours, units.video_seconds, HOUR);
        Some(bill.total + surcharge)
    }

    /// Each share comes before its whole, and otherwise in the library's order, since a sum of floats depends on it.
    fn charge_input(&self, usage: &Usage, bill: &mut Subtotal) -> Option<()> {
        let Usage { audio, image, video, cache_read_tokens, cache_write_tokens, cache_write_12h_tokens, .. } = usage;
        let mut charge = |rate, count| bill.charge(rate, count, MILLION);
        let (mut media, mut read) = (0.0, 0.0);
        for (share, rate, cached_rate) in [
            (audio, &self.input_audio_mtok, &self.cache_audio_read_mtok),
            (image, &self.input_image_mtok, &self.cache_image_read_mtok),
            (video, &self.input_video_mtok, &self.cache_video_read_mtok),
        ] {
            if share.input > 0 && rate.is_some() {
                let cached = if *cache_read_tokens > Some(0) { share.cache_read as f64 } else { 0.0 };
                // What is both cached and of this medium would be taken off the input twice.
                if cached > 0.0 && self.cache_read_mtok.is_some() && cached_rate.is_none() {
                    return None;
                }
                let cached = charge(cached_rate, cached);
                (media, read) = (media + charge(rate, share.input as f64 - cached), read + cached);
            }
        }
        let has_media_rate = media + read > 0.0;
        read += charge(&self.cache_read_mtok, number(*cache_read_tokens) - read);
        let mut written = charge(&self.cache_write_1h_mtok, number(usage.cache_write_1h_tokens));
        written += charge(&self.cache_write_12h_mtok, number(*cache_write_12h_tokens));
        written += charge(&self.cache_write_mtok, number(*cache_write_tokens) - written);
        charge(&self.input_mtok, number(usage.input_tokens) - media - read - written);

        let covers_12h = *cache_write_12h_tokens <= Some(0)
            || (self.cache_write_12h_mtok.is_some() && cache_write_12h_tokens <= cache_write_tokens);
        let has_shares =
            cache_read_tokens.max(cache_write_tokens) > &Some(0) || audio.input | image.input | video.input > 0;
        let lacks_whole = self.input_mtok.is_some() && usage.input_tokens <= Some(0) && has_shares;
        // No reply says how much of a medium was written to a cache.
        (covers_12h && !lacks_whole && !(has_media_rate && written > 0.0)).then_some(())
    }

    fn charge_output(&self, usage: &Usage, bill: &mut Subtotal) -> Option<()> {
        let Usage { audio, image, video, output_tokens, reasoning_tokens, .. } = usage;
        let mut charge = |rate, count| bill.charge(rate, count, MILLION);
        let media = charge(&self.output_audio_mtok, audio.output as f64)
            + charge(&self.output_image_mtok, image.output as f64)
            + charge(&self.output_video_mtok, video.output as f64);
        let reasoning = charge(&self.output_reasoning_mtok, number(*reasoning_tokens.min(output_tokens)));
        charge(&self.output_mtok, number(*output_tokens) - media - reasoning);

        let has_shares = audio.output | image.output | video.output > 0;
        let lacks_whole = self.output_mtok.is_some() && *output_tokens <= Some(0) && has_shares;
        // No reply says how much of a medium was reasoning.
        (!lacks_whole && media.min(reasoning) == 0.0).then_some(())
    }
}

fn number(count: Option<u64>) -> f64 {
    count.unwrap_or(0) as f64
}
