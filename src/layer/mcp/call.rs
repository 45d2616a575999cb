use std::fmt::Display;

use super::peer_text;
use crate::{
    conventions::{mcp::McpFacts, names},
    layer::level::Handle,
};

/// A request in progress, for recording how it went. With telemetry off every method does nothing.
///
/// [`Mcp::call_tool`](crate::Mcp::call_tool) returns one, [`Mcp::serve_tool`](crate::Mcp::serve_tool) gives one to its
/// handler, and the handle of an [`McpOperation`](crate::McpOperation) has one.
#[derive(Clone, Debug)]
pub struct McpCall(Handle<()>);

impl McpCall {
    /// `level` is a tool or an operation.
    pub(crate) fn on<L>(level: &Handle<L>) -> Self {
        Self(level.untyped())
    }

    /// Sets `jsonrpc.request.id`.
    pub fn request_id(&self, id: impl Display) {
        if self.0.is_recording() {
            self.0.note_text(names::JSONRPC_REQUEST_ID, peer_text(id).as_deref());
        }
    }

    /// The result has `isError`: fails the span as `tool_error`.
    pub fn tool_error(&self) {
        self.0.fail("tool_error");
    }

    /// The reply is a JSON-RPC error: sets `rpc.status_code`, and fails the span with the code.
    ///
    /// A server's span does not fail for its caller's mistakes: -32700, -32600, -32601, -32602, -32002,
    /// and -32020 to -32022.
    pub fn rpc_error(&self, code: i32) {
        let blames_caller = self.edit(|facts| {
            facts.status_code = Some(code);
            facts.blames_caller()
        });
        if blames_caller != Some(true) {
            self.0.fail(code.to_string());
        }
    }

    #[cfg(feature = "rmcp")]
    pub(crate) fn fail(&self, error_type: &str) {
        self.0.fail(error_type);
    }

    pub(crate) fn edit<T>(&self, edit: impl FnOnce(&mut McpFacts) -> T) -> Option<T> {
        self.0.open()?.with_notes(|notes| notes.facts.mcp.as_deref_mut().map(edit))?
    }
}
