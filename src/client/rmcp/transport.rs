//! Opening a span for each message on a transport, and ending it with its reply.

use std::{
    any::Any,
    borrow::Cow,
    convert::Infallible,
    sync::{Arc, Mutex},
};

use opentelemetry::{Context, trace::TraceContextExt};
use rmcp::{
    model::{JsonObject, JsonRpcMessage, RequestId, ServerResult},
    service::{RequestHandle, RoleClient, RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage},
    transport::Transport,
};

use super::{
    TICKET, has_span_or_scope,
    message::{Message, Topic},
    open::{OpenMessage, Unanswered},
};
use crate::{
    config::SharedSettings,
    http::meta,
    layer::mcp::{Mcp, McpSession, peer_text},
    model::Outcome,
    span::{Enclosing, Listeners, current_context, describe_error},
    unwind::lock,
};

/// Since 2026-07-28 each request names its version, and there is no handshake.
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CONTEXT_KEYS: [&str; 4] = [TICKET, "traceparent", "tracestate", "baggage"];
const CLOSED: &str = "connection_closed";
const HANDSHAKE: [&str; 3] = ["initialize", "notifications/initialized", "server/discover"];
/// The reasons with which rmcp cancels a request whose time is up.
const TIMEOUTS: [&str; 2] = [
    RequestHandle::<RoleClient>::REQUEST_TIMEOUT_REASON,
    RequestHandle::<RoleClient>::REQUEST_MAX_TOTAL_TIMEOUT_REASON,
];

pub(super) struct TracedTransport<T> {
    inner: T,
    mcp: Mcp,
    /// Where the transport was wrapped.
    home: Context,
    /// Shared with the writes, which end a request that could not be sent.
    sent: Arc<Mutex<Unanswered>>,
    received: Unanswered,
    /// Shared with the handshake's writes, which fail it if they fail.
    session: Arc<Mutex<McpSession>>,
    /// Whether a handshake has settled the version, which no message's `_meta` then changes.
    has_agreed: bool,
}

impl<T> TracedTransport<T> {
    pub(super) fn new(inner: T, mcp: Mcp, session: McpSession) -> Self {
        let home = current_context();
        // A connection can outlive the span that it was made in, which must still end when its owner drops it.
        let ids = home.span().span_context().clone();
        let home = if home.has_active_span() { home.with_remote_span_context(ids) } else { home };
        let session = Arc::new(Mutex::new(session));
        Self { inner, mcp, home, sent: Arc::default(), received: Unanswered::default(), session, has_agreed: false }
    }

    /// Whether nothing listens, and there is no scope or setting to pass on.
    fn is_idle(&self, parent: &Context) -> bool {
        let has_settings = self.mcp.config.pass_down(&Enclosing::of(parent).settings).is_some();
        !has_settings && Enclosing::find(parent).is_none() && !Listeners::find(&self.mcp.config, parent).any()
    }

    fn learn_version(&mut self, version: &str) {
        self.mcp.connection.protocol_version = peer_text(version);
        lock(&self.session).connection.protocol_version.clone_from(&self.mcp.connection.protocol_version);
    }

    fn learn_version_from(&mut self, meta: &JsonObject) {
        let version = meta.get(VERSION_KEY).filter(|_| !self.has_agreed);
        version.and_then(|version| version.as_str()).inspect(|version| self.learn_version(version));
    }

    fn open_sent(&mut self, message: &mut impl Message) -> Option<OpenMessage> {
        let of_params = message.params_meta().map(|meta| CONTEXT_KEYS.map(|key| meta.remove_entry(key)));
        let (caller, sender) = message.with_meta(|meta| {
            of_params.into_iter().flatten().flatten().for_each(|(key, value)| _ = meta.entry(key).or_insert(value));
            let ticket = meta.remove(TICKET).and_then(|ticket| ticket.as_u64());
            (ticket.and_then(|ticket| lock(&self.mcp.callers).get(&ticket).cloned()), meta::sender(meta))
        });
        let (knows_caller, caller) = (caller.is_some(), caller.filter(has_span_or_scope));
        let at_home = || sender.map_or_else(|| self.home.clone(), |span| self.home.with_remote_span_context(span));
        let parent = caller.clone().unwrap_or_else(at_home);
        let open = (!self.is_idle(&parent)).then(|| {
            message.with_meta(|meta| self.learn_version_from(meta));
            let in_tool = caller.as_ref().and_then(|caller| OpenMessage::in_tool(&self.mcp, message, caller));
            // A caller that is not known may have opted out of content.
            in_tool.unwrap_or_else(|| {
                OpenMessage::start(self.mcp.operation(message.method(), false), message.topic(), &parent, knows_caller)
            })
        });
        message.with_meta(|meta| self.mcp.inject_from(open.as_ref().map_or(&parent, |open| &open.context), meta));
        open
    }

    fn open_received(&mut self, message: &mut impl Message) -> Option<OpenMessage> {
        if self.is_idle(&self.home) {
            return None;
        }
        let parent = message.with_meta(|meta| {
            self.learn_version_from(meta);
            self.mcp.extract_in(&self.home, meta)
        });
        let open = OpenMessage::start(self.mcp.operation(message.method(), true), message.topic(), &parent, true);
        message.extensions_mut().insert(open.context.clone());
        Some(open)
    }

    /// Only a server's results have anything to record.
    fn read_reply(&mut self, open: &OpenMessage, reply: &dyn Any) {
        match reply.downcast_ref() {
            Some(ServerResult::InitializeResult(result)) => {
                self.learn_version(result.protocol_version.as_str());
                self.has_agreed = true;
                // A client whose discovery failed may go on to the older handshake.
                lock(&self.session).outcome = Outcome::Success;
                open.call.edit(|facts| facts.connection.clone_from(&self.mcp.connection));
            }
            Some(ServerResult::CallToolResult(result)) => open.note_result(result),
            _ => {}
        }
    }

    /// rmcp also accepts a reply that has its request's number as a string.
    fn take_sent(&self, id: &RequestId) -> Option<OpenMessage> {
        let mut sent = lock(&self.sent);
        sent.take(id).or_else(|| sent.take(&RequestId::Number(id.to_string().parse().ok()?)))
    }
}

impl<R, T: Transport<R>> Transport<R> for TracedTransport<T>
where
    R: ServiceRole<Req: Message, Not: Message, PeerReq: Message, PeerNot: Message>,
{
    type Error = T::Error;

    fn name() -> Cow<'static, str> {
        T::name()
    }

    fn send(&mut self, mut item: TxJsonRpcMessage<R>) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let is_handshake = match &item {
            JsonRpcMessage::Request(message) => HANDSHAKE.contains(&message.request.method()),
            JsonRpcMessage::Notification(message) => HANDSHAKE.contains(&message.notification.method()),
            JsonRpcMessage::Response(reply) => {
                matches!(<dyn Any>::downcast_ref(&reply.result), Some(ServerResult::InitializeResult(_)))
            }
            JsonRpcMessage::Error(_) => false,
        };
        let session = is_handshake.then(|| Arc::clone(&self.session));
        let mut awaits_reply = None;
        let ends_with_write = match &mut item {
            JsonRpcMessage::Request(message) => {
                if let Some(open) = self.open_sent(&mut message.request) {
                    lock(&self.sent).add(&message.id, open);
                    awaits_reply = Some((Arc::clone(&self.sent), message.id.clone()));
                }
                None
            }
            JsonRpcMessage::Notification(message) => {
                if let Some(Topic::Cancelled(id, reason)) = message.notification.topic()
                    && let Some(open) = self.take_sent(id)
                    && reason.is_some_and(|reason| TIMEOUTS.contains(&reason))
                {
                    open.call.fail("timeout");
                }
                self.open_sent(&mut message.notification)
            }
            JsonRpcMessage::Response(reply) => {
                self.received.take(&reply.id).inspect(|open| self.read_reply(open, &reply.result))
            }
            JsonRpcMessage::Error(reply) => {
                let open = reply.id.as_ref().and_then(|id| self.received.take(id));
                open.inspect(|open| open.call.rpc_error(reply.error.code.0))
            }
        };
        let write = self.inner.send(item);
        async move {
            let written = write.await;
            if let (Some(session), Err(error)) = (session, &written) {
                lock(&session).fail(describe_error(error, &SharedSettings::default()).error_type);
            }
            let unsent = awaits_reply.filter(|_| written.is_err()).and_then(|(sent, id)| lock(&sent).take(&id));
            match ends_with_write.or(unsent) {
                Some(open) => open.end_with(written),
                None => written,
            }
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<R>> {
        let mut item = self.inner.receive().await;
        let ended = match &mut item {
            Some(JsonRpcMessage::Request(message)) => {
                if let Some(open) = self.open_received(&mut message.request) {
                    self.received.add(&message.id, open);
                }
                None
            }
            Some(JsonRpcMessage::Notification(message)) => {
                if let Some(Topic::Cancelled(id, _)) = message.notification.topic() {
                    self.received.take(id);
                }
                let open = self.open_received(&mut message.notification);
                open.inspect(|open| _ = open.call.edit(|facts| facts.is_notification = true))
            }
            Some(JsonRpcMessage::Response(reply)) => {
                self.take_sent(&reply.id).inspect(|open| self.read_reply(open, &reply.result))
            }
            Some(JsonRpcMessage::Error(reply)) => {
                let open = reply.id.as_ref().and_then(|id| self.take_sent(id));
                open.inspect(|open| open.call.rpc_error(reply.error.code.0))
            }
            None => {
                let unanswered = std::mem::take(&mut *lock(&self.sent));
                for open in unanswered.into_messages() {
                    open.call.fail(CLOSED);
                    lock(&self.session).fail(CLOSED);
                }
                None
            }
        };
        let Ok(()) = ended.map_or(Ok(()), |open| open.end_with(Ok::<_, Infallible>(())));
        item
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.inner.close()
    }
}
