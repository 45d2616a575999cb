use std::{
    error::Error,
    task::{self, Poll},
};

use tower_service::Service;

use super::wrapper::service_of;
use crate::{
    http::ResponseHead,
    span::{Complete, InFlight, ResponseFuture, causes},
    usage::{Blocker, BudgetExceeded},
};

type BoxError = Box<dyn Error + Send + Sync>;

/// Turns a [`Budget`](crate::Budget)'s refusal into the error [`BudgetExceeded`]. See `docs/budgets.md`.
///
/// A [`ChatLayer`](crate::ChatLayer) keeps its inner service's error type, so it refuses a call with a response of
/// status 402. Put this layer outside the outermost one. A retry layer between the two sees that response. Like tower's
/// `Timeout`, this layer boxes the other errors.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_genai::{BudgetLayer, ChatLayer, PropagateLayer};
///
/// # let client = tower::service_fn(async |_: ()| Ok::<_, tower::BoxError>(()));
/// let llm = ServiceBuilder::new()
///     .layer(BudgetLayer::new())
///     .layer(ChatLayer::new())
///     .layer(PropagateLayer::new())
///     .service(client);
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct BudgetLayer;

service_of!(BudgetLayer => Budgeted);

/// The future of a [`BudgetLayer`] whose inner future is `F`.
pub type BudgetFuture<F> = ResponseFuture<F, BudgetLayer>;

impl BudgetLayer {
    /// The layer has no settings: the limits are those of the budgets around each call.
    pub fn new() -> Self {
        Self
    }
}

impl<S: Service<R, Response: ResponseHead, Error: Into<BoxError>>, R> Service<R> for Budgeted<S> {
    type Response = S::Response;
    type Error = BoxError;
    type Future = BudgetFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        ResponseFuture::new(self.inner.call(request), self.layer, None)
    }
}

impl InFlight for BudgetLayer {}

impl<Res: ResponseHead, E: Into<BoxError>> Complete<Result<Res, E>> for BudgetLayer {
    type Output = Result<Res, BoxError>;

    #[inline]
    fn complete(self, result: Result<Res, E>) -> Self::Output {
        let mut response = result.map_err(Into::into)?;
        // A refusal with a blocker is for an adapter above, which waits and tries again.
        let marks = Some(response.extensions_mut()).filter(|marks| marks.get::<Blocker>().is_none());
        marks.and_then(|marks| marks.remove::<BudgetExceeded>()).map_or(Ok(response), |refusal| Err(refusal.into()))
    }
}

impl BudgetExceeded {
    /// The refusal that `error` is or was caused by, through the wrappers of reqwest-middleware, async-openai and the
    /// AWS SDK.
    ///
    /// ```
    /// # use {http::StatusCode, tower_genai::BudgetExceeded};
    /// fn status_of(error: &tower::BoxError) -> StatusCode {
    ///     BudgetExceeded::find(error.as_ref()).map_or(StatusCode::BAD_GATEWAY, |_| StatusCode::PAYMENT_REQUIRED)
    /// }
    /// ```
    pub fn find<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        causes(Some(error)).find_map(|cause| cause.downcast_ref())
    }
}
