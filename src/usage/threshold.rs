//! A hook for when a share of a budget is spent.

use std::sync::Arc;

use super::Spent;
use crate::unwind::contain;

/// Shares are whole millionths, so that processes agree on which is which.
pub(super) const MILLION: f64 = 1e6;

/// What the hook of [`Budget::on_threshold`](crate::Budget::on_threshold) is told.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ThresholdReached {
    /// The budget's name, if it has one.
    pub name: Option<Arc<str>>,
    /// The share that was given with the hook.
    pub share: f64,
    /// What had been spent by then.
    pub spent: Spent,
}

#[derive(Clone)]
pub(super) struct Threshold {
    pub(super) millionths: u32,
    pub(super) hook: Arc<dyn Fn(&ThresholdReached) + Send + Sync>,
}

/// Each request may make its own closure, so the share alone says which threshold it is.
impl PartialEq for Threshold {
    fn eq(&self, other: &Self) -> bool {
        self.millionths == other.millionths
    }
}

/// A hook that is due. It runs with no lock held.
pub(super) struct Alert {
    pub(super) millionths: u32,
    pub(super) hook: Arc<dyn Fn(&ThresholdReached) + Send + Sync>,
    pub(super) reached: ThresholdReached,
}

impl Alert {
    pub(super) fn raise(self) {
        contain(|| (self.hook)(&self.reached));
    }
}
