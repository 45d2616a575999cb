//! The layer that every described level shares.

use std::{marker::PhantomData, sync::Arc};

use tower_layer::Layer;
use tower_service::Service;

use super::{Fails, Frames, Handle, Items, Level, LevelCall, TryItems, Whole, call::Hooks, stream::Wrap};
use crate::{
    config::Config,
    layer::wrapper::{forward_to_inner, inner_accessors},
    span::{ResponseFuture, TracedError},
    unwind::contain,
};

type Describe<L, Req> = Arc<dyn Fn(&Req) -> L + Send + Sync>;

fn followed_by<L, T>(hooks: &Hooks<L, T>, hook: impl Fn(&T, &Handle<L>) + Send + Sync + 'static) -> Hooks<L, T> {
    Some(hooks.iter().flat_map(|hooks| hooks.iter().cloned()).chain([Arc::new(hook) as _]).collect())
}

/// The layer behind [`AgentLayer`](crate::AgentLayer), [`ToolLayer`](crate::ToolLayer) and the other levels.
///
/// `L` is the level, and `Req` and `Res` are the inner service's types. `M` says when the span ends.
/// Put it inside a retry layer for one span an attempt, and outside a timeout so that the span names the error.
#[must_use]
pub struct LevelLayer<L, Req, Res, M = Whole> {
    describe: Describe<L, Req>,
    /// Whether a description can bring its own settings, budget or parent, and so is needed even with nobody listening.
    always_describes: bool,
    on_request: Hooks<L, Req>,
    on_response: Hooks<L, Res>,
    config: Config,
    mode: PhantomData<fn() -> M>,
}

impl<L, Req, Res> LevelLayer<L, Req, Res> {
    /// Describes each request's span with a closure. It is called with tracing off too, since the description
    /// may bring settings of its own.
    pub fn from_fn(describe: impl Fn(&Req) -> L + Send + Sync + 'static) -> Self {
        let (describe, config) = (Arc::new(describe), Config::new());
        Self { describe, always_describes: true, on_request: None, on_response: None, config, mode: PhantomData }
    }

    /// For a closure whose descriptions have no settings, budget or parent.
    pub(crate) fn from_plain_fn(describe: impl Fn(&Req) -> L + Send + Sync + 'static) -> Self {
        Self { always_describes: false, ..Self::from_fn(describe) }
    }

    /// Describes every request alike.
    pub(crate) fn always(mut level: L) -> Self
    where
        L: Level + Clone + Send + Sync + 'static,
    {
        let description = level.description();
        let always_describes = description.parent.is_some() || !description.budgets.is_empty();
        let config = std::mem::take(&mut description.config);
        Self { config, always_describes, ..Self::from_fn(move |_| level.clone()) }
    }

    /// For a response that is a `Stream` of `Result`s: the span ends with the stream, and an `Err` fails it.
    pub fn try_stream(self) -> LevelLayer<L, Req, Res, TryItems> {
        self.in_mode()
    }

    /// For a response that is a `Stream` of plain items: the span ends with the stream.
    pub fn stream(self) -> LevelLayer<L, Req, Res, Items> {
        self.in_mode()
    }

    /// For a response that is an `http::Response`: the span ends with its body.
    pub fn http_body(self) -> LevelLayer<L, Req, Res, Frames> {
        self.in_mode()
    }
}

impl<L, Req, Res, M> LevelLayer<L, Req, Res, M> {
    fn in_mode<N>(&self) -> LevelLayer<L, Req, Res, N> {
        LevelLayer {
            describe: Arc::clone(&self.describe),
            always_describes: self.always_describes,
            on_request: self.on_request.clone(),
            on_response: self.on_response.clone(),
            config: self.config.clone(),
            mode: PhantomData,
        }
    }

    /// Shows each request to `hook` once its span has started, to record content or attributes.
    pub fn on_request(mut self, hook: impl Fn(&Req, &Handle<L>) + Send + Sync + 'static) -> Self {
        self.on_request = followed_by(&self.on_request, hook);
        self
    }

    /// Shows each `Ok` response to `hook`, to record content, an outcome, or a failure that it carries.
    pub fn on_response(mut self, hook: impl Fn(&Res, &Handle<L>) + Send + Sync + 'static) -> Self {
        self.on_response = followed_by(&self.on_response, hook);
        self
    }

    /// Uses these settings for this level, and for everything beneath it as far as that has none of its own.
    pub fn config(self, config: Config) -> Self {
        Self { config: config.or(&self.config), ..self }
    }
}

impl<L, Req, Res, M> Clone for LevelLayer<L, Req, Res, M> {
    fn clone(&self) -> Self {
        self.in_mode()
    }
}

crate::model::opaque_debug!(LevelLayer<L, Req, Res, M>);

// The service's bounds are repeated here, where rustc names the one that fails. At a method call it names none.
impl<S, L, Req, Res, M> Layer<S> for LevelLayer<L, Req, Res, M>
where
    S: Service<Req, Response = Res, Error: TracedError>,
    L: Fails<S::Error>,
    M: Wrap<Res>,
{
    type Service = Traced<S, Self>;

    fn layer(&self, inner: S) -> Self::Service {
        Traced { inner, layer: self.clone() }
    }
}

/// The service that a [`LevelLayer`] `L` makes of the service `S`.
///
/// If rustc says that `oneshot` or `ready` "exists but its trait bounds were not satisfied", write the call as
/// `ServiceExt::oneshot(service, request)`: it then names the bound.
///
/// As with tower's own layers, rustc may report a "higher-ranked lifetime error" for `oneshot` inside a spawned async
/// block, when `S` is a closure or a boxed service whose error is a `Box<dyn Error>`. Give `service_fn` an `async fn`,
/// or box the future.
#[derive(Clone, Debug)]
pub struct Traced<S, L> {
    inner: S,
    layer: L,
}

impl<S, L> Traced<S, L> {
    inner_accessors!();
}

impl<S, L: Level + Fails<S::Error>, Req, Res, M> Service<Req> for Traced<S, LevelLayer<L, Req, Res, M>>
where
    S: Service<Req, Response = Res, Error: TracedError>,
    M: Wrap<Res>,
{
    type Response = M::Wrapped;
    type Future = ResponseFuture<S::Future, LevelCall<L, Res, M>>;

    forward_to_inner!();

    fn call(&mut self, request: Req) -> Self::Future {
        let LevelLayer { describe, always_describes, on_request, on_response, config, .. } = &self.layer;
        let describe = || contain(|| describe(&request));
        let level = always_describes.then(describe).flatten();
        let (call, origin) = LevelCall::start(level, || (!always_describes).then(describe).flatten(), config);
        if call.is_refused() {
            return ResponseFuture::refused(call);
        }
        ResponseFuture::calling(call.with_hooks(&request, on_request, on_response), Some(origin), || {
            self.inner.call(request)
        })
    }
}
