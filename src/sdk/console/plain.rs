//! The trees of spans that are all at hand.

use opentelemetry::SpanId;
use opentelemetry_sdk::trace::SpanData;

use super::forest::Forest;

/// One tree for each root, the oldest first, and then the spans whose parent is missing. It has no colour.
pub(crate) fn render_trees(mut spans: Vec<SpanData>) -> String {
    // A root takes the spans that came before it, and a child can outlive its root.
    spans.sort_by_key(|span| (span.parent_span_id == SpanId::INVALID, span.start_time));
    let mut forest = Forest::default();
    let whole: String = spans.iter().flat_map(|span| forest.add(span, false)).collect();
    whole + &forest.take_all(false).concat()
}
