//! rmcp sends and handles messages on tasks of its own, so a context has to travel with its message.

mod handler;
mod message;
mod open;
mod transport;

use std::hash::{BuildHasher, RandomState};

use opentelemetry::{Context, trace::TraceContextExt};
use rmcp::{
    model::RequestParamsMeta,
    service::ServiceRole,
    transport::{IntoTransport, Transport},
};

use self::{message::Message, transport::TracedTransport};
use crate::{
    layer::mcp::Mcp,
    span::{Enclosing, current_context},
    unwind::lock,
};

/// The key in `_meta` under which the transport finds the caller's ticket. The transport removes it.
const TICKET: &str = "tower-genai/caller";

impl Mcp {
    /// Traces every request and notification on an rmcp transport, in both directions, and measures the session.
    ///
    /// A message that is not sent through [`request`](Self::request) belongs to the code that calls this.
    #[allow(private_bounds, reason = "both of rmcp's roles meet them")]
    pub fn wrap<R, T, E, A>(&self, transport: T) -> impl Transport<R, Error = E> + use<R, T, E, A>
    where
        R: ServiceRole<Req: Message, Not: Message, PeerReq: Message, PeerNot: Message>,
        T: IntoTransport<R, E, A>,
        E: std::error::Error + Send + Sync + 'static,
    {
        let session = if R::IS_CLIENT { self.client_session() } else { self.server_session() };
        TracedTransport::new(transport.into_transport(), self.clone(), session)
    }

    /// Sends a request as the calling code's: beneath its span, in its scope and under its settings.
    ///
    /// The transport must be one that this `Mcp`, or a clone of it, has [wrapped](Self::wrap).
    pub async fn request<P: RequestParamsMeta, F: Future>(
        &self,
        mut params: P,
        send: impl FnOnce(P) -> F,
    ) -> F::Output {
        let caller = current_context();
        // With nothing around the caller, a ticket still tells the transport that it has not opted out of content.
        let captures = || self.config.beneath(&Enclosing::of(&caller).settings).content.on_spans();
        let _ticket = (has_span_or_scope(&caller) || captures()).then(|| {
            // A proxy passes on its own callers' `_meta`, so they must not be able to guess a ticket.
            let number = RandomState::new().hash_one(());
            params.meta_or_default().insert(TICKET.to_owned(), number.into());
            lock(&self.callers).insert(number, caller);
            Ticket { mcp: self, number }
        });
        send(params).await
    }
}

fn has_span_or_scope(caller: &Context) -> bool {
    Enclosing::find(caller).is_some() || caller.span().span_context().is_valid()
}

struct Ticket<'a> {
    mcp: &'a Mcp,
    number: u64,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        // The context may hold the last reference to a span, which must not end under the lock.
        let _caller = lock(&self.mcp.callers).remove(&self.number);
    }
}
