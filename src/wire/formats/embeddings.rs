//! Embeddings. Providers differ only in what they call each field, so one reader serves them all.

use super::{
    Codec, Reply, Shape, Value, advance, cohere, content, gemini, gemini_usage, headers, names_model, openai_content,
    openai_usage, settings, shape,
};
use crate::model::{Input, ModelRequest, Operation};

pub(in crate::wire) static OPENAI: Codec = Codec {
    name: "openai.embeddings",
    fits: Some(|body| body.has(["input", "inputs"]) || (names_model(body) && body.has(["messages", "content"]))),
    provider: "openai",
    ..SHARED
};
pub(in crate::wire) static COHERE: Codec = Codec { name: "cohere.embed", provider: "cohere", ..SHARED };
pub(in crate::wire) static OLLAMA: Codec = Codec { name: "ollama.embed", provider: "ollama", ..SHARED };
pub(in crate::wire) static GEMINI: Codec =
    Codec { name: "gemini.embed", fits: None, provider: "gcp.gen_ai", model_is_in_path: true, ..SHARED };
pub(in crate::wire) static BEDROCK: Codec = Codec {
    name: "bedrock.embed",
    fits: None,
    provider: "aws.bedrock",
    model_is_in_path: true,
    read_headers: headers::read_bedrock_counts,
    ..SHARED
};

const SHARED: Codec = Codec {
    operation: Operation::Embeddings,
    fits: Some(|body| names_model(body) && body.has(["input", "inputs", "texts", "images", "prompt"])),
    request_shape: &shape! {
        embedding_types, embeddingTypes, requests, instances,
        parameters, embedContentConfig, embeddingConfig, singleEmbeddingParams,
    },
    read_settings,
    read_input,
    reply_shape: &shape! {
        data: First, embedding: First, embeddings: First, embeddingsByType: First, results: First,
        predictions: { embeddings: First, textEmbedding: First },
        usageMetadata: All, copilot_usage, ..cohere::META
    },
    read_reply,
    // llama.cpp's own endpoint answers with a bare array.
    read_event: |_, element, reply| read_reply(element, reply),
    ..Codec::BASE
};

fn read_settings(body: Value<'_>, request: &mut ModelRequest) {
    request.model = body.any(["model", "model_id"]).label();
    let nested = body.any(["parameters", "embedContentConfig", "embeddingConfig", "singleEmbeddingParams"]);
    for (key, value) in [body, nested, body.any(["requests", "instances"]).first()].into_iter().flat_map(Value::members)
    {
        match key {
            b"dimensions"
            | b"output_dimension"
            | b"outputDimensionality"
            | b"output_dimensionality"
            | b"outputEmbeddingLength"
            | b"embeddingDimension" => request.dimensions = value.count(),
            b"encoding_format" | b"embedding_types" | b"embedding_type" | b"embeddingTypes" => {
                request.encoding_formats = settings::list(value);
            }
            b"input_type" | b"task" | b"taskType" | b"task_type" | b"embeddingPurpose" => {
                request.input_type = value.code().map(|word| input_type(word).to_owned());
            }
            _ => {}
        }
    }
}

fn input_type(word: &str) -> &str {
    match word {
        "search_query" | "retrieval.query" | "RETRIEVAL_QUERY" => "query",
        "document" | "search_document" | "passage" | "retrieval.passage" | "RETRIEVAL_DOCUMENT" => "documents",
        _ => word,
    }
}

fn read_input(body: Value<'_>, input: &mut Input) {
    let nova = body.get("singleEmbeddingParams").get("text").get("value");
    let sources = body.any(["input", "texts", "inputs", "prompt", "inputText", "requests", "instances", "content"]);
    for source in sources.or(nova).one_or_many() {
        let message = content::message(source.missing(), source.get("content").or(source), |source, parts| {
            if source.get("parts").exists() {
                gemini::read_content(source, parts);
            } else {
                openai_content::read_parts(source, parts);
            }
        });
        // Inputs that are token ids have no text to show.
        input.messages.extend((!message.parts.is_empty()).then_some(message));
    }
}

fn read_reply(body: Value<'_>, reply: &mut Reply) {
    reply.identify(body.get("id"), body.any(["model", "model_id"]));
    let vectors = body.any(["data", "embeddings", "embedding", "predictions", "embeddingsByType", "results"]);
    reply.response.dimensions = dimensions(vectors).or(reply.response.dimensions);
    reply.has_whole_output |= reply.response.dimensions.is_some() || vectors.first().or(vectors).is_object();
    read_usage(body, reply);
    if body.get("usageMetadata").exists() {
        gemini_usage::read(body.get("usageMetadata"), reply);
    }
    let input_tokens = &mut reply.response.usage.input_tokens;
    advance(input_tokens, body.any(["prompt_eval_count", "inputTextTokenCount"]));
    let predictions = body.get("predictions").items();
    let counts = predictions.filter_map(|it| it.get("embeddings").get("statistics").get("token_count").count());
    *input_tokens = counts.reduce(u64::saturating_add).or(*input_tokens);
}

/// Usage in OpenAI's, Cohere's or watsonx.ai's form. With no output, a bare total is the input.
pub(super) fn read_usage(body: Value<'_>, reply: &mut Reply) {
    let usage = body.get("usage");
    advance(&mut reply.response.usage.input_tokens, usage.get("total_tokens").or(body.get("input_token_count")));
    openai_usage::read(usage, reply);
    openai_usage::read_copilot_cost(body, reply);
    cohere::read_usage(body, reply);
}

/// The length of the first vector, however it is wrapped.
fn dimensions(value: Value<'_>) -> Option<u64> {
    if value.is_string() {
        // Base64 of 32-bit floats.
        let digits = value.bytes().iter().filter(|byte| !matches!(byte, b'=' | b'\\')).count();
        return Some(digits as u64 * 6 / 32).filter(|&len| len > 0 && value.is_whole_string());
    }
    // Cohere's `binary` and `ubinary` are left out: they pack eight dimensions into each number.
    let inner = value.any(["embedding", "embeddings", "values", "textEmbedding", "float", "int8", "uint8", "base64"]);
    value.vector_len().or_else(|| Some(inner.or(value.first())).filter(|inner| inner.exists()).and_then(dimensions))
}
