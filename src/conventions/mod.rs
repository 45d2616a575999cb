//! From plain data to attributes, events and metrics, in GenAI's and OpenInference's names.

mod attributes;
pub(crate) mod call;
mod call_metrics;
pub(crate) mod capture;
mod content;
pub(crate) mod evaluation;
mod event;
mod instruments;
mod json;
mod labels;
pub(crate) mod level;
mod limit_metrics;
mod masks;
pub(crate) mod mcp;
pub(crate) mod metrics;
pub(crate) mod names;
pub(crate) mod openinference;
mod readings;
pub(crate) mod scope;

pub(crate) use attributes::{Attributes, SpanStart, upsert};
pub(crate) use call_metrics::CallMetrics;
pub(crate) use content::{CallContent, LevelContent};
pub(crate) use event::{emit_details, event_fields};
#[cfg(feature = "otlp")]
pub(crate) use instruments::bind_instruments_of;
pub(crate) use instruments::{Instruments, Recorder};
