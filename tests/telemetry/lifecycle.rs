//! Flushing and shutting down, on any runtime and against any backend.

use std::{env, net::TcpListener, sync::Arc, thread, time::Duration};

use http::StatusCode;
use opentelemetry::{KeyValue, global, trace::TraceContextExt, trace::Tracer};
use tokio::runtime::{Builder, Runtime};
use tower::BoxError;
use tower_genai::{
    BudgetStore, Telemetry,
    usage::store::{Backend, Request, Response},
};

use crate::{
    app::{self, ENDPOINT, PROTOCOL, PROTOCOLS},
    collector::{Answer, Collector},
};

fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn a_collector_on_the_same_thread_can_answer() {
    for protocol in PROTOCOLS {
        app::run(&[(PROTOCOL, protocol)], || {
            current_thread().block_on(async {
                let (collector, server) = Collector::bind(Answer::Accept, None);
                tokio::spawn(server);
                let telemetry = Telemetry::builder().endpoint(&collector.url).install().unwrap();
                app::work(&telemetry);
                telemetry.flush().await.unwrap();
                assert_eq!(collector.names(), ["done", "jobs", "work"]);

                global::tracer("app").in_span("last", |_| {});
                tokio::spawn(telemetry.shutdown()).await.unwrap().unwrap();
                assert!(collector.names().contains(&"last".to_owned()));
            });
        });
    }
}

#[test]
fn exported_spans_are_freed_when_the_process_is_idle_and_at_shutdown() {
    for (delay, shuts_down) in [("0", "no"), ("20", "no"), ("3600000", "yes")] {
        app::run_quietly(&[("OTEL_BSP_SCHEDULE_DELAY", delay), ("SHUTS_DOWN", shuts_down)], || {
            let collector = Collector::start(Answer::Accept);
            let telemetry = app::exporting_to(&collector).install().unwrap();
            let prompt = Arc::<str>::from("Hello");
            let attribute = KeyValue::new("prompt", Arc::clone(&prompt));
            global::tracer("app").in_span("work", |context| context.span().set_attribute(attribute));
            telemetry.blocking_flush().unwrap();
            assert_eq!(app::spans_with(&collector, "prompt"), 1);

            // The application's clone keeps the queue alive.
            let _provider = telemetry.tracer_provider().cloned();
            if env::var("SHUTS_DOWN").unwrap() == "yes" {
                telemetry.blocking_shutdown().unwrap();
            }
            let mut waits = (0..3_000).map(|_| thread::sleep(Duration::from_millis(10)));
            assert!(waits.any(|()| Arc::strong_count(&prompt) == 1));
        });
    }
}

#[test]
fn blocking_and_dropping_are_safe_on_a_runtime() {
    for (protocol, runtime) in PROTOCOLS.iter().flat_map(|protocol| [(protocol, "current"), (protocol, "multi")]) {
        let collector = Collector::start(Answer::Accept);
        let output = app::run(&[(ENDPOINT, &collector.url), (PROTOCOL, protocol), ("RUNTIME", runtime)], || {
            let is_multi = env::var("RUNTIME").unwrap() == "multi";
            let runtime = if is_multi { Runtime::new().unwrap() } else { current_thread() };
            runtime.block_on(async {
                let telemetry = Telemetry::from_env().unwrap();
                app::work(&telemetry);
                telemetry.blocking_flush().unwrap();
                global::tracer("app").in_span("last", |_| {});
            });
        });
        assert_eq!(output.stderr, "");
        assert_eq!(collector.export_of("work").names, ["work"]);
        assert_eq!(collector.export_of("last").names, ["last"]);
    }
}

#[test]
fn exports_outlive_the_runtime_of_the_set_up() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(Answer::Accept);
        app::run(&[(ENDPOINT, &collector.url), (PROTOCOL, protocol)], || {
            let telemetry = current_thread().block_on(async { Telemetry::from_env().unwrap() });
            app::work(&telemetry);
            telemetry.blocking_shutdown().unwrap();
        });
        assert_eq!(collector.names(), ["done", "jobs", "work"]);
    }
}

#[test]
fn a_backend_for_traces_only_causes_one_warning_and_no_error() {
    for protocol in PROTOCOLS {
        for status in [StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED] {
            let collector = Collector::start(Answer::TracesOnly(status));
            let output = app::run(&[(ENDPOINT, &collector.url), (PROTOCOL, protocol)], || {
                let telemetry = Telemetry::from_env().unwrap();
                app::chats(1, 10);
                telemetry.blocking_flush().unwrap();
                app::chats(1, 10);
                telemetry.blocking_shutdown().unwrap();
            });
            assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
            assert!(output.stderr.contains("takes no metrics") && output.stderr.contains("OTEL_METRICS_EXPORTER=none"));
            assert_eq!(collector.accepted(|export| &export.names), ["chat gpt-4o-mini"; 2]);
        }
    }
}

#[test]
fn refused_traces_are_an_error() {
    for protocol in PROTOCOLS {
        let collector = Collector::start(Answer::Refuse(StatusCode::NOT_FOUND));
        let error = app::run(&[(ENDPOINT, &collector.url), (PROTOCOL, protocol)], app::failing).stdout;

        assert!(error.starts_with(&format!("could not export traces: {}: ", collector.url)), "{error}");
        assert!(error.contains(if *protocol == "grpc" { "Unimplemented" } else { "HTTP 404 Not Found" }), "{error}");
        assert!(!error.contains("metrics"), "{error}");
    }
}

#[test]
fn a_wrong_endpoint_for_metrics_alone_is_an_error() {
    let collector = Collector::start(Answer::Refuse(StatusCode::NOT_FOUND));
    let error =
        app::run(&[("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", &format!("{}/metrics", collector.url))], app::failing);
    assert_eq!(
        error.stdout,
        format!("could not export metrics: {}: 1 data point refused (HTTP 404 Not Found)", collector.url)
    );
}

#[test]
fn a_redirect_is_not_followed() {
    let collector = Collector::start(Answer::Refuse(StatusCode::TEMPORARY_REDIRECT));
    let error = app::run(&[(ENDPOINT, &collector.url)], app::failing).stdout;
    assert!(error.contains("HTTP 307"), "{error}");
    assert!(collector.exports().iter().all(|export| export.target.starts_with("/v1/")));
}

#[test]
fn dropping_says_what_was_lost() {
    let collector = Collector::start(Answer::Refuse(StatusCode::UNAUTHORIZED));
    let output = app::run(&[(ENDPOINT, &collector.url)], || {
        let _telemetry = Telemetry::from_env().unwrap();
        global::tracer("app").in_span("work", |_| {});
    });
    let expected =
        format!("tower-genai: could not export traces: {}: 1 span refused (HTTP 401 Unauthorized)", collector.url);
    assert!(output.stderr.starts_with(&expected) && output.stderr.lines().count() == 1, "{output:?}");
}

#[test]
fn a_broken_connection_is_named_without_its_secrets() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));

    for protocol in PROTOCOLS {
        let error = app::run(&[(ENDPOINT, &format!("{origin}/SECRET?key=SECRET")), (PROTOCOL, protocol)], app::failing);
        assert!(error.stdout.contains(&format!("traces: {origin}: ")), "{error:?}");
        assert!(!error.stdout.contains("SECRET"), "{error:?}");
    }
}

#[test]
fn a_stalled_backend_blocks_neither_calls_nor_shutdown() {
    let collector = Collector::start(Answer::Never);
    let variables = [
        (ENDPOINT, collector.url.as_str()),
        ("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL", PROTOCOLS[PROTOCOLS.len() - 1]),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
    ];
    let output = app::run(&variables, || {
        // Anything that waits for the backend waits for an hour.
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_secs(60));
            std::process::exit(1);
        });
        let telemetry = Telemetry::builder().flush_timeout(Duration::from_secs(3)).install().unwrap();
        (0..5_000).for_each(|_| app::work(&telemetry));
        print!("{}", telemetry.blocking_shutdown().unwrap_err());
    });
    for items in ["5000 spans", "5000 log records", "1 data point"] {
        assert!(output.stdout.contains(&format!("{items} undelivered at shutdown (timed out)")), "{output:?}");
    }
}

/// Shuts down with a budget store that is down, and gives the error and the warnings.
fn shut_down_with_no_store(collector: &Collector) -> app::Output {
    struct Down;

    impl Backend for Down {
        fn name(&self) -> String {
            "the store".to_owned()
        }

        fn exchange(&mut self, _: &Request) -> Result<Response, BoxError> {
            Err("no answer".into())
        }
    }

    app::run(&[(ENDPOINT, &collector.url)], || {
        let _store = BudgetStore::new(Down).unwrap();
        let telemetry = Telemetry::builder().flush_timeout(Duration::from_secs(3)).install().unwrap();
        app::work(&telemetry);
        print!("{}", current_thread().block_on(telemetry.shutdown()).unwrap_err());
    })
}

#[test]
fn a_store_that_is_down_leaves_time_for_the_export() {
    let collector = Collector::start(Answer::After(Duration::from_millis(100)));
    let error = shut_down_with_no_store(&collector).stdout;
    assert!(error.starts_with("could not export what was spent: ") && !error.contains(&collector.url), "{error}");
    assert_eq!(collector.names(), ["done", "jobs", "work"]);
}

#[test]
fn the_drop_that_ends_a_shutdown_does_not_wait_for_a_store_again() {
    let output = shut_down_with_no_store(&Collector::start(Answer::Accept));
    assert!(output.stdout.contains("what was spent") && !output.stderr.contains("what was spent"), "{output:?}");
}

#[test]
fn what_is_undelivered_is_counted_with_a_store_down_too() {
    let error = shut_down_with_no_store(&Collector::start(Answer::Never)).stdout;
    assert!(error.contains("what was spent") && error.contains("1 span undelivered at shutdown"), "{error}");
}
