//! Pieces for the OpenTelemetry SDK: two span processors, a console exporter, and a one-call set-up.
//!
//! With the `otlp` feature, `Telemetry` installs all of them. An application that builds its own provider wraps
//! each exporting processor, as below. See `docs/export.md`.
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
mod scope;
mod shards;
#[cfg(feature = "otlp")]
mod telemetry;

use opentelemetry::Value;
use opentelemetry_sdk::trace::SpanData;

#[cfg(feature = "testing")]
pub(crate) use self::console::render_trees;
#[cfg(feature = "otlp")]
pub use self::telemetry::{ExportError, Protocol, Telemetry, TelemetryBuilder};
pub use self::{console::ConsoleExporter, dedup::UsageDedupProcessor, scope::ScopeProcessor};
use crate::{config::INSTRUMENTATION_NAME, conventions::names};

/// Whether one of this crate's layers made the span.
fn is_ours(span: &SpanData) -> bool {
    span.instrumentation_scope.name() == INSTRUMENTATION_NAME || attribute(span, names::BRIDGED).is_some()
}

/// The value of an attribute. The SDK keeps every value of a repeated key, and backends take the last.
pub(crate) fn attribute<'a>(span: &'a SpanData, key: &str) -> Option<&'a Value> {
    span.attributes.iter().rfind(|attribute| attribute.key.as_str() == key).map(|attribute| &attribute.value)
}
