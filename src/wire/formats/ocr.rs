//! Mistral's OCR, which is billed by the page.

use super::{Codec, Reply, Shape, Value, content, names_model, shape};
use crate::model::{FinishReason, Input, Modality, ModelRequest, Operation};

pub(in crate::wire) static OCR: Codec = Codec {
    name: "mistral.ocr",
    fits: Some(|body| names_model(body) && body.get("document").is_object()),
    provider: "mistral",
    operation: Operation::Ocr,
    request_shape: &Shape::FLAT,
    read_settings,
    read_input,
    reply_shape: &shape! { usage_info },
    read_reply,
    ..Codec::BASE
};

fn read_settings(body: Value<'_>, request: &mut ModelRequest) {
    request.model = body.get("model").label();
    // An annotated page costs more, and the reply does not count those.
    request.terms.has_extra_fee = body.has(["document_annotation_format", "bbox_annotation_format"]);
}

fn read_input(body: Value<'_>, input: &mut Input) {
    input.messages.push(content::message(body.missing(), body.get("document"), |document, parts| {
        let uri = document.any(["document_url", "image_url"]);
        parts.push(content::media(Modality::Document, None, uri.get("url").or(uri), document.get("file_id")));
    }));
}

fn read_reply(body: Value<'_>, reply: &mut Reply) {
    reply.identify(body.missing(), body.get("model"));
    reply.response.units.pages = body.get("usage_info").get("pages_processed").count().unwrap_or(0);
    for page in body.get("pages").items() {
        reply.parts(0, page.get("markdown"), |text, parts| parts.extend(content::text(text)));
    }
    if body.get("pages").is_array() {
        reply.finish_with(0, FinishReason::STOP);
    }
}
