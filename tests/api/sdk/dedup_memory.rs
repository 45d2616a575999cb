//! What `UsageDedupProcessor` holds on to.

use std::time::Duration;

use allocation_counter::measure;
use opentelemetry::{
    Context, SpanId, TraceFlags, TraceId,
    trace::{SpanContext, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{SdkTracer, SdkTracerProvider, Span, SpanData, SpanProcessor},
};
use tower_genai::sdk::{ScopeProcessor, UsageDedupProcessor};

use super::{FOREIGN, attributes, end};

/// The most spans that are followed among traces whose ids end in the same byte.
const MAX_SPANS: u64 = 16_384;

/// Drops each span, so that only the processor under test holds memory.
#[derive(Debug)]
struct Discard;

impl SpanProcessor for Discard {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, _: SpanData) {}

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

fn tracer() -> SdkTracer {
    SdkTracerProvider::builder().with_span_processor(UsageDedupProcessor::new(Discard)).build().tracer(FOREIGN)
}

/// A caller in another process. All such traces compete for the same room.
fn caller(trace: u64) -> Context {
    let trace = TraceId::from(u128::from(trace + 1) << 8);
    let parent = SpanContext::new(trace, SpanId::from(1), TraceFlags::SAMPLED, true, Default::default());
    Context::new().with_remote_span_context(parent)
}

fn start(tracer: &SdkTracer, parent: &Context) -> Context {
    parent.with_span(tracer.start_with_context("span", parent))
}

fn run_children(tracer: &SdkTracer, root: &Context, children: u64) {
    (0..children).for_each(|_| end(&start(tracer, root), attributes!["gen_ai.usage.input_tokens" => 1]));
}

#[test]
fn memory_follows_the_open_spans() {
    let tracer = tracer();
    let root = start(&tracer, &caller(0));
    let peak = measure(|| run_children(&tracer, &root, 10_000)).bytes_max;
    assert!(peak < 64 * 1024, "{peak} bytes for one open span");
}

#[test]
fn a_trace_that_has_ended_gives_all_its_room_back() {
    let tracer = tracer();
    let run = |trace, children| run_children(&tracer, &start(&tracer, &caller(trace)), children);
    run(0, 100);
    let gained = measure(|| (1..=MAX_SPANS).for_each(|trace| run(trace, 2))).bytes_current;
    assert!(gained <= 0, "{gained} bytes stayed");
    assert_eq!(spans_followed(&tracer), MAX_SPANS);
}

#[test]
fn a_span_with_no_parent_and_no_child_allocates_nothing() {
    let plain = SdkTracerProvider::builder().with_span_processor(Discard).build().tracer(FOREIGN);
    let wrapped = UsageDedupProcessor::new(ScopeProcessor::new(Discard));
    let wrapped = SdkTracerProvider::builder().with_span_processor(wrapped).build().tracer(FOREIGN);
    let allocations = |tracer| measure(|| (0..1_000).for_each(|_| drop(start(tracer, &Context::new())))).count_total;
    // The first span of a thread sets up its id generator.
    allocations(&plain);
    assert_eq!(allocations(&wrapped), allocations(&plain));
}

#[test]
fn spans_that_never_end_stop_at_the_limit() {
    assert_eq!(spans_followed(&tracer()), MAX_SPANS);
}

/// Opens twice as many traces as there is room for, and counts those that take more memory than the last.
fn spans_followed(tracer: &SdkTracer) -> u64 {
    let mut open = Vec::with_capacity(2 * MAX_SPANS as usize);
    let mut open_trace = |trace| measure(|| open.push(start(tracer, &caller(trace)))).bytes_current;
    // The first span of a thread sets up its id generator.
    open_trace(0);
    let bytes: Vec<_> = (1..2 * MAX_SPANS).map(open_trace).collect();
    1 + bytes.iter().filter(|&taken| Some(taken) > bytes.last()).count() as u64
}
