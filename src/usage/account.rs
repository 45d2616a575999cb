//! The tree of running totals.
//!
//! A change reaches every ancestor at once, so one that arrives after its parent ended still counts further up.
//! Locks are taken from child to parent and held to the top, so a discard never overtakes the spend that it moves.

use std::{
    any::Any,
    iter,
    mem::replace,
    sync::{Arc, Mutex, OnceLock},
};

use super::{CallCounts, Spend, Sums};
use crate::unwind::lock;

const LONG_CHAIN: usize = 64;
const LONGEST_CHAIN: usize = 512;

/// The totals of one level or attempt.
pub(crate) struct Account<Holder: ?Sized = dyn Any + Send + Sync> {
    /// A level that is called with no context gets its parent at its first poll.
    parent: OnceLock<Arc<Account>>,
    /// The agent's name, if this is an agent's account.
    agent: Option<Arc<str>>,
    tally: Mutex<AccountSums>,
    /// What the layer that opened the account shares with the code beneath it.
    pub(crate) holder: Holder,
}

crate::model::opaque_debug!(Account);

#[derive(Default)]
struct AccountSums {
    sums: Sums,
    is_closed: bool,
    is_discarded: bool,
    /// On an agent, its own model calls that followed a failed one.
    retries: u64,
    last_call_failed: bool,
    last_call_refused: bool,
}

/// What the innermost agent hears of one of its model calls.
#[derive(Clone, Copy)]
pub(crate) enum CallEvent {
    Admitted,
    Refused,
    /// It has ended, and this says whether it failed.
    Ended(bool),
}

/// An account as its level's span reports it.
pub(crate) struct Statement {
    pub(crate) sums: Sums,
    /// An agent's model calls and tool calls, without its sub-agents'. A failed model call and the next count as one.
    pub(crate) own_calls: (u64, u64),
    /// Whether a budget refused an agent's latest model call. The agent's own error may no longer show that.
    pub(crate) is_refused: bool,
}

impl Account {
    pub(crate) fn open(
        outer: Option<&Arc<Self>>,
        agent: Option<Arc<str>>,
        holder: impl Any + Send + Sync,
    ) -> Arc<Self> {
        let parent = outer.and_then(Self::parent_for_child).cloned().map_or_else(OnceLock::new, OnceLock::from);
        Arc::new(Account { parent, agent, tally: Mutex::default(), holder })
    }

    /// A job that starts its successor would make a chain without end. So a long chain leaves out the accounts that
    /// are closed, and a very long one leaves out its inner half.
    fn parent_for_child(self: &Arc<Self>) -> Option<&Arc<Self>> {
        match self.outwards().count() {
            ..=LONG_CHAIN => Some(self),
            length if length <= LONGEST_CHAIN => self.outwards().find(|account| {
                let tally = lock(&account.tally);
                !tally.is_closed || tally.is_discarded
            }),
            _ => self.outwards().nth(LONGEST_CHAIN / 2),
        }
    }

    /// This account, then its ancestors.
    pub(crate) fn outwards(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        iter::successors(Some(self), |account| account.parent.get())
    }

    /// Whether this account is `other` or beneath it. A long chain may have left `other` out, so then it is assumed.
    pub(crate) fn is_within(self: &Arc<Self>, other: &Arc<Self>) -> bool {
        self.outwards().any(|account| Arc::ptr_eq(account, other)) || other.outwards().count() > LONG_CHAIN
    }

    /// The name of the innermost agent at or above this account.
    pub(crate) fn agent(self: &Arc<Self>) -> Option<&Arc<str>> {
        self.outwards().find_map(|account| account.agent.as_ref())
    }

    pub(crate) fn sums(&self) -> Sums {
        lock(&self.tally).sums
    }

    pub(crate) fn add(&self, change: &Sums, event: Option<CallEvent>) {
        let mut tally = lock(&self.tally);
        tally.sums = tally.sums + *change;
        let event = self.hear(&mut tally, event);
        if let Some(parent) = self.parent.get() {
            parent.add(&self.seen_from_above(*change, tally.is_discarded), event);
        }
    }

    /// As [`add`](Self::add), for a change to the counts of calls alone. That is a tenth of the size of all the sums.
    pub(crate) fn count(&self, calls: CallCounts, is_delegated: bool, event: Option<CallEvent>) {
        let mut tally = lock(&self.tally);
        tally.sums.calls = tally.sums.calls + calls;
        is_delegated.then(|| tally.sums.delegated_calls = tally.sums.delegated_calls + calls);
        let event = self.hear(&mut tally, event);
        self.parent.get().inspect(|parent| parent.count(calls, is_delegated || self.agent.is_some(), event));
    }

    /// Returns the event if it is for an agent further up.
    fn hear(&self, tally: &mut AccountSums, mut event: Option<CallEvent>) -> Option<CallEvent> {
        match event.take_if(|_| self.agent.is_some()) {
            Some(CallEvent::Ended(failed)) => tally.retries += u64::from(replace(&mut tally.last_call_failed, failed)),
            Some(event) => tally.last_call_refused = matches!(event, CallEvent::Refused),
            None => {}
        }
        event
    }

    fn seen_from_above(&self, mut sums: Sums, is_discarded: bool) -> Sums {
        if is_discarded {
            sums.discarded = sums.discarded + sums.kept;
            (sums.kept, sums.delegated) = (Spend::default(), Spend::default());
        }
        if self.agent.is_some() {
            (sums.delegated, sums.delegated_calls) = (sums.kept, sums.calls);
        }
        sums
    }

    /// Makes the ancestors count what this account has spent, and what it will spend, as discarded.
    pub(crate) fn discard(&self) {
        let mut tally = lock(&self.tally);
        let before = self.seen_from_above(tally.sums, tally.is_discarded);
        tally.is_discarded = true;
        if let Some(parent) = self.parent.get() {
            parent.add(&(self.seen_from_above(tally.sums, true) - before), None);
        }
    }

    /// Gives an account that has no parent the account of a caller that became known late.
    pub(crate) fn join(self: &Arc<Self>, outer: Option<&Arc<Self>>) {
        let would_loop = |outer: &&Arc<Self>| outer.outwards().any(|account| Arc::ptr_eq(account, self));
        let Some(parent) = outer.filter(|outer| !would_loop(outer)).and_then(Self::parent_for_child) else { return };
        let tally = lock(&self.tally);
        if self.parent.set(Arc::clone(parent)).is_ok() {
            parent.add(&self.seen_from_above(tally.sums, tally.is_discarded), None);
        }
    }

    /// Marks the account's level as ended. Spend that arrives later is still added.
    pub(crate) fn close(&self) -> Statement {
        let mut tally = lock(&self.tally);
        tally.is_closed = true;
        let own = tally.sums.calls - tally.sums.delegated_calls;
        let own_calls = (own.llm_requests.unsigned_abs().saturating_sub(tally.retries), own.tool_calls.unsigned_abs());
        Statement { sums: tally.sums, own_calls, is_refused: tally.last_call_refused }
    }
}
