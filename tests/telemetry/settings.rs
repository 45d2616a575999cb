//! Bad settings and secret ones. Nothing is recorded here, so nothing is sent.

use opentelemetry::{
    global,
    trace::{Span, Tracer},
};
use tower_genai::Telemetry;

use crate::app::{self, HEADERS, PROTOCOL, PROTOCOLS};

#[test]
fn a_bad_variable_of_this_crate_is_an_error() {
    app::run(&[("TOWER_GENAI_REPORT_USAGE", "maybe")], || {
        assert_eq!(Telemetry::from_env().unwrap_err().setting(), "TOWER_GENAI_REPORT_USAGE");
        assert!(!global::tracer("app").start("probe").is_recording());
    });
}

#[test]
fn a_bad_setting_in_code_is_named() {
    app::run(&[], || {
        assert_eq!(Telemetry::builder().endpoint("").install().unwrap_err().setting(), "endpoint");
        let error = Telemetry::builder().api_key("SECRET\nmore").install().unwrap_err();
        assert_eq!(error.to_string(), "header: entry 1 has an invalid header value");
    });
}

#[test]
fn debug_output_shows_no_secret() {
    for protocol in PROTOCOLS {
        let output = app::run(&[(HEADERS, "x-key=SECRET"), (PROTOCOL, protocol)], || {
            let builder = Telemetry::builder().endpoint("http://localhost:1/SECRET").api_key("SECRET");
            print!("{builder:?}");
            let telemetry = builder.install().unwrap();
            print!("{telemetry:?}");
            print!("{:?}", (telemetry.tracer_provider(), telemetry.meter_provider(), telemetry.logger_provider()));
        });
        assert!(
            output.stdout.contains("traces to http://localhost:1") && !output.stdout.contains("SECRET"),
            "{output:?}"
        );
    }
}

#[test]
fn localhost_is_the_default_only_when_no_signal_has_an_endpoint() {
    let destinations = |variables| app::run(variables, || print!("{:?}", Telemetry::from_env().unwrap())).stdout;

    assert_eq!(destinations(&[]).matches("to http://localhost:4318").count(), 3);
    let traces_only = destinations(&[("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://localhost:1/v1/traces")]);
    assert!(traces_only.contains(r#"["traces to http://localhost:1"]"#), "{traces_only}");
}
