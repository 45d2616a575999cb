//! One budget's limits and sums, and the rule that lets a call through.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::Waker,
    time::{Duration, Instant},
};

use super::{
    Amounts, BudgetExceeded, Limit, Spent,
    totals::{from_picodollars, to_count},
    turn::TurnNumber,
};
use crate::model::ConfigError;

#[derive(Default)]
pub(super) struct Books {
    pub(super) max_picodollars: Option<i128>,
    pub(super) max_tokens: Option<u64>,
    pub(super) max_calls: Option<u64>,
    pub(super) max_calls_in_flight: Option<u64>,
    pub(super) max_wait: Option<Duration>,
    pub(super) allows_unpriced: bool,
    /// A builder cannot return an error, so a bad amount makes the budget refuse with it.
    pub(super) bad_limit: Option<ConfigError>,
    pub(super) bad_spend: Option<ConfigError>,
    pub(super) spent: Amounts,
    pub(super) held: Amounts,
    /// When the user last replaced the dollars, and the tokens. An estimate from before then is not in the sum.
    dollars_set_at: Option<Instant>,
    tokens_set_at: Option<Instant>,
    /// The calls that wait for room.
    pub(super) queue: BTreeMap<TurnNumber, Waker>,
}

/// What keeps a call out of one budget.
pub(super) struct Obstacle {
    pub(super) limit: Limit,
    /// Whether it goes away when running calls end.
    pub(super) can_retry: bool,
    pub(super) can_wait: bool,
}

impl Books {
    /// The picodollars and the tokens of `amounts` that count towards the limits.
    fn counted(&self, amounts: Amounts) -> (i128, u64) {
        let guesses = if self.allows_unpriced { Amounts::default() } else { amounts };
        (amounts.picodollars + guesses.estimated_picodollars, to_count(amounts.tokens + guesses.estimated_tokens))
    }

    pub(super) fn needs_price(&self) -> bool {
        self.max_picodollars.is_some() && !self.allows_unpriced
    }

    /// The limit on dollars or tokens that `amounts` reach. No limit on dollars applies to a free call.
    fn limit_reached_by(&self, amounts: Amounts, is_free: bool) -> Option<Limit> {
        let (picodollars, tokens) = self.counted(amounts);
        let dollars = self.max_picodollars.filter(|&limit| picodollars >= limit && !is_free).map(from_picodollars);
        dollars.map(Limit::Usd).or(self.max_tokens.filter(|&limit| tokens >= limit).map(Limit::Tokens))
    }

    /// The limit that refuses a call whatever becomes of the calls in flight.
    pub(super) fn lasting_limit(&self, is_free: bool, held: Amounts) -> Option<Limit> {
        let calls = to_count(self.spent.calls + held.calls);
        (self.bad_limit.as_ref().or(self.bad_spend.as_ref()).cloned().map(Limit::Invalid))
            .or_else(|| self.limit_reached_by(self.spent, is_free))
            .or(self.max_calls.filter(|&limit| calls >= limit).map(Limit::Calls))
    }

    /// A call is let through while what is spent and what other calls hold are together under every limit, and no
    /// call with an earlier turn is waiting. `own` is the part of the holds that is this call's.
    pub(super) fn obstacle(&self, is_free: bool, own: Amounts, turn: Option<TurnNumber>) -> Option<Obstacle> {
        let held = self.held - own;
        if let Some(limit) = self.lasting_limit(is_free, held) {
            return Some(Obstacle { limit, can_retry: false, can_wait: false });
        }
        // An agent may hold a stream open while it makes another call, so waiting for that limit could deadlock.
        if let Some(limit) = self.max_calls_in_flight.filter(|&limit| to_count(held.calls_in_flight) >= limit) {
            return Some(Obstacle { limit: Limit::CallsInFlight(limit), can_retry: true, can_wait: false });
        }
        let is_behind = own == Amounts::default() && self.queue.keys().next().zip(turn).is_some_and(|it| *it.0 < it.1);
        let endless = Amounts { picodollars: i128::MAX, tokens: i128::MAX, ..Amounts::default() };
        let limit = self.limit_reached_by(if is_behind { endless } else { self.spent + held }, is_free)?;
        Some(Obstacle { limit, can_retry: true, can_wait: true })
    }

    pub(super) fn refusal(&self, limit: Limit, level: Arc<str>, can_retry: bool) -> BudgetExceeded {
        BudgetExceeded { limit, spent: self.spent(), level, can_retry }
    }

    pub(super) fn charge(&mut self, charge: Amounts, replaced: Option<(Amounts, Instant)>) {
        self.spent = self.spent + charge;
        let Some((estimate, charged_at)) = replaced else { return };
        if self.dollars_set_at <= Some(charged_at) {
            self.spent = self.spent - estimate.dollars();
        }
        if self.tokens_set_at <= Some(charged_at) {
            self.spent = self.spent - estimate.only_tokens();
        }
    }

    pub(super) fn set_picodollars(&mut self, picodollars: i128) {
        self.spent = Amounts { picodollars, ..self.spent - self.spent.dollars() };
        (self.dollars_set_at, self.bad_spend) = (Some(Instant::now()), None);
    }

    pub(super) fn set_tokens(&mut self, tokens: u64) {
        self.spent = Amounts { tokens: tokens.into(), ..self.spent - self.spent.only_tokens() };
        self.tokens_set_at = Some(Instant::now());
    }

    pub(super) fn spent(&self) -> Spent {
        let ((picodollars, tokens), held) = (self.counted(self.spent), self.counted(self.held));
        Spent {
            usd: from_picodollars(picodollars),
            tokens,
            calls: to_count(self.spent.calls + self.held.calls),
            calls_in_flight: to_count(self.held.calls_in_flight),
            estimated_usd: from_picodollars(picodollars - self.spent.picodollars),
            estimated_tokens: tokens - to_count(self.spent.tokens),
            held_usd: from_picodollars(held.0),
            held_tokens: held.1,
            unpriced_calls: to_count(self.spent.unpriced_calls),
            uncounted_calls: to_count(self.spent.uncounted_calls),
        }
    }
}
