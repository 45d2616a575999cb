use std::borrow::Cow;

use futures_core::Stream;
use http::Uri;

use super::{Connection, SocketMessage, TracedSocket, calls::Calls};
use crate::{
    config::Config,
    http::Url,
    layer::call::load_prices,
    span::{Listeners, current_context},
    wire::socket::{Address, SocketApi, SocketReader},
};

/// Traces each response on a WebSocket as a `realtime_inference {model}` span, or `chat {model}` for Responses.
/// See `docs/clients.md`.
///
/// It knows the provider and the API from the URL, and reads the messages as they go by. Each response has its usage
/// record, its metrics and its place in totals and budgets as soon as it ends.
///
/// ```no_run
/// use futures_util::{SinkExt, StreamExt};
/// use tokio_tungstenite::{connect_async, tungstenite::Message};
/// use tower_genai::socket::{Payload, SocketMessage, SocketTracer};
///
/// struct Tungstenite;
///
/// impl SocketMessage<Tungstenite> for Message {
///     fn payload(&self) -> Payload<'_> {
///         match self {
///             Message::Text(text) => Payload::Data(text.as_bytes()),
///             Message::Binary(data) => Payload::Data(data),
///             Message::Close(frame) => Payload::Close(frame.as_ref().map(|frame| frame.code.into())),
///             _ => Payload::Other,
///         }
///     }
/// }
///
/// # async fn talk(url: &str) -> Result<(), tower::BoxError> {
/// let (socket, _) = connect_async(url).await?;
/// let mut socket = SocketTracer::new().wrap(url, socket);
/// socket.send(Message::text(r#"{"type":"response.create"}"#)).await?;
/// while let Some(message) = socket.next().await {
///     println!("{}", message?);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SocketTracer {
    config: Config,
    provider: Option<Cow<'static, str>>,
    api: Option<SocketApi>,
    traces_speech: bool,
}

impl SocketTracer {
    /// Reads every [`SocketApi`].
    pub fn new() -> Self {
        let config = Config::new();
        load_prices(&config);
        Self { config, provider: None, api: None, traces_speech: false }
    }

    /// Uses these settings instead of the process's.
    pub fn config(self, config: Config) -> Self {
        load_prices(&config);
        Self { config, ..self }
    }

    /// The provider behind hosts that are not known, in place of the API's. Its prices then apply.
    pub fn provider(self, name: impl AsRef<str>) -> Self {
        Self { provider: Some(name.as_ref().to_owned().into()), ..self }
    }

    /// Reads every connection as this API, whatever its path.
    pub fn api(self, api: SocketApi) -> Self {
        Self { api: Some(api), ..self }
    }

    /// Gives each utterance that a Realtime server detects a `user_speech` span.
    pub fn user_speech(self, traces_speech: bool) -> Self {
        Self { traces_speech, ..self }
    }

    /// Wraps a socket that is connected to `url`. Wrap it before it is split.
    pub fn wrap<S, M, E, Marker>(&self, url: &str, socket: S) -> TracedSocket<S, Marker>
    where
        S: Stream<Item = Result<M, E>>,
        M: SocketMessage<Marker>,
    {
        self.connection(url).wrap(socket)
    }

    /// Starts on a connection to `url`, for a client that is not one `Stream + Sink`.
    ///
    /// If the URL is not that of a known API, its messages pass unread, and a warning says so once.
    pub fn connection(&self, url: &str) -> Connection {
        let uri = url.parse::<Uri>().unwrap_or_default();
        let default_port = uri.scheme_str().map(|scheme| if matches!(scheme, "wss" | "https") { 443 } else { 80 });
        let (host, port, path) = (uri.host().unwrap_or_default(), uri.port_u16().or(default_port), uri.path());
        let address = Address { host, port, path, query: uri.query().unwrap_or_default() };
        let Some(api) = self.api.or_else(|| address.api()) else {
            let listeners = Listeners::find(&self.config, &current_context());
            if listeners.any() {
                // The URL is not quoted, since it can hold a key.
                listeners.settings.warn(
                    "a WebSocket's URL is not that of a known API, so its responses are not counted; if it speaks \
                     one, name it with `SocketTracer::api`",
                );
            }
            return Connection::UNREAD;
        };
        let named = address.provider().map(Cow::Borrowed).or_else(|| self.provider.clone());
        let destination =
            Url { scheme: None, host, port, path, query: None }.destination(named, || api.provider().into());
        Connection::new(
            SocketReader::new(api, &address),
            Calls::new(self.config.clone(), destination, self.traces_speech),
        )
    }
}

impl Default for SocketTracer {
    fn default() -> Self {
        Self::new()
    }
}
