//! The instruments: independent of sampling, and bounded.

use std::collections::BTreeSet;

use opentelemetry_sdk::trace::Sampler;
use serde_json::json;
use tower::{BoxError, Layer};
use tower_genai::{Agent, ChatLayer, Config, Retrieval, Scope, Tool, Workflow};

use crate::support::*;

async fn run(config: Config) {
    let embedded = json!({"data": [], "usage": {"prompt_tokens": 6}});
    let replies =
        [status(429, ""), http::Response::new(Script::new(chat_events(9, 2))), ok(embedded), ok(chat_reply(20, 5))];
    let llm = ChatLayer::new().config(config.clone()).layer(Provider::in_turn(replies));
    let agent = Agent::new("a").config(config.clone()).run(async {
        fetch(llm.clone(), chat_request()).await?;
        fetch(llm.clone(), chat_request()).await?;
        let embed = fetch(llm.clone(), post("https://api.openai.com/v1/embeddings", json!({"model": "e"})));
        Tool::new("search").config(config.clone()).run(Retrieval::new().config(config.clone()).run(embed)).await?;
        fetch(llm.clone(), chat_request()).await
    });
    Workflow::new("w").config(config.clone()).run(agent).await.unwrap();
}

#[tokio::test]
async fn every_instrument_is_the_same_sampled_or_not() {
    for sampler in [Sampler::AlwaysOn, Sampler::AlwaysOff] {
        let recorder = Recorder::sampling(sampler);
        run(recorder.config().time_per_output_chunk(true).price(|_| Some(0.5))).await;
        // Name, unit, number of measurements, and the sum where it is not a time.
        let expected = [
            ("gen_ai.client.inference.duration", "s", 3, None),
            ("gen_ai.client.inference.time_to_first_chunk", "s", 1, None),
            ("gen_ai.client.inference.time_per_output_chunk", "s", 1, None),
            ("gen_ai.client.inference.usage.input_tokens", "{token}", 0, Some(29.0)),
            ("gen_ai.client.inference.usage.output_tokens", "{token}", 0, Some(7.0)),
            ("gen_ai.client.inference.operation.input_tokens", "{token}", 3, Some(29.0)),
            ("gen_ai.client.inference.operation.output_tokens", "{token}", 3, Some(7.0)),
            ("gen_ai.client.embeddings.duration", "s", 1, None),
            ("gen_ai.client.embeddings.operation.input_tokens", "{token}", 1, Some(6.0)),
            ("gen_ai.invoke_agent.duration", "s", 2, None),
            ("gen_ai.invoke_agent.inference_calls", "{inference_call}", 1, Some(2.0)),
            ("gen_ai.invoke_agent.tool_calls", "{tool_call}", 1, Some(1.0)),
            ("gen_ai.execute_tool.duration", "s", 1, None),
            ("gen_ai.retrieval.duration", "s", 1, None),
            ("tower_genai.client.calls", "{call}", 0, Some(4.0)),
            ("tower_genai.client.cost", "{USD}", 0, Some(1.5)),
        ];
        for (name, unit, count, sum) in expected {
            let points = recorder.metric(name);
            let total: f64 = points.iter().map(|point| point.sum).sum();
            assert_eq!(
                (&*points[0].unit, points.iter().map(|point| point.count).sum(), sum.map(|_| total)),
                (unit, count, sum),
                "{name}"
            );
        }
        let names: BTreeSet<_> = recorder.points().into_iter().map(|point| point.name).collect();
        assert_eq!(names.len(), expected.len());
    }
}

#[tokio::test]
async fn a_duration_is_its_spans_with_the_conventions_attributes_and_buckets() {
    let recorder = Recorder::new();
    run(recorder.config()).await;
    let durations = recorder.metric("gen_ai.client.inference.duration");
    let failed = durations.iter().find(|point| point.attributes.contains_key("error.type")).unwrap();
    assert_eq!(
        json!(failed.attributes),
        json!({
            "error.type": "429",
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o-mini",
            "server.address": "api.openai.com",
            "server.port": 443,
        })
    );
    let span = &recorder.spans()[0];
    assert_eq!(failed.sum, span.end_time.duration_since(span.start_time).unwrap().as_secs_f64());
    assert_eq!((failed.bounds[0], failed.bounds[13]), (0.01, 81.92));
    assert_eq!(recorder.metric("gen_ai.invoke_agent.duration")[0].bounds.last(), Some(&86400.0));
    assert!(recorder.metric("gen_ai.client.inference.time_per_output_chunk").is_empty());
}

#[tokio::test]
async fn counters_are_split_by_modality_and_add_up() {
    let recorder = Recorder::new();
    let mut reply = chat_reply(100, 30);
    reply["usage"]["prompt_tokens_details"] = json!({"audio_tokens": 60, "cached_tokens": 10});
    reply["usage"]["completion_tokens_details"] = json!({"reasoning_tokens": 20});
    fetch(ChatLayer::new().config(recorder.config()).layer(Provider::in_turn([ok(reply)])), chat_request())
        .await
        .unwrap();
    let by_modality = |name: &str| {
        let points = recorder.metric(&format!("gen_ai.client.inference.usage.{name}"));
        let modality = |point: &Point| {
            point.attributes.get("gen_ai.token.modality").map_or("", |value| value.as_str().unwrap()).to_owned()
        };
        points.iter().map(|point| (modality(point), point.sum)).collect::<serde_json::Value>()
    };
    assert_eq!(by_modality("input_tokens"), json!({"audio": 60.0, "unknown": 40.0}));
    assert_eq!(by_modality("cache_read.input_tokens"), json!({"unknown": 10.0}));
    assert_eq!(by_modality("reasoning.output_tokens"), json!({"": 20.0}));
}

#[tokio::test]
async fn series_stay_bounded_whatever_passes() {
    let recorder = Recorder::sampling(Sampler::AlwaysOff);
    let config = recorder.config();
    let llm = ChatLayer::new().config(config.clone()).layer(Provider::billing(1, 1));
    for n in 0..1000 {
        Scope::new()
            .session(format!("s{n}"))
            .user(format!("u{n}"))
            .run(fetch(llm.clone(), chat_request()))
            .await
            .unwrap();
    }
    assert_eq!(recorder.metric("gen_ai.client.inference.duration").len(), 1);

    for n in 0..1000 {
        let request =
            post(&format!("http://host{n}:{}/v1/chat/completions", 1000 + n), json!({"model": format!("m{n}")}));
        let call = async {
            Tool::current().fail(format!("e{n}"));
            fetch(llm.clone(), request).await
        };
        Tool::new(format!("t{n}")).config(config.clone()).run::<_, _, BoxError>(call).await.unwrap();
    }
    assert_eq!(recorder.metric("gen_ai.client.inference.duration").len(), 101);
    assert_eq!(recorder.metric("gen_ai.execute_tool.duration").len(), 101);
    assert_eq!(recorder.metered(), (2000, 2000));
}

#[tokio::test]
async fn tokens_and_cost_are_grouped_by_agent_and_by_the_listed_keys_of_the_scope() {
    let recorder = Recorder::new();
    let config = recorder.config().price(|_| Some(0.5)).metric_attributes([" tenant", "plan"]).unwrap();
    for tenant in (0..502).chain([0]) {
        let scope = tower_genai::Scope::new().config(config.clone()).user("u").attribute("tenant", tenant);
        scope.run(Agent::new("support").run(spend(&tower_genai::Config::new(), 7, 3))).await.unwrap();
    }
    for name in ["tower_genai.client.cost", "gen_ai.client.inference.usage.input_tokens"] {
        let points = recorder.metric(name);
        let of = |tenant: &str| points.iter().find(|point| point.attributes["tenant"] == tenant).unwrap().sum;
        assert_eq!((points.len(), of("0"), of("_OTHER")), (501, 2.0 * of("499"), 2.0 * of("499")));
        let labels = &points[0].attributes;
        assert!(labels["gen_ai.agent.name"] == "support" && labels.get("user.id").or(labels.get("plan")).is_none());
    }
    assert_eq!(recorder.metric("gen_ai.client.inference.duration").len(), 1);

    let problem = |keys: &[&str]| config.clone().metric_attributes(keys).unwrap_err().to_string();
    assert!(problem(&["a", "b", "c", "d", "e"]).contains("the most is 4") && problem(&[" "]).contains("empty"));
}
