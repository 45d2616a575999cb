//! What a chat layer holds for one exchange, which is a model call or a part of a batch.

use std::{
    sync::Arc,
    task::{self, Poll},
};

use bytes::{Buf, Bytes};
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use opentelemetry::Context;

use super::{HttpResponse, batch::BatchExchange, round_trip::RoundTrip};
use crate::{
    http::{RequestHead, ResponseHead},
    layer::{
        call::Call,
        wrapper::{in_flight_through_guard, opaque_debug},
    },
    model::Outcome,
    span::{Complete, Finish, Guard, InFlight, OpenSpan, ResponseFuture, TracedError},
    unwind::contain,
    usage::{Account, Answer, BudgetExceeded, Denial},
};

/// What a [`ChatLayer`](crate::ChatLayer) holds during a call. It is empty for traffic that passes unread.
pub struct ChatCall(pub(super) Guard<Exchange>);

opaque_debug!(ChatCall);
in_flight_through_guard!(ChatCall);

impl ChatCall {
    pub(super) const UNREAD: Self = Self(Guard::NONE);

    #[cfg(any(feature = "reqwest", feature = "aws"))]
    pub(crate) fn is_read(&self) -> bool {
        self.0.get().is_some()
    }

    /// Hands the request on in the span's context, unless a budget has refused it.
    #[inline(always)]
    pub(super) fn send<R: RequestHead, F>(
        mut self,
        mut request: R,
        send: impl FnOnce(R) -> F,
    ) -> ResponseFuture<F, Self> {
        if self.0.get_mut().is_some_and(|exchange| exchange.call().denial().is_some()) {
            return ResponseFuture::refused(self);
        }
        self.context().inspect(|context| request.replace_context(context));
        ResponseFuture::calling(self, || send(request))
    }

    /// Ends a call that a budget has refused. `cancel` drops the inner future, which exists only if the refusal is late.
    #[inline]
    pub(crate) fn take_denial(&mut self, cancel: impl FnOnce()) -> Option<Denial> {
        let exchange = self.0.get_mut()?;
        let denial = exchange.call().denial()?.clone();
        match exchange {
            Exchange::Call(round_trip) => round_trip.cancel(cancel),
            Exchange::Batch(_) => cancel(),
        }
        self.0.finish(Outcome::Interrupted);
        Some(denial)
    }
}

impl<Res: HttpResponse, E: TracedError> Complete<Result<Res, E>> for ChatCall {
    type Output = Result<Res::Observed, E>;

    #[inline]
    fn complete(mut self, result: Result<Res, E>) -> Self::Output {
        let mut response = result.inspect_err(|error| self.0.fail(error))?;
        if let Some(exchange) = self.0.get_mut() {
            contain(|| exchange.read_head(&mut response));
        }
        Ok(response.observe(self))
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
    response.headers_mut().extend(refusal.retry_after().map(|wait| (RETRY_AFTER, wait.as_secs().into())));
    response.extensions_mut().insert(refusal);
    blocker.map(|blocker| response.extensions_mut().insert(blocker));
    response
}

#[allow(clippy::large_enum_variant, reason = "its guard boxes it, and nearly every exchange is a call")]
pub(super) enum Exchange {
    Call(RoundTrip),
    Batch(Box<BatchExchange>),
}

macro_rules! either {
    ($exchange:expr, $it:ident => $action:expr) => {
        match $exchange {
            Exchange::Call($it) => $action,
            Exchange::Batch($it) => $action,
        }
    };
}

impl Exchange {
    #[inline]
    fn call(&mut self) -> &mut Call {
        either!(self, it => it.call())
    }

    fn read_head(&mut self, response: &mut impl ResponseHead) {
        either!(self, it => it.read_head(response));
    }

    pub(super) fn hear(&mut self, answer: Answer) {
        either!(self, it => it.hear(answer));
    }

    pub(super) fn expects_answer(&self) -> bool {
        either!(self, it => it.expects_answer())
    }

    /// Returns whether all that the exchange needs has passed.
    #[inline]
    pub(super) fn feed(&mut self, data: &impl Buf) -> bool {
        either!(self, it => it.feed(data))
    }

    pub(super) fn hides_usage_chunk(&self) -> bool {
        matches!(self, Self::Call(call) if call.hides_usage_chunk())
    }

    pub(super) fn has_finish_reason(&self) -> bool {
        matches!(self, Self::Call(call) if call.has_finish_reason())
    }

    /// The caller has let go of a call that is read on. Returns the account that waits for its usage.
    pub(super) fn let_go(&self) -> Option<Arc<Account>> {
        if let Self::Call(call) = self {
            call.land(false);
        }
        self.span().inner().account.clone()
    }

    pub(super) fn awaits_usage(&self) -> bool {
        matches!(self, Self::Call(call) if call.awaits_usage())
    }
}

impl Finish for Exchange {
    #[inline]
    fn span(&self) -> &OpenSpan {
        either!(self, it => it.span())
    }

    fn adopt(&mut self, caller: &Context) {
        either!(self, it => it.adopt(caller));
    }

    #[inline]
    fn poll_admit(&mut self, cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        either!(self, it => it.poll_admit(cx))
    }

    fn finish(&mut self, outcome: Outcome) {
        either!(self, it => it.finish(outcome));
    }
}
