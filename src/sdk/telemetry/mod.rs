mod builder;
mod drain;
mod error;
mod global;
mod pipeline;
mod tuning;

use std::{fmt, mem, sync::atomic::Ordering::Relaxed};

use opentelemetry_sdk::{logs::SdkLoggerProvider, metrics::SdkMeterProvider, trace::SdkTracerProvider};

pub use self::{builder::TelemetryBuilder, error::ExportError};
use self::{drain::Providers, global::Globals};
use crate::{model::ConfigError, sdk::warn};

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
/// shut down.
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
    globals: Globals,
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
        off_thread(self.providers.clone(), false).await
    }

    /// Flushes, and stops the providers that were made here. The application's own are only flushed.
    ///
    /// # Errors
    ///
    /// If anything has been lost since the start. That includes spans that are still open.
    pub async fn shutdown(mut self) -> Result<(), ExportError> {
        off_thread(self.take(), true).await
    }

    /// [`flush`](Self::flush) for code that is not async.
    ///
    /// It is safe on a runtime too, but a collector that needs the blocked thread cannot answer.
    pub fn blocking_flush(&self) -> Result<(), ExportError> {
        self.providers.clone().drain(false)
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
    /// Prefer the global one, which keeps requests small. Only this one has the SDK's experimental bound instruments.
    pub fn meter_provider(&self) -> Option<&SdkMeterProvider> {
        self.providers.meter.as_ref()
    }

    /// The logger provider that was made or given, to use with a log appender for example.
    pub fn logger_provider(&self) -> Option<&SdkLoggerProvider> {
        self.providers.logger.as_ref()
    }

    fn take(&mut self) -> Providers {
        mem::take(&mut self.globals).uninstall();
        mem::take(&mut self.providers)
    }
}

/// Waits without blocking the caller's thread or needing its runtime's timer.
async fn off_thread(providers: Providers, stops: bool) -> Result<(), ExportError> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    drain::spawn(move || drop(sender.send(providers.drain(stops))));
    receiver.await.unwrap_or_else(|_| ExportError::of(vec!["telemetry: a thread could not start".to_owned()], &[]))
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        // The warning below has the final figures.
        self.providers.links.iter().for_each(|link| link.has_warned.store(true, Relaxed));
        if let Err(error) = self.take().drain(true) {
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
