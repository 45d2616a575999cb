//! Prices from the snapshot of `genai-prices`, and from the user's data in the same form.

mod catalog;
mod file;
mod names;
mod rates;
mod rules;
mod text_rates;

use std::{
    sync::{Arc, LazyLock, PoisonError, RwLock},
    time::SystemTime,
};

use self::{catalog::Catalog, names::Seller, rates::Rates};
use super::{Billed, Cost, PriceDate};
use crate::model::{CallFacts, Memo, MemoKey, ModelResponse, Warnings};

const MAX_REMEMBERED: usize = 1024;

pub(super) static SNAPSHOT: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
    Arc::new(file::read(include_str!("snapshot.json"), None).expect("every test of a price reads the snapshot"))
});

/// The loaded prices, and the rates of the models that were called lately.
#[derive(Default)]
pub(super) struct Table(RwLock<State>);

#[derive(Default)]
struct State {
    loaded: Option<Arc<Catalog>>,
    /// By seller, model and day, since a model's prices can change on a date. A model with no price is remembered too.
    remembered: Memo<Option<Arc<Rates>>, MAX_REMEMBERED>,
}

impl Table {
    pub(super) fn load(&self, json: &[u8]) -> Result<(), String> {
        let loaded = file::read(&encoding_rs::UTF_8.decode(json).0, Some(&SNAPSHOT))?;
        *self.0.write().unwrap_or_else(PoisonError::into_inner) =
            State { loaded: Some(Arc::new(loaded)), ..State::default() };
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
        let now = SystemTime::now();
        let today = PriceDate::of(now);
        let rates = self.rates(Seller::of(facts), &names::model(billed), today)?;
        let cost = Cost::new(rates.cost(billed, facts, response, now)?, rates.catalog.source)?;
        rates.catalog.warn_if_old(today, warnings);
        Some(Cost { date: rates.catalog.date, ..cost })
    }

    fn rates(&self, seller: Seller<'_>, model: &str, day: PriceDate) -> Option<Arc<Rates>> {
        let key = MemoKey::of(&(seller, model, day));
        let state = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = state.remembered.get(&key) {
            return known.clone();
        }
        let loaded = state.loaded.clone();
        drop(state);

        let catalogs: Vec<_> = loaded.iter().chain([&*SNAPSHOT]).collect();
        let rates = seller.id(&catalogs).and_then(|provider| {
            let (catalog, entry) = catalogs.iter().find_map(|&it| Some((it, it.find(&provider, model)?)))?;
            Rates::new(catalog, provider, &entry, day).map(Arc::new)
        });

        let mut state = self.0.write().unwrap_or_else(PoisonError::into_inner);
        // Other prices may have been loaded while no lock was held.
        if state.loaded.as_ref().map(Arc::as_ptr) == loaded.as_ref().map(Arc::as_ptr) {
            if !state.remembered.has_room() {
                state.remembered = Memo::default();
            }
            state.remembered.insert(&key, rates.clone());
        }
        rates
    }
}
