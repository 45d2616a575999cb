//! A refusal is an answer: it ends wherever and whenever it is awaited, and no call gets around it unseen.

use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use opentelemetry::context::FutureExt;
use tokio::sync::Semaphore;
use tower::{BoxError, Layer, Service, ServiceExt, limit::ConcurrencyLimitLayer, service_fn};
use tower_genai::{
    Agent, Budget, BudgetLayer, ChatLayer, Config, ModelCall, ModelCallLayer, Scope, current_context, usage::Limit,
};

use super::biller::*;
use crate::support::*;

fn spent_scope() -> Scope {
    Scope::new().budget(Budget::new().calls(0))
}

/// The provider takes any body, so `ServiceExt::ready` alone cannot infer the request's type.
async fn ready<S: Service<Request<Full<Bytes>>, Error = BoxError>>(service: &mut S) -> &mut S {
    service.ready().await.unwrap()
}

#[tokio::test]
async fn a_refused_call_that_was_spawned_ends_and_gives_its_permit_back() {
    let (biller, permits) = (Biller::usual(Reply::Whole), Arc::new(Semaphore::new(8)));
    let spawning = service_fn(|request| {
        let (llm, permits) = (ChatLayer::new().layer(biller.clone()), Arc::clone(&permits));
        let call = async move {
            let _permit = permits.acquire().await?;
            llm.oneshot(request).await
        };
        async { tokio::spawn(call.with_context(current_context())).await? }
    });
    let llm = BudgetLayer::new().layer(spawning);
    for _ in 0..20 {
        refusal(without_hanging(spent_scope().run(fetch(llm.clone(), usual_request()))).await);
    }
    assert_eq!((permits.available_permits(), biller.calls()), (8, 0));
    assert_eq!(without_hanging(fetch(llm, usual_request())).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_refused_future_that_is_moved_to_a_task_frees_a_concurrency_limit_on_either_side() {
    let (biller, limit) = (Biller::usual(Reply::Whole), ConcurrencyLimitLayer::new(8));
    let mut llm = (BudgetLayer::new(), &limit, ChatLayer::new(), &limit).layer(biller.clone());
    let calls = async {
        for _ in 0..20 {
            let call = ready(&mut llm).await.call(usual_request());
            refusal(tokio::spawn(call).await.unwrap());
        }
    };
    without_hanging(spent_scope().run(calls)).await;
    without_hanging(fetch(llm, usual_request())).await.unwrap();
    assert_eq!(biller.calls(), 1);
}

#[tokio::test]
async fn two_calls_with_room_for_one_end_when_awaited_in_the_other_order() {
    macro_rules! check {
        ($layer:expr) => {{
            let biller = Biller::usual(Reply::Whole);
            let mut llm = (BudgetLayer::new(), $layer).layer(biller.clone());
            let calls = async {
                let first = ready(&mut llm).await.call(usual_request());
                let second = ready(&mut llm).await.call(usual_request());
                (refusal(second.await).limit, first.await.unwrap().status().as_u16())
            };
            let ends = without_hanging(Scope::new().budget(Budget::new().calls(1)).run(calls)).await;
            assert_eq!((ends, biller.calls()), ((Limit::Calls(1), 200), 1), stringify!($layer));
        }};
    }
    check!(ChatLayer::new());
    check!(ChatLayer::new().waiting());
    check!(ModelCallLayer::from_fn(|_| ModelCall::chat("openai", "gpt-4o")));
}

#[tokio::test]
async fn two_described_calls_with_room_for_one_end_in_the_other_order_and_one_runs() {
    let runs = std::cell::Cell::new(0);
    let call = || {
        ModelCall::chat("candle", "phi-4").run(async {
            runs.set(runs.get() + 1);
            Ok::<_, BoxError>(())
        })
    };
    let calls = async {
        let (first, second) = (call(), call());
        [second.await.is_ok(), first.await.is_ok()]
    };
    let served = without_hanging(Scope::new().budget(Budget::new().calls(1)).run(calls)).await;
    assert_eq!((served[0] != served[1], runs.get()), (true, 1));
}

#[tokio::test]
async fn require_budget_refuses_a_call_that_a_plain_spawn_took_out_of_its_budget() {
    for is_required in [false, true] {
        let (biller, budget) = (Biller::usual(Reply::Whole), Budget::new().calls(9));
        let chat = ChatLayer::new().config(Config::new().require_budget(is_required));
        let llm = (BudgetLayer::new(), chat).layer(biller.clone());
        let call = || fetch(llm.clone(), usual_request());
        let calls = async {
            call().await.unwrap();
            tokio::spawn(call().with_context(current_context())).await.unwrap().unwrap();
            tokio::spawn(call()).await.unwrap()
        };
        let escaped = Agent::new("a").budget(budget.clone()).run(calls).await;
        assert_eq!((budget.spent().calls, biller.calls()), (2, if is_required { 2 } else { 3 }));
        if is_required {
            let refusal = refusal(escaped);
            assert_eq!((refusal.retry_after(), &refusal.limit), (None, &Limit::NoBudget));
            assert!(refusal.to_string().contains("require_budget"), "{refusal}");
        }
    }
}

#[tokio::test]
async fn require_budget_covers_every_kind_of_model_call_and_no_other_traffic() {
    let provider = Provider::new(|_| Ok(ok("{}")));
    for config in [Config::new(), Config::new().enabled(false)].map(|config| config.require_budget(true)) {
        let llm = (BudgetLayer::new(), ChatLayer::new().config(config.clone()).waiting()).layer(provider.clone());
        for path in ["chat/completions", "embeddings", "batches"] {
            let request = post(&format!("https://api.openai.com/v1/{path}"), chat_body());
            assert_eq!(refusal(fetch(llm.clone(), request).await).limit, Limit::NoBudget, "{path}");
        }
        let described = ModelCall::chat("candle", "phi-4").config(config).run(async { Ok::<_, BoxError>(()) });
        assert_eq!(refusal(described.await).limit, Limit::NoBudget);
        fetch(llm, post("https://api.openai.com/v1/files", "{}")).await.unwrap();
    }
    assert_eq!(Vec::from_iter(provider.requests().iter().map(|request| request.uri().path())), ["/v1/files"; 2]);
}
