use std::sync::Arc;

use opentelemetry_sdk::{
    logs::SdkLoggerProvider,
    trace::{Sampler, SdkTracerProvider, ShouldSample, SpanLimits},
};

use super::{Recording, collector::Collector};
use crate::{config::Config, layer::scope::Scope};

/// Collects the spans, usage records and events of one test. Clones share one [`Recording`].
///
/// It works by passing a [`Config`] down, so tests that run in parallel do not mix. Spans and events come here instead
/// of going to the global providers. Usage hooks still get their records, and metrics go where they went before.
///
/// It records even with `OTEL_SDK_DISABLED=true`, whatever sampler the environment names, and beside a
/// `tracing-opentelemetry` layer. A layer whose own `Config` has a provider, or is switched off, keeps that choice.
/// The [module](super) lists its limits, and `docs/reference.md` the spans.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// use tower::BoxError;
/// use tower_genai::{Agent, Tool, testing::Recorder};
///
/// let agent = Agent::new("support").run(Tool::new("search").run(async { Ok::<_, BoxError>("found") }));
/// let (answer, recording) = Recorder::new().run(agent).await;
///
/// assert_eq!(answer?, "found");
/// assert!(recording.span("execute_tool search").is_child_of(&recording.span("invoke_agent support")));
/// assert!(recording.records().is_empty(), "no model was called:\n{recording}");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Recorder {
    config: Config,
    tracer_provider: SdkTracerProvider,
    logger_provider: SdkLoggerProvider,
    collector: Collector,
}

impl Recorder {
    /// Records every span, under the process's other settings.
    pub fn new() -> Self {
        Self::sampling(Sampler::AlwaysOn)
    }

    /// Records the spans that `sampler` keeps, and still every usage record.
    pub fn sampling(sampler: impl ShouldSample + 'static) -> Self {
        let collector = Collector::default();
        let tracer_provider = SdkTracerProvider::builder()
            .with_sampler(sampler)
            .with_span_limits(SpanLimits::default())
            .with_span_processor(collector.clone())
            .build();
        let logger_provider = SdkLoggerProvider::builder().with_log_processor(collector.clone()).build();
        let config = Config::new().enabled(true).same_provider_as_tracing(false).separate_ledger();
        Self { config, tracer_provider, logger_provider, collector }
    }

    /// Adds settings, such as content capture or prices. The recorder's providers replace any that `config` has.
    #[must_use]
    pub fn with_config(self, config: Config) -> Self {
        Self { config: config.or(&self.config), ..self }
    }

    /// Runs `block`, and records every layer and level beneath it, wherever they were built.
    ///
    /// Spawned work is recorded if it carries the [context](crate::current_context), as it must to stay in its trace.
    /// For a block whose output borrows, give [`config`](Self::config) to a [`Scope`] and use [`Scope::context`].
    pub fn run<F: Future<Output: 'static>>(&self, block: F) -> impl Future<Output = (F::Output, Recording)> + use<F> {
        let (block, recording) = (Scope::new().config(self.config()).run(block), self.recording());
        async move { (block.await, recording) }
    }

    /// Settings that record here, for what runs outside [`run`](Self::run), such as the layers of a spawned server.
    pub fn config(&self) -> Config {
        let collector = self.collector.clone();
        let config = self.config.clone().tracer_provider(&self.tracer_provider).logger_provider(&self.logger_provider);
        config.observe_usage(Arc::new(move |record| collector.lock().records.push(record.clone())))
    }

    /// What has been recorded, and what will be.
    pub fn recording(&self) -> Recording {
        Recording(self.collector.clone())
    }

    /// The provider behind the recording, to record spans of your own too.
    ///
    /// If you build a `tracing-opentelemetry` layer on it, say so with [`Config::same_provider_as_tracing`].
    pub fn tracer_provider(&self) -> &SdkTracerProvider {
        &self.tracer_provider
    }

    /// The provider behind the recording's [events](Recording::events).
    pub fn logger_provider(&self) -> &SdkLoggerProvider {
        &self.logger_provider
    }
}

impl Default for Recorder {
    fn default() -> Self {
        Self::new()
    }
}

crate::model::opaque_debug!(Recorder);
