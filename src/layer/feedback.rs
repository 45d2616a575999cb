//! Judging a span after it has ended.

use super::span_ref::SpanRef;
use crate::{
    config::Config,
    conventions::evaluation::{self, Verdict},
    span::{Enclosing, current_context, listeners::any_logger},
    unwind::contain,
};

/// A score or a label for a span, such as a user's thumbs-up or a judge's mark.
///
/// It is recorded as a `gen_ai.evaluation.result` event, which is a log record with the span's ids. It can be recorded
/// at any later time and in any process.
///
/// ```no_run
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let stored = String::new();
/// use tower_genai::{Evaluation, SpanRef};
///
/// // Earlier, inside the agent: `Agent::current().span_ref()`, stored beside the answer.
/// let span: SpanRef = stored.parse()?;
/// Evaluation::new("helpfulness").score(1.0).label("thumbs_up").record(span)?;
/// # Ok(()) }
/// ```
///
/// **The backend must accept OTLP logs.** For one that does not, such as Phoenix, send logs elsewhere with
/// `OTEL_EXPORTER_OTLP_LOGS_ENDPOINT`, or give [`SpanRef::span_id`] to its own annotation API. See `docs/export.md`.
///
/// A span that was sampled out can be judged too. A [`SpanRef`] is not signed, so if a client sends one back, check that
/// the run was that client's.
#[derive(Clone)]
#[must_use = "nothing is recorded until `record` is called"]
pub struct Evaluation {
    verdict: Verdict,
    config: Config,
}

impl Evaluation {
    /// An evaluation of the quality `name`, such as `relevance`. It needs a score, a label or both.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self { verdict: Verdict { name: name.as_ref().trim().to_owned(), ..Verdict::default() }, config: Config::new() }
    }

    /// A finite number, on a scale of your own.
    pub fn score(mut self, score: impl Into<f64>) -> Self {
        self.verdict.score = Some(score.into());
        self
    }

    /// One of a few words, such as `pass`. It is always recorded, so keep it free of private text.
    pub fn label(mut self, label: impl AsRef<str>) -> Self {
        self.verdict.label = unless_blank(label.as_ref());
        self
    }

    /// The reason, in free text.
    ///
    /// It can quote the conversation, so it is content. It is recorded only where
    /// [`capture_content`](Config::capture_content) allows content in events, and is then redacted and cut. Under
    /// OpenInference's conventions, a variable that hides inputs or outputs hides it too.
    ///
    /// A [`SpanRef`] does not remember that its run had [`NoContent`](crate::ContentMode::NoContent), so call
    /// [`record`](Self::record) inside the same tenant's scope.
    pub fn explanation(mut self, explanation: impl AsRef<str>) -> Self {
        self.verdict.explanation = unless_blank(explanation.as_ref());
        self
    }

    /// The provider's id for the response that was judged.
    pub fn response_id(mut self, id: impl AsRef<str>) -> Self {
        self.verdict.response_id = unless_blank(id.as_ref());
        self
    }

    /// Uses these settings, before those of the levels and scopes around [`record`](Self::record).
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Hands the event for `span` to the logger, with the attributes of the current [`Scope`](crate::Scope).
    ///
    /// It does not wait for the export, so shut `Telemetry` down before the process exits. With telemetry
    /// [switched off](Config::enabled), it only checks the evaluation.
    ///
    /// # Errors
    ///
    /// The evaluation is incomplete, its score is not finite, or no logger takes the event. Nothing is recorded then.
    pub fn record(self, span: SpanRef) -> Result<(), EvaluationError> {
        self.check()?;
        let context = current_context();
        let enclosing = Enclosing::of(&context);
        let settings = self.config.beneath(&enclosing.settings);
        if !settings.enabled || context.is_telemetry_suppressed() {
            return Ok(());
        }
        let logger = any_logger(&settings).ok_or(EvaluationError::NoLogger)?;
        let emit = || evaluation::emit(&*logger, &span.span_context(), self.verdict, &enclosing.scope, &settings);
        contain(emit).unwrap_or(false).then_some(()).ok_or(EvaluationError::NotAccepted)
    }

    fn check(&self) -> Result<(), EvaluationError> {
        match &self.verdict {
            Verdict { name, .. } if name.is_empty() => Err(EvaluationError::NoName),
            Verdict { score: Some(score), .. } if !score.is_finite() => Err(EvaluationError::ScoreNotFinite),
            Verdict { score: None, label: None, .. } => Err(EvaluationError::NoResult),
            _ => Ok(()),
        }
    }
}

fn unless_blank(text: &str) -> Option<String> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(str::to_owned)
}

crate::model::opaque_debug!(Evaluation);

/// Why an [`Evaluation`] was not recorded.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EvaluationError {
    /// Its name is blank.
    #[error("an evaluation needs a name")]
    NoName,
    /// It has neither a score nor a label.
    #[error("an evaluation needs a score or a label")]
    NoResult,
    /// Its score is NaN or infinite.
    #[error("an evaluation's score must be a finite number, not NaN or infinite")]
    ScoreNotFinite,
    /// Nothing exports logs: there is no `Telemetry`, it only prints traces, it has an endpoint for traces alone, or
    /// `OTEL_LOGS_EXPORTER=none`.
    #[error(
        "an evaluation is a log event, and nothing exports logs; install `Telemetry` with an endpoint for logs, or set \
         `Config::logger_provider`"
    )]
    NoLogger,
    /// `Telemetry` has shut down, no processor of the logger provider takes the event, or one panicked.
    #[error("the logger provider has shut down, or does not take gen_ai.evaluation.result at level INFO")]
    NotAccepted,
}

crate::model::debug_as_text!(EvaluationError);
