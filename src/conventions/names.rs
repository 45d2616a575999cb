//! Every attribute name, once. A test keeps `docs/reference.md` equal to this list.

macro_rules! names {
    ($($constant:ident = $name:expr,)*) => {
        $(pub(crate) const $constant: &str = $name;)*

        #[cfg(test)]
        const ALL: &[&str] = &[$($name),*];
    };
}

names! {
    // Any span.
    ERROR_TYPE = "error.type",
    EXCEPTION_TYPE = "exception.type",
    EXCEPTION_MESSAGE = "exception.message",
    EXCEPTION_STACKTRACE = "exception.stacktrace",
    INTERRUPTED = "tower_genai.interrupted",
    BRIDGED = "tower_genai.bridged",
    CONTENT_TRUNCATED = "tower_genai.content.truncated",
    SESSION_ID = crate::usage::scope::SESSION_KEY,
    USER_ID = crate::usage::scope::USER_KEY,
    CONVERSATION_ID = "gen_ai.conversation.id",
    REALTIME_SESSION_ID = "gen_ai.realtime_session.id",
    OPERATION_NAME = "gen_ai.operation.name",

    // HTTP.
    SERVER_ADDRESS = "server.address",
    SERVER_PORT = "server.port",
    HTTP_REQUEST_METHOD = "http.request.method",
    HTTP_STATUS_CODE = "http.response.status_code",
    HTTP_RESEND_COUNT = "http.request.resend_count",
    URL_FULL = "url.full",

    // A model call's request.
    PROVIDER_NAME = "gen_ai.provider.name",
    REQUEST_MODEL = "gen_ai.request.model",
    REQUEST_STREAM = "gen_ai.request.stream",
    REQUEST_MAX_TOKENS = "gen_ai.request.max_tokens",
    REQUEST_TEMPERATURE = "gen_ai.request.temperature",
    REQUEST_TOP_P = "gen_ai.request.top_p",
    REQUEST_TOP_K = "gen_ai.request.top_k",
    REQUEST_FREQUENCY_PENALTY = "gen_ai.request.frequency_penalty",
    REQUEST_PRESENCE_PENALTY = "gen_ai.request.presence_penalty",
    REQUEST_SEED = "gen_ai.request.seed",
    REQUEST_STOP_SEQUENCES = "gen_ai.request.stop_sequences",
    REQUEST_CHOICE_COUNT = "gen_ai.request.choice.count",
    REQUEST_REASONING_LEVEL = "gen_ai.request.reasoning.level",
    REQUEST_PREVIOUS_RESPONSE_ID = "gen_ai.request.previous_response.id",
    REQUEST_ENCODING_FORMATS = "gen_ai.request.encoding_formats",
    OUTPUT_TYPE = "gen_ai.output.type",
    PROMPT_NAME = "gen_ai.prompt.name",
    PROMPT_VERSION = "gen_ai.prompt.version",
    OPENAI_API_TYPE = "openai.api.type",
    OPENAI_REQUEST_SERVICE_TIER = "openai.request.service_tier",
    BEDROCK_GUARDRAIL_ID = "aws.bedrock.guardrail.id",
    AZURE_NAMESPACE = "azure.resource_provider.namespace",
    EMBEDDINGS_INPUT_TYPE = "tower_genai.embeddings.input_type",
    SPEECH_VOICE = "gen_ai.speech.voice",
    SPEECH_LANGUAGE = "gen_ai.speech.input.language",
    RERANK_TOP_N = "tower_genai.rerank.top_n",

    // A model call's reply.
    RESPONSE_ID = "gen_ai.response.id",
    RESPONSE_MODEL = "gen_ai.response.model",
    RESPONSE_FINISH_REASONS = "gen_ai.response.finish_reasons",
    TIME_TO_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk",
    CONVERSATION_COMPACTED = "gen_ai.conversation.compacted",
    EMBEDDINGS_DIMENSION_COUNT = "gen_ai.embeddings.dimension.count",
    OPENAI_RESPONSE_SERVICE_TIER = "openai.response.service_tier",
    OPENAI_SYSTEM_FINGERPRINT = "openai.response.system_fingerprint",
    RESPONSE_PENDING = "tower_genai.response.pending",
    UNREAD = "tower_genai.unread",
    REQUEST_ID = "tower_genai.request_id",
    REMAINING_TOKENS = "tower_genai.rate_limit.remaining_tokens",
    TOKEN_LIMIT = "tower_genai.rate_limit.limit_tokens",
    REMAINING_REQUESTS = "tower_genai.rate_limit.remaining_requests",
    REQUEST_LIMIT = "tower_genai.rate_limit.limit_requests",
    RETRY_AFTER = "tower_genai.retry_after",

    // Usage, on the span that owns it.
    INPUT_TOKENS = "gen_ai.usage.input_tokens",
    OUTPUT_TOKENS = "gen_ai.usage.output_tokens",
    CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens",
    CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens",
    REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens",
    TEXT_INPUT_TOKENS = "gen_ai.usage.text.input_tokens",
    TEXT_OUTPUT_TOKENS = "gen_ai.usage.text.output_tokens",
    TEXT_CACHE_READ_TOKENS = "gen_ai.usage.text.cache_read.input_tokens",
    IMAGE_INPUT_TOKENS = "gen_ai.usage.image.input_tokens",
    IMAGE_OUTPUT_TOKENS = "gen_ai.usage.image.output_tokens",
    IMAGE_CACHE_READ_TOKENS = "gen_ai.usage.image.cache_read.input_tokens",
    AUDIO_INPUT_TOKENS = "gen_ai.usage.audio.input_tokens",
    AUDIO_OUTPUT_TOKENS = "gen_ai.usage.audio.output_tokens",
    AUDIO_CACHE_READ_TOKENS = "gen_ai.usage.audio.cache_read.input_tokens",
    WEB_SEARCHES = "tower_genai.units.web_searches",
    FILE_SEARCHES = "tower_genai.units.file_searches",
    IMAGES = "tower_genai.units.images",
    AUDIO_SECONDS = "tower_genai.units.audio_seconds",
    CHARACTERS = "tower_genai.units.characters",
    SEARCH_UNITS = "tower_genai.units.search_units",
    PAGES = "tower_genai.units.pages",
    VIDEO_SECONDS = "tower_genai.units.video_seconds",
    COST_USD = "tower_genai.cost.usd",
    COST_SOURCE = "tower_genai.cost.source",
    COST_PRICE_DATE = "tower_genai.cost.price_date",
    CHARGE = "tower_genai.charge",
    BATCH_RESULTS = "tower_genai.batch.results",
    BATCH_MISSED = "tower_genai.batch.missed",

    // Usage, on a span that yields it.
    OBSERVED_INPUT_TOKENS = "tower_genai.observed_usage.input_tokens",
    OBSERVED_OUTPUT_TOKENS = "tower_genai.observed_usage.output_tokens",
    OBSERVED_CACHE_READ_TOKENS = "tower_genai.observed_usage.cache_read.input_tokens",
    OBSERVED_CACHE_WRITE_TOKENS = "tower_genai.observed_usage.cache_write.input_tokens",
    OBSERVED_REASONING_TOKENS = "tower_genai.observed_usage.reasoning.output_tokens",
    OBSERVED_REPORTED_BY = "tower_genai.observed_usage.reported_by",

    // What is estimated, on the span that would have had the usage.
    ESTIMATED_INPUT_TOKENS = "tower_genai.estimated_usage.input_tokens",
    ESTIMATED_OUTPUT_TOKENS = "tower_genai.estimated_usage.output_tokens",
    ESTIMATED_COST_USD = "tower_genai.estimated_usage.cost_usd",
    REPLACED_INPUT_TOKENS = "tower_genai.replaced_estimate.input_tokens",
    REPLACED_OUTPUT_TOKENS = "tower_genai.replaced_estimate.output_tokens",
    REPLACED_COST_USD = "tower_genai.replaced_estimate.cost_usd",

    // Totals.
    TOTAL_INPUT_TOKENS = "tower_genai.usage.input_tokens",
    TOTAL_OUTPUT_TOKENS = "tower_genai.usage.output_tokens",
    TOTAL_COST_USD = "tower_genai.usage.cost_usd",
    TOTAL_ESTIMATED_INPUT_TOKENS = "tower_genai.usage.estimated_input_tokens",
    TOTAL_ESTIMATED_OUTPUT_TOKENS = "tower_genai.usage.estimated_output_tokens",
    TOTAL_ESTIMATED_COST_USD = "tower_genai.usage.estimated_cost_usd",
    UNREPORTED_CALLS = "tower_genai.usage.unreported_calls",
    UNPRICED_CALLS = "tower_genai.usage.unpriced_calls",
    DISCARDED_INPUT_TOKENS = "tower_genai.discarded_usage.input_tokens",
    DISCARDED_OUTPUT_TOKENS = "tower_genai.discarded_usage.output_tokens",
    DISCARDED_COST_USD = "tower_genai.discarded_usage.cost_usd",
    DELEGATED_INPUT_TOKENS = "tower_genai.delegated_usage.input_tokens",
    DELEGATED_OUTPUT_TOKENS = "tower_genai.delegated_usage.output_tokens",
    DELEGATED_COST_USD = "tower_genai.delegated_usage.cost_usd",

    // Content.
    INPUT_MESSAGES = "gen_ai.input.messages",
    OUTPUT_MESSAGES = "gen_ai.output.messages",
    SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions",
    TOOL_DEFINITIONS = "gen_ai.tool.definitions",
    TOOL_CALL_ARGUMENTS = "gen_ai.tool.call.arguments",
    TOOL_CALL_RESULT = "gen_ai.tool.call.result",
    RETRIEVAL_QUERY = "gen_ai.retrieval.query.text",
    RETRIEVAL_DOCUMENTS = "gen_ai.retrieval.documents",
    MEMORY_QUERY = "gen_ai.memory.query.text",
    MEMORY_RECORDS = "gen_ai.memory.records",
    RERANK_QUERY = "tower_genai.rerank.query",
    RERANK_INPUT_DOCUMENTS = "tower_genai.rerank.input_documents",
    RERANK_OUTPUT_DOCUMENTS = "tower_genai.rerank.output_documents",
    DELEGATION_DESCRIPTION = "tower_genai.delegation.description",

    // Agents.
    AGENT_NAME = "gen_ai.agent.name",
    AGENT_ID = "gen_ai.agent.id",
    AGENT_VERSION = "gen_ai.agent.version",
    AGENT_DESCRIPTION = "gen_ai.agent.description",
    AGENT_STREAMED = "tower_genai.agent.streamed",
    AGENT_FINISH_REASON = "tower_genai.agent.finish_reason",
    AGENT_LLM_REQUESTS = "tower_genai.agent.llm_requests",
    AGENT_TOOL_CALLS = "tower_genai.agent.tool_calls",
    AGENT_DELEGATED_LLM_REQUESTS = "tower_genai.agent.delegated_llm_requests",
    AGENT_DELEGATED_TOOL_CALLS = "tower_genai.agent.delegated_tool_calls",

    // A2A, on an agent's span.
    A2A_METHOD_NAME = "a2a.method.name",
    A2A_PROTOCOL_VERSION = "a2a.protocol.version",
    A2A_TENANT = "a2a.tenant",
    A2A_MESSAGE_ID = "a2a.message.id",
    A2A_REFERENCE_TASK_IDS = "a2a.message.reference_task_ids",
    A2A_TASK_ID = "a2a.task.id",
    A2A_TASK_STATE = "a2a.task.state",

    // Tools and delegation.
    TOOL_NAME = "gen_ai.tool.name",
    TOOL_TYPE = "gen_ai.tool.type",
    TOOL_CALL_ID = "gen_ai.tool.call.id",
    TOOL_DESCRIPTION = "gen_ai.tool.description",
    TRANSFER_TARGET_NAME = "gen_ai.transfer.target.name",
    TRANSFER_MODE = "gen_ai.transfer.mode",
    DELEGATION_FINISH_REASON = "tower_genai.delegation.finish_reason",
    DELEGATION_TOOLS = "tower_genai.delegation.tools",
    DELEGATION_SKILLS = "tower_genai.delegation.skills",
    DELEGATION_MODEL = "tower_genai.delegation.model",

    // Skills and commands, on a tool's span.
    SKILL_NAME = "gen_ai.skill.name",
    SKILL_DESCRIPTION = "gen_ai.skill.description",
    SKILL_SOURCE_URI = "gen_ai.skill.source.uri",
    SKILL_RESOURCE_NAME = "gen_ai.skill.resource.name",
    EXECUTABLE_NAME = "process.executable.name",
    EXECUTABLE_PATH = "process.executable.path",
    EXIT_CODE = "process.exit.code",

    // MCP.
    MCP_METHOD_NAME = "mcp.method.name",
    MCP_PROTOCOL_VERSION = "mcp.protocol.version",
    MCP_SESSION_ID = "mcp.session.id",
    MCP_RESOURCE_URI = "mcp.resource.uri",
    JSONRPC_REQUEST_ID = "jsonrpc.request.id",
    RPC_STATUS_CODE = "rpc.status_code",
    NETWORK_PROTOCOL_NAME = "network.protocol.name",
    NETWORK_TRANSPORT = "network.transport",

    // Workflows.
    WORKFLOW_ID = "tower_genai.workflow.id",
    WORKFLOW_NAME = "tower_genai.workflow.name",
    WORKFLOW_RUN_ID = "tower_genai.workflow.run_id",
    WORKFLOW_STATUS = "tower_genai.workflow.status",
    WORKFLOW_LLM_REQUESTS = "tower_genai.workflow.llm_requests",
    FAILED_NODE_ID = "tower_genai.workflow.failed_node.id",
    FAILED_NODE_TYPE = "tower_genai.workflow.failed_node.type",
    FAILED_NODE_TITLE = "tower_genai.workflow.failed_node.title",

    // Nodes.
    NODE_ID = "tower_genai.node.id",
    NODE_TYPE = "tower_genai.node.type",
    NODE_TITLE = "tower_genai.node.title",
    NODE_STATUS = "tower_genai.node.status",
    NODE_ATTEMPT = "tower_genai.node.attempt",
    NODE_TRY = "tower_genai.node.try",
    NODE_FELL_BACK = "tower_genai.node.fell_back",
    SWITCH_BRANCH = "tower_genai.node.switch.branch",
    FAN_OUT_BRANCH_COUNT = "tower_genai.node.fan_out.branch_count",
    FAN_IN_ARRIVAL_ORDER = "tower_genai.node.fan_in.arrival_order",
    FAN_IN_EXPECTED_COUNT = "tower_genai.node.fan_in.expected_count",
    FAN_IN_COMPLETED = "tower_genai.node.fan_in.completed",
    BATCH_ITEM_COUNT = "tower_genai.node.batch.item_count",
    BATCH_SIZE = "tower_genai.node.batch.size",
    BATCH_PARALLELISM = "tower_genai.node.batch.parallelism",
    SUB_WORKFLOW_ID = "tower_genai.node.sub_workflow.id",
    SUB_WORKFLOW_NAME = "tower_genai.node.sub_workflow.name",
    NODE_MODEL = "tower_genai.node.model.name",
    NODE_MODEL_CONFIG = "tower_genai.node.model.config_name",
    NODE_PROVIDER = "tower_genai.node.provider.name",
    NODE_PROVIDER_CONFIG = "tower_genai.node.provider.config_name",
    NODE_CONNECTOR = "tower_genai.node.connector.name",
    NODE_CONNECTOR_CONFIG = "tower_genai.node.connector.config_name",

    // Evaluations.
    EVALUATION_NAME = "gen_ai.evaluation.name",
    EVALUATION_SCORE = "gen_ai.evaluation.score.value",
    EVALUATION_LABEL = "gen_ai.evaluation.score.label",
    EVALUATION_EXPLANATION = "gen_ai.evaluation.explanation",

    // Memory.
    MEMORY_STORE_ID = "gen_ai.memory.store.id",
    MEMORY_RECORD_ID = "gen_ai.memory.record.id",
    MEMORY_RECORD_COUNT = "gen_ai.memory.record.count",

    // Retrieval and compaction.
    DATA_SOURCE_ID = "gen_ai.data_source.id",
    RETRIEVAL_TOP_K = "gen_ai.retrieval.top_k",
    RETRIEVAL_DOCUMENT_COUNT = "tower_genai.retrieval.document_count",
    COMPACTION_STRATEGIES = "tower_genai.compaction.strategies",
    COMPACTION_MESSAGES_BEFORE = "tower_genai.compaction.messages_before",
    COMPACTION_MESSAGES_AFTER = "tower_genai.compaction.messages_after",
    COMPACTION_TOKENS_BEFORE = "tower_genai.compaction.tokens_before",
    COMPACTION_TOKENS_AFTER = "tower_genai.compaction.tokens_after",
}

/// Whether a user's attribute of this name would disturb a count.
pub(crate) fn is_reserved(name: &str) -> bool {
    ["gen_ai.usage.", "tower_genai.", "llm.token_count.", "llm.cost."].iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn the_manual_lists_exactly_these_attributes() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md")).unwrap();
        let tables = manual.split("\n\n").filter(|block| block.starts_with("| Attribute |"));
        let first_cells = tables.flat_map(str::lines).filter_map(|row| row.split('|').nth(1));
        let listed: BTreeSet<_> = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        let defined: BTreeSet<_> = super::ALL.iter().copied().collect();
        assert_eq!(listed.symmetric_difference(&defined).collect::<Vec<_>>(), Vec::<&&str>::new());
    }
}
