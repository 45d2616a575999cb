use std::sync::Arc;

use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode,
    header::{CONTENT_LENGTH, UPGRADE},
};
use http_body::Body;
use opentelemetry::{
    Context,
    baggage::{Baggage, BaggageExt},
    global,
    propagation::TextMapPropagator,
    trace::TraceContextExt,
};
use opentelemetry_http::HeaderExtractor;
use tower_service::Service;

use super::{
    dedup::NotBilled,
    entering::{ContextChange, Entering},
    level::Streamed,
    scope::Scope,
    served_body::ServedBody,
    wrapper::{forward_to_inner, service_of},
};
use crate::{
    conventions::names,
    http::{
        baggage::{self, BAGGAGE, Member},
        handshake::{self, Received},
        headers::is_ours,
        late_answer::AnswerWriter,
        trace_context::{self, TRACEPARENT, TRACESTATE},
    },
    model::ConfigError,
    span::{Complete, Enclosing, ResponseFuture, current_context, with_baggage_of},
    unwind::contain,
    usage::{Answer, Claim, Duties, GatewayCaller},
};

const MAX_RECORDED_KEYS: usize = 32;
const MAX_RECORDED_BYTES: usize = 256;

/// Continues the caller's trace and baggage in a hyper or axum server. It makes no span of its own.
/// See `docs/context.md`.
///
/// Incoming baggage is untrusted. All of it goes on to internal hosts, but only the keys that you list become
/// span attributes. In a gateway, the layer also tells a caller that runs this crate who reports the usage.
///
/// ```
/// use tower_genai::ContinueTraceLayer;
///
/// let layer = ContinueTraceLayer::new().record_baggage(["session.id", "project"])?;
/// # Ok::<(), tower_genai::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ContinueTraceLayer {
    recorded: Arc<Vec<Arc<str>>>,
}

service_of!(ContinueTraceLayer => ContinueTrace);

impl ContinueTraceLayer {
    /// Records no baggage.
    pub fn new() -> Self {
        Self::default()
    }

    /// Puts these baggage keys in a [`Scope`], and so on every span. A value over 256 bytes is left out.
    ///
    /// # Errors
    ///
    /// There are more than 32 keys, or one is not a baggage key or is in a namespace that holds our own attributes.
    pub fn record_baggage(mut self, keys: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, ConfigError> {
        for key in keys {
            let key = key.as_ref().trim();
            let problem = if !baggage::is_token(key) {
                format!("{key:?} is not a baggage key")
            } else if names::is_reserved(key) || (key.starts_with("gen_ai.") && key != names::CONVERSATION_ID) {
                format!("{key:?} would let callers set the attributes that this crate records")
            } else if self.recorded.len() == MAX_RECORDED_KEYS {
                format!("there are more than {MAX_RECORDED_KEYS} keys")
            } else {
                Arc::make_mut(&mut self.recorded).push(key.into());
                continue;
            };
            return Err(ConfigError::new("record_baggage", problem));
        }
        Ok(self)
    }

    /// What a message says of its sender. `sender` is a context with the sender's span, if the message names one.
    pub(super) fn accept(&self, sender: Context, members: &[Member<'_>]) -> Incoming {
        let is_session = |key: &str| matches!(key, names::SESSION_ID | names::CONVERSATION_ID);
        let (mut scope, mut baggage) = (Scope::new(), Baggage::new());
        for member in members {
            baggage.insert_with_metadata(member.key.to_owned(), member.value.to_string(), member.properties);
            let is_listed = |key: &&Arc<str>| ***key == *member.key || (is_session(key) && is_session(member.key));
            if let Some(key) = self.recorded.iter().find(is_listed).filter(|_| member.value.len() <= MAX_RECORDED_BYTES)
            {
                scope = scope.attribute(Arc::clone(key), member.value.to_string());
            }
        }
        let sender =
            if members.is_empty() { sender } else { with_baggage_of(&Context::new().with_baggage(baggage), sender) };
        Incoming { sender, scope, caller: None, has_traceparent: false }
    }

    /// `None` if the request says nothing of its sender, and nobody there waits for an answer.
    fn read(&self, headers: &mut HeaderMap) -> Option<Incoming> {
        let is_for_us = |name| [&TRACEPARENT, &BAGGAGE, &handshake::OFFER, &UPGRADE].contains(&name);
        if !headers.keys().any(is_for_us) && !has_other_formats() {
            return None;
        }
        let caller = Some(Arc::new(GatewayCaller::new(handshake::take_offer(headers))));
        let text = |name| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        let sender = match text(&TRACEPARENT).next().and_then(|parent| trace_context::parse(parent, text(&TRACESTATE)))
        {
            Some(span) => Context::new().with_remote_span_context(span),
            None => extract_global(headers).unwrap_or_default(),
        };
        let members = baggage::parse(headers.get_all(&BAGGAGE).iter().map(HeaderValue::as_bytes));
        Some(Incoming { caller, has_traceparent: headers.contains_key(&TRACEPARENT), ..self.accept(sender, &members) })
    }
}

/// Whether the application's propagator knows formats that we do not.
fn has_other_formats() -> bool {
    contain(|| global::get_text_map_propagator(|propagator| !propagator.fields().all(is_ours))).unwrap_or(false)
}

fn extract_global(headers: &HeaderMap) -> Option<Context> {
    let extract = |it: &dyn TextMapPropagator| it.extract_with_context(&Context::new(), &HeaderExtractor(headers));
    has_other_formats().then(|| contain(|| global::get_text_map_propagator(extract)))?
}

impl<S, B, ResBody> Service<Request<B>> for ContinueTrace<S>
where
    S: Service<Request<B>, Response = Response<ResBody>>,
    ResBody: Body<Data: 'static>,
{
    type Response = Response<ServedBody<ResBody>>;
    type Future = ResponseFuture<S::Future, Entering<Incoming>>;

    forward_to_inner!();

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        match self.layer.read(request.headers_mut()) {
            Some(incoming) => incoming.calling(|| self.inner.call(request)),
            None => ResponseFuture::new(self.inner.call(request), Entering::new(Incoming::default()), None),
        }
    }
}

/// What a [`ContinueTraceLayer`] has read from a request.
#[derive(Default)]
pub struct Incoming {
    /// The sender's span and baggage.
    sender: Context,
    scope: Scope,
    caller: Option<Arc<GatewayCaller>>,
    has_traceparent: bool,
}

crate::model::opaque_debug!(Incoming);

impl ContextChange for Incoming {
    fn apply(&mut self, parent: &Context) -> Context {
        let sender = self.sender.span().span_context().clone();
        // A server span that an outer layer has started in the sender's trace stays the parent. Without HTTP, the
        // current span belongs to the connection and not to this message.
        let is_continued = self.caller.is_some() && sender.trace_id() == parent.span().span_context().trace_id();
        let context = trace_context::with_flags_of(&sender, parent.clone());
        let context =
            if sender.is_valid() && !is_continued { context.with_remote_span_context(sender) } else { context };
        let mut inner = self.scope.inside(Enclosing::of(parent));
        inner.gateway_caller = self.caller.clone().or(inner.gateway_caller);
        inner.enter(&with_baggage_of(&self.sender, context))
    }

    /// A model call that is spawned would otherwise not tell the caller, and both would report it.
    fn carrier(&self, _: &Enclosing) -> Option<&'static str> {
        self.caller.as_ref()?.offered.map(|_| "tracing in gateway")
    }
}

impl Incoming {
    /// Tells the caller who reports the usage. Returns a writer for the rest, if that may not be known yet.
    fn answer<B: Body<Data: 'static>>(&self, response: &mut Response<B>) -> Option<Box<AnswerWriter<B::Data>>> {
        let Some(caller) = &self.caller else {
            handshake::answer_unoffered(response.headers_mut(), false);
            return None;
        };
        let extensions = response.extensions();
        let (claim, received) = (extensions.get::<Arc<Claim>>(), extensions.get::<Received>().copied());
        let not_billed = extensions.get::<NotBilled>().is_some();
        // A response that a handler built anew has no marks, and is taken to be that of the latest model call.
        let is_marked = claim.is_some() || received.is_some() || not_billed;
        let Received { answer: further, later } = received.unwrap_or_default();
        let reported = claim.map_or(Duties::empty(), |claim| claim.promise(Duties::empty())) | further.reported;
        let marked = Answer { reported, not_billed: not_billed || further.not_billed };
        let answer = if is_marked { marked } else { caller.answer().unwrap_or_default() };
        // A WebSocket's client library sends no offer, and has only this response to hear the answer in.
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            handshake::answer(response.headers_mut(), marked.followed_by(caller.answer().unwrap_or_default()), None);
            return None;
        }
        if caller.offered.is_none() {
            handshake::answer_unoffered(response.headers_mut(), self.has_traceparent && answer != Answer::default());
            return None;
        }
        let is_whole = response.body().size_hint().exact().is_some() || response.headers().contains_key(CONTENT_LENGTH);
        let may_learn_more = response.status().is_success() && !is_whole && (!is_marked || later.is_some());
        let writer =
            may_learn_more.then(|| Box::new(AnswerWriter::new(Arc::clone(caller), response.headers(), answer)));
        handshake::answer(response.headers_mut(), answer, writer.as_ref().map(|writer| writer.place));
        writer
    }
}

impl<B: Body<Data: 'static>, E> Complete<Result<Response<B>, E>> for Entering<Incoming> {
    type Output = Result<Response<ServedBody<B>>, E>;

    fn complete(self, result: Result<Response<B>, E>) -> Self::Output {
        let (mut response, Self { change, context, .. }) = (result?, self);
        let answer = change.answer(&mut response);
        // A handler that streams does its work while the body is polled.
        let context = context.or_else(|| response.body().size_hint().exact().is_none().then(current_context));
        Ok(response.map(|body| ServedBody { inner: Streamed::in_context(body, context), answer }))
    }
}
