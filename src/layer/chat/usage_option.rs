//! Learning which servers reject `stream_options.include_usage`, so that only one of their calls fails for it.

use std::{
    collections::BTreeSet,
    sync::{Arc, PoisonError, RwLock},
};

use memchr::memmem;

use crate::{config::SharedSettings, model::Destination};

const MAX_HOSTS: usize = 1_024;
/// How much of an error's body is searched.
const MAX_BODY: usize = 8 << 10;
const NAMES: [&[u8]; 2] = [b"stream_options", b"include_usage"];

type Server = (Option<Arc<str>>, Option<u16>);

static REJECTING: RwLock<BTreeSet<Server>> = RwLock::new(BTreeSet::new());

pub(super) fn is_rejected_by(Destination { address, port, .. }: &Destination) -> bool {
    let rejecting = REJECTING.read().unwrap_or_else(PoisonError::into_inner);
    !rejecting.is_empty() && rejecting.contains(&(address.clone(), *port))
}

/// The body of a 400 or a 422 to a request that the option was added to.
pub(super) struct Complaint {
    body: Vec<u8>,
    server: Server,
    settings: SharedSettings,
}

impl Complaint {
    pub(super) fn new(Destination { address, port, .. }: &Destination, settings: SharedSettings) -> Self {
        Self { body: Vec::new(), server: (address.clone(), *port), settings }
    }

    /// The body's end is given as a line end, so that a name in its last bytes is judged too.
    pub(super) fn hear(&mut self, bytes: &[u8]) {
        self.body.extend_from_slice(&bytes[..bytes.len().min(MAX_BODY - self.body.len())]);
        self.judge();
    }

    /// An error about something else may quote the whole request, where each name has its value after it.
    fn names_option(&self) -> bool {
        NAMES.iter().any(|name| {
            memmem::find_iter(&self.body, name).any(|at| {
                let after = &self.body[at + name.len()..];
                let value = &after[after.iter().take_while(|byte| b"\\\"':= ".contains(byte)).count()..];
                let is_quoted = |start: &&[u8]| value.starts_with(start) || start.starts_with(value);
                ![&b"{"[..], b"true", b"True"].iter().any(is_quoted)
            })
        })
    }

    fn judge(&self) {
        if !self.names_option() {
            return;
        }
        let mut rejecting = REJECTING.write().unwrap_or_else(PoisonError::into_inner);
        let is_new = rejecting.len() < MAX_HOSTS && rejecting.insert(self.server.clone());
        drop(rejecting);
        if is_new {
            self.settings.warn(&format!(
                "{} failed a call because `stream_options.include_usage` was added to it, so it is not asked again, and \
                 its streams' tokens may be only estimated; `ChatLayer::include_usage(false)` spares that first call",
                self.server.0.as_deref().unwrap_or("a host")
            ));
        }
    }
}
