//! What the layers know of a model call beyond its request and its response.

use std::{borrow::Cow, sync::Arc, time::Duration};

use super::{Gap, Hosts, ModelRequest};

/// What is known of a model call before its reply.
#[derive(Clone, Debug)]
pub(crate) struct CallFacts {
    pub(crate) destination: Destination,
    /// Boxed, since it is large and the facts are moved several times.
    pub(crate) request: Box<ModelRequest>,
    pub(crate) kind: CallKind,
}

/// How a call's bytes arrive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallKind {
    /// An HTTP exchange, or a response on a socket.
    Wire,
    /// The user describes the call.
    Described,
    /// A poll of a background response, which becomes the call itself only if it brings the usage.
    Poll,
    /// The request that creates a batch, or one of its results.
    Batch,
}

impl CallFacts {
    pub(crate) fn is_poll(&self) -> bool {
        self.kind == CallKind::Poll
    }

    pub(crate) fn is_described(&self) -> bool {
        self.kind == CallKind::Described
    }

    pub(crate) fn is_in_process(&self) -> bool {
        self.is_described() && self.destination.address.is_none()
    }

    pub(crate) fn operation_name(&self) -> &'static str {
        if self.is_poll() { "fetch_response" } else { self.request.operation.as_str() }
    }
}

/// Who serves a call.
#[derive(Clone, Debug)]
pub(crate) struct Destination {
    pub(crate) provider: Cow<'static, str>,
    /// Whether the provider is known by its host or from the user, and not guessed from the format.
    #[allow(dead_code, reason = "only the price table reads it")]
    pub(crate) is_named: bool,
    /// `None` for a model in this process.
    pub(crate) address: Option<Arc<str>>,
    pub(crate) port: Option<u16>,
    /// The company that Hugging Face's router passes the call to, which sets the price.
    #[allow(dead_code, reason = "only the price table reads it")]
    pub(crate) routed_to: Option<Box<str>>,
}

impl Destination {
    /// A provider that the user names, with no server yet.
    pub(crate) fn named(provider: &str) -> Self {
        Self { provider: provider.to_owned().into(), is_named: true, address: None, port: None, routed_to: None }
    }

    pub(crate) fn is_in(&self, hosts: &Hosts) -> bool {
        self.address.as_ref().is_some_and(|address| hosts.contains(address, self.port))
    }
}

/// How a model call's response arrived and ended, as its layer saw it.
#[derive(Clone, Copy, Default)]
pub(crate) struct CallEnding {
    /// The HTTP status, unless it is a success.
    pub(crate) error_status: Option<u16>,
    pub(crate) streamed: bool,
    /// Whether the response stopped where the provider could still have sent usage.
    pub(crate) cut_short: bool,
    pub(crate) time_to_first_chunk: Option<Duration>,
    /// Why a body was not read to its end.
    pub(crate) gap: Option<Gap>,
    /// The output since the last count. `None` if the provider went on with a reply that was not seen.
    pub(crate) output: Option<OutputSize>,
}

/// How much output of a reply has passed. See [`Evidence`](crate::usage::Evidence).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutputSize {
    /// The events that had output. A reply that is not streamed has none.
    pub chunks: u64,
    /// Roughly the bytes of its text, reasoning and tool calls.
    pub bytes: u64,
}

/// Who reports a call's usage on a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UsageOwner {
    ThisSpan,
    InnerLayer,
    Gateway,
    /// Nobody: the reply came from a cache.
    NotBilled,
    /// Not this process, by the user's setting.
    Elsewhere,
}
