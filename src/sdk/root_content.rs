//! Gives the application's root span the input and output of its top agent or workflow.
//!
//! Backends list a trace by its root, and under a web server that is the request's span. The values are read from the
//! agent's ended span, so they have passed every opt-out, mask, redaction and size limit already.

use std::time::SystemTime;

use foldhash::HashMap;
use opentelemetry::{
    Context, KeyValue, SpanId, TraceId, Value,
    trace::{Span as _, TraceContextExt},
};
use opentelemetry_sdk::trace::{Span, SpanData};

use super::{attribute, is_ours};
use crate::{conventions::names, layer::ancestry::run_depth, span::Enclosing};

/// The most spans followed in one shard. A root past it is exported as it is.
const MAX_SPANS: usize = 16_384;
const TOP_OPERATIONS: [&str; 2] = ["invoke_agent", "invoke_workflow"];

const INPUT: Side = Side { value: "input.value", mime_type: "input.mime_type", messages: names::INPUT_MESSAGES };
const OUTPUT: Side = Side { value: "output.value", mime_type: "output.mime_type", messages: names::OUTPUT_MESSAGES };

/// Follows the spans from each root down to its top agents. It serves the traces of one shard.
#[derive(Default)]
pub(super) struct RootContent(HashMap<(TraceId, SpanId), Place>);

enum Place {
    /// A span with no parent in this process. A trace has several if its caller makes several requests.
    Root(Root),
    Between {
        root: SpanId,
    },
    /// An outermost agent or workflow that captures content.
    Top {
        root: SpanId,
    },
}

#[derive(Default)]
struct Root {
    open_tops: usize,
    /// That of the top that started first, and when that was.
    input: Option<(SystemTime, Vec<KeyValue>)>,
    /// That of the top that ended last.
    output: Option<Vec<KeyValue>>,
    /// The root, if it ended before its tops did, as when an agent streams in the response's body.
    waiting: Option<Box<SpanData>>,
}

impl RootContent {
    pub(super) fn on_start(&mut self, span: &Span, cx: &Context) {
        let enclosing = Enclosing::of(cx);
        let is_top = match run_depth(enclosing) {
            0 => false,
            1 if enclosing.settings.content.on_spans() => true,
            _ => return,
        };
        let (trace, parent) = (span.span_context().trace_id(), cx.span());
        let parent = Some(parent.span_context()).filter(|parent| parent.is_valid() && !parent.is_remote());
        let places = &mut self.0;
        if places.len() >= MAX_SPANS {
            return;
        }
        let place = match parent.map(|parent| (parent.span_id(), places.get(&(trace, parent.span_id())))) {
            None if !is_top => Place::Root(Root::default()),
            Some((root, Some(Place::Root(_))) | (_, Some(&Place::Between { root }))) => match is_top {
                true => Place::Top { root },
                false => Place::Between { root },
            },
            _ => return,
        };
        if let Place::Top { root } = place
            && let Some(Place::Root(root)) = places.get_mut(&(trace, root))
        {
            root.open_tops += 1;
        }
        places.insert((trace, span.span_context().span_id()), place);
    }

    /// Gives the spans to export now: `span` unless it must wait, and then a root that waited for it.
    pub(super) fn on_end(&mut self, span: SpanData, attribute_limit: u32) -> [Option<SpanData>; 2] {
        let (trace, id) = (span.span_context.trace_id(), span.span_context.span_id());
        let places = &mut self.0;
        match places.remove(&(trace, id)) {
            // A tool at the root has an input and an output of its own.
            Some(Place::Root(_)) if is_ours(&span) => [Some(span), None],
            Some(Place::Root(root)) if root.open_tops > 0 => {
                places.insert((trace, id), Place::Root(Root { waiting: Some(Box::new(span)), ..root }));
                [None, None]
            }
            Some(Place::Root(mut root)) => [Some(root.fill(span, attribute_limit)), None],
            Some(Place::Top { root: root_id }) => {
                let Some(Place::Root(root)) = places.get_mut(&(trace, root_id)) else { return [Some(span), None] };
                root.top_ended(&span);
                let released = (root.open_tops == 0).then(|| root.release(attribute_limit)).flatten();
                if released.is_some() {
                    places.remove(&(trace, root_id));
                }
                [Some(span), released]
            }
            Some(Place::Between { .. }) | None => [Some(span), None],
        }
    }

    /// The roots that wait, with what is known so far. A flush must not leave an ended span behind.
    pub(super) fn take_waiting(&mut self, attribute_limit: u32) -> Vec<SpanData> {
        let mut released = Vec::new();
        self.0.retain(|_, place| {
            let Place::Root(root) = place else { return true };
            root.release(attribute_limit).map(|span| released.push(span)).is_none()
        });
        released
    }
}

impl Root {
    fn top_ended(&mut self, top: &SpanData) {
        self.open_tops -= 1;
        // Other spans can start inside an agent and still have a parent outside it.
        if !is_ours(top) || !top.name.split(' ').next().is_some_and(|word| TOP_OPERATIONS.contains(&word)) {
            return;
        }
        if self.input.as_ref().is_none_or(|(started, _)| top.start_time < *started) {
            self.input = INPUT.read(top).map(|input| (top.start_time, input)).or(self.input.take());
        }
        self.output = OUTPUT.read(top).or(self.output.take());
    }

    fn release(&mut self, attribute_limit: u32) -> Option<SpanData> {
        self.waiting.take().map(|span| self.fill(*span, attribute_limit))
    }

    /// A value that the application has set stands.
    fn fill(&mut self, mut span: SpanData, attribute_limit: u32) -> SpanData {
        for side in [self.input.take().map(|(_, input)| input), self.output.take()].into_iter().flatten() {
            if side.iter().any(|new| attribute(&span, new.key.as_str()).is_some()) {
                continue;
            }
            if span.attributes.len() + side.len() <= attribute_limit as usize {
                span.attributes.extend(side);
            } else {
                span.dropped_attributes_count = span.dropped_attributes_count.saturating_add(side.len() as u32);
            }
        }
        span
    }
}

/// The attribute names of the input, or of the output.
struct Side {
    value: &'static str,
    mime_type: &'static str,
    messages: &'static str,
}

impl Side {
    /// Always in OpenInference's names, since Phoenix takes a span with GenAI's messages for a model call.
    fn read(&self, top: &SpanData) -> Option<Vec<KeyValue>> {
        let (value, mime_type) = match attribute(top, self.value) {
            Some(value) => (value.clone(), attribute(top, self.mime_type).cloned()),
            None => (only_text(attribute(top, self.messages)?)?.into(), Some("text/plain".into())),
        };
        let mime_type = mime_type.map(|mime_type| KeyValue::new(self.mime_type, mime_type));
        Some([KeyValue::new(self.value, value)].into_iter().chain(mime_type).collect())
    }
}

/// A level's input or output is one message of one text.
fn only_text(messages: &Value) -> Option<String> {
    let messages: serde_json::Value = serde_json::from_str(&messages.as_str()).ok()?;
    messages[0]["parts"][0]["content"].as_str().map(str::to_owned)
}
