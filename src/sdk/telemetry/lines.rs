//! Metrics and log records on the console, one to a line.

use std::{fmt::Display, iter};

use opentelemetry::{KeyValue, logs::AnyValue};
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData, ResourceMetrics};
use serde_json::Value as Json;

use super::item::Log;
use crate::sdk::console::printable;

const MAX_LINE: usize = 4096;

pub(super) fn of_metrics(collection: &ResourceMetrics) -> String {
    let lines = points(collection).map(|(name, (attributes, value))| {
        let mut labels = Vec::from_iter(attributes.iter().map(|label| format!("{}={}", label.key, label.value)));
        labels.sort();
        printable(&format!("metric {name}{{{}}} {value}", labels.join(", ")), MAX_LINE) + "\n"
    });
    lines.collect()
}

/// The attributes and the value of a data point.
type Point<'a> = (Vec<&'a KeyValue>, String);

pub(super) fn points(collection: &ResourceMetrics) -> impl Iterator<Item = (&str, Point<'_>)> {
    collection.scope_metrics().flat_map(|scope| scope.metrics()).flat_map(|metric| {
        iter::repeat(metric.name()).zip(match metric.data() {
            AggregatedMetrics::F64(data) => points_of(data),
            AggregatedMetrics::U64(data) => points_of(data),
            AggregatedMetrics::I64(data) => points_of(data),
        })
    })
}

fn points_of<T: Copy + Display>(data: &MetricData<T>) -> Vec<Point<'_>> {
    macro_rules! each {
        ($all:ident, $format:literal, $($figure:ident),*) => {
            $all.data_points().map(|it| (it.attributes().collect(), format!($format, $(it.$figure()),*))).collect()
        };
    }
    match data {
        MetricData::Gauge(all) => each!(all, "{}", value),
        MetricData::Sum(all) => each!(all, "{}", value),
        MetricData::Histogram(all) => each!(all, "count={} sum={}", count, sum),
        MetricData::ExponentialHistogram(all) => each!(all, "count={} sum={}", count, sum),
    }
}

pub(super) fn of_log((record, _): &Log) -> String {
    let mut words = vec!["log".to_owned()];
    words.extend(record.severity_number().map(|severity| severity.name().to_owned()));
    words.extend(record.event_name().map(str::to_owned));
    words.extend(record.body().map(|body| json(body).to_string()));
    words.extend(record.attributes_iter().map(|(key, value)| format!("{key}={}", json(value))));
    printable(&words.join(" "), MAX_LINE) + "\n"
}

fn json(value: &AnyValue) -> Json {
    match value {
        AnyValue::Int(number) => Json::from(*number),
        AnyValue::Double(number) => Json::from(*number),
        AnyValue::Boolean(flag) => Json::from(*flag),
        AnyValue::String(text) => Json::from(text.as_str()),
        AnyValue::ListAny(items) => items.iter().map(json).collect(),
        AnyValue::Map(members) => members.iter().map(|(key, value)| (key.as_str(), json(value))).collect(),
        _ => Json::Null,
    }
}
