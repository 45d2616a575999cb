//! Prices from the snapshot of list prices, and from the user's data in the same form.

mod card;
mod catalog;
mod names;
mod rates;

use std::sync::{Arc, LazyLock, RwLock};

use jiff::{Timestamp, tz::Offset};

use self::{catalog::Catalog, names::Seller, rates::Rates};
use super::{Billed, Cost, PriceDate};
use crate::{
    model::{CallFacts, Memo, MemoKey, ModelResponse, Warnings},
    unwind::{read_lock, write_lock},
    usage::CostSource,
};

const MAX_REMEMBERED: usize = 1024;

pub(super) static SNAPSHOT: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
    Arc::new(catalog::read(include_str!("snapshot.json"), None).expect("every test of a price reads the snapshot"))
});

/// The loaded prices, and the rates of the models that were called lately.
#[derive(Default)]
pub(super) struct Table(RwLock<Lookups>);

#[derive(Default)]
struct Lookups {
    loaded: Option<Arc<Catalog>>,
    /// By seller, model and day, since a model's prices can change on a date. A model with no price is remembered too.
    remembered: Memo<Option<Arc<Rates>>, MAX_REMEMBERED>,
}

impl Table {
    pub(super) fn load(&self, json: &[u8]) -> Result<(), String> {
        let loaded = catalog::read(&encoding_rs::UTF_8.decode(json).0, Some(&SNAPSHOT))?;
        let lookups = Lookups { loaded: Some(Arc::new(loaded)), ..Lookups::default() };
        *write_lock(&self.0) = lookups;
        Ok(())
    }

    /// The whole cost of an item, unless some part of it has no price.
    pub(super) fn cost(
        &self,
        billed: &Billed<'_>,
        facts: &CallFacts,
        response: &ModelResponse,
        warnings: &Warnings,
    ) -> Option<Cost> {
        let now = Offset::UTC.to_datetime(Timestamp::now());
        let today = PriceDate(now.date());
        let rates_of = |model: &str| self.rates(Seller::of(facts), model, today, warnings);
        let asked_for = || billed.requested_model.filter(|asked_for| names::is_same_model(asked_for, billed.model));
        let rates = rates_of(&names::model(billed)).or_else(|| rates_of(asked_for()?))?;
        let cost = Cost::new(rates.cost(billed, facts, response, now.time())?, rates.catalog.source)?;
        rates.catalog.warn_if_old(today, warnings);
        Some(Cost { date: rates.catalog.date, ..cost })
    }

    fn rates(&self, seller: Seller<'_>, model: &str, day: PriceDate, warnings: &Warnings) -> Option<Arc<Rates>> {
        let key = MemoKey::of(&(seller, model, day));
        let lookups = read_lock(&self.0);
        if let Some(known) = lookups.remembered.get(&key) {
            return known.clone();
        }
        let loaded = lookups.loaded.clone();
        drop(lookups);

        let catalogs: Vec<_> = loaded.iter().chain([&*SNAPSHOT]).collect();
        let rates = seller.id(&catalogs).and_then(|provider| look_up(&catalogs, provider, model, day, warnings));

        let mut lookups = write_lock(&self.0);
        // Other prices may have been loaded while no lock was held.
        if lookups.loaded.as_ref().map(Arc::as_ptr) == loaded.as_ref().map(Arc::as_ptr) {
            if !lookups.remembered.has_room() {
                lookups.remembered = Memo::default();
            }
            lookups.remembered.insert(&key, rates.clone());
        }
        rates
    }
}

/// A model's rates in the first catalog that has it.
fn look_up(
    catalogs: &[&Arc<Catalog>],
    seller: String,
    model: &str,
    day: PriceDate,
    warnings: &Warnings,
) -> Option<Arc<Rates>> {
    let (catalog, entry) = catalogs.iter().find_map(|&it| Some((it, it.find(&seller, model)?)))?;
    let (loaded, providers) = (catalogs[0], || catalogs.iter().filter_map(|it| it.providers.get(&seller)));
    // A provider's name may be one that a route gives, so it is suspect only once its price has been passed over.
    let names = [model, entry.model["id"].as_str().unwrap_or(model)];
    let mut unknown = loaded.providers.keys().filter(|id| !catalog.providers.contains_key(*id));
    if let Some(id) = unknown.find(|id| names.iter().any(|name| loaded.find(id, name).is_some())) {
        warnings.give(&format!("{model:?} has its list price at {seller:?}; yours is for the unknown provider {id:?}"));
    }
    let name = model.to_lowercase();
    if catalog.source == CostSource::Table
        && providers().flat_map(|it| &it.unmeasured_fees).any(|it| name.starts_with(it))
    {
        return None;
    }
    Rates::new(catalog, &seller, entry, providers().flat_map(|it| it.multipliers.clone()), day).map(Arc::new)
}
