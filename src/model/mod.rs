//! Plain data about model calls: what a wire format yields, and what a client that is not HTTP supplies.
//! See `docs/clients.md`.
//!
//! These structs gain fields over time, so start from `default()` and use the setters, which are named for the fields:
//!
//! ```
//! use tower_genai::model::{FinishReason, ModelResponse, Usage};
//!
//! let usage = Usage::new(120, 30).cache_read_tokens(100);
//! let response = ModelResponse::default().model("phi-4").usage(usage).finish_reasons(vec![FinishReason::STOP]);
//! assert_eq!(response.usage.input_tokens, Some(120));
//! ```

mod bounded;
mod call;
pub(crate) mod config_error;
mod gap;
mod headers;
pub(crate) mod hosts;
mod memo;
mod message;
mod outcome;
pub(crate) mod plausible;
mod request;
mod response;
mod setters;
mod shared_name;
mod shown;
mod terms;
mod text;
mod uri;
mod usage;
mod warnings;

pub(crate) use bounded::bounded;
pub use call::OutputSize;
pub(crate) use call::{CallEnding, CallFacts, CallKind, Destination, UsageOwner};
pub(crate) use config_error::ConfigError;
pub(crate) use gap::Gap;
pub(crate) use headers::{HeaderFacts, Quota};
pub(crate) use hosts::{Hosts, server_address, without_brackets};
pub(crate) use memo::{Memo, MemoKey};
pub use message::{Document, Media, Message, Modality, Part, ToolDefinition};
pub(crate) use outcome::{Failure, Outcome};
pub use request::{Input, ModelRequest, Operation, OutputType};
pub use response::{FinishReason, ModelResponse, ProviderError};
pub(crate) use setters::setters;
pub(crate) use shared_name::{shared_fingerprint, shared_name, shared_span_name};
pub(crate) use shown::{debug_as_text, opaque_debug, serialize_as_text};
pub(crate) use terms::Terms;
pub use text::{Json, Text};
pub(crate) use uri::without_uri_secrets;
pub use usage::{Charge, ModalityTokens, Units, Usage};
pub(crate) use warnings::Warnings;
