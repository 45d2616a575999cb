//! One budget's limits and sums, and the rule that lets a call through.
//!
//! A store applies the same rule. For a stored budget these books are what the store last said.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::Waker,
    time::{Duration, Instant},
};

use super::{
    Amounts, BudgetExceeded, Limit, Spent,
    period::{Calendar, MINUTE_MS, now_ms, time_of},
    refusal::Details,
    rules::{Measures, Rules},
    threshold::{Alert, MILLION, Threshold, ThresholdReached},
    totals::{from_picodollars, to_count},
    turn::TurnNumber,
};

const USUAL_WAIT: Duration = Duration::from_secs(60);
/// Nobody knows when a running call will end, so this is only a pause that keeps retries from spinning.
pub(super) const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Books {
    pub(super) name: Option<Arc<str>>,
    pub(super) rules: Rules,
    /// The limits that were set in the store, which replace those in code.
    pub(super) stored_limits: Measures,
    pub(super) calendar: Calendar,
    pub(super) spent: Amounts,
    pub(super) held: Amounts,
    /// The thresholds that were reached in this period.
    pub(super) passed: Vec<u32>,
    pub(super) clock: Clock,
    /// The tokens and the calls that a rate has yet to refill, times the milliseconds of a minute.
    pub(super) owed: [i128; 2],
    /// When the dollars, and the tokens, were last replaced. An estimate from before then is not in the sum.
    dollars_set_at: Option<Instant>,
    tokens_set_at: Option<Instant>,
    /// The calls that wait for room, and what each wants to hold.
    pub(super) queue: BTreeMap<TurnNumber, (Waker, Amounts)>,
}

/// Times are milliseconds since 1970.
#[derive(Default)]
pub(super) struct Clock {
    /// How far the store's clock is ahead of this machine's.
    pub(super) skew: i64,
    pub(super) refilled_at: i64,
    pub(super) period_end: Option<i64>,
}

/// What keeps a call out of one budget.
pub(super) struct Obstacle {
    pub(super) limit: Limit,
    /// Set if it goes away when running calls end or a rate refills.
    pub(super) retry_after: Option<Duration>,
    pub(super) can_wait: bool,
}

impl Books {
    /// Refills the rates, and starts a new period if this one is over.
    pub(super) fn advance(&mut self) {
        let (now, rates) = (now_ms() + self.clock.skew, self.rates());
        let elapsed = (now - std::mem::replace(&mut self.clock.refilled_at, now)).max(0);
        for (owed, rate) in self.owed.iter_mut().zip(rates) {
            *owed = rate.map_or(0, |rate| (*owed - i128::from(rate) * i128::from(elapsed)).max(0));
        }
        if self.clock.period_end.is_some_and(|end| end <= now) {
            self.restart();
        }
        if self.clock.period_end.is_none_or(|end| end <= now) {
            self.clock.period_end = self.calendar.bounds(now).map(|(_, end)| end);
        }
    }

    pub(super) fn restart(&mut self) {
        self.set_picodollars(0);
        self.set_tokens(0);
        self.spent.calls = 0;
        self.passed.clear();
    }

    fn limits(&self) -> Measures {
        self.stored_limits.or(self.rules.limits)
    }

    /// The tokens and the calls for a minute. A limit of zero never refills, and so is no rate.
    fn rates(&self) -> [Option<u64>; 2] {
        let Measures { tokens, calls, .. } = self.limits();
        [tokens, calls].map(|limit| limit.filter(|&limit| limit > 0 && self.calendar.is_rate()))
    }

    /// The limits that are no rates.
    fn allowance(&self) -> Measures {
        let (limits, is_allowance) = (self.limits(), |&limit: &u64| limit == 0 || !self.calendar.is_rate());
        Measures { tokens: limits.tokens.filter(is_allowance), calls: limits.calls.filter(is_allowance), ..limits }
    }

    pub(super) fn longest_wait(&self) -> Duration {
        self.rules.max_wait.unwrap_or(USUAL_WAIT)
    }

    /// The picodollars and the tokens of `amounts` that count towards the limits.
    fn counted(&self, amounts: Amounts) -> (i128, u64) {
        let guesses = if self.rules.allows_unpriced { Amounts::default() } else { amounts };
        (amounts.picodollars + guesses.estimated_picodollars, to_count(amounts.tokens + guesses.estimated_tokens))
    }

    pub(super) fn needs_price(&self) -> bool {
        self.limits().picodollars.is_some() && !self.rules.allows_unpriced
    }

    /// The limit on dollars or tokens that `amounts` reach. No limit on dollars applies to a free call.
    fn limit_reached_by(&self, amounts: Amounts, is_free: bool) -> Option<Limit> {
        let ((picodollars, tokens), limits) = (self.counted(amounts), self.allowance());
        let dollars = limits.picodollars.filter(|&limit| picodollars >= limit && !is_free).map(from_picodollars);
        dollars.map(Limit::Usd).or(limits.tokens.filter(|&limit| tokens >= limit).map(Limit::Tokens))
    }

    /// The limit that refuses a call whatever becomes of the calls in flight.
    pub(super) fn lasting_obstacle(&self, is_free: bool, held: Amounts) -> Option<Obstacle> {
        let calls = to_count(self.spent.calls + held.calls);
        let limit = (self.rules.problem().cloned().map(Limit::Invalid))
            .or_else(|| self.limit_reached_by(self.spent, is_free))
            .or(self.allowance().calls.filter(|&limit| calls >= limit).map(Limit::Calls))?;
        Some(Obstacle { limit, retry_after: None, can_wait: false })
    }

    /// A call is let through while what is spent and what other calls hold are together under every limit, each rate
    /// has room for all that it wants, and it is behind no waiting call. `own` is the part of the holds that is its own.
    pub(super) fn obstacle(&self, wanted: Amounts, own: Amounts, is_behind: bool) -> Option<Obstacle> {
        let (held, is_free) = (self.held - own, wanted.is_free());
        if let lasting @ Some(_) = self.lasting_obstacle(is_free, held) {
            return lasting;
        }
        // An agent may hold a stream open while it makes another call, so waiting for that limit could deadlock.
        if let Some(limit) = self.rules.max_calls_in_flight.filter(|&limit| to_count(held.calls_in_flight) >= limit) {
            return Some(Obstacle { limit: Limit::CallsInFlight(limit), retry_after: Some(PAUSE), can_wait: false });
        }
        let endless = Amounts { picodollars: i128::MAX, tokens: i128::MAX, ..Amounts::default() };
        let by_holds = self.limit_reached_by(if is_behind { endless } else { self.spent + held }, is_free);
        let by_rate = self.calendar.is_rate().then(|| self.rate_in_the_way(wanted, held, is_behind)).flatten();
        let (limit, pause) = by_rate.or(by_holds.map(|limit| (limit, PAUSE)))?;
        Some(Obstacle { limit, retry_after: Some(pause), can_wait: self.rules.max_wait != Some(Duration::ZERO) })
    }

    /// The rate that lacks room for longest, and how long that is. A call larger than a rate needs all of it.
    fn rate_in_the_way(&self, wanted: Amounts, held: Amounts, is_behind: bool) -> Option<(Limit, Duration)> {
        let needs = [(self.counted(wanted).1.into(), self.counted(held).1.into()), (wanted.calls, held.calls)];
        let shortfalls =
            [Limit::TokensPerMinute, Limit::CallsPerMinute].into_iter().enumerate().filter_map(|(index, limit)| {
                let (rate, (wanted, held)) = (self.rates()[index]?, needs[index]);
                let lacking =
                    self.owed[index] + (held + wanted.min(rate.into()) - i128::from(rate)) * i128::from(MINUTE_MS);
                let pause = Duration::from_millis(to_count(lacking / i128::from(rate) + 1)).max(PAUSE);
                (lacking > 0 || is_behind).then(|| (limit(rate), pause))
            });
        shortfalls.max_by_key(|&(_, pause)| pause)
    }

    pub(super) fn has_earlier_turn(&self, turn: Option<TurnNumber>) -> bool {
        self.queue.keys().next().zip(turn).is_some_and(|(&first, turn)| first < turn)
    }

    pub(super) fn refusal(&self, Obstacle { limit, retry_after, .. }: Obstacle, level: Arc<str>) -> BudgetExceeded {
        let details =
            Box::new(Details { name: self.name.clone(), retry_after, period_end: self.clock.period_end.map(time_of) });
        BudgetExceeded { limit, spent: self.spent(), level, details }
    }

    pub(super) fn charge(&mut self, charge: Amounts, replaced: Option<(Amounts, Instant)>) {
        self.spent = self.spent + charge;
        if self.calendar.is_rate() {
            self.owed[0] += i128::from(self.counted(charge).1) * i128::from(MINUTE_MS);
            self.owed[1] += charge.calls * i128::from(MINUTE_MS);
        }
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
        self.dollars_set_at = Some(Instant::now());
    }

    pub(super) fn set_tokens(&mut self, tokens: u64) {
        self.spent = Amounts { tokens: tokens.into(), ..self.spent - self.spent.only_tokens() };
        self.tokens_set_at = Some(Instant::now());
    }

    /// What is spent of dollars, tokens and calls, each beside its allowance.
    fn allowances_spent(&self) -> [(i128, Option<i128>); 3] {
        let ((picodollars, tokens), limits) = (self.counted(self.spent), self.allowance());
        [
            (picodollars, limits.picodollars),
            (tokens.into(), limits.tokens.map(Into::into)),
            (self.spent.calls, limits.calls.map(Into::into)),
        ]
    }

    /// A limit of zero is all used.
    pub(super) fn shares_used(&self) -> impl Iterator<Item = (&'static str, f64)> + use<> {
        let rates = self.owed.into_iter().zip(self.rates().map(|rate| Some(i128::from(rate?) * i128::from(MINUTE_MS))));
        let share = |(used, limit): (i128, Option<i128>)| {
            Some(if limit? == 0 { 1.0 } else { used.max(0) as f64 / limit? as f64 })
        };
        let shares = self.allowances_spent().into_iter().chain(rates).map(share);
        let names = ["usd", "tokens", "calls", "tokens_per_minute", "calls_per_minute"];
        names.into_iter().zip(shares).filter_map(|(name, share)| Some((name, share?)))
    }

    /// The hooks whose share of any allowance is spent, and that have not run in this period.
    pub(super) fn take_alerts(&mut self) -> Vec<Alert> {
        let pairs = self.allowances_spent();
        let is_reached = |millionths: u32| {
            let reaches = |spent: i128, limit: i128| {
                spent.saturating_mul(MILLION as i128) >= limit.saturating_mul(millionths.into())
            };
            pairs.iter().any(|&(spent, limit)| limit.is_some_and(|limit| reaches(spent, limit)))
        };
        let due = self
            .rules
            .thresholds
            .iter()
            .filter(|it| !self.passed.contains(&it.millionths) && is_reached(it.millionths));
        let alerts = Vec::from_iter(due.map(|&Threshold { millionths, ref hook }| {
            let reached = ThresholdReached {
                name: self.name.clone(),
                share: f64::from(millionths) / MILLION,
                spent: self.spent(),
            };
            Alert { millionths, hook: Arc::clone(hook), reached }
        }));
        self.passed.extend(alerts.iter().map(|alert| alert.millionths));
        alerts
    }

    pub(super) fn spent(&self) -> Spent {
        let ((picodollars, tokens), held) = (self.counted(self.spent), self.counted(self.held));
        Spent {
            usd: from_picodollars(picodollars),
            tokens,
            calls: to_count(self.spent.calls + self.held.calls),
            calls_in_flight: to_count(self.held.calls_in_flight),
            estimated_usd: from_picodollars(picodollars - self.spent.picodollars),
            estimated_tokens: tokens.saturating_sub(to_count(self.spent.tokens)),
            held_usd: from_picodollars(held.0),
            held_tokens: held.1,
            unpriced_calls: to_count(self.spent.unpriced_calls),
            uncounted_calls: to_count(self.spent.uncounted_calls),
        }
    }
}
