//! Tracing a WebSocket API: one model call for each response on a connection.

mod calls;
mod connection;
mod message;
mod response;
mod session;
mod tracer;
mod wrapper;

pub use connection::Connection;
pub use message::{Payload, SocketMessage};
pub use tracer::SocketTracer;
pub use wrapper::{SendError, TracedSocket};
