//! Recording nothing is explained, if the variables ask for export.

use serde_json::Value;
use tower::{BoxError, Layer};
use tower_genai::{Budget, ChatLayer, Config, ModelCall, Scope};

use crate::{child, support::*};

const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4318");

async fn two_calls(config: Config) -> Value {
    spend(&config, 1, 1).await.and(spend(&config, 1, 1).await).unwrap();
    Value::Null
}

#[test]
fn model_calls_with_no_provider_warn_once_if_export_is_wanted() {
    let cases: [(&[_], _); 7] = [
        (&[ENDPOINT], 1),
        (&[("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", ENDPOINT.1)], 1),
        (&[("OTEL_TRACES_EXPORTER", "console")], 1),
        (&[ENDPOINT, ("TOWER_GENAI_COUNT_USAGE", "true")], 1),
        (&[("OTEL_SERVICE_NAME", "shop")], 0),
        (&[ENDPOINT, ("OTEL_SDK_DISABLED", "true")], 0),
        (&[ENDPOINT, ("OTEL_TRACES_EXPORTER", " None"), ("OTEL_METRICS_EXPORTER", "none")], 0),
    ];
    for (variables, expected) in cases {
        let (_, warnings) = child::run(variables, async || two_calls(Config::new()).await);
        assert_eq!(warnings.len(), expected, "{variables:?}");
        assert!(warnings.iter().all(|warning| warning.contains("another version of `opentelemetry`")));
    }
}

#[test]
fn a_described_call_warns_too() {
    let (_, warnings) = child::run(&[ENDPOINT], async || {
        ModelCall::chat("local", "m").run(async { Ok::<_, BoxError>(Value::Null) }).await.unwrap()
    });
    assert_eq!(warnings.len(), 1);
}

#[test]
fn a_general_path_warns_too() {
    let (_, warnings) = child::run(&[ENDPOINT], async || {
        let request = post("https://proxy.example/v1/messages", chat_body());
        fetch(ChatLayer::new().layer(Provider::billing(1, 1)), request).await.map(|_| Value::Null).unwrap()
    });
    assert_eq!(warnings.len(), 1);
}

#[test]
fn a_call_beneath_a_buffer_and_a_budget_warns_too() {
    let (_, warnings) = child::run(&[ENDPOINT], async || {
        let llm = tower::buffer::Buffer::new(ChatLayer::new().layer(Provider::billing(1, 1)), 1);
        Scope::new().budget(Budget::new()).run(fetch(llm, chat_request())).await.map(|_| Value::Null).unwrap()
    });
    assert_eq!(warnings.len(), 1);
}

#[test]
fn other_traffic_and_calls_that_are_recorded_do_not_warn() {
    let (_, warnings) = child::run(&[ENDPOINT], async || {
        fetch(ChatLayer::new().layer(Provider::billing(1, 1)), post("https://example.com/", "")).await.unwrap();
        two_calls(Recorder::new().spans_only()).await
    });
    assert_eq!(warnings, [""; 0]);
}
