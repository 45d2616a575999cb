//! The evaluation event: a log record that judges an earlier span.

use opentelemetry::{logs::Severity, trace::SpanContext};

use super::{Attributes, capture, content::masks, event_fields, names, scope};
use crate::{
    config::{ContentKind, EventLogger, Masks, Settings},
    unwind::contain,
    usage::ScopeAttributes,
};

const EVENT: &str = "gen_ai.evaluation.result";
/// The conventions name no severity. Pipelines often drop `DEBUG`, and feedback cannot be had again.
const SEVERITY: Severity = Severity::Info;

/// An evaluation as the user gave it.
#[derive(Clone, Default)]
pub(crate) struct Verdict {
    pub(crate) name: String,
    pub(crate) score: Option<f64>,
    pub(crate) label: Option<String>,
    pub(crate) explanation: Option<String>,
    pub(crate) response_id: Option<String>,
}

/// Returns whether the logger took the event.
pub(crate) fn emit(
    logger: &dyn EventLogger,
    span: &SpanContext,
    verdict: Verdict,
    scope: &ScopeAttributes,
    settings: &Settings,
) -> bool {
    if !logger.wants(EVENT, SEVERITY) {
        return false;
    }
    let mut attributes = Attributes::default();
    attributes.put(names::EVALUATION_NAME, verdict.name);
    attributes.put_some(names::EVALUATION_SCORE, verdict.score);
    attributes.put_some(names::EVALUATION_LABEL, verdict.label);
    attributes.put_some(names::RESPONSE_ID, verdict.response_id);
    attributes.bound();
    attributes.put_some(names::EVALUATION_EXPLANATION, verdict.explanation.and_then(|text| explain(text, settings)));
    attributes.extend_unless_set(scope::all(scope));
    logger.emit_event(EVENT, SEVERITY, span, event_fields(attributes));
    true
}

/// An explanation can quote either side of the conversation, so a mask on either hides it.
fn explain(text: String, settings: &Settings) -> Option<String> {
    if !settings.content.in_events() {
        if settings.content.on_spans() {
            settings.warn(
                "an evaluation's explanation was left out, because content is captured on spans only; to record it, \
                 give the `Evaluation` a `Config` with `capture_content(ContentMode::EventOnly)`",
            );
        }
        return None;
    }
    let Masks { inputs, outputs, input_messages, output_messages, input_text, output_text, .. } = masks(settings);
    if inputs || outputs || input_messages || output_messages || input_text || output_text {
        return None;
    }
    contain(|| capture::plain(settings, ContentKind::Explanation, text))
}
