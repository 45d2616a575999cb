//! Reads the `OTEL_*` variables as their specification says: a value that cannot be used is ignored, with a warning.
//!
//! The SDK reads some of them too, but passes over a bad value, a capital letter or a stray space in silence.

use std::time::Duration;

use opentelemetry::{
    KeyValue, global,
    propagation::{TextMapCompositePropagator, TextMapPropagator},
};
use opentelemetry_sdk::{
    Resource,
    propagation::{BaggagePropagator, TraceContextPropagator},
    resource::{SdkProvidedResourceDetector, TelemetryResourceDetector},
    trace::Sampler,
};
use percent_encoding::percent_decode_str;

use super::warn;
use crate::{config::env, model::ConfigError};

pub(super) fn or_ignore<T>(read: Result<T, ConfigError>) -> Option<T> {
    read.map_err(|error| warn(format!("{error}; it is ignored"))).ok()
}

fn text(name: &str) -> Option<String> {
    or_ignore(env::text(name))?
}

pub(super) fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> Option<T> {
    or_ignore(env::choice(name, choices))?
}

fn parsed<T>(name: &str, problem: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let text = text(name)?;
    or_ignore(parse(&text).ok_or_else(|| ConfigError::new(name, format!("{text:?} {problem}"))))
}

/// A number too large for its type stands for the largest.
pub(super) fn whole_number(name: &str) -> Option<u32> {
    parsed(name, "is not a whole number", |text| Some(text.parse::<u128>().ok()?.try_into().unwrap_or(u32::MAX)))
}

pub(super) fn positive(name: &str) -> Option<u32> {
    or_ignore(
        Some(whole_number(name)?).filter(|&number| number > 0).ok_or(ConfigError::new(name, "must be above zero")),
    )
}

pub(super) fn milliseconds(name: &str) -> Option<Duration> {
    whole_number(name).map(|milliseconds| Duration::from_millis(milliseconds.into()))
}

fn list(name: &str) -> Vec<String> {
    let text = text(name).unwrap_or_default();
    text.split(',').map(str::trim).filter(|member| !member.is_empty()).map(str::to_owned).collect()
}

/// The members of a list that are among the `known` words.
pub(super) fn words(name: &str, known: [&'static str; 3]) -> Vec<&'static str> {
    list(name).iter().filter_map(|word| or_ignore(env::choose(name, word, &known.map(|word| (word, word))))).collect()
}

/// A list of `key=value` with percent-encoded values. Errors give a position, since any part may be a secret.
pub(super) fn pairs(name: &str) -> impl Iterator<Item = Result<(String, String), ConfigError>> {
    let pair = |member: &str| {
        let (key, value) = member.split_once('=').filter(|(key, _)| !key.is_empty())?;
        Some((key.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned()))
    };
    let invalid = move |position| ConfigError::new(name, format!("entry {position} is not of the form key=value"));
    (1..).zip(list(name)).map(move |(position, member)| pair(&member).ok_or_else(|| invalid(position)))
}

/// Later attributes replace earlier ones.
pub(super) fn resource(from_code: &[KeyValue]) -> Resource {
    // The specification discards the whole variable for one bad entry.
    let from_env: Option<Vec<_>> = or_ignore(pairs("OTEL_RESOURCE_ATTRIBUTES").collect());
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
    let ratio = |text: &str| text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    let ratio = || parsed("OTEL_TRACES_SAMPLER_ARG", "is not a number from 0 to 1", ratio);
    let root = match word.trim_start_matches("parentbased_") {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        _ => Sampler::TraceIdRatioBased(ratio().unwrap_or(1.0)),
    };
    if roots.contains(&word) { root } else { Sampler::ParentBased(Box::new(root)) }
}

/// Installs what `OTEL_PROPAGATORS` asks for, unless the application has set a propagator.
///
/// There is no default: the layers need none, and with one other libraries would send baggage to every host.
pub(super) fn install_propagator() {
    if global::get_text_map_propagator(|installed| installed.fields().next().is_some()) {
        return;
    }
    let mut chosen = Vec::<Box<dyn TextMapPropagator + Send + Sync>>::new();
    for word in words("OTEL_PROPAGATORS", ["tracecontext", "baggage", "none"]) {
        match word {
            "tracecontext" => chosen.push(Box::new(TraceContextPropagator::new())),
            "baggage" => chosen.push(Box::new(BaggagePropagator::new())),
            _ => {}
        }
    }
    if !chosen.is_empty() {
        global::set_text_map_propagator(TextMapCompositePropagator::new(chosen));
    }
}

/// Warns of standard variables that ask for something that the SDK does not do.
pub(super) fn warn_of_unsupported() {
    choice("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", &[("explicit_bucket_histogram", ())]);
    choice("OTEL_METRICS_EXEMPLAR_FILTER", &[("always_off", ())]);
    for name in ["OTEL_CONFIG_FILE", "OTEL_EXPERIMENTAL_CONFIG_FILE"] {
        or_ignore(text(name).map_or(Ok(()), |_| Err(ConfigError::new(name, "configuration files are not read"))));
    }
}
