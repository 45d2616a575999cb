use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use opentelemetry::{Context, KeyValue, trace::Span as _, trace::TraceContextExt};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{Span, SpanData, SpanLimits, SpanProcessor},
};

use super::{
    attribute, is_ours,
    shards::{MAX_SPANS, Shards, SpanKey, key},
};
use crate::{
    conventions::{self, names},
    layer::ancestry::run_depth,
    span::Enclosing,
    usage::ScopeAttributes,
};

/// Puts the attributes of the [`Scope`](crate::Scope) in which a span started on other libraries' spans too.
///
/// They are added when the span has ended, so a span's own value for a key wins, no key is repeated, and they take
/// only the room that the span left under the attribute limit. The processor must therefore **wrap** the one that
/// exports, as in [this example](super).
///
/// With content capture on, it also gives the application's root span, such as `POST /chat`, the input and output of
/// the outermost agent or workflow beneath it, as `input.value` and `output.value`. Backends list a trace by its root.
/// A root that ends before that agent is exported when the agent ends, or at a flush.
///
/// It follows about a million open spans at most, and exports further ones unchanged. See `docs/export.md`.
#[derive(Debug)]
pub struct ScopeProcessor<P> {
    inner: P,
    open: Shards<OpenSpans>,
    attribute_limit: u32,
}

/// A *root* has no parent in this process. A *top* is an outermost agent or workflow that captures content.
#[derive(Default)]
struct OpenSpans {
    scopes: HashMap<SpanKey, ScopeAttributes>,
    roots: HashMap<SpanKey, Root>,
    /// The root of each top and of each span on the way to one, and whether the span is a top.
    beneath: HashMap<SpanKey, (SpanKey, bool)>,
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

impl<P> ScopeProcessor<P> {
    /// Wraps the processor that exports.
    pub fn new(inner: P) -> Self {
        Self { inner, open: Shards::new(), attribute_limit: SpanLimits::default().max_attributes_per_span }
    }

    /// Sets the provider's limit on a span's attributes, if it is not the default of 128.
    #[must_use]
    pub fn attribute_limit(mut self, limit: u32) -> Self {
        self.attribute_limit = limit;
        self
    }

    /// A flush must not leave an ended span behind.
    fn take_waiting_roots(&self) -> Vec<SpanData> {
        let take = |open: &mut OpenSpans| Vec::from_iter(open.roots.extract_if(|_, root| root.waiting.is_some()));
        let waiting = self.open.lock_each().flat_map(|mut open| take(&mut open));
        waiting.filter_map(|(_, root)| root.release(self.attribute_limit)).collect()
    }
}

impl<P: SpanProcessor> SpanProcessor for ScopeProcessor<P> {
    fn on_start(&self, span: &mut Span, cx: &Context) {
        let (own, enclosing) = (key(span.span_context()), Enclosing::of(cx));
        let parent = Some(cx.span().span_context()).filter(|parent| parent.is_valid() && !parent.is_remote()).map(key);
        let (shard, depth, has_scope) =
            (self.open.of(own), run_depth(enclosing), enclosing.scope.iter().next().is_some());
        let (is_root, is_top) = (depth == 0 && parent.is_none(), depth == 1 && enclosing.settings.content.on_spans());
        let parent = parent.filter(|_| depth == 0 || is_top);
        if has_scope || parent.is_some() || (is_root && !shard.set_aside(own)) {
            let OpenSpans { scopes, roots, beneath } = &mut *shard.lock();
            if has_scope && scopes.len() < MAX_SPANS {
                scopes.insert(own, enclosing.scope.clone());
            }
            let new_root = if is_root { Some(own) } else { parent.filter(|&parent| shard.take_back(parent)) };
            roots.extend(new_root.filter(|_| roots.len() < MAX_SPANS).map(|root| (root, Root::default())));
            if let Some(parent) = parent.filter(|_| beneath.len() < MAX_SPANS)
                && let (root_key, false) = beneath.get(&parent).copied().unwrap_or((parent, false))
                && let Some(root) = roots.get_mut(&root_key)
            {
                root.open_tops += usize::from(is_top);
                beneath.insert(own, (root_key, is_top));
            }
        }
        self.inner.on_start(span, cx);
    }

    fn on_end(&self, span: SpanData) {
        let own = key(&span.span_context);
        if self.open.of(own).take_back(own) {
            return self.inner.on_end(span);
        }
        let released = self.open.of(own).lock().close(own, span, self.attribute_limit);
        released.into_iter().flatten().for_each(|span| self.inner.on_end(span));
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.take_waiting_roots().into_iter().for_each(|root| self.inner.on_end(root));
        self.inner.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.take_waiting_roots().into_iter().for_each(|root| self.inner.on_end(root));
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

impl OpenSpans {
    /// Gives the spans to export now: `span` unless it must wait, and then a root that waited for it.
    fn close(&mut self, own: SpanKey, mut span: SpanData, limit: u32) -> [Option<SpanData>; 2] {
        if let Some(scope) = self.scopes.remove(&own).filter(|_| !is_ours(&span)) {
            conventions::scope::all(&scope).for_each(|new| add_if_absent(&mut span, [new], limit));
        }
        if let Some((root_key, true)) = self.beneath.remove(&own)
            && let Some(root) = self.roots.get_mut(&root_key)
        {
            root.top_ended(&span);
            let is_due = root.open_tops == 0 && root.waiting.is_some();
            return [Some(span), is_due.then(|| self.roots.remove(&root_key)?.release(limit)).flatten()];
        }
        // A tool at the root has an input and an output of its own.
        match self.roots.remove(&own).filter(|_| !is_ours(&span)) {
            Some(root) if root.open_tops > 0 => {
                self.roots.insert(own, Root { waiting: Some(Box::new(span)), ..root });
                [None, None]
            }
            root => [Some(root.unwrap_or_default().fill(span, limit)), None],
        }
    }
}

impl Root {
    /// The values are read from the ended span, so they have passed every opt-out, redaction and size limit already.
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

    fn release(mut self, limit: u32) -> Option<SpanData> {
        self.waiting.take().map(|span| self.fill(*span, limit))
    }

    fn fill(self, mut span: SpanData, limit: u32) -> SpanData {
        let sides = self.input.map(|(_, input)| input).into_iter().chain(self.output);
        sides.for_each(|side| add_if_absent(&mut span, side, limit));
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

/// Adds all of `new` or none. A value that the application has set stands, and so does the provider's limit.
fn add_if_absent(span: &mut SpanData, new: impl AsRef<[KeyValue]> + IntoIterator<Item = KeyValue>, limit: u32) {
    match new.as_ref() {
        all if all.iter().any(|new| attribute(span, new.key.as_str()).is_some()) => {}
        all if span.attributes.len() + all.len() <= limit as usize => span.attributes.extend(new),
        all => span.dropped_attributes_count = span.dropped_attributes_count.saturating_add(all.len() as u32),
    }
}
