//! A call that has asked a store for room, and has yet to be answered.

use std::time::Instant;

use futures_channel::oneshot;

use super::units::Key;
use crate::usage::{Amounts, Budget, BudgetExceeded, Budgets, hold::Hold};

pub(in crate::usage) enum Answer {
    Granted(Hold),
    Refused(Box<BudgetExceeded>),
    Down,
}

pub(super) struct Ask {
    pub(super) budgets: Budgets,
    pub(super) parts: Vec<Part>,
    pub(super) wanted: Amounts,
    may_wait: bool,
    pub(super) arrived: Instant,
    pub(super) sender: oneshot::Sender<Answer>,
}

/// One of the call's budgets.
pub(super) struct Part {
    pub(super) key: Key,
    pub(super) budget: Budget,
    pub(super) hold: Amounts,
}

impl Ask {
    pub(super) fn new(budgets: Budgets, wanted: Amounts, may_wait: bool) -> (Self, oneshot::Receiver<Answer>) {
        let part = |budget: &Budget| {
            let books = budget.lock();
            Part { key: books.key(), budget: budget.clone(), hold: books.for_store(wanted) }
        };
        let (parts, (sender, receiver)) = (budgets.iter().map(part).collect(), oneshot::channel());
        (Self { budgets, parts, wanted, may_wait, arrived: Instant::now(), sender }, receiver)
    }

    pub(super) fn has_time_for(&self, part: usize) -> bool {
        self.may_wait && self.arrived.elapsed() < self.parts[part].budget.lock().longest_wait()
    }
}
