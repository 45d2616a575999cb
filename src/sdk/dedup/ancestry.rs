//! Which spans are open, whose children they are, and what was counted beneath each.

use std::{collections::hash_map::Entry, mem::take};

use foldhash::{HashMap, HashSet};
use opentelemetry::{SpanId, TraceId};
use opentelemetry_sdk::trace::SpanData;

use super::counted::{Counted, subtract};
use crate::sdk::{amounts::Amounts, is_ours, shards::MAX_SPANS};

/// How many ended spans a small trace keeps, for children that start after their parent has ended.
const SPARE_SPANS: usize = 64;

#[derive(Default)]
pub(super) struct Ancestry {
    traces: HashMap<TraceId, Trace>,
    spans: usize,
    /// Most traces are small and short, so the room of one is kept for the next.
    spare: HashMap<SpanId, Node>,
    spare_count: Option<Box<Counted>>,
}

#[derive(Default)]
struct Trace {
    /// Ended spans stay for a while, as the link from their descendants to their ancestors.
    spans: HashMap<SpanId, Node>,
    open: usize,
    started: u64,
    /// The usage that other libraries' ended spans were exported with, and how many spans had started by then.
    /// A descendant among those may repeat it.
    exported: HashMap<SpanId, (Amounts, u64)>,
    /// How many ended spans the last clearing kept.
    kept: usize,
}

struct Node {
    parent: SpanId,
    position: u64,
    is_open: bool,
    beneath: Option<Box<Counted>>,
}

impl Ancestry {
    pub(super) fn open(&mut self, trace: TraceId, id: SpanId, parent: SpanId) {
        if self.spans >= MAX_SPANS {
            return;
        }
        let new_trace = || Trace { spans: take(&mut self.spare), ..Trace::default() };
        let trace = self.traces.entry(trace).or_insert_with(new_trace);
        if let Entry::Vacant(entry) = trace.spans.entry(id) {
            entry.insert(Node { parent, position: trace.started, is_open: true, beneath: None });
            trace.started += 1;
            trace.open += 1;
            self.spans += 1;
        }
    }

    /// Takes from an ended span the usage that is counted elsewhere, and forgets what no open span needs.
    pub(super) fn close(&mut self, span: &mut SpanData) {
        let Entry::Occupied(mut entry) = self.traces.entry(span.span_context.trace_id()) else { return };
        let trace = entry.get_mut();
        // A span past the limit keeps its own usage, and still credits its ancestors.
        let (mut parent, mut beneath) = (span.parent_span_id, None);
        if let Some(node) = trace.spans.get_mut(&span.span_context.span_id()).filter(|node| node.is_open) {
            (parent, beneath, node.is_open) = (node.parent, node.beneath.take(), false);
            trace.open -= 1;
        }
        if let Some(beneath) = &beneath {
            beneath.take_from(span);
        }
        let affects_others = span.span_context.is_sampled() && (trace.open > 0 || !trace.exported.is_empty());
        if affects_others && let Some(counted) = Counted::by(span, beneath.as_deref()) {
            trace.pass_up(span, parent, &counted, &mut self.spare_count);
        }
        self.spare_count = beneath.or(self.spare_count.take());

        if trace.open == 0 {
            self.spare = entry.remove().spans;
            self.spans -= self.spare.len();
            self.spare.clear();
            self.spare.shrink_to(SPARE_SPANS);
        } else if trace.spans.len() > 2 * (trace.open + trace.kept) + SPARE_SPANS {
            self.spans -= trace.forget_ended();
        }
    }
}

impl Trace {
    /// Tells the ancestors of an ended span what it counted.
    fn pass_up(&mut self, span: &mut SpanData, parent: SpanId, counted: &Counted, spare: &mut Option<Box<Counted>>) {
        let id = span.span_context.span_id();
        let repeat =
            if counted.partial || self.exported.is_empty() { None } else { self.take_repeat(id, &counted.usage) };
        self.credit(parent, repeat.map(|(ancestor, _)| ancestor), counted, spare);
        if let Some((ancestor, usage)) = repeat {
            // The ancestor is exported already, so this span gives way. Those above know of the ancestor's usage.
            subtract(&mut span.attributes, &usage, false);
            let rest = Counted { usage: counted.usage.saturating_sub(&usage), ..Counted::default() };
            self.credit(ancestor, None, &rest, spare);
        } else if !counted.partial && !is_ours(span) && self.open > 0 && self.spans.contains_key(&id) {
            self.exported.insert(id, (counted.usage, self.started));
        }
    }

    /// Finds an ancestor that ended while this span ran and was exported with the same counts, once.
    fn take_repeat(&mut self, id: SpanId, usage: &Amounts) -> Option<(SpanId, Amounts)> {
        let position = self.spans.get(&id)?.position;
        let repeats = |(exported, started): &(Amounts, u64)| position < *started && exported.is_same_call(usage);
        let ancestor = self.ancestors(id).find(|ancestor| self.exported.get(ancestor).is_some_and(repeats))?;
        self.exported.remove(&ancestor).map(|(exported, _)| (ancestor, exported))
    }

    /// Tells `parent` and every open span above it, up to `end`.
    fn credit(&mut self, mut parent: SpanId, end: Option<SpanId>, counted: &Counted, spare: &mut Option<Box<Counted>>) {
        // Counted, since an id generator that repeats itself can make a cycle.
        for _ in 0..self.spans.len() {
            let Some(node) = self.spans.get_mut(&parent).filter(|_| Some(parent) != end) else { return };
            match &mut node.beneath {
                Some(beneath) => beneath.add(counted),
                None if node.is_open => **node.beneath.insert(spare.take().unwrap_or_default()) = *counted,
                None => {}
            }
            parent = node.parent;
        }
    }

    fn ancestors(&self, id: SpanId) -> impl Iterator<Item = SpanId> {
        let parent = |id: &SpanId| self.spans.get(id).map(|node| node.parent);
        std::iter::successors(parent(&id), parent).take(self.spans.len())
    }

    /// Drops and counts the ended spans that no open span can repeat. Their children go to the nearest one left.
    fn forget_ended(&mut self) -> usize {
        let is_ended = |id: &SpanId| self.spans.get(id).is_some_and(|node| !node.is_open);
        let needed_by = |id| self.ancestors(id).take_while(is_ended).find(|id| self.exported.contains_key(id));
        let open = self.spans.iter().filter(|(_, node)| node.is_open && !self.exported.is_empty());
        let kept: HashSet<_> = open.filter_map(|(&id, _)| needed_by(id)).collect();
        self.kept = kept.len();
        self.exported.retain(|id, _| kept.contains(id));

        let ended = self.spans.extract_if(|id, node| !node.is_open && !kept.contains(id));
        let ended: HashMap<_, _> = ended.map(|(id, node)| (id, node.parent)).collect();
        self.spans.shrink_to(2 * self.spans.len() + SPARE_SPANS);
        for link in self.spans.values_mut().map(|node| &mut node.parent) {
            for _ in 0..ended.len() {
                let Some(&grandparent) = ended.get(link) else { break };
                *link = grandparent;
            }
        }
        ended.len()
    }
}
