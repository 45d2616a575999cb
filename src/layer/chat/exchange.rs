//! What a chat layer holds for one exchange, and how it answers when a budget refuses.

use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};

use super::{HttpResponse, round_trip::RoundTrip};
use crate::{
    http::{RequestHead, ResponseHead},
    model::Outcome,
    span::{Complete, Guard, InFlight, Origin, ResponseFuture, TracedError},
    unwind::contain,
    usage::{BudgetExceeded, Denial},
};

/// What a [`ChatLayer`](crate::ChatLayer) holds during a call. It is empty for traffic that passes unread.
pub type ChatCall = Guard<RoundTrip>;

impl ChatCall {
    #[cfg(feature = "reqwest-middleware")]
    pub(crate) fn is_model_call(&self) -> bool {
        self.get().is_some_and(|round_trip| round_trip.inference().is_some())
    }

    #[cfg(feature = "reqwest-middleware")]
    pub(crate) fn has_budgets(&self) -> bool {
        self.get().is_some_and(RoundTrip::has_budgets)
    }

    /// Reads the response's head, or ends the call with the error that came in its place.
    #[inline]
    pub(crate) fn read_head(&mut self, result: &mut Result<impl ResponseHead, impl TracedError>) {
        match result {
            Ok(response) => _ = self.0.as_mut().and_then(|round_trip| contain(|| round_trip.read_head(response))),
            Err(error) => self.fail(error),
        }
    }

    /// Hands the request on in the span's context, unless a budget has refused it.
    #[inline(always)]
    pub(super) fn send<R: RequestHead, F>(
        self,
        origin: Option<Origin>,
        mut request: R,
        send: impl FnOnce(R) -> F,
    ) -> ResponseFuture<F, Self> {
        if self.get().is_some_and(|round_trip| round_trip.call.denial().is_some()) {
            return ResponseFuture::refused(self);
        }
        self.context().inspect(|context| request.replace_context(context));
        ResponseFuture::calling(self, origin, || send(request))
    }

    /// Ends a call that a budget has refused. `cancel` drops the inner future, which exists only if the refusal is late.
    #[inline]
    pub(crate) fn take_denial(&mut self, cancel: impl FnOnce()) -> Option<Denial> {
        let denial = self.get()?.call.denial()?.clone();
        cancel();
        self.finish(Outcome::Interrupted);
        Some(denial)
    }
}

impl<Res: HttpResponse, E: TracedError> Complete<Result<Res, E>> for ChatCall {
    type Output = Result<Res::Observed, E>;

    #[inline]
    fn complete(mut self, mut result: Result<Res, E>) -> Self::Output {
        self.read_head(&mut result);
        result.map(|response| response.observe(self))
    }

    #[inline]
    fn refusal(&mut self, cancel: impl FnOnce()) -> Option<Self::Output> {
        self.take_denial(cancel).map(|denial| Ok(Res::from_layer(payment_required(denial))))
    }
}

/// The body has the shape of OpenAI's errors, so that a client behind a gateway shows the reason.
#[cold]
fn payment_required(Denial { refusal, blocker }: Denial) -> Response<Bytes> {
    let error = serde_json::json!({"error": {"type": BudgetExceeded::NAME, "code": BudgetExceeded::NAME, "message": refusal.to_string()}});
    let mut response = Response::new(Bytes::from(error.to_string()));
    *response.status_mut() = StatusCode::PAYMENT_REQUIRED;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
        .headers_mut()
        .extend(refusal.retry_after().map(|wait| (RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into())));
    response.extensions_mut().insert(refusal);
    blocker.map(|blocker| response.extensions_mut().insert(blocker));
    response
}
