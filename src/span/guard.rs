use std::task::{self, Poll};

use opentelemetry::Context;

use super::{InFlight, OpenSpan, Origin, TracedError};
use crate::{model::Outcome, unwind::contain};

/// A layer's state while its span is open.
pub(crate) trait Finish {
    fn span(&self) -> &OpenSpan;

    /// Takes on the context of a caller that became known only at the first poll.
    fn adopt(&mut self, caller: &Context);

    /// Asks the budgets, if this is a model call, and then starts the span. Without `cx` it cannot wait.
    fn poll_admit(&mut self, _cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        Poll::Ready(())
    }

    /// Called once, just before the state is dropped.
    fn finish(&mut self, outcome: Outcome);
}

/// Finishes a span exactly once: when told to, or else when dropped. It is empty if the call is not traced.
pub(crate) struct Guard<T: Finish>(Option<Box<Guarded<T>>>);

struct Guarded<T> {
    state: T,
    /// Kept until the first poll.
    origin: Option<Origin>,
}

impl<T: Finish> Guard<T> {
    pub(crate) const NONE: Self = Self(None);

    /// If `start` panics or gives nothing, the call goes on untraced.
    #[inline]
    pub(crate) fn start(start: impl FnOnce() -> Option<T>) -> Self {
        Self(contain(|| Some(Box::new(Guarded { state: start()?, origin: None }))).flatten())
    }

    /// For a call whose future is handed out, and so may be polled by another caller than the one that made it.
    #[inline]
    pub(crate) fn made_at(mut self, origin: impl FnOnce() -> Origin) -> Self {
        if let Some(guarded) = &mut self.0 {
            guarded.origin = Some(origin());
        }
        self
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.0.as_ref().map(|guarded| &guarded.state)
    }

    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        self.0.as_mut().map(|guarded| &mut guarded.state)
    }

    #[inline]
    pub(crate) fn poll_admit(&mut self, cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        self.get_mut().and_then(|state| contain(|| state.poll_admit(cx))).unwrap_or(Poll::Ready(()))
    }

    pub(crate) fn finish(&mut self, outcome: Outcome) {
        if let Some(mut guarded) = self.0.take() {
            contain(|| guarded.state.finish(outcome));
        }
    }

    pub(crate) fn fail(&mut self, error: &impl TracedError) {
        if let Some(failure) = self.get().map(|state| state.span().describe(error)) {
            self.finish(Outcome::Failure(failure));
        }
    }
}

impl<T: Finish> InFlight for Guard<T> {
    #[inline]
    fn context(&self) -> Option<&Context> {
        self.get().map(|state| &state.span().context)
    }

    #[inline]
    fn poll_start(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        if let Some(guarded) = &mut self.0 {
            guarded.state.span().confirm_caller();
            if let Some(caller) = guarded.origin.take().and_then(|origin| origin.caller()) {
                contain(|| guarded.state.adopt(&caller));
            }
        }
        self.poll_admit(Some(cx))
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
