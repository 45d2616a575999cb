//! Usage records, and the totals that a handle gives.

use std::collections::HashSet;

use futures_util::{FutureExt, StreamExt};
use http::Response;
use http_body_util::BodyExt;
use opentelemetry_sdk::trace::Sampler;
use serde_json::json;
use tower::{BoxError, Layer, ServiceExt};
use tower_genai::{
    Agent, Attempt, ChatLayer, Config, ModelCall, Node, NotBilled, Scope, Tool, UsageDedupLayer,
    model::{Charge, ModelResponse, Units, Usage},
    usage::{CallOutcome, CostSource, ReportedBy, Totals},
};

use crate::support::*;

fn chat(config: &Config) -> ChatLayer {
    ChatLayer::new().config(config.clone())
}

async fn totals<T>(config: &Config, block: impl Future<Output = Result<T, BoxError>>) -> Totals {
    Agent::new("a").config(config.clone()).run_with_usage(block).await.1.unwrap()
}

#[tokio::test]
async fn a_record_says_what_was_billed_to_whom() {
    let recorder = Recorder::new();
    let config = recorder.config().price(|billed| Some(billed.usage.input_tokens? as f64 / 4.0));
    let run = Agent::new("support").config(config.clone()).run(Tool::new("t").run(spend(&config, 9, 2)));
    Scope::new().session("s-42").local_attribute("tenant", "acme").attribute("seats", 3).run(run).await.unwrap();

    let ([record], span) = (&recorder.records()[..], recorder.span("chat")) else { panic!("{:?}", recorder.records()) };
    let none = json!({"input": 0, "output": 0, "cache_read": 0});
    let since_epoch = span.end_time.duration_since(std::time::UNIX_EPOCH).unwrap().as_millis() as u64;
    let mut written = serde_json::to_value(record).unwrap();
    assert_eq!(written["id"].take().as_str().unwrap().len(), 32);
    assert!(written["time_unix_ms"].take().as_u64().unwrap().abs_diff(since_epoch) <= 1);
    assert_eq!(
        written,
        json!({
            "id": null, "time_unix_ms": null, "provider": "openai", "host": "api.openai.com", "operation": "chat",
            "outcome": "success", "is_complete": true, "response_id": span.get("gen_ai.response.id"),
            "trace_id": span.span_context.trace_id().to_string(), "span_id": span.span_context.span_id().to_string(),
            "scope": {"session.id": "s-42", "tenant": "acme", "seats": 3}, "agent": "support", "reported_by": null,
            "items": [{
                "model": "gpt-4o-mini-2024-07-18", "charge": null, "input_tokens": 9, "output_tokens": 2,
                "cache_read_tokens": null, "cache_write_tokens": null, "cache_write_1h_tokens": null,
                "reasoning_tokens": null, "text": none, "image": none, "audio": none, "video": none,
                "units": {
                    "web_searches": 0, "file_searches": 0, "images": 0, "audio_seconds": 0.0, "characters": 0,
                    "search_units": 0, "pages": 0, "video_seconds": 0.0,
                },
                "cost_usd": 2.25, "cost_source": "user", "price_date": null,
            }],
        })
    );
}

#[tokio::test]
async fn records_and_totals_do_not_depend_on_sampling_or_on_telemetry() {
    let recorder = Recorder::sampling(Sampler::TraceIdRatioBased(0.1));
    let hook_only = recorder.with_hook(Config::new());
    for config in [recorder.config(), hook_only.clone(), hook_only.enabled(false)] {
        for _ in 0..100 {
            let totals = totals(&config, spend(&config, 9, 2)).await;
            assert_eq!((totals.input_tokens, totals.output_tokens, totals.is_complete()), (9, 2, true));
        }
    }
    assert!(recorder.named("chat").len() < 100);
    let ids: HashSet<_> = recorder.records().iter().map(|record| record.id).collect();
    assert_eq!((ids.len(), recorder.recorded()), (300, (2700, 600)));

    let sampled_out = Recorder::sampling(Sampler::AlwaysOff).spans_only();
    assert_eq!(totals(&sampled_out, spend(&sampled_out, 9, 2)).await.input_tokens, 9);
}

#[tokio::test]
async fn a_handle_gives_the_totals_so_far_and_the_final_ones() {
    let config = Config::new().count_usage(true).price(|_| Some(0.25));
    let run = Agent::new("a").config(config).run(async {
        spend(&Config::new(), 9, 2).await?;
        let open = ChatLayer::new().layer(Provider::billing(100, 20)).oneshot(chat_request()).await?;
        let so_far = Agent::current().usage()?;
        assert_eq!((so_far.input_tokens, so_far.llm_requests, so_far.unreported_calls), (9, 2, 1));
        assert_eq!((so_far.is_complete(), so_far.cost_usd, so_far.known_cost_usd), (false, None, 0.25));
        assert!(Tool::current().usage().is_err());
        Ok::<_, BoxError>((Agent::current(), open))
    });
    let (agent, open) = run.await.unwrap();
    open.into_body().collect().await.unwrap();
    let last = agent.usage().unwrap();
    assert_eq!((last.input_tokens, last.llm_requests, last.is_complete(), last.cost_usd), (109, 2, true, Some(0.5)));
}

#[tokio::test]
async fn totals_are_given_for_a_failure_a_stream_and_discarded_attempts() {
    let config = Config::new().count_usage(true);
    let attempts = Node::new("n", "n").run(async {
        Attempt::new().run(spend(&config, 100, 1)).await?;
        Attempt::new().run(spend(&config, 9, 2)).await?;
        Err::<(), BoxError>("failed".into())
    });
    assert_eq!(totals(&config, attempts).await.input_tokens, 109);

    let calls = futures_util::stream::iter([4, 5]).then(|tokens| spend(&config, tokens, 1));
    let run = Agent::new("a").config(config.clone()).run_stream(async { Ok::<_, BoxError>(Box::pin(calls)) });
    let mut stream = run.await.unwrap();
    while stream.next().await.is_some() {}
    assert_eq!(stream.usage().unwrap().input_tokens, 9);
}

#[tokio::test]
async fn a_call_that_may_have_been_billed_says_so_once_and_a_refused_one_does_not() {
    use CallOutcome::{Failed, Interrupted, Success};

    let events = chat_events(9, 2);
    let stream = |script| Ok(Response::new(script));
    let without_usage = [&events[..4], &events[5..]].concat();
    let refused = std::io::Error::from(std::io::ErrorKind::ConnectionRefused);
    let cached = Response::builder().extension(NotBilled).body(Script::new(without_usage.clone())).unwrap();
    let cases: [(Result<_, BoxError>, _); 9] = [
        (stream(Script::new(without_usage)), Some(Success)),
        (stream(Script::new(events[..3].to_vec()).then_hang()), Some(Interrupted)),
        (stream(Script::new(events[..2].to_vec()).then_fail("reset")), Some(Failed)),
        (stream(Script::new(events[..2].to_vec())), Some(Failed)),
        (Err("request timed out".into()), Some(Failed)),
        (Ok(status(504, "")), Some(Failed)),
        (Ok(status(429, "")), None),
        (Err(refused.into()), None),
        (Ok(cached), None),
    ];
    for (index, (answer, outcome)) in cases.into_iter().enumerate() {
        let (recorder, answer) = (Recorder::new(), std::sync::Mutex::new(Some(answer)));
        let provider = Provider::new(move |_| answer.lock().unwrap().take().unwrap());
        let llm = (chat(&recorder.config()), chat(&recorder.config())).layer(provider);
        let call = async { Ok(llm.oneshot(chat_request()).await?.into_body().collect().now_or_never()) };
        let totals = totals(&recorder.config(), call).await;

        let missed = u64::from(outcome.is_some());
        assert_eq!((totals.unreported_calls, totals.llm_requests, totals.input_tokens), (missed, 1, 0), "case {index}");
        let records: Vec<_> = recorder.records().iter().map(|record| (record.outcome, record.is_complete)).collect();
        assert_eq!(records, Vec::from_iter(outcome.map(|outcome| (outcome, false))), "case {index}");
        recorder.span("invoke_agent").assert(json!({"tower_genai.usage.unreported_calls": outcome.map(|_| 1)}));
    }
}

#[tokio::test]
async fn a_stream_that_stops_after_its_first_counts_keeps_them_and_is_short() {
    let start = r#"data: {"type":"message_start","message":{"id":"m","usage":{"input_tokens":9,"output_tokens":1}}}"#;
    let error = r#"data: {"type":"error","error":{"type":"overloaded_error"}}"#;
    for script in [Script::whole(format!("{start}\n\n")).then_hang(), Script::whole(format!("{start}\n\n{error}\n\n"))]
    {
        let recorder = Recorder::new();
        let llm = chat(&recorder.config()).layer(Provider::replying(script));
        let request = post("https://api.anthropic.com/v1/messages", chat_body());
        let call = async { Ok(llm.oneshot(request).await?.into_body().collect().now_or_never()) };
        let totals = totals(&recorder.config(), call).await;
        assert_eq!((totals.input_tokens, totals.unreported_calls, totals.cost_usd), (9, 1, None));
        assert_eq!((recorder.recorded(), recorder.records()[0].is_complete), ((9, 1), false));
    }
}

#[tokio::test]
async fn a_call_that_is_open_when_its_agent_ends_is_counted_and_unreported() {
    let recorder = Recorder::new();
    let llm = (chat(&recorder.config()), chat(&recorder.config())).layer(Provider::billing(9, 2));
    let response = Agent::new("a").config(recorder.config()).run(llm.oneshot(chat_request())).await.unwrap();
    recorder.only_span().assert(json!({
        "tower_genai.agent.llm_requests": 1, "tower_genai.usage.unreported_calls": 1,
        "tower_genai.usage.input_tokens": null,
    }));
    response.into_body().collect().await.unwrap();
    assert_eq!((recorder.records().len(), recorder.recorded()), (1, (9, 2)));
}

#[tokio::test]
async fn a_call_that_something_else_reports_keeps_its_record_and_is_marked() {
    let gateway = UsageDedupLayer::new().reported_by("api.openai.com".parse().unwrap());
    for (dedup, mark) in
        [(gateway, ReportedBy::Gateway), (UsageDedupLayer::new().report_usage(false), ReportedBy::Elsewhere)]
    {
        let recorder = Recorder::new();
        fetch((dedup, chat(&recorder.config())).layer(Provider::billing(9, 2)), chat_request()).await.unwrap();
        assert_eq!((recorder.billed(), recorder.recorded()), ((0, 0), (9, 2)));
        assert_eq!(recorder.records()[0].reported_by, Some(mark));
    }
}

#[tokio::test]
async fn a_background_response_is_billed_once_to_the_scope_that_queued_it() {
    let recorder = Recorder::new();
    let done = json!({"id": "resp_1", "status": "completed", "usage": {"input_tokens": 9, "output_tokens": 2}});
    let provider = Provider::in_turn([ok(json!({"id": "resp_1", "status": "queued"})), ok(&done), ok(&done)]);
    let llm = chat(&recorder.config()).layer(provider);
    let queue = fetch(llm.clone(), post("https://api.openai.com/v1/responses", json!({"background": true})));
    let run = Agent::new("a").config(recorder.config()).run(async { queue.await.map(|_| Agent::current()) });
    let agent = Scope::new().user("u").run(run).await.unwrap();
    assert_eq!((agent.usage().unwrap().unreported_calls, recorder.records()[0].is_complete), (1, false));

    for _ in 0..2 {
        let poll = http::Request::get("https://api.openai.com/v1/responses/resp_1").body(Default::default()).unwrap();
        fetch(llm.clone(), poll).await.unwrap();
    }
    let totals = agent.usage().unwrap();
    assert_eq!((totals.input_tokens, totals.llm_requests, totals.is_complete()), (9, 1, true));
    let [queued, done] = recorder.records().try_into().unwrap();
    assert_eq!((recorder.recorded(), done.scope.user(), done.replaces), ((9, 2), Some("u"), Some(queued.id)));
}

#[tokio::test]
async fn each_model_of_a_reply_is_an_item_with_a_span_and_metrics_of_its_own() {
    let recorder = Recorder::new();
    let config = recorder.config().price(|billed| Some(1.0 + billed.units.web_searches as f64));
    let advice = Charge::new("advisor").model("large").usage(Usage::new(100, 20));
    let response = ModelResponse::default().usage(Usage::new(9, 2)).units(Units::default().web_searches(3));
    let call = ModelCall::chat("acme", "small").run(async {
        ModelCall::current().response(response.charges(vec![advice]));
        Ok(())
    });
    let totals = totals(&config, call).await;

    assert_eq!([recorder.billed(), recorder.metered(), recorder.recorded()], [(109, 22); 3]);
    assert_eq!((totals.input_tokens, totals.cost_usd, totals.llm_requests), (109, Some(5.0), 1));
    let (small, large) = (recorder.span("chat small"), recorder.span("chat large"));
    small.assert(json!({"tower_genai.units.web_searches": 3, "tower_genai.cost.usd": 4.0, "tower_genai.charge": null}));
    large.assert(
        json!({"tower_genai.charge": "advisor", "gen_ai.usage.input_tokens": 100, "tower_genai.cost.usd": 1.0}),
    );
    assert!(large.is_child_of(&small));
    let by_model = recorder.metric("gen_ai.client.inference.usage.input_tokens");
    assert!(by_model.iter().any(|point| point.attributes["gen_ai.request.model"] == "large" && point.sum == 100.0));
    assert_eq!(recorder.records()[0].items[1].cost_source, Some(CostSource::User));
}

#[tokio::test]
async fn a_hook_that_panics_is_reported_and_costs_nothing_else() {
    let (recorder, (sender, warnings)) = (Recorder::new(), std::sync::mpsc::channel());
    let config =
        recorder.config().on_warning(without_price_age(move |warning| sender.send(warning.to_owned()).unwrap()));
    let config = config.on_usage::<()>(|_| std::panic::resume_unwind(Box::new("blown")));
    assert_eq!((totals(&config, spend(&config, 9, 2)).await.input_tokens, recorder.billed()), (9, (9, 2)));
    assert!(warnings.try_recv().unwrap().contains("on_usage"));
}

#[tokio::test]
async fn a_described_call_that_is_dropped_is_unreported_even_after_a_guardrails_call() {
    let recorder = Recorder::new();
    let call = ModelCall::chat("acme", "big").run(async {
        spend(&Config::new(), 5, 1).await?;
        std::future::pending::<Result<(), BoxError>>().await
    });
    let cancelled = async { Ok(tokio::time::timeout(std::time::Duration::from_millis(20), call).await) };
    let totals = totals(&recorder.config(), cancelled).await;
    assert_eq!((totals.input_tokens, totals.unreported_calls, recorder.records().len()), (5, 1, 2));
}
