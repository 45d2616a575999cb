//! Both ends of a connection, and the messages that tests send on it.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::{
    WebSocketStream, accept_async, client_async,
    tungstenite::{Error, Message},
};
use tower_genai::{
    Config,
    socket::{SendError, SocketTracer, TracedSocket},
};

use super::recipe::Tungstenite;

/// These only tell the tracer whom the loopback server plays. Nothing is sent to them.
pub(crate) const REALTIME: &str = "wss://api.openai.com/v1/realtime?model=gpt-realtime";
pub(crate) const RESPONSES: &str = "wss://api.openai.com/v1/responses";
pub(crate) const LIVE: &str = "wss://generativelanguage.googleapis.com/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent?key=MARKER";

pub(crate) struct Link {
    pub(crate) client: TracedSocket<WebSocketStream<TcpStream>, Tungstenite>,
    pub(crate) server: WebSocketStream<TcpStream>,
}

impl Link {
    pub(crate) async fn new(url: &str, config: Config) -> Self {
        Self::traced_by(url, SocketTracer::new().config(config)).await
    }

    pub(crate) async fn traced_by(url: &str, tracer: SocketTracer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (near, far) = (TcpStream::connect(address).await.unwrap(), listener.accept().await.unwrap().0);
        near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
        let (client, server) = tokio::join!(client_async(format!("ws://{address}"), near), accept_async(far));
        Self { client: tracer.wrap(url, client.unwrap().0), server: server.unwrap() }
    }

    /// Like [`pass_down`](Self::pass_down), it checks that the message arrives unchanged.
    pub(crate) async fn pass_up(&mut self, message: Message) -> Result<(), SendError<Error>> {
        self.client.send(message.clone()).await?;
        assert_eq!(self.server.next().await.unwrap().unwrap(), message);
        Ok(())
    }

    pub(crate) async fn pass_down(&mut self, message: Message) {
        self.server.send(message.clone()).await.unwrap();
        assert_eq!(self.client.next().await.unwrap().unwrap(), message);
    }

    pub(crate) async fn try_up(&mut self, message: Value) -> Result<(), SendError<Error>> {
        self.pass_up(Message::text(message.to_string())).await
    }

    pub(crate) async fn up(&mut self, message: Value) {
        self.try_up(message).await.unwrap();
    }

    pub(crate) async fn down(&mut self, message: Value) {
        self.pass_down(Message::text(message.to_string())).await;
    }

    /// A whole Realtime response of 7 and 3 tokens.
    pub(crate) async fn answer(&mut self, id: &str) {
        self.down(created(id)).await;
        self.down(done(id, 7, 3)).await;
    }
}

pub(crate) fn create() -> Value {
    json!({"type": "response.create"})
}

pub(crate) fn created(id: &str) -> Value {
    json!({"type": "response.created", "response": {"id": id, "status": "in_progress"}})
}

pub(crate) fn done(id: &str, input: u64, output: u64) -> Value {
    let usage = json!({"input_tokens": input, "output_tokens": output});
    json!({"type": "response.done", "response": {"id": id, "status": "completed", "usage": usage}})
}

/// `base` with the members of `more`.
pub(crate) fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub(crate) fn speech() -> Value {
    json!({"type": "input_audio_buffer.append", "audio": "AAAA"})
}

pub(crate) fn setup() -> Value {
    json!({"setup": {"model": "models/gemini-live-2.5-flash", "generation_config": {"response_modalities": ["AUDIO"]}}})
}

pub(crate) fn turn(text: &str) -> Value {
    json!({"client_content": {"turns": [{"role": "user", "parts": [{"text": text}]}], "turnComplete": true}})
}

pub(crate) fn spoken(data: &str) -> Value {
    json!({"serverContent": {"modelTurn": {"parts": [{"inlineData": {"mimeType": "audio/pcm", "data": data}}]}}})
}

pub(crate) fn turn_complete() -> Value {
    json!({"serverContent": {"turnComplete": true}})
}

pub(crate) fn turn_usage(input: u64, output: u64) -> Value {
    json!({"usageMetadata": {
        "promptTokenCount": input,
        "responseTokenCount": output,
        "promptTokensDetails": [{"modality": "TEXT", "tokenCount": input}],
        "responseTokensDetails": [{"modality": "AUDIO", "tokenCount": output}],
    }})
}
