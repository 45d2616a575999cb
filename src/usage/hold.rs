//! The budgets around a call, and the room that the call holds in them while it runs.

use std::{mem::take, sync::Arc, time::Instant};

use super::{
    Amounts, Budget, BudgetExceeded, Limit,
    books::Obstacle,
    reservation::Reservation,
    turn::{Blocker, Cause, Place, TurnNumber},
};
use crate::model::ConfigError;

const CANNOT_ASK: &str =
    "a plain `ChatLayer` cannot wait for a store; use `ChatLayer::new().waiting()` or a client adapter";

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
    /// What to wait for, if the call has a turn and only other calls, a rate or a store's answer are in its way.
    pub(crate) blocker: Option<Blocker>,
}

impl Budgets {
    fn placed(&self) -> &[Placed] {
        self.0.as_deref().unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Budget> {
        self.placed().iter().map(|placed| &placed.budget)
    }

    fn only(&self, keeps: impl Fn(&Budget) -> bool) -> Self {
        let kept: Arc<[_]> = self.placed().iter().filter(|placed| keeps(&placed.budget)).cloned().collect();
        Self(Some(kept).filter(|kept| !kept.is_empty()))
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

    /// Two handles of one stored budget become one, so that a call is charged once and meets the limits of both.
    fn and(&self, added: Placed) -> Self {
        if let Some(twin) = self.iter().find(|own| own.is_same(&added.budget) && !own.includes(&added.budget)) {
            let others = self.only(|own| own.address() != twin.address());
            return others.and(Placed { budget: twin.merged_with(&added.budget), ..added });
        }
        let (Err(position), false) = (self.search(&added.budget), self.has(&added.budget)) else { return self.clone() };
        let (before, after) = self.placed().split_at(position);
        Self(Some(before.iter().cloned().chain([added]).chain(after.iter().cloned()).collect()))
    }

    fn search(&self, budget: &Budget) -> Result<usize, usize> {
        self.placed().binary_search_by_key(&budget.address(), |placed| placed.budget.address())
    }

    /// Whether these budgets include all of `other`.
    pub(crate) fn cover(&self, other: &Self) -> bool {
        other.iter().all(|budget| self.has(budget))
    }

    fn has(&self, budget: &Budget) -> bool {
        self.iter().any(|own| own.includes(budget))
    }

    /// Whether a call that has no price must be charged at the fallback rate.
    pub(crate) fn need_price(&self) -> bool {
        self.placed().iter().any(|placed| placed.budget.lock().needs_price())
    }

    /// The name of each budget that has one, with the name and the share used of each of its limits.
    pub(crate) fn shares_used(&self) -> impl Iterator<Item = (Arc<str>, &'static str, f64)> {
        let named = self.iter().map(Budget::lock).filter_map(|books| Some((books.name.clone()?, books.shares_used())));
        named.flat_map(|(name, shares)| shares.map(move |(limit, share)| (Arc::clone(&name), limit, share)))
    }

    /// The refusal of the innermost budget that is spent. Nothing is held, and calls in flight do not matter.
    pub(crate) fn exhausted(&self) -> Option<BudgetExceeded> {
        let refusals = self.placed().iter().filter_map(|placed| {
            let books = placed.budget.lock();
            Some((placed.depth, books.refusal(books.lasting_obstacle(false, books.held)?, placed.level_name())))
        });
        refusals.max_by_key(|&(depth, _)| depth).map(|(_, refusal)| refusal)
    }

    /// Why a store has turned a call away, by what it said of these budgets, and whether the call can wait. If nothing
    /// else is in the way, the call is behind others in `blocking`.
    pub(super) fn explain(&self, wanted: Amounts, blocking: &Budget) -> Option<(BudgetExceeded, bool)> {
        let refusals = self.placed().iter().filter_map(|placed| {
            let (books, is_blocking) = (placed.budget.lock(), placed.budget.address() == blocking.address());
            let obstacle = books.obstacle(wanted, Amounts::default(), is_blocking)?;
            Some((placed.rank(&obstacle), obstacle.can_wait, books.refusal(obstacle, placed.level_name())))
        });
        refusals.max_by_key(|&(rank, ..)| rank).map(|(_, can_wait, refusal)| (refusal, can_wait))
    }

    /// Holds `wanted` in every budget, or in none. The hold `replaced` is about to be given up, so it is not in the way.
    pub(super) fn hold(&self, wanted: Amounts, replaced: Hold, place: Option<&Place>) -> Result<Hold, Box<Denial>> {
        if self.iter().all(|budget| budget.store().is_none()) {
            return self.hold_here(wanted, &replaced, place.and_then(|place| place.number));
        }
        let refuse = |refusal| Box::new(Denial { refusal, blocker: None });
        match place.and_then(|place| place.reservation.as_ref()?.take()) {
            Some(Ok(hold)) if hold.budgets.cover(self) => Ok(hold),
            Some(Ok(hold)) => self.hold_with_store(wanted, hold, place),
            Some(Err(refusal)) => Err(refuse(refusal)),
            None => self.hold_with_store(wanted, replaced, place),
        }
    }

    /// Holds in the local budgets first, and keeps that room while a store is asked for the rest.
    fn hold_with_store(&self, wanted: Amounts, replaced: Hold, place: Option<&Place>) -> Result<Hold, Box<Denial>> {
        // The layer above has asked for this very call, or for one whose attempts beneath it cannot ask.
        let is_same_call = replaced.amounts.calls > 0 && replaced.amounts.at_least(wanted) == replaced.amounts;
        let inherits = is_same_call || (place.is_none() && replaced.amounts != Amounts::default());
        let is_settled = |budget: &Budget| budget.store().is_none() || (inherits && replaced.budgets.has(budget));
        let (to_ask, number) = (self.only(|budget| !is_settled(budget)), place.and_then(|place| place.number));
        let Some((first, store)) = to_ask.placed().first().and_then(|first| Some((first, first.budget.store()?)))
        else {
            return self.hold_here(wanted, &replaced, number);
        };
        let refusal = |limit| {
            first.budget.lock().refusal(Obstacle { limit, retry_after: None, can_wait: false }, first.level_name())
        };
        let invalid = |problem| refusal(Limit::Invalid(ConfigError::new("BudgetStore", problem)));
        let problem = match place {
            _ if !to_ask.iter().filter_map(Budget::store).all(|other| other.is(store)) => {
                Some(invalid("the budgets around a call are in two stores"))
            }
            None => Some(invalid(CANNOT_ASK)),
            _ => to_ask.exhausted().filter(|refusal| matches!(refusal.limit, Limit::Invalid(_))),
        };
        problem.map_or(Ok(()), |refusal| Err(Box::new(Denial { refusal, blocker: None })))?;
        if let Some((error, allowance)) = store.outage() {
            let allowance = Self::default().with(allowance, "outage", None);
            let hold = self.hold_here(wanted, &replaced, number)?;
            return allowance
                .hold_here(wanted, &replaced, number)
                .map(|more| hold.joined(more))
                .map_err(|denial| Box::new(Denial { refusal: refusal(Limit::NoBudget).for_outage(error), ..*denial }));
        }
        let local = self.only(is_settled).hold_here(wanted, &replaced, number)?;
        let (reservation, caller) = Reservation::new(local);
        drop(replaced);
        store.ask(to_ask.clone(), wanted, number.is_some(), caller);
        Err(Box::new(Denial {
            refusal: invalid(CANNOT_ASK),
            blocker: Some(Blocker { cause: Cause::Store(reservation), meter: None }),
        }))
    }

    /// Holds without asking any store. A stored budget refuses only if it was spent when the store last spoke of it.
    fn hold_here(&self, wanted: Amounts, replaced: &Hold, turn: Option<TurnNumber>) -> Result<Hold, Box<Denial>> {
        hold_in_each(self.placed(), None, wanted, replaced, turn).map_or(Ok(()), Err)?;
        self.iter()
            .filter(|it| it.store().is_some())
            .for_each(|budget| budget.settle(wanted, Amounts::default(), None));
        Ok(Hold { budgets: self.clone(), amounts: wanted })
    }

    /// Adds `charge` to what is spent, in place of an estimate that was charged at the given time.
    pub(super) fn charge(&self, charge: Amounts, replaced: Option<(Amounts, Instant)>) {
        self.iter().for_each(|budget| budget.settle(Amounts::default(), charge, replaced));
    }
}

/// Each budget stays locked until all have answered.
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
    let is_local = placed.budget.store().is_none();
    let obstacle = match is_local {
        true => books.obstacle(wanted, own, own == Amounts::default() && books.has_earlier_turn(turn)),
        false => books.lasting_obstacle(wanted.is_free(), Amounts::default()),
    };
    if let Some(obstacle) = obstacle
        && strongest.as_ref().is_none_or(|(other, _)| placed.rank(&obstacle) > *other)
    {
        let blocker = turn.filter(|_| obstacle.can_wait).map(|_| Cause::Room(placed.budget.clone(), wanted));
        let blocker = blocker.map(|cause| Blocker { cause, meter: None });
        let (rank, refusal) = (placed.rank(&obstacle), books.refusal(obstacle, placed.level_name()));
        strongest = Some((rank, Box::new(Denial { refusal, blocker })));
    }
    let denial = hold_in_each(rest, strongest, wanted, replaced, turn);
    if denial.is_none() && is_local {
        books.held = books.held + wanted;
    }
    denial
}

impl Placed {
    /// A lasting refusal outranks a wait, and an inner budget an outer.
    fn rank(&self, obstacle: &Obstacle) -> (bool, bool, usize) {
        (obstacle.retry_after.is_none(), !obstacle.can_wait, self.depth)
    }

    fn level_name(&self) -> Arc<str> {
        let (kind, name) = (self.level.0.to_lowercase(), &self.level.1);
        name.as_ref().map(|name| format!("{kind} {name}")).unwrap_or(kind).into()
    }
}

/// The room that a running call takes up in its budgets. Dropping it gives the room back.
#[derive(Default)]
pub(crate) struct Hold {
    pub(super) budgets: Budgets,
    pub(super) amounts: Amounts,
}

impl Hold {
    /// One hold from two of the same size, in different budgets.
    pub(super) fn joined(mut self, mut other: Self) -> Self {
        Self { budgets: take(&mut self.budgets).joined(&take(&mut other.budgets)), amounts: other.amounts }
    }

    /// Moves a part of the room into a hold of its own.
    pub(super) fn split_off(&mut self, part: impl FnOnce(Amounts) -> Amounts) -> Self {
        let amounts = part(self.amounts);
        self.amounts = self.amounts - amounts;
        Self { budgets: self.budgets.clone(), amounts }
    }

    /// Takes up more room, without asking.
    pub(super) fn grow(&mut self, more: Amounts) {
        self.amounts = self.amounts + more;
        self.budgets.iter().for_each(|budget| budget.settle(more, Amounts::default(), None));
    }

    /// Puts `charge` in the hold's place in one step, so that no other call is let through between the two.
    pub(super) fn settle(&mut self, charge: Amounts) {
        take(&mut self.budgets)
            .iter()
            .for_each(|budget| budget.settle(Amounts::default() - self.amounts, charge, None));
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
