//! What to quote to a provider, how near its rate limit is, who is refused, and whether the bill is complete.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use futures_util::poll;
use http::Response;
use serde_json::{Value, json};
use tower::{BoxError, Layer, ServiceExt};
use tower_genai::{
    Agent, Budget, ChatLayer, Config, Conventions, HttpSpanLayer, ModelCall, NotBilled, Period, Scope,
    model::{ModelResponse, Units},
};

use crate::support::*;

type Headers<'a> = &'a [(&'static str, &'a str)];

fn with_headers(mut response: Response<Script>, headers: Headers<'_>) -> Response<Script> {
    headers.iter().for_each(|&(name, value)| _ = response.headers_mut().append(name, value.parse().unwrap()));
    response
}

async fn answer(config: &Config, response: Response<Script>) {
    fetch(ChatLayer::new().config(config.clone()).layer(Provider::in_turn([response])), chat_request()).await.unwrap();
}

async fn span_for(headers: Headers<'_>) -> Span {
    let recorder = Recorder::new();
    answer(&recorder.config(), with_headers(status(429, ""), headers)).await;
    recorder.only_span()
}

/// A metric's sums, by the values of these attributes.
fn sums(recorder: &Recorder, metric: &str, keys: &[&str]) -> Value {
    let mut sums = BTreeMap::<String, f64>::new();
    for point in recorder.metric(metric) {
        let values = keys.iter().map(|key| point.attributes.get(*key).and_then(Value::as_str).unwrap_or("-"));
        *sums.entry(Vec::from_iter(values).join(" ")).or_default() += point.sum;
    }
    json!(sums)
}

#[tokio::test]
async fn each_providers_request_id_is_on_the_span_and_the_record_and_outranks_a_proxys() {
    for name in ["request-id", "x-amzn-requestid", "apim-request-id", "mistral-correlation-id"] {
        let (own, proxys) = ((name, " req_1\t"), ("x-request-id", "proxy"));
        for headers in [[own, proxys], [proxys, own]] {
            assert_eq!(span_for(&headers).await.get("tower_genai.request_id"), "req_1");
        }
    }
    for response in [ok(chat_reply(1, 1)), status(500, ""), Response::new(Script::new(chat_events(1, 2)))] {
        let (recorder, is_billed) = (Recorder::new(), response.status() == 200);
        answer(&recorder.config(), with_headers(response, &[("x-request-id", "req_2")])).await;
        assert_eq!(recorder.only_span().get("tower_genai.request_id"), "req_2");
        assert_eq!(json!(recorder.records())[0]["request_id"], json!(is_billed.then_some("req_2")));
    }
}

#[tokio::test]
async fn each_providers_quota_is_read_as_integers() {
    for names in [
        [
            "x-ratelimit-remaining-tokens",
            "x-ratelimit-limit-tokens",
            "x-ratelimit-remaining-requests",
            "x-ratelimit-limit-requests",
        ],
        [
            "anthropic-ratelimit-tokens-remaining",
            "anthropic-ratelimit-tokens-limit",
            "anthropic-ratelimit-requests-remaining",
            "anthropic-ratelimit-requests-limit",
        ],
        [
            "x-ratelimit-remaining-tokens-minute",
            "x-ratelimit-limit-tokens-minute",
            "x-ratelimit-remaining-req-10-second",
            "x-ratelimit-limit-req-10-second",
        ],
        [
            "x-ratelimitbysize-remaining-minute",
            "x-ratelimitbysize-limit-minute",
            "x-ratelimit-remaining",
            "x-ratelimit-limit",
        ],
    ] {
        let headers = Vec::from_iter(names.into_iter().zip(["0", "10000000000", " 57 ", "60"]));
        span_for(&headers).await.assert(json!({
            "tower_genai.rate_limit.remaining_tokens": 0,
            "tower_genai.rate_limit.limit_tokens": 10_000_000_000_i64,
            "tower_genai.rate_limit.remaining_requests": 57,
            "tower_genai.rate_limit.limit_requests": 60,
        }));
    }
}

#[tokio::test]
async fn a_header_that_cannot_be_what_it_is_named_is_left_out() {
    let long = "a".repeat(5000);
    for value in ["", "<b>what?</b>", &long] {
        assert_eq!(span_for(&[("x-request-id", value)]).await.get("tower_genai.request_id"), Value::Null);
    }
    for value in ["-1", "many", "NaN", "1e400", "99999999999999999999999"] {
        let span = span_for(&[("x-ratelimit-remaining-tokens", value), ("retry-after", value)]).await;
        span.assert(json!({"tower_genai.rate_limit.remaining_tokens": null, "tower_genai.retry_after": null}));
    }
}

#[tokio::test]
async fn retry_after_is_in_seconds_however_it_was_sent() {
    let (seconds, milliseconds) = (("retry-after", "2"), ("retry-after-ms", "1500"));
    let cases: [(Headers<'_>, f64); 4] = [
        (&[seconds], 2.0),
        (&[seconds, milliseconds], 1.5),
        (&[milliseconds, seconds], 1.5),
        (&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")], 0.0),
    ];
    for (headers, expected) in cases {
        assert_eq!(span_for(headers).await.get("tower_genai.retry_after"), expected);
    }
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    let pause = span_for(&[("retry-after", &date)]).await.get("tower_genai.retry_after").as_f64().unwrap();
    assert!((3000.0..=3600.0).contains(&pause), "{pause}");
}

#[tokio::test]
async fn a_request_that_says_it_is_a_retry_has_its_resend_count() {
    for (name, value, expected) in [
        ("x-stainless-retry-count", "2", json!(2)),
        ("x-stainless-retry-count", "0", Value::Null),
        ("amz-sdk-request", "ttl=20270104T120000Z; attempt=3; max=3", json!(2)),
        ("amz-sdk-request", "attempt=1; max=3", Value::Null),
    ] {
        for url in [CHAT_URL, "https://example.com/weather"] {
            let (recorder, mut request) = (Recorder::new(), post(url, chat_body()));
            request.headers_mut().insert(name, value.parse().unwrap());
            let layers = (ChatLayer::new().config(recorder.config()), HttpSpanLayer::new().config(recorder.config()));
            fetch(layers.layer(Provider::billing(1, 1)), request).await.unwrap();
            assert_eq!(recorder.only_span().get("http.request.resend_count"), expected, "{url} {value}");
        }
    }
}

#[tokio::test]
async fn the_quota_gauges_have_the_latest_word_of_the_provider_and_not_of_a_cache() {
    let recorder = Recorder::new();
    let config = recorder.config();
    let quota = |response, left| {
        with_headers(response, &[("x-ratelimit-remaining-tokens", left), ("x-ratelimit-limit-tokens", "900")])
    };
    let gauge = |name| sums(&recorder, name, &["gen_ai.request.model", "tower_genai.rate_limit.kind"]);
    let model = chat_body()["model"].as_str().unwrap().to_owned() + " tokens";
    let mut cached = quota(ok(chat_reply(1, 1)), "3");
    cached.extensions_mut().insert(NotBilled);
    for (response, expected) in [
        (quota(ok(chat_reply(1, 1)), "500"), 500.0),
        (quota(status(429, ""), "0"), 0.0),
        (quota(ok(chat_reply(1, 1)), "800"), 800.0),
        (cached, 800.0),
    ] {
        answer(&config, response).await;
        assert_eq!(gauge("tower_genai.rate_limit.remaining"), json!({&model: expected}));
    }
    assert_eq!(gauge("tower_genai.rate_limit.limit"), json!({&model: 900.0}));
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn an_old_reading_is_collected_once_and_then_forgotten() {
    let recorder = Recorder::new();
    answer(&recorder.config(), with_headers(status(429, ""), &[("x-ratelimit-remaining-tokens", "0")])).await;
    tokio::time::sleep(Duration::from_secs(61)).await;
    assert_eq!([(); 2].map(|()| recorder.metric("tower_genai.rate_limit.remaining").len()), [1, 0]);
}

#[tokio::test]
async fn each_call_is_counted_once_by_its_outcome_and_its_billing() {
    let recorder = Recorder::new();
    let config = recorder.config().price(|billed| (billed.usage.input_tokens == Some(1)).then_some(0.5));
    let llm = |response| {
        let layer = ChatLayer::new().config(config.clone());
        (layer.clone(), layer).layer(Provider::in_turn([response]))
    };
    let request = || post("https://llm.example.com/v1/chat/completions", chat_body());
    let no_usage = json!({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]});
    for response in [ok(chat_reply(1, 1)), ok(chat_reply(1, 2)), ok(chat_reply(2, 2)), ok(no_usage), status(500, "")] {
        fetch(llm(response), request()).await.unwrap();
    }
    drop(llm(Response::new(Script::new(chat_events(1, 2)).then_hang())).oneshot(request()).await.unwrap());
    let elsewhere = ChatLayer::new().config(config.clone().report_usage(false));
    fetch(elsewhere.layer(Provider::billing(1, 1)), request()).await.unwrap();

    let keys = ["tower_genai.call.outcome", "tower_genai.call.billing", "error.type"];
    let expected = json!({
        "success priced -": 2.0,
        "success unpriced -": 1.0,
        "success unreported -": 1.0,
        "success elsewhere -": 1.0,
        "interrupted unreported -": 1.0,
        "failed not_billed 500": 1.0,
    });
    assert_eq!(sums(&recorder, "tower_genai.client.calls", &keys), expected);
}

#[tokio::test]
async fn the_poll_that_brings_the_usage_is_no_second_call() {
    const URL: &str = "https://api.openai.com/v1/responses";
    let (recorder, usage) = (Recorder::new(), json!({"input_tokens": 7, "output_tokens": 3}));
    let replies =
        [json!({"id": "resp_1", "status": "queued"}), json!({"id": "resp_1", "status": "completed", "usage": usage})];
    let llm = ChatLayer::new().config(recorder.config()).layer(Provider::in_turn(replies.map(ok)));
    fetch(llm.clone(), post(URL, json!({"input": "x", "background": true}))).await.unwrap();
    fetch(llm, http::Request::get(format!("{URL}/resp_1")).body(Default::default()).unwrap()).await.unwrap();
    assert_eq!(sums(&recorder, "tower_genai.client.calls", &["tower_genai.call.billing"]), json!({"pending": 1.0}));
    let count = |name| recorder.metric(name).iter().map(|point| point.count).sum::<u64>();
    assert_eq!(["gen_ai.client.inference.duration", "gen_ai.client.operation.duration"].map(count), [1, 1]);
    assert_eq!(recorder.metered(), (7, 3));
}

#[tokio::test]
async fn budgets_with_one_name_show_the_fuller() {
    for limits in [[1, 10], [10, 1]] {
        let (recorder, budgets) = (Recorder::new(), limits.map(|limit| Budget::new().name("acme").calls(limit)));
        budgets.into_iter().fold(Scope::new(), Scope::budget).run(spend(&recorder.config(), 1, 1)).await.unwrap();
        assert_eq!(
            sums(&recorder, "tower_genai.budget.utilization", &["tower_genai.budget.name"]),
            json!({"acme": 1.0})
        );
    }
}

#[tokio::test]
async fn a_refusal_is_counted_once_with_its_tenant_and_is_no_inference() {
    let recorder = Recorder::new();
    let config = recorder.config().metric_attributes(["tenant"]).unwrap();
    let layer = ChatLayer::new().config(config.clone());
    let llm = (layer.clone(), layer).layer(Provider::billing(30, 10));
    let budget = Budget::new().name("monthly").calls(4).tokens(80);
    let call = async || {
        let run = Agent::new("a").config(config.clone()).run(fetch(llm.clone(), chat_request()));
        Scope::new().attribute("tenant", "acme").budget(budget.clone()).run(run).await.unwrap();
        sums(&recorder, "tower_genai.budget.utilization", &["tower_genai.budget.name", "tower_genai.budget.limit"])
    };
    for share in [0.5, 1.0, 1.0, 1.0, 1.0] {
        assert_eq!(call().await, json!({"monthly tokens": share, "monthly calls": share / 2.0}));
    }
    let keys = ["tower_genai.budget.name", "tower_genai.budget.limit", "tenant", "gen_ai.agent.name"];
    assert_eq!(sums(&recorder, "tower_genai.budget.refusals", &keys), json!({"monthly tokens acme a": 3.0}));
    assert_eq!(sums(&recorder, "tower_genai.client.calls", &["tenant"]), json!({"acme": 2.0}));
    assert_eq!(recorder.metric("gen_ai.client.inference.duration").iter().map(|it| it.count).sum::<u64>(), 2);
}

#[tokio::test]
async fn a_wait_is_measured_though_its_caller_gives_up() {
    let recorder = Recorder::new();
    let llm = ChatLayer::new().config(recorder.config()).waiting().layer(Provider::billing(1, 1));
    let scope = Scope::new().budget(Budget::new().name("rate").calls(1).per(Period::Minute));
    scope.clone().run(fetch(llm.clone(), chat_request())).await.unwrap();
    assert!(recorder.metric("tower_genai.budget.wait.duration").is_empty());
    assert!(recorder.metric("tower_genai.budget.utilization")[0].sum > 0.5);

    let mut waiting = Box::pin(scope.run(fetch(llm, chat_request())));
    assert!(poll!(&mut waiting).is_pending());
    tokio::time::sleep(Duration::from_millis(50)).await;
    drop(waiting);
    let waits = recorder.metric("tower_genai.budget.wait.duration");
    assert_eq!((waits[0].count, json!(waits[0].attributes)), (1, json!({"tower_genai.budget.name": "rate"})));
    assert!(waits[0].sum >= 0.05 && recorder.metric("tower_genai.budget.refusals").is_empty());
}

#[tokio::test]
async fn the_names_of_budgets_are_bounded() {
    let recorder = Recorder::new();
    let config = recorder.config();
    for number in 0..520 {
        let scope = Scope::new().budget(Budget::new().name(format!("tenant {number}")).calls(0));
        scope.run(answer(&config, ok(""))).await;
    }
    assert_eq!(recorder.metric("tower_genai.budget.utilization").len(), 501);
    Scope::new().budget(Budget::new().name("roomy").calls(100)).run(answer(&config, ok(""))).await;
    assert_eq!(sums(&recorder, "tower_genai.budget.utilization", &["tower_genai.budget.name"])["_OTHER"], 1.0);
    let refusals = sums(&recorder, "tower_genai.budget.refusals", &["tower_genai.budget.name"]);
    assert_eq!((refusals.as_object().unwrap().len(), &refusals["_OTHER"]), (501, &json!(20.0)));
}

#[tokio::test]
async fn units_have_a_counter_and_every_instrument_a_description() {
    for conventions in ["genai", "genai-1.41"] {
        let recorder = Recorder::new();
        let config = recorder.config().conventions(conventions.parse::<Conventions>().unwrap());
        let units = Units::default().images(2).audio_seconds(1.5);
        let call = ModelCall::chat("local", "m").config(config.clone()).run(async {
            ModelCall::current().response(ModelResponse::default().units(units));
            spend(&config, 1, 1).await
        });
        let run: Result<(), BoxError> = Agent::new("a").config(config.clone()).run(call).await;
        run.unwrap();
        let units = sums(&recorder, "tower_genai.client.units", &["tower_genai.unit"]);
        assert_eq!(units, json!({"images": 2.0, "audio_seconds": 1.5}));
        assert!(recorder.points().iter().all(|point| point.description.ends_with('.')));
    }
}
