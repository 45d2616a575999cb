use std::sync::Arc;

use opentelemetry::Context;
use tower_service::Service;

use super::wrapper::{forward_to_inner, service_of};
use crate::{
    config::{Config, SharedSettings},
    http::{
        RequestHead, ResponseHead,
        handshake::{self, Received},
        headers,
    },
    span::{Complete, Enclosing, InFlight, Origin, ResponseFuture, warn_of_lost_context},
    usage::GatewayCaller,
};

/// Sends `traceparent` and `tracestate` to every host, and baggage to [internal hosts](Config::internal_hosts) only.
/// See `docs/context.md`.
///
/// The baggage is the [`Scope`](crate::Scope), OpenTelemetry's own `Baggage`, and a `baggage` header that the
/// request has already; for an outside host that header is removed. No global propagator is needed, and one that
/// is set adds its other formats. Headers under an AWS signature are left alone. It works with tracing off too.
///
/// Put it inside the [`ChatLayer`](crate::ChatLayer), so that the chat span is the parent. It writes the headers
/// inside `call`, so a `Buffer` above it needs a [`CarryContextLayer`](crate::CarryContextLayer).
///
/// ```
/// use tower_genai::{Config, PropagateLayer};
///
/// let layer = PropagateLayer::new().config(Config::new().internal_hosts("gateway:4000".parse()?));
/// # Ok::<(), tower_genai::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PropagateLayer {
    config: Config,
}

service_of!(PropagateLayer => Propagate);

impl PropagateLayer {
    /// Uses the process's list of internal hosts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses these settings instead of the process's.
    pub fn config(self, config: Config) -> Self {
        Self { config }
    }

    /// Writes the headers of a call in `context`, whether or not the client is a tower service.
    #[inline(never)]
    pub(crate) fn open(&self, request: &mut impl RequestHead, context: &Context) -> PropagateCall {
        let enclosing = Enclosing::of(context);
        let settings = self.config.beneath(&enclosing.settings);
        let hosts = &settings.internal_hosts;
        let url = (!hosts.is_empty()).then(|| request.url());
        let is_internal = url.is_some_and(|url| hosts.contains(url.host, url.port));
        headers::inject(context, request.headers_mut(), is_internal);

        // With no chat layer at work, a gateway still passes the handshake between its caller and the next gateway.
        let relays = enclosing.call.is_none();
        let relays_for = enclosing.gateway_caller.as_ref().filter(|caller| relays && caller.offered.is_some()).cloned();
        if let Some(caller) = relays_for.as_ref().filter(|_| is_internal) {
            handshake::offer(request.headers_mut(), caller.offered);
        } else if !is_internal && handshake::has_offer(request.headers_mut()) {
            let url = request.url();
            if !enclosing.call.as_ref().is_some_and(|call| call.is_to(url.host, url.port)) {
                handshake::offer(request.headers_mut(), None);
            }
        }
        PropagateCall { settings, is_internal, relays, relays_for }
    }
}

impl<S: Service<R, Response: ResponseHead>, R: RequestHead> Service<R> for Propagate<S> {
    type Response = S::Response;
    type Future = ResponseFuture<S::Future, PropagateCall>;

    forward_to_inner!();

    #[inline]
    fn call(&mut self, mut request: R) -> Self::Future {
        let origin = Origin::here(request.context_mut().cloned());
        let call = self.layer.open(&mut request, &origin.parent());
        ResponseFuture::new(self.inner.call(request), call, Some(origin))
    }
}

/// What a [`PropagateLayer`] holds during a call.
pub struct PropagateCall {
    settings: SharedSettings,
    is_internal: bool,
    /// Whether no chat layer above will read the response's answer.
    relays: bool,
    relays_for: Option<Arc<GatewayCaller>>,
}

crate::model::opaque_debug!(PropagateCall);

impl InFlight for PropagateCall {
    #[inline]
    fn meet_caller(&mut self, origin: Origin) {
        let Some(caller) = origin.caller() else { return };
        self.relays &= Enclosing::of(&caller).call.is_none();
        if origin.misses_part_of(&caller, self.is_internal) {
            warn_of_lost_context(&self.settings);
        }
    }
}

impl<Res: ResponseHead, E> Complete<Result<Res, E>> for PropagateCall {
    type Output = Result<Res, E>;

    #[inline]
    fn complete(self, mut result: Self::Output) -> Self::Output {
        if let (Ok(response), true) = (&mut result, self.relays) {
            handshake::receive(response, self.is_internal);
            if let Some(caller) = self.relays_for {
                match response.extensions_mut().get::<Received>() {
                    Some(received) => caller.hear_of(caller.offered.unwrap_or_default(), received.answer),
                    // If this is the response that the caller gets, no other call may answer for it.
                    None => _ = response.extensions_mut().insert(Received::default()),
                }
            }
        }
        result
    }
}
