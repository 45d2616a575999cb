//! What Gemini bills for a reply: its tokens, its tier, its grounding and its images.

use std::borrow::Cow;

use super::{Reply, Shape, Value, shape, update};
use crate::model::{ModalityTokens, Usage};

pub(super) const GROUNDING: Shape =
    shape! { groundingMetadata: { webSearchQueries, imageSearchQueries, retrievalQueries, groundingChunks } };

/// The member of a part in which the server shows a call to a tool of its own.
pub(super) const TOOL_CALL: Shape = shape! { toolCall: { args: { queries } } };

pub(super) fn read(counts: Value<'_>, reply: &mut Reply) {
    if reply.is_placeholder(counts, &["promptTokenCount", "candidatesTokenCount", "totalTokenCount"]) {
        return reply.update_totals(counts.get("promptTokenCount"), counts.get("candidatesTokenCount"));
    }
    let [mut prompt, mut candidates, mut prompt_details, mut tool_details] = [counts.missing(); 4];
    let [mut thoughts, mut tool_use, mut total] = [None; 3];
    for (key, value) in counts.members() {
        let (usage, served) = (&mut reply.response.usage, &mut reply.response.service_tier);
        match key {
            b"promptTokenCount" => prompt = value,
            b"candidatesTokenCount" | b"responseTokenCount" => candidates = value,
            b"thoughtsTokenCount" => thoughts = value.count(),
            b"toolUsePromptTokenCount" => tool_use = value.count(),
            b"totalTokenCount" => total = value.count(),
            b"trafficType" => *served = tier(value).or(served.take()),
            // The numbers of this enum are not those of `trafficType`.
            b"serviceTier" if value.is_string() => *served = tier(value).or(served.take()),
            b"cachedContentTokenCount" => update(&mut usage.cache_read_tokens, value),
            b"promptTokensDetails" | b"promptTokenDetails" => prompt_details = value,
            b"toolUsePromptTokensDetails" => tool_details = value,
            b"candidatesTokensDetails" | b"responseTokensDetails" => read_shares(&[value], usage, |it| &mut it.output),
            b"cacheTokensDetails" => read_shares(&[value], usage, |it| &mut it.cache_read),
            _ => {}
        }
    }
    read_shares(&[prompt_details, tool_details], &mut reply.response.usage, |it| &mut it.input);
    // Protobuf leaves out zeros. Where the total shows that an absent count is one, it replaces an earlier count.
    let shown = [prompt.count(), candidates.count(), thoughts, tool_use];
    let has_output = candidates.exists() || thoughts.is_some();
    if has_output && total == Some(shown.into_iter().flatten().fold(0, u64::saturating_add)) {
        (reply.response.usage.output_tokens, reply.response.usage.reasoning_tokens, reply.tally.extra[0]) =
            (None, None, 0);
    }
    reply.update_totals(prompt, candidates);
    reply.response.usage.reasoning_tokens = thoughts.or(reply.response.usage.reasoning_tokens);
    reply.tally.extra[0] = tool_use.unwrap_or(reply.tally.extra[0]);
    reply.tally.reasoning_is_apart = true;
}

/// Adds up some lists of counts by modality, if the first of them is there.
pub(super) fn read_shares(lists: &[Value<'_>], usage: &mut Usage, side: impl Fn(&mut ModalityTokens) -> &mut u64) {
    if !lists[0].is_array() {
        return;
    }
    let mut shares = [0_u64; 4];
    for detail in lists.iter().flat_map(|list| list.items()) {
        let share = match detail.get("modality").piece() {
            b"TEXT" | b"text" | b"1" => 0,
            // The pages of a document are billed as images.
            b"IMAGE" | b"image" | b"2" | b"DOCUMENT" | b"document" | b"5" => 1,
            b"AUDIO" | b"audio" | b"4" => 2,
            b"VIDEO" | b"video" | b"3" => 3,
            _ => continue,
        };
        shares[share] = shares[share].saturating_add(detail.any(["tokenCount", "tokens"]).count().unwrap_or(0));
    }
    [*side(&mut usage.text), *side(&mut usage.image), *side(&mut usage.audio), *side(&mut usage.video)] = shares;
}

/// The Gemini API's `serviceTier`, or Vertex AI's `trafficType` by its name or its number, in the words of the first.
pub(super) fn tier(value: Value<'_>) -> Option<Cow<'static, str>> {
    Some(Cow::Borrowed(match value.piece() {
        b"" | b"0" | b"unspecified" | b"TRAFFIC_TYPE_UNSPECIFIED" | b"SERVICE_TIER_UNSPECIFIED" => return None,
        b"standard" | b"STANDARD" | b"SERVICE_TIER_STANDARD" | b"ON_DEMAND" | b"1" => "standard",
        b"flex" | b"FLEX" | b"SERVICE_TIER_FLEX" | b"ON_DEMAND_FLEX" | b"4" => "flex",
        b"priority" | b"PRIORITY" | b"SERVICE_TIER_PRIORITY" | b"ON_DEMAND_PRIORITY" | b"3" => "priority",
        b"PROVISIONED_THROUGHPUT" | b"2" => "provisioned",
        _ => return value.label().or(Some("unknown".into())),
    }))
}

pub(super) fn read_grounding(grounding: Value<'_>, reply: &mut Reply) {
    if !grounding.exists() {
        return;
    }
    count_searches(grounding.get("webSearchQueries"), reply);
    count_searches(grounding.get("imageSearchQueries"), reply);
    // Grounding in Maps, or in a search engine of the user's, has a fee of its own.
    let has_other_source = grounding.get("retrievalQueries").first().exists()
        || grounding.get("groundingChunks").items().any(|chunk| chunk.get("maps").exists());
    reply.response.has_unmeasured_charge |= has_other_source;
}

/// Beside function calling, a search may show only here. Where the grounding repeats a query, it counts once.
pub(super) fn read_tool_call(part: Value<'_>, reply: &mut Reply) {
    let call = part.get("toolCall");
    match call.get("toolType").bytes() {
        b"GOOGLE_SEARCH_WEB" | b"GOOGLE_SEARCH_IMAGE" => count_searches(call.get("args").get("queries"), reply),
        b"GOOGLE_MAPS" => reply.response.has_unmeasured_charge = true,
        _ => {}
    }
}

pub(super) fn count_searches(queries: Value<'_>, reply: &mut Reply) {
    reply.response.has_unmeasured_charge |= !queries.items().all(|query| reply.side_bill().search(query.bytes()));
}

pub(super) fn settle(reply: &mut Reply) {
    let stated = reply.side_bill.as_ref().and_then(|bill| bill.stated_searches);
    let (mut seen, response) = (reply.seen_units(), &mut reply.response);
    seen.web_searches = stated.unwrap_or(seen.web_searches);
    if !response.usage.is_reported() {
        return;
    }
    let model = response.model.as_deref().unwrap_or_default();
    // Before Gemini 3, a grounded prompt is billed once, however many queries it made.
    let bills_each_prompt = model.contains("gemini-1") || model.contains("gemini-2");
    response.units.web_searches = if bills_each_prompt { seen.web_searches.min(1) } else { seen.web_searches };
    response.has_unmeasured_charge |= model.is_empty() && seen.web_searches > 1;
    // A chart that executed code drew is an inline image too, but the model did not generate it.
    if response.usage.image.output > 0 || model.contains("image") {
        response.units.images = seen.images;
    }
}
