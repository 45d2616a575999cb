//! From a finished model call to its measurements.

use std::time::Duration;

use opentelemetry::Key;

use super::{
    call::FinishedCall,
    instruments::{Instruments, Recorder, Series},
    labels::{Labels, Places, Standing},
    metrics, names,
};
use crate::{
    model::{CallFacts, ModalityTokens, Operation, Outcome, Usage},
    usage::{CallOutcome, Estimate, UsageItem},
};

/// Which of a call's metrics are this layer's to record.
#[derive(Default)]
pub(crate) struct CallMetrics<'a> {
    /// How much of the call's bill the metrics have, if this layer counts the call.
    pub(crate) billing: Option<&'static str>,
    pub(crate) duration: Option<Duration>,
    pub(crate) tokens: bool,
    pub(crate) estimate: Option<Estimate>,
    pub(crate) replaced: Option<Estimate>,
    /// The keys of the scope that the tokens and the cost are grouped by.
    pub(crate) scope_keys: &'a [Key],
}

fn request_labels<'a>(facts: &'a CallFacts, model: Option<&'a str>, standing: Standing) -> Labels<'a> {
    let mut labels = Labels::new(standing);
    labels.put_in(Places::Unneeded, names::OPERATION_NAME, Some(facts.operation_name()));
    labels.put_destination(&facts.destination);
    labels.put(names::REQUEST_MODEL, model);
    labels
}

impl Instruments {
    /// Takes the seconds between one stream's chunks.
    pub(crate) fn chunk_recorder(&self, facts: &CallFacts) -> Recorder {
        let labels = request_labels(facts, facts.request.model.as_deref(), Standing::Served);
        self.recorder(&metrics::TIME_PER_CHUNK, &labels, &[], true)
    }

    pub(crate) fn record_call(&self, call: &FinishedCall<'_>, ours: CallMetrics<'_>) {
        let FinishedCall { facts, response, record, ending, outcome, .. } = *call;
        let has_output = ending.output.is_some_and(|output| output.chunks > 0);
        let standing = Standing::served_if(response.has_bill() || has_output || matches!(outcome, Outcome::Success));
        let labels = |asked_for, answered: Option<_>| {
            let mut labels = request_labels(facts, asked_for, standing);
            labels.put(names::RESPONSE_MODEL, answered);
            let tier = facts.request.openai_api_type.and(response.service_tier.as_deref());
            labels.put(names::OPENAI_RESPONSE_SERVICE_TIER, tier);
            labels.put_error(outcome);
            labels.put_spender(record.agent.as_deref(), &record.scope, ours.scope_keys);
            labels
        };
        let own_labels = labels(facts.request.model.as_deref(), response.model.as_deref());
        let (series, operation) = (self.series(&own_labels), facts.request.operation);
        if let Some(duration) = ours.duration {
            let metric = match operation {
                _ if facts.is_poll() => &metrics::OPERATION_DURATION,
                Operation::Rerank => &metrics::OPERATION_DURATION,
                Operation::Embeddings => &metrics::EMBEDDINGS_DURATION,
                _ => &metrics::INFERENCE_DURATION,
            };
            series.record(metric, duration.as_secs_f64());
            ending.time_to_first_chunk.inspect(|time| series.record(&metrics::TIME_TO_FIRST_CHUNK, time.as_secs_f64()));
        }
        let outcome = match record.outcome {
            CallOutcome::Success => "success",
            CallOutcome::Interrupted => "interrupted",
            CallOutcome::Failed => "failed",
        };
        ours.billing.inspect(|billing| series.record_as(&metrics::CALLS, &[outcome, billing], 1.0));
        for (estimate, [input, output, cost]) in [
            (&ours.estimate, [&metrics::ESTIMATED_INPUT, &metrics::ESTIMATED_OUTPUT, &metrics::ESTIMATED_COST]),
            (&ours.replaced, [&metrics::REPLACED_INPUT, &metrics::REPLACED_OUTPUT, &metrics::REPLACED_COST]),
        ] {
            let Some(estimate) = estimate else { continue };
            series.record(input, estimate.input_tokens as f64);
            series.record(output, estimate.output_tokens as f64);
            estimate.cost_usd.inspect(|&usd| series.record(cost, usd));
        }
        if ours.tokens && !facts.is_poll() {
            self.record_item(&series, &call.own_item(), operation.is_inference());
            for item in record.charges() {
                let labels = labels(item.model.as_deref(), item.model.as_deref());
                self.record_item(&self.series(&labels), item, operation.is_inference());
            }
        }
    }

    fn record_item(&self, series: &Series<'_, '_>, item: &UsageItem, is_inference: bool) {
        let UsageItem { tokens, units, cost_usd, .. } = item;
        cost_usd.inspect(|&usd| series.record(&metrics::COST, usd));
        for (unit, amount) in [
            ("web_searches", units.web_searches as f64),
            ("file_searches", units.file_searches as f64),
            ("images", units.images as f64),
            ("audio_seconds", units.audio_seconds),
            ("characters", units.characters as f64),
            ("search_units", units.search_units as f64),
            ("pages", units.pages as f64),
            ("video_seconds", units.video_seconds),
        ] {
            (amount > 0.0).then(|| series.record_as(&metrics::UNITS, &[unit], amount));
        }
        // Today's histograms take a zero for a missing count. v1.41's takes nothing, and it has no counters.
        if self.conventions.is_v1_41() {
            let record = |kind, count: u64| series.record_as(&metrics::V1_41_TOKENS, &[kind], count as f64);
            tokens.input_tokens.inspect(|&count| record("input", count));
            tokens.output_tokens.filter(|_| is_inference).inspect(|&count| record("output", count));
        } else if is_inference {
            series.record(&metrics::INPUT_PER_CALL, tokens.input_tokens.unwrap_or(0) as f64);
            series.record(&metrics::OUTPUT_PER_CALL, tokens.output_tokens.unwrap_or(0) as f64);
            count_tokens(series, tokens);
        } else {
            series.record(&metrics::EMBEDDED_PER_CALL, tokens.input_tokens.unwrap_or(0) as f64);
        }
    }
}

fn count_tokens(series: &Series<'_, '_>, usage: &Usage) {
    let by_modality = |metric, total: Option<u64>, share: fn(&ModalityTokens) -> u64| {
        let Some(mut left @ 1..) = total else { return };
        let [text, image, audio] = [&usage.text, &usage.image, &usage.audio].map(share);
        // The shares must add up to the total, even if the provider's do not.
        for (modality, share) in [("text", text), ("image", image), ("audio", audio), ("unknown", u64::MAX)] {
            let count = share.min(left);
            left -= count;
            (count > 0).then(|| series.record_as(metric, &[modality], count as f64));
        }
    };
    by_modality(&metrics::INPUT, usage.input_tokens, |tokens| tokens.input);
    by_modality(&metrics::OUTPUT, usage.output_tokens, |tokens| tokens.output);
    by_modality(&metrics::CACHE_READ, usage.cache_read_tokens, |tokens| tokens.cache_read);
    by_modality(&metrics::CACHE_WRITE, usage.cache_write_tokens, |_| 0);
    usage
        .reasoning_tokens
        .filter(|&count| count > 0)
        .inspect(|&count| series.record(&metrics::REASONING, count as f64));
}
