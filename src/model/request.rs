use std::borrow::Cow;

use super::{Document, Message, Part, Terms, Text, ToolDefinition, setters};

/// What a model is asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Continue a conversation.
    #[default]
    Chat,
    /// Continue a text.
    TextCompletion,
    /// Gemini's name for continuing a conversation.
    GenerateContent,
    /// One response in a live conversation over a WebSocket.
    RealtimeInference,
    /// Turn inputs into vectors.
    Embeddings,
    /// Order documents by their relevance to a query.
    Rerank,
    /// Draw, edit or vary images.
    GenerateImage,
    /// Make a video.
    GenerateVideo,
    /// Transcribe or translate audio.
    SpeechToText,
    /// Speak a text.
    TextToSpeech,
    /// Read the text of a document's pages.
    Ocr,
    /// Answer closed questions about an input, with probabilities.
    Decide,
}

impl Operation {
    /// The value of `gen_ai.operation.name`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::TextCompletion => "text_completion",
            Self::GenerateContent => "generate_content",
            Self::RealtimeInference => "realtime_inference",
            Self::Embeddings => "embeddings",
            Self::Rerank => "rerank",
            Self::GenerateImage => "generate_image",
            Self::GenerateVideo => "generate_video",
            Self::SpeechToText => "speech_to_text",
            Self::TextToSpeech => "text_to_speech",
            Self::Ocr => "ocr",
            Self::Decide => "decide",
        }
    }

    /// Whether the model generates output.
    pub(crate) const fn is_inference(self) -> bool {
        !matches!(self, Self::Embeddings | Self::Rerank)
    }

    /// Whether a layer that translates between formats could turn one operation into the other.
    pub(crate) fn is_like(self, other: Self) -> bool {
        // A chat model can do any of these, but none of them stands in for another.
        let is_special = |it| {
            matches!(
                it,
                Self::GenerateImage | Self::GenerateVideo | Self::SpeechToText | Self::TextToSpeech | Self::Ocr
            )
        };
        self == other || (self.is_inference() && other.is_inference() && !(is_special(self) && is_special(other)))
    }
}

impl serde::Serialize for Operation {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// The kind of output that a request names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum OutputType {
    Text,
    Json,
    Image,
    Speech,
}

/// A request to a model. What the request does not say stays `None` or empty. See `docs/clients.md`.
///
/// ```
/// use tower_genai::model::{Input, Message, ModelRequest};
///
/// let input = Input::default().messages(vec![Message::text("user", "Hello")]);
/// let request = ModelRequest::default().model("phi-4").max_tokens(256).input(input);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ModelRequest {
    /// What is asked.
    pub operation: Operation,
    /// The model, as the request names it.
    pub model: Option<Cow<'static, str>>,
    /// Whether a streamed reply is asked for.
    pub stream: bool,
    /// The most tokens to generate.
    pub max_tokens: Option<u64>,
    /// The sampling temperature.
    pub temperature: Option<f64>,
    /// The nucleus sampling threshold.
    pub top_p: Option<f64>,
    /// How many tokens to sample from; in a rerank, how many documents to return.
    pub top_k: Option<u64>,
    /// The frequency penalty.
    pub frequency_penalty: Option<f64>,
    /// The presence penalty.
    pub presence_penalty: Option<f64>,
    /// The sampling seed.
    pub seed: Option<i64>,
    /// Sequences that end the output.
    pub stop_sequences: Vec<String>,
    /// How many choices to generate.
    pub choice_count: Option<u64>,
    /// The kind of output.
    pub output_type: Option<OutputType>,
    /// The reasoning effort, exactly as sent.
    pub reasoning_level: Option<String>,
    /// The stored response that this one continues.
    pub previous_response_id: Option<String>,
    /// The provider's own conversation that this call belongs to.
    pub conversation_id: Option<String>,
    /// The stored prompt template.
    pub prompt_name: Option<String>,
    /// That template's version.
    pub prompt_version: Option<String>,
    /// The encodings that embeddings are asked in.
    pub encoding_formats: Vec<String>,
    /// The length of the vectors that are asked for.
    pub dimensions: Option<u64>,
    /// What embedded inputs are for: `query`, `documents`, or the provider's own word.
    pub input_type: Option<String>,
    /// OpenAI's API: `chat_completions` or `responses`.
    pub openai_api_type: Option<&'static str>,
    /// The service tier that is asked for.
    pub service_tier: Option<String>,
    /// The Bedrock guardrail.
    pub guardrail_id: Option<String>,
    /// The voice to speak in.
    pub voice: Option<String>,
    /// The language of the audio to transcribe, such as `en`.
    pub language: Option<String>,
    /// What bears on the bill and is not repeated in the reply.
    pub(crate) terms: Terms,
    /// The content. It is read and recorded only with content capture on.
    pub input: Input,
}

impl ModelRequest {
    setters!(
        model, reasoning_level, previous_response_id, conversation_id, prompt_name, prompt_version, input_type,
        service_tier, guardrail_id, voice, language;
        operation: Operation, stream: bool, max_tokens: u64, temperature: f64, top_p: f64, top_k: u64,
        frequency_penalty: f64, presence_penalty: f64, seed: i64, stop_sequences: Vec<String>, choice_count: u64,
        output_type: OutputType, encoding_formats: Vec<String>, dimensions: u64, input: Input,
    );

    /// How many choices a reply has. OpenAI allows 128.
    pub(crate) fn choices(&self) -> u64 {
        self.choice_count.unwrap_or(1).clamp(1, 128)
    }
}

/// The content of a [`ModelRequest`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Input {
    /// The conversation, in the order sent. A prompt, or a text to embed, is one `user` message.
    pub messages: Vec<Message>,
    /// Instructions that the API takes apart from the conversation.
    pub system_instructions: Vec<Part>,
    /// The tools on offer.
    pub tools: Vec<ToolDefinition>,
    /// A rerank's query.
    pub query: Option<Text>,
    /// A rerank's documents.
    pub documents: Vec<Document>,
}

impl Input {
    setters!(
        query;
        messages: Vec<Message>, system_instructions: Vec<Part>, tools: Vec<ToolDefinition>, documents: Vec<Document>,
    );
}
