//! Which attributes matter most when there is no room for all, whichever library wrote them.

use crate::conventions::names::*;

/// Whether a backend adds the attribute to a bill.
pub(super) fn is_billed(key: &str) -> bool {
    const FAMILIES: [&str; 6] =
        ["gen_ai.usage.", "tower_genai.units.", "tower_genai.cost.", "llm.token_count.", "llm.cost.", "llm.usage."];
    FAMILIES.iter().any(|family| key.starts_with(family))
}

/// Whether the attribute is billed usage, or a total or a copy of it.
pub(super) fn is_usage(key: &str) -> bool {
    is_billed(key) || key == CHARGE || (key.starts_with("tower_genai.") && key.contains("usage."))
}

/// Whether the attribute says whose usage it is, or that the call failed.
pub(super) fn is_identity(key: &str) -> bool {
    matches!(key, OPERATION_NAME | PROVIDER_NAME | REQUEST_MODEL | RESPONSE_MODEL | ERROR_TYPE)
        || matches!(key, "openinference.span.kind" | "llm.model_name")
}

/// Whether the attribute holds a prompt, an output, a document or the like.
pub(super) fn is_content(key: &str) -> bool {
    let starts_with = |families: &[&str]| families.iter().any(|family| key.starts_with(family));
    matches!(key, INPUT_MESSAGES | OUTPUT_MESSAGES | SYSTEM_INSTRUCTIONS | DELEGATION_DESCRIPTION)
        || matches!(key, TOOL_DEFINITIONS | TOOL_CALL_ARGUMENTS | TOOL_CALL_RESULT | "input.value" | "output.value")
        || matches!(key, RETRIEVAL_QUERY | RETRIEVAL_DOCUMENTS | "reranker.query")
        || matches!(key, RERANK_QUERY | RERANK_INPUT_DOCUMENTS | RERANK_OUTPUT_DOCUMENTS)
        || starts_with(&["llm.input_messages.", "llm.output_messages.", "llm.tools.", "embedding.embeddings."])
        || starts_with(&["retrieval.documents.", "reranker.input_documents.", "reranker.output_documents."])
}
