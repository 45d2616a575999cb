//! However an application ends its calls, a budget that pays for four of them stops it after four or five.

use std::time::Duration;

use tower::{BoxError, Layer, ServiceExt, timeout::TimeoutLayer};
use tower_genai::{Budget, BudgetExceeded, BudgetLayer, ChatLayer, Config, Scope, usage::Limit};

use super::biller::*;
use crate::support::*;

fn scope(budget: &Budget) -> Scope {
    Scope::new().config(priced(Config::new().separate_ledger())).budget(budget.clone())
}

/// No call of `biller` gives its usage, so only estimates can stop `call`.
async fn is_stopped_by_estimates<T>(biller: &Biller, call: impl AsyncFn() -> Result<T, BoxError>) {
    let budget = Budget::new().usd(LIMIT);
    let refusal = scope(&budget).run(until_refused(call)).await;
    biller.assert_limit_held();
    assert_eq!((refusal.retry_after(), refusal.limit), (None, Limit::Usd(LIMIT)));
    let spent = budget.spent();
    assert_eq!((spent.estimated_usd, spent.calls, spent.uncounted_calls), (spent.usd, biller.calls(), biller.calls()));
    assert!(holds_nothing(&budget), "{budget:?}");
}

fn layers() -> (BudgetLayer, ChatLayer) {
    (BudgetLayer::new(), ChatLayer::new())
}

#[tokio::test]
async fn streams_that_are_dropped_before_their_finish_reason() {
    let biller = Biller::usual(Reply::Stream { usage_after: Some(Duration::ZERO) });
    let llm = layers().layer(biller.clone());
    is_stopped_by_estimates(&biller, async || stop_after(llm.clone().oneshot(stream_request()).await?, TOKENS).await)
        .await;
}

#[tokio::test]
async fn streams_that_break_or_end_without_usage() {
    for reply in [Reply::Broken, Reply::Stream { usage_after: None }] {
        let biller = Biller::usual(reply);
        is_stopped_by_estimates(&biller, async || fetch(layers().layer(biller.clone()), stream_request()).await).await;
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_time_out_on_either_side_of_the_chat_layer() {
    let (slow, timeout) =
        (|| Biller::slow(Reply::Whole, Duration::from_secs(9)), TimeoutLayer::new(Duration::from_secs(1)));
    let biller = slow();
    let llm = (&timeout, layers()).layer(biller.clone());
    is_stopped_by_estimates(&biller, async || fetch(llm.clone(), usual_request()).await).await;

    let biller = slow();
    let llm = (layers(), &timeout).layer(biller.clone());
    is_stopped_by_estimates(&biller, async || fetch(llm.clone(), usual_request()).await).await;
}

#[tokio::test]
async fn calls_that_a_proxy_gives_up_on() {
    let biller = Biller::usual(Reply::GatewayTimeout);
    is_stopped_by_estimates(&biller, async || fetch(layers().layer(biller.clone()), usual_request()).await).await;
}

#[tokio::test]
async fn replies_that_are_dropped_unread() {
    let biller = Biller::usual(Reply::Whole);
    is_stopped_by_estimates(&biller, async || layers().layer(biller.clone()).oneshot(usual_request()).await).await;
}

#[tokio::test]
async fn background_responses_that_are_never_polled() {
    let biller = Biller::usual(Reply::Queued);
    is_stopped_by_estimates(&biller, async || fetch(layers().layer(biller.clone()), background_request()).await).await;
}

#[tokio::test]
async fn replies_with_text_and_a_usage_of_all_zeros() {
    let biller = Biller::usual(Reply::Zeros);
    is_stopped_by_estimates(&biller, async || fetch(layers().layer(biller.clone()), usual_request()).await).await;
}

#[tokio::test]
async fn streams_whose_usage_comes_later_than_they_are_read_on() {
    let (budget, usage_after) = (Budget::new().usd(LIMIT), Some(Duration::from_millis(2500)));
    let biller = Biller::new(move |request| {
        let reply = if request["stream"] == true { Reply::Stream { usage_after } } else { Reply::Whole };
        Plan { reply, input: TOKENS, output: TOKENS, delay: Duration::ZERO }
    });
    let llm = layers().layer(biller.clone());
    let calls = async {
        until_refused(async || stop_after(llm.clone().oneshot(stream_request()).await?, TOKENS + 1).await).await;
        settled(&budget).await;
        // Each round of such streams takes seconds, so whole replies use up what the first round has left.
        until_refused(async || fetch(llm.clone(), usual_request()).await).await
    };
    assert_eq!(scope(&budget).run(calls).await.retry_after(), None);
    biller.assert_limit_held();
    assert_eq!(budget.spent().calls, biller.calls());
}

#[tokio::test]
async fn a_chat_layer_with_no_budget_layer_stops_them_too() {
    let biller = Biller::usual(Reply::Whole);
    let calls = async {
        let mut answers = Vec::new();
        for _ in 0..6 {
            let response = fetch(ChatLayer::new().layer(biller.clone()), usual_request()).await.unwrap();
            answers.push((response.status().as_u16(), response.extensions().get::<BudgetExceeded>().is_some()));
        }
        answers
    };
    let answers = scope(&Budget::new().usd(LIMIT)).run(calls).await;
    assert_eq!((answers, biller.calls()), ([vec![(200, false); 4], vec![(402, true); 2]].concat(), 4));
}

#[tokio::test]
async fn a_call_that_was_rejected_or_never_connected_costs_nothing() {
    for reply in [Reply::Rejected(400), Reply::Rejected(429), Reply::Rejected(500), Reply::Unreachable] {
        let (biller, budget) = (Biller::usual(reply), Budget::new().usd(LIMIT));
        for _ in 0..20 {
            _ = scope(&budget).run(fetch(layers().layer(biller.clone()), usual_request())).await;
        }
        assert_eq!((biller.calls(), budget.spent().usd, budget.spent().tokens), (20, 0.0, 0), "{reply:?}");
        assert!(holds_nothing(&budget), "{budget:?}");
    }
}

#[tokio::test]
async fn a_guardrails_own_answer_with_a_usage_of_all_zeros_is_complete_and_free() {
    let message = serde_json::json!({"role": "assistant", "content": [{"text": "I cannot answer that."}]});
    let usage = serde_json::json!({"inputTokens": 0, "outputTokens": 0, "totalTokens": 0});
    let reply =
        serde_json::json!({"output": {"message": message}, "stopReason": "guardrail_intervened", "usage": usage});
    let (recorder, url) = (Recorder::new(), "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse");
    let llm = ChatLayer::new().config(recorder.config()).layer(Provider::in_turn([ok(reply)]));
    fetch(llm, post(url, r#"{"messages": []}"#)).await.unwrap();
    let [record] = recorder.records().try_into().unwrap();
    assert_eq!((record.is_complete, record.estimate, record.items[0].tokens.input_tokens), (true, None, Some(0)));
}
