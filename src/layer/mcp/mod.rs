//! The Model Context Protocol, as plain JSON. `client/rmcp/` applies it to rmcp's transports.

mod call;
mod operation;
mod session;

use std::{
    fmt::Display,
    sync::{Arc, Weak},
};

pub use call::McpCall;
use opentelemetry::{
    Context,
    trace::{FutureExt, SpanKind, TraceContextExt},
};
pub use operation::McpOperation;
use serde_json::{Map, Value};
pub use session::McpSession;

use super::{
    continue_trace::ContinueTraceLayer,
    entering::ContextChange,
    level::{Handle, OpenLevel},
    tool::{Tool, word_or_other},
};
use crate::{
    config::Config,
    conventions::mcp::{CALL_TOOL, McpConnection, McpFacts},
    http::meta,
    model::{ConfigError, plausible::is_label, server_address},
    span::{Enclosing, TracedError, current_context},
};

/// The peer chooses ids and versions.
const MAX_PEER_TEXT_BYTES: usize = 256;

/// One end of a Model Context Protocol connection: context in `_meta`, and the `mcp.*` spans and metrics.
/// See `docs/clients.md`.
///
/// With the feature `rmcp`, its method `wrap` traces everything on a transport. The others work on plain JSON objects:
/// a client calls [`call_tool`](Self::call_tool) inside its tool span, a server calls [`serve_tool`](Self::serve_tool),
/// and any other message is an [`McpOperation`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), std::io::Error> {
/// # async fn send(_: serde_json::Value) -> std::io::Result<serde_json::Value> { Ok(json!({})) }
/// use serde_json::{Map, json};
/// use tower_genai::{Mcp, Tool};
///
/// let mcp = Mcp::new().transport("pipe");
/// let search = Tool::new("search").run(async {
///     let mut meta = Map::new();
///     let call = mcp.call_tool(&mut meta);
///     let result = send(json!({"name": "search", "_meta": meta})).await?;
///     if result["isError"] == true {
///         call.tool_error();
///     }
///     Ok::<_, std::io::Error>(result)
/// });
/// search.await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Mcp {
    pub(crate) connection: McpConnection,
    is_internal: Option<bool>,
    incoming: ContinueTraceLayer,
    pub(crate) config: Config,
    /// The contexts of the requests that are on their way to a transport, by their tickets.
    #[cfg(feature = "rmcp")]
    pub(crate) callers: Arc<std::sync::Mutex<std::collections::HashMap<u64, Context>>>,
}

impl Mcp {
    /// Sends no baggage, and records none.
    pub fn new() -> Self {
        Self::default()
    }

    /// The server's address. It gets baggage if it is among the [internal hosts](Config::internal_hosts).
    pub fn server(mut self, host: &str, port: u16) -> Self {
        self.connection.server = Some((server_address(host), port));
        self
    }

    /// Says whether the peer is your own service and gets baggage, whatever its address.
    /// Use it for a subprocess, which has no address.
    pub fn internal(self, is_internal: bool) -> Self {
        Self { is_internal: Some(is_internal), ..self }
    }

    /// Sets `network.transport`: `pipe` for standard input and output, `tcp` or `quic` for HTTP.
    pub fn transport(mut self, transport: impl AsRef<str>) -> Self {
        self.connection.transport = Some(transport.as_ref().into());
        self
    }

    /// Sets `network.protocol.name`, such as `http` or `websocket`.
    pub fn network_protocol(mut self, name: impl AsRef<str>) -> Self {
        self.connection.network_protocol = Some(name.as_ref().into());
        self
    }

    /// Sets `mcp.protocol.version`.
    pub fn protocol_version(mut self, version: impl Display) -> Self {
        self.connection.protocol_version = peer_text(version);
        self
    }

    /// Sets `mcp.session.id`.
    pub fn session_id(mut self, id: impl Display) -> Self {
        self.connection.session_id = peer_text(id);
        self
    }

    /// Records these keys of the untrusted baggage that arrives, as [`ContinueTraceLayer::record_baggage`] does.
    ///
    /// # Errors
    ///
    /// As for that method.
    pub fn record_baggage(self, keys: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, ConfigError> {
        Ok(Self { incoming: self.incoming.record_baggage(keys)?, ..self })
    }

    /// Uses these settings for the internal hosts, and for the operations and sessions that this starts.
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Writes the current context into the `_meta` of any outgoing message.
    ///
    /// Baggage that is there already is merged for an internal peer, and removed for any other.
    pub fn inject(&self, meta: &mut Map<String, Value>) {
        self.inject_from(&current_context(), meta);
    }

    pub(crate) fn inject_from(&self, context: &Context, meta: &mut Map<String, Value>) {
        let settings = self.config.beneath(&Enclosing::of(context).settings);
        let is_listed = |(host, port): &(Arc<str>, u16)| settings.internal_hosts.contains(host, Some(*port));
        let is_internal = self.is_internal.unwrap_or_else(|| self.connection.server.as_ref().is_some_and(is_listed));
        meta::inject(context, meta, is_internal);
    }

    /// The context in which to handle any incoming message with this `_meta`.
    pub fn extract(&self, meta: &Map<String, Value>) -> Context {
        self.extract_in(&current_context(), meta)
    }

    pub(crate) fn extract_in(&self, around: &Context, meta: &Map<String, Value>) -> Context {
        let sender = meta::sender(meta).map(|span| Context::new().with_remote_span_context(span));
        self.incoming.accept(sender.unwrap_or_default(), &meta::members(meta)).apply(around)
    }

    /// Marks the current tool span as a `tools/call`, and [injects](Self::inject) its context into the request.
    ///
    /// It only injects if the innermost level is no tool, or is a [served](Self::serve_tool) one. Use
    /// [`sending`](Self::sending) there.
    pub fn call_tool(&self, meta: &mut Map<String, Value>) -> McpCall {
        self.inject(meta);
        self.mark(&current_context(), None, Weak::new())
            .unwrap_or_else(|| McpCall::on(&Handle::<Tool>::of(Context::new())))
    }

    /// Runs a server's handler in the span of `tool`, as a server span beneath the caller's.
    ///
    /// An `Err` fails the span, unless the handler [gave a code](McpCall::rpc_error) that blames the caller.
    pub async fn serve_tool<F, T, E>(
        &self,
        meta: &Map<String, Value>,
        mut tool: Tool,
        handler: impl FnOnce(McpCall) -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: TracedError,
    {
        tool.0.facts.span_kind = SpanKind::Server;
        tool.0.facts.mcp = Some(Box::new(self.facts(CALL_TOOL, true)));
        let handle = async { handler(McpCall::on(&Tool::current())).await };
        async { tool.run(handle).await }.with_context(self.extract(meta)).await
    }

    /// Makes the innermost level's span that of a `tools/call` too, if it is a tool of that name and stands for no other
    /// request. If the tool tries again, the last try decides how it ends.
    pub(crate) fn mark(&self, context: &Context, name: Option<&str>, in_flight: Weak<()>) -> Option<McpCall> {
        let level = OpenLevel::all(Enclosing::of(context)).next().filter(|level| level.is::<Tool>())?;
        let earlier = level.with_notes(|notes| {
            notes.facts.name().filter(|&own| name.is_none_or(|name| **own == *word_or_other(name)))?;
            let facts = McpFacts { in_flight, ..self.facts(CALL_TOOL, false) };
            let is_taken = notes.facts.mcp.as_ref().is_some_and(|it| it.is_served || it.in_flight.strong_count() > 0);
            (!is_taken).then(|| notes.facts.mcp.replace(Box::new(facts)))
        })??;
        earlier.inspect(|_| level.set_failure(None));
        Some(McpCall::on(&Handle::<Tool>::of(context.clone())))
    }

    fn facts(&self, method: &str, is_served: bool) -> McpFacts {
        let (connection, is_notification) = (self.connection.clone(), method.starts_with("notifications/"));
        McpFacts { connection, method: method.into(), is_served, is_notification, ..McpFacts::default() }
    }
}

pub(crate) fn peer_text(text: impl Display) -> Option<Arc<str>> {
    Some(text.to_string()).filter(|text| text.len() <= MAX_PEER_TEXT_BYTES && is_label(text)).map(Arc::from)
}
