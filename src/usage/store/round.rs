//! One request to the store: what it takes from the desk, and what its response does there.

use std::{
    collections::HashMap,
    mem::take,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    ask::{Ask, Part},
    desk::Desk,
    journal::Record,
    protocol::{Balance, Call, Change, Entry, Presence, Request, Response, Want},
    units::Key,
};
use crate::usage::{
    Amounts, Budget,
    hold::Hold,
    reservation::{Answer, Notice},
};

/// The most budgets that are due, and the most new calls, in one request. It keeps other clients from waiting long.
const MAX_BATCH: usize = 128;
/// How long other processes get to renew their holds after an outage.
const GRACE: Duration = Duration::from_secs(10);
/// How many of a budget's waiting calls ask at once.
const HEADS: usize = 8;

pub(super) struct Round {
    pub(super) started: Instant,
    asks: Vec<Ask>,
    /// In the order of the request's budgets, of which the first `due` came from the desk's list.
    lines: Vec<Included>,
    pub(super) due: usize,
    indices: HashMap<Arc<str>, usize>,
}

struct Included {
    key: Key,
    readers: Vec<Budget>,
    has_queue: bool,
}

impl Round {
    pub(super) fn start(desk: &mut Desk) -> (Self, Request) {
        desk.number += 1;
        let (process, number, acknowledged) = (Arc::clone(&desk.process), desk.number, desk.journal.acknowledged);
        let judged_at = desk.failed_at.is_none_or(|at| at.elapsed() > GRACE).then(|| desk.time(Instant::now()));
        let mut request = Request { process, number, acknowledged, judged_at, ..Request::default() };
        // Requests to a store that is down take nothing new, so that they stay small however long it is away.
        let due = if desk.trouble.is_some() { 0 } else { desk.due.len().min(MAX_BATCH) };
        let (asks, lines, indices) = Default::default();
        let mut round = Self { started: Instant::now(), asks, lines, due, indices };
        for ask in Vec::from_iter(desk.fresh.drain(..desk.fresh.len().min(MAX_BATCH))) {
            let has_queue = |part: &Part| desk.lines.get(&part.key.text).is_some_and(|line| !line.queue.is_empty());
            let is_limited = |part: &Part| part.budget.lock().obstacle(ask.wanted, Amounts::default(), true).is_some();
            match ask.parts.iter().position(|part| has_queue(part) && is_limited(part)) {
                Some(part) if ask.has_time_for(part) => _ = desk.turn_away(ask, part),
                _ => round.asks.push(ask),
            }
        }
        for key in Vec::from_iter(desk.due.drain(..round.due)) {
            round.include(&key, desk, &mut request);
            let line = desk.line(&key);
            line.is_due = false;
            round.asks.extend((0..HEADS).map_while(|_| line.queue.pop_first()).map(|(_, (ask, _))| ask));
        }
        let mut asks = take(&mut round.asks);
        asks.retain(|ask| !ask.caller.is_gone());
        asks.sort_by_key(|ask| ask.arrived);
        for ask in &asks {
            let want = |Part { key, budget, hold }: &Part| {
                let (index, books) = (round.include(key, desk, &mut request), budget.lock());
                let (limits, max_calls_in_flight) = (books.rules.limits.into(), books.stored_calls_in_flight());
                let (is_free, counts_estimates) = (ask.wanted.is_free(), !books.rules.allows_unpriced);
                Want { budget: index, hold: (*hold).into(), limits, max_calls_in_flight, is_free, counts_estimates }
            };
            let wants = ask.parts.iter().map(want).collect();
            request.calls.push(Call { arrived: desk.time(ask.arrived), wants });
        }
        for key in Vec::from_iter(desk.journal.unacknowledged().map(|record| record.key.clone())) {
            round.include(&key, desk, &mut request);
        }
        request.changes.extend(desk.journal.unacknowledged().map(|&Record { ref key, number, change, at }| Entry {
            budget: round.indices[&key.text],
            number,
            time: desk.time(at),
            change,
        }));
        (Self { asks, ..round }, request)
    }

    /// The index of a budget in the request. Its holds and its changes go together, so that no charge is in neither.
    fn include(&mut self, key: &Key, desk: &mut Desk, request: &mut Request) -> usize {
        *self.indices.entry(Arc::clone(&key.text)).or_insert_with(|| {
            let (number, is_up, line) = (desk.number, desk.trouble.is_none(), desk.line(key));
            line.renewed = self.started;
            let head = line.queue.values().next().map(|(ask, part)| (ask.arrived, ask.parts[*part].hold));
            let held = line.held.into();
            let (changes, readers) =
                if is_up { (take(&mut line.changes), take(&mut line.readers)) } else { Default::default() };
            for (change, at) in changes {
                desk.journal.push(Record { key: key.clone(), number, change, at });
            }
            let waiting = head.map(|(arrived, hold)| (desk.time(arrived), hold.into()));
            let (period, is_rate) = (key.calendar.bounds(desk.time(self.started)), key.calendar.is_rate());
            request.budgets.push(Presence { key: Arc::clone(&key.text), period, is_rate, held, waiting });
            self.lines.push(Included { key: key.clone(), readers, has_queue: head.is_some() });
            self.lines.len() - 1
        })
    }

    /// Returns whether the store applied the request.
    pub(super) fn finish(mut self, response: Response, desk: &mut Desk) -> bool {
        let Response { now, applied, blocked_by, budgets } = response;
        desk.clock = Some((now, Instant::now()));
        desk.journal.acknowledge(applied);
        if applied != desk.number || (blocked_by.len(), budgets.len()) != (self.asks.len(), self.lines.len()) {
            self.undo(desk);
            return false;
        }
        desk.reported += self.due;
        for (line, balance) in self.lines.iter().zip(budgets) {
            line.readers.iter().for_each(|reader| reader.lock().load(&balance, now));
            desk.trouble.is_none().then(|| decide_claims(&line.key, &balance, desk));
            line.readers.iter().for_each(|reader| claim_thresholds(&line.key, reader, desk));
            desk.line(&line.key).balance = Some((balance, now));
        }
        for (ask, blocked_by) in take(&mut self.asks).into_iter().zip(blocked_by) {
            let keys = Vec::from_iter(ask.parts.iter().map(|part| part.key.clone()));
            let mut waits = false;
            match blocked_by.filter(|&part| part < ask.parts.len()) {
                Some(part) => waits = desk.turn_away(ask, part),
                None => grant(ask, desk),
            }
            // The next in line asks at once, and other processes stop leaving room for this call.
            for key in keys.iter().filter(|key| !waits && self.lines[self.indices[&key.text]].has_queue) {
                desk.line(key).moved = Instant::now();
                desk.make_due(key);
            }
        }
        for Included { key, .. } in &self.lines {
            let line = desk.line(key);
            if !line.is_due && line.queue.is_empty() && line.held == Amounts::default() {
                desk.lines.remove(&key.text);
            }
        }
        true
    }

    /// Puts everything back, first in line. The store may have granted holds, which the next word on each line undoes.
    pub(super) fn undo(self, desk: &mut Desk) {
        self.asks.into_iter().rev().for_each(|ask| desk.fresh.push_front(ask));
        for (index, Included { key, mut readers, .. }) in self.lines.into_iter().enumerate().rev() {
            let line = desk.line(&key);
            readers.append(&mut line.readers);
            line.readers = readers;
            match std::mem::replace(&mut line.is_due, true) {
                true => desk.reported += usize::from(index < self.due),
                false if index < self.due => desk.due.push_front(key),
                false => desk.due.push_back(key),
            }
        }
    }
}

fn grant(Ask { budgets, parts, wanted, caller, has_queued, .. }: Ask, desk: &mut Desk) {
    for Part { key, budget, hold } in &parts {
        let line = desk.line(key);
        line.held = line.held + *hold;
        line.balance.as_ref().inspect(|(balance, now)| budget.lock().load(balance, *now));
    }
    desk.granted.extend(has_queued.then(|| (caller.clone(), Instant::now())));
    desk.notices.push((caller, Notice::Answer(Answer::Granted(Hold { budgets, amounts: wanted }))));
}

/// The store has seen each claim by now, since a budget's changes go with every word on it while it is up.
fn decide_claims(key: &Key, balance: &Balance, desk: &mut Desk) {
    let is_ours =
        |millionths: u32| balance.passed.iter().any(|(it, process)| *it == millionths && **process == *desk.process);
    let decided = desk.claims.extract_if(.., |(claimed, _)| *claimed == key.text).map(|(_, alert)| alert);
    desk.alerts.extend(decided.filter(|alert| is_ours(alert.millionths)));
}

fn claim_thresholds(key: &Key, reader: &Budget, desk: &mut Desk) {
    let mut alerts = reader.lock().take_alerts();
    alerts.retain(|new| {
        !desk.claims.iter().any(|(claimed, old)| *claimed == key.text && old.millionths == new.millionths)
    });
    for alert in alerts {
        desk.line(key).changes.push((Change::Pass(alert.millionths), Instant::now()));
        desk.make_due(key);
        desk.claims.push((Arc::clone(&key.text), alert));
    }
}
