use std::time::Duration;

use opentelemetry::{Key, KeyValue, Value};
use opentelemetry_sdk::{logs::SdkLoggerProvider, metrics::SdkMeterProvider, trace::SdkTracerProvider};

use super::{
    Telemetry,
    drain::Providers,
    global::{self, Globals},
    pipeline::{Pipeline, Tree},
    tuning,
};
use crate::{
    config::Config,
    model::ConfigError,
    sdk::{ConsoleExporter, Protocol, export::count_losses, variables},
    span::listeners::{global_meter_provider, global_tracer_is_set},
};

/// Settings for [`Telemetry`]. Each wins over its environment variable.
///
/// ```no_run
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let telemetry = tower_genai::Telemetry::builder()
///     .service_name("acme-support")
///     .resource_attribute("deployment.environment.name", "staging")
///     .endpoint("https://otlp.example.com")
///     .api_key(std::env::var("BACKEND_KEY")?)
///     .install()?;
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use = "nothing is set up until `install` is called"]
pub struct TelemetryBuilder {
    settings: Pipeline,
    given: Providers,
}

impl TelemetryBuilder {
    /// Sets `service.name`, by which backends group telemetry. An organisation's name goes here too.
    pub fn service_name(self, name: impl Into<String>) -> Self {
        self.resource_attribute("service.name", name.into())
    }

    /// Adds an attribute that describes this process, on every signal.
    pub fn resource_attribute(mut self, key: impl Into<Key>, value: impl Into<Value>) -> Self {
        self.settings.attributes.push(KeyValue::new(key, value));
        self
    }

    /// Sets the backend's base URL for all signals. Over HTTP, `/v1/traces` and its peers are added to it, in place of
    /// any final `/v1/traces`.
    ///
    /// `https` needs the `otlp-tls` feature.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.settings.otlp.endpoint = Some(url.into());
        self
    }

    /// Sets the protocol for all signals.
    pub fn protocol(mut self, protocol: Protocol) -> Self {
        self.settings.otlp.protocol = Some(protocol);
        self
    }

    /// Sends a header with every export, in place of any other of that name. The value is not percent-decoded.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.otlp.headers.push((name.into(), value.into()));
        self
    }

    /// Sends `authorization: Bearer {key}`. For a backend with a header of its own, use [`header`](Self::header).
    pub fn api_key(self, key: impl AsRef<str>) -> Self {
        self.header("authorization", format!("Bearer {}", key.as_ref().trim()))
    }

    /// Sets about how much memory each signal may take while it waits for its backend. The default is 128 MiB.
    ///
    /// At the bound, content is shed first, then spans without usage, and spans with usage last.
    pub fn max_queue_bytes(mut self, bytes: usize) -> Self {
        self.settings.queue_bytes = Some(bytes);
        self
    }

    /// Sets how long a flush or a shutdown waits, whether or not the backend is taking anything.
    ///
    /// By default it waits for up to 18 seconds, but gives up after five in which every export fails. Metrics go
    /// last, so that they can tell of the other signals' losses, and get up to a second more.
    pub fn flush_timeout(mut self, timeout: Duration) -> Self {
        self.settings.flush_timeout = Some(timeout);
        self
    }

    /// Prints each trace as a tree, beside whatever else is exported.
    pub fn console(mut self) -> Self {
        self.settings.tree = Tree::Always;
        self
    }

    /// Prints each trace as a tree if no endpoint is set, and then sends nothing to `localhost`.
    pub fn console_fallback(mut self) -> Self {
        self.settings.tree = Tree::WithoutEndpoint;
        self
    }

    /// Sets where console output goes, when there is any. The default is [`ConsoleExporter::stdout`].
    pub fn console_exporter(mut self, exporter: ConsoleExporter) -> Self {
        self.settings.console = Some(exporter);
        self
    }

    /// Uses the application's tracer provider, and makes none.
    ///
    /// It becomes the global one unless there is one already. It is flushed with the others, and never shut down.
    /// Build it with this crate's [span processors](crate::sdk), since they cannot be added later.
    pub fn tracer_provider(mut self, provider: SdkTracerProvider) -> Self {
        self.given.tracer = Some(provider);
        self
    }

    /// Uses the application's meter provider, on the terms of [`tracer_provider`](Self::tracer_provider).
    pub fn meter_provider(mut self, provider: SdkMeterProvider) -> Self {
        self.given.meter = Some(provider);
        self
    }

    /// Uses the application's logger provider for evaluations and the inference details event.
    /// It is flushed, and never shut down.
    pub fn logger_provider(mut self, provider: SdkLoggerProvider) -> Self {
        self.given.logger = Some(provider);
        self
    }

    /// Makes a provider for each signal that has none, and installs it for the whole process.
    ///
    /// It does nothing if telemetry is off, by `OTEL_SDK_DISABLED=true` or an [installed](Config::install) `Config`.
    ///
    /// # Errors
    ///
    /// If a setting in code or a `TOWER_GENAI_*` variable has a bad value, or needs a feature that is not compiled in.
    /// Nothing is installed then. An `OTEL_*` variable that cannot be used gets a [warning](Config::on_warning).
    pub fn install(self) -> Result<Telemetry, ConfigError> {
        // The layers cannot fail, so this is where their bad variables come to light.
        if let Err(error) = Config::from_env()
            && !variables::is_standard(&error)
        {
            return Err(error);
        }
        if !Config::new().is_enabled() {
            return Ok(Telemetry { providers: Providers::default(), globals: Globals::default() });
        }
        let Self { mut settings, given: mut providers } = self;
        tuning::warn_of_unsupported();
        let (propagator, resource) = (global::propagator_from_env(), tuning::resource(&settings.attributes));
        if providers.tracer.is_none() && !global_tracer_is_set() {
            providers.tracer = settings.tracer_provider(&resource)?;
        }
        if providers.meter.is_none() && global_meter_provider().is_none() {
            providers.parts = settings.meter_provider(&resource)?;
            providers.meter = providers.parts.as_ref().map(|parts| parts.first.clone());
        }
        if providers.logger.is_none() {
            providers.logger = settings.logger_provider(&resource)?;
        }
        providers.time_limit = settings.patience().total;
        (providers.links, providers.console) = (settings.links, settings.console);
        let globals = Globals::install(&providers, propagator);
        match &providers.meter {
            Some(meter) => count_losses(meter, providers.links.clone()),
            None => count_losses(&*opentelemetry::global::meter_provider(), providers.links.clone()),
        }
        Ok(Telemetry { globals, providers })
    }
}

// Endpoints, headers and the application's providers can all hold keys.
crate::model::opaque_debug!(TelemetryBuilder);
