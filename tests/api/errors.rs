//! What a failure records, and what it must not.

use std::{fmt, io, time::Duration};

use futures_util::FutureExt;
use serde_json::json;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_genai::{ChatLayer, Config, ContentKind, Scope, Tool, ToolLayer};

use crate::support::*;

#[derive(Debug)]
struct Quota(io::Error);

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("over quota at (https://me:SECRET@api.example/v1?key=SECRET)")
    }
}

impl std::error::Error for Quota {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

fn quota() -> Quota {
    Quota(io::Error::other("the cause"))
}

async fn fail_with<E: fmt::Display + fmt::Debug + 'static>(config: impl FnOnce(Config) -> Config, error: E) -> Span {
    let recorder = Recorder::new();
    Tool::new("t").config(config(recorder.config())).run(async { Err::<(), _>(error) }).await.unwrap_err();
    recorder.only_span()
}

#[tokio::test]
async fn by_default_only_the_type_is_recorded() {
    let span = fail_with(|config| config, quota()).await;
    assert_eq!(span.error_type().unwrap(), "api::errors::Quota");
    assert_eq!(span.exception(), json!({"exception.type": "api::errors::Quota"}));
    assert_eq!(fail_with(|config| config, "text".to_owned()).await.error_type().unwrap(), "_OTHER");
    let timed_out = BoxError::from(Quota(io::ErrorKind::TimedOut.into()));
    assert_eq!(fail_with(|config| config, timed_out).await.error_type().unwrap(), "timeout");
}

#[tokio::test]
async fn the_user_can_name_an_error_boxed_or_not() {
    let naming = |config: Config| config.error_type(|_: &Quota| "quota");
    assert_eq!(fail_with(naming, quota()).await.error_type().unwrap(), "quota");
    assert_eq!(fail_with(naming, BoxError::from(quota())).await.error_type().unwrap(), "quota");
}

#[tokio::test]
async fn a_scopes_names_for_errors_apply_beside_those_of_a_level() {
    let recorder = Recorder::new();
    let outer = recorder.config().error_type(|_: &Quota| "quota").error_type(|_: &fmt::Error| "outer");
    let tool = || Tool::new("t").config(Config::new().error_type(|_: &fmt::Error| "inner"));
    let both = async {
        tool().run_sync(|| Err::<(), _>(quota())).unwrap_err();
        tool().run_sync(|| Err::<(), _>(fmt::Error)).unwrap_err();
    };
    Scope::new().config(outer).run(both).await;
    assert_eq!(Vec::from_iter(recorder.spans().iter().filter_map(Span::error_type)), ["quota", "inner"]);
}

#[tokio::test]
async fn details_have_the_chain_and_no_url_secrets() {
    let span = fail_with(|config| config.capture_error_details(true), BoxError::from(quota())).await;
    let exception = span.exception();
    assert_eq!(exception["exception.message"], "over quota at (https://api.example/v1): the cause");
    assert!(exception["exception.stacktrace"].as_str().unwrap().contains("the cause"));
}

#[tokio::test]
async fn a_password_with_a_slash_stays_out_of_the_details() {
    let error = "no route to https://me:SEC/RET@api.example/v1".to_owned();
    let span = fail_with(|config| config.capture_error_details(true), error).await;
    assert_eq!(span.exception()["exception.message"], "no route to https://api.example/v1");
}

#[tokio::test]
async fn a_providers_message_is_a_detail_and_passes_the_redaction_hook() {
    let error = json!({"error": {"code": "invalid_api_key", "message": "bad key sk-123"}});
    for (details, message) in [(false, json!(null)), (true, json!("bad key [key]"))] {
        let recorder = Recorder::new();
        let config = recorder.config().capture_error_details(details).redact(|kind, text| {
            assert_eq!(kind, ContentKind::Error);
            *text = text.replace("sk-123", "[key]");
        });
        fetch(ChatLayer::new().config(config).layer(Provider::in_turn([status(401, &error)])), chat_request())
            .await
            .unwrap();
        let span = recorder.only_span();
        assert_eq!(
            (span.error_type().unwrap().as_str(), &span.exception()["exception.message"]),
            ("invalid_api_key", &message)
        );
        assert!(!recorder.everything().contains("sk-123"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_inside_is_an_error_and_one_outside_an_interruption() {
    let recorder = Recorder::new();
    let chat = ChatLayer::new().config(recorder.config());
    let silent = service_fn(|_| std::future::pending::<Result<http::Response<Script>, BoxError>>());
    let second = Duration::from_secs(1);
    fetch(ServiceBuilder::new().layer(&chat).timeout(second).service(silent), chat_request()).await.unwrap_err();
    fetch(ServiceBuilder::new().timeout(second).layer(&chat).service(silent), chat_request()).await.unwrap_err();
    let spans = recorder.spans();
    spans[0].assert(json!({"error.type": "timeout", "tower_genai.interrupted": null}));
    spans[1].assert(json!({"error.type": null, "tower_genai.interrupted": true}));
}

#[tokio::test]
async fn a_panic_fails_the_span_and_restores_the_context() {
    let recorder = Recorder::new();
    let run = Tool::new("t").config(recorder.config()).run::<_, (), BoxError>(async { panic!("in the tool") });
    std::panic::AssertUnwindSafe(run).catch_unwind().await.unwrap_err();
    assert_eq!(recorder.only_span().error_type().unwrap(), "panic");
    assert!(!opentelemetry::trace::TraceContextExt::has_active_span(&opentelemetry::Context::current()));
}

#[tokio::test]
async fn a_hook_that_panics_costs_only_its_telemetry() {
    let recorder = Recorder::new();
    let double = service_fn(async |number: u32| Ok::<_, BoxError>(number * 2));
    let describes = ToolLayer::from_fn(|_: &u32| panic!("describing")).config(recorder.config());
    assert_eq!(describes.layer(double).oneshot(2).await.unwrap(), 4);
    let hooks =
        ToolLayer::from_fn(|_: &u32| Tool::new("double")).on_request(|_, _| panic!()).on_response(|_, _| panic!());
    assert_eq!(hooks.config(recorder.config()).layer(double).oneshot(3).await.unwrap(), 6);
    assert_eq!(recorder.span("execute_tool double").error_type(), None);

    spend(&recorder.config().price(|_| panic!("pricing")), 5, 1).await.unwrap();
    assert_eq!(recorder.billed(), (5, 1));
}

#[tokio::test]
async fn a_bare_hyper_client_that_cannot_connect_says_so_and_is_not_billed() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let recorder = Recorder::new();
    let llm = tower::Layer::layer(&tower_genai::ChatLayer::new().config(recorder.config()), hyper_client());
    fetch(llm, post(&chat_url(closed), chat_body())).await.unwrap_err();
    assert_eq!((recorder.only_span().error_type().unwrap().as_str(), recorder.records().len()), ("connect", 0));
}
