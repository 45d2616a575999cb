//! What stands in for `tracing.rs` when the feature `tracing` is off.

use std::convert::Infallible;

use opentelemetry::{Context, ContextGuard, trace::SpanBuilder};

pub(super) type SpanId = Infallible;

pub(crate) enum TracingSpan {}

impl TracingSpan {
    pub(super) const ADDED_ATTRIBUTES: usize = 0;

    pub(crate) fn is_possible() -> bool {
        false
    }

    pub(crate) fn is_bridged() -> bool {
        false
    }

    pub(crate) fn carrying(_: &Context, _: &str) -> Option<Self> {
        None
    }

    pub(super) fn starting(_: &Context, _: &SpanBuilder) -> Option<(Self, Option<Context>)> {
        None
    }
}

pub(super) fn current_span() -> Option<SpanId> {
    None
}

pub(super) fn hidden_context(_: &Context) -> Option<Context> {
    None
}

#[inline]
pub(super) fn attach(context: &Context, _: Option<&TracingSpan>) -> ContextGuard {
    context.clone().attach()
}

pub(super) fn step_out_of_carrier(_: &mut Context) {}
