//! Oracles for the readers of the wire.
//!
//! The readers are private to the crate, so their source is compiled here again. From the repository's root:
//!
//! ```sh
//! cargo +nightly fuzz run --fuzz-dir tests/fuzz -s none formats -- -dict=tests/fuzz/wire.dict -max_total_time=600
//! ```
#![allow(dead_code, unused_imports)]

#[allow(unused_macros)]
#[path = "../../../src/model/mod.rs"]
mod model;
#[path = "../../../src/unwind.rs"]
mod unwind;
#[path = "../../../src/wire/mod.rs"]
mod wire;

mod batch;
mod oracles;
mod sockets;

pub use batch::batch;
pub use oracles::{event_stream, formats, json, sse};
pub use sockets::sockets;
