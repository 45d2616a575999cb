//! The metrics of what holds calls back: providers' rate limits, and budgets.

use std::{cmp::Ordering, time::Duration};

use opentelemetry::{Key, KeyValue, metrics::Meter};

use super::{
    Instruments,
    attributes::rename,
    labels::{Labels, Places, Standing},
    metrics::{REFUSALS, WAITS},
    names::REQUEST_MODEL,
    readings::Readings,
};
use crate::{
    model::{CallFacts, HeaderFacts, MemoKey, Quota},
    usage::{BudgetExceeded, Budgets, Limit, ScopeAttributes, WaitMeter},
};

const BUDGET_NAME: &str = "tower_genai.budget.name";
const BUDGET_LIMIT: &str = "tower_genai.budget.limit";
const QUOTA_KIND: &str = "tower_genai.rate_limit.kind";

pub(super) struct Gauges {
    /// Of tokens, and of requests.
    quotas: Readings<[Quota; 2]>,
    shares: Readings<f64>,
}

impl Gauges {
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
        Self { quotas, shares }
    }
}

/// A spent budget can refuse hundreds of tenants at once, so even a refusal's names have the places of served calls.
fn budget_labels<'a>(name: Option<&'a str>, limit: Option<&'a str>) -> Labels<'a> {
    let mut labels = Labels::new(Standing::Served);
    labels.put_in(Places::Many, BUDGET_NAME, name);
    labels.put_in(Places::Unneeded, BUDGET_LIMIT, limit);
    labels
}

impl Instruments {
    pub(crate) fn record_quota(&self, facts: &CallFacts, headers: &HeaderFacts, is_served: bool) {
        let (quotas, server, model) = ([headers.tokens, headers.requests], &facts.destination, &facts.request.model);
        let attributes = || {
            let mut labels = Labels::new(Standing::served_if(is_served));
            labels.put_destination(server);
            labels.put(REQUEST_MODEL, model.as_deref());
            let mut attributes = self.seen.attributes(&labels, &[]);
            rename(&mut attributes, self.conventions);
            attributes
        };
        if quotas != [Quota::default(); 2] {
            let key = MemoKey::of(&(&server.provider, &server.address, server.port, model, is_served));
            self.gauges.quotas.set(&key, attributes, quotas);
        }
    }

    pub(crate) fn record_shares(&self, budgets: &Budgets) {
        // Two budgets around one call can have one name.
        for (position, (name, limit, share)) in budgets.shares_used().enumerate() {
            let attributes = || self.seen.attributes(&budget_labels(Some(&name), Some(limit)), &[]);
            self.gauges.shares.set(&MemoKey::of(&(&name, limit, position)), attributes, share);
        }
    }

    pub(crate) fn record_refusal(
        &self,
        of: &BudgetExceeded,
        agent: Option<&str>,
        scope: &ScopeAttributes,
        keys: &[Key],
    ) {
        let mut labels = budget_labels(of.name(), Some(limit_name(&of.limit)));
        labels.put_spender(agent, scope, keys);
        self.series(&labels).record(&REFUSALS, 1.0);
    }
}

impl WaitMeter for Instruments {
    fn record_wait(&self, budget: Option<&str>, wait: Duration) {
        self.series(&budget_labels(budget, None)).record(&WAITS, wait.as_secs_f64());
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
