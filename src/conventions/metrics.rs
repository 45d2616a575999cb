//! Every metric, with its unit and buckets, and what v1.41 had in its place.

use crate::config::Conventions;

#[derive(Debug)]
pub(crate) struct Metric {
    /// Its place in [`ALL`].
    pub(super) position: usize,
    pub(super) name: &'static str,
    pub(super) about: &'static str,
    pub(super) unit: &'static str,
    pub(super) shape: Shape,
    /// The labels of a series that this metric leaves out.
    pub(super) omits: &'static [Group],
    /// The keys of the labels that each measurement gives beside those of its series.
    pub(super) keys: &'static [&'static str],
    formerly: Option<&'static Metric>,
}

#[derive(Debug)]
pub(super) enum Shape {
    Durations(&'static [f64]),
    Sizes(&'static [f64]),
    Count,
    Amount,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Group {
    /// The models, the server, and whatever is in no other group but the operation.
    Subject,
    /// The agent and the scope.
    Spender,
    Error,
}

impl Metric {
    /// This metric, or the one that stands in its place under `conventions`.
    pub(super) fn under(&self, conventions: Conventions) -> &Self {
        self.formerly.filter(|_| conventions.is_v1_41()).unwrap_or(self)
    }
}

const fn metric(name: &'static str, unit: &'static str, shape: Shape, about: &'static str) -> Metric {
    Metric { position: 0, name, about, unit, shape, omits: &[], keys: &[], formerly: None }
}

const fn seconds(name: &'static str, buckets: &'static [f64], about: &'static str) -> Metric {
    metric(name, "s", Shape::Durations(buckets), about)
}

/// A duration that v1.41 had as part of [`OPERATION_DURATION`].
const fn duration(name: &'static str, buckets: &'static [f64], about: &'static str) -> Metric {
    Metric { formerly: Some(&OPERATION_DURATION), ..seconds(name, buckets, about) }
}

const fn chunk_time(name: &'static str, about: &'static str, formerly: Option<&'static Metric>) -> Metric {
    Metric { formerly, omits: &[Group::Spender, Group::Error], ..seconds(name, SECONDS, about) }
}

const fn tokens_per_call(name: &'static str, about: &'static str) -> Metric {
    metric(name, "{token}", Shape::Sizes(TOKENS), about)
}

const fn calls_per_run(name: &'static str, unit: &'static str, about: &'static str) -> Metric {
    Metric { omits: &[Group::Subject, Group::Error], ..metric(name, unit, Shape::Sizes(CALLS_PER_RUN), about) }
}

const fn tokens(name: &'static str, keys: &'static [&'static str], about: &'static str) -> Metric {
    Metric { keys, omits: &[Group::Error], ..metric(name, "{token}", Shape::Count, about) }
}

const fn dollars(name: &'static str, about: &'static str) -> Metric {
    Metric { omits: &[Group::Error], ..metric(name, "{USD}", Shape::Amount, about) }
}

const fn without_spender(metric: Metric) -> Metric {
    Metric { omits: &[Group::Spender], ..metric }
}

const SECONDS: &[f64] = &[0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92];
const AGENT_SECONDS: &[f64] = &[
    0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 51.2, 102.4, 204.8, 409.6, 900.0, 1800.0, 3600.0, 7200.0, 14400.0,
    43200.0, 86400.0,
];
const TOKENS: &[f64] = &[
    1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 16384.0, 65536.0, 262144.0, 1048576.0, 4194304.0, 16777216.0,
    67108864.0,
];
const MCP_SECONDS: &[f64] = &[0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];
const CALLS_PER_RUN: &[f64] = &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0];
const MODALITY: &[&str] = &["gen_ai.token.modality"];
const FIRST_CHUNK: &str = "How long streams took to give their first output.";
const NEXT_CHUNK: &str = "The time between a stream's chunks of output.";

macro_rules! metrics {
    ($($name:ident = $metric:expr;)*) => {
        #[expect(non_camel_case_types, clippy::upper_case_acronyms, reason = "these are the statics' names")]
        enum Position { $($name),* }
        $(pub(crate) static $name: Metric = Metric { position: Position::$name as usize, ..$metric };)*
        pub(super) const ALL: &[&Metric] = &[$(&$name),*];
    };
}

metrics! {
    OPERATION_DURATION =
        without_spender(seconds("gen_ai.client.operation.duration", SECONDS, "How long GenAI operations took."));
    INFERENCE_DURATION =
        without_spender(duration("gen_ai.client.inference.duration", SECONDS, "How long inference calls took."));
    EMBEDDINGS_DURATION =
        without_spender(duration("gen_ai.client.embeddings.duration", SECONDS, "How long embeddings took."));
    TIME_TO_FIRST_CHUNK =
        chunk_time("gen_ai.client.inference.time_to_first_chunk", FIRST_CHUNK, Some(&V1_41_FIRST_CHUNK));
    TIME_PER_CHUNK = chunk_time("gen_ai.client.inference.time_per_output_chunk", NEXT_CHUNK, Some(&V1_41_NEXT_CHUNK));
    V1_41_FIRST_CHUNK = chunk_time("gen_ai.client.operation.time_to_first_chunk", FIRST_CHUNK, None);
    V1_41_NEXT_CHUNK = chunk_time("gen_ai.client.operation.time_per_output_chunk", NEXT_CHUNK, None);

    INPUT_PER_CALL = tokens_per_call("gen_ai.client.inference.operation.input_tokens", "Input tokens of each call.");
    OUTPUT_PER_CALL = tokens_per_call("gen_ai.client.inference.operation.output_tokens", "Output tokens of each call.");
    EMBEDDED_PER_CALL = tokens_per_call("gen_ai.client.embeddings.operation.input_tokens", "Tokens of each call.");
    V1_41_TOKENS = Metric {
        keys: &["gen_ai.token.type"],
        ..tokens_per_call("gen_ai.client.token.usage", "Input and output tokens of each call.")
    };
    INPUT = tokens("gen_ai.client.inference.usage.input_tokens", MODALITY, "Input tokens, with cached ones.");
    OUTPUT = tokens("gen_ai.client.inference.usage.output_tokens", MODALITY, "Output tokens, with reasoning.");
    CACHE_READ = tokens("gen_ai.client.inference.usage.cache_read.input_tokens", MODALITY, "Tokens from a cache.");
    CACHE_WRITE = tokens("gen_ai.client.inference.usage.cache_write.input_tokens", MODALITY, "Tokens newly cached.");
    REASONING = tokens("gen_ai.client.inference.usage.reasoning.output_tokens", &[], "Reasoning tokens.");

    CALLS = Metric {
        keys: &["tower_genai.call.outcome", "tower_genai.call.billing"],
        ..metric("tower_genai.client.calls", "{call}", Shape::Count,
            "Model calls, by outcome and by how much of their bill is known.")
    };
    COST = dollars("tower_genai.client.cost", "The known cost of model calls.");
    UNITS = Metric {
        keys: &["tower_genai.unit"],
        omits: &[Group::Error],
        ..metric("tower_genai.client.units", "{unit}", Shape::Amount, "What was billed beside tokens.")
    };
    ESTIMATED_INPUT = tokens("tower_genai.estimated_usage.input_tokens", &[], "Input tokens that were only estimated.");
    ESTIMATED_OUTPUT =
        tokens("tower_genai.estimated_usage.output_tokens", &[], "Output tokens that were only estimated.");
    ESTIMATED_COST = dollars("tower_genai.estimated_usage.cost", "Cost that was only estimated.");
    // A counter cannot go down, so an estimate that usage has replaced is counted again here.
    REPLACED_INPUT = tokens("tower_genai.replaced_estimate.input_tokens", &[], "Estimated input that usage replaced.");
    REPLACED_OUTPUT =
        tokens("tower_genai.replaced_estimate.output_tokens", &[], "Estimated output that usage replaced.");
    REPLACED_COST = dollars("tower_genai.replaced_estimate.cost", "Estimated cost that usage replaced.");
    REFUSALS = metric("tower_genai.budget.refusals", "{call}", Shape::Count, "Model calls that a budget refused.");
    WAITS = seconds("tower_genai.budget.wait.duration", SECONDS, "How long model calls waited for room in a budget.");

    AGENT_DURATION = duration("gen_ai.invoke_agent.duration", AGENT_SECONDS, "How long agents and workflows ran.");
    REMOTE_AGENT_DURATION =
        duration("gen_ai.client.invoke_agent.duration", AGENT_SECONDS, "How long remote agents ran.");
    AGENT_INFERENCE_CALLS =
        calls_per_run("gen_ai.invoke_agent.inference_calls", "{inference_call}", "Model calls of each agent's run.");
    AGENT_TOOL_CALLS =
        calls_per_run("gen_ai.invoke_agent.tool_calls", "{tool_call}", "Tool calls of each agent's run.");
    TOOL_DURATION = duration("gen_ai.execute_tool.duration", SECONDS, "How long tools ran.");
    RETRIEVAL_DURATION = duration("gen_ai.retrieval.duration", SECONDS, "How long retrievals took.");

    MCP_CLIENT_OPERATION = seconds("mcp.client.operation.duration", MCP_SECONDS, "How long sent MCP messages took.");
    MCP_SERVER_OPERATION =
        seconds("mcp.server.operation.duration", MCP_SECONDS, "How long received MCP messages took.");
    MCP_CLIENT_SESSION =
        seconds("mcp.client.session.duration", MCP_SECONDS, "How long an MCP client's sessions lasted.");
    MCP_SERVER_SESSION =
        seconds("mcp.server.session.duration", MCP_SECONDS, "How long an MCP server's sessions lasted.");
}
