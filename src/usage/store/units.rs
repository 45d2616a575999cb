//! Between a budget's books and a store's smaller integers.

use std::sync::Arc;

use super::protocol::{Balance, Figures, Sums};
use crate::usage::{
    Amounts,
    books::{Books, Clock},
    period::{Calendar, now_ms},
    rules::Measures,
    totals::to_count,
};

const PICO_IN_NANO: i128 = 1_000;
/// The largest integer that Lua and JavaScript hold exactly. It is nine million dollars.
const LARGEST: i128 = 1 << 53;

/// Which budget of a store this is.
#[derive(Clone)]
pub(in crate::usage) struct Key {
    pub(in crate::usage) text: Arc<str>,
    pub(super) calendar: Calendar,
}

fn small(number: impl Into<i128>) -> i64 {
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

impl From<Measures> for Figures {
    fn from(Measures { picodollars, tokens, calls }: Measures) -> Self {
        Self { nanodollars: picodollars.map(nanodollars), tokens: tokens.map(small), calls: calls.map(small) }
    }
}

impl Books {
    /// No label has a colon, so no name can pass for another budget's.
    pub(in crate::usage) fn key(&self) -> Key {
        let text = format!("{}:{}", self.calendar.label(), self.name.as_deref().unwrap_or_default());
        Key { text: text.into(), calendar: self.calendar.clone() }
    }

    /// A store counts all that it is given, so it is given no estimate that this budget leaves out.
    pub(super) fn for_store(&self, amounts: Amounts) -> Amounts {
        if self.rules.allows_unpriced {
            Amounts { estimated_picodollars: 0, estimated_tokens: 0, ..amounts }
        } else {
            amounts
        }
    }

    pub(super) fn stored_calls_in_flight(&self) -> Option<i64> {
        self.rules.max_calls_in_flight.map(small)
    }

    /// Takes on what the store said when its clock showed `now`.
    pub(super) fn load(&mut self, balance: &Balance, now: i64) {
        let Figures { nanodollars, tokens, calls } = balance.limits;
        let picodollars = nanodollars.map(|limit| i128::from(limit) * PICO_IN_NANO);
        self.stored_limits = Measures { picodollars, tokens: tokens.map(to_count), calls: calls.map(to_count) };
        (self.spent, self.held, self.owed) = (balance.spent.into(), balance.held.into(), balance.owed.map(Into::into));
        self.passed = balance.passed.iter().map(|&(millionths, _)| millionths).collect();
        self.clock = Clock { skew: now - now_ms(), refilled_at: now, period_end: balance.period_end };
    }
}
