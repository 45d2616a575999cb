use std::{sync::Arc, time::Duration};

use opentelemetry::{Key, KeyValue, Value};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    logs::SdkLoggerProvider,
    metrics::SdkMeterProvider,
    trace::{SdkTracerProvider, SpanLimits},
};

use super::{
    Telemetry,
    drain::Providers,
    item::{AttributeLimits, Item},
    lines,
    link::{CONSOLE, LOGS, Link, METRICS, Outlet, Reason, Reply, Sender, Signal, TRACES},
    metrics::Parts,
    otlp::{self, BoxError, Protocol, Target},
    queue::Processor,
    variables, warn,
};
use crate::{
    config::{Config, env},
    model::ConfigError,
    sdk::{ConsoleExporter, ScopeProcessor, UsageDedupProcessor},
    span::listeners::{global_meter_provider, global_tracer_is_set},
};

const QUEUE_BYTES: usize = 128 << 20;
/// How many attributes an open span may hold beyond its limit, so that the choice of which to drop is ours.
const HEADROOM: u32 = 8192;

/// Settings for [`Telemetry`]. Each wins over its environment variable. See `docs/export.md`.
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
    attributes: Vec<KeyValue>,
    pub(super) endpoint: Option<String>,
    pub(super) protocol: Option<Protocol>,
    pub(super) headers: Vec<(String, String)>,
    queue_bytes: Option<usize>,
    prints_always: bool,
    prints_without_endpoint: bool,
    providers: Providers,
}
// Endpoints, headers and the application's providers can all hold keys.
crate::model::opaque_debug!(TelemetryBuilder);

impl TelemetryBuilder {
    /// Sets `service.name`, by which backends group telemetry. An organisation's name goes here too.
    pub fn service_name(self, name: impl Into<String>) -> Self {
        self.resource_attribute("service.name", name.into())
    }

    /// Adds an attribute that describes this process, on every signal.
    pub fn resource_attribute(mut self, key: impl Into<Key>, value: impl Into<Value>) -> Self {
        self.attributes.push(KeyValue::new(key, value));
        self
    }

    /// Sets the backend's base URL for all signals. Over HTTP, `/v1/traces` and its peers are added to it, in place of
    /// any final `/v1/traces`.
    ///
    /// `https` needs the `otlp-tls` feature.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.endpoint = Some(url.into());
        self
    }

    /// Sets the protocol for all signals.
    pub fn protocol(mut self, protocol: Protocol) -> Self {
        self.protocol = Some(protocol);
        self
    }

    /// Sends a header with every export, in place of any other of that name. The value is not percent-decoded.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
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
        self.queue_bytes = Some(bytes);
        self
    }

    /// Sets how long a flush or a shutdown waits, whether or not the backend is taking anything.
    ///
    /// By default it waits for up to 18 seconds, but gives up after five in which every export fails. Metrics go
    /// last, so that they can tell of the other signals' losses, and get up to a second more. The wait for a dropped stream's
    /// usage, for open spans or for a [`BudgetStore`](crate::BudgetStore) is not part of this time.
    pub fn flush_timeout(mut self, timeout: Duration) -> Self {
        self.providers.flush_timeout = Some(timeout);
        self
    }

    /// Prints each trace as a tree, beside whatever else is exported.
    pub fn console(mut self) -> Self {
        (self.prints_always, self.prints_without_endpoint) = (true, false);
        self
    }

    /// Prints each trace as a tree if no endpoint is set, and then sends nothing to `localhost`.
    pub fn console_fallback(mut self) -> Self {
        (self.prints_always, self.prints_without_endpoint) = (false, true);
        self
    }

    /// Sets where console output goes, when there is any. The default is [`ConsoleExporter::stdout`].
    pub fn console_exporter(mut self, exporter: ConsoleExporter) -> Self {
        self.providers.console = Some(exporter);
        self
    }

    /// Uses the application's tracer provider, and makes none.
    ///
    /// It becomes the global one unless there is one already. It is flushed with the others, and never shut down.
    /// Build it with this crate's [span processors](crate::sdk), since they cannot be added later.
    pub fn tracer_provider(mut self, provider: SdkTracerProvider) -> Self {
        self.providers.tracer = Some(provider);
        self
    }

    /// Uses the application's meter provider, on the terms of [`tracer_provider`](Self::tracer_provider).
    pub fn meter_provider(mut self, provider: SdkMeterProvider) -> Self {
        self.providers.meter = Some(provider);
        self
    }

    /// Uses the application's logger provider for evaluations and the inference details event.
    /// It is flushed, and never shut down.
    pub fn logger_provider(mut self, provider: SdkLoggerProvider) -> Self {
        self.providers.logger = Some(provider);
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
    pub fn install(mut self) -> Result<Telemetry, ConfigError> {
        // The layers cannot fail, so this is where their bad variables come to light.
        Config::from_env().err().filter(|error| !error.setting().starts_with("OTEL_")).map_or(Ok(()), Err)?;
        if !Config::new().is_enabled() {
            return Ok(Telemetry::install(Providers::default()));
        }
        variables::warn_of_unsupported();
        let resource = variables::resource(&self.attributes);
        if self.providers.tracer.is_none() && !global_tracer_is_set() {
            self.providers.tracer = self.make_tracer_provider(&resource)?;
        }
        if self.providers.meter.is_none() && global_meter_provider().is_none() {
            let outlets =
                self.outlets(METRICS, &resource, Target::metrics, |to, it| to.print(lines::of_metrics(it)))?;
            self.providers.parts = (!outlets.is_empty()).then(|| Parts::new(outlets, resource.clone()));
            self.providers.meter = self.providers.parts.as_ref().map(|parts| parts.first.clone());
        }
        if self.providers.logger.is_none() {
            let print = |to: &ConsoleExporter, logs: &[_]| to.print(logs.iter().map(lines::of_log).collect());
            let mut builder = SdkLoggerProvider::builder().with_resource(resource.clone());
            for outlet in self.outlets(LOGS, &resource, Target::logs, print)? {
                builder = builder.with_log_processor(self.queue(outlet, AttributeLimits::of("LOGRECORD"))?);
            }
            self.providers.logger = self.providers.is_ours(LOGS).then(|| builder.build());
        }
        variables::install_propagator();
        Ok(Telemetry::install(self.providers))
    }

    fn make_tracer_provider(&mut self, resource: &Resource) -> Result<Option<SdkTracerProvider>, ConfigError> {
        let limits = AttributeLimits::of("SPAN");
        let builder = SdkTracerProvider::builder().with_resource(resource.clone()).with_sampler(variables::sampler());
        let mut builder = builder.with_span_limits(SpanLimits {
            max_attributes_per_span: limits.count.saturating_add(HEADROOM),
            max_events_per_span: variables::whole_number("OTEL_SPAN_EVENT_COUNT_LIMIT").unwrap_or(128),
            max_links_per_span: variables::whole_number("OTEL_SPAN_LINK_COUNT_LIMIT").unwrap_or(128),
            max_attributes_per_event: AttributeLimits::of("EVENT").count,
            max_attributes_per_link: AttributeLimits::of("LINK").count,
        });
        for outlet in self.outlets(TRACES, resource, Target::spans, ConsoleExporter::add)? {
            // Usage goes first, which leaves more room for the scope.
            let scoped = ScopeProcessor::new(self.queue(outlet, limits)?).attribute_limit(limits.count);
            builder = builder.with_span_processor(UsageDedupProcessor::new(scoped));
        }
        Ok(self.providers.is_ours(TRACES).then(|| builder.build()))
    }

    fn queue<T: Item>(&self, outlet: Outlet<[T]>, limits: AttributeLimits) -> Result<Processor<T>, ConfigError> {
        let started = Processor::start(outlet, self.queue_bytes.unwrap_or(QUEUE_BYTES), limits);
        started.map_err(|error| ConfigError::new("export", format!("cannot start a thread: {error}")))
    }

    /// The signal's ways out: over OTLP, to the console, both or neither.
    fn outlets<T: ?Sized + 'static>(
        &mut self,
        signal: Signal,
        resource: &Resource,
        connect: fn(Target, &Resource) -> Result<Sender<T>, BoxError>,
        print: fn(&ConsoleExporter, &T) -> OTelSdkResult,
    ) -> Result<Vec<Outlet<T>>, ConfigError> {
        let (exporters, mut outlets) = (self.exporters(signal), Vec::new());
        if exporters.contains(&"otlp") {
            let connected = Target::resolve(signal, self).and_then(|target| {
                // Every call makes metrics, though nobody asked for them.
                let is_optional = signal == METRICS && target.is_for_all_signals();
                let unusable = |error: BoxError| ConfigError::new(&target.setting, otlp::causes(&*error));
                Ok((target.origin(), is_optional, connect(target.clone(), resource).map_err(unusable)?))
            });
            outlets.push(match connected {
                // Falling back to another endpoint, or to other certificates, would send data where nobody meant it to go.
                Err(error) if error.setting().starts_with("OTEL_") => {
                    warn(format!("{error}; nothing is sent to that endpoint"));
                    let refuse: Sender<T> = Arc::new(move |_| (Reply::Lost(Reason::REFUSED), error.to_string()));
                    ("OTLP".to_owned(), false, refuse)
                }
                connected => connected?,
            });
        }
        if exporters.contains(&"console") || (signal == TRACES && self.prints_always) {
            let console = self.providers.console.get_or_insert_with(ConsoleExporter::stdout).clone();
            let sender = move |items: &T| match print(&console, items) {
                Ok(()) => (Reply::Taken { rejected: 0 }, String::new()),
                Err(error) => (Reply::Lost(Reason::REFUSED), error.to_string()),
            };
            outlets.push((CONSOLE.to_owned(), false, Arc::new(sender)));
        }
        let Providers { links, flush_timeout, has_warned, .. } = &mut self.providers;
        let link = |(place, is_optional, sender)| {
            let (flush_timeout, has_warned, standing) = (*flush_timeout, Arc::clone(has_warned), Default::default());
            let link =
                Arc::new(Link { signal, place, is_optional, flush_timeout, has_warned, standing, open: 0.into() });
            links.push(Arc::clone(&link));
            (link, sender)
        };
        Ok(outlets.into_iter().map(link).collect())
    }

    fn exporters(&self, signal: Signal) -> Vec<&'static str> {
        let is_set = |signal| env::text(&otlp::variable(signal, "ENDPOINT")) != Ok(None);
        match variables::words(&signal.exporter_variable(), ["otlp", "console", "none"]) {
            listed if !listed.is_empty() => listed,
            _ if self.endpoint.is_some() || is_set(signal) => vec!["otlp"],
            _ if self.prints_without_endpoint => Vec::from_iter((signal == TRACES).then_some("console")),
            // Whoever names an endpoint for one signal has no collector on localhost for the rest.
            _ if [TRACES, METRICS, LOGS].into_iter().any(is_set) => Vec::new(),
            _ => vec!["otlp"],
        }
    }
}
