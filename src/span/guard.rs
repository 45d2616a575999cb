use std::task::{self, Poll};

use opentelemetry::Context;

use super::{InFlight, OpenSpan, Origin, TracedError};
use crate::{
    model::{Outcome, opaque_debug},
    unwind::contain,
};

/// A layer's state while its span is open.
pub(crate) trait Finish {
    fn span(&self) -> &OpenSpan;

    /// Takes on the context of a caller that became known only at the first poll.
    fn adopt(&mut self, _caller: &Context) {}

    /// Asks the budgets, if this is a model call, and then starts the span. Without `cx` it cannot wait.
    fn poll_admit(&mut self, _cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        Poll::Ready(())
    }

    /// Called once, just before the state is dropped.
    fn finish(&mut self, outcome: Outcome);
}

/// Finishes a span exactly once: when told to, or else when dropped. It is empty if the call is not traced.
#[allow(private_bounds)]
pub struct Guard<T: Finish>(pub(crate) Option<Box<T>>);

opaque_debug!(Guard<T: Finish>);

#[allow(private_bounds)]
impl<T: Finish> Guard<T> {
    /// If `start` panics or gives nothing, the call goes on untraced.
    #[inline]
    pub(crate) fn start(start: impl FnOnce() -> Option<Box<T>>) -> Self {
        Self(contain(start).flatten())
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.0.as_deref()
    }

    pub(crate) fn finish(&mut self, outcome: Outcome) {
        self.0.take().and_then(|mut state| contain(|| state.finish(outcome)));
    }

    pub(crate) fn fail(&mut self, error: &impl TracedError) {
        if let Some(state) = &self.0 {
            self.finish(Outcome::Failure(state.span().describe(error)));
        }
    }
}

impl<T: Finish> InFlight for Guard<T> {
    #[inline]
    fn context(&self) -> Option<&Context> {
        self.get().map(|state| &state.span().context)
    }

    #[inline]
    fn meet_caller(&mut self, origin: Origin) {
        let Some(state) = &mut self.0 else { return };
        state.span().confirm_caller();
        origin.caller().and_then(|caller| contain(|| state.adopt(&caller)));
    }

    #[inline(always)]
    fn poll_admit(&mut self, cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        self.0.as_mut().and_then(|state| contain(|| state.poll_admit(cx))).unwrap_or(Poll::Ready(()))
    }

    fn panicked(&mut self) {
        self.finish(Outcome::failure("panic"));
    }
}

impl<T: Finish> Drop for Guard<T> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_some().then(|| self.finish(Outcome::Interrupted));
    }
}
