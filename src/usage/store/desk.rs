//! What this process has to say to its store, and the calls that wait for room there. Nothing here does I/O.

use std::{
    collections::{HashMap, VecDeque},
    mem::{replace, take},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use super::{
    StoreError,
    protocol::{Balance, Change},
};
use crate::usage::{
    Amounts, Budget, Budgets,
    books::Books,
    period::{Calendar, now_ms},
    rules::Alert,
    turn::{Notice, Reservation},
};

/// A store charges the holds of a process that has been silent for three times this long.
const RENEWAL: Duration = Duration::from_secs(5);
/// A store keeps the place of a waiting call for a second, so the call asks again sooner than that.
const LONGEST_SILENCE: Duration = Duration::from_millis(500);
const TIME_TO_COLLECT: Duration = Duration::from_millis(300);
/// In an outage, no more handles of one budget than this wait to be read back.
const MAX_READERS: usize = 1_024;

#[derive(Default)]
pub(super) struct Desk {
    pub(super) process: Arc<str>,
    pub(super) allowance: Budget,
    pub(super) trouble: Option<StoreError>,
    /// The calls that have yet to be shown to the store.
    pub(super) fresh: VecDeque<Ask>,
    pub(super) stakes: HashMap<Arc<str>, Stake>,
    /// The stakes that have something to say, each with the latest request when it got that.
    pub(super) due: VecDeque<(u64, BudgetKey)>,
    /// The changes that the store may not have, oldest first.
    pub(super) journal: VecDeque<JournalEntry>,
    /// The latest request, and the last that the store is known to have applied.
    pub(super) number: u64,
    pub(super) acknowledged: u64,
    /// The store has all that was noted before this request began.
    pub(super) settled: u64,
    /// What the store's clock showed, and when.
    pub(super) clock: Option<(i64, Instant)>,
    /// What is to be done once the desk is unlocked, since it drops holds and runs hooks.
    pub(super) notices: Vec<(Weak<Reservation>, Notice)>,
    pub(super) alerts: Vec<Alert>,
    /// The calls that were granted their holds after a wait, and when.
    pub(super) granted: Vec<(Weak<Reservation>, Instant)>,
    /// When the store was last down.
    pub(super) failed_at: Option<Instant>,
}

/// Which budget of a store this is.
#[derive(Clone)]
pub(super) struct BudgetKey {
    pub(super) text: Arc<str>,
    pub(super) calendar: Calendar,
}

/// What this process has in one budget. It exists only while there is something to say of it.
pub(super) struct Stake {
    key: BudgetKey,
    pub(super) held: Amounts,
    pub(super) changes: Vec<(Change, Instant)>,
    /// The handles to bring up to date with the next balance.
    pub(super) readers: Vec<Budget>,
    /// The hooks that run if the store gives this process their threshold.
    pub(super) claims: Vec<Alert>,
    /// The calls that wait for room here, by arrival.
    pub(super) queue: VecDeque<Ask>,
    /// The store's last word, and its clock then.
    pub(super) balance: Option<(Balance, i64)>,
    pub(super) is_due: bool,
    /// When it was last due. A request that only reads the budget leaves this, or the queue would never ask again.
    pub(super) renewed: Instant,
    /// When a call last joined an empty queue, or left the queue.
    pub(super) moved: Instant,
}

pub(super) struct JournalEntry {
    pub(super) key: BudgetKey,
    /// The request that first had it, and when that began.
    pub(super) number: u64,
    pub(super) sent: Instant,
    pub(super) change: (Change, Instant),
}

/// A call that has asked for room, and has yet to be answered.
pub(super) struct Ask {
    pub(super) budgets: Budgets,
    /// The key of each budget, and what the call would hold there.
    pub(super) parts: Vec<(BudgetKey, Budget, Amounts)>,
    pub(super) wanted: Amounts,
    pub(super) arrived: Instant,
    pub(super) caller: Weak<Reservation>,
    /// The part that had no room when the call last asked.
    pub(super) waits_in: Option<usize>,
    may_wait: bool,
}

impl Books {
    /// No label has a colon, so no name can pass for another budget's.
    pub(super) fn key(&self) -> BudgetKey {
        let text = format!("{}:{}", self.calendar.label(), self.name.as_deref().unwrap_or_default());
        BudgetKey { text: text.into(), calendar: self.calendar.clone() }
    }
}

impl Ask {
    pub(super) fn new(budgets: Budgets, wanted: Amounts, may_wait: bool, caller: Weak<Reservation>) -> Self {
        let locked = budgets.iter().map(|budget| (budget, budget.lock()));
        let parts = locked.map(|(budget, books)| (books.key(), budget.clone(), books.counted(wanted))).collect();
        Self { budgets, parts, wanted, arrived: Instant::now(), caller, waits_in: None, may_wait }
    }

    pub(super) fn has_time_for(&self, part: usize) -> bool {
        self.may_wait && self.arrived.elapsed() < self.parts[part].1.lock().longest_wait()
    }
}

impl Desk {
    pub(super) fn stake(&mut self, key: &BudgetKey) -> &mut Stake {
        self.stakes.entry(Arc::clone(&key.text)).or_insert_with(|| {
            let ((held, changes, readers, claims, queue, balance, is_due), now) = (Default::default(), Instant::now());
            Stake { key: key.clone(), held, changes, readers, claims, queue, balance, is_due, renewed: now, moved: now }
        })
    }

    pub(super) fn make_due(&mut self, key: &BudgetKey) {
        if !replace(&mut self.stake(key).is_due, true) {
            self.due.push_back((self.number, key.clone()));
        }
    }

    /// The store's clock at some moment. Until the store has answered, it is this machine's.
    pub(super) fn time(&self, moment: Instant) -> i64 {
        let (time, then) = self.clock.unwrap_or_else(|| (now_ms(), Instant::now()));
        time + (moment - then).as_millis() as i64 - (then - moment).as_millis() as i64
    }

    pub(super) fn ask(&mut self, ask: Ask) {
        self.fresh.push_back(ask);
        self.trouble.clone().into_iter().for_each(|error| self.fail(error));
    }

    pub(super) fn note(
        &mut self,
        key: &BudgetKey,
        reader: &Budget,
        held: Amounts,
        changes: impl IntoIterator<Item = (Change, Instant)>,
    ) {
        let (now, is_up, stake) = (self.time(Instant::now()), self.trouble.is_none(), self.stake(key));
        let is_current = |at: &Instant| {
            key.calendar.bounds(now).is_none_or(|(start, _)| now - start > at.elapsed().as_millis() as i64)
        };
        stake.held = stake.held + held;
        for (change, at) in changes {
            match (stake.changes.last_mut(), change) {
                // The charges of one period can be one, which keeps a long outage small.
                (Some((Change::Charge(sum), first)), Change::Charge(more)) if is_current(first) => {
                    *sum = (Amounts::from(*sum) + more.into()).into();
                }
                _ => stake.changes.push((change, at)),
            }
        }
        let is_new = stake.readers.last().is_none_or(|last| last.address() != reader.address());
        stake.readers.extend((is_new && (is_up || stake.readers.len() < MAX_READERS)).then(|| reader.clone()));
        self.make_due(key);
    }

    /// Every request has all of these, so a store need remember only the number of the last that it applied.
    pub(super) fn unacknowledged(&self) -> impl Iterator<Item = &JournalEntry> {
        self.journal.range(self.journal.partition_point(|entry| entry.number <= self.acknowledged)..)
    }

    pub(super) fn has_work(&self) -> bool {
        // A quiet store is asked now and then whether it still has what it was given.
        let wants_proof = || !self.journal.is_empty() && self.clock.is_some_and(|(_, then)| then.elapsed() > RENEWAL);
        let has_news = !self.fresh.is_empty() || !self.due.is_empty() || self.unacknowledged().next().is_some();
        has_news || self.trouble.is_some() || wants_proof()
    }

    /// Renews holds, has waiting calls ask again, and ends those that are dropped.
    pub(super) fn tick(&mut self) {
        let mut due = Vec::new();
        for stake in self.stakes.values_mut().filter(|it| !it.queue.is_empty() || it.renewed.elapsed() > RENEWAL) {
            let length = stake.queue.len();
            for ask in take(&mut stake.queue).into_iter().filter(|ask| ask.caller.strong_count() > 0) {
                let has_time = ask.waits_in.is_some_and(|part| ask.has_time_for(part));
                // A late call asks once more. It is the earliest by now, so every other process leaves the room to it.
                if has_time { &mut stake.queue } else { &mut self.fresh }.push_back(ask);
            }
            // The longer a queue has stood still, the less often it asks.
            if stake.queue.len() < length || stake.renewed.elapsed() >= LONGEST_SILENCE.min(stake.moved.elapsed() / 4) {
                due.push(stake.key.clone());
            }
        }
        // Nobody may be polling a call, so a grant that it has not collected is taken back.
        let lapsed = self.granted.extract_if(.., |(_, at)| at.elapsed() > TIME_TO_COLLECT);
        self.notices.extend(lapsed.map(|(caller, _)| (caller, Notice::AskAgain)));
        due.iter().for_each(|key| self.make_due(key));
    }

    /// Shows a call's handles the store's last word on their budgets.
    pub(super) fn inform(&self, ask: &Ask) {
        for (key, budget, _) in &ask.parts {
            let balance = self.stakes.get(&key.text).and_then(|stake| stake.balance.as_ref());
            balance.inspect(|(balance, now)| balance.show(&mut budget.lock(), *now));
        }
    }

    /// Lets a call wait in the queue of the part that has no room, or refuses it. Returns whether it waits.
    pub(super) fn turn_away(&mut self, part: usize, mut ask: Ask) -> bool {
        self.inform(&ask);
        let ((key, budget, _), is_new) = (&ask.parts[part], ask.waits_in.replace(part).is_none());
        if let Some(denial) = ask.budgets.explain(ask.wanted, budget)
            && (denial.blocker.is_none() || !ask.has_time_for(part))
        {
            self.notices.push((ask.caller, Notice::Refused(denial.refusal)));
            return false;
        }
        self.notices.extend(is_new.then(|| (ask.caller.clone(), Notice::Queued(budget.clone()))));
        let stake = self.stake(key);
        (is_new && stake.queue.is_empty()).then(|| stake.moved = Instant::now());
        stake.queue.insert(stake.queue.partition_point(|other| other.arrived <= ask.arrived), ask);
        true
    }

    /// No call waits for a store that is down.
    pub(super) fn fail(&mut self, error: StoreError) {
        (self.trouble, self.failed_at) = (Some(error), Some(Instant::now()));
        let asks = self.stakes.values_mut().flat_map(|stake| take(&mut stake.queue)).chain(self.fresh.drain(..));
        self.notices.extend(asks.map(|ask| (ask.caller, Notice::AskAgain)));
    }
}
