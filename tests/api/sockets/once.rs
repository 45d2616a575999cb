//! A response on a socket counts once, however many wrappers and gateways read it.

use std::{convert::Infallible, net::SocketAddr, sync::mpsc};

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use http::{Request, Response};
use http_body_util::Empty;
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_tungstenite::{
    WebSocketStream, connect_async,
    tungstenite::{Error, Message, client::IntoClientRequest, handshake::derive_accept_key, protocol::Role},
};
use tower::{BoxError, Layer, service_fn};
use tower_genai::{
    Agent, Budget, BudgetExceeded, Config, ContinueTraceLayer, context_headers,
    socket::{Payload, SocketTracer},
    usage::{Limit, ReportedBy},
};

use super::link::*;
use crate::support::*;

fn text(message: &Value) -> Message {
    Message::text(message.to_string())
}

async fn receive(socket: &mut (impl Stream<Item = Result<Message, Error>> + Unpin)) -> Message {
    socket.next().await.unwrap().unwrap()
}

async fn ask<S: Sink<Message, Error: Into<BoxError>> + Unpin>(socket: &mut S, message: &Value) -> Result<(), BoxError> {
    socket.send(text(message)).await.map_err(Into::into)
}

#[tokio::test]
async fn a_socket_that_is_wrapped_twice_counts_each_response_once() {
    for (url, question, answer) in [
        (REALTIME, create(), done("", 7, 3)),
        (RESPONSES, create(), with(done("", 7, 3), json!({"type": "response.completed"}))),
        (LIVE, turn("Hi"), with(turn_complete(), turn_usage(7, 3))),
    ] {
        let (recorder, budget) = (Recorder::new(), Budget::new().calls(2));
        let talk = async {
            let Link { client, mut server } = Link::new(url, recorder.config()).await;
            let mut client = SocketTracer::new().config(recorder.config()).wrap(url, client);
            for _ in 0..2 {
                ask(&mut client, &question).await?;
                assert_eq!(receive(&mut server).await, text(&question));
                server.send(text(&answer)).await?;
                assert_eq!(receive(&mut client).await, text(&answer));
            }
            Ok::<_, BoxError>(ask(&mut client, &question).await.unwrap_err())
        };
        let agent = Agent::new("voice").config(recorder.config()).budget(budget.clone());
        let (refusal, totals) = agent.run_with_usage(talk).await;
        assert_eq!(BudgetExceeded::find(refusal.unwrap().as_ref()).unwrap().limit, Limit::Calls(2), "{url}");
        assert_eq!([recorder.billed(), recorder.metered(), recorder.recorded()], [(14, 6); 3], "{url}");
        let (totals, spent) = (totals.unwrap(), budget.spent());
        assert_eq!((totals.input_tokens, totals.llm_requests, totals.is_complete()), (14, 2, true), "{url}");
        assert_eq!((spent.tokens, spent.calls, spent.held_tokens, recorder.records().len()), (20, 2, 0, 2), "{url}");
    }
}

#[tokio::test]
async fn a_socket_that_is_wrapped_twice_counts_an_unasked_response_and_an_unfinished_one_once() {
    let (recorder, budget) = (Recorder::new(), Budget::new());
    let talk = async {
        let Link { client, mut server } = Link::new(REALTIME, Config::new()).await;
        let mut client = SocketTracer::new().wrap(REALTIME, client);
        for event in [created("a"), done("a", 7, 3), created("b")] {
            server.send(text(&event)).await.unwrap();
            receive(&mut client).await;
        }
    };
    Agent::new("voice").config(recorder.config()).budget(budget.clone()).run_infallible(talk).await;
    assert_eq!([recorder.billed(), recorder.metered(), recorder.recorded()], [(7, 3); 3]);
    assert_eq!(Vec::from_iter(recorder.records().iter().map(|record| record.is_complete)), [true, false]);
    assert_eq!((budget.spent().calls, budget.spent().uncounted_calls, budget.spent().calls_in_flight), (2, 1, 0));
}

/// A gateway for one WebSocket. It plays the provider too, and answers one request with 7 and 3 tokens.
async fn gateway(config: Config) -> SocketAddr {
    let handler = service_fn(move |request: Request<Incoming>| {
        let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
        let head = Response::builder().status(101).header("connection", "upgrade").header("upgrade", "websocket");
        let mut response = head.header("sec-websocket-accept", accept).body(Empty::<bytes::Bytes>::new()).unwrap();
        let mut upstream = SocketTracer::new().config(config.clone()).connection(REALTIME).upgraded(&mut response);
        tokio::spawn(async move {
            let io = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            let mut caller = WebSocketStream::from_raw_socket(io, Role::Server, None).await;
            upstream.sending(Payload::Data(&receive(&mut caller).await.into_data())).unwrap();
            let answer = done("a", 7, 3);
            upstream.received(Payload::Data(answer.to_string().as_bytes()));
            caller.send(text(&answer)).await.unwrap();
        });
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        let service = TowerToHyperService::new(ContinueTraceLayer::new().layer(handler));
        let io = TokioIo::new(listener.accept().await.unwrap().0);
        http1::Builder::new().serve_connection(io, service).with_upgrades().await.unwrap();
    });
    address
}

#[derive(Clone, Copy, Debug)]
struct Caller {
    is_gateway_internal: bool,
    sends_context: bool,
    shows_handshake: bool,
}

/// Asks the gateway for one response. Returns what the caller recorded and its warnings.
async fn call(gateway: SocketAddr, caller: Caller) -> (Recorder, Vec<String>) {
    let (recorder, budget, (warn, warnings)) = (Recorder::new(), Budget::new(), mpsc::channel());
    let config = recorder.config().on_warning(without_price_age(move |text| _ = warn.send(text.to_owned())));
    let config = if caller.is_gateway_internal { config.internal_hosts("127.0.0.1".parse().unwrap()) } else { config };
    let talk = async {
        let url = format!("ws://{gateway}/v1/realtime?model=gpt-realtime");
        let mut request = url.as_str().into_client_request()?;
        if caller.sends_context {
            request.headers_mut().extend(context_headers(&Config::new(), &url.parse()?));
        }
        let mut socket = if caller.shows_handshake {
            let (socket, mut response) = connect_async(request).await?;
            let socket = SocketTracer::new().connection(&url).upgraded(&mut response).wrap(socket);
            Box::new(socket)
        } else {
            Box::new(SocketTracer::new().wrap(&url, connect_async(request).await?.0))
        };
        ask(&mut socket, &create()).await?;
        Ok::<_, BoxError>(receive(&mut socket).await)
    };
    let (answer, totals) = Agent::new("voice").config(config).budget(budget.clone()).run_with_usage(talk).await;
    assert_eq!((answer.unwrap(), totals.unwrap().input_tokens, budget.spent().tokens), (text(&done("a", 7, 3)), 7, 10));
    (recorder, warnings.try_iter().collect())
}

const CAREFUL: Caller = Caller { is_gateway_internal: true, sends_context: true, shows_handshake: true };

#[tokio::test]
async fn a_caller_yields_to_its_gateway_and_keeps_its_own_record() {
    for caller in [CAREFUL, Caller { sends_context: false, ..CAREFUL }] {
        let proxy = Recorder::new();
        let (client, warnings) = call(gateway(proxy.config()).await, caller).await;
        assert_eq!([proxy.billed(), proxy.metered(), proxy.recorded(), client.recorded()], [(7, 3); 4], "{caller:?}");
        assert_eq!([client.billed(), client.metered()], [(0, 0); 2], "{caller:?}");
        assert_eq!((client.records()[0].reported_by, warnings), (Some(ReportedBy::Gateway), vec![]), "{caller:?}");
    }
}

#[tokio::test]
async fn a_caller_reports_what_its_gateway_does_not() {
    let (client, warnings) = call(gateway(Config::new().enabled(false)).await, CAREFUL).await;
    assert_eq!([client.billed(), client.metered(), client.recorded()], [(7, 3); 3]);
    assert_eq!((client.records()[0].reported_by, warnings), (None, vec![]));
}

#[tokio::test]
async fn a_caller_that_cannot_yield_warns_of_the_double_count() {
    for (caller, advice) in [
        (Caller { is_gateway_internal: false, ..CAREFUL }, "internal_hosts"),
        (Caller { shows_handshake: false, ..CAREFUL }, "Connection::upgraded"),
    ] {
        let (client, warnings) = call(gateway(Recorder::new().config()).await, caller).await;
        assert_eq!(client.billed(), (7, 3), "{caller:?}");
        assert!(matches!(&warnings[..], [only] if only.contains(advice)), "{warnings:?}");
    }
}
