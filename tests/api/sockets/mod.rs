//! WebSocket APIs, through real tokio-tungstenite on loopback.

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
