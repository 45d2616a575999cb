//! Each variable, judged by its effect on one call.

use serde_json::{Value, json};
use tower::{BoxError, Layer};
use tower_genai::{Agent, ChatLayer, Config, ContentMode, Conventions, Hosts, PropagateLayer, Scope};

use crate::{child, support::*};

const DISABLED: &str = "OTEL_SDK_DISABLED";
const CONTENT: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT";
const OLD_CONTENT: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
const DETAILS: &str = "TOWER_GENAI_CAPTURE_ERROR_DETAILS";
const HOSTS: &str = "TOWER_GENAI_INTERNAL_HOSTS";
const USAGE: &str = "TOWER_GENAI_REPORT_USAGE";
const CONVENTIONS: &str = "TOWER_GENAI_CONVENTIONS";
const CHUNKS: &str = "TOWER_GENAI_TIME_PER_OUTPUT_CHUNK";
const ALL: [&str; 8] = [DISABLED, CONTENT, OLD_CONTENT, DETAILS, HOSTS, USAGE, CONVENTIONS, CHUNKS];
const DEFAULT: &str = "spans genai usage";

/// The effects that are seen with these settings, as words.
async fn effects(config: impl FnOnce(Config) -> Config) -> String {
    let recorder = Recorder::new();
    let config = config(recorder.config());
    let mut events = chat_events(7, 3);
    events[4] =
        events[4].replace(r#""prompt_tokens""#, r#""prompt_tokens_details":{"cache_write_tokens":1},"prompt_tokens""#);
    let provider = Provider::replying(Script::new(events));
    let llm =
        (ChatLayer::new().config(config.clone()), PropagateLayer::new().config(config.clone())).layer(provider.clone());
    Scope::new().session("s").run(fetch(llm, chat_request())).await.unwrap();
    _ = Agent::new("a").config(config).run(async { Err::<(), BoxError>("the reason".into()) }).await;

    let spans = format!("{:?}", recorder.spans());
    let effects = [
        ("spans", !recorder.spans().is_empty()),
        ("genai", spans.contains("gen_ai.provider.name")),
        ("old-names", spans.contains("gen_ai.usage.cache_creation")),
        ("openinference", spans.contains("openinference.span.kind")),
        ("usage", recorder.metered().0 + recorder.billed().0 > 0 || spans.contains("llm.token_count")),
        ("content", spans.contains("Hello")),
        ("event", format!("{:?}", recorder.events()).contains("Hello")),
        ("details", spans.contains("the reason")),
        ("baggage", provider.header("baggage").is_some()),
        ("chunks", recorder.points().iter().any(|point| point.name.contains("time_per_output_chunk"))),
    ];
    effects.iter().filter(|(_, is_seen)| *is_seen).map(|(word, _)| *word).collect::<Vec<_>>().join(" ")
}

/// Uses the process's settings twice, so that a repeated warning would show.
async fn report() -> Value {
    let (first, second) = (effects(|config| config).await, effects(|config| config).await);
    assert_eq!(first, second);
    json!({"effects": first, "error": Config::from_env().err().map(|error| [error.setting().to_owned(), error.to_string()])})
}

#[track_caller]
fn assert_effects(variables: &[(&str, &str)], expected: &str) {
    let quietly = (json!({"effects": expected, "error": null}), Vec::new());
    assert_eq!(child::run(variables, report), quietly, "{variables:?}");
}

#[test]
fn values_are_read_in_any_case_and_with_stray_space() {
    for (name, value, expected) in [
        (DISABLED, " TrUe\r\n", ""),
        (DISABLED, "FALSE ", DEFAULT),
        (CONTENT, "\tspan_only\n", "spans genai usage content"),
        (CONTENT, "Event_Only ", "spans genai usage event"),
        (CONTENT, " span_and_EVENT", "spans genai usage content event"),
        (CONTENT, "no_content\r", DEFAULT),
        (CONTENT, "TRUE\n", "spans genai usage content"),
        (CONTENT, "False", DEFAULT),
        (OLD_CONTENT, " True\r\n", "spans genai usage content"),
        (DETAILS, " TRUE\r\n", "spans genai usage details"),
        (DETAILS, "0\n", DEFAULT),
        (HOSTS, " gateway:4000 ,\r\n API.OpenAI.com,\n", "spans genai usage baggage"),
        (HOSTS, "*.OPENAI.com:443 ", "spans genai usage baggage"),
        (HOSTS, "openai.com, api.openai.com:80", DEFAULT),
        (USAGE, " False\r\n", "spans genai"),
        (USAGE, "TRUE ", DEFAULT),
        (CONVENTIONS, " OpenInference\r\n", "spans openinference usage"),
        (CONVENTIONS, "GenAI , openinference,\n", "spans genai openinference usage"),
        (CONVENTIONS, "GENAI-1.41 ", "spans genai old-names usage"),
        (CHUNKS, " tRUE\r\n", "spans genai usage chunks"),
    ] {
        assert_effects(&[(name, value)], expected);
    }
}

#[test]
fn only_true_disables_and_any_other_word_is_one_warning() {
    for word in ["1", "yes", "ture"] {
        let (report, warnings) = child::run(&[(DISABLED, word)], report);
        assert_eq!(report, json!({"effects": DEFAULT, "error": null}));
        assert!(matches!(&warnings[..], [warning] if warning.contains(DISABLED)), "{warnings:?}");
    }
}

#[test]
fn empty_is_unset() {
    assert_effects(&[], DEFAULT);
    assert_effects(&ALL.map(|name| (name, "")), DEFAULT);
    assert_effects(&ALL.map(|name| (name, " \r\n")), DEFAULT);
}

#[test]
fn the_newer_content_variable_wins_unless_it_is_empty() {
    assert_effects(&[(CONTENT, "false"), (OLD_CONTENT, "true")], DEFAULT);
    assert_effects(&[(CONTENT, " "), (OLD_CONTENT, "true")], "spans genai usage content");
}

#[track_caller]
fn assert_refused(variables: &[(&str, impl AsRef<std::ffi::OsStr>)], problem: &str) {
    let (name, (report, warnings)) = (variables[0].0, child::run(variables, report));
    let error = report["error"][1].as_str().unwrap_or_else(|| panic!("{name} was accepted"));
    assert_eq!((&report["error"][0], &report["effects"]), (&json!(name), &json!(DEFAULT)));
    assert!(error.starts_with(name) && error.contains(problem) && !error.contains("hunter2"), "{error}");
    assert!(matches!(&warnings[..], [warning] if warning.contains(error)), "{warnings:?}");
}

#[test]
fn a_bad_value_is_an_error_or_else_one_warning_and_the_default() {
    for name in [DETAILS, USAGE, CHUNKS] {
        assert_refused(&[(name, "ture\n")], r#""ture" is not one of true, false"#);
    }
    for name in [CONTENT, OLD_CONTENT] {
        assert_refused(&[(name, "all")], r#""all" is not one of NO_CONTENT, SPAN_ONLY"#);
    }
    assert_refused(&[(CONTENT, "off"), (OLD_CONTENT, "true")], r#""off""#);
    assert_refused(&[(HOSTS, "api.openai.com, https://me:hunter2@gateway")], "is a URL");
    assert_refused(&[(HOSTS, "*")], "is not a host name");
    assert_refused(&[(CONVENTIONS, "genai,zipkin")], r#""zipkin" is not one of genai"#);
    assert_refused(&[(CONVENTIONS, "genai,genai-1.41")], "exclude each other");
    #[cfg(unix)]
    for name in ALL.into_iter().filter(|&name| name != DISABLED) {
        assert_refused(&[(name, <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"\xff"))], "UTF-8");
    }
}

#[test]
fn code_wins_over_the_environment() {
    let values = ["true", "SPAN_AND_EVENT", "true", "true", "api.openai.com", "false", "openinference", "true"];
    let (effects, _) = child::run(&ALL.into_iter().zip(values).collect::<Vec<_>>(), async || {
        let enabled = effects(|config| config.enabled(true)).await;
        let all = effects(|config| {
            (config.enabled(true).capture_content(ContentMode::NoContent).capture_error_details(false))
                .internal_hosts(Hosts::default())
                .report_usage(true)
                .conventions(Conventions::GEN_AI)
                .time_per_output_chunk(false)
        });
        json!([enabled, all.await])
    });
    assert_eq!(effects, json!(["spans openinference content event details baggage chunks", DEFAULT]));
}

#[test]
fn installed_settings_reach_layers_that_exist_and_have_none_of_their_own() {
    child::run(&[(DISABLED, "true")], async || {
        let (installed, own) = (Recorder::new(), Recorder::new());
        let early = ChatLayer::new().layer(Provider::billing(7, 3));
        let configured = own.config().enabled(true);
        installed.config().enabled(true).install().unwrap();
        fetch(early, chat_request()).await.unwrap();
        spend(&configured, 1, 1).await.unwrap();
        assert_eq!((installed.billed(), own.billed()), ((7, 3), (1, 1)));

        assert_eq!(own.config().enabled(false).install().unwrap_err().setting(), "Config::install");
        assert!(Config::new().is_enabled() && Config::from_env().unwrap().is_enabled());
        Value::Null
    });
}
