mod builder;
mod drain;
mod item;
mod lines;
mod link;
mod metrics;
mod otlp;
mod queue;
mod variables;

use std::{
    fmt, mem,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
};

use opentelemetry::{
    InstrumentationScope, global,
    metrics::{MeterProvider, NoopMeterProvider},
    trace::{TracerProvider, noop::NoopTracerProvider},
};
use opentelemetry_sdk::{
    logs::SdkLoggerProvider,
    metrics::SdkMeterProvider,
    trace::{SdkTracer, SdkTracerProvider},
};

pub use self::{builder::TelemetryBuilder, drain::ExportError, otlp::Protocol};
use self::{drain::Providers, link::TRACES};
use crate::{
    config::{Config, instrumentation_scope},
    conventions::bind_instruments_of,
    model::ConfigError,
    span::listeners::{global_meter_provider, global_tracer_is_set, set_default_logger},
};

/// Exports traces, metrics and logs over OTLP, set up in one call from the standard `OTEL_*` variables.
///
/// ```no_run
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let telemetry = tower_genai::Telemetry::from_env()?;
/// // The application runs, and the layers find the global providers.
/// telemetry.shutdown().await?;
/// # Ok(()) }
/// ```
///
/// It is optional. A provider that the application has already installed is used as it is, and is never replaced or
/// shut down. See `docs/export.md`.
///
/// Exports run on threads of their own, so a slow backend never slows a call. Telemetry waits out an outage in a
/// [bounded queue](TelemetryBuilder::max_queue_bytes). Whatever is lost is counted, and reported in one warning, in the
/// metric `tower_genai.telemetry.lost`, and in the result of every later flush and shutdown.
///
/// Flushing and shutting down work on any runtime or none, and have a [time limit](TelemetryBuilder::flush_timeout).
/// Dropping it is a [`blocking_shutdown`](Self::blocking_shutdown) that gives any failure as a warning.
#[must_use = "dropping `Telemetry` shuts it down"]
pub struct Telemetry {
    providers: Providers,
    /// The global providers that are ours to remove.
    global_tracer: Weak<SdkTracerProvider>,
    global_meter: Option<Arc<dyn MeterProvider + Send + Sync>>,
    has_stopped: bool,
}

impl Telemetry {
    /// Installs what the environment asks for. With no endpoint set, that is OTLP/HTTP to `localhost:4318`.
    ///
    /// # Errors
    ///
    /// If a `TOWER_GENAI_*` variable has a bad value. An `OTEL_*` variable that cannot be used only gets a warning.
    pub fn from_env() -> Result<Self, ConfigError> {
        Self::builder().install()
    }

    /// Starts from the environment, with settings in code that win over it.
    pub fn builder() -> TelemetryBuilder {
        TelemetryBuilder::default()
    }

    /// Exports everything that has been recorded so far.
    ///
    /// # Errors
    ///
    /// If anything has been lost since the start, or is still queued when the time is up.
    pub async fn flush(&self) -> Result<(), ExportError> {
        self.providers.clone().drain_off_thread(false).await
    }

    /// Flushes, and stops the providers that were made here. The application's own are only flushed.
    ///
    /// # Errors
    ///
    /// If anything has been lost since the start. That includes spans that are still open.
    pub async fn shutdown(mut self) -> Result<(), ExportError> {
        self.take().drain_off_thread(true).await
    }

    /// [`flush`](Self::flush) for code that is not async.
    ///
    /// It is safe on a runtime too, but a collector that needs the blocked thread cannot answer.
    pub fn blocking_flush(&self) -> Result<(), ExportError> {
        self.providers.drain(false)
    }

    /// [`shutdown`](Self::shutdown) for code that is not async.
    ///
    /// It is safe on a runtime too, but a collector that needs the blocked thread cannot answer.
    pub fn blocking_shutdown(mut self) -> Result<(), ExportError> {
        self.take().drain(true)
    }

    /// The tracer provider that was made or given, to use with `tracing-opentelemetry` for example.
    pub fn tracer_provider(&self) -> Option<&SdkTracerProvider> {
        self.providers.tracer.as_ref()
    }

    /// The meter provider that was made or given.
    ///
    /// Prefer the global one, which keeps requests small.
    pub fn meter_provider(&self) -> Option<&SdkMeterProvider> {
        self.providers.meter.as_ref()
    }

    /// The logger provider that was made or given, to use with a log appender for example.
    pub fn logger_provider(&self) -> Option<&SdkLoggerProvider> {
        self.providers.logger.as_ref()
    }

    /// Fills the process-wide slots that are empty.
    fn install(providers: Providers) -> Self {
        let (mut global_tracer, mut global_meter) = (Weak::new(), None);
        if let Some(tracer) = providers.tracer.as_ref().filter(|_| !global_tracer_is_set()) {
            let provider = Arc::new(tracer.clone());
            global_tracer = if providers.is_ours(TRACES) { Arc::downgrade(&provider) } else { Weak::new() };
            global::set_tracer_provider(Watched(provider));
        }
        if let Some(parts) = &providers.parts {
            global::set_meter_provider(parts.clone());
            bind_instruments_of(global_meter.insert(global::meter_provider()));
        } else if let Some(meter) = providers.meter.as_ref().filter(|_| global_meter_provider().is_none()) {
            global::set_meter_provider(meter.clone());
        }
        providers.logger.iter().for_each(set_default_logger);
        if !providers.links.is_empty() {
            let meter = providers.meter.as_ref().map(|meter| meter.meter_with_scope(instrumentation_scope()));
            let meter = meter.unwrap_or_else(|| global::meter_with_scope(instrumentation_scope()));
            metrics::count_losses(&meter, providers.links.clone());
        }
        Self { providers, global_tracer, global_meter, has_stopped: false }
    }

    /// A stopped provider left in its slot would break propagation, and the next `Telemetry` would take it as given.
    fn take(&mut self) -> Providers {
        self.has_stopped = true;
        if mem::take(&mut self.global_tracer).strong_count() > 0 {
            global::set_tracer_provider(NoopTracerProvider::new());
        }
        if self.global_meter.take().is_some_and(|meter| Arc::ptr_eq(&meter, &global::meter_provider())) {
            global::set_meter_provider(NoopMeterProvider::new());
        }
        mem::take(&mut self.providers)
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        // The warning below has the final figures.
        self.providers.has_warned.store(true, Relaxed);
        if !self.has_stopped
            && let Err(error) = self.take().drain(true)
        {
            warn(error.to_string());
        }
    }
}

impl fmt::Debug for Telemetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let links = self.providers.links.iter().map(|link| format!("{} to {}", link.signal.name, link.place));
        f.debug_struct("Telemetry").field("exports", &Vec::from_iter(links)).finish_non_exhaustive()
    }
}

/// The global tracer provider cannot be compared with another, but it is dropped when it is replaced.
struct Watched(Arc<SdkTracerProvider>);

impl TracerProvider for Watched {
    type Tracer = SdkTracer;

    fn tracer_with_scope(&self, scope: InstrumentationScope) -> SdkTracer {
        self.0.tracer_with_scope(scope)
    }
}

/// Warns once, through the process's settings.
#[track_caller]
fn warn(message: String) {
    Config::new().settings().warn(&message);
}
