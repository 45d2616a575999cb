//! The instruments, with their units and buckets, and what v1.41 had in their place.

use std::sync::Arc;

use opentelemetry::metrics::{Counter, Histogram};

use super::{
    labels::{FirstSeen, Labels, ScopeLabels},
    pending::KnownSeries,
};
use crate::config::{Conventions, MAX_METRIC_ATTRIBUTES, SharedMeterProvider, instrumentation_scope};

const SECONDS: &[f64] = &[0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92];
const AGENT_SECONDS: &[f64] = &[
    0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 51.2, 102.4, 204.8, 409.6, 900.0, 1800.0, 3600.0, 7200.0, 14400.0,
    43200.0, 86400.0,
];
const TOKENS: &[f64] = &[
    1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 16384.0, 65536.0, 262144.0, 1048576.0, 4194304.0, 16777216.0,
    67108864.0,
];
const CALLS: &[f64] = &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0];

const OPERATION_DURATION: &str = "gen_ai.client.operation.duration";
const V1_41_TOKEN_USAGE: &str = "gen_ai.client.token.usage";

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
    pub(super) cost: Counter<f64>,
    pub(super) estimated: EstimateCounters,
    /// A counter cannot go down, so an estimate that usage has replaced is counted again here.
    pub(super) replaced: EstimateCounters,
    pub(super) agent_duration: Histogram<f64>,
    pub(super) remote_agent_duration: Histogram<f64>,
    pub(super) agent_inference_calls: Histogram<u64>,
    pub(super) agent_tool_calls: Histogram<u64>,
    pub(super) tool_duration: Histogram<f64>,
    pub(super) retrieval_duration: Histogram<f64>,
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
    /// One for each place in the list of `Config::metric_attributes`.
    pub(super) scope_values: [ScopeLabels; MAX_METRIC_ATTRIBUTES],
}

impl Instruments {
    pub(crate) fn new(provider: &SharedMeterProvider, conventions: Conventions) -> Arc<Self> {
        let meter = provider.meter_with_scope(instrumentation_scope());
        let old = conventions.is_v1_41();
        let seconds = |name, old_name, buckets: &[f64]| {
            let (name, buckets) = if old { (old_name, SECONDS) } else { (name, buckets) };
            meter.f64_histogram(name).with_unit("s").with_boundaries(buckets.to_vec()).build()
        };
        let duration = |name, buckets| seconds(name, OPERATION_DURATION, buckets);
        let counts = |name, unit, buckets: &[f64]| {
            meter.u64_histogram(name).with_unit(unit).with_boundaries(buckets.to_vec()).build()
        };
        let tokens = |name| counts(if old { V1_41_TOKEN_USAGE } else { name }, "{token}", TOKENS);
        let counter = |name| meter.u64_counter(name).with_unit("{token}").build();
        let dollars = |name| meter.f64_counter(name).with_unit("{USD}").build();
        let instruments = Arc::new(Self {
            conventions: conventions.gen_ai_only(),
            inference_duration: duration("gen_ai.client.inference.duration", SECONDS),
            embeddings_duration: duration("gen_ai.client.embeddings.duration", SECONDS),
            operation_duration: duration(OPERATION_DURATION, SECONDS),
            time_to_first_chunk: seconds(
                "gen_ai.client.inference.time_to_first_chunk",
                "gen_ai.client.operation.time_to_first_chunk",
                SECONDS,
            ),
            time_per_output_chunk: seconds(
                "gen_ai.client.inference.time_per_output_chunk",
                "gen_ai.client.operation.time_per_output_chunk",
                SECONDS,
            ),
            input_tokens: tokens("gen_ai.client.inference.operation.input_tokens"),
            output_tokens: tokens("gen_ai.client.inference.operation.output_tokens"),
            embeddings_input_tokens: tokens("gen_ai.client.embeddings.operation.input_tokens"),
            counters: (!old).then(|| TokenCounters {
                input: counter("gen_ai.client.inference.usage.input_tokens"),
                output: counter("gen_ai.client.inference.usage.output_tokens"),
                cache_read: counter("gen_ai.client.inference.usage.cache_read.input_tokens"),
                cache_write: counter("gen_ai.client.inference.usage.cache_write.input_tokens"),
                reasoning: counter("gen_ai.client.inference.usage.reasoning.output_tokens"),
            }),
            cost: dollars("tower_genai.client.cost"),
            estimated: EstimateCounters {
                input: counter("tower_genai.estimated_usage.input_tokens"),
                output: counter("tower_genai.estimated_usage.output_tokens"),
                cost: dollars("tower_genai.estimated_usage.cost"),
            },
            replaced: EstimateCounters {
                input: counter("tower_genai.replaced_estimate.input_tokens"),
                output: counter("tower_genai.replaced_estimate.output_tokens"),
                cost: dollars("tower_genai.replaced_estimate.cost"),
            },
            agent_duration: duration("gen_ai.invoke_agent.duration", AGENT_SECONDS),
            remote_agent_duration: duration("gen_ai.client.invoke_agent.duration", AGENT_SECONDS),
            agent_inference_calls: counts("gen_ai.invoke_agent.inference_calls", "{inference_call}", CALLS),
            agent_tool_calls: counts("gen_ai.invoke_agent.tool_calls", "{tool_call}", CALLS),
            tool_duration: duration("gen_ai.execute_tool.duration", SECONDS),
            retrieval_duration: duration("gen_ai.retrieval.duration", SECONDS),
            seen: SeenLabels::default(),
            known: KnownSeries::new(provider),
        });
        instruments.record_pending_when_collected(&meter);
        instruments
    }
}
