//! Rerank, as Cohere defined it. Voyage, Jina, llama.cpp and Text Embeddings Inference differ in a few names.

use super::{Codec, Reply, Shape, Value, cohere, embeddings, headers};
use crate::model::{Document, Input, ModelRequest, Operation, Text};

pub(in crate::wire) static RERANK: Codec = Codec {
    name: "rerank",
    fits: Some(|body| body.has(["query"]) && body.has(["documents", "texts"])),
    provider: "cohere",
    read_headers: headers::read_compute_tokens,
    ..SHARED
};
pub(in crate::wire) static BEDROCK: Codec = Codec {
    name: "bedrock.rerank",
    provider: "aws.bedrock",
    model_is_in_path: true,
    read_headers: headers::read_bedrock_counts,
    ..SHARED
};

const SHARED: Codec = Codec {
    operation: Operation::Rerank,
    request_shape: &Shape::FLAT,
    read_settings,
    read_input,
    reply_shape: &Shape::MaybeWrapped(&cohere::META),
    read_reply,
    // Text Embeddings Inference answers with a bare array.
    read_event: |_, result, reply| read_result(result, reply),
    ..Codec::BASE
};

fn read_settings(body: Value<'_>, request: &mut ModelRequest) {
    request.model = body.any(["model", "model_id"]).label();
    request.top_k = body.any(["top_n", "top_k"]).count();
}

fn read_input(body: Value<'_>, input: &mut Input) {
    input.query = body.get("query").text();
    for (index, document) in body.any(["documents", "texts", "inputs"]).items().enumerate() {
        input.documents.push(Document { id: Some(index.to_string()), score: None, content: text(document) });
    }
}

fn text(document: Value<'_>) -> Option<Text> {
    document.get("text").or(document).text()
}

fn read_reply(body: Value<'_>, reply: &mut Reply) {
    reply.identify(body.get("id"), body.any(["model", "model_id"]));
    embeddings::read_usage(body, reply);
    // A reranker that counts search units bills no tokens. Any other has read at least the query.
    reply.has_whole_output = reply.response.error.is_none() && reply.response.units.search_units == 0;
    for result in body.any(["results", "data"]).items() {
        read_result(result, reply);
    }
    // llama.cpp may keep the order of the request.
    let score = |document: &Document| document.score.unwrap_or(f64::MIN);
    reply.response.documents.sort_by(|a, b| score(b).total_cmp(&score(a)));
}

fn read_result(result: Value<'_>, reply: &mut Reply) {
    if reply.admits(result.size()) {
        reply.response.documents.push(Document {
            id: result.get("index").count().map(|index| index.to_string()),
            score: result.any(["relevance_score", "score"]).float(),
            content: text(result.any(["document", "text"])),
        });
    }
}
