//! Holds ended spans until their root ends, and then puts them in order.

use std::collections::{HashMap, HashSet};

use opentelemetry::{SpanId, TraceId};
use opentelemetry_sdk::trace::SpanData;

use super::{row::Row, table};

const MAX_WAITING: usize = 10_000;
/// In characters. Deeper spans are indented no further, which keeps the output linear in their number.
const MAX_INDENT: usize = 96;

#[derive(Default)]
pub(super) struct Forest {
    children: HashMap<(TraceId, SpanId), Vec<Row>>,
    len: usize,
}

impl Forest {
    /// Adds a span, and gives the trees that are to be printed now.
    pub(super) fn add(&mut self, span: &SpanData, color: bool) -> Vec<String> {
        let (trace, row) = (span.span_context.trace_id(), Row::new(span));
        if span.parent_span_id == SpanId::INVALID || span.parent_span_is_remote {
            return vec![table::render(trace, &self.take_tree(trace, vec![row]), false, color)];
        }
        self.children.entry((trace, span.parent_span_id)).or_default().push(row);
        self.len += 1;
        if self.len < MAX_WAITING { Vec::new() } else { self.take_all(color) }
    }

    /// Everything that waits, as one tree for each trace, the oldest first.
    pub(super) fn take_all(&mut self, color: bool) -> Vec<String> {
        let present: HashSet<_> =
            self.children.iter().flat_map(|(&(trace, _), rows)| rows.iter().map(move |row| (trace, row.id))).collect();
        let mut orphans = HashMap::<TraceId, Vec<Row>>::new();
        for ((trace, _), rows) in self.children.extract_if(|parent, _| !present.contains(parent)) {
            orphans.entry(trace).or_default().extend(rows);
        }
        let mut trees: Vec<_> = orphans.into_iter().map(|(trace, tops)| (trace, self.take_tree(trace, tops))).collect();
        trees.sort_by_key(|(_, rows)| rows.first().map(|row| row.start));
        *self = Self::default();
        trees.iter().map(|(trace, rows)| table::render(*trace, rows, true, color)).collect()
    }

    /// Depth first, without recursion, since nothing limits the depth of a trace.
    fn take_tree(&mut self, trace: TraceId, mut tops: Vec<Row>) -> Vec<Row> {
        tops.sort_by_key(|row| row.start);
        let mut stack: Vec<_> = tops.into_iter().rev().map(|row| (row, String::new())).collect();
        let mut rows = Vec::new();
        while let Some((mut row, indent)) = stack.pop() {
            let mut children = self.children.remove(&(trace, row.id)).unwrap_or_default();
            self.len -= children.len();
            // The sum over one child only repeats the next line.
            if row.shows_sum && children.len() == 1 {
                row.line.usage = Default::default();
            }
            children.sort_by_key(|child| child.start);
            for (from_last, mut child) in children.into_iter().rev().enumerate() {
                let (branch, beneath) = if from_last == 0 { ("└── ", "    ") } else { ("├── ", "│   ") };
                child.line.branches = indent.clone() + branch;
                stack.push((child, indent.chars().chain(beneath.chars()).take(MAX_INDENT).collect()));
            }
            rows.push(row);
        }
        rows
    }
}
