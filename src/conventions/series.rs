//! The measurements of model calls that have the same attributes, and the instruments that they go to.

use opentelemetry::{KeyValue, metrics::Histogram};

use super::Instruments;
use crate::{
    model::{ModalityTokens, Operation, Units},
    usage::{CallOutcome, UsageItem},
};

const TOKEN_MODALITY: &str = "gen_ai.token.modality";
const MODALITIES: [&str; 4] = ["text", "image", "audio", "unknown"];
const OUTCOME: &str = "tower_genai.call.outcome";
const BILLING: &str = "tower_genai.call.billing";
const UNIT: &str = "tower_genai.unit";
const UNITS: [&str; 8] = [
    "web_searches",
    "file_searches",
    "images",
    "audio_seconds",
    "characters",
    "search_units",
    "pages",
    "video_seconds",
];
const V1_41_TOKEN_TYPE: &str = "gen_ai.token.type";

pub(super) struct Series {
    /// `None` for a poll of a background response.
    pub(super) operation: Option<Operation>,
    pub(super) labels: Vec<KeyValue>,
    /// The agent and the scope, for tokens and cost.
    pub(super) spender: Vec<KeyValue>,
    /// For histograms.
    pub(super) error: Option<KeyValue>,
}

/// What one item gives the histograms. Times are in seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub(super) duration: Option<f64>,
    pub(super) time_to_first_chunk: Option<f64>,
    /// Input and output, if the tokens are this layer's to record.
    pub(super) tokens: Option<[Option<u64>; 2]>,
    /// The outcome and the billing, if the call is this layer's to count.
    pub(super) counted_as: Option<(CallOutcome, &'static str)>,
}

/// What any number of items give the counters.
#[derive(Default)]
pub(super) struct Sums {
    cost: Option<f64>,
    reasoning: u64,
    /// Input, output, cache reads and cache writes, each by modality.
    tokens: [[u64; MODALITIES.len()]; 4],
    units: [f64; UNITS.len()],
}

impl Sums {
    pub(super) fn of(item: &UsageItem) -> Self {
        let usage = &item.tokens;
        let by_modality = |total: Option<u64>, share: fn(&ModalityTokens) -> u64| {
            let mut left = total.unwrap_or(0);
            // The shares must add up to the total, even if the provider's do not.
            [share(&usage.text), share(&usage.image), share(&usage.audio), u64::MAX].map(|share| {
                let count = share.min(left);
                left -= count;
                count
            })
        };
        let tokens = [
            by_modality(usage.input_tokens, |tokens| tokens.input),
            by_modality(usage.output_tokens, |tokens| tokens.output),
            by_modality(usage.cache_read_tokens, |tokens| tokens.cache_read),
            by_modality(usage.cache_write_tokens, |_| 0),
        ];
        let Units {
            web_searches,
            file_searches,
            images,
            audio_seconds,
            characters,
            search_units,
            pages,
            video_seconds,
        } = item.units;
        let units = [
            web_searches as f64,
            file_searches as f64,
            images as f64,
            audio_seconds,
            characters as f64,
            search_units as f64,
            pages as f64,
            video_seconds,
        ];
        Self { cost: item.cost_usd, reasoning: usage.reasoning_tokens.unwrap_or(0), tokens, units }
    }

    pub(super) fn add(&mut self, more: &Self) {
        self.cost = self.cost.into_iter().chain(more.cost).reduce(|sum, more| sum + more);
        self.units.iter_mut().zip(more.units).for_each(|(sum, more)| *sum += more);
        self.reasoning = self.reasoning.saturating_add(more.reasoning);
        for (sum, more) in self.tokens.as_flattened_mut().iter_mut().zip(more.tokens.as_flattened()) {
            *sum = sum.saturating_add(*more);
        }
    }
}

impl Instruments {
    pub(super) fn record(&self, series: &Series, sums: &Sums, samples: &[Sample]) {
        let mut labels = Vec::with_capacity(series.labels.len() + series.spender.len() + 2);
        labels.extend_from_slice(&series.labels);
        let first_chunks = samples.iter().filter_map(|sample| sample.time_to_first_chunk);
        first_chunks.for_each(|time| self.time_to_first_chunk.record(time, &labels));
        let histogram = match series.operation {
            None | Some(Operation::Rerank) => &self.operation_duration,
            Some(Operation::Embeddings) => &self.embeddings_duration,
            Some(_) => &self.inference_duration,
        };
        with_label(&mut labels, series.error.clone(), |labels| {
            samples.iter().filter_map(|sample| sample.duration).for_each(|time| histogram.record(time, labels));
        });

        labels.extend_from_slice(&series.spender);
        if let Some(cost) = sums.cost {
            self.cost.add(cost, &labels);
        }
        for (unit, amount) in UNITS.into_iter().zip(sums.units).filter(|&(_, amount)| amount > 0.0) {
            with_label(&mut labels, Some(KeyValue::new(UNIT, unit)), |labels| self.units.add(amount, labels));
        }
        let is_inference = series.operation.is_some_and(Operation::is_inference);
        if is_inference {
            self.add_to_counters(sums, &mut labels);
        }
        labels.extend(series.error.clone());
        self.count_calls(samples, &mut labels);
        let tokens = || samples.iter().filter_map(|sample| sample.tokens);
        let input_tokens = if is_inference { &self.input_tokens } else { &self.embeddings_input_tokens };
        self.record_tokens(input_tokens, tokens().map(|[input, _]| input), "input", &mut labels);
        if is_inference {
            self.record_tokens(&self.output_tokens, tokens().map(|[_, output]| output), "output", &mut labels);
        }
    }

    fn count_calls(&self, samples: &[Sample], labels: &mut Vec<KeyValue>) {
        for alike in samples.chunk_by(|one, next| one.counted_as == next.counted_as) {
            let Some((outcome, billing)) = alike[0].counted_as else { continue };
            let outcome = match outcome {
                CallOutcome::Success => "success",
                CallOutcome::Interrupted => "interrupted",
                CallOutcome::Failed => "failed",
            };
            let more = [KeyValue::new(OUTCOME, outcome), KeyValue::new(BILLING, billing)];
            with_label(labels, more, |labels| self.calls.add(alike.len() as u64, labels));
        }
    }

    fn add_to_counters(&self, sums: &Sums, labels: &mut Vec<KeyValue>) {
        let Some(counters) = &self.counters else { return };
        let by_modality = [&counters.input, &counters.output, &counters.cache_read, &counters.cache_write];
        for (counter, counts) in by_modality.into_iter().zip(sums.tokens) {
            for (modality, count) in MODALITIES.into_iter().zip(counts).filter(|&(_, count)| count > 0) {
                with_label(labels, Some(KeyValue::new(TOKEN_MODALITY, modality)), |labels| counter.add(count, labels));
            }
        }
        if sums.reasoning > 0 {
            counters.reasoning.add(sums.reasoning, labels);
        }
    }

    /// Today's histograms take a zero for a missing count; v1.41's takes nothing.
    fn record_tokens(
        &self,
        histogram: &Histogram<u64>,
        counts: impl Iterator<Item = Option<u64>>,
        kind: &'static str,
        labels: &mut Vec<KeyValue>,
    ) {
        if self.conventions.is_v1_41() {
            let kind = Some(KeyValue::new(V1_41_TOKEN_TYPE, kind));
            with_label(labels, kind, |labels| counts.flatten().for_each(|count| histogram.record(count, labels)));
        } else {
            counts.for_each(|count| histogram.record(count.unwrap_or(0), labels));
        }
    }
}

fn with_label(labels: &mut Vec<KeyValue>, label: impl IntoIterator<Item = KeyValue>, record: impl FnOnce(&[KeyValue])) {
    let without = labels.len();
    labels.extend(label);
    record(labels);
    labels.truncate(without);
}
