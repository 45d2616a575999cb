use std::{sync::Arc, time::Instant};

use super::Mcp;
use crate::{
    conventions::{Instruments, mcp::McpConnection},
    model::Outcome,
    span::{Listeners, current_context},
};

/// Measures an MCP session until it is dropped. A session has no span.
#[must_use]
pub struct McpSession {
    pub(crate) connection: McpConnection,
    is_server: bool,
    pub(crate) outcome: Outcome,
    measuring: Option<(Arc<Instruments>, Instant)>,
}

impl Mcp {
    /// Starts a measurement of `mcp.client.session.duration`.
    pub fn client_session(&self) -> McpSession {
        self.session(false)
    }

    /// Starts a measurement of `mcp.server.session.duration`.
    pub fn server_session(&self) -> McpSession {
        self.session(true)
    }

    fn session(&self, is_server: bool) -> McpSession {
        let measuring = Listeners::find(&self.config, &current_context()).instruments.map(|it| (it, Instant::now()));
        McpSession { connection: self.connection.clone(), is_server, outcome: Outcome::Success, measuring }
    }
}

impl McpSession {
    /// Names the error that ends the session.
    pub fn fail(&mut self, error_type: impl AsRef<str>) {
        self.outcome = Outcome::failure(error_type.as_ref().to_owned());
    }
}

impl Drop for McpSession {
    fn drop(&mut self) {
        if let Some((instruments, started)) = &self.measuring {
            instruments.record_mcp_session(&self.connection, self.is_server, &self.outcome, started.elapsed());
        }
    }
}

crate::model::opaque_debug!(McpSession);
