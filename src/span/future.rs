use std::{
    cell::Cell,
    mem,
    pin::Pin,
    task::{self, Poll, ready},
};

use opentelemetry::Context;
use pin_project::pin_project;

use super::{Origin, TracingSpan, tracing};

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
    fn context(&self) -> Option<&Context> {
        None
    }

    /// The `tracing` span to enter for the same time.
    fn tracing_span(&self) -> Option<&TracingSpan> {
        None
    }

    /// Runs at the first poll, in the context of the code that polls. `origin` is where the future was made.
    fn meet_caller(&mut self, _origin: Origin) {}

    /// It is pending while the call waits for room in a budget. Without `cx` it cannot wait.
    fn poll_admit(&mut self, _cx: Option<&mut task::Context<'_>>) -> Poll<()> {
        Poll::Ready(())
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

    /// The layer's own answer to a call that a budget has refused. `cancel` drops the inner future, if there is one.
    fn refusal(&mut self, _cancel: impl FnOnce()) -> Option<Self::Output> {
        None
    }
}

/// The future of every layer in this crate. `F` is the inner future, and `C` is what the layer holds for the call.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F, C> {
    // The inner future is dropped first, so that inner spans end before this layer's.
    #[pin]
    inner: Option<F>,
    call: Option<C>,
    origin: Option<Origin>,
    has_started: bool,
}

impl<F, C> ResponseFuture<F, C> {
    /// Wraps a future that exists already.
    #[inline]
    pub(crate) fn new(inner: F, call: C, origin: Option<Origin>) -> Self {
        Self { inner: Some(inner), call: Some(call), origin, has_started: false }
    }

    /// Calls the inner service now, inside the layer's context.
    #[inline(always)]
    pub(crate) fn calling(mut call: C, origin: Option<Origin>, call_inner: impl FnOnce() -> F) -> Self
    where
        C: InFlight,
    {
        Self::new(call.enter(call_inner), call, origin)
    }

    /// For a call that has a [refusal](Complete::refusal), and that the inner service must not see.
    pub(crate) fn refused(call: C) -> Self {
        Self { inner: None, call: Some(call), origin: None, has_started: false }
    }
}

impl<F: Future, C: InFlight + Complete<F::Output>> Future for ResponseFuture<F, C> {
    type Output = C::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<C::Output> {
        const POLLED_AGAIN: &str = "future polled after it completed";
        let mut this = self.project();
        let call = this.call.as_mut().expect(POLLED_AGAIN);
        if !*this.has_started {
            this.origin.take().into_iter().for_each(|origin| call.meet_caller(origin));
            ready!(call.poll_admit(Some(cx)));
            *this.has_started = true;
            if let Some(refusal) = call.refusal(|| this.inner.set(None)) {
                *this.call = None;
                return Poll::Ready(refusal);
            }
        }
        let inner = this.inner.as_mut().as_pin_mut().expect(POLLED_AGAIN);
        let result = ready!(call.enter_poll(|| inner.poll(cx)));
        this.inner.set(None);
        Poll::Ready(this.call.take().expect(POLLED_AGAIN).complete(result))
    }
}

crate::model::opaque_debug!(ResponseFuture<F, C>);
