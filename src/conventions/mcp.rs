//! The attributes and metrics of the Model Context Protocol.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use super::{Attributes, Instruments, labels::Standing, metrics::standing_of, names::*};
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
    pub(crate) tool: Option<Arc<str>>,
    pub(crate) prompt: Option<Arc<str>>,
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
        let is_real = matches!(outcome, Outcome::Success) && self.status_code.is_none() && !is_unknown;
        if is_real { Standing::Served } else { Standing::Refused }
    }

    /// All but the method and the tool's or prompt's name, which a span may have from its start.
    pub(crate) fn put(self, attributes: &mut Attributes) {
        let McpConnection { server, transport, protocol_version, session_id } = self.connection;
        let (address, port) = server.unzip();
        attributes.put_some(MCP_PROTOCOL_VERSION, protocol_version);
        attributes.put_some(MCP_SESSION_ID, session_id);
        attributes.put_some(NETWORK_TRANSPORT, transport);
        attributes.put_some(SERVER_ADDRESS, address);
        attributes.put_some(SERVER_PORT, port.map(i64::from));
        attributes.put_some(RPC_STATUS_CODE, self.status_code.map(|code| code.to_string()));
    }
}

impl Instruments {
    pub(crate) fn record_mcp_operation(&self, facts: &McpFacts, outcome: &Outcome, duration: Duration) {
        if facts.is_evicted {
            return;
        }
        let standing = facts.standing(outcome);
        let (mut labels, seen) = (self.mcp_labels(&facts.connection, facts.is_served, standing), &self.seen);
        labels.put(MCP_METHOD_NAME, seen.mcp_methods.label_beside(METHODS, &facts.method, standing));
        labels.put_some(OPERATION_NAME, (*facts.method == *CALL_TOOL).then_some("execute_tool"));
        labels.put_some(TOOL_NAME, facts.tool.as_ref().map(|name| seen.tools.label(name, standing)));
        labels.put_some(PROMPT_NAME, facts.prompt.as_ref().map(|name| seen.prompts.label(name, standing)));
        let code = facts.status_code.map(|code| seen.rpc_codes.label(&code.to_string(), Standing::Served));
        labels.put_some(RPC_STATUS_CODE, code);
        let histogram = if facts.is_served { &self.mcp_server_operation } else { &self.mcp_client_operation };
        Attributes::drain(self.record_duration(histogram, labels, outcome, duration), drop);
    }

    pub(crate) fn record_mcp_session(&self, of: &McpConnection, is_server: bool, end: &Outcome, duration: Duration) {
        let labels = self.mcp_labels(of, is_server, standing_of(end));
        let histogram = if is_server { &self.mcp_server_session } else { &self.mcp_client_session };
        Attributes::drain(self.record_duration(histogram, labels, end, duration), drop);
    }

    fn mcp_labels(&self, connection: &McpConnection, is_server: bool, standing: Standing) -> Attributes {
        let (mut labels, seen) = (Attributes::passing(), &self.seen);
        let McpConnection { server, transport, protocol_version: version, .. } = connection;
        labels.put_some(
            MCP_PROTOCOL_VERSION,
            version.as_ref().map(|it| seen.mcp_versions.label_beside(VERSIONS, it, standing)),
        );
        labels.put_some(NETWORK_TRANSPORT, transport.as_ref().map(|it| seen.transports.label(it, standing)));
        if let Some((address, port)) = server.as_ref().filter(|_| !is_server) {
            labels.put(SERVER_ADDRESS, seen.addresses.label(address, standing));
            labels.put_some(SERVER_PORT, seen.ports.admit(port, standing, || *port).map(i64::from));
        }
        labels
    }
}
