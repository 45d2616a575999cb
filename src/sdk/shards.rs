use std::sync::{Mutex, MutexGuard};

use opentelemetry::TraceId;

use crate::unwind::lock;

const SHARDS: usize = 64;
/// The most spans that one table of a shard follows. A span past it is exported as it is.
pub(super) const MAX_SPANS: usize = 16_384;

/// State split over many locks, so that threads seldom wait for each other. A trace's spans share a shard.
pub(super) struct Shards<T>(Box<[Shard<T>]>);

/// Aligned so that two locks never share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct Shard<T>(Mutex<T>);

impl<T: Default> Shards<T> {
    pub(super) fn new() -> Self {
        Self((0..SHARDS).map(|_| Shard::default()).collect())
    }

    pub(super) fn lock(&self, trace: TraceId) -> MutexGuard<'_, T> {
        // Id generators put their randomness, or their counter, in the last bytes.
        lock(&self.0[usize::from(trace.to_bytes()[15]) % SHARDS].0)
    }

    pub(super) fn lock_each(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.0.iter().map(|shard| lock(&shard.0))
    }
}

crate::model::opaque_debug!(Shards<T>);
