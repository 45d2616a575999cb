//! Keeping the number of metric series bounded, whatever names pass.

use std::{
    borrow::Borrow,
    collections::HashSet,
    hash::Hash,
    sync::{Arc, PoisonError, RwLock},
};

use opentelemetry::StringValue;

const MAX_VALUES: usize = 100;
const MAX_REFUSED_VALUES: usize = 20;
const MAX_LABEL_BYTES: usize = 256;

/// Whether a call came to anything. Anybody can make calls with junk names that are refused.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Served,
    Refused,
}

/// The first values that one attribute took. Refused calls have a few places of their own, and take none from the rest.
pub(super) struct FirstSeen<T, const MAX: usize = MAX_VALUES>(RwLock<Values<T>>);

struct Values<T> {
    served: HashSet<T>,
    refused: HashSet<T>,
}

impl<T, const MAX: usize> Default for FirstSeen<T, MAX> {
    fn default() -> Self {
        Self(RwLock::new(Values { served: HashSet::new(), refused: HashSet::new() }))
    }
}

impl<T: Clone + Eq + Hash, const MAX: usize> FirstSeen<T, MAX> {
    pub(super) fn admit<Q: Eq + Hash + ?Sized>(
        &self,
        value: &Q,
        standing: Standing,
        own: impl FnOnce() -> T,
    ) -> Option<T>
    where
        T: Borrow<Q>,
    {
        let is_refused = standing == Standing::Refused;
        let limit = if is_refused { MAX_REFUSED_VALUES } else { MAX };
        let seen = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if let known @ Some(_) = seen.served.get(value).or_else(|| seen.refused.get(value).filter(|_| is_refused)) {
            return known.cloned();
        }
        if (if is_refused { &seen.refused } else { &seen.served }).len() >= limit {
            return None;
        }
        drop(seen);
        let mut seen = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let values = if is_refused { &mut seen.refused } else { &mut seen.served };
        (values.len() < limit).then(own).inspect(|value| _ = values.insert(value.clone()))
    }
}

pub(super) type Labels = FirstSeen<Arc<str>>;
/// The values of a scope's key, such as tenants, of which a service has more than it has models.
pub(super) type ScopeLabels = FirstSeen<Arc<str>, 500>;

impl<const MAX: usize> FirstSeen<Arc<str>, MAX> {
    /// The value itself, or `_OTHER` once there are too many.
    pub(super) fn label(&self, value: &str, standing: Standing) -> StringValue {
        let admitted = (value.len() <= MAX_LABEL_BYTES).then(|| self.admit(value, standing, || value.into()));
        admitted.flatten().map_or_else(|| "_OTHER".into(), Into::into)
    }

    /// As [`label`](Self::label), but a `known` value needs no place.
    pub(super) fn label_beside(&self, known: &[&'static str], value: &str, standing: Standing) -> StringValue {
        known.iter().find(|&&known| known == value).map_or_else(|| self.label(value, standing), |&known| known.into())
    }
}
