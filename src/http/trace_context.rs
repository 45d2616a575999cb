//! The W3C `traceparent` and `tracestate` headers. The SDK has a propagator for them, but the core does not need the SDK.

use http::{HeaderName, HeaderValue};
use opentelemetry::{
    Context, SpanId, TraceFlags, TraceId,
    trace::{SpanContext, TraceState},
};

pub(crate) static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub(crate) static TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

const SAMPLED: u8 = 0b01;
const RANDOM_TRACE_ID: u8 = 0b10;
const KNOWN_FLAGS: u8 = SAMPLED | RANDOM_TRACE_ID;

/// A trace whose sender said that its id is random. The SDK clears that flag on spans that it does not sample.
struct RandomTrace(TraceId);

/// `context`, noting what `sender` says of its whole trace.
pub(crate) fn with_flags_of(sender: &SpanContext, context: Context) -> Context {
    if sender.trace_flags().to_u8() & RANDOM_TRACE_ID == 0 {
        context
    } else {
        context.with_value(RandomTrace(sender.trace_id()))
    }
}

/// The header for `span`, which is the span of `context`.
pub(crate) fn traceparent(span: &SpanContext, context: &Context) -> Option<HeaderValue> {
    let is_random = !span.is_sampled() && context.get::<RandomTrace>().is_some_and(|trace| trace.0 == span.trace_id());
    let flags = (span.trace_flags().to_u8() & KNOWN_FLAGS) | if is_random { RANDOM_TRACE_ID } else { 0 };
    let (trace, id) = (span.trace_id().to_bytes(), span.span_id().to_bytes());
    let mut text = *b"00-00000000000000000000000000000000-0000000000000000-00";
    for (at, id) in [(3, &trace[..]), (36, &id[..])] {
        let digits = |byte: u8| [byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[usize::from(half)]);
        text[at..].as_chunks_mut().0.iter_mut().zip(id).for_each(|(place, &byte)| *place = digits(byte));
    }
    text[54] += flags;
    HeaderValue::from_bytes(&text).ok()
}

#[inline]
pub(crate) fn tracestate(span: &SpanContext) -> Option<HeaderValue> {
    span.trace_state().into_iter().next()?;
    span.trace_state().header().try_into().ok()
}

pub(crate) fn parse<'a>(traceparent: &str, tracestate: impl Iterator<Item = &'a str>) -> Option<SpanContext> {
    let mut fields = traceparent.trim().split('-');
    let mut hex = |digits: usize| {
        let field = fields.next().filter(|field| {
            field.len() == digits && field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        })?;
        u128::from_str_radix(field, 16).ok()
    };
    let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    // Later versions may add fields.
    if version == 0xff || (version == 0 && fields.next().is_some()) {
        return None;
    }
    let members = tracestate.flat_map(|line| line.split(',')).filter_map(|member| member.trim().split_once('='));
    let state = TraceState::from_key_value(members.take(32)).unwrap_or_default();
    let flags = TraceFlags::new(flags as u8 & KNOWN_FLAGS);
    Some(SpanContext::new(TraceId::from(trace_id), SpanId::from(span_id as u64), flags, true, state))
        .filter(SpanContext::is_valid)
}
