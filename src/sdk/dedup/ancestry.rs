//! Which spans are open, whose children they are, and what was counted beneath each.

use std::{collections::hash_map::Entry, mem::take};

use foldhash::{HashMap, HashSet};
use opentelemetry::{SpanId, TraceId};

use crate::sdk::amounts::Amounts;

/// The most spans in one shard. A span past it keeps its own usage, and still credits its ancestors.
const MAX_SPANS: usize = 16_384;

/// How many ended spans a small trace keeps, for children that start after their parent has ended.
const SPARE_SPANS: usize = 64;

/// Usage that is accounted for.
#[derive(Debug, Default)]
pub(super) struct Counted {
    pub(super) usage: Amounts,
    /// Some of it is reported elsewhere, with a cost and modalities that are not known here.
    pub(super) partial: bool,
    /// The part of it that other libraries' spans report, which this crate's layers cannot know of.
    pub(super) foreign: Amounts,
}

#[derive(Default)]
pub(super) struct Ancestry {
    traces: HashMap<TraceId, Trace>,
    spans: usize,
    /// Most traces are small and short, so the room of one is kept for the next.
    spare: HashMap<SpanId, Node>,
    pub(super) spare_count: Option<Box<Counted>>,
}

#[derive(Default)]
struct Trace {
    /// Ended spans stay for a while, as the link from their descendants to their ancestors.
    spans: HashMap<SpanId, Node>,
    open: usize,
    /// How many spans have started.
    started: u64,
    /// The usage that other libraries' ended spans were exported with, which a late descendant may repeat.
    exported: HashMap<SpanId, Exported>,
    /// How many ended spans the last clearing kept.
    kept: usize,
}

struct Exported {
    usage: Amounts,
    /// A span that started after this many cannot be part of that usage.
    started: u64,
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
        let trace =
            self.traces.entry(trace).or_insert_with(|| Trace { spans: take(&mut self.spare), ..Trace::default() });
        if let Entry::Vacant(entry) = trace.spans.entry(id) {
            entry.insert(Node { parent, position: trace.started, is_open: true, beneath: None });
            trace.started += 1;
            trace.open += 1;
            self.spans += 1;
        }
    }

    /// Ends a span. Gives its nearest ancestor that is remembered, and what was counted beneath it.
    pub(super) fn close(&mut self, trace: TraceId, id: SpanId) -> Option<(SpanId, Option<Box<Counted>>)> {
        let trace = self.traces.get_mut(&trace)?;
        let node = trace.spans.get_mut(&id).filter(|node| node.is_open)?;
        node.is_open = false;
        trace.open -= 1;
        Some((node.parent, node.beneath.take()))
    }

    /// Whether the usage of a span that has just ended can change what any span is exported with.
    pub(super) fn is_affected(&self, trace: TraceId) -> bool {
        self.traces.get(&trace).is_some_and(|trace| trace.open > 0 || !trace.exported.is_empty())
    }

    /// Forgets what no open span needs. It follows each `close`.
    pub(super) fn tidy(&mut self, trace: TraceId) {
        let Entry::Occupied(mut entry) = self.traces.entry(trace) else { return };
        let trace = entry.get_mut();
        if trace.open == 0 {
            self.spare = entry.remove().spans;
            self.spans -= self.spare.len();
            self.spare.clear();
            self.spare.shrink_to(SPARE_SPANS);
        } else if trace.spans.len() > 2 * (trace.open + trace.kept) + SPARE_SPANS {
            self.spans -= trace.spans.len();
            trace.forget_ended();
            self.spans += trace.spans.len();
        }
    }

    /// Notes the usage with which another library's span is exported.
    pub(super) fn note_exported(&mut self, trace: TraceId, id: SpanId, usage: Amounts) {
        if let Some(trace) = self.traces.get_mut(&trace).filter(|trace| trace.open > 0 && trace.spans.contains_key(&id))
        {
            trace.exported.insert(id, Exported { usage, started: trace.started });
        }
    }

    /// Finds an ancestor that ended while this span ran and was exported with the same counts, once.
    pub(super) fn take_repeat(&mut self, trace: TraceId, id: SpanId, usage: &Amounts) -> Option<(SpanId, Amounts)> {
        let trace = self.traces.get_mut(&trace).filter(|trace| !trace.exported.is_empty())?;
        let position = trace.spans.get(&id)?.position;
        let repeats = |exported: &Exported| position < exported.started && exported.usage.is_same_call(usage);
        let ancestor = trace.ancestors(id).find(|ancestor| trace.exported.get(ancestor).is_some_and(repeats))?;
        Some((ancestor, trace.exported.remove(&ancestor)?.usage))
    }

    /// Tells `parent` and every open span above it, up to `end`.
    pub(super) fn credit(&mut self, trace: TraceId, mut parent: SpanId, end: Option<SpanId>, counted: &Counted) {
        let Some(trace) = self.traces.get_mut(&trace) else { return };
        // Counted, since an id generator that repeats itself can make a cycle.
        for _ in 0..trace.spans.len() {
            let Some(node) = trace.spans.get_mut(&parent).filter(|_| Some(parent) != end) else { return };
            if node.is_open {
                let beneath = node.beneath.get_or_insert_with(|| {
                    let mut zero = self.spare_count.take().unwrap_or_default();
                    *zero = Counted::default();
                    zero
                });
                beneath.usage += &counted.usage;
                beneath.partial |= counted.partial;
                beneath.foreign += &counted.foreign;
            }
            parent = node.parent;
        }
    }
}

impl Trace {
    fn ancestors(&self, id: SpanId) -> impl Iterator<Item = SpanId> {
        let parent = |id: &SpanId| self.spans.get(id).map(|node| node.parent);
        std::iter::successors(parent(&id), parent).take(self.spans.len())
    }

    /// Drops the ended spans that no open span can repeat, and hands their children to the nearest one that is left.
    fn forget_ended(&mut self) {
        let is_ended = |id: &SpanId| self.spans.get(id).is_some_and(|node| !node.is_open);
        let open = self.spans.iter().filter(|(_, node)| node.is_open && !self.exported.is_empty());
        let needed = open
            .filter_map(|(&id, _)| self.ancestors(id).take_while(is_ended).find(|id| self.exported.contains_key(id)));
        let kept: HashSet<_> = needed.collect();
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
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_follows_the_open_spans() {
        let (mut ancestry, trace, root) = (Ancestry::default(), TraceId::from(1), SpanId::from(1));
        ancestry.open(trace, root, SpanId::INVALID);
        for id in (2..10_000).map(SpanId::from) {
            ancestry.open(trace, id, root);
            ancestry.close(trace, id);
            ancestry.note_exported(trace, id, Amounts::default());
            ancestry.tidy(trace);
            assert!(ancestry.traces[&trace].spans.len() <= 2 + SPARE_SPANS);
            assert!(ancestry.traces[&trace].exported.len() <= 2 + SPARE_SPANS);
        }
        ancestry.close(trace, root);
        ancestry.tidy(trace);
        assert_eq!((ancestry.traces.len(), ancestry.spans), (0, 0));
    }

    #[test]
    fn spans_that_never_end_stop_at_the_limit() {
        let mut ancestry = Ancestry::default();
        for id in 1..=2 * MAX_SPANS as u64 {
            ancestry.open(TraceId::from(u128::from(id)), SpanId::from(id), SpanId::INVALID);
        }
        assert_eq!(ancestry.traces.len(), MAX_SPANS);
    }
}
