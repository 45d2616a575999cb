//! The instruments, with their units and buckets, and what v1.41 had in their place.

use std::sync::Arc;

use opentelemetry::metrics::{Counter, Histogram};

use super::{
    labels::{FirstSeen, Labels, ScopeLabels},
    limit_metrics::LimitInstruments,
    pending::KnownSeries,
};
use crate::config::{Conventions, MAX_METRIC_ATTRIBUTES, SharedMeterProvider, instrumentation_scope};

pub(super) const SECONDS: &[f64] =
    &[0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92];
const AGENT_SECONDS: &[f64] = &[
    0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 51.2, 102.4, 204.8, 409.6, 900.0, 1800.0, 3600.0, 7200.0, 14400.0,
    43200.0, 86400.0,
];
const TOKENS: &[f64] = &[
    1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 16384.0, 65536.0, 262144.0, 1048576.0, 4194304.0, 16777216.0,
    67108864.0,
];
const MCP_SECONDS: &[f64] = &[0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];
const CALLS: &[f64] = &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0];

/// The name and the description of an instrument that several of the others were in v1.41.
const OPERATION_DURATION: (&str, &str) = ("gen_ai.client.operation.duration", "How long GenAI operations took.");
const V1_41_TOKEN_USAGE: (&str, &str) = ("gen_ai.client.token.usage", "Input and output tokens of each call.");

pub(crate) struct Instruments {
    pub(super) conventions: Conventions,
    pub(super) inference_duration: Histogram<f64>,
    pub(super) embeddings_duration: Histogram<f64>,
    pub(super) operation_duration: Histogram<f64>,
    pub(super) time_to_first_chunk: Histogram<f64>,
    pub(super) time_per_output_chunk: Histogram<f64>,
    pub(super) input_tokens: Histogram<u64>,
    pub(super) output_tokens: Histogram<u64>,
    pub(super) embeddings_input_tokens: Histogram<u64>,
    /// v1.41 has none of these.
    pub(super) counters: Option<TokenCounters>,
    pub(super) calls: Counter<u64>,
    pub(super) cost: Counter<f64>,
    pub(super) units: Counter<f64>,
    pub(super) estimated: EstimateCounters,
    /// A counter cannot go down, so an estimate that usage has replaced is counted again here.
    pub(super) replaced: EstimateCounters,
    pub(super) agent_duration: Histogram<f64>,
    pub(super) remote_agent_duration: Histogram<f64>,
    pub(super) agent_inference_calls: Histogram<u64>,
    pub(super) agent_tool_calls: Histogram<u64>,
    pub(super) tool_duration: Histogram<f64>,
    pub(super) retrieval_duration: Histogram<f64>,
    pub(super) mcp_client_operation: Histogram<f64>,
    pub(super) mcp_server_operation: Histogram<f64>,
    pub(super) mcp_client_session: Histogram<f64>,
    pub(super) mcp_server_session: Histogram<f64>,
    pub(super) limits: LimitInstruments,
    pub(super) seen: SeenLabels,
    pub(super) known: KnownSeries,
}

pub(super) struct TokenCounters {
    pub(super) input: Counter<u64>,
    pub(super) output: Counter<u64>,
    pub(super) cache_read: Counter<u64>,
    pub(super) cache_write: Counter<u64>,
    pub(super) reasoning: Counter<u64>,
}

pub(super) struct EstimateCounters {
    pub(super) input: Counter<u64>,
    pub(super) output: Counter<u64>,
    pub(super) cost: Counter<f64>,
}

#[derive(Default)]
pub(super) struct SeenLabels {
    pub(super) providers: Labels,
    pub(super) request_models: Labels,
    pub(super) response_models: Labels,
    pub(super) addresses: Labels,
    pub(super) ports: FirstSeen<u16>,
    pub(super) tiers: Labels,
    pub(super) errors: Labels,
    pub(super) agents: Labels,
    pub(super) tools: Labels,
    pub(super) tool_types: Labels,
    pub(super) prompts: Labels,
    pub(super) mcp_methods: Labels,
    pub(super) mcp_versions: Labels,
    pub(super) transports: Labels,
    pub(super) rpc_codes: Labels,
    /// One for each place in the list of `Config::metric_attributes`.
    pub(super) scope_values: [ScopeLabels; MAX_METRIC_ATTRIBUTES],
}

impl Instruments {
    pub(crate) fn new(provider: &SharedMeterProvider, conventions: Conventions) -> Arc<Self> {
        let meter = provider.meter_with_scope(instrumentation_scope());
        let old = conventions.is_v1_41();
        let seconds = |name, (old_name, old_about), buckets: &[f64], about| {
            let (name, buckets, about) = if old { (old_name, SECONDS, old_about) } else { (name, buckets, about) };
            meter.f64_histogram(name).with_unit("s").with_description(about).with_boundaries(buckets.to_vec()).build()
        };
        let duration = |name, buckets, about| seconds(name, OPERATION_DURATION, buckets, about);
        let chunk_time = |name, old_name, about| seconds(name, (old_name, about), SECONDS, about);
        let counts = |(name, about), unit, buckets: &[f64]| {
            meter.u64_histogram(name).with_unit(unit).with_description(about).with_boundaries(buckets.to_vec()).build()
        };
        let tokens = |name, about| counts(if old { V1_41_TOKEN_USAGE } else { (name, about) }, "{token}", TOKENS);
        let counter = |name, about| meter.u64_counter(name).with_unit("{token}").with_description(about).build();
        let amounts = |name, unit, about| meter.f64_counter(name).with_unit(unit).with_description(about).build();
        let mcp_time = |name, about| {
            meter.f64_histogram(name).with_unit("s").with_description(about).with_boundaries(MCP_SECONDS.into()).build()
        };
        let calls = meter.u64_counter("tower_genai.client.calls").with_unit("{call}");
        let instruments = Arc::new(Self {
            conventions: conventions.gen_ai_only(),
            inference_duration: duration("gen_ai.client.inference.duration", SECONDS, "How long inference calls took."),
            embeddings_duration: duration("gen_ai.client.embeddings.duration", SECONDS, "How long embeddings took."),
            operation_duration: duration(OPERATION_DURATION.0, SECONDS, OPERATION_DURATION.1),
            time_to_first_chunk: chunk_time(
                "gen_ai.client.inference.time_to_first_chunk",
                "gen_ai.client.operation.time_to_first_chunk",
                "How long streams took to give their first output.",
            ),
            time_per_output_chunk: chunk_time(
                "gen_ai.client.inference.time_per_output_chunk",
                "gen_ai.client.operation.time_per_output_chunk",
                "The time between a stream's chunks of output.",
            ),
            input_tokens: tokens("gen_ai.client.inference.operation.input_tokens", "Input tokens of each call."),
            output_tokens: tokens("gen_ai.client.inference.operation.output_tokens", "Output tokens of each call."),
            embeddings_input_tokens: tokens("gen_ai.client.embeddings.operation.input_tokens", "Tokens of each call."),
            counters: (!old).then(|| TokenCounters {
                input: counter("gen_ai.client.inference.usage.input_tokens", "Input tokens, with cached ones."),
                output: counter("gen_ai.client.inference.usage.output_tokens", "Output tokens, with reasoning."),
                cache_read: counter("gen_ai.client.inference.usage.cache_read.input_tokens", "Tokens from a cache."),
                cache_write: counter("gen_ai.client.inference.usage.cache_write.input_tokens", "Tokens newly cached."),
                reasoning: counter("gen_ai.client.inference.usage.reasoning.output_tokens", "Reasoning tokens."),
            }),
            calls: calls.with_description("Model calls, by outcome and by how much of their bill is known.").build(),
            cost: amounts("tower_genai.client.cost", "{USD}", "The known cost of model calls."),
            units: amounts("tower_genai.client.units", "{unit}", "What was billed beside tokens."),
            estimated: EstimateCounters {
                input: counter("tower_genai.estimated_usage.input_tokens", "Input tokens that were only estimated."),
                output: counter("tower_genai.estimated_usage.output_tokens", "Output tokens that were only estimated."),
                cost: amounts("tower_genai.estimated_usage.cost", "{USD}", "Cost that was only estimated."),
            },
            replaced: EstimateCounters {
                input: counter("tower_genai.replaced_estimate.input_tokens", "Estimated input that usage replaced."),
                output: counter("tower_genai.replaced_estimate.output_tokens", "Estimated output that usage replaced."),
                cost: amounts("tower_genai.replaced_estimate.cost", "{USD}", "Estimated cost that usage replaced."),
            },
            agent_duration: duration(
                "gen_ai.invoke_agent.duration",
                AGENT_SECONDS,
                "How long agents and workflows ran.",
            ),
            remote_agent_duration: duration(
                "gen_ai.client.invoke_agent.duration",
                AGENT_SECONDS,
                "How long remote agents ran.",
            ),
            agent_inference_calls: counts(
                ("gen_ai.invoke_agent.inference_calls", "Model calls of each agent's run."),
                "{inference_call}",
                CALLS,
            ),
            agent_tool_calls: counts(
                ("gen_ai.invoke_agent.tool_calls", "Tool calls of each agent's run."),
                "{tool_call}",
                CALLS,
            ),
            tool_duration: duration("gen_ai.execute_tool.duration", SECONDS, "How long tools ran."),
            retrieval_duration: duration("gen_ai.retrieval.duration", SECONDS, "How long retrievals took."),
            mcp_client_operation: mcp_time("mcp.client.operation.duration", "How long sent MCP messages took."),
            mcp_server_operation: mcp_time("mcp.server.operation.duration", "How long received MCP messages took."),
            mcp_client_session: mcp_time("mcp.client.session.duration", "How long an MCP client's sessions lasted."),
            mcp_server_session: mcp_time("mcp.server.session.duration", "How long an MCP server's sessions lasted."),
            limits: LimitInstruments::new(&meter),
            seen: SeenLabels::default(),
            known: KnownSeries::new(provider),
        });
        instruments.record_pending_when_collected(&meter);
        instruments
    }
}
