//! What is global to a process: its variables, its settings, and OpenTelemetry's providers and propagator.

#[path = "environment/budgets.rs"]
mod budgets;
#[path = "environment/child.rs"]
mod child;
#[path = "environment/globals.rs"]
mod globals;
#[path = "environment/install.rs"]
mod install;
#[path = "environment/masks.rs"]
mod masks;
#[cfg(feature = "prices")]
#[path = "environment/prices.rs"]
mod prices;
#[path = "environment/recorded.rs"]
mod recorded;
#[path = "environment/silence.rs"]
mod silence;
#[path = "api/support/mod.rs"]
mod support;
#[path = "environment/variables.rs"]
mod variables;
