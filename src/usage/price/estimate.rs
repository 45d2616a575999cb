//! What a call is taken to cost where no reply says: at most, before it is sent, and most likely, after it has ended.

use serde::Serialize;

use super::{Billed, CostSource, Pricing, UsageItem};
use crate::{
    model::{CallFacts, ModelRequest, ModelResponse, Operation, OutputSize, Units, Usage, plausible::MAX_COUNT},
    unwind::contain,
    usage::{Amounts, totals::to_picodollars},
};

/// The output that is held for a request that sets no `max_tokens`.
const ALLOWANCE: u64 = 4_096;
/// The output of a reply that nobody saw, if its request sets no `max_tokens`.
const UNSEEN_OUTPUT: u64 = 1_000;
/// A host may add a system prompt of its own to any request.
const HIDDEN_PROMPT: u64 = 2_500;
const TOKENS_IN_A_RATE: f64 = 1e6;

pub(crate) type Estimator = dyn Fn(&Evidence<'_>) -> Usage + Send + Sync;

/// What a call was probably billed beyond the items of its [record](crate::usage::UsageRecord::estimate).
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The input tokens that were not reported.
    pub input_tokens: u64,
    /// The output tokens that were not reported.
    pub output_tokens: u64,
    /// The cost of those tokens, and of any item that has no cost, in US dollars. It is unset if the model has no
    /// price and no budget needs one.
    pub cost_usd: Option<f64>,
    /// Whether some of that cost is at the [fallback price](crate::Config::fallback_price).
    pub is_at_fallback_price: bool,
}

/// What is known of a call whose usage is missing or short. See [`Config::estimate`](crate::Config::estimate).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Evidence<'a> {
    /// The provider, the model, and the counts that did arrive.
    pub reported: Billed<'a>,
    /// The request's settings.
    pub request: &'a ModelRequest,
    /// The size of the request without its media.
    pub text_bytes: u64,
    /// The size of the request's inline images, sounds and files.
    pub media_bytes: u64,
    /// The output that passed after the last count. `None` if the provider made a reply that nobody saw.
    pub output: Option<OutputSize>,
}

impl Evidence<'_> {
    /// The built-in rule, which gives the tokens that are missing from the reported ones.
    pub fn usual_estimate(&self) -> Usage {
        let Self { request, text_bytes: text, media_bytes: media, .. } = *self;
        let (input, output) = by_medium(request).map_or_else(
            || {
                let seen = self.output.map(|seen| seen.chunks.max(seen.bytes * 2 / 9));
                let unseen = request.max_tokens.map_or(UNSEEN_OUTPUT, |most| most.min(ALLOWANCE)) * request.choices();
                let output = seen.map_or(unseen, |seen| seen.min(most_output(request, u64::MAX)));
                (text.saturating_sub(60) / 5 + 5 + (media / 100).min(1_500) + media / 2_000, output)
            },
            |(usage, _)| (usage.input_tokens.unwrap_or(0), usage.output_tokens.unwrap_or(0)),
        );
        let has_input = self.reported.usage.input_tokens > Some(0);
        Usage::new(if has_input { 0 } else { input }, if request.operation.is_inference() { output } else { 0 })
    }
}

fn most_output(request: &ModelRequest, allowance: u64) -> u64 {
    request.max_tokens.unwrap_or(allowance).min(MAX_COUNT) * request.choices()
}

/// A usual bill for the operations whose output is not text, both in tokens and in the units that some models have.
fn by_medium(request: &ModelRequest) -> Option<(Usage, Units)> {
    let (terms, units, count) = (request.terms, Units::default(), request.choices());
    let (prompt, seconds) = (terms.text_bytes / 4, terms.media_bytes / 8_000 + 1);
    Some(match request.operation {
        Operation::GenerateImage => {
            let mut usage = Usage::new(prompt, 4_000 * count);
            usage.image.output = 4_000 * count;
            (usage, units.images(count))
        }
        Operation::GenerateVideo => (Usage::new(prompt, 50_000), units),
        Operation::TextToSpeech => (Usage::new(prompt, terms.characters * 3 / 2), units.characters(terms.characters)),
        Operation::SpeechToText => (Usage::new(seconds * 16, seconds * 4), units.audio_seconds(seconds as f64)),
        _ => return None,
    })
}

impl Pricing<'_> {
    /// The most that a call can be billed, as far as its request tells. Text has at most one token for each byte.
    pub(crate) fn hold(&self, facts: &CallFacts) -> Amounts {
        let (request, terms) = (&*facts.request, facts.request.terms);
        let (usage, units) = by_medium(request).unwrap_or_else(|| {
            let input = terms.text_bytes + terms.media_bytes.min(50_000 + terms.media_bytes / 32);
            match request.operation {
                Operation::Embeddings => (Usage::new(input + 1, 0), Units::default()),
                Operation::Rerank => (Usage::new(input + 1, 0), Units::default().search_units(1)),
                _ => (Usage::new(input + HIDDEN_PROMPT, most_output(request, ALLOWANCE)), Units::default()),
            }
        });
        let response = ModelResponse::default();
        let service_tier = request.service_tier.as_deref().filter(|&tier| tier != "auto");
        let billed = Billed { usage: &usage, units: &units, service_tier, ..Billed::of(facts, &response) };
        let known = self.price(&billed, facts, &response).map(|cost| cost.usd);
        let [picodollars, estimated_picodollars] = known
            .map_or_else(|| [0.0, self.at_fallback(&usage, &Units::default())], |usd| [usd, 0.0])
            .map(to_picodollars);
        let tokens = (usage.input_tokens.unwrap_or(0) + usage.output_tokens.unwrap_or(0)).into();
        Amounts { picodollars, estimated_picodollars, tokens, calls: 1, calls_in_flight: 1, ..Amounts::default() }
    }

    /// The tokens that a call's first item lacks.
    pub(crate) fn missing_tokens(
        &self,
        facts: &CallFacts,
        response: &ModelResponse,
        output: Option<OutputSize>,
    ) -> Estimate {
        let (request, reported) = (&*facts.request, Billed::of(facts, response));
        let (text_bytes, media_bytes) = (request.terms.text_bytes, request.terms.media_bytes);
        let evidence = Evidence { reported, request, text_bytes, media_bytes, output };
        let own = self.estimator.and_then(|estimate| contain(|| estimate(&evidence)));
        let missing = own.unwrap_or_else(|| evidence.usual_estimate());
        let count = |tokens: Option<u64>| tokens.unwrap_or(0).min(MAX_COUNT);
        Estimate {
            input_tokens: count(missing.input_tokens),
            output_tokens: count(missing.output_tokens),
            ..Estimate::default()
        }
    }

    /// Gives `missing` the cost that `items` lack. `None` if there is nothing to add to them.
    pub(crate) fn estimate(
        &self,
        facts: &CallFacts,
        response: &ModelResponse,
        items: &[UsageItem],
        mut missing: Estimate,
        needs_price: bool,
    ) -> Option<Estimate> {
        let (mut more, mut cost) = ((missing.input_tokens, missing.output_tokens), 0.0);
        let (has_tokens, reply) = (more != (0, 0), Billed::of(facts, response));
        for item in items {
            let (input, output) = std::mem::take(&mut more);
            if item.cost_source == Some(CostSource::Stated) || (item.cost_usd.is_some() && input + output == 0) {
                continue;
            }
            let sum = |known: Option<u64>, more| Some(known.unwrap_or(0) + more);
            let mut usage = item.tokens;
            (usage.input_tokens, usage.output_tokens) =
                (sum(usage.input_tokens, input), sum(usage.output_tokens, output));
            let (no_units, billed) = (Units::default(), reply.of_item(item, false));
            let price = |units| Some(self.price(&Billed { usage: &usage, units, ..billed }, facts, response)?.usd);
            // A unit with no price does not make the tokens beside it dearer.
            let whole = price(&item.units).ok_or_else(|| (!item.units.is_empty()).then(|| price(&no_units))?);
            let whole = match whole {
                Ok(whole) => whole,
                Err(_) if !needs_price => return has_tokens.then_some(missing),
                Err(of_tokens) => {
                    (self.warn)(&format!("{:?} has no price, {ADVICE}", billed.model));
                    missing.is_at_fallback_price = true;
                    let of_units = self.at_fallback(&Usage::default(), &item.units);
                    of_tokens.unwrap_or_else(|| self.at_fallback(&usage, &no_units)) + of_units
                }
            };
            cost += (whole - item.cost_usd.unwrap_or(0.0)).max(0.0);
        }
        (has_tokens || cost > 0.0).then_some(Estimate { cost_usd: Some(cost), ..missing })
    }

    /// Each other unit counts as so many output tokens that the usual fallback price is above its dearest list price.
    fn at_fallback(&self, usage: &Usage, units: &Units) -> f64 {
        let Units { web_searches, file_searches, images, characters, search_units, pages, .. } = *units;
        let counted =
            500 * (web_searches + file_searches) + 3_500 * images + 3 * characters + 50 * (search_units + pages);
        let output =
            (usage.output_tokens.unwrap_or(0) + counted) as f64 + 5.0 * units.audio_seconds + 1e4 * units.video_seconds;
        (usage.input_tokens.unwrap_or(0) as f64 * self.fallback.0 + output * self.fallback.1) / TOKENS_IN_A_RATE
    }
}

const ADVICE: &str = if cfg!(feature = "prices") {
    "so budgets charge it `Config::fallback_price`; give it one with `Config::price`, name the provider of a proxy or \
     an unknown host with `ChatLayer::provider`, or say `Budget::allow_unpriced`"
} else {
    "so budgets charge it `Config::fallback_price`; turn on the feature `prices`, give it one with `Config::price`, or \
     say `Budget::allow_unpriced`"
};
