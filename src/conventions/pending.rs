//! Holding measurements back until the provider collects them.
//!
//! The SDK hashes a series' attributes for each measurement, and its state is seldom in the CPU's cache. Summing the
//! counters here and recording the histograms in a row costs a fraction of that. It is safe only for a provider that
//! is known to run its callbacks before it reads its instruments, so any other gets each measurement at once.

use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use opentelemetry::metrics::{Meter, MeterProvider};

use super::{
    Instruments,
    series::{Sample, Series, Sums},
};
use crate::{
    config::SharedMeterProvider,
    model::{Memo, MemoKey},
    unwind::lock,
};

/// As many as the SDK keeps for an instrument. Further ones are recorded at once.
const MAX_SERIES: usize = 2_000;
/// The call that brings a series to this many records them all.
const MAX_SAMPLES: usize = 32;

static OWN_PROVIDER: Mutex<Option<Weak<dyn MeterProvider + Send + Sync>>> = Mutex::new(None);

/// Names the SDK's provider that `Telemetry` made.
#[cfg(feature = "otlp")]
pub(crate) fn hold_measurements_for(provider: &SharedMeterProvider) {
    *lock(&OWN_PROVIDER) = Some(Arc::downgrade(provider));
}

/// The series of the names that served calls have had.
pub(super) struct KnownSeries {
    holds_back: bool,
    by_names: RwLock<Memo<Arc<Known>, MAX_SERIES>>,
}

struct Known {
    series: Series,
    /// Locked while it is recorded, so that a collection misses no call that has ended.
    pending: Mutex<Pending>,
}

#[derive(Default)]
struct Pending {
    sums: Sums,
    samples: Vec<Sample>,
}

impl KnownSeries {
    pub(super) fn new(provider: &SharedMeterProvider) -> Self {
        let is_it = |own: &Weak<_>| std::ptr::addr_eq(own.as_ptr(), Arc::as_ptr(provider));
        Self { holds_back: lock(&OWN_PROVIDER).as_ref().is_some_and(is_it), by_names: RwLock::default() }
    }
}

impl Instruments {
    /// An instrument that observes nothing is never exported, and its callback still runs before each collection.
    pub(super) fn record_pending_when_collected(self: &Arc<Self>, meter: &Meter) {
        if self.known.holds_back {
            let instruments = Arc::clone(self);
            let gauge = meter.u64_observable_gauge("tower_genai.collection").with_description("Has no points.");
            gauge.with_callback(move |_| instruments.record_all_pending()).build();
        }
    }

    /// `series` is asked only if `key` is not known.
    pub(super) fn add(&self, key: &MemoKey, series: impl FnOnce() -> Series, sums: &Sums, sample: Sample) {
        let by_names = self.known.by_names.read().unwrap_or_else(PoisonError::into_inner);
        let (known, has_room) = (by_names.get(key).cloned(), by_names.has_room());
        drop(by_names);
        match known {
            Some(known) if self.known.holds_back => {
                let mut pending = lock(&known.pending);
                pending.sums.add(sums);
                pending.samples.push(sample);
                if pending.samples.len() == MAX_SAMPLES {
                    self.record_pending(&known.series, &mut pending);
                }
            }
            Some(known) => self.record(&known.series, sums, &[sample]),
            None => {
                let series = series();
                self.record(&series, sums, &[sample]);
                if has_room {
                    let mut by_names = self.known.by_names.write().unwrap_or_else(PoisonError::into_inner);
                    by_names.insert(key, Arc::new(Known { series, pending: Mutex::default() }));
                }
            }
        }
    }

    fn record_all_pending(&self) {
        let all: Vec<_> =
            self.known.by_names.read().unwrap_or_else(PoisonError::into_inner).values().cloned().collect();
        all.iter().for_each(|known| self.record_pending(&known.series, &mut lock(&known.pending)));
    }

    fn record_pending(&self, series: &Series, pending: &mut Pending) {
        if !pending.samples.is_empty() {
            self.record(series, &std::mem::take(&mut pending.sums), &pending.samples);
            pending.samples.clear();
        }
    }
}
