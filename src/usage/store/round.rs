//! One request to the store: what it takes from the desk, and what its response does there.

use std::{
    collections::HashMap,
    mem::take,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    desk::{Ask, BudgetKey, Desk, JournalEntry},
    protocol::{Balance, Call, Change, Entry, Figures, Presence, Request, Response, Want, small},
};
use crate::usage::{Amounts, Budget, hold::Hold, turn::Notice};

/// The most budgets that are due, and the most new calls, in one request. It keeps other clients from waiting long.
const MAX_BATCH: usize = 128;
/// How long other processes get to renew their holds after an outage.
const GRACE: Duration = Duration::from_secs(10);
/// How many of a budget's waiting calls ask at once.
const HEADS: usize = 8;
/// A store that restarts from an older file, or fails over, gets this much of the journal again.
const KEPT: (usize, Duration) = (16_384, Duration::from_secs(600));

pub(super) struct Round {
    pub(super) started: Instant,
    asks: Vec<Ask>,
    /// The new calls that are behind a queue, each with that part. Their budgets are read, since another may refuse them.
    behind: Vec<(usize, Ask)>,
    /// In the order of the request's budgets, each with its readers.
    stakes: Vec<(BudgetKey, Vec<Budget>)>,
    indices: HashMap<Arc<str>, usize>,
}

impl Round {
    pub(super) fn start(desk: &mut Desk) -> (Self, Request) {
        desk.number += 1;
        let (process, number, acknowledged) = (Arc::clone(&desk.process), desk.number, desk.acknowledged);
        let (asks, behind, stakes, indices) = Default::default();
        let mut round = Self { started: Instant::now(), asks, behind, stakes, indices };
        let judged_at = desk.failed_at.is_none_or(|at| at.elapsed() > GRACE).then(|| desk.time(round.started));
        let mut request = Request { process, number, acknowledged, judged_at, ..Request::default() };
        let mut asks = Vec::new();
        for ask in Vec::from_iter(desk.fresh.drain(..desk.fresh.len().min(MAX_BATCH))) {
            let has_queue = |key: &BudgetKey| desk.stakes.get(&key.text).is_some_and(|stake| !stake.queue.is_empty());
            let is_limited = |budget: &Budget| {
                // A new handle does not know the stored limits.
                desk.inform(&ask);
                budget.lock().obstacle(ask.wanted, Amounts::default(), true).is_some()
            };
            match ask.parts.iter().position(|(key, budget, _)| has_queue(key) && is_limited(budget)) {
                Some(part) if ask.has_time_for(part) => {
                    ask.parts.iter().for_each(|(key, ..)| _ = round.include(key, desk, &mut request));
                    round.behind.push((part, ask));
                }
                _ => asks.push(ask),
            }
        }
        // Requests to a store that is down take nothing new, so that they stay small however long it is away.
        let due = if desk.trouble.is_some() { 0 } else { desk.due.len().min(MAX_BATCH) };
        for (_, key) in Vec::from_iter(desk.due.drain(..due)) {
            round.include(&key, desk, &mut request);
            let stake = desk.stake(&key);
            (stake.is_due, stake.renewed) = (false, round.started);
            asks.extend(stake.queue.drain(..stake.queue.len().min(HEADS)));
        }
        asks.retain(|ask| ask.caller.strong_count() > 0);
        asks.sort_by_key(|ask| ask.arrived);
        for ask in &asks {
            let want = |(key, handle, hold): &(BudgetKey, Budget, Amounts)| {
                let (budget, rules) = (round.include(key, desk, &mut request), &handle.lock().rules);
                let (limits, max_calls_in_flight) = (Figures::of(rules.limits), rules.max_calls_in_flight.map(small));
                let (is_free, counts_estimates) = (ask.wanted.is_free(), !rules.allows_unpriced);
                Want { budget, hold: (*hold).into(), limits, max_calls_in_flight, is_free, counts_estimates }
            };
            let wants = ask.parts.iter().map(want).collect();
            request.calls.push(Call { arrived: desk.time(ask.arrived), wants });
        }
        for key in Vec::from_iter(desk.unacknowledged().map(|entry| entry.key.clone())) {
            round.include(&key, desk, &mut request);
        }
        for &JournalEntry { ref key, number, change: (change, at), .. } in desk.unacknowledged() {
            request.changes.push(Entry { budget: round.indices[&key.text], number, time: desk.time(at), change });
        }
        (Self { asks, ..round }, request)
    }

    /// The index of a budget in the request. Its holds and its changes go together, so that no charge is in neither.
    fn include(&mut self, key: &BudgetKey, desk: &mut Desk, request: &mut Request) -> usize {
        *self.indices.entry(Arc::clone(&key.text)).or_insert_with(|| {
            let (number, sent, is_up, stake) = (desk.number, self.started, desk.trouble.is_none(), desk.stake(key));
            let held = stake.held.into();
            let head = stake.queue.front().and_then(|ask| Some((ask.arrived, ask.parts[ask.waits_in?].2)));
            let (changes, readers) =
                if is_up { (take(&mut stake.changes), take(&mut stake.readers)) } else { Default::default() };
            let entry = |change| JournalEntry { key: key.clone(), number, sent, change };
            desk.journal.extend(changes.into_iter().map(entry));
            let waiting = head.map(|(arrived, hold)| (desk.time(arrived), hold.into()));
            let (period, is_rate) = (key.calendar.bounds(desk.time(sent)), key.calendar.is_rate());
            request.budgets.push(Presence { key: Arc::clone(&key.text), period, is_rate, held, waiting });
            self.stakes.push((key.clone(), readers));
            self.stakes.len() - 1
        })
    }

    /// Returns whether the store applied the request.
    pub(super) fn finish(self, request: &Request, response: Response, desk: &mut Desk) -> bool {
        let Response { now, applied, blocked_by, budgets } = response;
        // A store that has lost data names an earlier request than it did before.
        (desk.clock, desk.acknowledged) = (Some((now, Instant::now())), applied);
        while let Some(oldest) = desk.journal.front().filter(|oldest| oldest.number <= applied)
            && (desk.journal.len() > KEPT.0 || oldest.sent.elapsed() > KEPT.1)
        {
            desk.journal.pop_front();
        }
        if applied != desk.number || (blocked_by.len(), budgets.len()) != (self.asks.len(), self.stakes.len()) {
            self.undo(desk);
            return false;
        }
        for ((key, readers), balance) in self.stakes.iter().zip(budgets) {
            readers.iter().for_each(|reader| balance.show(&mut reader.lock(), now));
            claim_thresholds(key, readers, &balance, desk);
            desk.stake(key).balance = Some((balance, now));
        }
        for ((ask, call), blocked_by) in self.asks.into_iter().zip(&request.calls).zip(blocked_by) {
            match blocked_by.filter(|&part| part < ask.parts.len()) {
                None => grant(ask, desk),
                Some(part) => {
                    if desk.turn_away(part, ask) {
                        continue;
                    }
                }
            }
            // The next in line asks at once, and other processes stop leaving room for this call.
            for want in call.wants.iter().filter(|want| request.budgets[want.budget].waiting.is_some()) {
                let (key, _) = &self.stakes[want.budget];
                desk.stake(key).moved = Instant::now();
                desk.make_due(key);
            }
        }
        self.behind.into_iter().for_each(|(part, ask)| _ = desk.turn_away(part, ask));
        for (key, _) in &self.stakes {
            let stake = desk.stake(key);
            if !stake.is_due && stake.queue.is_empty() && stake.held == Amounts::default() {
                desk.stakes.remove(&key.text);
            }
        }
        desk.settled = desk.due.front().map_or(applied, |&(since, _)| since);
        true
    }

    /// Puts everything back, first in line. The store may have granted holds, which the next word on each stake undoes.
    pub(super) fn undo(self, desk: &mut Desk) {
        let asks = self.asks.into_iter().chain(self.behind.into_iter().map(|(_, ask)| ask));
        asks.rev().for_each(|ask| desk.fresh.push_front(ask));
        desk.due.retain(|(_, key)| !self.indices.contains_key(&key.text));
        for (key, readers) in self.stakes.into_iter().rev() {
            let stake = desk.stake(&key);
            stake.readers.splice(..0, readers);
            stake.is_due = true;
            desk.due.push_front((0, key));
        }
    }
}

fn grant(ask: Ask, desk: &mut Desk) {
    desk.inform(&ask);
    for (key, _, hold) in &ask.parts {
        let stake = desk.stake(key);
        stake.held = stake.held + *hold;
    }
    desk.granted.extend(ask.waits_in.map(|_| (ask.caller.clone(), Instant::now())));
    desk.notices.push((ask.caller, Notice::Granted(Hold { budgets: ask.budgets, amounts: ask.wanted })));
}

/// Runs the hooks of the thresholds that the store has given this process, and claims those that are newly reached.
fn claim_thresholds(key: &BudgetKey, readers: &[Budget], balance: &Balance, desk: &mut Desk) {
    // The store has seen each claim by now, since a budget's changes go with every word on it while it is up.
    let decided = if desk.trouble.is_none() { take(&mut desk.stake(key).claims) } else { Vec::new() };
    let is_ours = |share: u32| balance.passed.iter().any(|(it, process)| *it == share && **process == *desk.process);
    desk.alerts.extend(decided.into_iter().filter(|alert| is_ours(alert.0.millionths)));
    for mut alerts in readers.iter().map(|reader| reader.lock().take_alerts()).filter(|it| !it.is_empty()) {
        let stake = desk.stake(key);
        alerts.retain(|new| stake.claims.iter().all(|old| old.0 != new.0));
        stake.changes.extend(alerts.iter().map(|alert| (Change::Pass(alert.0.millionths), Instant::now())));
        stake.claims.append(&mut alerts);
        desk.make_due(key);
    }
}
