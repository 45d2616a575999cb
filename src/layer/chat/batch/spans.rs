//! One span for each model in a download, with the sum of its results.

use opentelemetry::trace::SpanContext;

use crate::{
    conventions::{
        Attributes,
        call::{self, FinishedCall},
        names,
    },
    model::{CallEnding, CallFacts, ModalityTokens, ModelResponse, Outcome, Units, Usage, UsageOwner},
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
    gap: Option<&'static str>,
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
        let (config, listeners) = (download.config().clone(), download.listeners.clone());
        let mut span = OpenSpan::new(config, listeners, &download.context, download.outer().clone());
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
        let mut attributes = Attributes::with_capacity(12);
        call::put_response(&mut attributes, &call, span.listeners.settings.conventions);
        call::put_response_texts(&mut attributes, facts, &mut response, None);
        call::put_replaced_estimate(&mut attributes, *replaced);
        attributes.put_some(names::CHARGE, sum.items[0].charge.clone());
        attributes.put_count(names::BATCH_RESULTS, *results);
        attributes.put_positive(names::BATCH_MISSED, *missed);
        span.end(span.started.elapsed(), outcome, attributes, Vec::new(), |_, _| {});
    }
}

fn add_item(sum: &mut UsageItem, item: &UsageItem) {
    sum.tokens = add_tokens(sum.tokens, item.tokens);
    sum.units = add_units(sum.units, item.units);
    sum.cost_usd = sum.cost_usd.zip(item.cost_usd).map(|(sum, cost)| sum + cost);
    if (sum.cost_source, sum.price_date) != (item.cost_source, item.price_date) {
        (sum.cost_source, sum.price_date) = (None, None);
    }
}

fn add_estimates(a: Estimate, b: Estimate) -> Estimate {
    let cost_usd = a.cost_usd.into_iter().chain(b.cost_usd).reduce(|a, b| a + b);
    Estimate {
        input_tokens: a.input_tokens + b.input_tokens,
        output_tokens: a.output_tokens + b.output_tokens,
        cost_usd,
        ..a
    }
}

fn add_tokens(a: Usage, b: Usage) -> Usage {
    let add = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
    let add_shares = |a: ModalityTokens, b: ModalityTokens| ModalityTokens {
        input: a.input.saturating_add(b.input),
        output: a.output.saturating_add(b.output),
        cache_read: a.cache_read.saturating_add(b.cache_read),
    };
    Usage {
        input_tokens: add(a.input_tokens, b.input_tokens),
        output_tokens: add(a.output_tokens, b.output_tokens),
        cache_read_tokens: add(a.cache_read_tokens, b.cache_read_tokens),
        cache_write_tokens: add(a.cache_write_tokens, b.cache_write_tokens),
        cache_write_1h_tokens: add(a.cache_write_1h_tokens, b.cache_write_1h_tokens),
        reasoning_tokens: add(a.reasoning_tokens, b.reasoning_tokens),
        text: add_shares(a.text, b.text),
        image: add_shares(a.image, b.image),
        audio: add_shares(a.audio, b.audio),
        video: add_shares(a.video, b.video),
    }
}

fn add_units(a: Units, b: Units) -> Units {
    Units {
        web_searches: a.web_searches.saturating_add(b.web_searches),
        file_searches: a.file_searches.saturating_add(b.file_searches),
        images: a.images.saturating_add(b.images),
        audio_seconds: a.audio_seconds + b.audio_seconds,
        characters: a.characters.saturating_add(b.characters),
        pages: a.pages.saturating_add(b.pages),
        video_seconds: a.video_seconds + b.video_seconds,
        search_units: a.search_units.saturating_add(b.search_units),
    }
}
