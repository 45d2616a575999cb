//! xAI's videos. A `POST` starts a job, and the poll that finds it done has the bill.

use super::{Background, Codec, Reply, Shape, Value, content, error, openai_usage, shape};
use crate::model::{Modality, Operation};

pub(in crate::wire) static XAI: Codec = Codec {
    name: "xai.video",
    provider: "x_ai",
    operation: Operation::GenerateVideo,
    background: Background::Always,
    request_shape: &Shape::FLAT,
    read_settings: |body, request| request.model = body.get("model").label(),
    read_input: |body, input| input.messages.extend(content::prompts(body.get("prompt"))),
    reply_shape: &shape! { video },
    read_reply,
    ..Codec::BASE
};

fn read_reply(body: Value<'_>, reply: &mut Reply) {
    reply.identify(body.get("request_id"), body.get("model"));
    openai_usage::read(body.get("usage"), reply);
    let (status, video) = (body.get("status").bytes(), body.get("video"));
    match status {
        b"failed" | b"expired" => error::set_code(status, reply),
        _ => reply.response.pending = status != b"done" && !video.exists() && reply.response.error.is_none(),
    }
    reply.response.units.video_seconds = video.get("duration").float().unwrap_or(0.0);
    reply.parts(0, video, |video, parts| {
        parts.push(content::media(Modality::Video, None, video.get("url"), video.missing()));
    });
}
