//! Beneath a plain `Buffer` a call is made before its budget is known. Whatever may have been sent is still charged.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::Full;
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use tokio::net::{TcpListener, TcpStream};
use tower::{BoxError, Layer, Service, ServiceExt, buffer::BufferLayer, service_fn};
use tower_genai::{
    Agent, Budget, BudgetLayer, CarryContextLayer, ChatLayer, ContentMode, RequestBody, Scope, model::Usage,
};

use super::biller::*;
use crate::support::*;

/// hyper's `SendRequest` on a loopback connection to `biller`. It sends inside `call`, before any poll.
async fn connection(
    biller: &Biller,
) -> impl Service<Request<RequestBody<Full<Bytes>>>, Response = Response<Incoming>, Error = hyper::Error, Future: Send>
+ Send
+ use<> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let accepted = listener.accept().await.unwrap().0;
    stream.set_nodelay(true).and(accepted.set_nodelay(true)).unwrap();
    // By default a server closes a connection on which so many requests are cancelled.
    let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    server.max_pending_accept_reset_streams(1000);
    tokio::spawn(server.serve_connection(TokioIo::new(accepted), TowerToHyperService::new(biller.clone())));
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    service_fn(move |request| sender.send_request(request))
}

/// Queues 200 calls under a budget of five. Returns how many the provider received, and how many were charged.
async fn queue_200<S, B>(biller: &Biller, mut llm: S) -> (u64, u64)
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error = BoxError>,
    B: http_body::Body<Error: Into<BoxError>>,
{
    let (recorder, budget) = (Recorder::new(), Budget::new().calls(5).usd(100.0));
    let calls = async {
        let mut calls = Vec::new();
        for number in 0..200 {
            calls.push(llm.ready().await.unwrap().call(usual_request()));
            // A busy caller gives the worker and the connection time to send some of the calls before it polls them.
            if number == 100 {
                pause(Duration::from_millis(50)).await;
            }
        }
        join_all(calls.into_iter().map(async |call| stop_after(call.await?, u64::MAX).await)).await
    };
    let scope = Scope::new().config(priced(recorder.config()).on_warning(|_| ())).budget(budget.clone());
    let results = without_hanging(scope.run(calls)).await;
    assert_eq!(results.into_iter().filter(Result::is_err).map(refusal).count(), 195);

    // The connection keeps the order of its requests, so none is still on its way when this one has been answered.
    without_hanging(fetch(llm, usual_request())).await.unwrap();
    let spent = budget.spent();
    assert_eq!((recorder.records().len() as u64, spent.uncounted_calls), (spent.calls, spent.calls - 5));
    assert!(holds_nothing(&budget) && spent.usd >= 0.75 * (biller.usd() - ONE_CALL), "{budget:?}");
    (biller.calls() - 1, spent.calls)
}

#[tokio::test]
async fn a_refused_call_that_hyper_may_have_sent_is_charged_and_recorded() {
    let biller = Biller::usual(Reply::Whole);
    let llm = (BudgetLayer::new(), BufferLayer::new(256), ChatLayer::new()).layer(connection(&biller).await);
    let (received, charged) = queue_200(&biller, llm).await;
    assert!(received > 5, "no refused call was sent, so this test shows nothing");
    assert!(received <= charged, "{received} were received and {charged} charged");
}

#[tokio::test]
async fn with_the_context_carried_hyper_sends_no_refused_call() {
    let (biller, buffer) = (Biller::usual(Reply::Whole), CarryContextLayer::new(BufferLayer::new(256)));
    let llm = (BudgetLayer::new(), buffer, ChatLayer::new()).layer(connection(&biller).await);
    assert_eq!(queue_200(&biller, llm).await, (5, 5));
}

#[tokio::test]
async fn a_client_that_sends_only_when_polled_sends_no_refused_call_and_is_charged_none() {
    let biller = Biller::usual(Reply::Whole);
    let llm = (BudgetLayer::new(), BufferLayer::new(256), ChatLayer::new()).layer(biller.clone());
    assert_eq!(queue_200(&biller, llm).await, (5, 5));
}

/// While one open call holds all the room, five more time out. Counts the records, estimated spans and calls.
async fn time_out_behind_a_hold<S, B>(llm: S) -> [u64; 3]
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error = BoxError> + Clone,
{
    let (recorder, budget) = (Recorder::new(), Budget::new().usd(0.02));
    let calls = async {
        let _open = llm.clone().oneshot(usual_request()).await.unwrap();
        for _ in 0..5 {
            _ = tokio::time::timeout(Duration::from_millis(20), llm.clone().oneshot(usual_request())).await;
        }
    };
    let config = priced(recorder.config()).on_warning(|_| ()).estimate(|_| Usage::new(1, 1));
    Scope::new().config(config).budget(budget.clone()).run(calls).await;
    assert!(holds_nothing(&budget), "{budget:?}");
    let estimated = recorder.spans().iter().map(|span| span.tokens("tower_genai.estimated_usage").0 as u64).sum();
    [recorder.records().len() as u64, estimated, budget.spent().calls]
}

#[tokio::test]
async fn a_call_that_is_given_up_while_it_waits_unsent_costs_nothing() {
    let biller = Biller::usual(Reply::Whole);
    let llm = (BufferLayer::new(4), ChatLayer::new()).layer(biller.clone());
    assert_eq!((time_out_behind_a_hold(llm).await, biller.calls()), ([1; 3], 1));
}

#[tokio::test]
async fn a_call_that_was_sent_and_is_given_up_while_it_waits_is_charged_and_has_its_span() {
    let biller = Biller::usual(Reply::Whole).eager(true);
    let llm = (BufferLayer::new(4), ChatLayer::new()).layer(biller.clone());
    assert_eq!((time_out_behind_a_hold(llm).await, biller.calls()), ([6; 3], 6));
}

#[tokio::test]
async fn each_caller_pays_for_its_own_stopped_stream_and_keeps_its_own_opt_out() {
    let recorder = Recorder::new();
    let config = priced(recorder.config()).capture_content(ContentMode::SpanAndEvent).on_warning(|_| ());
    let biller = Biller::usual(Reply::Stream { usage_after: None });
    let llm = (BufferLayer::new(4), ChatLayer::new().config(config.clone())).layer(biller);
    let run = async |name: &'static str, mode, tokens| {
        let (budget, messages) = (Budget::new().usd(1.0), serde_json::json!([{"role": "user", "content": name}]));
        let request = request_with(serde_json::json!({"stream": true, "messages": messages}));
        let call = async { stop_after(llm.clone().oneshot(request).await?, tokens).await };
        let agent = Agent::new("a").config(config.clone().capture_content(mode)).budget(budget.clone());
        let totals = agent.run_with_usage(call).await.1.unwrap();
        assert_eq!((totals.estimated_output_tokens, totals.estimated_cost_usd), (tokens, budget.spent().usd));
        assert!(holds_nothing(&budget) && budget.spent().calls == 1, "{budget:?}");
    };
    tokio::join!(run("Private", ContentMode::NoContent, 30), run("Public", ContentMode::SpanOnly, 70));
    let exported = recorder.everything();
    assert_eq!(["Private", "Public"].map(|text| exported.contains(text)), [false, true]);
}
