//! Sets up the exporters of `opentelemetry-otlp`, which encode, compress, send and retry, and learns how each export ended.

#[cfg(feature = "otlp-grpc")]
mod grpc;
mod http;
mod target;

use std::{
    error::Error,
    iter, mem,
    sync::{Arc, LazyLock},
};

use opentelemetry::Context;
use opentelemetry_otlp::{LogExporter, MetricExporter, SpanExporter};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    logs::{LogBatch, LogExporter as _},
    metrics::{data::ResourceMetrics, exporter::PushMetricExporter},
    trace::{SpanData, SpanExporter as _},
};
use tokio::runtime::{Builder, Runtime};

pub(super) use self::target::{Overrides, Target};
use super::export::{Log, Reply, Sender};

/// How OTLP is sent. See [`TelemetryBuilder::protocol`](crate::sdk::TelemetryBuilder::protocol).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Protobuf over HTTP, by default to port 4318.
    #[default]
    HttpProtobuf,
    /// gRPC, by default to port 4317. It needs the `otlp-grpc` feature.
    Grpc,
}

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

/// Drives the exporters' connections, so that they work whether the application's runtime is busy or absent.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    // The HTTP stack's own spans and logs would be exported, and cause more.
    let suppress = || mem::forget(Context::enter_telemetry_suppressed_scope());
    Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("tower-genai-io")
        .on_thread_start(suppress)
        .enable_all()
        .build()
});

/// The three exporters' builders share no trait for choosing a protocol, or for building.
macro_rules! build {
    ($exporter:ident, $target:expr) => {{
        let _runtime = RUNTIME.as_ref().map_err(ToString::to_string)?.enter();
        match $target.protocol {
            #[cfg(feature = "otlp-grpc")]
            Protocol::Grpc => grpc::configure($exporter::builder().with_tonic(), $target)?.build()?,
            _ => http::configure($exporter::builder().with_http(), $target)?.build()?,
        }
    }};
}

pub(super) fn spans(target: Target, resource: &Resource) -> Result<Sender<[SpanData]>, BoxError> {
    let mut exporter = build!(SpanExporter, &target);
    exporter.set_resource(resource);
    Ok(Arc::new(move |spans| run(&target, exporter.export(spans.to_vec()))))
}

pub(super) fn logs(target: Target, resource: &Resource) -> Result<Sender<[Log]>, BoxError> {
    let mut exporter = build!(LogExporter, &target);
    exporter.set_resource(resource);
    Ok(Arc::new(move |logs| {
        let logs: Vec<_> = logs.iter().map(|(record, scope)| (record, scope)).collect();
        run(&target, exporter.export(LogBatch::new(&logs)))
    }))
}

pub(super) fn metrics(target: Target, _: &Resource) -> Result<Sender<ResourceMetrics>, BoxError> {
    let exporter = build!(MetricExporter, &target);
    Ok(Arc::new(move |collection| run(&target, exporter.export(collection))))
}

fn run(target: &Target, export: impl Future<Output = OTelSdkResult>) -> Reply {
    let runtime = RUNTIME.as_ref().expect("the exporter was built on it");
    match target.protocol {
        #[cfg(feature = "otlp-grpc")]
        Protocol::Grpc => runtime.block_on(grpc::watch(export, target)),
        _ => runtime.block_on(http::watch(export)),
    }
}

/// An error and its sources, on one line.
pub(super) fn causes(error: &(dyn Error + 'static)) -> String {
    let causes: Vec<_> = iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect();
    causes.join(": ")
}
