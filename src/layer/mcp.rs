use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use opentelemetry::{
    Context,
    trace::{FutureExt, TraceContextExt},
};
use serde_json::{Map, Value};

use super::{continue_trace::ContinueTraceLayer, entering::ContextChange, level::Handle, tool::Tool};
use crate::{
    config::Config,
    conventions::names,
    http::meta,
    model::{ConfigError, plausible::is_label, without_brackets},
    span::{Enclosing, TracedError, current_context},
};

/// Parse error, invalid request, no such method, invalid parameters, no such resource, and the three codes for a
/// request whose headers, capabilities or protocol version the server cannot accept.
const CALLERS_MISTAKES: [i32; 8] = [-32700, -32600, -32601, -32602, -32002, -32020, -32021, -32022];
/// The peer chooses ids and versions.
const MAX_PEER_TEXT_BYTES: usize = 256;

/// One end of a Model Context Protocol connection: context in `_meta`, and `mcp.*` attributes on the tool's span.
///
/// It works on plain JSON objects, which rmcp's `_meta` types dereference to. A client calls
/// [`call_tool`](Self::call_tool) inside its tool span, and a server calls [`serve_tool`](Self::serve_tool).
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
    server: Option<(Arc<str>, u16)>,
    transport: Option<Arc<str>>,
    protocol_version: Option<Arc<str>>,
    session_id: Option<Arc<str>>,
    is_internal: Option<bool>,
    incoming: ContinueTraceLayer,
    config: Config,
}

impl Mcp {
    /// Sends no baggage, and records none.
    pub fn new() -> Self {
        Self::default()
    }

    /// The server's address. It gets baggage if it is among the [internal hosts](Config::internal_hosts).
    pub fn server(self, host: &str, port: u16) -> Self {
        Self { server: Some((without_brackets(host).to_ascii_lowercase().into(), port)), ..self }
    }

    /// Says whether the peer is your own service and gets baggage, whatever its address.
    /// Use it for a subprocess, which has no address.
    pub fn internal(self, is_internal: bool) -> Self {
        Self { is_internal: Some(is_internal), ..self }
    }

    /// Sets `network.transport`: `pipe` for standard input and output, `tcp` or `quic` for HTTP.
    pub fn transport(self, transport: impl AsRef<str>) -> Self {
        Self { transport: Some(transport.as_ref().into()), ..self }
    }

    /// Sets `mcp.protocol.version`.
    pub fn protocol_version(self, version: impl Display) -> Self {
        Self { protocol_version: peer_text(version), ..self }
    }

    /// Sets `mcp.session.id`.
    pub fn session_id(self, id: impl Display) -> Self {
        Self { session_id: peer_text(id), ..self }
    }

    /// Records these keys of the untrusted baggage that arrives, as [`ContinueTraceLayer::record_baggage`] does.
    ///
    /// # Errors
    ///
    /// As for that method.
    pub fn record_baggage(self, keys: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, ConfigError> {
        Ok(Self { incoming: self.incoming.record_baggage(keys)?, ..self })
    }

    /// Takes the internal hosts from these settings instead of the process's.
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Writes the current context into the `_meta` of any outgoing message.
    ///
    /// Baggage that is there already is merged for an internal peer, and removed for any other.
    pub fn inject(&self, meta: &mut Map<String, Value>) {
        let context = current_context();
        let settings = self.config.beneath(&Enclosing::of(&context).settings);
        let is_listed = |(host, port): &(Arc<str>, u16)| settings.internal_hosts.contains(host, Some(*port));
        let is_internal = self.is_internal.unwrap_or_else(|| self.server.as_ref().is_some_and(is_listed));
        meta::inject(&context, meta, is_internal);
    }

    /// The context in which to handle any incoming message with this `_meta`.
    pub fn extract(&self, meta: &Map<String, Value>) -> Context {
        let sender = meta::sender(meta).map(|span| Context::new().with_remote_span_context(span));
        self.incoming.accept(sender.unwrap_or_default(), &meta::members(meta)).apply(&current_context())
    }

    /// Marks the current tool span as a `tools/call`, and [injects](Self::inject) its context into the request.
    pub fn call_tool(&self, meta: &mut Map<String, Value>) -> McpCall {
        self.inject(meta);
        self.mark(None)
    }

    /// Runs a server's handler in the span of `tool`, beneath the caller's.
    ///
    /// An `Err` fails the span, unless the handler [gave a code](McpCall::rpc_error) that blames the caller.
    pub async fn serve_tool<F, T, E>(
        &self,
        meta: &Map<String, Value>,
        tool: Tool,
        handler: impl FnOnce(McpCall) -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: TracedError,
    {
        let handle = async {
            let blames_caller = Arc::new(AtomicBool::new(false));
            match handler(self.mark(Some(Arc::clone(&blames_caller)))).await {
                Err(error) if !blames_caller.load(Relaxed) => Err(error),
                unfailed => Ok(unfailed),
            }
        };
        async { tool.run(handle).await? }.with_context(self.extract(meta)).await
    }

    fn mark(&self, blames_caller: Option<Arc<AtomicBool>>) -> McpCall {
        let tool = Tool::current();
        tool.note(names::MCP_METHOD_NAME, "tools/call")
            .note_text(names::MCP_PROTOCOL_VERSION, self.protocol_version.as_deref())
            .note_text(names::MCP_SESSION_ID, self.session_id.as_deref())
            .note_text(names::NETWORK_TRANSPORT, self.transport.as_deref());
        if let Some((host, port)) = &self.server {
            tool.note(names::SERVER_ADDRESS, Arc::clone(host)).note(names::SERVER_PORT, i64::from(*port));
        }
        McpCall { tool, blames_caller }
    }
}

/// A `tools/call` in progress, for recording how it went. With tracing off every method does nothing.
///
/// [`Mcp::call_tool`] returns one, and [`Mcp::serve_tool`] gives one to its handler.
#[derive(Clone, Debug)]
pub struct McpCall {
    tool: Handle<Tool>,
    /// Only a server has one.
    blames_caller: Option<Arc<AtomicBool>>,
}

impl McpCall {
    /// Sets `jsonrpc.request.id`.
    pub fn request_id(&self, id: impl Display) {
        if self.tool.is_recording() {
            self.tool.note_text(names::JSONRPC_REQUEST_ID, peer_text(id).as_deref());
        }
    }

    /// The result has `isError`: fails the span as `tool_error`.
    pub fn tool_error(&self) {
        self.tool.fail("tool_error");
    }

    /// The reply is a JSON-RPC error: sets `rpc.status_code`, and fails the span with the code.
    ///
    /// A server's span does not fail for its caller's mistakes: -32700, -32600, -32601, -32602, -32002,
    /// and -32020 to -32022.
    pub fn rpc_error(&self, code: i32) {
        self.tool.note(names::RPC_STATUS_CODE, code.to_string());
        match &self.blames_caller {
            Some(blames_caller) if CALLERS_MISTAKES.contains(&code) => blames_caller.store(true, Relaxed),
            _ => _ = self.tool.fail(code.to_string()),
        }
    }
}

fn peer_text(text: impl Display) -> Option<Arc<str>> {
    Some(text.to_string()).filter(|text| text.len() <= MAX_PEER_TEXT_BYTES && is_label(text)).map(Arc::from)
}
