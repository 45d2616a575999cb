//! Changing a log record, whose attributes the SDK lets nobody remove.

use std::sync::LazyLock;

use opentelemetry::{
    Key,
    logs::{AnyValue, LogRecord, Logger, LoggerProvider},
};
use opentelemetry_sdk::logs::{SdkLogRecord, SdkLoggerProvider};

/// Only a logger can make a record.
static BLANK: LazyLock<SdkLogRecord> =
    LazyLock::new(|| SdkLoggerProvider::builder().build().logger("blank").create_log_record());

/// A copy of `old` with another body and other attributes.
pub(super) fn rebuild(old: &SdkLogRecord, body: Option<AnyValue>, attributes: Vec<(Key, AnyValue)>) -> SdkLogRecord {
    let mut new = BLANK.clone();
    old.event_name().inspect(|name| new.set_event_name(name));
    old.target().inspect(|&target| new.set_target(target.clone()));
    old.timestamp().inspect(|&time| new.set_timestamp(time));
    old.observed_timestamp().inspect(|&time| new.set_observed_timestamp(time));
    old.trace_context().inspect(|trace| new.set_trace_context(trace.trace_id, trace.span_id, trace.trace_flags));
    old.severity_text().inspect(|text| new.set_severity_text(text));
    old.severity_number().inspect(|&number| new.set_severity_number(number));
    body.into_iter().for_each(|body| new.set_body(body));
    new.add_attributes(attributes);
    new
}
