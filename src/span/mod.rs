//! What every layer shares: finding the context of a call, keeping it current, and ending a span exactly once.

mod enclosing;
mod failure;
mod future;
mod guard;
pub(crate) mod listeners;
mod open;
mod origin;
mod own_first;
mod silence;
#[cfg_attr(not(feature = "tracing"), path = "without_tracing.rs")]
mod tracing;

pub(crate) use enclosing::Enclosing;
pub use failure::TracedError;
pub(crate) use failure::{causes, describe as describe_error, opaque_failure};
pub use future::ResponseFuture;
pub(crate) use future::{CallerKnown, Complete, InFlight, caller_may_differ};
pub(crate) use guard::{Finish, Guard};
pub(crate) use listeners::Listeners;
pub(crate) use open::OpenSpan;
pub(crate) use origin::{Origin, parent_context, warn_of_lost_context, with_baggage_of};
pub use origin::{carry_context, current_context};

pub(crate) use self::tracing::TracingSpan;
