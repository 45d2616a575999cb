//! Evidence that a request which the inner service was given has not been sent.
//!
//! Beneath a plain `Buffer`, a budget can refuse a call only after that. Most clients send nothing until their future
//! is polled, but hyper's `SendRequest` sends at once, and its call must then be charged.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

/// The layer keeps one clone, and the request's body another.
#[derive(Clone, Default)]
pub(crate) struct Witness(Arc<AtomicBool>);

impl Witness {
    pub(super) fn note_read(&self) {
        self.0.store(true, SeqCst);
    }

    /// Whether the request's body still exists.
    pub(crate) fn is_kept(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Whether a body that [was kept](Self::is_kept) has gone with the inner future, unread.
    pub(crate) fn was_unsent(&self) -> bool {
        !self.is_kept() && !self.0.load(SeqCst)
    }
}
