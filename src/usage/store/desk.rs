//! What this process has to say to its store, and the calls that wait for room there. Nothing here does I/O.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    StoreError,
    ask::Ask,
    journal::Journal,
    protocol::{Balance, Change},
    units::Key,
};
use crate::usage::{
    Amounts, Budget,
    period::now_ms,
    reservation::{Answer, Caller, Notice},
    threshold::Alert,
    turn::QueueName,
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
    pub(super) lines: HashMap<Arc<str>, Line>,
    /// The lines that have something to say, and how many have left this list for good.
    pub(super) due: VecDeque<Key>,
    pub(super) reported: usize,
    pub(super) journal: Journal,
    /// That of the latest request.
    pub(super) number: u64,
    /// The hooks that run if the store gives this process their threshold.
    pub(super) claims: Vec<(Arc<str>, Alert)>,
    /// What the store's clock showed, and when.
    pub(super) clock: Option<(i64, Instant)>,
    /// What is to be done once the desk is unlocked, since it drops holds and runs hooks.
    pub(super) notices: Vec<(Caller, Notice)>,
    pub(super) alerts: Vec<Alert>,
    /// The calls that were granted their holds after a wait, and when.
    pub(super) granted: Vec<(Caller, Instant)>,
    /// When the store was last down.
    pub(super) failed_at: Option<Instant>,
    queued: u64,
}

/// This process's part in one budget. It exists only while there is something to say of it.
pub(super) struct Line {
    pub(super) key: Key,
    pub(super) held: Amounts,
    pub(super) changes: Vec<(Change, Instant)>,
    /// The handles to bring up to date with the next balance.
    pub(super) readers: Vec<Budget>,
    /// The calls that wait for room here, by arrival, each with the index of its part in this budget.
    pub(super) queue: BTreeMap<(Instant, u64), (Ask, usize)>,
    /// The store's last word, and its clock then.
    pub(super) balance: Option<(Balance, i64)>,
    pub(super) is_due: bool,
    pub(super) renewed: Instant,
    /// When a call last joined an empty queue, or left the queue.
    pub(super) moved: Instant,
}

impl Desk {
    pub(super) fn line(&mut self, key: &Key) -> &mut Line {
        self.lines.entry(Arc::clone(&key.text)).or_insert_with(|| {
            let ((held, changes, readers, queue, balance, is_due), now) = (Default::default(), Instant::now());
            Line { key: key.clone(), held, changes, readers, queue, balance, is_due, renewed: now, moved: now }
        })
    }

    pub(super) fn make_due(&mut self, key: &Key) {
        if !std::mem::replace(&mut self.line(key).is_due, true) {
            self.due.push_back(key.clone());
        }
    }

    /// The store's clock at some moment. Until the store has answered, it is this machine's.
    pub(super) fn time(&self, moment: Instant) -> i64 {
        let (time, then) = self.clock.unwrap_or_else(|| (now_ms(), Instant::now()));
        let (later, earlier) = (moment.saturating_duration_since(then), then.saturating_duration_since(moment));
        time + later.as_millis() as i64 - earlier.as_millis() as i64
    }

    pub(super) fn note(
        &mut self,
        key: &Key,
        reader: &Budget,
        held: Amounts,
        changes: impl IntoIterator<Item = (Change, Instant)>,
    ) {
        let (now, line) = (self.time(Instant::now()), self.line(key));
        let is_current = |at: &Instant| {
            key.calendar.bounds(now).is_none_or(|(start, _)| now - start > at.elapsed().as_millis() as i64)
        };
        line.held = line.held + held;
        for (change, at) in changes {
            match (line.changes.last_mut(), change) {
                // The charges of one period can be one, which keeps a long outage small.
                (Some((Change::Charge(sum), first)), Change::Charge(more)) if is_current(first) => {
                    *sum = (Amounts::from(*sum) + more.into()).into();
                }
                _ => line.changes.push((change, at)),
            }
        }
        let is_new = line.readers.last().is_none_or(|last| last.address() != reader.address());
        line.readers.extend((is_new && line.readers.len() < MAX_READERS).then(|| reader.clone()));
        self.make_due(key);
    }

    pub(super) fn has_work(&self) -> bool {
        // A quiet store is asked now and then whether it still has what it was given.
        let wants_proof = || !self.journal.is_empty() && self.clock.is_some_and(|(_, then)| then.elapsed() > RENEWAL);
        !self.fresh.is_empty()
            || !self.due.is_empty()
            || self.journal.unacknowledged().next().is_some()
            || wants_proof()
    }

    /// Renews holds, has waiting calls ask again, and ends those that are dropped or late.
    pub(super) fn tick(&mut self) {
        let (mut due, mut late) = (Vec::new(), Vec::new());
        for line in self.lines.values_mut().filter(|line| !line.queue.is_empty() || line.renewed.elapsed() > RENEWAL) {
            let length = line.queue.len();
            line.queue.retain(|_, (ask, _)| !ask.caller.is_gone());
            let places = line.queue.iter().filter(|(_, (ask, part))| !ask.has_time_for(*part)).map(|(&place, _)| place);
            late.extend(Vec::from_iter(places).iter().filter_map(|place| line.queue.remove(place)));
            // The longer a queue has stood still, the less often it asks.
            let has_moved = line.queue.len() < length;
            if has_moved || line.renewed.elapsed() >= LONGEST_SILENCE.min(line.moved.elapsed() / 4) {
                due.push(line.key.clone());
            }
        }
        let lapsed = self.granted.extract_if(.., |(_, at)| at.elapsed() > TIME_TO_COLLECT);
        self.notices.extend(lapsed.map(|(caller, _)| (caller, Notice::Lapsed)));
        late.into_iter().for_each(|(ask, part)| _ = self.turn_away(ask, part));
        due.iter().for_each(|key| self.make_due(key));
    }

    /// Lets a call wait in the queue of the budget that has no room, or refuses it.
    /// Returns whether it waits.
    pub(super) fn turn_away(&mut self, mut ask: Ask, part: usize) -> bool {
        for part in &ask.parts {
            let balance = self.lines.get(&part.key.text).and_then(|line| line.balance.as_ref());
            balance.inspect(|(balance, now)| part.budget.lock().load(balance, *now));
        }
        match ask.budgets.explain(ask.wanted, &ask.parts[part].budget) {
            Some((refusal, can_wait)) if !can_wait || !ask.has_time_for(part) => {
                self.notices.push((ask.caller, Notice::Answer(Answer::Refused(refusal))));
                false
            }
            _ => {
                let (key, place) = (ask.parts[part].key.clone(), (ask.arrived, self.queued));
                self.queued += 1;
                let is_new = !std::mem::replace(&mut ask.has_queued, true);
                let name = || QueueName(ask.parts[part].budget.lock().name.clone());
                self.notices.extend(is_new.then(|| (ask.caller.clone(), Notice::Queued(name()))));
                let line = self.line(&key);
                (is_new && line.queue.is_empty()).then(|| line.moved = Instant::now());
                line.queue.insert(place, (ask, part));
                true
            }
        }
    }

    /// No call waits for a store that is down.
    pub(super) fn fail(&mut self, error: StoreError) {
        (self.trouble, self.failed_at) = (Some(error), Some(Instant::now()));
        let waiting = self.lines.values_mut().flat_map(|line| std::mem::take(&mut line.queue).into_values());
        let asks = waiting.map(|(ask, _)| ask).chain(self.fresh.drain(..));
        self.notices.extend(asks.map(|ask| (ask.caller, Notice::Answer(Answer::AskAgain))));
    }
}
