//! OTLP exporters whose behaviour depends on neither the application's runtime nor other crates' features.

mod exporter;
#[cfg(feature = "otlp-grpc")]
mod grpc;
mod http;
mod points;
mod protobuf;
mod spans;
mod target;
mod tls;

use std::{error::Error, iter};

pub(super) use self::{
    exporter::{Exporter, Otlp},
    points::{Point, PointExporter},
    spans::QueuedSpan,
    target::{ExportTarget, Overrides},
};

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

const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

/// An error and its sources, on one line.
fn causes(error: &(dyn Error + 'static)) -> String {
    let causes: Vec<_> = iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect();
    causes.join(": ")
}

/// The name of the variable that holds an exporter option for a signal: its own if that is set, else the common one.
macro_rules! variable {
    ($signal:expr, $option:literal) => {{
        let own = match $signal {
            Signal::Traces => concat!("OTEL_EXPORTER_OTLP_TRACES_", $option),
            Signal::Metrics => concat!("OTEL_EXPORTER_OTLP_METRICS_", $option),
            Signal::Logs => concat!("OTEL_EXPORTER_OTLP_LOGS_", $option),
        };
        if env::text(own) == Ok(None) { concat!("OTEL_EXPORTER_OTLP_", $option) } else { own }
    }};
}
use variable;
