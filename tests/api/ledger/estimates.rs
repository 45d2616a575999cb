//! An estimate stands beside reported usage under names of its own, until usage replaces it.

use std::{sync::mpsc, time::Duration};

use http::Request;
use serde_json::json;
use tower::{BoxError, Layer, ServiceExt};
use tower_genai::{Agent, Budget, ChatLayer, Config, model::Usage};

use super::biller::*;
use crate::support::*;

/// The price of 800 and 300 tokens.
const ESTIMATED_USD: f64 = 0.005;

fn fixed_rule(recorder: &Recorder) -> Config {
    priced(recorder.config()).estimate(|_| Usage::new(800, 300))
}

/// The input tokens, the output tokens and the cost in the counters under `prefix`.
fn counters(recorder: &Recorder, prefix: &str) -> [f64; 3] {
    ["input_tokens", "output_tokens", "cost"]
        .map(|name| recorder.metric(&format!("{prefix}.{name}")).iter().map(|point| point.sum).sum())
}

async fn stopped_stream(config: Config, tokens: u64) -> Result<(), BoxError> {
    let llm = ChatLayer::new().config(config).layer(Biller::usual(Reply::Stream { usage_after: None }));
    stop_after(llm.oneshot(stream_request()).await?, tokens).await
}

#[tokio::test]
async fn it_is_in_the_record_the_totals_the_spans_and_the_metrics_and_never_in_reported_usage() {
    let (recorder, budget) = (Recorder::new(), Budget::new().usd(1.0));
    let calls = async {
        fetch(ChatLayer::new().layer(Biller::usual(Reply::Whole)), usual_request()).await?;
        stopped_stream(Config::new(), 10).await
    };
    let agent = Agent::new("a").config(fixed_rule(&recorder)).budget(budget.clone());
    let totals = agent.run_with_usage(calls).await.1.unwrap();

    assert_eq!([recorder.billed(), recorder.metered(), recorder.recorded()], [(1000, 1000); 3]);
    let [whole, stopped] = recorder.records().try_into().unwrap();
    assert_eq!((whole.estimate, stopped.is_complete, stopped.cost_usd()), (None, false, None));
    assert!(json!(whole).get("estimate").is_none());
    assert_eq!(
        json!(stopped)["estimate"],
        json!({"input_tokens": 800, "output_tokens": 300, "cost_usd": ESTIMATED_USD, "is_at_fallback_price": false})
    );

    assert_eq!((totals.input_tokens, totals.known_cost_usd, totals.cost_usd), (1000, ONE_CALL, None));
    let estimated = (totals.estimated_input_tokens, totals.estimated_output_tokens, totals.estimated_cost_usd);
    assert_eq!((estimated, totals.unreported_calls), ((800, 300, ESTIMATED_USD), 1));
    let spent = budget.spent();
    assert_eq!((spent.tokens, spent.estimated_tokens, spent.estimated_usd), (3100, 1100, ESTIMATED_USD));
    assert_usd(spent.usd, ONE_CALL + ESTIMATED_USD);

    let [whole, stopped] = recorder.named("chat").try_into().unwrap();
    assert!(whole.all().keys().all(|name| !name.contains("estimate")));
    stopped.assert(json!({
        "tower_genai.estimated_usage.input_tokens": 800, "tower_genai.estimated_usage.output_tokens": 300,
        "tower_genai.estimated_usage.cost_usd": ESTIMATED_USD, "tower_genai.cost.usd": null,
    }));
    // A level has its total under other names, so that a plain sum over the trace counts an estimate once.
    recorder.span("invoke_agent").assert(json!({
        "tower_genai.usage.estimated_input_tokens": 800, "tower_genai.usage.estimated_output_tokens": 300,
        "tower_genai.usage.estimated_cost_usd": ESTIMATED_USD, "tower_genai.estimated_usage.input_tokens": null,
    }));
    assert_eq!(counters(&recorder, "tower_genai.estimated_usage"), [800.0, 300.0, ESTIMATED_USD]);
}

#[tokio::test]
async fn stacked_layers_estimate_a_call_once() {
    for reply in [Reply::Broken, Reply::Zeros, Reply::GatewayTimeout, Reply::Whole] {
        let (recorder, budget) = (Recorder::new(), Budget::new().usd(1.0));
        let delay = Duration::from_secs(if matches!(reply, Reply::Whole) { 60 } else { 0 });
        let llm = (ChatLayer::new(), ChatLayer::new()).layer(Biller::slow(reply, delay));
        let call = async {
            let mut call = Box::pin(fetch(llm, usual_request()));
            if delay.is_zero() { _ = call.await } else { _ = futures_util::poll!(&mut call) }
        };
        Agent::new("a").config(fixed_rule(&recorder)).budget(budget.clone()).run_infallible(call).await;
        let on_spans: i64 = recorder.spans().iter().map(|span| span.tokens("tower_genai.estimated_usage").0).sum();
        assert_eq!((on_spans, recorder.records().len(), budget.spent().usd), (800, 1, ESTIMATED_USD), "{reply:?}");
        assert_eq!(counters(&recorder, "tower_genai.estimated_usage"), [800.0, 300.0, ESTIMATED_USD], "{reply:?}");
    }
}

#[tokio::test]
async fn later_usage_replaces_it_everywhere() {
    let (recorder, budget) = (Recorder::new(), Budget::new().usd(1.0));
    let usage = json!({"input_tokens": TOKENS, "output_tokens": TOKENS});
    let done = json!({"id": "reply_0", "model": "gpt-4o", "status": "completed", "usage": usage});
    let calls = async {
        fetch(ChatLayer::new().layer(Biller::usual(Reply::Queued)), background_request()).await?;
        assert_eq!((budget.spent().usd, Agent::current().usage()?.estimated_input_tokens), (ESTIMATED_USD, 800));
        let poll = Request::get(format!("{RESPONSES_URL}/reply_0")).body(Default::default())?;
        fetch(ChatLayer::new().layer(Provider::in_turn([ok(done)])), poll).await
    };
    let agent = Agent::new("a").config(fixed_rule(&recorder)).budget(budget.clone());
    let totals = agent.run_with_usage(calls).await.1.unwrap();

    assert_eq!((totals.estimated_input_tokens, totals.estimated_cost_usd, totals.cost_usd), (0, 0.0, Some(ONE_CALL)));
    let spent = budget.spent();
    assert_eq!((spent.usd, spent.tokens, spent.calls), (ONE_CALL, 2000, 1));
    assert_eq!((spent.estimated_usd, spent.estimated_tokens, spent.uncounted_calls), (0.0, 0, 0));
    let [queued, done] = recorder.records().try_into().unwrap();
    assert_eq!((&json!(done)["replaces"], done.estimate), (&json!(queued)["id"], None));

    // What is exported cannot be taken back, so the replaced estimate is exported too, to be subtracted.
    assert_eq!([recorder.billed(), recorder.metered(), recorder.recorded()], [(1000, 1000); 3]);
    for prefix in ["tower_genai.estimated_usage", "tower_genai.replaced_estimate"] {
        let on_spans: i64 = recorder.spans().iter().map(|span| span.tokens(prefix).1).sum();
        assert_eq!((on_spans, counters(&recorder, prefix)), (300, [800.0, 300.0, ESTIMATED_USD]), "{prefix}");
    }
}

#[tokio::test]
async fn the_usual_rule_follows_the_prompt_and_the_output_that_passed() {
    for read in [10, 400, TOKENS] {
        let recorder = Recorder::new();
        stopped_stream(priced(recorder.config()), read).await.unwrap();
        let estimate = recorder.records()[0].estimate.unwrap();
        let is_near = |estimated: u64, billed: u64| estimated.abs_diff(billed) <= billed / 4;
        assert!(is_near(estimate.input_tokens, TOKENS) && is_near(estimate.output_tokens, read), "{read} {estimate:?}");
        assert_usd(estimate.cost_usd.unwrap(), price(estimate.input_tokens, estimate.output_tokens));
    }
}

#[tokio::test]
async fn a_rule_of_the_users_sees_the_evidence_and_only_where_usage_is_missing() {
    let (recorder, (sender, seen)) = (Recorder::new(), mpsc::channel());
    let config = priced(recorder.config()).estimate(move |call| {
        let model = call.reported.model.to_owned();
        sender.send((model, call.text_bytes >= 4 * TOKENS, call.output.map(|output| output.chunks))).unwrap();
        call.usual_estimate().output_tokens(call.request.max_tokens.unwrap())
    });
    stopped_stream(config.clone(), 25).await.unwrap();
    for reply in [Reply::GatewayTimeout, Reply::Whole, Reply::Rejected(429)] {
        fetch(ChatLayer::new().config(config.clone()).layer(Biller::usual(reply)), usual_request()).await.unwrap();
    }
    assert_eq!(Vec::from_iter(seen.try_iter()), [("gpt-4o".into(), true, Some(25)), ("gpt-4o".into(), true, None)]);
    assert_eq!(recorder.records()[0].estimate.unwrap().output_tokens, TOKENS);
}

#[tokio::test]
async fn a_rule_that_panics_does_not_make_a_call_free() {
    let (usual, broken) = (Recorder::new(), Recorder::new());
    stopped_stream(priced(usual.config()), 25).await.unwrap();
    let config = priced(broken.config()).on_warning(|_| ()).estimate(|_| std::panic::resume_unwind(Box::new("blown")));
    stopped_stream(config, 25).await.unwrap();
    assert_eq!(broken.records()[0].estimate.unwrap(), usual.records()[0].estimate.unwrap());
}
