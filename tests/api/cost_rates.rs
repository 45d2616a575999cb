//! The rates that come from merging two tables, those that the price library lacks, and how a user's file joins them.

use std::{
    sync::{Arc, Mutex},
    time::SystemTime,
};

use serde_json::{Value, json};
use tower::{BoxError, Layer};
use tower_genai::{
    Agent, ChatLayer, Config, ModelCall,
    model::{ModalityTokens, ModelResponse, Units, Usage},
    usage::Prices,
};

use crate::support::*;

/// So a call costs a tenth of the rate for a million tokens, and is short of any rate for long contexts.
const INPUT: u64 = 100_000;
const VERTEX: &str = "gcp.vertex_ai";

fn rounded(cost: Option<f64>) -> Option<f64> {
    cost.map(|cost| (cost * 1e9).round() / 1e9)
}

fn reply(usage: Usage) -> ModelResponse {
    ModelResponse::default().usage(usage)
}

fn input() -> ModelResponse {
    reply(Usage::new(INPUT, 0))
}

fn loaded(file: Value) -> impl Fn(Config) -> Config {
    let prices = Prices::new();
    prices.load(file.to_string()).unwrap();
    move |config| config.prices(prices.clone())
}

async fn cost_with(set: impl Fn(Config) -> Config, provider: &str, model: &str, reply: ModelResponse) -> Option<f64> {
    let call = ModelCall::chat(provider, model).run(async {
        ModelCall::current().response(reply);
        Ok::<_, BoxError>(())
    });
    let recorder = Recorder::new();
    Agent::new("a").config(set(recorder.config())).run(call).await.unwrap();
    rounded(recorder.records()[0].cost_usd())
}

async fn assert_costs<const N: usize>(cases: [(&str, &str, ModelResponse, Option<f64>); N]) {
    for (provider, model, reply, expected) in cases {
        let label = format!("{provider} {model} {reply:?}");
        assert_eq!(cost_with(|config| config, provider, model, reply).await, expected, "{label}");
    }
}

async fn cost_at(url: &str, asked_for: &str, answered: &str) -> Option<f64> {
    let (recorder, mut reply) = (Recorder::new(), chat_reply(INPUT, 0));
    reply["model"] = json!(answered);
    let service = ChatLayer::new().config(recorder.config()).layer(Provider::in_turn([ok(&reply)]));
    fetch(service, post(url, json!({"model": asked_for}))).await.unwrap();
    rounded(recorder.records()[0].cost_usd())
}

#[tokio::test]
async fn a_price_that_one_table_has_is_used_and_a_disputed_one_is_not() {
    let spoken = Usage::new(120, 260).audio(ModalityTokens::default().input(100).output(240));
    let cached = || reply(Usage::new(INPUT, 0).cache_read_tokens(1));
    assert_costs([
        ("mistral", "ministral-3b-latest", input(), Some(0.01)),
        ("mistral", "mistral-large-latest", input(), Some(0.07)),
        ("mistral", "mistral-large-2411", input(), Some(0.2)),
        ("mistral", "mistral-medium", input(), None),
        ("mistral", "mistral-medium-2508", input(), Some(0.04)),
        ("openai", "gpt-4o-audio-preview-2025-06-03", reply(spoken), Some(0.02345)),
        ("aws.bedrock", "cohere.command-text-v14", input(), Some(0.1)),
        ("zai", "glm-4.7-flash", input(), Some(0.0)),
        // The tables differ only on this model's cached tokens.
        ("together", "Qwen/Qwen3.8-2.4T-A95B", input(), Some(0.2)),
        ("together", "Qwen/Qwen3.8-2.4T-A95B", cached(), None),
    ])
    .await;
}

#[tokio::test]
async fn clouds_and_their_regions_have_their_own_rates() {
    let written = || reply(Usage::new(INPUT + 5_000, 0).cache_write_tokens(5_000));
    assert_costs([
        ("gcp.gemini", "gemini-2.0-flash", input(), Some(0.01)),
        (VERTEX, "gemini-2.0-flash-001", input(), Some(0.015)),
        (VERTEX, "gemini-2.5-pro", input(), Some(0.125)),
        ("azure.ai.openai", "gpt-5.4-2026-03-05", input().batched(true), Some(0.125)),
        ("azure.ai.inference", "DeepSeek-R1", input(), Some(0.135)),
        ("aws.bedrock", "us.amazon.nova-lite-v1:0", written(), Some(0.006)),
        ("aws.bedrock", "us.amazon.nova-premier-v1:0", written(), Some(0.25)),
        ("aws.bedrock", "eu.amazon.nova-pro-v1:0", input().region("eu-central-1"), Some(0.105)),
        ("aws.bedrock", "eu.amazon.nova-pro-v1:0", input().region("eu-west-1"), Some(0.092)),
        ("aws.bedrock", "eu.amazon.nova-pro-v1:0", input().region("eu-west-1").service_tier("flex"), Some(0.046)),
        ("aws.bedrock", "amazon.nova-pro-v1:0", input().region("us-east-2"), Some(0.08)),
        ("aws.bedrock", "amazon.nova-pro-v1:0", input().region("af-south-1"), None),
    ])
    .await;
}

#[tokio::test]
async fn a_tier_with_no_rate_for_long_inputs_gives_them_no_cost() {
    let long = || reply(Usage::new(300_000, 0));
    assert_costs([
        ("openai", "gpt-5.4", long(), Some(1.5)),
        ("openai", "gpt-5.4", long().service_tier("priority"), None),
        ("openai", "gpt-5.5-pro", long().service_tier("flex"), None),
        ("openai", "gpt-5.5-pro-2026-04-23", long().batched(true), None),
    ])
    .await;
}

#[tokio::test]
async fn a_twelve_hour_cache_write_has_its_own_rate_or_no_cost() {
    let written = |input, long| reply(Usage::new(input, 1_000).cache_write_tokens(8_000).cache_write_12h_tokens(long));
    assert_costs([
        ("openai", "gpt-6.2-sol", written(10_000, 8_000), Some(0.054)),
        ("openai", "gpt-6.2-sol", written(10_000, 2_000), Some(0.039)),
        ("openai", "gpt-6.2-sol", written(10_000, 0), Some(0.034)),
        ("openai", "gpt-6.2-sol", written(10_000, 9_000), None),
        ("openai", "gpt-6.2-sol", written(308_000, 8_000), Some(1.295)),
        ("openai", "gpt-6.2-sol", written(10_000, 8_000).batched(true), Some(0.027)),
        ("openai", "gpt-6.2-sol", written(10_000, 8_000).service_tier("fast"), Some(0.108)),
        ("openai", "gpt-6.2-sol", written(10_000, 8_000).region("eu"), Some(0.0594)),
        ("openai", "gpt-4o", written(10_000, 8_000), None),
    ])
    .await;
}

#[tokio::test]
async fn a_completion_window_takes_its_discount_off_the_tokens() {
    let within = |window: &'static str| reply(Usage::new(10_000, 1_000)).completion_window(window);
    assert_costs([
        ("openai", "gpt-6.2-sol", within("soonest"), Some(0.03)),
        ("openai", "gpt-6.2-sol", within("2h").service_tier("default"), Some(0.021)),
        ("openai", "gpt-6.2-sol", within("8h").units(Units::default().web_searches(1)), Some(0.028)),
        ("openai", "gpt-6.2-sol", within("12h"), None),
        ("openai", "gpt-6.2-sol", within("2h").service_tier("priority"), None),
        ("azure.ai.openai", "gpt-5.4", within("2h"), None),
    ])
    .await;
    let by_window = |config: Config| config.price(|item| (item.completion_window? == "8h").then_some(7.0));
    assert_eq!(cost_with(by_window, "acme", "m", within("8h")).await, Some(7.0));
}

#[tokio::test]
async fn images_and_seconds_are_priced_where_one_rate_holds_for_all() {
    let (none, made) = (Units::default(), |units| ModelResponse::default().units(units));
    assert_costs([
        (VERTEX, "imagen-4.0-generate-001", made(none.images(3)), Some(0.12)),
        (VERTEX, "veo-2.0-generate-001", made(none.video_seconds(8.0)), Some(4.0)),
        (VERTEX, "veo-3.1-generate-001", made(none.video_seconds(8.0)), None),
        ("aws.bedrock", "amazon.titan-image-generator-v2:0", made(none.images(1)), None),
        ("deepgram", "whisper-large", made(none.audio_seconds(600.0)), Some(0.06)),
        ("cohere", "rerank-v3.5", made(none.search_units(2)), Some(0.004)),
    ])
    .await;
}

#[tokio::test]
async fn a_search_models_fee_is_not_lost_behind_an_alias() {
    assert_costs([
        ("openai", "gpt-4o-mini-search-preview-2025-03-11", input(), None),
        ("openai", "gpt-5-search-api-2025-10-14", input(), None),
        ("azure.ai.openai", "gpt-4o-mini-search-preview", input(), None),
        ("openai", "gpt-4o-mini", input(), Some(0.015)),
    ])
    .await;
}

#[tokio::test]
async fn a_replys_own_name_for_the_requested_model_does_not_hide_its_price() {
    let by = |model: &'static str| input().model(model);
    assert_costs([
        ("aws.bedrock", "anthropic.claude-3-sonnet-20240229-v1:0", by("claude-3-sonnet-28k-20240229"), Some(0.3)),
        ("aws.bedrock", "us.anthropic.claude-3-haiku-20240307-v1:0", by("claude-3-haiku-48k-20240307"), Some(0.025)),
        ("aws.bedrock", "anthropic.claude-v2:1", by("claude-2.1"), Some(0.8)),
        ("openai", "gpt-4.1", by("gpt-4.1-2031-01-01"), Some(0.2)),
        ("openai", "gpt-4.1", by("gpt-4.1-mini-2031-01-01"), None),
        ("azure.ai.openai", "gpt-4.1", by("gpt-4.1-2025-04-14.ft-a1"), None),
    ])
    .await;
}

#[tokio::test]
async fn hosts_name_a_region_and_a_routed_model_names_its_seller() {
    let (router, mantle) = ("https://router.huggingface.co/v1/chat/completions", "openai.gpt-oss-120b");
    assert_eq!(cost_at(router, "deepseek-ai/DeepSeek-R1:together", "r1").await, Some(0.3));
    assert_eq!(cost_at(router, "deepseek-ai/DeepSeek-R1:cheapest", "deepseek-ai/DeepSeek-R1").await, None);
    let url = |region| format!("https://bedrock-mantle.{region}.api.aws/v1/chat/completions");
    assert_eq!(cost_at(&url("us-east-1"), mantle, mantle).await, Some(0.015));
    assert_eq!(cost_at(&url("ap-south-1"), mantle, mantle).await, Some(0.018));
}

#[tokio::test]
async fn a_rate_for_weekdays_does_not_hold_at_the_weekend() {
    let half = |start, end| {
        let hours = json!({"start_time": start, "end_time": end});
        json!({"constraint": hours, "weekdays_only": true, "prices": {"input_mtok": 20}})
    };
    let periods =
        json!([{"prices": {"input_mtok": 10}}, half("00:00:00Z", "12:00:00Z"), half("12:00:00Z", "00:00:00Z")]);
    let file = loaded(json!([{"id": "acme", "models": [{"id": "m", "prices": periods}]}]));
    let is_weekend = || httpdate::fmt_http_date(SystemTime::now()).starts_with('S');
    let expected = || Some(if is_weekend() { 1.0 } else { 2.0 });
    let (before, cost) = (expected(), cost_with(file, "acme", "m", input()).await);
    assert!([before, expected()].contains(&cost), "{cost:?}");
}

#[tokio::test]
async fn a_file_in_the_first_format_keeps_its_meaning() {
    let file = loaded(json!({
        "date": "2027-01-01",
        "providers": [
            {"id": "openai", "models": [{
                "id": "gpt-5",
                "prices": {"input_mtok": 1, "cache_read_mtok": 0.1, "output_mtok": 8, "web_searches_kcount": 10},
                "price_variants": [{"when": {"service_tier": "flex"}, "prices": {"input_mtok": 0.5, "output_mtok": 4}}]
            }]},
            {"id": "google", "models": [{"id": "gemini-2.5-pro", "prices": {"input_mtok": 1}}]},
        ]
    }));
    for (provider, model, reply, expected) in [
        ("openai", "gpt-5-2025-08-07", input().units(Units::default().web_searches(1)), 0.11),
        ("openai", "gpt-5", input().service_tier("flex"), 0.05),
        ("openai", "gpt-4o", input(), 0.25),
        ("gcp.gemini", "gemini-2.5-pro", input(), 0.1),
        (VERTEX, "gemini-2.5-pro", input().service_tier("priority"), 0.18),
    ] {
        assert_eq!(cost_with(&file, provider, model, reply).await, Some(expected), "{provider} {model}");
    }
}

#[tokio::test]
async fn a_users_file_takes_any_letter_case_and_the_rates_that_the_library_lacks() {
    let rates = json!({"input_mtok": 1, "output_mtok": "unknown", "cache_write_12h_mtok": 3});
    let file = loaded(json!([{"id": "OpenAI", "models": [{"id": "GPT-4o-Mini", "prices": rates}]}]));
    let written = Usage::new(INPUT, 0).cache_write_tokens(INPUT).cache_write_12h_tokens(INPUT);
    for (usage, expected) in [(Usage::new(INPUT, 0), Some(0.1)), (written, Some(0.3)), (Usage::new(INPUT, 1), None)] {
        assert_eq!(cost_with(&file, "openai", "gpt-4o-mini-2024-07-18", reply(usage)).await, expected);
    }
}

#[tokio::test]
async fn a_price_that_is_passed_over_for_its_unknown_provider_gets_a_warning() {
    let file = loaded(json!([{"id": "open-ai", "models": [{"id": "gpt-4o", "prices": {"input_mtok": 1}}]}]));
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let set = |config| {
        let warnings = warnings.clone();
        file(config).on_warning(move |text| warnings.lock().unwrap().push(text.to_owned()))
    };
    for (provider, model, expected, warned) in [
        ("open-ai", "gpt-4o", 0.1, 0),
        ("openai", "gpt-4o-mini", 0.015, 0),
        ("openai", "gpt-4o", 0.25, 1),
        ("openai", "gpt-4o-2024-08-06", 0.25, 2),
    ] {
        assert_eq!(cost_with(set, provider, model, input()).await, Some(expected));
        assert_eq!(warnings.lock().unwrap().iter().filter(|text| text.contains("\"open-ai\"")).count(), warned);
    }
}

#[test]
fn the_snapshot_loads_as_a_users_file_does_and_credits_both_tables() {
    let snapshot = include_str!("../../src/usage/price/table/snapshot.json");
    Prices::new().load(snapshot).unwrap();
    for holder in ["Pydantic Services Inc.", "Berri AI"] {
        assert!(snapshot.lines().next().unwrap().contains(holder), "{holder}");
    }
}
