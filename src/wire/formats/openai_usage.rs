//! OpenAI's `usage`, in the spellings of both its APIs and of compatible hosts.

use super::{Reply, Value, gemini_usage, update};
use crate::model::{ModalityTokens, Usage};

/// xAI's unit of cost.
const TICKS_PER_USD: f64 = 1e10;
/// Copilot's: a billionth of a credit, which is worth a cent.
const NANO_CREDITS_PER_USD: f64 = 1e11;

const TOTALS: [&str; 5] = ["prompt_tokens", "input_tokens", "completion_tokens", "output_tokens", "total_tokens"];

pub(super) fn read(counts: Value<'_>, reply: &mut Reply) {
    if !counts.is_object() {
        return;
    }
    if reply.is_placeholder(counts, &TOTALS) {
        reply.tally.ends_on_zero = true;
        return read_cost(counts, reply);
    }
    let [mut input, mut output, mut total] = [counts.missing(); 3];
    let mut has_others = false;
    let (usage, tier) = (&mut reply.response.usage, &mut reply.response.service_tier);
    // The spellings are compared with each other, and not with an earlier event's counts.
    let earlier = [usage.cache_read_tokens.take(), usage.cache_write_tokens.take(), usage.reasoning_tokens.take()];
    for (key, value) in counts.members().filter(|(_, value)| value.exists()) {
        match key {
            // A pattern is compared byte by byte, and `==` a word at a time.
            _ if key == b"prompt_tokens" => input = value,
            _ if key == b"completion_tokens" => output = value,
            _ if key == b"total_tokens" => total = value,
            b"input_tokens" => input = input.or(value),
            b"output_tokens" => output = output.or(value),
            b"prompt_cache_hit_tokens" | b"num_cached_tokens" | b"cached_tokens" | b"cache_read_input_tokens" => {
                second_spelling(&mut usage.cache_read_tokens, value);
            }
            b"cache_creation_input_tokens" => second_spelling(&mut usage.cache_write_tokens, value),
            b"reasoning_tokens" => second_spelling(&mut usage.reasoning_tokens, value),
            // Mistral, and Vertex AI's compatible endpoint, name the tier here.
            b"service_tier" => *tier = value.label().or(tier.take()),
            b"extra_properties" => {
                *tier = gemini_usage::tier(value.get("google").get("traffic_type")).or(tier.take());
            }
            _ => match key.strip_suffix(b"_tokens_details").or_else(|| key.strip_suffix(b"_token_details")) {
                Some(b"prompt" | b"input") => read_input_details(value, usage),
                Some(b"completion" | b"output") => read_output_details(value, usage),
                Some(b"cached") => read_cached_shares(value, usage),
                _ => has_others = true,
            },
        }
    }
    usage.cache_read_tokens = usage.cache_read_tokens.or(earlier[0]);
    usage.cache_write_tokens = usage.cache_write_tokens.or(earlier[1]);
    usage.reasoning_tokens = usage.reasoning_tokens.or(earlier[2]);
    // With deferred tools, OpenRouter's usual counts are those of the last turn alone.
    let all_turns = counts.get("deferred_tools_details");
    if all_turns.has(["prompt_tokens", "input_tokens"]) {
        input = all_turns.any(["prompt_tokens", "input_tokens"]);
        (output, total) = (all_turns.any(["completion_tokens", "output_tokens"]), all_turns.get("total_tokens"));
    }
    if input.exists() || output.exists() {
        reply.update_totals(input, output);
        (reply.tally.total, reply.tally.cache_is_apart) = (total.count(), false);
    }
    if has_others {
        read_units(counts, reply);
        read_cost(counts, reply);
    }
}

/// The counts of a model other than the one that answered.
pub(super) fn of_other_model(counts: Value<'_>) -> Usage {
    Reply::usage_apart(|other| read(counts, other))
}

/// The searches that Anthropic, OpenRouter or xAI counts in `usage`, and Mistral's seconds of audio.
pub(super) fn read_units(usage: Value<'_>, reply: &mut Reply) {
    let units = &mut reply.response.units;
    let tools = usage.any(["server_tool_use", "server_tool_use_details", "server_side_tool_usage_details"]);
    let web_searches = tools.any(["web_search_requests", "web_search_calls"]).or(usage.get("num_search_queries"));
    units.web_searches = web_searches.count().unwrap_or(units.web_searches);
    units.file_searches = tools.get("file_search_calls").count().unwrap_or(units.file_searches);
    let seconds = usage.get("prompt_audio_seconds").float().filter(|&seconds| seconds >= 0.0);
    units.audio_seconds = seconds.unwrap_or(units.audio_seconds);
}

/// Gateways that send two spellings of a count may leave either at zero, so the larger is taken.
fn spelling(count: &mut Option<u64>, value: Value<'_>) {
    *count = value.count().max(*count);
}

/// Under a name that OpenAI does not have, zero is no report.
fn second_spelling(count: &mut Option<u64>, value: Value<'_>) {
    *count = value.count().filter(|&count| count > 0).max(*count);
}

#[inline(never)]
fn read_input_details(details: Value<'_>, usage: &mut Usage) {
    for (key, value) in details.members() {
        match key {
            _ if key == b"cached_tokens" => spelling(&mut usage.cache_read_tokens, value),
            b"cache_write_tokens" => spelling(&mut usage.cache_write_tokens, value),
            b"cache_read_input_tokens" => second_spelling(&mut usage.cache_read_tokens, value),
            b"cache_creation_tokens" | b"cache_creation_input_tokens" => {
                second_spelling(&mut usage.cache_write_tokens, value);
            }
            b"cache_write_tokens_details" => update(&mut usage.cache_write_12h_tokens, value.get("ttl_12h_tokens")),
            b"cached_tokens_details" => read_cached_shares(value, usage),
            _ => read_share(key, value, usage, |tokens| &mut tokens.input),
        }
    }
}

#[inline(never)]
fn read_cached_shares(details: Value<'_>, usage: &mut Usage) {
    for (key, value) in details.members() {
        read_share(key.strip_prefix(b"cached_").unwrap_or(key), value, usage, |tokens| &mut tokens.cache_read);
    }
}

#[inline(never)]
fn read_output_details(details: Value<'_>, usage: &mut Usage) {
    for (key, value) in details.members() {
        if key == b"reasoning_tokens" {
            spelling(&mut usage.reasoning_tokens, value);
        }
        read_share(key, value, usage, |tokens| &mut tokens.output);
    }
}

fn read_share(key: &[u8], value: Value<'_>, usage: &mut Usage, side: impl Fn(&mut ModalityTokens) -> &mut u64) {
    // Zero is no report.
    if value.literal() == b"0" {
        return;
    }
    let share = side(match key {
        b"text_tokens" => &mut usage.text,
        b"image_tokens" => &mut usage.image,
        b"audio_tokens" => &mut usage.audio,
        b"video_tokens" => &mut usage.video,
        _ => return,
    });
    *share = value.count().unwrap_or(*share);
}

/// The charge that Copilot states beside `usage`, in the reply or in one of its last events.
pub(super) fn read_copilot_cost(holder: Value<'_>, reply: &mut Reply) {
    if let Some(charge) = holder.get("copilot_usage").get("total_nano_aiu").float() {
        reply.response.cost_usd = Some(charge / NANO_CREDITS_PER_USD);
    }
}

/// The charge that OpenRouter, Perplexity, DeepInfra or xAI adds to `usage`.
pub(super) fn read_cost(usage: Value<'_>, reply: &mut Reply) {
    let stated = usage.any(["cost", "estimated_cost"]);
    let cost = if stated.exists() {
        // With the user's own key, OpenRouter's `cost` is only its fee.
        let is_own_key = usage.get("is_byok").bool() == Some(true);
        let upstream = usage.get("cost_details").get("upstream_inference_cost").float().filter(|_| is_own_key);
        stated.get("total_cost").or(stated).float().map(|cost| cost + upstream.unwrap_or(0.0))
    } else {
        usage.get("cost_in_usd_ticks").count().map(|ticks| ticks as f64 / TICKS_PER_USD)
    };
    reply.response.cost_usd = cost.filter(|cost| cost.is_finite() && *cost >= 0.0).or(reply.response.cost_usd);
}
