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
mod metrics;
pub(crate) mod names;
pub(crate) mod openinference;
mod pending;
mod readings;
mod rename;
pub(crate) mod scope;
mod series;

pub(crate) use attributes::{Attributes, SpanStart};
pub(crate) use call_metrics::{Billing, CallMetrics, ChunkRecorder};
pub(crate) use content::{CallContent, LevelContent};
pub(crate) use event::{emit_details, event_fields};
pub(crate) use instruments::Instruments;
pub(crate) use metrics::AgentMetrics;
#[cfg(feature = "otlp")]
pub(crate) use pending::hold_measurements_for;
