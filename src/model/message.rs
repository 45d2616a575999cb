use std::borrow::Cow;

use super::{FinishReason, Json, Text, setters};

/// One message of a conversation, or one choice of a reply.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// `system`, `user`, `assistant`, `tool`, or the provider's own word.
    pub role: Cow<'static, str>,
    /// The participant's name.
    pub name: Option<Text>,
    /// The content, in order.
    pub parts: Vec<Part>,
    /// Why a reply's choice ended.
    pub finish_reason: Option<FinishReason>,
}

impl Message {
    /// A message of one text part.
    pub fn text(role: impl Into<Cow<'static, str>>, text: impl Into<Text>) -> Self {
        Self { role: role.into(), parts: vec![Part::Text(text.into())], ..Self::default() }
    }

    setters!([role] name; parts: Vec<Part>, finish_reason: FinishReason);
}

/// A piece of a [`Message`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Part {
    /// Visible text.
    Text(Text),
    /// The model's thinking.
    Reasoning(Text),
    /// The model's reason for declining.
    Refusal(Text),
    /// The words of the audio in the same message.
    Transcription(Text),
    /// A summary that stands for earlier messages.
    Compaction(Option<Text>),
    /// A call that the client is asked to make.
    ToolCall {
        /// The id that the result refers to.
        id: Option<String>,
        /// The tool's name.
        name: String,
        /// Its arguments.
        arguments: Option<Json>,
    },
    /// The result of a [`Part::ToolCall`].
    ToolResult {
        /// The call's id.
        id: Option<String>,
        /// What the tool returned.
        result: Json,
    },
    /// A call that the provider ran by itself.
    ServerToolCall {
        /// The id that the result refers to.
        id: Option<String>,
        /// The tool's name.
        name: String,
        /// Its arguments.
        arguments: Option<Json>,
    },
    /// The result of a [`Part::ServerToolCall`].
    ServerToolResult {
        /// The call's id.
        id: Option<String>,
        /// The provider's name for this kind of result.
        kind: String,
        /// What the tool returned.
        result: Option<Json>,
    },
    /// An image, a sound, a video or a document.
    Media {
        /// What it is.
        modality: Modality,
        /// Its media type.
        mime_type: Option<String>,
        /// Where it is.
        source: Media,
    },
    /// Any other part, by its type alone, as `provider.kind`.
    Other(String),
}

/// Where the bytes of a [`Part::Media`] are.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Media {
    /// In the message. They are never kept.
    Inline,
    /// At a URI, given without its query and user information.
    Uri(Text),
    /// In a file uploaded to the provider, by id.
    File(String),
}

/// A kind of media.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Modality {
    Image,
    Audio,
    Video,
    Document,
}

/// A tool offered to the model.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ToolDefinition {
    /// `function`, or the provider's name for a built-in tool.
    pub kind: Cow<'static, str>,
    /// The tool's name.
    pub name: String,
    /// What the model is told about it.
    pub description: Option<Text>,
    /// The JSON Schema of its arguments.
    pub parameters: Option<Json>,
}

impl ToolDefinition {
    setters!([kind, name] description; parameters: Json);
}

/// A document that was retrieved or ranked.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Document {
    /// Its id; for a reranked document without one, its index in the request.
    pub id: Option<String>,
    /// Its relevance.
    pub score: Option<f64>,
    /// Its text.
    pub content: Option<Text>,
}

impl Document {
    setters!(id, content; score: f64);
}
