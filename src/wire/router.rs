use std::borrow::Cow;

use http::Method;
use percent_encoding::percent_decode_str;

use super::{
    Endpoint, Route,
    endpoint::{Dialect, PathFacts},
    formats::{Codec, anthropic, bedrock_converse, bedrock_invoke, cohere, embeddings, gemini, ollama},
    formats::{decisions, gemini_interactions, images, ocr, speech, text_generation, transcription, video},
    formats::{openai_chat, openai_responses, rerank},
    provider_paths, providers,
};
use crate::model::shared_name;

/// The longest model name or id that is taken from a path.
const MAX_SEGMENT: usize = 1024;

/// Where a request goes.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) method: &'a Method,
    /// In any case; may be empty.
    pub(crate) host: &'a str,
    /// With the scheme's default filled in.
    pub(crate) port: Option<u16>,
    /// Without the query.
    pub(crate) path: &'a str,
}

/// Tells model calls from other requests.
#[derive(Clone, Debug, Default)]
pub(crate) struct Router {
    routes: Vec<Route>,
}

impl Router {
    pub(crate) fn add(&mut self, route: Route) {
        self.routes.push(route);
    }

    /// The provider that a route names, or else that the host is known to be.
    pub(super) fn provider_of(&self, target: &Target<'_>) -> Option<Cow<'static, str>> {
        self.named_by_route(target).or_else(|| providers::of(target.host, target.port).map(Cow::Borrowed))
    }

    fn named_by_route(&self, target: &Target<'_>) -> Option<Cow<'static, str>> {
        self.routes.iter().filter(|route| route.matches(target)).find_map(|route| route.provider.clone())
    }

    pub(crate) fn has_route_for(&self, target: &Target<'_>) -> bool {
        self.routes.iter().any(|route| route.matches(target))
    }

    pub(crate) fn resolve(&self, target: &Target<'_>) -> Option<Endpoint> {
        let path = target.path.trim_end_matches('/');
        let routes = || self.routes.iter().filter(|route| route.matches(target));
        let provider = || self.provider_of(target);
        let known = match *target.method {
            Method::POST => recognise(path).or_else(|| provider_paths::recognise(path, provider().as_deref())),
            Method::GET => Some(poll(path, || provider().as_deref() == Some("x_ai"))?),
            _ => return None,
        };
        let chosen = routes().find_map(|route| route.dialect.clone()).filter(|_| target.method == Method::POST);
        let (dialect, path) = match (chosen, known) {
            (Some(dialect), known) => {
                (dialect, known.map(|(_, facts)| PathFacts { operation: None, ..facts }).unwrap_or_default())
            }
            (None, Some((codec, facts))) => (Dialect::BuiltIn(codec), facts),
            (None, None) => return None,
        };
        let (by_route, by_host) = (self.named_by_route(target), providers::of(target.host, target.port));
        let is_named_by_host = by_host.is_some() && by_route.as_deref().is_none_or(|name| Some(name) == by_host);
        Some(Endpoint { dialect, provider: by_route.or(by_host.map(Cow::Borrowed)), is_named_by_host, path })
    }
}

pub(super) type Known = (&'static Codec, PathFacts);

/// Only the end of a path counts, since every host and gateway has a prefix of its own.
fn recognise(path: &str) -> Option<Known> {
    let (before, last) = split_last(path)?;
    let codec = match (split_last(before).map_or("", |(_, parent)| parent), last) {
        ("chat" | "agents", "completions") | ("text", "chat" | "chat_stream" | "chatcompletion_v2") => {
            &openai_chat::CHAT
        }
        (_, "completions") => &openai_chat::COMPLETIONS,
        (_, "responses") | ("responses", "compact") => &openai_responses::RESPONSES,
        ("v1" | "anthropic", "messages") => &anthropic::MESSAGES,
        ("v1" | "v2", "chat") => &cohere::CHAT,
        ("v1" | "v2", "embed") => &embeddings::COHERE,
        ("api", "chat") => &ollama::CHAT,
        ("api", "generate") => &ollama::GENERATE,
        ("api", "embed" | "embeddings") => &embeddings::OLLAMA,
        (_, "embeddings" | "multimodalembeddings") => &embeddings::OPENAI,
        (_, "rerank" | "reranking") => &rerank::RERANK,
        (_, "interactions") => &gemini_interactions::INTERACTIONS,
        ("images", "generations" | "edits" | "variations") => &images::IMAGES,
        ("audio", "transcriptions" | "translations") => &transcription::OPENAI,
        ("audio", "speech") => &speech::OPENAI,
        (_, "decisions") => &decisions::DECISIONS,
        ("v1", "generate") => &text_generation::COHERE,
        ("text", "generation" | "generation_stream") | ("generation", "text" | "text_stream") => {
            let stream = last.ends_with("stream");
            return Some((&text_generation::WATSONX, PathFacts { stream, ..PathFacts::default() }));
        }
        (_, "ocr") => &ocr::OCR,
        (_, "converse" | "converse-stream" | "invoke" | "invoke-with-response-stream") => return bedrock(before, last),
        _ => return google(before, last),
    };
    Some((codec, PathFacts { model: azure_deployment(before).and_then(model_name), ..PathFacts::default() }))
}

/// `/deployments/{name}`, which stands for the model when the body names none.
fn azure_deployment(before: &str) -> Option<&str> {
    let without_group = ["/chat", "/images", "/audio"].iter().find_map(|group| before.strip_suffix(group));
    let (before, name) = split_last(without_group.unwrap_or(before))?;
    before.ends_with("/deployments").then_some(name)
}

/// `/model/{id}/{action}`. The id may be an ARN, whose slashes some clients leave unescaped.
fn bedrock(before: &str, action: &str) -> Option<Known> {
    let model = model_name(before.split_once("/model/")?.1);
    let codec = match model.as_deref().unwrap_or_default() {
        id if action == "converse-stream" && is_closed_gpt(id) => &bedrock_converse::GPT_STREAM,
        id if action == "invoke-with-response-stream" && is_closed_gpt(id) => &bedrock_invoke::GPT_STREAM,
        _ if action.starts_with("converse") => &bedrock_converse::CONVERSE,
        id if id.contains("embed") => &embeddings::BEDROCK,
        id if id.contains("rerank") => &rerank::BEDROCK,
        id if bedrock_invoke::makes_media(id) => return None,
        _ => &bedrock_invoke::INVOKE,
    };
    Some((codec, PathFacts { model, stream: action.ends_with("stream"), ..PathFacts::default() }))
}

/// Bedrock counts OpenAI's open-weight models as it does any other.
fn is_closed_gpt(id: &str) -> bool {
    id.contains("openai.") && !id.contains("gpt-oss")
}

/// `/models/{model}:{method}`.
fn google(before: &str, last: &str) -> Option<Known> {
    let (model, method) = last.rsplit_once(':').or_else(|| last.rsplit_once("%3A"))?;
    let publisher = before.strip_suffix("/models").and_then(split_last).map_or("", |(_, name)| name);
    let codec = match (method, publisher) {
        ("generateContent" | "streamGenerateContent", _) => &gemini::GENERATE,
        ("embedContent" | "batchEmbedContents", _) => &embeddings::GEMINI,
        ("predict", _) if model.contains("embedding") => &embeddings::GEMINI,
        ("rawPredict" | "streamRawPredict", "anthropic") if model != "count-tokens" => &anthropic::MESSAGES,
        ("rawPredict" | "streamRawPredict", "mistralai" | "ai21") if !model.contains("ocr") => &openai_chat::CHAT,
        ("rawPredict", "mistralai") => &ocr::OCR,
        _ => return None,
    };
    // Code Assist has its version here, and the model in the body.
    let model = model_name(model).filter(|model| &**model != "v1internal");
    Some((codec, PathFacts { model, stream: method.starts_with("stream"), ..PathFacts::default() }))
}

/// `/responses/{id}`, `/interactions/{id}`, or xAI's `/videos/{id}`.
fn poll(path: &str, is_xai: impl FnOnce() -> bool) -> Option<Known> {
    let (before, id) = split_last(path)?;
    let codec = match split_last(before)?.1 {
        "responses" => &openai_responses::RESPONSES,
        "interactions" => &gemini_interactions::INTERACTIONS,
        "videos" if is_xai() => &video::XAI,
        _ => return None,
    };
    Some((codec, PathFacts { polled_response_id: Some(decode(id)?.into()), ..PathFacts::default() }))
}

fn split_last(path: &str) -> Option<(&str, &str)> {
    // Segments are too short for a vectorised search to pay.
    let slash = path.as_bytes().iter().rposition(|&byte| byte == b'/')?;
    Some((&path[..slash], &path[slash + 1..]))
}

pub(super) fn model_name(segment: &str) -> Option<Cow<'static, str>> {
    let name = decode(segment)?;
    Some(shared_name(name.as_bytes()).map_or_else(|| name.into_owned().into(), Cow::Borrowed))
}

fn decode(segment: &str) -> Option<Cow<'_, str>> {
    (1..=MAX_SEGMENT).contains(&segment.len()).then(|| percent_decode_str(segment).decode_utf8_lossy())
}
