use std::{collections::hash_map::Entry, iter, time::Duration};

use foldhash::{HashMap, HashSet};
use opentelemetry::{Context, KeyValue, SpanId, TraceId, Value, trace::Span as _, trace::TraceContextExt};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{Span, SpanData, SpanProcessor},
};

use super::{
    amounts::{self, Amounts, COST, INPUT, OBSERVED, OUTPUT, TOTAL, amount, remainder, sum},
    attribute, is_ours,
    shards::{MAX_SPANS, Shards, SpanKey, key},
};
use crate::conventions::names;

/// How many ended spans a small trace keeps, for children that start after their parent has ended.
const SPARE_SPANS: usize = 64;
/// Less than this is the rounding error of a sum of costs.
const NEGLIGIBLE: f64 = 1e-9;

/// Takes from other libraries' spans the usage that their descendants reported, so that it is counted once.
///
/// An agent framework above a [`ChatLayer`](crate::ChatLayer) repeats the same tokens on its own chat and agent
/// spans. This processor subtracts them there, in GenAI and OpenInference names, and leaves any remainder. One of
/// this crate's spans loses its counts only to other libraries' spans beneath it that report the very same.
///
/// It must **wrap** the processor that exports, as in [this example](super): one registered beside it gets its own,
/// unchanged copy of each span. A span that ends after such an ancestor loses its own counts, if the ancestor was
/// exported with the very same.
///
/// It cannot change metrics. It remembers about a million spans at most, and 16,384 of one trace, and forgets
/// a trace when the last of its spans ends. See `docs/export.md`.
#[derive(Debug)]
pub struct UsageDedupProcessor<P> {
    inner: P,
    ancestry: Shards<Ancestry>,
}

impl<P> UsageDedupProcessor<P> {
    /// Wraps the processor that exports.
    pub fn new(inner: P) -> Self {
        Self { inner, ancestry: Shards::new() }
    }
}

impl<P: SpanProcessor> SpanProcessor for UsageDedupProcessor<P> {
    fn on_start(&self, span: &mut Span, cx: &Context) {
        let (own, parent) = (key(span.span_context()), key(cx.span().span_context()));
        let shard = self.ancestry.of(own);
        if parent.1 != SpanId::INVALID || !shard.set_aside(own) {
            let mut ancestry = shard.lock();
            if shard.take_back(parent) {
                ancestry.open(parent, SpanId::INVALID);
            }
            ancestry.open(own, parent.1);
        }
        self.inner.on_start(span, cx);
    }

    fn on_end(&self, mut span: SpanData) {
        let own = key(&span.span_context);
        if !self.ancestry.of(own).take_back(own) {
            self.ancestry.of(own).lock().close(own, &mut span);
        }
        self.inner.on_end(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.inner.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}

/// Which spans are open, whose children they are, and what was counted beneath each.
#[derive(Default)]
struct Ancestry {
    traces: HashMap<TraceId, Trace>,
    spans: usize,
}

#[derive(Default)]
struct Trace {
    /// Ended spans stay for a while, as the link from their descendants to their ancestors.
    spans: HashMap<SpanId, Member>,
    open: usize,
    started: u64,
    /// How many ended spans the last clearing kept.
    kept: usize,
}

struct Member {
    parent: SpanId,
    position: u64,
    is_open: bool,
    beneath: Option<Box<Counted>>,
    /// The usage that another library's span was exported with, and how many spans had started by then.
    /// A descendant among those may repeat it.
    exported: Option<Box<(Amounts, u64)>>,
}

/// Usage that is accounted for.
#[derive(Default)]
struct Counted {
    usage: Amounts,
    /// Some of it is reported elsewhere, with a cost and modalities that are not known here.
    is_partial: bool,
    /// The part of it that other libraries' spans report, which this crate's layers cannot know of.
    foreign: Amounts,
}

impl Ancestry {
    fn open(&mut self, (trace, id): SpanKey, parent: SpanId) {
        if self.spans < MAX_SPANS
            && let trace = self.traces.entry(trace).or_default()
            && let Entry::Vacant(entry) = trace.spans.entry(id)
        {
            entry.insert(Member { parent, position: trace.started, is_open: true, beneath: None, exported: None });
            (trace.started, trace.open, self.spans) = (trace.started + 1, trace.open + 1, self.spans + 1);
        }
    }

    /// Takes from an ended span the usage that is counted elsewhere, and forgets what no open span needs.
    fn close(&mut self, (trace, id): SpanKey, span: &mut SpanData) {
        let Entry::Occupied(mut entry) = self.traces.entry(trace) else { return };
        let trace = entry.get_mut();
        // A span past the limit keeps its own usage, and still credits its ancestors.
        let (mut parent, mut beneath) = (span.parent_span_id, None);
        if let Some(member) = trace.spans.get_mut(&id).filter(|member| member.is_open) {
            (parent, beneath, member.is_open) = (member.parent, member.beneath.take(), false);
            trace.open -= 1;
        }
        beneath.iter().for_each(|beneath| beneath.take_from(span));
        let affects_others = span.span_context.is_sampled() && (trace.open > 0 || trace.spans.contains_key(&parent));
        if affects_others && let Some(counted) = Counted::by(span, beneath.as_deref()) {
            trace.pass_up(span, parent, counted);
        }
        if trace.open == 0 {
            self.spans -= entry.remove().spans.len();
        } else if trace.spans.len() > 2 * (trace.open + trace.kept) + SPARE_SPANS {
            self.spans -= trace.forget_ended();
        }
    }
}

impl Trace {
    /// Tells the open ancestors of an ended span what it counted.
    fn pass_up(&mut self, span: &mut SpanData, mut parent: SpanId, mut counted: Counted) {
        let id = span.span_context.span_id();
        // Only whole counts can be a repeat or be repeated, and only once.
        let mut position = self.spans.get(&id).filter(|_| !counted.is_partial).map(|own| own.position);
        // Counted, since an id generator that repeats itself can make a cycle.
        for _ in 0..self.spans.len() {
            let Some(ancestor) = self.spans.get_mut(&parent) else { break };
            let repeats = |(usage, started)| position.is_some_and(|own| own < started) && is_same(usage, counted.usage);
            if ancestor.is_open {
                let all = ancestor.beneath.get_or_insert_default();
                (all.usage, all.foreign) = (sum(all.usage, counted.usage), sum(all.foreign, counted.foreign));
                all.is_partial |= counted.is_partial;
            } else if let Some(same) = ancestor.exported.take_if(|exported| repeats(**exported)) {
                // The ancestor is exported already, so this span gives way. Those above know of the ancestor's usage.
                subtract(&mut span.attributes, same.0, false);
                (counted, position) = (Counted { usage: remainder(counted.usage, same.0), ..Counted::default() }, None);
            }
            parent = ancestor.parent;
        }
        if let Some(own) = self.spans.get_mut(&id).filter(|_| position.is_some() && !is_ours(span)) {
            own.exported = Some(Box::new((counted.usage, self.started)));
        }
    }

    /// Drops and counts the ended spans that no open span can repeat. Their children go to the nearest one left.
    fn forget_ended(&mut self) -> usize {
        let (spans, before) = (&self.spans, self.spans.len());
        let ancestors = |id| iter::successors(Some(id), |id| Some(spans.get(id)?.parent)).skip(1).take(before);
        let matters = |id: &SpanId| spans.get(id).is_some_and(|member| member.is_open || member.exported.is_some());
        let open = spans.iter().filter(|(_, member)| member.is_open);
        let kept: HashSet<_> = open.flat_map(|(&id, _)| ancestors(id).find(matters).into_iter().chain([id])).collect();
        let parent = |id| ancestors(id).find(|id| kept.contains(id)).unwrap_or(SpanId::INVALID);
        let links = Vec::from_iter(kept.iter().map(|&id| (id, parent(id))));
        let relinked = |(id, parent)| Some((id, Member { parent, ..self.spans.remove(&id)? }));
        self.spans = links.into_iter().filter_map(relinked).collect();
        self.kept = self.spans.len() - self.open;
        before - self.spans.len()
    }
}

impl Counted {
    /// The usage that the span's ancestors must not repeat, beyond what its descendants have already told them.
    fn by(span: &SpanData, beneath: Option<&Self>) -> Option<Self> {
        if let Some(usage) = amounts::reported(&span.attributes) {
            let foreign = if is_ours(span) { Amounts::default() } else { usage };
            return Some(Self { usage, is_partial: false, foreign });
        }
        attribute(span, names::OBSERVED_REPORTED_BY).filter(|owner| owner.as_str() != "inner_layer")?;
        let observed = amounts::under(OBSERVED, &span.attributes)?;
        // A gateway in this process is a descendant like any other.
        let usage = beneath.map_or(observed, |beneath| remainder(observed, beneath.usage));
        Some(Self { usage, is_partial: true, foreign: Amounts::default() })
    }

    /// One of this crate's spans gives way only to other libraries' spans, and only if theirs is the same call.
    fn take_from(&self, ancestor: &mut SpanData) {
        if !is_ours(ancestor) {
            subtract(&mut ancestor.attributes, self.usage, self.is_partial);
        } else if amounts::reported(&ancestor.attributes).is_some_and(|own| is_same(self.foreign, own)) {
            subtract(&mut ancestor.attributes, self.foreign, false);
        }
    }
}

/// Whether the counts are those of one call.
fn is_same(one: Amounts, other: Amounts) -> bool {
    one[TOTAL] > 0.0 && (one[INPUT], one[OUTPUT]) == (other[INPUT], other[OUTPUT])
}

/// Leaves in `attributes` only the usage that is not `counted`, each key once.
fn subtract(attributes: &mut Vec<KeyValue>, counted: Amounts, is_partial: bool) {
    let Some(own) = amounts::reported(attributes) else { return };
    let left = remainder(own, counted);
    let is_all_elsewhere = is_partial && own[TOTAL] > 0.0 && left[TOTAL] == 0.0;
    // OpenInference splits a cost into parts. Descendants seldom do, so the parts shrink with the whole.
    let cost_share = if own[COST] > 0.0 { left[COST] / own[COST] } else { 1.0 };

    let mut seen = Vec::new();
    // Backwards, since the last value of a repeated key is the one that counts.
    attributes.reverse();
    attributes.retain_mut(|KeyValue { key, value, .. }| {
        let row = amounts::reported_row(key.as_str());
        let is_usage = row.is_some() || key.as_str().starts_with("llm.cost.");
        let Some(amount) = is_usage.then(|| amount(value)).flatten() else { return true };
        if is_all_elsewhere || seen.contains(key) {
            return false;
        }
        seen.push(key.clone());
        let left = row.map_or(amount * cost_share, |row| amount - counted[row]);
        *value = if matches!(row, None | Some(COST)) { Value::F64(left) } else { Value::I64(left as i64) };
        left > NEGLIGIBLE
    });
    attributes.reverse();
}
