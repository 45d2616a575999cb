//! Sees each collection of metrics to its backend, in small requests.
//!
//! An exporter takes only a provider's whole collection, and the SDK lets nobody divide, build or keep one. So new
//! series go to a further provider once one has enough, and a reader's thread waits here while the backend is away.

use std::{
    hash::BuildHasher,
    mem,
    panic::resume_unwind,
    sync::{Arc, OnceLock, RwLock, atomic::AtomicUsize, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use foldhash::{HashMap, fast::RandomState};
use opentelemetry::{InstrumentationScope, KeyValue, metrics::*};
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    metrics::{PeriodicReader, SdkMeterProvider, Temporality, data::ResourceMetrics, exporter::PushMetricExporter},
};

use super::{
    item::piece,
    lines::points,
    link::{LOSS_METRIC, Link, Outlet, Reason, Reply, Sender},
    variables,
};
use crate::unwind::{lock, read_lock, write_lock};

/// Under the 1 MiB that nginx takes by default. Of 4 MiB, it leaves room for the kinds of instrument that stay whole.
const PART_BYTES: usize = 900 << 10;
const MAX_PARTS: usize = 128;
/// The SDK's limit on an instrument's series, which must hold for all parts together.
const MAX_SERIES: usize = 2_000;
/// The most that protobuf takes for a data point, for an attribute beside its text, and for a bucket.
const FRAMING: (usize, usize, usize) = (72, 24, 16);
const DEFAULT_BUCKETS: usize = 16;

#[derive(Clone)]
pub(super) struct Parts {
    pub(super) first: SdkMeterProvider,
    shared: Arc<Shared>,
}

struct Shared {
    make: Box<dyn Fn(usize) -> SdkMeterProvider + Send + Sync>,
    further: [OnceLock<SdkMeterProvider>; MAX_PARTS],
    places: Arc<RwLock<Places>>,
    hasher: RandomState,
    is_cumulative: bool,
}

struct Places {
    /// The part of each series, by the hashes of its instrument and of its attributes.
    series: HashMap<u64, HashMap<u64, usize>>,
    /// The size of each part's series.
    bytes: [usize; MAX_PARTS],
    /// The parts that are to forget their series at their next collection.
    is_stale: [bool; MAX_PARTS],
}

impl Parts {
    pub(super) fn new(outlets: Vec<Outlet<ResourceMetrics>>, resource: Resource) -> Self {
        use Temporality::{Cumulative, Delta, LowMemory};
        let choices = [("cumulative", Cumulative), ("delta", Delta), ("lowmemory", LowMemory)];
        let temporality =
            variables::choice("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", &choices).unwrap_or_default();
        // An interval of zero would collect without pause.
        let interval =
            Duration::from_millis(variables::positive("OTEL_METRIC_EXPORT_INTERVAL").unwrap_or(60_000).into());
        let places = Places { series: HashMap::default(), bytes: [0; MAX_PARTS], is_stale: [false; MAX_PARTS] };
        let (places, is_cumulative) = (Arc::new(RwLock::new(places)), temporality == Cumulative);
        let of_deltas = (!is_cumulative).then(|| Arc::clone(&places));
        let make = Box::new(move |part| {
            let exporter = |(link, sender)| Exporter { link, sender, temporality, unsent: AtomicUsize::new(0) };
            let reader = |outlet| PeriodicReader::builder(exporter(outlet)).with_interval(interval).build();
            let builder = SdkMeterProvider::builder().with_resource(resource.clone());
            let provider = outlets.iter().cloned().map(reader).fold(builder, |it, one| it.with_reader(one)).build();
            // The SDK forgets a delta's series at each collection, which is when it runs an instrument's callback.
            if let Some(places) = of_deltas.clone() {
                let meter = provider.meter("tower-genai");
                let gauge = meter.u64_observable_gauge("tower_genai.parts");
                gauge.with_callback(move |_| write_lock(&places).renew(part)).build();
            }
            provider
        });
        let (first, further, hasher) = (make(0), [const { OnceLock::new() }; MAX_PARTS], RandomState::default());
        Self { first, shared: Arc::new(Shared { make, further, places, hasher, is_cumulative }) }
    }

    pub(super) fn force_flush(&self) -> OTelSdkResult {
        thread::scope(|scope| {
            let flushes = Vec::from_iter(self.all().map(|part| scope.spawn(|| part.force_flush())));
            flushes.into_iter().try_for_each(|flush| flush.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &SdkMeterProvider> {
        self.shared.further.iter().filter_map(OnceLock::get).chain([&self.first])
    }
}

impl Places {
    /// Puts a series in the first part that has room, unless its instrument has too many.
    fn add(&mut self, instrument: u64, series: u64, bytes: usize) -> Option<usize> {
        let all = Some(self.series.entry(instrument).or_default()).filter(|all| all.len() < MAX_SERIES)?;
        let part = self.bytes.iter().position(|&bytes| bytes < PART_BYTES)?;
        self.bytes[part] += if all.contains_key(&series) { 0 } else { bytes };
        Some(*all.entry(series).or_insert(part))
    }

    /// A series that moves to another part overlaps itself in time, so places are kept while there is room.
    /// Each part is collected at its own time, and has no room for new series until then.
    fn renew(&mut self, part: usize) {
        if self.bytes[MAX_PARTS - 1] >= PART_BYTES || self.series.values().any(|all| all.len() == MAX_SERIES) {
            self.is_stale = self.bytes.map(|bytes| bytes > 0);
        }
        if mem::take(&mut self.is_stale[part]) {
            self.series.values_mut().for_each(|all| all.retain(|_, place| *place != part));
            self.bytes[part] = 0;
        }
    }
}

impl MeterProvider for Parts {
    fn meter_with_scope(&self, scope: InstrumentationScope) -> Meter {
        // The SDK's feature for bound instruments also makes it measure itself, which nobody has asked for.
        if scope.name() == "otel.sdk" {
            return NoopMeterProvider::new().meter_with_scope(scope);
        }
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
#[derive(Clone)]
struct Parted<I> {
    copies: Arc<[OnceLock<I>; MAX_PARTS]>,
    copy_in: Arc<dyn Fn(&SdkMeterProvider) -> I + Send + Sync>,
    point_bytes: usize,
    /// The hash of its scope and name.
    id: u64,
    shared: Arc<Shared>,
}

impl PartedMeter {
    fn parted<I>(
        &self,
        name: String,
        buckets: usize,
        build: impl Fn(&Meter) -> I + Send + Sync + 'static,
    ) -> Parted<I> {
        // The first provider takes no new instrument while it collects, and its callbacks record.
        let (copies, scope) = (Arc::new([const { OnceLock::new() }; MAX_PARTS]), self.scope.clone());
        copies[0].get_or_init(|| build(&self.first));
        let id = self.shared.hasher.hash_one((&scope, name));
        let copy_in = Arc::new(move |part: &SdkMeterProvider| build(&part.meter_with_scope(scope.clone())));
        let (point_bytes, shared) = (FRAMING.0 + buckets * FRAMING.2, Arc::clone(&self.shared));
        Parted { copies, copy_in, point_bytes, id, shared }
    }
}

impl<I> Parted<I> {
    /// Calls `act` with the copy that holds the series, or with the SDK's series for all that are too many.
    fn with_series<R>(&self, attributes: &[KeyValue], act: impl FnOnce(&I, &[KeyValue]) -> R) -> R {
        let Shared { make, further, places, hasher, .. } = &*self.shared;
        let series = attributes.iter().fold(0, |sum: u64, attribute| sum.wrapping_add(hasher.hash_one(attribute)));
        let find = |places: &Places| places.series.get(&self.id)?.get(&series).copied();
        let known = find(&read_lock(places));
        let size = |attribute: &KeyValue| FRAMING.1 + attribute.key.as_str().len() + piece(attribute).1;
        let bytes = || self.point_bytes + attributes.iter().map(size).sum::<usize>();
        let provider = |part: usize| further[part].get_or_init(|| make(part));
        let copy = |part: usize| self.copies[part].get_or_init(|| (self.copy_in)(provider(part)));
        match known.or_else(|| write_lock(places).add(self.id, series, bytes())) {
            Some(part) => act(copy(part), attributes),
            None => act(copy(0), &[KeyValue::new("otel.metric.overflow", true)]),
        }
    }
}

struct Bound<F>(F);

impl<T, F: Fn(T) + Send + Sync> BoundSyncInstrument<T> for Bound<F> {
    fn measure(&self, value: T) {
        self.0(value);
    }
}

macro_rules! measured_by {
    ($kind:ident::$measure:ident) => {
        impl<T: Clone + 'static> SyncInstrument<T> for Parted<$kind<T>> {
            fn measure(&self, value: T, attributes: &[KeyValue]) {
                self.with_series(attributes, |copy, attributes| copy.$measure(value, attributes));
            }

            /// A bound series keeps its part, or its lack of one, for good. So deltas, which move, are never bound.
            fn bind(&self, attributes: &[KeyValue]) -> Box<dyn BoundSyncInstrument<T> + Send + Sync> {
                if self.shared.is_cumulative {
                    let bound = self.with_series(attributes, $kind::bind);
                    return Box::new(Bound(move |value| bound.$measure(value)));
                }
                let (parted, attributes) = (self.clone(), attributes.to_vec());
                Box::new(Bound(move |value| parted.measure(value, &attributes)))
            }
        }
    };
}
measured_by!(Counter::add);
measured_by!(Histogram::record);

macro_rules! parted {
    ($builder:ident, $kind:ident $(, $boundaries:ident)?; $method:ident: $value:ty) => {
        fn $method(&self, given: $builder<'_, $kind<$value>>) -> $kind<$value> {
            let $builder { name, description, unit, $($boundaries,)? .. } = given;
            let buckets = 0 $(+ $boundaries.as_ref().map_or(DEFAULT_BUCKETS, Vec::len))?;
            $kind::new(Arc::new(self.parted(name.to_lowercase(), buckets, move |meter| {
                let mut copy = meter.$method(name.clone());
                (copy.description, copy.unit) = (description.clone(), unit.clone());
                $(copy.$boundaries = $boundaries.clone();)?
                copy.build()
            })))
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

struct Exporter {
    link: Arc<Link>,
    sender: Sender<ResourceMetrics>,
    temporality: Temporality,
    /// The data points of the latest collection, until the backend has answered for them.
    unsent: AtomicUsize,
}

impl Exporter {
    /// Says whether the link is still open.
    fn set_unsent(&self, points: usize) -> bool {
        let mut standing = lock(&self.link.standing);
        standing.waiting = (standing.waiting + points).saturating_sub(self.unsent.swap(points, Relaxed));
        !standing.is_closed
    }
}

impl PushMetricExporter for Exporter {
    async fn export(&self, collection: &ResourceMetrics) -> OTelSdkResult {
        let (link, start, points) = (&self.link, Instant::now(), points(collection).count());
        // The next cumulative collection has all that this one has, but a delta comes only once.
        let is_cumulative = self.temporality == Temporality::Cumulative;
        while self.set_unsent(points) {
            let (reply, cause) = link.send(&self.sender, collection);
            match reply {
                Reply::Busy(_) | Reply::Failed if !is_cumulative || !link.gives_up(start) => {}
                Reply::Busy(_) | Reply::Failed | Reply::Lost(Reason::UNANSWERED) if is_cumulative => {
                    return Err(OTelSdkError::InternalFailure(cause));
                }
                _ => {
                    self.set_unsent(0);
                    link.count(reply, points, &cause);
                    link.warn_of_loss();
                    break;
                }
            }
        }
        Ok(())
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        self.temporality
    }
}

pub(super) fn count_losses(meter: &Meter, mut links: Vec<Arc<Link>>) {
    // The console and OTLP each have a copy of every item, so a signal's first link speaks for it.
    links.dedup_by_key(|link| link.signal);
    let observe = move |counter: &dyn AsyncInstrument<u64>| {
        for link in &links {
            let signal = KeyValue::new("tower_genai.telemetry.signal", link.signal.name);
            for (reason, (count, _)) in &lock(&link.standing).lost {
                counter.observe(*count, &[signal.clone(), KeyValue::new("tower_genai.telemetry.reason", reason.0)]);
            }
        }
    };
    let counter = meter.u64_observable_counter(LOSS_METRIC).with_unit("{item}");
    counter.with_description("Telemetry that did not reach its backend.").with_callback(observe).build();
}
