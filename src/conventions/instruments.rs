//! Recording measurements on a provider's instruments.
//!
//! The attributes of a series are worked out once, and kept with each instrument that has recorded it. The SDK would
//! still hash them for each measurement, which costs more than the rest of a span, unless the instrument is bound.

use std::{
    collections::HashMap,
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
/// An ordinary call records on seven instruments.
const MAX_TRACKS: usize = 24;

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
    by_name: HashMap<&'static str, Instrument>,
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

/// A recorder, with its metric and the values of that metric's own keys.
type Track = (&'static Metric, Box<[&'static str]>, Recorder);

/// The recorders that a series has needed.
type Tracks = [OnceLock<Track>; MAX_TRACKS];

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
        let tracks = self.tracks.iter().flat_map(|tracks| tracks.iter());
        let mut tracks = tracks.map(|track| track.get_or_init(|| (metric, kinds.into(), recorder(true))));
        match tracks.find(|track| ptr::eq(track.0, metric) && *track.1 == *kinds) {
            Some((_, _, record)) => record(value),
            None => recorder(false)(value),
        }
    }
}

impl Instruments {
    pub(crate) fn new(provider: &SharedMeterProvider, conventions: Conventions) -> Self {
        let (meter, conventions) = (provider.meter_with_scope(instrumentation_scope()), conventions.gen_ai_only());
        let can_bind = lock(&OWN_PROVIDER).as_ref().is_some_and(|own| ptr::addr_eq(own.as_ptr(), &**provider));
        let metrics = metrics::ALL.iter().map(|metric| metric.under(conventions));
        let by_name = metrics.map(|metric| (metric.name, Instrument::new(&meter, metric))).collect();
        let (seen, series) = Default::default();
        Self { conventions, seen, gauges: Gauges::new(&meter), can_bind, by_name, series }
    }

    /// The series of a refused call is not remembered, since a name that is `_OTHER` there can still get a place.
    pub(super) fn series<'a, 'names>(&'a self, labels: &'a Labels<'names>) -> Series<'a, 'names> {
        let (key, known) = (MemoKey::of(labels), read_lock(&self.series));
        let mut tracks = known.get(&key).cloned();
        if tracks.is_none() && labels.standing == Standing::Served && known.has_room() {
            drop(known);
            let mut known = write_lock(&self.series);
            known.insert(&key, Arc::default());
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
        match self.by_name[metric.under(self.conventions).name].clone() {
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
