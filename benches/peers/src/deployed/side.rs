//! What each worker of `deployed` installs.

use cpu_time::ProcessTime;
use opentelemetry_otlp_0_32::SpanExporter;
use opentelemetry_sdk_0_32::trace::SdkTracerProvider;
use reqwest_tracing::TracingMiddleware;
use tower_genai::{GenAiMiddleware, Telemetry};

use super::FLUSH;
use crate::{
    subscriber::{self, Detail},
    support::{
        middleware,
        provider::{Provider, Workload},
        timing::Batch,
    },
    worker,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Ours,
    Peer,
    Bare,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "tower-genai",
            Self::Peer => "reqwest-tracing",
            Self::Bare => "bare",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Ours, Self::Peer, Self::Bare].into_iter().find(|side| side.name() == name)
    }

    /// Every setting is the default, but for the endpoint, which is in the environment.
    pub fn work(self, workload: &Workload) {
        // The collector counts the spans, so the batches expect none in this process.
        let provider = Provider::new(workload);
        match self {
            Self::Ours => {
                let telemetry = Telemetry::builder().console_fallback().install().expect("telemetry");
                let batch = middleware::batch(&provider, 0, |client| client.with(GenAiMiddleware::new()));
                answer(batch, || telemetry.blocking_flush().expect("no loss"));
                assert!(provider.saw_traceparent());
            }
            Self::Peer => {
                let exporter = SpanExporter::builder().with_http().build().expect("an exporter");
                let traces = SdkTracerProvider::builder().with_batch_exporter(exporter).build();
                let subscriber = subscriber::dispatch_with_0_32(&traces, Detail::Default);
                tracing::dispatcher::set_global_default(subscriber).expect("no other subscriber");
                let batch = middleware::batch(&provider, 0, |client| client.with(TracingMiddleware::default()));
                answer(batch, || traces.force_flush().expect("no loss"));
                assert!(provider.saw_traceparent());
            }
            Self::Bare => answer(middleware::bare(workload), || {}),
        }
    }
}

/// Each answer is the CPU time of all threads since the set-up ended.
fn answer(mut batch: Batch, flush: impl Fn()) {
    let start = ProcessTime::now();
    worker::answer_with(|calls| {
        match calls {
            FLUSH => flush(),
            _ => _ = (batch.run)(calls),
        }
        start.elapsed()
    });
}
