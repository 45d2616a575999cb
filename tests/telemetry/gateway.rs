//! The gateway example, stopped as a platform stops it.

#[expect(dead_code, reason = "the test takes the place of `main`")]
#[path = "../../examples/gateway.rs"]
mod example;

use std::{
    net::SocketAddr,
    process::{self, Command},
    time::Duration,
};

use futures_util::{SinkExt, StreamExt};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};
use tokio_tungstenite::{
    accept_async, connect_async,
    tungstenite::{Error, Message, client::IntoClientRequest, protocol::CloseFrame},
};

use crate::{
    app::{self, ENDPOINT, INPUT_TOKENS},
    collector::{Answer, Collector, texts},
};

/// Starts a call through the gateway, and returns it with the provider's end of it.
async fn call(url: &str, provider: &TcpListener, model: &str) -> (impl Future<Output = bool> + use<>, TcpStream) {
    let request = reqwest::Client::new().post(url).json(&serde_json::json!({"model": model, "messages": []}));
    let call = tokio::spawn(async { request.send().await?.bytes().await });
    let (mut socket, mut request) = (provider.accept().await.unwrap().0, Vec::new());
    while !request.ends_with(b"}") {
        assert_ne!(socket.read_buf(&mut request).await.unwrap(), 0);
    }
    (async { call.await.unwrap().is_ok() }, socket)
}

async fn answer(mut socket: TcpStream) {
    let body = r#"{"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":3}}"#;
    let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close";
    socket.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).await.unwrap();
}

#[test]
fn a_stop_signal_exports_calls_that_are_done_running_and_stuck() {
    for signal in ["TERM", "INT"] {
        let collector = Collector::start(Answer::Accept);
        // The delay is an hour, so that only the shutdown can export.
        let variables =
            [(ENDPOINT, collector.url.as_str()), ("OTEL_BSP_SCHEDULE_DELAY", "3600000"), ("SIGNAL", signal)];
        app::run(&variables, || {
            Runtime::new().unwrap().block_on(async {
                let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
                let (listener, provider) = (bind().await, bind().await);
                let url = format!("http://{}/v1/chat/completions", listener.local_addr().unwrap());
                let upstream = format!("http://{}", provider.local_addr().unwrap()).parse().unwrap();
                let gateway = example::serve(
                    listener,
                    upstream,
                    Default::default(),
                    example::signal::stop_signal().unwrap(),
                    Duration::from_secs(2),
                );
                let clients = async {
                    let (done, socket) = call(&url, &provider, "done").await;
                    answer(socket).await;
                    assert!(done.await);
                    let (running, socket) = call(&url, &provider, "running").await;
                    let (stuck, _silent) = call(&url, &provider, "stuck").await;
                    let kill = format!("kill -{} {}", std::env::var("SIGNAL").unwrap(), process::id());
                    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    answer(socket).await;
                    assert!(running.await && !stuck.await);
                };
                tokio::join!(gateway, clients).0.unwrap();
            });
        });

        let spans = collector.accepted(|export| &export.spans);
        let of = |name: &str| texts(&spans.iter().find(|span| span.name == name).expect(name).attributes);
        assert_eq!([&of("chat done")[INPUT_TOKENS], &of("chat running")[INPUT_TOKENS]], ["7", "7"]);
        assert!(of("chat stuck").contains_key("tower_genai.interrupted"));
        assert!(collector.names().contains(&"gen_ai.client.inference.usage.input_tokens".to_owned()));
    }
}

#[test]
fn websockets_pass_and_their_responses_are_traced() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let collector = Collector::start(Answer::Accept);
    app::run(&[(ENDPOINT, collector.url.as_str())], || {
        Runtime::new().unwrap().block_on(async {
            let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
            let (listener, provider) = (bind().await, bind().await);
            let url = format!("ws://{}/v1/realtime?model=", listener.local_addr().unwrap());
            let upstream = format!("http://{}", provider.local_addr().unwrap()).parse().unwrap();
            let (stop, stopped) = tokio::sync::oneshot::channel();
            let stopped = async { stopped.await.unwrap() };
            let gateway = example::serve(listener, upstream, None, stopped, Duration::from_millis(200));
            let connect = async |model: &str| {
                let mut request = format!("{url}{model}").into_client_request().unwrap();
                let headers = request.headers_mut();
                headers.insert("traceparent", format!("00-{TRACE}-b7ad6b7169203331-01").parse().unwrap());
                headers.insert("baggage", "session.id=s-42".parse().unwrap());
                let server = async { accept_async(provider.accept().await.unwrap().0).await.unwrap() };
                let (client, mut server) = tokio::join!(connect_async(request), server);
                let (mut client, ask) = (client.unwrap().0, Message::text(r#"{"type":"response.create"}"#));
                client.send(ask.clone()).await.unwrap();
                assert_eq!(server.next().await.unwrap().unwrap(), ask);
                (client, server)
            };
            let clients = async {
                let (mut client, mut server) = connect("done").await;
                let done = r#"{"type":"response.done","response":{"usage":{"input_tokens":7,"output_tokens":3}}}"#;
                let close = Message::Close(Some(CloseFrame { code: 4000.into(), reason: "bye".into() }));
                for message in [Message::text(done), Message::binary(vec![0, 255]), close] {
                    server.send(message.clone()).await.unwrap();
                    assert_eq!(client.next().await.unwrap().unwrap(), message);
                }

                let refuse = async {
                    let (mut socket, mut request) = (provider.accept().await.unwrap().0, Vec::new());
                    while !request.ends_with(b"\r\n\r\n") {
                        assert_ne!(socket.read_buf(&mut request).await.unwrap(), 0);
                    }
                    socket.write_all(b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n").await.unwrap();
                };
                let (refused, ()) = tokio::join!(connect_async(&url), refuse);
                assert!(matches!(refused, Err(Error::Http(response)) if response.status() == 401));

                let stuck = connect("stuck").await;
                stop.send(()).unwrap();
                stuck
            };
            tokio::join!(gateway, clients).0.unwrap();
        });
    });

    let spans = collector.accepted(|export| &export.spans);
    let of = |name: &str| spans.iter().find(|span| span.name == name).expect(name);
    let done = of("realtime_inference done");
    assert_eq!([&texts(&done.attributes)[INPUT_TOKENS], &texts(&done.attributes)["session.id"]], ["7", "s-42"]);
    assert_eq!(done.trace_id, u128::from_str_radix(TRACE, 16).unwrap().to_be_bytes());
    assert!(texts(&of("realtime_inference stuck").attributes).contains_key("tower_genai.interrupted"));
}

/// Runs `clients` with the gateway's address and the provider's listener, and then stops the gateway.
fn through_gateway<T>(collector: &Collector, clients: impl AsyncFnOnce(SocketAddr, &TcpListener) -> T) {
    app::run(&[(ENDPOINT, collector.url.as_str())], || {
        Runtime::new().unwrap().block_on(async {
            let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
            let (listener, provider) = (bind().await, bind().await);
            let upstream = format!("http://{}", provider.local_addr().unwrap()).parse().unwrap();
            let (address, mut left_open) = (listener.local_addr().unwrap(), None);
            let stop = async { left_open = Some(clients(address, &provider).await) };
            example::serve(listener, upstream, Some("openai".into()), stop, Duration::from_millis(100)).await.unwrap();
        });
    });
}

async fn send(address: SocketAddr, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(bytes.as_ref()).await.unwrap();
    socket
}

const POST: &str = "POST /v1/chat/completions HTTP/1.1\r\nhost: gateway\r\n";

#[test]
fn a_chunked_request_is_asked_for_its_usage() {
    through_gateway(&Collector::start(Answer::Accept), async |address, provider| {
        let chunks = [r#"{"model":"m","#, r#""stream":true,"messages":[]}"#, ""];
        let body = chunks.map(|chunk| format!("{:x}\r\n{chunk}\r\n", chunk.len())).concat();
        let _client = send(address, format!("{POST}transfer-encoding: chunked\r\n\r\n{body}")).await;
        let (mut socket, mut request) = (provider.accept().await.unwrap().0, Vec::new());
        while !request.ends_with(b"[]}") {
            assert_ne!(socket.read_buf(&mut request).await.unwrap(), 0);
        }
        assert!(String::from_utf8(request).unwrap().contains("include_usage"));
    });
}

#[test]
fn an_upload_that_finds_no_room_passes_on_whole_as_it_arrives() {
    const LENGTH: usize = 30 << 20;
    through_gateway(&Collector::start(Answer::Accept), async |address, provider| {
        let unfinished = format!("{POST}content-length: {}\r\n\r\n{}", LENGTH + 1, "#".repeat(LENGTH));
        let uploads = futures_util::future::join_all((0..5).map(|_| send(address, &unfinished)));
        let receive = async {
            let (mut socket, mut received, mut buffer) = (provider.accept().await.unwrap().0, 0, vec![0; 1 << 16]);
            while received < LENGTH {
                let length = socket.read(&mut buffer).await.unwrap();
                assert_ne!(length, 0);
                received += buffer[..length].iter().filter(|&&byte| byte == b'#').count();
            }
            assert_eq!(received, LENGTH);
        };
        tokio::select! {
            () = receive => {}
            () = async { let _open = uploads.await; tokio::time::sleep(Duration::from_secs(20)).await } => panic!("all were buffered"),
        }
    });
}

#[test]
fn a_stop_exports_the_spans_of_open_http2_streams() {
    let collector = Collector::start(Answer::Accept);
    through_gateway(&collector, async |address, provider| {
        let (http, mut sockets) = (Client::builder(TokioExecutor::new()).http2_only(true).build_http(), Vec::new());
        for _ in 0..50 {
            let request = http::Request::post(format!("http://{address}/v1/chat/completions"));
            tokio::spawn(http.request(request.body(r#"{"model":"m","messages":[]}"#.to_owned()).unwrap()));
            sockets.push(provider.accept().await.unwrap());
        }
        sockets
    });
    assert_eq!(collector.accepted(|export| &export.spans).iter().filter(|span| span.name == "chat m").count(), 50);
}

#[test]
#[ignore = "takes half a minute"]
fn stalled_clients_are_disconnected() {
    through_gateway(&Collector::start(Answer::Accept), async |address, _| {
        let starts = ["", "P", POST, &format!("{POST}content-length: 9\r\n\r\n{{"), "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"];
        let closed = starts.map(async |start| _ = send(address, start).await.read_to_end(&mut Vec::new()).await);
        tokio::time::timeout(Duration::from_secs(50), futures_util::future::join_all(closed)).await.unwrap();
    });
}
