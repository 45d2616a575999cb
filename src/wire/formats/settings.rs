//! Request settings. Providers spell them differently but never mean different things by one spelling, so one
//! allowlist serves every format.

use super::{Shape, Value, shape};
use crate::model::{ModelRequest, OutputType, plausible::MAX_LIST_ITEMS};

pub(super) const GEMINI: Shape = shape! { generationConfig: GEMINI_CONFIG, generation_config: GEMINI_CONFIG };
const GEMINI_CONFIG: Shape =
    shape! { stopSequences, stop_sequences, responseModalities, response_modalities, thinkingConfig, thinking_config };
const OUTPUT_CONFIG: Shape = shape! { format, textFormat };

pub(super) const SHAPE: Shape = shape! {
    stream_options, stop, stop_sequences, stopSequences, modalities, reasoning, guardrailConfig, serviceTier,
    response_format, output_format, output_config: OUTPUT_CONFIG, outputConfig: OUTPUT_CONFIG,
    options: All, inferenceConfig: All, textGenerationConfig: All, additionalModelRequestFields: All, ..GEMINI
};

pub(super) fn read(body: Value<'_>, request: &mut ModelRequest) {
    for (key, value) in body.members().filter(|(_, value)| value.exists()) {
        match key {
            b"model" => request.model = value.label(),
            b"model_id" if request.model.is_none() => request.model = value.label(),
            b"stream" => request.stream = value.bool() == Some(true),
            b"temperature" => request.temperature = value.float(),
            b"max_completion_tokens" => request.max_tokens = value.count(),
            b"max_tokens"
            | b"max_output_tokens"
            | b"maxOutputTokens"
            | b"maxTokens"
            | b"num_predict"
            | b"max_new_tokens"
            | b"max_gen_len"
            | b"maxTokenCount"
            | b"max_tokens_to_sample" => {
                request.max_tokens = request.max_tokens.or(value.count());
            }
            b"top_p" | b"topP" | b"p" => request.top_p = value.float(),
            b"top_k" | b"topK" | b"k" => request.top_k = value.count(),
            b"frequency_penalty" | b"frequencyPenalty" => request.frequency_penalty = value.float(),
            b"presence_penalty" | b"presencePenalty" => request.presence_penalty = value.float(),
            b"seed" | b"random_seed" => request.seed = value.integer(),
            b"n" | b"candidateCount" | b"candidate_count" | b"num_generations" | b"numResults" => {
                request.choice_count = value.count();
            }
            b"stop" | b"stop_sequences" | b"stopSequences" => request.stop_sequences = list(value),
            b"reasoning_effort" | b"effort" | b"thinkingLevel" | b"thinking_level" | b"think" => {
                request.reasoning_level = value.name();
            }
            // OpenRouter's `max_tokens` in here is a budget for thinking, and not the limit of the reply.
            b"reasoning" => request.reasoning_level = value.get("effort").name().or(request.reasoning_level.take()),
            b"service_tier" | b"serviceTier" => request.service_tier = value.get("type").or(value).name(),
            b"previous_response_id" => request.previous_response_id = value.id(),
            b"conversation" | b"conversation_id" => request.conversation_id = value.get("id").or(value).id(),
            b"guardrailConfig" => request.guardrail_id = value.get("guardrailIdentifier").id(),
            b"response_format"
            | b"output_format"
            | b"format"
            | b"textFormat"
            | b"responseMimeType"
            | b"response_mime_type" => request.output_type = request.output_type.or(format_type(value)),
            b"modalities" | b"responseModalities" | b"response_modalities" => {
                request.output_type = value.items().find_map(media_type).or(request.output_type);
            }
            b"generationConfig"
            | b"generation_config"
            | b"thinkingConfig"
            | b"thinking_config"
            | b"options"
            | b"inferenceConfig"
            | b"textGenerationConfig"
            | b"additionalModelRequestFields"
            | b"output_config"
            | b"outputConfig"
            | b"text" => read(value, request),
            _ => {}
        }
    }
}

/// One name, or a list of them.
pub(super) fn list(names: Value<'_>) -> Vec<String> {
    names.one_or_many().filter_map(Value::name).take(MAX_LIST_ITEMS).collect()
}

fn format_type(format: Value<'_>) -> Option<OutputType> {
    match format.get("type").or(format).bytes() {
        b"text" | b"text/plain" | b"text/x.enum" => Some(OutputType::Text),
        b"json" | b"json_object" | b"json_schema" | b"application/json" => Some(OutputType::Json),
        // Ollama takes a bare schema.
        _ => format.is_object().then_some(OutputType::Json),
    }
}

fn media_type(modality: Value<'_>) -> Option<OutputType> {
    match modality.bytes() {
        b"audio" | b"AUDIO" => Some(OutputType::Speech),
        b"image" | b"IMAGE" => Some(OutputType::Image),
        _ => None,
    }
}
