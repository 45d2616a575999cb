//! The metrics of what holds calls back: providers' rate limits, and budgets.

use std::{cmp::Ordering, time::Duration};

use opentelemetry::{
    Key, KeyValue,
    metrics::{Counter, Histogram, Meter},
};

use super::{
    Attributes, Instruments,
    instruments::SECONDS,
    labels::{ScopeLabels, Standing},
    metrics::Server,
    names::{AGENT_NAME, REQUEST_MODEL},
    readings::Readings,
};
use crate::{
    model::{CallFacts, HeaderFacts, MemoKey, Quota},
    usage::{BudgetExceeded, Budgets, Limit, ScopeAttributes, WaitMeter},
};

const BUDGET_NAME: &str = "tower_genai.budget.name";
const BUDGET_LIMIT: &str = "tower_genai.budget.limit";
const QUOTA_KIND: &str = "tower_genai.rate_limit.kind";

pub(super) struct LimitInstruments {
    /// Of tokens, and of requests.
    quotas: Readings<[Quota; 2]>,
    shares: Readings<f64>,
    refusals: Counter<u64>,
    waits: Histogram<f64>,
    budget_names: ScopeLabels,
}

impl LimitInstruments {
    pub(super) fn new(meter: &Meter) -> Self {
        let gauge = |name, about| meter.f64_observable_gauge(name).with_description(about);
        let (quotas, shares) = (Readings::new(|_, _| Ordering::Equal), Readings::new(f64::total_cmp));
        let by_kind = |figure: fn(Quota) -> Option<u64>| {
            move |quotas: &[Quota; 2]| {
                let kinds = ["tokens", "requests"].into_iter().zip(quotas.map(figure));
                kinds.filter_map(|(kind, count)| Some((Some(KeyValue::new(QUOTA_KIND, kind)), count? as f64)))
            }
        };
        let remaining = gauge("tower_genai.rate_limit.remaining", "What is left of a provider's rate limit.");
        quotas.show_on(remaining, false, by_kind(|quota| quota.remaining));
        let limit = gauge("tower_genai.rate_limit.limit", "The size of a provider's rate limit.");
        quotas.show_on(limit, true, by_kind(|quota| quota.limit));
        let share = gauge("tower_genai.budget.utilization", "The share that is used of a named budget's limit.");
        shares.show_on(share.with_unit("1"), true, |&share| [(None, share)]);

        let refusals = meter.u64_counter("tower_genai.budget.refusals").with_unit("{call}");
        let waits = meter.f64_histogram("tower_genai.budget.wait.duration").with_boundaries(SECONDS.to_vec());
        Self {
            quotas,
            shares,
            refusals: refusals.with_description("Model calls that a budget refused.").build(),
            waits: waits.with_unit("s").with_description("How long model calls waited for room in a budget.").build(),
            budget_names: ScopeLabels::default(),
        }
    }

    fn name_label(&self, name: &str) -> KeyValue {
        KeyValue::new(BUDGET_NAME, self.budget_names.label(name, Standing::Served))
    }
}

impl Instruments {
    pub(crate) fn record_quota(&self, facts: &CallFacts, headers: &HeaderFacts, is_served: bool) {
        let quotas = [headers.tokens, headers.requests];
        if quotas == [Quota::default(); 2] {
            return;
        }
        let (server, model) = (Server::of(&facts.destination), facts.request.model.as_deref());
        let labels = || {
            let (mut labels, standing) =
                (Attributes::default(), if is_served { Standing::Served } else { Standing::Refused });
            self.put_server(&mut labels, &server, standing);
            labels.put_some(REQUEST_MODEL, model.map(|model| self.seen.request_models.label(model, standing)));
            labels.named_for(self.conventions)
        };
        self.limits.quotas.set(&MemoKey::of(&(&server, model, is_served)), labels, quotas);
    }

    pub(crate) fn record_shares(&self, budgets: &Budgets) {
        // Two budgets around one call can have one name.
        for (position, (name, limit, share)) in budgets.shares_used().enumerate() {
            let labels = || vec![self.limits.name_label(&name), KeyValue::new(BUDGET_LIMIT, limit)];
            self.limits.shares.set(&MemoKey::of(&(&name, limit, position)), labels, share);
        }
    }

    /// A spent budget can refuse hundreds of tenants at once, so these names have the places of served calls.
    pub(crate) fn record_refusal(
        &self,
        refusal: &BudgetExceeded,
        agent: Option<&str>,
        (scope, keys): (&ScopeAttributes, &[Key]),
    ) {
        let mut labels = vec![KeyValue::new(BUDGET_LIMIT, limit_name(&refusal.limit))];
        labels.extend(refusal.name().map(|name| self.limits.name_label(name)));
        labels.extend(agent.map(|name| KeyValue::new(AGENT_NAME, self.seen.agents.label(name, Standing::Served))));
        for (key, seen) in keys.iter().zip(&self.seen.scope_values) {
            let value = scope.get(key.as_str()).filter(|_| labels.iter().all(|label| label.key != *key));
            labels.extend(value.map(|value| KeyValue::new(key.clone(), seen.label(&value.as_str(), Standing::Served))));
        }
        self.limits.refusals.add(1, &labels);
    }
}

impl WaitMeter for Instruments {
    fn record_wait(&self, budget: Option<&str>, wait: Duration) {
        self.limits.waits.record(wait.as_secs_f64(), budget.map(|name| self.limits.name_label(name)).as_slice());
    }
}

fn limit_name(limit: &Limit) -> &'static str {
    match limit {
        Limit::Usd(_) => "usd",
        Limit::Tokens(_) => "tokens",
        Limit::Calls(_) => "calls",
        Limit::TokensPerMinute(_) => "tokens_per_minute",
        Limit::CallsPerMinute(_) => "calls_per_minute",
        Limit::CallsInFlight(_) => "calls_in_flight",
        Limit::StoreDown(_) => "store_down",
        Limit::NoBudget => "no_budget",
        Limit::Invalid(_) => "invalid",
    }
}
