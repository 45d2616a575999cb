//! Waiting for room in a budget, for an adapter around a stack of the user's. The `ChatLayer` in there cannot wait.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use opentelemetry::context::FutureExt;

use crate::{
    http::ResponseHead,
    span::{Enclosing, current_context},
    usage::{Blocker, BudgetExceeded, Turn},
};

/// Tries at one request, of which each but the last is turned away before it is sent.
#[derive(Default)]
pub(super) struct Patience(Turn);

impl Patience {
    /// Whether a budget is around the call, so that a copy of the request may be needed.
    #[cfg(feature = "aws")]
    pub(super) fn may_be_needed() -> bool {
        !Enclosing::of(&current_context()).budgets.is_empty()
    }

    /// Makes one try. After `Ok(None)` the caller [waits](Self::wait), and tries again.
    pub(super) async fn send<Res: ResponseHead, E, F: Future<Output = Result<Res, E>>>(
        &mut self,
        can_repeat: bool,
        call: impl FnOnce() -> F,
        refused: fn(BudgetExceeded) -> E,
    ) -> Result<Option<Res>, E> {
        let context = current_context();
        let mut inner = Enclosing::of(&context).clone();
        inner.turn = (!inner.budgets.is_empty()).then(|| Arc::new(can_repeat.then(|| self.0.place()).into()));
        let context = if inner.turn.is_none() { context } else { inner.enter(&context) };
        // The place in the queue is given up as soon as the layer has decided, and not when the response comes.
        let mut sending = pin!(async { call().await }.with_context(context));
        let polled = poll_fn(|cx| Poll::Ready(sending.as_mut().poll(cx))).await;
        let mut response = match polled {
            Poll::Ready(result) => result?,
            Poll::Pending => {
                self.0.leave_queue();
                sending.await?
            }
        };
        let Some(refusal) = response.extensions_mut().remove::<BudgetExceeded>() else { return Ok(Some(response)) };
        self.0.wait_for(response.extensions_mut().remove::<Blocker>().ok_or_else(|| refused(refusal))?);
        Ok(None)
    }

    pub(super) async fn wait(&mut self) {
        poll_fn(|cx| self.0.poll(cx)).await;
    }
}
