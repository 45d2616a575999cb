//! Wire formats: which requests are model calls, and how their bodies are read.
//!
//! The chat layer knows the usual URLs of OpenAI, Anthropic, Gemini, Vertex AI, Bedrock, Cohere and Ollama on any
//! host. A [`Route`] tells it about others: it names the provider behind a host, or gives a path a [`BuiltIn`] format
//! or a [`Format`] of your own. See `docs/providers.md`.
//!
//! ```
//! use tower_genai::wire::{BuiltIn, Route};
//!
//! let vllm = Route::for_hosts("*.gpu.internal:8000".parse()?).provider("vllm");
//! let proxy = Route::for_path("/ask")?.format(BuiltIn::AnthropicMessages);
//! # Ok::<(), tower_genai::ConfigError>(())
//! ```

mod batch;
mod custom;
mod decode;
#[cfg(feature = "compression")]
mod decompress;
mod endpoint;
mod form;
mod formats;
mod framing;
mod json;
mod provider_paths;
mod providers;
mod reply;
mod request;
mod request_size;
mod response;
mod route;
mod router;
pub(crate) mod socket;
mod stream_usage;

pub(crate) use batch::{BatchReader, BatchResult, BatchSource, ResultId, creates_batch};
pub use custom::{EventKind, Format};
pub(crate) use endpoint::Endpoint;
pub use formats::BuiltIn;
pub(crate) use json::without_media;
pub(crate) use request::{RequestReader, RequestReading, read_request};
pub(crate) use response::{End, ResponseReader};
pub use route::Route;
pub(crate) use router::{Router, Target};
pub(crate) use stream_usage::{StreamOptions, is_usage_chunk, takes_stream_usage, with_stream_usage};

use crate::model::Gap;

/// How much of a call to read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Detail {
    /// Messages, tools and documents.
    pub(crate) content: bool,
    /// Every event with output, and not only the first.
    pub(crate) every_chunk: bool,
}
