//! Sees each collection of metrics to its backend, in small requests.
//!
//! An exporter takes only a provider's whole collection, and the SDK lets nobody divide, build or keep one. So new
//! series go to a further provider once one has enough, and a reader's thread waits here while the backend is away.

use std::{
    hash::BuildHasher,
    panic::resume_unwind,
    sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, atomic::AtomicUsize, atomic::Ordering::Relaxed},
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
use crate::unwind::lock;

/// Under the 1 MiB that nginx takes by default. Of 4 MiB, it leaves room for the kinds of instrument that stay whole.
const PART_BYTES: usize = 900 << 10;
const MAX_PARTS: usize = 128;
/// The SDK's limit on an instrument's series, which must hold for all parts together.
const MAX_SERIES: usize = 2_000;
/// The most that protobuf takes for a data point, for an attribute beside its text, and for a bucket.
const FRAMING: (usize, usize, usize) = (72, 24, 16);
const DEFAULT_BUCKETS: usize = 16;

/// The part of each series of one instrument, by the hash of its attributes.
type Places = RwLock<HashMap<u64, usize>>;

#[derive(Clone)]
pub(super) struct Parts {
    pub(super) first: SdkMeterProvider,
    shared: Arc<Shared>,
}

struct Shared {
    make: Box<dyn Fn() -> SdkMeterProvider + Send + Sync>,
    further: [OnceLock<SdkMeterProvider>; MAX_PARTS],
    instruments: Mutex<HashMap<(InstrumentationScope, String), Arc<Places>>>,
    /// The size of all series that have a place.
    bytes: AtomicUsize,
    hasher: RandomState,
    is_cumulative: bool,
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
        let make = move || {
            let exporter = |(link, sender)| Exporter { link, sender, temporality, unsent: AtomicUsize::new(0) };
            let readers =
                outlets.iter().map(|it| PeriodicReader::builder(exporter(it.clone())).with_interval(interval));
            let builder = SdkMeterProvider::builder().with_resource(resource.clone());
            readers.fold(builder, |builder, reader| builder.with_reader(reader.build())).build()
        };
        let (first, further) = (make(), [const { OnceLock::new() }; MAX_PARTS]);
        let ((instruments, bytes, hasher), is_cumulative) = (Default::default(), temporality == Cumulative);
        let shared = Arc::new(Shared { make: Box::new(make), further, instruments, bytes, hasher, is_cumulative });
        if !is_cumulative {
            // The SDK forgets a delta's series at each collection, which is when it runs an instrument's callback.
            let (shared, meter) = (Arc::clone(&shared), first.meter("tower-genai"));
            meter.u64_observable_gauge("tower_genai.parts").with_callback(move |_| shared.forget_if_full()).build();
        }
        Self { first, shared }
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

impl Shared {
    /// A series that moves to another part overlaps itself in time, so places are kept while there is room.
    fn forget_if_full(&self) {
        let instruments = lock(&self.instruments);
        let mut all = Vec::from_iter(instruments.values().map(|it| it.write().unwrap_or_else(PoisonError::into_inner)));
        if all.iter().any(|places| places.len() == MAX_SERIES) || self.bytes.load(Relaxed) > MAX_PARTS * PART_BYTES {
            all.iter_mut().for_each(|places| places.clear());
            self.bytes.store(0, Relaxed);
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
    places: Arc<Places>,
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
        let places = Arc::clone(lock(&self.shared.instruments).entry((scope.clone(), name)).or_default());
        let copy_in = Arc::new(move |part: &SdkMeterProvider| build(&part.meter_with_scope(scope.clone())));
        let (point_bytes, shared) = (FRAMING.0 + buckets * FRAMING.2, Arc::clone(&self.shared));
        Parted { copies, copy_in, point_bytes, places, shared }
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
            let size = |attribute: &KeyValue| FRAMING.1 + attribute.key.as_str().len() + piece(attribute).1;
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
