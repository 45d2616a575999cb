use super::UsageItem;
use crate::model::{CallFacts, ModelResponse, Units, Usage};

/// One item of a call, to put a price on. See [`Config::price`](crate::Config::price).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Billed<'a> {
    /// The value of `gen_ai.provider.name`. For an unknown host it is the format's, such as `openai`.
    pub provider: &'a str,
    /// The host that was called, unless the model runs in this process.
    pub host: Option<&'a str>,
    /// The item's model: the one that answered, else the one that was asked for. It is empty if neither is known.
    pub model: &'a str,
    /// The model that the request named, such as a deployment, a router or a Bedrock profile.
    pub requested_model: Option<&'a str>,
    /// The [kind of charge](crate::model::Charge::kind), for an item outside the reply's own usage.
    pub charge: Option<&'a str>,
    /// The service tier that the provider reported.
    pub service_tier: Option<&'a str>,
    /// The speed that the provider reported, such as `fast`.
    pub speed: Option<&'a str>,
    /// The region that the reply or the host's name ties the call to, such as `us` or `europe-west4`.
    pub region: Option<&'a str>,
    /// How long a background request let the provider take, such as `2h`.
    pub completion_window: Option<&'a str>,
    /// Whether the item is a result of a batch.
    pub is_batch: bool,
    /// Whether the item was also charged for something that the reply does not measure, such as a container's time.
    pub has_unmeasured_charge: bool,
    /// The tokens.
    pub usage: &'a Usage,
    /// What was billed beside tokens.
    pub units: &'a Units,
}

impl<'a> Billed<'a> {
    /// The reply's own item.
    pub(super) fn of(facts: &'a CallFacts, response: &'a ModelResponse) -> Self {
        let (host, requested_model) = (facts.destination.address.as_deref(), facts.request.model.as_deref());
        Self {
            provider: &facts.destination.provider,
            host,
            model: response.model.as_deref().or(requested_model).unwrap_or_default(),
            requested_model,
            charge: None,
            service_tier: response.service_tier.as_deref(),
            speed: response.speed.as_deref(),
            region: response.region.as_deref().or_else(|| region_of(host?)),
            completion_window: response.completion_window.as_deref(),
            is_batch: response.batched || response.service_tier.as_deref() == Some("batch"),
            has_unmeasured_charge: response.has_unmeasured_charge,
            usage: &response.usage,
            units: &response.units,
        }
    }

    /// One item of this reply. What the reply does not measure belongs to one item only.
    pub(super) fn of_item(self, item: &'a UsageItem, takes_unmeasured_charge: bool) -> Self {
        Self {
            model: item.model.as_deref().unwrap_or_default(),
            charge: item.charge.as_deref(),
            has_unmeasured_charge: self.has_unmeasured_charge && takes_unmeasured_charge,
            usage: &item.tokens,
            units: &item.units,
            ..self
        }
    }
}

/// What comes before and after the region in the names of regional hosts.
const REGIONAL_HOSTS: [(&str, &str); 6] = [
    ("", "-aiplatform.googleapis.com"),
    ("aiplatform.", ".rep.googleapis.com"),
    ("", ".api.openai.com"),
    ("api.", ".mistral.ai"),
    ("bedrock-runtime.", ".amazonaws.com"),
    ("bedrock-mantle.", ".api.aws"),
];

fn region_of(host: &str) -> Option<&str> {
    let region = REGIONAL_HOSTS.iter().find_map(|(before, after)| host.strip_suffix(after)?.strip_prefix(before));
    region.filter(|region| !matches!(*region, "global" | "mtls"))
}
