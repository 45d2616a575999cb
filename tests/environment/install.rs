//! Installed settings apply to a `Config` that was made before them, as far as it has not chosen otherwise.

use serde_json::json;
use tower_genai::{Agent, Config, ContentMode};

use crate::{child, support::*};

#[test]
fn an_installed_opt_out_covers_a_config_whose_setter_ran_earlier() {
    let result = child::run(&[("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", "SPAN_ONLY")], async || {
        let recorder = Recorder::new();
        let early = recorder.config();
        let from_env = Config::from_env().unwrap().tracer_provider(&recorder.tracer_provider);
        let has_content = || recorder.take_spans().iter().any(|span| format!("{span:?}").contains("Hello"));
        spend(&early, 7, 3).await.unwrap();
        let mut seen = vec![has_content()];

        Config::new().capture_content(ContentMode::NoContent).install().unwrap();
        for config in [early.clone(), early.count_usage(true), from_env] {
            spend(&config, 7, 3).await.unwrap();
            Agent::new("a").config(config).run(spend(&Config::new(), 7, 3)).await.unwrap();
            assert_eq!(recorder.billed(), (14, 6));
            seen.push(has_content());
        }
        json!(seen)
    });
    assert_eq!(result, (json!([true, false, false, false]), vec![]));
}

#[test]
fn installed_names_of_errors_apply_beside_those_of_an_earlier_config() {
    let result = child::run::<&str>(&[], async || {
        let recorder = Recorder::new();
        let early = recorder.config().error_type(|_: &std::fmt::Error| "format");
        Config::new().error_type(|_: &std::num::ParseIntError| "number").install().unwrap();
        Agent::new("a").config(early.clone()).run_sync(|| "x".parse::<u8>()).unwrap_err();
        Agent::new("a").config(early).run_sync(|| Err::<(), _>(std::fmt::Error)).unwrap_err();
        json!(Vec::from_iter(recorder.spans().iter().map(Span::error_type)))
    });
    assert_eq!(result, (json!(["number", "format"]), vec![]));
}
