//! With default settings, everything arrives: in a burst, through an outage, and at any size.
//!
//! At full size: `cargo test --all-features --test telemetry -- --ignored --nocapture`.

use std::{
    thread,
    time::{Duration, Instant},
};

use http::StatusCode;
use opentelemetry::{
    KeyValue, global,
    trace::{TraceContextExt, Tracer},
};
use tower_genai::{Config, ContentMode};

use crate::{
    app::{self, CAPTURE, INPUT_MESSAGES, INPUT_TOKENS, PROTOCOL, PROTOCOLS, chats, exporting_to, spans_with},
    collector::{Answer, Collector, texts},
};

const OUTAGES: [Answer; 3] =
    [Answer::HangUp, Answer::Refuse(StatusCode::TOO_MANY_REQUESTS), Answer::Refuse(StatusCode::SERVICE_UNAVAILABLE)];

#[track_caller]
fn assert_each_arrived_once(collector: &Collector, calls: usize) {
    let spans = collector.accepted(|export| &export.spans);
    let ids: std::collections::HashSet<_> = spans.iter().map(|span| &span.span_id).collect();
    assert_eq!([spans.len(), ids.len(), spans_with(collector, INPUT_TOKENS)], [calls; 3]);
    print!("{} of {calls} spans in {} requests. ", spans.len(), collector.request_sizes().len());
}

/// Makes the calls at once, to a collector that answers as told.
fn burst(calls: usize, prompt_bytes: usize, answer: Answer) -> Collector {
    let collector = Collector::start(answer);
    let telemetry = exporting_to(&collector).install().unwrap();
    chats(calls, prompt_bytes);
    telemetry.blocking_shutdown().unwrap();
    assert_each_arrived_once(&collector, calls);
    collector
}

fn far(milliseconds: u64) -> Answer {
    Answer::After(Duration::from_millis(milliseconds))
}

/// Makes calls at a steady rate while the collector fails.
fn outage(failure: Answer, seconds: u64, calls_a_second: usize) {
    let collector = Collector::start(failure);
    let telemetry = exporting_to(&collector).install().unwrap();
    let start = Instant::now();
    for tenth in 1..=seconds * 10 {
        chats(calls_a_second / 10, 10);
        thread::sleep(Duration::from_millis(tenth * 100).saturating_sub(start.elapsed()));
    }
    collector.set(far(100));
    telemetry.blocking_shutdown().unwrap();
    assert_each_arrived_once(&collector, seconds as usize * calls_a_second);
}

#[test]
fn a_burst_arrives_whole() {
    app::run_quietly(&[], || drop(burst(5_000, 10, far(200))));
}

#[test]
fn spans_and_events_wait_out_an_outage() {
    app::run_quietly(&[(CAPTURE, "event_only")], || {
        for failure in OUTAGES {
            let collector = Collector::start(failure);
            let telemetry = exporting_to(&collector).install().unwrap();
            chats(600, 10);
            // Long enough for the exporter to give up.
            thread::sleep(Duration::from_millis(1_500));
            collector.set(Answer::Accept);
            telemetry.blocking_shutdown().unwrap();
            assert_each_arrived_once(&collector, 600);
            assert_eq!(collector.accepted(|export| &export.logs).len(), 600);
        }
    });
}

#[test]
fn a_flush_that_runs_out_of_time_loses_nothing() {
    app::run_quietly(&[("OTEL_METRICS_EXPORTER", "none")], || {
        let collector = Collector::start(Answer::Refuse(StatusCode::SERVICE_UNAVAILABLE));
        let telemetry = exporting_to(&collector).flush_timeout(Duration::from_secs(2)).install().unwrap();
        chats(3, 10);
        let error = telemetry.blocking_flush().unwrap_err();
        assert!(error.to_string().contains("3 spans still queued (") && error.lost_spans() == 0, "{error}");

        collector.set(Answer::Accept);
        telemetry.blocking_shutdown().unwrap();
        assert_each_arrived_once(&collector, 3);
    });
}

#[test]
fn a_providers_own_flush_waits_for_delivery() {
    app::run_quietly(&[], || {
        let collector = Collector::start(Answer::Accept);
        let telemetry = exporting_to(&collector).install().unwrap();
        app::work(&telemetry);
        telemetry.tracer_provider().unwrap().force_flush().unwrap();
        telemetry.meter_provider().unwrap().force_flush().unwrap();
        telemetry.logger_provider().unwrap().force_flush().unwrap();
        assert_eq!(collector.names(), ["done", "jobs", "work"]);
    });
}

fn large_prompts(calls: usize, prompt_bytes: usize, limit: usize) -> Collector {
    let collector = burst(calls, prompt_bytes, Answer::UpTo(limit));
    assert_eq!(spans_with(&collector, INPUT_MESSAGES), calls);
    assert!(collector.request_sizes().iter().all(|&bytes| bytes < 4 << 20));
    collector
}

#[test]
fn requests_stay_under_four_mebibytes() {
    app::run_quietly(&[(CAPTURE, "span_and_event")], || {
        // The queues fill while the collector is away, so that the requests are as large as they can be.
        let collector = Collector::start(Answer::HangUp);
        let telemetry = exporting_to(&collector).install().unwrap();
        chats(200, 60_000);
        collector.set(Answer::Accept);
        telemetry.blocking_shutdown().unwrap();
        assert_eq!([spans_with(&collector, INPUT_MESSAGES), collector.accepted(|export| &export.logs).len()], [200; 2]);
        assert!(collector.request_sizes().iter().all(|&bytes| bytes < 4 << 20));
    });
}

#[test]
fn a_request_that_is_too_large_is_split() {
    app::run_quietly(&[(CAPTURE, "span_and_event")], || {
        let collector = large_prompts(200, 9_000, 100_000);
        assert_eq!(collector.accepted(|export| &export.logs).len(), 200);
        assert!(collector.request_sizes().iter().any(|&bytes| bytes > 100_000));
    });
}

#[test]
fn an_item_that_fits_no_request_arrives_without_its_content() {
    for (protocol, size) in PROTOCOLS.iter().flat_map(|protocol| [(protocol, "200000"), (protocol, "5000000")]) {
        app::run(&[(PROTOCOL, protocol), ("SIZE", size)], || {
            let size = std::env::var("SIZE").unwrap().parse().unwrap();
            Config::new().capture_content(ContentMode::SpanAndEvent).max_content_bytes(usize::MAX).install().unwrap();
            let collector = Collector::start(Answer::UpTo(100_000));
            let telemetry = exporting_to(&collector).install().unwrap();
            chats(1, size);
            chats(5, 10);
            global::tracer("app").in_span("n".repeat(size), |cx| {
                cx.span().set_attributes([KeyValue::new("dump", "x".repeat(size)), KeyValue::new("kept", 1)]);
            });

            let error = telemetry.blocking_shutdown().unwrap_err();
            assert_eq!([error.lost_spans(), error.lost_log_records(), error.stripped_of_content()], [0, 0, 3]);
            let count = |key| spans_with(&collector, key);
            assert_eq!(
                [INPUT_TOKENS, INPUT_MESSAGES, "kept", "tower_genai.content.truncated"].map(count),
                [6, 5, 1, 2]
            );
            let events = collector.accepted(|export| &export.logs);
            let stripped = events.iter().find(|event| !texts(&event.attributes).contains_key(INPUT_MESSAGES)).unwrap();
            assert_eq!(texts(&stripped.attributes)[INPUT_TOKENS], "7");
            assert_eq!((&stripped.event_name, stripped.trace_id.len(), events.len()), (&events[5].event_name, 16, 6));
        });
    }
}

#[test]
#[ignore = "full size"]
fn fifty_thousand_calls_at_once() {
    app::run_quietly(&[], || {
        burst(50_000, 10, far(100));
        burst(20_000, 10, far(200));
    });
}

#[test]
#[ignore = "full size"]
fn fifty_thousand_calls_fit_in_the_queue() {
    app::run_quietly(&[], || {
        let collector = Collector::start(Answer::HangUp);
        let telemetry = exporting_to(&collector).install().unwrap();
        chats(50_000, 10);
        collector.set(far(100));
        telemetry.blocking_shutdown().unwrap();
        assert_each_arrived_once(&collector, 50_000);
    });
}

#[test]
#[ignore = "full size"]
fn a_minute_of_outage_at_five_hundred_calls_a_second() {
    app::run_quietly(&[], || outage(Answer::HangUp, 60, 500));
}

#[test]
#[ignore = "full size"]
fn ten_seconds_of_each_failure_at_fifty_calls_a_second() {
    app::run_quietly(&[], || OUTAGES.into_iter().for_each(|failure| outage(failure, 10, 50)));
}

#[test]
#[ignore = "full size"]
fn ten_thousand_prompts_of_nine_kilobytes() {
    app::run_quietly(&[(CAPTURE, "true")], || drop(large_prompts(10_000, 9_000, 4 << 20)));
}
