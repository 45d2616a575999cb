//! The attributes of an inference, embeddings or rerank span.

use std::{borrow::Cow, mem};

use opentelemetry::trace::SpanKind;

use super::{Attributes, SpanStart, names::*, openinference};
use crate::{
    config::{Conventions, Settings},
    model::{
        CallEnding, CallFacts, Destination, Gap, HeaderFacts, ModelResponse, Operation, Outcome, OutputType, Usage,
        UsageOwner,
    },
    usage::{CostSource, Estimate, UsageItem, UsageRecord},
};

/// All that is known of a model call that has ended. Usage and cost are read from the record alone.
#[derive(Clone, Copy)]
pub(crate) struct FinishedCall<'a> {
    pub(crate) facts: &'a CallFacts,
    pub(crate) response: &'a ModelResponse,
    pub(crate) record: &'a UsageRecord,
    pub(crate) ending: CallEnding,
    pub(crate) outcome: &'a Outcome,
    pub(crate) owner: UsageOwner,
}

impl<'a> FinishedCall<'a> {
    /// The reply's own usage as one item, although several models may share it.
    pub(crate) fn own_item(&self) -> Cow<'a, UsageItem> {
        let first = &self.record.items[0];
        if self.response.breakdown.is_empty() {
            return Cow::Borrowed(first);
        }
        let parts = self.record.items.iter().filter(|item| item.charge.is_none());
        let cost_usd: Option<f64> = parts.clone().map(|part| part.cost_usd).sum();
        let has_one_source =
            parts.clone().all(|it| (it.cost_source, it.price_date) == (first.cost_source, first.price_date));
        Cow::Owned(UsageItem {
            model: self.response.model.clone().or_else(|| self.facts.request.model.clone()),
            tokens: self.response.usage,
            cost_usd,
            cost_source: first.cost_source.filter(|_| has_one_source),
            price_date: first.price_date.filter(|_| has_one_source),
            ..first.clone()
        })
    }
}

pub(crate) fn span_name(facts: &CallFacts, model: Option<&str>) -> Cow<'static, str> {
    super::attributes::span_name(facts.operation_name(), model.unwrap_or_default())
}

/// The start of a call's span, with what the URL tells.
pub(crate) fn span_start(facts: &CallFacts, model: Option<&str>) -> SpanStart {
    // There is room for the span's end too, except in what may be a stream, of which thousands may be idle.
    let mut attributes = Attributes::with_capacity(if facts.request.stream || model.is_none() { 10 } else { 26 });
    put_destination(&mut attributes, &facts.destination);
    let kind = if facts.is_in_process() { SpanKind::Internal } else { SpanKind::Client };
    SpanStart { name: span_name(facts, model), kind, attributes, has_handle: facts.is_described() }
}

/// The whole span of an item outside the reply's own usage, so that a sum by model is right.
pub(crate) fn charge_span(facts: &CallFacts, item: &UsageItem, conventions: Conventions) -> SpanStart {
    let mut start = span_start(facts, item.model.as_deref());
    let attributes = &mut start.attributes;
    put_operation(attributes, facts, conventions);
    attributes.put_some(CHARGE, item.charge.clone());
    attributes.put_some(REQUEST_MODEL, item.model.clone());
    attributes.put_some(RESPONSE_MODEL, item.model.clone());
    put_item(attributes, item);
    if conventions.openinference {
        openinference::put_item(attributes, facts, item, true);
    }
    start
}

pub(crate) fn put_destination(attributes: &mut Attributes, destination: &Destination) {
    attributes.put(PROVIDER_NAME, destination.provider.clone());
    attributes.put_some(SERVER_ADDRESS, destination.address.clone());
    attributes.put_some(SERVER_PORT, destination.port.map(i64::from));
    if destination.provider == "azure.ai.inference" {
        attributes.put(AZURE_NAMESPACE, "Microsoft.CognitiveServices");
    }
}

pub(crate) fn put_operation(attributes: &mut Attributes, facts: &CallFacts, conventions: Conventions) {
    attributes.put(OPERATION_NAME, facts.operation_name());
    if conventions.openinference {
        openinference::call_kind(attributes, facts);
    }
}

pub(crate) fn put_request(attributes: &mut Attributes, facts: &CallFacts, settings: &Settings) {
    gen_ai_request(attributes, facts);
    if settings.conventions.openinference {
        openinference::call_request(attributes, facts, settings.masks);
    }
}

pub(super) fn gen_ai_request(attributes: &mut Attributes, facts: &CallFacts) {
    let request = &facts.request;
    attributes.put_some(REQUEST_MODEL, request.model.clone());
    attributes.put_flag(REQUEST_STREAM, request.stream);
    attributes.put_count(REQUEST_MAX_TOKENS, request.max_tokens);
    attributes.put_some(REQUEST_TEMPERATURE, request.temperature);
    attributes.put_some(REQUEST_TOP_P, request.top_p);
    attributes
        .put_count(if request.operation == Operation::Rerank { RERANK_TOP_N } else { REQUEST_TOP_K }, request.top_k);
    attributes.put_some(REQUEST_FREQUENCY_PENALTY, request.frequency_penalty);
    attributes.put_some(REQUEST_PRESENCE_PENALTY, request.presence_penalty);
    attributes.put_some(REQUEST_SEED, request.seed);
    attributes.put_list(REQUEST_STOP_SEQUENCES, request.stop_sequences.iter().cloned());
    attributes.put_count(REQUEST_CHOICE_COUNT, request.choice_count.filter(|&count| count != 1));
    attributes.put_some(OUTPUT_TYPE, request.output_type.map(output_type));
    attributes.put_some(REQUEST_REASONING_LEVEL, request.reasoning_level.clone());
    attributes.put_some(REQUEST_PREVIOUS_RESPONSE_ID, request.previous_response_id.clone());
    attributes.put_some(CONVERSATION_ID, request.conversation_id.clone());
    attributes.put_some(PROMPT_NAME, request.prompt_name.clone());
    attributes.put_some(PROMPT_VERSION, request.prompt_version.clone());
    attributes.put_list(REQUEST_ENCODING_FORMATS, request.encoding_formats.iter().cloned());
    attributes.put_some(EMBEDDINGS_INPUT_TYPE, request.input_type.clone());
    attributes.put_some(SPEECH_VOICE, request.voice.clone());
    attributes.put_some(SPEECH_LANGUAGE, request.language.clone());
    attributes.put_some(BEDROCK_GUARDRAIL_ID, request.guardrail_id.clone());
    if let Some(api) = request.openai_api_type {
        attributes.put(OPENAI_API_TYPE, api);
        attributes.put_some(OPENAI_REQUEST_SERVICE_TIER, request.service_tier.clone().filter(|tier| tier != "auto"));
    }
}

fn output_type(output: OutputType) -> &'static str {
    match output {
        OutputType::Text => "text",
        OutputType::Json => "json",
        OutputType::Image => "image",
        OutputType::Speech => "speech",
    }
}

pub(crate) fn put_response(attributes: &mut Attributes, call: &FinishedCall<'_>, conventions: Conventions) {
    if conventions.openinference {
        openinference::call_response(attributes, call);
    }
    gen_ai_response(attributes, call);
}

pub(super) fn gen_ai_response(attributes: &mut Attributes, call: &FinishedCall<'_>) {
    let FinishedCall { facts, response, ending, .. } = call;
    let reported_by = match call.owner {
        UsageOwner::ThisSpan => None,
        UsageOwner::InnerLayer => Some("inner_layer"),
        UsageOwner::Gateway => Some("gateway"),
        UsageOwner::NotBilled => Some("not_billed"),
        UsageOwner::Elsewhere => Some("elsewhere"),
    };
    match (reported_by, &*call.own_item()) {
        (None, item) => {
            put_item(attributes, item);
            put_estimate(
                attributes,
                call.record.estimate,
                [ESTIMATED_INPUT_TOKENS, ESTIMATED_OUTPUT_TOKENS, ESTIMATED_COST_USD],
            );
        }
        (Some(owner), item) if item.tokens.is_reported() => put_observed_usage(attributes, &item.tokens, owner),
        (Some(_), _) => {}
    }
    attributes.put_flag(REQUEST_STREAM, ending.streamed && !facts.request.stream);
    attributes.put_some(TIME_TO_FIRST_CHUNK, ending.time_to_first_chunk.map(|time| time.as_secs_f64()));
    attributes.put_count(EMBEDDINGS_DIMENSION_COUNT, response.dimensions.or(facts.request.dimensions));
    attributes.put_flag(CONVERSATION_COMPACTED, response.compacted);
    attributes.put_flag(RESPONSE_PENDING, response.pending);
    attributes.put_some(HTTP_STATUS_CODE, ending.error_status.map(i64::from));
    attributes.put_some(UNREAD, ending.gap.map(Gap::as_str));
}

/// The response's attributes that are text, which [`put_response`] leaves out. They are moved out of `response`.
pub(crate) fn put_response_texts(
    attributes: &mut Attributes,
    facts: &CallFacts,
    response: &mut ModelResponse,
    id: Option<String>,
) {
    attributes.put_some(RESPONSE_MODEL, response.model.take());
    attributes.put_some(RESPONSE_ID, id);
    attributes.put_list(RESPONSE_FINISH_REASONS, mem::take(&mut response.finish_reasons).into_iter().map(Cow::from));
    attributes.put_some(OPENAI_RESPONSE_SERVICE_TIER, facts.request.openai_api_type.and(response.service_tier.take()));
    attributes.put_some(OPENAI_SYSTEM_FINGERPRINT, response.system_fingerprint.take());
}

/// The request's id has moved from `headers` to the usage record, and comes from there.
pub(crate) fn put_headers(attributes: &mut Attributes, headers: &HeaderFacts, request_id: Option<String>) {
    attributes.put_some(REQUEST_ID, request_id);
    attributes.put_count(REMAINING_TOKENS, headers.tokens.remaining);
    attributes.put_count(TOKEN_LIMIT, headers.tokens.limit);
    attributes.put_count(REMAINING_REQUESTS, headers.requests.remaining);
    attributes.put_count(REQUEST_LIMIT, headers.requests.limit);
    attributes.put_some(RETRY_AFTER, headers.retry_after.map(|pause| pause.as_secs_f64()));
    attributes.put_count(HTTP_RESEND_COUNT, headers.resend_count);
}

fn put_item(attributes: &mut Attributes, item: &UsageItem) {
    let UsageItem { tokens: usage, units, cost_usd, .. } = item;
    put_counts(
        attributes,
        usage,
        [INPUT_TOKENS, OUTPUT_TOKENS, CACHE_READ_TOKENS, CACHE_WRITE_TOKENS, REASONING_TOKENS],
    );
    for (tokens, [input, output, cache_read]) in [
        (usage.text, [TEXT_INPUT_TOKENS, TEXT_OUTPUT_TOKENS, TEXT_CACHE_READ_TOKENS]),
        (usage.image, [IMAGE_INPUT_TOKENS, IMAGE_OUTPUT_TOKENS, IMAGE_CACHE_READ_TOKENS]),
        (usage.audio, [AUDIO_INPUT_TOKENS, AUDIO_OUTPUT_TOKENS, AUDIO_CACHE_READ_TOKENS]),
    ] {
        attributes.put_positive(input, tokens.input);
        attributes.put_positive(output, tokens.output);
        attributes.put_positive(cache_read, tokens.cache_read);
    }
    attributes.put_positive(WEB_SEARCHES, units.web_searches);
    attributes.put_positive(FILE_SEARCHES, units.file_searches);
    attributes.put_positive(IMAGES, units.images);
    attributes.put_some(AUDIO_SECONDS, Some(units.audio_seconds).filter(|&seconds| seconds > 0.0));
    attributes.put_positive(CHARACTERS, units.characters);
    attributes.put_positive(SEARCH_UNITS, units.search_units);
    attributes.put_positive(PAGES, units.pages);
    attributes.put_some(VIDEO_SECONDS, Some(units.video_seconds).filter(|&seconds| seconds > 0.0));
    attributes.put_some(COST_USD, *cost_usd);
    attributes.put_some(COST_SOURCE, item.cost_source.map(CostSource::as_str));
    attributes.put_some(COST_PRICE_DATE, item.price_date.map(|date| date.text()));
}

pub(crate) fn put_replaced_estimate(attributes: &mut Attributes, replaced: Option<Estimate>) {
    put_estimate(attributes, replaced, [REPLACED_INPUT_TOKENS, REPLACED_OUTPUT_TOKENS, REPLACED_COST_USD]);
}

#[inline]
fn put_estimate(attributes: &mut Attributes, estimate: Option<Estimate>, [input, output, cost]: [&'static str; 3]) {
    if let Some(estimate) = estimate {
        attributes.put_positive(input, estimate.input_tokens);
        attributes.put_positive(output, estimate.output_tokens);
        attributes.put_some(cost, estimate.cost_usd);
    }
}

fn put_observed_usage(attributes: &mut Attributes, usage: &Usage, reported_by: &'static str) {
    let names = [
        OBSERVED_INPUT_TOKENS,
        OBSERVED_OUTPUT_TOKENS,
        OBSERVED_CACHE_READ_TOKENS,
        OBSERVED_CACHE_WRITE_TOKENS,
        OBSERVED_REASONING_TOKENS,
    ];
    put_counts(attributes, usage, names);
    attributes.put(OBSERVED_REPORTED_BY, reported_by);
}

/// A reported total is kept even when zero; a share only when there is one.
pub(super) fn put_counts(attributes: &mut Attributes, usage: &Usage, names: [&'static str; 5]) {
    let [input, output, cache_read, cache_write, reasoning] = names;
    attributes.put_count(input, usage.input_tokens);
    attributes.put_count(output, usage.output_tokens);
    attributes.put_positive(cache_read, usage.cache_read_tokens);
    attributes.put_positive(cache_write, usage.cache_write_tokens);
    attributes.put_positive(reasoning, usage.reasoning_tokens);
}
