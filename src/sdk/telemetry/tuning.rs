//! The SDK's own variables. It reads them too, but passes over a bad value, a capital letter or a stray space.

use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_sdk::{
    Resource,
    metrics::Temporality,
    resource::{SdkProvidedResourceDetector, TelemetryResourceDetector},
    trace::{Sampler, SpanLimits},
};

use crate::{
    model::ConfigError,
    sdk::{
        export::{AttributeLimits, Batching, Signal},
        variables::{choice, milliseconds, or_ignore, pairs, positive, text, whole_number},
        warn,
    },
};

/// How many attributes an open span may hold beyond its limit, so that the choice of which to drop is ours.
const HEADROOM: u32 = 8192;

/// Later attributes replace earlier ones.
pub(super) fn resource(from_code: &[KeyValue]) -> Resource {
    // The specification discards the whole variable for one bad entry.
    let from_env: Option<Vec<_>> = or_ignore(pairs("OTEL_RESOURCE_ATTRIBUTES").into_iter().collect());
    Resource::builder_empty()
        // Without it, replicas would write to the same series.
        .with_attribute(KeyValue::new("service.instance.id", uuid::Uuid::new_v4().to_string()))
        .with_detectors(&[Box::new(SdkProvidedResourceDetector), Box::new(TelemetryResourceDetector)])
        .with_attributes(from_env.into_iter().flatten().map(|(key, value)| KeyValue::new(key, value)))
        .with_attributes(text("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .with_attributes(from_code.to_vec())
        .build()
}

pub(super) fn sampler() -> Sampler {
    let roots = ["always_on", "always_off", "traceidratio"];
    let parent_based = ["parentbased_always_on", "parentbased_always_off", "parentbased_traceidratio"];
    let choices = Vec::from_iter(roots.into_iter().chain(parent_based).map(|word| (word, word)));
    let word = choice("OTEL_TRACES_SAMPLER", &choices).unwrap_or(parent_based[0]);
    let root = match word.trim_start_matches("parentbased_") {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        _ => Sampler::TraceIdRatioBased(ratio("OTEL_TRACES_SAMPLER_ARG").unwrap_or(1.0)),
    };
    if roots.contains(&word) { root } else { Sampler::ParentBased(Box::new(root)) }
}

fn ratio(name: &'static str) -> Option<f64> {
    let text = text(name)?;
    let ratio = text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    or_ignore(ratio.ok_or_else(|| ConfigError::new(name, format!("{text:?} is not a number from 0 to 1"))))
}

/// The limits for `SPAN`, `EVENT`, `LINK` or `LOGRECORD`.
pub(super) fn attribute_limits(of: &str) -> AttributeLimits {
    let limit = |name| whole_number(&format!("OTEL_{of}_{name}")).or_else(|| whole_number(&format!("OTEL_{name}")));
    AttributeLimits {
        count: limit("ATTRIBUTE_COUNT_LIMIT").unwrap_or(128),
        length: limit("ATTRIBUTE_VALUE_LENGTH_LIMIT"),
    }
}

/// The limits that the SDK keeps while a span is open, and those that apply when it has ended.
pub(super) fn span_limits() -> (SpanLimits, AttributeLimits) {
    let attributes = attribute_limits("SPAN");
    let limits = SpanLimits {
        max_attributes_per_span: attributes.count.saturating_add(HEADROOM),
        max_events_per_span: whole_number("OTEL_SPAN_EVENT_COUNT_LIMIT").unwrap_or(128),
        max_links_per_span: whole_number("OTEL_SPAN_LINK_COUNT_LIMIT").unwrap_or(128),
        max_attributes_per_event: attribute_limits("EVENT").count,
        max_attributes_per_link: attribute_limits("LINK").count,
    };
    (limits, attributes)
}

pub(super) fn batching(signal: Signal, queue_bytes: usize) -> Batching {
    let name = |option| format!("{}_{option}", signal.processor);
    let count = |option| positive(&name(option)).map_or(usize::MAX, |count| count as usize);
    let delay = milliseconds(&name("SCHEDULE_DELAY")).unwrap_or(Duration::from_secs(if signal == Signal::LOGS {
        1
    } else {
        5
    }));
    Batching { delay, queue_bytes, queue_items: count("MAX_QUEUE_SIZE"), batch_items: count("MAX_EXPORT_BATCH_SIZE") }
}

pub(super) fn metric_interval() -> Duration {
    // An interval of zero would collect without pause.
    Duration::from_millis(positive("OTEL_METRIC_EXPORT_INTERVAL").unwrap_or(60_000).into())
}

pub(super) fn temporality() -> Temporality {
    let choices =
        [("cumulative", Temporality::Cumulative), ("delta", Temporality::Delta), ("lowmemory", Temporality::LowMemory)];
    choice("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", &choices).unwrap_or_default()
}

/// Warns of standard variables that ask for something that the SDK does not do.
pub(super) fn warn_of_unsupported() {
    choice("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", &[("explicit_bucket_histogram", ())]);
    choice("OTEL_METRICS_EXEMPLAR_FILTER", &[("always_off", ())]);
    for name in ["OTEL_CONFIG_FILE", "OTEL_EXPERIMENTAL_CONFIG_FILE"] {
        if text(name).is_some() {
            warn(format!("{name}: configuration files are not read; it is ignored"));
        }
    }
}
