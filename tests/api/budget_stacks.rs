//! A budget among retries, hedges, buffers, tasks and described calls.

use std::sync::Mutex;

use futures_util::future::ready;
use http::Request;
use tower::{BoxError, Layer, ServiceBuilder, retry::Policy};
use tower_genai::{
    Agent, Budget, BudgetExceeded, BudgetLayer, ChatLayer, ModelCall, ModelCallLayer,
    model::{ModelResponse, Usage},
    usage::Limit,
};

use crate::{
    budgets::{client, refusal},
    support::*,
};

/// Retries whatever is not a success, as a careless policy does.
#[derive(Clone)]
struct Retries(u8);

impl<B: Clone, R, E> Policy<Request<B>, http::Response<R>, E> for Retries {
    type Future = std::future::Ready<()>;

    fn retry(&mut self, _: &mut Request<B>, result: &mut Result<http::Response<R>, E>) -> Option<Self::Future> {
        self.0 = self.0.checked_sub(1).filter(|_| !result.as_ref().is_ok_and(|reply| reply.status().is_success()))?;
        Some(std::future::ready(()))
    }

    fn clone_request(&mut self, request: &Request<B>) -> Option<Request<B>> {
        Some(request.clone())
    }
}

#[tokio::test]
async fn each_retry_is_a_call_and_a_refusal_that_is_retried_is_not_sent() {
    let (recorder, provider) = (Recorder::new(), Provider::new(|_| Ok(status(503, ""))));
    let llm = ServiceBuilder::new().layer(BudgetLayer::new()).retry(Retries(3)).layer(ChatLayer::new());
    let agent = Agent::new("a").config(recorder.config()).budget(Budget::new().calls(2));
    assert_eq!(refusal(agent.run(fetch(llm.service(provider.clone()), chat_request())).await).limit, Limit::Calls(2));
    let errors: Vec<_> = recorder.named("chat").iter().filter_map(Span::error_type).collect();
    assert_eq!(
        (errors, provider.requests().len()),
        (["503", "503", "budget_exceeded", "budget_exceeded"].map(String::from).into(), 2)
    );
}

#[tokio::test]
async fn stacked_layers_count_a_call_once_in_any_order() {
    macro_rules! check {
        ($layers:expr) => {{
            let (recorder, provider, budget) = (Recorder::new(), Provider::billing(7, 3), Budget::new().calls(3));
            let llm = $layers.layer(provider.clone());
            let calls = async {
                for _ in 0..9 {
                    fetch(llm.clone(), chat_request()).await?;
                }
                Ok(())
            };
            let agent = Agent::new("a").config(recorder.config()).budget(budget.clone());
            let (result, totals) = agent.run_with_usage(calls).await;
            let (totals, spent) = (totals.unwrap(), refusal(result).spent);
            assert_eq!((provider.requests().len(), spent.calls, spent.tokens), (3, 3, 30), stringify!($layers));
            assert_eq!((totals.llm_requests, totals.unreported_calls, recorder.records().len()), (3, 0, 3));
            assert_eq!(budget.spent(), spent);
        }};
    }
    let (budget, chat) = (BudgetLayer::new, ChatLayer::new);
    let described = || ModelCallLayer::from_fn(|_| ModelCall::chat("openai", "gpt-4o-mini")).http_body();
    let buffer = || tower::buffer::BufferLayer::new(4);
    check!((budget(), chat(), chat()));
    check!((budget(), chat(), budget(), chat()));
    check!((described(), budget(), chat()));
    check!((budget(), described(), chat()));
    check!((budget(), buffer(), chat()));
    check!((buffer(), budget(), chat()));
    check!((tower_genai::CarryContextLayer::new(tower::buffer::BufferLayer::new(4)), budget(), chat()));
}

#[tokio::test]
async fn a_described_call_is_refused_before_its_block_runs() {
    let (recorder, runs) = (Recorder::new(), Mutex::new(0));
    let call = || {
        ModelCall::chat("candle", "phi-4").run(async {
            *runs.lock().unwrap() += 1;
            ModelCall::current().response(ModelResponse::default().usage(Usage::new(7, 3)));
            ready(Ok::<_, anyhow::Error>(())).await
        })
    };
    let agent = Agent::new("a").config(recorder.config()).budget(Budget::new().tokens(10));
    let error = agent.run(async { call().await.and(call().await) }).await.unwrap_err();
    assert_eq!((&BudgetExceeded::find(error.as_ref()).unwrap().limit, *runs.lock().unwrap()), (&Limit::Tokens(10), 1));
    assert_eq!(recorder.named("chat")[1].error_type().as_deref(), Some("budget_exceeded"));
}

#[tokio::test]
async fn an_explicit_parent_does_not_escape_a_budget() {
    let (provider, mut request) = (Provider::billing(7, 3), chat_request());
    request.extensions_mut().insert(opentelemetry::Context::new());
    refusal(Agent::new("a").budget(Budget::new().calls(0)).run(fetch(client(&provider), request)).await);
    assert!(provider.requests().is_empty());
}

#[tokio::test]
async fn a_chat_layer_alone_refuses_with_a_response() {
    let (provider, budget) = (Provider::billing(7, 3), Budget::new().tokens(10));
    let llm = ChatLayer::new().layer(provider.clone());
    let calls = async {
        let open = tower::ServiceExt::oneshot(llm.clone(), chat_request()).await?;
        let held_up = fetch(llm.clone(), chat_request()).await?;
        http_body_util::BodyExt::collect(open.into_body()).await?;
        Ok::<_, BoxError>([held_up, fetch(llm.clone(), chat_request()).await?])
    };
    let responses = Agent::new("a").budget(budget).run(calls).await.unwrap();
    for (response, retry_after) in responses.into_iter().zip([Some("1"), None]) {
        let refusal = response.extensions().get::<BudgetExceeded>().unwrap();
        let header = response.headers().get("retry-after").map(|value| value.to_str().unwrap());
        assert_eq!((response.status().as_u16(), header, &refusal.limit), (402, retry_after, &Limit::Tokens(10)));
        assert_eq!(refusal.retry_after().is_some(), retry_after.is_some());
        let error = &serde_json::from_slice::<serde_json::Value>(response.body()).unwrap()["error"];
        assert!(error["type"] == "budget_exceeded" && error["message"] == refusal.to_string());
    }
    assert_eq!(provider.requests().len(), 1);
}

fn generate() -> Result<(), BoxError> {
    ModelCall::current().response(ModelResponse::default().usage(Usage::new(7, 3)));
    Ok(())
}

#[tokio::test]
async fn a_described_call_can_have_the_budget_and_be_synchronous() {
    let budget = Budget::new().calls(3);
    let call = || ModelCall::chat("candle", "phi-4").budget(budget.clone());
    call().run(async { generate() }).await.unwrap();
    call().run_sync(generate).unwrap();
    call().run_with_usage(async { generate() }).await.0.unwrap();
    assert_eq!(&*refusal(call().run_sync(generate)).level, "modelcall");
    refusal(call().run(async { generate() }).await);
    refusal(call().run_with_usage(async { generate() }).await.0);
    refusal(
        call().run_stream(async { generate().map(|()| futures_util::stream::empty::<Result<(), BoxError>>()) }).await,
    );
    let layer = ModelCallLayer::from_fn({
        let call = call();
        move |()| call.clone()
    });
    refusal(tower::ServiceExt::oneshot(layer.layer(tower::service_fn(|()| ready(generate()))), ()).await);
    let error = call().run_sync(|| generate().map_err(std::io::Error::other)).unwrap_err();
    assert!(BudgetExceeded::find(&error).is_some());
    assert_eq!((budget.spent().calls, budget.spent().tokens), (3, 30));
}

#[tokio::test]
async fn a_refused_call_on_another_task_has_its_span() {
    let recorder = Recorder::new();
    let spawning = async { tokio::spawn(ModelCall::chat("candle", "phi-4").run(async { generate() })).await? };
    let agent = Agent::new("a").config(recorder.config()).budget(Budget::new().calls(0));
    refusal(agent.run(spawning).await);
    assert_eq!(recorder.span("chat").error_type().as_deref(), Some("budget_exceeded"));
}

#[tokio::test]
async fn a_refused_hedge_is_not_sent_and_the_call_that_it_cuts_off_is_charged() {
    let (provider, budget) = (Provider::billing(7, 3), Budget::new().calls(1));
    let hedging = tower::service_fn(|request: Request<_>| {
        let attempt = || tower::ServiceExt::oneshot(ChatLayer::new().layer(provider.clone()), request.clone());
        let (first, hedge) = (attempt(), attempt());
        async { futures_util::future::select(first, hedge).await.factor_first().0 }
    });
    refusal(Agent::new("a").budget(budget.clone()).run(fetch(BudgetLayer::new().layer(hedging), chat_request())).await);
    let spent = budget.spent();
    assert_eq!((provider.requests().len(), spent.calls, spent.held_tokens), (1, 1, 0));
    assert!(spent.estimated_tokens > 0);
}

#[tokio::test]
async fn a_refusal_beneath_a_call_of_another_kind_is_returned() {
    let looking_up = tower::service_fn(async |_| {
        let lookup = post("https://api.openai.com/v1/embeddings", "{}");
        fetch(client(&Provider::billing(1, 0)), lookup).await.map(|_| ok(chat_reply(7, 3)))
    });
    let llm = (BudgetLayer::new(), ChatLayer::new()).layer(looking_up);
    refusal(Agent::new("a").budget(Budget::new().calls(1)).run(fetch(llm, chat_request())).await);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_stream_that_is_read_on_is_not_in_flight() {
    let provider = Provider::replying(Script::whole(chat_events(9, 2)[..4].concat()).then_hang());
    let calls = async {
        for _ in 0..2 {
            let mut reply = tower::ServiceExt::oneshot(client(&provider), chat_request()).await?;
            http_body_util::BodyExt::frame(&mut reply).await.unwrap()?;
        }
        Ok::<_, BoxError>(())
    };
    Agent::new("a").budget(Budget::new().calls_in_flight(1)).run(calls).await.unwrap();
    assert_eq!(provider.requests().len(), 2);
}
