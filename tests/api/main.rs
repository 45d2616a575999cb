//! The public API, judged by what it exports. One binary, so that it links once.

mod agent;
mod agent_operations;
mod architecture;
#[cfg(feature = "aws")]
mod aws;
mod baggage;
mod batches;
mod blocks;
mod budget_stacks;
mod budgets;
mod buffer;
mod chat;
#[cfg(feature = "reqwest-middleware")]
mod clients;
mod content;
mod context;
mod conventions;
mod cost;
#[cfg(feature = "prices")]
mod cost_arithmetic;
#[cfg(feature = "prices")]
mod cost_data;
#[cfg(feature = "prices")]
mod cost_rates;
mod dedup;
mod errors;
mod estimates;
mod feedback;
mod gateway;
mod ledger;
mod levels;
mod manual;
mod marked;
mod mcp;
mod media;
mod metrics;
mod on_call;
mod peers;
#[cfg(all(feature = "otlp", feature = "reqwest-middleware"))]
mod privacy;
mod propagation;
mod random_trees;
mod recorder;
mod root_content;
mod scope_bodies;
#[cfg(feature = "sdk")]
mod sdk;
mod settings;
mod sockets;
mod stack;
mod stream_usage;
mod support;
#[cfg(feature = "tracing")]
mod tracing_code;
mod transparency;
mod usage;
mod usage_chunk;
mod wire;
mod workflow;
