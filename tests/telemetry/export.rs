//! What reaches the collector.

use std::env;

use futures_util::FutureExt;
use opentelemetry::{
    KeyValue, global,
    trace::{TraceContextExt, Tracer},
};
use tower::BoxError;
use tower_genai::{
    ModelCall, Scope, Telemetry,
    model::{ModelResponse, Usage},
};

use crate::{
    app::{self, ENDPOINT, HEADERS, PROTOCOL, PROTOCOLS},
    collector::{Answer, Collector, texts},
};

#[test]
fn every_signal_arrives_over_every_protocol() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(Answer::Accept);
        let variables = [
            (ENDPOINT, collector.url.as_str()),
            (PROTOCOL, protocol),
            (HEADERS, "authorization=Basic%20YQ==, x-team = red,"),
            ("OTEL_SERVICE_NAME", " acme "),
            ("OTEL_RESOURCE_ATTRIBUTES", "service.name=loses, region=north%2Ceast"),
        ];
        let output = app::run(&variables, app::ordinary);

        assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("", ""));
        assert_eq!(collector.names(), ["done", "jobs", "work"]);
        for export in collector.exports() {
            let content_type = if *protocol == "grpc" { "application/grpc" } else { "application/x-protobuf" };
            assert_eq!(export.headers["content-type"], content_type);
            assert_eq!(export.headers.get_all("authorization").iter().collect::<Vec<_>>(), ["Basic YQ=="]);
            assert_eq!(export.headers["x-team"], "red");
            assert_eq!(export.resource["service.name"], "acme");
            assert_eq!(export.resource["region"], "north,east");
        }
    }
}

#[test]
fn code_wins_over_the_environment() {
    for protocol in PROTOCOLS {
        let (chosen, other) = (Collector::start(Answer::Accept), Collector::start(Answer::Accept));
        let variables = [
            ("CHOSEN", chosen.url.as_str()),
            (ENDPOINT, &other.url),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &other.url),
            (PROTOCOL, protocol),
            (HEADERS, "Authorization=old,x-team=old,x-kept=yes"),
            ("OTEL_SERVICE_NAME", "old"),
            ("OTEL_RESOURCE_ATTRIBUTES", "region=old"),
        ];
        app::run(&variables, || {
            let builder = Telemetry::builder().endpoint(env::var("CHOSEN").unwrap()).service_name("acme");
            let builder = builder.resource_attribute("region", "north").api_key("k%41\n").header("X-Team", "red");
            app::work(&builder.install().unwrap());
        });

        assert!(other.exports().is_empty());
        assert_eq!(chosen.names(), ["done", "jobs", "work"]);
        for export in chosen.exports() {
            assert_eq!(export.headers.get_all("authorization").iter().collect::<Vec<_>>(), ["Bearer k%41"]);
            assert_eq!([&export.headers["x-team"], &export.headers["x-kept"]], ["red", "yes"]);
            assert_eq!([&export.resource["service.name"], &export.resource["region"]], ["acme", "north"]);
        }
    }
}

#[test]
fn a_signals_own_variables_win() {
    let (common, metrics) = (Collector::start(Answer::Accept), Collector::start(Answer::Accept));
    let variables = [
        (ENDPOINT, common.url.as_str()),
        (HEADERS, "x-key=common"),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", &format!("{}/my-metrics", metrics.url)),
        ("OTEL_EXPORTER_OTLP_METRICS_HEADERS", "x-own=1"),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", " "),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", ""),
        ("OTEL_LOGS_EXPORTER", " None "),
    ];
    app::run(&variables, app::ordinary);

    assert_eq!(common.names(), ["work"]);
    assert_eq!(common.export_of("work").headers["x-key"], "common");
    let export = metrics.export_of("jobs");
    assert_eq!(export.target, "/my-metrics");
    assert!(export.headers.contains_key("x-own") && !export.headers.contains_key("x-key"));
}

#[test]
fn the_signals_path_is_added_to_a_base_url() {
    for (base, expected) in [
        ("", "/v1/logs"),
        ("/ ", "/v1/logs"),
        ("/api/otel/", "/api/otel/v1/logs"),
        ("/v1/traces", "/v1/logs"),
        ("/in?key=1", "/in/v1/logs?key=1"),
    ] {
        let collector = Collector::start(Answer::Accept);
        app::run(&[(ENDPOINT, &format!(" {}{base}", collector.url))], app::ordinary);
        assert_eq!(collector.export_of("done").target, expected);
    }
}

#[test]
fn exports_are_compressed_on_request() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(Answer::Accept);
        let variables = [
            (ENDPOINT, collector.url.as_str()),
            (PROTOCOL, &protocol.to_uppercase()),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", " GZip "),
            ("OTEL_EXPORTER_OTLP_LOGS_COMPRESSION", "none"),
        ];
        app::run(&variables, app::ordinary);

        let header = if *protocol == "grpc" { "grpc-encoding" } else { "content-encoding" };
        assert_eq!(collector.export_of("work").headers[header], "gzip");
        assert!(!collector.export_of("done").headers.contains_key(header));
    }
}

#[cfg(feature = "otlp-grpc")]
#[test]
fn a_grpc_endpoint_needs_no_scheme() {
    let collector = Collector::start(Answer::Accept);
    let authority = collector.url.trim_start_matches("http://");
    app::run(&[(ENDPOINT, authority), (PROTOCOL, "grpc"), ("OTEL_EXPORTER_OTLP_INSECURE", "True")], app::ordinary);
    assert_eq!(collector.names(), ["done", "jobs", "work"]);
}

#[test]
fn the_sampler_leaves_other_signals_alone() {
    let collector = Collector::start(Answer::Accept);
    let sampler = ("OTEL_TRACES_SAMPLER", " ParentBased_TraceIdRatio");
    app::run(&[(ENDPOINT, &collector.url), sampler, ("OTEL_TRACES_SAMPLER_ARG", "0 ")], app::ordinary);
    assert_eq!(collector.names(), ["done", "jobs"]);
}

#[test]
fn the_layers_find_the_providers_and_both_processors_are_installed() {
    const INPUT: &str = "gen_ai.usage.input_tokens";
    let collector = Collector::start(Answer::Accept);
    app::run(&[(ENDPOINT, &collector.url), ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", "event_only")], || {
        let _telemetry = Telemetry::from_env().unwrap();
        let chat = async {
            ModelCall::current().response(ModelResponse::default().usage(Usage::new(7, 1)));
            Ok::<_, BoxError>(())
        };
        let agent = async {
            global::tracer("framework").in_span("agent", |cx| {
                ModelCall::chat("local", "tiny").run(chat).now_or_never().unwrap().unwrap();
                cx.span().set_attribute(KeyValue::new(INPUT, 10));
            });
        };
        Scope::new().attribute("project", "atlas").run(agent).now_or_never().unwrap();
    });

    let spans = collector.export_of("agent").spans;
    for (name, tokens) in [("agent", "3"), ("chat tiny", "7")] {
        let attributes = texts(&spans.iter().find(|span| span.name == name).unwrap().attributes);
        assert_eq!([&attributes[INPUT], &attributes["project"]], [tokens, "atlas"]);
    }
    for name in ["gen_ai.client.inference.usage.input_tokens", "gen_ai.client.inference.operation.details"] {
        assert!(collector.names().contains(&name.to_owned()), "{name}");
    }
}

#[test]
fn each_process_has_an_instance_id_of_its_own_unless_it_is_given_one() {
    let ids = ["", "", "service.instance.id=pod-7"].map(|attributes| {
        let collector = Collector::start(Answer::Accept);
        app::run(&[(ENDPOINT, &collector.url), ("OTEL_RESOURCE_ATTRIBUTES", attributes)], app::ordinary);
        let [of_span, others @ ..] =
            ["work", "jobs", "done"].map(|name| collector.export_of(name).resource["service.instance.id"].clone());
        assert_eq!(others, [of_span.as_str(); 2]);
        of_span
    });
    assert!(ids[0] != ids[1] && ids[0].len() == 36 && ids[2] == "pod-7", "{ids:?}");
}
