//! Every public layer, each with its own state and rules.

mod admission;
pub(crate) mod agent;
#[cfg(feature = "sdk")]
pub(crate) mod ancestry;
pub(crate) mod attempt;
pub(crate) mod budget;
pub(crate) mod carry;
pub(crate) mod chat;
mod chunk_clock;
pub(crate) mod compaction;
pub(crate) mod continue_trace;
pub(crate) mod dedup;
pub(crate) mod entering;
pub(crate) mod feedback;
pub(crate) mod http_span;
pub(crate) mod level;
pub(crate) mod mcp;
pub(crate) mod model_call;
pub(crate) mod node;
mod open_call;
pub(crate) mod propagate;
pub(crate) mod retrieval;
pub(crate) mod scope;
pub(crate) mod served_body;
pub(crate) mod socket;
pub(crate) mod span_ref;
pub(crate) mod tool;
pub(crate) mod workflow;
mod wrapper;
