//! Budgets and the usage ledger, checked against a provider that keeps its own bill.

mod background;
mod biller;
mod buffers;
mod estimates;
mod holds;
#[cfg(feature = "tokio")]
mod late_usage;
mod periods;
mod random_runs;
#[cfg(feature = "reqwest-middleware")]
mod read_ahead;
mod refusals;
#[cfg(feature = "axum")]
mod scope_bodies;
mod stalls;
mod unpriced;
mod unreported;
mod waiting;
#[cfg(feature = "prices")]
mod window;
