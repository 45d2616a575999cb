//! One file for each provider's format, and one for each shape that they share. All take their tools from here.

pub(super) mod anthropic;
pub(super) mod bedrock_converse;
pub(super) mod bedrock_invoke;
pub(super) mod cohere;
pub(super) mod decisions;
pub(super) mod embeddings;
pub(super) mod error;
pub(super) mod gemini;
pub(super) mod gemini_interactions;
pub(super) mod gemini_live;
pub(super) mod headers;
pub(super) mod images;
pub(super) mod ocr;
pub(super) mod ollama;
pub(super) mod openai_chat;
pub(super) mod openai_realtime;
pub(super) mod openai_responses;
pub(super) mod rerank;
pub(super) mod speech;
pub(super) mod text_generation;
pub(super) mod transcription;
pub(super) mod video;

mod anthropic_usage;
mod content;
mod gemini_steps;
mod gemini_usage;
mod openai_content;
mod openai_hosts;
mod openai_tools;
mod openai_usage;
mod settings;

use std::{fmt, str::FromStr};

use http::HeaderMap;

use super::{
    framing::Sieve,
    json::{Shape, Value, shape},
    reply::{CallDelta, Channel, MAX_ENTRIES, Reply, advance, update},
};
use crate::model::{ConfigError, Input, ModelRequest, Operation, OutputType};

/// How one API is read.
pub(super) struct Codec {
    pub(super) name: &'static str,
    /// The provider that defined the format.
    pub(super) provider: &'static str,
    pub(super) operation: Operation,
    pub(super) openai_api_type: Option<&'static str>,
    /// Whether the path's model wins over the body's.
    pub(super) model_is_in_path: bool,
    /// Whether the query names the model.
    pub(super) model_is_in_query: bool,
    /// The kind of output, where the API has only one.
    pub(super) output_type: Option<OutputType>,
    /// Whether a request can be a multipart form, or a bare file.
    pub(super) takes_uploads: bool,
    pub(super) replies: Replies,
    pub(super) background: Background,
    /// Whether a stream has usage only with `stream_options.include_usage`.
    pub(super) usage_is_optional: bool,

    /// Set if an application's own API could have the same path, such as `/api/chat`. It tells whether a request has
    /// the members that the format requires.
    pub(super) fits: Option<fn(Value<'_>) -> bool>,
    /// The containers that `read_settings` looks into.
    pub(super) request_shape: &'static Shape,
    pub(super) read_settings: fn(Value<'_>, &mut ModelRequest),
    /// Called only when content is wanted.
    pub(super) read_input: fn(Value<'_>, &mut Input),

    /// The containers that `read_reply` and `read_event` look into for anything but content.
    pub(super) reply_shape: &'static Shape,
    pub(super) read_headers: fn(&HeaderMap, &mut Reply),
    pub(super) read_reply: fn(Value<'_>, &mut Reply),
    /// Takes the name that the framing gives the event, if any.
    pub(super) read_event: fn(&[u8], Value<'_>, &mut Reply),
    /// Completes the bill at the end, once the tokens are added up.
    pub(super) settle: fn(&mut Reply),
    /// Whether a body's first document is the first line of a stream.
    pub(super) is_event: fn(Value<'_>) -> bool,
    /// Without one, every event is parsed.
    pub(super) sieve: Option<&'static Sieve>,
    pub(super) repeats: Repeats,
    /// Whether a stream may simply stop after its finish reason and usage.
    pub(super) end_marker_is_optional: bool,
}

/// What the body of a successful reply is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Replies {
    /// A document, or a stream of them.
    Json,
    /// That, or else audio, an image or plain text.
    JsonOrMedia,
    /// Something that this crate cannot read.
    Unknown,
}

/// What every event of a stream may repeat, and so need not be parsed each time.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeats {
    Nothing,
    /// The scalars before OpenAI's `choices`.
    Head,
    /// The usage so far, in Gemini's `usageMetadata`.
    Usage,
}

/// Whether a call can go on after its reply, so that a poll brings its bill.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Background {
    Never,
    /// If the request asks for it. Any stored reply can be fetched, so only a job that was seen to start is counted.
    OnRequest,
    /// The same, and a job shows its usage so far before it has finished.
    WithRunningTotals,
    /// Only a poll ever shows a bill, so the first that does is counted.
    Always,
}

impl Codec {
    /// Reads a request's settings, and with `content` its input too.
    pub(super) fn read_request(&self, body: Value<'_>, content: bool, request: &mut ModelRequest) {
        (self.read_settings)(body, request);
        if content {
            (self.read_input)(body, &mut request.input);
        }
    }

    /// For an API that is billed and has no reader. Its path gives the operation.
    pub(super) const UNKNOWN: Self = Self {
        name: "unknown",
        takes_uploads: true,
        replies: Replies::Unknown,
        request_shape: &Shape::FLAT,
        read_settings: |body, request| request.model = body.any(["model", "model_id", "modelId"]).label(),
        ..Self::BASE
    };

    /// For a [`Format`](super::Format) of the user's, which does the reading itself.
    pub(super) const CUSTOM: Self =
        Self { name: "custom", request_shape: &Shape::All, reply_shape: &Shape::All, ..Self::BASE };

    /// What most formats have in common.
    const BASE: Self = Self {
        name: "",
        provider: "",
        operation: Operation::Chat,
        openai_api_type: None,
        model_is_in_path: false,
        model_is_in_query: false,
        output_type: None,
        takes_uploads: false,
        replies: Replies::Json,
        background: Background::Never,
        usage_is_optional: false,
        fits: None,
        request_shape: &settings::SHAPE,
        read_settings: settings::read,
        read_input: |_, _| {},
        reply_shape: &Shape::FLAT,
        read_headers: |_, _| {},
        read_reply: |_, _| {},
        read_event: |_, _, _| {},
        settle: |_| {},
        is_event: |_| false,
        sieve: None,
        repeats: Repeats::Nothing,
        end_marker_is_optional: false,
    };
}

/// The reply that a gateway has wrapped in `data`, if `body` is such a wrapper.
#[inline]
pub(super) fn unwrapped(body: Value<'_>) -> Option<Value<'_>> {
    let inner = body.get("data");
    (inner.is_object() && !body.has(["choices", "candidates", "usage", "type"])).then_some(inner)
}

fn names_model(request: Value<'_>) -> bool {
    request.get("model").is_string()
}

/// What an event is: the kind that it states, or else the name that its framing gives it.
fn event_kind<'a>(stated: Value<'a>, name: &'a [u8]) -> &'a [u8] {
    if stated.bytes().is_empty() { name } else { stated.bytes() }
}

/// Declares [`BuiltIn`] from a list of variants and their codecs.
macro_rules! built_in {
    ($($(#[$doc:meta])* $variant:ident => $codec:path,)*) => {
        /// A format that this crate reads, for [`Route::format`](super::Route::format).
        ///
        /// It parses from, and displays as, the name given with each variant. See `docs/providers.md`.
        ///
        /// ```
        /// use tower_genai::wire::BuiltIn;
        ///
        /// assert_eq!("openai.chat".parse(), Ok(BuiltIn::OpenAiChat));
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum BuiltIn {
            $($(#[$doc])* $variant,)*
        }

        impl BuiltIn {
            const ALL: &[Self] = &[$(Self::$variant),*];

            pub(super) fn codec(self) -> &'static Codec {
                match self {
                    $(Self::$variant => &$codec,)*
                }
            }
        }
    };
}

built_in! {
    /// `openai.chat`: Chat Completions.
    OpenAiChat => openai_chat::CHAT,
    /// `openai.completions`: the older text completions.
    OpenAiCompletions => openai_chat::COMPLETIONS,
    /// `openai.responses`: the Responses API.
    OpenAiResponses => openai_responses::RESPONSES,
    /// `openai.embeddings`, which Voyage, Jina and Mistral share.
    OpenAiEmbeddings => embeddings::OPENAI,
    /// `anthropic.messages`.
    AnthropicMessages => anthropic::MESSAGES,
    /// `gemini.generate`: `generateContent`, on Gemini and Vertex AI.
    GeminiGenerate => gemini::GENERATE,
    /// `gemini.embed`: `embedContent`, `batchEmbedContents` and Vertex AI's `predict`.
    GeminiEmbed => embeddings::GEMINI,
    /// `bedrock.converse`.
    BedrockConverse => bedrock_converse::CONVERSE,
    /// `bedrock.invoke`: InvokeModel, for models that generate text.
    BedrockInvoke => bedrock_invoke::INVOKE,
    /// `bedrock.embed`: InvokeModel, for embedding models.
    BedrockEmbed => embeddings::BEDROCK,
    /// `cohere.chat`, v1 and v2.
    CohereChat => cohere::CHAT,
    /// `cohere.embed`, v1 and v2.
    CohereEmbed => embeddings::COHERE,
    /// `ollama.chat`.
    OllamaChat => ollama::CHAT,
    /// `ollama.generate`.
    OllamaGenerate => ollama::GENERATE,
    /// `ollama.embed`.
    OllamaEmbed => embeddings::OLLAMA,
    /// `rerank`: Cohere's, which Voyage, Jina and llama.cpp share.
    Rerank => rerank::RERANK,
    /// `gemini.interactions`.
    GeminiInteractions => gemini_interactions::INTERACTIONS,
    /// `openai.images`: generations, edits and variations.
    OpenAiImages => images::IMAGES,
    /// `openai.transcription`: transcriptions and translations.
    OpenAiTranscription => transcription::OPENAI,
    /// `openai.speech`.
    OpenAiSpeech => speech::OPENAI,
    /// `openai.decisions`.
    OpenAiDecisions => decisions::DECISIONS,
    /// `cohere.generate`: the older text completions.
    CohereGenerate => text_generation::COHERE,
    /// `watsonx.generate`: watsonx.ai's text generation.
    WatsonxGenerate => text_generation::WATSONX,
}

impl fmt::Display for BuiltIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.codec().name)
    }
}

impl FromStr for BuiltIn {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        Self::ALL.iter().copied().find(|format| format.codec().name == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|format| format.codec().name).collect();
            ConfigError::new("format", format!("{name:?} is not one of {}", names.join(", ")))
        })
    }
}
