//! What each kind of reply does to the spans, and what the application hears of it.

use std::{
    collections::HashSet,
    sync::{OnceLock, mpsc},
    thread,
    time::Duration,
};

use http::StatusCode;
use opentelemetry::{global, trace::Tracer};
use tower_genai::{Config, Telemetry};

use crate::{
    app::{self, HEADERS, PROTOCOL, PROTOCOLS, chats, exporting_to},
    collector::{Answer, Collector, Pause},
};

const NO_METRICS: (&str, &str) = ("OTEL_METRICS_EXPORTER", "none");

/// Makes three calls and shuts down. Gives how many spans were lost, and the error.
fn three_calls(collector: &Collector) -> (u64, String) {
    let telemetry = exporting_to(collector).install().unwrap();
    chats(3, 10);
    telemetry.blocking_shutdown().map_or_else(|error| (error.lost_spans(), error.to_string()), |()| Default::default())
}

/// Runs `app` for each protocol, and gives the warnings of each run.
fn warnings(variables: &[(&str, &str)], app: impl Fn()) -> Vec<String> {
    let run = |protocol: &&str| app::run(&[variables, &[(PROTOCOL, protocol), NO_METRICS]].concat(), &app).stderr;
    PROTOCOLS.iter().map(run).collect()
}

#[test]
fn a_sign_in_page_is_no_acceptance() {
    let warnings = warnings(&[], || {
        for (content_type, page) in
            [("Text/HTML; charset=utf-8", "\n<!DOCTYPE html><title>Sign in</title>"), ("text/plain", "\u{feff}<html>")]
        {
            assert_eq!(three_calls(&Collector::start(Answer::Say(200, content_type, page.as_bytes()))).0, 3);
        }
    });
    assert!(warnings.iter().all(|warning| warning.contains("3 spans refused (")), "{warnings:?}");
    assert!(warnings[0].contains("HTTP 200 OK with a web page"), "{warnings:?}");
}

#[test]
fn a_rejection_in_json_is_counted_and_other_bodies_are_an_acceptance() {
    let output = app::run(&[NO_METRICS], || {
        for (content_type, body, lost) in [
            ("application/json", r#"{"partialSuccess":{"rejectedSpans":"2","errorMessage":"too old"}}"#, 2),
            ("application/json", r#" {"partial_success": {"rejected_spans": 1}}"#, 1),
            ("application/json", r#"{"partialSuccess":{"rejectedSpans":9}}"#, 3),
            ("application/json", r#"{"partialSuccess":{"errorMessage":"upgrade soon"}}"#, 0),
            ("application/json", r#"{"partialSuccess":{}}"#, 0),
            ("application/json", "{}", 0),
            ("text/html", "OK", 0),
            ("text/html", "", 0),
        ] {
            assert_eq!(
                three_calls(&Collector::start(Answer::Say(200, content_type, body.as_bytes()))).0,
                lost,
                "{body}"
            );
        }
    });
    assert!(output.stderr.contains("2 spans rejected by the backend (too old)"), "{output:?}");
    assert!(output.stderr.contains("took the traces, and says: upgrade soon"), "{output:?}");
}

#[test]
fn a_span_that_the_backend_chokes_on_takes_no_other_with_it() {
    let warnings = warnings(&[], || {
        for position in [0, 700, 1_001] {
            let collector = Collector::start(Answer::Choke("poison"));
            let telemetry = exporting_to(&collector).install().unwrap();
            for index in 0..=1_001 {
                global::tracer("app").in_span(if index == position { "poison" } else { "good" }, |_| {});
            }
            assert_eq!(telemetry.blocking_shutdown().unwrap_err().lost_spans(), 1);
            let spans = collector.accepted(|export| &export.spans);
            assert_eq!([spans.len(), spans.iter().map(|span| &span.span_id).collect::<HashSet<_>>().len()], [1_001; 2]);
        }
    });
    assert!(warnings.iter().all(|warning| warning.contains(": 1 span ")), "{warnings:?}");
}

#[test]
fn a_span_that_the_backend_chokes_on_is_given_up_while_the_application_runs() {
    warnings(&[("OTEL_BSP_SCHEDULE_DELAY", "0")], || {
        let collector = Collector::start(Answer::Choke("poison"));
        let telemetry = exporting_to(&collector).flush_timeout(Duration::from_millis(500)).install().unwrap();
        global::tracer("app").in_span("poison", |_| {});
        let mut errors = (0..120).map(|_| {
            chats(1, 10);
            telemetry.blocking_flush().unwrap_err()
        });
        let error = errors.find(|error| error.lost_spans() > 0).unwrap();
        assert!(error.lost_spans() == 1 && error.to_string().contains("1 span refused ("), "{error}");
    });
}

#[test]
fn a_backend_slower_than_the_timeout_gets_one_copy() {
    warnings(&[("OTEL_EXPORTER_OTLP_TIMEOUT", " 1000 ")], || {
        let collector = Collector::start(Answer::After(Duration::from_secs(60)));
        let (_, error) = three_calls(&collector);
        assert!(error.ends_with(": 3 spans sent and never acknowledged (timed out)"), "{error}");
        assert_eq!(collector.names().len(), 3);
    });
}

#[test]
fn shutdown_waits_for_a_backend_that_answers_within_the_timeout() {
    app::run_quietly(&[], || {
        let collector = Collector::start(Answer::After(Duration::from_secs(6)));
        assert_eq!(three_calls(&collector), (0, String::new()));
        assert_eq!(collector.accepted(|export| &export.spans).len(), 3);
        assert!(!collector.accepted(|export| &export.metrics).is_empty());
    });
}

/// Checks that the second request is the last, and comes no sooner than the backend asked.
fn assert_pause_is_kept(status: StatusCode, pause: Pause) {
    let collector = Collector::start(Answer::Throttle(status, pause));
    assert_eq!(three_calls(&collector), (0, String::new()));
    let (Pause::Seconds(seconds) | Pause::Date(seconds), exports) = (pause, collector.exports());
    assert_eq!(exports.len(), 2);
    assert!(exports[1].received.unwrap() - exports[0].received.unwrap() >= Duration::from_secs(seconds));
    assert_eq!(collector.accepted(|export| &export.spans).len(), 3);
}

#[test]
fn shutdown_waits_out_a_pause() {
    app::run_quietly(&[NO_METRICS], || assert_pause_is_kept(StatusCode::TOO_MANY_REQUESTS, Pause::Seconds(6)));
}

#[test]
fn a_pause_is_kept_as_a_date_and_on_a_502() {
    app::run_quietly(&[NO_METRICS], || {
        assert_pause_is_kept(StatusCode::SERVICE_UNAVAILABLE, Pause::Date(1));
        assert_pause_is_kept(StatusCode::BAD_GATEWAY, Pause::Seconds(1));
    });
}

#[test]
fn a_pause_longer_than_the_timeout_is_kept() {
    app::run_quietly(&[NO_METRICS, ("OTEL_EXPORTER_OTLP_TIMEOUT", "2000")], || {
        assert_pause_is_kept(StatusCode::TOO_MANY_REQUESTS, Pause::Seconds(3));
    });
}

#[test]
fn a_pause_that_outlasts_the_shutdown_is_kept_too() {
    warnings(&[], || {
        let collector = Collector::start(Answer::Throttle(StatusCode::TOO_MANY_REQUESTS, Pause::Seconds(60)));
        assert_eq!(three_calls(&collector).0, 3);
        thread::sleep(Duration::from_millis(300));
        assert_eq!(collector.exports().len(), 1);
    });
}

#[cfg(feature = "otlp-grpc")]
#[test]
fn exhaustion_with_no_pause_is_final_over_grpc() {
    app::run(&[(PROTOCOL, "grpc"), NO_METRICS], || {
        let collector = Collector::start(Answer::Refuse(StatusCode::INSUFFICIENT_STORAGE));
        let (_, error) = three_calls(&collector);
        assert!(error.ends_with("3 spans refused (gRPC ResourceExhausted: no quota)"), "{error}");
        assert_eq!(collector.exports().len(), 1);
    });
}

#[test]
fn a_refusal_is_explained_without_the_key() {
    const EXPLAINED: &str = r#": the key "***" has no project)"#;
    let warnings = warnings(&[(HEADERS, "authorization=Bearer%20sk-SECRET")], || {
        let (lost, error) = three_calls(&Collector::start(Answer::Refuse(StatusCode::BAD_REQUEST)));
        assert!(lost == 3 && error.ends_with(EXPLAINED), "{error}");
    });
    assert!(warnings.iter().all(|warning| warning.contains(EXPLAINED)), "{warnings:?}");
}

#[test]
fn a_refusal_in_json_or_text_is_explained_on_one_line() {
    app::run(&[NO_METRICS], || {
        for (content_type, body, explanation) in [
            ("application/json", r#"{"code":3,"message":"no\u001b[2J\nproject"}"#, ": no�[2J�project"),
            ("application/json", r#"{"error":{"message":"no project"}}"#, ": no project"),
            ("text/plain", "no project\r\n", ": no project"),
            ("text/html", "<html><h1>Bad Request</h1></html>", ""),
        ] {
            let (_, error) = three_calls(&Collector::start(Answer::Say(400, content_type, body.as_bytes())));
            assert!(error.ends_with(&format!("(HTTP 400 Bad Request{explanation})")), "{error}");
        }
    });
}

#[test]
fn a_connection_that_falls_silent_is_replaced() {
    warnings(&[("OTEL_EXPORTER_OTLP_TIMEOUT", "1000")], || {
        let collector = Collector::start(Answer::Accept);
        let telemetry = exporting_to(&collector).install().unwrap();
        chats(1, 10);
        telemetry.blocking_flush().unwrap();
        collector.set(Answer::Freeze);
        chats(2, 10);
        assert_eq!(telemetry.blocking_flush().unwrap_err().lost_spans(), 2);

        collector.set(Answer::Accept);
        chats(50, 10);
        let lost = telemetry.blocking_shutdown().unwrap_err().lost_spans();
        assert!(lost <= 3 && collector.names().len() as u64 + lost == 53, "{lost}");
    });
}

#[test]
fn a_backend_that_hangs_costs_one_span_for_each_further_timeout() {
    warnings(&[("OTEL_EXPORTER_OTLP_TIMEOUT", "300")], || {
        let collector = Collector::start(Answer::Never);
        let telemetry = exporting_to(&collector).flush_timeout(Duration::from_secs(1)).install().unwrap();
        chats(1, 10);
        telemetry.blocking_flush().unwrap_err();
        chats(100, 10);
        assert!(telemetry.blocking_flush().unwrap_err().lost_spans() < 20);
        assert!(collector.exports().iter().all(|export| export.spans.len() == 1));
    });
}

#[test]
fn requests_are_large_again_after_a_spell_of_too_large() {
    warnings(&[], || {
        let collector = Collector::start(Answer::UpTo(0));
        let telemetry = exporting_to(&collector).install().unwrap();
        chats(4, 10);
        assert_eq!(telemetry.blocking_flush().unwrap_err().lost_spans(), 4);
        collector.set(Answer::Accept);
        chats(1_000, 10);
        assert_eq!(telemetry.blocking_shutdown().unwrap_err().lost_spans(), 4);
        assert!(collector.exports().iter().filter(|export| export.is_accepted).count() < 20);
    });
}

#[test]
fn a_warning_hook_may_flush() {
    app::run(&[NO_METRICS], || {
        static TELEMETRY: OnceLock<Telemetry> = OnceLock::new();
        let (sender, flushed) = mpsc::channel();
        Config::new()
            .on_warning(move |_| _ = sender.send(TELEMETRY.get().map(Telemetry::blocking_flush)))
            .install()
            .unwrap();
        let collector = Collector::start(Answer::Refuse(StatusCode::BAD_REQUEST));
        let telemetry = exporting_to(&collector).flush_timeout(Duration::from_secs(1)).install().unwrap();
        let telemetry = TELEMETRY.get_or_init(|| telemetry);
        chats(1, 10);
        telemetry.blocking_flush().unwrap_err();
        assert_eq!(flushed.iter().flatten().next().unwrap().unwrap_err().lost_spans(), 1);
    });
}
