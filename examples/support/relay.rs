//! The gateway's WebSockets. The handshake passes as any request does, and then each message is passed on.

use futures_util::{Sink, SinkExt, Stream, StreamExt, future::BoxFuture};
use http::{
    HeaderMap, HeaderValue, Request, Response,
    header::{CONNECTION, SEC_WEBSOCKET_EXTENSIONS, UPGRADE},
};
use hyper::upgrade::{self, OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    time::{self, Duration},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        protocol::{Role, WebSocketConfig},
    },
};
use tower_genai::socket::{Connection, Payload, SocketMessage, SocketTracer};

/// How long one side may take to close after the other has.
const CLOSE_WAIT: Duration = Duration::from_secs(5);
/// Clients send a message as one frame, and a request with images in it can be large.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

struct Tungstenite;

impl SocketMessage<Tungstenite> for Message {
    fn payload(&self) -> Payload<'_> {
        match self {
            Message::Text(text) => Payload::Data(text.as_bytes()),
            Message::Binary(data) => Payload::Data(data),
            Message::Close(frame) => Payload::Close(frame.as_ref().map(|frame| frame.code.into())),
            _ => Payload::Other,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Relays {
    tracer: SocketTracer,
    tasks: UnboundedSender<BoxFuture<'static, ()>>,
}

/// The server runs each relay among its own tasks, so that a shutdown ends it and exports its spans.
pub(crate) type NewRelays = UnboundedReceiver<BoxFuture<'static, ()>>;

impl Relays {
    pub(crate) fn new(tracer: SocketTracer) -> (Self, NewRelays) {
        let (tasks, new_relays) = mpsc::unbounded_channel();
        (Self { tracer, tasks }, new_relays)
    }
}

/// A client that has asked for a WebSocket.
pub(crate) struct Handshake {
    client: OnUpgrade,
    url: String,
}

impl Handshake {
    pub(crate) fn of<B>(request: &mut Request<B>) -> Option<Self> {
        request.headers().get(UPGRADE).filter(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))?;
        // Compressed messages could not be read.
        request.headers_mut().remove(SEC_WEBSOCKET_EXTENSIONS);
        Some(Self { client: upgrade::on(&mut *request), url: request.uri().to_string() })
    }

    /// Call it in the request's context, where the client's trace and session are.
    pub(crate) fn accept<B>(self, response: &mut Response<B>, relays: &Relays) {
        add_upgrade(response.headers_mut());
        let connection = relays.tracer.connection(&self.url).upgraded(response);
        _ = relays.tasks.send(Box::pin(relay(self.client, upgrade::on(response), connection)));
    }
}

/// These headers describe one connection, so each hop sets its own.
pub(crate) fn add_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

async fn relay(client: OnUpgrade, provider: OnUpgrade, connection: Connection) {
    let Ok((client, provider)) = tokio::try_join!(client, provider) else { return };
    let (to_client, from_client) = socket(client, Role::Server).await.split();
    let (to_provider, from_provider) = connection.wrap(socket(provider, Role::Client).await).split();
    let (up, down) = (pass(from_client, to_provider), pass(from_provider, to_client));
    tokio::pin!(up, down);
    _ = tokio::select! {
        () = &mut up => time::timeout(CLOSE_WAIT, down).await,
        () = &mut down => time::timeout(CLOSE_WAIT, up).await,
    };
}

async fn socket(io: Upgraded, role: Role) -> WebSocketStream<TokioIo<Upgraded>> {
    let limit = Some(MAX_MESSAGE_BYTES);
    let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
    WebSocketStream::from_raw_socket(TokioIo::new(io), role, Some(config)).await
}

/// It reads on after the receiver has gone, since a provider's last messages have the usage.
async fn pass(mut from: impl Stream<Item = Result<Message, Error>> + Unpin, mut to: impl Sink<Message> + Unpin) {
    let mut is_open = true;
    while let Some(Ok(message)) = from.next().await {
        // Each hop answers pings by itself.
        if is_open && !message.is_pong() {
            is_open = to.send(message).await.is_ok();
        }
    }
    _ = to.close().await;
}
