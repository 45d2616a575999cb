//! What is given up first, and how the application learns of it.

use std::{
    collections::BTreeMap,
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use http::StatusCode;
use opentelemetry::{
    KeyValue, global,
    logs::{LogRecord, Logger, LoggerProvider},
    trace::{Span, Tracer},
};
use opentelemetry_proto::tonic::metrics::v1::{metric::Data, number_data_point::Value};
use tower_genai::Config;

use crate::{
    app::{self, CAPTURE, INPUT_MESSAGES, INPUT_TOKENS, PROTOCOL, PROTOCOLS, chats, exporting_to, spans_with},
    collector::{Answer, Collector, texts},
};

/// The latest value of each series of the loss metric, by `signal/reason`.
fn metered(collector: &Collector) -> BTreeMap<String, u64> {
    let metrics = collector.accepted(|export| &export.metrics);
    let lost = metrics.into_iter().filter(|metric| metric.name == "tower_genai.telemetry.lost");
    let points = lost.flat_map(|metric| match metric.data {
        Some(Data::Sum(sum)) => sum.data_points,
        other => panic!("{other:?}"),
    });
    let series = points.map(|point| {
        let (labels, Some(Value::AsInt(count))) = (texts(&point.attributes), point.value) else { panic!("{point:?}") };
        (format!("{}/{}", labels["tower_genai.telemetry.signal"], labels["tower_genai.telemetry.reason"]), count as u64)
    });
    series.collect()
}

/// Runs `app` for each protocol, and checks that it gives one warning of loss.
#[track_caller]
fn run_losing(variables: &[(&str, &str)], app: impl Fn()) {
    for protocol in PROTOCOLS {
        let output = app::run(&[variables, &[(PROTOCOL, protocol)]].concat(), &app);
        assert!(output.stderr.starts_with("tower-genai: telemetry is being lost: "), "{output:?}");
        assert!(output.stderr.lines().count() == 1, "{output:?}");
    }
}

fn plain_spans(count: usize) {
    (0..count).for_each(|_| global::tracer("app").in_span("plain", |_| {}));
}

#[test]
fn content_is_shed_before_any_span() {
    run_losing(&[(CAPTURE, "span_and_event")], || {
        let collector = Collector::start(Answer::HangUp);
        let telemetry = exporting_to(&collector).max_queue_bytes(1 << 20).install().unwrap();
        plain_spans(100);
        chats(200, 20_000);
        collector.set(Answer::Accept);

        let error = telemetry.blocking_shutdown().unwrap_err();
        assert_eq!([error.lost_spans(), error.lost_log_records()], [0, 0]);
        assert_eq!(collector.accepted(|export| &export.spans).len(), 300);
        assert_eq!([spans_with(&collector, INPUT_TOKENS), collector.accepted(|export| &export.logs).len()], [200; 2]);
        let (whole, metered) = (spans_with(&collector, INPUT_MESSAGES) as u64, metered(&collector));
        assert!((1..100).contains(&whole), "{whole}");
        assert_eq!(metered["traces/content_shed"], 200 - whole);
        assert_eq!(error.stripped_of_content(), metered["traces/content_shed"] + metered["logs/content_shed"]);
    });
}

#[test]
fn an_item_that_is_stripped_for_the_console_too_is_counted_and_marked_once() {
    const MARK: &str = "tower_genai.content.truncated";
    run_losing(&[], || {
        let collector = Collector::start(Answer::Accept);
        let telemetry = exporting_to(&collector).console().max_queue_bytes(64 << 10).install().unwrap();
        global::tracer("app").start("large").set_attribute(KeyValue::new("text", "x".repeat(100_000)));
        let logger = telemetry.logger_provider().unwrap().logger("app");
        let mut record = logger.create_log_record();
        record.add_attribute("text", "x".repeat(100_000));
        record.add_attribute(MARK, true);
        logger.emit(record);

        assert_eq!(telemetry.blocking_shutdown().unwrap_err().stripped_of_content(), 2);
        let record = collector.accepted(|export| &export.logs).remove(0);
        assert_eq!(Vec::from_iter(record.attributes.iter().map(|attribute| &attribute.key)), [MARK]);
    });
}

#[test]
fn spans_with_usage_are_the_last_to_go() {
    run_losing(&[], || {
        let collector = Collector::start(Answer::HangUp);
        let telemetry = exporting_to(&collector).max_queue_bytes(512 << 10).install().unwrap();
        for _ in 0..100 {
            chats(1, 10);
            plain_spans(50);
        }
        collector.set(Answer::Accept);

        let lost = telemetry.blocking_shutdown().unwrap_err().lost_spans();
        assert_eq!(spans_with(&collector, INPUT_TOKENS), 100);
        assert_eq!(collector.accepted(|export| &export.spans).len() as u64 + lost, 5_100);
        assert_eq!(metered(&collector), [("traces/queue_full".to_owned(), lost)].into());
    });
}

#[test]
fn spans_with_usage_are_the_last_to_go_from_a_long_queue_too() {
    run_losing(&[("OTEL_BSP_MAX_QUEUE_SIZE", "3000")], || {
        let collector = Collector::start(Answer::HangUp);
        let telemetry = exporting_to(&collector).install().unwrap();
        for _ in 0..100 {
            chats(1, 10);
            plain_spans(100);
        }
        collector.set(Answer::Accept);

        let lost = telemetry.blocking_shutdown().unwrap_err().lost_spans();
        assert_eq!(spans_with(&collector, INPUT_TOKENS), 100);
        assert_eq!(collector.accepted(|export| &export.spans).len() as u64 + lost, 10_100);
    });
}

#[test]
fn a_full_queue_counts_spans_and_events_exactly() {
    run_losing(&[(CAPTURE, "event_only")], || {
        let collector = Collector::start(Answer::HangUp);
        let telemetry = exporting_to(&collector).max_queue_bytes(128 << 10).install().unwrap();
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| chats(250, 10)))));
        collector.set(Answer::Accept);

        let error = telemetry.blocking_shutdown().unwrap_err();
        assert!(error.lost_spans() > 500 && error.lost_log_records() > 500, "{error}");
        assert_eq!(collector.accepted(|export| &export.spans).len() as u64 + error.lost_spans(), 1_000);
        assert_eq!(collector.accepted(|export| &export.logs).len() as u64 + error.lost_log_records(), 1_000);
    });
}

#[test]
fn what_the_backend_rejects_is_counted_and_not_sent_again() {
    run_losing(&[(CAPTURE, "event_only"), ("OTEL_BLRP_SCHEDULE_DELAY", "60000")], || {
        let collector = Collector::start(Answer::Reject(2));
        let telemetry = exporting_to(&collector).install().unwrap();
        chats(5, 10);

        let error = telemetry.blocking_shutdown().unwrap_err();
        assert_eq!([error.lost_spans(), error.lost_log_records(), error.lost_data_points()], [2; 3]);
        assert!(error.to_string().contains("2 spans rejected by the backend (too old)"), "{error}");
        assert_eq!(metered(&collector), [("logs/rejected".to_owned(), 2), ("traces/rejected".to_owned(), 2)].into());
        assert_eq!(collector.accepted(|export| &export.spans).len(), 5);
    });
}

#[test]
fn a_later_success_does_not_erase_a_loss() {
    run_losing(&[], || {
        let collector = Collector::start(Answer::RefuseOnce(StatusCode::UNAUTHORIZED));
        let telemetry = exporting_to(&collector).install().unwrap();
        chats(3, 10);
        let first = telemetry.blocking_flush().unwrap_err();
        assert_eq!(first.lost_spans(), 3);

        chats(4, 10);
        assert_eq!(telemetry.blocking_flush().unwrap_err(), first);
        assert_eq!(telemetry.blocking_shutdown().unwrap_err(), first);
        assert_eq!(spans_with(&collector, INPUT_TOKENS), 4);
        assert_eq!(metered(&collector), [("traces/refused".to_owned(), 3)].into());
    });
}

#[test]
fn spans_that_are_open_at_shutdown_are_counted() {
    run_losing(&[], || {
        let collector = Collector::start(Answer::Accept);
        let telemetry = exporting_to(&collector).console().install().unwrap();
        let _open = ["one", "two"].map(|name| global::tracer("app").start(name));
        plain_spans(1);
        telemetry.blocking_flush().unwrap();

        let error = telemetry.blocking_shutdown().unwrap_err();
        assert!(error.lost_spans() == 2 && error.to_string().contains(": 2 spans still open at shutdown"), "{error}");
        assert_eq!(metered(&collector), [("traces/open".to_owned(), 2)].into());
    });
}

#[test]
fn a_span_that_another_thread_ends_just_after_shutdown_begins_is_not_lost() {
    app::run_quietly(&[], || {
        let collector = Collector::start(Answer::Accept);
        let telemetry = exporting_to(&collector).install().unwrap();
        let open = global::tracer("app").start("last");
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(50));
            drop(open);
        });
        telemetry.blocking_shutdown().unwrap();
        assert_eq!(collector.names(), ["last"]);
    });
}

#[test]
fn events_for_a_backend_that_takes_only_traces_are_a_loss() {
    run_losing(&[(CAPTURE, "event_only"), ("OTEL_METRICS_EXPORTER", "none")], || {
        let collector = Collector::start(Answer::TracesOnly(StatusCode::NOT_FOUND));
        let telemetry = exporting_to(&collector).install().unwrap();
        chats(3, 10);
        let error = telemetry.blocking_shutdown().unwrap_err();
        assert_eq!([error.lost_spans(), error.lost_log_records()], [0, 3]);
    });
}

#[test]
fn the_hook_hears_of_a_loss_without_a_flush_and_off_the_callers_thread() {
    app::run_quietly(&[], || {
        let (sender, warnings) = mpsc::channel();
        let sender = Mutex::new(sender);
        let hook = move |warning: &str| drop(sender.lock().unwrap().send((warning.to_owned(), thread::current().id())));
        Config::new().on_warning(hook).install().unwrap();
        let collector = Collector::start(Answer::Never);
        let telemetry = exporting_to(&collector).max_queue_bytes(64 << 10).install().unwrap();
        plain_spans(2_000);

        let (warning, thread) = warnings.recv_timeout(Duration::from_secs(60)).unwrap();
        assert!(warning.contains("dropped from a full queue") && thread != thread::current().id(), "{warning}");
        // A shutdown would wait for the collector.
        std::mem::forget(telemetry);
    });
}

#[test]
#[ignore = "takes a minute and a half"]
fn a_long_outage_is_warned_of_before_anything_is_lost() {
    let output = app::run(&[], || {
        let collector = Collector::start(Answer::Refuse(StatusCode::SERVICE_UNAVAILABLE));
        let telemetry = exporting_to(&collector).install().unwrap();
        plain_spans(600);
        thread::sleep(Duration::from_secs(98));
        collector.set(Answer::Accept);
        telemetry.blocking_shutdown().unwrap();
    });
    assert!(output.stderr.contains("traces are waiting for") && output.stderr.lines().count() == 1, "{output:?}");
}

#[test]
fn many_warnings_of_one_kind_do_not_silence_that_of_a_loss() {
    let words = Vec::from_iter((0..70).map(|number| format!("b{number}"))).join(",");
    let output = app::run(&[("OTEL_PROPAGATORS", &words)], || {
        let collector = Collector::start(Answer::Refuse(StatusCode::UNAUTHORIZED));
        let telemetry = exporting_to(&collector).install().unwrap();
        plain_spans(1);
        telemetry.blocking_shutdown().unwrap_err();
    });
    let warnings: Vec<_> = output.stderr.lines().collect();
    assert_eq!(warnings.len(), 65, "{output:?}");
    assert!(warnings[63].ends_with("the last warning of its kind)") && warnings[64].contains("is being lost"));
}
