//! What a budget says of itself, and of a call that it refuses.

use std::{
    error::Error,
    fmt, io,
    sync::Arc,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use serde::Serialize;

use super::store::StoreError;
use crate::model::ConfigError;

/// What has been spent against a [`Budget`](crate::Budget).
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Spent {
    /// The cost in US dollars, with `estimated_usd`.
    pub usd: f64,
    /// Input and output tokens, with `estimated_tokens`.
    pub tokens: u64,
    /// The model calls that were let through, with those in flight.
    pub calls: u64,
    /// The model calls that have not ended.
    pub calls_in_flight: u64,
    /// The part of `usd` that is estimated, or at the fallback price.
    pub estimated_usd: f64,
    /// The part of `tokens` that is estimated.
    pub estimated_tokens: u64,
    /// The dollars that the calls in flight hold. They are not in `usd`.
    pub held_usd: f64,
    /// The tokens that the calls in flight hold. They are not in `tokens`.
    pub held_tokens: u64,
    /// The calls that ended without all of their cost.
    pub unpriced_calls: u64,
    /// The calls that ended without all of their tokens.
    pub uncounted_calls: u64,
}

/// Why a [`Budget`](crate::Budget) refuses. Each number is the limit that was set.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Limit {
    /// The dollars are spent, or held by calls in flight.
    Usd(f64),
    /// The tokens are spent, or held by calls in flight.
    Tokens(u64),
    /// The calls have been made.
    Calls(u64),
    /// The tokens for a minute have yet to refill.
    TokensPerMinute(u64),
    /// The calls for a minute have yet to refill.
    CallsPerMinute(u64),
    /// The budget's store is down, and the process has spent what it [may meanwhile](crate::BudgetStore::while_down).
    StoreDown(StoreError),
    /// Too many calls are in flight. The refusal ends when one of them does.
    CallsInFlight(u64),
    /// No budget is around the call, and [`Config::require_budget`](crate::Config::require_budget) asks for one.
    NoBudget,
    /// The budget was given a negative or NaN amount, or cannot be used as it is set up.
    Invalid(ConfigError),
}

/// The error of a model call that a [`Budget`](crate::Budget) refused.
///
/// Clients wrap it in their own errors, so look for it with [`find`](Self::find). See `docs/budgets.md`.
///
/// ```
/// use tower_genai::{Agent, Budget, BudgetExceeded, ModelCall, usage::Limit};
///
/// let call = || ModelCall::chat("candle", "phi-4").run_sync(|| Ok::<_, tower::BoxError>("Hello"));
/// let error = Agent::new("support").budget(Budget::new().calls(0)).run_sync(call).unwrap_err();
/// assert_eq!(BudgetExceeded::find(error.as_ref()).unwrap().limit, Limit::Calls(0));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BudgetExceeded {
    /// The limit that was reached.
    pub limit: Limit,
    /// What had been spent by then.
    pub spent: Spent,
    /// Where the budget was put, such as `agent support` or `scope`.
    pub level: Arc<str>,
    /// Boxed, so that a `Result` with this error stays small.
    pub(super) details: Box<Details>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Details {
    pub(super) name: Option<Arc<str>>,
    pub(super) retry_after: Option<Duration>,
    pub(super) period_end: Option<SystemTime>,
}

impl BudgetExceeded {
    /// The `error.type` of a refused call, and the finish reason of its agent.
    pub(crate) const NAME: &str = "budget_exceeded";

    /// When to try again, if only calls in flight, a rate or an outage was in the way. `None` if the budget is spent.
    pub fn retry_after(&self) -> Option<Duration> {
        self.details.retry_after
    }

    /// When the budget starts again, if it has a [period](crate::Budget::per).
    pub fn period_end(&self) -> Option<SystemTime> {
        self.details.period_end
    }

    /// The budget's [name](crate::Budget::name), if it has one.
    pub fn name(&self) -> Option<&str> {
        self.details.name.as_deref()
    }

    pub(crate) fn for_lack_of_budget() -> Self {
        Self { limit: Limit::NoBudget, spent: Spent::default(), level: "".into(), details: Box::default() }
    }
}

impl fmt::Display for BudgetExceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Spent { usd, tokens, calls, calls_in_flight, held_usd, held_tokens, .. } = self.spent;
        let (name, wait) = (self.name().map(|name| format!(" {name:?}")).unwrap_or_default(), self.retry_after());
        if self.limit != Limit::NoBudget {
            write!(f, "the budget{name} of {} refused a model call: ", self.level)?;
        }
        let seconds = wait.unwrap_or_default().as_secs_f64().ceil();
        match &self.limit {
            Limit::Usd(limit) if wait.is_some() => {
                write!(f, "${usd} is spent, calls in flight hold ${held_usd}, and the limit is ${limit}")
            }
            Limit::Tokens(limit) if wait.is_some() => {
                write!(f, "{tokens} tokens are spent, calls in flight hold {held_tokens}, and the limit is {limit}")
            }
            Limit::Usd(limit) => write!(f, "${usd} is spent, and the limit is ${limit}"),
            Limit::Tokens(limit) => write!(f, "{tokens} tokens are spent, and the limit is {limit}"),
            Limit::Calls(limit) => {
                write!(f, "{} been made, and the limit is {limit}", calls_that(calls, "has", "have"))
            }
            Limit::CallsInFlight(limit) => {
                write!(f, "{} in flight, and the limit is {limit}", calls_that(calls_in_flight, "is", "are"))
            }
            Limit::TokensPerMinute(limit) => {
                write!(f, "the limit is {limit} tokens a minute; try again in {seconds} s")
            }
            Limit::CallsPerMinute(limit) => write!(f, "the limit is {limit} calls a minute; try again in {seconds} s"),
            Limit::StoreDown(error) => error.fmt(f),
            Limit::NoBudget => f.write_str(
                "a model call was refused because no budget is around it, which `Config::require_budget` forbids; a \
                 spawned task needs `with_context(current_context())`, and a Buffer needs a `CarryContextLayer`",
            ),
            Limit::Invalid(error) => return error.fmt(f),
        }?;
        let period_end = self.period_end().filter(|_| wait.is_none()).and_then(|end| Timestamp::try_from(end).ok());
        period_end.map_or(Ok(()), |end| write!(f, " until {end}"))
    }
}

fn calls_that(count: u64, singular_verb: &str, plural_verb: &str) -> String {
    if count == 1 { format!("1 call {singular_verb}") } else { format!("{count} calls {plural_verb}") }
}

impl Error for BudgetExceeded {}

impl From<BudgetExceeded> for io::Error {
    fn from(refusal: BudgetExceeded) -> Self {
        Self::new(io::ErrorKind::QuotaExceeded, refusal)
    }
}

impl From<BudgetExceeded> for String {
    fn from(refusal: BudgetExceeded) -> Self {
        refusal.to_string()
    }
}
