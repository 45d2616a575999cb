//! Batch results, counted where they are downloaded. A program of its own, since it replaces the allocator.

#[path = "../api/support/mod.rs"]
mod support;

mod bills;
mod creation;
mod damage;
mod edges;
mod files;
mod levels;
mod memory;
mod once;
mod providers;
mod repeats;
