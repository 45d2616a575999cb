//! A background response is one line of the ledger, whichever client polls it.

use http::Request;
use serde_json::{Value, json};
use tower::Layer;
use tower_genai::{Agent, Budget, ChatLayer, Config, Scope};

use super::biller::*;
use crate::support::*;

/// Each call goes through a client of its own.
async fn poll(config: Config, id: &str, reply: Value) {
    let request = Request::get(format!("{RESPONSES_URL}/{id}")).body(Default::default()).unwrap();
    fetch(ChatLayer::new().config(config).layer(Provider::in_turn([ok(reply)])), request).await.unwrap();
}

/// These settings share the ledger of the process, so `id` must be one that no other test uses.
async fn queue_and_poll(id: &str, has_hook: bool) {
    let (recorder, budget) = (Recorder::new(), Budget::new().usd(1.0));
    let config = || priced(recorder.with_hook(Config::new()));
    let reply = |status, usage| json!({"id": id, "model": "gpt-4o", "status": status, "usage": usage});
    let llm = ChatLayer::new().config(config()).layer(Provider::in_turn([ok(reply("queued", json!(null)))]));
    let tenant = Scope::new().attribute("tenant", "acme").budget(budget.clone());
    tenant.run(fetch(llm.clone(), background_request())).await.unwrap();

    let poller = || if has_hook { config() } else { priced(Config::new()) };
    poll(poller(), id, reply("in_progress", json!(null))).await;
    assert_eq!((recorder.records().len(), budget.spent().uncounted_calls), (1, 1));
    for _ in 0..2 {
        poll(poller(), id, reply("completed", json!({"input_tokens": TOKENS, "output_tokens": TOKENS}))).await;
    }
    let spent = budget.spent();
    assert_eq!((spent.usd, spent.estimated_usd, spent.calls), (ONE_CALL, 0.0, 1));
    let [queued, done] = recorder.records().try_into().unwrap();
    assert_eq!((done.replaces, done.scope.text("tenant"), done.is_complete), (Some(queued.id), Some("acme"), true));
    assert_eq!(recorder.recorded(), (1000, 1000));
}

#[tokio::test]
async fn another_client_of_the_process_settles_it_once_for_whoever_queued_it() {
    queue_and_poll("resp_polled_with_a_hook", true).await;
}

#[tokio::test]
async fn a_client_with_no_hook_gives_the_record_to_the_hook_that_has_the_estimate() {
    queue_and_poll("resp_polled_with_no_hook", false).await;
}

#[tokio::test]
async fn one_that_is_never_polled_says_that_it_is_incomplete() {
    let recorder = Recorder::new();
    let call = fetch(ChatLayer::new().layer(Biller::usual(Reply::Queued)), background_request());
    let totals = Agent::new("a").config(priced(recorder.config())).run_with_usage(call).await.1.unwrap();
    assert_eq!((totals.is_complete(), totals.cost_usd, totals.estimated_cost_usd > 0.0), (false, None, true));
    let [record] = recorder.records().try_into().unwrap();
    assert_eq!((record.is_complete, record.estimate.is_some(), recorder.billed()), (false, true, (0, 0)));
    recorder.span("invoke_agent").assert(json!({"tower_genai.usage.unreported_calls": 1}));
}
