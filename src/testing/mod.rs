//! Testing what your application traces and bills, with no collector and no globals. Start with [`Recorder`].
//!
//! It needs the feature `testing`. The recorder does not stand in for the model, so point your client at a mock, and
//! [name the mock's provider](crate::ChatLayer::provider) to get costs.
//!
//! - For a server on a task of its own, give [`Recorder::config`] to its layers or to a [`Scope`](crate::Scope).
//! - The process counts each id of a batch result or a background response once, but a recorder has a memory of its
//!   own, so mocks may repeat ids. With no recorder, use [`Config::separate_ledger`](crate::Config::separate_ledger).
//! - [`Budget::max_wait`](crate::Budget::max_wait) and the 2 seconds for a dropped stream's usage pass in real time,
//!   even while tokio's clock is paused.
//! - Your own `tracing` spans go to your `tracing-opentelemetry` layer, and the recording's tree skips them.
//! - The span processors of `Telemetry` do not run, so spans that you make with [`Recorder::tracer_provider`] get no
//!   scope attributes and no deduplication.

mod collector;
mod recorder;
mod recording;
mod span;

pub use self::{recorder::Recorder, recording::Recording, span::RecordedSpan};
