//! What a process and a [`Backend`] say to each other. Times are milliseconds since 1970, by the store's clock.

use std::{error::Error, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::usage::{Amounts, books::Books, period::now_ms, rules::Measures};

const PICO_IN_NANO: i128 = 1_000;
/// The largest integer that Lua and JavaScript hold exactly. It is nine million dollars.
const LARGEST: i128 = 1 << 53;

/// A database that keeps budgets for a [`BudgetStore`](crate::BudgetStore).
///
/// `src/usage/store/exchange.lua` is a whole implementation, and `docs/budgets.md` says what it stores.
pub trait Backend: Send + 'static {
    /// Names the store in errors, so it has no password.
    fn name(&self) -> String;

    /// Applies all of a request in one atomic step, or none of it. It runs on the store's own thread, and may block.
    ///
    /// # Errors
    ///
    /// If there is no answer within about two seconds. The request may have been applied.
    fn exchange(&mut self, request: &Request) -> Result<Response, Box<dyn Error + Send + Sync>>;
}

/// All that one process has to say at once.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Request {
    /// Random, and new for each [`BudgetStore`](crate::BudgetStore).
    pub process: Arc<str>,
    /// It rises with each request. One whose number is not above the last that was applied is late, and is ignored.
    pub number: u64,
    /// The last request that the store said it had applied. A store that has not applied it ignores this one.
    pub acknowledged: u64,
    /// When the request was sent, which is when to judge whether another process has been silent for too long. It is
    /// `None` just after an outage, in which the others could not renew their holds.
    pub judged_at: Option<i64>,
    /// The budgets that the changes and the calls refer to, by their index here.
    pub budgets: Vec<Presence>,
    /// To be applied first, in order.
    pub changes: Vec<Entry>,
    /// The calls that ask to be let through, in order.
    pub calls: Vec<Call>,
}

/// What a process has in one budget. It replaces what the process said before, and renews its holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Presence {
    /// The budget's period, time zone and name.
    #[serde(skip)]
    pub key: Arc<str>,
    /// The start and the end of the current period. The request is ignored if a new period is due and is not this one.
    pub period: Option<(i64, i64)>,
    /// Whether the limits on tokens and calls refill steadily, in a minute.
    pub is_rate: bool,
    /// What the process's running calls hold.
    pub held: Sums,
    /// When its oldest waiting call arrived, and what that wants. Later calls of other processes leave room for it.
    pub waiting: Option<(i64, Sums)>,
}

/// A change to one budget.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// An index of [`Request::budgets`].
    pub budget: usize,
    /// The request that first had this entry. If the store has applied that or a later one, it skips the entry.
    pub number: u64,
    /// When it happened. An entry from before the period is skipped, unless it sets limits.
    pub time: i64,
    /// What happened.
    pub change: Change,
}

/// What an [`Entry`] does.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Adds to what is spent.
    Charge(Sums),
    /// Takes back an estimate of the entry's time, unless what is spent has been set since. A rate keeps the estimate, and
    /// counts only what the budget's next charge has beyond it.
    Refund(Sums),
    /// Replaces these figures of what is spent.
    SetSpent(Figures),
    /// Starts again from nothing spent.
    Reset,
    /// Stores these limits, in place of those that calls bring.
    SetLimits(Figures),
    /// Removes the stored limits.
    ClearLimits,
    /// Gives this threshold, in millionths, to the process, unless another has it in this period.
    Pass(u32),
}

/// A call, which holds in all of its budgets or in none.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Call {
    /// When it first asked.
    pub arrived: i64,
    /// One for each budget.
    pub wants: Vec<Want>,
}

/// What a call wants of one budget.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Want {
    /// An index of [`Request::budgets`].
    pub budget: usize,
    /// What to hold.
    pub hold: Sums,
    /// The limits in the caller's code.
    pub limits: Figures,
    /// The most calls that may be in flight.
    pub max_calls_in_flight: Option<i64>,
    /// Whether the model's price is zero, so that no limit on dollars applies.
    pub is_free: bool,
    /// Whether estimates count towards the limits.
    pub counts_estimates: bool,
}

/// The store's answer.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Response {
    /// The store's clock.
    pub now: i64,
    /// The last request of this process that the store has applied. The lists are empty unless it is this one.
    pub applied: u64,
    /// For each call, the index of its first want that has no room. `None` if it now holds all that it wanted.
    pub blocked_by: Vec<Option<usize>>,
    /// How each budget stands afterwards.
    pub budgets: Vec<Balance>,
}

/// How a budget stands, over all processes.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Balance {
    /// What was spent in this period, with the holds of processes that fell silent as estimates.
    pub spent: Sums,
    /// What running calls hold.
    pub held: Sums,
    /// The stored limits.
    pub limits: Figures,
    /// When the period ends.
    pub period_end: Option<i64>,
    /// The tokens and the calls that a rate has yet to refill, times 60,000.
    pub owed: [i64; 2],
    /// The thresholds of this period, each with the process that has it.
    pub passed: Vec<(u32, String)>,
}

/// What is spent or held. An estimate is not part of the figure beside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are those of `Spent`")]
pub struct Sums {
    pub nanodollars: i64,
    pub estimated_nanodollars: i64,
    pub tokens: i64,
    pub estimated_tokens: i64,
    pub calls: i64,
    pub calls_in_flight: i64,
    pub unpriced_calls: i64,
    pub uncounted_calls: i64,
}

/// Any of the three things that a budget limits.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Figures {
    pub nanodollars: Option<i64>,
    pub tokens: Option<i64>,
    pub calls: Option<i64>,
}

pub(super) fn small(number: impl Into<i128>) -> i64 {
    number.into().clamp(-LARGEST, LARGEST) as i64
}

fn nanodollars(picodollars: i128) -> i64 {
    small((picodollars + picodollars.signum() * PICO_IN_NANO / 2) / PICO_IN_NANO)
}

impl From<Amounts> for Sums {
    fn from(amounts: Amounts) -> Self {
        Self {
            nanodollars: nanodollars(amounts.picodollars),
            estimated_nanodollars: nanodollars(amounts.estimated_picodollars),
            tokens: small(amounts.tokens),
            estimated_tokens: small(amounts.estimated_tokens),
            calls: small(amounts.calls),
            calls_in_flight: amounts.calls_in_flight,
            unpriced_calls: amounts.unpriced_calls,
            uncounted_calls: amounts.uncounted_calls,
        }
    }
}

impl From<Sums> for Amounts {
    fn from(sums: Sums) -> Self {
        Self {
            picodollars: i128::from(sums.nanodollars) * PICO_IN_NANO,
            estimated_picodollars: i128::from(sums.estimated_nanodollars) * PICO_IN_NANO,
            tokens: sums.tokens.into(),
            estimated_tokens: sums.estimated_tokens.into(),
            calls: sums.calls.into(),
            calls_in_flight: sums.calls_in_flight,
            unpriced_calls: sums.unpriced_calls,
            uncounted_calls: sums.uncounted_calls,
        }
    }
}

impl Figures {
    pub(super) fn of([picodollars, tokens, calls]: Measures) -> Self {
        Self { nanodollars: picodollars.map(nanodollars), tokens: tokens.map(small), calls: calls.map(small) }
    }

    pub(in crate::usage) fn one(measure: usize, amount: i128) -> Self {
        Self::of(std::array::from_fn(|it| (it == measure).then_some(amount)))
    }
}

impl Balance {
    /// Has a handle take on what the store said when its clock showed `now`.
    pub(super) fn show(&self, books: &mut Books, now: i64) {
        let [nanodollars, tokens, calls] =
            [self.limits.nanodollars, self.limits.tokens, self.limits.calls].map(|limit| limit.map(i128::from));
        books.stored_limits = [nanodollars.map(|limit| limit * PICO_IN_NANO), tokens, calls];
        (books.spent, books.held) = (self.spent.into(), self.held.into());
        books.owed = [0, self.owed[0].into(), self.owed[1].into()];
        books.passed = self.passed.iter().map(|&(millionths, _)| millionths).collect();
        (books.skew, books.refilled_at, books.period_end) = (now - now_ms(), now, self.period_end);
    }
}
