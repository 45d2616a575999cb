//! What the levels share. A level is a span that the user describes, such as an agent's or a tool's.
//!
//! Each kind of level is a file beside this folder, with a public description and a [`LevelState`] of its own.

mod blocks;
mod call;
mod description;
mod handle;
mod layer;
mod open;
mod running;
mod stream;

#[cfg(feature = "rmcp")]
pub(crate) use blocks::begin;
pub(super) use blocks::{infallible, opaque, synchronous, with_usage};
pub use call::LevelCall;
pub(super) use description::{Description, Fails, Level, fallible_methods, level_methods, text_captures, text_setters};
pub use handle::Handle;
pub use layer::{LevelLayer, Traced};
pub(super) use open::{LevelEnding, LevelState, OpenLevel, add_own};
pub use stream::{Frames, Items, Streamed, TryItems, Whole};
