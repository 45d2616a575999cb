//! Fills the process-wide slots that are empty, and at shutdown empties those that still hold our providers.

use std::sync::{Arc, Weak};

use opentelemetry::{
    InstrumentationScope, global,
    metrics::{MeterProvider, NoopMeterProvider},
    propagation::{TextMapCompositePropagator, TextMapPropagator},
    trace::{TracerProvider, noop::NoopTracerProvider},
};
use opentelemetry_sdk::{
    propagation::{BaggagePropagator, TraceContextPropagator},
    trace::{SdkTracer, SdkTracerProvider},
};

use super::drain::Providers;
use crate::{
    config::instrumentation_scope,
    conventions::hold_measurements_for,
    sdk::{export::Signal, variables, warn},
    span::listeners::{global_meter_provider, global_tracer_is_set, set_default_logger},
};

/// The global providers that are ours to remove.
#[derive(Default)]
pub(super) struct Globals {
    tracer: Option<Weak<SdkTracerProvider>>,
    meter: Option<Arc<dyn MeterProvider + Send + Sync>>,
}

impl Globals {
    pub(super) fn install(providers: &Providers, propagator: Option<TextMapCompositePropagator>) -> Self {
        let mut ours = Self::default();
        if let Some(tracer) = providers.tracer.as_ref().filter(|_| !global_tracer_is_set()) {
            let provider = Arc::new(tracer.clone());
            ours.tracer = providers.is_ours(Signal::TRACES).then(|| Arc::downgrade(&provider));
            let tracer = provider.tracer_with_scope(instrumentation_scope());
            global::set_tracer_provider(Watched { provider, ours: tracer });
        }
        if let Some(parts) = &providers.parts {
            global::set_meter_provider(parts.clone());
            hold_measurements_for(ours.meter.insert(global::meter_provider()));
        } else if let Some(meter) = providers.meter.as_ref().filter(|_| global_meter_provider().is_none()) {
            global::set_meter_provider(meter.clone());
        }
        if let Some(logger) = &providers.logger {
            set_default_logger(logger);
        }
        if let Some(propagator) = propagator {
            global::set_text_map_propagator(propagator);
        }
        ours
    }

    /// A stopped provider left in place would break propagation, and the next `Telemetry` would take it as the
    /// application's.
    pub(super) fn uninstall(self) {
        if self.tracer.is_some_and(|tracer| tracer.strong_count() > 0) {
            global::set_tracer_provider(NoopTracerProvider::new());
        }
        if self.meter.is_some_and(|meter| Arc::ptr_eq(&meter, &global::meter_provider())) {
            global::set_meter_provider(NoopMeterProvider::new());
        }
    }
}

/// The global tracer provider cannot be compared with another, but it is dropped when it is replaced.
struct Watched {
    provider: Arc<SdkTracerProvider>,
    /// The layers ask for this crate's tracer at each span.
    ours: SdkTracer,
}

impl TracerProvider for Watched {
    type Tracer = SdkTracer;

    fn tracer_with_scope(&self, scope: InstrumentationScope) -> SdkTracer {
        if scope == instrumentation_scope() { self.ours.clone() } else { self.provider.tracer_with_scope(scope) }
    }
}

/// What `OTEL_PROPAGATORS` asks for, unless the application has set a propagator.
///
/// There is no default: the layers need none, and with one other libraries would send baggage to every host.
pub(super) fn propagator_from_env() -> Option<TextMapCompositePropagator> {
    const NAME: &str = "OTEL_PROPAGATORS";
    if global::get_text_map_propagator(|installed| installed.fields().next().is_some()) {
        return None;
    }
    let mut propagators = Vec::<Box<dyn TextMapPropagator + Send + Sync>>::new();
    for word in variables::list(NAME) {
        match word.to_ascii_lowercase().as_str() {
            "tracecontext" => propagators.push(Box::new(TraceContextPropagator::new())),
            "baggage" => propagators.push(Box::new(BaggagePropagator::new())),
            "none" => {}
            _ => warn(format!(
                "{NAME}: {word:?} is not one of tracecontext, baggage, none; it is ignored. \
                 For another, call `global::set_text_map_propagator` first"
            )),
        }
    }
    (!propagators.is_empty()).then(|| TextMapCompositePropagator::new(propagators))
}
