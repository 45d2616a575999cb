//! Calls that start together: at most one crosses a limit, and those that can wait do so in order.

use std::time::{Duration, SystemTime};

use futures_util::{
    TryFutureExt,
    future::{BoxFuture, join_all},
    poll,
};
use opentelemetry::context::FutureExt;
use serde_json::{Value, json};
use tower::{BoxError, Layer, ServiceExt, limit::ConcurrencyLimitLayer};
use tower_genai::{Budget, BudgetLayer, ChatLayer, Config, Scope, current_context, usage::Limit};

use super::biller::*;
use crate::support::*;

/// A call that may write this much holds a dollar, though it is billed as a usual one.
const LONG_REPLY: u64 = 100_000;

fn scope(budget: &Budget) -> Scope {
    Scope::new().config(priced(Config::new())).budget(budget.clone())
}

fn long_body(number: u64) -> Value {
    json!({"model": "gpt-4o", "max_tokens": LONG_REPLY, "user": number, "messages": []})
}

fn ask_and_wait(biller: Biller, body: Value) -> BoxFuture<'static, Result<(), BoxError>> {
    Box::pin(fetch((BudgetLayer::new(), ChatLayer::new().waiting()).layer(biller), post(CHAT_URL, body)).map_ok(drop))
}

/// Starts 500 calls on tasks of their own, and returns how many were served.
async fn crowd<F>(biller: &Biller, call: impl Fn() -> F) -> u64
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let budget = Budget::new().usd(LIMIT);
    let tasks = async { join_all((0..500).map(|_| tokio::spawn(call().with_context(current_context())))).await };
    let results = without_hanging(scope(&budget).run(tasks)).await;
    let (served, refused): (Vec<_>, Vec<_>) = results.into_iter().map(Result::unwrap).partition(Result::is_ok);
    assert!(refused.into_iter().all(|result| refusal(result).limit == Limit::Usd(LIMIT)));
    assert_eq!((served.len() as u64, budget.spent().calls), (biller.calls(), biller.calls()));
    assert_usd(budget.spent().usd, biller.usd());
    assert!(holds_nothing(&budget), "{budget:?}");
    biller.calls()
}

fn slow() -> Biller {
    Biller::slow(Reply::Whole, Duration::from_millis(20))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn of_500_calls_at_once_a_tower_stack_sends_no_more_than_are_paid_for() {
    let biller = slow();
    let llm = (BudgetLayer::new(), ChatLayer::new()).layer(biller.clone());
    let call = || fetch(llm.clone(), usual_request()).map_ok(drop);
    assert!((1..=4).contains(&crowd(&biller, call).await), "{} were sent", biller.calls());

    let biller = slow();
    assert_eq!(crowd(&biller, || ask_and_wait(biller.clone(), usual_body())).await, 4);
}

/// Makes calls that each leave no room for another. The last comes when there is room and others wait for it, and
/// they are all polled from the newest to the oldest, so only the budget's own queue can keep them in order.
async fn take_turns(config: Config, call: impl AsyncFn(u64) -> Result<(), BoxError>) {
    let budget = Budget::new().usd(0.5);
    let calls = async {
        let mut calls = Vec::from_iter((0..5).map(|number| Box::pin(call(number))));
        for call in &mut calls {
            let polled = poll!(call);
            assert!(polled.is_pending(), "{polled:?}");
        }
        assert_eq!(budget.spent().calls, 1);
        calls.remove(0).await?;
        calls.push(Box::pin(call(5)));
        join_all(calls.into_iter().rev()).await.into_iter().collect::<Result<(), _>>()
    };
    without_hanging(Scope::new().config(config).budget(budget.clone()).run(calls)).await.unwrap();
    assert_usd(budget.spent().usd, 6.0 * ONE_CALL);
    assert!(holds_nothing(&budget) && budget.spent().calls == 6, "{budget:?}");
}

async fn wait_in_order(biller: &Biller, call: impl AsyncFn(u64) -> Result<(), BoxError>) {
    let recorder = Recorder::new();
    take_turns(priced(recorder.config()), call).await;
    assert_eq!(Vec::from_iter(biller.entries().into_iter().map(|entry| entry.user)), [0, 1, 2, 3, 4, 5]);
    let errors = Vec::from_iter(recorder.spans().iter().map(Span::error_type));
    assert_eq!((errors, recorder.records().len()), (vec![None; 6], 6), "waiting leaves no trace");
}

#[tokio::test]
async fn a_tower_stack_that_opts_in_waits_in_order() {
    let biller = Biller::usual(Reply::Whole);
    wait_in_order(&biller, async |number| ask_and_wait(biller.clone(), long_body(number)).await).await;
}

#[cfg(feature = "reqwest-middleware")]
mod middleware {
    use reqwest_middleware::ClientWithMiddleware;

    use super::*;

    async fn client(biller: &Biller) -> (ClientWithMiddleware, String) {
        let http = tower_genai::GenAiMiddleware::new().wrap(reqwest::Client::builder().no_proxy()).unwrap();
        (http, chat_url(serve(biller.clone()).await))
    }

    async fn ask((http, url): (ClientWithMiddleware, String), body: Value) -> Result<(), BoxError> {
        http.post(url).json(&body).send().await?.error_for_status()?.bytes().await?;
        Ok(())
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
    async fn of_500_calls_at_once_it_sends_the_four_that_are_paid_for() {
        let biller = slow();
        let client = client(&biller).await;
        assert_eq!(crowd(&biller, || ask(client.clone(), usual_body())).await, 4);
    }

    #[tokio::test]
    async fn it_waits_in_order() {
        let biller = Biller::usual(Reply::Whole);
        let client = client(&biller).await;
        wait_in_order(&biller, async |number| ask(client.clone(), long_body(number)).await).await;
    }

    #[tokio::test]
    async fn its_tries_at_one_call_are_one_wait_and_at_most_one_refusal() {
        let (recorder, client) = (Recorder::new(), client(&slow()).await);
        let scope = Scope::new().config(priced(recorder.config())).budget(Budget::new().usd(2.0 * ONE_CALL));
        let results = scope.run(join_all((0..3).map(|number| ask(client.clone(), long_body(number))))).await;
        assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 2);
        assert_eq!(recorder.metric("tower_genai.budget.wait.duration")[0].count, 2);
        assert_eq!(recorder.metric("tower_genai.budget.refusals")[0].sum, 1.0);
    }
}

/// Sends so many calls at a time to `biller`, on loopback, as async-openai would hand them to its HTTP service.
#[cfg(feature = "async-openai")]
async fn async_openai_client(biller: &Biller, permits: usize) -> impl AsyncFn(u64) -> Result<(), BoxError> + use<> {
    use async_openai::middleware::HttpRequestFactory;

    let (http, url) = (reqwest::Client::builder().no_proxy().build().unwrap(), chat_url(serve(biller.clone()).await));
    let layers = (tower_genai::AsyncOpenAiLayer::new(), ChatLayer::new(), ConcurrencyLimitLayer::new(permits));
    let service = layers.layer(http.clone());
    async move |number| {
        let request = http.post(&url).json(&long_body(number)).build()?;
        let factory = HttpRequestFactory::new(move || std::future::ready(Ok(request.try_clone().unwrap())));
        service.clone().oneshot(factory).await?.error_for_status()?.bytes().await?;
        Ok(())
    }
}

#[cfg(feature = "async-openai")]
#[tokio::test]
async fn the_async_openai_adapter_waits_in_order_and_refuses_with_an_error() {
    let biller = Biller::usual(Reply::Whole);
    let call = async_openai_client(&biller, 100).await;
    wait_in_order(&biller, &call).await;
    assert_eq!(refusal(scope(&Budget::new().usd(0.0)).run(call(6)).await).limit, Limit::Usd(0.0));
    assert_eq!(biller.calls(), 6);
}

#[cfg(feature = "aws")]
#[tokio::test]
async fn the_aws_adapter_waits_in_order_and_refuses_with_an_error() {
    use aws_smithy_runtime_api::client::{
        http::{
            HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector, http_client_fn,
        },
        orchestrator::{HttpRequest, HttpResponse},
        runtime_components::RuntimeComponentsBuilder,
    };
    use aws_smithy_types::body::SdkBody;
    use http_body_util::BodyExt;

    #[derive(Debug)]
    struct Bedrock(std::sync::mpsc::Sender<String>);

    impl HttpConnector for Bedrock {
        fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
            self.0.send(request.headers().get("x-number").unwrap().to_owned()).unwrap();
            let reply = json!({"stopReason": "end_turn", "usage": {"inputTokens": TOKENS, "outputTokens": TOKENS}});
            HttpConnectorFuture::new(async move {
                pause(Duration::from_millis(1)).await;
                Ok(HttpResponse::new(200.try_into().unwrap(), SdkBody::from(reply.to_string())))
            })
        }
    }

    let (sender, sent) = std::sync::mpsc::channel();
    let bedrock = SharedHttpConnector::new(Bedrock(sender));
    let client = tower_genai::AwsHttpClient::new(http_client_fn(move |_, _| bedrock.clone()), ChatLayer::new());
    let components = RuntimeComponentsBuilder::for_tests().build().unwrap();
    let connector = client.http_connector(&HttpConnectorSettings::default(), &components);
    let call = async |number: u64| {
        let body = json!({"messages": [], "inferenceConfig": {"maxTokens": LONG_REPLY}});
        let request = http::Request::post("https://bedrock-runtime.us-east-1.amazonaws.com/model/nova/converse");
        let request = request.header("x-number", number).body(SdkBody::from(body.to_string()))?;
        connector.call(request.try_into()?).await?.into_body().collect().await?;
        Ok(())
    };
    let config = Config::new().price(|billed| Some(price(billed.usage.input_tokens?, billed.usage.output_tokens?)));
    take_turns(config, &call).await;
    assert_eq!(refusal(scope(&Budget::new().calls(0)).run(call(6)).await).limit, Limit::Calls(0));
    assert_eq!(Vec::from_iter(sent.try_iter()), ["0", "1", "2", "3", "4", "5"]);
}

/// Returns a response that is still open, and so holds all the room of a budget of less than a dollar.
async fn open_call(biller: &Biller) -> impl Sized + use<> {
    ChatLayer::new().layer(biller.clone()).oneshot(post(CHAT_URL, long_body(0))).await.unwrap()
}

/// The open call is charged this little when it is dropped, so that there is room again.
fn cheap_estimates(config: Config) -> Config {
    priced(config).estimate(|_| tower_genai::model::Usage::new(1, 1))
}

#[tokio::test]
async fn a_call_waits_no_longer_than_max_wait_and_is_told_to_retry() {
    for max_wait in [0, 20].map(Duration::from_millis) {
        let (recorder, biller) = (Recorder::new(), Biller::usual(Reply::Whole));
        let budget = Budget::new().usd(0.5).max_wait(max_wait);
        let calls = async {
            let open = open_call(&biller).await;
            let refusal = refusal(ask_and_wait(biller.clone(), long_body(1)).await);
            assert_eq!((refusal.retry_after().is_some(), refusal.limit, biller.calls()), (true, Limit::Usd(0.5), 1));
            assert_eq!(recorder.only_span().error_type().as_deref(), Some("budget_exceeded"));
            recorder.only_span().assert(serde_json::json!({"gen_ai.response.finish_reasons": ["error"]}));
            drop(open);
            ask_and_wait(biller.clone(), long_body(2)).await
        };
        without_hanging(scope(&budget).config(cheap_estimates(recorder.config())).run(calls)).await.unwrap();
        assert_eq!((biller.calls(), budget.spent().calls, holds_nothing(&budget)), (2, 2, true));
    }
}

#[tokio::test]
async fn a_call_that_gives_up_waiting_costs_nothing_and_lets_the_next_one_go() {
    let (recorder, biller, budget) = (Recorder::new(), Biller::usual(Reply::Whole), Budget::new().usd(0.5));
    let calls = async {
        let open = open_call(&biller).await;
        let [mut impatient, mut patient] = [1, 2].map(|number| ask_and_wait(biller.clone(), long_body(number)));
        assert!(poll!(&mut impatient).is_pending() && poll!(&mut patient).is_pending());
        let patient = tokio::spawn(patient.with_context(current_context()));
        pause(Duration::from_millis(10)).await;
        let still_waiting = SystemTime::now();
        drop(open);
        pause(Duration::from_millis(10)).await;
        drop(impatient);
        patient.await.unwrap().map(|()| still_waiting)
    };
    let still_waiting = without_hanging(scope(&budget).config(cheap_estimates(recorder.config())).run(calls)).await;
    assert_eq!(Vec::from_iter(biller.entries().into_iter().map(|entry| entry.user)), [0, 2]);
    assert_eq!((budget.spent().calls, recorder.records().len(), holds_nothing(&budget)), (2, 2, true));
    let [_, waited] = recorder.spans().try_into().unwrap();
    assert!(waited.start_time > still_waiting.unwrap(), "the wait is not part of the span");
}

/// `call` goes through a limit of two calls at a time. While two calls wait for one budget, another has room.
async fn keeps_no_permit(call: impl AsyncFn(u64) -> Result<(), BoxError>) {
    let full = Budget::new().usd(0.5);
    let _open = scope(&full).run(open_call(&Biller::usual(Reply::Whole))).await;
    let mut waiting = [1, 2].map(|number| Box::pin(scope(&full).run(call(number))));
    for call in &mut waiting {
        assert!(poll!(call).is_pending());
    }
    let other = tokio::time::timeout(Duration::from_secs(5), scope(&Budget::new().usd(0.5)).run(call(3)));
    other.await.expect("the calls that wait have kept their permits").unwrap();
}

#[tokio::test]
async fn calls_that_wait_keep_no_permit_from_the_calls_of_another_budget() {
    let llm = (ChatLayer::new().waiting(), ConcurrencyLimitLayer::new(2)).layer(Biller::usual(Reply::Whole));
    keeps_no_permit(async |number| fetch(llm.clone(), post(CHAT_URL, long_body(number))).await.map(drop)).await;
}

#[cfg(feature = "async-openai")]
#[tokio::test]
async fn the_async_openai_adapter_keeps_no_permit_while_it_waits() {
    keeps_no_permit(async_openai_client(&Biller::usual(Reply::Whole), 2).await).await;
}

#[tokio::test]
async fn a_waiting_call_hears_at_once_of_a_new_limit() {
    for (limit, is_served) in [(5.0, true), (0.0, false)] {
        let (biller, budget) = (Biller::usual(Reply::Whole), Budget::new().usd(0.5));
        let calls = async {
            let _open = open_call(&biller).await;
            let waiting = tokio::spawn(ask_and_wait(biller.clone(), long_body(1)).with_context(current_context()));
            tokio::task::yield_now().await;
            budget.set_usd(limit).unwrap();
            waiting.await.unwrap()
        };
        let result = without_hanging(scope(&budget).run(calls)).await;
        assert_eq!((result.is_ok(), biller.calls()), (is_served, 1 + u64::from(is_served)));
    }
}
