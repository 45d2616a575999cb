//! Recording measurements on a provider's instruments.
//!
//! The attributes of a series are worked out once, and kept with each instrument that has recorded it. The SDK would
//! still hash them for each measurement, which costs more than the rest of a span, unless the instrument is bound.

use std::{
    ptr,
    sync::{Arc, Mutex, OnceLock, RwLock, Weak},
};

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, Meter, MeterProvider},
};

use super::{
    attributes::rename,
    labels::{FirstSeen, Labels, Standing},
    limit_metrics::Gauges,
    metrics::{self, Metric, Shape},
};
use crate::{
    config::{Conventions, SharedMeterProvider, instrumentation_scope},
    model::{Memo, MemoKey},
    unwind::{lock, read_lock, write_lock},
};

/// As many as the SDK keeps for an instrument.
const MAX_SERIES: usize = 2_000;

static OWN_PROVIDER: Mutex<Option<Weak<dyn MeterProvider + Send + Sync>>> = Mutex::new(None);

/// Names the provider that `Telemetry` made. Any other may not support binding, and would then drop measurements.
#[cfg(feature = "otlp")]
pub(crate) fn bind_instruments_of(provider: &SharedMeterProvider) {
    *lock(&OWN_PROVIDER) = Some(Arc::downgrade(provider));
}

pub(crate) struct Instruments {
    pub(super) conventions: Conventions,
    pub(super) seen: FirstSeen,
    pub(super) gauges: Gauges,
    can_bind: bool,
    /// By the position of their metric.
    all: Vec<Instrument>,
    series: RwLock<Memo<Arc<Tracks>, MAX_SERIES>>,
}

#[derive(Clone)]
enum Instrument {
    Durations(Histogram<f64>),
    Sizes(Histogram<u64>),
    Count(Counter<u64>),
    Amount(Counter<f64>),
}

/// Records on one instrument with one set of attributes.
pub(crate) type Recorder = Box<dyn Fn(f64) + Send + Sync>;

/// The recorders that a series has needed, by the position of their metric.
type Tracks = [OnceLock<Box<Track>>; metrics::ALL.len()];

struct Track {
    /// The values of the metric's own keys.
    kinds: Box<[&'static str]>,
    record: Recorder,
    /// The same metric with other values.
    next: OnceLock<Box<Track>>,
}

/// The measurements that have the same labels.
pub(super) struct Series<'a, 'names> {
    instruments: &'a Instruments,
    labels: &'a Labels<'names>,
    /// `None` if the series is not remembered.
    tracks: Option<Arc<Tracks>>,
}

impl Series<'_, '_> {
    pub(super) fn record(&self, metric: &'static Metric, value: f64) {
        self.record_as(metric, &[], value);
    }

    /// `kinds` are the values of the metric's own keys.
    pub(super) fn record_as(&self, metric: &'static Metric, kinds: &[&'static str], value: f64) {
        let recorder = |binds| self.instruments.recorder(metric, self.labels, kinds, binds);
        let Some(tracks) = &self.tracks else { return recorder(false)(value) };
        let new = || Box::new(Track { kinds: kinds.into(), record: recorder(true), next: OnceLock::new() });
        let mut track = tracks[metric.position].get_or_init(new);
        while *track.kinds != *kinds {
            track = track.next.get_or_init(new);
        }
        (track.record)(value);
    }
}

impl Instruments {
    pub(crate) fn new(provider: &SharedMeterProvider, conventions: Conventions) -> Self {
        let (meter, conventions) = (provider.meter_with_scope(instrumentation_scope()), conventions.gen_ai_only());
        let can_bind = lock(&OWN_PROVIDER).as_ref().is_some_and(|own| ptr::addr_eq(own.as_ptr(), &**provider));
        let all = metrics::ALL.iter().map(|metric| Instrument::new(&meter, metric.under(conventions))).collect();
        let (seen, series) = Default::default();
        Self { conventions, seen, gauges: Gauges::new(&meter), can_bind, all, series }
    }

    /// The series of a refused call is not remembered, since a name that is `_OTHER` there can still get a place.
    pub(super) fn series<'a, 'names>(&'a self, labels: &'a Labels<'names>) -> Series<'a, 'names> {
        let (key, known) = (MemoKey::of(labels), read_lock(&self.series));
        let mut tracks = known.get(&key).cloned();
        if tracks.is_none() && labels.standing == Standing::Served && known.has_room() {
            drop(known);
            let mut known = write_lock(&self.series);
            known.insert(&key, Arc::new([const { OnceLock::new() }; _]));
            tracks = known.get(&key).cloned();
        }
        Series { instruments: self, labels, tracks }
    }

    pub(super) fn recorder(
        &self,
        metric: &Metric,
        labels: &Labels<'_>,
        kinds: &[&'static str],
        binds: bool,
    ) -> Recorder {
        let mut attributes = self.seen.attributes(labels, metric.omits);
        attributes.extend(metric.keys.iter().zip(kinds).map(|(&key, &kind)| KeyValue::new(key, kind)));
        rename(&mut attributes, self.conventions);
        #[cfg_attr(not(feature = "otlp"), expect(unused_variables, reason = "only `Telemetry`'s provider binds"))]
        let binds = binds && self.can_bind;
        macro_rules! recorder {
            ($instrument:ident.$measure:ident) => {{
                #[cfg(feature = "otlp")]
                if binds {
                    // A bound series is exported even if it is empty, so it is bound at its first measurement.
                    let bound = std::sync::LazyLock::new(move || $instrument.bind(&attributes));
                    return Box::new(move |value| bound.$measure(value as _));
                }
                Box::new(move |value| $instrument.$measure(value as _, &attributes))
            }};
        }
        match self.all[metric.position].clone() {
            Instrument::Durations(histogram) => recorder!(histogram.record),
            Instrument::Sizes(histogram) => recorder!(histogram.record),
            Instrument::Count(counter) => recorder!(counter.add),
            Instrument::Amount(counter) => recorder!(counter.add),
        }
    }
}

impl Instrument {
    fn new(meter: &Meter, &Metric { name, about, unit, ref shape, .. }: &Metric) -> Self {
        macro_rules! described {
            ($kind:ident) => {
                meter.$kind(name).with_unit(unit).with_description(about)
            };
        }
        match *shape {
            Shape::Durations(ends) => Self::Durations(described!(f64_histogram).with_boundaries(ends.into()).build()),
            Shape::Sizes(ends) => Self::Sizes(described!(u64_histogram).with_boundaries(ends.into()).build()),
            Shape::Count => Self::Count(described!(u64_counter).build()),
            Shape::Amount => Self::Amount(described!(f64_counter).build()),
        }
    }
}
