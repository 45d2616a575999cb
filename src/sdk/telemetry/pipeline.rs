//! Builds the provider of each signal, with the exporters that the settings choose.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use opentelemetry::KeyValue;
use opentelemetry_sdk::{
    Resource,
    logs::SdkLoggerProvider,
    metrics::{PeriodicReader, SdkMeterProvider},
    trace::SdkTracerProvider,
};

use super::tuning;
use crate::{
    config::env,
    model::ConfigError,
    sdk::{
        ConsoleExporter, ScopeProcessor, UsageDedupProcessor,
        export::{
            AttributeLimits, Batching, Collections, Item, Link, Parts, Patience, Processor, Reason, Reply, Sender,
            Signal,
        },
        otlp::{self, BoxError, Overrides, Target},
        variables, warn,
    },
};

const QUEUE_BYTES: usize = 128 << 20;
/// With ten seconds for calls to finish, this fits in the thirty that Kubernetes gives a process to stop.
const PATIENCE: Patience = Patience { failing: Duration::from_secs(5), total: Duration::from_secs(18) };
/// Short, since someone is watching.
const CONSOLE_DELAY: Duration = Duration::from_millis(100);
const CONSOLE: &str = "the console";

type Connect<T> = fn(Target, &Resource) -> Result<Sender<T>, BoxError>;
type Print<T> = fn(&ConsoleExporter, &T) -> opentelemetry_sdk::error::OTelSdkResult;
type Outlet<T> = (Arc<Link>, Sender<T>);

/// The settings from code, and the links that are made from them.
#[derive(Default)]
pub(super) struct Pipeline {
    pub(super) attributes: Vec<KeyValue>,
    pub(super) otlp: Overrides,
    pub(super) tree: Tree,
    pub(super) console: Option<ConsoleExporter>,
    pub(super) queue_bytes: Option<usize>,
    pub(super) flush_timeout: Option<Duration>,
    pub(super) links: Vec<Arc<Link>>,
    pub(super) has_warned: Arc<AtomicBool>,
}

/// When traces are printed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Tree {
    #[default]
    IfEnvironmentSays,
    WithoutEndpoint,
    Always,
}

impl Pipeline {
    pub(super) fn patience(&self) -> Patience {
        self.flush_timeout.map_or(PATIENCE, |timeout| Patience { failing: timeout, total: timeout })
    }

    pub(super) fn tracer_provider(&mut self, resource: &Resource) -> Result<Option<SdkTracerProvider>, ConfigError> {
        let outlets = self.outlets(Signal::TRACES, resource, otlp::spans, ConsoleExporter::add)?;
        let ((while_open, limits), is_wanted) = (tuning::span_limits(), !outlets.is_empty());
        let builder = SdkTracerProvider::builder().with_resource(resource.clone());
        let mut builder = builder.with_sampler(tuning::sampler()).with_span_limits(while_open);
        for outlet in outlets {
            // Usage goes first, which leaves more room for the scope.
            let scoped = ScopeProcessor::new(self.processor(outlet, limits)?).attribute_limit(limits.count);
            builder = builder.with_span_processor(UsageDedupProcessor::new(scoped));
        }
        Ok(is_wanted.then(|| builder.build()))
    }

    pub(super) fn logger_provider(&mut self, resource: &Resource) -> Result<Option<SdkLoggerProvider>, ConfigError> {
        let outlets = self.outlets(Signal::LOGS, resource, otlp::logs, ConsoleExporter::print_logs)?;
        let (mut builder, is_wanted) =
            (SdkLoggerProvider::builder().with_resource(resource.clone()), !outlets.is_empty());
        for outlet in outlets {
            builder = builder.with_log_processor(self.processor(outlet, tuning::attribute_limits("LOGRECORD"))?);
        }
        Ok(is_wanted.then(|| builder.build()))
    }

    pub(super) fn meter_provider(&mut self, resource: &Resource) -> Result<Option<Parts>, ConfigError> {
        let outlets = self.outlets(Signal::METRICS, resource, otlp::metrics, ConsoleExporter::print_metrics)?;
        let (interval, temporality, resource) = (tuning::metric_interval(), tuning::temporality(), resource.clone());
        let is_wanted = !outlets.is_empty();
        let make = move || {
            let exporters = outlets.iter().cloned().map(|(link, sender)| Collections::new(link, sender, temporality));
            let readers = exporters.map(|exporter| PeriodicReader::builder(exporter).with_interval(interval).build());
            let builder = SdkMeterProvider::builder().with_resource(resource.clone());
            readers.fold(builder, |builder, reader| builder.with_reader(reader)).build()
        };
        Ok(is_wanted.then(|| Parts::new(temporality, make)))
    }

    fn processor<T: Item>(
        &self,
        (link, sender): Outlet<[T]>,
        limits: AttributeLimits,
    ) -> Result<Processor<T>, ConfigError> {
        let batching = tuning::batching(link.signal, self.queue_bytes.unwrap_or(QUEUE_BYTES));
        let batching = if link.place == CONSOLE { Batching { delay: CONSOLE_DELAY, ..batching } } else { batching };
        let started = Processor::start(link, sender, batching, limits);
        started.map_err(|error| ConfigError::new("export", format!("cannot start a thread: {error}")))
    }

    /// The signal's ways out: over OTLP, to the console, both or neither.
    fn outlets<T: ?Sized + 'static>(
        &mut self,
        signal: Signal,
        resource: &Resource,
        connect: Connect<T>,
        print: Print<T>,
    ) -> Result<Vec<Outlet<T>>, ConfigError> {
        let (exporters, mut outlets) = (self.exporters(signal), Vec::new());
        if exporters.contains(&"otlp") {
            let connected = Target::resolve(signal, &self.otlp).and_then(|target| {
                // Every call makes metrics, though nobody asked for them.
                let is_optional = signal == Signal::METRICS && target.is_for_all_signals();
                let unusable = |error: BoxError| ConfigError::new(&target.setting, otlp::causes(&*error));
                Ok((target.origin(), is_optional, connect(target.clone(), resource).map_err(unusable)?))
            });
            let (place, is_optional, sender) = match connected {
                // Falling back to another endpoint, or to other certificates, would send data where nobody meant it to go.
                Err(error) if variables::is_standard(&error) => {
                    warn(format!("{error}; nothing is sent to that endpoint"));
                    let refuse: Sender<T> = Arc::new(move |_| Reply::Lost(Reason::REFUSED, error.to_string()));
                    ("OTLP".to_owned(), false, refuse)
                }
                connected => connected?,
            };
            outlets.push((self.link(signal, place, is_optional), sender));
        }
        if exporters.contains(&"console") || (signal, self.tree) == (Signal::TRACES, Tree::Always) {
            let console = self.console.get_or_insert_with(ConsoleExporter::stdout).clone();
            let refused = |error| Reply::Lost(Reason::REFUSED, format!("{error}"));
            let sender: Sender<T> =
                Arc::new(move |items| print(&console, items).map_or_else(refused, |()| Reply::Accepted));
            outlets.push((self.link(signal, CONSOLE.to_owned(), false), sender));
        }
        Ok(outlets)
    }

    fn exporters(&self, signal: Signal) -> Vec<&'static str> {
        let (variable, choices) = (signal.exporter_variable(), ["otlp", "console", "none"].map(|word| (word, word)));
        let known = |word: String| variables::or_ignore(env::choose(&variable, &word, &choices));
        let listed: Vec<_> = variables::list(&variable).into_iter().filter_map(known).collect();
        let has_endpoint = |signal| self.otlp.has_endpoint(signal);
        match self.tree {
            _ if !listed.is_empty() => listed,
            _ if has_endpoint(signal) => vec!["otlp"],
            Tree::WithoutEndpoint => Vec::from_iter((signal == Signal::TRACES).then_some("console")),
            // Whoever names an endpoint for one signal has no collector on localhost for the rest.
            _ if [Signal::TRACES, Signal::METRICS, Signal::LOGS].into_iter().any(has_endpoint) => Vec::new(),
            _ => vec!["otlp"],
        }
    }

    fn link(&mut self, signal: Signal, place: String, is_optional: bool) -> Arc<Link> {
        let (patience, has_warned, standing) = (self.patience(), Arc::clone(&self.has_warned), Default::default());
        let link = Arc::new(Link { signal, place, is_optional, patience, has_warned, standing });
        self.links.push(Arc::clone(&link));
        link
    }
}
