//! What the server's tools add to the bill of a Responses call, and the author of an SVG to that of an image.

use super::{MAX_ENTRIES, Reply, Value, openai_usage};
use crate::model::Charge;

/// Counts a finished item of the output.
pub(super) fn count(item: Value<'_>, reply: &mut Reply) {
    bill_svg_author(item, reply);
    if item.get("status").bytes() == b"failed" {
        return;
    }
    match item.get("type").bytes() {
        b"web_search_call" => match item.get("action").get("type").bytes() {
            b"search" | b"" => reply.side_bill().seen.web_searches += 1,
            _ => reply.side_bill().opened_page = true,
        },
        b"file_search_call" => reply.side_bill().seen.file_searches += 1,
        b"image_generation_call" => reply.side_bill().seen.images += 1,
        // A container is billed by its size and its time.
        b"code_interpreter_call" => reply.response.has_unmeasured_charge = true,
        b"shell_call" => reply.response.has_unmeasured_charge |= is_in_container(item),
        _ => {}
    }
}

/// A language model writes an SVG, and its tokens are in no other count.
pub(super) fn bill_svg_author(image: Value<'_>, reply: &mut Reply) {
    let (counts, charges) = (image.get("svg_usage"), &mut reply.response.charges);
    if counts.is_object() && charges.len() < MAX_ENTRIES {
        let (model, usage) = (counts.get("model").label(), openai_usage::of_other_model(counts));
        charges.push(Charge { kind: Charge::SVG_AUTHOR.into(), model, usage, ..Charge::default() });
    }
}

/// Forgets the items that were counted, for an `output` that repeats them. It need not repeat an SVG's usage.
pub(super) fn forget(output: Value<'_>, reply: &mut Reply) {
    let repeats_authors = output.items().any(|item| item.get("svg_usage").is_object());
    reply.response.charges.retain(|charge| charge.kind == Charge::SVG_AUTHOR && !repeats_authors);
    reply.side_bill.iter_mut().for_each(|bill| bill.forget_seen());
}

pub(super) fn is_in_container(shell_call: Value<'_>) -> bool {
    shell_call.get("environment").get("type").bytes().starts_with(b"container")
}

/// Bills the tools of a response that has its usage. The server's own counts outrank a count of the items.
pub(super) fn bill(body: Value<'_>, reply: &mut Reply) {
    let opened_page = reply.side_bill.as_ref().is_some_and(|bill| bill.opened_page);
    let (seen, response) = (reply.seen_units(), &mut reply.response);
    let tool = |kind: &[u8]| body.get("tools").items().find(|tool| tool.get("type").bytes().starts_with(kind));
    let units = &mut response.units;
    let in_usage = Some(units.web_searches).filter(|&count| count > 0);
    let stated = body.get("tool_usage").get("web_search").get("num_requests").count().or(in_usage);
    units.web_searches = stated.unwrap_or(seen.web_searches);
    units.file_searches = units.file_searches.max(seen.file_searches);
    units.images = seen.images;

    // The items do not tell whether an opened page was billed. The preview tool has a fee that depends on the model.
    response.has_unmeasured_charge |= (stated.is_none() && opened_page)
        || (units.web_searches + seen.web_searches > 0 && tool(b"web_search_preview").is_some());

    let usage = openai_usage::of_other_model(body.get("tool_usage").get("image_gen"));
    if usage.output_tokens > Some(0) {
        let model = tool(b"image_generation").and_then(|tool| tool.get("model").label());
        response.charges.push(Charge { kind: Charge::IMAGE_TOOL.into(), model, usage, ..Charge::default() });
    } else {
        response.has_unmeasured_charge |= units.images > 0;
    }
}
