//! A chat layer for a tower stack whose calls wait for room in their budgets.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{self, Poll, Waker, ready},
};

use opentelemetry::Context;
use pin_project::pin_project;
use tower_service::Service;

use super::{ChatCall, ChatLayer, HttpResponse};
use crate::{
    http::{HttpRequest, Inspect, RequestHead},
    layer::wrapper::{forward_to_inner, service_of},
    span::{InFlight, ResponseFuture, TracedError},
    usage::Claim,
};

/// A [`ChatLayer`] whose calls wait while only other calls' holds are in their way. See [`ChatLayer::waiting`].
#[derive(Clone, Debug)]
pub struct WaitingChatLayer(pub(super) ChatLayer);

service_of!(WaitingChatLayer => WaitingChat);

impl<S, R, Observed> Service<R> for WaitingChat<S>
where
    R: HttpRequest<Observed = Observed>,
    Observed: Inspect<Original = R>,
    S: Service<Observed, Response: HttpResponse, Error: TracedError> + Clone,
{
    type Response = <S::Response as HttpResponse>::Observed;
    type Future = ResponseFuture<Deferred<S, Observed>, ChatCall>;

    forward_to_inner!();

    fn call(&mut self, request: R) -> Self::Future {
        let mut request = request.adapt();
        let (mut call, origin) = self.layer.0.open_in_call(&mut request);
        if call.poll_admit(Some(&mut task::Context::from_waker(Waker::noop()))).is_ready() {
            return call
                .send(origin, request, |request| Deferred { unsent: None, sent: Some(self.inner.call(request)) });
        }
        // A clone is not ready, so it keeps no permit from the calls that this one waits for.
        self.inner = self.inner.clone();
        let claim = call.get().map(|round_trip| Arc::clone(&round_trip.call.claim)).unwrap_or_default();
        claim.is_deferred.store(true, Relaxed);
        let unsent = Some(Box::new((self.inner.clone(), request, claim)));
        ResponseFuture::new(Deferred { unsent, sent: None }, call, origin)
    }
}

/// The inner future of a [`WaitingChatLayer`]. If the call had to wait, its first poll calls the inner service.
#[pin_project]
pub struct Deferred<S: Service<R>, R> {
    unsent: Option<Box<(S, R, Arc<Claim>)>>,
    #[pin]
    sent: Option<S::Future>,
}

impl<S: Service<R>, R: RequestHead> Future for Deferred<S, R> {
    type Output = Result<S::Response, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        ready!(this.unsent.as_mut().map_or(Poll::Ready(Ok(())), |unsent| unsent.0.poll_ready(cx)))?;
        if let Some((mut service, mut request, claim)) = this.unsent.take().map(|unsent| *unsent) {
            claim.is_deferred.store(false, Relaxed);
            request.replace_context(&Context::current());
            this.sent.set(Some(service.call(request)));
        }
        this.sent.as_pin_mut().expect("the call was either sent or kept").poll(cx)
    }
}

crate::model::opaque_debug!(Deferred<S: Service<R>, R>);
