//! From a finished model call to its measurements and their attributes.

use std::{borrow::Cow, time::Duration};

use opentelemetry::{Key, KeyValue, metrics::Histogram};

use super::{
    Attributes, Instruments,
    call::FinishedCall,
    labels::Standing,
    metrics::Server,
    names::*,
    series::{Sample, Series, Sums},
};
use crate::{
    config::MAX_METRIC_ATTRIBUTES,
    model::{CallFacts, MemoKey, Outcome},
    usage::{Estimate, UsageItem},
};

/// Which of a call's metrics are this layer's to record.
#[derive(Default)]
pub(crate) struct CallMetrics<'a> {
    /// Set if this layer counts the call.
    pub(crate) billing: Option<Billing>,
    pub(crate) duration: Option<Duration>,
    pub(crate) tokens: bool,
    pub(crate) estimate: Option<Estimate>,
    pub(crate) replaced: Option<Estimate>,
    /// The keys of the scope that the tokens and the cost are grouped by.
    pub(crate) scope_keys: &'a [Key],
}

/// How much of a call's bill the metrics have.
#[derive(Clone, Copy)]
pub(crate) enum Billing {
    Priced,
    Unpriced,
    Unreported,
    Pending,
    Elsewhere,
    NotBilled,
}

impl Billing {
    fn as_str(self) -> &'static str {
        match self {
            Self::Priced => "priced",
            Self::Unpriced => "unpriced",
            Self::Unreported => "unreported",
            Self::Pending => "pending",
            Self::Elsewhere => "elsewhere",
            Self::NotBilled => "not_billed",
        }
    }
}

/// Records the waits between one stream's chunks.
pub(crate) struct ChunkRecorder(Histogram<f64>, Vec<KeyValue>);

impl ChunkRecorder {
    pub(crate) fn record(&self, wait: Duration) {
        self.0.record(wait.as_secs_f64(), &self.1);
    }
}

/// All that the series of an item depends on, before any name becomes `_OTHER`.
#[derive(Hash)]
struct ItemNames<'a> {
    operation: &'static str,
    server: Server<'a>,
    asked_for: Option<&'a str>,
    answered: Option<&'a str>,
    tier: Option<&'a str>,
    error: Option<&'a str>,
    agent: Option<&'a str>,
    scope: [Option<(&'a Key, Cow<'a, str>)>; MAX_METRIC_ATTRIBUTES],
}

impl<'a> ItemNames<'a> {
    fn of_request(facts: &'a CallFacts) -> Self {
        Self {
            operation: facts.operation_name(),
            server: Server::of(&facts.destination),
            asked_for: facts.request.model.as_deref(),
            answered: None,
            tier: None,
            error: None,
            agent: None,
            scope: Default::default(),
        }
    }

    fn of_call(call: &FinishedCall<'a>) -> Self {
        Self {
            answered: call.response.model.as_deref(),
            tier: call.facts.request.openai_api_type.and(call.response.service_tier.as_deref()),
            error: call.outcome.error_type(),
            ..Self::of_request(call.facts)
        }
    }

    fn add_spender(&mut self, call: &FinishedCall<'a>, scope_keys: &'a [Key]) {
        self.agent = call.record.agent.as_deref();
        for (place, key) in self.scope.iter_mut().zip(scope_keys) {
            *place = call.record.scope.get(key.as_str()).map(|value| (key, value.as_str()));
        }
    }
}

impl Instruments {
    pub(crate) fn chunk_recorder(&self, facts: &CallFacts) -> ChunkRecorder {
        let series = self.series(facts, &ItemNames::of_request(facts), Standing::Served);
        ChunkRecorder(self.time_per_output_chunk.clone(), series.labels)
    }

    pub(crate) fn record_call(&self, call: &FinishedCall<'_>, ours: CallMetrics<'_>) {
        if ours.estimate.is_some() || ours.replaced.is_some() {
            self.record_estimates(call, &ours);
        }
        let mut names = ItemNames::of_call(call);
        let times = Sample {
            duration: ours.duration.map(|time| time.as_secs_f64()),
            time_to_first_chunk: ours.duration.and(call.ending.time_to_first_chunk).map(|time| time.as_secs_f64()),
            tokens: None,
            counted_as: ours.billing.map(|billing| (call.record.outcome, billing.as_str())),
        };
        names.add_spender(call, ours.scope_keys);
        if !ours.tokens || call.facts.is_poll() {
            return self.measure(call, &names, &Sums::default(), times);
        }
        let measure_item = |names: &ItemNames<'_>, item: &UsageItem, times| {
            let tokens = Some([item.tokens.input_tokens, item.tokens.output_tokens]);
            self.measure(call, names, &Sums::of(item), Sample { tokens, ..times });
        };
        measure_item(&names, &call.own_item(), times);
        for item in call.record.charges() {
            (names.asked_for, names.answered) = (item.model.as_deref(), item.model.as_deref());
            measure_item(&names, item, Sample::default());
        }
    }

    #[cold]
    fn record_estimates(&self, call: &FinishedCall<'_>, ours: &CallMetrics<'_>) {
        let mut names = ItemNames::of_call(call);
        names.add_spender(call, ours.scope_keys);
        let Series { mut labels, spender, .. } = self.series(call.facts, &names, standing_of(call));
        labels.extend(spender);
        for (counters, estimate) in [(&self.estimated, ours.estimate), (&self.replaced, ours.replaced)] {
            let Some(estimate) = estimate else { continue };
            counters.input.add(estimate.input_tokens, &labels);
            counters.output.add(estimate.output_tokens, &labels);
            estimate.cost_usd.inspect(|&cost| counters.cost.add(cost, &labels));
        }
    }

    fn measure(&self, call: &FinishedCall<'_>, names: &ItemNames<'_>, sums: &Sums, sample: Sample) {
        if standing_of(call) == Standing::Served {
            self.add(&MemoKey::of(names), || self.series(call.facts, names, Standing::Served), sums, sample);
        } else {
            // Not remembered, since a name that is `_OTHER` in a refused call can still get a place of its own.
            self.record(&self.series(call.facts, names, Standing::Refused), sums, &[sample]);
        }
    }

    fn series(&self, facts: &CallFacts, names: &ItemNames<'_>, standing: Standing) -> Series {
        let (mut call, seen) = (Attributes::with_capacity(7), &self.seen);
        call.put(OPERATION_NAME, names.operation);
        self.put_server(&mut call, &names.server, standing);
        call.put_some(REQUEST_MODEL, names.asked_for.map(|model| seen.request_models.label(model, standing)));
        call.put_some(RESPONSE_MODEL, names.answered.map(|model| seen.response_models.label(model, standing)));
        call.put_some(OPENAI_RESPONSE_SERVICE_TIER, names.tier.map(|tier| seen.tiers.label(tier, standing)));
        let call = call.named_for(self.conventions);

        let agent = names.agent.map(|name| KeyValue::new(AGENT_NAME, seen.agents.label(name, standing)));
        let mut spender = Vec::from_iter(agent);
        for (place, seen) in names.scope.iter().zip(&seen.scope_values) {
            if let Some((key, value)) = place
                && call.iter().chain(&spender).all(|label| label.key != **key)
            {
                spender.push(KeyValue::new((*key).clone(), seen.label(value, standing)));
            }
        }
        let operation = (!facts.is_poll()).then_some(facts.request.operation);
        Series { operation, labels: call, spender, error: self.error_label(names.error) }
    }
}

fn standing_of(call: &FinishedCall<'_>) -> Standing {
    let has_output = call.ending.output.is_some_and(|output| output.chunks > 0);
    let is_served = call.response.has_bill() || has_output || matches!(call.outcome, Outcome::Success);
    if is_served { Standing::Served } else { Standing::Refused }
}
