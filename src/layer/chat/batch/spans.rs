//! One span for each model in a download, with the sum of its results.

use std::ops::Add;

use opentelemetry::trace::SpanContext;

use crate::{
    conventions::{
        Attributes,
        call::{self, FinishedCall},
        names,
    },
    model::{CallEnding, CallFacts, Gap, ModalityTokens, ModelResponse, Outcome, UsageOwner},
    span::OpenSpan,
    usage::{Estimate, UsageItem, UsageRecord},
};

/// Past this, the open spans are ended and new ones started, so that a download's memory is bounded.
const MAX_OPEN: usize = 64;

#[derive(Default)]
pub(super) struct ModelSpans(Vec<ModelSpan>);

struct ModelSpan {
    span: OpenSpan,
    facts: CallFacts,
    /// Its one item is the sum so far.
    sum: UsageRecord,
    results: u64,
    missed: u64,
    replaced: Option<Estimate>,
    gap: Option<Gap>,
    /// Whether it stands for what the download did not get to, and so ends as the download did.
    has_rest: bool,
}

impl ModelSpans {
    /// Adds each item of a result to its model's span. Returns the ids of the first item's span.
    pub(super) fn add(
        &mut self,
        download: &OpenSpan,
        call: &FinishedCall<'_>,
        replaced: Option<Estimate>,
    ) -> Option<SpanContext> {
        let mut first = None;
        for item in &call.record.items {
            let is_its = |open: &ModelSpan| {
                let sum = &open.sum.items[0];
                open.sum.operation == call.record.operation && sum.model == item.model && sum.charge == item.charge
            };
            let position = self.0.iter().position(is_its);
            if position.is_none() && self.0.len() == MAX_OPEN {
                self.end(call.owner, &Outcome::Success);
            }
            match position {
                Some(position) => add_item(&mut self.0[position].sum.items[0], item),
                None => self.0.push(ModelSpan::start(download, call, item)),
            }
            let position = position.unwrap_or(self.0.len() - 1);
            let open = &mut self.0[position];
            *if call.record.is_complete { &mut open.results } else { &mut open.missed } +=
                u64::from(replaced.is_none());
            if first.is_none() {
                open.sum.estimate = open.sum.estimate.into_iter().chain(call.record.estimate).reduce(add_estimates);
                open.replaced = open.replaced.or(replaced);
            }
            open.gap = open.gap.or(call.ending.gap);
            open.has_rest |= call.ending.cut_short;
            first.get_or_insert_with(|| open.span.span_context());
        }
        first.flatten()
    }

    pub(super) fn end(&mut self, owner: UsageOwner, download: &Outcome) {
        self.0.drain(..).for_each(|open| open.end(owner, download));
    }
}

impl ModelSpan {
    fn start(download: &OpenSpan, call: &FinishedCall<'_>, item: &UsageItem) -> Self {
        let mut facts = call.facts.clone();
        facts.request.model.clone_from(&item.model);
        let settings = &download.listeners.settings;
        let mut start = call::span_start(&facts, item.model.as_deref());
        call::put_operation(&mut start.attributes, &facts, settings.conventions);
        call::put_request(&mut start.attributes, &facts, settings);
        let mut span = download.child();
        span.start(start);
        let sum = UsageRecord { response_id: None, estimate: None, items: vec![item.clone()], ..call.record.clone() };
        Self { span, facts, sum, results: 0, missed: 0, replaced: None, gap: None, has_rest: false }
    }

    fn end(self, owner: UsageOwner, download: &Outcome) {
        let Self { span, facts, sum, results, missed, replaced, gap, has_rest } = &self;
        let outcome = if *has_rest { download } else { &Outcome::Success };
        let mut response = ModelResponse { model: facts.request.model.clone(), ..ModelResponse::default() };
        let ending = CallEnding { gap: *gap, ..CallEnding::default() };
        let call = FinishedCall { facts, response: &response, record: sum, ending, outcome, owner };
        let mut attributes = Attributes::closing();
        call::put_response(&mut attributes, &call, span.listeners.settings.conventions);
        call::put_response_texts(&mut attributes, facts, &mut response, None);
        call::put_replaced_estimate(&mut attributes, *replaced);
        attributes.put_some(names::CHARGE, sum.items[0].charge.clone());
        attributes.put_count(names::BATCH_RESULTS, *results);
        attributes.put_positive(names::BATCH_MISSED, *missed);
        span.end(span.started.elapsed(), outcome, attributes, Vec::new(), |_, _| {});
    }
}

/// No plausible count is over a billion, so no sum of a download overflows.
macro_rules! add_fields {
    ($sum:expr, $more:expr, $add:path: $($field:ident),*) => {$($sum.$field = $add($sum.$field, $more.$field);)*};
}

fn add_item(sum: &mut UsageItem, item: &UsageItem) {
    let (tokens, more) = (&mut sum.tokens, item.tokens);
    add_fields!(tokens, more, add_known: input_tokens, output_tokens, reasoning_tokens, cache_read_tokens);
    add_fields!(tokens, more, add_known: cache_write_tokens, cache_write_1h_tokens, cache_write_12h_tokens);
    add_fields!(tokens, more, add_shares: text, image, audio, video);
    add_fields!(sum.units, item.units, Add::add: web_searches, file_searches, search_units, images, pages);
    add_fields!(sum.units, item.units, Add::add: characters, audio_seconds, video_seconds);
    sum.cost_usd = sum.cost_usd.zip(item.cost_usd).map(|(sum, cost)| sum + cost);
    if (sum.cost_source, sum.price_date) != (item.cost_source, item.price_date) {
        (sum.cost_source, sum.price_date) = (None, None);
    }
}

fn add_estimates(mut sum: Estimate, more: Estimate) -> Estimate {
    add_fields!(sum, more, Add::add: input_tokens, output_tokens);
    Estimate { cost_usd: add_known(sum.cost_usd, more.cost_usd), ..sum }
}

fn add_shares(mut sum: ModalityTokens, more: ModalityTokens) -> ModalityTokens {
    add_fields!(sum, more, Add::add: input, output, cache_read);
    sum
}

fn add_known<T: Add<Output = T>>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).reduce(Add::add)
}
