//! One model's rates on one day: which of them hold for an item, and whether they cover all of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{Timestamp, civil::Time, tz::Offset};
use serde::Deserialize;
use serde_json::Value;

use super::{
    card::{Rate, RateCard},
    catalog::{Catalog, Listing, list},
};
use crate::{
    model::{CallFacts, Charge, ModelResponse, Operation},
    usage::{PriceDate, price::Billed},
};

/// The tiers, speeds and completion windows that have the standard rates.
const STANDARD: [&str; 6] = ["default", "standard", "auto", "on_demand", "standard_only", "soonest"];

/// Something that changes a call's rates, as a key and a value of the table's `price_variants`.
type Condition<'a> = (&'static str, &'a str);

pub(super) struct Rates {
    pub(super) catalog: Arc<Catalog>,
    /// The rates from each time of day on, in UTC. Most models have the same all day.
    schedule: Vec<(Time, Tariff)>,
    multipliers: Vec<Multiplier>,
    /// Whether audio always has a rate of its own, so that the rate of text cannot stand in for it.
    prices_audio_apart: bool,
    least_audio_seconds: f64,
    is_resold: bool,
}

struct Tariff {
    standard: Option<RateCard>,
    /// The rates under other conditions, such as a batch's.
    variants: Vec<(BTreeMap<String, String>, Option<RateCard>)>,
    /// The input above which a rate changes.
    long_context: Option<u64>,
}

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

impl Rates {
    pub(super) fn new(
        catalog: &Arc<Catalog>,
        provider: &str,
        Listing { model, is_resold }: Listing,
        of_provider: impl Iterator<Item = Multiplier>,
        day: PriceDate,
    ) -> Option<Self> {
        let id = model["id"].as_str()?.to_lowercase();
        let is_weekend = day.0.weekday().to_monday_one_offset() > 5;
        let applies_today = |it: &&Value| {
            it["constraint"]["start_date"].as_str().and_then(PriceDate::parse) <= Some(day)
                && !(is_weekend && it["weekdays_only"] == true)
        };
        let periods = model["prices"].as_array().map_or(vec![&model], |all| all.iter().filter(applies_today).collect());
        let variants =
            Vec::from_iter(list(&model["price_variants"]).iter().filter(applies_today).filter(|_| !is_resold));
        let changes = periods.iter().chain(&variants).filter_map(|it| hours(it)).flatten();
        let tariff = |time| Some((time, Tariff::at(time, &periods, &variants)?));
        let own = Vec::<Multiplier>::deserialize(&model["multipliers"]).unwrap_or_default();
        let is_for_model = |row: &Multiplier| row.models.is_empty() || row.models.iter().any(|it| id.starts_with(it));
        let has_minimum = provider == "groq" && matches!(&*id, "whisper-large-v3" | "whisper-large-v3-turbo");
        Some(Self {
            catalog: Arc::clone(catalog),
            schedule: BTreeSet::from_iter(changes.chain([Time::MIN])).into_iter().map(tariff).collect::<Option<_>>()?,
            multipliers: own.into_iter().chain(of_provider).filter(is_for_model).collect(),
            prices_audio_apart: matches!(provider, "openai" | "azure") && id.contains("audio"),
            least_audio_seconds: if has_minimum { 10.0 } else { 0.0 },
            is_resold,
        })
    }

    pub(super) fn cost(&self, billed: &Billed<'_>, facts: &CallFacts, reply: &ModelResponse, now: Time) -> Option<f64> {
        let (_, tariff) = self.schedule.iter().rfind(|(start, _)| *start <= now)?;
        let (standard, operation, mut units) = (tariff.standard.as_ref()?, facts.request.operation, *billed.units);
        // The input of several steps is a sum, which can pass the threshold for a long context although no step did.
        let has_steps = reply.has_steps || units.web_searches > 0 || units.file_searches > 0;
        // Azure's router and Bedrock's guardrails have fees of their own.
        if (billed.has_unmeasured_charge || reply.was_routed || facts.request.guardrail_id.is_some())
            || (has_steps && tariff.long_context.is_some() && billed.usage.input_tokens > tariff.long_context)
            || !self.covers_tokens(standard, billed, operation)
            || !(units.is_empty() || self.covers_units(standard, billed, operation, reply))
        {
            return None;
        }
        let conditions = conditions(billed, facts)?;
        let (variant, mut factor) = (tariff.variant(&conditions), 1.0);
        let lacks_rates = |(key, _): &Condition<'_>| variant.is_none_or(|(when, _)| !when.contains_key(*key));
        for (key, value) in conditions.into_iter().flatten().filter(lacks_rates) {
            let row = self.multipliers.iter().find(|row| row.when.get(key).is_some_and(|it| value.starts_with(it)))?;
            factor *= row.factor.filter(|_| !(row.excludes_cache_reads && billed.usage.cache_read_tokens > Some(0)))?;
        }
        if units.audio_seconds > 0.0 {
            units.audio_seconds = units.audio_seconds.max(self.least_audio_seconds);
        }
        variant.map_or(Some(standard), |(_, card)| card.as_ref())?.cost(billed.usage, &units, factor)
    }

    /// A share with no rate of its own is billed with the rest, except for those that always cost more.
    fn covers_tokens(&self, card: &RateCard, Billed { usage, units, .. }: &Billed<'_>, operation: Operation) -> bool {
        if !is_priced_by_tokens(card) {
            // The tokens of a model that is billed by time or by length are only for information.
            return !units.is_empty();
        }
        let is_embedding = operation == Operation::Embeddings;
        // A decision's output is free, so rates that charge for it are those of the model's other API.
        let has_output_rate = card.output_mtok.is_some() != (operation == Operation::Decide);
        usage.is_reported()
            && covers(usage.input_tokens, &card.input_mtok)
            && (usage.output_tokens <= Some(0) || has_output_rate)
            && covers(usage.cache_write_1h_tokens, &card.cache_write_1h_mtok)
            && (!(is_embedding || self.prices_audio_apart)
                || covers(usage.audio.input, &card.input_audio_mtok)
                    && covers(usage.audio.output, &card.output_audio_mtok))
            && (!is_embedding
                || covers(usage.image.input, &card.input_image_mtok)
                    && covers(usage.video.input, &card.input_video_mtok))
    }

    /// A unit needs a price, unless the model bills the same work as tokens.
    fn covers_units(&self, card: &RateCard, billed: &Billed<'_>, operation: Operation, reply: &ModelResponse) -> bool {
        let Billed { usage, units, .. } = billed;
        let is_billed = |tokens: Option<u64>| is_priced_by_tokens(card) && tokens > Some(0);
        let covers_searches = |count, rate| covers(count, if self.is_resold { &None } else { rate });
        let images_are_tokens = is_billed(Some(usage.image.output))
            && (card.output_image_mtok.is_some() || usage.output_tokens == Some(usage.image.output));
        let images_are_a_charge = reply.charges.iter().any(|charge| charge.kind == Charge::IMAGE_TOOL);
        // A medium that is reported both ways, for a model that has both rates, would be charged twice.
        let covers_seconds = if card.audio_hours.is_some() {
            !is_billed(Some(usage.audio.input))
        } else {
            is_billed(usage.input_tokens)
        };
        covers_searches(units.web_searches, &card.web_searches_kcount)
            && covers_searches(units.file_searches, &card.storage_searches_kcount)
            && covers(units.pages, &card.input_document_kpages)
            && (units.video_seconds == 0.0 || is_billed(Some(usage.video.output)) != card.output_video_hours.is_some())
            && (units.images == 0 || (images_are_tokens || images_are_a_charge) != card.output_images_kcount.is_some())
            && (units.audio_seconds == 0.0 || covers_seconds)
            && (covers(units.characters, &card.input_mchars) || is_billed(usage.output_tokens))
            && (covers_searches(units.search_units, &card.rerank_searches_kcount)
                || (operation == Operation::Rerank && is_billed(usage.input_tokens)))
    }
}

impl Tariff {
    fn at(time: Time, periods: &[&Value], variants: &[&Value]) -> Option<Self> {
        let is_in_force = |it: &Value| match hours(it) {
            Some([start, end]) if end < start => !(end..start).contains(&time),
            hours => hours.is_none_or(|[start, end]| (start..end).contains(&time)),
        };
        let standard = periods.iter().rfind(|it| is_in_force(it)).or(periods.first())?;
        let variants = variants.iter().filter_map(|&it| Some((BTreeMap::deserialize(&it["when"]).ok()?, it)));
        let card = |when: &BTreeMap<String, String>| {
            // Each price is that of the first variant that holds and has one.
            let holds = |own: &BTreeMap<_, _>| own.iter().all(|(key, value)| when.get(key) == Some(value));
            let holding = variants.clone().rev().filter(|(own, it)| holds(own) && is_in_force(it)).map(|(_, it)| it);
            let prices = [*standard].into_iter().chain(holding).filter_map(|it| it["prices"].as_object().cloned());
            RateCard::new(prices.flatten().filter(|(_, price)| !price.is_null()).collect())
        };
        let tiers = standard["prices"].as_object()?.values().flat_map(|price| list(&price["tiers"]));
        Some(Self {
            standard: card(&BTreeMap::new()),
            variants: variants.clone().map(|(when, _)| (when.clone(), card(&when))).collect(),
            long_context: tiers.filter_map(|tier| tier["start"].as_u64()).min(),
        })
    }

    /// The variant that accounts for the most conditions. The rates of two variants cannot be combined.
    fn variant(&self, conditions: &[Option<Condition<'_>>]) -> Option<&(BTreeMap<String, String>, Option<RateCard>)> {
        conditions.iter().flatten().next()?;
        let holds =
            |(key, value): (&String, &String)| conditions.iter().flatten().any(|it| it.0 == key && it.1 == value);
        self.variants.iter().filter(|(when, _)| when.iter().all(holds)).max_by_key(|(when, _)| when.len())
    }
}

/// The times of day in UTC at which some prices start and end, unless they hold all day.
fn hours(prices: &Value) -> Option<[Time; 2]> {
    let time = |key| format!("1970-01-02T{}", prices["constraint"][key].as_str()?).parse::<Timestamp>().ok();
    Some([time("start_time")?, time("end_time")?].map(|time| Offset::UTC.to_datetime(time).time()))
}

/// Whether a count is zero or has its price.
fn covers(count: impl Into<Option<u64>>, rate: &Option<Rate>) -> bool {
    count.into() <= Some(0) || rate.is_some()
}

fn is_priced_by_tokens(card: &RateCard) -> bool {
    card.input_mtok.is_some() || card.output_mtok.is_some()
}

/// What sets a call's rates apart from the standard ones. `None` if the reply does not say what it was served as.
fn conditions<'a>(billed: &Billed<'a>, facts: &CallFacts) -> Option<[Option<Condition<'a>>; 4]> {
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
