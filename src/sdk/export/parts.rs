//! Keeps each request of metrics small, by giving new series to a further provider once one has enough.
//!
//! An exporter takes only a provider's whole collection, and the SDK lets nobody divide or build one.

use std::{
    hash::BuildHasher,
    panic::resume_unwind,
    sync::{
        Arc, Mutex, OnceLock, PoisonError, RwLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

use foldhash::{HashMap, fast::RandomState};
use opentelemetry::{InstrumentationScope, KeyValue, metrics::*};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    metrics::{SdkMeterProvider, Temporality},
};

use super::item::value_bytes;
use crate::unwind::lock;

/// Under the 1 MiB that nginx takes by default. Of 4 MiB, it leaves room for the kinds of instrument that stay whole.
const PART_BYTES: usize = 900 << 10;
const MAX_PARTS: usize = 128;
/// The SDK's limit on an instrument's series, which must hold for all parts together.
const MAX_SERIES: usize = 2_000;
/// The most that protobuf takes for a data point, for an attribute beside its text, and for a bucket.
const FRAMING: (usize, usize, usize) = (72, 24, 16);
const DEFAULT_BUCKETS: usize = 16;
const TIME_TO_COLLECT: Duration = Duration::from_secs(1);

/// The part of each series of one instrument, by the hash of its attributes.
type Places = RwLock<HashMap<u64, usize>>;

#[derive(Clone)]
pub(in crate::sdk) struct Parts {
    pub(in crate::sdk) first: SdkMeterProvider,
    shared: Arc<Shared>,
}

struct Shared {
    make: Box<dyn Fn() -> SdkMeterProvider + Send + Sync>,
    further: [OnceLock<SdkMeterProvider>; MAX_PARTS],
    instruments: Mutex<HashMap<(InstrumentationScope, String), Arc<Places>>>,
    /// The size of all series that have a place.
    bytes: AtomicUsize,
    hasher: RandomState,
}

impl Parts {
    pub(in crate::sdk) fn new(
        temporality: Temporality,
        make: impl Fn() -> SdkMeterProvider + Send + Sync + 'static,
    ) -> Self {
        let (first, further) = (make(), [const { OnceLock::new() }; MAX_PARTS]);
        let (instruments, bytes, hasher) = Default::default();
        let shared = Arc::new(Shared { make: Box::new(make), further, instruments, bytes, hasher });
        if temporality != Temporality::Cumulative {
            // The SDK forgets a delta's series at each collection, which is when it runs an instrument's callback.
            // A series that moves to another part overlaps itself in time, so places are kept while there is room.
            let (shared, meter) = (Arc::clone(&shared), first.meter("tower-genai"));
            let forget = move |_: &dyn AsyncInstrument<u64>| {
                let instruments = lock(&shared.instruments);
                let mut all =
                    Vec::from_iter(instruments.values().map(|it| it.write().unwrap_or_else(PoisonError::into_inner)));
                if all.iter().any(|places| places.len() == MAX_SERIES)
                    || shared.bytes.load(Relaxed) > MAX_PARTS * PART_BYTES
                {
                    all.iter_mut().for_each(|places| places.clear());
                    shared.bytes.store(0, Relaxed);
                }
            };
            meter.u64_observable_gauge("tower_genai.parts").with_callback(forget).build();
        }
        Self { first, shared }
    }

    pub(in crate::sdk) fn force_flush(&self) -> OTelSdkResult {
        thread::scope(|scope| {
            let (is_flushing, flushed) = mpsc::channel::<()>();
            let first = scope.spawn(move || (self.first.force_flush(), drop(is_flushing)).0);
            // The first part's callbacks record in the others, which need not wait for a slow backend too.
            _ = flushed.recv_timeout(TIME_TO_COLLECT);
            let flushes = Vec::from_iter(self.further().map(|part| scope.spawn(|| part.force_flush())).chain([first]));
            flushes.into_iter().try_for_each(|flush| flush.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    }

    pub(in crate::sdk) fn further(&self) -> impl Iterator<Item = &SdkMeterProvider> {
        self.shared.further.iter().filter_map(OnceLock::get)
    }
}

impl MeterProvider for Parts {
    fn meter_with_scope(&self, scope: InstrumentationScope) -> Meter {
        let first = self.first.meter_with_scope(scope.clone());
        Meter::new(Arc::new(PartedMeter { first, scope, shared: Arc::clone(&self.shared) }))
    }
}

struct PartedMeter {
    first: Meter,
    scope: InstrumentationScope,
    shared: Arc<Shared>,
}

/// An instrument, with a copy in each part that holds any of its series.
struct Parted<I> {
    copies: [OnceLock<I>; MAX_PARTS],
    copy_in: Box<dyn Fn(&SdkMeterProvider) -> I + Send + Sync>,
    point_bytes: usize,
    places: Arc<Places>,
    shared: Arc<Shared>,
}

impl PartedMeter {
    fn parted<I>(
        &self,
        name: String,
        buckets: usize,
        build: impl Fn(&Meter) -> I + Send + Sync + 'static,
    ) -> Arc<Parted<I>> {
        // The first provider takes no new instrument while it collects, and its callbacks record.
        let (copies, scope) = ([const { OnceLock::new() }; MAX_PARTS], self.scope.clone());
        copies[0].get_or_init(|| build(&self.first));
        let places = Arc::clone(lock(&self.shared.instruments).entry((scope.clone(), name)).or_default());
        let copy_in = Box::new(move |part: &SdkMeterProvider| build(&part.meter_with_scope(scope.clone())));
        let (point_bytes, shared) = (FRAMING.0 + buckets * FRAMING.2, Arc::clone(&self.shared));
        Arc::new(Parted { copies, copy_in, point_bytes, places, shared })
    }
}

impl<I> Parted<I> {
    /// Calls `act` with the copy that holds the series, or with the SDK's series for all that are too many.
    fn with_series<R>(&self, attributes: &[KeyValue], act: impl FnOnce(&I, &[KeyValue]) -> R) -> R {
        let Shared { make, further, bytes, hasher, .. } = &*self.shared;
        let series = attributes.iter().fold(0, |sum: u64, attribute| sum.wrapping_add(hasher.hash_one(attribute)));
        let known = self.places.read().unwrap_or_else(PoisonError::into_inner).get(&series).copied();
        let part = known.or_else(|| {
            let mut places = self.places.write().unwrap_or_else(PoisonError::into_inner);
            let size = |attribute: &KeyValue| FRAMING.1 + attribute.key.as_str().len() + value_bytes(&attribute.value);
            let place =
                || bytes.fetch_add(self.point_bytes + attributes.iter().map(size).sum::<usize>(), Relaxed) / PART_BYTES;
            (places.len() < MAX_SERIES).then(|| *places.entry(series).or_insert_with(place))
        });
        let copy = |part: usize| self.copies[part].get_or_init(|| (self.copy_in)(further[part].get_or_init(make)));
        match part.filter(|&part| part < MAX_PARTS) {
            Some(part) => act(copy(part), attributes),
            None => act(copy(0), &[KeyValue::new("otel.metric.overflow", true)]),
        }
    }
}

macro_rules! sync_instruments {
    ($($kind:ident::$measure:ident),*) => {$(
        impl<T: 'static> SyncInstrument<T> for Parted<$kind<T>> {
            fn measure(&self, value: T, attributes: &[KeyValue]) {
                self.with_series(attributes, |copy, attributes| copy.$measure(value, attributes));
            }
        }
    )*};
}
sync_instruments!(Counter::add, Histogram::record);

macro_rules! parted {
    ($builder:ident, $kind:ident $(, $boundaries:ident)?; $method:ident: $value:ty) => {
        fn $method(&self, given: $builder<'_, $kind<$value>>) -> $kind<$value> {
            let $builder { name, description, unit, $($boundaries,)? .. } = given;
            let buckets = 0 $(+ $boundaries.as_ref().map_or(DEFAULT_BUCKETS, Vec::len))?;
            $kind::new(self.parted(name.to_lowercase(), buckets, move |meter| {
                let mut copy = meter.$method(name.clone());
                (copy.description, copy.unit) = (description.clone(), unit.clone());
                $(copy.$boundaries = $boundaries.clone();)?
                copy.build()
            }))
        }
    };
}

/// The other kinds stay in the first part, since their series cannot move between collections.
macro_rules! whole {
    ($builder:ident, $kind:ident; $($method:ident: $value:ty $(, $observed:ty)?);*) => {$(
        fn $method(&self, given: $builder<'_, $kind<$value> $(, $observed)?>) -> $kind<$value> {
            self.first.$method("").instrument_provider.$method(given)
        }
    )*};
}

impl InstrumentProvider for PartedMeter {
    parted!(InstrumentBuilder, Counter; u64_counter: u64);
    parted!(InstrumentBuilder, Counter; f64_counter: f64);
    parted!(HistogramBuilder, Histogram, boundaries; u64_histogram: u64);
    parted!(HistogramBuilder, Histogram, boundaries; f64_histogram: f64);
    whole!(InstrumentBuilder, UpDownCounter; i64_up_down_counter: i64; f64_up_down_counter: f64);
    whole!(InstrumentBuilder, Gauge; u64_gauge: u64; i64_gauge: i64; f64_gauge: f64);
    whole!(AsyncInstrumentBuilder, ObservableCounter; u64_observable_counter: u64, u64; f64_observable_counter: f64, f64);
    whole!(AsyncInstrumentBuilder, ObservableGauge; u64_observable_gauge: u64, u64; i64_observable_gauge: i64, i64; f64_observable_gauge: f64, f64);
    whole!(AsyncInstrumentBuilder, ObservableUpDownCounter; i64_observable_up_down_counter: i64, i64; f64_observable_up_down_counter: f64, f64);
}
