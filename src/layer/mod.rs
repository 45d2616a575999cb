//! Every public layer, each with its own state and rules.

pub(crate) mod a2a;
pub(crate) mod agent;
pub(crate) mod agent_creation;
pub(crate) mod agent_finish;
#[cfg(feature = "sdk")]
pub(crate) mod ancestry;
pub(crate) mod attempt;
#[cfg(feature = "axum")]
mod axum_body;
pub(crate) mod budget;
mod call;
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
pub(crate) mod memory;
pub(crate) mod model_call;
pub(crate) mod node;
mod plain_span;
pub(crate) mod plan;
pub(crate) mod propagate;
pub(crate) mod retrieval;
pub(crate) mod scope;
pub(crate) mod served_body;
mod skill;
pub(crate) mod socket;
pub(crate) mod span_ref;
pub(crate) mod tool;
pub(crate) mod workflow;
mod wrapper;
