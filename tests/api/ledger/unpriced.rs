//! A call with no price or no usage neither locks a budget nor is free.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use serde_json::json;
use tower::{BoxError, Layer};
use tower_genai::{Budget, BudgetLayer, ChatLayer, Config, Scope, usage::Limit};

use super::biller::*;
use crate::support::*;

const NEW_MODEL: &str = "zeta-of-next-year";

/// Requests whose cost no reply and no table may give, each with its provider.
fn odd_calls() -> Vec<(Request<Full<Bytes>>, Provider)> {
    let chat = |model: &'static str| {
        let provider = Provider::new(move |_| {
            let mut reply = chat_reply(TOKENS, TOKENS);
            reply["model"] = json!(model);
            Ok(ok(reply))
        });
        (request_with(json!({"model": model})), provider)
    };
    let image = json!({"model": "dall-e-3", "prompt": "A lighthouse", "size": "1024x1024"});
    let speech = json!({"model": "gpt-4o-mini-tts", "voice": "alloy", "input": text_of(200)});
    let audio = |_: &_| Ok(Response::builder().header("content-type", "audio/mpeg").body(Script::whole("ID3"))?);
    let mut events = chat_events(TOKENS, TOKENS);
    events.remove(4);
    vec![
        chat(NEW_MODEL),
        chat("ft:gpt-4o-mini-2024-07-18:acme::9aBcDeFg"),
        (
            post("https://api.openai.com/v1/images/generations", image),
            Provider::new(|_| Ok(ok(json!({"created": 1, "data": [{"url": "https://images.example/1.png"}]})))),
        ),
        (post("https://api.openai.com/v1/audio/speech", speech), Provider::new(audio)),
        (stream_request(), Provider::replying(Script::new(events))),
    ]
}

async fn ask(config: &Config, budget: &Budget, biller: &Biller, model: &str) -> Result<(), BoxError> {
    let llm = (BudgetLayer::new(), ChatLayer::new()).layer(biller.clone());
    let call = fetch(llm, request_with(json!({"model": model})));
    Scope::new().config(config.clone()).budget(budget.clone()).run(call).await.map(drop)
}

fn quiet() -> Config {
    Config::new().on_warning(|_| ())
}

#[tokio::test]
async fn one_such_call_is_charged_a_little_and_locks_nothing() {
    for (index, (request, provider)) in odd_calls().into_iter().enumerate() {
        let (budget, biller) = (Budget::new().usd(200.0), Biller::usual(Reply::Whole));
        let call = fetch((BudgetLayer::new(), ChatLayer::new()).layer(provider), request);
        Scope::new().config(quiet()).budget(budget.clone()).run(call).await.unwrap();
        let spent = budget.spent();
        assert!(spent.usd > 0.0 && spent.usd < 1.0 && budget.reached().is_none(), "case {index}: {budget:?}");

        ask(&priced(quiet()), &budget, &biller, "gpt-4o").await.unwrap();
        assert_usd(budget.spent().usd - spent.usd, ONE_CALL);
        assert!(holds_nothing(&budget), "case {index}: {budget:?}");
    }
}

#[tokio::test]
async fn many_such_calls_use_a_budget_up() {
    for (index, (request, provider)) in odd_calls().into_iter().enumerate() {
        let llm = (BudgetLayer::new(), ChatLayer::new()).layer(provider);
        let calls = until_refused(async || fetch(llm.clone(), request.clone()).await);
        let refusal = Scope::new().config(quiet()).budget(Budget::new().usd(0.01)).run(calls).await;
        assert!(refusal.limit == Limit::Usd(0.01) && refusal.spent.usd >= 0.01, "case {index}: {refusal:?}");
    }
}

#[tokio::test]
async fn the_fallback_price_is_an_estimate_and_each_model_is_named_once() {
    let own = Config::new().fallback_price(1.0, 2.0).unwrap();
    for (config, each) in [(Config::new(), 0.015 + 0.075), (own, 0.001 + 0.002)] {
        let (recorder, budget, biller) = (Recorder::new(), Budget::new().usd(200.0), Biller::usual(Reply::Whole));
        let (config, warnings) = with_warnings(recorder.with_hook(config));
        for model in [NEW_MODEL, NEW_MODEL, "zeta-mini", NEW_MODEL] {
            ask(&config, &budget, &biller, model).await.unwrap();
        }
        let spent = budget.spent();
        assert_usd(spent.usd, 4.0 * each);
        assert_eq!((spent.estimated_usd, spent.unpriced_calls, spent.estimated_tokens), (spent.usd, 4, 0));

        let record = &recorder.records()[0];
        let estimate = record.estimate.unwrap();
        assert_usd(estimate.cost_usd.unwrap(), each);
        assert_eq!((record.cost_usd(), record.is_complete, estimate.is_at_fallback_price), (None, true, true));
        assert_eq!((estimate.input_tokens, estimate.output_tokens), (0, 0));

        let [first, second] = Vec::from_iter(warnings.try_iter()).try_into().unwrap();
        assert!(first.contains(NEW_MODEL) && first.contains("fallback_price") && second.contains("zeta-mini"));
    }
}

#[test]
fn a_fallback_price_that_is_not_one_is_an_error() {
    for (input, output) in [(-1.0, 1.0), (1.0, f64::NAN), (f64::INFINITY, 1.0)] {
        assert_eq!(Config::new().fallback_price(input, output).unwrap_err().setting(), "Config::fallback_price");
    }
}

#[tokio::test]
async fn allow_unpriced_counts_only_what_is_known() {
    let (budget, (config, warnings)) =
        (Budget::new().usd(LIMIT).allow_unpriced(), with_warnings(priced(Config::new())));
    let (whole, zeros) = (Biller::usual(Reply::Whole), Biller::usual(Reply::Zeros));
    for _ in 0..10 {
        ask(&config, &budget, &whole, NEW_MODEL).await.unwrap();
        ask(&config, &budget, &zeros, "gpt-4o").await.unwrap();
    }
    let spent = budget.spent();
    assert_eq!((spent.usd, spent.tokens, spent.unpriced_calls, spent.uncounted_calls), (0.0, 20 * TOKENS, 20, 10));

    let known = Biller::usual(Reply::Whole);
    until_refused(async || ask(&config, &budget, &known, "gpt-4o").await).await;
    assert_eq!((known.calls(), budget.spent().usd, budget.spent().estimated_usd), (4, LIMIT, 0.0));
    assert_eq!(warnings.try_recv().ok(), None);
}

#[tokio::test]
async fn allow_unpriced_on_one_budget_does_not_excuse_another() {
    let (lenient, strict) = (Budget::new().usd(200.0).allow_unpriced(), Budget::new().usd(200.0));
    let (config, biller) = (quiet(), Biller::usual(Reply::Whole));
    Scope::new().budget(strict.clone()).run(ask(&config, &lenient, &biller, NEW_MODEL)).await.unwrap();
    assert_eq!((lenient.spent().usd, strict.spent().usd), (0.0, 0.09));
}

#[tokio::test]
async fn a_free_model_passes_a_spent_dollar_limit_and_no_other() {
    let config = quiet().price(|billed| (billed.model != NEW_MODEL).then_some(f64::from(billed.model != "free")));
    let (budget, biller) = (Budget::new().usd(LIMIT).spent_usd(LIMIT).calls(2), Biller::usual(Reply::Whole));
    for model in ["gpt-4o", NEW_MODEL] {
        assert_eq!(refusal(ask(&config, &budget, &biller, model).await).limit, Limit::Usd(LIMIT));
    }
    let refusal = until_refused(async || ask(&config, &budget, &biller, "free").await).await;
    assert_eq!((refusal.limit, biller.calls(), budget.spent().usd), (Limit::Calls(2), 2, LIMIT));
}
