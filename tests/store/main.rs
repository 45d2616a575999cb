//! Budgets in a real Valkey or Redis, which each test starts for itself.
//!
//! Without `valkey-server` or `redis-server` on the `PATH` the tests say that they are skipped. `.ci/run` installs one.

#[path = "../api/ledger/biller.rs"]
#[allow(dead_code, reason = "the ledger's tests use the rest")]
mod biller;
#[path = "../api/support/mod.rs"]
mod support;

#[cfg(feature = "aws")]
mod aws;
mod calendar;
mod connecting;
mod failures;
#[cfg(feature = "async-openai")]
mod openai;
mod provider;
mod replica;
mod replicas;
mod rules;
mod server;
mod sockets;
mod stacks;
