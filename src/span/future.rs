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

    #[cfg(feature = "reqwest-middleware")]
    #[inline]
    pub(crate) fn run<T>(work: impl FnOnce() -> T) -> T {
        let _known = Self::new();
        work()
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

    /// Runs in the context of the code that polls the future, before the inner future is first polled. It is pending
    /// while the call waits for room in a budget.
    fn poll_start(&mut self, _cx: &mut task::Context<'_>) -> Poll<()> {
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
    has_started: bool,
}

impl<F, C> ResponseFuture<F, C> {
    /// Wraps a future that exists already.
    #[inline]
    pub(crate) fn new(inner: F, call: C) -> Self {
        Self { inner: Some(inner), call: Some(call), has_started: false }
    }

    /// Calls the inner service now, inside the layer's context.
    #[inline(always)]
    pub(crate) fn calling(mut call: C, call_inner: impl FnOnce() -> F) -> Self
    where
        C: InFlight,
    {
        Self::new(call.enter(call_inner), call)
    }

    /// For a call that has a [refusal](Complete::refusal), and that the inner service must not see.
    pub(crate) fn refused(call: C) -> Self {
        Self { inner: None, call: Some(call), has_started: false }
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
            ready!(call.poll_start(cx));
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

impl<F, C> fmt::Debug for ResponseFuture<F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
