use super::Reply;
use crate::{model::Usage, wire::json::Value};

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
    /// Whether the latest output count that was sent is zero, whatever came before it.
    pub(in crate::wire) ends_on_zero: bool,
}

/// Overwrites `count`, unless `value` is not a count: a missing or null field erases nothing.
pub(in crate::wire) fn update(count: &mut Option<u64>, value: Value<'_>) {
    *count = value.count().or(*count);
}

/// The same for a count that cannot go back to zero.
pub(in crate::wire) fn advance(count: &mut Option<u64>, value: Value<'_>) {
    *count = advanced(*count, value.count());
}

fn advanced(old: Option<u64>, new: Option<u64>) -> Option<u64> {
    new.filter(|&new| new > 0 || old.is_none()).or(old)
}

impl Reply {
    /// Updates the two totals.
    #[inline]
    pub(in crate::wire) fn update_totals(&mut self, input: Value<'_>, output: Value<'_>) {
        let (input, output, usage) = (input.count(), output.count(), &mut self.response.usage);
        self.tally.is_fresh |= input.is_some() || output.is_some();
        self.tally.ends_on_zero = output.map_or(self.tally.ends_on_zero, |count| count == 0);
        usage.input_tokens = advanced(usage.input_tokens, input);
        usage.output_tokens = advanced(usage.output_tokens, output);
    }

    /// Whether the counts that were sent under these keys are all zero, though input has been counted. Gateways fill a
    /// required `usage` that way.
    #[inline]
    pub(in crate::wire) fn is_placeholder(&self, counts: Value<'_>, keys: &[&str]) -> bool {
        let Usage { input_tokens, cache_read_tokens, cache_write_tokens, .. } = self.response.usage;
        let mut sent = keys.iter().filter_map(|key| counts.get(key).count());
        input_tokens.max(cache_read_tokens).max(cache_write_tokens) > Some(0)
            && sent.next() == Some(0)
            && sent.all(|count| count == 0)
    }

    /// For a stream with output after its last real count. If a zero followed, nothing has counted that output.
    pub(super) fn note_late_output(&mut self) {
        let (usage, is_free) = (self.response.usage, self.response.waived || self.response.was_guarded);
        let is_all_reasoning = usage.output_tokens == Some(0) && usage.reasoning_tokens > Some(0);
        self.response.hides_tokens |= self.tally.ends_on_zero && !is_free && !is_all_reasoning;
    }

    /// The counts that `read` finds for some other work than this reply's, added up.
    pub(in crate::wire) fn usage_apart(read: impl FnOnce(&mut Self)) -> Usage {
        let mut other = Self::default();
        read(&mut other);
        other.tally.settle(&mut other.response.usage);
        other.response.usage
    }

    /// Adds up the reply's own counts.
    pub(super) fn settle_usage(&mut self) {
        let (stated_output, response) = (self.response.usage.output_tokens, &mut self.response);
        self.tally.settle(&mut response.usage);
        response.may_omit_reasoning = response.usage.output_tokens == stated_output;
        response.add_omitted_reasoning(None, false);
    }
}

impl Tally {
    /// Completes the provider's counts.
    fn settle(&self, usage: &mut Usage) {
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
    }
}

/// A count that would no longer fit an attribute becomes unknown.
pub(super) fn add(count: &mut Option<u64>, more: u64) {
    if more > 0 {
        *count = more.checked_add(count.unwrap_or(0)).filter(|&sum| i64::try_from(sum).is_ok());
    }
}
