//! `Telemetry` reads the environment and sets globals, so each test runs its application in a child process.

mod app;
mod collector;
mod console;
mod delivery;
mod export;
mod feedback;
#[cfg(unix)]
mod gateway;
mod late_usage;
mod lifecycle;
mod limits;
mod loss;
mod metrics;
mod providers;
mod replies;
mod settings;
#[cfg(feature = "otlp-tls")]
mod tls;
mod variables;
