use serde_json::Value;

use crate::model::{ModelRequest, ModelResponse, Operation};

/// A JSON API of your own. Give it a URL with [`Route::custom_format`](super::Route::custom_format).
///
/// The layer decompresses bodies and frames streams: server-sent events, a JSON array, or lines of JSON labelled as
/// such. It also reads failures, from the status or an `error` member. A format only copies fields. It may always
/// fill in messages, which are dropped unless content capture is on; all else that it fills in is recorded.
/// The documents that it gets have lost the payloads of `data:` URIs, and long base64 strings are cut short.
/// See `docs/providers.md`.
///
/// ```
/// use serde_json::Value;
/// use tower_genai::{
///     model::{ModelRequest, ModelResponse},
///     wire::Format,
/// };
///
/// struct Acme;
///
/// impl Format for Acme {
///     fn provider(&self) -> &'static str {
///         "acme"
///     }
///
///     fn read_request(&self, body: &Value, request: &mut ModelRequest) {
///         request.model = body["engine"].as_str().map(|name| name.to_owned().into());
///     }
///
///     fn read_response(&self, body: &Value, response: &mut ModelResponse) {
///         response.usage.input_tokens = body["tokens"]["in"].as_u64();
///         response.usage.output_tokens = body["tokens"]["out"].as_u64();
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(note = "for a format that this crate has, pass a `BuiltIn` to `Route::format`")]
pub trait Format: Send + Sync + 'static {
    /// The provider's name, unless the route or the host gives one.
    fn provider(&self) -> &'static str;

    /// What calls in this format do. [`read_request`](Self::read_request) may change it for one call.
    fn operation(&self) -> Operation {
        Operation::Chat
    }

    /// Reads a request's body.
    fn read_request(&self, body: &Value, request: &mut ModelRequest);

    /// Reads a reply that is one document.
    fn read_response(&self, body: &Value, response: &mut ModelResponse);

    /// Reads one event of a streamed reply; by default, like a whole reply. `name` is its `event:` field, or empty.
    ///
    /// A stream that ends with no [`EventKind::Last`], `[DONE]` or finish reason was cut short, and fails its span.
    fn read_event(&self, name: &str, event: &Value, response: &mut ModelResponse) -> EventKind {
        let _ = name;
        self.read_response(event, response);
        EventKind::Other
    }
}

/// What an event of a stream was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// It had new output. The first of these sets the time to first chunk.
    Output,
    /// Nothing follows it, not even usage, so the span ends.
    Last,
    /// Anything else.
    Other,
}
