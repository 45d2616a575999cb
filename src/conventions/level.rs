//! The attributes that the spans of all levels share. Each level adds its own.

use opentelemetry::trace::SpanKind;

use super::{Attributes, SpanStart, attributes::span_name, names::*, openinference};
use crate::{
    config::Conventions,
    model::Outcome,
    usage::{Spend, Sums},
};

/// What a kind of level is called.
#[derive(Clone, Copy)]
pub(crate) struct LevelNames {
    /// The first word of the span's name.
    pub(crate) operation: &'static str,
    /// Whether GenAI defines that word as a value of `gen_ai.operation.name`.
    pub(crate) is_standard: bool,
    /// The value of `openinference.span.kind`.
    pub(crate) openinference_kind: &'static str,
}

impl LevelNames {
    /// The start of a span named for the operation and for `subject`, which may be empty.
    pub(crate) fn start(self, subject: &str, conventions: Conventions) -> SpanStart {
        let mut attributes = Attributes::with_capacity(16);
        attributes.put_some(OPERATION_NAME, self.is_standard.then_some(self.operation));
        attributes.put_some(openinference::SPAN_KIND, conventions.openinference.then_some(self.openinference_kind));
        SpanStart { name: span_name(self.operation, subject), kind: SpanKind::Internal, attributes, has_handle: true }
    }
}

pub(crate) fn put_totals(attributes: &mut Attributes, sums: &Sums) {
    let totals = sums.totals();
    put_spend(attributes, &sums.kept, [TOTAL_INPUT_TOKENS, TOTAL_OUTPUT_TOKENS, TOTAL_COST_USD]);
    put_spend(attributes, &sums.discarded, [DISCARDED_INPUT_TOKENS, DISCARDED_OUTPUT_TOKENS, DISCARDED_COST_USD]);
    let estimated = [TOTAL_ESTIMATED_INPUT_TOKENS, TOTAL_ESTIMATED_OUTPUT_TOKENS, TOTAL_ESTIMATED_COST_USD];
    put_spend(attributes, &sums.estimated, estimated);
    attributes.put_positive(UNREPORTED_CALLS, totals.unreported_calls);
    attributes.put_positive(UNPRICED_CALLS, totals.unpriced_calls);
}

pub(crate) fn put_spend(attributes: &mut Attributes, spend: &Spend, [input, output, cost]: [&'static str; 3]) {
    if let Some((input_tokens, output_tokens)) = spend.tokens() {
        attributes.put_count(input, input_tokens);
        attributes.put_count(output, output_tokens);
    }
    attributes.put_some(cost, spend.cost_usd());
}

/// The status of a workflow or a node.
pub(crate) fn run_status(outcome: &Outcome, is_suspended: bool) -> &'static str {
    match outcome {
        Outcome::Failure(_) => "failed",
        _ if is_suspended => "suspended",
        Outcome::Interrupted => "interrupted",
        Outcome::Success => "success",
    }
}
