use std::{
    hash::BuildHasher,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use opentelemetry::{SpanId, TraceId, trace::SpanContext};

use crate::unwind::lock;

/// The most spans that one table of a shard follows. A span past it is exported as it is.
pub(super) const MAX_SPANS: usize = 16_384;

pub(super) type SpanKey = (TraceId, SpanId);

pub(super) fn key(span: &SpanContext) -> SpanKey {
    (span.trace_id(), span.span_id())
}

/// A processor's tables, split over many locks so that threads seldom wait. A trace's spans share a shard.
pub(super) struct Shards<T>(Box<[Shard<T>]>);
crate::model::opaque_debug!(Shards<T>);

/// Aligned so that two locks never share a cache line.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Shard<T> {
    table: Mutex<T>,
    /// The hashes of open roots that have had no child yet, and zero where there is room.
    lone: [AtomicU64; 16],
}

impl<T: Default> Shards<T> {
    pub(super) fn new() -> Self {
        Self((0..64).map(|_| Shard::default()).collect())
    }

    pub(super) fn of(&self, (trace, _): SpanKey) -> &Shard<T> {
        // Id generators put their randomness, or their counter, in the last bytes.
        &self.0[usize::from(trace.to_bytes()[15]) % self.0.len()]
    }

    pub(super) fn lock_each(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.0.iter().map(Shard::lock)
    }
}

impl<T> Shard<T> {
    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        lock(&self.table)
    }

    /// Notes an open root in one word, if there is room. Unless it gets a child, it needs neither lock nor table.
    pub(super) fn set_aside(&self, root: SpanKey) -> bool {
        let (slot, hash) = self.slot(root);
        slot.compare_exchange(0, hash, Relaxed, Relaxed).is_ok()
    }

    /// Whether the span was set aside. A child asks with the lock held, so the root cannot end before it is entered.
    pub(super) fn take_back(&self, span: SpanKey) -> bool {
        let (slot, hash) = self.slot(span);
        slot.load(Relaxed) == hash && slot.compare_exchange(hash, 0, Relaxed, Relaxed).is_ok()
    }

    fn slot(&self, span: SpanKey) -> (&AtomicU64, u64) {
        let hash = foldhash::quality::FixedState::default().hash_one(span).max(1);
        (&self.lone[hash as usize % self.lone.len()], hash)
    }
}
