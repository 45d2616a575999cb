//! Adding records up.

use std::ops::{Add, Sub};

use serde::Serialize;

use super::{Account, UsageRecord};

/// Costs are added in whole picodollars, so that moving one between sums leaves no rounding error.
const PICODOLLARS: f64 = 1e12;

/// An endless amount stops at one that still leaves room for sums.
pub(super) fn to_picodollars(usd: f64) -> i128 {
    (usd * PICODOLLARS).round().min(1e30) as i128
}

pub(super) fn from_picodollars(picodollars: i128) -> f64 {
    picodollars as f64 / PICODOLLARS
}

/// What the model calls in a level have been billed so far. See [`Handle::usage`](crate::Handle::usage).
///
/// It covers sub-agents, and attempts that were discarded. See `docs/billing.md`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// # async fn agent_loop() -> Result<(), tower::BoxError> { Ok(()) }
/// use tower_genai::{Agent, Config};
///
/// let agent = Agent::new("support").config(Config::new().count_usage(true));
/// let (answer, totals) = agent.run_with_usage(agent_loop()).await;
/// println!("it cost at least ${}", totals?.known_cost_usd);
/// # answer }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// All input tokens, including those read from and written to a cache.
    pub input_tokens: u64,
    /// All output tokens, including reasoning.
    pub output_tokens: u64,
    /// The share of the input that was read from a cache.
    pub cache_read_tokens: u64,
    /// The share of the input that was written to a cache.
    pub cache_write_tokens: u64,
    /// The share of the output that was reasoning.
    pub reasoning_tokens: u64,
    /// The cost in US dollars, unless there are `unpriced_calls`.
    pub cost_usd: Option<f64>,
    /// The part of the cost that is known, which is a lower bound.
    pub known_cost_usd: f64,
    /// The calls that generate output, with those that failed or are open. Embeddings and reranks are not among them.
    pub llm_requests: u64,
    /// The calls whose tokens are missing or short: they are still open, were dropped, broke, or gave no usage.
    pub unreported_calls: u64,
    /// The calls whose cost is missing or short.
    pub unpriced_calls: u64,
    /// The input tokens that the [estimates](super::Estimate) add to `input_tokens`.
    pub estimated_input_tokens: u64,
    /// The output tokens that the estimates add to `output_tokens`.
    pub estimated_output_tokens: u64,
    /// The dollars that the estimates add to `known_cost_usd`.
    pub estimated_cost_usd: f64,
}

impl Totals {
    /// Whether the token counts include every call that may have been billed.
    pub fn is_complete(&self) -> bool {
        self.unreported_calls == 0
    }
}

/// The error of [`Handle::usage`](crate::Handle::usage) when there are no totals to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "usage is not counted: either this code is outside such a level, or nothing asks for counting (an OpenTelemetry \
     provider, a Budget, Config::on_usage, Config::count_usage or TOWER_GENAI_COUNT_USAGE)"
)]
#[non_exhaustive]
pub struct NotCounted;

impl NotCounted {
    /// The totals of a level's account, if it has one.
    pub(crate) fn unless(account: Option<&Account>) -> Result<Totals, Self> {
        account.map(|account| account.sums().totals()).ok_or(Self)
    }
}

/// Defines a struct that is added and subtracted field by field.
macro_rules! summable {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq)]
        pub(crate) struct $name {
            $($(#[$field_doc])* pub(crate) $field: $type,)*
        }

        impl Add for $name {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { $($field: self.$field + other.$field,)* }
            }
        }

        impl Sub for $name {
            type Output = Self;

            fn sub(self, other: Self) -> Self {
                Self { $($field: self.$field - other.$field,)* }
            }
        }
    };
}

summable! {
    /// Tokens and cost. The numbers are wide and signed, so that no sum overflows and any entry can be taken back.
    Spend {
        input_tokens: i128,
        output_tokens: i128,
        cache_read_tokens: i128,
        cache_write_tokens: i128,
        reasoning_tokens: i128,
        picodollars: i128,
        items_with_tokens: i64,
        items_with_cost: i64,
    }
}

summable! {
    /// Counts of calls, which stay the same when an attempt is discarded.
    CallCounts {
        llm_requests: i64,
        tool_calls: i64,
        /// Model calls that have not ended.
        open: i64,
        /// Model calls that have ended without all of their tokens.
        unreported: i64,
        /// Model calls that have ended without all of their cost.
        unpriced: i64,
    }
}

summable! {
    /// What a level has seen beneath it, or a change to that.
    Sums {
        kept: Spend,
        /// The share of `kept` that sub-agents spent.
        delegated: Spend,
        /// What attempts spent before or after a later one replaced them.
        discarded: Spend,
        /// What the estimates add to `kept` and `discarded`.
        estimated: Spend,
        calls: CallCounts,
        /// The share of `calls` that sub-agents made.
        delegated_calls: CallCounts,
    }
}

summable! {
    /// What a budget counts: what is spent, what is held, or a change to either.
    Amounts {
        picodollars: i128,
        estimated_picodollars: i128,
        tokens: i128,
        estimated_tokens: i128,
        calls: i128,
        calls_in_flight: i64,
        unpriced_calls: i64,
        uncounted_calls: i64,
    }
}

impl Amounts {
    pub(super) fn of(sums: &Sums) -> Self {
        Self {
            picodollars: sums.kept.picodollars,
            estimated_picodollars: sums.estimated.picodollars,
            tokens: sums.kept.input_tokens + sums.kept.output_tokens,
            estimated_tokens: sums.estimated.input_tokens + sums.estimated.output_tokens,
            unpriced_calls: sums.calls.unpriced,
            uncounted_calls: sums.calls.unreported,
            ..Self::default()
        }
    }

    pub(super) fn is_free(self) -> bool {
        self.picodollars + self.estimated_picodollars == 0
    }

    /// The part that is about one of a budget's measures.
    pub(super) fn only(self, measure: usize) -> Self {
        let Self { picodollars, estimated_picodollars, unpriced_calls, calls, .. } = self;
        let dollars = Self { picodollars, estimated_picodollars, unpriced_calls, ..Self::default() };
        [dollars, self.spending() - dollars, Self { calls, ..Self::default() }][measure]
    }

    /// The dollars and the tokens, without the calls.
    pub(crate) fn spending(self) -> Self {
        Self { calls: 0, calls_in_flight: 0, ..self }
    }

    /// A hold that is also large enough for the call that `other` is held for.
    pub(super) fn at_least(self, other: Self) -> Self {
        let total = |it: Self| it.picodollars + it.estimated_picodollars;
        let Self { picodollars, estimated_picodollars, .. } = if total(other) > total(self) { other } else { self };
        Self { picodollars, estimated_picodollars, tokens: self.tokens.max(other.tokens), ..self }
    }
}

pub(super) fn to_count(sum: impl Into<i128>) -> u64 {
    sum.into().clamp(0, u64::MAX.into()) as u64
}

impl Spend {
    fn of(record: &UsageRecord) -> Self {
        let count = |tokens: Option<u64>| i128::from(tokens.unwrap_or(0));
        let items = record.items.iter().map(|item| Self {
            input_tokens: count(item.tokens.input_tokens),
            output_tokens: count(item.tokens.output_tokens),
            cache_read_tokens: count(item.tokens.cache_read_tokens),
            cache_write_tokens: count(item.tokens.cache_write_tokens),
            reasoning_tokens: count(item.tokens.reasoning_tokens),
            picodollars: item.cost_usd.map_or(0, to_picodollars),
            items_with_tokens: item.tokens.is_reported().into(),
            items_with_cost: item.cost_usd.is_some().into(),
        });
        items.fold(Self::default(), Add::add)
    }

    /// Input and output, if any call reported them.
    pub(crate) fn tokens(&self) -> Option<(u64, u64)> {
        (self.items_with_tokens > 0).then(|| (to_count(self.input_tokens), to_count(self.output_tokens)))
    }

    /// The known part of the cost, if any call had one.
    pub(crate) fn cost_usd(&self) -> Option<f64> {
        (self.items_with_cost > 0).then(|| from_picodollars(self.picodollars))
    }
}

impl Sums {
    pub(super) fn of(record: &UsageRecord) -> Self {
        let is_priced = record.is_complete && record.cost_usd().is_some();
        let calls = CallCounts {
            unreported: (!record.is_complete).into(),
            unpriced: (!is_priced).into(),
            ..CallCounts::default()
        };
        let estimated = record.estimate.map(|estimate| Spend {
            input_tokens: estimate.input_tokens.into(),
            output_tokens: estimate.output_tokens.into(),
            picodollars: estimate.cost_usd.map_or(0, to_picodollars),
            items_with_tokens: (estimate.input_tokens + estimate.output_tokens > 0).into(),
            items_with_cost: estimate.cost_usd.is_some().into(),
            ..Spend::default()
        });
        Self { kept: Spend::of(record), estimated: estimated.unwrap_or_default(), calls, ..Self::default() }
    }

    pub(crate) fn totals(&self) -> Totals {
        let (billed, calls) = (self.kept + self.discarded, self.calls);
        let (known_cost_usd, unpriced_calls) =
            (billed.cost_usd().unwrap_or(0.0), to_count(calls.unpriced + calls.open));
        Totals {
            input_tokens: to_count(billed.input_tokens),
            output_tokens: to_count(billed.output_tokens),
            cache_read_tokens: to_count(billed.cache_read_tokens),
            cache_write_tokens: to_count(billed.cache_write_tokens),
            reasoning_tokens: to_count(billed.reasoning_tokens),
            cost_usd: (unpriced_calls == 0).then_some(known_cost_usd),
            known_cost_usd,
            llm_requests: to_count(calls.llm_requests),
            unreported_calls: to_count(calls.unreported + calls.open),
            unpriced_calls,
            estimated_input_tokens: to_count(self.estimated.input_tokens),
            estimated_output_tokens: to_count(self.estimated.output_tokens),
            estimated_cost_usd: from_picodollars(self.estimated.picodollars),
        }
    }
}
