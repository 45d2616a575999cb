//! Spans as they wait for OTLP, and the request that carries them.

use std::{
    cell::Cell,
    mem,
    time::{SystemTime, UNIX_EPOCH},
};

use bytes::{Bytes, BytesMut};
use opentelemetry::{InstrumentationScope, SpanId, trace::Status};
use opentelemetry_proto::{
    tonic::{
        resource::v1::Resource as ResourceMessage,
        trace::v1::{ResourceSpans, ScopeSpans, Span, SpanFlags, span::SpanKind},
    },
    transform::common::tonic::ResourceAttributesWithSchema,
};
use opentelemetry_sdk::trace::SpanData;

use super::protobuf::Writer;
use crate::sdk::queue::{Item, Weight};

// The numbers of `ResourceSpans.scope_spans`, `ScopeSpans.spans` and the fields of `Span`.
const SCOPE_SPANS: u8 = 2;
const SPANS: u8 = 2;
const TRACE_ID: u8 = 1;
const SPAN_ID: u8 = 2;
const PARENT_SPAN_ID: u8 = 4;
const NAME: u8 = 5;
const ATTRIBUTES: u8 = 9;

/// A thread's spans wait side by side in chunks of this size, so that few of them allocate.
const CHUNK_BYTES: usize = 16 << 10;

thread_local!(static SPARE: Cell<(Writer, BytesMut)> = Cell::default());

pub(in crate::sdk) enum QueuedSpan {
    /// Encoded as it ended. Its many small allocations are then freed on the thread that made them, which is far
    /// cheaper than on the exporter's, and a retry encodes nothing again.
    Encoded { scope: InstrumentationScope, field: Bytes, weight: Weight },
    /// A span with content, which it may have to shed, and which takes too long to copy while a call waits.
    Whole(Box<SpanData>),
}

impl From<SpanData> for QueuedSpan {
    fn from(span: SpanData) -> Self {
        let weight = span.weigh();
        if weight.has_content {
            return Self::Whole(Box::new(span));
        }
        let scope = span.instrumentation_scope.clone();
        let (mut writer, mut chunk) = SPARE.try_with(Cell::take).unwrap_or_default();
        write_span(&mut writer, span);
        if chunk.capacity() < writer.0.len() {
            chunk = BytesMut::with_capacity(CHUNK_BYTES.max(writer.0.len()));
        }
        chunk.extend_from_slice(&writer.0);
        let field = chunk.split().freeze();
        writer.0.clear();
        writer.0.shrink_to(CHUNK_BYTES);
        _ = SPARE.try_with(|spare| spare.set((writer, chunk)));
        Self::Encoded { scope, field, weight }
    }
}

impl Item for QueuedSpan {
    fn weigh(&self) -> Weight {
        match self {
            Self::Encoded { weight, .. } => *weight,
            Self::Whole(span) => span.weigh(),
        }
    }

    fn shed_content(&mut self) {
        if let Self::Whole(span) = self {
            span.shed_content();
        }
    }
}

impl QueuedSpan {
    fn scope(&self) -> &InstrumentationScope {
        match self {
            Self::Encoded { scope, .. } => scope,
            Self::Whole(span) => &span.instrumentation_scope,
        }
    }

    fn write(&self, writer: &mut Writer) {
        match self {
            Self::Encoded { field, .. } => writer.0.extend_from_slice(field),
            Self::Whole(span) => write_span(writer, SpanData::clone(span)),
        }
    }
}

/// The library's message would copy the ids and the name to the heap, so a plain span is written without it.
fn write_span(writer: &mut Writer, mut span: SpanData) {
    let attributes = mem::take(&mut span.attributes);
    writer.message(SPANS, |writer| {
        attributes.iter().for_each(|attribute| writer.attribute(ATTRIBUTES, attribute));
        let has_lost_parts = span.events.dropped_count > 0 || span.links.dropped_count > 0;
        if span.status != Status::Unset || !span.events.is_empty() || !span.links.is_empty() || has_lost_parts {
            return writer.fields_of(&Span::from(span));
        }
        let (ids, parent) = (&span.span_context, span.parent_span_id);
        writer.bytes(TRACE_ID, &ids.trace_id().to_bytes());
        writer.bytes(SPAN_ID, &ids.span_id().to_bytes());
        if parent != SpanId::INVALID {
            writer.bytes(PARENT_SPAN_ID, &parent.to_bytes());
        }
        writer.bytes(NAME, span.name.as_bytes());
        let nanoseconds = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let remoteness = if span.parent_span_is_remote { SpanFlags::ContextIsRemoteMask as u32 } else { 0 };
        writer.fields_of(&Span {
            trace_state: ids.trace_state().header(),
            flags: u32::from(ids.trace_flags().to_u8()) | SpanFlags::ContextHasIsRemoteMask as u32 | remoteness,
            kind: SpanKind::from(span.span_kind.clone()) as i32,
            start_time_unix_nano: nanoseconds(span.start_time),
            end_time_unix_nano: nanoseconds(span.end_time),
            dropped_attributes_count: span.dropped_attributes_count,
            status: Some(Default::default()),
            ..Span::default()
        });
    });
}

/// An `ExportTraceServiceRequest` for one resource. prost sends a `Vec<u8>` as a message with those bytes in field 1,
/// which is where that request has its `ResourceSpans`.
pub(super) fn request(resource: &ResourceAttributesWithSchema, spans: &[QueuedSpan]) -> Vec<u8> {
    let mut groups: Vec<Vec<&QueuedSpan>> = Vec::new();
    for span in spans {
        match groups.iter_mut().find(|group| group[0].scope() == span.scope()) {
            Some(group) => group.push(span),
            None => groups.push(vec![span]),
        }
    }
    let mut writer = Writer(Vec::with_capacity(spans.iter().map(|span| span.weigh().bytes).sum()));
    writer.fields_of(&ResourceSpans {
        resource: Some(ResourceMessage { attributes: resource.attributes.0.clone(), ..ResourceMessage::default() }),
        scope_spans: Vec::new(),
        schema_url: resource.schema_url.clone().unwrap_or_default(),
    });
    for group in groups {
        let scope = group[0].scope();
        writer.message(SCOPE_SPANS, |writer| {
            let schema_url = scope.schema_url().unwrap_or_default().to_owned();
            writer.fields_of(&ScopeSpans { scope: Some((scope, None).into()), spans: Vec::new(), schema_url });
            group.iter().for_each(|span| span.write(writer));
        });
    }
    writer.0
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use fastrand::Rng;
    use opentelemetry::{
        Array, KeyValue, Value,
        trace::{Event, Link, SpanContext, SpanKind, TraceFlags, TraceState},
    };
    use opentelemetry_proto::{
        tonic::collector::trace::v1::ExportTraceServiceRequest,
        transform::trace::tonic::group_spans_by_resource_and_scope,
    };
    use opentelemetry_sdk::Resource;
    use prost::Message;

    use super::*;

    /// Often of a length near those at which the length itself takes another byte.
    fn text(rng: &mut Rng) -> String {
        let length = [0, 0, 0, 0, 100, 100, 16_350][rng.usize(..7).min(rng.usize(..8))] + rng.usize(..40);
        (0..length).map(|_| if rng.u8(..50) == 0 { 'é' } else { rng.alphanumeric() }).collect()
    }

    fn attributes(rng: &mut Rng) -> Vec<KeyValue> {
        let attribute = |_| {
            let value = match rng.u8(..7) {
                0 => Value::Bool(rng.bool()),
                1 => Value::I64(rng.i64(..) >> rng.u8(..64)),
                2 => Value::F64([0.0, -1.5, f64::INFINITY, rng.f64()][rng.usize(..4)]),
                3 => Value::Array(Array::String(vec![text(rng).into(), "".into()])),
                4 => Value::Array(Array::I64(vec![-1; rng.usize(..3)])),
                _ => text(rng).into(),
            };
            KeyValue::new(text(rng), value)
        };
        (0..6).map(attribute).collect()
    }

    fn span(rng: &mut Rng) -> SpanData {
        let state = TraceState::from_key_value([("vendor", "x")].into_iter().filter(|_| rng.bool())).unwrap();
        let context = SpanContext::new(rng.u128(..).into(), rng.u64(..).into(), TraceFlags::SAMPLED, false, state);
        let scope = InstrumentationScope::builder(["a", "b"][rng.usize(..2)]);
        let mut span = SpanData {
            span_context: context.clone(),
            parent_span_id: rng.u64(..3).into(),
            parent_span_is_remote: rng.bool(),
            span_kind: SpanKind::Client,
            name: text(rng).into(),
            start_time: UNIX_EPOCH + Duration::from_nanos(rng.u64(..)),
            end_time: UNIX_EPOCH + Duration::from_nanos(rng.u64(..)),
            attributes: attributes(rng),
            dropped_attributes_count: rng.u32(..3),
            events: Default::default(),
            links: Default::default(),
            status: if rng.bool() { Status::Unset } else { Status::error(text(rng)) },
            instrumentation_scope: if rng.bool() { scope.with_schema_url("schema") } else { scope }.build(),
        };
        if rng.bool() {
            span.events.events.push(Event::new(text(rng), span.end_time, attributes(rng), 1));
            span.links.links.push(Link::new(context, attributes(rng), 2));
        }
        span
    }

    #[test]
    fn a_request_decodes_to_what_the_library_would_send() {
        let resource = Resource::builder_empty().with_schema_url([KeyValue::new("service.name", "s")], "url").build();
        let (resource, mut encoded) = ((&resource).into(), 0);
        for seed in 0..100 {
            let mut rng = Rng::with_seed(seed);
            let spans: Vec<_> = (0..10).map(|_| span(&mut rng)).collect();
            let queued: Vec<_> = spans.iter().cloned().map(QueuedSpan::from).collect();
            encoded += queued.iter().filter(|span| matches!(span, QueuedSpan::Encoded { .. })).count();
            let sent = ExportTraceServiceRequest::decode(&*request(&resource, &queued).encode_to_vec()).unwrap();
            assert!(sent.resource_spans == group_spans_by_resource_and_scope(spans, &resource), "seed {seed}");
        }
        assert!((100..900).contains(&encoded), "{encoded} of 1,000 spans were encoded as they ended");
    }
}
