//! Gauges that forget. The SDK's own repeats its last value for ever, so one low quota would alert until a restart.

use std::{
    cmp::Ordering,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use opentelemetry::{
    KeyValue,
    metrics::{AsyncInstrumentBuilder, ObservableGauge},
};

use crate::{
    model::{Memo, MemoKey},
    unwind::lock,
};

/// A reading of this age is collected for the last time.
const LIFETIME: Duration = Duration::from_secs(60);
/// As many as the SDK keeps for an instrument.
const MAX_SERIES: usize = 2_000;

/// The latest value of each series.
pub(super) struct Readings<T> {
    latest: Arc<Mutex<Memo<Reading<T>, MAX_SERIES>>>,
    /// Two keys can have the same labels. The reading that is last by this order stands, else the later one.
    order: fn(&T, &T) -> Ordering,
}

struct Reading<T> {
    labels: Vec<KeyValue>,
    value: T,
    at: Instant,
}

impl<T: Send + 'static> Readings<T> {
    pub(super) fn new(order: fn(&T, &T) -> Ordering) -> Self {
        Self { latest: Arc::default(), order }
    }

    /// `labels` is asked only if `key` has no reading.
    pub(super) fn set(&self, key: &MemoKey, labels: impl FnOnce() -> Vec<KeyValue>, value: T) {
        let (mut readings, at) = (lock(&self.latest), Instant::now());
        match readings.get_mut(key) {
            Some(reading) => (reading.value, reading.at) = (value, at),
            None => readings.insert(key, Reading { labels: labels(), value, at }),
        }
    }

    /// `points` gives a reading's values, each with the label that tells it from the others. Callbacks run in the
    /// order of their gauges, so the last gauge of these readings `forgets`.
    pub(super) fn show_on<Points: IntoIterator<Item = (Option<KeyValue>, f64)>>(
        &self,
        gauge: AsyncInstrumentBuilder<'_, ObservableGauge<f64>, f64>,
        forgets: bool,
        points: impl Fn(&T) -> Points + Send + Sync + 'static,
    ) {
        let (readings, order) = (Arc::clone(&self.latest), self.order);
        let gauge = gauge.with_callback(move |gauge| {
            let mut readings = lock(&readings);
            let mut in_order = Vec::from_iter(readings.values());
            in_order.sort_unstable_by(|one, other| order(&one.value, &other.value).then(one.at.cmp(&other.at)));
            for Reading { labels, value, .. } in in_order {
                for (label, value) in points(value) {
                    gauge.observe(value, &Vec::from_iter(labels.iter().cloned().chain(label)));
                }
            }
            readings.retain(|reading| !forgets || reading.at.elapsed() < LIFETIME);
        });
        gauge.build();
    }
}
