//! OpenTelemetry providers that the user gives, with their types erased.

use std::{sync::Arc, time::SystemTime};

use opentelemetry::{
    InstrumentationScope, Key,
    logs::{AnyValue, LogRecord, Logger, Severity},
    metrics::MeterProvider,
    trace::SpanContext,
};

pub(crate) const INSTRUMENTATION_NAME: &str = env!("CARGO_PKG_NAME");

pub(crate) type SharedMeterProvider = Arc<dyn MeterProvider + Send + Sync>;

pub(crate) fn instrumentation_scope() -> InstrumentationScope {
    InstrumentationScope::builder(INSTRUMENTATION_NAME)
        .with_version(env!("CARGO_PKG_VERSION"))
        .with_schema_url("https://opentelemetry.io/schemas/semconv-genai-dev/0.1.0-dev")
        .build()
}

/// A [`Logger`] without its record type.
pub(crate) trait EventLogger: Send + Sync {
    fn wants(&self, event: &'static str, severity: Severity) -> bool;

    fn emit_event(&self, event: &'static str, severity: Severity, span: &SpanContext, fields: Vec<(Key, AnyValue)>);
}

impl<L: Logger + Send + Sync> EventLogger for L {
    fn wants(&self, event: &'static str, severity: Severity) -> bool {
        self.event_enabled(severity, INSTRUMENTATION_NAME, Some(event))
    }

    fn emit_event(&self, event: &'static str, severity: Severity, span: &SpanContext, fields: Vec<(Key, AnyValue)>) {
        let mut record = self.create_log_record();
        record.set_event_name(event);
        record.set_timestamp(SystemTime::now());
        record.set_severity_number(severity);
        record.set_severity_text(severity.name());
        if span.is_valid() {
            record.set_trace_context(span.trace_id(), span.span_id(), Some(span.trace_flags()));
        }
        record.add_attributes(fields);
        self.emit(record);
    }
}
