//! What the user's code has said about one budget.

use std::time::Duration;

use super::threshold::Threshold;
use crate::model::ConfigError;

/// Any of the three things that a budget limits.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Measures {
    pub(super) picodollars: Option<i128>,
    pub(super) tokens: Option<u64>,
    pub(super) calls: Option<u64>,
}

impl Measures {
    pub(super) fn or(self, other: Self) -> Self {
        let picodollars = self.picodollars.or(other.picodollars);
        Self { picodollars, tokens: self.tokens.or(other.tokens), calls: self.calls.or(other.calls) }
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Rules {
    pub(super) limits: Measures,
    pub(super) max_calls_in_flight: Option<u64>,
    pub(super) max_wait: Option<Duration>,
    pub(super) allows_unpriced: bool,
    pub(super) thresholds: Vec<Threshold>,
    /// A builder cannot return an error, so a bad amount or setting makes the budget refuse with it.
    pub(super) bad_limit: Option<ConfigError>,
    pub(super) bad_spend: Option<ConfigError>,
    pub(super) bad_setting: Option<ConfigError>,
}

impl Rules {
    pub(super) fn problem(&self) -> Option<&ConfigError> {
        self.bad_limit.as_ref().or(self.bad_spend.as_ref()).or(self.bad_setting.as_ref())
    }

    /// The stricter of each rule, and the thresholds of both.
    pub(super) fn and(&self, other: &Self) -> Self {
        fn least<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
            one.into_iter().chain(other).min()
        }
        let (own, its) = (self.limits, other.limits);
        let (picodollars, tokens) = (least(own.picodollars, its.picodollars), least(own.tokens, its.tokens));
        let more = other.thresholds.iter().filter(|threshold| !self.thresholds.contains(threshold));
        Self {
            limits: Measures { picodollars, tokens, calls: least(own.calls, its.calls) },
            max_calls_in_flight: least(self.max_calls_in_flight, other.max_calls_in_flight),
            max_wait: least(self.max_wait, other.max_wait),
            allows_unpriced: self.allows_unpriced && other.allows_unpriced,
            thresholds: self.thresholds.iter().chain(more).cloned().collect(),
            bad_setting: self.bad_setting.as_ref().or(other.problem().filter(|_| self.problem().is_none())).cloned(),
            ..self.clone()
        }
    }
}
