use std::borrow::Cow;

use super::{Charge, Document, Message, Text, Units, Usage, setters};

/// The name that Azure's router answers under, whatever its deployment is called.
const AZURE_ROUTER: &str = "model-router";
/// The families whose makers count reasoning apart. Gateways may pass it on in neither the output nor the total.
const REASON_APART: [&str; 2] = ["gemini", "grok"];

/// A model's reply. What the provider does not say stays `None` or empty. The [module](super) has an example.
/// See `docs/clients.md`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ModelResponse {
    /// The reply's id.
    pub id: Option<String>,
    /// The model that answered.
    pub model: Option<Cow<'static, str>>,
    /// Another name that the reply gave its model. [`settle_model`](Self::settle_model) chooses between the two.
    pub(crate) later_model: Option<Cow<'static, str>>,
    /// Whether Azure's router chose the model.
    pub(crate) was_routed: bool,
    /// Whether the counts are sums over several steps of a loop on the server.
    pub(crate) has_steps: bool,
    /// Whether the provider bills tokens that the reply does not show.
    pub(crate) hides_tokens: bool,
    /// Whether the output count is the provider's own, with no reasoning added to it.
    pub(crate) may_omit_reasoning: bool,
    /// Whether Bedrock's guardrail stepped in. It can answer in the model's place, for no tokens.
    pub(crate) was_guarded: bool,
    /// One reason for each choice that finished, in choice order.
    pub finish_reasons: Vec<FinishReason>,
    /// The tokens that were billed.
    pub usage: Usage,
    /// What was billed beside tokens.
    pub units: Units,
    /// What was billed for other models, outside `usage`.
    pub charges: Vec<Charge>,
    /// The models that share `usage` between them, where a system of several answered. Each is billed at its own rates.
    pub breakdown: Vec<(Cow<'static, str>, Usage)>,
    /// Whether the call was also charged for something that the reply does not measure, such as a container's time.
    pub has_unmeasured_charge: bool,
    /// Whether the provider does not charge for `usage`, as with some refusals.
    pub waived: bool,
    /// The whole cost in US dollars, where the provider or gateway states it.
    pub cost_usd: Option<f64>,
    /// The service tier that was used.
    pub service_tier: Option<Cow<'static, str>>,
    /// The speed that was used, such as Anthropic's `fast`.
    pub speed: Option<Cow<'static, str>>,
    /// Where the reply says that the model ran, such as Anthropic's `us`.
    pub region: Option<Cow<'static, str>>,
    /// How long a background request let the provider take, such as `2h`, which can have a discount.
    pub completion_window: Option<Cow<'static, str>>,
    /// Whether the reply is a result of a batch, which has its own rates.
    pub batched: bool,
    /// OpenAI's backend fingerprint.
    pub system_fingerprint: Option<Cow<'static, str>>,
    /// The length of the vectors returned.
    pub dimensions: Option<u64>,
    /// Whether the provider compacted the conversation.
    pub compacted: bool,
    /// Whether the provider is still working on this reply in the background.
    pub pending: bool,
    /// The failure that the provider reported, whatever the HTTP status.
    pub error: Option<ProviderError>,
    /// One message for each choice. Read and recorded only with content capture on.
    pub messages: Vec<Message>,
    /// A rerank's results, best first. Read and recorded only with content capture on.
    pub documents: Vec<Document>,
}

impl ModelResponse {
    setters!(
        id, model, service_tier, speed, region, completion_window, system_fingerprint;
        finish_reasons: Vec<FinishReason>, usage: Usage, units: Units, charges: Vec<Charge>, cost_usd: f64,
        breakdown: Vec<(Cow<'static, str>, Usage)>, has_unmeasured_charge: bool, waived: bool, batched: bool,
        dimensions: u64, compacted: bool, error: ProviderError, messages: Vec<Message>, documents: Vec<Document>,
    );

    /// A router may answer under its own name at first. The first name that is not the route's is the model's.
    pub(crate) fn settle_model(&mut self, asked_for: Option<&str>) {
        let is_route = |name: &str| Some(name) == asked_for || name == AZURE_ROUTER;
        self.was_routed = [asked_for, self.model.as_deref(), self.later_model.as_deref()].contains(&Some(AZURE_ROUTER));
        if let Some(later) = self.later_model.take()
            && self.model.as_deref().is_none_or(is_route)
            && !is_route(&later)
        {
            self.model = Some(later);
        }
    }

    /// Adds reasoning that a gateway has left out of the output. Unless the gateway is known to do that with Gemini,
    /// the only sign is reasoning that exceeds the output. With other families, that is a host's recount of tokens
    /// that the output holds.
    pub(crate) fn add_omitted_reasoning(&mut self, asked_for: Option<&str>, omits_geminis: bool) {
        let (Some(output), Some(reasoning @ 1..)) = (self.usage.output_tokens, self.usage.reasoning_tokens) else {
            return;
        };
        let is_of = |model: Option<&str>, family| model.is_some_and(|it| it.to_ascii_lowercase().contains(family));
        let model = self.model.as_deref().or(asked_for);
        let is_omitted = match reasoning > output {
            true => REASON_APART.into_iter().any(|family| is_of(model, family) || is_of(asked_for, family)),
            false => omits_geminis && is_of(model, "gemini"),
        };
        if is_omitted && std::mem::take(&mut self.may_omit_reasoning) {
            self.usage.output_tokens = Some(output.saturating_add(reasoning));
        }
    }

    /// For a reply that has output. Some servers fill a `usage` that they do not know with zeros, but no model's
    /// output is made from no input.
    pub(crate) fn forget_zeros(&mut self) {
        if self.waived || self.was_guarded {
            return;
        }
        if self.usage.is_zero() {
            self.cost_usd.take_if(|cost| *cost == 0.0);
            self.breakdown.clear();
        }
        let others = self.charges.iter_mut().map(|charge| &mut charge.usage);
        for usage in others.chain([&mut self.usage]).filter(|usage| usage.is_zero()) {
            (*usage, self.hides_tokens) = (Usage::default(), true);
        }
    }

    /// Whether the reply says anything about what it was billed.
    pub(crate) fn has_bill(&self) -> bool {
        self.usage.is_reported() || self.cost_usd.is_some() || !self.units.is_empty() || !self.charges.is_empty()
    }
}

/// A failure that a provider reports in a reply.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ProviderError {
    /// Its code or type, such as `rate_limit_exceeded`.
    pub code: Option<String>,
    /// Its message, which can quote prompts and keys. Recorded only with error details on.
    pub message: Option<Text>,
}

impl ProviderError {
    setters!(code, message;);
}

/// Why a model stopped, in the conventions' words where they have one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FinishReason(Cow<'static, str>);

impl FinishReason {
    /// The model had finished, or met a stop sequence.
    pub const STOP: Self = Self(Cow::Borrowed("stop"));
    /// The output reached its token limit.
    pub const LENGTH: Self = Self(Cow::Borrowed("length"));
    /// The model asked for a tool.
    pub const TOOL_CALL: Self = Self(Cow::Borrowed("tool_call"));
    /// A filter or guardrail stopped the output.
    pub const CONTENT_FILTER: Self = Self(Cow::Borrowed("content_filter"));
    /// The call failed before a reason arrived.
    pub const ERROR: Self = Self(Cow::Borrowed("error"));
    /// The caller dropped the call before a reason arrived.
    pub const INTERRUPTED: Self = Self(Cow::Borrowed("interrupted"));

    /// Translates a provider's word, in any letter case. An unknown one is kept as it is.
    pub fn new(word: &str) -> Self {
        let mut room = [0; "guardrail_intervened".len()];
        let lower = room.get_mut(..word.len()).unwrap_or_default();
        lower.iter_mut().zip(word.bytes()).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
        Self::known(lower).unwrap_or_else(|| Self(word.to_owned().into()))
    }

    /// Translates a word in lower case.
    pub(crate) fn known(word: &[u8]) -> Option<Self> {
        Some(match word {
            b"stop" | b"end_turn" | b"stop_sequence" | b"complete" | b"finish" | b"eos" | b"endoftext" => Self::STOP,
            b"tool_call" | b"tool_calls" | b"function_call" | b"tool_use" => Self::TOOL_CALL,
            b"length" | b"max_tokens" | b"max_output_tokens" => Self::LENGTH,
            b"content_filter" | b"content_filtered" | b"guardrail_intervened" | b"safety" => Self::CONTENT_FILTER,
            _ => return None,
        })
    }

    /// The word that is recorded.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<FinishReason> for Cow<'static, str> {
    fn from(reason: FinishReason) -> Self {
        reason.0
    }
}
