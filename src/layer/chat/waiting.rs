//! A chat layer for a tower stack whose calls wait for room in their budgets.

use std::{
    mem,
    pin::Pin,
    task::{self, Poll, Waker},
};

use opentelemetry::Context;
use pin_project::pin_project;
use tower_service::Service;

use super::{ChatCall, ChatLayer, HttpResponse};
use crate::{
    http::{HttpRequest, Inspect, RequestHead},
    layer::wrapper::{forward_poll_ready, service_of},
    span::{ResponseFuture, TracedError},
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
    type Error = S::Error;
    type Future = ResponseFuture<Deferred<S, Observed>, ChatCall>;

    forward_poll_ready!();

    fn call(&mut self, request: R) -> Self::Future {
        let mut request = request.adapt();
        let mut call = self.layer.0.open_in_call(&mut request);
        if call.0.poll_admit(Some(&mut task::Context::from_waker(Waker::noop()))).is_ready() {
            return call.send(request, |request| Deferred { unsent: None, sent: Some(self.inner.call(request)) });
        }
        let unready = self.inner.clone();
        let unsent = Some(Box::new((mem::replace(&mut self.inner, unready), request)));
        ResponseFuture::new(Deferred { unsent, sent: None }, call)
    }
}

/// The inner future of a [`WaitingChatLayer`]. If the call had to wait, its first poll calls the inner service.
#[pin_project]
pub struct Deferred<S: Service<R>, R> {
    unsent: Option<Box<(S, R)>>,
    #[pin]
    sent: Option<S::Future>,
}

impl<S: Service<R>, R: RequestHead> Future for Deferred<S, R> {
    type Output = Result<S::Response, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some((mut service, mut request)) = this.unsent.take().map(|unsent| *unsent) {
            request.replace_context(&Context::current());
            this.sent.set(Some(service.call(request)));
        }
        this.sent.as_pin_mut().expect("the call was either sent or kept").poll(cx)
    }
}

impl<S: Service<R>, R> std::fmt::Debug for Deferred<S, R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Deferred").finish_non_exhaustive()
    }
}
