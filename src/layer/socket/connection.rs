use futures_core::Stream;

use super::{
    Payload, SocketMessage, TracedSocket,
    calls::Calls,
    response::{self, OpenResponse},
};
use crate::{
    config::Settings,
    http::ResponseHead,
    layer::call::INCOMPLETE,
    model::{Failure, Outcome},
    span::{Guard, OpenSpan, TracedError, describe_error},
    unwind::contain,
    usage::BudgetExceeded,
    wire::socket::SocketReader,
};

/// The close codes that report no fault: a normal closure, and none given.
const ORDERLY_CLOSES: [u16; 2] = [1000, 1005];

/// The tracing of one WebSocket connection, for a client that is not one `Stream + Sink`.
///
/// Show it every message, in the order of the wire. Dropping it ends the open responses as interrupted.
/// See `docs/clients.md`.
///
/// ```
/// use tower_genai::socket::{Payload, SocketTracer};
///
/// let mut connection = SocketTracer::new().connection("wss://api.openai.com/v1/responses");
/// connection.sending(Payload::Data(br#"{"type":"response.create","model":"gpt-5","input":"Hello"}"#))?;
/// connection.received(Payload::Data(br#"{"type":"response.completed","response":{"id":"resp_1"}}"#));
/// # Ok::<(), tower_genai::BudgetExceeded>(())
/// ```
#[must_use]
pub struct Connection(Option<Box<Conversation>>);

struct Conversation {
    reader: SocketReader<Guard<OpenResponse>>,
    calls: Calls,
    /// Whether this side has begun to close, so that the end is its own doing.
    is_closing: bool,
}

impl Connection {
    pub(super) const UNREAD: Self = Self(None);

    pub(super) fn new(reader: SocketReader<Guard<OpenResponse>>, calls: Calls) -> Self {
        calls.tell_gateway_caller();
        Self(Some(Box::new(Conversation { reader, calls, is_closing: false })))
    }

    /// Reads the response to the WebSocket's handshake, in which an [internal](crate::Config::internal_hosts) gateway
    /// says that it reports the usage. This side then leaves the usage off its spans and metrics.
    pub fn upgraded(mut self, response: &mut impl ResponseHead) -> Self {
        self.0.iter_mut().for_each(|conversation| conversation.calls.upgraded(response));
        self
    }

    pub(super) fn poll_socket<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        match &mut self.0 {
            Some(conversation) => conversation.calls.poll_socket(poll),
            None => poll(),
        }
    }

    /// Wraps a socket that was not there yet when this was made, as in a proxy.
    pub fn wrap<S, M, E, Marker>(self, socket: S) -> TracedSocket<S, Marker>
    where
        S: Stream<Item = Result<M, E>>,
        M: SocketMessage<Marker>,
    {
        TracedSocket::new(socket, self)
    }

    /// Reads a message that is about to be sent.
    ///
    /// A close frame ends no response yet, since the usage may still arrive before the server's own close frame.
    ///
    /// # Errors
    ///
    /// If the message would start a response and a budget has no room for it. Do not send it then.
    pub fn sending(&mut self, message: Payload<'_>) -> Result<(), BudgetExceeded> {
        let Some(Conversation { reader, calls, is_closing }) = self.0.as_deref_mut() else { return Ok(()) };
        match message {
            Payload::Data(data) => return contain(|| reader.sending(data, calls)).unwrap_or(Ok(())),
            Payload::Close(_) => *is_closing = true,
            Payload::Other => {}
        }
        Ok(())
    }

    /// Reads a message from the server.
    pub fn received(&mut self, message: Payload<'_>) {
        let Some(conversation) = &mut self.0 else { return };
        match message {
            Payload::Data(data) => _ = contain(|| conversation.reader.received(data, &mut conversation.calls)),
            Payload::Close(code) => {
                let fault = code.filter(|code| !ORDERLY_CLOSES.contains(code));
                conversation.end(|_| fault.map(|code| Failure::new(format!("close_{code}"))));
            }
            Payload::Other => {}
        }
    }

    /// Sending has failed. This ends the responses that the server has not begun; the others may still be read.
    pub fn send_failed(&mut self, error: &impl TracedError) {
        if let Some(conversation) = &mut self.0 {
            let waiting = contain(|| conversation.reader.abandon_waiting());
            let failure = |span: &OpenSpan| Outcome::Failure(span.describe(error));
            waiting.into_iter().flatten().for_each(|ended| response::end(ended, failure));
        }
    }

    /// Receiving has failed. This ends every open response.
    pub fn receive_failed(&mut self, error: &impl TracedError) {
        if let Some(conversation) = &mut self.0 {
            conversation.end(|settings| Some(describe_error(error, settings)));
        }
    }

    /// The server's messages have ended. This ends every open response.
    pub fn ended(&mut self) {
        self.received(Payload::Close(None));
    }
}

impl Conversation {
    /// Ends all that is open. `fault` says what went wrong, and is not asked if this side had begun to close.
    fn end(&mut self, fault: impl Fn(&Settings) -> Option<Failure>) {
        let Self { reader, calls, is_closing } = self;
        let unfinished = |span: &OpenSpan| {
            if *is_closing {
                return Outcome::Interrupted;
            }
            fault(&span.listeners.settings).map_or(Outcome::failure(INCOMPLETE), Outcome::Failure)
        };
        calls.speech.finish(Outcome::Interrupted);
        contain(|| reader.abandon_all()).into_iter().flatten().for_each(|ended| response::end(ended, unfinished));
        if let Some(session) = calls.session.take() {
            let failure = if *is_closing { None } else { fault(&session.settings) };
            session.end(failure);
        }
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.is_closing = true;
        self.end(|_| None);
    }
}

crate::model::opaque_debug!(Connection);
