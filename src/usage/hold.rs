//! The budgets around a call, and the room that the call holds in them while it runs.

use std::{
    mem::take,
    sync::{Arc, MutexGuard},
    time::{Duration, Instant},
};

use smallvec::SmallVec;

use super::{
    Amounts, Budget, BudgetExceeded, Limit,
    books::{Books, Obstacle, PAUSE},
    period::time_of,
    refusal::Details,
    store::BudgetStore,
    turn::{Blocker, Cause, Place, Reservation, TurnNumber},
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

impl Denial {
    fn new(refusal: BudgetExceeded, cause: Option<Cause>) -> Box<Self> {
        Box::new(Self { refusal, blocker: cause.map(|cause| Blocker { cause, meter: None }) })
    }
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
        match self.iter().find(|own| own.is_same(&added.budget)) {
            Some(twin) if twin.includes(&added.budget) => self.clone(),
            Some(twin) => {
                let others = self.only(|own| own.address() != twin.address());
                others.and(Placed { budget: twin.merged_with(&added.budget), ..added })
            }
            None => {
                let position = self.placed().partition_point(|own| own.budget.address() < added.budget.address());
                let (before, after) = self.placed().split_at(position);
                Self(Some(before.iter().cloned().chain([added]).chain(after.iter().cloned()).collect()))
            }
        }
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

    /// Locks every budget, and keeps them locked if nothing is in the way. A lasting refusal outranks a wait, and an
    /// inner budget an outer. A call that gives what it `wanted` can wait.
    fn judge(
        &self,
        wanted: Option<Amounts>,
        obstacle: impl Fn(&Budget, &Books) -> Option<Obstacle>,
    ) -> Result<SmallVec<[MutexGuard<'_, Books>; 4]>, Box<Denial>> {
        let locked: SmallVec<[_; 4]> = self.iter().map(Budget::lock).collect();
        let found = self.placed().iter().zip(&locked).filter_map(|it| Some((obstacle(&it.0.budget, it.1)?, it)));
        let strongest = found.max_by_key(|(it, (placed, _))| (it.retry_after.is_none(), !it.can_wait, placed.depth));
        let Some((Obstacle { limit, retry_after, can_wait }, (placed, books))) = strongest else { return Ok(locked) };
        let cause = wanted.filter(|_| can_wait).map(|wanted| Cause::Room(placed.budget.clone(), wanted));
        Err(Denial::new(placed.refusal(books, limit, retry_after), cause))
    }

    /// The refusal of the innermost budget that is spent. Nothing is held, and calls in flight do not matter.
    ///
    /// It blocks its thread to read each stored budget.
    pub(crate) fn exhausted(&self) -> Option<BudgetExceeded> {
        self.iter().filter(|it| it.store.is_some()).for_each(|it| drop(pollster::block_on(it.fetch())));
        let spent = |it: &Self| it.judge(None, |_, books| books.lasting_obstacle(false, books.held.calls)).err();
        let in_outage = || self.outage().and_then(|(allowance, refusal)| spent(&allowance).and(Some(refusal)));
        spent(self).map(|denial| denial.refusal).or_else(in_outage)
    }

    fn first_stored(&self) -> Option<(&Placed, &BudgetStore)> {
        self.placed().iter().find_map(|placed| Some((placed, placed.budget.store.as_ref()?)))
    }

    /// While the store is down: the allowance, unless it is one of these budgets, and the refusal once it is spent.
    fn outage(&self) -> Option<(Self, BudgetExceeded)> {
        let (first, store) = self.first_stored()?;
        let (error, allowance) = store.outage()?;
        let refusal = first.refusal(&first.budget.lock(), Limit::StoreDown(error), Some(PAUSE));
        Some((Self::default().with(allowance, "outage", None).only(|it| !self.has(it)), refusal))
    }

    /// Why a store has turned a call away, by what it said of these budgets. If nothing else is in the way, the call is
    /// behind others in `full`.
    pub(super) fn explain(&self, wanted: Amounts, full: &Budget) -> Option<Box<Denial>> {
        let is_full = |budget: &Budget| budget.address() == full.address();
        self.judge(Some(wanted), |budget, books| books.obstacle(wanted, Amounts::default(), is_full(budget))).err()
    }

    /// Holds `wanted` in every budget, or in none. The hold `replaced` is about to be given up, so it is not in the way.
    pub(super) fn hold(&self, wanted: Amounts, replaced: Hold, place: Option<&Place>) -> Result<Hold, Box<Denial>> {
        if self.iter().all(|budget| budget.store.is_none()) {
            return self.hold_here(wanted, &replaced, place.and_then(|place| place.number));
        }
        match place.and_then(|place| place.reservation.as_ref()?.take()) {
            Some(Ok(hold)) if hold.budgets.cover(self) => Ok(hold),
            Some(Err(refusal)) => Err(Denial::new(refusal, None)),
            Some(Ok(hold)) => self.hold_with_store(wanted, hold, place),
            None => self.hold_with_store(wanted, replaced, place),
        }
    }

    /// Holds in the local budgets first, and keeps that room while a store is asked for the rest.
    fn hold_with_store(&self, wanted: Amounts, replaced: Hold, place: Option<&Place>) -> Result<Hold, Box<Denial>> {
        // The layer above has asked for this very call, or for one whose attempts beneath it cannot ask.
        let is_same_call = replaced.amounts.calls > 0 && replaced.amounts.at_least(wanted) == replaced.amounts;
        let inherits = is_same_call || (place.is_none() && replaced.amounts != Amounts::default());
        let is_settled = |budget: &Budget| budget.store.is_none() || (inherits && replaced.budgets.has(budget));
        let (to_ask, number) = (self.only(|budget| !is_settled(budget)), place.and_then(|place| place.number));
        let Some((first, store)) = to_ask.first_stored().or(self.first_stored()) else {
            return self.hold_here(wanted, &replaced, number);
        };
        let limit = |problem| Limit::Invalid(ConfigError::new("BudgetStore", problem));
        let invalid = |problem| first.refusal(&first.budget.lock(), limit(problem), None);
        if to_ask.iter().flat_map(|budget| &budget.store).any(|other| !other.is(store)) {
            return Err(Denial::new(invalid("the budgets around a call are in two stores"), None));
        }
        if place.is_none() && !to_ask.is_empty() {
            return Err(Denial::new(invalid(CANNOT_ASK), None));
        }
        drop(to_ask.judge(None, |_, books| books.problem())?);
        // The innermost layer's hold is the one that is charged, so a hold that is taken over needs the allowance too.
        if let Some((allowance, refusal)) = self.outage() {
            let hold = self.hold_here(wanted, &replaced, number)?;
            let more = allowance.hold_here(wanted, &replaced, number).map_err(|it| Denial { refusal, ..*it })?;
            return Ok(hold.joined(more));
        }
        let local = self.only(is_settled).hold_here(wanted, &replaced, number)?;
        if to_ask.is_empty() {
            return Ok(local);
        }
        let reservation = Reservation::new(local);
        drop(replaced);
        store.ask(to_ask.clone(), wanted, number.is_some(), Arc::downgrade(&reservation));
        Err(Denial::new(invalid(CANNOT_ASK), Some(Cause::Store(reservation))))
    }

    /// Holds without asking any store. A stored budget refuses only if it was spent when the store last spoke of it.
    fn hold_here(&self, wanted: Amounts, replaced: &Hold, turn: Option<TurnNumber>) -> Result<Hold, Box<Denial>> {
        let locked = self.judge(turn.map(|_| wanted), |budget, books| {
            if budget.store.is_some() {
                return books.lasting_obstacle(wanted.is_free(), 0);
            }
            let has_hold = replaced.budgets.iter().any(|own| own.address() == budget.address());
            let own = if has_hold { replaced.amounts } else { Amounts::default() };
            books.obstacle(wanted, own, books.has_earlier_turn(turn) && own == Amounts::default())
        })?;
        for (_, mut books) in self.iter().zip(locked).filter(|(budget, _)| budget.store.is_none()) {
            books.held = books.held + wanted;
        }
        self.iter().filter(|it| it.store.is_some()).for_each(|it| it.settle(wanted, Amounts::default(), None));
        Ok(Hold { budgets: self.clone(), amounts: wanted })
    }

    /// Charges what held nothing, such as a response that a socket's server started unasked.
    pub(super) fn charge(&self, charge: Amounts) {
        self.settle(Amounts::default(), charge, None);
        if let Some((allowance, _)) = (charge.calls > 0).then(|| self.outage()).flatten() {
            allowance.settle(Amounts::default(), charge, None);
        }
    }

    /// Changes what is held and what is spent in each budget. See [`Budget::settle`].
    pub(super) fn settle(&self, held: Amounts, charge: Amounts, replaced: Option<(Amounts, Instant)>) {
        self.iter().for_each(|budget| budget.settle(held, charge, replaced));
    }
}

impl Placed {
    fn refusal(&self, books: &Books, limit: Limit, retry_after: Option<Duration>) -> BudgetExceeded {
        let (kind, name) = (self.level.0.to_lowercase(), &self.level.1);
        let level = name.as_ref().map(|name| format!("{kind} {name}")).unwrap_or(kind).into();
        let details = Details { name: books.name.clone(), retry_after, period_end: books.period_end.map(time_of) };
        BudgetExceeded { limit, spent: books.spent(), level, details: Box::new(details) }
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
        self.budgets.settle(more, Amounts::default(), None);
    }

    /// Puts `charge` in the hold's place in one step, so that no other call is let through between the two.
    pub(super) fn settle(&mut self, charge: Amounts) {
        take(&mut self.budgets).settle(Amounts::default() - self.amounts, charge, None);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if !self.budgets.is_empty() {
            self.settle(Amounts::default());
        }
    }
}
