//! One model's rates on one day, and the cost of an item at them.
//!
//! The library does the arithmetic, except for plain text. It charges nothing for a unit that has no price, and takes the
//! standard rates for a context that it does not know, so this file first checks that the rates cover the item.

use std::{sync::Arc, time::SystemTime};

use foldhash::HashSet;
use genai_prices::{Calculator, PriceRequest, UsageKey};
use serde::Deserialize;
use serde_json::Value;

use super::{
    catalog::{Catalog, Entry, calculator_of},
    file::list,
    rules::{self, Condition, Multiplier},
    text_rates::{ExtraRates, Price, TextRates},
};
use crate::{
    model::{CallFacts, Charge, ModelResponse, Operation, Units, Usage},
    usage::{PriceDate, price::Billed},
};

pub(super) struct Rates {
    pub(super) catalog: Arc<Catalog>,
    provider: String,
    calculator: Calculator,
    standard: Variant,
    multipliers: Vec<Multiplier>,
    /// Whether audio always has a rate of its own, so that the rate of text cannot stand in for it.
    prices_audio_apart: bool,
    /// The names of the prices that it has, such as `input_mtok`.
    keys: HashSet<String>,
    variants: Vec<Variant>,
    /// The input above which a rate changes.
    long_context: Option<u64>,
}

/// A set of rates that is in force, such as a batch's.
struct Variant {
    when: Vec<(String, String)>,
    text: Option<TextRates>,
    extra: ExtraRates,
}

impl Rates {
    pub(super) fn new(
        catalog: &Arc<Catalog>,
        provider: String,
        mut entry: Entry,
        of_provider: &[Multiplier],
        day: PriceDate,
    ) -> Option<Self> {
        let model = entry.model["id"].as_str()?.to_lowercase();
        let own = Vec::<Multiplier>::deserialize(&entry.model["multipliers"]).unwrap_or_default();
        // The first day of 1970 was a Thursday.
        if let (2 | 3, Some(periods)) = (day.days % 7, entry.model["prices"].as_array_mut()) {
            periods.retain(|period| period["weekdays_only"] != true);
        }
        let has_begun =
            |dated: &&Value| dated["constraint"]["start_date"].as_str().and_then(PriceDate::parse) <= Some(day);
        let holder = list(&entry.model["prices"]).iter().rfind(has_begun).unwrap_or(&entry.model);
        let prices = holder["prices"].as_object()?;
        let tiers = prices.values().flat_map(|price| list(&price["tiers"]));
        let variants = list(&entry.model["price_variants"]).iter().filter(|it| !entry.is_resold && has_begun(it));
        let variants: Vec<_> =
            variants.filter_map(|it| Some((conditions_of(it)?, it["prices"].as_object()?))).collect();
        let calculator = calculator_of(&provider, entry.model.clone()).ok()?;
        let no_usage = genai_prices::Usage::new();
        let under = |when: &[(String, String)]| {
            let mut prices = prices.clone();
            // Each price is that of the first variant that holds and has one.
            for (_, own) in variants.iter().rev().filter(|(own, _)| own.iter().all(|it| when.contains(it))) {
                prices.extend(own.iter().filter(|(_, price)| !price.is_null()).map(|(k, v)| (k.clone(), v.clone())));
            }
            let request = request(&provider, &no_usage, when, day.start());
            let text = TextRates::new(&entry.model, &prices, &calculator, &request);
            Variant { when: when.to_vec(), text, extra: ExtraRates::new(&prices) }
        };
        Some(Self {
            catalog: Arc::clone(catalog),
            standard: under(&[]),
            variants: variants.iter().map(|(when, _)| under(when)).collect(),
            multipliers: own.iter().chain(of_provider).filter(|row| row.is_for(&model)).cloned().collect(),
            prices_audio_apart: matches!(&*provider, "openai" | "azure") && model.contains("audio"),
            calculator,
            keys: prices.keys().filter(|key| !(entry.is_resold && key.contains("searches"))).cloned().collect(),
            long_context: tiers.filter_map(|tier| tier["start"].as_u64()).min(),
            provider,
        })
    }

    pub(super) fn cost(
        &self,
        billed: &Billed<'_>,
        facts: &CallFacts,
        response: &ModelResponse,
        time: SystemTime,
    ) -> Option<f64> {
        let operation = facts.request.operation;
        // Azure's router and Bedrock's guardrails have fees of their own.
        if (billed.has_unmeasured_charge || response.was_routed || facts.request.guardrail_id.is_some())
            || !self.covers_tokens(billed, operation)
            || !self.covers_units(billed, operation, response)
            || self.hides_long_context(billed, response)
        {
            return None;
        }
        let conditions = rules::conditions(billed, facts)?;
        let Variant { when, text, extra } = self.variant(&conditions).unwrap_or(&self.standard);
        let mut factor = 1.0;
        for condition in conditions.into_iter().flatten().filter(|it| when.iter().all(|(key, _)| key != it.0)) {
            factor *= rules::factor(&self.multipliers, condition, billed)?;
        }
        let price = text.as_ref().and_then(|text| text.price(billed.usage, billed.units));
        let price = price.or_else(|| self.library_price(billed.usage, billed.units, when, time))?;
        let price = extra.add_to(price, billed.usage, billed.units)?;
        Some(price.total + (factor - 1.0) * price.of_tokens)
    }

    fn library_price(
        &self,
        usage: &Usage,
        units: &Units,
        when: &[(String, String)],
        time: SystemTime,
    ) -> Option<Price> {
        let usage = library_usage(usage, units);
        let request = request(&self.provider, &usage, when, time);
        // A warning means a kind of price that the library left out.
        let price = self.calculator.calculate(&request).ok().filter(|price| price.warnings.is_empty())?;
        Some(Price { total: price.total_price, of_tokens: price.input_price + price.output_price })
    }

    /// The variant that accounts for the most conditions. The rates of two variants cannot be combined.
    fn variant(&self, conditions: &[Option<Condition<'_>>]) -> Option<&Variant> {
        if conditions.iter().all(Option::is_none) {
            return None;
        }
        let holds =
            |(key, value): &(String, String)| conditions.iter().flatten().any(|it| it.0 == key && it.1 == value);
        self.variants.iter().filter(|variant| variant.when.iter().all(holds)).max_by_key(|variant| variant.when.len())
    }

    /// Whether a count is zero or has its price.
    fn covers(&self, count: impl Into<Option<u64>>, key: &str) -> bool {
        count.into().unwrap_or(0) == 0 || self.keys.contains(key)
    }

    fn is_priced_by_tokens(&self) -> bool {
        self.keys.contains("input_mtok") || self.keys.contains("output_mtok")
    }

    /// A share with no rate of its own is billed with the rest, except for those that always cost more.
    fn covers_tokens(&self, billed: &Billed<'_>, operation: Operation) -> bool {
        let usage = billed.usage;
        if !self.is_priced_by_tokens() {
            // The tokens of a model that is billed by time or by length are only for information.
            return !billed.units.is_empty();
        }
        let is_embedding = operation == Operation::Embeddings;
        let audio_is_apart = is_embedding || self.prices_audio_apart;
        // A decision's output is free, so rates that charge for it are those of the model's other API.
        let covers_output = match operation {
            Operation::Decide => usage.output_tokens.unwrap_or(0) == 0 || !self.keys.contains("output_mtok"),
            _ => self.covers(usage.output_tokens, "output_mtok"),
        };
        usage.is_reported()
            && self.covers(usage.input_tokens, "input_mtok")
            && covers_output
            && self.covers(usage.cache_write_1h_tokens, "cache_write_1h_mtok")
            && (!audio_is_apart
                || self.covers(usage.audio.input, "input_audio_mtok")
                    && self.covers(usage.audio.output, "output_audio_mtok"))
            && (!is_embedding
                || self.covers(usage.image.input, "input_image_mtok")
                    && self.covers(usage.video.input, "input_video_mtok"))
    }

    /// A unit needs a price, unless the model bills the same work as tokens.
    fn covers_units(&self, billed: &Billed<'_>, operation: Operation, response: &ModelResponse) -> bool {
        let Billed { usage, units, .. } = billed;
        if units.is_empty() {
            return true;
        }
        let is_billed = |tokens: Option<u64>| self.is_priced_by_tokens() && tokens > Some(0);
        let images_are_tokens = is_billed(Some(usage.image.output))
            && (self.keys.contains("output_image_mtok") || usage.output_tokens == Some(usage.image.output));
        let images_are_a_charge = response.charges.iter().any(|charge| charge.kind == Charge::IMAGE_TOOL);
        // A medium that is reported both ways, for a model that has both rates, would be charged twice.
        let covers_seconds = if self.keys.contains("audio_hours") {
            !is_billed(Some(usage.audio.input))
        } else {
            is_billed(usage.input_tokens)
        };
        self.covers(units.web_searches, "web_searches_kcount")
            && self.covers(units.file_searches, "storage_searches_kcount")
            && self.covers(units.pages, "input_document_kpages")
            && (units.video_seconds == 0.0
                || is_billed(Some(usage.video.output)) != self.keys.contains("output_video_hours"))
            && (units.images == 0
                || (images_are_tokens || images_are_a_charge) != self.keys.contains("output_images_kcount"))
            && (units.audio_seconds == 0.0 || covers_seconds)
            && (self.covers(units.characters, "input_mchars") || is_billed(usage.output_tokens))
            && (self.covers(units.search_units, "rerank_searches_kcount")
                || (operation == Operation::Rerank && is_billed(usage.input_tokens)))
    }

    /// The input of several steps is a sum, which can pass the threshold for a long context although no step did.
    fn hides_long_context(&self, billed: &Billed<'_>, response: &ModelResponse) -> bool {
        let has_steps = response.has_steps || billed.units.web_searches > 0 || billed.units.file_searches > 0;
        has_steps && self.long_context.is_some() && billed.usage.input_tokens > self.long_context
    }
}

fn conditions_of(variant: &Value) -> Option<Vec<(String, String)>> {
    let when = variant["when"].as_object()?;
    when.iter().map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
}

fn request<'a>(
    provider: &'a str,
    usage: &'a genai_prices::Usage,
    when: &'a [(String, String)],
    time: SystemTime,
) -> PriceRequest<'a> {
    let mut request = PriceRequest::new("any", usage).with_provider_id(provider).with_timestamp(time);
    request.price_context = when.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    request
}

fn library_usage(usage: &Usage, units: &Units) -> genai_prices::Usage {
    let Usage { audio, image, video, .. } = usage;
    let counts = [
        (UsageKey::INPUT_TOKENS, usage.input_tokens.unwrap_or(0)),
        (UsageKey::OUTPUT_TOKENS, usage.output_tokens.unwrap_or(0)),
        (UsageKey::CACHE_READ_TOKENS, usage.cache_read_tokens.unwrap_or(0)),
        (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write_tokens.unwrap_or(0)),
        (UsageKey::CACHE_WRITE_1H_TOKENS, usage.cache_write_1h_tokens.unwrap_or(0)),
        (UsageKey::OUTPUT_REASONING_TOKENS, usage.reasoning_tokens.min(usage.output_tokens).unwrap_or(0)),
        (UsageKey::INPUT_AUDIO_TOKENS, audio.input),
        (UsageKey::OUTPUT_AUDIO_TOKENS, audio.output),
        (UsageKey::INPUT_IMAGE_TOKENS, image.input),
        (UsageKey::OUTPUT_IMAGE_TOKENS, image.output),
        (UsageKey::INPUT_VIDEO_TOKENS, video.input),
        (UsageKey::OUTPUT_VIDEO_TOKENS, video.output),
        (UsageKey::WEB_SEARCHES, units.web_searches),
        (UsageKey::STORAGE_SEARCHES, units.file_searches),
        (UsageKey::INPUT_CHARACTERS, units.characters),
        (UsageKey::RERANK_SEARCHES, units.search_units),
        (UsageKey::INPUT_DOCUMENT_PAGES, units.pages),
    ];
    let counts = counts.into_iter().filter(|&(_, count)| count > 0);
    let mut all: genai_prices::Usage = counts.map(|(key, count)| (key, count as f64)).collect();
    // The library wants the cached share of each modality that is in the input, even when that share is zero.
    for (key, share) in [
        (UsageKey::CACHE_AUDIO_READ_TOKENS, audio),
        (UsageKey::CACHE_IMAGE_READ_TOKENS, image),
        (UsageKey::CACHE_VIDEO_READ_TOKENS, video),
    ] {
        if share.input > 0 && usage.cache_read_tokens > Some(0) {
            all.insert(key, share.cache_read as f64);
        }
    }
    if units.audio_seconds > 0.0 {
        all.insert(UsageKey::AUDIO_SECONDS, units.audio_seconds);
        all.insert(UsageKey::INPUT_AUDIO_SECONDS, units.audio_seconds);
    }
    all
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, time::Duration};

    use fastrand::Rng;

    use super::{super::SNAPSHOT, *};

    /// Counts of every size, often at a threshold for long contexts, and with shares that may exceed their whole.
    fn usage(rng: &mut Rng, threshold: Option<u64>) -> Usage {
        let input = threshold.filter(|_| rng.bool()).map(|start| start + rng.u64(..2));
        let input = input.unwrap_or_else(|| rng.u64(..4_000_000) >> rng.u8(..23));
        let mut share = |whole: u64| rng.bool().then(|| rng.u64(..=whole + 1) >> rng.u8(..3));
        let (output_tokens, cache_write_tokens) = (share(100_000), share(input));
        Usage {
            input_tokens: Some(input),
            output_tokens,
            cache_read_tokens: share(input),
            cache_write_tokens,
            cache_write_1h_tokens: share(cache_write_tokens.unwrap_or(0)),
            reasoning_tokens: share(output_tokens.unwrap_or(0)),
            ..Usage::default()
        }
    }

    #[test]
    fn text_costs_exactly_what_the_library_says_for_every_model() {
        let (mut models, mut compared, mut of_variants) = (0, 0, 0);
        for (provider, id) in
            SNAPSHOT.providers.iter().flat_map(|(name, it)| it.models.keys().map(move |id| (name, id)))
        {
            let entry = SNAPSHOT.entry(provider, id).unwrap();
            let dated = ["prices", "price_variants"].into_iter().flat_map(|key| list(&entry.model[key]));
            let changes: BTreeSet<_> = dated.filter_map(|it| it["constraint"]["start_date"].as_str()).collect();
            let mut rng = Rng::with_seed(id.bytes().map(u64::from).sum());
            models += 1;
            for day in changes.into_iter().chain(["2024-01-01"]).map(|day| PriceDate::parse(day).unwrap()) {
                let rates = Rates::new(&SNAPSHOT, provider.clone(), SNAPSHOT.entry(provider, id).unwrap(), &[], day);
                let rates = rates.unwrap_or_else(|| panic!("the library rejects the rates of {provider} {id}"));
                for Variant { when, text, .. } in rates.variants.iter().chain([&rates.standard]) {
                    for _ in 0..40 {
                        let (usage, units) = (usage(&mut rng, rates.long_context), Units::default());
                        let Some(price) = text.as_ref().and_then(|text| text.price(&usage, &units)) else { continue };
                        let time = day.start() + Duration::from_secs(rng.u64(..86_400));
                        let expected = rates.library_price(&usage, &units, when, time);
                        assert_eq!(Some(price), expected, "{provider} {id} {when:?} on {day}: {usage:?}");
                        compared += 1;
                        of_variants += usize::from(!when.is_empty());
                    }
                }
            }
        }
        assert!(of_variants > 2_000, "only {of_variants} items were priced at special rates");
        assert!(compared > models * 20, "only {compared} items of {models} models were priced as text");
    }
}
