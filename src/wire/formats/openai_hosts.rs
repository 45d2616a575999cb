//! Counts that compatible hosts put beside OpenAI's `usage`.

use super::{MAX_ENTRIES, Reply, Value, openai_usage};
use crate::model::Usage;

/// The usage of one of Groq's compound systems is the sum of several models' work.
pub(super) fn read_breakdown(breakdown: Value<'_>, reply: &mut Reply) {
    let models = breakdown.get("models");
    if models.is_array() {
        let part =
            |part: Value<'_>| Some((part.get("model").label()?, openai_usage::of_other_model(part.get("usage"))));
        reply.response.breakdown = models.items().take(MAX_ENTRIES).filter_map(part).collect();
    }
}

/// Drops parts that do not add up to the reply's usage. Some streams repeat the whole usage in each part.
pub(super) fn settle(reply: &mut Reply) {
    let response = &mut reply.response;
    let adds_up = |count: fn(&Usage) -> Option<u64>| {
        let sum = response.breakdown.iter().try_fold(0_u64, |sum, (_, usage)| sum.checked_add(count(usage)?));
        sum == count(&response.usage)
    };
    if !(adds_up(|usage| usage.input_tokens) && adds_up(|usage| usage.output_tokens)) {
        response.breakdown.clear();
    }
}

/// llama.cpp's `timings` has the counts that its `usage` may lack.
pub(super) fn read_timings(timings: Value<'_>, reply: &mut Reply) {
    let Some(evaluated) = timings.get("prompt_n").count() else { return };
    // `prompt_n` leaves out the tokens that were read from the cache.
    let cached = timings.get("cache_n").count().unwrap_or(0);
    let input = Some(evaluated + cached).filter(|&sum| i64::try_from(sum).is_ok());
    let bill = reply.side_bill();
    bill.spare_counts = [input, timings.get("predicted_n").count()];
    bill.spare_cache_read = cached;
}
