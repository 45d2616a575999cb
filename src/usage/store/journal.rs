//! The changes that a store may not have, kept so that each is applied exactly once.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{protocol::Change, units::Key};

/// A store that restarts from an older file, or fails over, gets these again.
const KEPT: (usize, Duration) = (16_384, Duration::from_secs(600));

pub(super) struct Record {
    pub(super) key: Key,
    /// The request that first had it.
    pub(super) number: u64,
    pub(super) change: Change,
    pub(super) at: Instant,
}

#[derive(Default)]
pub(super) struct Journal {
    /// In the order of their numbers.
    records: VecDeque<(Record, Instant)>,
    /// The last request that the store is known to have applied.
    pub(super) acknowledged: u64,
}

impl Journal {
    pub(super) fn push(&mut self, record: Record) {
        self.records.push_back((record, Instant::now()));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Every request has all of these, so a store need remember only the number of the last that it applied.
    pub(super) fn unacknowledged(&self) -> impl Iterator<Item = &Record> {
        let first = self.records.partition_point(|(record, _)| record.number <= self.acknowledged);
        self.records.range(first..).map(|(record, _)| record)
    }

    /// Takes the store's word on the last request that it applied, which is an earlier one if it has lost data.
    pub(super) fn acknowledge(&mut self, applied: u64) {
        self.acknowledged = applied;
        while let Some((oldest, written)) = self.records.front()
            && oldest.number <= applied
            && (self.records.len() > KEPT.0 || written.elapsed() > KEPT.1)
        {
            self.records.pop_front();
        }
    }
}
