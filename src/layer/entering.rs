//! One call of a layer that has no span, and only changes the context for the code inside it.

use opentelemetry::Context;

use crate::{
    model::opaque_debug,
    span::{Enclosing, InFlight, Origin, ResponseFuture, TracingSpan},
};

/// What such a layer does to the context. It is applied again if the caller proves to be another at the first poll.
pub(crate) trait ContextChange: Sized {
    /// `parent` with a new [`Enclosing`] entered.
    fn apply(&mut self, parent: &Context) -> Context;

    /// The name for a `tracing` span to carry the change, if work that is spawned `in_current_span` would go wrong
    /// without it. Such a span is exported, so most changes have none.
    fn carrier(&self, _outer: &Enclosing) -> Option<&'static str> {
        None
    }

    /// Calls a service inside the change.
    #[inline]
    fn calling<F>(self, call_inner: impl FnOnce() -> F) -> ResponseFuture<F, Entering<Self>> {
        let (origin, mut call) = (Origin::here(None), Entering::new(self));
        call.apply(&origin.parent());
        ResponseFuture::calling(call, Some(origin), call_inner)
    }

    /// Runs an `async` block inside the change, which is made at the first poll.
    fn running<F>(self, block: F) -> ResponseFuture<F, Entering<Self>> {
        ResponseFuture::new(block, Entering::new(self), Some(Origin::here(None)))
    }
}

/// What a layer that has no span holds during a call. `C` is its change to the context.
pub struct Entering<C> {
    pub(super) change: C,
    pub(super) context: Option<Context>,
    carrier: Option<TracingSpan>,
}

opaque_debug!(Entering<C>);

#[allow(private_bounds)]
impl<C: ContextChange> Entering<C> {
    pub(super) fn new(change: C) -> Self {
        Self { change, context: None, carrier: None }
    }

    fn apply(&mut self, parent: &Context) {
        let inside = self.context.insert(self.change.apply(parent));
        let name = TracingSpan::is_possible().then(|| self.change.carrier(Enclosing::of(parent))).flatten();
        self.carrier = name.filter(|_| TracingSpan::is_bridged()).and_then(|name| TracingSpan::carrying(inside, name));
    }
}

impl<C: ContextChange> InFlight for Entering<C> {
    #[inline]
    fn context(&self) -> Option<&Context> {
        self.context.as_ref()
    }

    #[inline]
    fn tracing_span(&self) -> Option<&TracingSpan> {
        self.carrier.as_ref()
    }

    #[inline]
    fn meet_caller(&mut self, origin: Origin) {
        let Some(context) = &mut self.context else { return self.apply(&origin.parent_of_block()) };
        if let Some(caller) = origin.caller() {
            let at_call = std::mem::replace(context, self.change.apply(&caller));
            Enclosing::of(context).correct(&at_call);
        }
    }
}
