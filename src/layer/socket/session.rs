//! The events that tell of a realtime session's start and end. A session is too long to be a span.

use std::sync::Arc;

use opentelemetry::{
    Context, KeyValue,
    logs::Severity,
    trace::{SpanContext, TraceContextExt},
};

use crate::{
    config::{EventLogger, SharedSettings},
    conventions::{Attributes, call::put_destination, event_fields, names, scope},
    model::{Destination, Failure, plausible::is_label},
    span::{Enclosing, Listeners, listeners::any_logger},
    unwind::contain,
};

const STARTED: &str = "gen_ai.client.realtime_session.started";
const ENDED: &str = "gen_ai.client.realtime_session.ended";

/// A session that the server has confirmed, and that has not ended.
pub(super) struct Session {
    logger: Arc<dyn EventLogger>,
    pub(super) settings: SharedSettings,
    span: SpanContext,
    attributes: Vec<KeyValue>,
}

/// These events have no content, so they do not wait for content capture to be on.
pub(super) fn logger(listeners: &Listeners, home: &Context) -> Option<Arc<dyn EventLogger>> {
    (listeners.settings.enabled && !home.is_telemetry_suppressed()).then(|| any_logger(&listeners.settings))?
}

impl Session {
    pub(super) fn start(
        listeners: Listeners,
        home: &Context,
        destination: &Destination,
        id: Option<&str>,
        model: Option<&str>,
    ) -> Option<Self> {
        let (logger, settings) = (logger(&listeners, home)?, listeners.settings);
        let mut attributes = Attributes::default();
        put_destination(&mut attributes, destination);
        attributes.put_some(names::REALTIME_SESSION_ID, id.filter(|id| is_label(id)).map(str::to_owned));
        attributes.put_some(names::REQUEST_MODEL, model.filter(|name| is_label(name)).map(str::to_owned));
        attributes.extend_unless_set(scope::all(&Enclosing::of(home).scope));
        attributes.bound();
        let attributes = attributes.named_for(settings.conventions.gen_ai_only());
        let session = Self { logger, settings, span: home.span().span_context().clone(), attributes };
        session.emit(STARTED, Severity::Info);
        Some(session)
    }

    pub(super) fn end(mut self, failure: Option<Failure>) {
        let severity = if failure.is_some() { Severity::Warn } else { Severity::Info };
        self.attributes.extend(failure.map(|failure| KeyValue::new(names::ERROR_TYPE, failure.error_type)));
        self.emit(ENDED, severity);
    }

    fn emit(&self, name: &'static str, severity: Severity) {
        let emit = || self.logger.emit_event(name, severity, &self.span, event_fields(self.attributes.clone()));
        contain(|| self.logger.wants(name, severity).then(emit));
    }
}
