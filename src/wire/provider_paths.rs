//! Paths that mean a model call only at one provider: those too general for any host, and those with no reader.

use super::{
    endpoint::PathFacts,
    formats::{Codec, bedrock_invoke, images, openai_chat, openai_responses, speech, transcription, video},
    router::{Known, model_name},
};
use crate::model::Operation::{self, *};

static UNKNOWN: Codec = Codec::UNKNOWN;

/// The call that a `POST` to `path` makes, given the provider that its host or a route names.
pub(super) fn recognise(path: &str, provider: Option<&str>) -> Option<Known> {
    let provider = provider.unwrap_or_default();
    // Any application might have Perplexity's paths, so the provider or a gateway's prefix must name it.
    let is_perplexity = || provider == "perplexity" || path.contains("/perplexity");
    let mut segments = path.rsplit('/');
    let [last, parent, grandparent] = [(); 3].map(|()| segments.next().unwrap_or_default());
    let codec = match (provider, parent, last) {
        (_, "v1", "agent") if is_perplexity() => &openai_responses::RESPONSES,
        (_, "v1", "sonar") if is_perplexity() => &openai_chat::CHAT,
        ("openrouter", "v1", "images") | ("venice", "image", "generate" | "edit" | "multi-edit") => &images::IMAGES,
        ("x_ai", "v1", "stt") => &transcription::XAI,
        ("x_ai", "v1", "tts") => &speech::XAI,
        ("x_ai", "videos", "generations" | "edits" | "extensions") => &video::XAI,
        ("deepgram", "v1", "listen") => &transcription::DEEPGRAM,
        ("deepgram", "v1" | "v2", "speak") => &speech::DEEPGRAM,
        _ => {
            let (operation, model) = match provider {
                "gcp.gemini" | "gcp.vertex_ai" | "gcp.gen_ai" => google(parent, last)?,
                "aws.bedrock" => bedrock(path, last)?,
                "cloudflare" => (Chat, Some(path.split_once("/ai/run/")?.1)),
                "deepinfra" => (Chat, Some(path.split_once("/v1/inference/")?.1)),
                "huggingface" => (Chat, Some(path.split_once("/hf-inference/models/")?.1)),
                "databricks" if last == "invocations" => (Chat, Some(parent)),
                _ => (billed(provider, [grandparent, parent, last])?, None),
            };
            let facts =
                PathFacts { operation: Some(operation), model: model.and_then(model_name), ..PathFacts::default() };
            return Some((&UNKNOWN, facts));
        }
    };
    Some((codec, PathFacts::default()))
}

/// The operation of a billed path that has no reader, by its last three segments.
fn billed(provider: &str, end: [&str; 3]) -> Option<Operation> {
    let is_openai = matches!(provider, "openai" | "azure.ai.openai" | "azure.ai.inference");
    Some(match (provider, end) {
        (_, ["threads", _, "runs"] | [_, "threads", "runs"] | ["runs", _, "submit_tool_outputs"]) if is_openai => Chat,
        (_, [_, "realtime", "calls"] | ["calls", _, "accept"]) if is_openai => Chat,
        (_, [_, "agents" | "live", "sessions"] | ["sessions", _, "events" | "accept" | "fork"]) if is_openai => Chat,
        ("anthropic", ["sessions", _, "events"]) => Chat,
        ("cohere", [_, "v2", "parse"]) => Ocr,
        (_, ["videos", _, "remix"] | [_, "videos", "edits" | "extensions"] | ["video", "generations", "jobs"])
            if is_openai =>
        {
            GenerateVideo
        }
        ("openai" | "azure.ai.openai" | "openrouter" | "together", [_, "v1" | "v2", "videos"]) => GenerateVideo,
        ("anthropic", [_, "v1", "complete"]) | ("cohere", [_, "v1", "summarize"]) => TextCompletion,
        ("cohere", [_, "v1", "classify"]) | ("mistral", [.., "moderations" | "classifications"]) => Decide,
        ("mistral", [_, "v1", "conversations"] | ["v1", "conversations", _] | ["conversations", _, "restart"]) => Chat,
        ("dashscope", [_, "text-generation" | "multimodal-generation", "generation"]) => Chat,
        ("dashscope", [_, "text-embedding", "text-embedding"]) => Embeddings,
        ("dashscope", [.., "image-synthesis"]) | ("minimax", [.., "image_generation"]) => GenerateImage,
        ("venice", [_, "image", "upscale"]) => GenerateImage,
        ("dashscope", [.., "video-synthesis"]) | ("minimax", [.., "video_generation"]) => GenerateVideo,
        ("venice", [_, "video", "queue"]) | ("zai", [_, "videos", "generations"]) => GenerateVideo,
        ("minimax", [.., "t2a_v2" | "t2a_async_v2"]) => TextToSpeech,
        ("elevenlabs", [.., "speech-to-text"]) => SpeechToText,
        ("elevenlabs", _) if end.iter().any(|it| matches!(*it, "text-to-speech" | "text-to-dialogue")) => TextToSpeech,
        _ => return None,
    })
}

/// `{model}:{method}`, and Cloud's speech APIs.
fn google<'a>(parent: &str, last: &'a str) -> Option<(Operation, Option<&'a str>)> {
    let (name, method) = last.rsplit_once(':').or_else(|| last.rsplit_once("%3A"))?;
    let model = (parent == "models" && name != "count-tokens").then_some(name);
    let operation = match (method, model) {
        ("synthesize", _) if name == "text" => TextToSpeech,
        ("recognize" | "longrunningrecognize" | "batchRecognize", _) => SpeechToText,
        ("predictLongRunning", Some(_)) => GenerateVideo,
        ("predict", Some(model)) if model.starts_with("image") => GenerateImage,
        ("predict" | "rawPredict" | "streamRawPredict" | "generateAnswer", Some(_)) => GenerateContent,
        _ => return None,
    };
    Some((operation, model))
}

fn bedrock<'a>(path: &'a str, last: &str) -> Option<(Operation, Option<&'a str>)> {
    let model = path.split_once("/model/").and_then(|(_, rest)| rest.strip_suffix("/invoke"));
    let operation = match last {
        "invoke" if model.is_some_and(bedrock_invoke::makes_media) => GenerateImage,
        "async-invoke" => GenerateVideo,
        "retrieveAndGenerate" | "retrieveAndGenerateStream" => Chat,
        "text" if path.contains("/agentAliases/") => Chat,
        "invoke" if path.ends_with("/guardrail-checks/invoke") => Decide,
        "apply" if path.contains("/guardrail/") => Decide,
        _ => return None,
    };
    Some((operation, model))
}
