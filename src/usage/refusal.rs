//! What a budget says of itself, and of a call that it refuses.

use std::{error::Error, fmt, sync::Arc};

use serde::Serialize;

use crate::model::ConfigError;

const ADVICE_ON_PRICES: &str = if cfg!(feature = "prices") {
    "name the provider of a proxy or an unknown host with `ChatLayer::provider`"
} else {
    "turn on the feature `prices`"
};

/// What has been spent against a [`Budget`](crate::Budget).
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Spent {
    /// The cost that is known, in US dollars.
    pub usd: f64,
    /// Input and output tokens.
    pub tokens: u64,
    /// The model calls that were let through, with those in flight.
    pub calls: u64,
    /// The model calls that have not ended.
    pub calls_in_flight: u64,
    /// The replies that are missing from `usd`, because they had no price or no usage.
    pub unpriced_calls: u64,
    /// The replies that are missing from `tokens`, because they had no usage.
    pub uncounted_calls: u64,
}

/// Why a [`Budget`](crate::Budget) refuses. Each number is the limit that was set.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Limit {
    /// The dollars are spent.
    Usd(f64),
    /// The tokens are spent.
    Tokens(u64),
    /// The calls have been made.
    Calls(u64),
    /// Too many calls are in flight. The refusal ends when one of them does.
    CallsInFlight(u64),
    /// The dollar limit cannot be kept, since a reply had no price. This names its model, if that is known.
    Unpriced(Option<String>),
    /// The limit on tokens cannot be kept, since a reply had no usage.
    Uncounted,
    /// The budget was given a negative or NaN amount.
    Invalid(ConfigError),
}

/// The error of a model call that a [`Budget`](crate::Budget) refused. Nothing was sent.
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
}

impl BudgetExceeded {
    /// The `error.type` of a refused call, and the finish reason of its agent.
    pub(crate) const NAME: &str = "budget_exceeded";
}

impl fmt::Display for BudgetExceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Spent { usd, tokens, calls, calls_in_flight, .. } = self.spent;
        write!(f, "the budget of {} refused a model call: ", self.level)?;
        match &self.limit {
            Limit::Usd(limit) => write!(f, "${usd} is spent, and the limit is ${limit}"),
            Limit::Tokens(limit) => write!(f, "{tokens} tokens are spent, and the limit is {limit}"),
            Limit::Calls(limit) => {
                write!(f, "{} been made, and the limit is {limit}", calls_that(calls, "has", "have"))
            }
            Limit::CallsInFlight(limit) => {
                write!(f, "{} in flight, and the limit is {limit}", calls_that(calls_in_flight, "is", "are"))
            }
            Limit::Unpriced(model) => write!(
                f,
                "a reply of {} had no price or no usage, so more than ${usd} may be spent; {ADVICE_ON_PRICES}, \
                 give the model a price with `Config::price`, or say `Budget::allow_unpriced`",
                model.as_deref().unwrap_or("an unnamed model"),
            ),
            Limit::Uncounted => write!(
                f,
                "a reply had no usage, so more than {tokens} tokens may be spent; ask streams for theirs with \
                 `ChatLayer::include_usage(true)`, or say `Budget::allow_unpriced`",
            ),
            Limit::Invalid(error) => error.fmt(f),
        }
    }
}

fn calls_that(count: u64, singular_verb: &str, plural_verb: &str) -> String {
    if count == 1 { format!("1 call {singular_verb}") } else { format!("{count} calls {plural_verb}") }
}

impl Error for BudgetExceeded {}
