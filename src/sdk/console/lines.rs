//! Metrics and log records on the console, one to a line.

use opentelemetry::logs::AnyValue;
use opentelemetry_sdk::{error::OTelSdkResult, logs::SdkLogRecord, metrics::data::ResourceMetrics};
use serde_json::Value as Json;

use super::{ConsoleExporter, text::printable};
use crate::sdk::points;

const MAX_LINE: usize = 4096;

impl ConsoleExporter {
    pub(in crate::sdk) fn print_metrics(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        let mut lines = Vec::new();
        points::for_each(metrics, |name, attributes, value| {
            let mut labels: Vec<_> = attributes.map(|label| format!("{}={}", label.key, label.value)).collect();
            labels.sort();
            lines.push(format!("metric {name}{{{}}} {value}", labels.join(", ")));
        });
        self.print_lines(lines.into_iter())
    }

    pub(in crate::sdk) fn print_logs<Scope>(&self, logs: &[(SdkLogRecord, Scope)]) -> OTelSdkResult {
        self.print_lines(logs.iter().map(|(record, _)| log_line(record)))
    }

    fn print_lines(&self, lines: impl Iterator<Item = String>) -> OTelSdkResult {
        self.print(&lines.map(|line| printable(&line, MAX_LINE) + "\n").collect::<String>())
    }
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
