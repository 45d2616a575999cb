//! Learning which servers cannot take `stream_options.include_usage`, so that few of their calls fail for it.

use std::{
    collections::BTreeMap,
    sync::{Arc, RwLock},
    time::{Duration, Instant},
};

use memchr::memmem;

use crate::{
    config::{Settings, SharedSettings},
    model::{Destination, ModelResponse},
    unwind::{read_lock, write_lock},
};

const MAX_HOSTS: usize = 1_024;
/// How much of an error's body is searched.
const MAX_BODY: usize = 8 << 10;
const NAMES: [&[u8]; 2] = [b"stream_options", b"include_usage"];
/// After this many failures in a row that the option may have caused, a server is not asked for a while.
const MAX_DOUBTS: u8 = 3;
const PAUSE: Duration = Duration::from_secs(600);

type Server = (Option<Arc<str>>, Option<u16>);

static SERVERS: RwLock<BTreeMap<Server, Known>> = RwLock::new(BTreeMap::new());

#[derive(Clone, Copy, Default, PartialEq)]
struct Known {
    has_answered: bool,
    doubts: u8,
    is_given_up: bool,
    paused_until: Option<Instant>,
}

/// What became of a request that the option was added to.
#[derive(Clone, Copy)]
pub(super) enum Reaction {
    Usage,
    /// A 400 or a 422, whatever it says.
    BadRequest,
    NamesOption,
    /// The chunk cannot be removed from such a stream.
    Compressed,
}

impl Reaction {
    /// Of a stream with status 200.
    pub(super) fn of(response: &ModelResponse) -> Option<Self> {
        let message = || Some(response.error.as_ref()?.message.as_ref()?.to_plain());
        let is_rejected = || message().is_some_and(|message| names_option(format!("{message}\n").as_bytes()));
        response.has_bill().then_some(Self::Usage).or_else(|| is_rejected().then_some(Self::NamesOption))
    }
}

fn known(server: &Server) -> Known {
    read_lock(&SERVERS).get(server).copied().unwrap_or_default()
}

fn server_of(destination: &Destination) -> Server {
    (destination.address.clone(), destination.port)
}

pub(super) fn is_rejected_by(destination: &Destination) -> bool {
    let Known { is_given_up, paused_until, .. } = known(&server_of(destination));
    is_given_up || paused_until.is_some_and(|until| Instant::now() < until)
}

pub(super) fn learn(destination: &Destination, reaction: Reaction, settings: &Settings) {
    learn_of(server_of(destination), reaction, settings);
}

fn learn_of(server: Server, reaction: Reaction, settings: &Settings) {
    // OpenAI takes the option, so an error there that names it is about the caller's own text.
    if server.0.as_deref() == Some("api.openai.com") {
        return;
    }
    let before = known(&server);
    let doubts = before.doubts.saturating_add(1);
    let doubted = || Known { doubts, paused_until: (doubts >= MAX_DOUBTS).then(|| Instant::now() + PAUSE), ..before };
    // An error can quote a caller's text, so one error does not outweigh a server's earlier answers.
    let after = match (reaction, before.has_answered) {
        (Reaction::Usage, _) => Known { has_answered: true, is_given_up: before.is_given_up, ..Known::default() },
        (Reaction::Compressed, _) | (Reaction::NamesOption, false) => Known { is_given_up: true, ..before },
        (Reaction::NamesOption, true) | (Reaction::BadRequest, false) => doubted(),
        (Reaction::BadRequest, true) => before,
    };
    if after == before {
        return;
    }
    let host = server.0.as_deref().unwrap_or("a host");
    let problem = match reaction {
        Reaction::Compressed => Some("compressed a stream, so the caller got the chunk of `stream_options.include_usage`. It is not asked again"),
        _ if after.is_given_up => (!before.is_given_up).then_some("failed a call because `stream_options.include_usage` was added to it. It is not asked again"),
        _ => after.paused_until.map(|_| "failed calls in a row, perhaps because `stream_options.include_usage` was added. It is not asked for ten minutes"),
    };
    problem.inspect(|problem| {
        settings.warn(&format!(
            "{host} {problem}, so its streams' tokens may be only estimated; `ChatLayer::include_usage(false)` never asks"
        ))
    });
    let mut servers = write_lock(&SERVERS);
    if servers.len() < MAX_HOSTS || servers.contains_key(&server) {
        servers.insert(server, after);
    }
}

/// The body of an error in answer to a request that the option was added to.
pub(super) struct Complaint {
    body: Vec<u8>,
    /// Taken once the option is found in the body.
    server: Option<Server>,
    settings: SharedSettings,
}

impl Complaint {
    pub(super) fn new(destination: &Destination, settings: SharedSettings) -> Self {
        Self { body: Vec::new(), server: Some(server_of(destination)), settings }
    }

    /// The body's end is given as a line end, so that a name in its last bytes is judged too.
    pub(super) fn hear(&mut self, bytes: &[u8]) {
        self.body.extend_from_slice(&bytes[..bytes.len().min(MAX_BODY - self.body.len())]);
        if let Some(server) = self.server.take_if(|_| names_option(&self.body)) {
            learn_of(server, Reaction::NamesOption, &self.settings);
        }
    }
}

/// An error about something else may quote the whole request, where each name has its value after it.
fn names_option(body: &[u8]) -> bool {
    NAMES.iter().any(|name| {
        memmem::find_iter(body, name).any(|at| {
            let after = &body[at + name.len()..];
            let value = &after[after.iter().take_while(|byte| b"\\\"':= ".contains(byte)).count()..];
            let is_quoted = |start: &&[u8]| value.starts_with(start) || start.starts_with(value);
            ![&b"{"[..], b"true", b"True"].iter().any(is_quoted)
        })
    })
}
