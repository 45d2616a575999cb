//! A reference to a span that outlives the process.

use std::{fmt, iter, str::FromStr};

use opentelemetry::{
    SpanId, TraceFlags, TraceId,
    trace::{SpanContext, TraceContextExt, TraceState},
};
use serde::{Deserialize, Deserializer, de};

use super::level::Handle;
use crate::http::trace_context;

const LENGTH: usize = 55;

impl<L> Handle<L> {
    /// The id of the trace, sampled or not, to show to a user or to search a backend for.
    ///
    /// Where this level has no span, it is the trace of the code that took the handle, if that has one.
    pub fn trace_id(&self) -> Option<TraceId> {
        Some(self.context().span().span_context().trace_id()).filter(|&id| id != TraceId::INVALID)
    }

    /// A reference to this level's span, sampled or not, to store for a later [`Evaluation`](crate::Evaluation).
    ///
    /// It is `None` outside such a level and with tracing off. A handle that is kept gives it after the level has ended.
    pub fn span_ref(&self) -> Option<SpanRef> {
        self.open()?.span_context.get().map(SpanRef::of)
    }
}

/// Names one span, in a form that can be stored. [`Handle::span_ref`] gives one.
///
/// As text, and with serde, it is a [W3C `traceparent`](https://www.w3.org/TR/trace-context/#traceparent-header) of 55
/// characters. Later versions of this crate keep that form. It holds no content, scope or baggage, and is not signed.
/// Parsing accepts either letter case, and white space at both ends.
///
/// ```
/// use tower_genai::SpanRef;
///
/// let span: SpanRef = "00-4BF92F3577B34DA6A3CE929D0E0E4736-00F067AA0BA902B7-01\n".parse()?;
/// assert_eq!(span.to_string(), "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01");
/// # Ok::<(), tower_genai::InvalidSpanRef>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SpanRef {
    trace_id: TraceId,
    span_id: SpanId,
    is_sampled: bool,
}

impl SpanRef {
    fn of(span: &SpanContext) -> Self {
        Self { trace_id: span.trace_id(), span_id: span.span_id(), is_sampled: span.is_sampled() }
    }

    /// The span's trace.
    pub fn trace_id(&self) -> TraceId {
        self.trace_id
    }

    /// The span's own id.
    pub fn span_id(&self) -> SpanId {
        self.span_id
    }

    /// False if the span was sampled out, so that no backend has it.
    pub fn is_sampled(&self) -> bool {
        self.is_sampled
    }

    pub(super) fn span_context(&self) -> SpanContext {
        let flags = TraceFlags::default().with_sampled(self.is_sampled);
        SpanContext::new(self.trace_id, self.span_id, flags, true, TraceState::NONE)
    }
}

impl fmt::Display for SpanRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{}-{}-{:02x}", self.trace_id, self.span_id, u8::from(self.is_sampled))
    }
}

impl fmt::Debug for SpanRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SpanRef({self})")
    }
}

impl FromStr for SpanRef {
    type Err = InvalidSpanRef;

    fn from_str(text: &str) -> Result<Self, InvalidSpanRef> {
        let text = text.trim();
        let length = text.chars().count();
        // A header of a later version is valid W3C, but here it can only be a reference that was damaged.
        let is_ours = length == LENGTH && text.starts_with("00-");
        let span = is_ours.then(|| trace_context::parse(&text.to_ascii_lowercase(), iter::empty())).flatten();
        span.as_ref().map(Self::of).ok_or(InvalidSpanRef { length })
    }
}

crate::model::serialize_as_text!(SpanRef);

impl<'de> Deserialize<'de> for SpanRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// A text that is not a [`SpanRef`]. The message does not quote it, since it may have come from anyone.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
pub struct InvalidSpanRef {
    length: usize,
}

impl fmt::Display for InvalidSpanRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not a span reference: ")?;
        if self.length != LENGTH {
            write!(f, "its length is {} instead of {LENGTH}; ", self.length)?;
        }
        f.write_str("expected 00-<32 hex digits>-<16 hex digits>-<2 hex digits>, with neither id all zeros")
    }
}

crate::model::debug_as_text!(InvalidSpanRef);
