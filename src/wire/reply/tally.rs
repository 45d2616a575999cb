use super::Reply;
use crate::{model::Usage, wire::json::Value};

/// The families whose makers count reasoning apart. Gateways may pass it on in neither the output nor the total.
const REASON_APART: [&str; 2] = ["gemini", "grok"];

/// What a provider leaves out of its two totals. Until the end, the response's `usage` has the counts as it gives them.
///
/// Counts in a stream are running totals, and an event need not repeat them all. So each is kept by itself, and they
/// are added up once, at the end.
#[derive(Default)]
pub(in crate::wire) struct Tally {
    /// Whether the input count leaves out cache reads and writes.
    pub(in crate::wire) cache_is_apart: bool,
    /// Whether the output count leaves out reasoning.
    pub(in crate::wire) reasoning_is_apart: bool,
    /// The provider's own sum, where that is the only sign of tokens in neither count.
    pub(in crate::wire) total: Option<u64>,
    /// Billed on top of `usage`: input, output, cache reads, cache writes, and the share of those kept for an hour.
    pub(in crate::wire) extra: [u64; 5],
    /// Set by an event that has usage.
    pub(in crate::wire) is_fresh: bool,
}

/// Overwrites `count`, unless `value` is not a count: a missing or null field erases nothing.
#[inline]
pub(in crate::wire) fn update(count: &mut Option<u64>, value: Value<'_>) {
    *count = value.count().or(*count);
}

impl Reply {
    /// Updates the two totals.
    #[inline]
    pub(in crate::wire) fn update_totals(&mut self, input: Value<'_>, output: Value<'_>) {
        let (input, output) = (input.count(), output.count());
        self.tally.is_fresh |= input.is_some() || output.is_some();
        let usage = &mut self.response.usage;
        (usage.input_tokens, usage.output_tokens) = (input.or(usage.input_tokens), output.or(usage.output_tokens));
    }

    /// Whether these counts are all zero though input has been counted. Gateways fill a required `usage` that way.
    #[inline]
    pub(in crate::wire) fn is_placeholder(&self, counts: &[Value<'_>]) -> bool {
        self.response.usage.input_tokens.is_some_and(|known| known > 0)
            && counts.iter().all(|count| count.count().unwrap_or(0) == 0)
    }

    /// Adds up the reply's own counts.
    #[inline]
    pub(super) fn settle_usage(&mut self) {
        let (mut usage, model) = (self.tally.settle(self.response.usage), self.response.model.as_deref());
        // With other models, reasoning that exceeds the output is a host's recount of tokens that the output holds.
        if let Some(reasoning) =
            usage.reasoning_tokens.filter(|&it| usage.output_tokens.is_some_and(|output| it > output))
            && model.is_some_and(|model| REASON_APART.iter().any(|family| model.contains(family)))
        {
            add(&mut usage.output_tokens, reasoning);
        }
        self.response.usage = usage;
    }
}

impl Tally {
    /// Completes the provider's counts.
    #[inline]
    pub(in crate::wire) fn settle(&self, mut usage: Usage) -> Usage {
        let [input, output, cache_read, cache_write, cache_write_1h] = self.extra;
        add(&mut usage.cache_read_tokens, cache_read);
        add(&mut usage.cache_write_tokens, cache_write);
        add(&mut usage.cache_write_1h_tokens, cache_write_1h);
        let cached = usage.cache_read_tokens.unwrap_or(0) + usage.cache_write_tokens.unwrap_or(0);
        let reasoning = usage.reasoning_tokens.unwrap_or(0);
        add(&mut usage.input_tokens, input.saturating_add(if self.cache_is_apart { cached } else { 0 }));
        add(&mut usage.output_tokens, output.saturating_add(if self.reasoning_is_apart { reasoning } else { 0 }));

        // Vertex AI leaves out a count of zero, as when all of the output was reasoning.
        let output = usage.output_tokens.unwrap_or(0);
        if let (Some(total), Some(input)) = (self.total, usage.input_tokens)
            && let Some(missing @ 1..) = total.checked_sub(input + output)
        {
            // Mistral leaves audio out of the input, and some gateways the cache. xAI and Gemini leave out reasoning.
            let is_cache = missing == cached && missing != reasoning;
            if missing == usage.audio.input || is_cache {
                usage.input_tokens = Some(input + missing);
            } else {
                usage.output_tokens = Some(output + missing);
            }
        }
        usage
    }
}

/// A count that would no longer fit an attribute becomes unknown.
#[inline]
pub(super) fn add(count: &mut Option<u64>, more: u64) {
    if more > 0 {
        *count = more.checked_add(count.unwrap_or(0)).filter(|&sum| i64::try_from(sum).is_ok());
    }
}
