//! OpenAI's image generations, edits and variations, which xAI, OpenRouter and Venice follow.

use http::{HeaderMap, header::CONTENT_TYPE};

use super::{Codec, Replies, Reply, Shape, Value, content, event_kind, names_model, openai_tools, openai_usage, shape};
use crate::model::{Input, Message, Modality, ModelRequest, Operation, OutputType, Part};

pub(in crate::wire) static IMAGES: Codec = Codec {
    name: "openai.images",
    fits: Some(|body| {
        body.has(["prompt", "image"])
            && (names_model(body) || (body.has(["n", "response_format"]) && body.has(["size"])))
    }),
    provider: "openai",
    operation: Operation::GenerateImage,
    output_type: Some(OutputType::Image),
    takes_uploads: true,
    replies: Replies::JsonOrMedia,
    request_shape: &shape! { image: Skip, images: Skip, mask: Skip, input_references: Skip },
    read_settings,
    read_input,
    reply_shape: &shape! { data: List, images: List, svg_usage: All },
    read_headers,
    read_reply,
    read_event,
    settle,
    end_marker_is_optional: true,
    ..Codec::BASE
};

fn read_settings(body: Value<'_>, request: &mut ModelRequest) {
    request.model = body.get("model").label();
    request.stream = body.get("stream").bool() == Some(true);
    request.choice_count = body.any(["n", "variants"]).count();
    request.seed = body.get("seed").integer();
}

fn read_input(body: Value<'_>, input: &mut Input) {
    input.messages.extend(content::prompts(body.get("prompt")));
    if body.has(["image", "images", "input_references"]) {
        let source = content::inline_media(Modality::Image, None);
        match input.messages.last_mut() {
            Some(message) => message.parts.push(source),
            None => input.messages.push(Message::default().role("user").parts(vec![source])),
        }
    }
}

/// Venice can answer with the image itself.
fn read_headers(headers: &HeaderMap, reply: &mut Reply) {
    if headers.get(CONTENT_TYPE).is_some_and(|label| label.as_bytes().starts_with(b"image/")) {
        reply.response.units.images = 1;
    }
}

fn read_reply(body: Value<'_>, reply: &mut Reply) {
    reply.identify(body.get("id"), body.get("model"));
    for image in body.any(["data", "images"]).items().filter(|image| image.exists()) {
        add_image(image, reply);
    }
    read_usage(body.get("usage"), reply);
    openai_tools::bill_svg_author(body, reply);
}

/// A host that lists failed images too says how many it made.
fn read_usage(usage: Value<'_>, reply: &mut Reply) {
    openai_usage::read(usage, reply);
    let images = &mut reply.response.units.images;
    *images = usage.get("generated_images").count().unwrap_or(*images);
}

fn add_image(image: Value<'_>, reply: &mut Reply) {
    reply.response.units.images += 1;
    reply.has_whole_output = true;
    reply.parts(0, image, read_image);
}

fn read_image(image: Value<'_>, parts: &mut Vec<Part>) {
    parts.extend(content::text(image.get("revised_prompt")));
    let mime_type = image.any(["mime_type", "media_type"]).name();
    parts.push(content::media(Modality::Image, mime_type, image.get("url"), image.missing()));
}

fn read_event(name: &[u8], event: Value<'_>, reply: &mut Reply) {
    let kind = event_kind(event.get("type"), name);
    let usage = event.get("usage");
    // A partial image is a preview of the one that follows, and not another.
    reply.has_output = event.has(["b64_json", "url"]);
    if kind.ends_with(b".completed") {
        // No provider says whether the usage of a second image is its own or a running total.
        reply.response.hides_tokens |= usage.is_object() && reply.response.usage.is_reported();
        reply.response.has_unmeasured_charge |= reply.response.hides_tokens;
        reply.is_finished = true;
        add_image(event, reply);
        openai_tools::bill_svg_author(event, reply);
    }
    reply.identify(event.missing(), event.get("model"));
    read_usage(usage, reply);
}

/// Output that the reply does not break down is all images.
fn settle(reply: &mut Reply) {
    let usage = &mut reply.response.usage;
    if usage.image.output == 0 && usage.text.output == 0 && reply.response.units.images > 0 {
        usage.image.output = usage.output_tokens.unwrap_or(0).saturating_sub(usage.reasoning_tokens.unwrap_or(0));
    }
}
