//! Pieces for the OpenTelemetry SDK: two span processors, a console exporter, and a one-call set-up.
//!
//! With the `otlp` feature, `Telemetry` installs all of them. An application that builds its own provider wraps
//! each exporting processor:
//!
//! ```
//! use opentelemetry_sdk::trace::{BatchSpanProcessor, SdkTracerProvider};
//! use tower_genai::sdk::{ConsoleExporter, ScopeProcessor, UsageDedupProcessor};
//!
//! let exporting = BatchSpanProcessor::builder(ConsoleExporter::stdout()).build();
//! let provider = SdkTracerProvider::builder()
//!     .with_span_processor(UsageDedupProcessor::new(ScopeProcessor::new(exporting)))
//!     .build();
//! opentelemetry::global::set_tracer_provider(provider);
//! ```

mod amounts;
mod console;
mod dedup;
#[cfg(feature = "otlp")]
mod export;
#[cfg(feature = "otlp")]
mod otlp;
#[cfg(feature = "otlp")]
mod points;
mod root_content;
mod scope;
mod shards;
#[cfg(feature = "otlp")]
mod telemetry;
#[cfg(feature = "otlp")]
mod variables;

use opentelemetry::Value;
use opentelemetry_sdk::trace::SpanData;

#[cfg(feature = "testing")]
pub(crate) use self::console::plain::render_trees;
pub use self::{console::ConsoleExporter, dedup::UsageDedupProcessor, scope::ScopeProcessor};
#[cfg(feature = "otlp")]
pub use self::{
    otlp::Protocol,
    telemetry::{ExportError, Telemetry, TelemetryBuilder},
};
use crate::{config::INSTRUMENTATION_NAME, conventions::names};

/// Warns once, through the process's settings.
#[cfg(feature = "otlp")]
#[track_caller]
fn warn(message: impl AsRef<str>) {
    crate::config::Config::new().settings().warn(message.as_ref());
}

/// Whether one of this crate's layers made the span.
fn is_ours(span: &SpanData) -> bool {
    span.instrumentation_scope.name() == INSTRUMENTATION_NAME || attribute(span, names::BRIDGED).is_some()
}

/// The value of an attribute. The SDK keeps every value of a repeated key, and backends take the last.
pub(crate) fn attribute<'a>(span: &'a SpanData, key: &str) -> Option<&'a Value> {
    span.attributes.iter().rfind(|attribute| attribute.key.as_str() == key).map(|attribute| &attribute.value)
}
