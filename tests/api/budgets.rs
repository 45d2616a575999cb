//! A budget refuses the next model call, wherever it is made, and nothing else.

use std::sync::Arc;

use futures_util::future::join_all;
use http::Request;
use http_body_util::BodyExt;
use opentelemetry::context::FutureExt;
use opentelemetry_sdk::trace::Sampler;
use serde_json::json;
use tower::{BoxError, Layer, ServiceExt};
use tower_genai::{
    Agent, AgentLayer, Budget, BudgetExceeded, BudgetLayer, ChatLayer, Config, Node, Scope, Tool, Workflow,
    current_context,
    service::{Budgeted, Chat},
    usage::Limit,
};

use crate::support::*;

pub(crate) fn client(provider: &Provider) -> Budgeted<Chat<Provider>> {
    (BudgetLayer::new(), ChatLayer::new()).layer(provider.clone())
}

pub(crate) async fn ask(provider: &Provider) -> Result<(), BoxError> {
    fetch(client(provider), chat_request()).await.map(drop)
}

async fn run_away(provider: &Provider) -> Result<(), BoxError> {
    for _ in 0..100 {
        ask(provider).await?;
    }
    Ok(())
}

#[track_caller]
pub(crate) fn refusal<T>(result: Result<T, BoxError>) -> BudgetExceeded {
    let error = result.err().expect("a call was refused");
    BudgetExceeded::find(error.as_ref()).unwrap_or_else(|| panic!("{error}")).clone()
}

fn ten_cents() -> Config {
    Config::new().price(|_| Some(0.10))
}

#[tokio::test]
async fn each_limit_stops_a_runaway_agent_with_no_provider() {
    for (budget, limit, calls, message) in [
        (Budget::new().usd(0.30), Limit::Usd(0.3), 3, "$0.3 is spent, and the limit is $0.3"),
        (Budget::new().tokens(35), Limit::Tokens(35), 4, "40 tokens are spent, and the limit is 35"),
        (Budget::new().calls(2), Limit::Calls(2), 2, "2 calls have been made, and the limit is 2"),
        (Budget::new().calls(1), Limit::Calls(1), 1, "1 call has been made, and the limit is 1"),
        (Budget::new().usd(0.0), Limit::Usd(0.0), 0, "$0 is spent, and the limit is $0"),
    ] {
        let provider = Provider::billing(7, 3);
        let agent = Agent::new("support").config(ten_cents()).budget(budget.clone());
        let (result, totals) = agent.run_with_usage(run_away(&provider)).await;
        let (refusal, totals) = (refusal(result), totals.unwrap());
        assert_eq!(refusal.to_string(), format!("the budget of agent support refused a model call: {message}"));
        assert_eq!((refusal.limit, refusal.spent), (limit, budget.spent()));
        assert_eq!(
            (provider.requests().len() as u64, budget.spent().calls, totals.llm_requests),
            (calls, calls, calls)
        );
        assert!(totals.is_complete() && budget.spent().calls_in_flight == 0);
    }
}

#[tokio::test]
async fn a_refused_call_has_a_span_and_no_record_and_its_agent_says_why_it_stopped() {
    let (recorder, provider) = (Recorder::new(), Provider::billing(7, 3));
    let agent = || Agent::new("a").config(recorder.config()).budget(Budget::new().calls(1));
    agent().run(run_away(&provider)).await.unwrap_err();
    let [served, refused] = recorder.named("chat").try_into().unwrap();
    refused.assert(
        json!({"error.type": "budget_exceeded", "gen_ai.usage.input_tokens": null, "tower_genai.interrupted": null}),
    );
    assert!(served.error_type().is_none() && refused.is_child_of(&recorder.span("invoke_agent")));
    let finish_reason = "tower_genai.agent.finish_reason";
    recorder.span("invoke_agent").assert(json!({"error.type": "budget_exceeded", finish_reason: "budget_exceeded"}));
    assert_eq!((recorder.records().len(), recorder.metered()), (1, (7, 3)));

    // The agent may hide the error, or answer without the model.
    agent().run(async { run_away(&provider).await.map_err(|error| error.to_string()) }).await.unwrap_err();
    agent().run_infallible(run_away(&provider)).await.unwrap_err();
    assert!(recorder.named("invoke_agent").iter().all(|agent| agent.get(finish_reason) == "budget_exceeded"));
}

#[tokio::test]
async fn a_budget_works_sampled_out_and_switched_off() {
    let recorder = Recorder::sampling(Sampler::AlwaysOff);
    for config in [recorder.spans_only(), Config::new().enabled(false)] {
        let provider = Provider::billing(7, 3);
        let scope = Scope::new().config(config).budget(Budget::new().tokens(20));
        assert_eq!(refusal(scope.run(run_away(&provider)).await).spent.tokens, 20);
        assert_eq!(provider.requests().len(), 2);
    }
    assert!(recorder.spans().is_empty());
}

#[tokio::test]
async fn every_enclosing_budget_applies_and_one_that_is_put_twice_counts_once() {
    let (provider, tenant) = (Provider::billing(7, 3), Budget::new().calls(5));
    let sub_agent = |name| Agent::new(name).budget(Budget::new().calls(2)).budget(tenant.clone());
    let delegating = async {
        let mut levels = Vec::new();
        for name in ["a", "b", "c"] {
            let run = Tool::new("delegate").run(sub_agent(name).run(run_away(&provider)));
            levels.push(refusal(run.await).level);
        }
        levels
    };
    let outer =
        Workflow::new("w").budget(tenant.clone()).run_infallible(Node::new("n", "N").run_infallible(delegating));
    assert_eq!(outer.await, ["agent a", "agent b", "workflow w"].map(Arc::from));
    assert_eq!((provider.requests().len(), tenant.spent().calls, tenant.spent().tokens), (5, 5, 50));
}

#[tokio::test]
async fn a_shared_budget_starts_from_a_spend_and_is_read_raised_and_reset() {
    let (provider, budget) = (Provider::billing(7, 3), Budget::new().usd(1.0).spent_usd(0.8).spent_tokens(5));
    let layers = (Scope::new().config(ten_cents()).budget(budget.clone()), AgentLayer::new("a"));
    let agent = layers.layer(tower::service_fn(|provider: Provider| async move { run_away(&provider).await }));
    let calls_of_a_run = async || {
        let before = provider.requests().len();
        assert_eq!(&*refusal(agent.clone().oneshot(provider.clone()).await).level, "scope");
        provider.requests().len() - before
    };
    assert_eq!((calls_of_a_run().await, calls_of_a_run().await), (2, 0));
    assert_eq!((budget.spent().usd, budget.spent().tokens, budget.reached()), (1.0, 25, Some(Limit::Usd(1.0))));
    budget.set_usd(1.3).unwrap();
    assert_eq!(calls_of_a_run().await, 3);
    assert_eq!((budget.reset().usd, budget.reached()), (1.3, None));
    assert_eq!(calls_of_a_run().await, 13);
}

#[tokio::test]
async fn an_amount_that_is_not_one_is_an_error_and_lets_nothing_through() {
    let provider = Provider::billing(7, 3);
    for bad in [-0.01, f64::NAN] {
        for (budget, setting) in [(Budget::new().usd(bad), "usd"), (Budget::new().spent_usd(bad), "spent_usd")] {
            let message = refusal(Agent::new("a").budget(budget).run(ask(&provider)).await).to_string();
            assert!(message.contains(&format!("Budget::{setting}: {bad} is not an amount of dollars")), "{message}");
        }
        let budget = Budget::new().usd(0.0);
        assert_eq!(budget.set_usd(bad).unwrap_err().setting(), "Budget::usd");
        assert_eq!(budget.reached(), Some(Limit::Usd(0.0)));
    }
    assert!(provider.requests().is_empty() && Budget::new().usd(f64::INFINITY).spent_usd(1e9).reached().is_none());
}

#[tokio::test]
async fn a_stream_is_in_flight_until_it_ends_and_a_stopped_one_locks_nobody_out() {
    let budget = Budget::new().usd(0.15).calls_in_flight(1);
    let events = chat_events(9, 2);
    let provider = Provider::replying(Script::new(events.clone()));
    let open = async || client(&provider).oneshot(chat_request()).await.map(http::Response::into_body);
    let calls = async {
        let stopped = open().await.unwrap();
        assert_eq!(refusal(open().await).limit, Limit::CallsInFlight(1));
        drop(stopped);
        let stream = open().await.unwrap();
        budget.set_usd(0.0).unwrap();
        assert_eq!(stream.collect().await.unwrap().to_bytes(), events.concat(), "it is not cut off");
    };
    Agent::new("a").config(ten_cents()).budget(budget.clone()).run_infallible(calls).await;
    let spent = budget.spent();
    assert_eq!((spent.calls, spent.calls_in_flight, spent.tokens - spent.estimated_tokens), (2, 0, 11));
    assert_eq!((spent.usd, spent.estimated_usd, spent.unpriced_calls), (0.2, 0.1, 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_thousand_calls_at_once_stop_exactly() {
    let (provider, tenant) = (Provider::billing(7, 3), Budget::new().calls(137));
    let in_tasks = async |work: fn(Provider) -> futures_util::future::BoxFuture<'static, bool>| {
        let tasks = (0..1000).map(|_| tokio::spawn(work(provider.clone()).with_context(current_context())));
        join_all(tasks).await.into_iter().filter(|served| *served.as_ref().unwrap()).count()
    };
    let once = |provider| {
        Box::pin(async move { Agent::new("a").budget(Budget::new().calls(1)).run(ask(&provider)).await.is_ok() }) as _
    };
    assert_eq!(Workflow::new("w").budget(tenant.clone()).run_infallible(in_tasks(once)).await, 137);
    assert_eq!((provider.requests().len(), tenant.spent().calls, tenant.spent().tokens), (137, 137, 1370));

    // With one call in flight at a time, tokens pass their limit by less than one call.
    let tenant = Budget::new().tokens(495).calls_in_flight(1);
    let until_spent = |provider| {
        Box::pin(async move {
            loop {
                match ask(&provider).await {
                    Ok(()) => return true,
                    refused if refusal_limit(&refused) == Limit::Tokens(495) => return false,
                    Err(_) => {}
                }
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
        }) as _
    };
    assert_eq!(Workflow::new("w").budget(tenant.clone()).run_infallible(in_tasks(until_spent)).await, 50);
    assert_eq!((provider.requests().len(), tenant.spent().tokens), (187, 500));
}

fn refusal_limit(result: &Result<(), BoxError>) -> Limit {
    BudgetExceeded::find(result.as_ref().unwrap_err().as_ref()).unwrap().limit.clone()
}

#[tokio::test]
async fn other_calls_pass_a_spent_budget_and_are_not_counted() {
    let (provider, budget) = (Provider::billing(7, 3), Budget::new().calls(0));
    let calls = async {
        for url in ["https://api.openai.com/v1/files", "https://app.example/api/chat"] {
            fetch(client(&provider), post(url, json!({"text": "Hi"}))).await?;
        }
        Ok::<_, BoxError>(())
    };
    Agent::new("a").budget(budget.clone()).run(calls).await.unwrap();
    assert_eq!((provider.requests().len(), budget.spent()), (2, Default::default()));
}

#[tokio::test]
async fn a_background_response_is_fetched_past_a_spent_budget_and_debited_once() {
    let usage = json!({"input_tokens": 7, "output_tokens": 3});
    let replies = [json!({"id": "r", "status": "queued"}), json!({"id": "r", "status": "completed", "usage": usage})];
    let (llm, budget) = (client(&Provider::in_turn(replies.map(ok))), Budget::new().calls(1).usd(1.0));
    let calls = async {
        fetch(llm.clone(), post("https://api.openai.com/v1/responses", json!({"background": true}))).await?;
        assert_eq!((budget.spent().unpriced_calls, budget.spent().estimated_usd), (1, 0.1));
        fetch(llm, Request::get("https://api.openai.com/v1/responses/r").body(Default::default())?).await
    };
    Agent::new("a").config(ten_cents()).budget(budget.clone()).run(calls).await.unwrap();
    assert_eq!((budget.spent().calls, budget.spent().tokens, budget.spent().usd), (1, 10, 0.1));
}

#[tokio::test]
async fn a_database_on_a_host_of_googles_is_not_a_model_and_hidden_tokens_are_estimated() {
    let (provider, budget) = (Provider::new(|_| Ok(ok("{}"))), Budget::new().tokens(100));
    let calls = async {
        for collection in ["interactions", "responses", "embeddings", "decisions"] {
            let url = format!("https://firestore.googleapis.com/v1/projects/p/databases/d/documents/{collection}");
            fetch(client(&provider), post(&url, json!({"fields": {}}))).await?;
        }
        assert_eq!(budget.spent(), Default::default());
        let audio = http::Response::builder().header("content-type", "audio/mpeg").body(Script::whole("ID3"))?;
        let speech = post("https://api.openai.com/v1/audio/speech", json!({"model": "gpt-4o-mini-tts", "input": "Hi"}));
        fetch(client(&Provider::in_turn([audio])), speech).await
    };
    Agent::new("a").budget(budget.clone()).run(calls).await.unwrap();
    assert_eq!((budget.reached(), budget.spent().estimated_tokens), (None, 13));
}
