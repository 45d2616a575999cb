//! A call that has asked a store for room, and has yet to be answered.

use std::time::Instant;

use super::units::Key;
use crate::usage::{Amounts, Budget, Budgets, reservation::Caller};

pub(super) struct Ask {
    pub(super) budgets: Budgets,
    pub(super) parts: Vec<Part>,
    pub(super) wanted: Amounts,
    may_wait: bool,
    pub(super) arrived: Instant,
    pub(super) caller: Caller,
    pub(super) has_queued: bool,
}

/// One of the call's budgets.
pub(super) struct Part {
    pub(super) key: Key,
    pub(super) budget: Budget,
    pub(super) hold: Amounts,
}

impl Ask {
    pub(super) fn new(budgets: Budgets, wanted: Amounts, may_wait: bool, caller: Caller) -> Self {
        let part = |budget: &Budget| {
            let books = budget.lock();
            Part { key: books.key(), budget: budget.clone(), hold: books.for_store(wanted) }
        };
        let parts = budgets.iter().map(part).collect();
        Self { budgets, parts, wanted, may_wait, arrived: Instant::now(), caller, has_queued: false }
    }

    pub(super) fn has_time_for(&self, part: usize) -> bool {
        self.may_wait && self.arrived.elapsed() < self.parts[part].budget.lock().longest_wait()
    }
}
