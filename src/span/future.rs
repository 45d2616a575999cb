use std::{
    cell::Cell,
    fmt, mem,
    pin::Pin,
    task::{self, Poll, ready},
};

use opentelemetry::Context;
use pin_project::pin_project;

use super::{TracingSpan, tracing};

thread_local! {
    /// Whether this thread is inside a poll of one of our layers.
    static IS_POLLING: Cell<bool> = const { Cell::new(false) };
}

/// Whether the code that runs now may be a `Buffer`'s worker. It is not if one of our layers is polling it.
#[inline]
pub(crate) fn caller_may_differ() -> bool {
    !IS_POLLING.get()
}

/// Until this is dropped, the code that runs has its caller's context for certain.
pub(crate) struct CallerKnown {
    was_polling: bool,
}

impl CallerKnown {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { was_polling: IS_POLLING.replace(true) }
    }
}

impl Drop for CallerKnown {
    #[inline]
    fn drop(&mut self) {
        IS_POLLING.set(self.was_polling);
    }
}

/// What a layer holds while one call runs. Dropping it means that the call was dropped.
pub(crate) trait InFlight: Sized {
    /// The context to make current while the call's own code runs.
    fn context(&self) -> Option<&Context>;

    /// The `tracing` span to enter for the same time.
    fn tracing_span(&self) -> Option<&TracingSpan> {
        None
    }

    /// Runs once, in the context of the code that first polls the future.
    fn first_poll(&mut self) {}

    /// Whether a budget has refused the call. Its own code must then not run, and a `BudgetLayer` above will drop it.
    fn is_refused(&self) -> bool {
        false
    }

    /// Runs when the call's own code panics.
    fn panicked(&mut self) {}

    /// Runs the call's own code with the context current for that time only.
    #[inline(always)]
    fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct Unwinding<'a, C: InFlight>(&'a mut C);

        impl<C: InFlight> Drop for Unwinding<'_, C> {
            fn drop(&mut self) {
                self.0.panicked();
            }
        }

        // `work` is called in one place, so that it is inlined and the request that it holds is not copied.
        let _attached = self.context().map(|context| tracing::attach(context, self.tracing_span()));
        let unwinding = Unwinding(self);
        let result = work();
        mem::forget(unwinding);
        result
    }

    /// As [`enter`](Self::enter), for a poll of the call's future, stream or body.
    #[inline(always)]
    fn enter_poll<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        let _known = self.context().is_some().then(CallerKnown::new);
        self.enter(poll)
    }
}

/// Sees a call's result on its way out.
pub trait Complete<T> {
    type Output;

    fn complete(self, result: T) -> Self::Output;
}

/// The future of every layer in this crate. `F` is the inner future, and `C` is what the layer holds for the call.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F, C> {
    // The inner future is dropped first, so that inner spans end before this layer's.
    #[pin]
    inner: Option<F>,
    call: Option<C>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unpolled,
    Polled,
    /// A budget refused the call. Its span has ended, and the future waits for a `BudgetLayer` to drop it.
    Refused,
}

impl<F, C> ResponseFuture<F, C> {
    /// Wraps a future that exists already.
    #[inline]
    pub(crate) fn new(inner: F, call: C) -> Self {
        Self { inner: Some(inner), call: Some(call), stage: Stage::Unpolled }
    }

    /// Calls the inner service now, inside the layer's context, unless the call is refused.
    #[inline(always)]
    pub(crate) fn calling(mut call: C, call_inner: impl FnOnce() -> F) -> Self
    where
        C: InFlight,
    {
        if call.is_refused() {
            return Self { inner: None, call: None, stage: Stage::Refused };
        }
        Self::new(call.enter(call_inner), call)
    }
}

impl<F: Future, C: InFlight + Complete<F::Output>> Future for ResponseFuture<F, C> {
    type Output = C::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<C::Output> {
        let mut this = self.project();
        if let (Stage::Unpolled, Some(call)) = (*this.stage, this.call.as_mut()) {
            *this.stage = Stage::Polled;
            call.first_poll();
            if call.is_refused() {
                this.inner.set(None);
                (*this.call, *this.stage) = (None, Stage::Refused);
            }
        }
        let (Some(inner), Some(call)) = (this.inner.as_mut().as_pin_mut(), this.call.as_mut()) else {
            assert!(*this.stage == Stage::Refused, "future polled after it completed");
            return Poll::Pending;
        };
        let result = ready!(call.enter_poll(|| inner.poll(cx)));
        this.inner.set(None);
        Poll::Ready(this.call.take().expect("the call was there before the poll").complete(result))
    }
}

impl<F, C> fmt::Debug for ResponseFuture<F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
