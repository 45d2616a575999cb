//! Metrics and log records on the console, one to a line.

use std::fmt::Display;

use opentelemetry::{KeyValue, logs::AnyValue};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    logs::SdkLogRecord,
    metrics::data::{AggregatedMetrics, MetricData, ResourceMetrics},
};
use serde_json::Value as Json;

use super::{ConsoleExporter, text::printable};

const MAX_LINE: usize = 4096;

impl ConsoleExporter {
    pub(in crate::sdk) fn print_metrics(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.print_lines(metrics.scope_metrics().flat_map(|scope| scope.metrics()).flat_map(|metric| {
            let points = match metric.data() {
                AggregatedMetrics::F64(data) => points(data),
                AggregatedMetrics::U64(data) => points(data),
                AggregatedMetrics::I64(data) => points(data),
            };
            points.into_iter().map(|point| format!("metric {}{point}", metric.name()))
        }))
    }

    pub(in crate::sdk) fn print_logs<Scope>(&self, logs: &[(SdkLogRecord, Scope)]) -> OTelSdkResult {
        self.print_lines(logs.iter().map(|(record, _)| log_line(record)))
    }

    fn print_lines(&self, lines: impl Iterator<Item = String>) -> OTelSdkResult {
        self.print(&lines.map(|line| printable(&line, MAX_LINE) + "\n").collect::<String>())
    }
}

fn points<T: Copy + Display>(data: &MetricData<T>) -> Vec<String> {
    let spread = |count: u64, sum: T| format!("count={count} sum={sum}");
    match data {
        MetricData::Gauge(gauge) => gauge.data_points().map(|p| point(p.attributes(), p.value())).collect(),
        MetricData::Sum(sum) => sum.data_points().map(|p| point(p.attributes(), p.value())).collect(),
        MetricData::Histogram(histogram) => {
            histogram.data_points().map(|p| point(p.attributes(), spread(p.count(), p.sum()))).collect()
        }
        MetricData::ExponentialHistogram(histogram) => {
            histogram.data_points().map(|p| point(p.attributes(), spread(p.count() as u64, p.sum()))).collect()
        }
    }
}

fn point<'a>(attributes: impl Iterator<Item = &'a KeyValue>, value: impl Display) -> String {
    let mut labels: Vec<_> = attributes.map(|attribute| format!("{}={}", attribute.key, attribute.value)).collect();
    labels.sort();
    format!("{{{}}} {value}", labels.join(", "))
}

fn log_line(record: &SdkLogRecord) -> String {
    let mut words = vec!["log".to_owned()];
    words.extend(record.severity_number().map(|severity| severity.name().to_owned()));
    words.extend(record.event_name().map(str::to_owned));
    words.extend(record.body().map(|body| json(body).to_string()));
    words.extend(record.attributes_iter().map(|(key, value)| format!("{key}={}", json(value))));
    words.join(" ")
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
