//! Testing what your application traces and bills, with no collector and no globals.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
//! use tower::BoxError;
//! use tower_genai::{Agent, Tool, testing::Recorder};
//!
//! let agent = Agent::new("support").run(Tool::new("search").run(async { Ok::<_, BoxError>("found") }));
//! let (answer, recording) = Recorder::new().run(agent).await;
//!
//! assert_eq!(answer?, "found");
//! assert!(recording.span("execute_tool search").is_child_of(&recording.span("invoke_agent support")));
//! assert!(recording.records().is_empty(), "no model was called:\n{recording}");
//! # Ok(()) }
//! ```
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
//!
//! `docs/reference.md` lists the spans and their attributes.

mod recorder;
mod recording;
mod span;
mod store;

pub use self::{recorder::Recorder, recording::Recording, span::RecordedSpan};
