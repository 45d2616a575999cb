//! What the ledger remembers between exchanges, so that any client of the process can find a response again.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    mem,
    sync::{Arc, Mutex},
};

use super::{Claim, Duties};
use crate::{unwind::lock, wire::ResultId};

/// The size of Mistral's largest batch, and of ten of Anthropic's.
const RESULTS: usize = 1_000_000;
const LINES: usize = 16_384;

#[derive(Default)]
pub(crate) struct LedgerMemory {
    /// With half of its id, a new result is taken for an old one less than once in 10¹² times.
    results: Mutex<Generations<[u8; 8], Duties, RESULTS>>,
    lines: Mutex<Generations<u64, Arc<Claim>, LINES>>,
    keys: RandomState,
}

impl LedgerMemory {
    /// Takes those of the duties `able` that nobody has done for a batch's result, and returns them.
    pub(crate) fn take_duties(&self, result: ResultId, able: Duties) -> Duties {
        let (key, mut results) = ((result.0 as u64).to_le_bytes(), lock(&self.results));
        let done = results.get(&key).copied().unwrap_or_default();
        if able.difference(done) != Duties::empty() {
            results.insert(key, done | able);
        }
        able.difference(done)
    }

    /// The line of a response that was entered without its bill.
    pub(crate) fn line(&self, key: impl Hash) -> Option<Arc<Claim>> {
        lock(&self.lines).get(&self.keys.hash_one(key)).cloned()
    }

    /// The same, with a new line if there is none.
    pub(crate) fn line_or_new(&self, key: impl Hash) -> Arc<Claim> {
        let (key, mut lines) = (self.keys.hash_one(key), lock(&self.lines));
        let line = lines.get(&key).cloned().unwrap_or_default();
        lines.insert(key, Arc::clone(&line));
        line
    }

    pub(crate) fn remember(&self, key: impl Hash, line: &Arc<Claim>) {
        lock(&self.lines).insert(self.keys.hash_one(key), Arc::clone(line));
    }

    pub(crate) fn has_lines(&self) -> bool {
        let lines = lock(&self.lines);
        !(lines.newer.is_empty() && lines.older.is_empty())
    }
}

/// Keeps at least the last `LIMIT` entries. When the newer map is full it replaces the older, so it needs no order.
#[derive(Default)]
struct Generations<K, V, const LIMIT: usize> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K: Hash + Eq, V, const LIMIT: usize> Generations<K, V, LIMIT> {
    fn get(&self, key: &K) -> Option<&V> {
        self.newer.get(key).or_else(|| self.older.get(key))
    }

    fn insert(&mut self, key: K, value: V) {
        self.newer.insert(key, value);
        if self.newer.len() == LIMIT {
            self.older = mem::take(&mut self.newer);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_latest_entries_are_remembered_and_memory_is_bounded() {
        let mut all = super::Generations::<u64, (), 10>::default();
        for id in 0..100 {
            all.insert(id, ());
            assert!((id.saturating_sub(9)..=id).all(|recent| all.get(&recent).is_some()));
            assert!(all.newer.len() + all.older.len() < 20);
        }
        assert!(all.get(&0).is_none());
    }
}
