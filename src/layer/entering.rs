//! One call of a layer that has no span, and only changes the context for the code inside it.

use std::{
    mem,
    task::{self, Poll},
};

use opentelemetry::Context;

use super::wrapper::opaque_debug;
use crate::span::{Enclosing, InFlight, Origin, TracingSpan};

/// What such a layer does to the context. It is applied again if the caller proves to be another at the first poll.
pub(crate) trait ContextChange {
    /// `parent` with a new [`Enclosing`] entered.
    fn apply(&mut self, parent: &Context) -> Context;

    /// The name for a `tracing` span to carry the change, if work that is spawned `in_current_span` would go wrong
    /// without it. Such a span is exported, so most changes have none.
    fn carrier(&self, _outer: &Enclosing) -> Option<&'static str> {
        None
    }
}

/// What a layer that has no span holds during a call. `C` is its change to the context.
pub struct Entering<C>(Option<Box<Entered<C>>>);

struct Entered<C> {
    change: C,
    /// A block has none before its first poll.
    context: Option<Context>,
    carrier: Option<TracingSpan>,
    /// Kept until the first poll.
    origin: Option<Origin>,
}

opaque_debug!(Entering<C>);

impl<C> Entering<C> {
    /// For a call in which there is nothing to change.
    pub(crate) const NONE: Self = Self(None);

    /// For a service's call.
    pub(crate) fn call(mut change: C) -> Self
    where
        C: ContextChange,
    {
        let origin = Origin::here(None);
        let (context, carrier) = enter(&mut change, &origin.parent());
        Self(Some(Box::new(Entered { change, context, carrier, origin: Some(origin) })))
    }

    /// For an `async` block, of which nothing runs before the first poll.
    pub(crate) fn block(change: C) -> Self {
        Self(Some(Box::new(Entered { change, context: None, carrier: None, origin: Some(Origin::here(None)) })))
    }

    pub(crate) fn into_parts(self) -> (Option<C>, Option<Context>) {
        self.0.map(|entered| (Some(entered.change), entered.context)).unwrap_or_default()
    }
}

impl<C: ContextChange> InFlight for Entering<C> {
    #[inline]
    fn context(&self) -> Option<&Context> {
        self.0.as_ref()?.context.as_ref()
    }

    #[inline]
    fn tracing_span(&self) -> Option<&TracingSpan> {
        self.0.as_ref()?.carrier.as_ref()
    }

    #[inline]
    fn poll_start(&mut self, _: &mut task::Context<'_>) -> Poll<()> {
        if let Some(Entered { change, context, carrier, origin }) = self.0.as_deref_mut()
            && let Some(origin) = origin.take()
        {
            match context {
                None => (*context, *carrier) = enter(change, &origin.parent_of_block()),
                Some(context) => origin.caller().into_iter().for_each(|caller| {
                    let at_call = mem::replace(context, change.apply(&caller));
                    Enclosing::of(context).correct(&at_call);
                }),
            }
        }
        Poll::Ready(())
    }
}

fn enter(change: &mut impl ContextChange, parent: &Context) -> (Option<Context>, Option<TracingSpan>) {
    let inside = change.apply(parent);
    let name = TracingSpan::is_possible().then(|| change.carrier(Enclosing::of(parent))).flatten();
    let carrier = name.filter(|_| TracingSpan::is_bridged()).and_then(|name| TracingSpan::carrying(&inside, name));
    (Some(inside), carrier)
}
