//! What the user's code has said about one budget.

use std::{array, sync::Arc, time::Duration};

use super::Spent;
use crate::{model::ConfigError, unwind::contain};

/// Any of the three things that a budget limits, at the indices below. Dollars are in picodollars.
pub(super) type Measures = [Option<i128>; 3];

pub(super) const DOLLARS: usize = 0;
pub(super) const TOKENS: usize = 1;
pub(super) const CALLS: usize = 2;

/// Shares are whole millionths, so that processes agree on which is which.
pub(super) const MILLION: f64 = 1e6;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Rules {
    pub(super) limits: Measures,
    pub(super) max_calls_in_flight: Option<u64>,
    pub(super) max_wait: Option<Duration>,
    pub(super) allows_unpriced: bool,
    pub(super) thresholds: Vec<Threshold>,
    /// A builder cannot return an error, so a bad amount or setting makes the budget refuse with it.
    pub(super) problems: Vec<ConfigError>,
}

impl Rules {
    pub(super) fn forget_problem(&mut self, setting: &str) {
        self.problems.retain(|problem| problem.setting() != setting);
    }

    /// The stricter of each rule, and the thresholds of both.
    pub(super) fn and(&self, other: &Self) -> Self {
        fn least<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
            one.into_iter().chain(other).min()
        }
        fn both<T: Clone + PartialEq>(one: &[T], other: &[T]) -> Vec<T> {
            one.iter().chain(other.iter().filter(|it| !one.contains(it))).cloned().collect()
        }
        Self {
            limits: array::from_fn(|measure| least(self.limits[measure], other.limits[measure])),
            max_calls_in_flight: least(self.max_calls_in_flight, other.max_calls_in_flight),
            max_wait: least(self.max_wait, other.max_wait),
            allows_unpriced: self.allows_unpriced && other.allows_unpriced,
            thresholds: both(&self.thresholds, &other.thresholds),
            problems: both(&self.problems, &other.problems),
        }
    }
}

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
pub(super) struct Alert(pub(super) Threshold, pub(super) ThresholdReached);

impl Alert {
    pub(super) fn raise(self) {
        contain(|| (self.0.hook)(&self.1));
    }
}
