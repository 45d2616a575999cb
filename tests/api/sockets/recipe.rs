//! The manual's recipe for tokio-tungstenite.

use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpListener;
use tokio_tungstenite::{accept_async, connect_async, tungstenite::Message};
use tower_genai::socket::{Payload, SocketMessage, SocketTracer};

use super::link::done;
use crate::support::Recorder;

pub(crate) struct Tungstenite;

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

#[tokio::test]
async fn a_split_socket_is_traced() -> Result<(), tower::BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("ws://{}/v1/realtime?model=gpt-realtime", listener.local_addr()?);
    tokio::spawn(async move {
        let mut server = accept_async(listener.accept().await.unwrap().0).await.unwrap();
        server.next().await;
        server.send(Message::text(done("a", 7, 3).to_string())).await.unwrap();
        server.close(None).await.unwrap();
        server.next().await;
    });
    let recorder = Recorder::new();
    let (config, request) = (recorder.config(), url.clone());

    let (socket, _) = connect_async(request).await?;
    let (mut sink, mut stream) = SocketTracer::new().config(config.clone()).wrap(&url, socket).split();
    sink.send(Message::text(r#"{"type":"response.create"}"#)).await?;
    while let Some(message) = stream.next().await {
        println!("{}", message?);
    }

    assert_eq!(recorder.span("realtime_inference gpt-realtime").tokens("gen_ai.usage"), (7, 3));
    Ok(())
}
