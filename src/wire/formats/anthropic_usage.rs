//! What Anthropic bills for a message: its tokens, its searches, and the other models that worked on it.

use super::{MAX_ENTRIES, Reply, Value, advance, openai_usage, update};
use crate::model::{Charge, Usage};

const COUNTS: [&str; 4] = ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];

/// The categories in which a refusal is billed although it came before any output.
const BILLED_REFUSALS: [&[u8]; 3] = [b"bio", b"frontier_llm", b"reasoning_extraction"];

pub(super) fn read(usage: Value<'_>, reply: &mut Reply) {
    let [input, output, cache_read, cache_write] = COUNTS.map(|key| usage.get(key));
    reply.tally.cache_is_apart = true;
    if !reply.is_placeholder(usage, &[COUNTS[0], COUNTS[2], COUNTS[3]]) {
        // The input can go back to zero, if all of it proves to be cached.
        update(&mut reply.response.usage.input_tokens, input);
        update(&mut reply.response.usage.cache_read_tokens, cache_read);
        update(&mut reply.response.usage.cache_write_tokens, cache_write);
        update(&mut reply.response.usage.cache_write_1h_tokens, hour_writes(usage));
    }
    reply.update_totals(input, output);
    advance(&mut reply.response.usage.reasoning_tokens, usage.get("output_tokens_details").get("thinking_tokens"));
    // Compatible hosts report cache reads under OpenAI's names.
    let cached = usage.get("cached_tokens").or(usage.get("prompt_tokens_details").get("cached_tokens"));
    if let Some(cached @ 1..) = cached.count() {
        reply.side_bill().spare_cache_read = cached;
    }
    if usage.get("iterations").is_array() {
        read_iterations(usage, reply);
    }

    let response = &mut reply.response;
    response.service_tier = usage.get("service_tier").label().or(response.service_tier.take());
    response.speed = usage.get("speed").label().or(response.speed.take());
    let region = usage.get("inference_geo");
    if !matches!(region.bytes(), b"" | b"global" | b"not_available") {
        response.region = region.label();
    }
    openai_usage::read_units(usage, reply);
    openai_usage::read_cost(usage, reply);
}

/// Reads how a message ended, from the message or from its last delta. Its usage must have been read.
pub(super) fn read_ending(ending: Value<'_>, reply: &mut Reply) {
    // Code execution is billed by the container's time.
    reply.response.has_unmeasured_charge |= ending.get("container").is_object();
    // A refusal that came before any output takes back the count that its stream began with.
    if ending.get("stop_reason").bytes() == b"refusal" && reply.tally.ends_on_zero {
        reply.response.usage.output_tokens = Some(0);
        reply.response.waived = !is_billed(ending.get("stop_details"));
    }
}

/// Reads a `fallback` block: one model has declined, and the counts that follow are another's.
pub(super) fn read_fallback(block: Value<'_>, reply: &mut Reply) {
    reply.response.model = block.get("to").get("model").label().or(reply.response.model.take());
    let declines = &mut reply.side_bill().declines;
    if declines.len() < MAX_ENTRIES {
        declines.push(is_billed(block.get("trigger")));
    }
}

fn is_billed(refusal: Value<'_>) -> bool {
    BILLED_REFUSALS.contains(&refusal.get("category").bytes())
}

fn hour_writes(counts: Value<'_>) -> Value<'_> {
    counts.get("cache_creation").get("ephemeral_1h_input_tokens")
}

/// The top-level counts are those of the answering model's messages. Every other iteration is billed on top.
fn read_iterations(usage: Value<'_>, reply: &mut Reply) {
    let iterations = || usage.get("iterations").items();
    let of_kind = |kind: &'static [u8]| iterations().filter(move |step| step.get("type").bytes() == kind);
    reply.tally.extra = sum(of_kind(b"compaction"));
    reply.response.compacted |= of_kind(b"compaction").next().is_some();

    let fallback = of_kind(b"fallback_message").last().map(|step| step.get("model"));
    reply.response.model = fallback.and_then(Value::label).or(reply.response.model.take());
    let is_declined = |step: &Value<'_>| fallback.is_some_and(|model| model.bytes() != step.get("model").bytes());

    // A stream gives the lifetimes of its cache writes at its start, when later steps and models are still to come.
    let answering = || of_kind(b"message").filter(|step| !is_declined(step)).chain(of_kind(b"fallback_message"));
    let counts = &mut reply.response.usage;
    if !hour_writes(usage).exists() && answering().any(|step| hour_writes(step).exists()) {
        counts.cache_write_1h_tokens = Some(sum(answering())[4]);
    }
    counts.cache_write_1h_tokens = counts.cache_write_1h_tokens.min(counts.cache_write_tokens);

    reply.response.has_steps = answering().chain(of_kind(b"compaction")).count() > 1;

    let advisors = by_model("advisor", of_kind(b"advisor_message"));
    let declined = by_model("declined_attempt", of_kind(b"message").filter(is_declined));
    let declines = &reply.side_bill().declines;
    let billed = declined.into_iter().enumerate().filter_map(|(nth, attempt)| {
        (attempt.usage.output_tokens > Some(0) || declines.get(nth) == Some(&true)).then_some(attempt)
    });
    reply.response.charges = advisors.into_iter().chain(billed).collect();
}

/// One charge for each model, in the order of their first steps.
fn by_model<'a>(kind: &'static str, steps: impl Iterator<Item = Value<'a>>) -> Vec<Charge> {
    let mut models: Vec<(Value<'a>, [u64; 5])> = Vec::new();
    for step in steps {
        let model = step.get("model");
        match models.iter().position(|(known, _)| known.bytes() == model.bytes()) {
            Some(known) => models[known].1 = add(models[known].1, step),
            None if models.len() < MAX_ENTRIES => models.push((model, add([0; 5], step))),
            None => {}
        }
    }
    let charge = |(model, extra): (Value<'a>, [u64; 5])| {
        let usage = Reply::usage_apart(|other| {
            (other.response.usage, other.tally.extra, other.tally.cache_is_apart) = (Usage::new(0, 0), extra, true);
        });
        Charge { kind: kind.into(), model: model.label(), usage, ..Charge::default() }
    };
    models.into_iter().map(charge).collect()
}

/// The counts of some iterations, in the order of a tally's `extra`.
fn sum<'a>(steps: impl Iterator<Item = Value<'a>>) -> [u64; 5] {
    steps.fold([0; 5], add)
}

fn add(mut sums: [u64; 5], step: Value<'_>) -> [u64; 5] {
    for (sum, count) in sums.iter_mut().zip(COUNTS.map(|key| step.get(key)).into_iter().chain([hour_writes(step)])) {
        *sum = sum.saturating_add(count.count().unwrap_or(0));
    }
    sums
}
