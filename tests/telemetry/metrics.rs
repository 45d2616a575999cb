//! Metrics arrive whole, however many series there are.

use std::{env, thread};

use http::StatusCode;
use opentelemetry::{KeyValue, global};
use opentelemetry_proto::tonic::metrics::v1::{metric::Data, number_data_point::Value};
use tower::BoxError;
use tower_genai::{Config, ModelCall, Scope};

use crate::{
    app::{self, chats, exporting_to},
    collector::{Answer, Collector, texts},
};

const INPUT: &str = "gen_ai.client.inference.usage.input_tokens";

/// The sum of all accepted data points of a counter.
fn total(collector: &Collector, name: &str) -> i64 {
    let metrics = collector.accepted(|export| &export.metrics).into_iter().filter(|metric| metric.name == name);
    let points = metrics.flat_map(|metric| match metric.data {
        Some(Data::Sum(sum)) => sum.data_points,
        other => panic!("{other:?}"),
    });
    points.map(|point| if let Some(Value::AsInt(count)) = point.value { count } else { panic!("{point:?}") }).sum()
}

/// How many measurements all accepted data points of a histogram have.
fn measurements(collector: &Collector, name: &str) -> u64 {
    let metrics = collector.accepted(|export| &export.metrics).into_iter().filter(|metric| metric.name == name);
    let points = metrics.flat_map(|metric| match metric.data {
        Some(Data::Histogram(histogram)) => histogram.data_points,
        other => panic!("{other:?}"),
    });
    points.map(|point| point.count).sum()
}

/// Fills each instrument to the SDK's 2,000 series, with labels as many and as long as the layers allow.
fn largest(instruments: usize, limit: usize) {
    let collector = Collector::start(Answer::UpTo(limit));
    let telemetry = exporting_to(&collector).install().unwrap();
    let meter = global::meter("app");
    let counter = meter.u64_counter("count").build();
    let histograms: Vec<_> = (1..instruments).map(|n| meter.f64_histogram(format!("time{n}")).build()).collect();
    for series in 0..2_000 {
        let labels: Vec<_> = (0..8).map(|n| KeyValue::new(format!("label{n}"), format!("{series:0256}"))).collect();
        counter.add(3, &labels);
        histograms.iter().for_each(|histogram| histogram.record(0.5, &labels));
    }
    telemetry.blocking_shutdown().unwrap();

    assert_eq!(total(&collector, "count"), 6_000);
    let metrics = collector.accepted(|export| &export.metrics);
    let points = metrics.iter().map(|metric| match &metric.data {
        Some(Data::Histogram(histogram)) => histogram.data_points.len(),
        _ => 0,
    });
    assert_eq!(points.sum::<usize>(), histograms.len() * 2_000);
    let sizes = collector.request_sizes();
    assert!(sizes.iter().all(|&bytes| bytes < 4 << 20) && sizes.iter().sum::<usize>() > 8 << 20, "{sizes:?}");
    print!("{} bytes in {} requests", sizes.iter().sum::<usize>(), sizes.len());
}

#[test]
fn a_large_collection_is_divided_to_fit() {
    app::run_quietly(&[], || largest(2, 1 << 20));
}

#[test]
#[ignore = "full size"]
fn twenty_full_instruments() {
    app::run_quietly(&[], || largest(20, 4 << 20));
}

#[test]
fn one_passing_404_does_not_discard_the_final_export() {
    app::run_quietly(&[("OTEL_TRACES_EXPORTER", "none")], || {
        for has_accepted_before in [false, true] {
            let collector = Collector::start(Answer::Accept);
            let telemetry = exporting_to(&collector).install().unwrap();
            if has_accepted_before {
                global::meter("app").u64_counter("earlier").build().add(1, &[]);
                telemetry.blocking_flush().unwrap();
            }
            collector.set(Answer::RefuseOnce(StatusCode::NOT_FOUND));
            chats(2, 10);
            telemetry.blocking_shutdown().unwrap();
            assert_eq!(total(&collector, INPUT), 14);
        }
    });
}

#[test]
fn a_backend_that_took_no_metrics_is_still_offered_the_final_export() {
    app::run(&[], || {
        let collector = Collector::start(Answer::TracesOnly(StatusCode::NOT_FOUND));
        let telemetry = exporting_to(&collector).install().unwrap();
        chats(2, 10);
        telemetry.blocking_flush().unwrap();
        collector.set(Answer::Accept);
        telemetry.blocking_shutdown().unwrap();
        assert_eq!(total(&collector, INPUT), 14);
    });
}

#[test]
fn deltas_wait_out_an_outage() {
    let delta = ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta");
    app::run_quietly(&[delta, ("OTEL_METRIC_EXPORT_INTERVAL", "20"), ("OTEL_TRACES_EXPORTER", "none")], || {
        let collector = Collector::start(Answer::Refuse(StatusCode::SERVICE_UNAVAILABLE));
        let telemetry = exporting_to(&collector).install().unwrap();
        chats(2, 10);
        while collector.request_sizes().len() < 2 {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        chats(1, 10);
        collector.set(Answer::Accept);
        telemetry.blocking_shutdown().unwrap();
        assert_eq!(total(&collector, INPUT), 21);
    });
}

#[test]
fn each_collection_has_every_call_that_ended_on_any_thread() {
    const PREFERENCE: &str = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE";
    for temporality in ["cumulative", "delta"] {
        app::run_quietly(&[(PREFERENCE, temporality)], || {
            let collector = Collector::start(Answer::Accept);
            let telemetry = exporting_to(&collector).install().unwrap();
            let is_delta = env::var(PREFERENCE).unwrap() == "delta";
            let (mut made, mut exported) = (0, 0);
            for calls in [1, 3, 0, 101, 5] {
                thread::scope(|scope| _ = [(); 2].map(|()| scope.spawn(|| chats(calls, 1))));
                telemetry.blocking_flush().unwrap();
                made += 2 * calls as u64;
                exported += if is_delta { 2 * calls as u64 } else { made };
                assert_eq!(total(&collector, INPUT), 7 * exported as i64);
                assert_eq!(measurements(&collector, "gen_ai.client.inference.duration"), exported);
                assert_eq!(measurements(&collector, "gen_ai.client.inference.operation.output_tokens"), exported);
            }
            chats(2, 1);
            telemetry.blocking_shutdown().unwrap();
            exported += if is_delta { 2 } else { made + 2 };
            assert_eq!(total(&collector, INPUT), 7 * exported as i64);
            let metrics = collector.accepted(|export| &export.metrics);
            assert!(metrics.iter().all(|metric| metric.name.contains(".client.")), "{metrics:?}");
        });
    }
}

#[test]
fn calls_count_alike_in_series_that_are_remembered_and_in_those_past_the_limit() {
    for temporality in ["cumulative", "delta"] {
        app::run_quietly(&[("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", temporality)], || {
            let collector = Collector::start(Answer::Accept);
            let telemetry = exporting_to(&collector).install().unwrap();
            Config::new().metric_attributes(["tenant"]).unwrap().install().unwrap();
            for (tenant, model) in (0..450).flat_map(|tenant| (0..5).map(move |model| (tenant, model))) {
                let _in_scope = Scope::new().attribute("tenant", tenant).context().attach();
                (0..2).for_each(|_| app::chat(&format!("model-{model}"), "x"));
            }
            telemetry.blocking_shutdown().unwrap();
            assert_eq!((total(&collector, INPUT), total(&collector, "tower_genai.client.calls")), (7 * 4_500, 4_500));
            assert_eq!(measurements(&collector, "gen_ai.client.inference.duration"), 4_500);
        });
    }
}

#[test]
fn series_in_several_requests_keep_their_sums_and_their_limit() {
    const PREFERENCE: &str = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE";
    for temporality in ["cumulative", "delta"] {
        app::run_quietly(&[(PREFERENCE, temporality)], || {
            let collector = Collector::start(Answer::UpTo(1 << 20));
            let telemetry = exporting_to(&collector).install().unwrap();
            let add = |range: std::ops::Range<usize>| {
                for series in range {
                    let mut labels = [KeyValue::new("tenant", format!("{series:01000}")), KeyValue::new("plan", 1)];
                    global::meter("app").u64_counter("count").build().add(1, &labels);
                    labels.reverse();
                    global::meter("app").u64_counter("count").build().add(2, &labels);
                }
            };
            let points = || {
                let metrics = collector.accepted(|export| &export.metrics).into_iter();
                metrics.map(|metric| if let Some(Data::Sum(sum)) = metric.data { sum.data_points.len() } else { 0 })
            };
            add(0..2_500);
            telemetry.blocking_flush().unwrap();
            assert!(points().count() > 1);
            assert_eq!((points().sum::<usize>(), total(&collector, "count")), (2_001, 7_500));

            add(3_000..3_010);
            telemetry.blocking_shutdown().unwrap();
            let more = if env::var(PREFERENCE).unwrap() == "delta" { (10, 30) } else { (2_001, 7_530) };
            assert_eq!((points().sum::<usize>(), total(&collector, "count")), (2_001 + more.0, 7_500 + more.1));
        });
    }
}

#[test]
fn deltas_stay_in_small_requests_when_only_some_have_been_collected() {
    app::run_quietly(&[("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")], || {
        let collector = Collector::start(Answer::UpTo(1 << 20));
        let telemetry = exporting_to(&collector).install().unwrap();
        let counter = global::meter("app").u64_counter("count").build();
        for series in 0..7_500 {
            counter.add(1, &[KeyValue::new("tenant", format!("{series:01000}"))]);
            if series % 2_500 == 0 {
                telemetry.meter_provider().unwrap().force_flush().unwrap();
            }
        }
        telemetry.blocking_shutdown().unwrap();
        assert_eq!(total(&collector, "count"), 7_500);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn flushes_in_an_outage_do_not_pile_up_threads() {
    use std::time::Duration;

    app::run(&[("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")], || {
        let collector = Collector::start(Answer::Refuse(StatusCode::SERVICE_UNAVAILABLE));
        let telemetry = exporting_to(&collector).flush_timeout(Duration::from_millis(500)).install().unwrap();
        let threads_after = |flushes| {
            thread::scope(|scope| {
                (0..flushes).for_each(|_| _ = scope.spawn(|| telemetry.blocking_flush().unwrap_err()))
            });
            thread::sleep(Duration::from_millis(500));
            std::fs::read_dir("/proc/self/task").unwrap().count()
        };
        chats(2, 10);
        let (before, after) = (threads_after(1), threads_after(30));
        assert!(after < before + 10, "{before} threads, and then {after}");
    });
}

#[test]
fn every_kind_of_instrument_arrives_as_it_was_described() {
    app::run_quietly(&[], || {
        let collector = Collector::start(Answer::Accept);
        let telemetry = exporting_to(&collector).install().unwrap();
        let meter = global::meter("app");
        let sizes = meter.u64_histogram("a").with_unit("By").with_description("Sizes.").with_boundaries(vec![5.0]);
        sizes.build().record(1, &[]);
        meter.f64_counter("b").build().add(1.0, &[]);
        meter.i64_up_down_counter("c").build().add(-1, &[]);
        meter.f64_gauge("d").build().record(1.0, &[]);
        meter.u64_observable_counter("e").with_callback(|counter| counter.observe(1, &[])).build();
        meter.i64_observable_gauge("f").with_callback(|gauge| gauge.observe(1, &[])).build();
        meter.f64_observable_up_down_counter("g").with_callback(|counter| counter.observe(1.0, &[])).build();
        telemetry.blocking_shutdown().unwrap();

        assert_eq!(collector.names().concat(), "abcdefg");
        let sizes = collector.export_of("a").metrics.into_iter().find(|metric| metric.name == "a").unwrap();
        let Some(Data::Histogram(histogram)) = sizes.data else { panic!("{sizes:?}") };
        assert_eq!((&*sizes.unit, &*sizes.description), ("By", "Sizes."));
        assert_eq!(histogram.data_points[0].explicit_bounds, [5.0]);
    });
}

#[test]
fn flushes_on_several_threads_do_not_take_each_other_for_late() {
    app::run_quietly(&[], || {
        let collector = Collector::start(Answer::Accept);
        let telemetry = exporting_to(&collector).install().unwrap();
        let work = || (0..10).for_each(|_| (chats(1, 1), telemetry.blocking_flush().unwrap()).0);
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
        telemetry.blocking_shutdown().unwrap();
    });
}

#[test]
fn a_later_cumulative_export_makes_up_for_one_that_timed_out() {
    app::run_quietly(&[("OTEL_TRACES_EXPORTER", "none"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "1000")], || {
        let collector = Collector::start(Answer::Never);
        let telemetry = exporting_to(&collector).install().unwrap();
        chats(2, 10);
        assert_eq!(telemetry.blocking_flush().unwrap_err().lost_data_points(), 0);
        collector.set(Answer::Accept);
        telemetry.blocking_shutdown().unwrap();
        assert_eq!(total(&collector, INPUT), 14);
    });
}

#[test]
fn a_call_with_no_second_chunk_makes_no_point_for_the_time_between_chunks() {
    const NAME: &str = "gen_ai.client.inference.time_per_output_chunk";
    app::run_quietly(&[("TOWER_GENAI_TIME_PER_OUTPUT_CHUNK", "true")], || {
        let collector = Collector::start(Answer::Accept);
        let telemetry = exporting_to(&collector).install().unwrap();
        chats(1, 10);
        telemetry.blocking_flush().unwrap();
        assert!(!collector.names().iter().any(|name| name == NAME));

        let stream = || Ok::<_, BoxError>(_ = ModelCall::current().chunk().chunk().chunk());
        ModelCall::chat("local", "tiny").run_sync(stream).unwrap();
        telemetry.blocking_shutdown().unwrap();
        assert_eq!(measurements(&collector, NAME), 2);
    });
}

#[test]
fn a_delta_that_was_merged_in_a_flood_of_series_gets_its_attributes_back() {
    const CALLS: &str = "tower_genai.client.calls";
    app::run_quietly(&[("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")], || {
        let collector = Collector::start(Answer::Accept);
        let telemetry = exporting_to(&collector).install().unwrap();
        for (model, error) in (0..21).flat_map(|model| (0..100).map(move |error| (model, error))) {
            let fail = || Ok::<_, BoxError>(_ = ModelCall::current().fail(format!("error-{error}")));
            ModelCall::chat("local", format!("model-{model}")).run_sync(fail).unwrap();
        }
        for _ in 0..3 {
            chats(1, 10);
            telemetry.blocking_flush().unwrap();
        }
        assert_eq!(total(&collector, CALLS), 2_103);
        let last = collector.accepted(|export| &export.metrics).into_iter().rfind(|metric| metric.name == CALLS);
        let Some(Data::Sum(sum)) = last.unwrap().data else { panic!("no sum") };
        let attributes = texts(&sum.data_points[0].attributes);
        assert!(attributes.contains_key("gen_ai.request.model"), "{attributes:?}");
    });
}
