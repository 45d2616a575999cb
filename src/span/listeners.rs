//! Finding out, call by call, whether anything listens.

use std::sync::{
    Arc, LazyLock, RwLock, Weak,
    atomic::{AtomicBool, Ordering},
};

use opentelemetry::{
    Context, SpanId, TraceFlags, TraceId,
    global::{self, BoxedSpan, BoxedTracer},
    metrics::MeterProvider,
    trace::{Span, SpanBuilder, SpanContext, TraceContextExt, TraceState, Tracer},
};

use super::{Enclosing, caller_may_differ};
use crate::{
    config::{self, Config, EventLogger, Settings, SharedMeterProvider, SharedSettings, instrumentation_scope},
    conventions::Instruments,
    unwind::{read_lock, write_lock},
};

/// Spares the probe while the global tracer is known to work.
static GLOBAL_TRACER_WORKS: AtomicBool = AtomicBool::new(false);
static DEFAULT_LOGGER: RwLock<Option<Arc<dyn EventLogger>>> = RwLock::new(None);
/// The instruments of each meter provider that is in use.
static INSTRUMENTS: RwLock<Vec<CachedInstruments>> = RwLock::new(Vec::new());

struct CachedInstruments {
    provider: Weak<dyn MeterProvider + Send + Sync>,
    is_v1_41: bool,
    instruments: Arc<Instruments>,
}

/// The settings of one call, and who listens to it.
#[derive(Clone)]
pub(crate) struct Listeners {
    pub(crate) settings: SharedSettings,
    pub(crate) wants_spans: bool,
    pub(crate) instruments: Option<Arc<Instruments>>,
    pub(crate) logger: Option<Arc<dyn EventLogger>>,
    /// Whether a hook, a setting, a budget or a level above wants usage, whatever telemetry there is.
    pub(crate) wants_usage: bool,
}

impl Listeners {
    /// Global providers are looked up each time, since they can be set at any time.
    #[inline]
    pub(crate) fn find(config: &Config, parent: &Context) -> Self {
        let enclosing = Enclosing::of(parent);
        let shared = config.beneath(&enclosing.settings);
        let settings = &*shared;
        let is_on = settings.enabled && !parent.is_telemetry_suppressed();
        let has_tracer =
            || settings.tracer.is_some() || GLOBAL_TRACER_WORKS.load(Ordering::Relaxed) || global_tracer_is_set();
        Self {
            wants_spans: is_on && has_tracer(),
            instruments: is_on.then(|| instruments(settings)).flatten(),
            logger: is_on.then(|| logger(settings)).flatten(),
            wants_usage: enclosing.account.is_some() || !enclosing.budgets.is_empty() || settings.asks_for_counting(),
            settings: shared,
        }
    }

    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.wants_spans || self.any_but_spans()
    }

    #[inline]
    pub(crate) fn any_but_spans(&self) -> bool {
        self.wants_usage || self.instruments.is_some() || self.logger.is_some()
    }

    /// Whether anything listens now, or may once the caller is known.
    #[inline]
    pub(crate) fn any_possible(&self) -> bool {
        self.any() || Self::callers_may_listen()
    }

    /// Whether a caller that becomes known at the first poll could bring a listener or a budget.
    #[inline]
    pub(crate) fn callers_may_listen() -> bool {
        config::some_level_listens() && caller_may_differ()
    }

    /// Whether content is wanted now, or may be once the caller is known.
    pub(crate) fn may_want_content(&self) -> bool {
        (self.wants_spans && self.settings.content.on_spans())
            || self.logger.is_some()
            || Self::callers_may_want_content()
    }

    pub(super) fn callers_may_want_content() -> bool {
        config::some_level_captures() && caller_may_differ()
    }

    /// Providers cannot be compared. An application that has a global one gives us another only to keep the two apart.
    pub(super) fn shares_provider_with_tracing(&self) -> bool {
        let by_default = || self.settings.tracer.is_none() || !global_tracer_is_set();
        self.settings.same_provider_as_tracing.unwrap_or_else(by_default)
    }

    pub(super) fn start(&self, builder: SpanBuilder, parent: &Context) -> BoxedSpan {
        if let Some(tracer) = &self.settings.tracer {
            return tracer.build_with_context(builder, parent);
        }
        let span = global_tracer().build_with_context(builder, parent);
        let id = span.span_context().span_id();
        let works = id != SpanId::INVALID && id != parent.span().span_context().span_id();
        if GLOBAL_TRACER_WORKS.load(Ordering::Relaxed) != works {
            GLOBAL_TRACER_WORKS.store(works, Ordering::Relaxed);
        }
        span
    }
}

fn global_tracer() -> BoxedTracer {
    global::tracer_with_scope(instrumentation_scope())
}

/// The API has no way to ask. Under a suppressed parent, the no-op tracer echoes the parent and a real one does not.
pub(crate) fn global_tracer_is_set() -> bool {
    static PROBE: LazyLock<Context> = LazyLock::new(|| {
        let parent = SpanContext::new(TraceId::from(1), SpanId::from(1), TraceFlags::default(), true, TraceState::NONE);
        Context::new().with_remote_span_context(parent).with_telemetry_suppressed()
    });
    let span = global_tracer().build_with_context(SpanBuilder::default(), &PROBE);
    span.span_context().span_id() != SpanId::from(1)
}

/// The no-op provider is the one without state. If it gains any, calls are measured for nobody, and nothing is lost.
pub(crate) fn global_meter_provider() -> Option<SharedMeterProvider> {
    Some(global::meter_provider()).filter(|provider| size_of_val(&**provider) > 0)
}

/// OpenTelemetry has no global logger provider, so `Telemetry` leaves its own here.
#[cfg(feature = "otlp")]
pub(crate) fn set_default_logger(provider: &impl opentelemetry::logs::LoggerProvider<Logger: Send + Sync + 'static>) {
    *write_lock(&DEFAULT_LOGGER) = Some(Arc::new(provider.logger_with_scope(instrumentation_scope())));
}

fn logger(settings: &Settings) -> Option<Arc<dyn EventLogger>> {
    settings.content.in_events().then(|| any_logger(settings))?
}

/// Where events go, whether or not content does.
pub(crate) fn any_logger(settings: &Settings) -> Option<Arc<dyn EventLogger>> {
    settings.logger.clone().or_else(|| read_lock(&DEFAULT_LOGGER).clone())
}

fn instruments(settings: &Settings) -> Option<Arc<Instruments>> {
    let provider = settings.meter_provider.clone().or_else(global_meter_provider)?;
    let is_v1_41 = settings.conventions.is_v1_41();
    let find = |cache: &[CachedInstruments]| {
        let is_it = |cached: &&CachedInstruments| {
            std::ptr::addr_eq(cached.provider.as_ptr(), Arc::as_ptr(&provider)) && cached.is_v1_41 == is_v1_41
        };
        cache.iter().find(is_it).map(|cached| Arc::clone(&cached.instruments))
    };
    if let Some(instruments) = find(&read_lock(&INSTRUMENTS)) {
        return Some(instruments);
    }
    let instruments = Arc::new(Instruments::new(&provider, settings.conventions));
    let mut cache = write_lock(&INSTRUMENTS);
    cache.retain(|cached| cached.provider.strong_count() > 0);
    cache.push(CachedInstruments { provider: Arc::downgrade(&provider), is_v1_41, instruments });
    find(&cache)
}
