//! Gives the application's root span the input and output of its top agent or workflow.
//!
//! Backends list a trace by its root, and under a web server that is the request's span. The values are read from the
//! agent's ended span, so they have passed every opt-out, mask, redaction and size limit already.

use std::time::SystemTime;

use foldhash::HashMap;
use opentelemetry::{Context, KeyValue, SpanId, TraceId, trace::TraceContextExt};
use opentelemetry_sdk::trace::SpanData;

use super::{attribute, is_ours, scope::add_if_absent, shards::MAX_SPANS};
use crate::{conventions::names, layer::ancestry::run_depth, span::Enclosing};

/// Follows the spans from each root down to its top agents. It serves the traces of one shard.
#[derive(Default)]
pub(super) struct RootContent(HashMap<(TraceId, SpanId), Place>);

enum Place {
    /// A span with no parent in this process. A trace has several if its caller makes several requests.
    Root(Root),
    /// A top, which is an outermost agent or workflow that captures content, or a span on the way to one.
    Beneath { root: SpanId, is_top: bool },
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
    pub(super) fn on_start(&mut self, trace: TraceId, id: SpanId, cx: &Context) {
        let enclosing = Enclosing::of(cx);
        let depth = run_depth(enclosing);
        let is_top = depth == 1 && enclosing.settings.content.on_spans();
        if (depth > 0 && !is_top) || self.0.len() >= MAX_SPANS {
            return;
        }
        let parent = cx.span();
        let parent = Some(parent.span_context()).filter(|parent| parent.is_valid() && !parent.is_remote());
        let place = match parent.map(|parent| (parent.span_id(), self.0.get(&(trace, parent.span_id())))) {
            None if !is_top => Place::Root(Root::default()),
            Some((root, Some(Place::Root(_))) | (_, Some(&Place::Beneath { root, is_top: false }))) => {
                if is_top && let Some(Place::Root(root)) = self.0.get_mut(&(trace, root)) {
                    root.open_tops += 1;
                }
                Place::Beneath { root, is_top }
            }
            _ => return,
        };
        self.0.insert((trace, id), place);
    }

    /// Gives the spans to export now: `span` unless it must wait, and then a root that waited for it.
    pub(super) fn on_end(&mut self, span: SpanData, attribute_limit: u32) -> [Option<SpanData>; 2] {
        let (trace, id) = (span.span_context.trace_id(), span.span_context.span_id());
        match self.0.remove(&(trace, id)) {
            // A tool at the root has an input and an output of its own.
            Some(Place::Root(_)) if is_ours(&span) => [Some(span), None],
            Some(Place::Root(root)) if root.open_tops > 0 => {
                self.0.insert((trace, id), Place::Root(Root { waiting: Some(Box::new(span)), ..root }));
                [None, None]
            }
            Some(Place::Root(mut root)) => [Some(root.fill(span, attribute_limit)), None],
            Some(Place::Beneath { root: root_id, is_top: true }) => {
                let Some(Place::Root(root)) = self.0.get_mut(&(trace, root_id)) else { return [Some(span), None] };
                root.top_ended(&span);
                let released = if root.open_tops == 0 { root.release(attribute_limit) } else { None };
                if released.is_some() {
                    self.0.remove(&(trace, root_id));
                }
                [Some(span), released]
            }
            Some(Place::Beneath { .. }) | None => [Some(span), None],
        }
    }

    /// The roots that wait, with what is known so far.
    pub(super) fn take_waiting(&mut self, attribute_limit: u32) -> Vec<SpanData> {
        let waiting = self.0.extract_if(|_, place| matches!(place, Place::Root(Root { waiting: Some(_), .. })));
        let release = |(_, place)| if let Place::Root(mut root) = place { root.release(attribute_limit) } else { None };
        waiting.filter_map(release).collect()
    }
}

impl Root {
    fn top_ended(&mut self, top: &SpanData) {
        self.open_tops -= 1;
        // Other spans can start inside an agent and still have a parent outside it.
        if !is_ours(top) || !matches!(top.name.split(' ').next(), Some("invoke_agent" | "invoke_workflow")) {
            return;
        }
        if self.input.as_ref().is_none_or(|(started, _)| top.start_time < *started) {
            let input = content(top, "input.value", "input.mime_type", names::INPUT_MESSAGES);
            self.input = input.map(|input| (top.start_time, input)).or(self.input.take());
        }
        self.output = content(top, "output.value", "output.mime_type", names::OUTPUT_MESSAGES).or(self.output.take());
    }

    fn release(&mut self, attribute_limit: u32) -> Option<SpanData> {
        self.waiting.take().map(|span| self.fill(*span, attribute_limit))
    }

    fn fill(&mut self, mut span: SpanData, attribute_limit: u32) -> SpanData {
        for side in [self.input.take().map(|(_, input)| input), self.output.take()].into_iter().flatten() {
            add_if_absent(&mut span, side, attribute_limit);
        }
        span
    }
}

/// The input or the output, always in OpenInference's names: Phoenix takes GenAI's messages for a model call's.
fn content(top: &SpanData, value_key: &'static str, mime_key: &'static str, messages: &str) -> Option<Vec<KeyValue>> {
    if let Some(value) = attribute(top, value_key) {
        let mime_type = attribute(top, mime_key).map(|mime_type| KeyValue::new(mime_key, mime_type.clone()));
        return Some([KeyValue::new(value_key, value.clone())].into_iter().chain(mime_type).collect());
    }
    // A level's input or output is one message of one text.
    let messages: serde_json::Value = serde_json::from_str(&attribute(top, messages)?.as_str()).ok()?;
    let text = messages[0]["parts"][0]["content"].as_str()?.to_owned();
    Some(vec![KeyValue::new(value_key, text), KeyValue::new(mime_key, "text/plain")])
}
