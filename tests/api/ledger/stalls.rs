//! Calls that must not wait for each other, and calls that were never sent and so cost nothing.

use std::time::Duration;

use futures_util::{TryFutureExt, future::join_all, poll};
use tower::{BoxError, Layer, ServiceExt, limit::ConcurrencyLimitLayer};
use tower_genai::{Budget, BudgetLayer, ChatLayer, Config, ModelCall, Scope, current_context};

use super::biller::*;
use crate::support::*;

/// Less than a usual call holds, so calls go one at a time, and more than it is billed.
const ROOM_FOR_ONE: f64 = 0.02;

fn scope(budget: &Budget) -> Scope {
    Scope::new().config(priced(Config::new())).budget(budget.clone())
}

async fn ask(biller: &Biller) -> Result<(), BoxError> {
    fetch((BudgetLayer::new(), ChatLayer::new().waiting()).layer(biller.clone()), usual_request()).map_ok(drop).await
}

fn slow() -> Biller {
    Biller::slow(Reply::Whole, Duration::from_millis(10))
}

#[tokio::test]
async fn calls_side_by_side_in_a_described_call_do_not_wait_for_its_hold() {
    let (biller, budget) = (slow(), Budget::new().usd(2.0 * ROOM_FOR_ONE));
    let both = async { join_all([ask(&biller), ask(&biller)]).await.into_iter().collect::<Result<(), _>>() };
    without_hanging(scope(&budget).run(ModelCall::chat("openai", "gpt-4o").run(both))).await.unwrap();
    assert!(biller.calls() == 2 && holds_nothing(&budget), "{budget:?}");
}

#[tokio::test]
async fn a_call_with_an_explicit_parent_does_not_wait_for_the_described_call_around_it() {
    let (biller, budget) = (slow(), Budget::new().usd(ROOM_FOR_ONE));
    let run = async {
        let mut request = usual_request();
        request.extensions_mut().insert(current_context());
        let llm = (BudgetLayer::new(), ChatLayer::new().waiting()).layer(biller.clone());
        ModelCall::chat("openai", "gpt-4o").run(fetch(llm, request)).await
    };
    without_hanging(scope(&budget).run(run)).await.unwrap();
    assert_usd(budget.spent().usd, ONE_CALL);
}

#[tokio::test]
async fn waiting_calls_that_nobody_polls_hold_up_no_other() {
    let (biller, budget) = (slow(), Budget::new().usd(ROOM_FOR_ONE));
    let run = async {
        let mut calls = [(); 4].map(|()| Box::pin(ask(&biller)));
        for call in &mut calls {
            assert!(poll!(call).is_pending());
        }
        calls[0].as_mut().await?;
        ask(&biller).await
    };
    without_hanging(scope(&budget).run(run)).await.unwrap();
    assert_eq!(biller.calls(), 2);
}

#[tokio::test]
async fn any_full_budget_that_allows_no_wait_refuses_at_once() {
    let (biller, inner) = (slow(), Budget::new().usd(ROOM_FOR_ONE));
    let outer = Budget::new().usd(ROOM_FOR_ONE).max_wait(Duration::ZERO);
    let both = async { tokio::join!(ask(&biller), ask(&biller)) };
    let (first, second) = without_hanging(scope(&outer).run(scope(&inner).run(both))).await;
    assert!(first.is_ok() && refusal(second).retry_after().is_some());
}

#[tokio::test]
async fn a_described_call_that_is_given_up_while_its_call_waits_costs_nothing() {
    let (biller, budget, shared) = (slow(), Budget::new().usd(1.0), Budget::new().usd(ROOM_FOR_ONE));
    let mut first = Box::pin(scope(&shared).run(ask(&biller)));
    assert!(poll!(&mut first).is_pending());
    let described = ModelCall::chat("openai", "gpt-4o").run(scope(&shared).run(ask(&biller)));
    assert!(poll!(Box::pin(scope(&budget).run(described))).is_pending());
    assert_eq!(budget.spent(), Default::default());
}

#[tokio::test]
async fn a_call_that_has_waited_and_is_given_up_before_its_service_is_ready_costs_nothing() {
    let (biller, budget) = (slow(), Budget::new().usd(ROOM_FOR_ONE));
    let limited = ConcurrencyLimitLayer::new(2).layer(biller.clone());
    let llm = ChatLayer::new().waiting().layer(limited.clone());
    let run = async {
        let mut calls = [(); 2].map(|()| Box::pin(fetch(llm.clone(), usual_request())));
        for call in &mut calls {
            assert!(poll!(call).is_pending());
        }
        calls[0].as_mut().await?;
        let ready = || ServiceExt::<http::Request<http_body_util::Full<bytes::Bytes>>>::ready_oneshot(limited.clone());
        let _permits = (ready().await?, ready().await?);
        assert!(poll!(&mut calls[1]).is_pending() && !holds_nothing(&budget));
        drop(calls);
        Ok::<_, BoxError>(())
    };
    without_hanging(scope(&budget).run(run)).await.unwrap();
    assert_usd(budget.spent().usd, ONE_CALL);
    assert!((biller.calls(), budget.spent().calls) == (1, 1) && holds_nothing(&budget), "{budget:?}");
}

/// The request is still on its way to a connection when the client's limit on connecting passes.
#[cfg(feature = "reqwest-middleware")]
#[tokio::test]
async fn a_connection_that_times_out_costs_nothing() {
    struct Endless;

    impl reqwest::dns::Resolve for Endless {
        fn resolve(&self, _: reqwest::dns::Name) -> reqwest::dns::Resolving {
            Box::pin(std::future::pending())
        }
    }

    let client = reqwest::Client::builder().no_proxy().dns_resolver(Endless).connect_timeout(Duration::from_millis(10));
    let (http, budget) = (tower_genai::GenAiMiddleware::new().wrap(client).unwrap(), Budget::new().usd(LIMIT));
    let send = http.post("http://localhost/v1/chat/completions").body(usual_body().to_string()).send();
    let error = without_hanging(scope(&budget).run(send)).await.unwrap_err();
    assert!(error.is_connect() && error.is_timeout(), "{error:?}");
    assert_eq!((budget.spent().calls, budget.spent().usd), (1, 0.0));
}

#[tokio::test]
async fn no_kind_of_call_passes_a_spent_budget_for_lack_of_a_size() {
    use tower_genai::model::{ModelRequest, Operation::*};

    for operation in [Chat, Embeddings, Rerank, GenerateImage, GenerateVideo, SpeechToText, TextToSpeech] {
        let call = ModelCall::new("acme", ModelRequest::default().operation(operation).model("new"));
        refusal(call.budget(Budget::new().usd(0.0)).run(async { Ok(()) }).await);
    }
}

#[tokio::test]
async fn a_stopped_stream_of_long_events_is_estimated_by_its_text() {
    let delta = serde_json::json!({"choices": [{"index": 0, "delta": {"content": text_of(200)}}]});
    let provider = Provider::replying(Script::new(vec![format!("data: {delta}\n\n"); 11]));
    let recorder = Recorder::new();
    let reply = ChatLayer::new().config(recorder.config()).layer(provider).oneshot(stream_request()).await.unwrap();
    stop_after(reply, 10).await.unwrap();
    let estimate = recorder.records()[0].estimate.unwrap().output_tokens;
    assert_eq!(estimate, TOKENS, "2,000 tokens were sent, and `max_tokens` caps the estimate");
}
