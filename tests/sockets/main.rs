//! WebSocket APIs, through real tokio-tungstenite on loopback. A program of its own, since it replaces the allocator.

mod apis;
mod audio;
mod budgets;
mod endings;
mod link;
mod once;
mod privacy;
mod recipe;
mod sessions;
mod side_events;
#[path = "../api/support/mod.rs"]
mod support;
