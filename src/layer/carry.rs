use opentelemetry::Context;
use tower_layer::Layer;
use tower_service::Service;

use super::wrapper::{forward_to_inner, inner_accessors};
use crate::span::current_context;

/// Carries the caller's context through a layer that calls its inner service on another task, as a `Buffer` does.
/// See `docs/context.md`.
///
/// Our layers start their span and write their headers inside `call`. Beneath a plain `Buffer` that is on its worker,
/// where the caller's trace is unknown. Wrap the buffer in this layer, and they see the caller's context there.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// # async fn agent_loop(question: String) -> Result<String, tower::BoxError> { Ok(question) }
/// use tower::{ServiceBuilder, buffer::BufferLayer};
/// use tower_genai::{AgentLayer, CarryContextLayer};
///
/// let agent = ServiceBuilder::new()
///     .layer(CarryContextLayer::new(BufferLayer::new(64)))
///     .layer(AgentLayer::new("researcher"))
///     .service_fn(agent_loop);
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct CarryContextLayer<L>(L);

impl<L> CarryContextLayer<L> {
    /// Wraps `layer`, which then sees requests of the type [`Carried`](crate::service::Carried).
    pub fn new(layer: L) -> Self {
        Self(layer)
    }
}

impl<S, L: Layer<RestoreContext<S>>> Layer<S> for CarryContextLayer<L> {
    type Service = CarryContext<L::Service>;

    fn layer(&self, inner: S) -> Self::Service {
        CarryContext { inner: self.0.layer(RestoreContext { inner }) }
    }
}

/// A request, and the context in which it was made.
#[derive(Clone, Debug)]
pub struct Carried<R> {
    request: R,
    context: Context,
}

/// The service that a [`CarryContextLayer`] puts above the layer that it wraps.
#[derive(Clone, Debug)]
pub struct CarryContext<S> {
    inner: S,
}

impl<S> CarryContext<S> {
    inner_accessors!();
}

impl<S: Service<Carried<R>>, R> Service<R> for CarryContext<S> {
    type Response = S::Response;
    type Future = S::Future;

    forward_to_inner!();

    fn call(&mut self, request: R) -> S::Future {
        self.inner.call(Carried { request, context: current_context() })
    }
}

/// The service that a [`CarryContextLayer`] puts beneath the layer that it wraps.
#[derive(Clone, Debug)]
pub struct RestoreContext<S> {
    inner: S,
}

impl<S: Service<R>, R> Service<Carried<R>> for RestoreContext<S> {
    type Response = S::Response;
    type Future = S::Future;

    forward_to_inner!();

    fn call(&mut self, Carried { request, context }: Carried<R>) -> S::Future {
        let _attached = context.attach();
        self.inner.call(request)
    }
}
