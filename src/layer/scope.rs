use std::{marker::PhantomData, sync::Arc};

use futures_core::Stream;
use http_body::Body;
use opentelemetry::{Context, Key, KeyValue, Value};
use tower_service::Service;

use super::{
    entering::{ContextChange, Entering},
    level::{Frames, Items, Streamed, Whole},
    wrapper::{forward_to_inner, service_of},
};
use crate::{
    config::{Config, note_level_listens},
    conventions::names,
    span::{Complete, Enclosing, ResponseFuture, current_context},
    usage::{
        Budget, Budgets, ScopeAttributes,
        scope::{ScopeEntry, is_identity},
    },
};

/// A session, a user and other attributes, for every span and usage record inside it. See `docs/context.md`.
///
/// They also travel as baggage to [internal hosts](crate::Config::internal_hosts). An inner scope adds to an
/// outer one and wins where both set a key. A scope is also a tower layer.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// # async fn answer() {}
/// use tower_genai::Scope;
///
/// Scope::new().session("s-42").user("u-7").attribute("project", "atlas").run(answer()).await;
/// # }
/// ```
///
/// # Responses that go on working
///
/// A scope also covers the body of an axum `Response` that its block or its inner service returns, as in a middleware
/// that ends with `scope.run(next.run(request)).await`. For other servers use [`http_body`](Self::http_body), and for a
/// plain stream [`run_stream`](Self::run_stream).
#[derive(Clone, Debug)]
#[must_use]
pub struct Scope<M = Whole> {
    attributes: ScopeAttributes,
    config: Config,
    budgets: Budgets,
    mode: PhantomData<fn() -> M>,
}

service_of!(Scope<M = Whole> => Scoped);

impl Scope {
    /// An empty scope.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `session.id` and `gen_ai.conversation.id`.
    pub fn session(self, id: impl AsRef<str>) -> Self {
        self.with(KeyValue::new(names::SESSION_ID, Arc::<str>::from(id.as_ref())), false)
    }

    /// Sets `user.id`.
    pub fn user(self, id: impl AsRef<str>) -> Self {
        self.with(KeyValue::new(names::USER_ID, Arc::<str>::from(id.as_ref())), false)
    }

    /// Sets any attribute. A scope keeps 64 attributes, and ignores the names that hold usage and totals.
    pub fn attribute(self, key: impl Into<Key>, value: impl Into<Value>) -> Self {
        self.with(shared(key.into(), value.into()), false)
    }

    /// Sets an attribute that is never sent as baggage.
    pub fn local_attribute(self, key: impl Into<Key>, value: impl Into<Value>) -> Self {
        self.with(shared(key.into(), value.into()), true)
    }

    /// Uses these settings for everything inside the scope, as far as that has none of its own.
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Limits what is spent inside the scope. Every run of this scope, and of its clones, shares `budget`.
    pub fn budget(self, budget: Budget) -> Self {
        note_level_listens();
        Self { budgets: self.budgets.with(budget, "scope", None), ..self }
    }

    /// Runs `block` inside this scope. For a block whose output borrows, use [`context`](Self::context).
    pub fn run<F: Future<Output: 'static>>(self, block: F) -> impl Future<Output = F::Output> {
        self.in_mode::<Block>().running(block)
    }

    /// Runs a block that gives a `Stream`, and polls that stream inside this scope too.
    pub fn run_stream<F, S, E>(self, block: F) -> impl Future<Output = Result<Streamed<S, Items>, E>>
    where
        F: Future<Output = Result<S, E>>,
        S: Stream,
    {
        self.in_mode::<Items>().running(block)
    }

    /// For a service or a block whose result is an `http::Response`. Its body is polled inside this scope too.
    pub fn http_body(self) -> Scope<Frames> {
        self.in_mode()
    }

    /// The current context with this scope entered, to `attach` or to give to `with_context`.
    pub fn context(mut self) -> Context {
        self.apply(&current_context())
    }

    fn with(mut self, attribute: KeyValue, is_local: bool) -> Self {
        if !names::is_reserved(attribute.key.as_str()) {
            self.attributes.set(ScopeEntry { attribute, is_local });
        }
        self
    }
}

/// Shared text is copied to each span without an allocation. A session and a user are always text.
fn shared(key: Key, value: Value) -> KeyValue {
    let key = if key.as_str() == names::CONVERSATION_ID { names::SESSION_ID.into() } else { key };
    let is_text = is_identity(&key) || matches!(value, Value::String(_));
    KeyValue::new(key, if is_text { Arc::<str>::from(value.as_str()).into() } else { value })
}

impl Scope<Frames> {
    /// Runs a block that gives an `http::Response`, and polls its body inside this scope too.
    pub fn run<F, B, E>(self, block: F) -> impl Future<Output = Result<http::Response<Streamed<B, Frames>>, E>>
    where
        F: Future<Output = Result<http::Response<B>, E>>,
        B: Body,
    {
        self.running(block)
    }
}

impl<M> Scope<M> {
    fn in_mode<N>(self) -> Scope<N> {
        Scope { attributes: self.attributes, config: self.config, budgets: self.budgets, mode: PhantomData }
    }

    /// What the code inside this scope sees, where the code around it sees `outer`.
    pub(super) fn inside(&self, outer: &Enclosing) -> Enclosing {
        let mut inner = outer.narrowed(&self.config, &self.budgets);
        inner.scope = self.attributes.inside(&outer.scope);
        inner
    }
}

impl Default for Scope {
    fn default() -> Self {
        Self { attributes: Default::default(), config: Config::new(), budgets: Default::default(), mode: PhantomData }
    }
}

impl<M> ContextChange for Scope<M> {
    fn apply(&mut self, parent: &Context) -> Context {
        self.inside(Enclosing::of(parent)).enter(parent)
    }

    /// Spawned work would otherwise be billed to the outer scope's tenant, or escape this scope's settings or budget.
    fn carrier(&self, outer: &Enclosing) -> Option<&'static str> {
        let overrides = |own: &KeyValue| outer.scope.get(own.key.as_str()).is_some_and(|value| *value != own.value);
        let restricts = self.config.opts_out_of_content() || !outer.budgets.cover(&self.budgets);
        (self.attributes.iter().any(overrides) || restricts).then_some("tracing in scope")
    }
}

/// The mode of a block, whose output need not be a `Result`.
enum Block {}

impl<T: 'static> Complete<T> for Entering<Scope<Block>> {
    type Output = T;

    fn complete(self, output: T) -> T {
        #[cfg(feature = "axum")]
        let output = super::axum_body::covered(output, self.context);
        output
    }
}

impl<Res: 'static, E> Complete<Result<Res, E>> for Entering<Scope> {
    type Output = Result<Res, E>;

    fn complete(self, result: Self::Output) -> Self::Output {
        #[cfg(feature = "axum")]
        let result = result.map(|response| super::axum_body::covered(response, self.context));
        result
    }
}

impl<S, E> Complete<Result<S, E>> for Entering<Scope<Items>> {
    type Output = Result<Streamed<S, Items>, E>;

    fn complete(self, result: Result<S, E>) -> Self::Output {
        Ok(Streamed::in_context(result?, self.context))
    }
}

impl<B: Body, E> Complete<Result<http::Response<B>, E>> for Entering<Scope<Frames>> {
    type Output = Result<http::Response<Streamed<B, Frames>>, E>;

    fn complete(self, result: Result<http::Response<B>, E>) -> Self::Output {
        Ok(result?.map(|body| Streamed::in_context(body, self.context)))
    }
}

impl<S: Service<R>, R, M: Clone, Res> Service<R> for Scoped<S, M>
where
    Entering<Scope<M>>: Complete<Result<S::Response, S::Error>, Output = Result<Res, S::Error>>,
{
    type Response = Res;
    type Future = ResponseFuture<S::Future, Entering<Scope<M>>>;

    forward_to_inner!();

    fn call(&mut self, request: R) -> Self::Future {
        self.layer.clone().calling(|| self.inner.call(request))
    }
}
