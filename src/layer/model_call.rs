use std::task::{self, Poll, ready};

use super::{
    call::{Call, load_prices},
    chunk_clock::ChunkClock,
    level::{Description, Fails, Handle, LevelEnding, LevelLayer, LevelState, Whole, fallible_methods},
};
use crate::{
    config::Config,
    conventions::{
        SpanStart,
        level::{LevelFacts, LevelKind},
    },
    model::{
        CallEnding, CallFacts, CallKind, Destination, Input, ModelRequest, ModelResponse, Operation, Outcome,
        OutputSize, OutputType, server_address,
    },
    span::{Enclosing, OpenSpan},
    usage::{Account, BudgetExceeded},
};

/// The call itself names and measures its span.
const KIND: LevelKind = LevelKind::ours("call");

/// Traces each call of a model client that is not HTTP. Build it with `from_fn`; see [`ModelCall`].
pub type ModelCallLayer<Req, Res, M = Whole> = LevelLayer<ModelCall, Req, Res, M>;

/// A model call that you describe: a model in this process, or one behind gRPC. See `docs/clients.md`.
///
/// Its span, usage record, totals and metrics are those of a call on the wire. Around a client that is traced already, it
/// leaves the usage to the inner span. A [`Budget`](crate::Budget) refuses it before its code runs, so its error type
/// must have `From<BudgetExceeded>`, as boxed errors, `anyhow::Error`, `io::Error` and `String` do.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// use tower_genai::{ModelCall, model::{FinishReason, ModelResponse, Usage}};
///
/// ModelCall::chat("candle", "phi-4")
///     .run(async {
///         let response = ModelResponse::default().usage(Usage::new(12, 30)).finish_reasons(vec![FinishReason::STOP]);
///         ModelCall::current().response(response);
///         Ok::<_, tower::BoxError>(())
///     })
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ModelCall(Description, CallFacts);

fallible_methods!(ModelCall, ModelCallState);

impl<E: From<BudgetExceeded>> Fails<E> for ModelCall {
    const REFUSED: Option<fn(BudgetExceeded) -> E> = Some(E::from);
}

/// What embedded texts are for. See [`ModelCall::embeddings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Embedded {
    /// A search query.
    Query,
    /// Documents to be searched.
    Documents,
}

impl ModelCall {
    /// A call with all of its settings.
    pub fn new(provider: impl AsRef<str>, request: ModelRequest) -> Self {
        load_prices(&Config::new());
        let (destination, request) = (Destination::named(provider.as_ref()), Box::new(request));
        Self(Description::new(&KIND, None), CallFacts { destination, request, kind: CallKind::Described })
    }

    /// A `chat {model}` span.
    pub fn chat(provider: impl AsRef<str>, model: impl AsRef<str>) -> Self {
        Self::new(provider, request(Operation::Chat, model))
    }

    /// An `embeddings {model}` span.
    pub fn embeddings(provider: impl AsRef<str>, model: impl AsRef<str>, inputs: Embedded) -> Self {
        let input_type = Some(if inputs == Embedded::Query { "query" } else { "documents" }.to_owned());
        Self::new(provider, ModelRequest { input_type, ..request(Operation::Embeddings, model) })
    }

    /// A `rerank {model}` span.
    pub fn rerank(provider: impl AsRef<str>, model: impl AsRef<str>) -> Self {
        Self::new(provider, request(Operation::Rerank, model))
    }

    /// A `generate_image {model}` span. Give the number of images in the response's [`Units`](crate::model::Units).
    pub fn generate_image(provider: impl AsRef<str>, model: impl AsRef<str>) -> Self {
        Self::new(provider, request(Operation::GenerateImage, model).output_type(OutputType::Image))
    }

    /// A `speech_to_text {model}` span. Give the audio's seconds in the response's [`Units`](crate::model::Units).
    pub fn speech_to_text(provider: impl AsRef<str>, model: impl AsRef<str>) -> Self {
        Self::new(provider, request(Operation::SpeechToText, model))
    }

    /// A `text_to_speech {model}` span. Give the characters in the response's [`Units`](crate::model::Units).
    pub fn text_to_speech(provider: impl AsRef<str>, model: impl AsRef<str>) -> Self {
        Self::new(provider, request(Operation::TextToSpeech, model).output_type(OutputType::Speech))
    }

    /// The model runs on this server, so its span is a client span.
    pub fn server(mut self, host: &str, port: u16) -> Self {
        (self.1.destination.address, self.1.destination.port) = (Some(server_address(host)), Some(port));
        self
    }
}

fn request(operation: Operation, model: impl AsRef<str>) -> ModelRequest {
    ModelRequest::default().operation(operation).model(model)
}

impl Handle<ModelCall> {
    /// The request's content. `input` is called only with content capture on.
    pub fn input(&self, input: impl FnOnce() -> Input) -> &Self {
        self.if_captured(input).map_or(self, |input| self.edit(|state| state.call.facts.request.input = input))
    }

    /// The reply so far. In a stream, a later one replaces it, and a drop after its finish reason is a success.
    pub fn response(&self, response: ModelResponse) -> &Self {
        self.edit(|state| state.response = response)
    }

    /// A chunk of output has arrived.
    pub fn chunk(&self) -> &Self {
        self.edit(|state| state.chunks.iter_mut().for_each(|chunks| chunks.tick(1)))
    }
}

pub(crate) struct ModelCallState {
    call: Call,
    response: ModelResponse,
    chunks: Option<ChunkClock>,
}

impl From<CallFacts> for ModelCallState {
    fn from(facts: CallFacts) -> Self {
        Self { call: Call::new(facts), response: ModelResponse::default(), chunks: None }
    }
}

impl LevelState for ModelCallState {
    fn is_model_call() -> bool {
        true
    }

    fn place(&mut self, facts: &mut LevelFacts, _: &Enclosing, inner: &mut Enclosing) {
        self.call.facts.request.stream |= facts.is_streamed;
        *inner = self.call.inside(inner);
        self.call.ask_again();
    }

    fn poll_admit(&mut self, span: &mut OpenSpan, cx: Option<&mut task::Context<'_>>) -> Poll<Option<BudgetExceeded>> {
        match cx {
            Some(cx) => ready!(self.call.poll_admit(span, Some(cx))),
            None => self.call.admit_now(span),
        }
        Poll::Ready(self.call.denial().map(|denial| denial.refusal.clone()))
    }

    fn span_start(&mut self, _: &LevelFacts, span: &OpenSpan) -> SpanStart {
        self.call.span_start(span, true)
    }

    fn started(&mut self, span: &OpenSpan) {
        self.chunks.get_or_insert_with(|| ChunkClock::new(span, &self.call.facts, true));
        self.call.tell_gateway_caller(span, true);
    }

    /// The account has this call too, which is open for as long as the level is.
    fn has_open_calls(&self, _: &Account) -> bool {
        self.call.claim.has_open_calls_beneath()
    }

    fn judge(&self, outcome: Outcome) -> Outcome {
        let has_finished = !self.response.finish_reasons.is_empty();
        if has_finished && matches!(outcome, Outcome::Interrupted) { Outcome::Success } else { outcome }
    }

    fn end(mut self: Box<Self>, ending: LevelEnding<'_>) {
        let chunks = self.chunks.as_ref().map_or(0, |clock| clock.count);
        let how = CallEnding {
            output: (chunks > 0 || self.call.facts.request.stream).then_some(OutputSize { chunks, bytes: 0 }),
            cut_short: !matches!(ending.outcome, Outcome::Success) && self.response.finish_reasons.is_empty(),
            time_to_first_chunk: self.chunks.and_then(|chunks| chunks.time_to_first),
            ..CallEnding::default()
        };
        self.call.finish(ending.span, &mut self.response, how, ending.outcome, ending.notes.own_attributes);
    }
}
