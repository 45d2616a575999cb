//! What span processors may ask about the levels around a span.

use super::{agent::Agent, level::OpenLevel, workflow::Workflow};
use crate::span::Enclosing;

/// How many agents and workflows `enclosing` is inside. A level's own span starts inside that level.
pub(crate) fn run_depth(enclosing: &Enclosing) -> usize {
    OpenLevel::all(enclosing).filter(|level| level.is::<Agent>() || level.is::<Workflow>()).count()
}

/// The spans of the levels, from the innermost outwards. A span that is still starting is not among them.
#[cfg(feature = "testing")]
pub(crate) fn level_spans(enclosing: &Enclosing) -> impl Iterator<Item = opentelemetry::SpanId> {
    OpenLevel::all(enclosing).filter_map(|level| Some(level.span_context.get()?.span_id()))
}
