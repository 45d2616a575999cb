//! The cost of an item beside what genai-prices says, for each set of rates in the snapshot and each day on which it changes.

use std::{collections::BTreeSet, sync::mpsc, time::SystemTime};

use fastrand::Rng;
use genai_prices::{Calculator, PriceRequest, UsageKey};
use serde_json::{Value, json};
use tower::BoxError;
use tower_genai::{
    Config, ModelCall,
    model::{ModalityTokens, ModelResponse, Units, Usage},
    usage::Prices,
};

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Makes today the given day for this model, and takes out what only this crate's format has.
fn as_on(day: &str, value: &mut Value) {
    const OWN: [&str; 5] =
        ["cache_write_12h_mtok", "output_images_kcount", "output_video_hours", "multipliers", "weekdays_only"];
    match value {
        Value::String(text) if text == "unknown" => *value = json!(123.25),
        Value::Array(items) => items.iter_mut().for_each(|item| as_on(day, item)),
        Value::Object(fields) => {
            fields.retain(|key, _| !OWN.contains(&key.as_str()));
            if let Some(start) = fields.get_mut("start_date") {
                *start = json!(if start.as_str() <= Some(day) { "2000-01-01" } else { "2999-01-01" });
            }
            fields.values_mut().for_each(|field| as_on(day, field));
        }
        _ => {}
    }
}

/// Counts of every size, often at a threshold for long contexts, and with shares that may exceed their whole. What needs a
/// rate of its own is there only if `prices` has it.
fn item(rng: &mut Rng, prices: &Value, is_text: bool) -> (Usage, Units) {
    let has = |key: &str| !prices[key].is_null();
    let tiers = prices.as_object().unwrap().values().flat_map(|price| list(&price["tiers"]));
    let threshold = tiers.filter_map(|tier| tier["start"].as_u64()).min();
    let input = threshold.filter(|_| rng.bool()).map(|start| start + rng.u64(..2));
    let input = input.unwrap_or_else(|| rng.u64(..4_000_000) >> rng.u8(..23));
    let mut share = |whole: u64| if rng.bool() { rng.u64(..=whole + 1) >> rng.u8(..3) } else { 0 };
    let (output, written) = (if has("output_mtok") { share(100_000) } else { 0 }, share(input));
    let mut usage = Usage::new(if has("input_mtok") { input } else { 0 }, output)
        .cache_read_tokens(share(input))
        .cache_write_tokens(written)
        .cache_write_1h_tokens(if has("cache_write_1h_mtok") { share(written) } else { 0 })
        .reasoning_tokens(share(output));
    if is_text {
        return (usage, Units::default());
    }
    for medium in [&mut usage.audio, &mut usage.image, &mut usage.video] {
        let (own, cached) = (share(input / 3), share(input / 20));
        *medium = ModalityTokens::default().input(own).cache_read(cached).output(share(output / 2));
    }
    let mut count = |key| if has(key) && threshold.is_none() { share(30) } else { 0 };
    let units = Units::default()
        .web_searches(count("web_searches_kcount"))
        .file_searches(count("storage_searches_kcount"))
        .search_units(count("rerank_searches_kcount"))
        .pages(count("input_document_kpages"))
        .characters(count("input_mchars"));
    (usage, units.audio_seconds(if usage.audio.input == 0 { count("audio_hours") as f64 / 2.0 } else { 0.0 }))
}

fn for_library(usage: &Usage, units: &Units) -> genai_prices::Usage {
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
    let seconds = [UsageKey::AUDIO_SECONDS, UsageKey::INPUT_AUDIO_SECONDS].map(|key| (key, units.audio_seconds));
    let counts = counts.into_iter().map(|(key, count)| (key, count as f64)).chain(seconds);
    let mut all: genai_prices::Usage = counts.filter(|&(_, count)| count > 0.0).collect();
    // The library wants the cached share of each medium that is in the input, even when that share is zero.
    for (key, share) in [
        (UsageKey::CACHE_AUDIO_READ_TOKENS, audio),
        (UsageKey::CACHE_IMAGE_READ_TOKENS, image),
        (UsageKey::CACHE_VIDEO_READ_TOKENS, video),
    ] {
        if share.input > 0 && usage.cache_read_tokens > Some(0) {
            all.insert(key, share.cache_read as f64);
        }
    }
    all
}

/// A reply that was served under these conditions, if a reply can say so.
fn served_as(when: &Value) -> Option<ModelResponse> {
    when.as_object()?.iter().try_fold(ModelResponse::default(), |reply, (key, value)| match (&**key, value.as_str()?) {
        ("processing", "batch") => Some(reply.batched(true)),
        ("service_tier", tier) if tier != "batch" => Some(reply.service_tier(tier)),
        ("speed", speed) => Some(reply.speed(speed)),
        ("region", region) => Some(reply.region(region)),
        _ => None,
    })
}

/// Returns how many items had a cost at the standard rates, and how many at others.
fn compare(provider: &str, model: &Value, rng: &mut Rng) -> [usize; 2] {
    let file = json!([{"id": provider, "name": provider, "api_pattern": "$", "models": [model]}]).to_string();
    let (id, library, prices) = (model["id"].as_str().unwrap(), Calculator::from_json(&file).unwrap(), Prices::new());
    prices.load(&file).unwrap();
    let (sender, costs) = mpsc::channel();
    let config = Config::new().prices(prices).on_usage(move |record| sender.send(record.cost_usd()));
    let has_begun = |it: &&Value| it["constraint"]["start_date"] != "2999-01-01";
    let standard = &list(&model["prices"]).iter().rfind(has_begun).unwrap_or(model)["prices"];
    let is_by_tokens = !(standard["input_mtok"].is_null() && standard["output_mtok"].is_null());
    let variants = list(&model["price_variants"]).iter().filter(has_begun).map(|it| it["when"].clone());
    let mut priced = [0; 2];
    for (when, reply) in variants.chain([json!({})]).filter_map(|when| Some((when.clone(), served_as(&when)?))) {
        let context = when.as_object().unwrap();
        for is_text in [true; 40].into_iter().chain([false; 20]) {
            let (usage, units) = item(rng, standard, is_text);
            if !is_by_tokens && units.is_empty() {
                continue;
            }
            let counts = for_library(&usage, &units);
            let expected = || {
                let mut request = PriceRequest::new(id, &counts).with_provider_id(provider);
                request.price_context = context.iter().map(|(key, value)| (&**key, value.as_str().unwrap())).collect();
                library.calculate(&request.with_timestamp(SystemTime::now())).ok().map(|price| price.total_price)
            };
            let before = expected();
            let call = ModelCall::chat(provider, id).config(config.clone()).run_sync(|| {
                ModelCall::current().response(reply.clone().usage(usage).units(units));
                Ok::<_, BoxError>(())
            });
            let cost = call.map(|()| costs.try_recv().ok().flatten()).unwrap();
            // The library adds up its other units in another order.
            let is_exact =
                is_text && standard["output_reasoning_mtok"].is_null() && standard["requests_kcount"].is_null();
            let is_close = !is_exact && cost.zip(before).is_some_and(|(own, its)| (own - its).abs() <= its * 1e-14);
            // Some rates change with the hour.
            let agrees = cost == before || is_close || before != expected();
            assert!(agrees, "{provider} {id} {when}: {cost:?} is not {before:?} for {usage:?} {units:?}");
            priced[usize::from(!context.is_empty())] += usize::from(is_text && cost.is_some());
        }
    }
    priced
}

#[test]
fn an_item_costs_what_the_library_says_for_every_model() {
    let snapshot: Value = serde_json::from_str(include_str!("../../src/usage/price/table/snapshot.json")).unwrap();
    let (mut seen, mut rng, mut standard, mut special) = (BTreeSet::new(), Rng::with_seed(1), 0, 0);
    for provider in list(&snapshot["providers"]) {
        // Of the providers, only Groq has a rule that is not in the data, and it goes by the model's id.
        let name = if provider["id"] == "groq" { "groq" } else { "acme" };
        for model in list(&provider["models"]) {
            let dated = ["prices", "price_variants"].into_iter().flat_map(|key| list(&model[key]));
            for day in dated.filter_map(|it| it["constraint"]["start_date"].as_str()).chain(["2024-01-01"]) {
                let mut model = model.clone();
                model["match"] = json!({"starts_with": ""});
                (name != "groq").then(|| model["id"] = json!("any"));
                as_on(day, &mut model);
                if seen.insert(json!([model["id"], model["prices"], model["price_variants"]]).to_string()) {
                    let priced = compare(name, &model, &mut rng);
                    (standard, special) = (standard + priced[0], special + priced[1]);
                }
            }
        }
    }
    assert!(special > 2_000, "only {special} items were priced at special rates");
    assert!(standard + special > seen.len() * 20, "only {standard} items of {} models were priced", seen.len());
}
