//! Builds the provider of each signal, with the exporters that the settings choose.

use std::{sync::Arc, time::Duration};

use opentelemetry::KeyValue;
use opentelemetry_sdk::{
    Resource,
    logs::SdkLoggerProvider,
    metrics::{PeriodicReader, SdkMeterProvider},
    trace::{SdkTracerProvider, SpanData, TracerProviderBuilder},
};

use super::tuning;
use crate::{
    config::env,
    model::ConfigError,
    sdk::{
        ConsoleExporter, ScopeProcessor, UsageDedupProcessor,
        console::Lines,
        limits::AttributeLimits,
        otlp::{self, ExportTarget, Otlp, Overrides, PointExporter, QueuedSpan},
        queue::{Alarm, Item, Log, Options, Outlet, Patience, Processor, Queue, Route, Runtime, Sender},
        signal::Signal,
        variables, warn,
    },
};

const QUEUE_BYTES: usize = 128 << 20;
/// With ten seconds for calls to finish, this fits in the thirty that Kubernetes gives a process to stop.
const PATIENCE: Patience = Patience { stall: Duration::from_secs(5), total: Duration::from_secs(15) };
/// Short, since someone is watching.
const CONSOLE_DELAY: Duration = Duration::from_millis(100);

type OptionalQueue<T> = Option<Arc<Queue<T>>>;

#[derive(Debug, Default)]
pub(super) struct Settings {
    pub(super) resource: Vec<KeyValue>,
    pub(super) otlp: Overrides,
    pub(super) tree: Tree,
    pub(super) console: Option<ConsoleExporter>,
    pub(super) queue_bytes: Option<usize>,
    pub(super) flush_timeout: Option<Duration>,
}

/// When traces are printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Tree {
    #[default]
    IfEnvironmentSays,
    WithoutEndpoint,
    Always,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Exporter {
    Otlp,
    Console,
    None,
}

/// What the providers export through.
pub(super) struct Outputs {
    pub(super) queues: Vec<Arc<dyn Outlet>>,
    pub(super) console: Option<ConsoleExporter>,
    pub(super) alarm: Arc<Alarm>,
    pub(super) patience: Patience,
}

impl Default for Outputs {
    fn default() -> Self {
        Self { queues: Vec::new(), console: None, alarm: Arc::default(), patience: PATIENCE }
    }
}

pub(super) struct Pipeline {
    resource: Resource,
    otlp: Overrides,
    tree: Tree,
    console: ConsoleExporter,
    queue_bytes: usize,
    outputs: Outputs,
}

impl Pipeline {
    pub(super) fn new(settings: Settings) -> Self {
        tuning::warn_of_unsupported();
        let patience = settings.flush_timeout.map_or(PATIENCE, |timeout| Patience { stall: timeout, total: timeout });
        Self {
            resource: tuning::resource(settings.resource),
            otlp: settings.otlp,
            tree: settings.tree,
            console: settings.console.unwrap_or_else(ConsoleExporter::stdout),
            queue_bytes: settings.queue_bytes.unwrap_or(QUEUE_BYTES),
            outputs: Outputs { patience, ..Outputs::default() },
        }
    }

    pub(super) fn tracer_provider(&mut self) -> Result<Option<SdkTracerProvider>, ConfigError> {
        let (sent, printed) = self.queues::<QueuedSpan, SpanData>(Signal::Traces)?;
        if sent.is_none() && printed.is_none() {
            return Ok(None);
        }
        let (while_open, limits) = tuning::span_limits();
        let mut builder = SdkTracerProvider::builder()
            .with_resource(self.resource.clone())
            .with_sampler(tuning::sampler())
            .with_span_limits(while_open);
        let is_sent = sent.is_some();
        if let Some(queue) = sent {
            builder = with_queue(builder, queue, limits, true);
        }
        if let Some(queue) = printed {
            builder = with_queue(builder, queue, limits, !is_sent);
        }
        Ok(Some(builder.build()))
    }

    pub(super) fn meter_provider(&mut self) -> Result<Option<SdkMeterProvider>, ConfigError> {
        let (is_sent, is_printed) = self.choose(Signal::Metrics);
        if !is_sent && !is_printed {
            return Ok(None);
        }
        let interval = tuning::metric_interval();
        let mut builder = SdkMeterProvider::builder().with_resource(self.resource.clone());
        if is_sent {
            let exporter = PointExporter { queue: self.connect(Signal::Metrics)?, temporality: tuning::temporality() };
            builder = builder.with_reader(PeriodicReader::builder(exporter).with_interval(interval).build());
        }
        if is_printed {
            let lines = Lines(self.console.clone());
            builder = builder.with_reader(PeriodicReader::builder(lines).with_interval(interval).build());
        }
        Ok(Some(builder.build()))
    }

    pub(super) fn logger_provider(&mut self) -> Result<Option<SdkLoggerProvider>, ConfigError> {
        let (sent, printed) = self.queues(Signal::Logs)?;
        if sent.is_none() && printed.is_none() {
            return Ok(None);
        }
        let mut builder = SdkLoggerProvider::builder().with_resource(self.resource.clone());
        for queue in sent.into_iter().chain(printed) {
            builder = builder.with_log_processor(Processor::<Log> {
                queue,
                limits: tuning::log_limits(),
                counts_open: false,
            });
        }
        Ok(Some(builder.build()))
    }

    pub(super) fn into_outputs(self) -> Outputs {
        self.outputs
    }

    /// The signal's queue for OTLP, and that for the console.
    fn queues<S: Otlp, P: Item>(&mut self, signal: Signal) -> Result<(OptionalQueue<S>, OptionalQueue<P>), ConfigError>
    where
        ConsoleExporter: Sender<P>,
    {
        let (is_sent, is_printed) = self.choose(signal);
        let sent = is_sent.then(|| self.connect(signal)).transpose()?;
        if !is_printed {
            return Ok((sent, None));
        }
        let route = Route { signal, place: "the console".to_owned(), protocol: None };
        let options = Options { delay: CONSOLE_DELAY, ..self.options(signal) };
        self.outputs.console = Some(self.console.clone());
        Ok((sent, Some(self.start(route, options, runtime()?, self.console.clone()))))
    }

    /// Whether the signal is sent over OTLP, and whether it is printed.
    fn choose(&self, signal: Signal) -> (bool, bool) {
        let variable = signal.exporter_variable();
        let choices = [("otlp", Exporter::Otlp), ("console", Exporter::Console), ("none", Exporter::None)];
        let known = |word: &String| variables::or_ignore(env::choose(variable, word, &choices));
        let mut exporters: Vec<_> = variables::list(variable).iter().filter_map(known).collect();
        if exporters.is_empty() {
            exporters.push(self.default_exporter(signal));
        }
        let is_printed =
            exporters.contains(&Exporter::Console) || (signal, self.tree) == (Signal::Traces, Tree::Always);
        (exporters.contains(&Exporter::Otlp), is_printed)
    }

    fn default_exporter(&self, signal: Signal) -> Exporter {
        if self.otlp.has_endpoint(signal) {
            Exporter::Otlp
        } else if self.tree == Tree::WithoutEndpoint {
            if signal == Signal::Traces { Exporter::Console } else { Exporter::None }
        } else if Signal::ALL.into_iter().any(|other| self.otlp.has_endpoint(other)) {
            // Whoever names an endpoint for one signal has no collector on localhost for the rest.
            Exporter::None
        } else {
            Exporter::Otlp
        }
    }

    fn connect<T: Otlp>(&mut self, signal: Signal) -> Result<Arc<Queue<T>>, ConfigError> {
        let (runtime, mut options) = (runtime()?, self.options(signal));
        let connected = ExportTarget::resolve(signal, &self.otlp)
            .and_then(|target| Ok((otlp::Exporter::new(&target, &self.resource, &runtime)?, target)));
        let (exporter, route) = match connected {
            Ok((exporter, target)) => {
                options.is_optional = target.is_optional();
                (exporter, Route { signal, place: target.origin(), protocol: Some(format!("{:?}", target.protocol)) })
            }
            // Falling back to another endpoint, or to other certificates, would send data where nobody meant it to go.
            Err(error) if variables::is_standard(&error) => {
                warn(format!("{error}; nothing is sent to that endpoint"));
                (
                    otlp::Exporter::Unusable(error.to_string()),
                    Route { signal, place: "OTLP".to_owned(), protocol: None },
                )
            }
            Err(error) => return Err(error),
        };
        Ok(self.start(route, options, runtime, exporter))
    }

    fn options(&self, signal: Signal) -> Options {
        let (delay, queue_items, batch_items) = tuning::batches(signal);
        let (queue_bytes, patience) = (self.queue_bytes, self.outputs.patience);
        Options { delay, queue_bytes, queue_items, batch_items, patience, is_optional: false }
    }

    fn start<T: Item>(
        &mut self,
        route: Route,
        options: Options,
        runtime: Runtime,
        sender: impl Sender<T>,
    ) -> Arc<Queue<T>> {
        let queue = Queue::start(route, options, Arc::clone(&self.outputs.alarm), runtime, sender);
        self.outputs.queues.push(queue.clone());
        queue
    }
}

fn with_queue<T: Item + From<SpanData>>(
    builder: TracerProviderBuilder,
    queue: Arc<Queue<T>>,
    limits: AttributeLimits,
    counts_open: bool,
) -> TracerProviderBuilder {
    // Usage goes first, which leaves more room for the scope.
    let scoped = ScopeProcessor::new(Processor { queue, limits, counts_open }).attribute_limit(limits.count);
    builder.with_span_processor(UsageDedupProcessor::new(scoped))
}

fn runtime() -> Result<Runtime, ConfigError> {
    Runtime::start().map_err(|error| ConfigError::new("export", format!("cannot start a thread: {error}")))
}
