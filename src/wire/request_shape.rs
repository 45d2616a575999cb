//! Telling a model call from an application's own request to a path of the same name, such as `/api/chat`.

use super::json::Value;

/// Whether a request to a general path has the members that its format requires. A format that is not listed here
/// has paths of its own, and passes.
pub(super) fn fits(format: &str, body: Value<'_>) -> bool {
    if !has_general_path(format) {
        return true;
    }
    let has = |keys: &[&str]| keys.iter().any(|key| body.get(key).exists());
    let has_model = body.get("model").is_string();
    match format {
        "openai.responses" if has_model => has(&["input", "instructions", "prompt", "previous_response_id"]),
        "openai.responses" => body.get("prompt").is_object() || has(&["previous_response_id"]),
        "anthropic.messages" => (has_model || has(&["anthropic_version"])) && has(&["messages"]),
        "cohere.chat" | "ollama.chat" => has_model && has(&["messages", "message"]),
        "ollama.generate" => has_model && has(&["prompt"]),
        "cohere.embed" | "ollama.embed" => has_model && has(&["input", "inputs", "texts", "images", "prompt"]),
        // A server of one model, such as llama.cpp's, needs no model's name.
        "openai.completions" => has(&["prompt"]),
        "openai.embeddings" => has(&["input", "inputs"]) || (has_model && has(&["messages", "content"])),
        "rerank" => has(&["query"]) && has(&["documents", "texts"]),
        "gemini.interactions" => (has_model || body.get("agent").is_string()) && has(&["input"]),
        "openai.images" if has_model => has(&["prompt", "image"]),
        "openai.images" => has(&["prompt", "image"]) && has(&["n", "response_format"]) && has(&["size"]),
        "openai.transcription" if has_model => has(&["file", "file_url", "file_id", "url", "input_audio"]),
        "openai.transcription" => has(&["file"]) && has(&["response_format"]),
        "openai.speech" => has_model && has(&["input"]),
        "openai.decisions" => has_model && has(&["questions"]),
        "cohere.generate" => has_model && has(&["prompt"]),
        "watsonx.generate" => has(&["model_id"]) && has(&["input"]),
        "mistral.ocr" => has_model && body.get("document").is_object(),
        _ => true,
    }
}

/// Whether requests in this format are subject to [`fits`].
pub(super) fn has_general_path(format: &str) -> bool {
    match format {
        "openai.chat" | "custom" | "unknown" => false,
        "gemini.interactions" => true,
        _ => !format.starts_with("gemini.") && !format.starts_with("bedrock."),
    }
}
