//! The part of a bill that only the request shows.

use super::{CallFacts, ModelResponse, Operation};

/// The families whose images and audio are billed by tokens, whether or not a reply shows them.
const BILLED_BY_TOKENS: [&str; 3] = ["gpt-4o", "gpt-image", "gemini-"];

/// What a request says of its bill.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Terms {
    /// The size of the request without its inline media, and the size of those.
    pub(crate) text_bytes: u64,
    pub(crate) media_bytes: u64,
    /// The characters to speak.
    pub(crate) characters: u64,
    /// Whether it asks for something with a fee that the reply does not measure.
    pub(crate) has_extra_fee: bool,
    /// Whether the work goes on at the provider until it has a finish reason, whatever becomes of this reply.
    pub(crate) runs_until_finished: bool,
    /// How long a background request lets the provider take, unless that is as soon as possible.
    pub(crate) completion_window: Option<&'static str>,
}

impl ModelResponse {
    /// Completes the bill from the request. `has_succeeded` says whether the reply arrived whole, with a good status.
    pub(crate) fn apply_terms(&mut self, facts: &CallFacts, has_succeeded: bool) {
        let (request, terms) = (&facts.request, facts.request.terms);
        self.has_unmeasured_charge |= terms.has_extra_fee;
        self.completion_window = self.completion_window.take().or(terms.completion_window.map(Into::into));
        if has_succeeded && self.error.is_none() && self.units.characters == 0 {
            self.units.characters = terms.characters;
        }
        // Vercel's Chat Completions have Gemini's own output count, which never holds its reasoning.
        let omits_geminis =
            facts.destination.provider == "vercel" && request.openai_api_type == Some("chat_completions");
        self.add_omitted_reasoning(request.model.as_deref(), omits_geminis);
        // A stream that is resumed midway need not repeat its id.
        let can_be_polled = self.id.is_some() || (facts.is_poll() && self.has_bill());
        self.pending |= terms.runs_until_finished && self.finish_reasons.is_empty() && can_be_polled;
        // A later poll has the whole usage, so a running total would be counted twice.
        if self.pending && can_be_polled {
            (self.usage, self.units, self.charges, self.cost_usd) = Default::default();
        }
        let is_media =
            matches!(request.operation, Operation::GenerateImage | Operation::SpeechToText | Operation::TextToSpeech);
        // Other models are billed by the image, the second or the character, so they have no tokens to miss.
        if is_media && !self.usage.is_reported() {
            let model = self.model.as_deref().or(request.model.as_deref()).unwrap_or_default();
            self.hides_tokens = self.cost_usd.is_none() && BILLED_BY_TOKENS.iter().any(|family| model.contains(family));
        }
    }
}
