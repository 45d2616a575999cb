//! One set of price data: reading its file, and finding a provider and a model in it.
//!
//! A file is a list of providers in the form of `genai-prices`, alone or in an object with its date.

use std::{
    collections::{BTreeSet, HashMap},
    iter,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use genai_prices::{Calculator, PriceRequest, Usage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{names, rates::Multiplier};
use crate::{
    model::Warnings,
    usage::{CostSource, PriceDate},
};

const MAX_AGE_DAYS: i64 = 90;
/// The rates that the library has no name for.
const OWN_RATES: [&str; 3] = ["cache_write_12h_mtok", "output_images_kcount", "output_video_hours"];
/// The `source` of a file that holds list prices, as the snapshot does.
const LIST_PRICES: [&str; 2] = ["list-prices", "genai-prices"];
/// Stands in for a rate that is `"unknown"`. Any use of it gives a cost too high to be possible, which is left unset.
/// So the sums themselves tell whether an item needs that rate, however its shares overlap.
const PROHIBITIVE_RATE: f64 = 1e30;

pub(in crate::usage) struct Catalog {
    pub(super) source: CostSource,
    pub(super) date: Option<PriceDate>,
    /// It matches names, and does not show a model's rates. Those are read from `providers`.
    matcher: Calculator,
    pub(super) providers: HashMap<String, Provider>,
    has_warned: AtomicBool,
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
    models: HashMap<String, Box<str>>,
}

/// A model as the data gives it.
pub(super) struct Listing {
    pub(super) model: Value,
    /// Whether the prices are those of another provider, whose tiers and tool fees are not the reseller's.
    pub(super) is_resold: bool,
}

impl Catalog {
    pub(super) fn provider_at(&self, host: &str) -> Option<&str> {
        Some(self.matcher.find_provider(None, Some(&format!("https://{host}/"))).ok()??.id())
    }

    /// The model that a name, an alias or a dated name stands for.
    pub(super) fn find(&self, provider: &str, name: &str) -> Option<Listing> {
        names::with_parent(provider).find_map(|provider| {
            let found = self.matcher.calculate(&PriceRequest::new(name, &Usage::new()).with_provider_id(provider));
            self.entry(provider, &found.ok()?.model_id)
        })
    }

    fn entry(&self, provider: &str, id: &str) -> Option<Listing> {
        let (own, id) = (self.providers.get(provider)?, id.to_lowercase());
        let others = own.fallback_model_providers.iter().flatten().filter_map(|other| self.providers.get(other));
        let model = serde_json::from_str(iter::once(own).chain(others).find_map(|it| it.models.get(&id))?).ok()?;
        Some(Listing { model, is_resold: !own.models.contains_key(&id) })
    }

    pub(super) fn warn_if_old(&self, today: PriceDate, warnings: &Warnings) {
        if let Some(date) = self.date
            && today.0.duration_since(date.0).as_hours() > 24 * MAX_AGE_DAYS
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

/// What a file that was written by hand leaves out is taken from `snapshot`.
pub(super) fn read(text: &str, snapshot: Option<&Catalog>) -> Result<Catalog, String> {
    let mut file: Value = serde_json::from_str(text).map_err(|error| format!("not valid JSON: {error}"))?;
    let source = if LIST_PRICES.iter().any(|it| file["source"] == *it) { CostSource::Table } else { CostSource::User };
    let date = file.get("date").map(|date| {
        date.as_str().and_then(PriceDate::parse).ok_or(format!("the date {date} is not a day written as YYYY-MM-DD"))
    });
    let date = date.transpose()?;
    let list = if file.is_object() { file["providers"].take() } else { file };
    let Value::Array(mut providers) = list else {
        return Err("expected a list of providers, or an object with such a list in `providers`".to_owned());
    };
    for (position, provider) in (1..).zip(&mut providers) {
        complete_provider(provider, position, snapshot)?;
    }
    // A newer table may have kinds of price that this release lacks. In any other file, such a key is a slip.
    if source == CostSource::User {
        providers.iter().try_for_each(check_price_keys)?;
    }
    let indexed = providers.iter_mut().map(|it| Ok((id(it).to_owned(), index(it, snapshot.is_some())?)));
    let indexed = indexed.collect::<Result<_, String>>()?;
    let matcher = Calculator::from_json(Value::Array(providers).to_string()).map_err(|error| error.to_string())?;
    Ok(Catalog { source, date, matcher, providers: indexed, has_warned: false.into() })
}

fn id(entry: &Value) -> &str {
    entry["id"].as_str().unwrap_or_default()
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn complete_provider(provider: &mut Value, position: usize, snapshot: Option<&Catalog>) -> Result<(), String> {
    let name = names::table_id(id(provider));
    let Some(fields) = provider.as_object_mut().filter(|_| !name.is_empty()) else {
        return Err(format!("provider {position} has no `id`"));
    };
    check_spelling(&name)?;
    fields.insert("id".to_owned(), json!(name));
    fields.insert("name".to_owned(), json!(name));
    // The library puts `^` before the pattern, so this one matches no URL.
    fields.entry("api_pattern").or_insert_with(|| json!("$"));
    let models = fields.get_mut("models").and_then(Value::as_array_mut);
    for model in models.ok_or(format!("provider {name:?} has no list of `models`"))? {
        let model_id = id(model).to_owned();
        if model_id.is_empty() {
            return Err(format!("provider {name:?} has a model with no `id`"));
        }
        if model["prices"].is_null() {
            return Err(format!("provider {name:?} model {model_id:?} has no `prices`"));
        }
        replace_unknown_rates(model);
        if model["match"].is_null() {
            check_spelling(&model_id)?;
            // Replies name a model by a dated name, which a contract's price must cover too.
            let known = names::with_parent(&name).find_map(|name| snapshot?.entry(name, &model_id));
            let rules = known.map(|mut known| known.model["match"].take()).into_iter();
            model["match"] = json!({"or": rules.chain([json!({"equals": model_id})]).collect::<Vec<_>>()});
        }
    }
    Ok(())
}

fn replace_unknown_rates(value: &mut Value) {
    match value {
        Value::String(text) if text == "unknown" => *value = json!(PROHIBITIVE_RATE),
        Value::Array(items) => items.iter_mut().for_each(replace_unknown_rates),
        Value::Object(fields) => {
            let rates =
                fields.iter_mut().filter(|(name, _)| !matches!(name.as_str(), "id" | "name" | "match" | "when"));
            rates.for_each(|(_, field)| replace_unknown_rates(field));
        }
        _ => {}
    }
}

/// An id with a stray character would match no call, and the list price would be used with no sign of it.
fn check_spelling(id: &str) -> Result<(), String> {
    let is_plain = id.is_ascii() && id.trim() == id && id.ends_with(|c: char| c.is_ascii_alphanumeric());
    is_plain.then_some(()).ok_or_else(|| format!("the id {id:?} must be ASCII, and end in a letter or a digit"))
}

fn check_price_keys(provider: &Value) -> Result<(), String> {
    let mut checked = BTreeSet::new();
    for model in list(&provider["models"]) {
        let conditional = list(&model["prices"]).iter().chain(list(&model["price_variants"]));
        let sets = conditional.chain([model]).filter_map(|holder| holder["prices"].as_object());
        if let Some(key) = sets.flat_map(|set| set.keys()).find(|&key| checked.insert(key) && is_unknown_price(key)) {
            return Err(format!(
                "provider {:?} model {:?} has the unknown price {key:?}; prices have names such as `input_mtok`",
                id(provider),
                id(model)
            ));
        }
    }
    Ok(())
}

/// The library does not list its keys, but it warns when it prices a model that has an unknown one.
pub(super) fn is_unknown_price(key: &str) -> bool {
    let model = json!({"id": "any", "match": {"equals": "any"}, "prices": {key: 1}});
    let priced =
        Calculator::from_json(json!([{"id": "any", "name": "any", "api_pattern": "$", "models": [model]}]).to_string())
            .and_then(|it| it.calculate(&PriceRequest::new("any", &Usage::new()).with_provider_id("any")));
    !OWN_RATES.contains(&key) && priced.is_ok_and(|priced| !priced.warnings.is_empty())
}

/// Checking rates is most of the library's work on a file. A test checks the snapshot's, so they are taken out.
fn index(provider: &mut Value, needs_check: bool) -> Result<Provider, String> {
    let mut indexed = Provider::deserialize(&*provider).map_err(|it| format!("provider {:?}: {it}", id(provider)))?;
    for model in provider["models"].as_array_mut().into_iter().flatten() {
        indexed.models.insert(id(model).to_lowercase(), model.to_string().into());
        if !needs_check {
            *model = json!({"id": model["id"].take(), "match": model["match"].take()});
        }
    }
    Ok(indexed)
}
