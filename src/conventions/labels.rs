//! The attributes of a metric's series. Their number stays bounded, whatever names pass.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    sync::Mutex,
};

use opentelemetry::{Key, KeyValue};
use smallvec::SmallVec;

use super::{metrics::Group, names::*};
use crate::{
    model::{Destination, Outcome},
    unwind::lock,
    usage::ScopeAttributes,
};

const MAX_LABEL_BYTES: usize = 256;
const MAX_REFUSED_VALUES: usize = 20;

/// Whether a call came to anything. Anybody can make calls with junk names that are refused.
#[derive(Clone, Copy, Hash, PartialEq)]
pub(super) enum Standing {
    Served,
    Refused,
}

impl Standing {
    /// A tool that a model made up fails, as does an agent that a caller made up.
    pub(super) fn of(outcome: &Outcome) -> Self {
        Self::served_if(outcome.error_type().is_none())
    }

    pub(super) fn served_if(is_served: bool) -> Self {
        if is_served { Self::Served } else { Self::Refused }
    }
}

/// How many values a key keeps. Later ones become `_OTHER`.
#[derive(Clone, Copy, Hash, PartialEq)]
pub(super) enum Places {
    /// The value is one of a fixed few, and needs no place.
    Unneeded,
    /// 100 for served calls. Refused calls have a few places of their own, and take none from the rest.
    Usual,
    /// 100 for all calls, since only refused ones have an error or a code.
    OfErrors,
    /// 500, for tenants and budgets, of which a service has more than it has models.
    Many,
}

/// The names in a series, borrowed, before any becomes `_OTHER`.
#[derive(Hash)]
pub(super) struct Labels<'a> {
    names: SmallVec<[(&'a str, Cow<'a, str>, Places); 10]>,
    pub(super) port: Option<u16>,
    pub(super) standing: Standing,
}

impl<'a> Labels<'a> {
    pub(super) fn new(standing: Standing) -> Self {
        Self { names: SmallVec::new(), port: None, standing }
    }

    pub(super) fn put_in(&mut self, places: Places, key: &'a str, value: Option<impl Into<Cow<'a, str>>>) {
        if let Some(value) = value {
            self.names.push((key, value.into(), places));
        }
    }

    pub(super) fn put(&mut self, key: &'a str, value: Option<impl Into<Cow<'a, str>>>) {
        self.put_in(Places::Usual, key, value);
    }

    pub(super) fn put_error(&mut self, outcome: &'a Outcome) {
        self.put_in(Places::OfErrors, ERROR_TYPE, outcome.error_type());
    }

    pub(super) fn put_destination(&mut self, destination: &'a Destination) {
        self.put(PROVIDER_NAME, Some(&*destination.provider));
        self.put(SERVER_ADDRESS, destination.address.as_deref());
        self.port = destination.port;
    }

    /// The agent, and those `keys` of the scope that no label has yet.
    pub(super) fn put_spender(&mut self, agent: Option<&'a str>, scope: &'a ScopeAttributes, keys: &'a [Key]) {
        self.put(AGENT_NAME, agent);
        for key in keys.iter().map(Key::as_str) {
            let is_free = self.names.iter().all(|label| label.0 != key) && (key != SERVER_PORT || self.port.is_none());
            self.put_in(Places::Many, key, scope.get(key).filter(|_| is_free).map(|value| value.as_str()));
        }
    }
}

/// The first values that each key took, in served calls and in refused ones.
#[derive(Default)]
pub(super) struct FirstSeen(Mutex<HashMap<String, [HashSet<String>; 2]>>);

impl FirstSeen {
    /// The attributes for `labels`, but for the groups in `omitted`.
    pub(super) fn attributes(&self, labels: &Labels<'_>, omitted: &[Group]) -> Vec<KeyValue> {
        let is_wanted = |key, places| match (key, places) {
            (OPERATION_NAME, _) => true,
            (AGENT_NAME, _) | (_, Places::Many) => !omitted.contains(&Group::Spender),
            (ERROR_TYPE, _) => !omitted.contains(&Group::Error),
            _ => !omitted.contains(&Group::Subject),
        };
        let wanted = labels.names.iter().filter(|(key, _, places)| is_wanted(key, *places));
        let mut attributes = Vec::from_iter(wanted.map(|(key, value, places)| {
            let value = if self.admits(key, value, *places, labels.standing) { value } else { "_OTHER" };
            KeyValue::new(key.to_string(), value.to_owned())
        }));
        let port = labels.port.filter(|_| is_wanted(SERVER_PORT, Places::Usual));
        let port = port.filter(|port| self.admits(SERVER_PORT, &port.to_string(), Places::Usual, labels.standing));
        attributes.extend(port.map(|port| KeyValue::new(SERVER_PORT, i64::from(port))));
        attributes
    }

    fn admits(&self, key: &str, value: &str, places: Places, standing: Standing) -> bool {
        let mut seen = lock(&self.0);
        let [served, refused] = seen.entry(key.to_owned()).or_default();
        let (values, limit) = match (places, standing) {
            _ if places == Places::Unneeded || served.contains(value) => return true,
            (Places::Usual | Places::Many, Standing::Refused) => (refused, MAX_REFUSED_VALUES),
            (Places::Many, Standing::Served) => (served, 500),
            _ => (served, 100),
        };
        let has_room = values.len() < limit && value.len() <= MAX_LABEL_BYTES;
        values.contains(value) || (has_room && values.insert(value.to_owned()))
    }
}
