//! The budgets around a call, and the room that the call holds in them while it runs.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Amounts, Budget, BudgetExceeded,
    books::Obstacle,
    turn::{Blocker, TurnNumber},
};

/// The budgets around some code, each once. They are in the order of their addresses, which is that of locking.
#[derive(Clone, Debug, Default)]
pub(crate) struct Budgets(Option<Arc<[Placed]>>);

#[derive(Clone, Debug)]
struct Placed {
    budget: Budget,
    /// The kind of level that the budget was put on, and that level's name.
    level: (&'static str, Option<Arc<str>>),
    /// How many budgets were around this one when it was placed.
    depth: usize,
}

/// Why a call is not let through.
#[derive(Clone)]
pub(crate) struct Denial {
    pub(crate) refusal: BudgetExceeded,
    /// What to wait for, if the call has a turn and only other calls are in its way.
    pub(crate) blocker: Option<Blocker>,
}

impl Budgets {
    fn placed(&self) -> &[Placed] {
        self.0.as_deref().unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// These budgets and `budget`, which is put on a level of this kind and name.
    pub(crate) fn with(&self, budget: Budget, kind: &'static str, name: Option<Arc<str>>) -> Self {
        self.and(Placed { budget, level: (kind, name), depth: 0 })
    }

    /// These budgets, with those of `inner` inside them.
    pub(crate) fn joined(&self, inner: &Self) -> Self {
        if self.is_empty() {
            return inner.clone();
        }
        let nested = |placed: &Placed| Placed { depth: self.placed().len() + placed.depth, ..placed.clone() };
        inner.placed().iter().fold(self.clone(), |all, placed| all.and(nested(placed)))
    }

    fn and(&self, added: Placed) -> Self {
        let Err(position) = self.search(&added.budget) else { return self.clone() };
        let (before, after) = self.placed().split_at(position);
        Self(Some(before.iter().cloned().chain([added]).chain(after.iter().cloned()).collect()))
    }

    fn search(&self, budget: &Budget) -> Result<usize, usize> {
        self.placed().binary_search_by_key(&budget.address(), |placed| placed.budget.address())
    }

    /// Whether these budgets include all of `other`.
    pub(crate) fn cover(&self, other: &Self) -> bool {
        other.placed().iter().all(|placed| self.search(&placed.budget).is_ok())
    }

    /// Whether a call that has no price must be charged at the fallback rate.
    pub(crate) fn need_price(&self) -> bool {
        self.placed().iter().any(|placed| placed.budget.lock().needs_price())
    }

    /// The refusal of the innermost budget that is spent. Nothing is held, and calls in flight do not matter.
    pub(crate) fn exhausted(&self) -> Option<BudgetExceeded> {
        let refusals = self.placed().iter().filter_map(|placed| {
            let books = placed.budget.lock();
            Some((placed.depth, books.refusal(books.lasting_limit(false, books.held)?, placed.level_name(), false)))
        });
        refusals.max_by_key(|&(depth, _)| depth).map(|(_, refusal)| refusal)
    }

    /// Holds `wanted` in every budget, or in none. The hold `replaced` is about to be given up, so it is not in the way.
    pub(super) fn hold(&self, wanted: Amounts, replaced: &Hold, turn: Option<TurnNumber>) -> Result<Hold, Box<Denial>> {
        let result = hold_in_each(self.placed(), None, wanted, replaced, turn);
        result.map_or_else(|| Ok(Hold { budgets: self.clone(), amounts: wanted }), Err)
    }

    /// Adds `charge` to what is spent, in place of an estimate that was charged at the given time.
    pub(super) fn charge(&self, charge: Amounts, replaced: Option<(Amounts, Instant)>) {
        self.placed().iter().for_each(|placed| placed.budget.change(|books| books.charge(charge, replaced)));
    }
}

/// Each budget stays locked until all have answered. A lasting refusal outranks a wait, and an inner budget an outer.
fn hold_in_each(
    budgets: &[Placed],
    mut strongest: Option<((bool, bool, usize), Box<Denial>)>,
    wanted: Amounts,
    replaced: &Hold,
    turn: Option<TurnNumber>,
) -> Option<Box<Denial>> {
    let Some((placed, rest)) = budgets.split_first() else { return strongest.map(|(_, denial)| denial) };
    let mut books = placed.budget.lock();
    let own = if replaced.budgets.search(&placed.budget).is_ok() { replaced.amounts } else { Amounts::default() };
    if let Some(Obstacle { limit, can_wait, can_retry }) = books.obstacle(wanted.is_free(), own, turn) {
        let can_wait = can_wait && books.max_wait != Some(Duration::ZERO);
        let rank = (!can_retry, !can_wait, placed.depth);
        if strongest.as_ref().is_none_or(|(other, _)| rank > *other) {
            let blocker = turn.filter(|_| can_wait).map(|_| Blocker(placed.budget.clone(), wanted));
            let refusal = books.refusal(limit, placed.level_name(), can_retry);
            strongest = Some((rank, Box::new(Denial { refusal, blocker })));
        }
    }
    let denial = hold_in_each(rest, strongest, wanted, replaced, turn);
    if denial.is_none() {
        books.held = books.held + wanted;
    }
    denial
}

impl Placed {
    fn level_name(&self) -> Arc<str> {
        let (kind, name) = (self.level.0.to_lowercase(), &self.level.1);
        name.as_ref().map(|name| format!("{kind} {name}")).unwrap_or(kind).into()
    }
}

/// The room that a running call takes up in its budgets. Dropping it gives the room back.
#[derive(Default)]
pub(super) struct Hold {
    pub(super) budgets: Budgets,
    pub(super) amounts: Amounts,
}

impl Hold {
    /// Moves a part of the room into a hold of its own.
    pub(super) fn split_off(&mut self, part: impl FnOnce(Amounts) -> Amounts) -> Self {
        let amounts = part(self.amounts);
        self.amounts = self.amounts - amounts;
        Self { budgets: self.budgets.clone(), amounts }
    }

    /// Takes up more room, without asking.
    pub(super) fn grow(&mut self, more: Amounts) {
        self.amounts = self.amounts + more;
        self.budgets.placed().iter().for_each(|placed| placed.budget.change(|books| books.held = books.held + more));
    }

    /// Puts `charge` in the hold's place in one step, so that no other call is let through between the two.
    pub(super) fn settle(&mut self, charge: Amounts) {
        for placed in std::mem::take(&mut self.budgets).placed() {
            placed.budget.change(|books| {
                books.held = books.held - self.amounts;
                books.charge(charge, None);
            });
        }
    }
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        if !self.budgets.is_empty() {
            self.settle(Amounts::default());
        }
    }
}
