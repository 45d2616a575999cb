use std::{
    fmt,
    sync::{Arc, Weak},
};

use opentelemetry::{Key, KeyValue, Value};
use serde::{Serialize, Serializer};
use smallvec::SmallVec;

use super::value::{bound, to_json};

pub(crate) const SESSION_KEY: &str = "session.id";
pub(crate) const USER_KEY: &str = "user.id";

/// This limit leaves room on a span for its own attributes.
const MAX_ATTRIBUTES: usize = 64;
/// A job that schedules its successor nests scopes without end, so only this many outer ones are remembered.
const MAX_OUTER: usize = 16;

/// The attributes of the [`Scope`](crate::Scope)s around a call, merged. They are serialised as one map.
#[derive(Clone, Default)]
pub struct ScopeAttributes(Option<Arc<Entries>>);

#[derive(Clone, Default)]
struct Entries {
    entries: SmallVec<[ScopeEntry; 2]>,
    /// The scopes that this one was entered in, innermost first. Only their addresses are used.
    outer: Vec<Weak<Entries>>,
}

#[derive(Clone)]
pub(crate) struct ScopeEntry {
    pub(crate) attribute: KeyValue,
    /// Whether the attribute is kept out of baggage.
    pub(crate) is_local: bool,
}

impl ScopeAttributes {
    /// The value of one attribute.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.iter().find(|attribute| attribute.key.as_str() == key).map(|attribute| &attribute.value)
    }

    /// The session, which is the attribute `session.id`.
    pub fn session(&self) -> Option<&str> {
        self.text(SESSION_KEY)
    }

    /// The user, which is the attribute `user.id`.
    pub fn user(&self) -> Option<&str> {
        self.text(USER_KEY)
    }

    /// The value of one attribute, if it is text.
    pub fn text(&self, key: &str) -> Option<&str> {
        match self.get(key)? {
            Value::String(text) => Some(text.as_str()),
            _ => None,
        }
    }

    /// Every attribute, in the order in which it was first set.
    pub fn iter(&self) -> impl Iterator<Item = &KeyValue> {
        self.entries().iter().map(|entry| &entry.attribute)
    }

    pub(crate) fn entries(&self) -> &[ScopeEntry] {
        self.0.as_ref().map_or(&[], |shared| &shared.entries)
    }

    pub(crate) fn set(&mut self, mut entry: ScopeEntry) {
        bound(&mut entry.attribute);
        Arc::make_mut(self.0.get_or_insert_default()).set(entry);
    }

    /// These attributes added to those of `outer`.
    pub(crate) fn inside(&self, outer: &Self) -> Self {
        let (Some(own), Some(outer)) = (&self.0, &outer.0) else { return Self(self.0.clone().or(outer.0.clone())) };
        let mut merged = Entries::clone(outer);
        merged.outer.truncate(MAX_OUTER - 1);
        merged.outer.insert(0, Arc::downgrade(outer));
        own.entries.iter().for_each(|entry| merged.set(entry.clone()));
        Self(Some(Arc::new(merged)))
    }

    /// Whether this is the very same scope as `other`, and not merely an equal one.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// Whether this scope is `other`, or was entered inside it.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        let Some(wanted) = other.0.as_ref().map(Arc::as_ptr) else { return true };
        self.is(other) || self.0.iter().flat_map(|own| &own.outer).any(|outer| outer.as_ptr() == wanted)
    }
}

/// Whether this is the key of the session or of the user.
pub(crate) fn is_identity(key: &Key) -> bool {
    matches!(key.as_str(), SESSION_KEY | USER_KEY)
}

impl Entries {
    fn set(&mut self, entry: ScopeEntry) {
        let has_room = self.entries.len() < MAX_ATTRIBUTES || is_identity(&entry.attribute.key);
        match self.entries.iter_mut().find(|known| known.attribute.key == entry.attribute.key) {
            Some(known) => *known = entry,
            None if has_room => self.entries.push(entry),
            None => {}
        }
    }
}

impl Serialize for ScopeAttributes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|attribute| (attribute.key.as_str(), to_json(&attribute.value))))
    }
}

impl fmt::Debug for ScopeAttributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|attribute| (attribute.key.as_str(), attribute.value.as_str()))).finish()
    }
}
