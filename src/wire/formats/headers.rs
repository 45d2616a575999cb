//! What response headers say of a call.

use std::str::FromStr;

use http::{HeaderMap, HeaderName};

use super::{Reply, Value, error};

static AWS_ERROR: HeaderName = HeaderName::from_static("x-amzn-errortype");
static COMPUTE_TOKENS: HeaderName = HeaderName::from_static("x-compute-tokens");
static BEDROCK_COUNTS: [HeaderName; 4] = [
    HeaderName::from_static("x-amzn-bedrock-input-token-count"),
    HeaderName::from_static("x-amzn-bedrock-output-token-count"),
    HeaderName::from_static("x-amzn-bedrock-cache-read-input-token-count"),
    HeaderName::from_static("x-amzn-bedrock-cache-write-input-token-count"),
];

fn parse<T: FromStr>(headers: &HeaderMap, name: &HeaderName) -> Option<T> {
    headers.get(name)?.to_str().ok()?.trim().parse().ok()
}

/// Reads what a gateway or a cloud says of the bill, whatever the format.
pub(in crate::wire) fn read_bill(headers: &HeaderMap, reply: &mut Reply) {
    // Comparing lengths is quicker than hashing long names, and these headers are nearly always absent.
    for name in headers.keys() {
        let word =
            || Value::as_code(headers.get_all(name).iter().next_back()?.as_bytes().trim_ascii()).map(String::from);
        let response = &mut reply.response;
        match name.as_str() {
            // LiteLLM sends zero when it does not know, as at the start of a stream.
            "x-litellm-response-cost" => {
                response.cost_usd = parse(headers, name).filter(|cost: &f64| cost.is_finite() && *cost > 0.0);
            }
            // The usage of such a reply is all zeros, and for once that is true.
            "x-openrouter-cache-status" => response.waived = word().is_some_and(|status| status == "HIT"),
            "x-ms-served-model" => reply.side_bill().served_model = word(),
            "x-amzn-bedrock-service-tier" | "x-gemini-service-tier" => reply.side_bill().served_tier = word(),
            "x-amzn-bedrock-performanceconfig-latency" => response.speed = word().map(Into::into),
            _ => {}
        }
    }
}

/// AWS names the exception here, sometimes with a URL after a colon.
pub(in crate::wire) fn read_error(headers: &HeaderMap, reply: &mut Reply) {
    if let Some(code) = headers.get(&AWS_ERROR).and_then(|value| value.as_bytes().split(|&byte| byte == b':').next()) {
        error::set_code(code, reply);
    }
}

/// The body's own counts, unless they are zeros, replace these.
pub(super) fn read_bedrock_counts(headers: &HeaderMap, reply: &mut Reply) {
    let usage = &mut reply.response.usage;
    [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens] =
        BEDROCK_COUNTS.each_ref().map(|name| parse::<i64>(headers, name)?.try_into().ok());
    reply.tally.cache_is_apart = true;
}

/// Text Embeddings Inference has no count in the body of a rerank.
pub(super) fn read_compute_tokens(headers: &HeaderMap, reply: &mut Reply) {
    reply.response.usage.input_tokens = parse::<i64>(headers, &COMPUTE_TOKENS).and_then(|count| count.try_into().ok());
}
