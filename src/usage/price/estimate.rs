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
/// The characters of a text to speak whose length is not known.
const LONGEST_SPEECH: u64 = 4_096;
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
        let (input, output) = by_medium(self.request).map_or_else(|| (self.input(), self.output()), |it| counts(&it.0));
        let input = if self.reported.usage.input_tokens > Some(0) { 0 } else { input };
        Usage::new(input, if self.request.operation.is_inference() { output } else { 0 })
    }

    /// Most models put long instructions before any tools, and all but the shortest requests may have tools.
    fn input(&self) -> u64 {
        let Self { text_bytes: text, media_bytes: media, request, reported, .. } = *self;
        let (settings_bytes, bytes_per_token, role_tokens, toolless_bytes) = (160, 5, 12, 300);
        let (image_bytes_per_token, largest_image, file_bytes_per_token) = (100, 1_500, 2_000);
        let tool_prompt = if ["gpt", "gemini"].iter().any(|family| reported.model.contains(family)) { 0 } else { 300 };
        let room_for_tools = if request.operation.is_inference() { text.saturating_sub(toolless_bytes) } else { 0 };
        let media = (media / image_bytes_per_token).min(largest_image) + media / file_bytes_per_token;
        text.saturating_sub(settings_bytes) / bytes_per_token + role_tokens + room_for_tools.min(tool_prompt) + media
    }

    fn output(&self) -> u64 {
        let Self { request, reported, output, .. } = *self;
        let unseen = request.max_tokens.unwrap_or(UNSEEN_OUTPUT).min(MAX_COUNT) * request.choices();
        let Some(OutputSize { chunks, bytes }) = output else { return unseen };
        let bytes_per_token = if reported.model.contains("claude") { 3.0 } else { 4.5 };
        let echoed_settings = if !request.stream && request.openai_api_type == Some("responses") { 1_000 } else { 0 };
        let shown = chunks.max((bytes.saturating_sub(echoed_settings) as f64 / bytes_per_token) as u64);
        let reasons = matches!(request.reasoning_level.as_deref(), Some("medium" | "high" | "xhigh" | "max"));
        let hidden_reasoning = if reasons && reported.usage.reasoning_tokens.is_none() { 400 } else { 0 };
        (shown.max(bytes.min(1)) + hidden_reasoning)
            .min(request.max_tokens.unwrap_or(u64::MAX).saturating_mul(request.choices()))
    }
}

fn counts(usage: &Usage) -> (u64, u64) {
    (usage.input_tokens.unwrap_or(0).min(MAX_COUNT), usage.output_tokens.unwrap_or(0).min(MAX_COUNT))
}

/// A usual bill for the operations whose output is not text, both in tokens and in the units that some models have.
fn by_medium(request: &ModelRequest) -> Option<(Usage, Units)> {
    let (terms, units, count) = (request.terms, Units::default(), request.choices());
    let (bytes_per_token, bytes_per_second, heard_per_second, written_per_second) = (4, 8_000, 16, 4);
    let (prompt, seconds) = (terms.text_bytes / bytes_per_token, terms.media_bytes / bytes_per_second + 1);
    let characters = if terms.characters == 0 { LONGEST_SPEECH } else { terms.characters };
    let (image_tokens, video_tokens, speech_tokens) = (4_000 * count, 50_000, characters * 3 / 2);
    let transcript = Usage::new(seconds * heard_per_second, seconds * written_per_second);
    let mut image = Usage::new(prompt, image_tokens);
    image.image.output = image_tokens;
    Some(match request.operation {
        Operation::GenerateImage => (image, units.images(count)),
        Operation::GenerateVideo => (Usage::new(prompt, video_tokens), units),
        Operation::TextToSpeech => (Usage::new(prompt, speech_tokens), units.characters(characters)),
        Operation::SpeechToText => (transcript, units.audio_seconds(seconds as f64)),
        _ => return None,
    })
}

impl Pricing<'_> {
    /// The most that a call can be billed, as far as its request tells. Text has at most one token for each byte.
    pub(crate) fn hold(&self, facts: &CallFacts) -> Amounts {
        let (request, media) = (&*facts.request, facts.request.terms.media_bytes);
        let (dense_media_bytes, media_bytes_per_token) = (50_000, 32);
        let input = request.terms.text_bytes + media.min(dense_media_bytes + media / media_bytes_per_token);
        let output = request.max_tokens.unwrap_or(ALLOWANCE).min(MAX_COUNT) * request.choices();
        let (usage, units) = by_medium(request).unwrap_or_else(|| match request.operation {
            Operation::Embeddings => (Usage::new(input + 1, 0), Units::default()),
            Operation::Rerank => (Usage::new(input + 1, 0), Units::default().search_units(1)),
            _ => (Usage::new(input + HIDDEN_PROMPT, output), Units::default()),
        });
        let (response, tier) = (ModelResponse::default(), request.service_tier.as_deref().filter(|&it| it != "auto"));
        let billed = Billed { usage: &usage, units: &units, service_tier: tier, ..Billed::of(facts, &response) };
        let (picodollars, estimated_picodollars) = match self.price(&billed, facts, &response) {
            Some(cost) => (to_picodollars(cost.usd), 0),
            None => (0, to_picodollars(self.at_fallback(&usage, &Units::default()))),
        };
        let tokens = (usage.input_tokens.unwrap_or(0) + usage.output_tokens.unwrap_or(0)).into();
        Amounts { picodollars, estimated_picodollars, tokens, calls: 1, calls_in_flight: 1, ..Amounts::default() }
    }

    /// The tokens that a call's first item lacks.
    pub(crate) fn missing_tokens(&self, call: &CallFacts, reply: &ModelResponse, out: Option<OutputSize>) -> Estimate {
        let (request, reported) = (&*call.request, Billed::of(call, reply));
        let (text_bytes, media_bytes) = (request.terms.text_bytes, request.terms.media_bytes);
        let evidence = Evidence { reported, request, text_bytes, media_bytes, output: out };
        let own = self.estimator.and_then(|estimate| contain(|| estimate(&evidence)));
        let (input_tokens, output_tokens) = counts(&own.unwrap_or_else(|| evidence.usual_estimate()));
        Estimate { input_tokens, output_tokens, ..Estimate::default() }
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
            let (known_input, known_output) = counts(&item.tokens);
            let usage = item.tokens.input_tokens(known_input + input).output_tokens(known_output + output);
            let (no_units, billed) = (Units::default(), reply.of_item(item, false));
            let price = |units| Some(self.price(&Billed { usage: &usage, units, ..billed }, facts, response)?.usd);
            // A unit with no price does not make the tokens beside it dearer.
            let whole = match price(&item.units).ok_or_else(|| (!item.units.is_empty()).then(|| price(&no_units))?) {
                Ok(whole) => whole,
                Err(_) if !needs_price => return has_tokens.then_some(missing),
                Err(of_tokens) => {
                    let model =
                        if billed.model.is_empty() { "a nameless model".into() } else { format!("{:?}", billed.model) };
                    self.warnings.give(&format!("{model} has no price, {ADVICE}"));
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
        let (per_search, per_image, per_character, per_page, per_audio, per_video) = (500, 3_500, 3, 50, 5.0, 1e4);
        let searches = per_search * (web_searches + file_searches) + per_page * (search_units + pages);
        let ((input, output), counted) = (counts(usage), searches + per_image * images + per_character * characters);
        let output = (output + counted) as f64 + per_audio * units.audio_seconds + per_video * units.video_seconds;
        (input as f64 * self.fallback.0 + output * self.fallback.1) / TOKENS_IN_A_RATE
    }
}

const ADVICE: &str = if cfg!(feature = "prices") {
    "so budgets charge it `Config::fallback_price`; give it one with `Config::price`, name the provider of a proxy or \
     an unknown host with `ChatLayer::provider`, or say `Budget::allow_unpriced`"
} else {
    "so budgets charge it `Config::fallback_price`; turn on the feature `prices`, give it one with `Config::price`, or \
     say `Budget::allow_unpriced`"
};
