//! One budget's limits and sums, and the rule that lets a call through.
//!
//! A store applies the same rule. For a stored budget these books are what the store last said.

use std::{
    collections::BTreeMap,
    mem::replace,
    sync::Arc,
    task::Waker,
    time::{Duration, Instant},
};

use super::{
    Amounts, Limit, Spent,
    period::{Calendar, MINUTE_MS, now_ms},
    rules::{Alert, CALLS, DOLLARS, MILLION, Measures, Rules, TOKENS, ThresholdReached},
    totals::{from_picodollars, to_count},
    turn::TurnNumber,
};

const USUAL_WAIT: Duration = Duration::from_secs(60);
/// Nobody knows when a running call will end, so this is only a pause that keeps retries from spinning.
pub(super) const PAUSE: Duration = Duration::from_secs(1);
const MINUTE: i128 = MINUTE_MS as i128;

/// Times are milliseconds since 1970.
#[derive(Default)]
pub(super) struct Books {
    pub(super) name: Option<Arc<str>>,
    pub(super) rules: Rules,
    /// The limits that were set in the store, which replace those in code.
    pub(super) stored_limits: Measures,
    pub(super) calendar: Calendar,
    pub(super) period_end: Option<i64>,
    pub(super) spent: Amounts,
    pub(super) held: Amounts,
    /// The thresholds that were reached in this period.
    pub(super) passed: Vec<u32>,
    /// How far the store's clock is ahead of this machine's.
    pub(super) skew: i64,
    /// What the rate of each measure has yet to refill, times the milliseconds of a minute.
    pub(super) owed: [i128; 3],
    pub(super) refilled_at: i64,
    /// When each measure was last replaced. An estimate from before then is not in the sum.
    pub(super) set_at: [Option<Instant>; 3],
    /// The calls that wait for room, and what each wants to hold.
    pub(super) queue: BTreeMap<TurnNumber, (Waker, Amounts)>,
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
        let now = now_ms() + self.skew;
        let elapsed = i128::from(now - replace(&mut self.refilled_at, now)).max(0);
        for measure in [TOKENS, CALLS] {
            self.owed[measure] = self.rate(measure).map_or(0, |rate| (self.owed[measure] - rate * elapsed).max(0));
        }
        if self.period_end.take_if(|end| *end <= now).is_some() {
            self.restart();
        }
        self.period_end = self.period_end.or_else(|| Some(self.calendar.bounds(now)?.1));
    }

    /// The period is fixed at once, so that what is spent already ends with it even if no call comes before then.
    pub(super) fn follow(&mut self, calendar: Calendar) {
        (self.calendar, self.period_end) = (calendar, None);
        self.advance();
    }

    pub(super) fn restart(&mut self) {
        (self.spent, self.passed, self.set_at) = (Amounts::default(), Vec::new(), [Some(Instant::now()); 3]);
    }

    fn limit(&self, measure: usize) -> Option<i128> {
        self.stored_limits[measure].or(self.rules.limits[measure])
    }

    /// The tokens or the calls for a minute. A limit of zero never refills, and so is no rate.
    fn rate(&self, measure: usize) -> Option<i128> {
        self.limit(measure).filter(|&limit| self.calendar.is_rate() && measure != DOLLARS && limit > 0)
    }

    /// A limit that is no rate.
    fn allowance(&self, measure: usize) -> Option<i128> {
        self.limit(measure).filter(|_| self.rate(measure).is_none())
    }

    pub(super) fn longest_wait(&self) -> Duration {
        self.rules.max_wait.unwrap_or(USUAL_WAIT)
    }

    /// `amounts` without the estimates that this budget leaves out.
    pub(super) fn counted(&self, amounts: Amounts) -> Amounts {
        let known = Amounts { estimated_picodollars: 0, estimated_tokens: 0, ..amounts };
        if self.rules.allows_unpriced { known } else { amounts }
    }

    /// What `amounts` take of each limit.
    fn used(&self, amounts: Amounts) -> [i128; 3] {
        let it = self.counted(amounts);
        [it.picodollars + it.estimated_picodollars, (it.tokens + it.estimated_tokens).max(0), it.calls.max(0)]
    }

    pub(super) fn needs_price(&self) -> bool {
        self.limit(DOLLARS).is_some() && !self.rules.allows_unpriced
    }

    /// The allowance that `used` reaches. No limit on dollars applies to a free call.
    fn allowance_reached(&self, used: [i128; 3], is_free: bool) -> Option<Limit> {
        let reached = |measure: usize| self.allowance(measure).filter(|&limit| used[measure] >= limit);
        (reached(DOLLARS).filter(|_| !is_free).map(|limit| Limit::Usd(from_picodollars(limit))))
            .or_else(|| reached(TOKENS).map(|limit| Limit::Tokens(to_count(limit))))
            .or_else(|| reached(CALLS).map(|limit| Limit::Calls(to_count(limit))))
    }

    pub(super) fn problem(&self) -> Option<Obstacle> {
        Some(Obstacle {
            limit: Limit::Invalid(self.rules.problems.first()?.clone()),
            retry_after: None,
            can_wait: false,
        })
    }

    /// The limit that refuses a call whatever becomes of the calls in flight.
    pub(super) fn lasting_obstacle(&self, is_free: bool, held_calls: i128) -> Option<Obstacle> {
        let limit =
            self.allowance_reached(self.used(Amounts { calls: self.spent.calls + held_calls, ..self.spent }), is_free);
        self.problem().or(limit.map(|limit| Obstacle { limit, retry_after: None, can_wait: false }))
    }

    /// A call is let through while what is spent and what other calls hold are together under every limit, each rate
    /// has room for all that it wants, and it is behind no waiting call. `own` is the part of the holds that is its own.
    pub(super) fn obstacle(&self, wanted: Amounts, own: Amounts, is_behind: bool) -> Option<Obstacle> {
        let (held, is_free) = (self.held - own, wanted.is_free());
        if let lasting @ Some(_) = self.lasting_obstacle(is_free, held.calls) {
            return lasting;
        }
        // An agent may hold a stream open while it makes another call, so waiting for that limit could deadlock.
        if let Some(limit) = self.rules.max_calls_in_flight.filter(|&limit| to_count(held.calls_in_flight) >= limit) {
            return Some(Obstacle { limit: Limit::CallsInFlight(limit), retry_after: Some(PAUSE), can_wait: false });
        }
        let used = if is_behind { [i128::MAX, i128::MAX, 0] } else { self.used(self.spent + held) };
        let by_rate = self.calendar.is_rate().then(|| self.rate_in_the_way(wanted, held, is_behind)).flatten();
        let (limit, pause) = by_rate.or_else(|| Some((self.allowance_reached(used, is_free)?, PAUSE)))?;
        Some(Obstacle { limit, retry_after: Some(pause), can_wait: self.rules.max_wait != Some(Duration::ZERO) })
    }

    /// The rate that lacks room for longest, and how long that is. A call larger than a rate needs all of it.
    fn rate_in_the_way(&self, wanted: Amounts, held: Amounts, is_behind: bool) -> Option<(Limit, Duration)> {
        let (wanted, held) = (self.used(wanted), self.used(held));
        let shortfall = |measure: usize, limit: fn(u64) -> Limit| {
            let rate = self.rate(measure)?;
            let lacking = self.owed[measure] + (held[measure] + wanted[measure].min(rate) - rate) * MINUTE;
            let pause = Duration::from_millis(to_count(lacking / rate + 1)).max(PAUSE);
            (lacking > 0 || is_behind).then(|| (limit(to_count(rate)), pause))
        };
        let shortfalls = [shortfall(TOKENS, Limit::TokensPerMinute), shortfall(CALLS, Limit::CallsPerMinute)];
        shortfalls.into_iter().flatten().max_by_key(|&(_, pause)| pause)
    }

    pub(super) fn has_earlier_turn(&self, turn: Option<TurnNumber>) -> bool {
        self.queue.keys().next().zip(turn).is_some_and(|(&first, turn)| first < turn)
    }

    pub(super) fn charge(&mut self, charge: Amounts, replaced: Option<(Amounts, Instant)>) {
        self.spent = self.spent + charge;
        if self.calendar.is_rate() {
            // An estimate may have refilled by now, so a smaller bill gives nothing back.
            let (used, counted) = (self.used(charge), self.used(replaced.map(|it| it.0).unwrap_or_default()));
            [TOKENS, CALLS].into_iter().for_each(|it| self.owed[it] += (used[it] - counted[it]).max(0) * MINUTE);
        }
        let Some((estimate, charged_at)) = replaced else { return };
        for measure in [DOLLARS, TOKENS].into_iter().filter(|&measure| self.set_at[measure] <= Some(charged_at)) {
            self.spent = self.spent - estimate.only(measure);
        }
    }

    /// Replaces what is spent of one measure, with its estimates or the calls in flight.
    pub(super) fn set_spent(&mut self, measure: usize, amount: i128) {
        let new =
            Amounts { picodollars: amount, tokens: amount, calls: amount - self.held.calls, ..Amounts::default() };
        self.spent = self.spent - self.spent.only(measure) + new.only(measure);
        self.set_at[measure] = Some(Instant::now());
    }

    /// A limit of zero is all used.
    pub(super) fn shares_used(&self) -> impl Iterator<Item = (&'static str, f64)> + use<> {
        let used = self.used(self.spent);
        let share = |used: i128, limit: i128| if limit == 0 { 1.0 } else { used.max(0) as f64 / limit as f64 };
        let of_limit = |measure: usize| match (self.limit(measure)?, self.rate(measure)) {
            (limit, None) => Some((["usd", "tokens", "calls"][measure], share(used[measure], limit))),
            (rate, _) if measure == TOKENS => Some(("tokens_per_minute", share(self.owed[TOKENS], rate * MINUTE))),
            (rate, _) => Some(("calls_per_minute", share(self.owed[CALLS], rate * MINUTE))),
        };
        [DOLLARS, TOKENS, CALLS].map(of_limit).into_iter().flatten()
    }

    /// The hooks whose share of any allowance is spent, and that have not run in this period.
    pub(super) fn take_alerts(&mut self) -> Vec<Alert> {
        let used = self.used(self.spent).map(|used| used.saturating_mul(MILLION as i128));
        let is_reached = |millionths: u32| {
            (0..3).any(|it| self.allowance(it).is_some_and(|limit| used[it] >= limit.saturating_mul(millionths.into())))
        };
        let new = self.rules.thresholds.iter().filter(|it| !self.passed.contains(&it.millionths));
        let alerts = Vec::from_iter(new.filter(|it| is_reached(it.millionths)).map(|threshold| {
            let share = f64::from(threshold.millionths) / MILLION;
            Alert(threshold.clone(), ThresholdReached { name: self.name.clone(), share, spent: self.spent() })
        }));
        self.passed.extend(alerts.iter().map(|alert| alert.0.millionths));
        alerts
    }

    pub(super) fn spent(&self) -> Spent {
        let (spent, held) = (self.used(self.spent), self.used(self.held));
        Spent {
            usd: from_picodollars(spent[DOLLARS]),
            tokens: to_count(spent[TOKENS]),
            calls: to_count(self.spent.calls + self.held.calls),
            calls_in_flight: to_count(self.held.calls_in_flight),
            estimated_usd: from_picodollars(spent[DOLLARS] - self.spent.picodollars),
            estimated_tokens: to_count(spent[TOKENS]).saturating_sub(to_count(self.spent.tokens)),
            held_usd: from_picodollars(held[DOLLARS]),
            held_tokens: to_count(held[TOKENS]),
            unpriced_calls: to_count(self.spent.unpriced_calls),
            uncounted_calls: to_count(self.spent.uncounted_calls),
        }
    }
}
