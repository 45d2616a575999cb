//! The attributes and metrics of the Model Context Protocol.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use super::{
    Attributes, Instruments,
    labels::{Labels, Places, Standing},
    metrics,
    names::*,
};
use crate::model::Outcome;

/// Parse error, invalid request, no such method, invalid parameters, no such resource, and the three codes for a
/// request whose headers, capabilities or protocol version the server cannot accept.
const CALLERS_MISTAKES: [i32; 8] = [-32700, -32600, -32601, -32602, -32002, -32020, -32021, -32022];
pub(crate) const CALL_TOOL: &str = "tools/call";
/// The protocol's own methods and versions are always labels, whatever else a peer has sent.
#[rustfmt::skip]
const METHODS: &[&str] = &[
    "completion/complete", "elicitation/create", "initialize", "logging/setLevel", "notifications/cancelled",
    "notifications/elicitation/response", "notifications/initialized", "notifications/message",
    "notifications/progress", "notifications/prompts/list_changed", "notifications/resources/list_changed",
    "notifications/resources/updated", "notifications/roots/list_changed", "notifications/subscriptions/acknowledged",
    "notifications/tasks", "notifications/tools/list_changed", "ping", "prompts/get", "prompts/list",
    "resources/directory/read", "resources/list", "resources/read", "resources/subscribe", "resources/templates/list",
    "resources/unsubscribe", "roots/list", "sampling/createMessage", "server/discover", "skills/get", "skills/list",
    "subscriptions/listen", "tasks/cancel", "tasks/get", "tasks/update", "tools/call", "tools/list",
];
const VERSIONS: &[&str] = &["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"];

#[derive(Clone, Debug, Default)]
pub(crate) struct McpConnection {
    pub(crate) server: Option<(Arc<str>, u16)>,
    pub(crate) transport: Option<Arc<str>>,
    pub(crate) network_protocol: Option<Arc<str>>,
    pub(crate) protocol_version: Option<Arc<str>>,
    pub(crate) session_id: Option<Arc<str>>,
}

/// One request or notification.
#[derive(Clone, Debug, Default)]
pub(crate) struct McpFacts {
    pub(crate) connection: McpConnection,
    pub(crate) method: Arc<str>,
    /// Whether this end received it. A server also sends requests, and a client then serves them.
    pub(crate) is_served: bool,
    pub(crate) is_notification: bool,
    pub(crate) status_code: Option<i32>,
    /// Alive while a transport awaits the reply to a request that shares its tool's span.
    pub(crate) in_flight: Weak<()>,
    /// Whether a transport stopped following it, so that neither its duration nor its outcome is known.
    pub(crate) is_evicted: bool,
}

impl McpFacts {
    pub(crate) fn blames_caller(&self) -> bool {
        self.is_served && self.status_code.is_some_and(|code| CALLERS_MISTAKES.contains(&code))
    }

    /// A handler's error is no failure if it is the caller's mistake.
    pub(crate) fn judge(&self, outcome: Outcome) -> Outcome {
        if self.blames_caller() && outcome.error_type().is_some() { Outcome::Success } else { outcome }
    }

    /// A made-up name need not fail a span, but must not take the place of a real one. Only a result shows it is real.
    pub(super) fn standing(&self, outcome: &Outcome) -> Standing {
        let is_unknown = self.is_served && self.is_notification && !METHODS.contains(&&*self.method);
        Standing::served_if(matches!(outcome, Outcome::Success) && self.status_code.is_none() && !is_unknown)
    }

    /// All but the method, which a span may have from its start.
    pub(crate) fn put(self, attributes: &mut Attributes) {
        let McpConnection { server, transport, network_protocol, protocol_version, session_id } = self.connection;
        let (address, port) = server.unzip();
        attributes.put_some(MCP_PROTOCOL_VERSION, protocol_version);
        attributes.put_some(MCP_SESSION_ID, session_id);
        attributes.put_some(NETWORK_TRANSPORT, transport);
        attributes.put_some(NETWORK_PROTOCOL_NAME, network_protocol);
        attributes.put_some(SERVER_ADDRESS, address);
        attributes.put_some(SERVER_PORT, port.map(i64::from));
        attributes.put_some(RPC_STATUS_CODE, self.status_code.map(|code| code.to_string()));
    }
}

impl Instruments {
    pub(super) fn record_mcp_operation(
        &self,
        facts: &McpFacts,
        tool: Option<&str>,
        prompt: Option<&str>,
        outcome: &Outcome,
        duration: Duration,
    ) {
        let mut labels = labels(&facts.connection, facts.is_served, outcome, facts.standing(outcome));
        labels.put_in(places_beside(METHODS, &facts.method), MCP_METHOD_NAME, Some(&*facts.method));
        labels.put_in(Places::Unneeded, OPERATION_NAME, (*facts.method == *CALL_TOOL).then_some("execute_tool"));
        labels.put(TOOL_NAME, tool);
        labels.put(PROMPT_NAME, prompt);
        labels.put_in(Places::OfErrors, RPC_STATUS_CODE, facts.status_code.map(|code| code.to_string()));
        let metric = if facts.is_served { &metrics::MCP_SERVER_OPERATION } else { &metrics::MCP_CLIENT_OPERATION };
        self.series(&labels).record(metric, duration.as_secs_f64());
    }

    pub(crate) fn record_mcp_session(&self, of: &McpConnection, is_server: bool, end: &Outcome, duration: Duration) {
        let metric = if is_server { &metrics::MCP_SERVER_SESSION } else { &metrics::MCP_CLIENT_SESSION };
        self.series(&labels(of, is_server, end, Standing::of(end))).record(metric, duration.as_secs_f64());
    }
}

fn places_beside(known: &[&str], value: &str) -> Places {
    if known.contains(&value) { Places::Unneeded } else { Places::Usual }
}

fn labels<'a>(connection: &'a McpConnection, is_server: bool, outcome: &'a Outcome, standing: Standing) -> Labels<'a> {
    let (mut labels, version) = (Labels::new(standing), connection.protocol_version.as_deref());
    labels.put_in(places_beside(VERSIONS, version.unwrap_or_default()), MCP_PROTOCOL_VERSION, version);
    labels.put(NETWORK_TRANSPORT, connection.transport.as_deref());
    labels.put(NETWORK_PROTOCOL_NAME, connection.network_protocol.as_deref());
    if let Some((address, port)) = connection.server.as_ref().filter(|_| !is_server) {
        labels.put(SERVER_ADDRESS, Some(&**address));
        labels.port = Some(*port);
    }
    labels.put_error(outcome);
    labels
}
