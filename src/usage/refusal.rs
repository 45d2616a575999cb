//! What a budget says of itself, and of a call that it refuses.

use std::{error::Error, fmt, io, sync::Arc, time::Duration};

use serde::Serialize;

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
    /// Too many calls are in flight. The refusal ends when one of them does.
    CallsInFlight(u64),
    /// No budget is around the call, and [`Config::require_budget`](crate::Config::require_budget) asks for one.
    NoBudget,
    /// The budget was given a negative or NaN amount.
    Invalid(ConfigError),
}

/// The error of a model call that a [`Budget`](crate::Budget) refused.
///
/// Clients wrap it in their own errors, so look for it with [`find`](Self::find).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BudgetExceeded {
    /// The limit that was reached.
    pub limit: Limit,
    /// What had been spent by then.
    pub spent: Spent,
    /// Where the budget was put, such as `agent support` or `scope`.
    pub level: Arc<str>,
    /// Whether only calls in flight were in the way.
    pub(super) can_retry: bool,
}

impl BudgetExceeded {
    /// The `error.type` of a refused call, and the finish reason of its agent.
    pub(crate) const NAME: &str = "budget_exceeded";

    /// When to try again, if only calls in flight were in the way. `None` if the budget is spent.
    pub fn retry_after(&self) -> Option<Duration> {
        // Nobody knows when a running call will end, so this is only a pause that keeps retries from spinning.
        self.can_retry.then_some(Duration::from_secs(1))
    }

    pub(crate) fn for_lack_of_budget() -> Self {
        Self { limit: Limit::NoBudget, spent: Spent::default(), level: "".into(), can_retry: false }
    }
}

impl fmt::Display for BudgetExceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Spent { usd, tokens, calls, calls_in_flight, held_usd, held_tokens, .. } = self.spent;
        if self.limit != Limit::NoBudget {
            write!(f, "the budget of {} refused a model call: ", self.level)?;
        }
        match &self.limit {
            Limit::Usd(limit) if self.can_retry => {
                write!(f, "${usd} is spent, calls in flight hold ${held_usd}, and the limit is ${limit}")
            }
            Limit::Tokens(limit) if self.can_retry => {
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
            Limit::NoBudget => f.write_str(
                "a model call was refused because no budget is around it, which `Config::require_budget` forbids; a \
                 spawned task needs `with_context(current_context())`, and a Buffer needs a `CarryContextLayer`",
            ),
            Limit::Invalid(error) => error.fmt(f),
        }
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
