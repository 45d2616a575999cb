//! The same plain data under OpenInference's names.

mod content;
mod vendor;

use std::collections::BTreeMap;

pub(super) use content::ContentWriter;
use opentelemetry::KeyValue;
use serde_json::{Map, json};

use super::{
    Attributes,
    call::{FinishedCall, put_counts},
    names,
};
use crate::{
    config::Masks,
    model::{CallFacts, Operation, UsageOwner},
    usage::{UsageItem, value::to_json},
};

const SPAN_KIND: &str = "openinference.span.kind";

/// Adds a level's kind, and repeats those of its attributes that OpenInference has for that kind.
pub(super) fn level_start(attributes: &mut Attributes, kind: &'static str) {
    let repeated = attributes.as_slice().iter().filter_map(|KeyValue { key, value, .. }| {
        let name = match (kind, key.as_str()) {
            ("AGENT", names::AGENT_NAME) => "agent.name",
            ("TOOL", names::TOOL_NAME) => "tool.name",
            ("TOOL", names::TOOL_CALL_ID) => "tool.id",
            ("TOOL", names::TOOL_DESCRIPTION) => "tool.description",
            _ => return None,
        };
        Some(KeyValue::new(name, value.clone()))
    });
    attributes.extend(Vec::from_iter(repeated));
    attributes.put(SPAN_KIND, kind);
}

pub(super) fn call_kind(attributes: &mut Attributes, facts: &CallFacts) {
    let kind = match facts.request.operation {
        _ if facts.is_poll() => "CHAIN",
        Operation::Embeddings => "EMBEDDING",
        Operation::Rerank => "RERANKER",
        _ => "LLM",
    };
    attributes.put(SPAN_KIND, kind);
}

pub(super) fn call_request(attributes: &mut Attributes, facts: &CallFacts, masks: Masks) {
    let request = &facts.request;
    let parameters = match request.operation {
        Operation::Rerank => return attributes.put_count("reranker.top_k", request.top_k),
        Operation::Embeddings => "embedding.invocation_parameters",
        _ => {
            attributes.put("llm.provider", vendor::provider(&facts.destination.provider).to_owned());
            attributes.put_some("llm.request.model_name", request.model.clone());
            "llm.invocation_parameters"
        }
    };
    if masks.invocation_parameters {
        return;
    }
    let settings = [
        ("dimensions", json!(request.dimensions)),
        ("frequency_penalty", json!(request.frequency_penalty)),
        ("input_type", json!(request.input_type)),
        ("max_tokens", json!(request.max_tokens)),
        ("model", json!(request.model)),
        ("n", json!(request.choice_count)),
        ("presence_penalty", json!(request.presence_penalty)),
        ("reasoning_effort", json!(request.reasoning_level)),
        ("seed", json!(request.seed)),
        ("stop", json!(Some(&request.stop_sequences).filter(|stop| !stop.is_empty()))),
        ("stream", json!(request.stream.then_some(true))),
        ("temperature", json!(request.temperature)),
        ("top_k", json!(request.top_k)),
        ("top_p", json!(request.top_p)),
    ];
    let settings: BTreeMap<_, _> = settings.into_iter().filter(|(_, value)| !value.is_null()).collect();
    attributes.put_some(parameters, serde_json::to_string(&settings).ok());
}

pub(super) fn call_response(attributes: &mut Attributes, call: &FinishedCall<'_>) {
    put_item(attributes, call.facts, &call.own_item(), call.owner == UsageOwner::ThisSpan);
    if call.facts.request.operation.is_inference() {
        let finish_reason = call.response.finish_reasons.first();
        attributes.put_some("llm.response.model_name", call.response.model.clone());
        attributes.put_some("llm.finish_reason", finish_reason.map(|reason| reason.as_str().to_owned()));
    }
}

pub(super) fn put_item(attributes: &mut Attributes, facts: &CallFacts, item: &UsageItem, with_usage: bool) {
    let usage = &item.tokens;
    if with_usage {
        let names = [
            "llm.token_count.prompt",
            "llm.token_count.completion",
            "llm.token_count.prompt_details.cache_read",
            "llm.token_count.prompt_details.cache_write",
            "llm.token_count.completion_details.reasoning",
        ];
        put_counts(attributes, usage, names);
        let total = usage.input_tokens.unwrap_or(0).checked_add(usage.output_tokens.unwrap_or(0));
        attributes.put_count("llm.token_count.total", total.filter(|_| usage.is_reported()));
        attributes.put_positive("llm.token_count.prompt_details.audio", usage.audio.input);
        attributes.put_positive("llm.token_count.completion_details.audio", usage.audio.output);
        attributes.put_some("llm.cost.total", item.cost_usd);
    }
    let model_name = match facts.request.operation {
        Operation::Embeddings => "embedding.model_name",
        Operation::Rerank => "reranker.model_name",
        _ => {
            let system = vendor::system(&facts.destination.provider, item.model.as_deref().unwrap_or_default());
            attributes.put("llm.system", system.to_owned());
            "llm.model_name"
        }
    };
    attributes.put_some(model_name, item.model.clone());
}

/// The scope's attributes, as the one JSON object that Phoenix filters by.
pub(crate) fn metadata<'a>(attributes: &mut Attributes, scope: impl Iterator<Item = &'a KeyValue>) {
    let fields: Map<_, _> = scope.map(|attribute| (attribute.key.to_string(), to_json(&attribute.value))).collect();
    if !fields.is_empty() {
        attributes.extend_unless_set([KeyValue::new("metadata", serde_json::Value::Object(fields).to_string())]);
    }
}
